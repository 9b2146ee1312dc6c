"""The Python client, held to the same cases and the same disturbed talks as the speaker's page."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import asdict

import pytest
from resuming import CASES, SEEDS, disturbed_talk, play
from services import authority, eventually, free_port, redis_server, wire_to
from serving import daemon_here
from support import cut, transcript
from talks import audio, node

import streamd
from streamd.events import Turn
from streamd.models.scripted import WORDS


class Client:
    async def start(self, address, room, takeover):
        self._stream = streamd.connect(address, room=room, takeover=takeover)
        self._reading = asyncio.create_task(self._read())
        await asyncio.sleep(0)

    async def _read(self):
        finals = []
        try:
            async with self._stream:
                async for event in self._stream:
                    if isinstance(event, streamd.Final):
                        finals.append(asdict(event))
        except streamd.StreamdError as error:
            return finals, error.code
        return finals, None

    async def speak(self, audio):
        await self._stream.send(audio)

    async def terms(self, terms):
        self._stream.set_terms(terms)

    async def end(self):
        await self._stream.end()

    async def outcome(self):
        return await self._reading


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
async def test_the_table_of_resume_cases(case):
    await play(case, Client())


@pytest.mark.parametrize("seed", SEEDS)
async def test_cuts_sigterms_and_kills_leave_every_word_in_the_room_once(tmp_path, seed):
    """Odd seeds keep the room in Redis."""
    if seed % 2 == 0:
        await disturbed_talk(seed, Client(), tmp_path)
        return
    with redis_server(port := free_port(), tmp_path):
        await disturbed_talk(seed, Client(), tmp_path, {"STREAMD_ROOMS_STORE": f"redis://127.0.0.1:{port}"})


async def dictate(address, words, disturb, **options):
    """Calls `disturb` after each second of audio, which is cut inside a sample."""

    async def send():
        for index, frame in enumerate(cut(audio(" ".join(words)), 31_999)):
            await stream.send(frame)
            await asyncio.sleep(0.1)
            await disturb(index)
        await stream.flush()
        await stream.end()

    async with streamd.connect(address, **options) as stream:
        sending = asyncio.create_task(send())
        events = [{"type": type(event).__name__.lower(), **asdict(event)} async for event in stream]
        await sending
    assert events[-1]["type"] == "done"
    assert [event["type"] for event in events].count("flushed") == 1
    return events


async def test_ten_cuts_lose_and_double_no_word_and_no_revision(tmp_path):
    async with node(tmp_path, None, "--refine", "scripted?upper=true") as daemon, wire_to(daemon) as wire:

        async def disturb(second):
            if second % 4 == 1 and wire.connections <= 10:
                before = wire.connections
                wire.cut(tell_server=second % 8 == 1)
                await eventually(lambda: wire.connections > before)
            wire.swallows = second % 4 == 0 and second > 0 and wire.connections <= 10

        events = await dictate(wire.address, WORDS[:140], disturb, revisions=True, terms=["Siobhán"])
    assert wire.connections == 11
    assert transcript(events).split() == WORDS[:140]
    revised = " ".join(event["text"] for event in events if event["type"] == "revision")
    assert revised == " ".join(WORDS[:140]).upper()


async def test_a_stream_with_no_room_carries_on_with_another_daemon_when_its_own_is_killed(scripted_daemon, tmp_path):
    async with node(tmp_path) as doomed, wire_to(doomed) as wire:

        async def disturb(second):
            if second == 33:
                wire.target = authority(scripted_daemon)
                doomed.process.kill()

        events = await dictate(wire.address, WORDS[:120], disturb)
    finals = [event for event in events if event["type"] == "final"]
    assert transcript(finals).split() == WORDS[:120]
    assert finals[-1]["end"] == pytest.approx(119 * 0.32 + 0.245, abs=0.002)


async def test_a_refusal_is_raised_with_its_code(scripted_daemon):
    with pytest.raises(streamd.StreamdError, match="no language") as caught:
        await streamd.connect(scripted_daemon.url, language="nonsense").__aenter__()
    assert caught.value.code == "bad_parameter"


@pytest.mark.parametrize("restarts", [False, True])
async def test_turns_and_labels_go_on_across_a_resume(tmp_path, restarts):
    events, first, second = [], " ".join(WORDS[:12]), " ".join(WORDS[20:32])

    async def until(stream, count):
        while sum(isinstance(each, Turn) for each in events) < count:
            events.append(await anext(stream))

    async with AsyncExitStack() as stack:
        wire = await stack.enter_async_context(wire_to(await stack.enter_async_context(daemon_here(tmp_path))))
        stream = await stack.enter_async_context(streamd.connect(wire.address, turns=True, speakers="auto"))
        await stream.send(audio(first))
        await stream.flush()
        await until(stream, 2)
        await stream.send(audio(second))
        await until(stream, 3)
        if restarts:
            wire.target = authority(await stack.enter_async_context(daemon_here(tmp_path / "2")))
        wire.cut()
        await stream.end()
        events += [event async for event in stream]
    turns = [each for each in events if isinstance(each, Turn)]
    assert [(each.turn, each.state) for each in turns] == [(n, state) for n in (0, 1) for state in ("started", "ended")]
    assert (turns[1].text, turns[3].text, turns[3].audio_end > 7) == (first, second, True)
    # A new stream cannot know the voice again, so it must not give a label that someone has.
    assert [each.speaker for each in events if isinstance(each, streamd.Final)] == [0, int(restarts)]
