"""The numbers behind Whisper's streaming. Lengths with no unit are in positions, 50 to the second."""

from dataclasses import dataclass, replace

from streamd.audio.mel import HOP_SAMPLES
from streamd.models.streaming.pacing import Pacing

POSITION_SAMPLES = 2 * HOP_SAMPLES
SECOND = 50


@dataclass(frozen=True)
class Tuning(Pacing):
    """Not settings: each model has its own, which `tune.py` measures. The defaults suit `base`."""

    # The encoder
    fold_run: int = 16  # Padding positions that one folded cell stands for. With 0, all are kept.
    silence: int = 16  # Real padding kept after the audio by a deep update.
    quick_silence: int = 8  # Real padding kept by any other update.

    # The window
    window: int = 700  # Past this it restarts at a settled word.
    longest: int = 896  # What it can hold: a long step on top of what a restart keeps.
    long_pause: int = 75  # A pause that starts a new window.
    context_tokens: int = 32  # Text from before the window that the decoder reads.
    refeed_tokens: int = 2  # Settled tokens whose cached keys an update computes again.

    # Settling
    edge: int = 2  # A token that attends this near to the end of the audio is a guess.
    near_edge: int = 8  # After a token this near, the next is not worth a call.
    shortest: int = 150  # Nothing settles in a shorter window, where Whisper errs most.
    sure_stop: float = 0.75  # The evidence that a full stop needs at the end of a segment.

    # The gate
    faintest_speech: int = 4  # Words for fewer voiced positions than this must be sure.
    least_opening: float = 0.0  # The probability that the first token of one or two words alone must have.
    knows_no_speech: bool = True  # Whether its probability of no speech is worth reporting by itself.


MEASURED = {
    "tiny": Tuning(fold_run=4, least_opening=0.2),  # With a coarser fold it drops words from short phrases.
    "base": Tuning(),
    # It needs less of the audio after a word than the smaller ones do.
    "small": Tuning(
        fold_run=8,
        least_opening=0.2,
        freeze_after_ms=1_600,
        deep_every_ms=2_500,
        overlap_ms=160,
        quick_silence=4,
        silence=12,
    ),
    # It loops if the padding is folded as far, and its probability of no speech is always near zero.
    "turbo": Tuning(fold_run=8, faintest_speech=16, least_opening=0.25, knows_no_speech=False),
}
"""For OpenAI's own weights."""

CAUTIOUS = replace(
    MEASURED["turbo"], fold_run=4, silence=32, long_step_freeze_after_ms=2_000, file_freeze_after_ms=3_000
)
"""For any other checkpoint, fine-tunes too. It stays nearer to the full window than those of any measured model."""
