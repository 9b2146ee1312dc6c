"""Streams' state in preallocated slots on the device, for graphs that take their state as inputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamd.runtime.graph import Graph, ints
from streamd.runtime.providers import Runtime
from streamd.runtime.session import DeviceTensor

FRESH = -1
"""A slot that holds zeros. Read it for a stream that has no state yet; never write it."""


class StateSpec(NamedTuple):
    """One stream's tensor. Its size on the batch axis is 1."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axis: int

    def sized(self, size: Any) -> tuple[Any, ...]:
        return (*self.shape[: self.axis], size, *self.shape[self.axis + 1 :])


class StatePool:
    """Two small graphs pick a batch's slots out of the pool and put them back, with no trip to the host."""

    def __init__(self, name: str, specs: Mapping[str, StateSpec], runtime: Runtime) -> None:
        self._specs, self._device = dict(specs), runtime.device
        self.slot_bytes = sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs.values())
        self._pools: dict[str, DeviceTensor] = {}
        reader, writer = Graph(), Graph()
        for graph in (reader, writer):
            graph.input("slots", np.int64, ["batch"])
        for index, spec in enumerate(specs.values()):
            pool = reader.input(f"pool{index}", spec.dtype, spec.sized("slots"))
            reader.output(
                f"state{index}", reader("Gather", pool, "slots", axis=spec.axis), spec.dtype, spec.sized("batch")
            )
            # An index for each slot under each place on the axes before the batch's.
            places = np.moveaxis(np.indices((*spec.shape[: spec.axis], 1), np.int64), 0, -1)
            slots = writer("Mul", writer("Unsqueeze", "slots", ints(1)), ints(*[0] * spec.axis, 1))
            pool = writer.input(f"pool{index}", spec.dtype, spec.sized("slots"))
            state = writer.input(f"state{index}", spec.dtype, spec.sized("batch"))
            written = writer("ScatterND", pool, writer("Add", places, slots), state)
            writer.output(f"new_pool{index}", written, spec.dtype, spec.sized("slots"))
        self._reader = runtime.session(f"{name} read", reader.serialised())
        self._writer = runtime.session(f"{name} write", writer.serialised())

    def reserve(self, slots: int) -> None:
        self._pools = {
            f"pool{index}": DeviceTensor.zeros(spec.sized(slots + 1), spec.dtype, self._device)
            for index, spec in enumerate(self._specs.values())
        }

    def read(self, slots: Sequence[int]) -> dict[str, DeviceTensor]:
        states = self._reader.run({"slots": ints(*slots) + 1, **self._pools}, keep=self._reader.outputs)
        return dict(zip(self._specs, states.values(), strict=True))

    def write(self, slots: Sequence[int], states: Sequence[DeviceTensor]) -> None:
        named = {f"state{index}": state for index, state in enumerate(states)}
        into = {f"new_{name}": pool for name, pool in self._pools.items()}
        self._writer.run({"slots": ints(*slots) + 1, **self._pools, **named}, into=into)
