"""Connections that drop and daemons that go, as the wire protocol shows them."""

import asyncio
import json
import sys

import pytest
from services import eventually, free_port, running
from serving import daemon_here
from support import END, converse, rest, until
from talks import KEY, audio, fetch, join, next_of, node, say, speak, texts
from websockets.asyncio.client import connect

from streamd.measure.local_daemon import LocalDaemon
from streamd.measure.scrape import scrape
from streamd.server.protocols.native.live import Native

WORD_BYTES, SOUND_BYTES = 10_240, 7_840


async def test_a_resumed_stream_says_what_arrived_and_keeps_its_sentence_open(scripted_daemon):
    spoken, url = audio("baba babi babo babu dada"), f"{scripted_daemon.url}?resume={KEY}"
    first = await connect(url, proxy=None)
    await first.send(spoken[:24_001])
    assert (await next_of(first, "ack"))["received"] == 24_001
    first.transport.abort()
    await asyncio.sleep(2)  # A stream that had merely stalled would be given its final.
    async with connect(f"{url}&segment=0", proxy=None) as second:
        assert json.loads(await second.recv())["received"] == 24_001
        await second.send(spoken[24_001:])
        final = await next_of(second, "final")  # This time the stall ends the segment.
        assert final["text"] == "baba babi babo babu dada"
        # The old connection need not have noticed anything.
        messages, _ = await converse(f"{url}&segment=0", [END])
        assert messages[1:] == [final, {"type": "done"}]
        assert await rest(second) == []
    assert (await converse(f"{url}&segment=1", []))[0][0]["code"] == "cannot_resume"


async def test_a_client_that_closes_and_comes_straight_back_is_heard(tmp_path, monkeypatch):
    take = Native.take

    async def take_slowly(adapter, frame):
        await asyncio.sleep(0.5)  # The daemon is still busy with the first connection when the second comes.
        return await take(adapter, frame)

    monkeypatch.setattr(Native, "take", take_slowly)
    async with daemon_here(tmp_path) as daemon:
        url = f"{daemon.url}?resume={KEY}&segment=0&kept=0"
        async with connect(url, proxy=None) as first:
            await first.recv()
            await first.send(bytes(320))
        messages, _ = await converse(url, [audio("dada"), END])
    assert texts(messages) == ["dada"]


@pytest.mark.parametrize("fate", ["terminate", "kill"])
async def test_the_next_daemon_tells_a_speaker_what_the_room_already_holds(tmp_path, fate):
    spoken, query = audio("baba babi babo babu lala dada"), f"endpointing=false&resume={KEY}&segment=0&kept=0"
    async with node(tmp_path) as daemon:
        await speak(daemon, "talk", "kiki")
        speaker = await join(daemon, "talk", query)
        [missed] = [each for each in await say(speaker, "baba babi") if each["type"] == "final"]
        await speaker.send(audio("babo babu lala"))
        await until(speaker, "partial")
        speaker.transport.abort()
        getattr(daemon.process, fate)()
    async with node(tmp_path) as daemon, join(daemon, "talk", query) as speaker:
        received = json.loads(await speaker.recv())["received"]
        assert received == {"terminate": 4, "kill": 1}[fate] * WORD_BYTES + SOUND_BYTES
        assert json.loads(await speaker.recv()) == missed
        await speaker.send(spoken[received:])
        await speaker.send(json.dumps(END))
        *_, last, _ = messages = await rest(speaker)
        assert " ".join(texts(messages)) == "babo babu lala dada"
        assert last["words"][-1]["start"] == 1.6
        segments = (await fetch(daemon, "talk", ".json")).json()["segments"]
    assert " ".join(each["text"] for each in segments) == "kiki baba babi babo babu lala dada"
    assert len({round(each["at"] - each["start"], 1) for each in segments[1:]}) == 1


@pytest.mark.parametrize(("dropped", "start"), [(10, 0.32), (3_200_000, 100.32)])
async def test_audio_that_the_client_dropped_leaves_a_hole_in_the_times(scripted_daemon, dropped, start):
    room, kept = f"hole {dropped}", WORD_BYTES + dropped
    query = f"resume={KEY}{dropped}"
    earlier = await join(scripted_daemon, room, f"{query}&segment=0&kept=0")
    await say(earlier, "baba")
    messages = await speak(scripted_daemon, room, "dada", query=f"{query}&segment=1&kept={kept}")
    [final] = [each for each in messages if each["type"] == "final"]
    assert (messages[0]["received"], final["segment"], final["text"], final["start"]) == (kept, 1, "dada", start)
    mark = "[100 s of audio lost]\n" if kept > 32_000 else ""
    assert (await fetch(scripted_daemon, room, ".txt")).text == f"baba\n{mark}dada\n"


async def test_connections_abandoned_while_the_model_loads_do_not_lock_the_speaker_out(tmp_path):
    port = free_port()
    daemon = LocalDaemon(f"ws://127.0.0.1:{port}/v1/stream", None)
    command = [sys.executable, "-m", "streamd", "serve", "--model", "scripted?load_s=2", "--port", port]
    with running(*command, variables={"STREAMD_DATA_DIR": str(tmp_path)}, port=port):
        query = f"resume={KEY}&segment=3&kept=32000"
        await (await join(daemon, "talk", query)).close(4000)
        silent = await join(daemon, "talk", query)
        messages = await speak(daemon, "talk", "baba", query=query)
        assert [(each["segment"], each["start"]) for each in messages if each["type"] == "final"] == [(3, 1)]
        assert not texts(await rest(silent))

        async def has_ended():
            return (await scrape(daemon.url))["streamd_streams"] == 0

        await eventually(has_ended)


@pytest.mark.parametrize(
    ("query", "frame", "code", "cause"),
    [
        ("kept=0", END, "bad_parameter", "resume"),
        (f"resume={KEY}x&kept=0&encoding=auto", END, "bad_parameter", "raw audio"),
        ("", {"type": "terms", "terms": "Siobhán"}, "bad_message", "list of strings"),
        ("", {"type": "terms", "terms": ["x" * 101]}, "bad_parameter", "100 characters"),
    ],
)
async def test_a_bad_request_is_explained(scripted_daemon, query, frame, code, cause):
    *_, error = (await converse(f"{scripted_daemon.url}?{query}", [frame]))[0]
    assert (error["code"], cause in error["message"]) == (code, True)


async def test_new_terms_cost_the_open_segment_nothing(scripted_daemon):
    frames = [audio("baba babi"), {"type": "terms", "terms": ["Siobhán"]}, audio("dada"), END]
    assert " ".join(texts((await converse(scripted_daemon.url, frames))[0])) == "baba babi dada"
