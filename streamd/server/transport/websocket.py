"""A WebSocket as a link. `websockets` does the handshake, frames, fragments, pings and closing.

What is added here keeps one client from costing the others. `scripts/benchmarks/check_isolation.py` measures that.
"""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from typing import Any, cast

from websockets import CloseCode, ConnectionClosed, Headers, Request, State
from websockets.asyncio import server
from websockets.asyncio.connection import Connection
from websockets.frames import Frame, Opcode
from websockets.protocol import SEND_EOF, Protocol, Side
from websockets.server import ServerProtocol

from streamd.server.access import select_subprotocol
from streamd.server.link import LinkLostError
from streamd.server.protocols.native.request import MAX_FRAME_BYTES
from streamd.server.transport.pacing import Peer

RawHeaders = Sequence[tuple[bytes, bytes]]

# The library limits its queue only by frames, and each of those may have 16 MiB.
_MAX_QUEUED_FRAMES, _MAX_QUEUED_BYTES = 64, 1 << 18
_MAX_IGNORED_BYTES = 4_096
_MAX_REASON_BYTES = 123
_MESSAGE_UNITS = 7  # The work of acting on a message, in the units of pacing.py.
_TEXT_BYTES_PER_UNIT = 256
_PING_S = 20  # No answer is required, because a pong waits behind any audio that we have paused reading.
_CLOSE_S = 2
_BEHIND_BYTES = 65_536
_PONG_HEAD = b"\x8a"
_DATA = (Opcode.BINARY, Opcode.TEXT, Opcode.CONT)
_DELIBERATE = (CloseCode.NORMAL_CLOSURE, CloseCode.GOING_AWAY, CloseCode.NO_STATUS_RCVD)

# The library's own messages quote headers, and those may hold a token.
_SILENT = logging.Logger("silent", logging.CRITICAL + 1)


def is_upgrade(headers: RawHeaders) -> bool:
    found = {name: value.lower() for name, value in headers}
    options = [each.strip() for each in found.get(b"connection", b"").split(b",")]
    return found.get(b"upgrade") == b"websocket" and b"upgrade" in options


def broadcast(links: Iterable["WebSocketLink"], text: str) -> None:
    """Write to each open link without waiting. The caller must leave out those that are behind."""
    server.broadcast((link.connection for link in links if link.is_open), text)


def _is_whole_audio(frame: Frame) -> bool:
    """An empty frame is no audio, because in Deepgram's protocol it ends the stream."""
    return frame.opcode is Opcode.BINARY and frame.fin and bool(frame.data)


class _Metered(Protocol):
    """The library's parser, with a count of the work and the memory that its frames cost."""

    def __init__(self, peer: Peer, *, ignoring: bool) -> None:
        super().__init__(Side.SERVER, max_size=_MAX_IGNORED_BYTES if ignoring else MAX_FRAME_BYTES, logger=_SILENT)
        self._peer, self.ignoring = peer, ignoring
        self.units = 0.0
        self.queued_messages = self.queued_frames = self.queued_bytes = 0
        self.client_code: int | None = None  # The library tells it only once the connection has closed.
        self.has_ended = False  # Nothing more will be parsed or sent.
        self._owed_pong = b""
        self._paying: asyncio.Task[None] | None = None

    def events_received(self) -> list[Frame]:  # type: ignore[override]
        kept: list[Frame] = []
        for frame in cast(list[Frame], super().events_received()):
            self.units += 1
            if frame.opcode is Opcode.CLOSE:
                self.client_code = int.from_bytes(frame.data[:2]) or CloseCode.NO_STATUS_RCVD
            if frame.opcode not in _DATA:
                kept.append(frame)
            elif not self.ignoring:
                self._queue(frame, kept)
        return kept

    def _queue(self, frame: Frame, kept: list[Frame]) -> None:
        self.queued_bytes += len(frame.data)
        # Audio that came together goes on as one message, or a recording in tiny frames would be paced to a crawl.
        if kept and _is_whole_audio(kept[-1]) and _is_whole_audio(frame):
            kept[-1] = Frame(Opcode.BINARY, b"".join((kept[-1].data, frame.data)))
            return
        kept.append(frame)
        self.queued_frames += 1
        self.queued_messages += frame.fin
        self.units += _MESSAGE_UNITS * frame.fin

    def data_to_send(self) -> list[bytes]:
        writes = super().data_to_send()
        self.has_ended |= SEND_EOF in writes
        if not writes or not self._peer.is_connected:
            return []
        # The library queues pongs without bound. RFC 6455, section 5.5.3, allows answering only the latest ping.
        pongs = [each for each in writes if each.startswith(_PONG_HEAD)]
        if pongs and (self._paying or self._peer.transport.get_write_buffer_size() > _BEHIND_BYTES):
            self._owed_pong, self._paying = pongs[-1], self._paying or asyncio.create_task(self._pay_pong())
            writes = [each for each in writes if not each.startswith(_PONG_HEAD)]
        return [b"".join(writes)] if writes and not self.has_ended else writes

    async def _pay_pong(self) -> None:
        await self._peer.drain()
        self._paying = None
        if self.state is State.OPEN:
            self._peer.write(self._owed_pong)


