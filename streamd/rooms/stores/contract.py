"""What a room store must do. Every method may raise `StorageError`."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from streamd.errors import RoomBusyError, StorageError
from streamd.events import Gap
from streamd.rooms.captions import Author, Caption, Entry, Head, OpenCaption, Write
from streamd.rooms.notes import Notes
from streamd.rooms.pulse import Pulse

MAX_UNSAVED = 20_000
"""How many captions may wait for a store that is full or locked. It is over a day of speech."""


@dataclass(frozen=True, slots=True)
class Deleted:
    """The room was deleted."""


@dataclass(frozen=True, slots=True)
class Stirred:
    """A publisher came or went, a note changed, or news was missed. Whoever cares should look at the room again."""


@dataclass(frozen=True, slots=True)
class Wanted:
    """Another daemon asks for the room: from any publisher, or from `publisher` alone, which has moved there."""

    publisher: str | None


@dataclass(frozen=True, slots=True)
class Displaced:
    """Another daemon's publisher has the room that this daemon thought was its own."""


News = Entry | OpenCaption | Gap | Deleted | Stirred | Wanted | Displaced
OnNews = Callable[[str | None, News], None]
"""Takes a room, or None for every room, and its news in the room's numbering."""


class Listing(NamedTuple):
    updated_at: float
    name: str
    segments: int


def busy() -> RoomBusyError:
    return RoomBusyError("this room already has a speaker; wait until they leave, or choose another room")


def unread() -> StorageError:
    return StorageError("the store holds a caption that its room does not count, which is left as it is; check it")


def digest(text: str) -> str:
    """Stands for a name or a key that must not be stored itself."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Reader(Protocol):
    async def head(self, room: str) -> Head: ...

    async def captions(self, room: str, first: int, end: int) -> list[Caption]:
        """Those from segment `first` up to, but without, `end`."""

    async def entries(self, room: str, after: int, count: int) -> list[Entry]:
        """The next `count` after that `seq`. Fewer means that there are no more."""

    async def notes(self, room: str) -> Notes: ...


class Store(Reader, Protocol):
    async def put(self, room: str, head: Head, caption: Caption, *, by: Author = "model") -> bool:
        """Add or replace a caption and send the news of it, unless the room has moved on from `head`."""

    async def start(self) -> None: ...

    async def close(self) -> None: ...

    async def rooms(self) -> list[Listing]: ...

    async def claim(self, room: str, publisher: str, *, may_hold: bool = False) -> None:
        """Keep other daemons' publishers out until `release`. Raises `RoomBusyError`.

        An empty `publisher` holds the room only to delete it.
        With `may_hold`, what cannot be written waits in memory, and `trouble` says so in place of an error.
        """

    async def ask_for(self, room: str, publisher: str | None) -> bool:
        """Ask another daemon to give the room up, as `Wanted` says. False if waiting for that is pointless."""

    async def release(self, room: str) -> None: ...

    async def has_publisher(self, room: str) -> bool: ...

    async def pulse(self, room: str) -> Pulse | None: ...

    async def keep_pulse(self, room: str, pulse: Pulse | None) -> None:
        """Of a claimed room. None ends its talk. It never raises, because captions matter more."""

    async def set_note(self, room: str, key: str, value: str) -> None:
        """As `Notes.of` reads them. An empty value removes the note."""

    async def write(self, write: Write) -> None:
        """To a claimed room. Returns once the words would survive a crash, or are held in memory."""

    def trouble(self, room: str) -> str | None:
        """Why the room's newest captions would not survive a crash, if that is so."""

    def announce(self, room: str, publisher: str, event: OpenCaption | Gap) -> None:
        """Send news of a claimed room, and store nothing."""

    async def delete(self, room: str) -> bool:
        """A claimed room. False if it held nothing, though its epoch and its salt change even then."""

    async def renew_key(self, room: str) -> None:
        """Give the room a new salt."""
