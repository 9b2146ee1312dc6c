"""A stream as its user sees it: audio in, events out, with bounded buffers in between."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from typing import Self

from streamd.audio import Floats
from streamd.audio.pcm import AudioFormat, PcmDecoder
from streamd.engine.track import Track
from streamd.errors import ClosedError, StreamdError
from streamd.events import Done, Event, Flushed, Partial

MAX_UNREAD_EVENTS = 4_096
_MAX_UNANSWERED = 64  # flushes

_STALL_S = 1.2
_STALL_MARGIN_S = 0.5
_LONGEST_FRAME_S = 2.5
_SLOWEST_CADENCE_S = 10.0


class Channel:
    """The engine's side of a stream. Only the event loop touches it."""

    def __init__(self, track: Track, wake: Callable[[], None]) -> None:
        self.track = track
        self.wake = wake
        self.events: deque[Event] = deque()
        self.closed = False
        self.error: StreamdError | None = None
        self._changed = asyncio.Event()
        self._arrived_s = time.monotonic()
        self.stalls_at_s: float | None = None

    def deliver(self, events: Iterable[Event]) -> None:
        for event in events:
            last = self.events[-1] if self.events else None
            if isinstance(event, Partial) and isinstance(last, Partial):
                self.events.pop()  # a reader that is behind needs only the newest
            self.events.append(event)
            self.closed = self.closed or isinstance(event, Done)
        self._changed.set()

    def close(self, error: StreamdError | None = None) -> None:
        if not self.closed:
            self.closed, self.error = True, error
            self._changed.set()
            self.wake()

    async def until(self, condition: Callable[[], object]) -> None:
        """Returns early if the stream closes."""
        while not self.closed and not condition():
            self._changed.clear()
            await self._changed.wait()

    def arrived(self, frame_s: float) -> None:
        """Note when audio will count as stopped. A client that sends long frames is quiet between them."""
        now = time.monotonic()
        gap_s = now - self._arrived_s
        paced = abs(gap_s - frame_s) < frame_s / 4 and frame_s <= _SLOWEST_CADENCE_S
        expected_s = frame_s if paced or frame_s <= _LONGEST_FRAME_S else 0
        self._arrived_s, self.stalls_at_s = now, now + max(_STALL_S, expected_s + _STALL_MARGIN_S)


class Stream:
    """Made by `Engine.open`. Send from one task and iterate from another; use `async with`, or call `close`."""

    def __init__(self, channel: Channel, audio_format: AudioFormat) -> None:
        self.id = uuid.uuid4().hex[:12]
        self._channel, self._format = channel, audio_format
        self._decoder = PcmDecoder(audio_format)
        self._ended = False
        self._sending = asyncio.Lock()

    async def send(self, audio: bytes) -> None:
        """Add raw audio, cut anywhere. Waits while the stream's buffer is full, and never drops any."""
        second = self._format.bytes_per_second
        async with self._sending:
            self._check_open()
            self._channel.stalls_at_s = None
            for first in range(0, len(audio), second):
                if first:
                    await asyncio.sleep(0)
                await self._write(self._decoder.push(audio[first : first + second]))
            self._channel.arrived(len(audio) / second)

    async def flush(self) -> None:
        """Finish the open segment now. `Flushed` follows, after any `Final`."""
        await self._mark(Flushed())

    async def end(self) -> None:
        """There is no more audio. The last `Final` follows, then `Done`."""
        await self._mark(Done())

    def close(self) -> None:
        """Give the stream up at once, and free its place in the engine."""
        self._channel.close()

    async def _mark(self, reply: Flushed | Done) -> None:
        channel = self._channel
        async with self._sending:
            self._check_open()
            await self._write(self._decoder.push(b"", drain=True))
            await channel.until(
                lambda: channel.track.unanswered < _MAX_UNANSWERED and len(channel.events) < MAX_UNREAD_EVENTS
            )
            self._check_open()
            self._ended = isinstance(reply, Done)
            channel.track.mark(reply)
            channel.wake()

    async def _write(self, samples: Floats) -> None:
        ring = self._channel.track.audio
        await self._channel.until(lambda: ring.free >= len(samples))
        self._check_open()
        ring.write(samples)
        if self._channel.track.unheard_blocks:
            self._channel.wake()

    def _check_open(self) -> None:
        if self._channel.closed or self._ended:
            raise self._channel.error or ClosedError("the stream has ended; open another")

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        """Events in order. If the stream fails, those from before the failure come first, then it raises."""
        channel = self._channel
        await channel.until(lambda: channel.events)
        if not channel.events:
            raise channel.error or StopAsyncIteration
        if len(channel.events) >= MAX_UNREAD_EVENTS:
            channel.deliver([])
            channel.wake()
        return channel.events.popleft()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
