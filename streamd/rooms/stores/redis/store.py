"""The store of a daemon whose rooms are in Redis.

A final first goes to a local outbox, so a publisher does not depend on Redis. One courier task then moves
finals to Redis in order, and only after that tells the viewers.
"""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from streamd.errors import SettingsError, StorageError
from streamd.events import Final, Gap
from streamd.rooms import ledger
from streamd.rooms.captions import Caption, Entry, OpenCaption, Write, placed_in_passing
from streamd.rooms.pulse import Pulse
from streamd.rooms.stores.contract import Deleted, Displaced, News, OnNews, Stirred, Wanted, busy
from streamd.rooms.stores.redis.client import TIMEOUT_S, RedisSetupError
from streamd.rooms.stores.redis.log import RedisLog
from streamd.rooms.stores.redis.mended import MendedLog
from streamd.rooms.stores.redis.migration import migrate
from streamd.rooms.stores.redis.news import RedisNews
from streamd.rooms.stores.redis.outbox import Outbox
from streamd.rooms.stores.redis.witness import Witness

log = logging.getLogger(__name__)

_RENEW_S = 2
_RETRY_S = 0.5
_DELIVERY_S = 0.2  # A publisher waits this long for Redis to have a final, so that its next daemon finds it there.
_MAX_GAPS = 1_024


@dataclass
class _Claim:
    lease: str
    may_hold: bool
    last: Caption | None = None


