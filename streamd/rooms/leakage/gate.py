"""Holds a microphone's audio until its neighbours' has come too, and silences what has leaked from them."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.rooms.captions import Span
from streamd.rooms.clock import WallClock
from streamd.rooms.leakage.coupling import (
    ADVANTAGE,
    LOOKAHEAD_HOPS,
    SEARCH_HOPS,
    WINDOW_HOPS,
    Coupling,
    find_copy,
    judge,
    peak,
)
from streamd.rooms.leakage.trace import HOP_S, HOP_SAMPLES, Trace

QUIET_S = 0.6
"""A microphone that has sent nothing for this long is not waited for."""

_FIRST_AUDIO_S = 2  # A neighbour that has just connected has this long to begin.
_RETURN_S = 5  # After a restart, the room's other microphones have this long to come back.
_LIVE_S = 1.5  # Audio that is further than this from the present is a backlog or a file, and may wait for others.
_BEHIND_HOPS = round(1 / HOP_S)  # Live audio is held for a neighbour that is behind by no more than this.
_MOST_HELD_HOPS = SEARCH_HOPS + WINDOW_HOPS
_PATIENCE_S, _PATIENCE_SHARE = 10.0, 0.25  # A slow link may cost a neighbour this long, then this share of its time.
_POLL_S = 0.01
_LEAST_STEP_HOPS, _LEARNING_HOPS = 4, 12
_MOST_CANDIDATES = 3
_FIRST_SOUNDS, _FIRST_HELD_HOPS = 10, 64  # A microphone's first two seconds of sound are held for a second.
_MAX_SPANS = 256
_WORD_SLACK_S = 0.5  # Two finals' times for the same words may differ by this much.
_MOST_SEARCHES = 16


class Neighbours:
    """A room's microphones. One that has left stays, because another may yet send audio from its time."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.gates: dict[str, LeakageGate] = {}
        self._expected: set[str] = set()
        self._expected_until_s = 0.0

    def expect(self, names: Iterable[str]) -> None:
        self._expected, self._expected_until_s = set(names), time.monotonic() + _RETURN_S

    @property
    def lacks_some(self) -> bool:
        return time.monotonic() < self._expected_until_s and not self._expected <= self.gates.keys()

    def add(self, name: str, gate: "LeakageGate") -> None:
        self.gates[name] = gate
        if len(self.gates) > self._most:
            del self.gates[min(self.gates, key=lambda each: self.gates[each].quiet_from_s)]


