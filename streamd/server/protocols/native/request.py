"""Parses what clients send. No I/O."""

import json
import re
import time
import unicodedata
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote

from starlette.requests import HTTPConnection

from streamd.audio.pcm import AudioFormat
from streamd.config import Fillers, suggest
from streamd.engine.stream.intake import Declared, Source
from streamd.errors import ProtocolError, SettingsError
from streamd.text.numerals.redaction import Redaction, redactions
from streamd.text.speakers import checked_name

MAX_FRAME_BYTES = 16 << 20
MAX_MESSAGE_CHARACTERS = 65_536
MAX_JSON_DEPTH = 16
MAX_ROOM_CHARACTERS = 100
MAX_QUERY_PARAMETERS = 2_000

_FORMAT = ("sample_rate", "encoding", "channels")
_SWITCHES = ("endpointing", "translate", "partials", "revisions", "status", "takeover", "numerals", "turns")
_RESUMING = ("resume", "segment", "kept", "turn", "first_speaker")
_TEXT = ("language", "prompt", "term", "fillers", "speakers", "redact")
_PARAMETERS = (*_FORMAT, *_SWITCHES, *_RESUMING, *_TEXT, "token", "room", "mic", "elapsed")
_POSITION_DIGITS = 15
_SPEAKER_DIGITS = 4
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True, slots=True)
class StreamRequest:
    """None leaves the choice to the daemon's settings."""

    source: Source
    language: str | None
    prompt: str | None
    terms: tuple[str, ...] | None
    translate: bool | None
    endpointing: bool | None
    partials: bool
    revisions: bool
    status: bool
    room: str | None
    takeover: bool
    resume: str | None
    segment: int | None
    kept: int | None
    fillers: Fillers | None
    speakers: int | Literal["auto"] | None
    numerals: bool | None
    redact: frozenset[Redaction]
    turns: bool
    turn: int
    first_speaker: int
    mic: str | None
    began_at: float | None  # This is the Unix time of the talk's first audio, if the client has said.


def query_of(request: HTTPConnection) -> str:
    query: str = request.scope["query_string"].decode()
    if query.count("&") >= MAX_QUERY_PARAMETERS:
        raise SettingsError(f"a query string may have {MAX_QUERY_PARAMETERS} parameters")
    return query


def query_pairs(query: str) -> list[tuple[str, str]]:
    try:
        return parse_qsl(query, keep_blank_values=True, errors="strict")
    except ValueError:
        raise SettingsError("the query string is not percent-encoded UTF-8") from None


def whole_number(name: str, text: str, digits: int = 9) -> int:
    if not re.fullmatch(f"[0-9]{{1,{digits}}}", text):
        raise SettingsError(f"{name} must be a whole number, not {text[:40]!r}")
    return int(text)


