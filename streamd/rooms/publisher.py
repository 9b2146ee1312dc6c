"""One stream's hold on a room."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from streamd.engine.stream.notices import Notice
from streamd.errors import StorageError, StreamdError
from streamd.events import Done, Final, Gap, Partial, Revision, as_revision, shifted
from streamd.rooms import ledger
from streamd.rooms.captions import Caption, Hole, Span, Write
from streamd.rooms.clock import WallClock
from streamd.rooms.stores.contract import Store

log = logging.getLogger(__name__)

_LONGEST_OUTAGE_S = 3_600
_REVISED_WITHIN = 64  # A publisher that carries on is told again of the revisions to this many of its last finals.
_MARK_AFTER_S = 3  # Lost audio is marked after the words that came before it, or this soon if there are none.
_LEAST_HOLE_S = 1  # Less than this between two losses, or before a resumed stream, does not count.
# A client may drop audio that held no speech once it is 90 s old, and the speaker's page keeps ten minutes. So if what
# a client still has is of an age between these, the rest was silence.
_SILENCE_AGES_S = (80, 590)


class Held(NamedTuple):
    """What a room holds of a talk beyond what its publisher knows of, in the publisher's own times and numbers."""

    finals: list[Final]
    revisions: list[Revision]
    reach_s: float


class Publisher:
    """`id` is the same for every stream of one talk."""

    def __init__(self, store: Store, room: str, publisher_id: str, forget: Callable[[], object]) -> None:
        self._store, self._room, self.id, self._forget = store, room, publisher_id, forget
        self.clock, self.joined_at = WallClock(), time.time()
        self.on_ousted: Callable[[StreamdError], object] | None = None
        """Ends the stream after its last words, and tells its client why. Without it, nobody can take the room."""
        self.is_leaving = False  # Once this is set, only the last words remain.
        self.left = asyncio.Event()
        self._released = False
        self._finals: dict[int, tuple[Span, float | None]] = {}  # It has the span and the time of each recent final.
        self._next_segment = 0
        self._is_in_sentence = False
        self._unmarked: list[Gap] = []
        self._marking: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()

    @property
    def trouble(self) -> str | None:
        """Why the newest captions are not safe, if they are not."""
        return self._store.trouble(self._room)

    def time_of(self, segment: int) -> float | None:
        return self._finals[segment][1] if segment in self._finals else None

    def oust(self, fault: StreamdError) -> None:
        if self.on_ousted and not self.is_leaving:
            self.is_leaving = True
            self.on_ousted(fault)

    async def carry_on(self, segment: int, own_s: float) -> Held:
        """For a publisher that lacks the finals from `segment` on, and has its audio from `own_s` on."""
        try:
            began_at, head = time.time() - own_s - _LONGEST_OUTAGE_S, await self._store.head(self._room)
            own = await ledger.spoken_by(
                self._store, self._room, head, self.id, began_at, lambda c: c.own_segment < segment - _REVISED_WITHIN
            )
        except StorageError:
            own = []  # The audio is then decoded again, and the room leaves out the words that it already has.
        own = sorted((caption for caption in own if not caption.hole), key=lambda caption: caption.span)
        if own and own[-1].at is not None:
            self.clock.carry_on(own[-1].at - own[-1].span[0])
        elif own_s:
            self.clock.carry_on(None)
        finals: list[Final] = []
        revisions: list[Revision] = []
        for caption in own:
            if caption.own_segment >= segment:
                finals.append(_as_spoken(caption, segment + len(finals)))
                self._remember(finals[-1].segment, caption.span, caption.at)
            elif caption.by == "model":
                revisions.append(as_revision(_as_spoken(caption, caption.own_segment)))
        self._next_segment = segment + len(finals)
        if own and own[-1].own_segment == segment - 1 and _has_dropped_speech(own[-1], own_s):
            self._note(Gap(own[-1].span[1], round(own_s, 3)))
        return Held(finals, revisions, own[-1].span[1] if own else 0.0)

    async def publish(self, notices: Iterable[Notice]) -> None:
        for event in notices:
            if isinstance(event, Final):
                self._remember(event.segment, (event.start, event.end), round(self.clock.began_at + event.start, 3))
                await self._mark_before(event.start)
                await self._write(event)
                self._next_segment, self._is_in_sentence = event.segment + 1, False
                await self._mark_before(event.end)
            elif isinstance(event, Revision) and event.segment in self._finals:
                await self._write(event)
            elif isinstance(event, Partial | Gap):
                self.announce(event)
            elif isinstance(event, Done):
                await self.leave()  # A client that hears `done` then finds the room whole and free.

    def _remember(self, segment: int, span: Span, at: float | None) -> None:
        self._finals[segment] = (span, at)
        self._finals.pop(segment - ledger.MAX_LOOKBACK, None)

    async def _write(self, event: Final | Revision) -> None:
        try:
            await self._store.write(Write(self._room, self.id, event, *self._finals[event.segment]))
        except StorageError as error:
            log.error("a room's caption was not saved, and its stream ends: %s", error)
            raise

    def announce(self, event: Partial | Gap) -> None:
        self._store.announce(self._room, self.id, event)
        if isinstance(event, Gap):
            self._note(event)
        else:
            self._is_in_sentence = True

    def _note(self, gap: Gap) -> None:
        if self._unmarked and gap.start - self._unmarked[-1].end < _LEAST_HOLE_S:
            gap = Gap(self._unmarked.pop().start, gap.end)
        self._unmarked.append(gap)
        if not self._marking or self._marking.done():
            self._marking = asyncio.create_task(self._mark_soon())

    async def _mark_soon(self) -> None:
        while self._unmarked:
            await asyncio.sleep(_MARK_AFTER_S)
            if not self._is_in_sentence:
                await self._mark_before(math.inf)

    async def _mark_before(self, time_s: float) -> None:
        """A mark that cannot be stored now is tried again, until the publisher leaves."""
        async with self._writing:
            while self._unmarked and self._unmarked[0].start <= time_s:
                gap = self._unmarked.pop(0)
                mark, at = Final(self._next_segment, "", gap.start, gap.end, "", ()), self.clock.began_at + gap.start
                try:
                    await self._store.write(
                        Write(self._room, self.id, mark, (gap.start, gap.end), round(at, 3), Hole.AUDIO)
                    )
                except StorageError:
                    self._unmarked.insert(0, gap)
                    return

    async def leave(self) -> None:
        if not self._released:
            self._released = self.is_leaving = True
            try:
                try:
                    await self._mark_before(math.inf)
                finally:
                    if self._marking:
                        self._marking.cancel()
                    await self._store.release(self._room)
            finally:
                self._forget()
                self.left.set()


def _has_dropped_speech(last: Caption, kept_s: float) -> bool:
    """Whether a client whose audio now begins at `kept_s` had to give up some that no daemon has heard."""
    if kept_s - last.span[1] < _LEAST_HOLE_S or last.at is None:
        return False
    age_s = time.time() - (last.at - last.span[0] + kept_s)
    return not _SILENCE_AGES_S[0] < age_s < _SILENCE_AGES_S[1]


def _as_spoken(caption: Caption, segment: int) -> Final:
    """It keeps the span that it had before any revision, because a client drops its audio up to a final's end."""
    final = shifted(caption.final, segment, -caption.offset_s)
    return replace(final, start=caption.span[0], end=caption.span[1])
