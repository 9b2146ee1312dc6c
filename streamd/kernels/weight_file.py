"""Keeps a model's packed weights in one cached file, which every process maps."""

import json
import logging
import math
import mmap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from streamd.kernels.layout import PANEL, STEP_BYTES, Linear, Matrix
from streamd.kernels.memory import map_file
from streamd.kernels.packing import PackedLinear, PackedMatrix
from streamd.kernels.records import Float32s, Int8s
from streamd.runtime.cache import built_folder

log = logging.getLogger(__name__)

_HUGE_PAGE_BYTES = 2 << 20  # Linux caches a file in huge pages only where it was written in whole ones.

NamedWeight = tuple[str, PackedMatrix | PackedLinear | NDArray[Any]]


def _write(folder: Path, convert: Callable[[], Iterable[NamedWeight]]) -> None:
    log.info("packing the weights for the kernels, once")
    index, pending = {}, bytearray()
    with (folder / "weights.bin").open("wb") as file:
        for name, part in tqdm(convert(), desc="packing weights", unit="matrix", leave=False, disable=None):
            arrays = {"values": part} if isinstance(part, np.ndarray) else part._asdict()
            for field, values in arrays.items():
                pending += bytes(-len(pending) % STEP_BYTES)
                index[f"{name}.{field}"] = file.tell() + len(pending), values.dtype.name, values.shape
                pending += values.tobytes()
            whole = len(pending) - len(pending) % _HUGE_PAGE_BYTES
            file.write(pending[:whole])
            del pending[:whole]
        file.write(pending)
    (folder / "index.json").write_text(json.dumps(index))


class WeightFile:
    def __init__(self, folder: Path, convert: Callable[[], Iterable[NamedWeight]]) -> None:
        """`convert` runs only if `folder` must be built. It gives the matrices in the order of their use."""
        built_folder(folder, lambda draft: _write(draft, convert))
        self._index = json.loads((folder / "index.json").read_bytes())
        self._bytes = map_file(folder / "weights.bin")

    def touch(self) -> None:
        """Map every memory page of the file now."""
        np.frombuffer(self._bytes, np.uint8)[:: mmap.PAGESIZE].max()

    def array(self, name: str, field: str = "values") -> NDArray[Any]:
        offset, dtype, shape = self._index[f"{name}.{field}"]
        return np.frombuffer(self._bytes, dtype, math.prod(shape), offset).reshape(shape)

    def matrix(self, name: str, bits: int = 8) -> Matrix:
        scales, biases, levels = (self.array(name, field) for field in PackedMatrix._fields)
        inputs = 8 * levels.size // len(scales) // bits
        return Matrix(Int8s(levels), bits, Float32s(scales), Float32s(biases), inputs, len(scales) // PANEL)

    def linear(self, name: str) -> Linear:
        gains, shifts = self.array(name, "gains"), self.array(name, "shifts")
        bits = 8 * self.array(name, "levels").size // len(self.array(name, "scales")) // len(gains)
        return Linear(self.matrix(name, bits), Float32s(gains), Float32s(shifts))
