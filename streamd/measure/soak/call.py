"""One connection of a soak: audio out on a fixed schedule, results in with their times."""

import asyncio
import json
import time
from array import array
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from websockets import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.asyncio.client import ClientConnection, connect

from streamd.errors import one_line
from streamd.measure.scoring import Viewing
from streamd.measure.soak.dialects import Dialect, Result
from streamd.measure.soak.plan import Plan
from streamd.measure.soak.playlist import FRAME_S, Playlist

Manner = Literal["polite", "drops", "deaf"]
Outcome = Literal["done", "abandoned", "refused", "failed"]

REFUSALS = (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.TOO_MANY_REQUESTS)
RETRY_S = 5
"""A client waits this long after a refusal or a failure."""

_WORD_MARGIN_S = 0.5  # A final's times may miss the edges of its speech by this much.
_LOST_S = 1.0  # Less speech than this outside every final is a wrong word, not lost audio.
_ONSET_FRAMES = 3  # The server may end a turn this far into the next speech, before it has noticed that.
_WORD_S = 0.25  # A voiced sound that is shorter than this, and that no final accounts for, is a click or a breath.


@dataclass(frozen=True)
class Destination:
    url: str
    dialect: Dialect
    token: str | None = None
    metrics_token: str | None = None


class Call:
    """Times are seconds since its audio began, which is `began_s` on the monotonic clock."""

    def __init__(self, script: Playlist, plan: Plan, manner: Manner, random: np.random.Generator) -> None:
        self.script, self.manner, self._plan = script, manner, plan
        self.outcome: Outcome = "failed"
        self.reason = "the server closed the connection before it was done"
        self.began_s = self.lasted_s = 0.0
        self.connected = False
        due_s = np.arange(1, script.frames + 1) * FRAME_S
        if plan.burst_s:
            due_s = np.ceil(due_s / plan.burst_s) * plan.burst_s
        # Delay counts from here even if a full socket holds a frame back, so a slow server cannot slow the clock.
        self.due_s = np.maximum.accumulate(due_s + random.uniform(0, plan.jitter_s, script.frames))
        self.speech_s = array("d")  # Each voiced frame in turn waited this long for the first result that covers it.
        self.partial_s, self.final_s = array("d"), array("d")
        self.turn_s = array("d")  # From the last speech of each turn to the news of its end.
        self.gaps_s = 0.0
        self.models: Counter[str] = Counter()  # The finals that each has written.
        self._spans: list[tuple[float, float, int]] = []  # A final's start and end, and the voiced frames covered then.
        # These hold plain tuples, which the garbage collector need not visit while the schedule runs.
        self.shown: list[tuple[float, str, str | None]] = []  # The time, the text, and a partial's stable text.
        self.finals: dict[int, tuple[float, str]] = {}  # Each segment's time of arrival, and its newest text.
        self.revision_s: list[tuple[float, float]] = []  # When a final came, and how long after it its revision did.

    @property
    def is_scored(self) -> bool:
        """A daemon may refuse a stream even after it has begun, and then owes it nothing."""
        return self.manner == "polite" and self.outcome != "refused"

    async def play(self, target: Destination) -> None:
        opened_s = self.began_s = time.monotonic()
        headers = {"Authorization": f"{target.dialect.scheme} {target.token}"} if target.token else {}
        try:
            async with connect(
                target.url,
                additional_headers=headers,
                compression=None,
                proxy=None,
                ping_interval=None,
                close_timeout=1,
            ) as connection:
                self.connected, self.began_s = True, time.monotonic()
                await self._converse(connection, target.dialect)
        except InvalidStatus as error:
            status, body = error.response.status_code, bytes(error.response.body).decode(errors="replace")
            self.connected = status in REFUSALS
            self.outcome, self.reason = "refused" if self.connected else "failed", f"HTTP {status} {body[:200].strip()}"
        except TimeoutError:
            self.reason = "the server did not finish in time" if self.connected else "the server did not answer"
        except (OSError, WebSocketException) as error:
            self.reason = one_line(error)
        except (ValueError, LookupError, TypeError):
            self.reason = "the server sent a message of another protocol; check --protocol"
        self.lasted_s = time.monotonic() - opened_s

    async def _converse(self, connection: ClientConnection, dialect: Dialect) -> None:
        sender = asyncio.create_task(self._send(connection, dialect))
        drain_s = 0 if self.manner == "deaf" else self._plan.drain_s
        try:
            async with asyncio.timeout(self.due_s[-1] + drain_s):
                if self.manner == "deaf":
                    self.outcome = "abandoned"
                    await sender
                    return
                while self.outcome == "failed":
                    for result in dialect.read(json.loads(await connection.recv())):
                        self._take(time.monotonic() - self.began_s, result)
        finally:
            sender.cancel()
            if self.outcome != "done":
                connection.transport.abort()

    async def _send(self, connection: ClientConnection, dialect: Dialect) -> None:
        with suppress(ConnectionClosed):
            for due_s, frame in zip(self.due_s, self.script.audio(), strict=True):
                await asyncio.sleep(self.began_s + due_s - time.monotonic())
                await connection.send(frame)
            if self.manner == "polite":
                await connection.send(dialect.end_frame)
            else:
                self.outcome = "abandoned"
                connection.transport.abort()

    def _take(self, at_s: float, result: Result) -> None:
        if result.kind == "done" or result.kind == "refused":
            self.outcome = result.kind
        elif result.kind == "error":
            self.reason = result.text[:200]
            raise WebSocketException(self.reason)
        elif result.kind == "gap":
            self.gaps_s += result.end_s - result.start_s
        elif result.kind == "revision":
            self._take_revision(at_s, result)
        elif result.kind == "turn":
            self._take_turn(at_s, result)
        elif result.kind == "final":
            self._take_final(at_s, result)
        else:
            self._take_partial(at_s, result)

    def _last_frame(self, result: Result) -> int:
        return min(max(round(result.end_s / FRAME_S), 1), self.script.frames) - 1

    def _take_partial(self, at_s: float, partial: Result) -> None:
        self.shown.append((at_s, partial.text, partial.stable))
        if partial.text:
            self.partial_s.append(at_s - self.due_s[self._last_frame(partial)])
        self._cover(at_s, self._last_frame(partial))

    def _take_final(self, at_s: float, final: Result) -> None:
        self.shown.append((at_s, final.text, None))
        if final.segment is not None:
            self.finals[final.segment] = (at_s, final.text)
        self._cover(at_s, self._last_frame(final) + round(_WORD_MARGIN_S / FRAME_S))
        if final.text:
            self.models.update([final.model] if final.model else [])
            self.final_s.append(at_s - self.due_s[self._last_frame(final)])
            self._spans.append((final.start_s, final.end_s, len(self.speech_s)))

    def _take_revision(self, at_s: float, revision: Result) -> None:
        if revision.segment not in self.finals:
            raise WebSocketException("the server revised a segment that it had not finished")
        final_at_s, _ = self.finals[revision.segment]
        self.finals[revision.segment] = (final_at_s, revision.text)
        self.revision_s.append((final_at_s, at_s - final_at_s))

    def _take_turn(self, at_s: float, turn: Result) -> None:
        """The end of the audio ends a turn too, but that is no judgement."""
        last_frame, voiced = self._last_frame(turn), self.script.voiced
        spoken = np.searchsorted(voiced, last_frame - _ONSET_FRAMES, "right")
        if spoken and last_frame < self.script.frames - 1:
            self.turn_s.append(at_s - self.due_s[voiced[spoken - 1]])

    def _cover(self, at_s: float, last_frame: int) -> None:
        voiced = self.script.voiced
        waits_s = at_s - self.due_s[voiced[len(self.speech_s) : np.searchsorted(voiced, last_frame, "right")]]
        self.speech_s.extend(waits_s[waits_s >= 0])

    def settle(self) -> None:
        """Speech that no result covered waited for as long as the call lasted."""
        if self.is_scored:
            self._cover(self.lasted_s, self.script.frames)

    def speech_waits(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """When each frame of speech was due, and how long it waited for the first result that covers it.

        A server owes no result for a wordless sound, which would seem to wait until the next sentence. A sound that is
        long enough to be a word is charged in full, because the server may have lost it.
        """
        voiced = self.script.voiced[: len(self.speech_s)]
        times_s, charged = voiced * FRAME_S, np.zeros(len(voiced), bool)
        for start_s, end_s, covered in self._spans:
            first, last = np.searchsorted(times_s, [start_s - _WORD_MARGIN_S, end_s + _WORD_MARGIN_S])
            charged[first : min(last, covered)] = True
        stray = np.flatnonzero(~charged)
        for sound in np.split(stray, np.flatnonzero(np.diff(times_s[stray]) > _WORD_MARGIN_S) + 1):
            charged[sound] = len(sound) * FRAME_S >= _WORD_S
        return self.due_s[voiced[charged]], np.array(self.speech_s)[charged]

    def lost_s(self) -> float:
        """Gaps that the server reported, and stretches of speech that no final accounts for."""
        if not self.is_scored:
            return self.gaps_s
        times_s, reached_s, lost_s = self.script.voiced * FRAME_S, -np.inf, 0.0
        for start_s, end_s, _ in [*sorted(self._spans), (np.inf, np.inf, 0)]:
            first, last = np.searchsorted(times_s, [reached_s + _WORD_MARGIN_S, start_s - _WORD_MARGIN_S])
            if (unheard_s := (last - first) * FRAME_S) >= _LOST_S:
                lost_s += unheard_s
            reached_s = max(reached_s, end_s)
        return max(self.gaps_s, float(lost_s))

    def viewing(self) -> Viewing:
        viewing = Viewing()
        for at_s, text, stable in self.shown:
            if stable is None:
                viewing.final(at_s, text)
            else:
                viewing.partial(at_s, text, stable)
        return viewing
