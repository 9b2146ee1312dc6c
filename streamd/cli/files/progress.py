"""One bar for a whole run, which is shown only on a terminal."""

import math
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from streamd.cli.files.inputs import Input
from streamd.logs import printable

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s [{elapsed}<{remaining}]"
_COUNTER = "{desc}: {n:.0f} s [{elapsed}]"


class RunProgress:
    """Counts seconds of audio, and finished files if there are several."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._inputs, self._finished = inputs, 0
        self._left_s = {given: math.inf if given.duration_s is None else given.duration_s for given in inputs}
        total_s = sum(self._left_s.values())
        total = total_s if 0 < total_s < math.inf else None
        self._bar = tqdm(
            total=total, desc=self._title, bar_format=_BAR if total else _COUNTER, leave=False, disable=None
        )

    @property
    def _title(self) -> str:
        if len(self._inputs) == 1:
            return printable(Path(self._inputs[0].name).name)
        return f"{self._finished}/{len(self._inputs)} files"

    def advance(self, given: Input, seconds: float) -> None:
        """A file may hold more audio than it states, and the bar does not count that."""
        seconds = min(seconds, self._left_s[given])
        self._left_s[given] -= seconds
        self._bar.update(min(seconds, (self._bar.total or math.inf) - self._bar.n))

    def finish(self, given: Input) -> None:
        self._finished += 1
        self.advance(given, given.duration_s or 0)
        self._bar.set_description_str(self._title)

    def close(self) -> None:
        self._bar.close()
