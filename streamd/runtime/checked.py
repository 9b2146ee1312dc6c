"""A session that repeats each run on the CPU, unoptimised, and keeps the differences."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streamd.runtime.session import Array, DeviceTensor, Providers, Session, Tensors

TOLERANCE = 0.05
"""Of a tensor's size, or of its whole numbers. Rounding stays well inside it, and a fault does not."""


def _on_host(tensor: Array | DeviceTensor) -> Array:
    return tensor.to_host() if isinstance(tensor, DeviceTensor) else tensor


class CheckedSession(Session):
    """Both runs get the same inputs, so an error shows in the graph that made it, and not in all that follow."""

    checking = False  # until the model is warm, which takes hundreds of large runs

    def __init__(self, graph: Path | bytes, threads: int = 1, providers: Providers = ()) -> None:
        super().__init__(graph, threads, providers)
        self._reference = Session(graph, threads, optimise=False)
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))

    def differences(self) -> dict[str, float]:
        """For each output: the error's size relative to the tensor's, or the share of whole numbers that differ."""
        ratios = {name: float(error / max(size, 1e-30)) for name, (error, size) in self._sums.items()}
        return {name: ratio**0.5 if self.outputs[name].dtype.kind == "f" else ratio for name, ratio in ratios.items()}

    def run(
        self,
        inputs: Tensors,
        *,
        into: Mapping[str, DeviceTensor] | None = None,
        keep: Collection[str] = (),
        replay: bool = False,
    ) -> dict[str, Any]:
        if not self.checking:
            return super().run(inputs, into=into, keep=keep, replay=replay)
        expected = self._reference.run({name: _on_host(tensor) for name, tensor in inputs.items()})
        outputs = super().run(inputs, into=into, keep=keep, replay=replay)
        for name, tensor in {**outputs, **(into or {})}.items():
            got, wanted = _on_host(tensor), expected[name]
            if wanted.dtype.kind == "f":
                wanted = wanted.astype(np.float32)
                self._sums[name] += (np.square(got - wanted).sum(), np.square(wanted).sum())
            else:
                self._sums[name] += (np.count_nonzero(got != wanted), wanted.size)
        return outputs
