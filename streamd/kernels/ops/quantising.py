"""Turns rows of floats into the levels that products read. Each row has its own scale, so batching changes nothing."""

from streamd.kernels.codegen.intrinsics import (
    as_words,
    fma,
    larger,
    largest,
    load,
    load_halves,
    magnitude,
    pair_totals,
    root,
    single,
    splat,
    store_bytes,
    store_words,
    total,
)
from streamd.kernels.codegen.language import Scalar, Vector, kernel
from streamd.kernels.codegen.plain import prepare_row
from streamd.kernels.layout import (
    LANES,
    ROW_GAP,
    ROW_LEVELS,
    ROW_RUN_LENGTH,
    RUN,
    RUN_ROUNDING,
    WIDE_LENGTH,
    Thread,
    Workspace,
)
from streamd.kernels.ops.phases import share
from streamd.kernels.records import Float32s

ROWS_PER_ITEM = 8
_LEAST_UNIT = 1e-14
NORM_EPSILON = 1e-5


@kernel
def level_stride(size: int) -> int:
    """The bytes from one row of levels to the next: room for `prepare_row`, in an odd number of cache lines."""
    return (size + size // 8 + 63) // 64 * 64 | 64


@kernel
def _unit(peaks: Vector, run_squares: Vector) -> Scalar:
    """The smallest scale at which every level fits its byte, and every half of a run its length."""
    by_run = root(largest(run_squares)) / single(ROW_RUN_LENGTH - RUN_ROUNDING)
    return max(largest(peaks) / single(ROW_LEVELS), by_run, single(_LEAST_UNIT))


@kernel
def quantise_row(workspace: Workspace, row: int, source: Float32s, size: int, normalise: bool) -> None:
    """Layer normalisation costs only a shift and a change of scale, as its gain and bias are in the next weights."""
    mean = peaks = run_squares = squares = splat(0)
    if normalise:
        for index in range(0, size, RUN):
            mean = mean + (load(source + index) + load(source + index + LANES))
        mean = splat(total(mean) / size)
    for index in range(0, size, RUN):
        first, second = load(source + index) - mean, load(source + index + LANES) - mean
        both = fma(first, first, second * second)
        squares, run_squares = squares + both, larger(pair_totals(both), run_squares)
        peaks = larger(larger(magnitude(first), magnitude(second)), peaks)
    unit, levels = _unit(peaks, run_squares), workspace.levels + row * level_stride(size)
    gain = splat(1 / unit)
    for index in range(0, size, LANES):
        store_bytes(levels + index, load(source + index) - mean, gain)
    prepare_row(levels, size)
    workspace.scales[row] = unit / root(total(squares) / size + NORM_EPSILON) if normalise else unit


@kernel
def quantise(thread: Thread, source: Float32s, normalise: bool) -> None:
    """Take every row of the call from `source`, which is shaped like the residual stream."""
    rows, width = thread.rows, thread.workspace.width
    for item in share(thread, -(-rows // ROWS_PER_ITEM)):
        for row in range(item * ROWS_PER_ITEM, min(rows, (item + 1) * ROWS_PER_ITEM)):
            quantise_row(thread.workspace, row, source + row * (width + ROW_GAP), width, normalise)


@kernel
def quantise_hidden(thread: Thread, size: int) -> None:
    """Take every row from the middle of a feed-forward layer, which is kept in half precision to spare the cache."""
    rows, workspace = thread.rows, thread.workspace
    for item in share(thread, -(-rows // ROWS_PER_ITEM)):
        for row in range(item * ROWS_PER_ITEM, min(rows, (item + 1) * ROWS_PER_ITEM)):
            source, levels = workspace.hidden + row * (size + ROW_GAP), workspace.levels + row * level_stride(size)
            peaks = run_squares = splat(0)
            for index in range(0, size, RUN):
                first, second = load_halves(source + index), load_halves(source + index + LANES)
                run_squares = larger(pair_totals(fma(first, first, second * second)), run_squares)
                peaks = larger(larger(magnitude(first), magnitude(second)), peaks)
            workspace.scales[row] = unit = _unit(peaks, run_squares)
            gain = splat(1 / unit)
            for index in range(0, size, LANES):
                store_bytes(levels + index, load_halves(source + index), gain)
            prepare_row(levels, size)


@kernel
def quantise_wide_row(workspace: Workspace, row: int, source: Float32s, size: int) -> None:
    """To 16 bits, for a first layer, whose rounding errors would reach all the others."""
    squares = splat(0)
    for index in range(0, size, LANES):
        squares = fma(load(source + index), load(source + index), squares)
    workspace.scales[row] = unit = max(root(total(squares)) / single(WIDE_LENGTH), single(_LEAST_UNIT))
    levels, gain = as_words(workspace.levels + row * level_stride(2 * size)), splat(1 / unit)
    for index in range(0, size, LANES):
        store_words(levels + index, load(source + index), gain)
