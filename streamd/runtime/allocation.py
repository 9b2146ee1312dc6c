"""Large pools that take no more of a GPU than their size."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike
from onnx import numpy_helper

from streamd.runtime.graph import Graph, ints
from streamd.runtime.providers import Runtime
from streamd.runtime.tensors import DeviceTensor


class Allocator:
    """The runtime's shared arena doubles as it grows, which can waste a gigabyte. A session's grows by what is asked.

    So on a GPU the tensors are the outputs of a graph.
    """

    def __init__(self, runtime: Runtime, dtype: DTypeLike, axes: int) -> None:
        self._dtype, self._session = dtype, None
        if runtime.on_gpu:
            g, zero = Graph(), numpy_helper.from_array(np.zeros(1, dtype))
            zeros = g("ConstantOfShape", g.input("shape", np.int64, [axes]), value=zero)
            g.output("zeros", zeros, dtype, [f"axis_{axis}" for axis in range(axes)])
            self._session = runtime.session("allocator", g.serialised())

    def zeros(self, shape: Sequence[int]) -> DeviceTensor:
        if self._session is None:
            return DeviceTensor.zeros(shape, self._dtype, "cpu")
        zeros: DeviceTensor = self._session.run({"shape": ints(*shape)}, keep=["zeros"])["zeros"]
        return zeros
