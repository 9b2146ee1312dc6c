"""Listening sockets."""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

from starlette.types import ASGIApp

from streamd.errors import ServerError
from streamd.server.transport.exchange import HEAD_S, Exchange
from streamd.server.transport.pacing import Budget, Peer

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
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve_http(self, app: ASGIApp, port: int, tls: ssl.SSLContext | None) -> int:
        def answer(peer: Peer) -> None:
            self.opened(peer.transport)
            peer.lost.add_done_callback(lambda _: self.closed())
            self._tasks.add(task := asyncio.create_task(Exchange(peer).run(app)))
            task.add_done_callback(self._tasks.discard)

        return await self.serve(lambda: Peer(self.budget, answer), self._host, port, tls)

    async def serve(
        self, protocol: Callable[[], asyncio.Protocol], host: str, port: int, tls: ssl.SSLContext | None
    ) -> int:
        """Returns the port, which the system chooses if 0 was asked for."""
        loop = asyncio.get_running_loop()
        try:
            server = await loop.create_server(
                protocol, host, port, backlog=_BACKLOG, ssl=tls, ssl_handshake_timeout=HEAD_S if tls else None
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
