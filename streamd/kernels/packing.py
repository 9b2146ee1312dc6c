"""Quantises a matrix, and arranges its levels in the panels that the kernels read."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamd.audio import Floats
from streamd.kernels.layout import (
    LANES,
    ROW_LEVELS,
    RUN,
    RUN_ROUNDING,
    SKETCH_MIDDLE,
    SKETCH_STEPS,
    WEIGHT_LEVELS,
    WEIGHT_OFFSET,
    WEIGHT_RUN_LENGTH,
    WIDE_LENGTH,
)

_LEAST_SCALE = np.float32(1e-14)
_BLOCK_ROWS = 4_096  # This bounds the memory that a product takes.


class PackedMatrix(NamedTuple):
    scales: Floats
    biases: Floats
    levels: NDArray[np.int8]  # [strips, steps, LANES, 4 bytes], except from `pack_rows`.


class PackedLinear(NamedTuple):
    gains: Floats
    shifts: Floats
    scales: Floats
    biases: Floats
    levels: NDArray[np.int8]


def portable_product(left: Floats, right: Floats) -> Floats:
    """BLAS rounds differently on each processor. In double precision, that is only in bits that are then dropped."""
    blocks = (left[first : first + _BLOCK_ROWS].astype(float) @ right for first in range(0, len(left), _BLOCK_ROWS))
    return np.concatenate([block.astype(np.float32) for block in blocks])


def byte_levels(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Levels for [outputs, inputs], and for each output the smallest scale at which no 16-bit sum can wrap."""
    half_runs = weight.reshape(len(weight), -1, RUN // 4, 2, 2)
    longest = np.sqrt(np.einsum("orshi,orshi->orh", half_runs, half_runs).max(axis=(1, 2)))
    scales = np.maximum(np.abs(weight).max(axis=1) / WEIGHT_LEVELS, longest / (WEIGHT_RUN_LENGTH - RUN_ROUNDING))
    scales = np.maximum(scales, _LEAST_SCALE)
    return np.rint(weight / scales[:, None]).astype(np.int8), scales


def _strips(levels: NDArray[np.int8] | NDArray[np.int16]) -> NDArray[np.int8]:
    steps = np.ascontiguousarray(levels).view(np.int32).reshape(len(levels) // LANES, LANES, -1)
    return np.ascontiguousarray(steps.transpose(0, 2, 1))[..., None].view(np.int8)


def pack_bytes(weight: Floats, bias: Floats | None = None) -> PackedMatrix:
    levels, scales = byte_levels(weight)
    return PackedMatrix(
        scales, np.zeros_like(scales) if bias is None else bias, _strips(levels + np.int8(WEIGHT_OFFSET))
    )


def pack_words(weight: Floats, bias: Floats | None = None) -> PackedMatrix:
    scales = np.maximum(np.linalg.norm(weight, axis=1) / WIDE_LENGTH, _LEAST_SCALE)
    levels = np.rint(weight / scales[:, None]).astype(np.int16)
    return PackedMatrix(scales, np.zeros_like(scales) if bias is None else bias, _strips(levels))


def pack_rows(weight: Floats, bias: Floats) -> PackedMatrix:
    """Plain rows of 8-bit levels, for computing one output at a time."""
    scales = np.maximum(np.abs(weight).max(axis=1) / ROW_LEVELS, _LEAST_SCALE)
    return PackedMatrix(scales, bias, np.rint(weight / scales[:, None]).astype(np.int8))


def pack_sketch(weight: Floats, bias: Floats) -> tuple[PackedMatrix, Floats]:
    """Logits in 2 bits a weight, and the standard error of each for a normalised row."""
    # For normally distributed weights, the best four evenly spaced levels lie one standard deviation apart.
    scales = np.maximum(np.linalg.norm(weight, axis=1) / np.float32(weight.shape[1] ** 0.5), _LEAST_SCALE)
    levels = np.clip(np.rint(weight / scales[:, None] + SKETCH_MIDDLE), 0, 3)
    errors = np.linalg.norm(weight - (levels - SKETCH_MIDDLE) * scales[:, None], axis=1)
    steps = levels.astype(np.uint8).reshape(len(weight), -1, SKETCH_STEPS, 4)
    lines = np.bitwise_or.reduce(steps << np.arange(0, 8, 2, dtype=np.uint8)[:, None], axis=2)
    # What the sketch leaves out raises a token's probability on average, so the unlikely tokens keep their total.
    bias = bias + errors**2 * np.float32(np.log(2) / 2)
    return PackedMatrix(scales, bias, _strips(lines.view(np.int8).reshape(len(weight), -1))), errors
