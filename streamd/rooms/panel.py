"""A room's publishers on this daemon: one with no microphone's name, or several with a name each."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from streamd.errors import StorageError
from streamd.rooms import ledger
from streamd.rooms.captions import OpenCaption
from streamd.rooms.leakage.gate import Neighbours
from streamd.rooms.pulse import INTERRUPTION_S, SILENT_S, Handover, Pulse
from streamd.rooms.stores.contract import Store

if TYPE_CHECKING:
    from streamd.rooms.publisher import Publisher

MAX_MICROPHONES = 20
MICROPHONES = "microphones"
"""It stands for the publisher in the claim on a room that microphones share."""

_BEAT_S = 1
_TERMS_S = 5  # News of new terms may be lost, so they are also read this often.
_FLOOR_S = 3  # A microphone whose partial is older than this makes way for another's.
_UNCOUNTED_VOICES = 1_000  # While the room cannot be read, new voices start here, clear of those that have names.


class Panel:
    """It lives for as long as the daemon's claim on the room."""

    def __init__(self, store: Store, room: str, usual_terms: Sequence[str]) -> None:
        self.store, self.room, self.usual_terms = store, room, usual_terms
        self.publishers: list[Publisher] = []
        self.seats: dict[str, Handover] = {}
        self.terms: tuple[str, ...] = ()
        self.neighbours = Neighbours(MAX_MICROPHONES)
        self.heard_at: float | None = None  # It is None until a stream has begun.
        self._partials: dict[Publisher, tuple[OpenCaption, float]] = {}  # The first has the floor.
        self._voices: set[int] = set()
        self._stirred, self._beating = asyncio.Event(), asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        """Take over from the room's last daemon, if its talk was interrupted."""
        with suppress(StorageError):
            if (pulse := await self.store.pulse(self.room)) and pulse.age_s < INTERRUPTION_S:
                self.seats = dict(pulse.seats)
                self.neighbours.expect(self.seats.keys() - {""})
            self.terms = (await self.store.notes(self.room)).terms
        self._tasks = [asyncio.create_task(loop) for loop in (self._keep_beating(), self._keep_terms())]

    async def close(self, *, interrupted: bool) -> None:
        try:
            await self.beat(ends=not interrupted)
        finally:
            self.heard_at = None
            for task in self._tasks:
                task.cancel()

    def rivals(self, mic: str | None) -> list["Publisher"]:
        """Those that must leave before a stream with this microphone's name, or with none, can come."""
        return [each for each in self.publishers if mic is None or each.mic in (None, mic)]

    @property
    def is_silent(self) -> bool:
        return self.heard_at is not None and time.time() - self.heard_at > SILENT_S

    async def beat(self, *, ends: bool = False) -> None:
        async with self._beating:
            if self.heard_at is None:
                return
            for publisher in self.publishers:
                if publisher.is_heard:
                    self.heard_at = time.time()
                if seat := publisher.seat:
                    self.seats.pop(publisher.mic or "", None)
                    self.seats[publisher.mic or ""] = seat
            self.seats = dict(list(self.seats.items())[-MAX_MICROPHONES:])
            await self.store.keep_pulse(self.room, None if ends else Pulse(self.heard_at, dict(self.seats)))

    async def _keep_beating(self) -> None:
        while True:
            await self.beat()
            await asyncio.sleep(_BEAT_S)

    def stir(self) -> None:
        self._stirred.set()

    async def _keep_terms(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TERMS_S):
                    await self._stirred.wait()
            self._stirred.clear()
            with suppress(StorageError):
                if (terms := (await self.store.notes(self.room)).terms) != self.terms:
                    self.terms = terms
                    for publisher in self.publishers:
                        publisher.on_terms()

    def show(self, publisher: "Publisher", partial: OpenCaption) -> None:
        """Viewers get one partial at a time: that of the microphone whose sentence began first."""
        self._partials[publisher] = (partial, time.monotonic())
        if self._floor() is publisher:
            self.store.announce(self.room, publisher.id, partial)

    def end_sentence(self, publisher: "Publisher") -> None:
        """Its final has taken the number of the partial that viewers had, so they get the open one again."""
        self._partials.pop(publisher, None)
        if floor := self._floor():
            self.store.announce(self.room, floor.id, self._partials[floor][0])

    def _floor(self) -> "Publisher | None":
        self._partials = {each: open for each, open in self._partials.items() if time.monotonic() - open[1] < _FLOOR_S}
        return next(iter(self._partials), None)

    async def first_free_voice(self) -> int:
        """A new stream knows nobody's voice, so its labels must not be those of any earlier one."""
        try:
            stored = await ledger.count_voices(self.store, self.room)
        except StorageError:
            stored = _UNCOUNTED_VOICES
        return max(stored, max(self._voices, default=-1) + 1)

    def take_voice(self, wanted: int) -> int:
        voice = max(self._voices) + 1 if wanted in self._voices else wanted
        self._voices.add(voice)
        return voice
