"""Rooms in SQLite: keys, kills, a full disk, and files that an earlier version wrote."""

import asyncio
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from services import authority, eventually
from support import END, FIXTURES, converse, save_wav, streamd
from talks import (
    audio,
    call,
    correct,
    fetch,
    final,
    finals,
    full_disk,
    join,
    next_of,
    node,
    open_hub,
    publish,
    say,
    speak,
    stored,
    texts,
    watch,
)
from websockets import InvalidStatus

from streamd import StreamdError
from streamd.events import to_json
from streamd.models.scripted import voice
from streamd.rooms import ledger
from streamd.rooms.exports import Timeline

FORMAT_1 = FIXTURES / "rooms-1"
EXPORTED = json.loads((FORMAT_1 / "exports.json").read_text(encoding="utf-8"))


def as_exported(finals):
    return [{name: value for name, value in json.loads(to_json(each)).items() if name != "type"} for each in finals]


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.glob("*.db*"))


def copy_format_1(folder):
    for name in ("rooms.db", "rooms.db-wal"):
        shutil.copy(FORMAT_1 / name, folder)


async def test_a_key_only_reads_one_room_and_finals_and_corrections_outlive_a_kill(tmp_path):
    async with node(tmp_path, STREAMD_TOKEN="sesame") as daemon:
        await converse(f"{daemon.url}?token=sesame", [audio("baba"), END])
        assert not list(tmp_path.iterdir())  # Only rooms are stored.
        key = (await call(daemon, "GET", "/v1/share?room=talk&token=sesame")).json()["watch"].partition("?")[2]
        async with watch(daemon, "talk", key) as viewer, join(daemon, "talk", "token=sesame") as speaker:
            await say(speaker, "baba")
            await say(speaker, "dada")
            seen = await finals(viewer, 2)
            assert (await correct(daemon, "talk", 0, "defaced", key)).status_code == 401
            assert (await fetch(daemon, "talk", f"?{key}", "DELETE")).status_code == 401
            for path in ("/v1/rooms?", "/v1/rooms/other.txt?", "/v1/rooms/other/segments?", "/v1/share?room=talk&"):
                assert (await call(daemon, "GET", path + key)).status_code == 401
            for attempt in (watch(daemon, "other", key), watch(daemon, "talk"), join(daemon, "talk", key)):
                with pytest.raises(InvalidStatus, match="401"):
                    await attempt
            assert (await correct(daemon, "talk", 1, "Siobhán", "token=sesame")).status_code == 200
            assert b"dada" not in on_disk(tmp_path)
            daemon.process.kill()
    async with node(tmp_path, STREAMD_TOKEN="sesame") as daemon, watch(daemon, "talk", key) as viewer:
        assert await finals(viewer, 1) == seen[:1]
        for rest_of_path in (".txt", ".json", ".srt", ".vtt", ".md", "/segments"):
            assert "Siobhán" in (await fetch(daemon, "talk", f"{rest_of_path}?{key}")).text
        assert (await speak(daemon, "talk", "kiki", query="token=sesame"))[-1]["type"] == "done"
    assert (tmp_path / "rooms.db").stat().st_mode & 0o077 == 0


async def test_on_a_full_disk_captions_go_on_the_speaker_is_told_and_they_are_saved_later(tmp_path):
    async with node(tmp_path) as daemon, join(daemon, "talk", "status=true") as speaker:
        await say(speaker, "baba")
        with full_disk(daemon):
            heard = await say(speaker, "dada") + await say(speaker, "kiki")
            assert texts(heard) == ["dada", "kiki"]
            assert "rooms.db" in next(each for each in heard if each.get("saving") is False)["reason"]
            async with watch(daemon, "talk", "revisions=true") as viewer:
                assert [each["seq"] for each in await finals(viewer, 3)] == [1, 2, 3]
            assert (await fetch(daemon, "talk", ".txt")).text == "baba\ndada\nkiki\n"
            assert (await correct(daemon, "talk", 0, "unsafe")).status_code == 503
            assert texts(await speak(daemon, "new", "lala", query="status=true")) == ["lala"]
        while "saving" in await next_of(speaker, "status"):
            pass
        daemon.process.kill()
    async with open_hub(tmp_path) as hub:
        assert [each.text for each in await stored(hub, "talk")] == ["baba", "dada", "kiki"]


