"""The rooms' logs in Redis as a daemon reads them: with whatever Redis has lost put back, or marked."""

from contextlib import suppress
from dataclasses import replace

from streamd.errors import StorageError
from streamd.rooms.captions import Author, Caption, Entry, Head
from streamd.rooms.notes import Notes
from streamd.rooms.stores.contract import Listing, Stirred
from streamd.rooms.stores.redis.log import RedisLog
from streamd.rooms.stores.redis.news import RedisNews
from streamd.rooms.stores.redis.witness import Witness


class MendedLog:
    def __init__(self, log: RedisLog, witness: Witness, news: RedisNews) -> None:
        self._log, self._witness, self._news = log, witness, news
        self._is_migrated = False
        self._fault: StorageError | None = None  # While this is set, Redis counts as away.

    def _readable(self) -> RedisLog:
        """Until the rooms of older formats have been moved, a room could wrongly seem empty."""
        if not self._is_migrated:
            raise StorageError(str(self._fault or "the daemon is starting; try again soon"))
        return self._log

    async def head(self, room: str) -> Head:
        self._readable()
        return await self._witness.head(room)

    async def captions(self, room: str, first: int, end: int) -> list[Caption]:
        """Too few may mean that Redis has just lost some, which reading the head mends."""
        found = await self._readable().captions(room, first, end)
        if len(found) < end - first and (await self.head(room)).segments > first + len(found):
            return await self._log.captions(room, first, end)
        return found

    async def entries(self, room: str, after: int, count: int) -> list[Entry]:
        await self.head(room)
        return await self._log.entries(room, after, count)

    async def rooms(self) -> list[Listing]:
        found = await self._readable().rooms()
        if missing := self._witness.rooms - {each.name for each in found}:
            for room in missing:
                await self.head(room)
            return await self._log.rooms()
        return found

    async def notes(self, room: str) -> Notes:
        return await self._readable().notes(room)

    async def set_note(self, room: str, key: str, value: str) -> None:
        await self._readable().set_note(room, key, value)
        with suppress(StorageError):
            await self._news.tell(room, Stirred())

    async def put(self, room: str, head: Head, caption: Caption, *, by: Author = "model") -> bool:
        new_head, segment = head.including([caption]), caption.final.segment
        if caption.hole and segment < head.segments:
            holes_before = sum(bool(each.missing) for each in await self._log.captions(room, segment, segment + 1))
            new_head = replace(new_head, holes=head.holes - holes_before + bool(caption.missing))
        if not await self._log.save(room, head, [caption], new_head):
            return False
        self._witness.see(room, new_head)
        with suppress(StorageError):  # The other daemons also look for themselves.
            await self._news.tell(room, Entry(caption.last_seq, caption))
        return True
