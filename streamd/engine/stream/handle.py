"""What a caller holds of a stream. It turns bytes into samples and waits; every change goes through the core."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable
from typing import cast

from streamd.audio import SAMPLE_RATE
from streamd.engine.core import Core
from streamd.engine.stream.api import Stream
from streamd.engine.stream.intake import Intake, Source
from streamd.engine.stream.notices import Notice
from streamd.engine.stream.options import StreamOptions
from streamd.engine.stream.state import StreamPhase, StreamState
from streamd.engine.stream.track import Suspended
from streamd.errors import AudioError, ClosedError
from streamd.events import Done, Event, Flushed

_STALL_S = 1.2
_STALL_MARGIN_S = 0.5
_LONGEST_FRAME_S = 2.5
_SLOWEST_CADENCE_S = 10.0
_PACE_TOLERANCE = 0.25

AskAboutStall = Callable[[Callable[[], None]], None]


class Handle(Stream):
    """The methods that `Stream` lacks are for the daemon's protocols, and are not part of the public API."""

    def __init__(self, core: Core, state: StreamState, source: Source, wake: Callable[[float], None]) -> None:
        """`wake` has the driver plan by the time that it is given."""
        self.id = uuid.uuid4().hex[:12]
        self._core, self._state, self._wake = core, state, wake
        self._intake = Intake(source)
        self._sending = asyncio.Lock()
        self._waiters: list[tuple[Callable[[], object], asyncio.Future[None]]] = []
        self._arrived_s = time.monotonic()
        self._ask_about_stall: AskAboutStall = lambda end_segment: end_segment()

    @property
    def received_s(self) -> float:
        return self._state.received_samples / SAMPLE_RATE

    @property
    def lag_s(self) -> float:
        """How much speech has been received and not yet decoded."""
        return self._state.track.waiting_samples / SAMPLE_RATE

    async def send(self, audio: bytes) -> None:
        async with self._sending:
            self._check_open()
            self._expect_more(await self._write(audio) / SAMPLE_RATE)

    async def flush(self) -> None:
        await self._mark(Flushed())

    async def end(self) -> None:
        await self._mark(Done())

    def close(self) -> None:
        self._core.close(self._state)
        self._intake.close()
        self._wake(0)

    async def __anext__(self) -> Event:
        if not (events := await self._read(1)):
            raise StopAsyncIteration
        return cast(Event, events[0])  # Only an adapter's stream gets other notices.

    async def batches(self) -> AsyncIterator[list[Notice]]:
        """All that is waiting, each time. What one step produced is never split."""
        while batch := await self._read(None):
            yield batch

    async def suspend(self) -> None:
        """As `end`, but the open segment gets no final, because its audio will be sent to another stream."""
        await self._mark(Suspended())

    async def drain(self) -> None:
        """Bring `received_s` up to date with what the resampler holds."""
        async with self._sending:
            await self._write(b"", drain=True)

    async def reformat(self, source: Source) -> None:
        await self.drain()
        self._intake.close()
        self._intake = Intake(source)

    def retune(self, options: StreamOptions) -> None:
        """Use the language, prompt and terms of `options` for the audio that follows. Raises `SettingsError`."""
        self._core.retune(self._state, options)

    def set_pause(self, endpoint_ms: int) -> None:
        self._core.set_pause(self._state, endpoint_ms)

    def confirm_stalls(self, ask: AskAboutStall) -> None:
        """When audio stops, `ask` gets a function that ends the segment unless more audio has come by then."""
        self._ask_about_stall = ask
        self._expect_more(0)

    def on_news(self) -> None:
        """The driver calls this when the stream's state may have changed."""
        if self._state.is_closed:
            self._intake.close()
        for condition, waiter in self._waiters:
            if not waiter.done() and (self._state.is_closed or condition()):
                waiter.set_result(None)

    def on_stall(self) -> None:
        """The driver calls this when no audio has come for too long."""
        if self._sending.locked():
            return  # Audio has come, and is waiting for room.
        position = self._state.received_samples

        def end_segment() -> None:
            if self._state.received_samples == position:
                self._core.stall(self._state, time.monotonic())
                self._wake(0)

        self._ask_about_stall(end_segment)

    def _expect_more(self, frame_s: float) -> None:
        """Say when audio will count as stopped. A client that sends long frames is quiet between them."""
        now_s = time.monotonic()
        gap_s, self._arrived_s = now_s - self._arrived_s, now_s
        is_paced = abs(gap_s - frame_s) < frame_s * _PACE_TOLERANCE and frame_s <= _SLOWEST_CADENCE_S
        expected_s = frame_s if is_paced or frame_s <= _LONGEST_FRAME_S else 0
        by_s = now_s + max(_STALL_S, expected_s + _STALL_MARGIN_S)
        self._core.expect_audio(self._state, by_s)
        self._wake(by_s)

    async def _read(self, most: int | None) -> list[Notice]:
        """Waits for events. There are none once the stream has ended, and it raises once it has failed."""
        state = self._state
        await self._until(lambda: state.events)
        if not state.events and state.error:
            raise state.error
        if state.reader_is_behind:
            self._wake(0)
        return self._core.read(state, most)

    async def _mark(self, reply: Flushed | Done) -> None:
        async with self._sending:
            self._check_open()
            fault = None
            try:
                await self._write(b"", drain=True, last=isinstance(reply, Done))
            except AudioError as error:
                fault = error  # The audio before it is still decoded.
            await self._until(self._state.has_room_for_mark)
            self._check_open()
            self._core.mark(self._state, reply)
            self._wake(0)
            if fault:
                raise fault

    async def _write(self, audio: bytes, *, drain: bool = False, last: bool = False) -> int:
        """Returns how many samples that made."""
        written = 0
        async for samples in self._intake.samples(audio, drain=drain, last=last):
            await self._until(self._state.has_room_for_audio)
            self._check_open()
            written += len(samples)
            if self._core.write(self._state, samples):
                self._wake(0)
        return written

    async def _until(self, condition: Callable[[], object]) -> None:
        """Returns early if the stream closes."""
        while not self._state.is_closed and not condition():
            entry = (condition, asyncio.get_running_loop().create_future())
            self._waiters.append(entry)
            try:
                await entry[1]
            finally:
                self._waiters.remove(entry)

    def _check_open(self) -> None:
        if self._state.phase is not StreamPhase.OPEN:
            raise self._state.error or ClosedError("the stream has ended; open another")
