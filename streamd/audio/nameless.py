"""A file or a pipe, as FFmpeg is allowed to see it."""

import io
from typing import IO, cast

from streamd.audio.signatures import tag_bytes

_HEAD_BYTES = 8_192
_MAX_TAG_BYTES = 32 << 20
_TAIL_BYTES = 66_000  # This is more than the largest Ogg page.


class NamelessFile:
    """Hides the file's name from FFmpeg, which would trust its extension, and keeps the bytes at both ends.

    For a pipe, `size` and `tail` describe what has been read so far.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.head = file.read(_HEAD_BYTES)
        self.head += file.read(min(tag_bytes(self.head), _MAX_TAG_BYTES))
        if file.seekable():
            self.size = file.seek(0, io.SEEK_END)
            file.seek(max(0, self.size - _TAIL_BYTES))
            self.tail, self._unread = file.read(), b""
            file.seek(0)
            # PyAV takes an object for seekable if it has these two methods.
            self.seek, self.tell = file.seek, file.tell
        else:
            self.size, self.tail, self._unread = len(self.head), self.head, self.head

    def read(self, size: int = _TAIL_BYTES) -> bytes:
        if self._unread:
            data, self._unread = self._unread[:size], self._unread[size:]
            return data
        if self._file.seekable():
            return self._file.read(size)
        # `read1` gives what a live pipe has, where `read` would wait for all of `size`.
        data = cast(bytes, getattr(self._file, "read1", self._file.read)(size))
        self.size, self.tail = self.size + len(data), (self.tail + data)[-_TAIL_BYTES:]
        return data
