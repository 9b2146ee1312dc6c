"""The way from a named microphone's bytes to its stream, through its room's leakage gate."""

import asyncio
from contextlib import suppress

from streamd.audio import Floats
from streamd.audio.pcm import AudioFormat
from streamd.engine.stream.handle import Handle
from streamd.engine.stream.intake import Intake, Source
from streamd.errors import StreamdError
from streamd.rooms.leakage.gate import QUIET_S, LeakageGate

DECODED = AudioFormat(encoding="f32le")


class MicrophoneFeed:
    """It takes the place of the handle for everything that goes in. The handle must take `DECODED`."""

    def __init__(self, source: Source, gate: LeakageGate, handle: Handle) -> None:
        self._intake, self._gate, self._handle = Intake(source), gate, handle
        self._sending = asyncio.Lock()
        self._draining: asyncio.Task[None] | None = None

    @property
    def received_s(self) -> float:
        return self._gate.received_s

    async def send(self, audio: bytes) -> None:
        async with self._sending:
            if self._draining:
                self._draining.cancel()
            self._draining = asyncio.create_task(self._drain_when_quiet())
            async for samples in self._intake.samples(audio):
                await self._pass(await self._gate.take(samples))

    async def flush(self) -> None:
        await self._drain(last=False)
        await self._handle.flush()

    async def end(self) -> None:
        try:
            await self._drain(last=True)
        finally:
            await self._handle.end()  # The audio before a fault is still decoded.

    def close(self) -> None:
        self._intake.close()
        if self._draining:
            self._draining.cancel()

    async def _drain(self, *, last: bool) -> None:
        async with self._sending:
            try:
                async for samples in self._intake.samples(b"", drain=True, last=last):
                    await self._pass(await self._gate.take(samples))
            finally:
                await self._pass(self._gate.drain())

    async def _drain_when_quiet(self) -> None:
        """The engine ends a segment whose audio has stopped, and must have its last word by then."""
        async with self._sending:
            pass
        await asyncio.sleep(QUIET_S)
        async with self._sending:
            with suppress(StreamdError):
                await self._pass(self._gate.drain())

    async def _pass(self, samples: Floats) -> None:
        if len(samples):
            self._gate.is_blocked = True
            try:
                await self._handle.send(samples.tobytes())
            finally:
                self._gate.is_blocked = False
                self._gate.stay_awake()
