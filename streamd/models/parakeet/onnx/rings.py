"""Every stream's past, as a ring of cells in pools on the device."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from streamd.errors import SettingsError
from streamd.models.parakeet.checkpoint import Architecture
from streamd.runtime.allocation import Allocator
from streamd.runtime.providers import Runtime
from streamd.runtime.tensors import MAX_GPU_ELEMENTS, DeviceTensor, size_bytes

PARTS = 3
"""A cell holds a key, a value, and the input of the convolution. Each is a block of the head's width for each head."""

# Attention multiplies a hidden cell by zero, which does not hide a NaN. So a stream reads no cell that it does not see.
EMPTY_CELL = 0
"""It pads tables of cells, and is never written."""

SPARE_CELL = 1
"""It takes the rows that are padding, and is never read."""

_SHARED_CELLS = 2


def pool_name(layer: int) -> str:
    return f"pool_{layer}"


class Rings:
    """Each layer has a pool of its own. One for them all would outgrow the 32 bits with which GPU kernels count."""

    def __init__(self, sizes: Architecture, cells: int, dtype: type[np.floating], runtime: Runtime) -> None:
        self.sizes, self.cells, self.dtype, self._on_gpu = sizes, cells, dtype, runtime.on_gpu
        self._allocator = Allocator(runtime, dtype, axes=2)
        self.slot_bytes = size_bytes((sizes.layers, cells, PARTS, sizes.width), dtype)
        self.most_gpu_slots = (MAX_GPU_ELEMENTS // (PARTS * sizes.width) - _SHARED_CELLS) // cells
        self._laps = np.arange(3 * cells, dtype=np.int32) % cells  # A padded past may be longer than the ring.
        self.pools: dict[str, DeviceTensor] = {}

    def shapes(self, slots: int) -> dict[str, tuple[int, int]]:
        shape = (_SHARED_CELLS + slots * self.cells) * PARTS * self.sizes.heads, self.sizes.head_width
        return {pool_name(layer): shape for layer in range(self.sizes.layers)}

    def reserve(self, slots: int) -> None:
        if self._on_gpu and slots > self.most_gpu_slots:
            raise SettingsError(f"a GPU can hold {self.most_gpu_slots} streams of this model; lower max_streams")
        self.pools.clear()
        self.pools |= {name: self._allocator.zeros(shape) for name, shape in self.shapes(slots).items()}

    def cells_of(self, slots: NDArray[np.int64], frames: NDArray[np.int64]) -> NDArray[np.int64]:
        return _SHARED_CELLS + slots * self.cells + frames % self.cells

    def cells_from(self, slots: NDArray[np.int64], firsts: NDArray[np.int64], count: int) -> NDArray[np.int32]:
        """As `cells_of`, for `count` frames from each of a column of `firsts`, and without a division for each."""
        starts: NDArray[np.int32] = (_SHARED_CELLS + slots * self.cells).astype(np.int32)
        return starts + sliding_window_view(self._laps, count)[firsts[:, 0] % self.cells]

    def written(self) -> dict[str, DeviceTensor]:
        """The outputs of the graph that changes the pools in place."""
        return {f"new_{name}": pool for name, pool in self.pools.items()}
