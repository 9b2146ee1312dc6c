"""One connection of a soak: audio out on a fixed schedule, results in with their times."""

import asyncio
import json
import time
from array import array
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal

import numpy as np
from websockets import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.asyncio.client import ClientConnection, connect

from streamd.errors import one_line
from streamd.measure.scoring import Viewing
from streamd.measure.soak.dialects import Dialect, Result
from streamd.measure.soak.plan import Plan
from streamd.measure.soak.script import FRAME_S, Script

Manner = Literal["polite", "drops", "deaf"]

_WORD_MARGIN_S = 0.5  # by which a final's times may miss the edges of its speech
_LOST_S = 1.0  # less speech than this outside every final is a wrong word, not lost audio


@dataclass(frozen=True)
class Target:
    url: str
    dialect: Dialect
    token: str | None = None


class Call:
    """Times are seconds since its audio began, which is `began_s` on the monotonic clock."""

    def __init__(self, script: Script, plan: Plan, manner: Manner, random: np.random.Generator) -> None:
        self.script, self.manner, self._plan = script, manner, plan
        self.outcome: Literal["done", "abandoned", "refused", "failed"] = "failed"
        self.reason = "the server closed the connection before it was done"
        self.began_s = self.lasted_s = 0.0
        self.connected = False
        due_s = np.arange(1, script.frames + 1) * FRAME_S
        if plan.burst_s:
            due_s = np.ceil(due_s / plan.burst_s) * plan.burst_s
        # Delay counts from here even if a full socket holds a frame back, so a slow server cannot slow the clock.
        self.due_s = np.maximum.accumulate(due_s + random.uniform(0, plan.jitter_s, script.frames))
        self.speech_s = array("d")  # for each voiced frame in turn, the wait for the first result that covers it
        self.partial_s, self.final_s = array("d"), array("d")
        self.gaps_s = 0.0
        self._spans: list[tuple[float, float]] = []
        # Plain tuples, which the garbage collector need not visit while the schedule runs.
        self.shown: list[tuple[float, str, str | None]] = []

    async def play(self, target: Target) -> None:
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
            self.connected = status in (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.TOO_MANY_REQUESTS)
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
        try:
            async with asyncio.timeout(self.due_s[-1] + self._plan.drain_s * (self.manner != "deaf")):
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
        else:
            final = result.kind == "final"
            self.shown.append((at_s, result.text, None if final else result.stable))
            last = min(max(round(result.end_s / FRAME_S), 1), self.script.frames) - 1
            if result.text:
                (self.final_s if final else self.partial_s).append(at_s - self.due_s[last])
            if final and result.text:
                self._spans.append((result.start_s, result.end_s))
            self._cover(at_s, last + round(_WORD_MARGIN_S / FRAME_S) * final)

    def _cover(self, at_s: float, last_frame: int) -> None:
        voiced = self.script.voiced
        waits_s = at_s - self.due_s[voiced[len(self.speech_s) : np.searchsorted(voiced, last_frame, "right")]]
        self.speech_s.extend(waits_s[waits_s >= 0])

    def settle(self) -> None:
        """Speech that no result covered waited for as long as the call lasted."""
        if self.manner == "polite" and self.outcome != "refused":
            self._cover(self.lasted_s, self.script.frames)

    def lost_s(self) -> float:
        """Gaps that the server reported, and stretches of speech that no final accounts for."""
        if self.manner != "polite" or self.outcome == "refused":
            return self.gaps_s
        times_s, reached_s, lost_s = self.script.voiced * FRAME_S, -np.inf, 0.0
        for start_s, end_s in [*sorted(self._spans), (np.inf, np.inf)]:
            first, last = np.searchsorted(times_s, [reached_s + _WORD_MARGIN_S, start_s - _WORD_MARGIN_S])
            lost_s += (last - first) * FRAME_S * ((last - first) * FRAME_S >= _LOST_S)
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
