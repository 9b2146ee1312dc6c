"""A device's memory, and the one thread and queue that drive it. On the CPU the same code runs on ordinary memory."""

import ctypes
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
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
Bytes = NDArray[np.uint8]

ALIGNMENT = 256
"""What CUDA gives its own allocations, and what TensorRT demands."""

# These are CUDA's own numbers.
_TO_DEVICE, _TO_HOST = 1, 2
_NON_BLOCKING = 1

_STAGING_BYTES = 16 << 20  # This holds all that a step sends. More would only make the host wait once more.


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


class WorkQueue:
    """The one CUDA stream on which all graphs and copies run in order, so that the host waits only for results.

    Copies pass through pinned memory, of which no part is used twice until the device has caught up. Only the device's
    thread may use this.
    """

    def __init__(self, device: str) -> None:
        self._on_gpu, self._stream = device != "cpu", ctypes.c_void_p()
        if self._on_gpu:
            nvidia.call("cudaStreamCreateWithFlags", ctypes.byref(self._stream), _NON_BLOCKING)
        self._staging, self._staged, self._is_busy = self._host_memory(_STAGING_BYTES), 0, False

    @property
    def handle(self) -> int:
        return self._stream.value or 0

    def stage(self, size: int) -> Bytes:
        """Host memory for one copy. It must be filled, or read, before the next is asked for."""
        if self._staged + size > len(self._staging):
            self.wait()
            if size > len(self._staging):
                self._staging = self._host_memory(size)
        first, self._staged = self._staged, self._staged + size + -size % ALIGNMENT
        return self._staging[first : first + size]

    def upload(self, address: int, staged: Bytes) -> None:
        self._copy(address, staged.ctypes.data, len(staged), _TO_DEVICE)

    def download(self, address: int, size: int) -> Bytes:
        """This waits. The bytes are good until the next copy."""
        staged = self.stage(size)
        self._copy(staged.ctypes.data, address, size, _TO_HOST)
        self.wait()
        return staged

    def launched(self) -> None:
        """Take note that a graph has been started, and not waited for."""
        self._is_busy = self._on_gpu

    def wait(self) -> None:
        """Anything that touches the device's memory by another way must call this first."""
        if self._is_busy:
            nvidia.call("cudaStreamSynchronize", self._stream)
        self._staged, self._is_busy = 0, False

    def _copy(self, target: int, source: int, size: int, direction: int) -> None:
        if self._on_gpu:
            ends = ctypes.c_void_p(target), ctypes.c_void_p(source)
            nvidia.call("cudaMemcpyAsync", *ends, ctypes.c_size_t(size), direction, self._stream)
            self._is_busy = True
        else:
            ctypes.memmove(target, source, size)

    def _host_memory(self, size: int) -> Bytes:
        if not self._on_gpu:
            return np.zeros(size, np.uint8)
        pointer = ctypes.c_void_p()
        nvidia.call("cudaMallocHost", ctypes.byref(pointer), ctypes.c_size_t(size))
        memory = (ctypes.c_uint8 * size).from_address(pointer.value or 0)
        # At exit the system takes the memory back, and CUDA may already have shut down.
        weakref.finalize(memory, nvidia.call, "cudaFreeHost", pointer).atexit = False
        return np.frombuffer(memoryview(memory), np.uint8)


@cache
def work_queue(device: str) -> WorkQueue:
    return WorkQueue(device)


def catch_up(device: str) -> None:
    """Wait until the device has done all that it was given."""
    if device != "cpu":
        on_device_thread(lambda: work_queue(device).wait())


def clear(device: str, address: int, size: int) -> None:
    """Set `size` bytes to zero."""
    if device == "cpu":
        ctypes.memset(address, 0, size)
    else:
        catch_up(device)
        nvidia.call("cudaMemset", ctypes.c_void_p(address), 0, ctypes.c_size_t(size))
        nvidia.call("cudaDeviceSynchronize")


class Block:
    """Bytes on the device, at an address that never changes."""

    def __init__(self, size: int, device: str) -> None:
        self.size, self.device = size, device
        self._memory = ort.OrtValue.ortvalue_from_shape_and_type([size], np.uint8, device)
        self.address: int = self._memory.data_ptr()
