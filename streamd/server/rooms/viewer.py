"""One viewer of a room: what it asked for, and how far it has come."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from streamd.errors import StreamdError
from streamd.events import Gap
from streamd.rooms.captions import Entry, Head, OpenCaption
from streamd.rooms.state import State
from streamd.rooms.stores.contract import Reader
from streamd.server.protocols.native.request import boolean, whole_number
from streamd.server.transport.websocket import WebSocketLink

_MAX_OWED_GAPS = 64


class KeyWithdrawnError(StreamdError):
    """The key by which a viewer came in no longer opens the room."""

    code = "key_withdrawn"


@dataclass(frozen=True, slots=True)
class Rendering:
    """How a viewer wants entries written. Viewers of one form share each message."""

    revisions: bool = False
    words: bool = True
    times: bool = False

    def text(self, entry: Entry, names: Mapping[int, str]) -> str | None:
        if entry.is_revision and not self.revisions:
            return None
        return self.spelt(entry.message(names, numbered=self.revisions, words=self.words))

    def partial(self, partial: OpenCaption) -> str:
        return self.spelt(partial.message(times=self.times))

    def spelt(self, fields: dict[str, Any]) -> str:
        return json.dumps(fields | {"now": round(time.time(), 3)} if self.times else fields, ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class Wishes:
    form: Rendering = Rendering()
    status: bool = False
    first: int = 0
    last: int | None = None
    after: int | None = None
    epoch: str | None = None

    @classmethod
    def parse(cls, query: Mapping[str, str]) -> Self:
        def switch(name: str, default: str) -> bool:
            return boolean(name, query.get(name) or default)

        def number(name: str) -> int | None:
            return whole_number(name, query[name]) if query.get(name) else None

        form = Rendering(switch("revisions", "false"), switch("words", "true"), switch("times", "false"))
        start = (number("from") or 0, number("last"), number("after"), query.get("epoch") or None)
        return cls(form, switch("status", "false"), *start)


@dataclass(eq=False)
class Viewer:
    link: WebSocketLink
    wishes: Wishes
    salt: str | None = None  # Only a viewer who came in by a key has one.
    seq: int = 0  # It has had every entry that it wants, up to this one.
    epoch: str | None = None
    state: State | None = None  # This is the last one that it was told.
    names: Mapping[int, str] = field(default_factory=dict)  # So are these.
    gaps: deque[Gap] = field(default_factory=lambda: deque(maxlen=_MAX_OWED_GAPS))
    fault: StreamdError | None = None
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    _first_segment: int = 0
    _history_end: int = 0

    async def find_start(self, store: Reader, room: str, head: Head) -> None:
        wishes, seq = self.wishes, head.seq
        self._history_end = head.seq
        if wishes.after is not None and wishes.epoch is None:
            seq = min(wishes.after, head.seq)
        elif wishes.after is not None and wishes.epoch == head.epoch and wishes.after <= head.seq:
            seq = wishes.after
        else:
            first = wishes.first if wishes.last is None else max(wishes.first, head.segments - wishes.last)
            if first < head.segments:
                found = await store.captions(room, first, first + 1) if first else []
                seq, self._first_segment = found[0].seq - 1 if found else 0, first
        self.seq, self.epoch = seq, head.epoch

    def text(self, entry: Entry) -> str | None:
        """History leaves out revisions of the finals that it leaves out, but it always has its last entry."""
        if entry.caption.final.segment < self._first_segment and entry.seq < self._history_end:
            return None
        return self.wishes.form.text(entry, self.names)