class LeakageGate:
    """`origin_s` is where in its talk the audio begins, and `muted` is what an earlier stream of that talk silenced."""

    def __init__(self, neighbours: Neighbours, clock: WallClock, origin_s: float, muted: Iterable[Span] = ()) -> None:
        self._neighbours, self._clock, self._origin_s = neighbours, clock, origin_s
        self.trace = Trace()
        self.muted = deque(muted, maxlen=_MAX_SPANS)  # The times are the talk's.
        self.quiet_from_s = time.monotonic() + _FIRST_AUDIO_S
        self.is_blocked = False  # Whether its stream is waiting for the engine, and so has not gone quiet.
        self._inherited = list(self.muted)
        self._held = np.zeros(0, np.float32)
        self._passed_samples = self._learnt_hops = self._sounds = self._unsure_until_hops = 0
        self._couplings: dict[LeakageGate, Coupling] = {}
        self._gain = 1.0
        self._patience_s, self._waits_until_s = _PATIENCE_S, 0.0

    @property
    def received_s(self) -> float:
        return (self._passed_samples + len(self._held)) / SAMPLE_RATE

    def settle(self, until_s: float) -> None:
        """No stream will be sent the audio before this time again."""
        while self.muted and self.muted[0][1] <= until_s:
            self.muted.popleft()

    def stay_awake(self) -> None:
        """Its stream has been held up, which is not its client's silence."""
        self.quiet_from_s = max(self.quiet_from_s, time.monotonic() + QUIET_S)

    async def take(self, samples: Floats) -> Floats:
        """Returns the audio that has been judged."""
        self.trace.add(samples)
        self._held = np.concatenate([self._held, samples])
        self._patience_s = min(_PATIENCE_S, self._patience_s + _PATIENCE_SHARE * len(samples) / SAMPLE_RATE)
        self.quiet_from_s = time.monotonic() + max(QUIET_S, 2 * len(samples) / SAMPLE_RATE)
        if abs(time.time() - self._clock.began_at - self._origin_s - self.received_s) > _LIVE_S:
            self._waits_until_s = time.monotonic() + _LIVE_S  # Its neighbours reach the present a little later.
        if time.monotonic() < self._waits_until_s:
            await self._wait_for_neighbours()
        if not self._others():
            return self.drain()
        self._learn()
        first, end = self._passed_samples // HOP_SAMPLES, self._judgeable_hops()
        return self._pass(end * HOP_SAMPLES) if end >= first + _LEAST_STEP_HOPS else self._held[:0]

    def drain(self) -> Floats:
        """All that is held, judged by what is known now."""
        return self._pass(self._passed_samples + len(self._held))

    def missed(self, source: "LeakageGate", own: Span, theirs: Span) -> list[Span]:
        """The parts of our final that were only the source's final, if the source's audio came too late to tell."""
        shift = self._shift_to(source)
        first = max(self._hop(own[0] - _WORD_SLACK_S), source._hop(theirs[0] - _WORD_SLACK_S) - shift)
        end = min(self._hop(own[1] + _WORD_SLACK_S), source._hop(theirs[1] + _WORD_SLACK_S) - shift)
        if first >= min(end, self._unsure_until_hops):
            return []
        ends = range(min(first + WINDOW_HOPS, end), end + 1, _LEARNING_HOPS)[:_MOST_SEARCHES]
        copies = (find_copy(self.trace, each, source.trace, shift, None) for each in ends)
        if not (coupling := next(filter(None, copies), None)):
            return []
        edges = np.flatnonzero(np.diff(~judge(self.trace, first, end, [coupling]).has_own, prepend=False, append=False))
        return [(start, stop) for start, stop in (self._origin_s + (first + edges.reshape(-1, 2)) * HOP_S).tolist()]

    def _hop(self, time_s: float) -> int:
        return round((time_s - self._origin_s) / HOP_S)

    def _others(self) -> list["LeakageGate"]:
        return [each for each in self._neighbours.gates.values() if each is not self]

    def _shift_to(self, other: "LeakageGate") -> int:
        """By the clocks, which know only when the audio arrived."""
        return round((self._clock.began_at + self._origin_s - other._clock.began_at - other._origin_s) / HOP_S)

    @property
    def _is_sending(self) -> bool:
        return self.is_blocked or time.monotonic() < self.quiet_from_s

    def _is_far_behind(self, other: "LeakageGate") -> bool:
        return other.trace.hops < self.trace.hops + self._shift_to(other) - _BEHIND_HOPS

    async def _wait_for_neighbours(self) -> None:
        """The clocks put all microphones in one order, so no two ever wait for each other."""
        while self._patience_s > 0:
            behind = [
                each
                for each in self._others()
                if each._is_sending and (self._is_far_behind(each) or not each.trace.hops)
            ]
            if not behind and not self._neighbours.lacks_some:
                return
            await asyncio.sleep(_POLL_S)
            self.stay_awake()
            if not any(each.is_blocked for each in behind):
                self._patience_s -= _POLL_S

    def _heeded(self) -> list["LeakageGate"]:
        return [each for each in self._others() if each._is_sending and not self._is_far_behind(each)]

    def _reach_in(self, other: "LeakageGate") -> int:
        """The hop of ours up to which the other's audio has come. A voice that both have heard says so exactly."""
        ours, theirs = (
            {gate: 0} | {source: each.shift for source, each in gate._couplings.items()} for gate in (self, other)
        )
        shifts = (ours[source] - theirs[source] for source in ours if source in theirs)
        return other.trace.hops - next(shifts, self._shift_to(other))

    def _louder(self, first: int, end: int) -> list["LeakageGate"]:
        """The neighbours from which the sound in these hops could have leaked, loudest first."""
        if end <= first or not (own := peak(self.trace, first, end)):
            return []
        peaks = {}
        for other in self._others():
            shift = self._shift_to(other)
            peaks[other] = peak(other.trace, first + shift - SEARCH_HOPS, end + shift + SEARCH_HOPS)
        return sorted((each for each in peaks if peaks[each] > ADVANTAGE * own), key=lambda each: -peaks[each])

    def _learn(self) -> None:
        newest = min([self.trace.hops, *map(self._reach_in, self._heeded())])
        self._learnt_hops = max(self._learnt_hops, self._passed_samples // HOP_SAMPLES - _LEARNING_HOPS)
        while (end := self._learnt_hops + _LEARNING_HOPS) <= newest:
            self._learnt_hops, others = end, self._others()
            self._sounds += bool(peak(self.trace, end - _LEARNING_HOPS, end))
            self._couplings = {
                other: coupling
                for other, coupling in self._couplings.items()
                if other in others
                and abs(coupling.shift - self._shift_to(other)) <= SEARCH_HOPS
                and not coupling.is_refuted(self.trace, end - LOOKAHEAD_HOPS)
            }
            for other in self._louder(end - WINDOW_HOPS, end)[:_MOST_CANDIDATES]:
                if found := find_copy(self.trace, end, other.trace, self._shift_to(other), self._couplings.get(other)):
                    self._couplings[other] = found

    def _judgeable_hops(self) -> int:
        """Sound that may be the first to leak from a neighbour is held until there is enough of it to tell."""
        first, end = self._passed_samples // HOP_SAMPLES, min([self.trace.hops, *map(self._reach_in, self._heeded())])
        if self._sounds < _FIRST_SOUNDS and first < self.trace.hops and peak(self.trace, first, self.trace.hops):
            held = _FIRST_HELD_HOPS  # The clocks may be wrong, so that its source has not even come yet.
        elif any(other not in self._couplings for other in self._louder(first, self.trace.hops)):
            held = WINDOW_HOPS
        else:
            held = LOOKAHEAD_HOPS
        return max(end - held, self.trace.hops - _MOST_HELD_HOPS)

    def _pass(self, end_sample: int) -> Floats:
        first_sample, self._passed_samples = self._passed_samples, end_sample
        audio, self._held = self._held[: end_sample - first_sample], self._held[end_sample - first_sample :]
        if any(self._reach_in(other) < end_sample // HOP_SAMPLES for other in self._others()):
            self._unsure_until_hops = end_sample // HOP_SAMPLES
        if not len(audio) or not (self._couplings or self._inherited or self._gain < 1):
            return audio
        first, end = first_sample // HOP_SAMPLES, -(-end_sample // HOP_SAMPLES)
        starts_s = self._origin_s + np.arange(first, end) * HOP_S
        has_leakage, has_own = judge(self.trace, first, end, self._couplings.values())
        is_muted = has_leakage & ~has_own
        self._inherited = [span for span in self._inherited if span[1] > starts_s[0]]
        for start_s, end_s in self._inherited:
            is_muted |= (start_s <= starts_s) & (starts_s < end_s)
        for start_s in starts_s[is_muted].tolist():
            self._note_muted(start_s)
        gains, self._gain = np.concatenate([[self._gain], ~is_muted]), float(not is_muted[-1])
        faded = np.interp(np.arange(first_sample, end_sample) / HOP_SAMPLES, np.arange(first, end + 1), gains)
        gated: Floats = audio * faded.astype(np.float32)
        return gated

    def _note_muted(self, start_s: float) -> None:
        end_s = round(start_s + HOP_S, 3)
        if not self.muted or start_s > self.muted[-1][1] + HOP_S / 2:
            self.muted.append((round(start_s, 3), end_s))
        elif end_s > self.muted[-1][1]:
            self.muted[-1] = (self.muted[-1][0], end_s)
