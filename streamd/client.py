"""A client of a daemon, which resumes by itself when its connection drops."""

import asyncio
import json
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, Literal, Self

from websockets import CloseCode, InvalidStatus, WebSocketException
from websockets.asyncio.client import ClientConnection
from websockets.asyncio.client import connect as open_socket

from streamd.audio.pcm import AudioFormat
from streamd.config import Fillers, checked_terms
from streamd.errors import ClosedError, ServerError, StorageError, StreamdError, one_line
from streamd.events import Ack, Done, Error, Event, Final, Flushed, Partial, Ready, Revision, Speakers, Turn, from_json
from streamd.text.scripts import joined
from streamd.urls import socket_url, without_secrets

_PATIENCE_S = 30
_RETRY_S = 0.25
_IN_FLIGHT_S = 10  # More audio than this on its way would hide a dead link behind full buffers.
_UNACKNOWLEDGED_S = 120  # Past this much audio, `send` waits.
_UNSETTLED_S = 90  # This much acknowledged audio is kept, in case the daemon dies before its final.
_MAX_UNREAD_EVENTS = 4_096
_FRAME_BYTES = 64_000
_REMEMBERED_LABELS = 1_024  # A resume repeats the better labels of this many finals.
_TIMEOUTS: dict[str, Any] = {"open_timeout": 5, "ping_interval": 3, "ping_timeout": 10, "close_timeout": 1}


class _DaemonError(StreamdError):
    """The `error` message with which the daemon ended a connection."""

    def __init__(self, event: Error) -> None:
        super().__init__(event.message)
        self.code, self.retry_after_s = event.code, event.retry_after


