"""How fast one core multiplies: on registers alone, and in a real product."""

from functools import partial

import numpy as np

from streamd.audio import Floats
from streamd.kernels.layout import LANES, PANEL, SPIN_SUMS, STEP_BYTES, Matrix
from streamd.kernels.library import Library
from streamd.kernels.pool import ThreadPool
from streamd.kernels.records import Float32s, Int32s
from streamd.runtime.timing import least_seconds

_SPIN_TURNS = 200_000
_REPEATS = 20


def multiply(pool: ThreadPool, matrix: Matrix, rows: Floats) -> Floats:
    """One linear layer, from floats to floats."""
    if rows.shape[1] != matrix.inputs or len(rows) > pool.capacity.rows or matrix.inputs > pool.capacity.hidden:
        raise ValueError(f"cannot multiply rows of the shape {rows.shape}")
    out = np.empty((len(rows), matrix.panels * PANEL), np.float32)
    pool.run("linear", len(rows), 1, matrix, Float32s(rows), Float32s(out), out.shape[1])
    return out


def peak_rate(library: Library) -> float:
    """Multiply-adds a second, with the products' own instructions and nothing to load or store."""
    sums = Int32s(np.ones((SPIN_SUMS + 1, LANES), np.int32))
    (least_s,) = least_seconds(lambda: library.call("spin", _SPIN_TURNS, sums), repeats=_REPEATS)
    return _SPIN_TURNS * SPIN_SUMS * STEP_BYTES / least_s


def product_rate(pool: ThreadPool, matrices: list[Matrix], rows: int) -> float:
    """Multiply-adds a second through `matrices`, which are of one shape, with the quantising and the scaling."""
    inputs = np.random.default_rng(0).standard_normal((rows, matrices[0].inputs), np.float32)
    work = rows * sum(matrix.inputs * matrix.panels * PANEL for matrix in matrices)
    return work / sum(
        least_seconds(*(partial(multiply, pool, matrix, inputs) for matrix in matrices), repeats=_REPEATS)
    )
