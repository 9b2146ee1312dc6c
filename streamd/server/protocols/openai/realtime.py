"""OpenAI's Realtime protocol, for transcription.

The engine goes on ending segments at pauses whatever the client asks. An item gathers them until its turn ends.
"""

import base64
import json
import re
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from starlette.datastructures import Headers
from websockets import CloseCode

from streamd.engine.stream.intake import Declared
from streamd.engine.stream.notices import (
    EndCause,
    JudgedTurn,
    Notice,
    SpeechEnded,
    SpeechStarted,
    SpeechStopped,
    TurnEnded,
)
from streamd.errors import CapacityError, ModelError, ProtocolError, SettingsError, ShutdownError, StreamdError
from streamd.events import Final, Flushed, Partial
from streamd.server.adapter import SHORTEST_PAUSE_MS, Adapter, Farewell, Message, close_code
from streamd.server.protocols.native.request import MAX_MESSAGE_CHARACTERS, parse_json
from streamd.server.protocols.openai.session import RealtimeSession
from streamd.text.scripts import joint

PATH = "/v1/realtime"

_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_AUDIO = re.compile(r'"audio"\s*:\s*"([^"]*)"')
_PREFIX_S = 0.3
_SAME_TIME_S = 0.001


def _new_id(kind: str) -> str:
    return f"{kind}_{uuid.uuid4().hex[:24]}"


def _event(kind: str, **fields: object) -> str:
    return json.dumps({"type": kind, "event_id": _new_id("event"), **fields})


def _error(error: StreamdError, cause: object = None, code: str | None = None) -> str:
    kind = "invalid_request_error" if close_code(error) == CloseCode.POLICY_VIOLATION else "server_error"
    param = str(error).partition(":")[0] if str(error).startswith("session") else None
    cause = cause if isinstance(cause, str) else None
    details = {"type": kind, "code": code or error.code, "message": str(error), "param": param, "event_id": cause}
    return _event("error", error=details)


def _parse(text: str) -> Any:
    """Audio may be far longer than the limit on JSON, so it is lifted out first."""
    found = _AUDIO.search(text) if len(text) > MAX_MESSAGE_CHARACTERS else None
    message = parse_json(text[: found.start(1)] + text[found.end(1) :] if found else text)
    return {**message, "audio": found[1].replace("\\/", "/")} if found and isinstance(message, dict) else message


@dataclass
class _ConversationItem:
    start_s: float
    id: str = field(default_factory=lambda: _new_id("item"))
    text: str = ""  # This is the sum of its deltas.
    segment_characters: int = 0  # This much of the open segment is in `text`.
    speaking: bool = False  # It is set from `speech_started` until `speech_stopped`.


