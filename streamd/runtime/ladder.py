"""The batches and rows that an encoder or a decoder is padded to, and which requests are worth running as one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import numpy as np

from streamd.runtime.sizes import Sizes

MAX_BATCH = 128

_BATCHES = (1, 4, 8, 16, 32, 64, MAX_BATCH)
_CPU_ROWS = 320  # a larger batch is no faster, and its working memory would stay with the process

# One more call costs about as much as this many rows of padding.
_CPU_CALL_ROWS = 6
_GPU_CALL_ROWS = 512


class HasRows(Protocol):
    @property
    def rows(self) -> int: ...


Request = TypeVar("Request", bound=HasRows)


@dataclass(frozen=True)
class Ladder:
    """One graph's numbers of rows, and the batches that each may come in. Longer rows come in smaller batches."""

    rows: Sizes = field(default_factory=Sizes)
    batches: Mapping[int, Sizes] = field(default_factory=dict)

    @classmethod
    def fitting(cls, rows: Sizes, fits: Callable[[int, int], bool]) -> "Ladder":
        """`fits` judges a batch and its rows. A batch of one is always allowed."""

        def batches(size: int) -> Iterator[int]:
            return (count for count in _BATCHES if count == 1 or fits(count, size))

        return cls(rows, {size: Sizes(tuple(batches(size))) for size in rows.allowed})

    def fit(self, count: int, rows: int) -> tuple[int, int]:
        rows = self.rows.fit(rows)
        return self.batches[rows].fit(count) if self.batches else count, rows

    def most(self, rows: int) -> int:
        """The largest batch."""
        return self.batches[self.rows.fit(rows)].allowed[-1]

    def needed_for(self, slots: int) -> list[tuple[int, int]]:
        """Each batch and rows that so many streams can bring about, largest first."""
        shapes = [(count, rows) for rows, batches in self.batches.items() for count in batches.needed_for(slots)]
        return sorted(shapes, key=lambda shape: (shape[0] * shape[1], shape[1]), reverse=True)


def groups(requests: Sequence[tuple[int, Request]], ladder: Ladder) -> Iterator[list[tuple[int, Request]]]:
    """Split requests, each with its stream's slot, into groups that are worth running as one."""
    waiting = sorted(requests, key=lambda entry: -entry[1].rows)
    while waiting:
        rows = ladder.rows.fit(waiting[0][1].rows)
        most, call_rows = (ladder.most(rows), _GPU_CALL_ROWS) if ladder.batches else (_CPU_ROWS // rows, _CPU_CALL_ROWS)
        padding = np.cumsum([rows - ladder.rows.fit(request.rows) for _, request in waiting[: max(most, 1)]])
        count = int(np.searchsorted(padding, call_rows, "right"))
        # The places that would be padding anyway are free.
        count, _ = ladder.fit(count, rows)
        yield waiting[:count]
        waiting = waiting[count:]
