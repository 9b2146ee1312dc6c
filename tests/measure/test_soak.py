"""The verdict, against a real daemon and against proxies that spoil it."""

import asyncio
import json
import socket
import time
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

import numpy as np
import pytest
from support import ITEMS, said, save_wav, silence, streamd
from websockets import ConnectionClosed
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from streamd.measure.local_daemon import local_daemon
from streamd.measure.manifest import read_manifest
from streamd.measure.soak import trends
from streamd.measure.soak.call import Destination
from streamd.measure.soak.dialects import DIALECTS
from streamd.measure.soak.plan import LONG_RUN_S, MAX_STREAMS, Limits, Plan
from streamd.measure.soak.playlist import Clip, Playlist
from streamd.measure.soak.run import run_plan
from streamd.measure.soak.trials import find_capacity
from streamd.measure.soak.verdict import judge, summarise
from streamd.models.scripted import WORDS, voice
from streamd.models.vad.detector import Vad, find_silero

SPOKEN = WORDS[100:112]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Two phrases for the scripted model."""
    path = tmp_path_factory.mktemp("soak") / "tones.jsonl"
    save_wav(
        path.with_name("tones.wav"), silence(0.2), voice(SPOKEN[:6]), silence(0.9), voice(SPOKEN[6:]), silence(0.4)
    )
    path.write_text(json.dumps({"audio": "tones.wav", "text": " ".join(SPOKEN), "language": "sw"}))
    return path


@pytest.fixture
def soak(manifest):
    async def run(*arguments, model="scripted"):
        """The result, and the names of the missed checks."""
        options = ["--manifest", manifest, "--model", model, "--format", "json"]
        done = await asyncio.to_thread(streamd, "soak", *arguments, *options)
        assert done.stdout, done.stderr
        result = json.loads(done.stdout)
        missed = {check["name"] for check in result["checks"] if check["passed"] is False}
        # A busy machine may put the generator behind. That must be said, and leaves the checks as they are.
        expected = (2, "not valid") if result["generator_behind_s"] >= 0.1 else (1, "fail") if missed else (0, "pass")
        assert (done.returncode, result["verdict"]) == expected
        return result, missed

    return run


@asynccontextmanager
async def spoilt(url, fault):
    hoard = []  # The proxy reports this as its memory, because the test process reuses what other tests have freed.

    async def relay(client):
        async with connect(url, proxy=None, max_queue=None) as server:

            async def forward():
                count = 0
                async for frame in client:
                    count += 1
                    if fault == "leaks":
                        hoard.append(b"x" * 300_000)
                    if fault == "lags":
                        await asyncio.sleep(0.06)  # for 40 ms of audio
                    if fault == "mutes" and 75 < count < 200:
                        frame = bytes(len(frame))
                    if fault != "drops" or not 75 < count < 200:
                        await server.send(frame)

            forwarding = asyncio.create_task(forward())
            with suppress(ConnectionClosed):
                async for message in server:
                    event = json.loads(message)
                    if fault == "mishears" and event["type"] == "final":
                        await client.send(json.dumps(event | {"text": f"wrong {event['text']}"}))
                        await asyncio.sleep(0.5)
                        message = json.dumps(event | {"type": "revision", "by": "model"})
                    elif fault == "refuses late" and event["type"] == "partial":
                        message = json.dumps({"type": "error", "code": "over_capacity", "message": "it is full"})
                    await client.send(message)
            forwarding.cancel()

    def metrics(connection, request):
        if request.path == "/metrics":
            return connection.respond(200, f"process_resident_memory_bytes {10**8 + sum(map(len, hoard))}\n")
        return None

    async with serve(relay, "127.0.0.1", 0, process_request=metrics) as proxy:
        yield f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"


async def test_the_verdict_fails_a_server_that_lags_leaks_or_drops_audio(scripted_daemon, soak):
    async def against(fault, *limits):
        async with spoilt(scripted_daemon.url, fault) as url:
            return (await soak(url, "--duration", "10s", *limits))[1]

    lags, leaks, drops, mutes = await asyncio.gather(
        against("lags", "--max-drift", "20"),
        against("leaks", "--max-growth", "1000", "--max-p95", "30s"),
        against("drops"),
        against("mutes"),
    )
    assert {"speech delay p95", "drift of p95"} <= lags
    assert leaks == {"memory growth"}
    assert "lost audio" in drops & mutes


async def test_a_short_soak_of_its_own_server_with_unruly_clients(tmp_path, soak):
    options = "--streams 2 --duration 8s --churn 4s --jitter 100ms --burst 200ms --silence 2s --drops 0.3 --deaf 1"
    options += " --term Zelda --prompt Hyrule --endpointing --max-streams 9"
    result, missed = await soak(*options.split(), "--max-p95", "30s", "--report", tmp_path / "soak.html")
    assert not missed
    assert result["connections"]["done"] >= 2 <= result["connections"]["abandoned"]
    assert result["error_rate"] < 25
    assert result["cpu"]["cores"] > 0 < result["memory"]["peak_mb"]
    page = (tmp_path / "soak.html").read_text()
    assert page.count("<svg") == 3
    assert "src=" not in page
    assert not any(private in page + json.dumps(result) for private in [" ".join(SPOKEN[:2]), "Zelda", "Hyrule"])
    facts = [result["machine"]["processor"], f"streamd {version('streamd')}", "model scripted", "max_streams 9", "30 s"]
    assert all(fact in page for fact in [*facts, "too short to judge"])
    assert (result["memory"]["growth_mb_per_hour"], result["revisions"]) == (None, None)
    assert json.loads((tmp_path / "soak.json").read_text()) == result


async def test_refusals_are_counted_and_fail_the_run(soak):
    async with local_daemon(["--model", "scripted", "--max-streams", "8"]) as daemon:
        url = f"{daemon.url}?token=sesame"
        result, missed = await soak(url, "--streams", "9", "--duration", "3s", "--max-p95", "1m")
    assert missed == {"refused streams"}
    assert result["connections"]["done"] == 8
    assert "sesame" not in json.dumps(result)


async def test_a_stream_that_is_refused_after_its_ready_is_no_failure_and_loses_no_audio(scripted_daemon, soak):
    async with spoilt(scripted_daemon.url, "refuses late") as url:
        result, missed = await soak(url, "--duration", "3s")
    assert result["connections"] == {"done": 0, "abandoned": 0, "refused": 1, "failed": 0}
    assert missed == {"refused streams", "speech delay p95"}


async def test_errors_are_counted_before_and_after_revisions(scripted_daemon, soak):
    async with spoilt(scripted_daemon.url, "mishears") as url:
        result, missed = await soak(url, "--duration", "5.5s", "--revisions", "--max-revision-p95", "1ms")
    revisions = result["revisions"]
    assert (result["errors"], revisions["errors"]) == (revisions["finals"], 0)
    assert revisions["revised"] == revisions["finals"] >= 2
    assert "revision delay p95" in missed


async def test_its_own_server_gets_the_second_pass_and_is_asked_for_revisions(soak, monkeypatch, tmp_path):
    monkeypatch.setenv("STREAMD_METRICS_TOKEN", "sesame")
    options = ["--duration", "5.5s", "--max-p95", "30s", "--refine", "scripted?upper=true"]
    result, missed = await soak(*options, "--report", tmp_path / "soak.html")
    assert not missed
    assert "final to revision" in (tmp_path / "soak.html").read_text()
    assert result["revisions"]["revised"] == result["revisions"]["outcomes"]["revised"] >= 2
    assert result["revisions"]["delay_s"]["max"] > 0


async def test_the_delay_to_the_end_of_a_turn_is_reported(scripted_daemon, soak, tmp_path):
    options = ["--duration", "5.5s", "--max-p95", "30s", "--turns", "--silence", "2s"]
    result, missed = await soak(scripted_daemon.url, *options, "--report", tmp_path / "soak.html")
    assert not missed
    # The scripted model writes no full stop, so its turns end after nearly a second.
    assert result["delay_s"]["turn"]["p50"] > 0.8
    assert "speech to end of turn" in (tmp_path / "soak.html").read_text()


async def test_uploads_run_beside_live_streams(scripted_daemon, soak):
    options = ["--duration", "5s", "--max-p95", "30s", "--uploads", "2", "--upload-length", "11.6s"]
    result, missed = await soak(scripted_daemon.url, *options)
    uploads = result["uploads"]
    assert not missed
    assert uploads["requests"]["done"] >= 2
    assert uploads["audio_s"] == pytest.approx(11.6 * uploads["requests"]["done"])
    assert (uploads["errors"], uploads["reference_words"]) == (0, 2 * len(SPOKEN) * uploads["requests"]["done"])
    assert result["server_facts"]["model"] == "scripted"


async def test_uploads_that_fail_fail_the_run(scripted_daemon, soak):
    async with spoilt(scripted_daemon.url, "takes no uploads") as url:
        assert (await soak(url, "--duration", "2s", "--max-p95", "30s", "--uploads", "1"))[1] == {"failed uploads"}


def test_a_long_run_has_a_rate_of_growth_and_a_drift():
    times_s = np.arange(0.0, LONG_RUN_S, 5)
    assert trends.memory(list(zip(times_s, 5e8 + times_s * 1e4, strict=True)), LONG_RUN_S)["growth_mb_per_hour"] == 36
    assert trends.drift(times_s, np.where(times_s < 900, 2.0, 3.0), LONG_RUN_S, percentile=50)["percent"] == 50


async def test_a_generator_that_falls_behind_says_so(scripted_daemon, manifest):
    clips = [Clip.of(item, Vad(None)) for item in read_manifest(manifest)]
    target = Destination(scripted_daemon.url, DIALECTS["streamd"])
    run = await run_plan(target, clips, Plan(duration_s=2), lambda _: time.sleep(0.15))
    assert judge(summarise(run), Limits())["verdict"] == "not valid"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("127.0.0.1:{port}", "cannot connect"),
        ("--manifest nowhere", "cannot read"),
        ("--duration soon", "250ms"),
        ("--manifest talks.json --report talks.html", "would overwrite"),
    ],
)
def test_a_soak_that_cannot_run_exits_2(arguments, message):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done = streamd("soak", *arguments.format(port=unused.getsockname()[1]).split())
    (line,) = done.stderr.splitlines()
    assert (done.returncode, message in line) == (2, True)


def test_a_cut_recording_is_scored_against_what_was_played():
    clip = Clip.of(ITEMS["story"], Vad(find_silero(None)))
    script, half = Playlist([clip], 0, len(clip.voiced) // 2, 0), len(said("story").split()) // 2
    assert len(list(script.audio())) == script.frames
    assert abs(len(script.reference(" ".join(said("story").split()[:half])).split()) - half) <= 2
    assert len(script.reference("").split()) > half / 2  # a server cannot score well by saying nothing


@pytest.mark.parametrize("capacity", [0, 1, 11, 12, 49, MAX_STREAMS])
@pytest.mark.parametrize("first", [1, 20])
async def test_the_search_finds_the_capacity(capacity, first):
    async def holds(streams):
        return streams <= capacity

    assert await find_capacity(holds, first) == capacity
