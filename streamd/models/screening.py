"""Lets a model with few languages hear any speaker, by having another watch for the languages that it lacks.

The other model listens only where the words are doubtful, and now and then besides. Positions are samples.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from queue import SimpleQueue
from statistics import fmean
from typing import Any

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.models.contract import MAX_DECLINED_SAMPLES, Chunk, Guidance, Model, Piece, Update, language_code

Positions = np.ndarray[tuple[int], np.dtype[np.intp]]

_SPEECH = 0.5  # The probability at which a sample counts as speech.

# These are amounts of speech.
_TOO_LITTLE = SAMPLE_RATE // 4  # This says nothing of its language.
_SOONEST = SAMPLE_RATE
_STRETCH = 2 * SAMPLE_RATE  # Words are judged over this much.
_ENOUGH = 3 * SAMPLE_RATE
_ROUTINE_EVERY = 20 * SAMPLE_RATE  # A language can come out as sure words of a neighbouring one.

_LONGEST_CHECK = 6 * SAMPLE_RATE
_LEAD = SAMPLE_RATE // 4  # A check begins at most this long before its speech.

_SURE_WORD = 0.85
_SURE_WORDS = 0.75  # A mean confidence.
_LEAST_WORDS_PER_S = 1.0

# These are the probabilities, all together, of the languages that the model has or lacks.
_SURELY_KNOWN = 0.85  # Anything less waits for more speech.
_LACKED = 0.55
_SURELY_LACKED = 0.9  # Short speech needs this, and so do sure words.


def _nothing() -> Floats:
    return np.zeros(0, np.float32)


@dataclass
class Screening:
    """One stream's state."""

    own: Any
    is_needed: bool  # It is not for a stream that names its language.
    start: int = 0  # The speech before this is in one of the model's languages, or has been taken for it.
    samples: Floats = field(default_factory=_nothing)  # From there on.
    speech: Floats = field(default_factory=_nothing)
    held: list[Piece] = field(default_factory=list)  # They have settled after `start`.
    asked_about: int = 0  # How much speech the last check had, if it was not conclusive.
    unchecked: int = _ROUTINE_EVERY  # The speech that has passed since the last check.
    has_words: bool = False  # Whether any of the open segment's have been cleared.
    is_known: bool = False  # Whether any check has passed.

    @property
    def end(self) -> int:
        return self.start + len(self.samples)

    def voiced(self) -> Positions:
        return self.start + np.flatnonzero(self.speech >= _SPEECH)

    def clear(self, until: int) -> None:
        count = min(max(until - self.start, 0), len(self.samples))
        self.unchecked += int((self.speech[:count] >= _SPEECH).sum())
        self.start, self.samples, self.speech = self.start + count, self.samples[count:], self.speech[count:]
        self.asked_about = 0 if count else self.asked_about


