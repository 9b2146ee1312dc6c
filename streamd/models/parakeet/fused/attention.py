"""Relative attention, in which each score has a term for the distance from the query back to the key."""

from streamd.kernels.codegen.intrinsics import LOWEST, as_words, fma, load, load_sums, splat, store
from streamd.kernels.codegen.language import kernel
from streamd.kernels.codegen.plain import multiply_words
from streamd.kernels.layout import LANES, PANEL, ROW_GAP, STEP_BYTES, Matrix, Thread
from streamd.kernels.ops.attention import mix_tile, scale_scores, score_tile, weigh
from streamd.kernels.ops.kv_cache import head_state
from streamd.kernels.ops.phases import share
from streamd.kernels.ops.products import tile_rows
from streamd.models.parakeet.fused.layout import Conformer, ConformerBatch, ConformerMember


@kernel
def _score_distances(
    thread: Thread, keys: Matrix, query: int, rows: int, start: int, stop: int, ahead: int, pace: int
) -> None:
    """Fill a line of `spare` for each query, from the keys that begin at the strip `start` and end after `stop`."""
    workspace, scratch, width = thread.workspace, thread.scratch, keys.inputs
    queries, stride = workspace.queries + query * width, scratch.stride + 2 * PANEL
    for key in range(start, stop, PANEL):
        panel = keys.levels + 2 * key * width
        multiply_words(rows, queries, width, as_words(panel), width, scratch.sums, panel + ahead, pace)
        for row in range(rows):
            scale, out = (
                splat(workspace.query_scales[query + row]),
                scratch.spare + row * stride + (LANES + key - start),
            )
            for column in range(0, PANEL, LANES):
                sums = load_sums(scratch.sums + row * PANEL + column) * scale
                store(out + column, fma(sums, load(keys.scales + key + column), load(keys.biases + key + column)))


@kernel
def _attend_head(thread: Thread, encoder: Conformer, member: ConformerMember, layer: int, head: int) -> None:
    workspace, scratch, view, keys = thread.workspace, thread.scratch, member.seen, encoder.layers[layer].distances
    state, head_keys = head_state(workspace, view, layer, head), keys.panels * PANEL // workspace.heads
    out = workspace.mixed + member.first_row * (workspace.width + ROW_GAP) + head * workspace.head_width
    # The key of the distance from the first row back to the view's first cell. Each later row's is one earlier.
    origin, cells, end = head * head_keys + encoder.reach - member.first, member.first + member.rows, 0
    while end < member.rows:
        first, end = end, end + tile_rows(member.rows - end)
        query, start = head * workspace.most_rows + member.first_row + first, (origin + member.sees - end + 1) & -LANES
        ahead = 2 * thread.count * head_keys * keys.inputs
        pace = STEP_BYTES if first == 0 else 0
        _score_distances(thread, keys, query, end - first, start, origin + cells - first, ahead, pace)
        score_tile(thread, view, state, query, first, end)
        for row in range(first, end):
            bias = scratch.spare + (row - first) * (scratch.stride + 2 * PANEL) + (LANES + origin - row - start)
            for cell in range(member.sees):
                bias[cell] = LOWEST
            store(bias + cells, splat(LOWEST))
            weigh(thread, view, state, first, end, row, scale_scores(thread, view, state, query, first, row, bias))
        mix_tile(thread, view, state, first, end, out)


@kernel
def attend(thread: Thread, batch: ConformerBatch, encoder: Conformer, layer: int) -> None:
    heads = thread.workspace.heads
    for item in share(thread, batch.member_count * heads):
        _attend_head(thread, encoder, batch.members[item // heads], layer, item % heads)