def boolean(name: str, text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise SettingsError(f"{name} must be true or false, not {text[:40]!r}")
    return _BOOLEANS[text.lower()]


def _fillers(text: str | None) -> Fillers | None:
    match text:
        case "keep" | "drop" | None:
            return text
    raise SettingsError(f"fillers must be keep or drop, not {text[:40]!r}")


def _speakers(text: str | None) -> int | Literal["auto"] | None:
    match text:
        case "auto" | None:
            return text
    if not re.fullmatch("[1-9][0-9]{0,2}", text):
        raise SettingsError(f"speakers must be auto or the number of voices, not {text[:40]!r}")
    return int(text)


def _began_at(elapsed: str | None) -> float | None:
    if elapsed is None:
        return None
    if not re.fullmatch(r"[0-9]{1,8}(\.[0-9]{0,20})?", elapsed):
        raise SettingsError(f"elapsed must be a number of seconds, not {elapsed[:40]!r}")
    return time.time() - float(elapsed)


def room_name(text: str, *, quoted: bool = False) -> str:
    """Any text will do, because a name is never used as a path or as markup."""
    name = unicodedata.normalize("NFC", unquote(text) if quoted else text)
    unfit = any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") or each == "\ufffd" for each in name)
    # Browsers take the last two for steps in a path, however they are encoded.
    if unfit or len(name) > MAX_ROOM_CHARACTERS or name.strip() in ("", ".", ".."):
        raise SettingsError(f"a room's name is one line of 1 to {MAX_ROOM_CHARACTERS} characters, and not . or ..")
    return name


def parse_query(query: str) -> StreamRequest:
    values: dict[str, str] = {}
    repeated: dict[str, list[str]] = {"term": [], "redact": []}
    for name, value in query_pairs(query):
        if name not in _PARAMETERS:
            raise SettingsError(f"unknown parameter {name[:40]!r}; {suggest(name, _PARAMETERS)}")
        if name in repeated:
            repeated[name].append(value)
        elif values.setdefault(name, value) != value:
            raise SettingsError(f"{name} is given twice, with different values")
    given = {name: value for name, value in values.items() if value}
    source: Source = "container" if given.get("encoding") == "auto" else Declared(AudioFormat())
    if source != "container" and given.keys() & {*_FORMAT, "kept"}:
        rate = whole_number("sample_rate", given.get("sample_rate", "16000"))
        source = AudioFormat(rate, given.get("encoding", "s16le"), whole_number("channels", given.get("channels", "1")))
    if source == "container" and "kept" in given:
        raise SettingsError("kept needs raw audio, because a container cannot be read from the middle")
    if given.keys() & _RESUMING and not re.fullmatch(r"[\w-]{16,128}", given.get("resume", ""), re.ASCII):
        raise SettingsError("resume must be a random key of 16 to 128 letters, digits, - and _")
    if "mic" in given and "room" not in given:
        raise SettingsError("mic names one of a room's microphones, so it needs room")
    switches = {name: boolean(name, given[name]) for name in _SWITCHES if name in given}
    return StreamRequest(
        source,
        given.get("language"),
        values.get("prompt"),
        tuple(repeated["term"]) or None,
        switches.get("translate"),
        switches.get("endpointing"),
        switches.get("partials", True),
        switches.get("revisions", False),
        switches.get("status", False),
        room_name(given["room"]) if "room" in given else None,
        switches.get("takeover", False),
        given.get("resume"),
        whole_number("segment", given["segment"]) if "segment" in given else None,
        whole_number("kept", given["kept"], _POSITION_DIGITS) if "kept" in given else None,
        _fillers(given.get("fillers")),
        _speakers(given.get("speakers")),
        switches.get("numerals"),
        redactions(kind for text in repeated["redact"] for kind in text.split(",") if kind),
        switches.get("turns", False),
        whole_number("turn", given.get("turn", "0")),
        whole_number("first_speaker", given.get("first_speaker", "0"), _SPEAKER_DIGITS),
        checked_name(given["mic"]) if "mic" in given else None,
        _began_at(given.get("elapsed")),
    )


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        nested = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        level = [child for children in nested for child in children]
    return any(isinstance(each, dict | list) for each in level)


def parse_json(text: str) -> Any:
    if len(text) > MAX_MESSAGE_CHARACTERS:
        raise ProtocolError(f"a text frame may have {MAX_MESSAGE_CHARACTERS} characters, apart from audio")
    too_deep = ProtocolError(f"JSON may be nested {MAX_JSON_DEPTH} deep at most")
    try:
        message = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise ProtocolError("a text frame must be JSON") from None
    if _is_too_deep(message):
        raise too_deep
    return message


def parse_command(text: str) -> Literal["flush", "end"] | list[str]:
    """A list is the stream's new terms."""
    match parse_json(text):
        case {"type": "flush"}:
            return "flush"
        case {"type": "end"}:
            return "end"
        case {"type": "terms", "terms": list(terms)} if all(isinstance(term, str) for term in terms):
            return terms
        case {"type": "terms"}:
            raise ProtocolError("a terms message needs terms, which is a list of strings")
    raise ProtocolError('unknown message; send {"type": "flush"}, {"type": "end"}, or audio in a binary frame')
