"""A whole room as a file, given out while it is being made."""

import asyncio
import heapq
import io
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from streamd.errors import RoomDeletedError, SettingsError
from streamd.events import Final, shifted
from streamd.rooms.captions import Caption, Head, cut_to
from streamd.rooms.clock import Hindsight
from streamd.rooms.stores.contract import Reader
from streamd.text.formats import Format, Transcript
from streamd.text.missing import Missing

MAX_OFFSET_S = 1_000_000

_CAPTIONS_PER_READ = 40
_SORTED_WITHIN = 512  # Microphones' finals arrive out of order, by as much as ten minutes after an outage.
_TURN_S = 0.002  # An export holds the event loop, and Python's lock, for about this long at a time.
_LONGEST_REST_S = 0.01
_BREAK_S = 2  # Within one stream, only a longer break is believed.


@dataclass(frozen=True, slots=True)
class _TimedFinal(Final):
    at: float | None


@dataclass
class Timeline:
    """Turns a room's times into those of an export. Captions must come in order."""

    keeps_breaks: bool = False
    offset_s: float = 0.0
    _breaks_s: float = 0.0
    _began_at: float | None = None
    _publisher: str | None = None

    @classmethod
    def parse(cls, query: Mapping[str, str]) -> Self:
        if (clock := query.get("clock") or "audio") not in ("audio", "wall"):
            raise SettingsError(f"clock must be audio or wall, not {clock[:40]!r}")
        try:
            offset_s = float(query.get("offset") or 0)
        except ValueError:
            offset_s = math.nan
        if not abs(offset_s) <= MAX_OFFSET_S:
            raise SettingsError(f"offset must be a number of seconds from -{MAX_OFFSET_S} to {MAX_OFFSET_S}")
        return cls(clock == "wall", offset_s)

    def place(self, caption: Caption) -> Final | None:
        """None for a caption that lies before the start."""
        if self.keeps_breaks and caption.at is not None and not caption.is_added:
            began_at = caption.at - caption.final.start
            self._began_at = began_at if self._began_at is None else self._began_at
            new_break_s = began_at - self._began_at - self._breaks_s
            if new_break_s > (_BREAK_S if caption.publisher == self._publisher else 0):
                self._breaks_s += new_break_s
            self._publisher = caption.publisher
        shift_s = self._breaks_s + self.offset_s
        final = shifted(caption.final, caption.final.segment, shift_s) if shift_s else caption.final
        if final.start >= 0:
            return final
        words = tuple(replace(word, start=max(word.start, 0.0)) for word in final.words if word.end > 0)
        return cut_to(replace(final, start=0.0, words=words) if len(words) == len(final.words) else final, words)


class Exporter:
    """While anyone is speaking, all exports together take at most half of the event loop's time, in short turns."""

    def __init__(self, store: Reader, has_streams: Callable[[], bool]) -> None:
        self._store, self._has_streams = store, has_streams
        self._turn = asyncio.Lock()

    async def parts(self, room: str, head: Head, kind: Format, timeline: Timeline) -> AsyncIterator[bytes]:
        """Raises if the room is deleted meanwhile, so that a part of the file is not taken for the whole."""
        out = io.StringIO()
        transcript = Transcript(out, kind, room, label="room")
        hindsight, names = Hindsight(), (await self._store.notes(room)).names
        unsorted: list[tuple[float, int, Caption]] = []

        def add(caption: Caption) -> None:
            caption = hindsight.corrected(caption)
            if not (final := timeline.place(caption)) or final.end < 0:
                return
            if caption.missing:
                transcript.add_hole(Missing(caption.missing.value, final.start, final.end))
            elif final.text:
                fields = (final.segment, final.text, final.start, final.end, final.language, final.words)
                timed = _TimedFinal(
                    *fields,
                    caption.at,
                    model=final.model,
                    speaker=final.speaker,
                    speaker_name=caption.speaker_name(names),
                )
                transcript.add(timed, apart=caption.is_added)

        def sort(caption: Caption) -> None:
            heapq.heappush(unsorted, (caption.final.start, caption.final.segment, caption))
            if len(unsorted) > _SORTED_WITHIN:
                add(heapq.heappop(unsorted)[-1])

        for take in (hindsight.see, sort) if timeline.keeps_breaks else (sort,):
            for first in range(0, head.segments, _CAPTIONS_PER_READ):
                await self._take_some(room, head, first, take)
                yield _taken(out)
        while unsorted:
            async with self._turn:
                some = [heapq.heappop(unsorted)[-1] for _ in range(min(_CAPTIONS_PER_READ, len(unsorted)))]
                await self._in_turns(some, add, time.perf_counter())
            yield _taken(out)
        transcript.close()
        yield _taken(out)

    async def _take_some(self, room: str, head: Head, first: int, take: Callable[[Caption], None]) -> None:
        async with self._turn:
            started_s = time.perf_counter()
            captions = await self._store.captions(room, first, min(first + _CAPTIONS_PER_READ, head.segments))
            if (await self._store.head(room)).epoch != head.epoch:
                raise RoomDeletedError("the room was deleted while it was being exported")
            await self._in_turns(captions, take, started_s)

    async def _in_turns(self, captions: Iterable[Caption], take: Callable[[Caption], None], started_s: float) -> None:
        for caption in captions:
            take(caption)
            if (worked_s := time.perf_counter() - started_s) > _TURN_S:
                await asyncio.sleep(min(worked_s, _LONGEST_REST_S) if self._has_streams() else 0)
                started_s = time.perf_counter()


def _taken(out: io.StringIO) -> bytes:
    text = out.getvalue()
    out.seek(0)
    out.truncate()
    return text.encode(errors="replace")