async def test_on_a_full_disk_a_speaker_who_cannot_be_warned_fails_and_the_cause_is_logged(tmp_path):
    wav = save_wav(tmp_path / "talk.wav", voice(["dada"]))
    async with node(tmp_path) as daemon:
        await speak(daemon, "talk", "baba")
        with full_disk(daemon):
            messages, code = await converse(f"{daemon.url}?room=talk", [audio("dada"), END])
            done = await asyncio.to_thread(streamd, "transcribe", wav, "--server", authority(daemon), "--room", "talk")
        assert (texts(messages), messages[-1]["code"], code) == (["dada"], "storage", 1011)
        assert {"type": "done"} not in messages
        assert (done.returncode, "rooms.db" in done.stderr) == (1, True)
        assert (await fetch(daemon, "talk", ".txt")).text == "baba\n"
        await eventually(lambda: any("not saved" in line and "rooms.db" in line for line in daemon.log))


async def test_the_second_pass_revises_a_room_and_a_resumed_speaker(tmp_path):
    async with node(tmp_path, None, "--refine", "scripted?upper=true") as daemon:
        async with watch(daemon, "talk", "revisions=true") as viewer:
            assert not texts(await speak(daemon, "talk", "baba"), "revision")
            revision = await next_of(viewer, "revision")
        assert (revision["text"], revision["by"], revision["seq"]) == ("BABA", "model", 2)

        query = f"revisions=true&resume={'r' * 16}"
        speaker = await join(daemon, "talk", f"{query}&segment=0&kept=0")
        if not texts(await say(speaker, "dada"), "revision"):
            await next_of(speaker, "revision")
        speaker.transport.abort()
        async with join(daemon, "talk", f"{query}&segment=1&kept=7840") as speaker:
            assert (await next_of(speaker, "revision"))["text"] == "DADA"
        # The stream is gone now, and the room alone knows of the revision.
        messages = await speak(daemon, "talk", "kiki", query=f"{query}&segment=1&kept=7840")
        assert [(each["segment"], each["text"]) for each in messages if "by" in each] == [(0, "DADA"), (1, "KIKI")]
        assert (await fetch(daemon, "talk", ".txt")).text == "BABA\nDADA\nKIKI\n"


async def test_a_file_of_format_1_opens_whole_and_goes_on(tmp_path):
    copy_format_1(tmp_path)
    async with open_hub(tmp_path) as hub:
        assert {room: as_exported(await stored(hub, room)) for room in EXPORTED["sqlite"]} == EXPORTED["sqlite"]
        assert [(each.name, each.segments) for each in await hub.rooms()] == [("Zürich/1", 1), ("talk", 3)]
        timeline, captions = Timeline(keeps_breaks=True), await hub.store.captions("talk", 0, 3)
        breaks = [round(timeline.place(each).start - each.final.start) for each in captions]
        assert breaks[:2] == [0, 0] and breaks[2] > 2
        await publish(hub, "talk", final(0, "more"))
        await ledger.correct(hub.store, "talk", 0, "corrected")
        entries = await hub.store.entries("talk", 0, 9)
        assert [(each.seq, each.caption.final.segment) for each in entries] == [(1, 0), (2, 1), (3, 2), (4, 3), (5, 0)]
        assert entries[3].caption.final.start == EXPORTED["sqlite"]["talk"][-1]["end"]


MIGRATE = """
import os, pathlib, resource, signal, sqlite3, sys
from streamd.rooms.stores.sqlite.log import SqliteLog

path, fate = pathlib.Path(sys.argv[1]), sys.argv[2]
if fate == "killed":
    class Doomed(sqlite3.Connection):
        def execute(self, statement, *values):
            if "CREATE TABLE epochs" in statement:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().execute(statement, *values)
    connect = sqlite3.connect
    sqlite3.connect = lambda path, **options: connect(path, factory=Doomed, **options)
else:
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
SqliteLog(path).database._open()
"""


