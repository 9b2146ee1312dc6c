"""What a daemon has seen in Redis, by which it notices that Redis has lost something, and puts back what it can."""

import logging
import sqlite3
from collections import OrderedDict
from contextlib import suppress
from dataclasses import astuple, replace

from streamd.errors import StorageError
from streamd.rooms.captions import Caption, Head, Hole
from streamd.rooms.holes import merged
from streamd.rooms.stores.contract import digest
from streamd.rooms.stores.database import Database
from streamd.rooms.stores.redis.log import CAPTION, RedisLog, packed

log = logging.getLogger(__name__)

MAX_REMEMBERED = 10_000
"""How many captions, of all rooms together, are kept in memory to be put back."""

_MEND_ATTEMPTS = 5


class Witness:
    """Heads are kept in the outbox's file too, and a room's name only while it has captions. Words never are."""

    def __init__(self, redis: RedisLog, database: Database) -> None:
        self._redis, self._database = redis, database
        self._heads: dict[str, tuple[str | None, Head]] = {}  # The key is the digest of the room's name.
        self._unsaved: set[str] = set()
        self._captions: OrderedDict[tuple[str, int], bytes] = OrderedDict()

    @property
    def rooms(self) -> set[str]:
        return {room for room, _ in self._heads.values() if room is not None}

    async def load(self) -> None:
        """What was seen in another Redis says nothing about this one."""
        query = "SELECT redis, name_digest, name, epoch, seq, segments, salt, holes FROM seen"
        for redis, key, room, *head in await self._database.run(lambda db: db.execute(query).fetchall()):
            if redis == self._redis.identity:
                self._heads[key] = (room, Head(*head))
            else:
                self._unsaved.add(key)

    async def save(self) -> None:
        """What cannot be saved now is saved by a later call."""
        if not self._unsaved:
            return
        keys, self._unsaved = self._unsaved, set()
        heads = {key: self._heads[key] for key in keys & self._heads.keys()}
        rows = [(self._redis.identity, key, room, *astuple(head)) for key, (room, head) in heads.items()]

        def save(db: sqlite3.Connection) -> None:
            db.executemany("DELETE FROM seen WHERE name_digest = ?", [[key] for key in keys])
            db.executemany("INSERT INTO seen VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

        with suppress(StorageError):
            await self._database.attempt(save, erases=any(room is None for room, _ in heads.values()))
            return
        self._unsaved |= keys

    def _seen(self, room: str) -> Head:
        return self._heads.get(digest(room), (None, Head()))[1]

    def _keep(self, key: str, room: str | None, head: Head) -> None:
        self._heads[key] = (room if head.segments else None, head)
        self._unsaved.add(key)

    def see(self, room: str, head: Head) -> None:
        """Answers may come out of order, so one that is older than what was seen changes nothing."""
        seen = self._seen(room)
        if head.epoch == seen.epoch:
            head = replace(head if head.seq >= seen.seq else seen, salt=max(head.salt, seen.salt))
        elif head.salt > seen.salt:
            self.forget(room)
        else:
            return
        if astuple(head) != astuple(seen):
            self._keep(digest(room), room, head)

    def remember(self, room: str, caption: Caption) -> None:
        self._captions[room, caption.final.segment] = packed(caption)
        if len(self._captions) > MAX_REMEMBERED:
            self._captions.popitem(last=False)

    def forget(self, room: str) -> None:
        """The words of a room that was deleted."""
        for key in [key for key in self._captions if key[0] == room]:
            del self._captions[key]

    async def share_keys(self) -> None:
        """Afterwards Redis and this daemon both have the newest salt of every room that either knows."""
        await self._redis.restore_keys({key: head for key, (_, head) in self._heads.items() if head.salt})
        for key, head in (await self._redis.keys()).items():
            room, seen = self._heads.get(key, (None, Head()))
            if room is None and head.salt > seen.salt:
                self._keep(key, None, head)

    async def head(self, room: str) -> Head:
        """The room's head, after mending a room that is less than it was."""
        for _ in range(_MEND_ATTEMPTS):
            seen = self._seen(room)
            head, is_whole = await self._redis.inspect(room)
            if head.salt < seen.salt:
                await self._redis.restore_keys({digest(room): seen})
                continue
            if head.epoch != seen.epoch:
                self.see(room, seen := head)
            # New marks may stand for captions that another daemon did not have, and this one has.
            may_know_more = head.holes > seen.holes and any(name == room for name, _ in self._captions)
            if not is_whole or head.seq < seen.seq or may_know_more:
                if (mended := await self._mend(room, head, seen, is_whole)) is None:
                    continue
                head = mended
            self.see(room, head)
            return head
        raise StorageError("Redis keeps losing part of a room; check its settings")

    async def _mend(self, room: str, head: Head, seen: Head, is_whole: bool) -> Head | None:
        """None if the room has changed meanwhile."""
        await self.share_keys()  # Other rooms' salts may be lost too, and their old keys would then open them.
        stored = await self._redis.all_captions(room)
        remembered = [CAPTION.validate_json(text) for (name, _), text in self._captions.items() if name == room]
        reach = replace(head, seq=max(head.seq, seen.seq), segments=max(head.segments, seen.segments))
        whole = merged(stored.values(), remembered, reach)
        changed = [each for each in whole if stored.get(each.final.segment) != each]
        if is_whole and not changed:
            return head
        mended = replace(reach.including(whole), holes=sum(bool(each.missing) for each in whole))
        if not await self._redis.save(room, head, changed if is_whole else whole, mended):
            return None
        lost = sum(each.missing is Hole.CAPTIONS for each in changed)
        had = {caption.final for caption in stored.values()}
        put_back = sum(each.missing is not Hole.CAPTIONS and each.final not in had for each in changed)
        message = "Redis had lost part of a room: %d captions were put back, and %d are marked as lost"
        log.log(logging.ERROR if lost else logging.WARNING, message, put_back, lost)
        return mended
