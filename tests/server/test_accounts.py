"""With no token, rooms are for the daemon's own user and root. The other account is a real process."""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from services import authority, running
from serving import FIRST, SECOND, daemon_here, spoken, wav
from support import END, converse, rest
from talks import KEY, audio, call, fetch, join, next_of, say, speak, texts, watch
from websockets import InvalidStatus
from websockets.asyncio.client import connect

from streamd.server import accounts
from streamd.server.accounts import Accounts

pytestmark = pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root on Linux")

OTHER = 54_321
# Each script changes its account after its imports, because that account may not be able to read Python's files.
RELAY = """
import asyncio, encodings.idna, os, sys

async def copy(source, sink):
    while data := await source.read(65536):
        sink.write(data)
    sink.close()

async def relay(reader, writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(sys.argv[2]))
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

async def main():
    os.setuid(int(sys.argv[1]))
    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()

asyncio.run(main())
"""
CLIENT = """
import encodings.idna, os, socket, sys

os.setuid(int(sys.argv[1]))
with socket.create_connection((sys.argv[2], int(sys.argv[3]))):
    sys.stdin.read()
"""


@contextmanager
def as_other(daemon):
    """The daemon as another account reaches it."""
    port = authority(daemon).split(":")[1]
    with running(sys.executable, "-c", RELAY, OTHER, port, stdout=subprocess.PIPE) as relay:
        yield SimpleNamespace(url=f"ws://127.0.0.1:{int(relay.stdout.readline())}/v1/stream")


@pytest.fixture(params=["sock_diag", "proc"])
def kernel(request, monkeypatch):
    """A kernel that lacks sock_diag refuses to open its socket, as any does for a protocol that has no use."""
    if request.param == "proc":
        monkeypatch.setattr(accounts, "_NETLINK_SOCK_DIAG", 31)


async def test_another_account_gets_no_room(tmp_path, kernel):
    async with daemon_here(tmp_path) as daemon:
        await speak(daemon, "talk", FIRST)
        with as_other(daemon) as other:
            asked = [("GET", "/v1/rooms"), ("GET", "/v1/share?room=talk"), ("DELETE", "/v1/rooms/talk")]
            asked += [("GET", f"/v1/rooms/talk{rest}") for rest in (".txt", ".json", "/segments")]
            asked += [("PATCH", "/v1/rooms/talk/segments/0"), ("POST", "/v1/rooms/talk/key")]
            for method, path in asked:
                answer = await call(other, method, path, json={"text": "changed"})
                assert (answer.status_code, "set a token" in answer.text) == (403, True), path
            encoded = connect(f"{other.url}?%72oom=talk", proxy=None)
            for connecting in (watch(other, "talk"), join(other, "talk"), join(other, "new", f"resume={KEY}"), encoded):
                with pytest.raises(InvalidStatus, match="403"):
                    await connecting
        assert (await fetch(daemon, "talk", ".txt")).text.strip() == FIRST


async def test_another_account_transcribes_and_resumes_its_own_audio(tmp_path):
    async with daemon_here(tmp_path) as daemon:
        with as_other(daemon) as other:
            assert texts((await converse(f"{other.url}?room=", [audio(FIRST), END]))[0]) == [FIRST]
            assert FIRST in (await call(other, "POST", "/v1/listen", content=wav(spoken(FIRST)))).text
            assert (await converse(f"{other.url}?resume=short", []))[0][0]["code"] == "bad_parameter"
            first = await connect(f"{other.url}?resume={KEY}", proxy=None)
            await say(first, FIRST)
            first.transport.abort()
            assert texts((await converse(f"{other.url}?resume={KEY}&segment=0", [END]))[0]) == [FIRST]


async def test_another_account_cannot_resume_a_stream_that_has_a_room(tmp_path):
    async with daemon_here(tmp_path) as daemon, join(daemon, "talk", f"resume={KEY}") as speaker:
        await say(speaker, FIRST)
        with as_other(daemon) as other:
            messages, _ = await converse(f"{other.url}?resume={KEY}&segment=0", [audio(SECOND), END])
        assert [message.get("code") for message in messages] == ["cannot_resume"]
        await speaker.send(json.dumps(END))
        assert (await rest(speaker))[-1] == {"type": "done"}
        assert (await fetch(daemon, "talk", ".txt")).text.strip() == FIRST


@pytest.mark.parametrize("settings", [{"allow_anonymous": True}, {"token": "sesame"}], ids=["anonymous", "token"])
async def test_a_token_or_allow_anonymous_lets_another_account_in(tmp_path, settings):
    async with daemon_here(tmp_path, **settings) as daemon:
        with as_other(daemon) as other:
            await speak(other, "talk", FIRST, query="token=sesame")
            assert (await fetch(other, "talk", ".txt?token=sesame")).text.strip() == FIRST


async def test_the_daemons_own_user_and_root_are_let_in(tmp_path, kernel, monkeypatch):
    async with daemon_here(tmp_path) as daemon:
        await speak(daemon, "talk", FIRST)
        with as_other(daemon) as owner:
            monkeypatch.setattr(os, "geteuid", lambda: OTHER)
            for each in (owner, daemon):
                async with watch(each, "talk") as viewer:
                    assert (await next_of(viewer, "final"))["text"] == FIRST


async def test_where_accounts_cannot_be_told_rooms_are_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(accounts, "_NETLINK_SOCK_DIAG", 31)
    monkeypatch.setattr(accounts, "_TABLES", tmp_path)
    async with daemon_here(tmp_path) as daemon:
        answer = await call(daemon, "GET", "/v1/rooms")
    assert (answer.status_code, "cannot tell" in answer.text) == (403, True)


@pytest.mark.parametrize(
    ("listening", "dialled"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.2", "127.0.0.2"),
        ("::1", "::1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
    ],
)
async def test_an_open_socket_has_its_account_and_a_closed_one_has_none(kernel, listening, dialled):
    found, family = Accounts(), socket.AF_INET6 if ":" in listening else socket.AF_INET
    with socket.create_server((listening, 0), family=family, dualstack_ipv6="ffff" in listening) as server:
        server.settimeout(60)
        port = server.getsockname()[1]
        with running(sys.executable, "-c", CLIENT, OTHER, dialled, port, stdin=subprocess.PIPE) as client:
            connection, peer = server.accept()
            with connection:
                assert await found.uid_of(peer, connection.getsockname()) == OTHER
                client.stdin.close()
                client.wait()
                assert await found.uid_of(peer, connection.getsockname()) is None


async def test_a_listener_is_not_taken_for_a_client_that_had_its_port(kernel):
    with socket.create_server(("127.0.0.1", 0)) as roots, socket.create_server(("127.0.0.1", 0)) as server:
        assert await Accounts().uid_of(roots.getsockname(), server.getsockname()) is None
