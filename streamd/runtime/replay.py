"""Runs a graph again and again at fixed addresses, which lets CUDA replay all its kernels with one launch.

Such a run costs the host one copy up and one launch, however large the graph is. It waits only if something comes down.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

from streamd.runtime.device import ALIGNMENT, Block, Bytes, work_queue
from streamd.runtime.tensors import Array, DeviceTensor, Tensors, size_bytes


class Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class _PackedInputs(NamedTuple):
    """Tensors side by side in the first `size` bytes of a block."""

    block: Block
    size: int
    forms: Mapping[str, Form]
    offsets: Mapping[str, int]

    def bind(self, bind_one: Callable[..., None]) -> None:
        for name, (shape, dtype) in self.forms.items():
            bind_one(name, self.block.device, 0, dtype.type, shape, self.block.address + self.offsets[name])

    def views(self, copy: Bytes) -> dict[str, Array]:
        """The tensors in the host's copy of those bytes."""
        return {name: np.ndarray(*form, copy, self.offsets[name]) for name, form in self.forms.items()}


class _Shelf:
    """A block that all of a graph's shapes share. One that outgrows it gets a new block, so run the largest first."""

    def __init__(self, device: str) -> None:
        self._block = Block(ALIGNMENT, device)

    def pack(self, forms: Mapping[str, Form]) -> _PackedInputs:
        offsets, size = {}, 0
        for name, form in forms.items():
            offsets[name] = size + -size % ALIGNMENT
            size = offsets[name] + size_bytes(*form)
        if size > self._block.size:
            self._block = Block(size, self._block.device)
        return _PackedInputs(self._block, size, forms, offsets)


class Shelves:
    """The memory of all the replays of one graph. Each run overwrites the outputs of the one before."""

    def __init__(self, device: str) -> None:
        self.sent, self.fetched, self.kept = _Shelf(device), _Shelf(device), _Shelf(device)


class Replay:
    """One set of shapes and device tensors."""

    def __init__(
        self,
        session: ort.InferenceSession,
        options: ort.RunOptions,
        shelves: Shelves,
        inputs: Tensors,
        outputs: Mapping[str, Form],
        into: Mapping[str, DeviceTensor],
        keep: Collection[str],
    ) -> None:
        self._session, self._options, self._binding = session, options, session.io_binding()
        self._resident = {name: each for name, each in inputs.items() if isinstance(each, DeviceTensor)}
        arrays = {name: each for name, each in inputs.items() if isinstance(each, np.ndarray)}
        self._sent = shelves.sent.pack({name: Form(each.shape, each.dtype) for name, each in arrays.items()})
        self._kept = shelves.kept.pack({name: form for name, form in outputs.items() if name in keep})
        self._fetched = shelves.fetched.pack({name: form for name, form in outputs.items() if name not in keep})
        self._queue = work_queue(self._sent.block.device)

        self._kept.bind(self._binding.bind_output)
        self._fetched.bind(self._binding.bind_output)
        for name, tensor in into.items():
            self._binding.bind_ortvalue_output(name, tensor.value)
        self._kept_tensors = dict(zip(self._kept.forms, map(DeviceTensor, self._binding.get_outputs()), strict=False))
        self._bind_inputs()

    def _bind_inputs(self) -> None:
        self._sent.bind(self._binding.bind_input)
        for name, tensor in self._resident.items():
            self._binding.bind_ortvalue_input(name, tensor.value)

    def run(self, inputs: Tensors, *, rebind: bool) -> dict[str, Any]:
        """An input that a node on the CPU reads is copied when it is bound, so a graph that has one must `rebind`."""
        queue, sent, fetched = self._queue, self._sent, self._fetched
        if sent.size:
            staged = queue.stage(sent.size)
            for name, view in sent.views(staged).items():
                view[...] = inputs[name]
            queue.upload(sent.block.address, staged)
        if rebind:
            queue.wait()
            self._bind_inputs()
        self._session.run_with_iobinding(self._binding, self._options)
        queue.launched()
        if not fetched.size:
            return dict(self._kept_tensors)
        views = fetched.views(queue.download(fetched.block.address, fetched.size))
        return {**self._kept_tensors, **{name: view.copy() for name, view in views.items()}}
