"""The working memory and the helper threads that a call runs on."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, SupportsIndex

import numpy as np

from streamd.kernels.layout import (
    LANES,
    OWN_COUNTERS,
    PANEL,
    ROW_GAP,
    SHARED_COUNTERS,
    TILE_ROWS,
    Scratch,
    Thread,
    Workspace,
    page_words,
)
from streamd.kernels.library import Library
from streamd.kernels.memory import zeros
from streamd.kernels.records import Float16s, Float32s, Int8s, Int16s, Int32s, Int64s, Table

MAX_THREADS = 16
"""More would find too few panels and heads to share."""

_LINE_BYTES = 64


class Capacity(NamedTuple):
    """The most that one call may need."""

    rows: int
    cells: int  # In one view.
    width: int
    head_width: int
    hidden: int
    wide_inputs: Sequence[tuple[int, int]] = ()  # The rows and the inputs of each 16-bit product.
    buffers: Sequence[tuple[int, int]] = ()  # The floats in each of the program's own, and how many are in common use.
    spare: int = 1  # The floats that the program needs for each thread.


def _workspace(capacity: Capacity) -> Workspace:
    rows, width, heads = capacity.rows, capacity.width, capacity.width // capacity.head_width
    inputs = [(rows, max(width, capacity.hidden)), *((count, 2 * size) for count, size in capacity.wide_inputs)]
    return Workspace(
        width=width,
        heads=heads,
        head_width=capacity.head_width,
        page_words=page_words(capacity.head_width),
        most_rows=rows,
        most_cells=capacity.cells,
        residual=zeros(Float32s, rows, width + ROW_GAP),
        mixed=zeros(Float32s, rows, width + ROW_GAP),
        hidden=zeros(Float16s, rows, capacity.hidden + ROW_GAP),
        # Each row of levels is followed by an eighth as much again, and then padded by up to two lines.
        levels=zeros(Int8s, max(count * (size + size // 8 + 2 * _LINE_BYTES) for count, size in inputs)),
        scales=zeros(Float32s, max(count for count, _ in inputs)),
        queries=zeros(Int16s, rows, width),
        query_scales=zeros(Float32s, heads, rows),
        buffers=Table([zeros(Float32s, size) for size, _ in capacity.buffers]),
    )


def _scratch(capacity: Capacity) -> Scratch:
    stride = (capacity.cells + PANEL) | 2 * LANES
    return Scratch(
        sums=zeros(Int32s, TILE_ROWS, PANEL),
        values=zeros(Float32s, TILE_ROWS, capacity.head_width),
        words=zeros(Int16s, capacity.head_width),
        units=zeros(Float32s, TILE_ROWS),
        stride=stride,
        scores=zeros(Int32s, TILE_ROWS, stride),
        weights=zeros(Int16s, TILE_ROWS, stride),
        line=zeros(Float32s, stride),
        spread=zeros(Float32s, max(capacity.width, capacity.hidden, *(size for _, size in capacity.wide_inputs))),
        spare=zeros(Float32s, capacity.spare),
    )


def _commit(workspace: Workspace, capacity: Capacity) -> None:
    for part in (workspace.residual, workspace.mixed, workspace.hidden, workspace.levels, workspace.queries):
        part.array.fill(0)
    for index, (_, common) in enumerate(capacity.buffers):
        workspace.buffers[index].array[:common].fill(0)


class ThreadPool:
    """Runs one model's calls. Any number of threads may use it at once, and none takes a lock."""

    def __init__(self, library: Library, capacity: Capacity) -> None:
        self._library, self.capacity = library, capacity
        self._idle: list[tuple[Workspace, list[Scratch]]] = []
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

    def run(self, name: str, rows: int, threads: int, *arguments: SupportsIndex) -> None:
        """Call an entry point, whose first parameter is its `Thread`.

        A helper that wakes after the call has ended finds no item left, so it touches no working memory.
        """
        threads, shared = min(max(threads, 1), MAX_THREADS), Int64s(np.zeros(SHARED_COUNTERS, np.int64))
        try:
            workspace, scratches = self._idle.pop()
        except IndexError:
            workspace, scratches = _workspace(self.capacity), []
            if self._commits:
                _commit(workspace, self.capacity)
        scratches += (_scratch(self.capacity) for _ in range(len(scratches), threads))
        leader, *others = (
            Thread(
                rows, threads, workspace, scratches[index], shared, Int64s(np.zeros(OWN_COUNTERS, np.int64)), index == 0
            )
            for index in range(threads)
        )
        helping = [
            self._helper(index).submit(self._library.call, name, each, *arguments) for index, each in enumerate(others)
        ]
        self._library.call(name, leader, *arguments)
        for helper in helping:
            helper.cancel()
        self._idle.append((workspace, scratches))
