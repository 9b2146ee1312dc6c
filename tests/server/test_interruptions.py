"""Streams that the daemon itself ends: at a shutdown, in a burst and at a takeover."""

import asyncio
import json

from services import eventually
from serving import FIRST, daemon_here, spoken
from support import END, RATE, converse, cut, errors, pcm, rest, speech, transcript, until
from talks import KEY, audio, fetch, join, say, speak, texts

from streamd.engine.scheduling.admission import Admission
from streamd.measure.scrape import scrape

RESUMING = f"resume={KEY}&segment=0&kept=0"


async def test_a_shutdown_in_the_middle_of_a_word_leaves_whispers_words_as_they_would_have_been(tmp_path, cache_dir):
    def whisper():
        return daemon_here(tmp_path, model="base", language="en", max_streams=2, cache_dir=cache_dir)

    talk = pcm(speech("sample"))
    async with whisper() as daemon:
        messages, _ = await converse(f"{daemon.url}?{RESUMING}", [talk, END])
    calm = transcript(messages)
    # Each cut lies in the middle of the longest word of a sentence, past its first two.
    sentences = [each["words"][2:] for each in messages if each["type"] == "final"]
    longest = [max(words, key=lambda word: len(word["word"])) for words in sentences[:3]]
    cuts = [2 * int(RATE * (word["start"] + word["end"]) / 2) for word in longest]
    assert len(cuts) == 3
    finals = []
    for end in [*cuts, len(talk)]:
        kept = 2 * round(finals[-1]["end"] * RATE) if finals else 0
        query = f"resume={KEY}x&segment={len(finals)}&kept={kept}"
        async with whisper() as daemon, join(daemon, "cut", query) as speaker:
            received = json.loads(await speaker.recv())["received"]
            await speaker.send(talk[received:end])
            if end < len(talk):
                messages = await until(speaker, "ack")
                daemon.stop()
                messages += await rest(speaker)
                assert messages[-1]["code"] == "shutting_down"
            else:
                await speaker.send(json.dumps(END))
                messages = await rest(speaker)
                stored = (await fetch(daemon, "cut", ".txt")).text
            finals += [each for each in messages if each["type"] == "final"]
    assert errors(stored, calm) == errors(" ".join(texts(finals)), calm) == 0


async def test_a_speaker_that_does_not_answer_at_a_shutdown_leaves_its_last_words_in_the_room(tmp_path):
    async with daemon_here(tmp_path) as daemon:
        speaker = await join(daemon, "talk", f"endpointing=false&{RESUMING}")
        await speaker.send(audio(FIRST))
        await until(speaker, "partial")
        speaker.transport.pause_reading()
        daemon.stop()
        await eventually(lambda: daemon.service.driver.streams == 0)
        speaker.transport.abort()
    async with daemon_here(tmp_path) as daemon:
        assert (await fetch(daemon, "talk", ".txt")).text == f"{FIRST}\n"


async def test_speakers_who_are_turned_away_in_a_burst_get_their_words_and_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(Admission, "capacity", lambda *_: 2)
    frames = cut(pcm(spoken(FIRST, 1, FIRST, 1)), 3_200)
    async with daemon_here(tmp_path) as daemon:
        talks = await asyncio.gather(*(converse(daemon.url, [*frames, END], pace=0.1) for _ in range(5)))
        figures = await scrape(daemon.url)
    outcomes = sorted((messages[-1].get("code", "done"), transcript(messages)) for messages, _ in talks)
    assert outcomes == [("done", f"{FIRST} {FIRST}")] * 2 + [("over_capacity", FIRST)] * 3
    assert figures["streamd_refusals_total:over_capacity"] == 3


async def test_a_takeover_is_not_refused_because_of_the_speaker_whom_it_replaces(tmp_path, monkeypatch):
    monkeypatch.setattr(Admission, "capacity", lambda *_: 1)
    for limit in ({}, {"max_streams": 1}):
        async with daemon_here(tmp_path, **limit) as daemon, join(daemon, "talk") as first:
            await say(first, "baba")
            assert (await speak(daemon, "other", "dada", query="takeover=true"))[0]["code"] == "over_capacity"
            assert texts(await speak(daemon, "talk", "dada", query="takeover=true")) == ["dada"]
            assert (await rest(first))[-1]["code"] == "taken_over"