class Screened(Model[Screening]):
    """It declines speech in a language that `model` lacks. `judge` must have a slot in `spare` for each worker."""

    def __init__(self, model: Model[Any], judge: Model[Any], spare: Iterable[int]) -> None:
        self._model, self._judge = model, judge
        self._spare: SimpleQueue[int] = SimpleQueue()
        for slot in spare:
            self._spare.put(slot)
        self.name, self.languages, self.threading = model.name, model.languages, model.threading
        self.slot_bytes, self.max_batch = model.slot_bytes, model.max_batch

    def check(self, guidance: Guidance) -> None:
        self._model.check(guidance)

    def claim_memory(self) -> None:
        self._model.claim_memory()

    def open(self, slot: int, guidance: Guidance) -> Screening:
        own = self._model.open(slot, replace(guidance, is_screened=True))
        return Screening(own, language_code(guidance.language) == "auto")

    def retune(self, state: Screening, guidance: Guidance) -> None:
        self._model.retune(state.own, replace(guidance, is_screened=True))

    def move(self, state: Screening, slot: int) -> None:
        self._model.move(state.own, slot)

    def step(self, batch: Sequence[tuple[Screening, Chunk]], threads: int = 1) -> list[Update]:
        updates = self._model.step([(state.own, chunk) for state, chunk in batch], threads)
        return [
            self._screen(state, chunk, update, threads) if state.is_needed else update
            for (state, chunk), update in zip(batch, updates, strict=True)
        ]

    def _screen(self, state: Screening, chunk: Chunk, update: Update, threads: int) -> Update:
        """Settled words are held back until the speech under them is cleared."""
        state.clear(state.end - MAX_DECLINED_SAMPLES)
        state.samples, state.speech = np.append(state.samples, chunk.samples), np.append(state.speech, chunk.speech)
        settled, is_lacked, is_doubtful = [*state.held, *update.settled], False, False
        while len(voiced := state.voiced()) >= (_TOO_LITTLE if chunk.closes else _SOONEST):
            ahead = [word for word in settled if word.start_sample >= state.start]
            is_doubtful = _is_doubtful([*ahead, *update.tentative], voiced[:_STRETCH])
            is_unsuspected = not is_doubtful and state.unchecked < _ROUTINE_EVERY
            # The speech in doubt begins after any sure words, though one alone may be part of it.
            leading = ahead[: 1 if state.has_words else 2]
            is_plain = len(leading) > (not state.has_words) and _are_plain(leading, voiced)
            if ahead and (is_unsuspected or (is_doubtful and is_plain)):
                state.clear(max(ahead[0].end_sample, state.start + 1))
                state.has_words = True
            elif is_unsuspected:
                break
            elif (verdict := self._lacks(state, threads, is_doubtful=is_doubtful, closes=chunk.closes)) is not False:
                is_lacked = bool(verdict)
                break
        if chunk.closes and not is_lacked:
            state.clear(state.end)
            state.has_words = False
        count = sum(word.start_sample < state.start for word in settled) if state.start < state.end else len(settled)
        state.held = settled[count:]
        if is_lacked:
            return Update(settled[:count], [], update.language, declined_from=state.start)
        is_hidden = is_doubtful and not state.is_known and state.asked_about > 0
        return Update(settled[:count], [] if is_hidden else [*state.held, *update.tentative], update.language)

    def _lacks(self, state: Screening, threads: int, *, is_doubtful: bool, closes: bool) -> bool | None:
        """Whether the next speech is in a language that the model lacks, or None if that takes more of it to tell.

        Speech that passes is cleared.
        """
        voiced = state.voiced()
        first = max(state.start, int(voiced[0]) - _LEAD)
        last = min(int(voiced[:_ENOUGH][-1]) + 1, first + _LONGEST_CHECK)
        amount = int(voiced.searchsorted(last))
        is_last_call = closes or amount >= _ENOUGH or last == first + _LONGEST_CHECK
        if not is_last_call and (amount < 2 * state.asked_about or not is_doubtful):
            return None
        slot = self._spare.get()
        try:
            guess = self._judge.identify(slot, state.samples[first - state.start : last - state.start], threads)
        finally:
            self._spare.put(slot)
        lacked = sum(probability for code, probability in guess.items() if code not in self.languages)
        signs = is_doubtful + (amount >= _STRETCH)
        if signs and lacked >= (_LACKED if signs > 1 else _SURELY_LACKED):
            return True
        if sum(guess.values()) - lacked < _SURELY_KNOWN and not is_last_call:
            state.asked_about = amount
            return None
        state.clear(last)
        state.unchecked, state.is_known, state.has_words = 0, True, True
        return False


def _are_plain(words: Sequence[Piece], voiced: Positions) -> bool:
    """Whether the words are sure, and leave no speech unwritten before them."""
    is_prompt = int(voiced.searchsorted(words[0].start_sample)) < _TOO_LITTLE
    return is_prompt and all(word.confidence >= _SURE_WORD for word in words)


def _is_doubtful(words: Sequence[Piece], voiced: Positions) -> bool:
    """Whether the words for this speech are too few or too unsure."""
    confidences = [word.confidence for word in words if word.start_sample <= voiced[-1]]
    return len(confidences) < _LEAST_WORDS_PER_S * len(voiced) / SAMPLE_RATE or fmean(confidences) < _SURE_WORDS
