"""Corrections that collide, added captions, terms and voices. Each test runs on SQLite and on Redis."""

import asyncio
import json
import time
from dataclasses import replace

import pytest
from services import eventually
from serving import daemon_here
from support import END, FLUSH, converse, pcm, silence, until
from talks import audio, call, correct, fetch, final, finals, join, next_of, open_hub, say, speak, stored, watch

from streamd.engine.stream.options import StreamOptions
from streamd.events import Speakers, as_revision
from streamd.models.scripted import WORDS, voice
from streamd.rooms import ledger
from streamd.rooms.notes import TERMS
from streamd.text.speakers import said_by

HOSTILE = "<v x>&amp; *Bo* --> {\\an8}"


async def test_a_correction_of_text_that_has_changed_is_refused_with_the_present_caption(fleet):
    await speak(fleet.one, "collide", "baba dada")
    bodies = [{"text": text, "was": "baba dada"} for text in ("first", "second")]
    answers = await asyncio.gather(
        *(fetch(each, "collide", "/segments/0", "PATCH", json=body) for each, body in zip(fleet, bodies, strict=True))
    )
    won, lost = sorted(answers, key=lambda answer: answer.status_code)
    assert (won.status_code, lost.status_code) == (200, 409)
    assert (lost.json()["type"], lost.json()["text"]) == ("final", won.json()["text"])
    assert (await fetch(fleet.one, "collide", ".txt")).text == won.json()["text"] + "\n"


async def test_an_added_caption_stands_apart_and_the_talks_times_run_on(fleet):
    async with join(fleet.one, "added") as speaker, watch(fleet.two, "added") as viewer:
        await say(speaker, "baba dada")
        answer = await fetch(fleet.two, "added", "/segments", "POST", json={"text": " [applause]\n"})
        await speaker.send(pcm(silence(5)))
        own = next(each for each in await say(speaker, "kiki") if each["type"] == "final")
        first, added, last = await finals(viewer, 3)
    assert (answer.status_code, answer.json()["segment"], added["added"], added["text"]) == (201, 1, True, "[applause]")
    assert added["at"] == pytest.approx(time.time(), abs=30) and added["start"] >= first["end"]
    assert (last["segment"], last["start"]) == (2, own["start"])
    cues = (await fetch(fleet.two, "added", ".srt")).text.strip().split("\n\n")
    assert [cue.split("\n")[2:] for cue in cues] == [["baba dada"], ["[applause]"], ["kiki"]]
    assert (await correct(fleet.one, "added", 1, "[laughter]")).json()["added"]


async def test_a_viewer_that_asks_for_times_can_tell_a_backlog_from_live_words(fleet):
    async with watch(fleet.two, "times", "times=true&status=true") as viewer:
        assert (await next_of(viewer, "ready"))["now"] == pytest.approx(time.time(), abs=30)
        async with join(fleet.one, "times", "elapsed=45.5") as speaker:
            await speaker.send(audio("baba dada fafa gaga"))
            partial = await next_of(viewer, "partial")
            await speaker.send(json.dumps(FLUSH))
            last = await next_of(viewer, "final")
    assert 43 < partial["now"] - partial["end_at"] < 75
    assert last["at"] - last["start"] == pytest.approx(partial["end_at"] - partial["audio_end"], abs=0.01)


def turns(*levels):
    """The scripted model's voices are levels."""
    return pcm(
        *(part for at, level in enumerate(levels) for part in (level * voice(WORDS[at * 12 :][:12]), silence(1)))
    )


async def test_voices_are_named_merged_and_moved_for_viewers_and_in_every_export(fleet):
    async def name(number, text):
        return (await fetch(fleet.two, "voices", f"/speakers/{number}", "PUT", json={"name": text})).json()["names"]

    url = f"{fleet.one.url}?room=voices&speakers=auto"
    await converse(url, [turns(1, 0.5, 1), END])
    async with watch(fleet.one, "voices", "revisions=true") as viewer:
        assert [each["speaker"] for each in await finals(viewer, 3)] == [0, 1, 0]
        assert await name(0, " Ana\nLi ") == (await next_of(viewer, "voices"))["names"] == {"0": "Ana Li"}
        later, _ = await converse(url, [turns(0.5), END])  # A new stream's first voice is not Ana.
        [fourth] = await finals(viewer, 1)
        assert [each["speaker"] for each in later if each["type"] == "final"] == [fourth["speaker"]] == [2]
        assert "speaker_name" not in fourth
        await fetch(fleet.two, "voices", "/segments/2", "PATCH", json={"speaker": 1})
        moved = await next_of(viewer, "revision")
    assert (moved["by"], {word["speaker"] for word in moved["words"]}) == ("editor", {1})
    assert "\n\nSpeaker 3: " in (await fetch(fleet.one, "voices", ".txt")).text
    await name(1, HOSTILE), await name(2, HOSTILE)
    files = {kind: (await fetch(fleet.one, "voices", f".{kind}")).text for kind in ("txt", "md", "json", "rttm")}
    assert [part.partition(": ")[0] for part in files["txt"].split("\n\n")] == ["Ana Li", HOSTILE]
    assert files["md"].count("Ana Li:**") == files["md"].count("\\<v x\\>\\&amp; \\*Bo\\*") == 1
    assert [each["speaker_name"] for each in json.loads(files["json"])["segments"]] == ["Ana Li", *[HOSTILE] * 3]
    assert [len(line.split()) for line in files["rttm"].splitlines()] == [10] * 4
    async with watch(fleet.two, "voices") as viewer:
        *_, names, first = await until(viewer, "final")
    assert (len(names["names"]), first["speaker_name"], await name(0, "")) == (
        3,
        "Ana Li",
        {"1": HOSTILE, "2": HOSTILE},
    )
    await fetch(fleet.one, "voices", "", "DELETE")
    assert (await fetch(fleet.two, "voices", "/speakers")).json() == {"names": {}}


