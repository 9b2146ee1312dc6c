"""Decodes a container as it arrives. FFmpeg pulls its input, so it runs on a thread that we feed."""

import asyncio
import io
import queue
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import IO, Any, cast

from streamd.audio import Floats
from streamd.audio.containers import Recording
from streamd.errors import AudioError, one_line

_MAX_BLOCKS = 64  # This bounds what is decoded and not yet taken, because a small frame can hold a long silence.


class Drain:
    """Asks for the audio that the filters hold back."""


class Unpacker(io.RawIOBase):
    """The event loop calls `push` and `stop`; the thread reads this object as a file."""

    def __init__(self, *, separate: bool = False) -> None:
        self._separate = separate
        self._loop = asyncio.get_running_loop()
        self._input: queue.SimpleQueue[bytes | Drain] = queue.SimpleQueue()
        self._output: asyncio.Queue[Floats | AudioError | None] = asyncio.Queue()  # None answers each push.
        self._room = threading.Semaphore(_MAX_BLOCKS)
        self._unread = memoryview(b"")
        self._recording: Recording | None = None
        self._owes_answer = self._at_end = self._stopped = False
        threading.Thread(target=self._unpack, name="streamd-container", daemon=True).start()

    async def push(self, data: bytes | Drain) -> AsyncIterator[Floats]:
        """All the audio that `data` completes, so that a flush after it covers it. Empty data ends the input."""
        if self._stopped:
            return
        self._input.put(data)
        while (item := await self._output.get()) is not None:
            if isinstance(item, AudioError):
                self.stop()
                raise item
            self._room.release()
            yield item

    def stop(self) -> None:
        self._stopped = True
        self._input.put(b"")
        self._output.put_nowait(None)
        self._room.release()

    def readinto(self, buffer: Any) -> int:
        if not self._unread and not self._at_end:
            if self._owes_answer:
                self._post(None)
            while isinstance(data := self._input.get(), Drain):
                for block in self._recording.drain() if self._recording else ():
                    self._give(block)
                self._post(None)
            self._unread = memoryview(data)
            self._owes_answer, self._at_end = True, not self._unread
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        return count

    def _give(self, block: Floats) -> None:
        if not self._stopped:
            self._room.acquire()
            self._post(block)

    def _post(self, item: Floats | AudioError | None) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._output.put_nowait, item)

    def _unpack(self) -> None:
        try:
            with Recording(cast(IO[bytes], self), live=True) as recording:
                self._recording = recording
                for block in recording.separate() if self._separate else recording:
                    self._give(block)
                    if self._stopped:
                        return
            self._post(None)
        except Exception as error:  # Whatever it was, the sender is waiting to hear of it.
            self._post(AudioError(f"cannot decode the container: {one_line(error)}"))
