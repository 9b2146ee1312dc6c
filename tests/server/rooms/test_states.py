"""A viewer is told when a talk's audio stops without an ending, and is not told that it has ended."""

import asyncio
import json
import time
from itertools import groupby

from services import eventually, wire_to
from serving import daemon_here
from support import END, until
from talks import KEY, call, fetch, final, join, next_of, node, open_hub, say, watch
from websockets.asyncio.client import connect

from streamd.rooms.pulse import Pulse
from streamd.rooms.state import State, state_of_talk


async def states_until(viewer, wanted):
    states = []
    async with asyncio.timeout(60):
        while wanted not in states:
            states.append((await next_of(viewer, "status"))["state"])
    return [state for state, _ in groupby(states)]


async def test_a_dead_link_interrupts_the_talk_until_its_speaker_is_back(fleet):
    query = f"room=dead&resume={KEY}&kept=0&segment=0"
    async with wire_to(fleet.one) as wire, watch(fleet.two, "dead", "status=true") as viewer:
        speaker = await connect(f"ws://{wire.address}/v1/stream?{query}", proxy=None)
        await say(speaker, "baba dada")
        await states_until(viewer, "live")
        wire.swallows = True
        assert (await states_until(viewer, "interrupted"))[:-1] in ([], ["live"])
        assert {each["name"]: each["state"] for each in (await call(fleet.two, "GET", "/v1/rooms")).json()["rooms"]}[
            "dead"
        ] == "interrupted"
        async with connect(f"{fleet.one.url}?{query}", proxy=None) as back:
            await say(back, "fafa")
            assert "ended" not in await states_until(viewer, "live")
            await back.send(json.dumps(END))
            await until(back, "done")
        assert "interrupted" not in await states_until(viewer, "ended")
        speaker.transport.abort()


async def test_a_cut_is_no_ending_and_a_close_is_one(fleet):
    async with watch(fleet.two, "cut", "status=true") as viewer:
        speaker = await join(fleet.one, "cut")
        await say(speaker, "baba")
        await states_until(viewer, "live")
        speaker.transport.abort()
        assert "ended" not in await states_until(viewer, "interrupted")
        async with join(fleet.one, "cut") as speaker:
            await say(speaker, "dada")
            assert "ended" not in await states_until(viewer, "live")
        assert "interrupted" not in await states_until(viewer, "ended")


async def test_a_daemon_that_was_killed_or_stopped_says_interrupted_when_it_is_back(tmp_path):
    async with node(tmp_path) as daemon:
        speaker = await join(daemon, "killed")
        await say(speaker, "baba")
        await eventually(lambda: list(tmp_path.glob("*.talk")))
        daemon.process.kill()
    async with daemon_here(tmp_path) as daemon:
        speaker = await join(daemon, "stopped")
        await say(speaker, "baba")
    async with daemon_here(tmp_path) as daemon:
        for room in ("killed", "stopped"):
            async with watch(daemon, room, "status=true") as viewer:
                assert (await next_of(viewer, "status"))["state"] == "interrupted"
            await fetch(daemon, room, "", "DELETE")
        assert not list(tmp_path.glob("*.talk"))


async def test_an_interruption_ends_after_ten_minutes_on_any_daemon(tmp_path, redis_port):
    async with open_hub(tmp_path, redis_port) as hub:
        for room, age_s in (("recent", 595), ("old", 603)):
            speaker = await hub.speak(room)
            await speaker.publish([final(0, "one")])
            await hub.store.keep_pulse(room, Pulse(time.time() - age_s))
            await speaker.leave()
        async with open_hub(tmp_path / "2" if redis_port else tmp_path, redis_port) as other:
            assert [await state_of_talk(other.store, room) for room in ("recent", "old")] == [State.INTERRUPTED, None]
