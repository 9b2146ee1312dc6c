"""Keeps one connection's input from taking the event loop away from the others.

Work is counted in units, each about the cost of parsing one small frame. Every connection may do a little work freely,
which is all that live audio needs. Work beyond that waits its turn for one budget that all connections share. So a
flood is slowed down and never refused, and many floods together cost little more than one.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import cast

_FREE_UNITS_PER_S = 1_000
_SHARED_UNITS_PER_S = 20_000
_TURN_UNITS = 200  # A shorter rest would be below the resolution of the loop's timers.
_DISCARDED_BYTES = 1 << 18
SLICE_BYTES = 4_096  # The libraries parse all that they are given, and one read can hold tens of thousands of frames.


class Budget:
    """The work that all connections share."""

    def __init__(self) -> None:
        self._spent_until_s = 0.0

    def spend(self, units: float, now_s: float) -> float:
        """Returns how long the spender must rest."""
        self._spent_until_s = max(self._spent_until_s, now_s) + units / _SHARED_UNITS_PER_S
        return self._spent_until_s - now_s


class Allowance:
    """One connection's free work. It saves up a second's worth at most."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._units, self._counted_s = float(_FREE_UNITS_PER_S), time.monotonic()

    def spend(self, units: float) -> float:
        """Returns how long the connection must rest, which is usually 0."""
        now_s = time.monotonic()
        earned = (now_s - self._counted_s) * _FREE_UNITS_PER_S
        self._units, self._counted_s = min(self._units + earned, _FREE_UNITS_PER_S) - units, now_s
        if self._units > -_TURN_UNITS:
            return 0.0
        owed, self._units = -self._units, 0.0
        return self._budget.spend(owed, now_s)


class Peer(asyncio.StreamReaderProtocol):
    """One connection as a pair of streams. What arrived before it was lost can still be read."""

    def __init__(self, budget: Budget, opened: Callable[["Peer"], None]) -> None:
        self._incoming, self._budget, self._allowance = asyncio.StreamReader(SLICE_BYTES), budget, Allowance(budget)
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def connected(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._outgoing, self.transport = writer, cast(asyncio.Transport, writer.transport)
            opened(self)

        super().__init__(self._incoming, connected)

    @property
    def is_connected(self) -> bool:
        """Some event loops raise on any use of a transport that has closed."""
        return not self.lost.done() and not self.transport.is_closing()

    async def read(self, most_bytes: int = SLICE_BYTES) -> bytes:
        """Empty at the end."""
        data = await self._incoming.read(most_bytes)
        await self.spend(len(data) / SLICE_BYTES)
        return data

    async def discard(self) -> None:
        """Read until the connection ends. None of this is free, or a crowd's allowances would add up to a stall."""
        while size := len(await self._incoming.read(_DISCARDED_BYTES)):
            await asyncio.sleep(self._budget.spend(size / SLICE_BYTES, time.monotonic()))

    async def spend(self, units: float) -> None:
        if rest_s := self._allowance.spend(units):
            await asyncio.sleep(rest_s)

    def write(self, data: bytes) -> None:
        if self.is_connected:
            self.transport.write(data)

    async def drain(self) -> None:
        """Wait while the client is behind."""
        with suppress(ConnectionError):
            await self._outgoing.drain()

    def close(self) -> None:
        """End the connection once what was written has been sent."""
        if self.is_connected:
            self.transport.close()

    def abort(self) -> None:
        if not self.lost.done():
            self.transport.abort()

    def eof_received(self) -> bool:
        return False  # A client that has stopped sending has left.

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)  # Given an error, the reader would withhold what it has.
        self.lost.set_result(None)
