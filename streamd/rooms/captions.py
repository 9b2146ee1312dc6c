"""What a room's log holds, and how a publisher's words take their place in it. No I/O."""

import re
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from enum import StrEnum
from functools import reduce
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from streamd.events import Final, Gap, Partial, Revision, Word, shifted
from streamd.text.scripts import UNSPACED_CHARACTER, joint

Span = tuple[float, float]
Author = Literal["model", "editor"]

FIRST_EPOCH = "0"

_WORD = re.compile(rf"{UNSPACED_CHARACTER.pattern}|(?:(?!{UNSPACED_CHARACTER.pattern})\S)+")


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
    """A publisher's final or revision, in the publisher's own times and numbers. `span` is always that of the final."""

    room: str
    publisher: str
    event: Final | Revision
    span: Span
    at: float | None
    hole: Hole | None = None

    @classmethod
    def of_lost_captions(cls, room: str) -> Self:
        """A mark at the room's end, for captions of which nothing more is known."""
        return cls(room, uuid.uuid4().hex, Final(0, "", 0, 0, "", ()), (0, 0), None, Hole.CAPTIONS)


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

    def message(self, *, numbered: bool = True, words: bool = True) -> dict[str, Any]:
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
        if words:
            fields["words"] = [
                {"word": word.word, "start": word.start, "end": word.end, "confidence": word.confidence}
                for word in final.words
            ]
        if final.model:
            fields["model"] = final.model
        if self.is_revision:
            fields["by"] = caption.by or "model"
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


def placed(head: Head, last: Caption | None, publisher: str, final: Final, at: float | None, reach_s: float) -> Caption:
    """Times and segment numbers run on from the room's last caption."""
    offset_s = _offset_after(last, publisher)
    if last and last.publisher != publisher and final.segment:
        # This publisher began before the other one did, so only the time from here on is new to the room.
        offset_s = max(0.0, offset_s - final.start)
    origin = (publisher, final.segment, (final.start, final.end), offset_s, max(reach_s, final.end))
    return Caption(shifted(final, head.segments, offset_s), head.seq + 1, at, *origin)


def placed_in_passing(last: Caption | None, publisher: str, event: Partial | Gap) -> Partial | Gap:
    offset_s = _offset_after(last, publisher)
    if isinstance(event, Gap):
        return Gap(round(event.start + offset_s, 3), round(event.end + offset_s, 3))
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


def revised(head: Head, caption: Caption, revision: Revision) -> Caption:
    """`revision` is in the publisher's own times."""
    new = shifted(revision, caption.final.segment, caption.offset_s)
    final = replace(caption.final, text=new.text, start=new.start, end=new.end, language=new.language, words=new.words)
    return replace(caption, final=replace(final, model=new.model), revised_seq=head.seq + 1, by="model")


def corrected(head: Head, caption: Caption, text: str) -> Caption:
    final = replace(caption.final, text=text, words=_timed_words(caption.final, text))
    return replace(caption, final=final, revised_seq=head.seq + 1, by="editor")


def _timed_words(final: Final, text: str) -> tuple[Word, ...]:
    """Words that stay keep their times. New ones share the time between their neighbours."""
    old, new = final.words, _WORD.findall(text)
    words: list[Word] = []
    matcher = SequenceMatcher(None, [word.word for word in old], new)
    for change, old_first, old_end, new_first, new_end in matcher.get_opcodes():
        if change == "equal":
            words += old[old_first:old_end]
            continue
        if change == "delete":
            continue
        if change == "replace":
            start, end = old[old_first].start, old[old_end - 1].end
        else:
            start = old[old_first - 1].end if old_first else final.start
            end = old[old_end].start if old_end < len(old) else final.end
        like = old[min(old_first, len(old) - 1)] if old else Word("", start, end, 1.0)
        share = (end - start) / (new_end - new_first)
        for index, word in enumerate(new[new_first:new_end]):
            begins, ends = round(start + index * share, 3), round(start + (index + 1) * share, 3)
            words.append(replace(like, word=word, start=begins, end=ends, confidence=1.0))
    return tuple(words)
