"""Reduces the decoder's last rows to what a `Prediction` holds."""

from streamd.kernels.codegen.intrinsics import LOWEST, exp2, larger, largest, load, splat, store, total
from streamd.kernels.codegen.language import kernel
from streamd.kernels.layout import LANES, PANEL, ROW_GAP, Thread
from streamd.kernels.ops.phases import share
from streamd.kernels.ops.products import product
from streamd.kernels.ops.quantising import quantise_row
from streamd.kernels.records import Float32s
from streamd.models.whisper.fused.layout import (
    ANSWER_HEAD,
    LOGITS,
    LOOKS,
    PEAK,
    PROBABILITY,
    SCORED_ROWS,
    SOUND_PROBABILITY,
    TOKEN,
    UNALIGNED,
    Batch,
    Decoder,
    Member,
)
from streamd.models.whisper.fused.logits import refine

_PEAK_REACH = 2  # Attention is summed over this many cells on either side before its peak is found.


@kernel
def _member_of(batch: Batch, wanted: int) -> Member:
    index = 0
    while wanted >= batch.members[index].first_wanted + batch.members[index].wanted:
        index += 1
    return batch.members[index]


@kernel
def _report_probabilities(decoder: Decoder, member: Member, logits: Float32s, best: int, answer: Float32s) -> None:
    tokens = decoder.sketch.panels * PANEL
    highest, sums = splat(LOWEST), splat(0)
    for token in range(0, tokens, LANES):
        highest = larger(load(logits + token), highest)
    highest = splat(largest(highest))
    for token in range(0, tokens, LANES):
        power = exp2(load(logits + token) - highest)
        sums = sums + power
        store(logits + token, power)
    share, sound = 1 / total(sums), 0.0
    for index in range(decoder.sound_mark_count):
        sound += logits[decoder.sound_marks[index]]
    answer[TOKEN], answer[PROBABILITY], answer[SOUND_PROBABILITY] = best, logits[best] * share, sound * share
    for index in range(decoder.watched_count):
        answer[ANSWER_HEAD + index] = logits[decoder.watched[index]] * share
    for index in range(member.asked_count):
        answer[ANSWER_HEAD + decoder.watched_count + index] = logits[member.asked[index]] * share


@kernel
def _peak(thread: Thread, decoder: Decoder, member: Member, wanted: int) -> int:
    """The cell of the view that the alignment heads look at most."""
    workspace, cells, line = thread.workspace, member.audio.page_count * LANES, thread.scratch.line + LANES
    for cell in range(-LANES, cells + LANES, LANES):
        store(line + cell, splat(0))
    for head in range(workspace.heads):
        is_aligned = False
        for layer in range(decoder.depth):
            is_aligned |= decoder.alignment[layer * workspace.heads + head] != UNALIGNED
        if is_aligned:
            looks = workspace.buffers[LOOKS] + (wanted * workspace.heads + head) * workspace.most_cells
            for cell in range(0, cells, LANES):
                store(line + cell, load(line + cell) + load(looks + cell))
    # A folded cell counts for a whole run of positions, and would win every peak unless that is divided out.
    for cell in range(0, cells, LANES):
        store(line + cell, load(line + cell) * exp2(splat(0) - larger(load(member.audio_bias + cell), splat(0))))
    peak, height = 0, -1.0
    for cell in range(cells):
        around = 0.0
        for neighbour in range(cell - _PEAK_REACH, cell + _PEAK_REACH + 1):
            around += line[neighbour]
        if around > height:
            peak, height = cell, around
    return peak


@kernel
def predict(thread: Thread, batch: Batch, decoder: Decoder) -> None:
    workspace, stride = thread.workspace, decoder.sketch.panels * PANEL + ROW_GAP
    for first in range(0, batch.wanted, SCORED_ROWS):
        count = min(SCORED_ROWS, batch.wanted - first)
        for index in share(thread, count):
            member = _member_of(batch, first + index)
            row = member.first_row + member.rows - member.wanted + first + index - member.first_wanted
            quantise_row(
                workspace, index, workspace.residual + row * (workspace.width + ROW_GAP), workspace.width, True
            )
        product(thread, decoder.sketch, count, workspace.buffers[LOGITS], stride)
        for index in share(thread, count):
            member = _member_of(batch, first + index)
            size = ANSWER_HEAD + decoder.watched_count + member.asked_count
            answer = member.answers + (first + index - member.first_wanted) * size
            logits = workspace.buffers[LOGITS] + index * stride
            _report_probabilities(decoder, member, logits, refine(workspace, decoder, member, index, logits), answer)
            answer[PEAK] = _peak(thread, decoder, member, first + index)
