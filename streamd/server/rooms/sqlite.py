"""Rooms in one SQLite file, for one daemon."""

import asyncio
import hashlib
import logging
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from filelock import BaseFileLock, FileLock, Timeout

from streamd.errors import RoomBusyError, StorageError, one_line
from streamd.events import Final, Gap, Partial, from_json, to_json
from streamd.server.rooms.database import Database
from streamd.server.rooms.store import Entry, Listener, Reset, busy, place, place_passing

log = logging.getLogger(__name__)

MIGRATIONS = [
    """CREATE TABLE finals (
        room TEXT NOT NULL, segment INTEGER NOT NULL, stored_at REAL NOT NULL, message TEXT NOT NULL,
        PRIMARY KEY (room, segment))"""
]
_SWEEP_S = 3_600


class SqliteStore:
    def __init__(self, path: Path, retention_s: float | None, listener: Listener) -> None:
        self._database, self._retention_s, self._listener = Database(path, MIGRATIONS), retention_s, listener
        self._locks: dict[str, BaseFileLock] = {}
        self._last: dict[str, Entry | None] = {}  # of each claimed room
        self._sweeper: asyncio.Task[None] | None = None

    async def start(self) -> None:
        if self._database.exists:
            await self._database.run(lambda _: None)  # so that a file that cannot be used stops the start
        if self._retention_s:
            self._sweeper = asyncio.create_task(self._sweep(self._retention_s))

    async def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        await self._database.close()

    async def claim(self, room: str) -> None:
        """Another daemon may use the same file. The system frees its lock even if it is killed."""
        path = self._database.path
        await self._database.run(lambda _: None)
        lock = FileLock(path.with_name(f"{path.name}.{hashlib.sha256(room.encode()).hexdigest()[:16]}.lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise busy() from None
        except OSError as error:
            raise StorageError(f"cannot write in {path.parent} ({one_line(error)}); set data_dir") from error
        try:
            finals = await self.read(room, await self.next_segment(room) - 1, 1)
        except BaseException:
            lock.release()
            raise
        self._locks[room], self._last[room] = lock, Entry(finals[0], "", 0, 0) if finals else None
        if not finals:
            self._listener(room, Reset())

    async def release(self, room: str) -> None:
        del self._last[room]
        lock = self._locks.pop(room)
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()

    async def append(self, room: str, speaker: str, final: Final) -> None:
        entry = place(self._last[room], speaker, final)
        row = (room, entry.final.segment, time.time(), to_json(entry.final))
        await self._database.run(lambda db: db.execute("INSERT INTO finals VALUES (?, ?, ?, ?)", row).close())
        self._last[room] = entry
        self._listener(room, entry.final)

    def announce(self, room: str, speaker: str, event: Partial | Gap) -> None:
        self._listener(room, place_passing(self._last[room], speaker, event))

    async def _rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        return (
            await self._database.run(lambda db: db.execute(query, values).fetchall()) if self._database.exists else []
        )

    async def read(self, room: str, first: int, count: int) -> list[Final]:
        query = "SELECT message FROM finals WHERE room = ? AND segment >= ? ORDER BY segment LIMIT ?"
        return [cast(Final, from_json(message)) for (message,) in await self._rows(query, room, first, count)]

    async def next_segment(self, room: str) -> int:
        rows = await self._rows("SELECT coalesce(max(segment) + 1, 0) FROM finals WHERE room = ?", room)
        return int(rows[0][0]) if rows else 0

    async def delete(self, room: str) -> bool:
        def delete(db: sqlite3.Connection) -> bool:
            with db:
                count = db.execute("DELETE FROM finals WHERE room = ?", [room]).rowcount
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").close()  # the log would keep the words
            return count > 0

        found = await self._database.run(delete)
        self._listener(room, Reset())
        return found

    async def _sweep(self, retention_s: float) -> None:
        query = "SELECT room FROM finals GROUP BY room HAVING max(stored_at) < ?"
        while True:
            try:
                for (room,) in await self._rows(query, time.time() - retention_s):
                    with suppress(RoomBusyError):
                        await self.claim(room)
                        try:
                            await self.delete(room)
                        finally:
                            await self.release(room)
            except StorageError as error:
                log.warning("old rooms were not deleted: %s", error)
            await asyncio.sleep(max(1, min(_SWEEP_S, retention_s / 10)))
