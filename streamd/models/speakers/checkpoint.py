"""Reads the tensors of a PyTorch checkpoint, without PyTorch and without running anything that the file names."""

import math
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamd.errors import ModelError, one_line

MAX_BYTES = 256 << 20  # CAM++ takes 28 MB.
_STORAGES = {"FloatStorage": "<f4", "LongStorage": "<i8"}


class _Reader(pickle.Unpickler):
    """A pickle can call only what `find_class` gives it, and this gives only the makers of dictionaries and arrays."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._root = archive, archive.namelist()[0].partition("/")[0]
        self._values = 0
        super().__init__(archive.open(f"{self._root}/data.pkl"))

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return self._tensor
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain tensors are read")

    def persistent_load(self, pid: Any) -> NDArray[Any]:
        _, dtype, key, *_ = pid
        return np.frombuffer(self._archive.read(f"{self._root}/data/{key}"), dtype)

    def _tensor(
        self, flat: NDArray[Any], offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: object
    ) -> NDArray[Any]:
        self._values += math.prod(shape)
        if self._values * flat.itemsize > MAX_BYTES:
            raise pickle.UnpicklingError("its tensors are too large")
        # NumPy checks that the view lies inside the buffer.
        return np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, [step * flat.itemsize for step in strides])


def read_checkpoint(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it holds more than {MAX_BYTES >> 20} MiB")
            tensors = _Reader(archive).load()
        return {name: tensor for name, tensor in tensors.items() if isinstance(tensor, np.ndarray)}
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ModelError(f"{path} is not a checkpoint of CAM++ ({one_line(error)})") from None
