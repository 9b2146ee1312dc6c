"""Uploads that outlast a client's patience, which is shortened here. Live streams keep them waiting."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx
import pytest
from serving import FIRST, daemon_here, reaches, spoken, wav
from support import need, until
from websockets.asyncio.client import connect

from streamd.server import reply
from streamd.server.protocols.deepgram import upload as deepgram

WAV = wav(spoken(FIRST))
OPENAI, DEEPGRAM = "/v1/audio/transcriptions", "/v1/listen"
FORMS = [{"response_format": kind} for kind in ("json", "text", "srt", "vtt", "verbose_json")] + [{"stream": "true"}]
FETCH = """
const form = new FormData();
form.set("file", new Blob([require("fs").readFileSync(process.argv[2])]));
form.set("response_format", "text");
fetch(process.argv[1], { method: "POST", body: form })
  .then((response) => (console.log(response.status), response.text()))
  .then((text) => console.log("text:", text.trim()), () => console.log("failed"));
"""


@pytest.fixture
async def daemon(tmp_path, monkeypatch):
    monkeypatch.setattr(reply, "QUIET_S", 0.05)
    async with daemon_here(tmp_path, max_streams=1) as running:
        yield running


@pytest.fixture
async def client(daemon):
    async with httpx.AsyncClient(base_url=daemon.http, timeout=60, trust_env=False) as opened:
        yield opened


@asynccontextmanager
async def full(daemon):
    await reaches(daemon, streams=0)
    async with connect(daemon.url, proxy=None) as live:
        await until(live, "ready")
        yield


def posting(client, form, audio=WAV, **options):
    """No form stands for Deepgram's API."""
    if form is None:
        return client.build_request("POST", DEEPGRAM, content=audio, **options)
    return client.build_request("POST", OPENAI, files={"file": ("talk.wav", audio)}, data=form, **options)


def content(form, body):
    """What a reader of that format finds."""
    if form is None:
        return json.loads(body)["results"]
    if "stream" in form:
        return [line for line in body.splitlines() if not line.startswith(b":")]
    assert form["response_format"] != "vtt" or body.startswith(b"WEBVTT\n\n")
    return body.removeprefix(b"WEBVTT").lstrip(b"\n" if form["response_format"] in ("srt", "vtt") else b" ")


@pytest.mark.parametrize("form", [*FORMS, None], ids=str)
async def test_a_slow_answer_begins_early_never_falls_silent_and_says_the_same(daemon, client, monkeypatch, form):
    async with full(daemon):
        slow = await client.send(posting(client, form), stream=True)
        parts = slow.aiter_bytes()
        body = b"".join([await anext(parts) for _ in range(3)])
    body += b"".join([part async for part in parts])
    monkeypatch.setattr(reply, "QUIET_S", 270)
    prompt = await client.send(posting(client, form))
    assert FIRST in prompt.text and content(form, body) == content(form, prompt.content)
    assert (slow.status_code, slow.headers["Content-Type"]) == (200, prompt.headers["Content-Type"])
    assert ("dg-request-id" in slow.headers) == (form is None)
    # The first answer said that its connection could be used again.
    assert prompt.extensions["network_stream"] is slow.extensions["network_stream"]


@pytest.mark.parametrize("form", [FORMS[0], FORMS[1], None], ids=str)
async def test_a_later_failure_gives_its_cause_and_leaves_the_body_unfinished(daemon, client, form, caplog):
    async with full(daemon):
        response, body = await client.send(posting(client, form), stream=True), b""
        daemon.stop()
        with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
            async for part in response.aiter_bytes():
                body += part
    assert "shutting down" in str(json.loads(body)) and "after its answer had begun" in caplog.text


@pytest.mark.parametrize(("fails", "outcome"), [(False, f"text: {FIRST}"), (True, "failed")])
async def test_node_tells_a_whole_answer_from_a_broken_one(daemon, tmp_path, fails, outcome):
    need("node")
    (path := tmp_path / "talk.wav").write_bytes(WAV)
    async with full(daemon):
        node = await asyncio.create_subprocess_exec("node", "-e", FETCH, daemon.http + OPENAI, path, stdout=-1)
        assert await node.stdout.readline() == b"200\n"
        if fails:
            daemon.stop()
    assert (await node.communicate())[0].decode().strip() == outcome


async def test_the_time_that_the_request_took_to_arrive_counts(monkeypatch):
    async def send(message):
        sent.put_nowait(message)

    sent, loop = asyncio.Queue(), asyncio.get_running_loop()
    monkeypatch.setattr(reply, "_CHECKS_S", 0)
    with monkeypatch.context() as earlier:
        earlier.setattr(loop, "time", lambda now_s=loop.time(): now_s - reply.QUIET_S)  # noqa: B008
        answer = reply.Reply({"http_version": "1.1"}, None, send)
    async with answer.padded(reply.Padding({})):
        assert (await asyncio.wait_for(sent.get(), 60))["status"] == 200


async def test_only_a_client_whose_limit_is_near_is_answered_early(daemon, client, monkeypatch):
    monkeypatch.setattr(deepgram, "_SDK_QUIET_S", 0.2)
    async with full(daemon):
        reader, writer = await asyncio.open_connection(*daemon.http.removeprefix("http://").split(":"))
        writer.write(f"POST {DEEPGRAM} HTTP/1.0\r\nContent-Length: {len(WAV)}\r\n\r\n".encode() + WAV)
        await reaches(daemon, uploads=1)
        await (await client.send(posting(client, None), stream=True)).aclose()
        await reaches(daemon, uploads=1)
        monkeypatch.setattr(reply, "QUIET_S", 270)
        patient = asyncio.create_task(client.send(posting(client, None)))
        await reaches(daemon, uploads=2)
        early = await client.send(posting(client, None, headers={"X-Fern-SDK-Name": "deepgram-sdk"}), stream=True)
        await early.aclose()
        daemon.stop()
        assert (early.status_code, (await patient).status_code) == (200, 503)
        assert b" 503 " in await reader.readline()
    writer.close()
