"""Tensors that stay on the device."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import DTypeLike, NDArray

from streamd.runtime.device import catch_up, clear, work_queue

Array = NDArray[Any]

MAX_GPU_ELEMENTS = 2**31 - 1  # many GPU kernels count with 32 bits


class DeviceTensor:
    """A tensor that graphs read and write where it lies."""

    def __init__(self, value: ort.OrtValue) -> None:
        self.value = value

    @classmethod
    def of(cls, array: Array, device: str) -> "DeviceTensor":
        return cls(ort.OrtValue.ortvalue_from_numpy(array, device))

    @classmethod
    def zeros(cls, shape: Sequence[int], dtype: DTypeLike, device: str) -> "DeviceTensor":
        """On the CPU, memory is taken from the system only as it is first written."""
        if device == "cpu":
            return cls.of(np.zeros(shape, dtype), device)
        tensor = cls(ort.OrtValue.ortvalue_from_shape_and_type(list(shape), np.dtype(dtype).type, device))
        tensor.clear(0, shape[0])
        return tensor

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape())

    @cached_property
    def place(self) -> tuple[int, ...]:
        """Its address and shape, which are all that a CUDA graph knows of it."""
        return self.value.data_ptr(), *self.shape

    def clear(self, first: int, count: int) -> None:
        """Set a stretch of the first axis to zero."""
        stride = self.value.tensor_size_in_bytes() // self.shape[0]
        clear(self.value.device_name(), self.value.data_ptr() + first * stride, count * stride)

    def write(self, array: Array) -> None:
        """Overwrite the tensor's beginning, in turn with the replays. Only the device's thread may do this."""
        if array.nbytes > self.value.tensor_size_in_bytes():
            raise ValueError(f"an array of the shape {array.shape} does not fit in a tensor of {self.shape}")
        queue = work_queue(self.value.device_name())
        staged = queue.stage(array.nbytes)
        staged.view(array.dtype)[:] = array.ravel()
        queue.upload(self.value.data_ptr(), staged)

    def to_host(self) -> Array:
        catch_up(self.value.device_name())
        return np.array(self.value.numpy())


Tensors = Mapping[str, Array | DeviceTensor]


def size_bytes(shape: Sequence[int], dtype: DTypeLike) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize
