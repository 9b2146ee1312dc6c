"""Rooms in one SQLite file, for one daemon. While the file is locked or cannot grow, captions wait in a `Backlog`."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from streamd.errors import RoomBusyError, StorageError, one_line
from streamd.events import Gap
from streamd.rooms import ledger
from streamd.rooms.captions import Author, Caption, Entry, Head, OpenCaption, Write, placed_in_passing
from streamd.rooms.notes import Notes
from streamd.rooms.pulse import Pulse
from streamd.rooms.stores.contract import Deleted, Listing, OnNews, Stirred, busy
from streamd.rooms.stores.database import LockedError, patiently
from streamd.rooms.stores.spill import LossFlag, Spill, beside
from streamd.rooms.stores.sqlite.backlog import Backlog
from streamd.rooms.stores.sqlite.log import SqliteLog
from streamd.rooms.stores.sqlite.pulses import PulseFiles

log = logging.getLogger(__name__)

_RETRY_S = 2


@dataclass
class _Claim:
    may_hold: bool
    last: Caption | None = None


class SqliteStore:
    """Readers see a room's backlog as if it were in the file. Nothing that holds `_writing` waits for a locked file."""

    def __init__(self, path: Path, on_news: OnNews) -> None:
        self._path, self._file, self._on_news = path, SqliteLog(path), on_news
        self._claims: dict[str, _Claim] = {}
        self._backlogs: dict[str, Backlog] = {}
        self._locks: dict[str, BaseFileLock] = {}  # A room's lock is held for as long as it has a claim or a backlog.
        self._pulses = PulseFiles(path)
        self._writing = asyncio.Lock()
        self._retrying: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """A file that cannot be looked for, used or migrated stops the start."""
        flagged = {each.name for each in await self._file.rooms() if LossFlag(self._path, each.name).is_up}
        for room in flagged | Spill.rooms(self._path):
            with suppress(RoomBusyError):
                await self.claim(room, "", may_hold=True)
                await self.release(room)
        await self._catch_up()
        self._pulses.remove_old()
        self._retrying = asyncio.create_task(self._retry())

    async def close(self) -> None:
        if self._retrying:
            async with self._writing:
                self._retrying.cancel()
        await self._catch_up()
        for backlog in self._backlogs.values():
            if backlog.trouble:
                log.error("some of a room's captions were never saved: %s", backlog.trouble)
        for lock in self._locks.values():
            lock.release()
        await self._file.database.close()

    async def claim(self, room: str, publisher: str, *, may_hold: bool = False) -> None:
        self._claims[room] = claim = _Claim(may_hold)
        try:
            if room not in self._locks:
                await self._enter(room, may_hold)
            claim.last = await ledger.newest(self, room, await self.head(room))
        except BaseException:
            del self._claims[room]
            self._unlock(room)
            raise
        if publisher:
            self._on_news(room, Stirred())

    async def _enter(self, room: str, may_hold: bool) -> None:
        """Lock the room, and take over what a stopped daemon left."""
        try:
            with suppress(LockedError):
                await self._file.database.attempt(lambda _: None)
            self._lock(room)
        except StorageError as error:
            if not may_hold:
                raise
            self._backlogs.setdefault(room, Backlog(self._file, room, await self._file.head(room))).note(str(error))
        if room in self._backlogs:
            return
        if backlog := Backlog.left_behind(self._file, room):
            self._backlogs[room] = backlog
        if (flag := LossFlag(self._path, room)).is_up:
            log.error("a daemon stopped before it could save some of a room's captions; the room now says so")
            await ledger.record(self, Write.of_lost_captions(room))
            if not self.trouble(room):
                flag.take_down()

    def _lock(self, room: str) -> None:
        """Another daemon may use the same file. The system frees its lock even if it is killed."""
        lock = FileLock(beside(self._path, room, "lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise busy() from None
        except OSError as error:
            raise StorageError(f"cannot write in {self._path.parent} ({one_line(error)}); set data_dir") from error
        self._locks[room] = lock

    def _unlock(self, room: str) -> None:
        if room not in self._claims and room not in self._backlogs and (lock := self._locks.pop(room, None)):
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()

    async def ask_for(self, room: str, publisher: str | None) -> bool:
        """Daemons that share a file cannot reach each other."""
        return False

    async def release(self, room: str) -> None:
        del self._claims[room]
        self._pulses.let_go(room)
        self._unlock(room)
        self._on_news(room, Stirred())

    async def has_publisher(self, room: str) -> bool:
        return room in self._claims

    async def pulse(self, room: str) -> Pulse | None:
        return await self._pulses.read(room)

    async def keep_pulse(self, room: str, pulse: Pulse | None) -> None:
        await self._pulses.keep(room, pulse)

    async def notes(self, room: str) -> Notes:
        return await self._file.notes(room)

    async def set_note(self, room: str, key: str, value: str) -> None:
        await self._file.set_note(room, key, value)
        self._on_news(room, Stirred())
        await self._file.database.scrub()

    async def write(self, write: Write) -> None:
        await ledger.record(self, write)

    def trouble(self, room: str) -> str | None:
        return self._backlogs[room].trouble if room in self._backlogs else None

    def announce(self, room: str, publisher: str, event: OpenCaption | Gap) -> None:
        self._on_news(room, placed_in_passing(self._claims[room].last, publisher, event))

    def _held(self, room: str) -> dict[int, Caption]:
        """A copy, taken before the file is read, because they may move to the file meanwhile."""
        return dict(self._backlogs[room].captions) if room in self._backlogs else {}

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
        for room in list(self._backlogs):
            if segments := (await self.head(room)).segments:
                found[room] = Listing(time.time(), room, segments)
        return list(found.values())

    async def put(self, room: str, head: Head, caption: Caption, *, by: Author = "model") -> bool:
        is_put = await patiently(partial(self._put, room, head, caption, by))
        if is_put and by == "editor":
            await self._file.database.scrub()
        return is_put

    async def _put(self, room: str, head: Head, caption: Caption, by: Author) -> bool:
        """A publisher's caption may wait in the backlog. An editor waits for the file instead."""
        async with self._writing:
            claim = self._claims.get(room)
            if room in self._backlogs and head != await self.head(room):
                return False
            if claim and by != "editor":
                is_put = await self._save_or_hold(room, head, caption, claim.may_hold)
            else:
                await self._save_backlog(room)
                is_put = await self._file.save(room, [caption], head)
            if is_put:
                if claim and caption.final.segment + 1 >= head.segments:
                    claim.last = caption
                self._on_news(room, Entry(caption.last_seq, caption))
            return is_put

    async def _save_or_hold(self, room: str, head: Head, caption: Caption, may_hold: bool) -> bool:
        if self.trouble(room) and not may_hold:
            await self._save_backlog(room)
        if not (backlog := self._backlogs.get(room)):
            try:
                return await self._file.save(room, [caption], head)
            except StorageError as error:
                if not may_hold and not isinstance(error, LockedError):
                    raise
                if head != await self._file.head(room):
                    return False
                log.warning("a room's captions wait until the store takes them: %s", error)
            backlog = Backlog(self._file, room, head)
        await backlog.add(caption, may_hold=may_hold)
        self._backlogs[room] = backlog
        return True

    async def _save_backlog(self, room: str) -> None:
        if backlog := self._backlogs.get(room):
            await backlog.save()
            del self._backlogs[room]
            self._unlock(room)
            log.info("a room's captions are being saved again")

    async def _catch_up(self) -> None:
        async with self._writing:
            for room in list(self._backlogs):
                with suppress(StorageError):
                    await self._save_backlog(room)
        await self._file.database.scrub()

    async def _retry(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_S)
            await self._catch_up()

    async def delete(self, room: str) -> bool:
        async def delete() -> bool:
            async with self._writing:
                found = (await self.head(room)).segments > 0
                await self._file.delete(room)
                if backlog := self._backlogs.pop(room, None):
                    backlog.discard()
                return found

        found = await patiently(delete)
        await self._pulses.keep(room, None)
        self._on_news(room, Deleted())
        await self._file.database.scrub()
        return found

    async def renew_key(self, room: str) -> None:
        await self._file.renew_key(room)
        self._on_news(room, Stirred())