class WebSocketLink:
    """Made when a request asks for an upgrade. A route then calls `accept`, or answers with an HTTP response."""

    def __init__(self, peer: Peer, headers: RawHeaders, early: bytes) -> None:
        """`early` is what arrived behind the request's head."""
        self._peer, self.transport, self._early = peer, peer.transport, early
        self._request = Request("/", Headers((name.decode(), value.decode("latin-1")) for name, value in headers))
        self.is_answered = False
        self._wire = _Metered(peer, ignoring=True)
        self._wanted = asyncio.Event()  # It is set while reading must go on, however much is queued.
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def is_open(self) -> bool:
        return bool(self._tasks) and self._wire.state is State.OPEN and self._peer.is_connected

    @property
    def closed_by_client(self) -> bool:
        return self._wire.client_code in _DELIBERATE

    @property
    def unsent_bytes(self) -> int:
        return self.transport.get_write_buffer_size() if self._peer.is_connected else 0

    def accept(self, *, ignore_input: bool = False) -> None:
        """Complete the handshake. Raises `LinkLostError` if the request was no valid handshake.

        With `ignore_input`, which is for a client that has nothing to send, `receive` only waits for the link to end.
        """
        handshake, self.is_answered = ServerProtocol(select_subprotocol=select_subprotocol, logger=_SILENT), True
        handshake.send_response(response := handshake.accept(self._request))
        self._peer.write(b"".join(handshake.data_to_send()))
        if response.status_code != HTTPStatus.SWITCHING_PROTOCOLS or not self._peer.is_connected:
            raise LinkLostError
        self._wire = _Metered(self._peer, ignoring=ignore_input)
        self.connection = Connection(self._wire, close_timeout=_CLOSE_S, max_queue=None, write_limit=_BEHIND_BYTES)
        self.connection.connection_made(self.transport)
        self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._keep_alive())]

    def release(self) -> None:
        """The route has finished with the link."""
        for task in self._tasks:
            task.cancel()

    async def receive(self) -> bytes | str | None:
        wire = self._wire
        if not wire.queued_messages:
            wire.queued_frames = wire.queued_bytes = 0
            self._wanted.set()
        try:
            message = await self.connection.recv()
        except ConnectionClosed:
            return None
        wire.queued_messages -= 1
        if isinstance(message, str):
            wire.units += len(message) / _TEXT_BYTES_PER_UNIT
        return message

    async def send(self, text: str) -> None:
        if not self.is_open:
            raise LinkLostError
        broadcast([self], text)
        await self.drain()

    async def drain(self) -> None:
        """Wait while the client is behind."""
        await self._peer.drain()

    async def is_alive(self) -> bool:
        if not self.is_open:
            return False
        pong = asyncio.ensure_future(await self.connection.ping())
        endings: list[asyncio.Future[Any]] = [pong, self._peer.lost]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        return pong.done() and not pong.exception()

    async def close(self, code: int, reason: str) -> bool:
        # The client's answer lies behind whatever audio it is still sending.
        self._wire.ignoring = True
        self._wanted.set()
        if self.is_open:
            short_reason = reason.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore")
            await self.connection.close(code, short_reason)
        await asyncio.wait([self._peer.lost], timeout=_CLOSE_S)
        self.abort()
        return self._wire.client_code is not None

    def abort(self) -> None:
        self._peer.abort()

    async def _read(self) -> None:
        """Hand the library a slice at a time, at the pace that the connection is allowed."""
        wire, peer, data = self._wire, self._peer, self._early
        try:
            while data := data or await peer.read():
                self.connection.data_received(data)
                data, units, wire.units = b"", wire.units, 0
                if wire.has_ended:
                    break
                if wire.queued_messages and not wire.ignoring:
                    self._wanted.clear()
                await peer.spend(units)
                if wire.queued_frames >= _MAX_QUEUED_FRAMES or wire.queued_bytes >= _MAX_QUEUED_BYTES:
                    await self._wanted.wait()
            # The library would wait without limit for the client to hang up, and `receive` with it.
            if wire.client_code is not None:
                peer.close()
            # Closing with input unread would reset the connection, and the client might not see the close code.
            cut_off = asyncio.get_running_loop().call_later(_CLOSE_S, peer.abort)
            await peer.discard()
            cut_off.cancel()
        finally:
            self.connection.connection_lost(None)

    async def _keep_alive(self) -> None:
        """The library's own pings start only on a port of its own, and it remembers each one until it is answered."""
        while True:
            await asyncio.sleep(_PING_S)
            await self.drain()
            if self.is_open:
                self._wire.send_ping(b"")
                self._peer.write(b"".join(self._wire.data_to_send()))
