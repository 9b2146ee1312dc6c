"""A WebSocket as a link. The `websockets` library parses and builds the frames.

This takes the place of uvicorn's own WebSocket layer, where an application cannot ping, write without waiting, or learn
whether its close was answered. That layer also parses a whole read at once, queues pongs without bound, and makes two
system calls for each frame to pause and resume reading.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import cast

from starlette.types import Message
from websockets import CloseCode, Headers, Request, Response, State, Subprotocol
from websockets.frames import Frame, Opcode
from websockets.protocol import SEND_EOF, Protocol, Side
from websockets.server import ServerProtocol

from streamd.server.access import select_subprotocol
from streamd.server.link import LinkLostError
from streamd.server.protocols.native.request import MAX_FRAME_BYTES
from streamd.server.transport.pacing import Inlet

_MAX_QUEUED_MESSAGES = 64
_MAX_QUEUED_BYTES = 1 << 18
_MAX_JOINED_BYTES = 16_384  # Small audio frames that are waiting together are handed on as one.
_MAX_IGNORED_BYTES = 4_096
_MAX_REASON_BYTES = 123
_MESSAGE_UNITS = 7  # The work of acting on a message, in the units of pacing.py.
_TEXT_BYTES_PER_UNIT = 256
_PING_S = 20  # No answer is required, because a pong waits behind any audio that we have paused reading.
_CLOSE_S = 2
_PONG_HEAD = b"\x8a"
_DELIBERATE = (CloseCode.NORMAL_CLOSURE, CloseCode.GOING_AWAY, CloseCode.NO_STATUS_RCVD)

# The libraries' own messages quote request lines, and those may hold a token.
SILENT = logging.Logger("silent", logging.CRITICAL + 1)


def _select(_: ServerProtocol, offered: Sequence[Subprotocol]) -> Subprotocol | None:
    return select_subprotocol(offered)


def broadcast(links: Iterable["WebSocketLink"], text: str) -> None:
    """Write to each open link without waiting. The caller must leave out those that are behind."""
    frame = Frame(Opcode.TEXT, text.encode()).serialize(mask=False)
    for link in links:
        if link.is_open:
            link.transport.write(frame)


class WebSocketLink(asyncio.Protocol):
    """Made when a request asks for an upgrade. A route then calls `accept`, or answers with an HTTP response."""

    def __init__(self, transport: asyncio.Transport, inlet: Inlet, request: Request, lost: Callable[[], None]) -> None:
        self.transport, self._inlet, self._on_lost = transport, inlet, lost
        self._request: Request | None = request  # It is dropped once it has been answered.
        self._loop = asyncio.get_running_loop()
        self._wire = Protocol(Side.SERVER, max_size=MAX_FRAME_BYTES, logger=SILENT)
        self._messages: deque[bytes | str] = deque()
        self._queued_bytes = 0
        self._fragments, self._fragmented_kind = bytearray(), Opcode.BINARY
        self._ignoring = False
        self._arrived, self._writable, self._lost = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._writable.set()
        self._owed_pong = b""
        self._pings = 0
        self._awaited_pongs: dict[int, asyncio.Future[bool]] = {}
        self._timer: asyncio.TimerHandle | None = None  # It sends the next ping, or ends a close that is not answered.
        self._denial: Response | None = None
        inlet.pause_reading()

    @property
    def is_open(self) -> bool:
        return self._request is None and self._wire.state is State.OPEN and self._is_connected

    @property
    def _is_connected(self) -> bool:
        """Some event loops raise on any use of a transport that has closed."""
        return not self._lost.is_set() and not self.transport.is_closing()

    @property
    def closed_by_client(self) -> bool:
        return self._wire.close_rcvd is not None and self._wire.close_rcvd.code in _DELIBERATE

    @property
    def unsent_bytes(self) -> int:
        return self.transport.get_write_buffer_size() if self._is_connected else 0

    def accept(self) -> None:
        """Complete the handshake. Raises `LinkLostError` if the request was no valid handshake."""
        assert self._request
        response = ServerProtocol(select_subprotocol=_select, logger=SILENT).accept(self._request)
        self._request = None
        if self._is_connected:
            self.transport.write(response.serialize())
        if response.status_code != HTTPStatus.SWITCHING_PROTOCOLS or not self._is_connected:
            self.hang_up()
            raise LinkLostError
        self._timer = self._loop.call_later(_PING_S, self._keep_alive)
        self._inlet.resume_reading()

    async def deny(self, message: Message) -> None:
        """ASGI's `send`, for an HTTP response in place of the handshake."""
        if self._request is None:
            return
        if message["type"] == "websocket.http.response.start":
            status = HTTPStatus(message["status"])
            headers = [(name.decode(), value.decode("latin-1")) for name, value in message["headers"]]
            self._denial = Response(status, status.phrase, Headers([*headers, ("Connection", "close")]))
        elif self._denial and self._is_connected:
            self._request = None
            self.transport.write(self._denial.serialize() + message["body"])
            self.hang_up()

    def ignore_input(self) -> None:
        """For a client that has nothing to send. `receive` then only waits for the end of the link."""
        self._wire.max_message_size = _MAX_IGNORED_BYTES
        self._discard_input()

    async def receive(self) -> bytes | str | None:
        while not self._messages:
            if self._wire.eof_sent or (self._lost.is_set() and self._inlet.is_empty):
                return None
            self._inlet.resume_reading()
            self._arrived.clear()
            await self._arrived.wait()
        message = self._messages.popleft()
        self._queued_bytes -= len(message)
        return message

    async def send(self, text: str) -> None:
        if not self.is_open:
            raise LinkLostError
        broadcast([self], text)
        await self.drain()

    async def drain(self) -> None:
        """Wait while the client is behind."""
        await self._writable.wait()

    async def is_alive(self) -> bool:
        if not self.is_open:
            return False
        answer: asyncio.Future[bool] = self._loop.create_future()
        self._awaited_pongs[self._ping()] = answer
        return await answer

    async def close(self, code: int, reason: str) -> bool:
        # The client's answer lies behind whatever audio it is still sending.
        self._discard_input()
        if self.is_open:
            self._wire.send_close(code, reason.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore"))
            self._flush()
        self._abort_soon()
        await self._lost.wait()
        return self._wire.close_rcvd is not None

    def hang_up(self) -> None:
        """End the connection once what was written has been sent."""
        if self._is_connected:
            self.transport.close()

    def abort(self) -> None:
        if not self._lost.is_set():
            self.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._inlet.received(data)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
        pong, self._owed_pong = self._owed_pong, b""
        if pong and self.is_open:
            self.transport.write(pong)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        for event in (self._lost, self._arrived, self._writable):
            event.set()
        self._settle_pings(self._pings, answered=False)
        self._on_lost()

    def parse(self, data: bytes) -> float:
        """Returns the units of work that `data` causes."""
        self._wire.receive_data(data)
        units = 0.0
        for frame in cast(list[Frame], self._wire.events_received()):
            units += 1
            if frame.opcode is Opcode.PONG:
                self._settle_pings(int.from_bytes(frame.data), answered=True)
            elif frame.opcode in (Opcode.BINARY, Opcode.TEXT, Opcode.CONT) and not self._ignoring:
                units += self._assemble(frame)
        self._flush()
        if len(self._messages) >= _MAX_QUEUED_MESSAGES or self._queued_bytes >= _MAX_QUEUED_BYTES:
            self._inlet.pause_reading()
        if self._messages or not self.is_open:
            self._arrived.set()
        return units

    def _assemble(self, frame: Frame) -> float:
        kind, data = frame.opcode, frame.data
        if kind is Opcode.CONT or not frame.fin:
            self._fragments += data
            if kind is not Opcode.CONT:
                self._fragmented_kind = kind
            if not frame.fin:
                return 0
            kind, data, self._fragments = self._fragmented_kind, self._fragments, bytearray()
        if kind is Opcode.BINARY:
            return self._queue_audio(bytes(data))
        try:
            text = str(data, "utf-8")
        except UnicodeDecodeError:
            self._wire.fail(CloseCode.INVALID_DATA, "a text frame must be UTF-8")
            self._ignoring = True
            return 0
        self._messages.append(text)
        self._queued_bytes += len(text)
        return _MESSAGE_UNITS + len(text) / _TEXT_BYTES_PER_UNIT

    def _queue_audio(self, audio: bytes) -> float:
        self._queued_bytes += len(audio)
        last = self._messages[-1] if self._messages else None
        # An empty frame stays apart, because in Deepgram's protocol it ends the stream.
        if audio and last and isinstance(last, bytes) and len(last) + len(audio) <= _MAX_JOINED_BYTES:
            self._messages[-1] = last + audio
            return 0
        self._messages.append(audio)
        return _MESSAGE_UNITS

    def _discard_input(self) -> None:
        self._ignoring, self._queued_bytes = True, 0
        self._messages.clear()
        self._inlet.resume_reading()

    def _flush(self) -> None:
        writes = self._wire.data_to_send()
        if not writes or not self._is_connected:
            return
        if not self._writable.is_set():
            # RFC 6455, section 5.5.3, allows answering only the latest ping.
            self._owed_pong = next((each for each in reversed(writes) if each.startswith(_PONG_HEAD)), self._owed_pong)
            writes = [each for each in writes if not each.startswith(_PONG_HEAD)]
        self.transport.write(b"".join(writes))
        if SEND_EOF not in writes or not self._is_connected:
            return
        self._abort_soon()
        if self._wire.close_rcvd or not self.transport.can_write_eof():
            self.transport.close()
        else:
            # Closing with input unread would reset the connection, and the client might not see the close code.
            with suppress(OSError):
                self.transport.write_eof()

    def _abort_soon(self) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._lost.is_set():
            self._timer = self._loop.call_later(_CLOSE_S, self.abort)

    def _ping(self) -> int:
        self._pings += 1
        self._wire.send_ping(self._pings.to_bytes(4))
        self._flush()
        return self._pings

    def _keep_alive(self) -> None:
        if self.is_open:
            self._timer = self._loop.call_later(_PING_S, self._keep_alive)
            if self._writable.is_set():
                self._ping()

    def _settle_pings(self, latest: int, *, answered: bool) -> None:
        for number in [number for number in self._awaited_pongs if number <= latest]:
            if not (answer := self._awaited_pongs.pop(number)).done():
                answer.set_result(answered)
