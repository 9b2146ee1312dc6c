"""The rooms' logs in an SQLite file."""

import json
import secrets
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from streamd.events import Final, from_json, to_json
from streamd.rooms.captions import FIRST_EPOCH, Caption, Entry, Head, Hole
from streamd.rooms.notes import Notes
from streamd.rooms.stores.contract import Listing, digest, unread
from streamd.rooms.stores.database import Database

MIGRATIONS = [
    """CREATE TABLE finals (
        room TEXT NOT NULL, segment INTEGER NOT NULL, stored_at REAL NOT NULL, message TEXT NOT NULL,
        PRIMARY KEY (room, segment))""",
    # Format 1 knew only when a final was stored, which was just after its last word.
    """ALTER TABLE finals ADD COLUMN seq INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE finals ADD COLUMN at REAL;
    ALTER TABLE finals ADD COLUMN speaker TEXT NOT NULL DEFAULT '';
    ALTER TABLE finals ADD COLUMN own_segment INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE finals ADD COLUMN own_start REAL NOT NULL DEFAULT 0;
    ALTER TABLE finals ADD COLUMN own_end REAL NOT NULL DEFAULT 0;
    ALTER TABLE finals ADD COLUMN offset_s REAL NOT NULL DEFAULT 0;
    ALTER TABLE finals ADD COLUMN reach_s REAL NOT NULL DEFAULT 0;
    ALTER TABLE finals ADD COLUMN revised_seq INTEGER;
    ALTER TABLE finals ADD COLUMN revised_by TEXT;
    UPDATE finals SET seq = segment + 1,
        at = round(stored_at - json_extract(message, '$.end') + json_extract(message, '$.start'), 3);
    CREATE UNIQUE INDEX finals_in_order ON finals (room, seq);
    CREATE UNIQUE INDEX revisions_in_order ON finals (room, revised_seq) WHERE revised_seq IS NOT NULL;
    CREATE TABLE rooms (
        name TEXT PRIMARY KEY, seq INTEGER NOT NULL, segments INTEGER NOT NULL, updated_at REAL NOT NULL);
    INSERT INTO rooms SELECT room, max(seq), max(segment) + 1, max(stored_at) FROM finals GROUP BY room;
    CREATE TABLE epochs (name_digest TEXT PRIMARY KEY, epoch TEXT NOT NULL)""",
    """ALTER TABLE finals ADD COLUMN hole TEXT;
    ALTER TABLE finals ADD COLUMN voice_by TEXT;
    ALTER TABLE finals ADD COLUMN added INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX holes ON finals (room) WHERE hole IS NOT NULL;
    ALTER TABLE rooms ADD COLUMN notes TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE epochs ADD COLUMN salt TEXT NOT NULL DEFAULT '';
    UPDATE epochs SET salt = lower(hex(randomblob(8)))""",
]
_COLUMNS = """message, seq, at, speaker, own_segment, own_start, own_end, offset_s, reach_s, revised_seq, revised_by,
    hole, voice_by, added"""
_ENTRIES = f"""
    SELECT seq AS place, {_COLUMNS} FROM finals WHERE room = ? AND seq > ?
    UNION ALL SELECT revised_seq, {_COLUMNS} FROM finals WHERE room = ? AND revised_seq > ?
    ORDER BY place LIMIT ?"""
# A stored caption gives way only to a later revision of itself, whatever the writer believes of the room.
_PUT = f"""
    INSERT INTO finals (room, segment, stored_at, {_COLUMNS}) VALUES ({", ".join("?" * 17)})
    ON CONFLICT (room, segment) DO UPDATE SET stored_at = excluded.stored_at, message = excluded.message,
        revised_seq = excluded.revised_seq, revised_by = excluded.revised_by, voice_by = excluded.voice_by
    WHERE seq = excluded.seq AND speaker = excluded.speaker AND coalesce(revised_seq, 0) < excluded.revised_seq"""
_PUT_HEAD = """
    INSERT INTO rooms (name, seq, segments, updated_at) VALUES (?, ?, ?, ?)
    ON CONFLICT (name) DO UPDATE SET seq = excluded.seq, segments = excluded.segments, updated_at = excluded.updated_at
"""
_SET_NOTE = """
    INSERT INTO rooms (name, seq, segments, updated_at, notes) VALUES (:room, 0, 0, :now, json_patch('{}', :patch))
    ON CONFLICT (name) DO UPDATE SET updated_at = :now, notes = json_patch(notes, :patch)"""
_HOLES = """
    SELECT count(*) FROM finals INDEXED BY holes
    WHERE room = ? AND hole IS NOT NULL AND json_extract(message, '$.text') = ''"""


