"""One HTTP request and its answer, between h11 and an ASGI application.

An ASGI server would do this, but uvicorn's public interface gives no way to pace a connection's input, to limit the
time that a request's head takes, or to hand an upgraded connection to `websockets`.
"""

import asyncio
import logging
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import unquote

import h11
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Scope

from streamd.server.transport.pacing import Peer
from streamd.server.transport.websocket import WebSocketLink, is_upgrade

log = logging.getLogger(__name__)

MAX_HEAD_BYTES = 512 << 10  # It holds the longest list of terms in Chinese, percent-encoded.
HEAD_S = 10
KEEP_ALIVE = {"Connection": "keep-alive", "Keep-Alive": f"timeout={HEAD_S // 2}"}
"""With these headers, a response leaves its connection open for another request."""
_MAX_HEAD_LINES = 130
_BODY_PART_BYTES = 65_536
_LINGER_S = 30  # A client whose upload was refused may go on sending for this long before it reads the answer.
_LINE_UNITS = 2  # The work of a header or of a chunk's frame, in the units of pacing.py.
_ESCAPES_PER_UNIT = 8

_NOT_HTTP = PlainTextResponse("this is not a valid HTTP request\n", HTTPStatus.BAD_REQUEST)
_NOT_GET = PlainTextResponse("a WebSocket is opened with GET\n", HTTPStatus.BAD_REQUEST)
_TOO_LONG = PlainTextResponse(f"a request's head may have {MAX_HEAD_BYTES} bytes\n", HTTPStatus.REQUEST_URI_TOO_LONG)
_TOO_MANY = PlainTextResponse("the request has too many headers\n", HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)


class _BadHeadError(Exception):
    """Its argument is the response."""


class Exchange:
    """Each connection carries one, unless the response asks to keep it alive."""

    def __init__(self, peer: Peer) -> None:
        self._peer, self._http = peer, h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        self._link: WebSocketLink | None = None
        self._wants_body = True

    async def run(self, app: ASGIApp) -> None:
        try:
            await self._answer(app)
            while self._http.our_state is self._http.their_state is h11.DONE:
                self._http.start_next_cycle()
                await self._answer(app)
            # Closing with a body unread would reset the connection, and the client might never see the answer.
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_S):
                    while self._http.our_state is h11.MUST_CLOSE and self._http.their_state is h11.SEND_BODY:
                        await self._receive()
        except Exception:
            log.exception("a connection failed")
        finally:
            self._peer.close()
            if self._link:
                self._link.release()

    async def _answer(self, app: ASGIApp) -> None:
        try:
            scope = self._scope(await asyncio.wait_for(self._head(), HEAD_S))
        except _BadHeadError as error:
            scope, app = {"type": "http"}, error.args[0]
        except (TimeoutError, EOFError):
            # An earlier answer may still be on its way to a slow reader.
            if not (self._peer.is_connected and self._peer.transport.get_write_buffer_size()):
                self._peer.abort()
            return
        await app(scope, self._receive, self._send)

    async def _head(self) -> h11.Request:
        lines = 0
        try:
            while not isinstance(request := self._http.next_event(), h11.Request):
                if lines > _MAX_HEAD_LINES:
                    raise _BadHeadError(_TOO_MANY)
                if not (data := await self._peer.read()):
                    raise EOFError
                lines += data.count(b"\n")
                await self._peer.spend(data.count(b"\n") * _LINE_UNITS + data.count(b"%") / _ESCAPES_PER_UNIT)
                self._http.receive_data(data)
        except h11.RemoteProtocolError:
            raise _BadHeadError(_TOO_LONG if len(self._http.trailing_data[0]) > MAX_HEAD_BYTES else _NOT_HTTP) from None
        return request

    def _scope(self, request: h11.Request) -> Scope:
        path, _, query = request.target.partition(b"?")
        headers, self._wants_body = list(request.headers), request.method != b"HEAD"
        if is_upgrade(headers):
            if request.method != b"GET":
                raise _BadHeadError(_NOT_GET)
            try:
                self._link = WebSocketLink(self._peer, headers, self._http.trailing_data[0])
            except ValueError:
                raise _BadHeadError(_NOT_HTTP) from None
        client, server = map(self._peer.transport.get_extra_info, ("peername", "sockname"))
        return {
            "type": "websocket" if self._link else "http",
            "http_version": request.http_version.decode(),
            "method": request.method.decode(),
            "path": unquote(path),
            "raw_path": path,
            "query_string": query,
            "headers": headers,
            "client": client and client[:2],
            "server": server and server[:2],
            "state": {"link": self._link},
        }

    async def _receive(self) -> Message:
        if self._http.they_are_waiting_for_100_continue:
            self._write(h11.InformationalResponse(status_code=HTTPStatus.CONTINUE, headers=[], reason="Continue"))
        if self._http.their_state is h11.SEND_BODY:
            with suppress(h11.RemoteProtocolError):
                body = await self._body_part()
                return {"type": "http.request", "body": body, "more_body": self._http.their_state is h11.SEND_BODY}
            if self._http.our_state is h11.SEND_RESPONSE:
                await _NOT_HTTP({"type": "http"}, self._receive, self._send)
            self._peer.close()
        await self._peer.discard()
        return {"type": "http.disconnect"}

    async def _body_part(self) -> bytes:
        """All that has arrived, because a handler pays for each part."""
        body = bytearray()
        while self._http.their_state is h11.SEND_BODY:
            event = self._http.next_event()
            if isinstance(event, h11.Data):
                body += event.data
                await self._peer.spend(_LINE_UNITS * (1 + event.data.count(b"\r\n")))
            elif event is h11.NEED_DATA:
                if body:
                    break
                self._http.receive_data(await self._peer.read(_BODY_PART_BYTES))
        return bytes(body)

    async def _send(self, message: Message) -> None:
        """An upgrade is refused with the same two messages as any request is answered with."""
        if not self._peer.is_connected or (self._link and self._link.is_answered):
            return
        if message["type"].endswith("http.response.start"):
            status, headers = HTTPStatus(message["status"]), list(message["headers"])
            if b"connection" not in dict(headers):
                headers.append((b"connection", b"close"))
            self._write(h11.Response(status_code=status, headers=headers, reason=status.phrase))
            return
        if self._wants_body:
            self._write(h11.Data(message.get("body", b"")))
        if message.get("more_body"):
            await self._peer.drain()
        else:
            self._write(h11.EndOfMessage())

    def _write(self, event: h11.Event) -> None:
        self._peer.write(self._http.send(event) or b"")
