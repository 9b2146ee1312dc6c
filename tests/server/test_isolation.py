"""One client must not cost the others, and a failure must not look like success."""

import asyncio
import json

import httpx
import pytest
from services import authority, eventually
from serving import FIRST, SECOND, daemon_here, reaches, request_head, spoken
from support import END, converse, cut, pcm, rest, transcript, until
from websockets.asyncio.client import connect
from websockets.frames import Frame, Opcode

from streamd.errors import DeviceError
from streamd.rooms.exports import Exporter
from streamd.server import local_publisher
from streamd.server.protocols.native import live as native
from streamd.server.transport import exchange, websocket
from streamd.server.transport.websocket import WebSocketLink

AUDIO = pcm(spoken(FIRST))
HANDSHAKE = [
    "Upgrade: websocket",
    "Connection: Upgrade",
    f"Sec-WebSocket-Key: {'A' * 22}==",
    "Sec-WebSocket-Version: 13",
]


@pytest.fixture(scope="module")
async def daemon(tmp_path_factory):
    async with daemon_here(tmp_path_factory.mktemp("data")) as running:
        yield running


@pytest.fixture
def links(monkeypatch):
    """The daemon's side of each WebSocket, with the count of bytes that it has parsed."""
    parsed, accept = {}, WebSocketLink.accept

    def counted_accept(link, **options):
        def counted(data):
            parsed[link] = parsed.get(link, 0) + len(data)
            parse(data)

        accept(link, **options)
        parse, link.connection.data_received = link.connection.data_received, counted

    monkeypatch.setattr(WebSocketLink, "accept", counted_accept)
    return parsed


def frame(opcode, data, fin=True):
    return Frame(opcode, data, fin).serialize(mask=True)


async def raw_socket(daemon, path):
    reader, writer = await request_head(daemon, f"GET {path}", *HANDSHAKE)
    assert b" 101 " in await reader.readuntil(b"\r\n\r\n")
    return reader, writer


@pytest.mark.parametrize(
    ("path", "unit"),
    [
        ("/v1/stream", frame(Opcode.BINARY, b"\0\0")),
        ("/v1/stream", frame(Opcode.PING, b"")),
        ("/v1/listen", frame(Opcode.TEXT, b'{"type":"KeepAlive"}')),
        ("/v1/rooms/talk", frame(Opcode.TEXT, b"x")),
    ],
    ids=["audio", "pings", "text", "viewer"],
)
async def test_a_flood_gets_little_of_each_turn_and_a_speaker_overtakes_it(daemon, links, path, unit):
    _, flooder = await raw_socket(daemon, path)
    flooder.write(unit * 1_000_000)
    (link,) = await eventually(lambda: links)
    speaking, most = asyncio.create_task(converse(daemon.url, [*cut(AUDIO, 640), END])), 0
    while not speaking.done():
        before = links[link]
        await asyncio.sleep(0)
        most = max(most, links[link] - before)
    assert transcript(speaking.result()[0]) == FIRST
    assert most / len(unit) < 3_000 and links[link] / len(unit) < 500_000
    flooder.transport.abort()
    link.abort()


async def test_an_honest_upload_in_tiny_or_fragmented_frames_loses_nothing(daemon):
    messages, code = await converse(daemon.url, [*cut(AUDIO, 5), cut(AUDIO, 999), ['{"type"', ': "end"}']])
    assert (transcript(messages), code) == (f"{FIRST} {FIRST}", 1000)


async def test_a_viewers_large_frame_is_refused_by_its_header_and_a_small_one_is_ignored(daemon):
    async with connect(f"ws://{authority(daemon)}/v1/rooms/quiet", proxy=None) as viewer:
        await viewer.send("still here")
        await (await viewer.ping())
        viewer.transport.write(frame(Opcode.BINARY, bytes(16 << 20))[:100])
        await rest(viewer)
    assert viewer.close_code == 1009


async def test_pongs_do_not_pile_up_and_the_latest_ping_is_answered(daemon, links):
    reader, writer = await raw_socket(daemon, "/v1/rooms/quiet")
    writer.transport.pause_reading()
    writer.write(pings := frame(Opcode.PING, bytes(125)) * 15_000 + frame(Opcode.PING, b"the last"))
    (link,) = await eventually(lambda: links)
    await eventually(lambda: links[link] == len(pings))
    assert 0 < link.unsent_bytes < 100_000
    writer.transport.resume_reading()
    seen = b""
    while not seen.endswith(b"the last"):
        seen = seen[-8:] + await reader.read(65_536)
    writer.close()


async def test_a_quiet_connection_is_pinged(daemon, monkeypatch):
    monkeypatch.setattr(websocket, "_PING_S", 0.01)
    reader, writer = await raw_socket(daemon, "/v1/rooms/quiet")
    await reader.readuntil(b"\x89\0" * 2)
    writer.close()


