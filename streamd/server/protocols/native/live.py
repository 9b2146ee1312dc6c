"""streamd's own protocol, at /v1/stream.

A client counts bytes, seconds and segments from the start of its talk. A stream that carries on a talk which another
stream began therefore has an origin, by which it shifts all that the engine says.
"""

import json
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import cast

from streamd.audio.pcm import AudioFormat
from streamd.config import checked_terms
from streamd.engine.stream.handle import Handle
from streamd.engine.stream.notices import Notice
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.errors import ResumeError, StreamdError
from streamd.events import Ack, Error, Event, Final, Partial, Ready, Revision, Speakers, Turn, shifted, to_json
from streamd.rooms.publisher import Publisher
from streamd.server.adapter import Adapter, Farewell, Message, close_code
from streamd.server.protocols.native.microphone import DECODED, MicrophoneFeed
from streamd.server.protocols.native.recap import MAX_REPLAYED_FINALS, Recap
from streamd.server.protocols.native.request import StreamRequest, parse_command

_ACK_BYTES = 16_000
_STATUS_S = 4  # The promise is 5 s, and the status is looked at twice a second.
_LAG_CHANGE_S = 0.5
_ROUNDING_S = 0.002  # A final's end is rounded, so a client may have dropped this much more than has arrived.
_SILENT_BYTE = {"mulaw": b"\xff", "alaw": b"\xd5"}


def farewell(error: StreamdError) -> Farewell:
    return Farewell([to_json(Error(error.code, str(error), error.retry_after_s))], close_code(error), error.code)


