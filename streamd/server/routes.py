"""The daemon's routes, as one ASGI application."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from urllib.parse import urlencode

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Match, Route, Router
from starlette.types import Receive, Scope, Send

from streamd.errors import StreamdError
from streamd.server import web
from streamd.server.access import Access, Needs
from streamd.server.adapter import Adapter
from streamd.server.endpoints import AnyRoute, Guard, Http, RefusedError, Socket
from streamd.server.protocols.deepgram import flux
from streamd.server.protocols.deepgram import live as deepgram
from streamd.server.protocols.deepgram import request as deepgram_request
from streamd.server.protocols.deepgram.upload import deepgram_route
from streamd.server.protocols.native.request import parse_query, query_of, query_pairs
from streamd.server.protocols.openai import realtime as openai
from streamd.server.protocols.openai.upload import openai_routes
from streamd.server.protocols.sherpa import live as sherpa
from streamd.server.responses import respond
from streamd.server.rooms.routes import room_routes
from streamd.server.service import Service
from streamd.server.transport.ports import Ports
from streamd.server.transport.websocket import WebSocketLink
from streamd.server.uploads.queue import Uploads
from streamd.urls import STREAM_PATH

_SOCKET_PATHS = (STREAM_PATH, deepgram_request.PATH, flux.PATH, openai.PATH, sherpa.PATH)
_EXPOSED_HEADERS = ("Allow", "Content-Disposition", "Retry-After", "WWW-Authenticate", "dg-error", "dg-request-id")


def _with_key_apart(query: str) -> str:
    """Another account's `resume` key is replaced by its digest, so that it never finds a stream that has a room."""
    with suppress(StreamdError):  # The stream itself refuses a bad query.
        if key := parse_query(query).resume:
            digest = hashlib.sha256(key.encode()).hexdigest()
            return urlencode([(name, digest if name == "resume" else value) for name, value in query_pairs(query)])
    return query


class App:
    def __init__(self, service: Service, ports: Ports, uploads: Uploads) -> None:
        self._service = service
        self._access = access = Access(service.settings)
        rooms = room_routes(service, access)
        routes: list[AnyRoute] = [
            Socket(STREAM_PATH, self._native),
            Socket(deepgram_request.PATH, partial(self._compatible, deepgram.live), refuse=deepgram_request.refusal),
            Socket(flux.PATH, partial(self._compatible, flux.Flux), refuse=deepgram_request.refusal),
            Socket(openai.PATH, partial(self._compatible, openai.Realtime)),
            Socket(sherpa.PATH, partial(self._compatible, sherpa.Sherpa)),
            *openai_routes(uploads),
            deepgram_route(uploads),
            *rooms,
            *(Http(path, web.page, needs=Needs.NOTHING) for path in web.PATHS),
            Http("/healthz", self._health, needs=Needs.NOTHING),
            Http("/readyz", self._readiness, needs=Needs.NOTHING),
            Http("/metrics", self._metrics, needs=Needs.METRICS_TOKEN),
            *(Http(path, self._not_upgraded) for path in _SOCKET_PATHS),
        ]
        self._routes = [Guard(each, service, access, ports, opens_rooms=each in rooms).as_route() for each in routes]
        unmatched = Guard(Http("/{path:path}", self._unmatched), service, access, ports)
        # A route for every method comes last, so that a wrong method is checked and answered like any other request.
        self._router = Router([*self._routes, Route("/{path:path}", unmatched)], False, default=unmatched)
        self._across_origins = CORSMiddleware(
            self._router,
            allow_origins=sorted(access.origins - {"*"}),
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=_EXPOSED_HEADERS,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A room's name may hold an encoded slash, which must not be taken for a step in the path.
        await self._across_origins({**scope, "path": scope["raw_path"].decode()}, receive, send)

    async def sherpa_only(self, scope: Scope, receive: Receive, send: Send) -> None:
        """For the port on which every path is sherpa-onnx's."""
        await self._router({**scope, "path": sherpa.PATH}, receive, send)

    async def _native(self, request: HTTPConnection, link: WebSocketLink) -> None:
        query, given = query_of(request), {name for name, value in request.query_params.multi_items() if value}
        if given & {"room", "resume"} and (refusal := await self._access.check_account(request)):
            if "room" in given:
                raise RefusedError(*refusal)
            query = _with_key_apart(query)
        link.accept()
        await self._service.serve_native(link, query)

    async def _compatible(
        self, protocol: Callable[[str, Headers], Adapter], request: HTTPConnection, link: WebSocketLink
    ) -> None:
        """These protocols refuse before the upgrade."""
        adapter = protocol(query_of(request), request.headers)
        if self._service.started.is_set():
            driver = await self._service.engine()
            await driver.prepare(adapter.options)
            driver.check(adapter.options)
        link.accept()
        await self._service.serve(link, adapter)

    async def _health(self, _: Request) -> Response:
        return respond(HTTPStatus.OK, "ok\n")

    async def _readiness(self, _: Request) -> Response:
        if self._service.stopping.is_set():
            return respond(HTTPStatus.SERVICE_UNAVAILABLE, "stopping")
        if not self._service.started.is_set():
            return respond(HTTPStatus.SERVICE_UNAVAILABLE, "loading")
        return respond(HTTPStatus.OK, "ok\n")

    async def _metrics(self, _: Request) -> Response:
        return respond(HTTPStatus.OK, self._service.metrics.render())

    async def _not_upgraded(self, _: Request) -> Response:
        return respond(HTTPStatus.UPGRADE_REQUIRED, "this is a WebSocket", headers={"Upgrade": "websocket"})

    async def _unmatched(self, request: Request) -> Response:
        others = [route for route in self._routes if route.matches(request.scope)[0] is Match.PARTIAL]
        allowed = sorted({method for route in others if isinstance(route, Route) for method in route.methods or ()})
        if allowed:
            return respond(HTTPStatus.METHOD_NOT_ALLOWED, f"use {allowed[0]}", headers={"Allow": ", ".join(allowed)})
        return respond(HTTPStatus.NOT_FOUND, f"not found; audio goes to the WebSocket at {STREAM_PATH}")
