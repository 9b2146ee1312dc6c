"""Rooms in Redis, shared by any number of daemons.

A final first goes to a local outbox, so a speaker does not depend on Redis. One courier task then moves
finals to Redis in order, and only after that tells the viewers.
"""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from streamd.errors import SettingsError, StorageError
from streamd.events import Final, Gap, Partial
from streamd.server.rooms import ledger
from streamd.server.rooms.captions import Caption, Entry, Head, Write, placed_in_passing
from streamd.server.rooms.outbox import Outbox
from streamd.server.rooms.redis_format_1 import import_room, old_rooms
from streamd.server.rooms.redis_log import TIMEOUT_S, RedisLog, RedisSetupError
from streamd.server.rooms.redis_news import RedisNews
from streamd.server.rooms.store import Deleted, Listener, Listing, Lost, News, Stirred, Wanted, busy

log = logging.getLogger(__name__)

_RENEW_S = 2
_RETRY_S = 0.5
_DELIVERY_S = 0.2  # A speaker waits this long for Redis to have a final, so that their next daemon finds it there.
_MAX_GAPS = 1_024
_REMEMBERED = 256  # A replica that takes over may lack the newest captions. This many can be put back.


@dataclass
class _Claim:
    lease: str
    may_hold: bool
    epoch: str | None = None
    last: Caption | None = None
    recent: deque[Caption] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))


