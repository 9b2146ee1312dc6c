"""Where words lie in the audio, and so where a window may be cut."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from streamd.models.contract import Piece
from streamd.models.streaming.window import Window
from streamd.models.streaming.words import TokenWord
from streamd.text.sentences import CLAUSE_MARKS, SENTENCE_MARKS

WORD_TAIL_MS = 500  # A word seldom lasts longer than this after its last token's peak.
_SHORTEST_WORD_MS = 40
_ECHO_CONFIDENCE = 0.6
_DIGIT_ECHO_CONFIDENCE = 0.75  # After a run of one digit, a model half expects another.

_CUT_CHOICE_MS = 4_000  # A restart may keep this much more than the least, to get a better cut.
_CUT_REACH_MS = 240  # A cut lies at most this far before the next word.
_CUT_MARGIN_MS = 40  # It lies at least this far after the last word's peak, and at most this far into the next.
# A cut's merit is counted as a length of pause.
_MOST_PAUSE_MERIT_MS = 400
_SENTENCE_MERIT_MS = 400
_CLAUSE_MERIT_MS = 160
_SHORTFALL_COST = 0.5  # For each position that it keeps too little.
_KEEPING_COST = 0.03  # For each position that must be encoded again.


def word_end(word: TokenWord, following: TokenWord | None, window: Window) -> int:
    """The latest that `word` can end."""
    return min(following.start if following else window.end, word.last_peak + window.span(WORD_TAIL_MS))


def _is_echo(word: TokenWord, previous: TokenWord) -> bool:
    """Whether a word with the letters of the last is that one once more, half-heartedly and for the same audio."""
    least = _DIGIT_ECHO_CONFIDENCE if word.letters.isdigit() else _ECHO_CONFIDENCE
    return abs(previous.start - word.start) <= 1 and word.confidence < least


def _is_written(mark: TokenWord) -> bool:
    """A mark that comes after its word has gone out is dropped, but a symbol such as "%" was spoken."""
    has_symbol = any(character in "%‰" or unicodedata.category(character)[0] == "S" for character in mark.text)
    return bool(has_symbol or (mark.text.startswith(" ") and mark.text.strip(" .…")))


def pieces(
    words: Sequence[TokenWord], window: Window, floor: int, last: TokenWord | None, added_samples: int = 0
) -> list[Piece | None]:
    """Each word after `last` with its times, from `floor` on; None for an echo, or punctuation whose word is out."""
    timed: list[Piece | None] = []
    end, size, newest = floor, window.position_samples, window.end
    tail, shortest = window.span(WORD_TAIL_MS), window.span(_SHORTEST_WORD_MS)
    for previous, word, following in zip([last, *words], words, [*words[1:], None], strict=False):
        is_echo = previous is not None and previous.letters == word.letters and _is_echo(word, previous)
        if is_echo or not (word.letters or _is_written(word)):
            timed.append(None)
            continue
        start, limit = min(max(end, word.start), newest), following.start if following else newest
        end = max(min(start + shortest, newest), window.voice_end(start, min(limit, word.last_peak + tail)))
        timed.append(Piece(word.text, start * size - added_samples, end * size - added_samples, word.confidence))
    return timed


def _mark_merit_ms(word: TokenWord) -> int:
    if word.text.endswith(SENTENCE_MARKS):
        return _SENTENCE_MERIT_MS
    return _CLAUSE_MERIT_MS if word.text.endswith(CLAUSE_MARKS) else 0


def best_cut(
    settled: Sequence[TokenWord], after: Sequence[TokenWord], window: Window, earliest: int, most_kept: int
) -> tuple[int, int] | None:
    """Where to restart a window, and how many settled tokens lie after that. Pauses and sentence ends are best."""
    span = window.span
    latest, margin = window.end - span(window.pacing.keep_ms), span(_CUT_MARGIN_MS)
    earliest = max(earliest, latest - span(_CUT_CHOICE_MS), window.start)
    kept = sum(len(word.tokens) for word in settled)
    choices = []
    for word, following in pairwise([*settled, *after[:1]]):
        kept -= len(word.tokens)
        peak, start = word.last_peak, following.start
        if start > earliest and kept <= most_kept:
            pause = max(0, start - peak) - window.count_voiced(peak, start)
            cost = _SHORTFALL_COST * max(0, start - latest) + _KEEPING_COST * (window.end - start)
            merit = min(pause, span(_MOST_PAUSE_MERIT_MS)) + span(_mark_merit_ms(word)) - cost
            first, last = max(peak + margin, start - span(_CUT_REACH_MS)), max(peak + 1, start) + margin
            choices.append((merit, first, last, kept))
    if not choices:
        return None
    _, first, last, kept = max(choices)
    return window.quietest(first, last), kept
