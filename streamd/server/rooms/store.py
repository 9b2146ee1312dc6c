"""What a room store must do, and how a speaker's finals take their place in a room."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from streamd.errors import RoomBusyError
from streamd.events import Final, Gap, Partial, shifted


@dataclass(frozen=True, slots=True)
class Reset:
    """The room is empty: it was deleted, or is about to begin."""


News = Final | Partial | Gap | Reset
Listener = Callable[[str | None, News | None], None]
"""Takes a room and its news, in the room's numbering. None for both says that news may have been missed."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A stored final, and where it came from."""

    final: Final
    speaker: str
    own_segment: int
    offset_s: float


def offset_after(last: Entry | None, speaker: str) -> float:
    """What turns a speaker's times into the room's."""
    return 0.0 if last is None else last.offset_s if last.speaker == speaker else last.final.end


def place(last: Entry | None, speaker: str, final: Final) -> Entry:
    """Times and segment numbers run on from the room's last entry."""
    offset_s = offset_after(last, speaker)
    if last and last.speaker != speaker and final.segment:  # two speakers overlapped while the store was away
        offset_s = max(0.0, offset_s - final.start)
    return Entry(shifted(final, last.final.segment + 1 if last else 0, offset_s), speaker, final.segment, offset_s)


def place_passing(last: Entry | None, speaker: str, event: Partial | Gap) -> Partial | Gap:
    offset_s = offset_after(last, speaker)
    if isinstance(event, Gap):
        return Gap(round(event.start + offset_s, 3), round(event.end + offset_s, 3))
    return Partial(
        last.final.segment + 1 if last else 0, event.text, event.stable, round(event.audio_end + offset_s, 3)
    )


def busy() -> RoomBusyError:
    return RoomBusyError("this room already has a speaker; wait until they leave, or choose another room")


class Store(Protocol):
    """Methods raise `StorageError`. A speaker's events come in its own numbering."""

    async def start(self) -> None: ...

    async def close(self) -> None: ...

    async def claim(self, room: str) -> None:
        """Keep other daemons' speakers out until `release`. Raises `RoomBusyError`."""

    async def release(self, room: str) -> None: ...

    async def append(self, room: str, speaker: str, final: Final) -> None:
        """Returns once the final would survive a crash. Listeners hear of it only after that."""

    def announce(self, room: str, speaker: str, event: Partial | Gap) -> None:
        """Tell listeners, and store nothing."""

    async def read(self, room: str, first: int, count: int) -> list[Final]: ...

    async def next_segment(self, room: str) -> int: ...

    async def delete(self, room: str) -> bool:
        """Of a claimed room. False if it held nothing."""
