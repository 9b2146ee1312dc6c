"""Bytes from a file or a pipe, with a look ahead."""

import io
from collections.abc import Mapping
from typing import IO

READ_BYTES = 65_536


class ByteReader:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.position = file, 0
        self.size = file.seek(0, io.SEEK_END) if file.seekable() else None
        self._held = bytearray()

    def peek(self, least: int, most: int | None = None) -> bytes:
        """Waits for `least` bytes, unless the file ends first. Gives up to `most` if they have come."""
        while len(self._held) < least:
            if self.size is not None:
                self.file.seek(self.position + len(self._held))
            # `read1` gives what a live pipe has, where `read` would wait for all that was asked.
            if not (data := getattr(self.file, "read1", self.file.read)(READ_BYTES)):
                break
            self._held += data
        return bytes(self._held[: most or least])

    def take(self, most: int) -> bytes:
        data = self.peek(1, most)
        self.position += len(data)
        del self._held[: len(data)]
        return data

    def skip(self, count: int) -> None:
        if self.size is None:
            while count and (data := self.take(count)):
                count -= len(data)
        else:
            self.position = min(self.position + count, self.size)
            del self._held[:count]


def patched(data: bytes, position: int, patches: Mapping[int, bytes]) -> bytes:
    """The bytes that were read at `position`, with each patch written over those at its own position."""
    for start, patch in patches.items():
        if position - len(patch) < start < position + len(data):
            first = max(start - position, 0)
            own = patch[max(position - start, 0) :][: len(data) - first]
            data = data[:first] + own + data[first + len(own) :]
    return data


class Excerpt:
    """A stretch of a seekable file. It has no name, because FFmpeg would trust the extension."""

    def __init__(self, file: IO[bytes], start: int, end: int, patches: Mapping[int, bytes] | None = None) -> None:
        self._file, self._start, self._size, self._position = file, start, end - start, 0
        self._patches = patches or {}

    def read(self, size: int) -> bytes:
        if self._position >= self._size:
            return b""
        self._file.seek(self._start + self._position)
        data = patched(self._file.read(min(size, self._size - self._position)), self._position, self._patches)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def tell(self) -> int:
        return self._position
