"""All the rooms of a daemon: who speaks in each, and who watches."""

import asyncio
import logging
import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from streamd.config import Settings
from streamd.errors import MovedOnError, RoomBusyError, SettingsError, StorageError, StreamdError, TakenOverError
from streamd.rooms.panel import MAX_MICROPHONES, MICROPHONES, Panel
from streamd.rooms.publisher import Publisher
from streamd.rooms.stores.contract import Displaced, Listing, News, OnNews, Stirred, Store, Wanted, busy, digest
from streamd.rooms.stores.sqlite.store import SqliteStore
from streamd.server.link import LinkLostError
from streamd.server.mailbox import part
from streamd.server.protocols.native.live import farewell
from streamd.server.rooms.audience import Audience
from streamd.server.rooms.viewer import Viewer, Wishes
from streamd.server.transport.websocket import WebSocketLink

log = logging.getLogger(__name__)

_CLOSING_S = 0.1  # The connection of a room's publisher may be closing just as the next publisher comes.
_HANDOVER_S = 10  # This is how long a publisher waits for the last words, or the lease, of one who is leaving.
_ASK_AGAIN_S = 0.2
_PARTING_S = 2
_SWEEP_S = 3_600


def _open_store(settings: Settings, on_news: OnNews) -> Store:
    place = settings.rooms.store
    if place.startswith(("redis://", "rediss://", "unix://")):
        from streamd.rooms.stores.redis.store import RedisStore

        return RedisStore(place, settings.data_dir / "outbox.db", on_news)
    if "://" in place:
        raise SettingsError("rooms.store must be the path of an SQLite file, or redis://HOST:PORT/DB")
    return SqliteStore(Path(place).expanduser() if place else settings.data_dir / "rooms.db", on_news)