class Native(Adapter):
    def __init__(self, asked: StreamRequest, *, replaces: bool = False) -> None:
        self.source, self._asked, self.resends = DECODED if asked.mic else asked.source, asked, asked.kept is not None
        passes = Passes.of(partials=asked.partials, revisions=asked.revisions or asked.room is not None)
        guidance = (asked.language, asked.prompt, asked.terms, asked.translate)
        self.options = StreamOptions(
            *guidance,
            asked.endpointing,
            asked.partials,
            passes=passes,
            replaces=replaces,
            fillers=asked.fillers,
            speakers=asked.speakers,
            first_speaker=0 if asked.room else asked.first_speaker,  # A room numbers its voices itself.
            numerals=asked.numerals,
            redact=asked.redact,
            turns=asked.turns,
        )
        self._format = asked.source if isinstance(asked.source, AudioFormat) else AudioFormat()
        self._publisher: Publisher | None = None
        self._received = self._acknowledged = self._kept = asked.kept or 0
        self._first_segment = asked.segment or 0
        self._replay_from = (self._first_segment, asked.turn)
        self._origin_s = self._received / self._format.bytes_per_second
        self._filler = b""
        self._recap = Recap(self._first_segment, resumable=asked.resume is not None)
        self._reported: tuple[float, float, str | None] | None = None  # It holds the time, the lag and the trouble.

    async def join(self, publisher: Publisher) -> None:
        """Before the stream opens. If it carries a talk on, it starts after what the room already holds of that."""
        self._publisher = publisher
        if self._asked.began_at is not None:
            publisher.clock.carry_on(self._asked.began_at)
        if self._asked.speakers:
            await publisher.voices.count()
        if self._asked.kept is None:
            return
        finals, revisions, reach_s, speakers = await publisher.carry_on(self._first_segment, self._origin_s)
        changes: list[Event] = [*revisions, Speakers(speakers)] if self._asked.revisions else []
        for event in (*finals, *changes):
            self._recap.add(event)
        self._first_segment += len(finals)
        sample_bytes = self._format.bytes_per_second // self._format.sample_rate
        self._received = max(self._received, round(reach_s * self._format.sample_rate) * sample_bytes)
        self._acknowledged, self._origin_s = self._received, self._received / self._format.bytes_per_second

    def begin(self, handle: Handle, model: str) -> None:
        super().begin(handle, model)
        self._feed: Handle | MicrophoneFeed = handle
        if self._publisher:
            self._publisher.guide(handle, lambda: self.options)
            if self._asked.mic:
                self._feed = MicrophoneFeed(self._asked.source, self._publisher.open_gate(self._origin_s), handle)

    async def end(self) -> None:
        await self._feed.end()

    def close(self) -> None:
        self._feed.close()
        self.handle.close()

    def resume_from(self, segment: int, kept: int | None, turn: int) -> bool:
        """Make the next greeting repeat what the client has missed. False if its talk has gone on without us."""
        if not self._recap.reaches_back_to(segment):
            raise ResumeError(f"only the last {MAX_REPLAYED_FINALS} finals are kept; open a new stream")
        reach = self._received + _ROUNDING_S * self._format.bytes_per_second
        if kept is not None and (kept > reach or segment > self._recap.next_segment):
            return False
        self._replay_from, self._kept = (segment, turn), kept or 0
        return True

    def greeting(self) -> list[str]:
        if self._kept > self._received:
            self._filler += _SILENT_BYTE.get(self._format.encoding, b"\0") * (self._kept - self._received)
            self._received = self._kept
        if self._publisher:
            self._publisher.clock.link_changed()
        self._reported = None
        ready = Ready(self.handle.id, self.model, None if self._asked.resume is None else self._received)
        status = [message.text for message in self.status()]
        return [to_json(ready), *status, *map(self._text, self._recap.since(*self._replay_from))]

    async def take(self, frame: bytes | str) -> list[str]:
        if isinstance(frame, bytes):
            return await self._take_audio(frame)
        match parse_command(frame):
            case "flush":
                await self._feed.flush()
            case "end":
                self.ended = True
                if self._publisher:
                    self._publisher.is_heard = True
                await self._feed.end()
            case terms:
                options = replace(self.options, terms=checked_terms(terms))
                self.handle.retune(self._publisher.with_terms(options) if self._publisher else options)
                self.options = options
        return []

    async def _take_audio(self, audio: bytes) -> list[str]:
        filler, self._filler = self._filler, b""
        if self._publisher:
            self._publisher.clock.audio_arrives(self._origin_s + self._feed.received_s)
        with self._publisher.hearing() if self._publisher and audio else nullcontext():
            await self._feed.send(filler + audio)
        self._received += len(audio)
        if self._publisher:
            self._publisher.clock.audio_taken(self._origin_s + self._feed.received_s)
        if self._asked.resume is None or self._received < self._acknowledged + _ACK_BYTES:
            return []
        self._acknowledged = self._received
        return [to_json(Ack(self._received))]

    async def batches(self) -> AsyncIterator[list[Notice]]:
        async for notices in self.handle.batches():
            yield [cast(Notice, self._in_the_room(self._in_the_talk(cast(Event, each)))) for each in notices]

    def _in_the_talk(self, event: Event) -> Event:
        match event:
            case Partial() | Final() | Revision() if self._origin_s or self._first_segment:
                return shifted(event, self._first_segment + event.segment, self._origin_s)
            case Speakers():
                return Speakers({self._first_segment + segment: voice for segment, voice in event.segments.items()})
            case Turn():
                audio_end = round(self._origin_s + event.audio_end, 3)
                return replace(event, turn=self._asked.turn + event.turn, audio_end=audio_end)
        return event

    def _in_the_room(self, event: Event) -> Event:
        if self._asked.mic and isinstance(event, Final | Revision):
            event = replace(event, speaker_name=self._asked.mic)
        if self._publisher and isinstance(event, Final | Revision | Speakers):
            return self._publisher.voices.renumbered(event)
        return event

    def render(self, notices: Sequence[Notice]) -> Iterator[Message]:
        yield from self.status()
        for event in cast(Sequence[Event], notices):
            if isinstance(event, Revision | Speakers) and not self._asked.revisions:
                continue
            self._recap.add(event)
            yield Message(self._text(event), isinstance(event, Partial))

    def _text(self, event: Event) -> str:
        if isinstance(event, Final) and self._publisher and self._asked.status:
            return to_json(event, at=self._publisher.time_of(event.segment))
        return to_json(event)

    def status(self) -> list[Message]:
        """A status message, if the client wants them and one is due."""
        if not self._asked.status or (self._reported and self._recap.is_done):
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
