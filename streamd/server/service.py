"""Admits streams of every protocol, and sees them to their end."""

import asyncio
import logging
import time
from contextlib import nullcontext
from weakref import WeakValueDictionary

from streamd.config import Settings
from streamd.engine.driver import Driver
from streamd.errors import CapacityError, ResumeError, RoomBusyError, ShutdownError, StreamdError
from streamd.server.adapter import Adapter
from streamd.server.conversation import RESUME_S, Conversation
from streamd.server.link import Link
from streamd.server.mailbox import part
from streamd.server.metrics import Metrics
from streamd.server.protocols.native import live as native
from streamd.server.protocols.native.request import StreamRequest, parse_query
from streamd.server.rooms.hub import Hub
from streamd.server.transport.websocket import WebSocketLink

log = logging.getLogger(__name__)


def _shutting_down() -> ShutdownError:
    return ShutdownError("the daemon is shutting down; connect again")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.metrics, self.rooms = settings, Metrics(), Hub(settings)
        self.driver: Driver | None = None
        self.started = asyncio.Event()  # It is set once the model is warm, or never will be.
        self.stopping = asyncio.Event()
        self._running: dict[Conversation, asyncio.Task[None]] = {}
        self._resumable: dict[str, Conversation] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.metrics.streams.set_function(lambda: self.driver.streams if self.driver else 0)
        self.metrics.viewers.set_function(lambda: self.rooms.viewers)

    async def engine(self) -> Driver:
        await self.started.wait()
        if self.stopping.is_set() or self.driver is None:
            raise _shutting_down()
        return self.driver

    def refused(self, reason: str) -> None:
        self.metrics.refusals.labels(reason).inc()
        log.info("refused", extra={"fields": {"reason": reason}})

    async def serve_native(self, link: WebSocketLink, query: str) -> None:
        try:
            asked = parse_query(query)
            # Connections with one key take turns, so that only the first of them opens a stream.
            turn = self._turns.setdefault(asked.resume, asyncio.Lock()) if asked.resume else nullcontext()
            async with turn:
                await self.started.wait()
                if asked.kept is not None and not link.is_open:
                    return  # The client has given this connection up, and will send everything again on its next.
                conversation = self._resumed(asked) or await self._open_native(asked)
        except StreamdError as error:
            self.refused(error.code)
            await part(link, native.farewell(error))
        else:
            await conversation.attach(link)

    def _resumed(self, asked: StreamRequest) -> Conversation | None:
        """The stream that the client comes back to, if it is still here and can go on."""
        conversation = self._resumable.get(asked.resume or "")
        if conversation and conversation.is_resumable:
            assert isinstance(conversation.adapter, native.Native)
            if conversation.adapter.resume_from(asked.segment or 0, asked.kept, asked.turn):
                return conversation
            # The client no longer has all of this stream's audio, so the open segment gets its final here.
            conversation.oust(RoomBusyError("this talk has gone on in another stream; connect again"))
        if asked.segment is not None and asked.kept is None:
            raise ResumeError(f"the stream is unknown here, or was left for over {RESUME_S} s; open a new one")
        return None

    async def _open_native(self, asked: StreamRequest) -> Conversation:
        replaces = asked.takeover and asked.room is not None and bool(self.rooms.rivals(asked.room, asked.mic))
        adapter, publisher = native.Native(asked, replaces=replaces), None
        await (await self.engine()).prepare(adapter.options)
        (await self.engine()).check(adapter.options)  # A stream that cannot open must not take a room from anyone.
        if asked.room is not None:
            # Only a client that sends `kept` counts from the start of its talk, so only its key stands for the talk.
            key = None if asked.kept is None else asked.resume
            publisher = await self.rooms.speak(
                asked.room, key, mic=asked.mic, takeover=asked.takeover, may_hold=asked.status
            )
        try:
            if publisher:
                await adapter.join(publisher)
            adapter.open(await self.engine())
        except Exception:
            if publisher:
                await publisher.leave()
            raise
        report = adapter.status if asked.status else None
        conversation = Conversation(adapter, publisher, resumable=asked.resume is not None, report=report)
        return self._start(conversation, asked.resume)

    async def serve(self, link: Link, adapter: Adapter) -> None:
        try:
            conversation = await self.open(adapter)
        except StreamdError as error:
            self.refused(error.code)
            await part(link, adapter.farewell(error))
        else:
            await conversation.attach(link)

    async def open(self, adapter: Adapter) -> Conversation:
        """Admit a stream. The caller must then `attach` a link to it."""
        await (await self.engine()).prepare(adapter.options)
        adapter.open(await self.engine())
        return self._start(Conversation(adapter), None)

    def _start(self, conversation: Conversation, key: str | None) -> Conversation:
        self._running[conversation] = asyncio.create_task(self._run(conversation, key))
        if key is not None:
            self._resumable[key] = conversation
        return conversation

    async def _run(self, conversation: Conversation, key: str | None) -> None:
        opened_s, outcome, stream = time.monotonic(), "internal", conversation.adapter.handle.id
        try:
            outcome = await conversation.run()
        finally:
            del self._running[conversation]
            if key is not None and self._resumable.get(key) is conversation:
                del self._resumable[key]
            self.metrics.ended.labels(outcome).inc()
            if outcome == CapacityError.code:
                self.refused(outcome)
            fields = {"stream": stream, "outcome": outcome, "seconds": round(time.monotonic() - opened_s, 1)}
            log.info("stream ended", extra={"fields": fields})

    def stop(self) -> None:
        """Admit no more streams, and have the open ones finish."""
        self.stopping.set()
        self.started.set()
        for conversation in self._running:
            conversation.shut_down(_shutting_down())

    async def drain(self, limit_s: float) -> None:
        """After `stop`. Every stream gets its last words, then every viewer does."""
        if self._running and (late := (await asyncio.wait(self._running.values(), timeout=limit_s))[1]):
            log.warning("%d streams did not finish within %d s", len(late), limit_s)
        await self.rooms.close(_shutting_down())
        if self.driver:
            await self.driver.close()
