"""The innermost loops, written plainly. They are the specification: `tiles` must give the same sums.

Each multiplies up to TILE_ROWS rows, which lie `stride` elements apart, and writes whole-number sums.
`ahead` and `pace` only tell a fast version what to prefetch: `pace` bytes from `ahead` for each step of each strip.
"""

from streamd.kernels.codegen.language import entry, replaceable
from streamd.kernels.layout import LANES, PAGE_SCALE_WORDS, PANEL, SKETCH_STEPS, SPIN_SUMS, WEIGHT_OFFSET
from streamd.kernels.records import Int8s, Int16s, Int32s, Int64s


@replaceable
def prepare_row(levels: Int8s, size: int) -> None:
    """A fast version notes here, in the size / 8 bytes after a row, how to take WEIGHT_OFFSET out of its sums."""


@replaceable
def multiply_bytes(
    rows: int, levels: Int8s, stride: int, panel: Int8s, size: int, sums: Int32s, ahead: Int8s, pace: int
) -> None:
    for row in range(rows):
        for column in range(PANEL):
            weights, result = panel + column // LANES * LANES * size + column % LANES * 4, 0
            for index in range(size):
                weight = weights[index // 4 * 4 * LANES + index % 4] - WEIGHT_OFFSET
                result += levels[row * stride + index] * weight
            sums[row * PANEL + column] = result


@replaceable
def multiply_sketch(
    rows: int, levels: Int8s, stride: int, panel: Int8s, size: int, sums: Int32s, ahead: Int8s, pace: int
) -> None:
    """SKETCH_MIDDLE is not taken out, because the rows are normalised and so add up to almost nothing."""
    for row in range(rows):
        for column in range(PANEL):
            weights, result = panel + column // LANES * LANES * size // SKETCH_STEPS + column % LANES * 4, 0
            for index in range(size):
                line, place = index // 4 // SKETCH_STEPS, index // 4 % SKETCH_STEPS
                result += levels[row * stride + index] * (weights[line * 4 * LANES + index % 4] >> 2 * place & 3)
            sums[row * PANEL + column] = result


@replaceable
def multiply_words(
    rows: int, levels: Int16s, stride: int, panel: Int16s, size: int, sums: Int32s, ahead: Int8s, pace: int
) -> None:
    for row in range(rows):
        for column in range(PANEL):
            weights, result = panel + column // LANES * LANES * size + column % LANES * 2, 0
            for index in range(size):
                result += levels[row * stride + index] * weights[index // 2 * 2 * LANES + index % 2]
            sums[row * PANEL + column] = result


@replaceable
def multiply_keys(
    rows: int, queries: Int16s, width: int, head: Int16s, pages: Int64s, page_count: int, scores: Int32s, stride: int
) -> None:
    """Score each query against each cell. A fast version may write up to three pages past the last."""
    page_words = 2 * LANES * width + PAGE_SCALE_WORDS
    for row in range(rows):
        for cell in range(page_count * LANES):
            key, result = head + pages[cell // LANES] * page_words + cell % LANES * 2, 0
            for index in range(width):
                result += queries[row * width + index] * key[index // 2 * 2 * LANES + index % 2]
            scores[row * stride + cell] = result


@replaceable
def multiply_values(
    rows: int,
    weights: Int16s,
    stride: int,
    panel: Int16s,
    page_words: int,
    pages: Int64s,
    page_count: int,
    sums: Int32s,
    ahead: Int16s,
) -> None:
    """Add up one panel of the cells' values, each times its weight. `ahead` is the keys that are likely to be next."""
    for row in range(rows):
        for column in range(PANEL):
            values, result = panel + column // LANES * LANES * LANES + column % LANES * 2, 0
            for cell in range(page_count * LANES):
                value = values[pages[cell // LANES] * page_words + cell % LANES // 2 * 2 * LANES + cell % 2]
                result += weights[row * stride + cell] * value
            sums[row * PANEL + column] = result


@entry
@replaceable
def spin(turns: int, sums: Int32s) -> None:
    """Do a step's multiply-adds SPIN_SUMS times a turn, to time the core. `sums` has room for one step more."""
    for _ in range(4 * turns):
        for index in range(SPIN_SUMS * LANES):
            sums[index] += sums[index] * sums[SPIN_SUMS * LANES]
