"""Rooms in one SQLite file, for one daemon. While the file cannot be written, captions may wait in memory."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from streamd.errors import StorageError, one_line
from streamd.events import Gap, Partial
from streamd.server.rooms import ledger
from streamd.server.rooms.captions import Caption, Entry, Head, Write, placed_in_passing
from streamd.server.rooms.sqlite_log import SqliteLog
from streamd.server.rooms.store import MAX_UNSAVED, Deleted, Listener, Listing, Stirred, busy, digest

log = logging.getLogger(__name__)

_RETRY_S = 2


@dataclass
class _Claim:
    lock: BaseFileLock
    may_hold: bool
    last: Caption | None = None


@dataclass
class _Unsaved:
    """A room's captions that the file lacks, by segment. Readers see them as if they were in it."""

    reason: str
    captions: dict[int, Caption] = field(default_factory=dict)


class SqliteStore:
    def __init__(self, path: Path, listener: Listener) -> None:
        self._path, self._file, self._listener = path, SqliteLog(path), listener
        self._claims: dict[str, _Claim] = {}
        self._unsaved: dict[str, _Unsaved] = {}
        self._writing = asyncio.Lock()
        self._retrying: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """A file that cannot be used, or migrated, stops the start."""
        if self._file.database.exists:
            await self._file.database.run(lambda _: None)
        self._retrying = asyncio.create_task(self._retry())

    async def close(self) -> None:
        if self._retrying:
            self._retrying.cancel()
        await self._save_unsaved()
        for unsaved in self._unsaved.values():
            log.error("%d captions were never saved: %s", len(unsaved.captions), unsaved.reason)
        await self._file.database.close()

    async def claim(self, room: str, speaker: str, *, may_hold: bool = False) -> None:
        """Another daemon may use the same file. The system frees its lock even if it is killed."""
        claim = _Claim(FileLock(self._path.with_name(f"{self._path.name}.{digest(room)}.lock")), may_hold)
        try:
            await self._file.database.run(lambda _: None)
            self._lock(claim.lock)
        except StorageError as error:
            if not may_hold:
                raise
            self._hold(room, error)
        try:
            claim.last = await ledger.newest(self, room, await self.head(room))
        except BaseException:
            claim.lock.release()
            raise
        self._claims[room] = claim
        if speaker:
            self._listener(room, Stirred())

    def _lock(self, lock: BaseFileLock) -> None:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise busy() from None
        except OSError as error:
            raise StorageError(f"cannot write in {self._path.parent} ({one_line(error)}); set data_dir") from error

    async def ask_for(self, room: str, speaker: str | None) -> bool:
        """Daemons that share a file cannot reach each other."""
        return False

    async def release(self, room: str) -> None:
        lock = self._claims.pop(room).lock
        if lock.is_locked:
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()
        self._listener(room, Stirred())

    async def has_speaker(self, room: str) -> bool:
        return room in self._claims

    async def write(self, write: Write) -> None:
        await ledger.record(self, write)

    def trouble(self, room: str) -> str | None:
        return self._unsaved[room].reason if room in self._unsaved else None

    def announce(self, room: str, speaker: str, event: Partial | Gap) -> None:
        self._listener(room, placed_in_passing(self._claims[room].last, speaker, event))

    def _held(self, room: str) -> dict[int, Caption]:
        """A copy, taken before the file is read, because they may move to the file meanwhile."""
        return dict(self._unsaved[room].captions) if room in self._unsaved else {}

    async def head(self, room: str) -> Head:
        held = self._held(room)
        return (await self._file.head(room)).including(held.values())

    async def captions(self, room: str, first: int, end: int) -> list[Caption]:
        held = self._held(room)
        found = {each.final.segment: each for each in await self._file.captions(room, first, end)} | held
        return [found[segment] for segment in sorted(found) if first <= segment < end]

    async def entries(self, room: str, after: int, count: int) -> list[Entry]:
        held = self._held(room)
        found = {entry.seq: entry for entry in await self._file.entries(room, after, count)}
        found |= {entry.seq: entry for caption in held.values() for entry in caption.entries if entry.seq > after}
        return [found[seq] for seq in sorted(found)[:count]]

    async def rooms(self) -> list[Listing]:
        found = {listing.name: listing for listing in await self._file.rooms()}
        for room in list(self._unsaved):
            if segments := (await self.head(room)).segments:
                found[room] = Listing(time.time(), room, segments)
        return list(found.values())

    async def put(self, room: str, head: Head, caption: Caption) -> bool:
        async with self._writing:
            claim = self._claims.get(room)
            may_hold = claim and claim.may_hold and caption.by != "editor" and len(self._held(room)) < MAX_UNSAVED
            if room in self._unsaved and head != await self.head(room):
                return False
            try:
                if may_hold and room in self._unsaved:
                    self._unsaved[room].captions[caption.final.segment] = caption
                else:
                    await self._save(room)
                    if not await self._file.save(room, [caption], head):
                        return False
            except StorageError as error:
                if not may_hold:
                    raise
                self._hold(room, error).captions[caption.final.segment] = caption
            if claim and caption.final.segment + 1 >= head.segments:
                claim.last = caption
            self._listener(room, Entry(caption.last_seq, caption))
        if caption.by == "editor":
            with suppress(StorageError):  # The correction itself is safe by now.
                await self._file.database.scrub()
        return True

    def _hold(self, room: str, error: StorageError) -> _Unsaved:
        log.error("a room's captions are not being saved, and wait in memory: %s", error)
        return self._unsaved.setdefault(room, _Unsaved(str(error)))

    async def _save(self, room: str) -> None:
        if room not in self._unsaved:
            return
        if held := list(self._held(room).values()):
            await self._file.save(room, held)
        else:
            await self._file.database.run(lambda _: None)
        del self._unsaved[room]
        log.info("a room's captions are being saved again")

    async def _save_unsaved(self) -> None:
        async with self._writing:
            for room in list(self._unsaved):
                with suppress(StorageError):
                    await self._save(room)

    async def _retry(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_S)
            await self._save_unsaved()

    async def delete(self, room: str) -> bool:
        async with self._writing:
            found = (await self.head(room)).segments > 0
            await self._file.delete(room)
            self._unsaved.pop(room, None)
        self._listener(room, Deleted())
        return found

    async def renew_key(self, room: str) -> None:
        await self._file.renew_key(room)
        self._listener(room, Stirred())
