"""One channel's cues, made as the words arrive, each with the time that it is shown for."""

import math
from dataclasses import dataclass

from streamd.events import Final, Revision
from streamd.text.sentences import ends_sentence
from streamd.text.subtitles.layout import Cue, Passage
from streamd.text.subtitles.limits import GAP_S, LINGER_S, LONGEST_S, SHORTEST_S, WIDTH_PER_S, width
from streamd.text.subtitles.units import Unit, units_of

MAX_HELD_UNITS = 200
LEAD_S = 0.5
"""A cue that is too fast to read may come this long before its speech."""

_OPEN_UNITS = 40  # The last words of a passage are laid out again with those that follow them.
_CLOSING_PAUSE_S = 1.5  # No cue runs on through such a pause after a sentence.
_FLICKER_S = 0.5  # A shorter gap between two cues is closed.


@dataclass(frozen=True, slots=True, order=True)
class Shown:
    start_ms: int
    end_ms: int
    lines: tuple[str, ...]
    voice: str = ""


def _ms(seconds: float) -> int:
    return round(seconds * 1_000)


class CueTimer:
    """Holds words back until what follows cannot change their cues. Where finals begin and end plays no part."""

    def __init__(self, *, repeats_label: bool = False) -> None:
        self._repeats_label = repeats_label
        self._label = self.voice = ""
        self._held: list[Unit] = []
        self._free_ms = 0  # The next cue may not start before this.

    @property
    def held_from_s(self) -> float:
        return self._held[0].start_s if self._held else math.inf

    @property
    def held_until_s(self) -> float:
        return self._held[-1].end_s if self._held else -math.inf

    def change_speaker(self, label: str, voice: str, start_s: float) -> list[Shown]:
        """No cue holds two speakers. The `label` is for readers, and the `voice` for players."""
        shown = self.finish(max(start_s, self.held_until_s))
        self._label, self.voice = label, voice
        return shown

    def add(self, final: Final | Revision) -> list[Shown]:
        shown = []
        for unit in units_of(final, self._held[-1].text if self._held else ""):
            if self._is_over_by(unit.start_s):
                shown += self.finish(unit.start_s)
            elif len(self._held) >= MAX_HELD_UNITS:
                shown += self._release(unit.start_s, keep=_OPEN_UNITS)
            self._held.append(unit)
        return shown

    def interrupt(self, note: str, start_s: float, end_s: float) -> list[Shown]:
        """Show a note in a cue of its own, after the words so far."""
        start_s = max(start_s, self._held[-1].end_s) if self._held else start_s
        shown = self.finish(start_s)
        start_ms = max(_ms(start_s), self._free_ms)
        end_ms = min(max(_ms(end_s - GAP_S), start_ms + math.ceil(SHORTEST_S * 1_000)), start_ms + _ms(LONGEST_S))
        self._free_ms = end_ms + _ms(GAP_S)
        return [*shown, Shown(start_ms, end_ms, (note,))]

    def wait_until(self, time_s: float) -> list[Shown]:
        """This channel says nothing more before `time_s`."""
        has_long_stopped = self._held and time_s - self._held[-1].end_s > LONGEST_S + GAP_S
        return self.finish(time_s) if has_long_stopped else []

    def finish(self, next_start_s: float = math.inf) -> list[Shown]:
        return self._release(next_start_s, keep=0)

    def _is_over_by(self, time_s: float) -> bool:
        if not self._held:
            return False
        last = self._held[-1]
        return time_s - last.end_s > (_CLOSING_PAUSE_S if ends_sentence(last.text) else LONGEST_S)

    def _release(self, next_start_s: float, keep: int) -> list[Shown]:
        """Show the held words, but for whole cues of `keep` words or a few more."""
        shown = []
        for cue in Passage(tuple(self._held), self._label, next_start_s, repeats=self._repeats_label).cues():
            if len(self._held) - cue.units < keep:
                break
            del self._held[: cue.units]
            self._label = self._label if self._repeats_label else ""
            shown.append(self._timed(cue, min(self.held_from_s, next_start_s)))
        return shown

    def _timed(self, cue: Cue, next_start_s: float) -> Shown:
        shortest_ms = math.ceil(SHORTEST_S * 1_000)
        needed_ms = max(shortest_ms, math.ceil(width(" ".join(cue.lines)) / WIDTH_PER_S * 1_000))
        # Speech that starts later than this has no bearing on the cue.
        next_start_s = min(next_start_s, max(cue.end_s, self._free_ms / 1_000) + 2 * LONGEST_S)
        latest_ms = _ms(next_start_s - GAP_S)
        start_ms = max(min(_ms(cue.start_s), latest_ms - needed_ms), _ms(cue.start_s - LEAD_S), self._free_ms)
        end_ms = max(_ms(cue.end_s + LINGER_S), start_ms + needed_ms)
        if end_ms > _ms(next_start_s - _FLICKER_S):
            end_ms = latest_ms
        # A cue that is still too brief makes the next one wait.
        end_ms = min(max(end_ms, start_ms + shortest_ms), start_ms + _ms(LONGEST_S))
        self._free_ms = end_ms + _ms(GAP_S)
        return Shown(start_ms, end_ms, cue.lines, self.voice)