def _caption(row: Sequence[Any]) -> Caption:
    message, seq, at, publisher, own_segment, own_start, own_end, offset_s, reach_s, revised_seq, by = row[:-3]
    hole, voice_by, is_added = row[-3:]
    origin = (publisher, own_segment, (own_start, own_end), offset_s, reach_s)
    changes = (revised_seq, by, hole and Hole(hole), voice_by, bool(is_added))
    return Caption(cast(Final, from_json(message)), seq, at, *origin, *changes)


def _row(caption: Caption) -> tuple[object, ...]:
    origin = (caption.publisher, caption.own_segment, *caption.span, caption.offset_s, caption.reach_s)
    changes = (caption.revised_seq, caption.by, caption.hole, caption.voice_by, caption.is_added)
    return (to_json(caption.final), caption.seq, caption.at, *origin, *changes)


def _head(db: sqlite3.Connection, room: str) -> Head:
    found = db.execute("SELECT epoch, salt FROM epochs WHERE name_digest = ?", [digest(room)]).fetchone()
    reach = db.execute("SELECT seq, segments FROM rooms WHERE name = ?", [room]).fetchone()
    (epoch, salt), (seq, segments) = found or (FIRST_EPOCH, ""), reach or (0, 0)
    return Head(epoch, seq, segments, salt, db.execute(_HOLES, [room]).fetchone()[0])


class SqliteLog:
    """Reading does not make the file, so a daemon that has had no room leaves nothing on the disk."""

    def __init__(self, path: Path) -> None:
        self.database = Database(path, MIGRATIONS)

    async def _rows(self, query: str, *values: object) -> list[Any]:
        if not self.database.exists:
            return []
        return await self.database.run(lambda db: db.execute(query, values).fetchall())

    async def head(self, room: str) -> Head:
        return await self.database.run(lambda db: _head(db, room)) if self.database.exists else Head()

    async def captions(self, room: str, first: int, end: int) -> list[Caption]:
        query = f"SELECT {_COLUMNS} FROM finals WHERE room = ? AND segment >= ? AND segment < ? ORDER BY segment"
        return [_caption(row) for row in await self._rows(query, room, first, end)]

    async def entries(self, room: str, after: int, count: int) -> list[Entry]:
        return [Entry(row[0], _caption(row[1:])) for row in await self._rows(_ENTRIES, room, after, room, after, count)]

    async def rooms(self) -> list[Listing]:
        return [Listing(*row) for row in await self._rows("SELECT updated_at, name, segments FROM rooms")]

    async def notes(self, room: str) -> Notes:
        found = await self._rows("SELECT notes FROM rooms WHERE name = ?", room)
        return Notes.of(json.loads(found[0][0]) if found else {})

    async def set_note(self, room: str, key: str, value: str) -> None:
        values = {"room": room, "now": time.time(), "patch": json.dumps({key: value or None}, ensure_ascii=False)}
        await self.database.run(lambda db: db.execute(_SET_NOTE, values).close(), erases=True)

    async def save(self, room: str, captions: Sequence[Caption], head: Head) -> bool:
        """All or none. False if the room has moved on from `head`. It does not wait for a lock."""

        def save(db: sqlite3.Connection) -> bool:
            db.execute("BEGIN IMMEDIATE")
            if _head(db, room) != head:
                return False
            if captions:
                now, reach = time.time(), head.including(captions)
                rows = [(room, each.final.segment, now, *_row(each)) for each in captions]
                if db.executemany(_PUT, rows).rowcount != len(rows):
                    raise unread()
                db.execute(_PUT_HEAD, (room, reach.seq, reach.segments, now))
            return True

        return await self.database.attempt(save, erases=any(each.revised_seq for each in captions))

    async def renew_key(self, room: str) -> None:
        renew = "INSERT INTO epochs VALUES (?, ?, ?) ON CONFLICT (name_digest) DO UPDATE SET salt = excluded.salt"
        await self.database.run(lambda db: db.execute(renew, (digest(room), FIRST_EPOCH, secrets.token_hex(8))).close())

    async def delete(self, room: str) -> None:
        """It does not wait for a lock."""

        def delete(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM finals WHERE room = ?", [room])
            db.execute("DELETE FROM rooms WHERE name = ?", [room])
            epoch, salt = secrets.token_hex(8), secrets.token_hex(8)
            db.execute("REPLACE INTO epochs VALUES (?, ?, ?)", (digest(room), epoch, salt))

        await self.database.attempt(delete, erases=True)
