"""Greedy decoding that checks the last hypothesis in one pass, and knows where the audio ends."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from streamd.models.streaming.words import Token, is_spoken
from streamd.models.whisper.requests import Decode, Ints, Prediction, Routine
from streamd.models.whisper.tuning import Tuning
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.models.whisper.window import PaddedWindow

_PEAK_LAG = 3  # A word starts this many positions before its first peak, as measured against forced alignments.
_WORD = 20  # A word may last this many positions after its token's peak.
_SAME_AUDIO = 3  # Peaks this close are one place.
_LOOP_TOKENS = 4
_LEAST_TOKENS = 8
_TOKENS_PER_POSITION = 0.8  # A fast speaker of a script that takes three tokens a character needs 40 a second.
_GUESS_TOKENS = 4  # This much of the old hypothesis is offered again after a disagreement.
_REJOIN_TOKENS = 3  # A changed token is looked for this far into the old hypothesis.
_UNEXPLAINED = 15  # This many voiced positions with no word may overrule the end of the text.
_CREDIBLE = 0.25  # The token that overrules it needs this share of the remaining probability.
_SURE_PAST_END = 0.5  # A word that attends past the end of a closed segment needs this probability.

_LONG_RUN = 12  # After this many words with no mark, the favour for one doubles every few words.
_DOUBLING_WORDS = 3
_MOST_MARK_FAVOUR = 50
_EVEN_ODDS = 0.5


@dataclass
class Search:
    """One pass over a window. `forced` is everything before the open text: prompt, opening and settled tokens."""

    vocabulary: Vocabulary
    tuning: Tuning
    window: PaddedWindow
    forced: list[int]
    settled: Sequence[Token]
    since: int  # the position up to which speech is accounted for
    closes: bool
    max_tokens: int
    asked: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # If any, they end with the vocabulary's marks.
    in_order: bool = True  # Whether the words follow the audio, as those of a translation do not.
    unmarked: int = 0  # How many words have passed since the last punctuation mark.
    unprompted: Prediction | None = None  # What the first token would be with no prompt.

    found: list[Token] = field(default_factory=list)
    predictions: list[Prediction] = field(default_factory=list)  # One for each token found.

    @property
    def fluency(self) -> float:
        """The mean log probability of the tokens found."""
        probabilities = [prediction.probability for prediction in self.predictions]
        return fmean(map(math.log, probabilities)) if min(probabilities, default=0) else -math.inf

    def run(self, cached: int, draft: list[int]) -> Routine[Prediction]:
        """Fill `found`, and return its first word's prediction. The decoder's cache holds `cached` forced tokens."""
        audio = self.window.view()
        budget = _LEAST_TOKENS + int(_TOKENS_PER_POSITION * (self.window.end - self.since))
        budget = min(budget, self.max_tokens - len(self.forced) - 1)
        feed, guess = self.forced[cached:], draft
        first: Prediction | None = None
        while True:
            guess = guess[: budget - len(self.found)]
            predictions = yield Decode(feed + guess, cached, len(guess) + 1, audio, asked=self.asked)
            for agreed, prediction in enumerate(map(self._punctuated, predictions)):
                if first is None or not any(is_spoken(token.piece) for token in self.found):
                    first = prediction
                if len(self.found) >= budget or not self._take(prediction):
                    return first
                if guess[agreed : agreed + 1] != [prediction.token]:
                    break
            assert first
            if not self.closes and self.found[-1].peak >= self.window.end - self.tuning.near_edge:
                return first
            cached, feed = cached + len(feed) + agreed, [prediction.token]
            # One changed token, often a comma, seldom changes those after it.
            draft = draft[agreed:]
            if prediction.token in draft[:_REJOIN_TOKENS]:
                draft = draft[draft.index(prediction.token) + 1 :]
            elif is_spoken(self.found[-1].piece):
                draft = draft[1:]
            guess = draft[:_GUESS_TOKENS]

    def _punctuated(self, prediction: Prediction) -> Prediction:
        """Whisper copies the style of the text so far, so a long run with no mark would never end by itself.

        The longer the run, the more a mark is favoured. One mark is enough to bring the others back.
        """
        opens_word = self.vocabulary.pieces[prediction.token].startswith(b" ")
        if self.unmarked < _LONG_RUN or not opens_word or prediction.end_probability > prediction.probability:
            return prediction
        marks = self.vocabulary.marks
        probability, mark = max(zip(prediction.asked_probabilities[-len(marks) :].tolist(), marks, strict=True))
        favour = min(2 ** ((self.unmarked - _LONG_RUN) / _DOUBLING_WORDS), _MOST_MARK_FAVOUR)
        if probability * favour < _EVEN_ODDS:
            return prediction
        return prediction._replace(token=mark, probability=probability, end_probability=0.0, sound_probability=0.0)

    def _take(self, prediction: Prediction) -> bool:
        """Add the predicted token, unless the text ends here."""
        window, piece = self.window, self.vocabulary.pieces[prediction.token]
        peak = window.start + self._place_of(prediction)
        token = Token(prediction.token, piece, prediction.probability, peak, min(peak, window.end) - _PEAK_LAG)
        has_words = any(is_spoken(each.piece) for each in self.found)
        # Where a sound follows the words, the text ends. Whether it opens with one is for the gate to judge.
        ending = max(prediction.end_probability, prediction.sound_probability if has_words else 0)
        if ending > prediction.probability:
            token = token._replace(probability=prediction.probability / max(1 - prediction.end_probability, 1e-6))
            if not (self.in_order and self._speech_remains(token)):
                return False
        if self.in_order and is_spoken(piece) and not self._is_heard(token):
            return False
        self.found.append(token._replace(peak=min(token.peak, window.end)))
        self.predictions.append(prediction)
        if not is_spoken(piece):
            self.unmarked = 0
        elif piece.startswith(b" ") and len(self.asked):
            self.unmarked += 1
        if self._loops():
            del self.found[-_LOOP_TOKENS:], self.predictions[-_LOOP_TOKENS:]
            return False
        return True

    def _place_of(self, prediction: Prediction) -> int:
        """Whisper takes speech that is in its prompt to be over, and so looks past it for the first token."""
        if self.found or self.unprompted is None:
            return prediction.peak
        is_past_speech = not len(self.window.voiced(self.window.start + prediction.peak, self.window.end - _PEAK_LAG))
        if is_past_speech or self.vocabulary.begin_alike(prediction.token, self.unprompted.token):
            return min(prediction.peak, self.unprompted.peak)
        return prediction.peak

    def _speech_remains(self, token: Token) -> bool:
        """Whether to overrule the end of text: the runner-up is credible, and looks at speech that has no words yet."""
        spoken = [each.peak for each in self.found[-4:] if is_spoken(each.piece)]
        since = max([self.since, *spoken])
        unexplained = len(self.window.voiced(since + _WORD, self.window.end))
        return unexplained >= _UNEXPLAINED and token.probability >= _CREDIBLE and token.peak > since + _SAME_AUDIO

    def _is_heard(self, token: Token) -> bool:
        """Whisper finishes a cut sentence by guessing, while it attends to the end of the audio or past it."""
        if not self.closes:
            return token.peak < self.window.end - self.tuning.edge
        return token.peak < self.window.end or not token.piece.startswith(b" ") or token.probability >= _SURE_PAST_END

    def _loops(self) -> bool:
        """Whether the last tokens were each given before for the same audio. A real repetition has new audio."""
        if len(self.found) < _LOOP_TOKENS:
            return False
        tokens = [*self.settled, *self.found]
        last = tokens[-_LOOP_TOKENS:]
        return any(
            all(
                old.id == new.id and (new.peak - old.peak <= _SAME_AUDIO or not is_spoken(new.piece))
                for old, new in zip(tokens[start:], last, strict=False)
            )
            for start in range(len(tokens) - _LOOP_TOKENS)
            if tokens[start].id == last[0].id
        )
