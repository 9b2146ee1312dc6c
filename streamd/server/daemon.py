"""Listens, routes requests, admits streams, and shuts down without losing a word."""

import asyncio
import logging
import os
import socket
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from websockets import Request, Response
from websockets.asyncio.server import Server, ServerConnection, serve

from streamd.config import Settings
from streamd.engine.dispatcher import Dispatcher
from streamd.engine.loading import load
from streamd.engine.threads import in_background
from streamd.errors import ServerError, ShutdownError, StreamdError
from streamd.server.access import Access, Refusal, tls_context
from streamd.server.conversation import Conversation, report
from streamd.server.metrics import Metrics
from streamd.server.protocol import MAX_FRAME_BYTES, parse_query

log = logging.getLogger(__name__)

STREAM_PATH = "/v1/stream"
_MAX_QUEUED_FRAMES = 4
_DRAIN_S = 20  # inside the 30 s that service managers allow
_UNREACHABLE_MS = 300_000

# The library's own messages quote request lines, and those may hold a token.
_silent = logging.Logger("websockets", logging.CRITICAL + 1)


class Daemon:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._access, self._tls = Access(settings), tls_context(settings)
        self._metrics = Metrics()
        self._dispatcher: Dispatcher | None = None
        self._connections = 0
        self._conversations: set[Conversation] = set()
        self._started = asyncio.Event()  # the model is warm, or never will be
        self._stop = asyncio.Event()
        self.port = settings.port
        self._metrics.connections.set_function(lambda: self._connections)
        self._metrics.streams.set_function(lambda: self._dispatcher.streams if self._dispatcher else 0)

    def stop(self) -> None:
        self._stop.set()

    async def run(self) -> None:
        """Serve until `stop`. Raises if the model cannot be loaded or a worker is lost."""
        server = await self._listen()
        stopped: asyncio.Future[Any] = asyncio.ensure_future(self._stop.wait())
        try:
            loading = in_background(lambda: load(self._settings))
            await asyncio.wait([loading, stopped], return_when=asyncio.FIRST_COMPLETED)
            if not loading.done():
                return
            self._dispatcher = dispatcher = Dispatcher(loading.result(), self._settings, self._metrics)
            self._metrics.capacity.set(dispatcher.loaded.slots)
            if dispatcher.loaded.runtime.on_gpu:
                self._metrics.watch_gpu()
            self._started.set()
            host = f"[{self._settings.host}]" if ":" in self._settings.host else self._settings.host
            url = f"{'wss' if self._tls else 'ws'}://{host}:{self.port}{STREAM_PATH}"
            log.info("ready at %s", url, extra={"fields": {"max_streams": dispatcher.loaded.slots}})
            await asyncio.wait([dispatcher.failure, stopped], return_when=asyncio.FIRST_COMPLETED)
            if dispatcher.failure.done():
                raise dispatcher.failure.result()
        finally:
            self._stop.set()
            self._started.set()
            await self._drain(server)

    async def _listen(self) -> Server:
        daemon, settings = self, self._settings

        class Counted(ServerConnection):
            def connection_made(self, transport: asyncio.BaseTransport) -> None:
                super().connection_made(transport)
                daemon._connections += 1
                if hasattr(socket, "TCP_USER_TIMEOUT"):
                    with suppress(OSError):
                        peer = transport.get_extra_info("socket")
                        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREACHABLE_MS)

            def connection_lost(self, exc: Exception | None) -> None:
                daemon._connections -= 1
                super().connection_lost(exc)

        try:
            server = await serve(
                self._converse,
                settings.host,
                settings.port,
                ssl=self._tls,
                process_request=self._route,
                create_connection=Counted,
                compression=None,
                max_size=MAX_FRAME_BYTES,
                max_queue=_MAX_QUEUED_FRAMES,
                ping_timeout=None,  # a pong waits behind any audio that we have paused reading
                close_timeout=2,
                server_header=None,
                logger=_silent,
                backlog=1024,
            )
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            reason = os.strerror(number) if number > 0 else error
            raise ServerError(
                f"cannot listen on {settings.host}:{settings.port} ({reason}); try another --host or --port"
            ) from error
        self.port = next(iter(server.sockets)).getsockname()[1]
        return server

    async def _drain(self, server: Server) -> None:
        server.close(close_connections=False)
        fault = ShutdownError("the daemon is shutting down; connect again")
        try:
            async with asyncio.timeout(_DRAIN_S):
                await asyncio.gather(*(conversation.finish(fault) for conversation in self._conversations))
                while self._conversations:
                    await asyncio.sleep(0.02)
        except TimeoutError:
            log.warning("%d streams did not finish within %d s", len(self._conversations), _DRAIN_S)
        if self._dispatcher:
            await self._dispatcher.close()

    def _route(self, connection: ServerConnection, request: Request) -> Response | None:
        path, _, query = request.path.partition("?")
        refusal = self._access.check(request.headers, query, needs_token=path not in ("/healthz", "/readyz"))
        if refusal is None and path == STREAM_PATH and self._connections > self._settings.max_connections:
            message = f"over {self._settings.max_connections} connections are open; try again soon"
            refusal = Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "connections", message)
        if refusal:
            self._metrics.refusals.labels(refusal.reason).inc()
            return _respond(connection, refusal.status, refusal.message)
        if path == STREAM_PATH:
            return None
        if path == "/metrics":
            return _respond(connection, HTTPStatus.OK, self._metrics.render())
        if path == "/healthz" or (path == "/readyz" and self._started.is_set() and not self._stop.is_set()):
            return _respond(connection, HTTPStatus.OK, "ok")
        if path == "/readyz":
            return _respond(
                connection, HTTPStatus.SERVICE_UNAVAILABLE, "stopping" if self._stop.is_set() else "loading"
            )
        return _respond(connection, HTTPStatus.NOT_FOUND, f"not found; audio goes to the WebSocket at {STREAM_PATH}")

    async def _converse(self, connection: ServerConnection) -> None:
        assert connection.request
        try:
            asked = parse_query(connection.request.path.partition("?")[2])
            await self._started.wait()
            if self._stop.is_set() or self._dispatcher is None:
                raise ShutdownError("the daemon is shutting down; connect again")
            stream = self._dispatcher.open(
                asked.audio_format, language=asked.language, prompt=asked.prompt, endpointing=asked.endpointing
            )
        except StreamdError as error:
            self._metrics.refusals.labels(error.code).inc()
            log.info("stream refused", extra={"fields": {"reason": error.code}})
            await report(connection, error)
            return
        conversation, opened_s, outcome = Conversation(connection, stream), time.monotonic(), "internal"
        self._conversations.add(conversation)
        try:
            outcome = await conversation.run(self._dispatcher.loaded.model.name)
        except Exception:
            log.exception("stream %s failed", stream.id)
            raise
        finally:
            self._conversations.remove(conversation)
            self._metrics.ended.labels(outcome).inc()
            fields = {"stream": stream.id, "outcome": outcome, "seconds": round(time.monotonic() - opened_s, 1)}
            log.info("stream ended", extra={"fields": fields})


def _respond(connection: ServerConnection, status: HTTPStatus, text: str) -> Response:
    response = connection.respond(status, text.rstrip("\n") + "\n")
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        response.headers["Retry-After"] = "5"
    if status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
