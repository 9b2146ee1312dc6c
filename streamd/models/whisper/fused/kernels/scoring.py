"""Reduces the decoder's last rows to what a `Prediction` holds."""

from streamd.models.whisper.fused.kernels.intrinsics import LOWEST, exp2, larger, largest, load, splat, store, total
from streamd.models.whisper.fused.kernels.language import kernel
from streamd.models.whisper.fused.kernels.layout import (
    ANSWER_HEAD,
    LANES,
    PANEL,
    PEAK,
    PROBABILITY,
    ROW_GAP,
    SCORED_ROWS,
    SOUND_PROBABILITY,
    TOKEN,
    UNALIGNED,
    Call,
    Decoder,
    Job,
    Worker,
)
from streamd.models.whisper.fused.kernels.logits import refine
from streamd.models.whisper.fused.kernels.products import product
from streamd.models.whisper.fused.kernels.quantising import quantise_row
from streamd.models.whisper.fused.kernels.records import Float32s
from streamd.models.whisper.fused.kernels.team import share

_PEAK_REACH = 2  # Attention is summed over this many cells on either side before its peak is found.


@kernel
def _job_of(call: Call, wanted: int) -> Job:
    index = 0
    while wanted >= call.jobs[index].first_wanted + call.jobs[index].wanted:
        index += 1
    return call.jobs[index]


@kernel
def _report_probabilities(decoder: Decoder, job: Job, logits: Float32s, best: int, answer: Float32s) -> None:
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
    for index in range(job.asked_count):
        answer[ANSWER_HEAD + decoder.watched_count + index] = logits[job.asked[index]] * share


@kernel
def _peak(worker: Worker, decoder: Decoder, job: Job, wanted: int) -> int:
    """The cell of the view that the alignment heads look at most."""
    space, cells, line = worker.space, job.audio.page_count * LANES, worker.scratch.line + LANES
    for cell in range(-LANES, cells + LANES, LANES):
        store(line + cell, splat(0))
    for head in range(space.heads):
        is_aligned = False
        for layer in range(decoder.depth):
            is_aligned |= decoder.alignment[layer * space.heads + head] != UNALIGNED
        if is_aligned:
            looks = space.looks + (wanted * space.heads + head) * space.most_cells
            for cell in range(0, cells, LANES):
                store(line + cell, load(line + cell) + load(looks + cell))
    # A folded cell counts for a whole run of positions, and would win every peak unless that is divided out.
    for cell in range(0, cells, LANES):
        store(line + cell, load(line + cell) * exp2(splat(0) - larger(load(job.audio.bias + cell), splat(0))))
    peak, height = 0, -1.0
    for cell in range(cells):
        around = 0.0
        for neighbour in range(cell - _PEAK_REACH, cell + _PEAK_REACH + 1):
            around += line[neighbour]
        if around > height:
            peak, height = cell, around
    return peak


@kernel
def predict(worker: Worker, decoder: Decoder) -> None:
    call, space, stride = worker.call, worker.space, decoder.sketch.panels * PANEL + ROW_GAP
    for first in range(0, call.wanted, SCORED_ROWS):
        count = min(SCORED_ROWS, call.wanted - first)
        for index in share(worker, count):
            job = _job_of(call, first + index)
            row = job.first_row + job.rows - job.wanted + first + index - job.first_wanted
            quantise_row(space, index, space.residual + row * (space.width + ROW_GAP), space.width, True)
        product(worker, decoder.sketch, count, False, space.logits, stride)
        for index in share(worker, count):
            job = _job_of(call, first + index)
            size = ANSWER_HEAD + decoder.watched_count + job.asked_count
            answer = job.answers + (first + index - job.first_wanted) * size
            logits = space.logits + index * stride
            _report_probabilities(decoder, job, logits, refine(space, decoder, job, index, logits), answer)
            answer[PEAK] = _peak(worker, decoder, job, first + index)
