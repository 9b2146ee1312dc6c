"""One stream's hold on a room."""

import asyncio
import uuid
from collections.abc import Callable, Iterable

from streamd.engine.cues import Notice
from streamd.events import Done, Final, Gap, Partial
from streamd.server.rooms.store import Store


class Speaker:
    def __init__(self, store: Store, room: str, forget: Callable[[], object]) -> None:
        self._store, self._room, self._forget, self._id = store, room, forget, uuid.uuid4().hex
        self._released = False
        self.is_leaving = False  # its client has gone, and only its last words remain
        self.left = asyncio.Event()

    async def publish(self, notices: Iterable[Notice]) -> None:
        for event in notices:
            if isinstance(event, Final):
                await self._store.append(self._room, self._id, event)
            elif isinstance(event, Partial | Gap):
                self.announce(event)
            elif isinstance(event, Done):
                await self.leave()  # so that a client which hears `done` finds the room whole and free

    def announce(self, event: Partial | Gap) -> None:
        self._store.announce(self._room, self._id, event)

    async def leave(self) -> None:
        if not self._released:
            self._released = self.is_leaving = True
            try:
                await self._store.release(self._room)
            finally:
                self._forget()
                self.left.set()
