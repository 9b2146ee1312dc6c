"""A real daemon over a real socket."""

import asyncio
import json

import numpy as np
import pytest
import soxr
from serving import FIRST, daemon_here, encode, spoken
from support import END, FLUSH, ITEMS, RATE, converse, cut, errors, pcm, rest, said, speech, transcript, until
from websockets.asyncio.client import connect

from streamd.measure.local_daemon import local_daemon
from streamd.measure.scrape import http_get, scrape

SAMPLE = pcm(speech("sample"))


async def test_any_frame_size_at_any_pace_is_transcribed_whole(daemon):
    async def check(size, live):
        messages, code = await converse(daemon.url, [*cut(SAMPLE, size), END], pace=size / 2 / RATE * live)
        assert errors(transcript(messages), said("sample")) <= 1, (size, live)
        assert (messages[0]["type"], messages[0]["model"]) == ("ready", "openai/whisper-base")
        assert (messages[-1], code) == ({"type": "done"}, 1000)
        assert not live or any(message.get("stable") for message in messages)

    for live in (True, False):
        await asyncio.gather(*(check(size, live) for size in (37, 640, 64_000)))


async def test_streams_started_together_share_batches(daemon):
    before = await scrape(daemon.url)
    await asyncio.gather(*(converse(daemon.url, [*cut(SAMPLE[:128_000], 1280), END], pace=0.04) for _ in range(5)))
    after = await scrape(daemon.url)
    steps, batches = (
        after[name] - before.get(name, 0) for name in ("streamd_batch_size_sum:model", "streamd_batch_size_count:model")
    )
    assert steps > batches > 0


async def test_other_formats(scripted_daemon):
    right = soxr.resample(spoken(FIRST), RATE, 44_100)
    audio = np.stack([np.zeros_like(right), right], axis=1).tobytes()
    messages, _ = await converse(
        f"{scripted_daemon.url}?sample_rate=44100&encoding=f32le&channels=2&language=en", [audio, END]
    )
    assert transcript(messages) == FIRST


async def test_flush(scripted_daemon):
    messages, _ = await converse(scripted_daemon.url, [FLUSH, pcm(spoken(FIRST)), FLUSH, END])
    kinds = [message["type"] for message in messages if message["type"] != "partial"]
    assert kinds == ["ready", "flushed", "final", "flushed", "done"]


async def test_the_largest_frame_is_taken_and_a_larger_one_is_not(scripted_daemon):
    audio = pcm(spoken(FIRST)).rjust(16 << 20, b"\0")
    messages, _ = await converse(scripted_daemon.url, [audio, END])
    assert transcript(messages) == FIRST
    assert (await converse(scripted_daemon.url, [audio + b"\0"]))[1] == 1009


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("sample_rate=7999", "8000 to 192000"),
        ("sample_rate=fast", "whole number"),
        ("encoding=opus", "s16le"),
        ("channels=0", "channels"),
        ("language=klingon", "no language"),
        ("samplerate=8000", "did you mean 'sample_rate'"),
        ("prompt=" + "a" * 4001, "shorten"),
    ],
)
async def test_a_bad_parameter_is_explained(scripted_daemon, query, message):
    [error], code = await converse(f"{scripted_daemon.url}?{query}", [SAMPLE])
    assert (error["type"], error["code"], code) == ("error", "bad_parameter", 1008)
    assert message in error["message"]


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        ("{", "bad_message"),
        ({"type": "pause"}, "bad_message"),
        ("[" * 50_000, "bad_message"),
        (b"\xff" * 4, "bad_audio"),
    ],
    ids=["malformed", "unknown", "deep", "nan"],
)
async def test_bad_input_ends_the_stream_but_loses_no_words(scripted_daemon, frame, code):
    messages, _ = await converse(f"{scripted_daemon.url}?encoding=f32le", [spoken(FIRST).tobytes(), frame])
    assert transcript(messages) == FIRST
    assert (messages[-1]["type"], messages[-1]["code"]) == ("error", code)


