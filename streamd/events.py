"""What a stream reports. Times are seconds of audio since the stream began."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Annotated, Literal, TypeVar, get_args

from pydantic import Field, TypeAdapter


@dataclass(frozen=True, slots=True)
class Word:
    """A word with its punctuation; in scripts without spaces, a character or a few."""

    word: str
    start: float
    end: float
    confidence: float
    speaker: int | None = field(default=None, kw_only=True)  # Voices count from 0, if labels were asked for.


@dataclass(frozen=True, slots=True)
class OfChannel:
    """`channel` is set where each channel of one input is a stream of its own. A room does not store it."""

    channel: Annotated[int | None, Field(exclude=True)] = field(default=None, kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class Ready:
    """Opens a connection. `received` counts the bytes of audio that a resumable stream already has."""

    stream: str
    model: str
    received: int | None = None


@dataclass(frozen=True, slots=True)
class Ack:
    """Tells a resumable stream how many bytes of audio have arrived."""

    received: int


@dataclass(frozen=True, slots=True)
class Partial(OfChannel):
    """The open segment so far. `stable` is a prefix of `text` that only grows."""

    segment: int
    text: str
    stable: str
    audio_end: float


@dataclass(frozen=True, slots=True)
class Final(OfChannel):
    """Closes a segment. `text` begins with the last `stable`, and is empty if the partials came to nothing."""

    segment: int
    text: str
    start: float
    end: float
    language: str
    words: tuple[Word, ...]
    model: str | None = field(default=None, kw_only=True)  # The one that wrote it.
    speaker: int | None = field(default=None, kw_only=True)
    speaker_name: str | None = field(default=None, kw_only=True)  # That of its microphone or of its voice, in a room.


@dataclass(frozen=True, slots=True)
class Revision(OfChannel):
    """Replaces the final of `segment`. Empty text removes it. Only a stream that asked for revisions gets any."""

    segment: int
    text: str
    start: float
    end: float
    language: str
    words: tuple[Word, ...]
    by: Literal["model", "editor"] = "model"
    model: str | None = field(default=None, kw_only=True)
    speaker: int | None = field(default=None, kw_only=True)
    speaker_name: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True, slots=True)
class Speakers(OfChannel):
    """Better labels for earlier finals, by their segments. Only a stream that asked for revisions gets any."""

    segments: dict[int, int]


@dataclass(frozen=True, slots=True)
class Turn(OfChannel):
    """A turn may hold several finals, and its end closes the open segment first. Only a stream that asks gets any."""

    turn: int
    state: Literal["started", "ended"]
    text: str
    audio_end: float


@dataclass(frozen=True, slots=True)
class Gap:
    """Audio was lost before it reached the engine."""

    start: float
    end: float


@dataclass(frozen=True, slots=True)
class Error:
    """A `StreamdError`, as a client sees it."""

    code: str
    message: str
    retry_after: int | None = None


@dataclass(frozen=True, slots=True)
class Flushed(OfChannel):
    """Answers a flush, after any `Final` that it caused."""


@dataclass(frozen=True, slots=True)
class Done(OfChannel):
    """The last event of a stream that ended normally."""


Event = Ready | Ack | Partial | Final | Revision | Speakers | Turn | Gap | Error | Flushed | Done


def _given(items: Iterable[tuple[str, object]]) -> dict[str, object]:
    return {name: value for name, value in items if value is not None}


def to_json(event: Event, **more: object) -> str:
    """The event as a message of the WebSocket protocol, with any further fields."""
    given = asdict(event, dict_factory=_given) | _given(more.items())
    return json.dumps({"type": type(event).__name__.lower(), **given}, ensure_ascii=False)


_KINDS = {kind.__name__.lower(): TypeAdapter(kind) for kind in get_args(Event)}


def from_json(message: str | bytes) -> Event | None:
    """None for a type that this version does not know. Raises `ValueError` for a malformed message."""
    given = json.loads(message)
    kind = _KINDS.get(str(given.get("type"))) if isinstance(given, dict) else None
    return kind.validate_python(given) if kind else None


def as_revision(final: Final) -> Revision:
    return Revision(**{each.name: getattr(final, each.name) for each in fields(Final)})


Said = TypeVar("Said", bound=Partial | Final | Revision)


def shifted(event: Said, segment: int, offset_s: float) -> Said:
    """The same words, as part of a longer whole."""
    if isinstance(event, Partial):
        return replace(event, segment=segment, audio_end=round(event.audio_end + offset_s, 3))
    words = (replace(w, start=round(w.start + offset_s, 3), end=round(w.end + offset_s, 3)) for w in event.words)
    start, end = round(event.start + offset_s, 3), round(event.end + offset_s, 3)
    return replace(event, segment=segment, start=start, end=end, words=tuple(words))
