"""A ring of float32 rows for each slot, in one pool on the device."""

import numpy as np
from numpy.typing import NDArray

from streamd.runtime.allocation import Allocator
from streamd.runtime.graph import Graph, ints
from streamd.runtime.tensors import MAX_GPU_ELEMENTS, DeviceTensor, size_bytes

EMPTY_ROW = 0
"""It holds zeros, and is never written."""

SPARE_ROW = 1
"""It takes what padding writes, and is never read."""

_SHARED_ROWS = 2


class RowRings:
    def __init__(self, name: str, cells: int, width: int) -> None:
        self.name, self.cells, self.width = name, cells, width
        self.slot_bytes = size_bytes((cells, width), np.float32)
        self.most_slots = (MAX_GPU_ELEMENTS // width - _SHARED_ROWS) // cells
        self.read: dict[str, DeviceTensor] = {}  # The pool as a graph's input...
        self.written: dict[str, DeviceTensor] = {}  # ...and as the output of one that changes it in place.

    def reserve(self, slots: int, allocator: Allocator) -> None:
        self.read, self.written = {}, {}
        pool = allocator.zeros((_SHARED_ROWS + slots * self.cells, self.width))
        self.read, self.written = {self.name: pool}, {f"new_{self.name}": pool}

    def firsts(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        return _SHARED_ROWS + slots * self.cells

    def rows_of(self, slots: NDArray[np.int64], positions: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.firsts(slots) + positions % self.cells

    def declare(self, g: Graph) -> str:
        """Make the pool an input of a graph."""
        return g.input(self.name, np.float32, [f"{self.name}_rows", self.width])

    def store(self, g: Graph, rows: str, values: str) -> None:
        """Make a graph write `values` to `rows`. A GPU gives each index one thread, so every number has an index."""
        places = g("Expand", g("Reshape", g.cast(rows, np.int32), ints(-1, 1)), ints(1, self.width))
        pool = g("ScatterElements", self.name, places, g("Reshape", values, ints(-1, self.width)), axis=0)
        g.output(f"new_{self.name}", pool, np.float32, [f"{self.name}_rows", self.width])
