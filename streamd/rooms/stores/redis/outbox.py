"""Finals and revisions on their way to Redis: in an SQLite file, or in memory while that cannot be written."""

import asyncio
import logging
import sqlite3
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import cast

from streamd.errors import StorageError
from streamd.events import Final, Gap, Revision, Speakers, from_json, to_json
from streamd.rooms.captions import Hole, Write
from streamd.rooms.stores.contract import MAX_UNSAVED
from streamd.rooms.stores.database import Database, LockedError
from streamd.rooms.stores.spill import LossFlag

log = logging.getLogger(__name__)

MIGRATIONS = [
    """CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT, room TEXT NOT NULL, speaker TEXT NOT NULL, message TEXT NOT NULL)""",
    """ALTER TABLE outbox ADD COLUMN own_start REAL;
    ALTER TABLE outbox ADD COLUMN own_end REAL;
    ALTER TABLE outbox ADD COLUMN at REAL""",
    """ALTER TABLE outbox ADD COLUMN hole TEXT;
    ALTER TABLE outbox ADD COLUMN lead_s REAL NOT NULL DEFAULT 0;
    UPDATE outbox SET own_start = json_extract(message, '$.start'), own_end = json_extract(message, '$.end')
        WHERE own_start IS NULL;
    CREATE TABLE seen (
        redis TEXT NOT NULL, name_digest TEXT PRIMARY KEY, name TEXT, epoch TEXT NOT NULL, seq INTEGER NOT NULL,
        segments INTEGER NOT NULL, salt TEXT NOT NULL, holes INTEGER NOT NULL)""",
]
_COLUMNS = "room, speaker, message, own_start, own_end, at, hole, lead_s"


class Outbox:
    """First in, first out. What is in memory is always newer than what is in the file."""

    def __init__(self, path: Path) -> None:
        self.path, self.database = path, Database(path, MIGRATIONS)
        self._in_memory: deque[Write] = deque()
        self._flagged: set[str] = set()  # These rooms have writes in memory.
        self._reason = ""
        self._delivered = self._removed = 0  # A full disk or a lock can keep delivered rows in the file for a while.
        self._adding = asyncio.Lock()

    async def close(self) -> None:
        await self.tidy()
        if self._in_memory:
            log.error("%d captions were never saved: %s", len(self._in_memory), self._reason)
        await self.database.close()

    def trouble(self, room: str) -> str | None:
        return self._reason if room in self._flagged else None

    async def mark_loss(self, room: str) -> None:
        """Give the room a mark if an earlier daemon stopped with some of its captions in memory alone."""
        if room not in self._flagged and LossFlag(self.path, room).is_up:
            log.error("a daemon stopped before it could save some of a room's captions; the room now says so")
            self._flagged.add(room)
            await self.add(Write.of_lost_captions(room), may_hold=True)

    async def add(self, write: Write, *, may_hold: bool, may_pass_lock: bool = False) -> None:
        """The write may wait in memory alone: for any reason with `may_hold`, and for a lock with `may_pass_lock`."""
        async with self._adding:
            try:
                await self._insert([*self._in_memory, write])
            except StorageError as error:
                may_wait = may_hold or (may_pass_lock and isinstance(error, LockedError))
                if not may_wait or len(self._in_memory) >= MAX_UNSAVED:
                    raise
                if not self._reason:
                    log.error("captions wait for Redis in memory alone: %s", error)
                self._reason = str(error)
                self._in_memory.append(write)
                self._flagged.add(write.room)
                LossFlag(self.path, write.room).put_up()

    async def _insert(self, writes: list[Write]) -> None:
        """They must include all that are in memory."""

        def insert(db: sqlite3.Connection) -> None:
            rows = (
                (each.room, each.publisher, to_json(each.event), *each.span, each.at, each.hole, each.lead_s)
                for each in writes
            )
            db.executemany(f"INSERT INTO outbox ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

        await self.database.attempt(insert)
        self._reason = ""
        self._in_memory.clear()
        self._take_down_flags()

    def _take_down_flags(self) -> None:
        for room in self._flagged - {write.room for write in self._in_memory}:
            self._flagged.remove(room)
            LossFlag(self.path, room).take_down()

    async def first(self) -> tuple[int | None, Write] | None:
        """The oldest write, after its row in the file, which is None for one in memory."""
        query = f"SELECT id, {_COLUMNS} FROM outbox WHERE id > ? ORDER BY id LIMIT 1"
        row = await self.database.run(lambda db: db.execute(query, [self._delivered]).fetchone())
        if row is None:
            return (None, self._in_memory[0]) if self._in_memory else None
        number, room, publisher, message, start, end, at, hole, lead_s = row
        event = cast(Final | Revision | Speakers | Gap, from_json(message))
        return number, Write(room, publisher, event, (start, end), at, hole and Hole(hole), lead_s)

    async def remove(self, row: int | None, write: Write) -> None:
        """Takes what `first` gave."""
        if row is not None:
            self._delivered = row
            await self._remove_delivered()
        elif self._in_memory and self._in_memory[0] is write:
            self._in_memory.popleft()
            self._take_down_flags()

    async def _remove_delivered(self) -> None:
        if (row := self._delivered) > self._removed:
            with suppress(StorageError):
                query = "DELETE FROM outbox WHERE id <= ?"
                await self.database.attempt(lambda db: db.execute(query, [row]).close(), erases=True)
                self._removed = row

    async def forget(self, room: str) -> None:
        self._in_memory = deque(write for write in self._in_memory if write.room != room)
        self._flagged.add(room)
        self._take_down_flags()
        await self.database.run(lambda db: db.execute("DELETE FROM outbox WHERE room = ?", [room]).close(), erases=True)

    async def tidy(self) -> None:
        """Move what is in memory to the file, and leave no delivered words there, beyond the reach of a deletion."""
        async with self._adding:
            if self._in_memory:
                with suppress(StorageError):
                    await self._insert(list(self._in_memory))
        await self._remove_delivered()
        await self.database.scrub()
