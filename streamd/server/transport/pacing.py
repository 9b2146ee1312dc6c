"""Keeps one connection's input from taking the event loop away from the others.

Work is counted in units, each about the cost of parsing one small frame. Every connection may do a little work freely,
which is all that live audio needs. Work beyond that waits its turn for one budget that all connections share. So a
flood is slowed down and never refused, and many floods together cost little more than one.
"""

import asyncio
import time
from collections.abc import Callable

_FREE_UNITS_PER_S = 1_000
_SHARED_UNITS_PER_S = 20_000
_TURN_UNITS = 200  # A shorter rest would be below the resolution of the loop's timers.
_SLICE_BYTES = 4_096  # One read can hold tens of thousands of frames, and a slice holds 700 at most.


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


class Inlet:
    """Stands between a transport and its parser, and hands over what was read a slice at a time."""

    def __init__(self, transport: asyncio.Transport, budget: Budget, parse: Callable[[bytes], float]) -> None:
        self.parse = parse
        """Takes a slice, and returns the units of work that it caused."""
        self._transport, self._allowance = transport, Allowance(budget)
        self._unparsed, self._position = b"", 0
        self._paused = False  # The parser's reader has asked for no more.
        self._rest: asyncio.TimerHandle | None = None

    @property
    def is_empty(self) -> bool:
        return not self._unparsed

    def received(self, data: bytes) -> None:
        self._unparsed, self._position = self._unparsed[self._position :] + data, 0
        self._feed()

    def put_back(self, data: bytes) -> None:
        """Return the end of the last slice, for the next parser to begin with."""
        self._unparsed, self._position = data + self._unparsed[self._position :], 0

    def pause_reading(self) -> None:
        self._paused = True
        self._stop_transport()

    def resume_reading(self) -> None:
        if self._paused:
            self._paused = False
            asyncio.get_running_loop().call_soon(self._go_on)

    def _feed(self) -> None:
        while self._unparsed and not self._paused and not self._rest:
            piece = self._unparsed[self._position : self._position + _SLICE_BYTES]
            self._position += len(piece)
            if self._position == len(self._unparsed):
                self._unparsed, self._position = b"", 0
            if rest_s := self._allowance.spend(len(piece) / _SLICE_BYTES + self.parse(piece)):
                self._stop_transport()
                self._rest = asyncio.get_running_loop().call_later(rest_s, self._end_rest)

    def _stop_transport(self) -> None:
        if not self._transport.is_closing():
            self._transport.pause_reading()

    def _end_rest(self) -> None:
        self._rest = None
        self._go_on()

    def _go_on(self) -> None:
        self._feed()
        if not self._paused and not self._rest and not self._transport.is_closing():
            self._transport.resume_reading()
