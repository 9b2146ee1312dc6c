"""Parses what a client of /v1/stream sends. No I/O."""

import json
import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import parse_qsl

from streamd.audio.pcm import AudioFormat
from streamd.config import suggest
from streamd.errors import ProtocolError, SettingsError

MAX_FRAME_BYTES = 16 << 20
MAX_MESSAGE_CHARACTERS = 65_536
MAX_JSON_DEPTH = 16

_PARAMETERS = ("sample_rate", "encoding", "channels", "language", "prompt", "endpointing", "token")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True, slots=True)
class StreamRequest:
    """None leaves the choice to the daemon's settings."""

    audio_format: AudioFormat
    language: str | None
    prompt: str | None
    endpointing: bool | None


def parse_query(query: str) -> StreamRequest:
    try:
        pairs = parse_qsl(query, keep_blank_values=True, errors="strict")
    except ValueError:
        raise SettingsError("the query string is not percent-encoded UTF-8") from None
    values: dict[str, str] = {}
    for name, value in pairs:
        if name not in _PARAMETERS:
            raise SettingsError(f"unknown parameter {name[:40]!r}; {suggest(name, _PARAMETERS)}")
        if values.setdefault(name, value) != value:
            raise SettingsError(f"{name} is given twice, with different values")

    def number(name: str, default: int) -> int:
        text = values.get(name) or str(default)
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise SettingsError(f"{name} must be a whole number, not {text[:40]!r}")
        return int(text)

    endpointing = values.get("endpointing", "").lower()
    if endpointing and endpointing not in _BOOLEANS:
        raise SettingsError(f"endpointing must be true or false, not {endpointing[:40]!r}")
    audio_format = AudioFormat(number("sample_rate", 16_000), values.get("encoding") or "s16le", number("channels", 1))
    return StreamRequest(audio_format, values.get("language") or None, values.get("prompt"), _BOOLEANS.get(endpointing))


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH):
        nested = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        level = [child for children in nested for child in children]
    return any(isinstance(each, dict | list) for each in level)


def parse_command(text: str) -> Literal["flush", "end"]:
    if len(text) > MAX_MESSAGE_CHARACTERS:
        raise ProtocolError(f"a text frame may have {MAX_MESSAGE_CHARACTERS} characters; send audio in binary frames")
    too_deep = ProtocolError(f"JSON may be nested {MAX_JSON_DEPTH} deep at most")
    try:
        message = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise ProtocolError("a text frame must be JSON; send audio in binary frames") from None
    if _is_too_deep(message):
        raise too_deep
    match message:
        case {"type": "flush"}:
            return "flush"
        case {"type": "end"}:
            return "end"
    raise ProtocolError('unknown message; send {"type": "flush"} or {"type": "end"}')
