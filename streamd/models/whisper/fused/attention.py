"""Whisper's attention, in which the alignment heads also note where each token looks."""

from streamd.kernels.codegen.intrinsics import exp2, fma, load, splat, store, total
from streamd.kernels.codegen.language import kernel
from streamd.kernels.layout import LANES, ROW_GAP, KvView, Thread
from streamd.kernels.ops.attention import mix_tile, scale_scores, score_tile, weigh
from streamd.kernels.ops.kv_cache import head_state
from streamd.kernels.ops.phases import share
from streamd.kernels.ops.products import tile_rows
from streamd.kernels.records import Float32s, Int64s
from streamd.models.whisper.fused.layout import FIRST_ALIGNED, LOOKS, UNALIGNED, Batch, Member


@kernel
def _add_looks(line: Float32s, cells: int, highest: float, looks: Float32s, role: int) -> None:
    """Add an alignment head's softmax to what the same head of the earlier layers saw."""
    sums = splat(0)
    for cell in range(0, cells, LANES):
        sums = sums + exp2(load(line + cell) - splat(highest))
    share = splat(1 / total(sums))
    for cell in range(0, cells, LANES):
        earlier = splat(0) if role == FIRST_ALIGNED else load(looks + cell)
        store(looks + cell, fma(exp2(load(line + cell) - splat(highest)), share, earlier))


@kernel
def _attend_head(
    thread: Thread, member: Member, view: KvView, bias: Float32s, layer: int, head: int, role: int
) -> None:
    workspace, first_wanted, end = thread.workspace, member.rows - member.wanted, 0
    state = head_state(workspace, view, layer, head)
    out = workspace.mixed + member.first_row * (workspace.width + ROW_GAP) + head * workspace.head_width
    while end < member.rows:
        first, end = end, end + tile_rows(member.rows - end)
        query = head * workspace.most_rows + member.first_row + first
        score_tile(thread, view, state, query, first, end)
        for row in range(first, end):
            highest = scale_scores(thread, view, state, query, first, row, bias)
            if role != UNALIGNED and row >= first_wanted:
                place = (member.first_wanted + row - first_wanted) * workspace.heads + head
                looks = workspace.buffers[LOOKS] + place * workspace.most_cells
                _add_looks(thread.scratch.line, view.page_count * LANES, highest, looks, role)
            weigh(thread, view, state, first, end, row, highest)
        mix_tile(thread, view, state, first, end, out)


@kernel
def attend_to_own(thread: Thread, batch: Batch, layer: int) -> None:
    heads = thread.workspace.heads
    for item in share(thread, batch.member_count * heads):
        member = batch.members[item // heads]
        _attend_head(thread, member, member.own, member.own_bias, layer, item % heads, UNALIGNED)


@kernel
def attend_to_audio(thread: Thread, batch: Batch, layer: int, alignment: Int64s) -> None:
    heads = thread.workspace.heads
    for item in share(thread, batch.member_count * heads):
        member, head = batch.members[item // heads], item % heads
        _attend_head(thread, member, member.audio, member.audio_bias, layer, head, alignment[layer * heads + head])
