"""streamd's own protocol, at /v1/stream.

A client counts bytes, seconds and segments from the start of its talk. A stream that carries on a talk which another
stream began therefore has an origin, by which it shifts all that the engine says.
"""

import json
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from typing import cast

from streamd.audio.pcm import AudioFormat
from streamd.engine.stream.notices import Notice
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.errors import ResumeError, StreamdError
from streamd.events import Ack, Done, Error, Event, Final, Partial, Ready, Revision, shifted, to_json
from streamd.rooms.publisher import Publisher
from streamd.server.adapter import Adapter, Farewell, Message, close_code
from streamd.server.protocols.native.request import StreamRequest, parse_command

MAX_REPLAYED_FINALS = 1_024

_ACK_BYTES = 16_000
_STATUS_S = 4  # The promise is 5 s, and the status is looked at twice a second.
_LAG_CHANGE_S = 0.5
_ROUNDING_S = 0.002  # A final's end is rounded, so a client may have dropped this much more than has arrived.
_SILENT_BYTE = {"mulaw": b"\xff", "alaw": b"\xd5"}


def farewell(error: StreamdError) -> Farewell:
    return Farewell([to_json(Error(error.code, str(error), error.retry_after_s))], close_code(error), error.code)


class Native(Adapter):
    def __init__(self, asked: StreamRequest, *, replaces: bool = False) -> None:
        self.source, self._asked, self.resends = asked.source, asked, asked.kept is not None
        passes = Passes.of(partials=asked.partials, revisions=asked.revisions or asked.room is not None)
        guidance = (asked.language, asked.prompt, asked.terms, asked.translate)
        self.options = StreamOptions(
            *guidance, asked.endpointing, asked.partials, passes=passes, replaces=replaces, fillers=asked.fillers
        )
        self._format = asked.source if isinstance(asked.source, AudioFormat) else AudioFormat()
        self._publisher: Publisher | None = None
        self._received = self._acknowledged = self._kept = asked.kept or 0
        self._first_segment = self._replay_from = asked.segment or 0
        self._origin_s = self._received / self._format.bytes_per_second
        self._filler = b""
        self._finals: deque[Final] = deque(maxlen=0 if asked.resume is None else MAX_REPLAYED_FINALS)
        self._revisions: deque[Revision] = deque(maxlen=self._finals.maxlen if asked.revisions else 0)
        self._open: list[Partial | Done] = []  # This is what has followed the last final.
        self._reported: tuple[float, float, str | None] | None = None  # It holds the time, the lag and the trouble.

    async def join(self, publisher: Publisher) -> None:
        """Before the stream opens. If it carries a talk on, it starts after what the room already holds of that."""
        self._publisher = publisher
        if self._asked.kept is None:
            return
        finals, revisions, reach_s = await publisher.carry_on(self._first_segment, self._origin_s)
        self._finals += finals
        self._revisions += revisions
        self._first_segment += len(finals)
        sample_bytes = self._format.bytes_per_second // self._format.sample_rate
        self._received = max(self._received, round(reach_s * self._format.sample_rate) * sample_bytes)
        self._acknowledged, self._origin_s = self._received, self._received / self._format.bytes_per_second

    def resume_from(self, segment: int, kept: int | None) -> bool:
        """Make the next greeting repeat what the client has missed. False if its talk has gone on without us."""
        if self._finals and segment < self._finals[0].segment:
            raise ResumeError(f"only the last {MAX_REPLAYED_FINALS} finals are kept; open a new stream")
        next_segment = self._finals[-1].segment + 1 if self._finals else self._first_segment
        reach = self._received + _ROUNDING_S * self._format.bytes_per_second
        if kept is not None and (kept > reach or segment > next_segment):
            return False
        self._replay_from, self._kept = segment, kept or 0
        return True

    def greeting(self) -> list[str]:
        """Any revision may be among what the client has missed, so all are sent."""
        if self._kept > self._received:
            self._filler += _SILENT_BYTE.get(self._format.encoding, b"\0") * (self._kept - self._received)
            self._received = self._kept
        if self._publisher:
            self._publisher.clock.link_changed()
        self._reported = None
        ready = Ready(self.handle.id, self.model, None if self._asked.resume is None else self._received)
        status = [message.text for message in self.status()]
        missed = [final for final in self._finals if final.segment >= self._replay_from]
        return [to_json(ready), *status, *map(self._text, [*missed, *self._revisions, *self._open])]

    async def take(self, frame: bytes | str) -> list[str]:
        if isinstance(frame, bytes):
            return await self._take_audio(frame)
        match parse_command(frame):
            case "flush":
                await self.handle.flush()
            case "end":
                self.ended = True
                await self.handle.end()
            case terms:
                self.handle.retune(replace(self.options, terms=terms))
        return []

    async def _take_audio(self, audio: bytes) -> list[str]:
        filler, self._filler = self._filler, b""
        if self._publisher:
            self._publisher.clock.audio_arrives(self._origin_s + self.handle.received_s)
        await self.handle.send(filler + audio)
        self._received += len(audio)
        if self._publisher:
            self._publisher.clock.audio_taken(self._origin_s + self.handle.received_s)
        if self._asked.resume is None or self._received < self._acknowledged + _ACK_BYTES:
            return []
        self._acknowledged = self._received
        return [to_json(Ack(self._received))]

    async def batches(self) -> AsyncIterator[list[Notice]]:
        async for notices in self.handle.batches():
            yield [self._in_the_talk(each) for each in notices] if self._origin_s or self._first_segment else notices

    def _in_the_talk(self, notice: Notice) -> Notice:
        if isinstance(notice, Partial | Final | Revision):
            return shifted(notice, self._first_segment + notice.segment, self._origin_s)
        return notice

    def render(self, notices: Sequence[Notice]) -> Iterator[Message]:
        yield from self.status()
        for event in cast(Sequence[Event], notices):
            if isinstance(event, Final):
                self._finals.append(event)
                self._open = []
            elif isinstance(event, Revision):
                if not self._asked.revisions:
                    continue
                self._revisions.append(event)
            elif isinstance(event, Partial | Done):
                self._open = [event]
            yield Message(self._text(event), isinstance(event, Partial))

    def _text(self, event: Event) -> str:
        if isinstance(event, Final) and self._publisher and self._asked.status:
            return to_json(event, at=self._publisher.time_of(event.segment))
        return to_json(event)

    def status(self) -> list[Message]:
        """A status message, if the client wants them and one is due."""
        if not self._asked.status or (self._reported and self._open == [Done()]):
            return []
        now_s, lag_s, trouble = (
            time.monotonic(),
            self.handle.lag_s,
            self._publisher.trouble if self._publisher else None,
        )
        if self._reported:
            then_s, last_lag_s, last_trouble = self._reported
            if now_s - then_s < _STATUS_S and abs(lag_s - last_lag_s) < _LAG_CHANGE_S and trouble == last_trouble:
                return []
        self._reported = (now_s, lag_s, trouble)
        unsaved = {"saving": False, "reason": trouble} if trouble else {}
        return [Message(json.dumps({"type": "status", "lag": round(lag_s, 2), **unsaved}))]

    def farewell(self, error: StreamdError) -> Farewell:
        return farewell(error)
