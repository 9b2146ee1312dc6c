"""The files in deploy/, against the tools that read them and a real daemon."""

import asyncio
import re
import shutil
import subprocess
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

import pytest
import yaml
from services import eventually
from serving import FIRST, SECOND, THIRD, daemon_here, request_head, spoken
from support import FIXTURES, ROOT, need, pcm, rest, streamd, until
from talks import audio, full_disk, join, node, open_hub, stored, texts, watch
from websockets.asyncio.client import connect

from streamd import Settings, load_settings
from streamd.measure.local_daemon import local_daemon
from streamd.measure.scrape import http_get
from streamd.server import local_publisher

DEPLOY = ROOT / "deploy"
ALERTS = DEPLOY / "alerts.yml"
DOCKER_STOP_S = 10

# For each alert, these are its series with their values minute by minute, when all is well and when it is not.
CASES = {
    "StreamdDown": {'up{job="streamd"}': ("1x10", "0x10")},
    "StreamdCaptionsLate": {
        'streamd_lag_seconds_bucket{le="1.0"}': ("0+99x10", "0+80x10"),
        'streamd_lag_seconds_bucket{le="2.0"}': ("0+100x10", "0+90x10"),
        'streamd_lag_seconds_bucket{le="4.0"}': ("0+100x10", "0+100x10"),
        'streamd_lag_seconds_bucket{le="+Inf"}': ("0+100x10", "0+100x10"),
    },
    "StreamdStreamsFailing": {
        'streamd_streams_ended_total{outcome="dropped"}': ("0+5x10", "0x10"),
        'streamd_streams_ended_total{outcome="model_failed"}': ("0x10", "0x4 1x5"),
    },
    "StreamdRefusingSpeakers": {'streamd_refusals_total{reason="over_capacity"}': ("3x10", "0x4 1x5")},
    "StreamdLosingSpeech": {"streamd_lost_audio_seconds_total{}": ("0+0.5x10", "0+2x10")},
    "StreamdSecondPassBehind": {'streamd_second_pass_segments_total{outcome="behind"}': ("0x10", "0x4 1x5")},
    "StreamdSecondPassFailed": {
        'streamd_second_pass{state="absent"}': ("0x10", "1x10"),
        'streamd_info{refine_model="turbo"}': ("1x10", "1x10"),
    },
}


def promtool(*arguments):
    need("promtool")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_prometheus_takes_the_configuration(tmp_path):
    for name in ("prometheus.yml", "alerts.yml"):
        shutil.copy(ROOT / "deploy" / name, tmp_path)
    (tmp_path / "metrics-token").write_text("sesame\n")
    promtool("check", "config", tmp_path / "prometheus.yml")


def test_each_alert_fires_for_its_fault_and_not_without_it(tmp_path):
    assert [rule["alert"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]] == list(CASES)
    tests = []
    for alert, series in CASES.items():
        for firing in (0, 1):
            count = {"expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'}
            check = count | {"eval_time": "10m", "exp_samples": [{"labels": "{}", "value": firing}]}
            inputs = [{"series": name, "values": values[firing]} for name, values in series.items()]
            tests.append({"interval": "1m", "input_series": inputs, "promql_expr_test": [check]})
    (tmp_path / "tests.yml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yml")


async def test_the_alerts_and_the_manual_name_the_metrics_that_the_daemon_has(scripted_daemon):
    _, metrics = await http_get(scripted_daemon.url, "/metrics")
    offered = {name for name in re.findall(r"^# TYPE (\S+)", metrics, re.MULTILINE) if not name.endswith("_created")}
    manual = (ROOT / "docs" / "monitoring.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`((?:streamd|process)_\w+)`", manual)) == offered | {"streamd_gpu_memory_bytes"}
    assert set(re.findall(r"(streamd_\w+?)(?:_bucket)?\b", ALERTS.read_text())) <= offered


def unit(name):
    """Each directive of a systemd unit, with all its values."""
    directives = {}
    for key, value in re.findall(r"^(\w+)=(.*)$", (DEPLOY / name).read_text(), re.MULTILINE):
        directives.setdefault(key, []).append(value)
    return directives


def unit_variables(name, root):
    """As systemd would set them, with /var/cache and /var/lib below `root`."""
    pairs = " ".join(unit(name)["Environment"]).replace("%C", f"{root}/cache").replace("%S", f"{root}/lib")
    return dict(pair.split("=") for pair in pairs.split())


def image(name):
    """A Dockerfile's variables and its volume."""
    text = (DEPLOY / name).read_text()
    pairs = " ".join(re.findall(r"^ENV (.*)$", text, re.MULTILINE))
    return dict(pair.split("=") for pair in pairs.split()), re.search(r"^VOLUME (.*)$", text, re.MULTILINE)[1]


def pod():
    """The pod, its container's variables, and where its own volume is mounted."""
    stateful_set = next(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))["spec"]
    spec, (claim,) = stateful_set["template"]["spec"], stateful_set["volumeClaimTemplates"]
    (container,) = spec["containers"]
    (mount,) = [each["mountPath"] for each in container["volumeMounts"] if each["name"] == claim["metadata"]["name"]]
    return spec, image("Dockerfile.cpu")[0] | {each["name"]: each["value"] for each in container.get("env", [])}, mount


