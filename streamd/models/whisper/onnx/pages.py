"""Every stream's keys and values, in pools of KV pages on the device."""

from typing import Literal

import numpy as np

from streamd.errors import SettingsError
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.onnx.layers import blocks_per_page, pool_name
from streamd.models.whisper.requests import PAGE_CELLS, pages_for
from streamd.runtime.tensors import DeviceTensor, size_bytes

Kind = Literal["encoder", "cross", "decoder"]

# Attention multiplies a hidden cell by zero, which does not hide a NaN. So streams never read what others can write.
EMPTY_PAGE = 0
"""It pads tables of KV pages, and is never written."""

SPARE_PAGE = 1
"""It takes the rows that are padding or are not kept, and is never read."""

_SHARED_PAGES = 2
MAX_GPU_ELEMENTS = 2**31 - 1  # many GPU kernels count with 32 bits


class Pages:
    def __init__(self, checkpoint: Checkpoint, audio_cells: int, dtype: type[np.floating], device: str) -> None:
        self._dtype, self._device = dtype, device
        self._stacks = {"encoder": checkpoint.encoder, "cross": checkpoint.decoder, "decoder": checkpoint.decoder}
        audio, text = pages_for(audio_cells), pages_for(checkpoint.decoder.positions)
        self.per_slot: dict[Kind, int] = {"encoder": audio, "cross": audio, "decoder": text}
        self.pools: dict[Kind, dict[str, DeviceTensor]] = {}
        page = 2 * PAGE_CELLS * checkpoint.width
        self.slot_bytes = sum(
            size_bytes((self._stacks[kind].layers, pages, page), dtype) for kind, pages in self.per_slot.items()
        )
        self.most_gpu_slots = (MAX_GPU_ELEMENTS // page - _SHARED_PAGES) // max(audio, text)

    def first(self, kind: Kind, slot: int) -> int:
        return _SHARED_PAGES + slot * self.per_slot[kind]

    def shapes(self, kind: Kind, slots: int) -> dict[str, tuple[int, int, int]]:
        stack = self._stacks[kind]
        shape = self.first(kind, slots) * blocks_per_page(stack), PAGE_CELLS, stack.head_width
        return {pool_name(kind, layer): shape for layer in range(stack.layers)}

    def reserve(self, slots: int) -> None:
        if self._device != "cpu" and slots > self.most_gpu_slots:
            raise SettingsError(f"a GPU can hold {self.most_gpu_slots} streams of this model; lower max_streams")
        self.pools = {}
        for kind in self.per_slot:
            shapes = self.shapes(kind, slots).items()
            self.pools[kind] = {name: DeviceTensor.zeros(shape, self._dtype, self._device) for name, shape in shapes}

    def written(self, *kinds: Kind) -> dict[str, DeviceTensor]:
        """The outputs of a graph that changes these pools in place."""
        return {f"new_{name}": pool for kind in kinds for name, pool in self.pools[kind].items()}

    def wipe(self, slot: int) -> None:
        for kind, pools in self.pools.items():
            blocks = blocks_per_page(self._stacks[kind])
            for pool in pools.values():
                pool.clear(self.first(kind, slot) * blocks, self.per_slot[kind] * blocks)
