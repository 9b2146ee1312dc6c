"""Runs a graph through I/O binding, so that large state stays on the device that uses it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

from streamd.errors import ModelError, one_line
from streamd.runtime.device import catch_up, on_device_thread
from streamd.runtime.replay import Form, Replay, Shelves
from streamd.runtime.tensors import Array, DeviceTensor, Tensors

__all__ = ["CPU", "CUDA", "TENSORRT", "Array", "DeviceTensor", "Port", "Providers", "Session", "Tensors"]

TENSORRT, CUDA, CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"

Providers = Sequence[tuple[str, Mapping[str, str]]]
"""With their options, best first. The CPU comes after them."""

_NUMPY_NAMES = {"float": "float32", "double": "float64"}
_FATAL_ONLY = 4  # failures reach the user as exceptions
_UNCAPTURED = -1

# Kernels warn through the runtime's global logger, which a session's own level does not reach.
ort.set_default_logger_severity(_FATAL_ONLY)


class Port(NamedTuple):
    """An input or output of a graph. A size that can vary is None."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]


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
    """One loaded graph. Several threads may `run` it at once."""

    def __init__(
        self, graph: Path | bytes, threads: int = 1, providers: Providers = (), *, optimise: bool = True
    ) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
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
        # The runtime refuses to capture a graph in which a node on the CPU reads more of an input than its shape.
        self.captures = any("enable_cuda_graph" in own for _, own in providers)
        self._rebinds = bool(providers) and not self.captures and CPU in self.placement
        self._replays: dict[object, Replay] = {}
        self._shelves: Shelves | None = None
        self._graph_ids, self._uncaptured = count(1), _run_options(_UNCAPTURED)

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
        What it keeps is then good only until this session's next run. With no array to return, it does not wait.
        """
        if replay:
            return on_device_thread(lambda: self._replay(inputs, into or {}, keep))
        if self.device == "cpu":
            return self._run_once(inputs, into or {}, keep)
        return on_device_thread(lambda: self._run_once(inputs, into or {}, keep))

    def forget_replays(self) -> None:
        """They keep alive the device tensors that they were made with."""
        catch_up(self.device)
        self._replays.clear()

    def _run_once(self, inputs: Tensors, into: Mapping[str, DeviceTensor], keep: Collection[str]) -> dict[str, Any]:
        catch_up(self.device)
        binding = self._bind(inputs, into, keep)
        self._session.run_with_iobinding(binding, self._uncaptured)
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

    def _replay(self, inputs: Tensors, into: Mapping[str, DeviceTensor], keep: Collection[str]) -> dict[str, Any]:
        key = tuple(each.place if isinstance(each, DeviceTensor) else each.shape for each in inputs.values())
        if key not in self._replays:
            # An ordinary run shows the shapes of the outputs.
            outputs = {
                name: Form(tensor.shape, self.outputs[name].dtype)
                for name, tensor in self._run_once(inputs, into, self.outputs).items()
            }
            self._shelves = self._shelves or Shelves(self.device)
            options = _run_options(next(self._graph_ids))
            options.add_run_config_entry("disable_synchronize_execution_providers", "1")
            self._replays[key] = Replay(self._session, options, self._shelves, inputs, outputs, into, keep)
        return self._replays[key].run(inputs, rebind=self._rebinds)


def _run_options(graph_id: int) -> ort.RunOptions:
    options = ort.RunOptions()
    options.log_severity_level = _FATAL_ONLY
    options.add_run_config_entry("gpu_graph_id", str(graph_id))
    return options
