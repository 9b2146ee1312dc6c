"""What a room's log holds, and how a publisher's words take their place in it. No I/O."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import reduce
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from streamd.events import Final, Gap, Partial, Revision, Speakers, Word, shifted
from streamd.text.scripts import joint

Span = tuple[float, float]
Author = Literal["model", "editor"]

FIRST_EPOCH = "0"

_SAME_PANEL_S = 600  # A microphone that begins later than this after the last caption begins a new talk.


class Hole(StrEnum):
    """What a room lacks at the place of a mark, which is a caption with no text."""

    AUDIO = "audio"
    CAPTIONS = "captions"


@dataclass(frozen=True, slots=True)
class Head:
    """How far a room's log reaches. `epoch` changes when the room is deleted, and `salt` when its key does."""

    epoch: str = FIRST_EPOCH
    seq: int = 0
    segments: int = 0
    salt: str = field(default="", compare=False)
    holes: int = field(default=0, compare=False)  # This counts the marks that no editor has filled in.

    def including(self, captions: Collection["Caption"]) -> "Head":
        seq = max([self.seq, *(each.last_seq for each in captions)])
        segments = max([self.segments, *(each.final.segment + 1 for each in captions)])
        new_holes = sum(bool(each.missing) for each in captions if each.final.segment >= self.segments)
        return replace(self, seq=seq, segments=segments, holes=self.holes + new_holes)


@dataclass(frozen=True, slots=True)
class Write:
    """A final, its revision or its new label, in its publisher's own times and numbers. `span` is the final's."""

    room: str
    publisher: str
    event: Final | Revision | Speakers | Gap  # A gap is a part of the final that was another microphone's voice.
    span: Span
    at: float | None
    hole: Hole | None = None
    lead_s: float = 0.0  # The room's first microphone began this long before this one.

    @classmethod
    def of_lost_captions(cls, room: str) -> Self:
        """A mark at the room's end, for captions of which nothing more is known."""
        return cls(room, uuid.uuid4().hex, Final(0, "", 0, 0, "", ()), (0, 0), None, Hole.CAPTIONS)


@dataclass(frozen=True, slots=True)
class OpenCaption(Partial):
    """A room's partial."""

    end_at: float  # This is the Unix time at which the audio at `audio_end` was spoken.
    mic: str | None = None
    labelled: bool = False  # Whether its final will have a voice.
    lead_s: float = 0.0  # As in `Write`.

    def message(self, *, times: bool = False) -> dict[str, Any]:
        fields: dict[str, Any] = {"type": "partial", "segment": self.segment, "text": self.text, "stable": self.stable}
        more = {"speaker_name": self.mic, "labelled": self.labelled, "end_at": times and self.end_at}
        return fields | {"audio_end": self.audio_end} | {name: value for name, value in more.items() if value}


@dataclass(frozen=True, slots=True)
class Caption:
    """One segment of a room. It stands in the log at `seq`, and again at `revised_seq` once it has been revised."""

    final: Final  # It has the newest text, and the room's times and number.
    seq: int
    at: float | None
    publisher: Annotated[str, Field(alias="speaker")]  # The alias is its name in the stored formats.
    own_segment: int
    span: Span  # This is the part of the publisher's own audio that the first text covered.
    offset_s: float  # Adding this turns the publisher's times into the room's.
    reach_s: float  # No span of this publisher's, up to this one, ends later. A final may be stored out of order.
    revised_seq: int | None = None
    by: Author | None = None
    hole: Hole | None = None  # It began as a mark, and not as one of its publisher's finals.
    voice_by: Author | None = None  # It is set once the caption has been moved to another voice.
    is_added: bool = False  # An editor wrote it. It has the publisher of the caption before it, whose times run on.

    @property
    def mic(self) -> str | None:
        """A voice's name may change, so it is never stored with a caption."""
        return self.final.speaker_name

    @property
    def is_spoken(self) -> bool:
        return not (self.hole or self.is_added)

    def speaker_name(self, names: Mapping[int, str]) -> str | None:
        return self.mic if self.final.speaker is None else names.get(self.final.speaker, self.mic)

    @property
    def missing(self) -> Hole | None:
        return None if self.final.text else self.hole

    @property
    def origin(self) -> tuple[str, Span]:
        """It stays the same through revisions, and wherever the caption is put."""
        return self.publisher, self.span

    @property
    def last_seq(self) -> int:
        return self.revised_seq or self.seq

    @property
    def entries(self) -> list["Entry"]:
        return [Entry(seq, self) for seq in (self.seq, self.revised_seq) if seq]


