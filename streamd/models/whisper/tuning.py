"""The numbers behind Whisper's streaming. Lengths are in encoder positions, 50 to the second."""

from dataclasses import dataclass

from streamd.audio.mel import HOP_SAMPLES

POSITION_SAMPLES = 2 * HOP_SAMPLES


@dataclass(frozen=True)
class Tuning:
    """Not settings: these are fields so that tests can turn folding and freezing off."""

    # The encoder
    fold_run: int = 16  # padding positions that one folded cell stands for; 0 keeps them all
    silence: int = 16  # real padding kept after the audio
    quick_silence: int = 8  # and by an update that is not deep
    overlap: int = 12  # old positions that every update encodes again
    freeze_after: int = 150  # audio that must follow a position before it is frozen for good
    busy_freeze_after: int = 75  # the least that this falls to under load
    deep_every: int = 94  # audio between the updates that encode all that is not yet frozen
    deep_at_least_every: int = 190

    # The window
    window: int = 700  # past this it restarts at a settled word
    longest: int = 896  # what it can hold: a long step on top of what a restart keeps
    keep: int = 150  # the least audio that such a restart keeps
    long_pause: int = 75  # a pause that starts a new window
    context_tokens: int = 32  # text from before the window that the decoder reads
    refeed_tokens: int = 2  # settled tokens whose cached keys an update computes again

    # Settling
    edge: int = 2  # a token that attends this near to the end of the audio is a guess
    near_edge: int = 8  # and after one this near, the next is not worth a call
    shortest: int = 150  # nothing settles in a shorter window, where Whisper errs most
    hold: int = 40  # audio that must follow a sure word
    hold_unsure: int = 75  # and any word
    sure: float = 0.8
