"""A program that was written against a release keeps working. record_interface.py made the fixtures."""

import inspect
import json

import pytest
from rig import script, talk
from services import authority
from support import END, FIXTURES, FLUSH, converse, pcm, until
from websockets.asyncio.client import connect

from scripts.fixtures.record_interface import interface
from streamd.measure.scrape import http_get

RELEASES = sorted((FIXTURES / "releases").glob("*.json"))
NO_DEFAULT = repr(inspect.Parameter.empty)
CHANGED_DEFAULTS = {"model": {"default": repr("auto")}}  # The changelog says how to keep each old one.


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_bytes())


@pytest.mark.parametrize("part", ["names", "events", "error_codes"])
def test_every_name_is_still_there(released, part):
    assert set(released[part]) <= set(interface()[part])


def test_every_call_still_fits(released):
    now = interface()["callables"]
    for name, old in released["callables"].items():
        assert now[name]["async"] == old["async"], name
        positional = [each for each in old["parameters"] if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[name]["parameters"][: len(positional)] == positional, name
        assert all(each in now[name]["parameters"] for each in old["parameters"]), name
        assert all(each in old["parameters"] or each[2] != NO_DEFAULT for each in now[name]["parameters"]), name


@pytest.mark.parametrize("part", ["settings", "flags"])
def test_every_setting_and_flag_keeps_its_default_and_its_choices(released, part):
    now = interface()[part]
    for name, old in released[part].items():
        assert set(old["choices"]) <= set(now[name]["choices"]), name
        assert {**now[name], "choices": old["choices"]} == old | CHANGED_DEFAULTS.get(name, {}), name


async def test_the_first_releases_routes_messages_and_metrics(scripted_daemon):
    url, base = scripted_daemon.url, f"ws://{authority(scripted_daemon)}"
    query = "sample_rate=16000&encoding=s16le&channels=1&language=en&prompt=a&endpointing=true&token=&room=released"
    async with connect(f"{url}?{query}&resume={'k' * 16}", proxy=None) as speaker:
        await speaker.send(pcm(talk(script(3), pause_s=0.1)))
        messages = await until(speaker, "partial")
        for command in (FLUSH, END):
            await speaker.send(json.dumps(command))
        messages += await until(speaker, "done")
    fields = {message["type"]: set(message) - {"type"} for message in messages}
    assert fields.pop("ready") >= {"stream", "model", "received"}
    assert fields.pop("final") >= {"segment", "text", "start", "end", "language", "words"}
    assert fields == {
        "ack": {"received"},
        "partial": {"segment", "text", "stable", "audio_end"},
        "flushed": set(),
        "done": set(),
    }

    async with connect(f"{base}/v1/rooms/released?from=0", proxy=None) as viewer:
        assert (await until(viewer, "final"))[-1]["text"].split() == script(3)
    assert (await converse(f"{base}/v1/listen", [{"type": "CloseStream"}]))[0][-1]["type"] == "Metadata"
    for path in ("/v1/realtime?intent=transcription", "/v1/sherpa"):
        async with connect(base + path, proxy=None) as client:
            await (await client.ping())
    paths = ["/", "/watch/a", "/overlay/a", "/static/shared/style.css", "/healthz", "/readyz", "/v1/share?room=a"]
    for path in [*paths, *(f"/v1/rooms/released.{kind}" for kind in ("txt", "json", "srt", "vtt"))]:
        assert (await http_get(url, path))[0] == 200, path

    names = ["streams", "max_streams", "viewers", "connections", "lag_seconds", "stage_seconds", "batch_size", "tasks"]
    names += [f"{name}_total" for name in ("decoded_audio_seconds", "lost_audio_seconds", "refusals", "streams_ended")]
    metrics = (await http_get(url, "/metrics"))[1]
    assert all(f"# TYPE streamd_{name} " in metrics for name in names)