class RemoteStream:
    """Made by `connect`, entered with `async with`, and then used like a `Stream`.

    It outlives its connection and its daemon. Times and segment numbers run on from one to the next.
    """

    def __init__(
        self,
        url: str,
        audio_format: AudioFormat,
        token: str | None,
        terms: Iterable[str] | None = None,
        takeover: bool = False,
    ) -> None:
        self._url, self._format, self._takeover = url, audio_format, takeover
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._terms = None if terms is None else checked_terms(terms)
        self._key = secrets.token_urlsafe(18)
        # Positions are bytes since the start of the talk. `_audio` begins at `_kept`.
        self._audio = bytearray()
        self._kept = self._sent = self._acknowledged = self._settled = 0
        self._segment = self._unrevised = 0  # The first segment with no final, and the first with no revision after it.
        self._labels: dict[int, int] = {}
        self._voices = self._turn = 0  # The first label that nobody has, and the first turn that has not ended.
        self._turn_texts: list[str] | None = None  # These are the finals of the open turn.
        self._turn_stream = self._stream = ""
        self._marks: list[tuple[int, str]] = []  # Flushes and the end wait here until they are answered.
        self._answered = 0
        self._events: deque[Event] = deque()
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._connected = self._ended = False
        self._deadline_s: float | None = None

    async def __aenter__(self) -> Self:
        self._task = task = asyncio.create_task(self._run())
        task.add_done_callback(lambda _: self._changed.set())
        await self._until(lambda: self._connected)
        if not self._connected:
            task.result()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
        assert self._task
        await asyncio.gather(self._task, return_exceptions=True)

    def close(self) -> None:
        """Give the stream up at once."""
        if self._task:
            self._task.cancel()

    async def send(self, audio: bytes) -> None:
        """Add raw audio, cut anywhere. Waits while two minutes are unacknowledged, and never drops any."""
        await self._until(lambda: self._end - self._acknowledged < self._bytes(_UNACKNOWLEDGED_S))
        self._check_open()
        self._audio += audio
        self._changed.set()

    def set_terms(self, terms: Iterable[str]) -> None:
        """Favour these names and terms in place of the earlier ones, for the audio that follows."""
        self._terms = checked_terms(terms)
        self._changed.set()

    async def flush(self) -> None:
        """Finish the open segment now. `Flushed` follows, after any `Final`."""
        self._mark("flush")

    async def end(self) -> None:
        """There is no more audio. The last `Final` follows, then `Done`."""
        self._mark("end")
        self._ended = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        await self._until(lambda: self._events)
        if not self._events:
            raise self._failure() or StopAsyncIteration
        self._changed.set()
        return self._events.popleft()

    @property
    def _end(self) -> int:
        return self._kept + len(self._audio)

    def _bytes(self, seconds: float) -> int:
        return round(seconds * self._format.sample_rate) * self._bytes_per_sample

    @property
    def _bytes_per_sample(self) -> int:
        return self._format.bytes_per_second // self._format.sample_rate

    def _mark(self, kind: str) -> None:
        self._check_open()
        self._marks.append((self._end, kind))
        self._changed.set()

    def _failure(self) -> BaseException | None:
        return self._task.exception() if self._task and self._task.done() and not self._task.cancelled() else None

    def _check_open(self) -> None:
        if self._ended or not self._task or self._task.done():
            raise self._failure() or ClosedError(
                "the stream is not open; use it as 'async with connect(...) as stream'"
            )

    async def _until(self, condition: Callable[[], object]) -> None:
        while self._task and not self._task.done() and not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _run(self) -> None:
        while True:
            try:
                return await self._converse()
            except _DaemonError as error:
                # After a storage error the room lacks words, and the user must hear of that.
                if not (self._connected and error.retry_after_s) or error.code == StorageError.code:
                    raise
                reason = str(error)
            except InvalidStatus as error:
                body = error.response.body[:300].decode(errors="replace").strip()
                reason = f"HTTP {error.response.status_code} {body}"
            except (OSError, WebSocketException, ValueError) as error:
                reason = one_line(error)
            if not self._connected:
                raise ServerError(f"cannot use {without_secrets(self._url)}: {reason}")
            self._deadline_s = self._deadline_s or time.monotonic() + _PATIENCE_S
            if time.monotonic() > self._deadline_s:
                raise ServerError(f"lost {without_secrets(self._url)}: {reason}")
            await asyncio.sleep(_RETRY_S)

    async def _converse(self) -> None:
        parameters: dict[str, object] = {"resume": self._key, "segment": self._segment, "kept": self._kept}
        parameters |= {"turn": self._turn or None, "first_speaker": self._voices or None}
        if self._takeover and not self._connected:
            parameters["takeover"] = "true"
        url = socket_url(self._url, parameters=parameters)
        connection = await open_socket(url, additional_headers=self._headers, compression=None, proxy=None, **_TIMEOUTS)
        sender = None
        close_code = CloseCode.NORMAL_CLOSURE  # This code tells the daemon not to wait for a resume.
        try:
            while not isinstance(event := from_json(await connection.recv()), Done):
                if isinstance(event, Error):
                    raise _DaemonError(event)
                if isinstance(event, Ready):
                    self._connected, self._deadline_s, self._stream = True, None, event.stream
                    self._sent = self._acknowledged = event.received or 0
                    sender = asyncio.create_task(self._speak(connection))
                elif event:
                    self._take(event)
                    self._forget_audio()
                self._changed.set()
                await self._until(lambda: len(self._events) < _MAX_UNREAD_EVENTS)
            self._events += [Flushed() for _, kind in self._marks if kind == "flush"] + [event]
        except (OSError, WebSocketException):
            close_code = CloseCode.INTERNAL_ERROR
            raise
        finally:
            if sender:
                sender.cancel()
            await connection.close(close_code)

    async def _speak(self, connection: ClientConnection) -> None:
        marked, terms = self._answered, None
        with suppress(WebSocketException):
            while True:
                marked = max(marked, self._answered)
                position, kind = next(iter(self._marks[marked - self._answered :]), (self._end, None))
                if terms != self._terms:
                    terms = self._terms
                    await connection.send(json.dumps({"type": "terms", "terms": terms}, ensure_ascii=False))
                elif kind and position <= self._sent:
                    marked += 1
                    await connection.send(json.dumps({"type": kind}))
                elif self._sent < position and self._sent - self._acknowledged < self._bytes(_IN_FLIGHT_S):
                    first, self._sent = self._sent, min(position, self._sent + _FRAME_BYTES)
                    await connection.send(bytes(self._audio[first - self._kept : self._sent - self._kept]))
                else:
                    self._changed.clear()
                    await self._changed.wait()

    def _take(self, event: Event) -> None:
        match event:
            case Ack():
                self._acknowledged = event.received
            case Partial():
                self._events.append(event)
            case Final():
                self._events.append(event)
                self._segment, self._settled = event.segment + 1, self._bytes(event.end)
                self._note_labels({} if event.speaker is None else {event.segment: event.speaker})
                if self._turn_texts is not None:
                    self._turn_texts.append(event.text)
            case Speakers():
                if new := {
                    segment: voice for segment, voice in event.segments.items() if self._labels.get(segment) != voice
                }:
                    self._events.append(Speakers(new))
                    self._note_labels(new)
            case Turn() if event.turn >= self._turn:
                self._take_turn(event)
            case Revision() if event.segment >= self._unrevised:  # They come in order, and a resume repeats some.
                self._events.append(event)
                self._unrevised = event.segment + 1
            case Flushed() if self._marks and self._marks[0][1] == "flush":
                self._events.append(event)
                self._marks, self._answered = self._marks[1:], self._answered + 1

    def _note_labels(self, labels: dict[int, int]) -> None:
        self._labels |= labels
        self._voices = max([self._voices, *(voice + 1 for voice in labels.values())])
        while len(self._labels) > _REMEMBERED_LABELS:
            del self._labels[next(iter(self._labels))]

    def _take_turn(self, turn: Turn) -> None:
        """A resume may repeat a turn's start, and a new stream knows only its own part of the turn's text."""
        if turn.state == "ended":
            if self._turn_texts and self._turn_stream != self._stream:
                turn = replace(turn, text=joined(self._turn_texts))
            self._events.append(turn)
            self._turn, self._turn_texts = turn.turn + 1, None
        elif self._turn_texts is None:
            self._events.append(turn)
            self._turn_texts, self._turn_stream = [], self._stream

    def _forget_audio(self) -> None:
        """Drop what no daemon will ask for again. A final's end is rounded, and may lie beyond what was sent."""
        needed = min(max(self._settled, self._acknowledged - self._bytes(_UNSETTLED_S)), self._sent, self._end)
        kept = max(self._kept, needed - needed % self._bytes_per_sample)
        del self._audio[: kept - self._kept]
        self._kept = kept