async def test_head_builds_no_export_a_slow_one_is_whole_and_a_post_is_answered(daemon, monkeypatch):
    await converse(f"{daemon.url}?room=long", [pcm(spoken(FIRST, 2, SECOND)), END])
    built, parts = [], Exporter.parts

    async def slow_parts(*arguments):
        built.append(arguments)
        await asyncio.sleep(2.5)
        async for part in parts(*arguments):
            yield part

    monkeypatch.setattr(Exporter, "parts", slow_parts)
    monkeypatch.setattr(exchange, "HEAD_S", 2)
    async with httpx.AsyncClient(base_url=daemon.http, timeout=60, trust_env=False) as client:
        assert [(await client.head(f"/v1/rooms/{room}.txt")).status_code for room in ("long", "none")] == [200, 404]
        assert not built
        assert (await client.get("/v1/rooms/long.txt")).text == f"{FIRST}\n{SECOND}\n"
        posted = await client.post("/healthz", content=bytes(4 << 20))
        assert (posted.status_code, posted.headers["Allow"]) == (405, "GET, HEAD")


async def test_a_request_that_never_comes_is_not_waited_for(daemon, monkeypatch):
    monkeypatch.setattr(exchange, "HEAD_S", 0.1)
    reader, writer = await asyncio.open_connection(*authority(daemon).split(":"))
    assert await reader.read() == b""
    writer.close()


@pytest.mark.parametrize(
    ("target", "headers", "status"),
    [
        ("/v1/stream", [], 426),
        ("/v1/stream", HANDSHAKE[:2], 400),
        ("/nowhere", HANDSHAKE, 404),
        ("/healthz?" + "a&" * 2_000, [], 400),
        ("/healthz?" + "a" * (exchange.MAX_HEAD_BYTES + 5_000), [], 414),
        ("/healthz", ["A: b"] * 2_000, 431),
    ],
    ids=["no upgrade", "no key", "no route", "parameters", "long", "headers"],
)
async def test_a_bad_request_gets_its_status(daemon, target, headers, status):
    reader, writer = await request_head(daemon, f"GET {target}", *headers)
    assert int((await reader.readline()).split()[1]) == status
    writer.close()


async def test_a_client_that_asks_is_told_to_go_on_and_a_broken_chunk_gets_400(daemon):
    reader, writer = await request_head(daemon, "POST /v1/listen", "Transfer-Encoding: chunked", "Expect: 100-continue")
    assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
    writer.write(b"no size\r\n")
    assert b" 400 " in await reader.read()
    writer.close()


async def test_a_text_frame_that_is_not_utf_8_closes_with_1007(daemon):
    async with connect(daemon.url, proxy=None) as client:
        await client.send(b"\xff", text=True)
        await rest(client)
    assert client.close_code == 1007
    await reaches(daemon, streams=0)


async def test_the_longest_list_of_terms_fits_in_a_request(daemon):
    query = str(httpx.QueryParams({"term": [f"{number:03}" + "語" * 97 for number in range(500)]}))
    assert transcript((await converse(f"{daemon.url}?{query}", [AUDIO, END]))[0]) == FIRST
    assert "the limit is 500" in (await converse(f"{daemon.url}?{query}&term=more", []))[0][0]["message"]


async def test_past_max_connections_a_socket_is_refused_and_health_is_not(tmp_path):
    async with daemon_here(tmp_path, max_connections=1) as daemon, connect(daemon.url, proxy=None):
        for target, headers, status in (("/v1/stream", HANDSHAKE, b"503"), ("/healthz", [], b"200")):
            reader, writer = await request_head(daemon, f"GET {target}", *headers)
            assert (await reader.readline()).split()[1] == status
            writer.close()


@pytest.mark.parametrize("method", ["take", "render"])
async def test_an_unexpected_exception_closes_with_1011_and_is_logged(daemon, monkeypatch, caplog, method):
    def fail(*_):
        raise KeyError("private")

    monkeypatch.setattr(native.Native, method, fail)
    messages, code = await converse(daemon.url, [AUDIO, END])
    assert (messages[-1]["type"], messages[-1]["code"], code) == ("error", "internal", 1011)
    assert "private" in caplog.text and "private" not in json.dumps(messages)
    await reaches(daemon, streams=0)


async def test_a_failing_microphone_is_logged_once_and_tried_again(tmp_path, monkeypatch, caplog):
    attempts = []

    def unplugged(device):
        attempts.append(device)
        raise DeviceError("it is unplugged")

    monkeypatch.setattr(local_publisher, "Microphone", unplugged)
    monkeypatch.setattr(local_publisher, "_RETRY_S", 0.01)
    async with daemon_here(tmp_path, "hall") as daemon:
        await eventually(lambda: len(attempts) > 2 or daemon.running.done())
        async with connect(daemon.url, proxy=None) as connection:
            await connection.send(AUDIO)
            assert transcript(await until(connection, "final")) == FIRST
    assert caplog.text.count("it is unplugged") == 1
