"""The captions of one room that its SQLite file has not taken yet."""

import asyncio
import logging
from typing import Self

from streamd.errors import StorageError, one_line
from streamd.rooms import ledger
from streamd.rooms.captions import Caption, Head
from streamd.rooms.holes import appended
from streamd.rooms.stores.contract import MAX_UNSAVED
from streamd.rooms.stores.spill import LossFlag, Spill
from streamd.rooms.stores.sqlite.log import SqliteLog

log = logging.getLogger(__name__)


class Backlog:
    """`base` is the head that the file had before them. Only the holder of the room's lock may make one."""

    def __init__(self, file: SqliteLog, room: str, base: Head) -> None:
        self._file, self._room, self._base = file, room, base
        self._spill, self._flag = Spill(file.database.path, room), LossFlag(file.database.path, room)
        self.captions: dict[int, Caption] = {}  # The key is the segment.
        self.trouble: str | None = None  # This says why some are in memory alone.

    @classmethod
    def left_behind(cls, file: SqliteLog, room: str) -> Self | None:
        """By a daemon that stopped."""
        if not (lines := Spill(file.database.path, room).read()):
            return None
        backlog = cls(file, room, lines[0][0])
        backlog.captions = {caption.final.segment: caption for _, caption in lines}
        return backlog

    async def add(self, caption: Caption, *, may_hold: bool) -> None:
        """Raises `StorageError` unless the caption is then on the disk, or `may_hold` lets it be in memory alone."""
        path = self._file.database.path
        if len(self.captions) >= MAX_UNSAVED:
            raise StorageError(f"{MAX_UNSAVED} captions are already waiting for {path}; check it")
        trouble = self.trouble  # The spill must not go on after a caption that it lacks.
        try:
            if not trouble:
                await asyncio.to_thread(self._spill.add, self._base, caption)
        except OSError as error:
            trouble = f"cannot write to {path} or beside it ({one_line(error)}); check the disk"
        if trouble and not may_hold:
            raise StorageError(trouble)
        if trouble:
            self.note(trouble)
            self._flag.put_up()
        self.captions[caption.final.segment] = caption

    def note(self, trouble: str) -> None:
        if not self.trouble:
            log.error("a room's captions are not being saved, and wait in memory: %s", trouble)
            self.trouble = trouble

    async def save(self) -> None:
        """If the file has moved on from `base`, the new captions that it lacks go after its own."""
        head, captions = self._base, [self.captions[segment] for segment in sorted(self.captions)]
        new = [each for each in captions if each.final.segment >= head.segments]
        while not await self._file.save(self._room, captions, head):
            head = await self._file.head(self._room)
            stored = await self._file.captions(self._room, self._base.segments, head.segments)
            origins = {each.origin for each in stored}
            lacking = [each for each in new if each.origin not in origins]
            captions = appended(lacking, head, await ledger.newest(self._file, self._room, head))
        self.discard()

    def discard(self) -> None:
        self._flag.take_down()
        self._spill.remove()
