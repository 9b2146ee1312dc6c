"""Several microphones in one room, each on a connection of its own."""

import asyncio
import json

import numpy as np
import pytest
from services import eventually, free_port
from serving import spoken, wav
from support import END, FLUSH, RATE, converse, pcm, until
from support import streamd as run
from talks import audio, fetch, finals, join, next_of, node, say, speak, texts, watch

import streamd
from streamd.models.scripted import WORDS

NAMES = ["Ana", "Bo <b>", "Čeněk"]
SENTENCES = [" ".join(WORDS[first::37][:5]) for first in range(3, 300, 41)]
WHO = [0, 1, 0, 1, 2, 0, 2]  # The last microphone has no final of its own until after the restart.


def panel():
    """[samples, 3]. Each microphone hears the other voices 18 dB down. The voices are so loud that those are words."""
    parts = [np.outer(spoken(0.4, text, 0.6), np.eye(3)[who]) for who, text in zip(WHO, SENTENCES, strict=False)]
    voices = 2.3 * np.concatenate(parts)
    return (voices + np.roll(voices.sum(axis=1, keepdims=True) - voices, 50, axis=0) / 8).astype(np.float32)


async def written(daemon, room):
    segments = (await fetch(daemon, room, ".json")).json()["segments"]
    return [(each["speaker_name"], word) for each in segments for word in each["text"].split()]


EXPECTED = [(NAMES[who], word) for who, text in zip(WHO, SENTENCES, strict=False) for word in text.split()]


async def test_leakage_is_words_to_a_microphone_that_is_alone(scripted_daemon):
    await converse(f"{scripted_daemon.url}?room=alone&mic=Ana", [pcm(panel()[:, 0]), END])
    assert len(await written(scripted_daemon, "alone")) == len(EXPECTED)


async def test_three_microphones_through_a_kill_leave_each_sentence_once_under_its_name(tmp_path, redis_port):
    heard, frame, arguments = panel(), RATE // 10, ("--port", str(free_port()))

    async def send(url, channel):
        """Each begins at another moment, as separate machines do."""
        await asyncio.sleep(max(0, began + 0.13 * channel - loop.time()))
        async with streamd.connect(url, room="panel", mic=NAMES[channel]) as stream:
            for first in range(round(0.13 * channel * RATE), len(heard), frame):
                await asyncio.sleep(began + (first + frame) / RATE - loop.time())
                await stream.send(pcm(heard[first : first + frame, channel]))
            await stream.end()
            return [event.speaker_name async for event in stream if isinstance(event, streamd.Final) and event.text]

    async with node(tmp_path / "1", redis_port, *arguments) as daemon, watch(daemon, "panel") as viewer:
        began = (loop := asyncio.get_running_loop()).time()
        sending = asyncio.gather(*(send(daemon.url, channel) for channel in range(3)))
        await finals(viewer, 3)
        await next_of(viewer, "partial")
        daemon.process.kill()
    async with node(tmp_path / "1", redis_port, *arguments) as daemon:
        assert [set(names) for names in await sending] == [{name} for name in NAMES]
        assert await written(daemon, "panel") == EXPECTED
        segments = (await fetch(daemon, "panel", ".json")).json()["segments"]
    assert segments[-1]["end"] - segments[0]["start"] == pytest.approx(len(heard) / RATE - 1, abs=1)


async def test_a_voice_that_neighbours_wrote_during_its_microphones_outage_is_taken_back(fleet):
    heard, seconds = panel()[: round(5.2 * RATE)], 5.2  # Ana speaks, and then Bo.
    query = f"elapsed={seconds}&endpointing=false&mic="
    async with join(fleet.one, "outage", f"{query}Ana") as ana, join(fleet.one, "outage", f"{query}Bo") as bo:
        await next_of(ana, "ready")
        await bo.send(pcm(heard[:, 1]))
        await bo.send(json.dumps(FLUSH))
        assert texts(await until(bo, "flushed")) == [" ".join(SENTENCES[:2])]
        await ana.send(pcm(heard[:, 0]))
        await ana.send(json.dumps(END))
        await until(ana, "done")

        async def is_right():
            return await written(fleet.two, "outage") == [("Ana", w) for _, w in EXPECTED[:5]] + [
                ("Bo", w) for _, w in EXPECTED[5:10]
            ]

        await eventually(is_right, 10)


