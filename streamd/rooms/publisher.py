"""One stream's hold on a room."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from streamd.config import MAX_TERMS
from streamd.engine.stream.handle import Handle
from streamd.engine.stream.notices import Notice
from streamd.engine.stream.options import StreamOptions
from streamd.errors import StorageError, StreamdError
from streamd.events import Done, Final, Gap, Partial, Revision, Speakers, as_revision, shifted
from streamd.rooms import ledger
from streamd.rooms.captions import Caption, Hole, OpenCaption, Span, Write
from streamd.rooms.clock import WallClock
from streamd.rooms.leakage.gate import LeakageGate
from streamd.rooms.panel import Panel
from streamd.rooms.pulse import Handover
from streamd.rooms.voices import VoiceNumbers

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
    speakers: dict[int, int]


class Publisher:
    """`id` is the same for every stream of one talk."""

    def __init__(
        self,
        panel: Panel,
        publisher_id: str,
        mic: str | None,
        may_hold: bool,
        unseat: Callable[["Publisher"], Awaitable[None]],
    ) -> None:
        self._panel, self._store, self._room = panel, panel.store, panel.room
        self.id, self.mic, self._may_hold, self._unseat = publisher_id, mic, may_hold, unseat
        self.voices = VoiceNumbers(panel)
        self.on_terms: Callable[[], object] = lambda: None
        self.is_interrupted = False  # Whether the talk would stop without an ending, if the publisher left now.
        self.is_heard = False  # Whether audio is being taken, or the last of it is being decoded.
        self._gate: LeakageGate | None = None
        seat = panel.seats.get(mic or "")
        self._earlier = seat if seat and seat.publisher == publisher_id else None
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

    @property
    def seat(self) -> Handover | None:
        if not self.clock.is_set or (self.mic and not self._gate):
            return None
        return Handover(self.id, round(self.clock.began_at, 3), tuple(self._gate.muted) if self._gate else ())

    @property
    def _lead_s(self) -> float:
        first_at = min(
            each.clock.began_at for each in (self, *self._panel.publishers) if each is self or each.clock.is_set
        )
        return round(self.clock.began_at - first_at, 3)

    def note_audio(self) -> None:
        self._panel.heard_at = time.time()

    @contextmanager
    def hearing(self) -> Iterator[None]:
        """Audio that waits for the engine has not stopped."""
        self.is_heard = True
        try:
            yield
        finally:
            self.is_heard = False
            self.note_audio()

    def open_gate(self, origin_s: float) -> LeakageGate:
        """For a named microphone whose audio begins at this time in its talk."""
        assert self.mic
        neighbours = self._panel.neighbours
        self._gate = LeakageGate(neighbours, self.clock, origin_s, self._earlier.muted if self._earlier else ())
        neighbours.add(self.mic, self._gate)
        return self._gate

    def with_terms(self, options: StreamOptions) -> StreamOptions:
        """The room's terms, and then the stream's own for as far as the limit allows."""
        if not self._panel.terms:
            return options
        own = self._panel.usual_terms if options.terms is None else options.terms
        return replace(options, terms=tuple(dict.fromkeys([*self._panel.terms, *own]))[:MAX_TERMS])

    def guide(self, handle: Handle, own: Callable[[], StreamOptions]) -> None:
        """Give the stream the room's terms, now and whenever they change."""

        def retune() -> None:
            try:
                handle.retune(self.with_terms(own()))
            except StreamdError as error:
                log.warning("stream %s cannot use its room's terms (%s)", handle.id, error.code)

        self.on_terms = retune
        retune()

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
        own = sorted((caption for caption in own if caption.is_spoken), key=lambda caption: caption.span)
        if own and own[-1].at is not None:
            self.clock.carry_on(own[-1].at - own[-1].span[0])
        elif self._earlier:
            self.clock.carry_on(self._earlier.began_at)
        elif own_s and not self.clock.is_set:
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
        moved = (each for each in own if each.voice_by and each.own_segment < segment)
        speakers = {each.own_segment: each.final.speaker for each in moved if each.final.speaker is not None}
        return Held(finals, revisions, own[-1].span[1] if own else 0.0, speakers)

    async def publish(self, notices: Iterable[Notice]) -> None:
        for event in notices:
            if isinstance(event, Final):
                self._remember(event.segment, (event.start, event.end), round(self.clock.began_at + event.start, 3))
                await self._mark_before(event.start)
                if self._gate:
                    await self._panel.beat()  # Once it has its final, this audio can no longer explain any leakage.
                await self._write(event, event.segment)
                if self._gate:
                    self._gate.settle(event.end)
                self._panel.end_sentence(self)
                if event.words:
                    await self._take_back_leakage(event.segment)
                self._next_segment, self._is_in_sentence = event.segment + 1, False
                await self._mark_before(event.end)
            elif isinstance(event, Revision) and event.segment in self._finals:
                await self._write(event, event.segment)
            elif isinstance(event, Speakers):
                for segment in sorted(event.segments.keys() & self._finals.keys()):
                    await self._write(Speakers({segment: event.segments[segment]}), segment)
            elif isinstance(event, Partial | Gap):
                self.announce(event)
            elif isinstance(event, Done):
                await self.leave()  # A client that hears `done` then finds the room whole and free.

    async def _take_back_leakage(self, segment: int) -> None:
        """While a microphone's link is down, its neighbours write its voice. That goes once both finals are stored."""
        (start_s, end_s), began_at = self._finals[segment][0], self.clock.began_at
        for other in [each for each in self._panel.publishers if each is not self]:
            for theirs, ((first_s, last_s), _) in list(other._finals.items()):
                if max(began_at + start_s, other.clock.began_at + first_s) < min(
                    began_at + end_s, other.clock.began_at + last_s
                ):
                    await self._drop_copy(segment, other, (first_s, last_s))
                    await other._drop_copy(theirs, self, (start_s, end_s))

    async def _drop_copy(self, segment: int, source: "Publisher", original: Span) -> None:
        if self._gate and source._gate and segment in self._finals:
            for span in self._gate.missed(source._gate, self._finals[segment][0], original):
                await self._write(Gap(*span), segment)

    def _remember(self, segment: int, span: Span, at: float | None) -> None:
        self._finals[segment] = (span, at)
        self._finals.pop(segment - ledger.MAX_LOOKBACK, None)

    async def _write(self, event: Final | Revision | Speakers | Gap, segment: int) -> None:
        try:
            await self._store.write(Write(self._room, self.id, event, *self._finals[segment], lead_s=self._lead_s))
            if self.mic and not self._may_hold and (trouble := self.trouble):
                raise StorageError(trouble)  # The room holds captions in memory for the microphones that can be told.
        except StorageError as error:
            log.error("a room's caption was not saved, and its stream ends: %s", error)
            raise

    def announce(self, event: Partial | Gap) -> None:
        if isinstance(event, Gap):
            self._store.announce(self._room, self.id, event)
            self._note(event)
        else:
            said = (event.segment, event.text, event.stable, event.audio_end)
            end_at = round(self.clock.began_at + event.audio_end, 3)
            self._panel.show(self, OpenCaption(*said, end_at, self.mic, self.voices.are_counted, self._lead_s))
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
                mark = Final(self._next_segment, "", gap.start, gap.end, "", (), speaker_name=self.mic)
                at = self.clock.began_at + gap.start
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
                    await self._unseat(self)
            finally:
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
