"""How strongly embeddings speak for one voice, and what the order of phrases adds. The constants belong to CAM++.

An embedding is a voice plus noise, and the shorter the speech, the more of it is noise. So a cosine is first raised by
as much as that noise is expected to lower it, which gives a likeness near 1 for one voice however little was heard. Its
distance from a threshold then counts as evidence, and counts for less where there was much noise.
"""

import numpy as np

from streamd.audio import Floats

_HALF_NOISE_S = 1.4  # The embedding of this much speech is half voice and half noise.
_NOISE_DIMENSIONS = 80  # The noise is spread over about this many.
_SPREAD = 0.12  # Likeness varies by this much even without noise.
_GAP = 0.55  # One voice's likeness to itself exceeds that to another by about this much.
_SHORTEST_S = 0.02
_REACH = 4  # A phrase's neighbours count up to this far away.


def evidence(cosines: Floats, seconds: Floats, other_seconds: Floats, threshold: float) -> Floats:
    """The log odds that two stretches of speech have one voice."""
    noise = (1 + _HALF_NOISE_S / np.maximum(seconds, _SHORTEST_S)) * (
        1 + _HALF_NOISE_S / np.maximum(other_seconds, _SHORTEST_S)
    )
    variance = _SPREAD**2 + (noise - 1) / _NOISE_DIMENSIONS
    return np.asarray((cosines * np.sqrt(noise) - threshold) * _GAP / variance, np.float32)


def posteriors(log_odds: Floats, changes: Floats) -> Floats:
    """The probability of each voice for each phrase, as [phrases, voices], given the chance of a change before each.

    This is the forward-backward algorithm of a hidden Markov model, with all its messages passed at once.
    """
    own = _normalised(np.exp(log_odds - log_odds.max(axis=1, keepdims=True)))
    if (others := own.shape[1] - 1) == 0:
        return own
    # However many voices there are, a change to any one of them is never likelier than no change.
    moves = np.minimum(changes[1:, None] / (1 - changes[1:, None]) / min(others, 2), 1)
    before, after = np.ones_like(own), np.ones_like(own)
    for _ in range(_REACH):
        before[1:] = moves + (1 - moves) * _normalised(own * before)[:-1]
        after[:-1] = moves + (1 - moves) * _normalised(own * after)[1:]
    return _normalised(own * before * after)


def _normalised(weights: Floats) -> Floats:
    shares: Floats = weights / weights.sum(axis=1, keepdims=True)
    return shares