class Realtime(Adapter):
    def __init__(self, query: str, headers: Headers) -> None:
        self._beta = "realtime" in str(headers.getlist("OpenAI-Beta"))
        self._beta |= "openai-beta.realtime" in str(headers.getlist("Sec-WebSocket-Protocol"))
        self._session, self._session_id = RealtimeSession(), _new_id("sess")
        self.source = Declared(self._session.audio_format)
        self.options = replace(self.options, pause_ms=self._session.pause_ms, turn_gap_ms=0)
        self._item: _ConversationItem | None = None  # The words that are being decoded go into this.
        # Speech is announced as soon as it is detected, which may be several turns ahead of the decoding. Each speech
        # has an entry until it is decoded, which is None unless a timer was ending turns.
        self._announced: deque[_ConversationItem | None] = deque()
        self._decoded: _ConversationItem | None = None  # This is the entry that left last.
        self._stopped_s = 0.0
        self._previous_id: str | None = None
        self._asked: deque[tuple[Literal["commit", "clear"], float]] = deque()  # Each flush has its purpose and time.
        self._turn_start_s = 0.0
        self._appended = False

    def _describe(self, kind: str) -> str:
        session = self._session.described(self.model, beta=self._beta)
        return _event(kind, session={"id": self._session_id, "object": "realtime.transcription_session", **session})

    def greeting(self) -> list[str]:
        return [self._describe("transcription_session.created" if self._beta else "session.created")]

    async def take(self, frame: bytes | str) -> list[str]:
        """As in the original, a bad event is answered with an error, and the session goes on."""
        message = None
        try:
            if isinstance(frame, bytes):
                raise ProtocolError("send audio as base64 in input_audio_buffer.append, not in binary frames")
            return await self._act(message := _parse(frame))
        except (ProtocolError, SettingsError) as error:
            return [_error(error, message.get("event_id") if isinstance(message, dict) else None)]

    async def _act(self, message: Any) -> list[str]:
        match message:
            case {"type": "input_audio_buffer.append", "audio": str(encoded)}:
                try:
                    audio = base64.b64decode(encoded, validate=True)
                except ValueError:
                    raise ProtocolError("audio must be base64") from None
                self._appended |= bool(audio)
                await self.handle.send(audio)
            case {"type": "input_audio_buffer.commit"} if not self._appended:
                empty = ProtocolError("there is no audio to commit")
                return [_error(empty, message.get("event_id"), "input_audio_buffer_commit_empty")]
            case {"type": "input_audio_buffer.commit" | "input_audio_buffer.clear" as kind}:
                self._appended = False
                await self.handle.drain()
                self._asked.append(("commit" if kind.endswith("commit") else "clear", self.handle.received_s))
                await self.handle.flush()
            case {"type": "session.update" | "transcription_session.update" as kind, "session": given}:
                await self._update(self._session.updated(given))
                return [self._describe(f"{kind}d")]
            case _:
                raise ProtocolError("streamd only transcribes: send session.update, or append, commit or clear audio")
        return []

    async def _update(self, session: RealtimeSession) -> None:
        options = replace(self.options, language=session.language, prompt=session.prompt, terms=session.terms)
        options = replace(options, turns=session.is_semantic, turn_policy=session.turn_policy)
        if options != self.options:
            self.handle.retune(options)
            self.options = options
        if session.format != self._session.format:
            await self.handle.reformat(Declared(session.audio_format))
        self.handle.set_pause(max(session.pause_ms, SHORTEST_PAUSE_MS))
        self._session = session

    def render(self, notices: Sequence[Notice]) -> Iterator[Message]:
        return (Message(text) for notice in notices for text in self._events(notice))

    def _events(self, notice: Notice) -> Iterator[str]:
        action, at_s = self._asked[0] if self._asked else (None, 0.0)
        if isinstance(notice, SpeechStarted):
            yield from self._start(notice.at)
        elif isinstance(notice, SpeechStopped):
            yield from self._stop(notice.at)
        elif isinstance(notice, Partial | Final) and (action != "clear" or self._session.turns):
            yield from self._enter()
            yield from self._delta(notice)
        elif isinstance(notice, SpeechEnded):
            yield from self._enter()
            self._decoded = self._announced.popleft()
        elif isinstance(notice, JudgedTurn):
            yield from self._judged(notice)
        elif isinstance(notice, TurnEnded) and self._decoded:
            yield from self._commit(notice.at)
        elif isinstance(notice, Flushed):
            self._asked.popleft()
            if action == "commit":
                yield from self._commit(at_s)
            else:
                self._item, self._turn_start_s = None, at_s
                yield _event("input_audio_buffer.cleared")

    def _start(self, at_s: float) -> Iterator[str]:
        item = None
        if self._session.turns and not self._session.is_semantic:
            item = _ConversationItem(max(self._turn_start_s, self._stopped_s, at_s - _PREFIX_S))
            yield self._announce(item)
        self._announced.append(item)

    def _announce(self, item: _ConversationItem) -> str:
        item.speaking = True
        return _event("input_audio_buffer.speech_started", item_id=item.id, audio_start_ms=int(1000 * item.start_s))

    def _judged(self, turn: JudgedTurn) -> Iterator[str]:
        """A turn starts with its first word, so a noise starts none. `Flushed` deals with one that a flush ends."""
        if turn.state == "started" and self._session.is_semantic and not any(self._announced):
            self._item = self._item or _ConversationItem(max(self._turn_start_s, turn.start - _PREFIX_S))
            if not self._item.speaking:
                yield self._announce(self._item)
        elif turn.cause in (EndCause.JUDGED, EndCause.TIMEOUT) and self._item:
            yield from self._commit(turn.audio_end)

    def _stop(self, at_s: float) -> Iterator[str]:
        self._stopped_s = at_s
        is_cleared = any(action == "clear" and abs(asked_s - at_s) <= _SAME_TIME_S for action, asked_s in self._asked)
        if (item := self._announced[-1]) and not is_cleared:
            item.speaking = False
            yield _event("input_audio_buffer.speech_stopped", item_id=item.id, audio_end_ms=int(1000 * at_s))

    def _enter(self) -> Iterator[str]:
        """Make the item of the oldest announced speech the one that words go into."""
        if self._announced and (item := self._announced[0]) and item is not self._item:
            if self._item:
                yield from self._commit(item.start_s)  # Voice detection was turned on in the middle of an item.
            self._item = item

    def _delta(self, event: Partial | Final) -> Iterator[str]:
        self._item = item = self._item or _ConversationItem(self._turn_start_s)
        stable = event.text if isinstance(event, Final) else event.stable
        if delta := stable[item.segment_characters :]:
            delta = delta if item.segment_characters else joint(item.text, delta) + delta
            item.text += delta
            yield _event(f"{_TRANSCRIPTION}.delta", item_id=item.id, content_index=0, delta=delta)
        item.segment_characters = 0 if isinstance(event, Final) else len(stable)

    def _commit(self, at_s: float) -> Iterator[str]:
        item, previous = self._item or _ConversationItem(self._turn_start_s), self._previous_id
        self._item, self._previous_id, self._turn_start_s = None, item.id, at_s
        if item.speaking:
            yield _event("input_audio_buffer.speech_stopped", item_id=item.id, audio_end_ms=int(1000 * at_s))
        yield _event("input_audio_buffer.committed", item_id=item.id, previous_item_id=previous)
        described = {"id": item.id, "object": "realtime.item", "type": "message", "status": "completed", "role": "user"}
        for stage in ("created",) if self._beta else ("added", "done"):
            content = {"content": [{"type": "input_audio"}]}
            yield _event(f"conversation.item.{stage}", previous_item_id=previous, item=described | content)
        usage = {"type": "duration", "seconds": round(max(0, at_s - item.start_s), 3)}
        yield _event(f"{_TRANSCRIPTION}.completed", item_id=item.id, content_index=0, transcript=item.text, usage=usage)

    def farewell(self, error: StreamdError) -> Farewell:
        messages: list[str] = []
        if self._item and isinstance(error, ModelError):
            details = {"type": "server_error", "code": error.code, "message": str(error)}
            messages = [_event(f"{_TRANSCRIPTION}.failed", item_id=self._item.id, content_index=0, error=details)]
        elif self._item:
            messages = list(self._commit(self.handle.received_s))  # The words of an uncommitted turn are not lost.
        # LiveKit takes any `error` event as fatal, and connects again after a plain close.
        if not isinstance(error, ShutdownError | CapacityError):
            messages.append(_error(error))
        return Farewell(messages, close_code(error), error.code)
