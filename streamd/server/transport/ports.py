"""Listening sockets. uvicorn speaks HTTP on them, within the limits that are set here."""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, cast

import h11
from starlette.types import ASGIApp, Message
from uvicorn import Config
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState
from websockets import Headers, Request, Response

from streamd.errors import ServerError
from streamd.server.transport.pacing import Budget, Inlet
from streamd.server.transport.websocket import SILENT, WebSocketLink

MAX_HEAD_BYTES = 512 << 10  # It holds the longest list of terms in Chinese, percent-encoded.
_MAX_HEAD_LINES = 130
_HEAD_S = 10
_LINGER_S = 30  # A client whose upload was refused may go on sending for this long before it reads the answer.
_LINE_UNITS = 2  # The work of a header or of a chunk's frame, in the units of pacing.py.
_ESCAPES_PER_UNIT = 8
_BACKLOG = 1_024
_UNREACHABLE_MS = 300_000
_UNSENT_BYTES = 16_384  # The kernel would otherwise queue minutes of stale partials for a slow reader.


class Ports:
    """All the daemon's ports, and what their connections share."""

    def __init__(self, host: str) -> None:
        self.connections = 0
        self.budget = Budget()
        self._host = host
        self._servers: list[asyncio.Server] = []

    async def serve_http(self, app: ASGIApp, port: int, tls: ssl.SSLContext | None) -> int:
        config = Config(
            app,
            http="h11",
            ws=WebSocketLink,
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_LINGER_S,
            h11_max_incomplete_event_size=MAX_HEAD_BYTES,
        )
        state = ServerState()
        return await self.serve(lambda: _Connection(config, state, self), self._host, port, tls)

    async def serve(
        self, protocol: Callable[[], asyncio.Protocol], host: str, port: int, tls: ssl.SSLContext | None
    ) -> int:
        """Returns the port, which the system chooses if 0 was asked for."""
        loop = asyncio.get_running_loop()
        try:
            server = await loop.create_server(
                protocol, host, port, backlog=_BACKLOG, ssl=tls, ssl_handshake_timeout=_HEAD_S if tls else None
            )
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            reason = os.strerror(number) if number > 0 else error
            raise ServerError(f"cannot listen on {host}:{port} ({reason}); try another host or port") from error
        self._servers.append(server)
        return int(server.sockets[0].getsockname()[1])

    def opened(self, transport: asyncio.BaseTransport) -> None:
        self.connections += 1
        for option, value in (("TCP_USER_TIMEOUT", _UNREACHABLE_MS), ("TCP_NOTSENT_LOWAT", _UNSENT_BYTES)):
            with suppress(OSError, AttributeError):
                transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def closed(self) -> None:
        self.connections -= 1

    def close(self) -> None:
        """Stop accepting. Open connections go on."""
        for server in self._servers:
            server.close()


class _Connection(H11Protocol):
    """One connection, which carries one request."""

    def __init__(self, config: Config, state: ServerState, ports: Ports) -> None:
        super().__init__(config, state, {})
        self.logger, self._ports = SILENT, ports
        self._head_lines = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._ports.opened(transport)
        self._inlet = Inlet(transport, self._ports.budget, self._parse)
        self.flow = FlowControl(cast(asyncio.Transport, self._inlet))
        self._timer = self.loop.call_later(_HEAD_S, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self._timer.cancel()
        self._ports.closed()

    def data_received(self, data: bytes) -> None:
        self._inlet.received(data)

    def _parse(self, data: bytes) -> float:
        if self.transport.is_closing():
            return 0
        in_head, lines = self.conn.their_state is h11.IDLE, data.count(b"\r\n")
        super().data_received(data)
        if not in_head:
            return lines * _LINE_UNITS
        self._head_lines += data.count(b"\n")
        if self.conn.their_state is h11.IDLE and self._head_lines > _MAX_HEAD_LINES:
            self._reject(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "the request has too many headers")
        return lines * _LINE_UNITS + data.count(b"%") / _ESCAPES_PER_UNIT

    def handle_events(self) -> None:
        earlier = self.cycle
        super().handle_events()
        if self.cycle is not earlier:
            self._timer.cancel()
            self._head_lines = 0
        if self.cycle and not self.cycle.response_started:
            # Closing with a body unread would reset the connection, and the client might never see the answer.
            self.cycle.keep_alive = self.conn.their_state is h11.SEND_BODY

    def on_response_complete(self) -> None:
        if not self.transport.is_closing():
            self._timer = self.loop.call_later(_LINGER_S, self.transport.close)
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        if len(self.conn.trailing_data[0]) > MAX_HEAD_BYTES:
            self._reject(HTTPStatus.REQUEST_URI_TOO_LONG, f"a request's head may have {MAX_HEAD_BYTES} bytes")
        else:
            self._reject(HTTPStatus.BAD_REQUEST, "this is not a valid HTTP request")

    def _reject(self, status: HTTPStatus, message: str) -> None:
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE) and not self.transport.is_closing():
            body = f"{message}\n".encode()
            headers = {"Connection": "close", "Content-Type": "text/plain", "Content-Length": str(len(body))}
            self.transport.write(Response(status, status.phrase, Headers(headers), body).serialize())
        self.transport.close()

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        try:
            headers = Headers((name.decode(), value.decode("latin-1")) for name, value in self.headers)
        except ValueError:
            self.send_400_response("")
            return
        if event.method != b"GET":
            self._reject(HTTPStatus.BAD_REQUEST, "a WebSocket is opened with GET")
            return
        self._timer.cancel()
        self.connections.discard(self)
        link = WebSocketLink(self.transport, self._inlet, Request("/", headers), self._ports.closed)
        self.transport.set_protocol(link)
        self._inlet.parse = link.parse
        self._inlet.put_back(self.conn.trailing_data[0])
        scope = {**self.scope, "type": "websocket", "state": {"link": link}}
        task = self.loop.create_task(_run(self.app, scope, link))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)


async def _run(app: ASGIApp, scope: dict[str, Any], link: WebSocketLink) -> None:
    async def receive() -> Message:
        return {"type": "websocket.connect"}

    try:
        await app(scope, receive, link.deny)
    finally:
        link.hang_up()
