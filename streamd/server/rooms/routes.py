"""The routes that show, list, correct, export, share and delete rooms."""

import re
from functools import partial
from http import HTTPStatus
from urllib.parse import quote

from starlette.requests import HTTPConnection, Request
from starlette.responses import Response, StreamingResponse

from streamd.errors import SettingsError
from streamd.rooms.captions import Entry, Head
from streamd.rooms.exports import Exporter, Timeline
from streamd.rooms.state import state_at_rest, state_of_talk
from streamd.server.access import Access, Needs
from streamd.server.endpoints import Http, Socket
from streamd.server.protocols.native.request import boolean, whole_number
from streamd.server.responses import headers_for, respond, respond_json
from streamd.server.rooms.editing import Editing
from streamd.server.rooms.viewer import Wishes
from streamd.server.service import Service
from streamd.server.sharing import renew_key, share
from streamd.server.transport.websocket import WebSocketLink
from streamd.text.formats import Format

_KINDS: dict[str, tuple[Format, str]] = {
    "txt": ("text", "text/plain"),
    "md": ("md", "text/markdown"),
    "json": ("json", "application/json"),
    "srt": ("srt", "application/x-subrip"),
    "vtt": ("vtt", "text/vtt"),
    "rttm": ("rttm", "text/plain"),
}
_ROOM = "/v1/rooms/{room:path}"
_USUAL_COUNT, _MOST_SEGMENTS, _MOST_ROOMS = 100, 500, 1_000


def room_routes(service: Service, access: Access) -> list[Http | Socket]:
    rooms, editing = _Rooms(service), Editing(service)
    return [
        Socket(_ROOM, rooms.watch, needs=Needs.ROOM_KEY),
        Http("/v1/rooms", rooms.list_rooms),
        *(Http(f"{_ROOM}.{suffix}", partial(rooms.export, suffix), needs=Needs.ROOM_KEY) for suffix in _KINDS),
        Http(f"{_ROOM}/segments", rooms.segments, needs=Needs.ROOM_KEY),
        Http(f"{_ROOM}/segments/{{segment}}", editing.correct, ["PATCH"]),
        Http(f"{_ROOM}/segments", editing.add, ["POST"]),
        Http(f"{_ROOM}/speakers", editing.names, needs=Needs.ROOM_KEY),
        Http(f"{_ROOM}/speakers/{{speaker}}", editing.set_name, ["PUT"]),
        Http(f"{_ROOM}/terms", editing.terms),
        Http(f"{_ROOM}/terms", editing.set_terms, ["PUT"]),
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
            state = await state_of_talk(self._store, name) or state_at_rest(segments)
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
        names = (await self._store.notes(room)).names
        finals = [Entry(caption.seq, caption).message(names, words=words) for caption in captions]
        return respond_json({"epoch": head.epoch, "seq": head.seq, "segments": finals, **_holes(head)})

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
