"""The limits in docs/operations.md that no other file tests. The numbers are spelt out, as the manual has them."""

import asyncio
import json
import shutil
import socket
import threading
from types import SimpleNamespace

import httpx
import pytest
from services import eventually
from serving import FIRST, daemon_here, request_head, spoken, wav
from support import END, FLUSH, RATE, converse, cut, pcm, rest, transcript, until
from websockets.asyncio.client import connect

from streamd import Engine, Settings, StreamdError
from streamd.engine.stream.handle import Handle
from streamd.models.scripted import Scripted
from streamd.server.adapter import Message
from streamd.server.mailbox import Mailbox
from streamd.server.transport.ports import Ports
from streamd.server.uploads import spool

AUDIO = pcm(spoken(FIRST))
UPLOADS = "/v1/audio/transcriptions"


@pytest.fixture(scope="module")
async def daemon(tmp_path_factory):
    async with daemon_here(tmp_path_factory.mktemp("data")) as running:
        yield running


async def outcome(url, *frames):
    """The type of the last message, or its message if it is an error."""
    messages, _ = await converse(url, [*frames, END])
    return messages[-1].get("message", messages[-1]["type"])


async def test_a_text_frame_may_have_65_536_characters(daemon):
    assert await outcome(daemon.url, json.dumps(FLUSH).ljust(65_536)) == "done"
    assert "65536 characters" in await outcome(daemon.url, json.dumps(FLUSH).ljust(65_537))


async def test_json_may_be_nested_16_deep(daemon):
    assert "nested" not in await outcome(daemon.url, "[" * 16 + "]" * 16)
    assert "nested 16 deep" in await outcome(daemon.url, "[" * 17 + "]" * 17)


async def test_a_prompt_may_have_4_000_characters_and_a_term_100(daemon):
    assert await outcome(f"{daemon.url}?prompt={'a' * 4_000}&term={'b' * 100}") == "done"
    assert "longer than 4000" in await outcome(f"{daemon.url}?prompt={'a' * 4_001}")
    assert "longer than 100" in await outcome(f"{daemon.url}?term={'b' * 101}")


async def test_whisper_takes_a_prompt_with_more_tokens_than_it_reads(daemon):
    assert await outcome(f"{daemon.url}?prompt={'+'.join(['the'] * 900)}") == "done"


async def test_4_096_streams_may_be_open():
    async with Engine(Settings(model="scripted")) as engine:
        streams = [engine.open() for _ in range(4_096)]
        with pytest.raises(StreamdError, match="all 4096 streams"):
            engine.open()
        streams.pop().close()
        engine.open().close()


async def test_reading_stops_30_s_ahead_of_the_model_and_nothing_is_lost(daemon, monkeypatch):
    may_step, taken = threading.Event(), []
    step, send = Scripted.step, Handle.send

    def held_step(model, *arguments):
        may_step.wait()
        return step(model, *arguments)

    async def counted_send(handle, audio):
        await send(handle, audio)
        taken.append(len(audio) / 2 / RATE)

    monkeypatch.setattr(Scripted, "step", held_step)
    monkeypatch.setattr(Handle, "send", counted_send)
    speaking = asyncio.create_task(converse(daemon.url, [*cut(AUDIO * 75, RATE), END]))
    try:
        await eventually(lambda: sum(taken) >= 25)
        await asyncio.sleep(0.5)
        # The step that is held up has taken 10 s at most out of the buffer.
        assert sum(taken) <= 30 + 10
    finally:
        may_step.set()
    assert transcript((await speaking)[0]) == " ".join([FIRST] * 75)


async def test_a_stream_waits_once_1_024_messages_are_unread():
    mailbox, sent = Mailbox([]), []

    async def send(text):
        sent.append(text)

    mailbox.put(Message(str(number)) for number in range(1_023))
    await asyncio.wait_for(mailbox.room(), 5)
    mailbox.put([Message("1023")])
    waiting = asyncio.create_task(mailbox.room())
    assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    mailbox.seal()
    await asyncio.gather(mailbox.deliver(SimpleNamespace(send=send)), waiting)
    assert sent == [str(number) for number in range(1_024)]


async def test_a_resume_can_repeat_1_024_finals(daemon):
    url, word = f"{daemon.url}?resume={'k' * 16}", pcm(spoken("baba"))
    async with connect(url, proxy=None, max_queue=None) as first:
        for _ in range(1_025):
            await first.send(word)
            await first.send(json.dumps(FLUSH))
        for _ in range(1_025):
            await until(first, "flushed")
        async with connect(f"{url}&segment=0", proxy=None) as too_late:
            assert (await rest(too_late))[0]["code"] == "cannot_resume"
        messages, _ = await converse(f"{url}&segment=1", [END])
    assert [message["segment"] for message in messages if message["type"] == "final"] == list(range(1, 1_025))


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux has it")
async def test_the_kernel_is_told_to_drop_a_peer_after_5_minutes(daemon, monkeypatch):
    timeouts_ms, opened = [], Ports.opened

    def noted(ports, transport):
        opened(ports, transport)
        timeouts_ms.append(transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT))

    monkeypatch.setattr(Ports, "opened", noted)
    await outcome(daemon.url)
    assert timeouts_ms == [300_000]


async def test_an_upload_that_stalls_gets_408(daemon, monkeypatch):
    monkeypatch.setattr(spool, "_SILENCE_S", 0.1)
    reader, writer = await request_head(daemon, "POST /v1/listen", "Content-Length: 1000")
    assert b" 408 " in await reader.readline()
    writer.close()


@pytest.mark.parametrize(("free_mib", "status"), [(255, 507), (256, 200)])
async def test_an_upload_leaves_256_mib_of_the_disk(daemon, monkeypatch, free_mib, status):
    monkeypatch.setattr(spool, "_DISK_CHECK_BYTES", 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_mib << 20))
    async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
        answer = await client.post(
            daemon.http + UPLOADS, data={"model": "whisper-1"}, files={"file": wav(spoken(FIRST))}
        )
    assert answer.status_code == status
