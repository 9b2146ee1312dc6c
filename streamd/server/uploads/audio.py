"""Decodes a spooled upload on a thread, a few seconds at a time."""

import asyncio
import io
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.containers import Recording, gathered
from streamd.audio.pcm import AudioFormat, PcmDecoder
from streamd.audio.signatures import SNIFF_BYTES, container_name
from streamd.errors import AudioError
from streamd.server.channels import check_channels

MAX_UPLOAD_HOURS = 24  # A small file can hold days of audio, and an upload's words are all kept until it is answered.
_BLOCK_SAMPLES = 4 * SAMPLE_RATE


def _refuse_if(too_long: bool) -> None:
    if too_long:
        raise AudioError(f"it is too long: the limit is {MAX_UPLOAD_HOURS} hours, over all its channels")


class UploadedAudio:
    """Gives blocks of [samples, channels], with one channel unless they are kept `separate`."""

    def __init__(self, file: IO[bytes], *, raw: AudioFormat | None = None, separate: bool = False) -> None:
        """`raw` describes a file that turns out to be no container."""
        self._file, self._raw, self._separate = file, raw, separate
        self.channels, self.samples = 1, 0
        self._thread = ThreadPoolExecutor(1, "streamd-upload")
        self._blocks = self._decode()
        self._first: Floats | None = None

    async def open(self) -> None:
        """Read far enough to know `channels`. Raises `AudioError` for what is plainly no recording."""
        self._first = await self.read()

    async def read(self) -> Floats | None:
        """None follows the last block. A fault in the file is raised after the audio before it."""
        block, self._first = self._first, None
        if block is None:
            block = await asyncio.wrap_future(self._thread.submit(next, self._blocks, None))
        return block

    async def aclose(self) -> None:
        """Returns once the thread has let go of the file."""
        closing = self._thread.submit(self._blocks.close)
        self._thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closing))

    @property
    def _longest_s(self) -> float:
        return MAX_UPLOAD_HOURS * 3_600 / self.channels

    def _decode(self) -> Generator[Floats, None, None]:
        try:
            for block in gathered(self._source(), _BLOCK_SAMPLES):
                self.samples += len(block)
                _refuse_if(self.samples > self._longest_s * SAMPLE_RATE)
                yield block.reshape(len(block), self.channels)
            if not self.samples:
                raise AudioError("it is empty")
        except AudioError as error:
            raise AudioError(f"cannot read the upload: {error}") from None

    def _source(self) -> Iterator[Floats]:
        size = self._file.seek(0, io.SEEK_END)
        self._file.seek(0)
        is_container = container_name(self._file.read(SNIFF_BYTES))
        self._file.seek(0)
        if self._raw and not is_container:
            self._count(self._raw.channels)
            _refuse_if(size > self._longest_s * self._raw.bytes_per_second)
            decoder = PcmDecoder(self._raw, separate=self._separate)
            while data := self._file.read(self._raw.bytes_per_second):
                yield decoder.push(data)
            yield decoder.push(b"", drain=True)
        else:
            with Recording(self._file) as recording:
                self._count(recording.channels)
                _refuse_if(recording.outlasts(self._longest_s))
                yield from recording.separate() if self._separate else recording

    def _count(self, channels: int) -> None:
        if self._separate:
            check_channels(channels)
            self.channels = channels
