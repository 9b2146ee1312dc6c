"""All the rooms of a daemon: who speaks in each, and who watches."""

import asyncio
import logging
import time
import uuid
from contextlib import suppress
from pathlib import Path

from streamd.config import Settings
from streamd.errors import MovedOnError, RoomBusyError, SettingsError, StorageError, StreamdError, TakenOverError
from streamd.rooms.publisher import Publisher
from streamd.rooms.stores.contract import Displaced, Listing, News, OnNews, Store, Wanted, busy, digest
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
        self._publishers: dict[str, Publisher] = {}
        self._audiences: dict[str, Audience] = {}
        self._sweeper: asyncio.Task[None] | None = None

    @property
    def viewers(self) -> int:
        return sum(len(audience.viewers) for audience in self._audiences.values())

    def has_publisher_here(self, room: str) -> bool:
        return room in self._publishers

    async def start(self) -> None:
        await self.store.start()
        if days := self._settings.rooms.retention_days:
            self._sweeper = asyncio.create_task(self._sweep(days * 86_400))

    async def close(self, fault: StreamdError) -> None:
        if self._sweeper:
            self._sweeper.cancel()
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
            if publisher := self._publishers.get(room):
                publisher.oust(RoomBusyError("a speaker on another daemon got this room while Redis was away"))
        elif audience := self._audiences.get(room):
            audience.hear(news)

    def _make_way(self, room: str, only: str | None) -> None:
        """End the room's stream: whoever's it is, or `only` if it is an earlier stream of that publisher."""
        if publisher := self._publishers.get(room):
            if only is None:
                publisher.oust(TakenOverError("another speaker has taken this room over"))
            elif only == publisher.id:
                publisher.oust(MovedOnError("this talk has gone on in another stream; connect again"))

    async def speak(
        self, room: str, key: str | None = None, *, takeover: bool = False, may_hold: bool = False
    ) -> Publisher:
        """`key` is the same for every stream of one talk. Raises `RoomBusyError` or `StorageError`."""
        publisher_id = uuid.uuid4().hex if key is None else digest(key)
        only, deadline_s = None if takeover else publisher_id, time.monotonic() + _HANDOVER_S
        self._make_way(room, only)
        await self._let_leave(room)
        while True:
            try:
                return await self._claim(room, publisher_id, may_hold)
            except RoomBusyError:
                if (
                    room in self._publishers
                    or time.monotonic() > deadline_s
                    or not await self.store.ask_for(room, only)
                ):
                    raise
            await asyncio.sleep(_ASK_AGAIN_S)

    async def _let_leave(self, room: str) -> None:
        if earlier := self._publishers.get(room):
            await asyncio.sleep(_CLOSING_S)
            if earlier.is_leaving:
                with suppress(TimeoutError):
                    await asyncio.wait_for(earlier.left.wait(), _HANDOVER_S)

    async def _claim(self, room: str, publisher_id: str, may_hold: bool = False) -> Publisher:
        if room in self._publishers:
            raise busy()
        self._publishers[room] = publisher = Publisher(
            self.store, room, publisher_id, lambda: self._publishers.pop(room)
        )
        try:
            await self.store.claim(room, publisher_id, may_hold=may_hold)
        except BaseException as error:
            del self._publishers[room]
            if isinstance(error, StorageError):
                log.error("a room cannot be written: %s", error)
            raise
        return publisher

    async def delete(self, room: str) -> bool:
        await self._let_leave(room)
        holder = await self._claim(room, "")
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
        found = {room: Listing(each.joined_at, room, 0) for room, each in self._publishers.items() if each.id}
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
