"""The rooms' logs in an SQLite file."""

import secrets
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from streamd.events import Final, from_json, to_json
from streamd.server.rooms.captions import FIRST_EPOCH, Caption, Entry, Head
from streamd.server.rooms.database import Database
from streamd.server.rooms.store import Listing, digest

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
    CREATE INDEX holes ON finals (room) WHERE hole IS NOT NULL;
    ALTER TABLE rooms ADD COLUMN voices TEXT;
    ALTER TABLE epochs ADD COLUMN salt TEXT NOT NULL DEFAULT '';
    UPDATE epochs SET salt = lower(hex(randomblob(8)))""",
]
_COLUMNS = "message, seq, at, speaker, own_segment, own_start, own_end, offset_s, reach_s, revised_seq, revised_by"
_ENTRIES = f"""
    SELECT seq AS place, {_COLUMNS} FROM finals WHERE room = ? AND seq > ?
    UNION ALL SELECT revised_seq, {_COLUMNS} FROM finals WHERE room = ? AND revised_seq > ?
    ORDER BY place LIMIT ?"""
_PUT = f"REPLACE INTO finals (room, segment, stored_at, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"


def _caption(row: Sequence[Any]) -> Caption:
    message, seq, at, speaker, own_segment, own_start, own_end, *rest = row
    return Caption(cast(Final, from_json(message)), seq, at, speaker, own_segment, (own_start, own_end), *rest)


def _row(caption: Caption) -> tuple[object, ...]:
    origin = (caption.speaker, caption.own_segment, *caption.span, caption.offset_s, caption.reach_s)
    return (to_json(caption.final), caption.seq, caption.at, *origin, caption.revised_seq, caption.by)


def _head(db: sqlite3.Connection, room: str) -> Head:
    found = db.execute("SELECT epoch, salt FROM epochs WHERE name_digest = ?", [digest(room)]).fetchone()
    reach = db.execute("SELECT seq, segments FROM rooms WHERE name = ?", [room]).fetchone()
    (epoch, salt), (seq, segments) = found or (FIRST_EPOCH, ""), reach or (0, 0)
    return Head(epoch, seq, segments, salt)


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

    async def save(self, room: str, captions: Sequence[Caption], head: Head | None = None) -> bool:
        """All or none. False if `head` is given, and the room has moved on from it."""

        def save(db: sqlite3.Connection) -> bool:
            db.execute("BEGIN IMMEDIATE")
            found, now = _head(db, room), time.time()
            if head not in (None, found):
                return False
            db.executemany(_PUT, [(room, each.final.segment, now, *_row(each)) for each in captions])
            reach = found.including(captions)
            db.execute("REPLACE INTO rooms VALUES (?, ?, ?, ?, NULL)", (room, reach.seq, reach.segments, now))
            return True

        return await self.database.run(save)

    async def renew_key(self, room: str) -> None:
        renew = "INSERT INTO epochs VALUES (?, ?, ?) ON CONFLICT (name_digest) DO UPDATE SET salt = excluded.salt"
        await self.database.run(lambda db: db.execute(renew, (digest(room), FIRST_EPOCH, secrets.token_hex(8))).close())

    async def delete(self, room: str) -> None:
        def delete(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM finals WHERE room = ?", [room])
            db.execute("DELETE FROM rooms WHERE name = ?", [room])
            db.execute(
                "REPLACE INTO epochs VALUES (?, ?, ?)", (digest(room), secrets.token_hex(8), secrets.token_hex(8))
            )

        await self.database.run(delete)
        await self.database.scrub()