class RedisStore:
    def __init__(self, url: str, outbox: Path, listener: Listener) -> None:
        self._log, self._outbox, self._listener = RedisLog(url), Outbox(outbox), listener
        self._news = RedisNews(self._log, self._hear, self._note_old_final)
        self._claims: dict[str, _Claim] = {}
        self._partials: dict[str, tuple[str, Partial]] = {}
        self._gaps: deque[tuple[str, str, Gap]] = deque(maxlen=_MAX_GAPS)
        self._to_import: set[str | None] = {None}  # None stands for every room.
        self._has_imported = False
        self._has_mail = True
        self._fault: StorageError | None = None  # While this is set, Redis counts as away.
        self._work, self._idle = asyncio.Event(), asyncio.Event()
        self._logged: set[str] = set()  # Each cause is logged once for as long as Redis is away.
        self._courier: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """A Redis that is away may come later. One that refuses us stops the start."""
        await self._outbox.open()
        try:
            await self._renew()
            await self._news.check()
            await self._import()
        except RedisSetupError as error:
            raise SettingsError(str(error)) from None
        except StorageError as error:
            await self._fail(error)
        self._courier = asyncio.create_task(self._carry())
        self._news.listen()

    async def close(self) -> None:
        await self._caught_up(TIMEOUT_S)
        if self._courier:
            self._courier.cancel()
        self._news.close()
        await self._outbox.close()

    def _readable(self) -> RedisLog:
        """Until the rooms of format 1 have been copied, a room could wrongly seem empty."""
        if self._fault and not self._has_imported:
            raise StorageError(str(self._fault))
        return self._log

    async def head(self, room: str) -> Head:
        return await self._readable().head(room)

    async def captions(self, room: str, first: int, end: int) -> list[Caption]:
        return await self._readable().captions(room, first, end)

    async def entries(self, room: str, after: int, count: int) -> list[Entry]:
        return await self._readable().entries(room, after, count)

    async def rooms(self) -> list[Listing]:
        return await self._readable().rooms()

    async def put(self, room: str, head: Head, caption: Caption) -> bool:
        if not await self._log.save(room, head, [caption]):
            return False
        with suppress(StorageError):  # The other daemons also look for themselves.
            await self._news.tell(room, Entry(caption.last_seq, caption))
        return True

    async def claim(self, room: str, speaker: str, *, may_hold: bool = False) -> None:
        """While Redis is away there is no telling, and the speaker is let in."""
        claim = _Claim(f"{self._news.daemon} {speaker}", may_hold)
        if not self._fault:
            with suppress(StorageError):
                if await self._log.hold(room, claim.lease) != claim.lease:
                    raise busy()
                await import_room(self._log, room)
                await self._restore(room, claim)
                if speaker:
                    await self._news.tell(room, Stirred())
        self._claims[room] = claim

    async def ask_for(self, room: str, speaker: str | None) -> bool:
        holder = await self._log.holder(room)
        if holder and speaker and holder.partition(" ")[2] != speaker:
            return False
        await self._news.tell_others(room, Wanted(speaker))
        return True

    async def release(self, room: str) -> None:
        await self._caught_up(TIMEOUT_S)  # The next speaker's words could otherwise pass ours.
        claim = self._claims.pop(room)
        self._partials.pop(room, None)
        if not self._fault:
            with suppress(StorageError):
                await self._log.hold(room, claim.lease, 0)
                await self._news.tell(room, Stirred())

    async def has_speaker(self, room: str) -> bool:
        return room in self._claims or await self._log.holder(room) is not None

    async def write(self, write: Write) -> None:
        if isinstance(write.event, Final):
            self._partials.pop(write.room, None)
        await self._outbox.add(write, may_hold=self._claims[write.room].may_hold)
        self._has_mail = True
        self._idle.clear()
        self._work.set()
        await self._caught_up(_DELIVERY_S)

    def trouble(self, room: str) -> str | None:
        return self._outbox.trouble(room) if self._fault else None

    def announce(self, room: str, speaker: str, event: Partial | Gap) -> None:
        if isinstance(event, Gap):
            self._gaps.append((room, speaker, event))
        else:
            self._partials[room] = (speaker, event)
        self._work.set()

    async def delete(self, room: str) -> bool:
        await self._caught_up(TIMEOUT_S)
        found = await self._log.delete(room)
        await self._outbox.forget(room)
        await self._news.tell(room, Deleted())
        return found

    async def renew_key(self, room: str) -> None:
        await self._log.renew_key(room)
        await self._news.tell(room, Stirred())

    def _hear(self, room: str | None, news: News) -> None:
        if isinstance(news, Entry) and (claim := self._claims.get(room or "")):
            claim.recent.append(news.caption)
            if not news.is_revision:
                claim.last = news.caption
        self._listener(room, news)

    def _note_old_final(self, room: str | None) -> None:
        self._to_import.add(room)
        self._work.set()

    async def _caught_up(self, limit_s: float) -> None:
        if not self._fault:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), limit_s)

    async def _carry(self) -> None:
        renewed_s = time.monotonic()
        while True:
            self._work.clear()
            try:
                if self._fault or time.monotonic() >= renewed_s + _RENEW_S:
                    await self._renew()
                    await self._outbox.scrub()
                    renewed_s = time.monotonic()
                await self._import()
                if await self._deliver_one():
                    continue
                await self._pass_on()
            except Exception as error:  # Whatever it is, the courier must live to try again.
                await self._fail(error)
                await asyncio.sleep(_RETRY_S)
                continue
            if self._fault:
                await self._recover()
            if not self._has_mail:
                self._idle.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._work.wait(), renewed_s + _RENEW_S - time.monotonic())

    async def _fail(self, error: Exception) -> None:
        is_expected = isinstance(error, StorageError)
        self._fault = error if isinstance(error, StorageError) else StorageError(type(error).__name__)
        self._has_mail = True
        if (cause := str(self._fault)) not in self._logged:
            self._logged.add(cause)
            level = logging.WARNING if is_expected and not isinstance(error, RedisSetupError) else logging.ERROR
            log.log(level, "finals wait in %s: %s", self._outbox.path, cause)
        await self._log.reconnect()

    async def _recover(self) -> None:
        """The subscription, and any connection that was busy meanwhile, may still be with an old primary."""
        await self._log.reconnect()
        self._news.listen()
        self._fault = None
        self._logged.clear()
        log.info("Redis is back, and the rooms have caught up")

    async def _renew(self) -> None:
        """The lease on a name that no room can have shows whether Redis takes our writes."""
        await self._log.hold(f"\n{self._news.daemon}", self._news.daemon)
        await self._log.head("\n")
        for room, claim in list(self._claims.items()):
            if self._claims.get(room) is not claim:
                continue
            if await self._log.hold(room, claim.lease) != claim.lease:
                self._listener(room, Lost())
            elif room not in self._claims:  # It was released while the lease was being renewed.
                await self._log.hold(room, claim.lease, 0)
            await self._restore(room, claim)

    async def _restore(self, room: str, claim: _Claim) -> None:
        """Put back the captions that Redis has lost, in a restart or a failover."""
        remembered = list(claim.recent)
        head = await self._log.head(room)
        lost = [each for each in remembered if each.last_seq > head.seq]
        if lost and claim.epoch in (None, head.epoch) and await self._log.save(room, head, lost):
            log.warning("Redis had lost a room's newest %d entries, and they have been put back", len(lost))
        if claim.epoch is None:
            claim.epoch, claim.last = head.epoch, claim.last or await ledger.newest(self._log, room, head)

    async def _import(self) -> None:
        for wanted in list(self._to_import):
            self._to_import.discard(wanted)
            try:
                for room in [wanted] if wanted else [each async for each in old_rooms(self._log)]:
                    if await import_room(self._log, room):
                        await self._news.tell(room, Stirred())
            except StorageError:
                self._to_import.add(wanted)
                raise
        self._has_imported = True

    async def _deliver_one(self) -> bool:
        """False if the outbox is empty."""
        if not self._has_mail:
            return False
        self._has_mail = False
        if (first := await self._outbox.first()) is None:
            return False
        self._has_mail, (row, write) = True, first
        if claim := self._claims.get(write.room):
            await self._restore(write.room, claim)
        await ledger.record(self, write)
        await self._outbox.remove(row, write)
        return True

    async def _pass_on(self) -> None:
        """Partials and gaps follow the finals that came before them."""
        while self._gaps and not self._has_mail:
            await self._tell_in_passing(*self._gaps[0])
            self._gaps.popleft()
        while self._partials and not self._has_mail:
            room = next(iter(self._partials))
            await self._tell_in_passing(room, *self._partials.pop(room))

    async def _tell_in_passing(self, room: str, speaker: str, event: Partial | Gap) -> None:
        claim = self._claims.get(room)
        last = claim.last if claim else await ledger.newest(self, room, await self.head(room))
        news = placed_in_passing(last, speaker, event)
        await self._news.tell_others(room, news)
        self._listener(room, news)
