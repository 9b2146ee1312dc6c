"""Finds a change of language at a pause inside a long step, where no segment has ended to show it."""

from streamd.models.streaming.recovery import Trust
from streamd.models.whisper.decoding.language import Choice
from streamd.models.whisper.decoding.recogniser import Recogniser
from streamd.models.whisper.requests import Routine
from streamd.models.whisper.tuning import SECOND

_PAUSE_MS = 400
_TELLING = SECOND  # Less speech than this says too little of its language.


def follow_speakers(recogniser: Recogniser, closes: bool) -> Routine[bool]:
    """Settle the speech before each change, in its own language. Returns whether the window is left encoded."""
    window, recovery, language = recogniser.window, recogniser.recovery, recogniser.language
    if language.choice is Choice.GIVEN:
        return False
    encoded = False
    for pause in window.pauses(recovery.since, _PAUSE_MS):
        is_new = recovery.trust is Trust.DOUBTED
        before, after = len(window.voiced(recovery.since, pause)), len(window.voiced(pause, window.end))
        if after < _TELLING or (is_new and before < _TELLING):
            continue
        if not encoded:
            yield window.encode(deep=closes)
            encoded = True
        code = language.code
        if is_new:
            code = language.judge.first_guess(
                (yield from recogniser.probe(recovery.since, pause)).language_probabilities
            )
        if language.judge.doubts(code, (yield from recogniser.probe(pause)).language_probabilities):
            recogniser.restart(window.start, kept=len(recogniser.text.settled))
            yield from recogniser.hear_until(pause, keeps_rest=True)
            encoded = False
    return encoded