class RedisStore(MendedLog):
    def __init__(self, url: str, outbox: Path, on_news: OnNews) -> None:
        redis, self._outbox, self._on_news = RedisLog(url), Outbox(outbox), on_news
        super().__init__(redis, Witness(redis, self._outbox.database), RedisNews(redis, self._hear))
        self._claims: dict[str, _Claim] = {}
        self._partials: dict[str, tuple[str, OpenCaption]] = {}
        self._pulses: dict[str, Pulse | None] = {}  # Redis has not had these yet.
        self._gaps: deque[tuple[str, str, Gap]] = deque(maxlen=_MAX_GAPS)
        self._to_check: set[str] = set()  # These rooms are looked at when there is nothing else to do.
        self._has_mail = True
        self._work, self._idle = asyncio.Event(), asyncio.Event()
        self._logged: set[str] = set()  # Each cause is logged once for as long as Redis is away.
        self._courier: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """A Redis that is away may come later. One that refuses us stops the start."""
        await self._witness.load()  # This also makes or migrates the outbox's file.
        for room in self._witness.rooms:
            await self._outbox.mark_loss(room)
        try:
            await self._renew()
            await self._news.check()
        except RedisSetupError as error:
            raise SettingsError(str(error)) from None
        except StorageError as error:
            await self._fail(error)
        self._courier = asyncio.create_task(self._carry())
        self._news.resubscribe()

    async def close(self) -> None:
        await self._caught_up(TIMEOUT_S)
        while self._courier and not self._courier.done():  # Python 3.11's `wait_for` can swallow a cancellation.
            self._courier.cancel()
            await asyncio.wait([self._courier], timeout=_RETRY_S)
        self._news.close()
        await self._witness.save()
        await self._outbox.close()

    async def claim(self, room: str, publisher: str, *, may_hold: bool = False) -> None:
        """While Redis is away there is no telling, and the publisher is let in."""
        claim = _Claim(f"{self._news.daemon} {publisher}", may_hold)
        if not self._fault:
            with suppress(StorageError):
                if await self._log.hold(room, claim.lease) != claim.lease:
                    raise busy()
                claim.last = await ledger.newest(self, room, await self.head(room))
                if publisher:
                    await self._news.tell(room, Stirred())
        await self._outbox.mark_loss(room)
        self._claims[room] = claim

    async def ask_for(self, room: str, publisher: str | None) -> bool:
        holder = await self._log.holder(room)
        if holder and publisher and holder.partition(" ")[2] != publisher:
            return False
        await self._news.tell_others(room, Wanted(publisher))
        return True

    async def release(self, room: str) -> None:
        await self._caught_up(TIMEOUT_S)  # The next publisher's words could otherwise pass ours.
        claim = self._claims.pop(room)
        self._partials.pop(room, None)
        if not self._fault:
            with suppress(StorageError):
                await self._log.hold(room, claim.lease, 0)
                await self._news.tell(room, Stirred())

    async def has_publisher(self, room: str) -> bool:
        return room in self._claims or await self._log.holder(room) is not None

    async def pulse(self, room: str) -> Pulse | None:
        if room in self._pulses or (self._fault and room in self._claims):
            return self._pulses.get(room)
        return await self._log.pulse(room)

    async def keep_pulse(self, room: str, pulse: Pulse | None) -> None:
        self._pulses[room] = pulse
        self._idle.clear()
        self._work.set()
        await self._caught_up(_DELIVERY_S)

    async def write(self, write: Write) -> None:
        if isinstance(write.event, Final):
            self._partials.pop(write.room, None)
        await self._outbox.add(write, may_hold=self._claims[write.room].may_hold, may_pass_lock=not self._fault)
        self._has_mail = True
        self._idle.clear()
        self._work.set()
        await self._caught_up(_DELIVERY_S)

    def trouble(self, room: str) -> str | None:
        return self._outbox.trouble(room) if self._fault else None

    def announce(self, room: str, publisher: str, event: OpenCaption | Gap) -> None:
        if isinstance(event, Gap):
            self._gaps.append((room, publisher, event))
        else:
            self._partials[room] = (publisher, event)
        self._work.set()

    async def delete(self, room: str) -> bool:
        await self._caught_up(TIMEOUT_S)
        found = await self._readable().delete(room)
        try:
            await self._outbox.forget(room)
        finally:
            await self._publish_key(room, Deleted())
        return found

    async def renew_key(self, room: str) -> None:
        await self.head(room)  # The room keeps its epoch, which Redis may have just lost.
        await self._log.renew_key(room)
        await self._publish_key(room, Stirred())

    async def _publish_key(self, room: str, news: News) -> None:
        await self.head(room)
        await self._witness.save()
        await self._outbox.tidy()
        await self._news.tell(room, news)

    def _hear(self, room: str | None, news: News) -> None:
        if room is None:
            self._to_check |= self._witness.rooms
        elif isinstance(news, Entry):
            self._witness.remember(room, news.caption)
            if not news.is_revision and (claim := self._claims.get(room)):
                claim.last = news.caption
        elif isinstance(news, Deleted | Stirred):
            self._to_check.add(room)
            if isinstance(news, Deleted):
                self._witness.forget(room)
        self._on_news(room, news)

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
                    await self._witness.save()
                    await self._outbox.tidy()
                    await self._renew()
                    renewed_s = time.monotonic()
                await self._deliver_pulses()
                if await self._deliver_one():
                    continue
                await self._pass_on()
                if self._to_check:
                    await self.head(self._to_check.pop())
            except Exception as error:  # Whatever it is, the courier must live to try again.
                await self._fail(error)
                await asyncio.sleep(_RETRY_S)
                continue
            if self._fault:
                await self._recover()
            if not self._has_mail and not self._pulses:
                self._idle.set()
            if self._to_check:
                continue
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
        self._news.resubscribe()
        self._fault = None
        self._logged.clear()
        log.info("Redis is back, and the rooms have caught up")

    async def _renew(self) -> None:
        """The lease on a name that no room can have shows whether Redis takes our writes, and has kept them."""
        await self._log.check_policy()
        own_name = f"\n{self._news.daemon}"
        may_have_lost = await self._log.holder(own_name) is None
        await self._log.hold(own_name, self._news.daemon)
        if not self._is_migrated:
            await migrate(self._log)
            self._is_migrated = True
        if may_have_lost or self._fault:
            await self._witness.share_keys()
            self._to_check |= self._witness.rooms | await self._log.traces()
        for room, claim in list(self._claims.items()):
            if self._claims.get(room) is not claim:
                continue
            if await self._log.hold(room, claim.lease) != claim.lease:
                self._on_news(room, Displaced())
            elif room not in self._claims:  # It was released while the lease was being renewed.
                await self._log.hold(room, claim.lease, 0)
            head = await self.head(room)
            claim.last = claim.last or await ledger.newest(self, room, head)

    async def _deliver_pulses(self) -> None:
        for room, pulse in list(self._pulses.items()):
            await self._log.keep_pulse(room, pulse)
            if self._pulses[room] is pulse:
                del self._pulses[room]

    async def _deliver_one(self) -> bool:
        """False if the outbox is empty."""
        if not self._has_mail:
            return False
        self._has_mail = False
        if (first := await self._outbox.first()) is None:
            return False
        self._has_mail, (row, write) = True, first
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

    async def _tell_in_passing(self, room: str, publisher: str, event: OpenCaption | Gap) -> None:
        claim = self._claims.get(room)
        last = claim.last if claim else await ledger.newest(self, room, await self.head(room))
        news = placed_in_passing(last, publisher, event)
        await self._news.tell_others(room, news)
        self._on_news(room, news)
