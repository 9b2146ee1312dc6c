"""A stream's bytes as samples, whether they are raw or in a container."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.pcm import AudioFormat, BadSampleError, PcmDecoder, plain_wav
from streamd.audio.signatures import HEAD_BYTES, container_name, wav_end
from streamd.audio.wav import WavSamples
from streamd.engine.stream.unpacking import Unpacker
from streamd.errors import AudioError


@dataclass(frozen=True)
class Declared:
    """Raw audio of this format, unless it begins like a container."""

    audio_format: AudioFormat


Source = AudioFormat | Declared | Literal["container"]

_MAX_WAV_HEADER_BYTES = 65_536
_MAX_PIECE_BYTES = 1 << 18


class Intake:
    def __init__(self, source: Source, *, separate: bool = False) -> None:
        """Blocks are mono, or [samples, channels] if the channels are kept `separate`."""
        self._source, self._separate, self._head = source, separate, b""
        self._decoder: PcmDecoder | Unpacker | None = None
        self._wav: WavSamples | None = None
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
                piece = data[first : first + step]
                try:
                    samples = self._decoder.push(self._wav.push(piece) if self._wav else piece, drain=drain)
                except BadSampleError as fault:
                    yield fault.before
                    raise AudioError(str(fault)) from None
                yield samples
        elif self._decoder:
            parts = [data] if data else []
            if last:
                parts.append(b"")
            for part in parts:
                async for block in self._decoder.push(part):
                    for first in range(0, len(block), SAMPLE_RATE):
                        yield block[first : first + SAMPLE_RATE]

    def _recognise(self, head: bytes, last: bool) -> bytes:
        """Choose the decoder if `head` is enough to tell, and return the bytes that are its to decode."""
        self._head, kind = head, container_name(head)
        in_header = kind == "WAV" and wav_end(head) is None and len(head) < _MAX_WAV_HEADER_BYTES
        if not head or ((len(head) < HEAD_BYTES or in_header) and not last):
            return b""
        self._head = b""
        if wav := plain_wav(head):
            # FFmpeg would read two seconds ahead before it began.
            self._decoder, self._wav = PcmDecoder(wav[0], separate=self._separate), WavSamples(head, wav[1])
            return head[wav[1] :]
        if isinstance(self._source, Declared) and not kind:
            self._decoder = PcmDecoder(self._source.audio_format, separate=self._separate)
        else:
            self._decoder = Unpacker(separate=self._separate)
        return head

    def close(self) -> None:
        if isinstance(self._decoder, Unpacker):
            self._decoder.stop()
