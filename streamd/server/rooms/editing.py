"""The routes by which an editor corrects and adds captions, names voices, and gives a room its terms."""

import json
import unicodedata
from http import HTTPStatus
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from streamd.config import checked_terms
from streamd.engine.stream.options import StreamOptions
from streamd.errors import ProtocolError
from streamd.rooms import ledger
from streamd.rooms.captions import Entry
from streamd.rooms.notes import MAX_VOICES, TERMS
from streamd.server.endpoints import RefusedError
from streamd.server.protocols.native.request import parse_json, whole_number
from streamd.server.responses import respond, respond_json
from streamd.server.service import Service
from streamd.text.speakers import checked_name

MAX_CORRECTION_CHARACTERS = 2_000

_MAX_BODY_BYTES = 65_536


async def _body(request: Request, example: str) -> tuple[dict[str, Any], ProtocolError]:
    """The body's fields, and the error for when they are not like the `example`."""
    body, malformed = b"", ProtocolError(f"the body must be JSON in UTF-8, like {example}")
    async for part in request.stream():
        if len(body := body + part) > _MAX_BODY_BYTES:
            message = f"the body may have {_MAX_BODY_BYTES} bytes"
            raise RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, ProtocolError.code, message)
    try:
        fields = parse_json(body.decode("utf-8-sig"))
    except (UnicodeDecodeError, ProtocolError):
        raise malformed from None
    if not isinstance(fields, dict):
        raise malformed
    return fields, malformed


def _plain(text: str, what: str) -> str:
    if any(unicodedata.category(each) in ("Cc", "Cs") for each in text):
        raise ProtocolError(f"{what} may not hold control characters or lone surrogates")
    return text


def _caption_text(given: str) -> str:
    if len(text := " ".join(given.split())) > MAX_CORRECTION_CHARACTERS:
        raise ProtocolError(f"a caption may have {MAX_CORRECTION_CHARACTERS} characters")
    return _plain(text, "a caption")


def _voice(given: object) -> int:
    if type(given) is not int or not 0 <= given < MAX_VOICES:
        raise ProtocolError(f"a speaker is a whole number from 0 to {MAX_VOICES - 1}")
    return given


class Editing:
    def __init__(self, service: Service) -> None:
        self._service, self._store = service, service.rooms.store

    async def correct(self, request: Request) -> Response:
        room, segment = request.path_params["room"], whole_number("a segment", request.path_params["segment"])
        fields, malformed = await _body(request, '{"text": "the corrected caption"} or {"speaker": 1}')
        if not fields.keys() & {"text", "speaker"} or not all(
            isinstance(fields.get(each, ""), str) for each in ("text", "was")
        ):
            raise malformed
        text = _caption_text(fields["text"]) if "text" in fields else None
        speaker = _voice(fields["speaker"]) if "speaker" in fields else None
        names = (await self._store.notes(room)).names
        try:
            entry = await ledger.correct(self._store, room, segment, text, was=fields.get("was"), speaker=speaker)
        except ledger.ChangedError as changed:
            return _answer(HTTPStatus.CONFLICT, Entry(changed.present.seq, changed.present).message(names))
        if entry:
            return respond_json(entry.message(names))
        return respond(HTTPStatus.NOT_FOUND, f"this room has no segment {segment}")

    async def add(self, request: Request) -> Response:
        fields, malformed = await _body(request, '{"text": "[applause]"}')
        if not isinstance(fields.get("text"), str) or not (text := _caption_text(fields["text"])):
            raise malformed
        return _answer(HTTPStatus.CREATED, (await ledger.add(self._store, request.path_params["room"], text)).message())

    async def names(self, request: Request) -> Response:
        return respond_json({"names": (await self._store.notes(request.path_params["room"])).names})

    async def set_name(self, request: Request) -> Response:
        voice = _voice(whole_number("a speaker", request.path_params["speaker"]))
        fields, malformed = await _body(request, '{"name": "Ana"}')
        if not isinstance(name := fields.get("name"), str):
            raise malformed
        await self._store.set_note(request.path_params["room"], str(voice), name.strip() and checked_name(name))
        return await self.names(request)

    async def terms(self, request: Request) -> Response:
        return respond_json({"terms": (await self._store.notes(request.path_params["room"])).terms})

    async def set_terms(self, request: Request) -> Response:
        fields, malformed = await _body(request, '{"terms": ["Siobhán"]}')
        if not isinstance(given := fields.get("terms"), list) or not all(isinstance(term, str) for term in given):
            raise malformed
        terms = [_plain(term, "a term") for term in checked_terms(given)]
        if driver := self._service.driver:
            driver.check(StreamOptions(terms=terms, replaces=True))  # The model may take no terms.
        await self._store.set_note(request.path_params["room"], TERMS, json.dumps(terms) if terms else "")
        return await self.terms(request)


def _answer(status: HTTPStatus, fields: dict[str, Any]) -> Response:
    return respond(status, json.dumps(fields, ensure_ascii=False), "application/json")
