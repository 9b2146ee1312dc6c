"""The working memory and the helper threads that a call runs on."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, SupportsIndex

import numpy as np

from streamd.kernels.library import Library
from streamd.kernels.memory import zeros
from streamd.models.whisper.fused.kernels.layout import (
    HEAD,
    LANES,
    OWN_COUNTERS,
    PANEL,
    ROW_GAP,
    SCORED_ROWS,
    SHARED_COUNTERS,
    STEM_TAPS,
    TILE_ROWS,
    Call,
    Job,
    Scratch,
    Space,
    Worker,
)
from streamd.models.whisper.fused.kernels.records import Float16s, Float32s, Int8s, Int16s, Int32s, Int64s, Table
from streamd.models.whisper.requests import Ints

MAX_THREADS = 16
"""More would find too few panels and heads to share."""

_LINE_BYTES = 64


class Sizes(NamedTuple):
    """The most that one call may need."""

    rows: int
    cells: int  # In one view.
    width: int
    hidden: int
    mel_bins: int
    logits: int


def _space(sizes: Sizes) -> Space:
    rows, width, heads = sizes.rows, sizes.width, sizes.width // HEAD
    level_bytes = max(sizes.hidden, 2 * STEM_TAPS * width, 2 * STEM_TAPS**2 * sizes.mel_bins)
    return Space(
        width=width,
        heads=heads,
        most_rows=rows,
        most_cells=sizes.cells,
        residual=zeros(Float32s, rows, width + ROW_GAP),
        mixed=zeros(Float32s, rows, width + ROW_GAP),
        hidden=zeros(Float16s, rows, sizes.hidden + ROW_GAP),
        taps=zeros(Float32s, rows, STEM_TAPS, width),
        # Each row of levels is followed by an eighth as much again, and then padded by up to two lines.
        levels=zeros(Int8s, rows, level_bytes + level_bytes // 8 + STEM_TAPS * 2 * _LINE_BYTES),
        scales=zeros(Float32s, rows, STEM_TAPS),
        queries=zeros(Int16s, heads, rows, HEAD),
        query_scales=zeros(Float32s, heads, rows),
        looks=zeros(Float32s, rows, heads, sizes.cells),
        logits=zeros(Float32s, SCORED_ROWS, sizes.logits + ROW_GAP),
    )


def _scratch(sizes: Sizes) -> Scratch:
    stride = (sizes.cells + PANEL) | 2 * LANES
    return Scratch(
        sums=zeros(Int32s, TILE_ROWS, PANEL),
        values=zeros(Float32s, PANEL),
        words=zeros(Int16s, PANEL),
        units=zeros(Float32s, TILE_ROWS),
        stride=stride,
        scores=zeros(Int32s, TILE_ROWS, stride),
        weights=zeros(Int16s, TILE_ROWS, stride),
        line=zeros(Float32s, stride),
    )


def call_of(jobs: list[Job], positions: Ints, cells: Ints, threads: int) -> Call:
    """`positions` and `cells` are those of all the jobs' rows. A call can be run only once."""
    return Call(
        jobs=Table(jobs),
        job_count=len(jobs),
        rows=len(positions),
        wanted=sum(job.wanted for job in jobs),
        owners=Int64s(np.arange(len(jobs)).repeat([job.rows for job in jobs])),
        positions=Int64s(positions),
        cells=Int64s(cells),
        threads=min(max(threads, 1), MAX_THREADS),
        counters=Int64s(np.zeros(SHARED_COUNTERS, np.int64)),
    )


def _commit(space: Space) -> None:
    """All but the rows of `looks` that only a request for hundreds of predictions would reach."""
    for part in (space.residual, space.mixed, space.hidden, space.taps, space.levels, space.queries, space.logits):
        part.array.fill(0)
    space.looks.array[:SCORED_ROWS].fill(0)


class Crew:
    """Runs one model's calls. Any number of threads may use it at once, and none takes a lock."""

    def __init__(self, library: Library, sizes: Sizes) -> None:
        self._library, self.sizes = library, sizes
        self._idle: list[tuple[Space, list[Scratch]]] = []
        self._commits = False
        self._caller = threading.local()

    def commit_memory(self) -> None:
        """From now on, take all of a call's working memory at once, and not page by page."""
        self._commits = True
        self._idle.clear()

    def _helper(self, index: int) -> ThreadPoolExecutor:
        """Each calling thread starts its own, so they have its priority. They sleep between calls, and end with it."""
        helpers: dict[int, ThreadPoolExecutor] = vars(self._caller).setdefault("helpers", {})
        if index not in helpers:
            helpers[index] = ThreadPoolExecutor(1, thread_name_prefix="kernels")
        return helpers[index]

    def run(self, name: str, call: Call, *arguments: SupportsIndex) -> None:
        """A helper that wakes after the call has ended finds no item left, so it touches no working memory."""
        try:
            space, scratches = self._idle.pop()
        except IndexError:
            space, scratches = _space(self.sizes), []
            if self._commits:
                _commit(space)
        scratches += (_scratch(self.sizes) for _ in range(len(scratches), call.threads))
        leader, *others = (
            Worker(call, space, scratches[index], Int64s(np.zeros(OWN_COUNTERS, np.int64)), leads=index == 0)
            for index in range(call.threads)
        )
        helping = [
            self._helper(index).submit(self._library.call, name, each, *arguments) for index, each in enumerate(others)
        ]
        self._library.call(name, leader, *arguments)
        for helper in helping:
            helper.cancel()
        self._idle.append((space, scratches))
