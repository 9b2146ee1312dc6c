"""Whisper loses count when much the same is said again, as in a card number. Heard alone, each group is right."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from streamd.models.streaming.recovery import Loss
from streamd.models.streaming.window import Window
from streamd.models.streaming.words import TokenWord

_SAME_PLACE = 1
_RUN_WORDS = 3
_GROUP_PAUSE_MS = 250
_DIGIT_NAMES = frozenset({"zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"})


def is_number(word: TokenWord) -> bool:
    return word.letters.isnumeric() or word.letters in _DIGIT_NAMES


def _repeats_a_digit(words: Sequence[TokenWord]) -> bool:
    runs = groupby(word.letters for word in words if is_number(word))
    return any(len(list(run)) >= _RUN_WORDS for _, run in runs)


def next_group(words: Sequence[TokenWord], window: Window) -> Loss | None:
    """The rest of a number after its first short pause, if the same digit comes again and again in it."""
    if not _repeats_a_digit(words):
        return None
    for pause in window.pauses(words[0].last_peak, _GROUP_PAUSE_MS):
        count = sum(word.start < pause for word in words)
        if 0 < count < len(words) and is_number(words[count - 1]) and is_number(words[count]):
            return Loss(count, pause, None)
    return None


def may_miscount(last: TokenWord | None, words: Sequence[TokenWord]) -> bool:
    """Whether the words after a pause go on with a number, repeat a digit, or have a word twice for the same audio."""
    spoken = [word for word in (last, *words) if word and word.letters]
    if last and len(spoken) > 1 and is_number(last) and is_number(spoken[1]):
        return True
    if _repeats_a_digit(spoken):
        return True
    return any(
        word.letters == following.letters and following.start - word.start <= _SAME_PLACE
        for word, following in pairwise(spoken)
    )
