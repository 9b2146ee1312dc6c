"""What a wire protocol must supply. `Conversation` does the rest, the same way for each."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

from websockets import CloseCode

from streamd.engine.driver import Driver
from streamd.engine.stream.handle import Handle
from streamd.engine.stream.intake import Source
from streamd.engine.stream.notices import Notice
from streamd.engine.stream.options import StreamOptions
from streamd.errors import CapacityError, ModelError, ShutdownError, StorageError, StreamdError

SHORTEST_PAUSE_MS = 400
"""A client's shorter endpointing is raised to this. Words that are settled at every breath have more errors."""

_CLOSE_CODES = {
    StreamdError: CloseCode.INTERNAL_ERROR,
    CapacityError: CloseCode.TRY_AGAIN_LATER,
    ShutdownError: CloseCode.GOING_AWAY,
    ModelError: CloseCode.INTERNAL_ERROR,
    StorageError: CloseCode.INTERNAL_ERROR,
}


class Message(NamedTuple):
    text: str
    interim: bool = False  # For a client that is behind, the next interim message may take this one's place.
    channel: int = 0  # An interim message takes the place only of one from its own channel.


class Farewell(NamedTuple):
    messages: Sequence[str] = ()
    code: int = CloseCode.NORMAL_CLOSURE
    reason: str = ""


def close_code(error: StreamdError) -> int:
    return _CLOSE_CODES.get(type(error), CloseCode.POLICY_VIOLATION)


class Adapter(ABC):
    """One connection's protocol. Its constructor reads the request, and sets the attributes that open the stream."""

    source: Source
    options = StreamOptions(endpointing=True, notices=True)
    ended = False  # It is set once the client has said that no more audio will come.
    resends = False  # Whether the client keeps its audio, and can send what has no final to another stream.
    handle: Handle

    def open(self, driver: Driver) -> None:
        """Take a place in the engine. Raises what `Driver.open` does."""
        self.begin(driver.open(self.source, self.options), driver.model_name)

    def begin(self, handle: Handle, model: str) -> None:
        self.handle, self.model = handle, model

    def batches(self) -> AsyncIterator[list[Notice]]:
        return self.handle.batches()

    async def end(self) -> None:
        await self.handle.end()

    def close(self) -> None:
        self.handle.close()

    def greeting(self) -> list[str]:
        return []

    @abstractmethod
    async def take(self, frame: bytes | str) -> list[str]:
        """Act on a client's frame, and return any answers that need not wait for the engine."""

    @abstractmethod
    def render(self, notices: Sequence[Notice]) -> Iterator[Message]:
        """What to send for a batch of the engine's events."""

    @abstractmethod
    def farewell(self, error: StreamdError) -> Farewell:
        """How to report a failure. It may be called before `begin`."""
