"""How long audio stays open to be encoded again, and words to be changed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pacing:
    """Not settings: a model's own tuning extends this."""

    # Freezing
    overlap_ms: int = 240  # Old audio that every update encodes again.
    freeze_after_ms: int = 3_000  # Audio that must follow a position before it is frozen for good.
    busy_freeze_after_ms: int = 1_500  # The least that `freeze_after_ms` falls to as steps grow longer.
    deep_every_ms: int = 1_880  # Audio between the updates that encode all that is not yet frozen.
    deep_at_least_every_ms: int = 3_800
    long_step_ms: int = 1_500  # A step this long is always deep.
    long_step_freeze_after_ms: int = 1_000  # Takes the place of `freeze_after_ms` in a long live step.
    file_freeze_after_ms: int = 2_000  # Takes its place in a long step that nobody waits for.
    young_ms: int = 0  # Nothing freezes until a window is this long.
    keep_ms: int = 3_000  # The least audio that a full window keeps when it restarts.

    # Settling
    hold_ms: int = 800  # Audio that must follow a sure word.
    hold_unsure_ms: int = 1_500  # Audio that must follow any other word.
    sure: float = 0.8
