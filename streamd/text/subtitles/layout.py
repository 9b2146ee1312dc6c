"""Groups words into cues of one or two lines, by finding the grouping whose faults cost least in all."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from streamd.text.sentences import ends_sentence
from streamd.text.subtitles.breaks import break_cost
from streamd.text.subtitles.limits import GAP_S, LINE_WIDTH, LONGEST_S, SHORTEST_S, WIDTH_PER_S, width
from streamd.text.subtitles.units import Unit

# These costs are on the scale of `break_cost`.
_EACH_CUE = 4.0
_LONE_WORD = 30.0
_SCRAP, _SCRAP_WIDTH = 1.0, 20  # This is for each character that a part of a sentence is short of that width.
_TOO_BRIEF = 60.0
_TOO_FAST = 1.0  # This is for each character that there is no time to read.
_SENTENCE_INSIDE = 8.0
_PAUSE_INSIDE, _FREE_PAUSE_S = 10.0, 0.7  # This is for each second of a pause beyond the free part.
_LINE_BREAK_SHARE = 0.5  # A poor end of a line matters less than a poor end of a cue.
_UNEVEN = 0.12  # This is for each character by which the two lines differ.


@dataclass(frozen=True, slots=True)
class Cue:
    """The times are those of its speech, and `units` counts its words."""

    lines: tuple[str, ...]
    start_s: float
    end_s: float
    units: int


class Passage:
    """A run of words to lay out. Places between words are numbered by the word that follows."""

    def __init__(self, units: Sequence[Unit], label: str, next_start_s: float, *, repeats: bool = True) -> None:
        """`label` opens the first cue, or every one if it `repeats`. The next speech begins at `next_start_s`."""
        self._units = units
        self._labels = [label if repeats or not place else "" for place in range(len(units))]
        self._starts_s = [*(unit.start_s for unit in units), next_start_s]
        self._widths = list(accumulate((width(unit.space + unit.text) for unit in units), initial=0.0))
        self._break_costs = [0.0, *(break_cost(before, after) for before, after in pairwise(units)), 0.0]
        self._between_sentences = [True, *(ends_sentence(unit.text) for unit in units)]

    def cues(self) -> list[Cue]:
        # For each place, this holds the least cost of the words before it, and where their last cue and line begin.
        best = [(0.0, 0, 0)] + [(math.inf, 0, 0)] * len(self._units)
        for first in range(len(self._units)):
            for last, cost, turn in self._cues_from(first):
                best[last] = min(best[last], (best[first][0] + cost, first, turn))
        cues, last = [], len(self._units)
        while last:
            _, first, turn = best[last]
            cues.append(self._cue(first, turn, last))
            last = first
        return cues[::-1]

    def _cues_from(self, first: int) -> Iterator[tuple[int, float, int]]:
        """Each cue that can begin at `first`: the place of its end, its cost, and the place that its top line ends."""
        inside_cost = 0.0
        for last in range(first + 1, len(self._units) + 1):
            if last > first + 1:
                if self._units[last - 1].end_s - self._starts_s[first] > LONGEST_S:
                    return
                inside_cost += self._cost_of_running_on(last - 1)
            lines = self._best_lines(first, last)
            if lines is None:
                return
            lines_cost, turn = lines
            yield last, _EACH_CUE + self._break_costs[last] + inside_cost + lines_cost + self._faults(first, last), turn

    def _width(self, first: int, last: int) -> float:
        return self._widths[last] - self._widths[first] - len(self._units[first].space)

    def _best_lines(self, first: int, last: int) -> tuple[float, int] | None:
        """The cost, and the place that the top line ends. None if the words do not fit on two lines."""
        label_width = width(self._labels[first])
        if label_width + self._width(first, last) <= LINE_WIDTH:
            return 0.0, last
        if last == first + 1:
            return 0.0, first  # The label has the top line to itself.
        choices = []
        for turn in range(last - 1, first, -1):
            top, bottom = label_width + self._width(first, turn), self._width(turn, last)
            if bottom > LINE_WIDTH:
                break
            if top <= LINE_WIDTH:
                cost = _LINE_BREAK_SHARE * self._break_costs[turn] + _UNEVEN * abs(top - bottom)
                if self._between_sentences[turn]:
                    cost -= _SENTENCE_INSIDE  # Two sentences read well in one cue if each has its line.
                choices.append((cost, turn))
        return min(choices, default=None)

    def _cost_of_running_on(self, place: int) -> float:
        pause_s = self._starts_s[place] - self._units[place - 1].end_s
        cost = _PAUSE_INSIDE * max(0, pause_s - _FREE_PAUSE_S)
        return cost + _SENTENCE_INSIDE if self._between_sentences[place] else cost

    def _faults(self, first: int, last: int) -> float:
        length = self._width(first, last)
        room_s = min(self._starts_s[last] - GAP_S - self._starts_s[first], LONGEST_S)
        cost = _TOO_FAST * max(0, length - room_s * WIDTH_PER_S)
        if room_s < SHORTEST_S:
            cost += _TOO_BRIEF
        if not (self._between_sentences[first] and self._between_sentences[last]):
            cost += _SCRAP * max(0, _SCRAP_WIDTH - length)
            if last == first + 1:
                cost += _LONE_WORD
        return cost

    def _cue(self, first: int, turn: int, last: int) -> Cue:
        top, bottom = (
            "".join(unit.space + unit.text for unit in part).strip()
            for part in (self._units[first:turn], self._units[turn:last])
        )
        lines = tuple(line for line in ((self._labels[first] + top).strip(), bottom) if line)
        return Cue(lines, self._starts_s[first], self._units[last - 1].end_s, last - first)
