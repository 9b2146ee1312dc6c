"""A stream's bytes as samples, whether they are raw or in a container."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.pcm import AudioFormat, BadSampleError, PcmDecoder
from streamd.audio.signatures import container_name, is_undecided
from streamd.engine.stream.unpacking import Drain, Unpacker
from streamd.errors import AudioError


@dataclass(frozen=True)
class Declared:
    """Raw audio of this format, unless it begins like a container."""

    audio_format: AudioFormat


Source = AudioFormat | Declared | Literal["container"]

_MAX_PIECE_BYTES = 1 << 18


class Intake:
    def __init__(self, source: Source, *, separate: bool = False) -> None:
        """Blocks are mono, or [samples, channels] if the channels are kept `separate`."""
        self._source, self._separate, self._head = source, separate, b""
        self._decoder: PcmDecoder | Unpacker | None = None
        if isinstance(source, AudioFormat):
            self._decoder = PcmDecoder(source, separate=separate)

    async def samples(self, data: bytes, *, drain: bool = False, last: bool = False) -> AsyncIterator[Floats]:
        """About a second at a time, at most. `drain` also gives what the filters hold back."""
        if self._decoder is None:
            data = self._recognise(self._head + data, last)
        if isinstance(self._decoder, PcmDecoder):
            step = min(self._decoder.format.bytes_per_second, _MAX_PIECE_BYTES)
            for first in range(0, len(data) or int(drain), step):
                if first:
                    await asyncio.sleep(0)
                try:
                    samples = self._decoder.push(data[first : first + step], drain=drain)
                except BadSampleError as fault:
                    yield fault.before
                    raise AudioError(str(fault)) from None
                yield samples
        elif self._decoder:
            inputs: list[bytes | Drain] = [data] if data else []
            if last or drain:
                inputs.append(b"" if last else Drain())
            for each in inputs:
                async for block in self._decoder.push(each):
                    for first in range(0, len(block), SAMPLE_RATE):
                        yield block[first : first + SAMPLE_RATE]

    def _recognise(self, head: bytes, last: bool) -> bytes:
        """Choose the decoder if `head` is enough to tell, and return the bytes that are its to decode."""
        self._head = head
        if not head or (is_undecided(head) and not last):
            return b""
        self._head = b""
        if isinstance(self._source, Declared) and not container_name(head):
            self._decoder = PcmDecoder(self._source.audio_format, separate=self._separate)
        else:
            self._decoder = Unpacker(separate=self._separate)
        return head

    def close(self) -> None:
        if isinstance(self._decoder, Unpacker):
            self._decoder.stop()
