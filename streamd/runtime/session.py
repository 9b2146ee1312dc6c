"""Runs a graph through I/O binding, so that large state stays on the device that uses it."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import DTypeLike, NDArray

from streamd.errors import ModelError, one_line

Array = NDArray[Any]


class DeviceTensor:
    """A tensor that graphs read and write where it lies."""

    def __init__(self, value: ort.OrtValue) -> None:
        self.value = value

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: DTypeLike, device: str) -> "DeviceTensor":
        """On the CPU, memory is taken from the system only as it is first written."""
        return cls(ort.OrtValue.ortvalue_from_numpy(np.zeros(shape, dtype), device))


class Session:
    """One loaded graph. Several threads may run it at once."""

    def __init__(self, path: Path, threads: int = 1) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures reach the user as exceptions
        options.enable_mem_pattern = False  # it would keep a plan for every shape ever seen
        options.add_session_config_entry("session.force_spinning_stop", "1")  # no busy threads between runs
        self.device = "cpu"
        try:
            self._session = ort.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=0)
        except Exception as error:  # the runtime's errors share no narrower base
            raise ModelError(f"cannot load {path}: {one_line(error)}") from error
        self.inputs = [node.name for node in self._session.get_inputs()]
        self.outputs = [node.name for node in self._session.get_outputs()]

    def run(
        self,
        inputs: Mapping[str, Array | DeviceTensor],
        *,
        into: Mapping[str, DeviceTensor] | None = None,
        keep: Collection[str] = (),
    ) -> dict[str, Any]:
        """Outputs named in `into` are written there, those in `keep` stay on the device, and the rest are arrays."""
        binding = self._session.io_binding()
        for name, tensor in inputs.items():
            if isinstance(tensor, DeviceTensor):
                binding.bind_ortvalue_input(name, tensor.value)
            else:
                binding.bind_cpu_input(name, tensor)
        into = into or {}
        for name in self.outputs:
            if name in into:
                binding.bind_ortvalue_output(name, into[name].value)
            else:
                binding.bind_output(name, self.device if name in keep else "cpu")
        self._session.run_with_iobinding(binding)
        return {
            name: DeviceTensor(value) if name in keep else value.numpy()
            for name, value in zip(self.outputs, binding.get_outputs(), strict=True)
            if name not in into
        }
