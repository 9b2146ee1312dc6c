"""A client of a daemon, which resumes by itself when its connection drops."""

import asyncio
import json
import secrets
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, Self

from websockets import InvalidStatus, WebSocketException
from websockets.asyncio.client import ClientConnection
from websockets.asyncio.client import connect as open_socket

from streamd.audio.pcm import AudioFormat
from streamd.errors import ClosedError, ServerError, StreamdError, one_line
from streamd.events import Ack, Done, Error, Event, Final, Flushed, Partial, Ready, from_json, shifted
from streamd.urls import socket_url, without_secrets

_PATIENCE_S = 30
_RETRY_S = 0.25
_IN_FLIGHT_S = 10  # of audio; more would hide a dead link behind full buffers
_UNACKNOWLEDGED_S = 120  # past this, `send` waits
_UNSETTLED_S = 90  # of acknowledged audio, kept in case the daemon dies before its final
_MAX_UNREAD_EVENTS = 4_096
_FRAME_BYTES = 64_000
_TIMEOUTS: dict[str, Any] = {"open_timeout": 5, "ping_interval": 3, "ping_timeout": 10, "close_timeout": 1}


class _RefusedError(StreamdError):
    def __init__(self, event: Error) -> None:
        super().__init__(event.message)
        self.code, self.retry_after_s = event.code, event.retry_after


class RemoteStream:
    """Made by `connect`, entered with `async with`, and then used like a `Stream`.

    If the daemon no longer has the stream, a new one takes over from the end of the last final,
    and its times and segment numbers run on.
    """

    def __init__(self, url: str, audio_format: AudioFormat, token: str | None) -> None:
        self._url, self._format = url, audio_format
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Positions are bytes since our first. `_audio` begins at `_kept`, and the daemon's stream at `_origin`.
        self._audio = bytearray()
        self._kept = self._origin = self._acknowledged = self._settled = 0
        self._segment = self._first_segment = 0
        self._key, self._known = secrets.token_urlsafe(18), False
        self._marks: list[tuple[int, str]] = []  # flushes and the end, until they are answered
        self._answered = 0
        self._events: deque[Event] = deque()
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._connected = self._ended = False
        self._deadline_s = 0.0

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
        return int(seconds * self._format.sample_rate) * (self._format.bytes_per_second // self._format.sample_rate)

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
            except _RefusedError as error:
                if not self._connected or not (error.retry_after_s or error.code == "cannot_resume"):
                    raise
                reason = str(error)
                self._start_anew()
            except InvalidStatus as error:
                reason = (
                    f"HTTP {error.response.status_code} {error.response.body[:300].decode(errors='replace').strip()}"
                )
            except (OSError, WebSocketException, ValueError) as error:
                reason = one_line(error)
            self._deadline_s = self._deadline_s or time.monotonic() + _PATIENCE_S
            if not self._connected or time.monotonic() > self._deadline_s:
                raise ServerError(
                    f"{'lost' if self._connected else 'cannot use'} {without_secrets(self._url)}: {reason}"
                )
            await asyncio.sleep(_RETRY_S)

    def _start_anew(self) -> None:
        self._key, self._known, self._first_segment = secrets.token_urlsafe(18), False, self._segment
        self._origin = self._acknowledged = self._kept

    async def _converse(self) -> None:
        segment = self._segment - self._first_segment if self._known else None
        url = socket_url(self._url, parameters={"resume": self._key, "segment": segment})
        connection = await open_socket(url, additional_headers=self._headers, compression=None, proxy=None, **_TIMEOUTS)
        sender, deliberate = None, True
        try:
            while not isinstance(event := from_json(await connection.recv()), Done):
                if isinstance(event, Error):
                    raise _RefusedError(event)
                if isinstance(event, Ready):
                    self._connected, self._known, self._deadline_s = True, True, 0
                    self._acknowledged = self._origin + (event.received or 0)
                    sender = asyncio.create_task(self._speak(connection, self._acknowledged))
                elif event:
                    self._take(event)
                self._changed.set()
                await self._until(lambda: len(self._events) < _MAX_UNREAD_EVENTS)
            self._events += [Flushed() for _, kind in self._marks if kind == "flush"] + [event]
        except (OSError, WebSocketException):
            deliberate = False
            raise
        finally:
            if sender:
                sender.cancel()
            # A normal close tells the daemon not to wait for a resume.
            await connection.close(1000 if deliberate else 1011)

    async def _speak(self, connection: ClientConnection, sent: int) -> None:
        marked = self._answered

        def next_mark() -> tuple[int, str]:
            waiting = self._marks[marked - self._answered :]
            return waiting[0] if waiting else (self._end, "")

        with suppress(WebSocketException):
            while True:
                marked = max(marked, self._answered)
                position, kind = next_mark()
                if kind and position <= sent:
                    marked += 1
                    await connection.send(json.dumps({"type": kind}))
                elif sent < position and sent - self._acknowledged < self._bytes(_IN_FLIGHT_S):
                    first, sent = sent, min(position, sent + _FRAME_BYTES)
                    await connection.send(bytes(self._audio[first - self._kept : sent - self._kept]))
                else:
                    self._changed.clear()
                    await self._changed.wait()

    def _take(self, event: Event) -> None:
        offset_s = self._origin / self._format.bytes_per_second
        if isinstance(event, Ack):
            self._acknowledged = self._origin + event.received
        elif isinstance(event, Partial):
            self._events.append(replace(event, segment=self._segment, audio_end=round(event.audio_end + offset_s, 3)))
        elif isinstance(event, Final):
            self._events.append(final := shifted(event, self._segment, offset_s))
            self._segment, self._settled = self._segment + 1, self._bytes(final.end)
        elif isinstance(event, Flushed) and self._marks and self._marks[0][1] == "flush":
            self._events.append(event)
            self._marks, self._answered = self._marks[1:], self._answered + 1
        acknowledged_s = self._acknowledged / self._format.bytes_per_second
        keep = max(
            self._kept, min(self._settled, self._bytes(acknowledged_s)), self._bytes(acknowledged_s - _UNSETTLED_S)
        )
        del self._audio[: keep - self._kept]
        self._kept = keep


def connect(
    url: str,
    *,
    sample_rate: int = 16_000,
    encoding: str = "s16le",
    channels: int = 1,
    language: str | None = None,
    prompt: str | None = None,
    room: str | None = None,
    token: str | None = None,
) -> RemoteStream:
    """A stream on the daemon at `url`. `language` and `prompt` default to the daemon's settings."""
    audio_format = AudioFormat(sample_rate, encoding, channels)
    parameters = {**asdict(audio_format), "language": language, "prompt": prompt, "room": room}
    return RemoteStream(socket_url(url, parameters=parameters), audio_format, token)
