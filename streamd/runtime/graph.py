"""Writes an ONNX graph node by node."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

_OPSET = 20
_IR_VERSION = 10
_ALIGNMENT = 65_536  # weights aligned to this can be mapped into memory on every system
_INLINE_BYTES = 16_384

Operand = str | NDArray[Any] | np.generic
"""A tensor's name, or a constant."""


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


class Graph:
    """A graph under construction. Call it with an operator and its operands to get the result's name."""

    def __init__(self, weights: Path | None = None) -> None:
        """Large constants go to the file `weights`, beside which the graph must be saved."""
        self._weights = weights
        self._graph = onnx.GraphProto(name="streamd")
        self._numbers = count()

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        return self.several(1, operator, *operands, **attributes)[0]

    def several(self, results: int, operator: str, *operands: Operand, **attributes: Any) -> list[str]:
        """Add an operator that has several results."""
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        outputs = [f"{operator}_{next(self._numbers)}" for _ in range(results)]
        self._graph.node.append(helper.make_node(operator, inputs, outputs, name=outputs[0], **attributes))
        return outputs

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        return self("Cast", tensor, to=element_type(dtype))

    def constant(self, value: NDArray[Any] | np.generic) -> str:
        array, name = np.asarray(value, order="C"), f"constant_{next(self._numbers)}"
        if self._weights is None or array.nbytes <= _INLINE_BYTES:
            self._graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        with self._weights.open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = {"location": self._weights.name, "offset": file.tell(), "length": array.nbytes}
            file.write(array.data)
        tensor = self._graph.initializer.add(
            name=name, dims=array.shape, data_type=element_type(array.dtype), data_location=onnx.TensorProto.EXTERNAL
        )
        for key, entry in place.items():
            tensor.external_data.add(key=key, value=str(entry))
        return name

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, element_type(dtype), shape))
        return name

    def output(self, name: str, tensor: str, dtype: DTypeLike, shape: Sequence[int | str]) -> None:
        """Rename `tensor`. An Identity node would do, but would copy a pool that is meant to change in place."""
        for node in reversed(self._graph.node):
            for names in (node.input, node.output):
                names[:] = [name if each == tensor else each for each in names]
            if name in node.output:
                break
        self._graph.output.append(helper.make_tensor_value_info(name, element_type(dtype), shape))

    def serialised(self) -> bytes:
        domains = sorted({node.domain for node in self._graph.node} - {""})
        opsets = [helper.make_opsetid("", _OPSET), *(helper.make_opsetid(domain, 1) for domain in domains)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="streamd")
        return bytes(model.SerializeToString())
