"""The parts that all of Parakeet's graphs are made of, in int8, float32 or float16."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from pathlib import Path

import numpy as np

from streamd.audio import Floats
from streamd.models.parakeet.checkpoint import NORM_EPSILON, ParakeetCheckpoint
from streamd.models.weights import Precision
from streamd.runtime.graph import Graph, ints
from streamd.runtime.quantising import int8_product

_SPREAD_CHANNELS = 64


def pool_dtype(precision: Precision) -> type[np.floating]:
    return np.float32 if precision == "float32" else np.float16


def _hadamard(size: int) -> Floats:
    """An orthogonal matrix whose entries are all of one size, which must be a power of two."""
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    # Without the signs, whatever the channels have in common would pile up in the first.
    signs = np.random.default_rng(0).choice([-1, 1], (size, 1))
    return np.asarray(signs * matrix / math.sqrt(size), np.float32)


class ConformerLayers(Graph):
    """A graph that knows a checkpoint. Activations have their channels last.

    The residual stream is always float32. In the first layer it is in the thousands, and grows with the features.
    """

    def __init__(self, path: Path, checkpoint: ParakeetCheckpoint, precision: Precision) -> None:
        super().__init__(path.with_suffix(".weights"))
        self._path, self._quantised = path, precision == "int8"
        self.checkpoint, self.sizes = checkpoint, checkpoint.sizes
        self.dtype = np.float16 if precision == "float16" else np.float32
        self.pool_dtype = pool_dtype(precision)

    def save(self) -> None:
        self._path.write_bytes(self.serialised())

    def linear(self, x: str, weight: Floats, bias: Floats, *, exact: bool = False) -> str:
        """`weight` is [outputs, inputs]. An `exact` layer is never quantised."""
        if self._quantised and not exact:
            y = int8_product(self, *self._spread(x, weight))
        else:
            y = self("MatMul", x, weight.T.astype(self.dtype))
        return self("Add", y, bias.astype(self.dtype)) if bias.any() else y

    def _spread(self, x: str, weight: Floats) -> tuple[str, Floats]:
        """Rotate both sides of a product alike, so that a few large channels do not take most of int8's range.

        The norm that closes every block keeps this from being folded into the weights, as Whisper's rotation is.
        """
        turn = _hadamard(math.gcd(weight.shape[1], _SPREAD_CHANNELS))
        turned = self("MatMul", self("Reshape", x, ints(-1, len(turn))), turn)
        return self("Reshape", turned, self("Shape", x)), (weight.reshape(-1, len(turn)) @ turn).reshape(weight.shape)

    def norm(self, x: str, name: str) -> str:
        return self("LayerNormalization", x, *self.checkpoint.pair(name), epsilon=NORM_EPSILON)

    def normed_linear(self, x: str, norm: str, weight: Floats, bias: Floats) -> str:
        """Read from the residual stream."""
        return self.linear(self.cast(self.norm(x, norm), self.dtype), weight, bias)

    def add_linear(self, x: str, hidden: str, weight: Floats, bias: Floats) -> str:
        """Add a linear layer's result to the residual stream."""
        return self("Add", x, self.cast(self.linear(hidden, weight, bias), np.float32))

    def float_linear(self, x: str, weight: Floats, bias: Floats) -> str:
        """A linear layer that is float32 in every precision."""
        return self("Add", self("MatMul", self.cast(x, np.float32), weight.T), bias)

    def silu(self, x: str) -> str:
        return self("Mul", x, self("Sigmoid", x))

    def split(self, x: str, parts: int) -> list[str]:
        return self.several(parts, "Split", x, axis=-1, num_outputs=parts)

    def shifts(self, x: str, axis: int, taps: int, stride: int = 1) -> list[str]:
        """What each tap of a convolution along `axis` reads, with no padding."""
        ends = [*range(1 - taps, 0), np.iinfo(np.int32).max]
        return [self("Slice", x, ints(tap), ints(end), ints(axis), ints(stride)) for tap, end in enumerate(ends)]

    def depthwise(self, shifts: Sequence[str], taps: Floats, bias: Floats) -> str:
        """`taps` is [shifts, channels]. A Conv node would want its channels first, and a new plan for every shape."""
        terms = [self("Mul", x, tap.astype(self.dtype)) for x, tap in zip(shifts, taps, strict=True)]
        return self("Add", reduce(partial(self, "Add"), terms), bias.astype(self.dtype))
