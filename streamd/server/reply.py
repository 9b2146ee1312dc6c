"""An answer that may take longer than a client will wait for its first byte.

Node's `fetch` gives up after 300 s with no headers, and again after 300 s with no part of the body, whatever timeout it
was given. So a slow answer begins early, as a 200, and is padded. A status cannot be taken back, so a later failure
leaves the body unfinished, which HTTP clients report as an error.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from streamd.server.transport.exchange import KEEP_ALIVE

QUIET_S = 270
_CHECKS_S = 5  # However long the request took to arrive, a fault that is found at once keeps its status.


@dataclass(frozen=True)
class Padding:
    """`filler` means nothing in the answer's format, as long as it follows the `opening` that every such answer has."""

    headers: Mapping[str, str]
    filler: bytes = b" "
    opening: bytes = b""


class Reply:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._loop = asyncio.get_running_loop()
        self._quiet_since_s = self._loop.time()
        self._padding = Padding({})
        self.has_begun = False

    @asynccontextmanager
    async def padded(self, padding: Padding, quiet_s: float | None = None) -> AsyncIterator[None]:
        """While this is open, the client is never left for `quiet_s` with nothing to read."""
        self._padding = padding
        padder = asyncio.create_task(self._pad(quiet_s or QUIET_S))
        try:
            yield
        finally:
            padder.cancel()

    async def begin(self) -> None:
        if not self.has_begun:
            self.has_begun = True
            # Node takes any end of a connection that was to be closed anyway for the end of the body.
            headers = Headers({**self._padding.headers, **KEEP_ALIVE}).raw
            await self._send({"type": "http.response.start", "status": HTTPStatus.OK, "headers": headers})
            await self.write(self._padding.opening)

    async def write(self, body: bytes) -> None:
        self._quiet_since_s = self._loop.time()
        await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def end(self, response: Response | None) -> None:
        """None ends an answer that has been written in full."""
        if response and not self.has_begun:
            await response(self._scope, self._receive, self._send)
        elif self.has_begun:
            body = bytes(response.body).removeprefix(self._padding.opening) if response else b""
            has_failed = response is not None and response.status_code != HTTPStatus.OK
            await self._send({"type": "http.response.body", "body": body, "more_body": has_failed})

    async def _pad(self, quiet_s: float) -> None:
        if self._scope["http_version"] == "1.0":
            return  # It has no chunks, so an unfinished body would look whole.
        await asyncio.sleep(min(_CHECKS_S, quiet_s))
        while True:
            if (left_s := self._quiet_since_s + quiet_s - self._loop.time()) > 0:
                await asyncio.sleep(left_s)
            elif self.has_begun:
                await self.write(self._padding.filler)
            else:
                await self.begin()
