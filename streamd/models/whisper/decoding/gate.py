"""Tells speech from the coughs, laughter and music that get past the voice detector."""

from collections.abc import Sequence
from typing import NamedTuple

from streamd.models.streaming.words import TokenWord
from streamd.models.whisper.decoding.counting import is_number
from streamd.models.whisper.requests import Prediction
from streamd.models.whisper.tuning import Tuning

# A phrase that is this long and this sure is speech, whatever else was heard.
_PHRASE_WORDS = 3
_PHRASE_CONFIDENCE = 0.6
_PHRASE_VOICED = 25

_FAINT_CONFIDENCE = 0.5  # What words need where the voice detector heard almost nothing.

_SURELY_SOUND = 0.25  # A description of a sound that is this likely rules the words out.
_HARDLY_SOUND = 0.08  # One that is less likely than this is no evidence.
_SOUND_ODDS = 2  # Otherwise the words must be this many times as likely, or reach `_SURELY_SOUND`.

# A model with no probability of no speech has only this evidence. For real words it is under 0.01.
_HINT_OF_SOUND = 0.04

# With this probability of no speech, the words need this confidence.
_LIKELY_NO_SPEECH = 0.5
_NO_SPEECH_CONFIDENCE = 0.45

# When the probabilities of a sound and of no speech add up to this, the words need this confidence.
_JOINT_DOUBT = 0.35
_JOINT_CONFIDENCE = 0.4

_SECOND_CONFIDENCE = 0.4  # The confidence that a word needs after it has once been doubted.
_SECOND_OPENING = 0.25  # The probability that its first token then needs.


class Evidence(NamedTuple):
    """What is known of the first words after a pause."""

    words: int  # How many different ones.
    confidence: float
    opening_probability: float  # Of the first token. Those after it are easy, once it has been invented.
    sound_probability: float
    voiced: int


def weigh(words: Sequence[TokenWord], first: Prediction, voiced: int) -> Evidence:
    """Whisper would rather write "[coughs]" than words for a cough.

    That token is forbidden, but its probability in `first` is the best evidence: under 0.05 for speech, and mostly
    over 0.3 for other sounds.
    """
    # An invented word grows surer each time that it is repeated, so only its first time counts.
    # Digits do repeat, and the first is unsure only because it could be written in several ways.
    firsts = {(word.letters, is_number(word) and word.start): word for word in reversed(words) if word.letters}
    confidences = [word.confidence for word in firsts.values()]
    confidence = sum(confidences) / max(len(confidences), 1)
    return Evidence(len(confidences), confidence, first.probability, first.sound_probability, voiced)


def is_speech(evidence: Evidence, no_speech_probability: float, tuning: Tuning) -> bool:
    words, confidence, opening, sound, voiced = evidence
    if not words:
        return False
    # Speech over music opens with "[Music]" too.
    if words >= _PHRASE_WORDS and confidence >= _PHRASE_CONFIDENCE and voiced >= _PHRASE_VOICED:
        return True
    doubts = (
        voiced < tuning.faintest_speech and min(confidence, opening) < _FAINT_CONFIDENCE,
        words < _PHRASE_WORDS and opening < tuning.least_opening,
        sound >= _SURELY_SOUND,
        not tuning.knows_no_speech
        and words < _PHRASE_WORDS
        and sound >= _HINT_OF_SOUND
        and opening < _FAINT_CONFIDENCE,
        no_speech_probability >= _LIKELY_NO_SPEECH and confidence < _NO_SPEECH_CONFIDENCE,
        confidence < min(_SURELY_SOUND, _SOUND_ODDS * sound),
        sound >= _HARDLY_SOUND and sound + no_speech_probability >= _JOINT_DOUBT and confidence < _JOINT_CONFIDENCE,
    )
    return not any(doubts)


def is_credible_again(words: Sequence[TokenWord]) -> bool:
    """Judge words that were doubted after other speech, and have now been heard alone."""
    return any(
        word.confidence >= _SECOND_CONFIDENCE and word.spoken[0].probability >= _SECOND_OPENING
        for word in words
        if word.letters
    )
