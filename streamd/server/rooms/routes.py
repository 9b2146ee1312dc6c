"""The routes that show, list, correct, export, share and delete rooms."""

import re
import unicodedata
from functools import partial
from http import HTTPStatus
from urllib.parse import quote

from starlette.requests import HTTPConnection, Request
from starlette.responses import Response, StreamingResponse

from streamd.errors import ProtocolError, SettingsError
from streamd.rooms import ledger
from streamd.rooms.captions import Entry, Head
from streamd.rooms.exports import Exporter, Timeline
from streamd.server.access import Access, Needs
from streamd.server.endpoints import Http, RefusedError, Socket
from streamd.server.protocols.native.request import boolean, parse_json, whole_number
from streamd.server.responses import headers_for, respond, respond_json
from streamd.server.rooms.viewer import State, Wishes
from streamd.server.service import Service
from streamd.server.sharing import renew_key, share
from streamd.server.transport.websocket import WebSocketLink
from streamd.text.formats import Format

MAX_CORRECTION_CHARACTERS = 2_000

_KINDS: dict[str, tuple[Format, str]] = {
    "txt": ("text", "text/plain"),
    "md": ("md", "text/markdown"),
    "json": ("json", "application/json"),
    "srt": ("srt", "application/x-subrip"),
    "vtt": ("vtt", "text/vtt"),
}
_ROOM = "/v1/rooms/{room:path}"
_MAX_BODY_BYTES = 65_536
_USUAL_COUNT, _MOST_SEGMENTS, _MOST_ROOMS = 100, 500, 1_000


def room_routes(service: Service, access: Access) -> list[Http | Socket]:
    rooms = _Rooms(service)
    return [
        Socket(_ROOM, rooms.watch, needs=Needs.ROOM_KEY),
        Http("/v1/rooms", rooms.list_rooms),
        *(Http(f"{_ROOM}.{suffix}", partial(rooms.export, suffix), needs=Needs.ROOM_KEY) for suffix in _KINDS),
        Http(f"{_ROOM}/segments", rooms.segments, needs=Needs.ROOM_KEY),
        Http(f"{_ROOM}/segments/{{segment}}", rooms.correct, ["PATCH"]),
        Http("/v1/rooms/{rest:path}", rooms.unknown_export),
        Http(_ROOM, rooms.delete, ["DELETE"]),
        Http("/v1/share", partial(share, service, access)),
        Http(f"{_ROOM}/key", partial(renew_key, service, access), ["POST"]),
    ]


def _holes(head: Head) -> dict[str, int]:
    return {"holes": head.holes} if head.holes else {}


def _count(request: Request, name: str, most: int) -> int:
    length = whole_number(name, request.query_params.get(name) or str(_USUAL_COUNT))
    if not 1 <= length <= most:
        raise SettingsError(f"{name} must be from 1 to {most}")
    return length


def _place_in_list(cursor: str) -> tuple[float, str]:
    """A cursor is the last room of an answer, in a form that needs no quoting in an address."""
    try:
        updated_at, name = cursor.split("_")
        return float(updated_at), bytes.fromhex(name).decode()
    except ValueError:
        raise SettingsError("after must be the next of an earlier page") from None


async def _correction(request: Request) -> str:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > _MAX_BODY_BYTES:
            message = f"a correction's body may have {_MAX_BODY_BYTES} bytes"
            raise RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, ProtocolError.code, message)
    try:
        fields = parse_json(body.decode("utf-8-sig"))
    except (UnicodeDecodeError, ProtocolError):
        fields = None
    if not isinstance(fields, dict) or not isinstance(fields.get("text"), str):
        raise ProtocolError('the body must be JSON in UTF-8, like {"text": "the corrected caption"}')
    text = " ".join(fields["text"].split())
    if len(text) > MAX_CORRECTION_CHARACTERS:
        raise ProtocolError(f"a caption may have {MAX_CORRECTION_CHARACTERS} characters")
    if any(unicodedata.category(each) in ("Cc", "Cs") for each in text):
        raise ProtocolError("a caption may not hold control characters or lone surrogates")
    return text


class _Rooms:
    def __init__(self, service: Service) -> None:
        self._hub, self._store = service.rooms, service.rooms.store
        self._exporter = Exporter(self._store, lambda: bool(service.driver and service.driver.streams))

    async def watch(self, request: HTTPConnection, link: WebSocketLink) -> None:
        wishes = Wishes.parse(request.query_params)
        link.accept(ignore_input=True)
        await self._hub.watch(link, request.path_params["room"], wishes, salt=getattr(request.state, "key_salt", None))

    async def list_rooms(self, request: Request) -> Response:
        limit, found = _count(request, "limit", _MOST_ROOMS), await self._hub.rooms()
        if cursor := request.query_params.get("after"):
            place = _place_in_list(cursor)
            found = [each for each in found if (each.updated_at, each.name) < place]
        rooms = []
        for updated_at, name, segments in found[:limit]:
            head = await self._store.head(name)
            state = State.of(segments, await self._store.has_publisher(name))
            listing = {"name": name, "state": state, "segments": segments, "updated_at": round(updated_at, 3)}
            rooms.append(listing | _holes(head))
        if len(found) <= limit:
            return respond_json({"rooms": rooms})
        last = found[limit - 1]
        return respond_json({"rooms": rooms, "next": f"{last.updated_at!r}_{last.name.encode().hex()}"})

    async def segments(self, request: Request) -> Response:
        room, query = request.path_params["room"], request.query_params
        count, words = _count(request, "last", _MOST_SEGMENTS), boolean("words", query.get("words") or "true")
        head = await self._store.head(room)
        end = min(head.segments, whole_number("before", query.get("before") or str(head.segments)))
        captions = await self._store.captions(room, max(0, end - count), end)
        finals = [Entry(caption.seq, caption).message(words=words) for caption in captions]
        return respond_json({"epoch": head.epoch, "seq": head.seq, "segments": finals, **_holes(head)})

    async def correct(self, request: Request) -> Response:
        room, segment = request.path_params["room"], whole_number("a segment", request.path_params["segment"])
        if entry := await ledger.correct(self._store, room, segment, await _correction(request)):
            return respond_json(entry.message())
        return respond(HTTPStatus.NOT_FOUND, f"this room has no segment {segment}")

    async def export(self, suffix: str, request: Request) -> Response:
        room, timeline = request.path_params["room"], Timeline.parse(request.query_params)
        head = await self._store.head(room)
        if not head.segments:
            return respond(HTTPStatus.NOT_FOUND, "this room has no captions yet")
        kind, media_type = _KINDS[suffix]
        name = re.sub(r"[^\w -]+", "_", room)
        headers = {**headers_for(media_type), "Content-Disposition": f"inline; filename*=UTF-8''{quote(name)}.{suffix}"}
        with_body = request.method != "HEAD"
        return StreamingResponse(self._exporter.parts(room, head, kind, timeline) if with_body else [], headers=headers)

    async def unknown_export(self, _: Request) -> Response:
        return respond(HTTPStatus.NOT_FOUND, f"not found; a room's exports end in .{', .'.join(_KINDS)}")

    async def delete(self, request: Request) -> Response:
        if await self._hub.delete(request.path_params["room"]):
            return respond(HTTPStatus.OK, "deleted\n")
        return respond(HTTPStatus.NOT_FOUND, "no such room")
