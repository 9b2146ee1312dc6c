"""Memory on the device, and the one thread that drives a GPU. On the CPU the same code runs on ordinary memory."""

import ctypes
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from streamd.errors import ProviderError
from streamd.runtime import nvidia
from streamd.runtime.packages import CLASH_REMEDY

if not hasattr(ort, "InferenceSession"):
    raise ProviderError(f"removing one ONNX Runtime package has gutted the other; {CLASH_REMEDY}")

Result = TypeVar("Result")

_TO_DEVICE, _TO_HOST = 1, 2  # CUDA's numbers for the directions of a copy


class _Thread(threading.local):
    drives_device = False


_this_thread = _Thread()
_device_thread = ThreadPoolExecutor(1, "streamd-device", lambda: setattr(_this_thread, "drives_device", True))


def on_device_thread(work: Callable[[], Result]) -> Result:
    """Run `work` on the device's thread, and wait for it.

    ONNX Runtime keeps a CUDA graph with the thread that captured it, and a capture fails if another thread uses the
    GPU meanwhile. So all the models of a process take turns on one thread.
    """
    return work() if _this_thread.drives_device else _device_thread.submit(work).result()


def clear(device: str, address: int, size: int) -> None:
    """Set `size` bytes to zero."""
    if device == "cpu":
        ctypes.memset(address, 0, size)
    else:
        nvidia.call("cudaMemset", ctypes.c_void_p(address), 0, ctypes.c_size_t(size))
        nvidia.call("cudaDeviceSynchronize")


class Block:
    """Bytes on the device, at an address that never changes."""

    def __init__(self, size: int, device: str) -> None:
        self.size, self.device = size, device
        self._memory = ort.OrtValue.ortvalue_from_shape_and_type([size], np.uint8, device)
        self.address: int = self._memory.data_ptr()


class MirroredBlock(Block):
    """A block with a copy on the host. For a GPU that copy is pinned, so a transfer is over when its call returns."""

    def __init__(self, size: int, device: str) -> None:
        super().__init__(size, device)
        self.host = np.zeros(size, np.uint8) if device == "cpu" else _pinned(size)
        self._host_address = self.host.ctypes.data

    def upload(self, size: int) -> None:
        self._copy(self.address, self._host_address, size, _TO_DEVICE)

    def download(self, size: int) -> None:
        self._copy(self._host_address, self.address, size, _TO_HOST)

    def _copy(self, target: int, source: int, size: int, direction: int) -> None:
        if self.device == "cpu":
            ctypes.memmove(target, source, size)
        else:
            ends = ctypes.c_void_p(target), ctypes.c_void_p(source)
            nvidia.call("cudaMemcpy", *ends, ctypes.c_size_t(size), direction)


def _pinned(size: int) -> NDArray[np.uint8]:
    pointer = ctypes.c_void_p()
    nvidia.call("cudaMallocHost", ctypes.byref(pointer), ctypes.c_size_t(size))
    memory = (ctypes.c_uint8 * size).from_address(pointer.value or 0)
    # At exit the system takes the memory back, and CUDA may already have shut down.
    weakref.finalize(memory, nvidia.call, "cudaFreeHost", pointer).atexit = False
    return np.frombuffer(memoryview(memory), np.uint8)
