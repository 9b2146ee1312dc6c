"""Tells speech from the coughs, laughter and music that get past the voice detector."""

from collections.abc import Sequence

from streamd.models.whisper.requests import Prediction
from streamd.models.words import TokenWord

_FAINTEST_SPEECH = 4  # voiced positions


def is_speech(words: Sequence[TokenWord], first: Prediction, no_speech_chance: float, voiced: int) -> bool:
    """Judge the first words after a pause.

    Whisper would rather write "[coughs]" than words for a cough. We forbid that token, but its chance
    in `first` is the best evidence there is: under 0.05 for speech, and mostly over 0.3 for other sounds.
    """
    # An invented word grows surer each time that it is repeated, so only its first time counts.
    confidences = list({word.letters: word.confidence for word in reversed(words) if word.letters}.values())
    if not confidences:
        return False
    confidence = sum(confidences) / len(confidences)
    if len(confidences) >= 3 and confidence >= 0.6 and voiced >= 25:
        return True  # speech over music opens with "[Music]" too
    if voiced < _FAINTEST_SPEECH and confidence < 0.5:
        return False
    if first.sound_chance >= 0.25 or (no_speech_chance >= 0.5 and confidence < 0.45):
        return False
    if confidence < min(0.25, 2 * first.sound_chance):
        return False
    return first.sound_chance < 0.08 or first.sound_chance + no_speech_chance < 0.35 or confidence >= 0.4