class Hub:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.store = settings, _open_store(settings, self._hear)
        self._panels: dict[str, Panel] = {}
        self._doors: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # One comes or goes at a time.
        self._audiences: dict[str, Audience] = {}
        self._sweeper: asyncio.Task[None] | None = None

    @property
    def viewers(self) -> int:
        return sum(len(audience.viewers) for audience in self._audiences.values())

    def rivals(self, room: str, mic: str | None = None) -> list[Publisher]:
        """The publishers on this daemon that a new one, with this microphone's name or with none, would replace."""
        return self._panels[room].rivals(mic) if room in self._panels else []

    async def start(self) -> None:
        await self.store.start()
        if days := self._settings.rooms.retention_days:
            self._sweeper = asyncio.create_task(self._sweep(days * 86_400))

    async def close(self, fault: StreamdError) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        for panel in self._panels.values():
            await panel.close(interrupted=True)
        await self.store.close()
        for audience in self._audiences.values():
            audience.dismiss(audience.viewers, fault)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PARTING_S):
                while self._audiences:
                    await asyncio.sleep(0.02)

    def _hear(self, room: str | None, news: News) -> None:
        if room is None:
            for each in self._audiences.values():
                each.hear(news)
        elif isinstance(news, Wanted):
            self._make_way(room, news.publisher)
        elif isinstance(news, Displaced):
            for publisher in self.rivals(room):
                publisher.oust(RoomBusyError("a speaker on another daemon got this room while Redis was away"))
        else:
            if isinstance(news, Stirred) and room in self._panels:
                self._panels[room].stir()
            if audience := self._audiences.get(room):
                audience.hear(news)

    def _make_way(self, room: str, only: str | None, mic: str | None = None) -> None:
        """End the streams in the way: whoever's they are, or `only` an earlier stream of that publisher.

        Microphones all follow one of theirs to another daemon, but only once none of them is heard here.
        """
        for publisher in self.rivals(room, mic):
            if only is None:
                publisher.oust(TakenOverError("another speaker has taken this room over"))
            elif only == publisher.id or (only == MICROPHONES and publisher.mic and self._panels[room].is_silent):
                publisher.oust(MovedOnError("this talk has gone on in another stream; connect again"))

    async def speak(
        self,
        room: str,
        key: str | None = None,
        *,
        mic: str | None = None,
        takeover: bool = False,
        may_hold: bool = False,
    ) -> Publisher:
        """`key` is the same for every stream of one talk. Raises `RoomBusyError` or `StorageError`."""
        publisher_id = uuid.uuid4().hex if key is None else digest(key)
        deadline_s = time.monotonic() + _HANDOVER_S
        self._make_way(room, None if takeover else publisher_id, mic)
        await self._let_leave(room, mic)
        while True:
            try:
                return await self._seat(room, publisher_id, mic, may_hold)
            except RoomBusyError:
                if (
                    room in self._panels
                    or time.monotonic() > deadline_s
                    or not await self.store.ask_for(room, None if takeover else MICROPHONES if mic else publisher_id)
                ):
                    raise
            await asyncio.sleep(_ASK_AGAIN_S)

    async def _let_leave(self, room: str, mic: str | None = None) -> None:
        if earlier := self.rivals(room, mic):
            await asyncio.sleep(_CLOSING_S)
            if all(each.is_leaving for each in earlier):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_HANDOVER_S):
                        for each in earlier:
                            await each.left.wait()

    async def _seat(self, room: str, publisher_id: str, mic: str | None = None, may_hold: bool = False) -> Publisher:
        async with self._doors.setdefault(room, asyncio.Lock()):
            if rivals := self.rivals(room, mic):
                if mic and rivals[0].mic:
                    raise RoomBusyError("this room already has a microphone of that name; choose another name")
                raise busy()
            panel = self._panels.get(room) or await self._claim(
                room, MICROPHONES if mic else publisher_id, may_hold or bool(mic)
            )
            if len(panel.publishers) >= MAX_MICROPHONES:
                raise RoomBusyError(f"this room already has {MAX_MICROPHONES} microphones, which is the limit")
            panel.publishers.append(
                publisher := Publisher(panel, publisher_id, mic, may_hold, partial(self._unseat, panel))
            )
            return publisher

    async def _claim(self, room: str, holder: str, may_hold: bool) -> Panel:
        try:
            await self.store.claim(room, holder, may_hold=may_hold)
        except StorageError as error:
            log.error("a room cannot be written: %s", error)
            raise
        panel = Panel(self.store, room, self._settings.terms)
        try:
            await panel.open()
        except BaseException:
            await self.store.release(room)
            raise
        self._panels[room] = panel
        return panel

    async def _unseat(self, panel: Panel, publisher: Publisher) -> None:
        """The last publisher to leave decides whether the talk has ended."""
        async with self._doors.setdefault(panel.room, asyncio.Lock()):
            try:
                if panel.publishers == [publisher]:
                    try:
                        await panel.close(interrupted=publisher.is_interrupted)
                    finally:
                        await self.store.release(panel.room)
                else:
                    panel.end_sentence(publisher)
                    await panel.beat()
            finally:
                panel.publishers.remove(publisher)
                if not panel.publishers:
                    del self._panels[panel.room]

    async def delete(self, room: str) -> bool:
        await self._let_leave(room)
        holder = await self._seat(room, "")
        try:
            return await self.store.delete(room)
        finally:
            await holder.leave()

    async def key_salt(self, room: str) -> str:
        """What the room's key is made with. It is empty until the room is first deleted or given a new key."""
        return (await self.store.head(room)).salt

    async def renew_key(self, room: str) -> None:
        """Withdraw the room's key, and dismiss the viewers who came in by it."""
        await self.store.renew_key(room)

    async def rooms(self) -> list[Listing]:
        """Newest first. A room whose publisher is on this daemon is listed even before its first caption."""
        found = {
            room: Listing(each.joined_at, room, 0) for room in self._panels for each in self.rivals(room) if each.id
        }
        found |= {listing.name: listing for listing in await self.store.rooms()}
        return sorted(found.values(), reverse=True)

    async def _sweep(self, retention_s: float) -> None:
        while True:
            try:
                for listing in await self.store.rooms():
                    if listing.updated_at < time.time() - retention_s:
                        with suppress(RoomBusyError):
                            await self.delete(listing.name)
            except StorageError as error:
                log.warning("old rooms were not deleted: %s", error)
            await asyncio.sleep(max(1, min(_SWEEP_S, retention_s / 10)))

    async def watch(self, link: WebSocketLink, room: str, wishes: Wishes, *, salt: str | None = None) -> None:
        """A viewer who came in by a key has the `salt` of that key, and stays only while the room has it too."""
        if room not in self._audiences:
            self._audiences[room] = Audience(self.store, room, self._settings.model)
        audience, viewer = self._audiences[room], Viewer(link, wishes, salt)
        audience.viewers.add(viewer)

        async def show() -> StreamdError | None:
            with suppress(LinkLostError):
                return await audience.serve(viewer)
            return None

        showing, reading = asyncio.create_task(show()), asyncio.create_task(link.receive())
        try:
            await asyncio.wait([showing, reading], return_when=asyncio.FIRST_COMPLETED)
            reading.cancel()
            if showing.done() and (fault := showing.result()):
                await asyncio.wait([reading])
                await part(link, farewell(fault))
        finally:
            showing.cancel()
            audience.viewers.remove(viewer)
            if not audience.viewers:
                self._audiences.pop(room).close()