@pytest.mark.parametrize(("name", "kind"), [("sample", "FLAC"), ("yes", "Ogg")])
async def test_a_container_sent_as_raw_audio_is_named(scripted_daemon, name, kind):
    messages, _ = await converse(f"{scripted_daemon.url}?encoding=s16le", cut(ITEMS[name].audio.read_bytes()[:3000], 3))
    assert messages[-1]["code"] == "bad_audio"
    assert kind in messages[-1]["message"]


@pytest.mark.parametrize("query", ["", "encoding=auto"])
async def test_a_container_is_decoded_unless_it_was_called_raw(scripted_daemon, query):
    messages, _ = await converse(f"{scripted_daemon.url}?{query}", [*cut(encode(spoken(FIRST), "-f flac"), 1_000), END])
    assert transcript(messages) == FIRST


async def test_past_capacity_a_stream_is_refused_with_a_time_to_retry(daemon):
    held = [await connect(daemon.url, proxy=None) for _ in range(8)]
    assert [json.loads(await connection.recv())["type"] for connection in held] == ["ready"] * 8
    [error], code = await converse(daemon.url, [SAMPLE])
    assert (error["code"], error["retry_after"], code) == ("over_capacity", 5, 1013)
    for connection in held:
        await connection.send(json.dumps(END))
        assert await rest(connection) == [{"type": "done"}]


async def test_connections_that_vanish_leave_nothing_behind(scripted_daemon):
    async def vanish():
        connection = await connect(scripted_daemon.url, proxy=None)
        await connection.send(SAMPLE[:32_000])
        connection.transport.abort()

    async def held():
        figures = await scrape(scripted_daemon.url)
        return [figures[name] for name in ("streamd_streams", "streamd_tasks", "process_open_fds")]

    await asyncio.sleep(0.5)
    before = await held()
    for _ in range(25):
        await asyncio.gather(*(vanish() for _ in range(8)), return_exceptions=True)
    async with asyncio.timeout(30):
        while await held() != before:
            await asyncio.sleep(0.2)
    assert before[0] == 0


async def test_health(scripted_daemon):
    assert [(await http_get(scripted_daemon.url, path))[0] for path in ("/healthz", "/readyz", "/other")] == [
        200,
        200,
        404,
    ]


async def test_sigterm_sends_the_open_segments_final_and_logs_no_words():
    async with local_daemon(["--model", "scripted", "--log-format", "json"], {"STREAMD_LOG_LEVEL": "debug"}) as daemon:
        async with connect(f"{daemon.url}?endpointing=false&prompt=folder", proxy=None) as speaking:
            idle = await connect(daemon.url, proxy=None)
            await speaking.send(pcm(spoken(FIRST)))
            messages = await until(speaking, "partial")
            daemon.process.terminate()
            messages += await rest(speaking)
        assert transcript(messages) == FIRST
        assert (messages[-1]["code"], speaking.close_code) == ("shutting_down", 1001)
        assert (await rest(idle))[-1]["code"] == "shutting_down"
        assert await daemon.process.wait() == 0
    assert [json.loads(line)["outcome"] for line in daemon.log if "outcome" in line] == ["shutting_down"] * 2
    assert not any(word in "".join(daemon.log) for word in ["folder", *FIRST.split()])


@pytest.mark.parametrize(("query", "revised"), [("revisions=true", True), ("", False), ("room=talk", False)])
async def test_only_a_speaker_that_asks_is_sent_revisions(tmp_path, query, revised):
    async with daemon_here(tmp_path, refine_model="scripted?upper=true") as daemon:
        await daemon.service.driver.second_model()
        messages, _ = await converse(f"{daemon.url}?{query}", [pcm(spoken(FIRST)), END])
        figures = await scrape(daemon.url)
    assert [each["text"] for each in messages if each["type"] == "revision"] == ([FIRST.upper()] if revised else [])
    assert figures["streamd_second_pass_segments_total:revised"] == (1 if query else 0)
    assert (figures["streamd_second_pass:ready"], figures["streamd_second_pass:loading"]) == (1, 0)