def connect(
    url: str,
    *,
    sample_rate: int = 16_000,
    encoding: str = "s16le",
    channels: int = 1,
    language: str | None = None,
    prompt: str | None = None,
    terms: Iterable[str] | None = None,
    translate: bool | None = None,
    fillers: Fillers | None = None,
    revisions: bool = False,
    speakers: int | Literal["auto"] | None = None,
    numerals: bool | None = None,
    redact: Iterable[str] = (),
    turns: bool = False,
    room: str | None = None,
    mic: str | None = None,
    takeover: bool = False,
    token: str | None = None,
) -> RemoteStream:
    """A stream on the daemon at `url`. The options are those of `Engine.open`, and None leaves one to the daemon.

    Streams with different `mic` names share their `room`. With `takeover`, the stream replaces the room's speaker, or
    its microphone of that name.
    """
    audio_format = AudioFormat(sample_rate, encoding, channels)
    parameters = {**asdict(audio_format), "language": language, "prompt": prompt, "fillers": fillers}
    parameters |= {"room": room, "mic": mic, "speakers": speakers}
    parameters["redact"] = (redact if isinstance(redact, str) else ",".join(redact)) or None
    switches = {"translate": translate, "numerals": numerals, "revisions": revisions or None, "turns": turns or None}
    parameters |= {name: "true" if is_on else "false" for name, is_on in switches.items() if is_on is not None}
    return RemoteStream(socket_url(url, parameters=parameters), audio_format, token, terms, takeover)
