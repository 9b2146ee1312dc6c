"""Files beside a database that keep what it could not take, or at least say that there was something."""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from streamd.disk import sync
from streamd.errors import StorageError, one_line
from streamd.rooms.captions import Caption, Head
from streamd.rooms.stores.contract import digest

_LINE = TypeAdapter(tuple[str, Head, Caption])


def beside(database: Path, room: str, suffix: str) -> Path:
    return database.with_name(f"{database.name}.{digest(room)}.{suffix}")


class LossFlag:
    """Stands while some of a room's captions are in memory alone. It is empty, so even a full disk has room for it."""

    def __init__(self, database: Path, room: str) -> None:
        self._path = beside(database, room, "unsaved")

    @property
    def is_up(self) -> bool:
        with suppress(OSError):
            return self._path.exists()
        return False

    def put_up(self) -> None:
        with suppress(OSError):
            self._path.touch(0o600)

    def take_down(self) -> None:
        with suppress(OSError):
            self._path.unlink()


class Spill:
    """A room's waiting captions, a line for each. The line also has the head that the database had before them all."""

    def __init__(self, database: Path, room: str) -> None:
        self._path, self._room = beside(database, room, "waiting"), room

    @staticmethod
    def rooms(database: Path) -> set[str]:
        """Those that have captions waiting."""
        paths = (each for each in database.parent.glob("*.waiting") if each.name.startswith(f"{database.name}."))
        return {room for path in paths for room, _, _ in _read(path)[:1]}

    def read(self) -> list[tuple[Head, Caption]]:
        return [(base, caption) for _, base, caption in _read(self._path)]

    def add(self, base: Head, caption: Caption) -> None:
        """It blocks until the caption is on the disk. Raises `OSError`."""
        with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(b"\n" + _LINE.dump_json((self._room, base, caption), by_alias=True))
        sync(self._path)
        sync(self._path.parent)

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def _read(path: Path) -> list[tuple[str, Head, Caption]]:
    """A line that was cut short is left out. Nobody saw its caption, or else the `LossFlag` is up."""
    try:
        lines = path.read_bytes().splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise StorageError(f"cannot read {path} ({one_line(error)}); check it") from error
    found = []
    for line in lines:
        with suppress(ValidationError):
            found.append(_LINE.validate_json(line))
    return found
