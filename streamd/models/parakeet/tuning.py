"""The numbers behind Parakeet's streaming."""

from dataclasses import dataclass

from streamd.models.streaming.pacing import Pacing


@dataclass(frozen=True)
class ParakeetTuning(Pacing):
    """Not settings: `tune.py` measures them."""

    # The encoder
    overlap_ms: int = 800
    freeze_after_ms: int = 1_280
    busy_freeze_after_ms: int = 1_280
    deep_every_ms: int = 2_240
    deep_at_least_every_ms: int = 2_560
    long_step_ms: int = 1_040
    long_step_freeze_after_ms: int = 1_280
    file_freeze_after_ms: int = 1_280
    young_ms: int = 6_000
    context_ms: int = 15_000  # The audio before an update's first frame that it attends to.
    statistics_ms: int = 30_000  # Features are normalised over this much audio.
    forget_pause_ms: int = 1_000  # After a pause this long, the earlier audio is no context.
    closing_silence_ms: int = 560  # Speech that is cut off gets a pause after it, or the model goes on by itself.
    dither: float = 3e-4  # The level of noise that is added, as the model has seldom heard digital silence.

    # A segment's end
    carried_words: int = 5  # Of an unfinished sentence, the predictor takes these into the next segment.
    sure_stop: float = 0.5  # A full stop that is less likely is left out.

    # Words where the voice stops
    voice_within_ms: int = 400  # A word needs the voice detector's support within this time of its start...
    least_voice_ms: int = 240  # ...for this long.
    fading_sure: float = 0.35  # With less, each of its tokens must be this likely...
    unvoiced_sure: float = 0.75  # ...and with none, this likely.

    # Settling
    hold_unsure_ms: int = 1_200
    sure: float = 0.6

    # The search
    patience_ms: int = 320  # This long after a token, a new word is favoured over the blank...
    nudge: float = 1.5  # ...by this many nats.
    edge_ms: int = 480  # A partial stops before a doubtful word that is this near the end of the audio.

    # The speech after a word's last token that is still its own
    token_ms: int = 240
    figure_ms: int = 400
    amount_ms: int = 1_040

    # How much speech with no token is heard again
    hole_ms: int = 880  # Before a word.
    first_hole_ms: int = 480  # Before the first word of a segment.
    open_hole_ms: int = 1_200  # Before any word has followed it.
    last_hole_ms: int = 560  # At the end of a segment.
    only_hole_ms: int = 240  # In a segment that has no word.
    lead_ms: int = 320  # A second hearing begins this long before the speech...
    trim_ms: int = 160  # ...and ends this long after it.
    mask_ms: int = 1_280  # This much masked audio follows, or else a short phrase gets no words.
    stray_sure: float = 0.9  # What a stream's first word needs, if only a second hearing finds it.
    longest_try_ms: int = 4_000  # Of a hole that is still growing, only this much is heard yet again.
