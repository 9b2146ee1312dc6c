"""The numbers behind Whisper's streaming. Lengths are in encoder positions, 50 to the second."""

from dataclasses import dataclass, replace

from streamd.audio.mel import HOP_SAMPLES

POSITION_SAMPLES = 2 * HOP_SAMPLES
SECOND = 50


@dataclass(frozen=True)
class Tuning:
    """Not settings: each model has its own, which `tune_whisper.py` measures. The defaults suit `base`."""

    # The encoder
    fold_run: int = 16  # Padding positions that one folded cell stands for. With 0, all are kept.
    silence: int = 16  # Real padding kept after the audio by a deep update.
    quick_silence: int = 8  # Real padding kept by any other update.
    overlap: int = 12  # Old positions that every update encodes again.
    freeze_after: int = 150  # Audio that must follow a position before it is frozen for good.
    busy_freeze_after: int = 75  # The least that `freeze_after` falls to as steps grow longer.
    deep_every: int = 94  # Audio between the updates that encode all that is not yet frozen.
    deep_at_least_every: int = 190
    long_step: int = 75  # A step this long is always deep.
    long_step_freeze_after: int = 50  # Takes the place of `freeze_after` in a long live step.
    file_freeze_after: int = 100  # Takes its place in a long step that nobody waits for.

    # The window
    window: int = 700  # Past this it restarts at a settled word.
    longest: int = 896  # What it can hold: a long step on top of what a restart keeps.
    keep: int = 150  # The least audio that such a restart keeps.
    long_pause: int = 75  # A pause that starts a new window.
    context_tokens: int = 32  # Text from before the window that the decoder reads.
    refeed_tokens: int = 2  # Settled tokens whose cached keys an update computes again.

    # Settling
    edge: int = 2  # A token that attends this near to the end of the audio is a guess.
    near_edge: int = 8  # After a token this near, the next is not worth a call.
    shortest: int = 150  # Nothing settles in a shorter window, where Whisper errs most.
    hold: int = 40  # Audio that must follow a sure word.
    hold_unsure: int = 75  # Audio that must follow any other word.
    sure: float = 0.8
    sure_stop: float = 0.75  # The evidence that a full stop needs at the end of a segment.

    # The gate
    faintest_speech: int = 4  # Words for fewer voiced positions than this must be sure.
    least_opening: float = 0.0  # The probability that the first token of one or two words alone must have.
    knows_no_speech: bool = (
        True  # Whether its probability of no speech is worth reporting without the voice detector's.
    )


MEASURED = {
    "tiny": Tuning(fold_run=4, least_opening=0.2),  # With a coarser fold it drops words from short phrases.
    "base": Tuning(),
    "small": Tuning(fold_run=8, least_opening=0.2),
    # It loops if the padding is folded as far, and its probability of no speech is always near zero.
    "turbo": Tuning(fold_run=8, faintest_speech=8, least_opening=0.15, knows_no_speech=False),
}
"""For OpenAI's own weights."""

CAUTIOUS = replace(MEASURED["turbo"], fold_run=4, silence=32, long_step_freeze_after=100, file_freeze_after=150)
"""For any other checkpoint, fine-tunes too. It stays nearer to the full window than those of any measured model."""