@pytest.mark.parametrize("fate", ["killed", "out of space"])
async def test_a_migration_that_does_not_finish_leaves_the_old_file_whole(tmp_path, fate):
    def contents():
        with closing(sqlite3.connect(tmp_path / "rooms.db")) as db:
            return db.execute("PRAGMA user_version").fetchone(), list(db.iterdump())

    copy_format_1(tmp_path)
    with closing(sqlite3.connect(tmp_path / "rooms.db")) as db, db:
        # The migration must be too big for SQLite's cache, so that it has written to the disk before it fails.
        query = "INSERT INTO finals SELECT ?, segment, stored_at, message FROM finals WHERE room = 'talk'"
        db.executemany(query, [(f"room {number}",) for number in range(3_000)])
    before = contents()
    command = [sys.executable, "-c", MIGRATE, tmp_path / "rooms.db", fate]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True)
    assert done.returncode == -9 if fate == "killed" else b"OperationalError" in done.stderr
    assert fate != "killed" or (tmp_path / "rooms.db-wal").stat().st_size > 0
    assert contents() == before
    async with open_hub(tmp_path) as hub:
        assert as_exported(await stored(hub, "room 2999")) == EXPORTED["sqlite"]["talk"]


async def test_old_rooms_expire_and_leave_no_words_or_names_behind(tmp_path):
    copy_format_1(tmp_path)
    with closing(sqlite3.connect(tmp_path / "rooms.db")) as db, db:
        db.execute("UPDATE finals SET stored_at = 1700000000")
    async with open_hub(tmp_path) as hub:
        await publish(hub, "new", final(0, "kept"))
    async with open_hub(tmp_path, retention_days=30) as hub:

        async def has_expired():
            return [each.name for each in await hub.rooms()] == ["new"]

        await eventually(has_expired)
        await eventually(lambda: b"river" not in on_disk(tmp_path) and "Zürich".encode() not in on_disk(tmp_path))


@pytest.mark.parametrize(
    ("script", "message"),
    [("PRAGMA user_version=99", "newer streamd"), ("CREATE TABLE theirs (a)", "another program")],
)
async def test_a_file_that_is_not_ours_to_change_is_left_alone(tmp_path, script, message):
    with closing(sqlite3.connect(tmp_path / "rooms.db")) as db:
        db.executescript(script)
    before = (tmp_path / "rooms.db").read_bytes()
    with pytest.raises(StreamdError, match=message):
        async with open_hub(tmp_path):
            pass
    assert (tmp_path / "rooms.db").read_bytes() == before


async def test_a_room_of_20000_finals_shows_its_newest_caption_after_under_50_kb(tmp_path):
    async with open_hub(tmp_path) as hub:
        await publish(hub, "long", final(0, "word " * 15))
    with closing(sqlite3.connect(tmp_path / "rooms.db")) as db, db:
        copy = "INSERT INTO finals (room, segment, seq, stored_at, message) VALUES ('long', ?, ?, 0, ?)"
        message = json.loads(db.execute("SELECT message FROM finals").fetchone()[0])
        db.executemany(copy, [(n, n + 1, json.dumps(message | {"segment": n})) for n in range(1, 20_000)])
        db.execute("UPDATE rooms SET seq = 20000, segments = 20000")
    async with node(tmp_path) as daemon:
        async with watch(daemon, "long", "revisions=true&last=50&words=false") as viewer:
            messages = [await viewer.recv() for _ in range(51)]
        assert json.loads(messages[-1])["segment"] == 19_999
        assert sum(map(len, messages)) < 50_000
        exporting = asyncio.create_task(fetch(daemon, "long", ".txt"))
        assert texts(await speak(daemon, "short", "baba")) == ["baba"]
        assert not exporting.done()
        assert (await exporting).text.count("\n") == 20_000
