"""Whisper ends whatever audio it is given with a mark. This keeps only the marks that the speech itself calls for."""

import numpy as np

from streamd.models.streaming.timing import WORD_TAIL_MS
from streamd.models.streaming.words import TokenWord, is_spoken
from streamd.models.whisper.decoding.search import Search
from streamd.models.whisper.requests import Decode, Routine
from streamd.text.scripts import ELLIPSES, FULL_STOPS

_PAUSE = 15
_STOP_WHEN_CUT_OFF = 0.45  # With no pause before it, a segment's end was asked for, and is likely a sentence's too.


def drop_false_ending(search: Search) -> Routine[None]:
    """Take an ellipsis, or a full stop that only the end of the audio caused, from the end of a closed search.

    The evidence for a stop is the sum of its probabilities with and without the silence after the last word.
    """
    found, window = search.found, search.window
    if len(found) < 2 or is_spoken(found[-1].piece) or not search.in_order:
        return
    mark = TokenWord(found[-1:]).text.strip()
    if not mark.endswith(ELLIPSES):
        if mark not in FULL_STOPS:
            return
        probability = search.predictions[-1].probability
        was_cut_off = len(window.voiced(window.end - _PAUSE, window.end)) > 0
        needed = _STOP_WHEN_CUT_OFF if was_cut_off else search.tuning.sure_stop
        if probability >= needed:
            return
        voiced = window.voiced(found[-2].peak, found[-2].peak + window.span(WORD_TAIL_MS))
        audio = window.view(until=int(voiced[-1]) if len(voiced) else found[-2].peak + 1)
        cached, asked = len(search.forced) + len(found) - 2, np.array([found[-1].id], np.int64)
        (unaided,) = yield Decode([found[-2].id], cached, 1, audio, keep=False, asked=asked)
        if probability + unaided.asked_probabilities[0] >= needed:
            return
    del found[-1], search.predictions[-1]
