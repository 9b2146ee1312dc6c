"""The channels of a call as separate streams, which the engine batches like any others."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.leakage import LeakageFilter
from streamd.audio.pcm import AudioFormat
from streamd.engine.driver import Driver
from streamd.engine.stream.handle import Handle
from streamd.engine.stream.notices import Notice
from streamd.engine.stream.options import StreamOptions
from streamd.errors import AudioError, CapacityError
from streamd.events import Done

MAX_SEPARATE_CHANNELS = 20
_DECODED = AudioFormat(encoding="f32le")
_STALL_CHECK_S = 0.5
_FILTERED_AT_ONCE_SAMPLES = SAMPLE_RATE // 4  # Other streams get a turn on the event loop after this much.


def check_channels(count: int) -> None:
    if count > MAX_SEPARATE_CHANNELS:
        raise AudioError(f"it has {count} channels, and multichannel takes {MAX_SEPARATE_CHANNELS} at most")


class Channels:
    def __init__(self, driver: Driver, options: StreamOptions, count: int) -> None:
        """Opens all `count` streams or none. A container may later prove to have more."""
        self._driver, self._options = driver, options
        self._leakage = LeakageFilter(count)
        self.handles: list[Handle] = []
        self._reports: asyncio.Queue[list[Notice] | Exception | None] = asyncio.Queue()  # None ends a channel.
        self._readers: list[asyncio.Task[None]] = []
        self._sent_s: float | None = 0.0  # It is None while a block is being sent.
        try:
            self._widen(count)
        except BaseException:
            self.close()
            raise

    async def send(self, block: Floats) -> None:
        """Takes [samples, channels] at the engine's rate."""
        try:
            self._widen(block.shape[1])
        except CapacityError as error:
            self._reports.put_nowait(error)
            raise
        self._sent_s = None
        try:
            block = await self._without_leakage(block)
            for handle, samples in zip(self.handles, block.T, strict=False):
                await handle.send(samples.tobytes())
        finally:
            self._sent_s = time.monotonic()

    async def _without_leakage(self, block: Floats) -> Floats:
        if block.shape[1] == 1:
            return block
        if block.shape[1] != self._leakage.channels:
            self._leakage = LeakageFilter(block.shape[1])
        parts: list[Floats] = []
        for part in np.split(block, range(_FILTERED_AT_ONCE_SAMPLES, len(block), _FILTERED_AT_ONCE_SAMPLES)):
            if parts:
                await asyncio.sleep(0)
            parts.append(self._leakage.filtered(part))
        return np.concatenate(parts)

    def retune(self, options: StreamOptions) -> None:
        for handle in self.handles:
            handle.retune(options)
        self._options = options

    async def end(self) -> None:
        for handle in self.handles:
            await handle.end()

    def close(self) -> None:
        for handle, reader in zip(self.handles, self._readers, strict=True):
            handle.close()
            reader.cancel()
            self._reports.put_nowait(None)

    async def batches(self) -> AsyncIterator[list[Notice]]:
        """Each is one channel's. Only the last to end gives `Done`, and the failure of one is the failure of all."""
        ended = done = 0
        while ended < len(self.handles):
            report = await self._reports.get()
            if isinstance(report, Exception):
                raise report
            if report is None:
                ended += 1
            else:
                if isinstance(report[-1], Done) and (done := done + 1) < len(self.handles):
                    report.pop()
                if report:
                    yield report
            self._reports.task_done()

    def _widen(self, count: int) -> None:
        check_channels(count)
        while len(self.handles) < count:
            handle = self._driver.open(_DECODED, self._options)
            handle.confirm_stalls(self._confirm_stall)
            self._readers.append(asyncio.create_task(self._read(handle, len(self.handles))))
            self.handles.append(handle)

    async def _read(self, handle: Handle, channel: int) -> None:
        try:
            async for notices in handle.batches():
                self._reports.put_nowait([replace(notice, channel=channel) for notice in notices])
                await self._reports.join()  # So a client that is behind holds up decoding, as it does for one stream.
        except Exception as error:
            self._reports.put_nowait(error)
        else:
            self._reports.put_nowait(None)

    def _confirm_stall(self, end_segment: Callable[[], None]) -> None:
        """A channel whose audio waits behind another channel's full buffer has not stalled."""
        if self._sent_s is None or time.monotonic() - self._sent_s < _STALL_CHECK_S:
            asyncio.get_running_loop().call_later(_STALL_CHECK_S, self._confirm_stall, end_segment)
        else:
            end_segment()
