"""Runs a graph through I/O binding, so that large state stays on the device that uses it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort
from numpy.typing import DTypeLike, NDArray

from streamd.errors import ModelError, ProviderError, one_line
from streamd.runtime.packages import CLASH_REMEDY

if not hasattr(ort, "InferenceSession"):
    raise ProviderError(f"removing one ONNX Runtime package has gutted the other; {CLASH_REMEDY}")

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"

Array = NDArray[Any]
Providers = Sequence[tuple[str, Mapping[str, str]]]
"""With their options, best first. The CPU comes after them."""

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class Port(NamedTuple):
    """An input or output of a graph. A size that can vary is None."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]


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
        return cls.of(np.zeros(shape, dtype), device)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape())

    def to_host(self) -> Array:
        return np.array(self.value.numpy())


Tensors = Mapping[str, Array | DeviceTensor]


@dataclass(frozen=True)
class _Capture:
    """A CUDA graph replays fixed addresses, so its binding and buffers must live on."""

    binding: ort.IOBinding
    inputs: dict[str, DeviceTensor]
    options: ort.RunOptions


def _ports(nodes: Sequence[Any]) -> dict[str, Port]:
    kinds = [node.type.removeprefix("tensor(").removesuffix(")") for node in nodes]
    return {
        node.name: Port(
            tuple(size if isinstance(size, int) else None for size in node.shape),
            np.dtype(_NUMPY_NAMES.get(kind, kind)),
        )
        for node, kind in zip(nodes, kinds, strict=True)
    }


class Session:
    """One loaded graph. Several threads may `run` it at once, unless they `replay`."""

    def __init__(
        self, graph: Path | bytes, threads: int = 1, providers: Providers = (), *, optimise: bool = True
    ) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # failures reach the user as exceptions
        options.enable_mem_pattern = False  # it would keep a plan for every shape ever seen
        options.add_session_config_entry("session.force_spinning_stop", "1")  # no busy threads between runs
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            # With fallback on, the runtime would retry on the CPU after any failure, even in the middle of a stream.
            self._session = ort.InferenceSession(graph, options, [*providers, CPU], enable_fallback=0)
        except Exception as error:  # the runtime's errors share no narrower base
            raise ModelError(
                f"cannot load {graph if isinstance(graph, Path) else 'a graph'}: {one_line(error)}"
            ) from error
        self.device = "cuda" if providers else "cpu"
        self.providers: list[str] = self._session.get_providers()
        self.inputs, self.outputs = _ports(self._session.get_inputs()), _ports(self._session.get_outputs())
        self._captures: dict[object, _Capture] = {}
        self._uncaptured = _run_options(-1)

    @property
    def placement(self) -> dict[str, Counter[str]]:
        """How many nodes of each operator each provider was given."""
        placed: dict[str, Counter[str]] = defaultdict(Counter)
        for part in self._session.get_provider_graph_assignment_info():
            placed[part.ep_name].update(node.op_type for node in part.get_nodes())
        return dict(placed)

    def run(
        self,
        inputs: Tensors,
        *,
        into: Mapping[str, DeviceTensor] | None = None,
        keep: Collection[str] = (),
        replay: bool = False,
    ) -> dict[str, Any]:
        """Outputs named in `into` are written there, those in `keep` stay on the device, and the rest are arrays.

        `replay` reuses the buffers, and any CUDA graph, of the last run with the same shapes and device tensors.
        """
        into = into or {}
        if replay:
            capture = self._capture(inputs, into)
            binding, options = capture.binding, capture.options
        else:
            binding, options = self._bind(inputs, into, keep), self._uncaptured
        self._session.run_with_iobinding(binding, options)
        values = zip(self.outputs, binding.get_outputs(), strict=True)
        tensors = {name: DeviceTensor(value) for name, value in values if name not in into}
        return {name: tensor if name in keep else tensor.to_host() for name, tensor in tensors.items()}

    def _bind(self, inputs: Tensors, into: Mapping[str, DeviceTensor], keep: Collection[str]) -> ort.IOBinding:
        binding = self._session.io_binding()
        for name, tensor in inputs.items():
            if isinstance(tensor, DeviceTensor):
                binding.bind_ortvalue_input(name, tensor.value)
            else:
                binding.bind_cpu_input(name, tensor)
        for name in self.outputs:
            if name in into:
                binding.bind_ortvalue_output(name, into[name].value)
            else:
                binding.bind_output(name, self.device if name in keep else "cpu")
        return binding

    def _capture(self, inputs: Tensors, into: Mapping[str, DeviceTensor]) -> _Capture:
        key = tuple(tensor if isinstance(tensor, DeviceTensor) else tensor.shape for tensor in inputs.values())
        arrays = {name: tensor for name, tensor in inputs.items() if not isinstance(tensor, DeviceTensor)}
        if capture := self._captures.get(key):
            for name, array in arrays.items():
                capture.inputs[name].value.update_inplace(np.ascontiguousarray(array))
            return capture
        buffers = {name: DeviceTensor.of(array.copy(), self.device) for name, array in arrays.items()}
        # An ordinary run makes the outputs, whose addresses the capture then keeps.
        first = self._bind({**inputs, **buffers}, into, self.outputs)
        self._session.run_with_iobinding(first, self._uncaptured)
        outputs = dict(zip(self.outputs, map(DeviceTensor, first.get_outputs()), strict=True))
        binding = self._bind({**inputs, **buffers}, outputs, ())
        self._captures[key] = _Capture(binding, buffers, _run_options(len(self._captures) + 1))
        return self._captures[key]


def _run_options(graph_id: int) -> ort.RunOptions:
    options = ort.RunOptions()
    options.log_severity_level = 4
    options.add_run_config_entry("gpu_graph_id", str(graph_id))
    return options
