"""Puts one head of a row's query, key or value where attention reads it, as 16-bit levels and a scale."""

from streamd.kernels.codegen.intrinsics import (
    as_floats,
    as_pairs,
    larger,
    largest,
    load,
    magnitude,
    prefetch,
    single,
    splat,
    store_alternate_words,
    store_words,
)
from streamd.kernels.codegen.language import Scalar, kernel
from streamd.kernels.layout import HEAD_LEVELS, LANES, PAGE_SCALE_WORDS, PANEL, STEP_BYTES, KvView, Workspace
from streamd.kernels.records import Float32s, Int16s

# A scale is always finite, whatever the input was. A slot's next stream multiplies the old scales by zero.
_LEAST_PEAK, _GREATEST_PEAK = 1e-6, 1e12


@kernel
def head_state(workspace: Workspace, view: KvView, layer: int, head: int) -> Int16s:
    return view.state + (layer * workspace.heads + head) * view.head_pages * workspace.page_words


@kernel
def page_scales(workspace: Workspace, head: Int16s, page: int) -> Float32s:
    """Those of a page's 16 keys, and then of its values."""
    return as_floats(head + (page + 1) * workspace.page_words + -PAGE_SCALE_WORDS)


@kernel
def prefetch_half_page(workspace: Workspace, head: Int16s, cell: int, half: int) -> None:
    """Fetch the keys (0) or the values (1) of a cell's page, so that storing into them need not wait."""
    page, words = head + cell // LANES * workspace.page_words, LANES * workspace.head_width
    for word in range(0, words, STEP_BYTES // 2):
        prefetch(as_floats(page + half * words + word))
    prefetch(page_scales(workspace, head, cell // LANES) + half * LANES)


@kernel
def _unit(values: Float32s, width: int) -> Scalar:
    peaks = splat(_LEAST_PEAK)
    for panel in range(0, width, PANEL):  # Here and below, an inner loop of fixed length is unrolled.
        for index in range(0, PANEL, LANES):
            peaks = larger(magnitude(load(values + panel + index)), peaks)
    return min(largest(peaks), single(_GREATEST_PEAK)) * single(1 / HEAD_LEVELS)


@kernel
def _store_levels(words: Int16s, values: Float32s, width: int) -> Scalar:
    unit = _unit(values, width)
    for panel in range(0, width, PANEL):
        for index in range(0, PANEL, LANES):
            store_words(words + panel + index, load(values + panel + index), splat(single(1) / unit))
    return unit


@kernel
def store_query(workspace: Workspace, head: int, row: int, values: Float32s) -> None:
    place, width = head * workspace.most_rows + row, workspace.head_width
    workspace.query_scales[place] = _store_levels(workspace.queries + place * width, values, width)


@kernel
def store_key(workspace: Workspace, head: Int16s, cell: int, values: Float32s, spare: Int16s) -> None:
    page, column, width = head + cell // LANES * workspace.page_words, cell % LANES, workspace.head_width
    page_scales(workspace, head, cell // LANES)[column] = _store_levels(spare, values, width)
    for panel in range(0, width // 2, PANEL // 2):
        for step in range(PANEL // 2):
            as_pairs(page)[(panel + step) * LANES + column] = as_pairs(spare)[panel + step]


@kernel
def store_value(workspace: Workspace, head: Int16s, cell: int, values: Float32s) -> None:
    page, place, width = head + cell // LANES * workspace.page_words, cell % LANES, workspace.head_width
    page_scales(workspace, head, cell // LANES)[LANES + place] = unit = _unit(values, width)
    for panel in range(0, width, PANEL):
        for index in range(0, PANEL, LANES):
            step = page + (width + panel + index) * LANES + place // 2 * 2 * LANES
            store_alternate_words(step, place % 2, load(values + panel + index), splat(single(1) / unit))
