"""How fast one core multiplies: on registers alone, and in a real product."""

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from streamd.audio import Floats
from streamd.kernels.library import Library
from streamd.models.whisper.fused.crew import Crew, call_of
from streamd.models.whisper.fused.kernels.layout import LANES, PANEL, SPIN_SUMS, STEP_BYTES, Matrix
from streamd.models.whisper.fused.kernels.records import Float32s, Int32s

_SPIN_TURNS = 200_000
_REPEATS = 20


def multiply(crew: Crew, matrix: Matrix, rows: Floats, threads: int = 1) -> Floats:
    """One linear layer, from floats to floats."""
    if rows.shape[1] != matrix.inputs or len(rows) > crew.sizes.rows or matrix.inputs > crew.sizes.hidden:
        raise ValueError(f"cannot multiply rows of the shape {rows.shape}")
    out, counting = np.empty((len(rows), matrix.panels * PANEL), np.float32), np.arange(len(rows))
    crew.run("linear", call_of([], counting, counting, threads), matrix, Float32s(rows), Float32s(out), out.shape[1])
    return out


def _least_s(*jobs: Callable[[], object]) -> float:
    """The time of all the jobs, which run in turn. Noise only ever adds, so each one's quickest run counts."""
    least_s = [math.inf] * len(jobs)
    for _ in range(_REPEATS):
        for index, job in enumerate(jobs):
            started_s = time.perf_counter()
            job()
            least_s[index] = min(least_s[index], time.perf_counter() - started_s)
    return sum(least_s)


def peak_rate(library: Library) -> float:
    """Multiply-adds a second, with the products' own instructions and nothing to load or store."""
    sums = Int32s(np.ones((SPIN_SUMS + 1, LANES), np.int32))
    return _SPIN_TURNS * SPIN_SUMS * STEP_BYTES / _least_s(lambda: library.call("spin", _SPIN_TURNS, sums))


def product_rate(crew: Crew, matrices: list[Matrix], rows: int) -> float:
    """Multiply-adds a second through `matrices`, which are of one shape, with the quantising and the scaling."""
    inputs = np.random.default_rng(0).standard_normal((rows, matrices[0].inputs), np.float32)
    work = rows * sum(matrix.inputs * matrix.panels * PANEL for matrix in matrices)
    return work / _least_s(*(partial(multiply, crew, matrix, inputs) for matrix in matrices))