def stop_timeout_s(variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        return load_settings().stop_timeout_s


def test_each_service_manager_allows_the_time_that_the_daemon_takes(tmp_path):
    for name in ("Dockerfile.cpu", "Dockerfile.gpu"):
        assert stop_timeout_s(image(name)[0]) == Settings().stop_timeout_s <= DOCKER_STOP_S
    (allowed_s,) = unit("streamd.service")["TimeoutStopSec"]
    assert stop_timeout_s(unit_variables("streamd.service", tmp_path)) <= int(allowed_s)
    spec, variables, _ = pod()
    _, sleep_s = spec["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert int(sleep_s) + stop_timeout_s(variables) <= spec["terminationGracePeriodSeconds"]


async def docker_stop(daemon):
    """Returns the exit status."""
    daemon.process.terminate()
    killing = asyncio.get_running_loop().call_later(DOCKER_STOP_S, daemon.process.kill)
    status = await daemon.process.wait()
    killing.cancel()
    return status


async def test_docker_stop_loses_nothing_to_a_slow_second_pass_or_a_client_that_does_not_answer(tmp_path):
    async with node(tmp_path, None, "--refine", "scripted?cost=6") as daemon:
        await eventually(lambda: any("second pass is ready" in line for line in daemon.log))
        viewer, deaf = await watch(daemon, "talk"), await join(daemon, "other", "endpointing=false")
        speaker = await join(daemon, "talk", "status=true&revisions=true")
        await deaf.send(audio(THIRD))
        await until(deaf, "partial")
        deaf.transport.pause_reading()
        with full_disk(daemon):
            await speaker.send(pcm(spoken(FIRST, 2)))
            await until(speaker, "final")  # It is held in memory.
        await speaker.send(audio(SECOND))
        await until(speaker, "partial")
        assert await docker_stop(daemon) == 0
        deaf.transport.abort()
    told, shown = await rest(speaker), await rest(viewer)
    assert (texts(told), texts(shown)) == ([SECOND], [FIRST, SECOND])
    assert told[-1]["code"] == shown[-1]["code"] == "shutting_down"
    async with open_hub(tmp_path) as hub:
        found = [[final.text for final in await stored(hub, room)] for room in ("talk", "other")]
    assert found == [[FIRST, SECOND], [THIRD]]


async def test_a_stream_that_cannot_be_decoded_in_time_is_told_and_the_daemon_still_exits():
    arguments = ["--model", "scripted?cost=1", "--max-streams", "1"]
    async with local_daemon(arguments, {"STREAMD_STOP_TIMEOUT_S": "5"}) as daemon:
        client = await connect(f"{daemon.url}?endpointing=false", proxy=None)
        await client.send(audio(FIRST))
        await until(client, "partial")
        await client.send(pcm(spoken(SECOND, 20)))
        await (await client.ping())
        assert await docker_stop(daemon) == 0
    assert (await rest(client))[-1]["type"] == "error"
    assert any("did not finish" in line for line in daemon.log)


class Microphone(AbstractAsyncContextManager):
    """It hears an unfinished sentence, and then nothing until it is closed."""

    name = "scripted"

    def __init__(self, _):
        self._heard = asyncio.Queue()

    async def open(self):
        self._heard.put_nowait(spoken(FIRST, SECOND, THIRD))

    async def read(self):
        return await self._heard.get()

    def close(self):
        self._heard.put_nowait(None)

    async def __aexit__(self, *_):
        pass


async def test_the_microphones_revisions_do_not_hold_up_a_stop(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(local_publisher, "Microphone", Microphone)
    async with daemon_here(tmp_path, "hall", refine_model="scripted?cost=4&upper=true", stop_timeout_s=7) as daemon:
        await daemon.service.driver.second_model()
        await eventually(lambda: daemon.service.driver.streams)
    async with open_hub(tmp_path) as hub:
        assert " ".join(final.text for final in await stored(hub, "hall")) == f"{FIRST} {SECOND} {THIRD}"
    assert "did not finish" not in caplog.text


@pytest.mark.parametrize("name", ["Dockerfile.cpu", "Dockerfile.gpu", "kubernetes.yaml"])
async def test_a_containers_uploads_wait_on_its_volume(tmp_path, name):
    """Only the volume exists when the container starts, and Python passes over a TMPDIR that does not."""
    variables, volume = pod()[1:] if name == "kubernetes.yaml" else image(name)
    variables = {key: value.replace(volume, str(tmp_path)) for key, value in variables.items()}
    async with local_daemon(["--model", "scripted"], variables) as daemon:
        descriptors = Path("/proc", str(daemon.process.pid), "fd")
        need(str(descriptors))
        _, upload = await request_head(daemon, "POST /v1/listen", "Content-Length: 1000")

        def nameless():
            with suppress(FileNotFoundError):  # A descriptor has closed meanwhile.
                files = [each.readlink() for each in descriptors.iterdir() if int(each.name) > 2]
                return [file for file in files if file.name.endswith("(deleted)")]

        assert [file.parent for file in await eventually(nameless)] == [tmp_path]
        upload.close()


async def test_under_systemd_download_fills_the_cache_that_the_daemon_reads(tmp_path):
    names = ("streamd-download.service", "streamd.service")
    for directive in ("User", "DynamicUser", "CacheDirectory", "EnvironmentFile"):
        assert unit(names[0])[directive] == unit(names[1])[directive]
    fetching, serving = (unit_variables(name, tmp_path) for name in names)
    (cache := tmp_path / "cache" / unit(names[0])["CacheDirectory"][0]).mkdir(parents=True)
    settings = {"STREAMD_MODEL": str(FIXTURES / "zipformer2"), "HF_HUB_OFFLINE": "1"}

    done = streamd(*unit(names[0])["ExecStart"][0].split()[1:], variables=fetching | settings)
    assert f"in {serving['STREAMD_CACHE_DIR']}, and downloads in {serving['HF_HOME']}/hub\n" in done.stdout, done.stderr
    built = set(cache.rglob("*.onnx"))
    async with local_daemon([], serving | settings):
        assert built and set(cache.rglob("*.onnx")) == built