async def test_the_channels_of_one_input_share_a_room_under_their_names(scripted_daemon, tmp_path):
    (path := tmp_path / "panel.wav").write_bytes(wav(panel()))
    names = [flag for name in NAMES[:2] for flag in ("--channel-name", name)]
    flags = ["--split-channels", *names, "--server", scripted_daemon.url, "--room", "channels"]
    done = await asyncio.to_thread(run, "transcribe", path, *flags)
    expected = [(name.replace(NAMES[2], "Channel 2"), word) for name, word in EXPECTED]
    lines = [line.split(": ") for line in done.stdout.splitlines()]
    assert [(name, word) for name, text in lines for word in text.split()] == expected, done.stderr
    assert await written(scripted_daemon, "channels") == expected


async def test_viewers_get_one_partial_at_a_time_and_exports_are_sorted_by_start(fleet):
    async with (
        join(fleet.one, "floor", "mic=Ana&endpointing=false&elapsed=10") as ana,
        join(fleet.one, "floor", "mic=Bo&endpointing=false&elapsed=9") as bo,
        watch(fleet.two, "floor") as viewer,
    ):
        await ana.send(audio("baba dada fafa gaga"))
        await next_of(viewer, "partial")
        await bo.send(audio("zuki vulo kozu"))
        await next_of(bo, "partial")
        await say(bo, "lili")
        *partials, first = await until(viewer, "final")
        again = await next_of(viewer, "partial")
        await say(ana, "lala")
        [second] = await finals(viewer, 1)
    assert {each["speaker_name"] for each in partials} <= {"Ana"}
    order = [(each["speaker_name"], each["segment"]) for each in (first, again, second)]
    assert order == [("Bo", 0), ("Ana", 1), ("Ana", 1)]
    assert (
        await fetch(fleet.two, "floor", ".txt")
    ).text == "Ana: baba dada fafa gaga lala\n\nBo: zuki vulo kozu lili\n"


async def test_only_another_name_may_join_and_one_outage_does_not_end_the_talk(fleet):
    async def refusal(query):
        return (await speak(fleet.one, "share", query=query))[-1].get("code")

    async with join(fleet.one, "share", "mic=Ana") as ana:
        await say(ana, "baba")
        await say(bo := await join(fleet.one, "share", "mic=Bo"), "dada")
        assert [await refusal(query) for query in ("mic=Ana", "", "mic=Cy")] == ["room_busy", "room_busy", None]
        assert await refusal("mic=Bo&takeover=true") is None
        assert (await next_of(bo, "error"))["code"] == "taken_over"
        await say(cut := await join(fleet.one, "share", "mic=Bo"), "fafa")
        cut.transport.abort()
        await say(ana, "gaga")
        async with watch(fleet.two, "share", "status=true") as viewer:
            assert (await next_of(viewer, "status"))["state"] == "live"
        assert await refusal("takeover=true") is None
        assert (await next_of(ana, "error"))["code"] == "taken_over"


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("mic=Ana", "needs room"),
        ("room=r&mic=%07", "control characters"),
        ("elapsed=-1", "elapsed"),
        ("speakers=many", "speakers must be"),
        ("speakers=99", "speakers"),
        ("redact=names", "redact"),
    ],
)
async def test_a_bad_parameter_is_named(scripted_daemon, query, cause):
    [error], _ = await converse(f"{scripted_daemon.url}?{query}", [])
    assert (error["code"], cause in error["message"]) == ("bad_parameter", True)
