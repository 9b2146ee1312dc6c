"""Fits a larger model's words to the first model's segments, and judges whether to believe them."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from streamd.audio import SAMPLE_RATE
from streamd.events import Final, Word
from streamd.models.contract import Piece
from streamd.text.languages import UNDETERMINED
from streamd.text.letters import letters_of

_LETTERS_PER_SECOND = 12  # A word that lies a second on the wrong side of a seam counts as this many wrong letters.
_TAIL_LETTERS, _FIRST_TAIL_LETTERS = 20, 30
_MISSED_COST = 0.6  # A letter that was missed costs less than unrelated letters do, which is about 0.8 each.
_SPARE_WORDS = 4
_MAX_GROWTH = 3
_LOOP_REPEATS = 3
_UNLIKE = 0.35  # Two texts that share less than this of their letters are not hearings of the same words.
_CONFIDENT = 0.6
_SURE_OF_LANGUAGE = 0.8
_FAR_SURER = 0.2


def seam(pieces: Sequence[Piece], first_text: str, until: int) -> int:
    """How many of `pieces` belong to the segment that the first model wrote as `first_text`, and ended at `until`.

    Two models time a word differently. So the texts decide together with the times, or a word at the seam would be
    lost or doubled whenever the segment on one side kept its first text. Only the ends of the texts are compared,
    because the larger model may have missed some of the segment, and the next one's words must not fill that hole.
    """
    wanted, written = letters_of(first_text)[-_FIRST_TAIL_LETTERS:], ""
    late_s = [((piece.start_sample + piece.end_sample) / 2 - until) / SAMPLE_RATE for piece in pieces]
    misplaced_s = sum(-each for each in late_s if each < 0)
    costs = [_mismatch(written, wanted) + _LETTERS_PER_SECOND * misplaced_s]
    for piece, each in zip(pieces, late_s, strict=True):
        written = (written + letters_of(piece.text))[-_TAIL_LETTERS:]
        misplaced_s += each
        costs.append(_mismatch(written, wanted) + _LETTERS_PER_SECOND * misplaced_s)
    return costs.index(min(costs))


def _mismatch(written: str, wanted: str) -> float:
    """The wrong letters where `written` is best laid against the end of `wanted`."""
    return min(Levenshtein.distance(written, wanted[at:]) + _MISSED_COST * at for at in range(len(wanted) + 1))


def is_credible(revised: Sequence[Word], first: Sequence[Word]) -> bool:
    """False for what looks like a loop, an invention, or the loss of speech that the first model heard."""
    new, old = ([letters_of(word.word) for word in words] for words in (revised, first))
    if not new or len(new) < (len(old) - _SPARE_WORDS) / 2:
        return False
    if len(new) > _MAX_GROWTH * len(old) + _SPARE_WORDS or _repeats(new) >= _repeats(old) + _LOOP_REPEATS:
        return False
    alike = Levenshtein.normalized_similarity("".join(new), "".join(old)) >= _UNLIKE
    return alike or fmean(word.confidence for word in revised) >= _CONFIDENT


def may_change_language(revised: Sequence[Word], language: str, first: Final) -> bool:
    """A model that has the wrong language translates, and fluently. So to overrule the first, it must be far surer."""
    if UNDETERMINED in (language, first.language) or not first.words:
        return True
    new, old = (fmean(word.confidence for word in words) for words in (revised, first.words))
    return new >= max(_SURE_OF_LANGUAGE, old + _FAR_SURER)


def _repeats(words: list[str]) -> int:
    """How many runs of two words have come before."""
    return sum(count - 1 for count in Counter(pairwise(words)).values())
