"""Makes exact the few logits that matter.

The matrix that gives the logits is over half of a small decoder, and reading it is most of what a call waits for.
So all the tokens get a rough logit from a 2-bit sketch of it, and only the likely ones are computed again in 8 bits.
"""

from streamd.kernels.codegen.intrinsics import (
    LOWEST,
    fma,
    larger,
    largest,
    load,
    load_bytes,
    prefetch_bytes,
    single,
    splat,
    total,
)
from streamd.kernels.codegen.language import Scalar, kernel
from streamd.kernels.layout import LANES, PANEL, STEP_BYTES, Workspace
from streamd.kernels.ops.quantising import level_stride
from streamd.kernels.records import Float32s
from streamd.models.whisper.fused.layout import Decoder, Member

# A token is computed again if its rough logit is within these margins, in standard errors of the sketch.
_RIVAL_ERRORS = 6  # Of the best text token, which it might then beat.
_LIKELY_ERRORS = 4  # Of being likely, which is to be within the next number of bits of the likeliest token.
_LIKELY_BITS = 9


@kernel
def _exact_logit(workspace: Workspace, decoder: Decoder, row: int, token: int) -> Scalar:
    levels, weights = (
        workspace.levels + row * level_stride(workspace.width),
        decoder.token_levels + token * workspace.width,
    )
    even = odd = splat(0)
    for index in range(0, workspace.width, 2 * LANES):
        even = fma(load_bytes(levels + index), load_bytes(weights + index), even)
        odd = fma(load_bytes(levels + index + LANES), load_bytes(weights + index + LANES), odd)
    return total(even + odd) * workspace.scales[row] * decoder.token_scales[token] + decoder.token_biases[token]


@kernel
def _threshold(decoder: Decoder, logits: Float32s) -> Scalar:
    highest = highest_text = splat(LOWEST)
    for token in range(0, decoder.sketch.panels * PANEL, LANES):
        highest = larger(load(logits + token), highest)
        highest_text = larger(load(logits + token) + load(decoder.barred + token), highest_text)
    error = decoder.sketch_error[0]
    return min(largest(highest) - _LIKELY_BITS - _LIKELY_ERRORS * error, largest(highest_text) - _RIVAL_ERRORS * error)


@kernel
def refine(workspace: Workspace, decoder: Decoder, member: Member, row: int, logits: Float32s) -> int:
    """Correct the likely, the watched and the asked tokens' logits, and return the best text token."""
    threshold, tokens = _threshold(decoder, logits), decoder.sketch.panels * PANEL
    best, best_logit = 0, single(LOWEST / 2)
    for first in range(0, tokens, PANEL):
        highest = splat(LOWEST)
        for token in range(first, first + PANEL, LANES):
            highest = larger(load(logits + token), highest)
        if largest(highest) < threshold:
            continue
        for token in range(first, first + PANEL):
            if logits[token] >= threshold:
                for line in range(0, workspace.width, STEP_BYTES):
                    prefetch_bytes(decoder.token_levels + token * workspace.width + line)
        for token in range(first, first + PANEL):
            if logits[token] >= threshold:
                logits[token] = _exact_logit(workspace, decoder, row, token)
                if logits[token] + decoder.barred[token] > best_logit:
                    best, best_logit = token, single(logits[token])
    for index in range(decoder.watched_count):
        logits[decoder.watched[index]] = _exact_logit(workspace, decoder, row, decoder.watched[index])
    for index in range(member.asked_count):
        logits[member.asked[index]] = _exact_logit(workspace, decoder, row, member.asked[index])
    return best
