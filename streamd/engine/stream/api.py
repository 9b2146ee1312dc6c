"""A stream as the public API offers it."""

from abc import ABC, abstractmethod
from typing import Self

from streamd.events import Event


class Stream(ABC):
    """Made by `Engine.open`. Send from one task and iterate from another; use `async with`, or call `close`."""

    id: str

    @abstractmethod
    async def send(self, audio: bytes) -> None:
        """Add audio, cut anywhere. Waits while the stream's buffer is full, and never drops any."""

    @abstractmethod
    async def flush(self) -> None:
        """Finish the open segment now. `Flushed` follows, after any `Final`."""

    @abstractmethod
    async def end(self) -> None:
        """There is no more audio. The last `Final` follows, then any `Revision`, then `Done`."""

    @abstractmethod
    def close(self) -> None:
        """Give the stream up at once, and free its place in the engine."""

    @abstractmethod
    async def __anext__(self) -> Event:
        """Events in order. If the stream fails, those from before the failure come first, then it raises."""

    def __aiter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
