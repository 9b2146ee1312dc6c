"""Attention, on each stream's state where it lies.

A program takes one head of a stream's rows through these steps, a tile of rows at a time. It calls `score_tile`, then
`scale_scores` and `weigh` for each row, and then `mix_tile`. Each row may bring biases of its own, and between the two
middle steps its scores are in the scratch `line`.
"""

from streamd.kernels.codegen.intrinsics import (
    exp2,
    fma,
    keep_first,
    larger,
    largest,
    load,
    load_sums,
    single,
    splat,
    store,
    store_words,
    total,
)
from streamd.kernels.codegen.language import Scalar, Vector, kernel
from streamd.kernels.codegen.plain import multiply_keys, multiply_values
from streamd.kernels.layout import LANES, PANEL, ROW_GAP, KvView, Thread, Workspace
from streamd.kernels.ops.kv_cache import page_scales
from streamd.kernels.records import Float32s, Int16s, Int32s

# Each weight must fit 16 bits. Their sum, with what rounding adds, times HEAD_LEVELS must fit 32.
_WEIGHT_LEVELS = 32_767
_WEIGHT_SUM = 500_000
_LEAST_UNIT = 1e-30


@kernel
def _cells_seen(view: KvView, row: int) -> int:
    return min(view.first_sees + row, view.page_count * LANES)


@kernel
def _pages_seen(view: KvView, row: int) -> int:
    return -(-_cells_seen(view, row) // LANES)


@kernel
def score_tile(thread: Thread, view: KvView, state: Int16s, query: int, first: int, end: int) -> None:
    """For a stream's rows from `first` to before `end`. `query` is the place of the first one's query."""
    scratch, width, pages = thread.scratch, thread.workspace.head_width, _pages_seen(view, end - 1)
    queries = thread.workspace.queries + query * width
    multiply_keys(end - first, queries, width, state, view.pages, pages, scratch.scores, scratch.stride)


@kernel
def _page_scores(
    workspace: Workspace, view: KvView, state: Int16s, page: int, sums: Int32s, scale: Vector, bias: Float32s
) -> Vector:
    key_scales = load(page_scales(workspace, state, view.pages[page]))
    return fma(load_sums(sums + page * LANES) * scale, key_scales, load(bias + page * LANES))


@kernel
def scale_scores(
    thread: Thread, view: KvView, state: Int16s, query: int, first: int, row: int, bias: Float32s
) -> Scalar:
    """Put a row's scores in the line, with a bias added for each cell of the view, and return the highest."""
    workspace, scratch, seen = thread.workspace, thread.scratch, _cells_seen(view, row)
    sums, scale = scratch.scores + (row - first) * scratch.stride, splat(workspace.query_scales[query + row - first])
    last = (seen - 1) // LANES
    highest = keep_first(_page_scores(workspace, view, state, last, sums, scale, bias), seen - last * LANES)
    store(scratch.line + last * LANES, highest)
    for page in range(last):
        scores = _page_scores(workspace, view, state, page, sums, scale, bias)
        highest = larger(scores, highest)
        store(scratch.line + page * LANES, scores)
    return largest(highest)


@kernel
def weigh(thread: Thread, view: KvView, state: Int16s, first: int, end: int, row: int, highest: float) -> None:
    """Turn the line's scores into levels of softmax times each value's scale, and note the scale of those levels."""
    scratch, pages = thread.scratch, _pages_seen(view, row)
    line, weights = scratch.line, scratch.weights + (row - first) * scratch.stride
    sums = scaled_sums = peaks = splat(0)
    for page in range(pages):
        power = exp2(load(line + page * LANES) - splat(highest))
        scaled = power * load(page_scales(thread.workspace, state, view.pages[page]) + LANES)
        sums, scaled_sums, peaks = sums + power, scaled_sums + scaled, larger(scaled, peaks)
        store(line + page * LANES, scaled)
    unit = max(
        largest(peaks) * single(1 / _WEIGHT_LEVELS), total(scaled_sums) * single(1 / _WEIGHT_SUM), single(_LEAST_UNIT)
    )
    gain = splat(single(1) / unit)
    for cell in range(0, pages * LANES, LANES):
        store_words(weights + cell, load(line + cell), gain)
    for cell in range(pages * LANES, _pages_seen(view, end - 1) * LANES, LANES):
        store_words(weights + cell, splat(0), splat(0))
    scratch.units[row - first] = unit / total(sums)


@kernel
def mix_tile(thread: Thread, view: KvView, state: Int16s, first: int, end: int, out: Float32s) -> None:
    """Add up the weighted values. `out` is this head's part of the stream's first row, in the shape of `mixed`."""
    workspace, scratch, pages = thread.workspace, thread.scratch, _pages_seen(view, end - 1)
    words, sums = workspace.page_words, scratch.sums
    for part in range(0, workspace.head_width, PANEL):
        values = state + (workspace.head_width + part) * LANES
        ahead = state + thread.count * view.head_pages * words + part * LANES
        multiply_values(end - first, scratch.weights, scratch.stride, values, words, view.pages, pages, sums, ahead)
        for index in range(end - first):
            target = out + (first + index) * (workspace.width + ROW_GAP) + part
            for column in range(0, PANEL, LANES):
                store(target + column, load_sums(sums + index * PANEL + column) * splat(scratch.units[index]))
