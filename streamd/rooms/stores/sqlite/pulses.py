"""Rooms' pulses, each in a small file beside the database, which may be locked and is slow to write every second."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from streamd.rooms.pulse import INTERRUPTION_S, PULSE, Pulse
from streamd.rooms.stores.spill import beside


class PulseFiles:
    """This daemon's own pulses are also in memory, where a full disk cannot touch them."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._own: dict[str, Pulse] = {}

    async def read(self, room: str) -> Pulse | None:
        return self._own.get(room) or _read(beside(self._database, room, "talk"))

    async def keep(self, room: str, pulse: Pulse | None) -> None:
        if pulse is None:
            self._own.pop(room, None)
        elif self._own.get(room) == pulse:
            return
        else:
            self._own[room] = pulse
        await asyncio.to_thread(_write, beside(self._database, room, "talk"), pulse)

    def let_go(self, room: str) -> None:
        """Another daemon that shares the file may now carry the talk on."""
        self._own.pop(room, None)

    def remove_old(self) -> None:
        for path in self._database.parent.glob("*.talk"):
            if path.name.startswith(f"{self._database.name}.") and (old := _read(path)) and old.age_s > INTERRUPTION_S:
                _write(path, None)


def _read(path: Path) -> Pulse | None:
    """A file that a full disk or a loss of power has left empty still tells when the talk was last heard."""
    with suppress(OSError):
        with suppress(ValidationError):
            return PULSE.validate_json(path.read_bytes())
        return Pulse(path.stat().st_mtime)
    return None


def _write(path: Path, pulse: Pulse | None) -> None:
    with suppress(OSError):
        if pulse is None:
            path.unlink()
            return
        # A file that is emptied or replaced makes some file systems flush it, so it is written over instead.
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            file.write(PULSE.dump_json(pulse).ljust(os.fstat(file.fileno()).st_size))
