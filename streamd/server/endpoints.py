"""Every route passes through here. It checks access, and turns an error into that route's own kind of refusal."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Generic, TypeVar

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import Receive, Scope, Send
from websockets import CloseCode

from streamd.errors import AudioError, ProtocolError, RoomBusyError, SettingsError, StreamdError
from streamd.server.access import Access, Needs, Refusal
from streamd.server.link import LinkLostError
from streamd.server.protocols.native.request import query_of, room_name
from streamd.server.reply import Reply
from streamd.server.responses import respond
from streamd.server.service import Service
from streamd.server.transport.ports import Ports
from streamd.server.transport.websocket import WebSocketLink

log = logging.getLogger(__name__)

Handler = TypeVar("Handler")

_STATUS = {
    SettingsError: HTTPStatus.BAD_REQUEST,
    ProtocolError: HTTPStatus.BAD_REQUEST,
    AudioError: HTTPStatus.BAD_REQUEST,
    RoomBusyError: HTTPStatus.CONFLICT,
    StreamdError: HTTPStatus.INTERNAL_SERVER_ERROR,
}
_FAILED = Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "internal", "streamd failed; its log has the cause")


class RefusedError(Exception):
    """Raised by a handler that needs a status which no `StreamdError` stands for."""

    def __init__(self, status: HTTPStatus, reason: str, message: str) -> None:
        self.refusal = Refusal(status, reason, message)


def refusal_for(error: StreamdError) -> Refusal:
    return Refusal(_STATUS.get(type(error), HTTPStatus.SERVICE_UNAVAILABLE), error.code, str(error))


def plain_refusal(refusal: Refusal) -> Response:
    return respond(refusal.status, refusal.message)


@dataclass(frozen=True)
class _Route(Generic[Handler]):
    """`path` is matched while it is still percent-encoded, and only `{room:path}` is then decoded."""

    path: str
    handle: Handler
    methods: Sequence[str] = ("GET",)
    needs: Needs = Needs.TOKEN
    refuse: Callable[[Refusal], Response] = plain_refusal


class Http(_Route[Callable[[Request], Awaitable[Response]]]):
    """An HTTP route."""


class Socket(_Route[Callable[[HTTPConnection, WebSocketLink], Awaitable[None]]]):
    """A WebSocket route. An error that `handle` raises before it calls `accept` becomes an HTTP response."""


@dataclass(frozen=True)
class Post(_Route[Callable[[Request, Reply], Awaitable[Response | None]]]):
    """A POST route whose handler may begin its answer early. If it has written all of it, it returns None."""

    methods: Sequence[str] = ("POST",)


AnyRoute = Http | Socket | Post


class Guard:
    """One route as an ASGI application."""

    def __init__(
        self, route: AnyRoute, service: Service, access: Access, ports: Ports, *, opens_rooms: bool = False
    ) -> None:
        self._route, self._service, self._access, self._ports = route, service, access, ports
        self._opens_rooms = opens_rooms

    def as_route(self) -> BaseRoute:
        if isinstance(self._route, Socket):
            return WebSocketRoute(self._route.path, self)
        return Route(self._route.path, self, methods=self._route.methods)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request: Any = Request(scope, receive) if scope["type"] == "http" else HTTPConnection(scope)
        link: WebSocketLink | None = scope["state"].get("link")
        reply = Reply(scope, receive, send)
        try:
            answer = await self._check(request) or await self._handle(request, link, reply)
        except (LinkLostError, ClientDisconnect):
            return
        except RefusedError as error:
            answer = error.refusal
        except StreamdError as error:
            answer = refusal_for(error)
        except Exception:
            answer = _FAILED
            if link and link.is_open:
                log.exception("a connection failed")
                await link.close(CloseCode.INTERNAL_ERROR, "")
                return
            log.exception("a request failed")
        if isinstance(answer, Refusal):
            self._service.refused(answer.reason)
            if reply.has_begun:  # Most clients will report no more than a broken connection.
                log.warning("an upload failed after its answer had begun: %s", answer.message)
            answer = self._route.refuse(answer)
        try:
            await reply.end(answer)
        except Exception:
            log.exception("a request failed")

    async def _check(self, request: HTTPConnection) -> Refusal | None:
        parameters, limit = request.path_params, self._service.settings.max_connections
        if "room" in parameters:
            parameters["room"] = room_name(parameters["room"], quoted=True)
        refusal = self._access.check(request.headers, query_of(request), self._route.needs)
        if refusal and not (refusal.status is HTTPStatus.UNAUTHORIZED and await self._admit_by_key(request)):
            return refusal
        if self._opens_rooms and (refusal := await self._access.check_account(request)):
            return refusal
        if isinstance(self._route, Socket) and self._ports.connections > limit:
            message = f"over {limit} connections are open; try again soon"
            return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "connections", message)
        return None

    async def _admit_by_key(self, request: HTTPConnection) -> bool:
        """Raises `StorageError` while there is no telling whether a key has been withdrawn."""
        if self._route.needs is not Needs.ROOM_KEY or not (keys := request.query_params.getlist("key")):
            return False
        room = request.path_params["room"]
        salt = await self._service.rooms.key_salt(room)
        if not self._access.has_viewer_key(keys, room, salt):
            return False
        request.state.key_salt = salt  # The room dismisses this viewer when its salt changes.
        return True

    async def _handle(self, request: Request, link: WebSocketLink | None, reply: Reply) -> Response | None:
        if isinstance(self._route, Http):
            return await self._route.handle(request)
        if isinstance(self._route, Post):
            return await self._route.handle(request, reply)
        assert link
        await self._route.handle(request, link)
        return None
