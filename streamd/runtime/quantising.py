"""A product with int8 weights, as ONNX nodes for the CPU."""

import numpy as np

from streamd.runtime.graph import Graph, ints
from streamd.runtime.tensors import Array

# Without VNNI, x86 adds pairs of byte products in 16 bits, which overflows for larger weights.
_WEIGHT_LEVELS = 63


def int8_product(g: Graph, x: str, weight: Array) -> str:
    """`weight` is [outputs, inputs]. Each row has its own scale, so a stream's result does not depend on its batch."""
    scale = np.maximum(np.abs(weight).max(axis=1), np.float32(1e-12)) / _WEIGHT_LEVELS
    levels = np.rint(weight / scale[:, None]).astype(np.int8).T
    step, zero = np.float32(1 / 127), np.uint8(128)
    size = g("Max", g("ReduceMax", g("Abs", x), ints(-1)), np.float32(1e-12))
    rows = g("QuantizeLinear", g("Div", x, size), step, zero)
    return g("Mul", g("MatMulIntegerToFloat", rows, levels, step, scale, zero, domain="com.microsoft"), size)
