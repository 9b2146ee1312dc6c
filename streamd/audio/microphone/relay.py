"""Carries a microphone's audio into a stream."""

from collections.abc import Callable
from typing import Protocol

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.microphone.input import Dropout, Microphone
from streamd.events import Gap

_MAX_FILL_S = 60  # A longer outage, such as a night asleep, is not counted in full.


class Sink(Protocol):
    async def send(self, audio: bytes) -> None: ...

    async def end(self) -> None: ...


async def relay(microphone: Microphone, stream: Sink, tell: Callable[[Gap | Floats], None]) -> None:
    """Until the microphone closes. `stream` takes f32le. Lost audio is sent as silence, so that times stay true."""
    samples = 0
    while (item := await microphone.read()) is not None:
        count = round(item.seconds * SAMPLE_RATE) if isinstance(item, Dropout) else len(item)
        if isinstance(item, Dropout):
            tell(Gap(round(samples / SAMPLE_RATE, 3), round((samples + count) / SAMPLE_RATE, 3)))
            count = min(count, _MAX_FILL_S * SAMPLE_RATE)
            await stream.send(bytes(4 * count))
        else:
            tell(item)
            await stream.send(item.tobytes())
        samples += count
    await stream.end()