@pytest.mark.parametrize(
    ("method", "path", "body", "cause"),
    [
        ("PATCH", "/segments/0", {"was": "baba"}, "the body must be"),
        ("PATCH", "/segments/0", {"text": "a", "was": 1}, "the body must be"),
        ("PATCH", "/segments/0", {"speaker": True}, "whole number"),
        ("POST", "/segments", {"text": " "}, "[applause]"),
        ("PUT", "/speakers/0", {"name": "a" * 61}, "60 characters"),
        ("PUT", "/speakers/0", {"name": "a\x1b"}, "control characters"),
        ("PUT", "/speakers/10000", {"name": "a"}, "0 to 9999"),
        ("PUT", "/terms", {"terms": "a"}, "the body must be"),
        ("PUT", "/terms", {"terms": [str(number) for number in range(501)]}, "the limit is 500"),
    ],
)
async def test_a_bad_edit_is_explained(scripted_daemon, method, path, body, cause):
    answer = await fetch(scripted_daemon, "bad edits", path, method, json=body)
    assert (answer.status_code, cause in answer.text) == (400, True)


async def test_a_rooms_terms_are_kept_from_before_its_talk(fleet):
    answer = await fetch(
        fleet.one, "terms", "/terms", "PUT", json={"terms": [" Siobhán ", "", "Siobhán", "Kubernetes"]}
    )
    await speak(fleet.one, "terms", "baba")
    assert answer.json() == (await fetch(fleet.two, "terms", "/terms")).json() == {"terms": ["Siobhán", "Kubernetes"]}


async def test_terms_from_another_daemon_join_the_speakers_own(tmp_path, redis_port):
    async with open_hub(tmp_path, redis_port) as hub, open_hub(tmp_path / "2", redis_port) as other:
        speaker, own = await hub.speak("terms"), StreamOptions(terms=["own"])
        await (other if redis_port else hub).store.set_note("terms", TERMS, '["theirs"]')
        await eventually(lambda: tuple(speaker.with_terms(own).terms) == ("theirs", "own"))
        await speaker.leave()


async def test_a_model_never_undoes_an_editors_choice_and_the_choice_outlasts_the_daemon(tmp_path, redis_port):
    said = [said_by(final(segment, "one two"), 0) for segment in range(3)]
    async with open_hub(tmp_path, redis_port) as hub:
        speaker = await hub.speak("choice")
        await speaker.publish(said)
        await eventually(lambda: has_three(hub))
        await ledger.correct(hub.store, "choice", 0, None, speaker=5)
        await ledger.correct(hub.store, "choice", 1, "edited")
        await speaker.publish([Speakers({0: 1, 1: 1, 2: 1}), Speakers({2: 2})])
        await speaker.publish([replace(as_revision(each), text="revised") for each in said])
        await hub.store.set_note("choice", "5", "Ana")
        await speaker.leave()
    async with open_hub(tmp_path, redis_port) as hub:
        found = [(each.text, each.speaker, each.words[0].speaker) for each in await stored(hub, "choice")]
        assert found == [("revised", 5, 5), ("edited", 1, 1), ("revised", 2, 2)]
        assert [each.voice_by for each in await hub.store.captions("choice", 0, 3)] == ["editor", "model", "model"]
        assert (await hub.store.notes("choice")).names == {5: "Ana"}


async def has_three(hub):
    return (await hub.store.head("choice")).segments == 3


async def test_an_assistants_terms_reach_the_running_streams_guidance(tmp_path):
    async with daemon_here(tmp_path) as daemon, join(daemon, "talk", "term=own") as speaker:
        await say(speaker, "baba")
        [stream] = daemon.service.driver._handles
        await fetch(daemon, "talk", "/terms", "PUT", json={"terms": ["theirs"]})
        await eventually(lambda: stream.guidance.newest.terms == ("theirs", "own"))
        await speaker.send(json.dumps({"type": "terms", "terms": ["new"]}))
        await eventually(lambda: stream.guidance.newest.terms == ("theirs", "new"))


async def test_a_viewers_key_reads_the_names_and_changes_nothing(tmp_path):
    async with daemon_here(tmp_path, token="t" * 24) as daemon:
        key = (await call(daemon, "GET", f"/v1/share?room=talk&token={'t' * 24}")).json()["key"]
        body = {"text": "a", "name": "a", "terms": []}
        tried = ["GET /speakers", "GET /terms", "PUT /terms", "PUT /speakers/0", "POST /segments"]
        answers = [
            await fetch(daemon, "talk", f"{path}?key={key}", method, json=body)
            for method, path in map(str.split, tried)
        ]
    assert [answer.status_code for answer in answers] == [200, 401, 401, 401, 401]
