"""Admits uploads, and gives each its turn in the engine."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request

from streamd.engine.stream.options import StreamOptions
from streamd.errors import CapacityError, SettingsError
from streamd.server.conversation import Conversation
from streamd.server.service import Service
from streamd.server.uploads.audio import UploadedAudio
from streamd.server.uploads.gathering import Gathering, Tell, UploadLink
from streamd.server.uploads.spool import check_length

Result = TypeVar("Result")

MAX_UPLOADS = 64  # This counts those that are arriving, waiting and being decoded.
_LEAST_TURNS, _MOST_TURNS = 4, 32
_RETRY_S = 0.25


class Uploads:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.count = 0
        self._turns: asyncio.Semaphore | None = None
        service.metrics.uploads.set_function(lambda: self.count)

    async def offered_model(self) -> str:
        return (await self._service.engine()).best_model_name

    @contextmanager
    def admitted(self, request: Request) -> Iterator[None]:
        """Refuses before any of the body is read."""
        check_length(request)
        if self.count >= MAX_UPLOADS:
            raise CapacityError(f"too many uploads: {MAX_UPLOADS} are waiting or being decoded; try again soon")
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1

    @asynccontextmanager
    async def prepared(self, audio: UploadedAudio, options: StreamOptions) -> AsyncIterator[Gathering]:
        """Raises whatever can be known to be wrong before the upload waits for its turn."""
        try:
            await audio.open()
            gathering, limit = Gathering(audio, options), self._service.settings.max_streams
            if limit and audio.channels > limit:
                raise SettingsError(f"multichannel needs {audio.channels} streams, and max_streams is {limit}")
            with suppress(CapacityError):
                (await self._service.engine()).check(gathering.options)
            await (await self._service.engine()).prepare(gathering.options)
            yield gathering
        finally:
            await audio.aclose()

    async def run(self, request: Request, gathering: Gathering, tell: Tell | None = None) -> None:
        """Fills `gathering.finals`. The work stops if the client goes away."""
        await _while_connected(request, self._run(gathering, tell))
        if gathering.fault:
            raise gathering.fault

    async def drain(self, limit_s: float) -> None:
        """Give the uploads that a shutdown has ended the time to be answered."""
        with suppress(TimeoutError):
            async with asyncio.timeout(limit_s):
                while self.count:
                    await asyncio.sleep(_RETRY_S)

    async def _run(self, gathering: Gathering, tell: Tell | None) -> None:
        if self._turns is None:
            capacity = (await self._service.engine()).capacity
            # Half of the streams are left for live speech. Where admission goes by load, uploads yield to it anyway.
            least = 1 if self._service.settings.max_streams else _LEAST_TURNS
            self._turns = self._turns or asyncio.Semaphore(min(max(capacity // 2, least), _MOST_TURNS))
        async with self._turns:
            conversation = await self._open(gathering)
            await conversation.attach(UploadLink(gathering.audio, conversation.finish, tell))

    async def _open(self, gathering: Gathering) -> Conversation:
        while True:
            with suppress(CapacityError):
                return await self._service.open(gathering)
            await asyncio.sleep(_RETRY_S)


async def _while_connected(request: Request, work: Coroutine[Any, Any, Result]) -> Result:
    """The request's body must have been read."""

    async def disconnection() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, leaving = asyncio.create_task(work), asyncio.create_task(disconnection())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        leaving.cancel()
        await asyncio.wait([working, leaving])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()