@dataclass(frozen=True, slots=True)
class Entry:
    """A place in the log: a caption's final, or its revision."""

    seq: int
    caption: Caption

    @property
    def is_revision(self) -> bool:
        return self.seq != self.caption.seq

    def message(self, names: Mapping[int, str] = {}, *, numbered: bool = True, words: bool = True) -> dict[str, Any]:
        """The entry as a viewer gets it."""
        caption, final = self.caption, self.caption.final
        fields: dict[str, Any] = {
            "type": "revision" if self.is_revision else "final",
            "segment": final.segment,
            "text": final.text,
            "start": final.start,
            "end": final.end,
            "language": final.language,
        }
        voice = {} if final.speaker is None else {"speaker": final.speaker}
        if words:
            fields["words"] = [
                {"word": word.word, "start": word.start, "end": word.end, "confidence": word.confidence, **voice}
                for word in final.words
            ]
        more = {
            "model": final.model,
            "speaker_name": caption.speaker_name(names),
            "mic": caption.mic,
            "added": caption.is_added,
        }
        fields |= voice | {name: value for name, value in more.items() if value}
        if self.is_revision:
            fields["by"] = caption.by or caption.voice_by or "model"
        if caption.missing:
            fields["hole"] = caption.missing
        if caption.at is not None:
            fields["at"] = caption.at
        if numbered:
            fields["seq"] = self.seq
        return fields


def _offset_after(last: Caption | None, publisher: str) -> float:
    if last is None:
        return 0.0
    return last.offset_s if last.publisher == publisher else last.final.end


def _offset_on_panel(last: Caption | None, began_at: float, start_s: float, lead_s: float) -> float:
    """Microphones each count their own time, so the wall's clock says where one's words stand among the others'."""
    if last is None:
        return lead_s
    if last.at is None or not (last.mic or last.is_added) or began_at > last.at + _SAME_PANEL_S:
        return last.final.end + lead_s
    return round(max(last.offset_s + last.span[0] + began_at - last.at, -start_s), 3)


def placed(head: Head, last: Caption | None, write: Write, final: Final, at: float | None, reach_s: float) -> Caption:
    """Times and segment numbers run on from the room's last caption. `final` is what is new in the `write`."""
    publisher = write.publisher
    offset_s = _offset_after(last, publisher)
    if final.speaker_name and at is not None:
        offset_s = _offset_on_panel(last, at - final.start, final.start, write.lead_s)
    elif last and last.publisher != publisher and final.segment:
        # This publisher began before the other one did, so only the time from here on is new to the room.
        offset_s = max(0.0, offset_s - final.start)
    origin = (publisher, final.segment, (final.start, final.end), offset_s, max(reach_s, final.end))
    return Caption(shifted(final, head.segments, offset_s), head.seq + 1, at, *origin)


def placed_in_passing(last: Caption | None, publisher: str, event: OpenCaption | Gap) -> OpenCaption | Gap:
    offset_s = _offset_after(last, publisher)
    if isinstance(event, Gap):
        return Gap(round(event.start + offset_s, 3), round(event.end + offset_s, 3))
    if event.mic:
        offset_s = _offset_on_panel(last, event.end_at - event.audio_end, event.audio_end, event.lead_s)
    return shifted(event, last.final.segment + 1 if last else 0, offset_s)


def not_yet_held(final: Final, held: Sequence[Caption]) -> Final | None:
    """What is left of a final after the words whose audio these captions of the same publisher already cover."""
    if any((each.own_segment, each.span) == (final.segment, (final.start, final.end)) for each in held):
        return None
    spans = [each.span for each in held]
    words = tuple(w for w in final.words if not any(start < (w.start + w.end) / 2 < end for start, end in spans))
    return cut_to(final, words)


def cut_to(final: Final, words: tuple[Word, ...]) -> Final | None:
    """The final with only these of its words, or None if they have all gone."""
    if len(words) == len(final.words):
        return final
    if not words:
        return None
    text = reduce(lambda before, after: before + joint(before, after) + after, (word.word for word in words))
    return replace(final, text=text, start=words[0].start, end=words[-1].end, words=words)
