"""Whisper's own translation into English. Words change their order in it, so only whole phrases are decoded."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from streamd.models.contract import Chunk, Update
from streamd.models.streaming.recovery import SHORTEST_TAIL_MS
from streamd.models.streaming.words import TokenWord, split_words
from streamd.models.whisper.decoding.recogniser import Recogniser
from streamd.models.whisper.requests import Routine
from streamd.models.whisper.tuning import SECOND
from streamd.text.sentences import ends_sentence

_SHORTEST_PHRASE = 6 * SECOND  # Of those that are cut from speech with no pause.
_SHORTEST_REST = 2 * SECOND
_SHORTEST_PART = 2 * SECOND
_LAST_WORD = 3 * SECOND // 5  # How long it may last. A transcript too may stop where the speech goes on.
_LEAST_TO_SPLIT = 3 * SECOND  # Of audio that the voice detector took for speech.
_LEAST_WORDS_PER_S = 1.5  # Of the same. Few speak at less than twice this.
_UNSURE = 0.45  # A mean confidence.


class Translator:
    """The state of one stream. It gives no tentative words."""

    def __init__(self, slot: int, recogniser: Recogniser) -> None:
        self.slot, self.recogniser = slot, recogniser

    def move(self, slot: int) -> None:
        """Nothing is kept in a slot between segments."""
        self.slot = slot

    def step(self, chunk: Chunk) -> Routine[Update]:
        recogniser, window = self.recogniser, self.recogniser.window
        recogniser.append(replace(chunk, live=False))
        while window.end - window.start > window.capacity:
            latest = min(window.start + window.capacity, window.end - _SHORTEST_REST)
            yield from self._translate(window.clearest_pause(window.start + _SHORTEST_PHRASE, latest))
        while chunk.closes and window.start < window.end:
            yield from self._translate(window.end)
        return Update([replace(piece, language="en") for piece in recogniser.hand_out()], [], "en")

    def _translate(self, end: int) -> Routine[None]:
        """Translate up to `end`. If that comes out unsure or with too few words, stop at an earlier sentence."""
        recogniser, window = self.recogniser, self.recogniser.window
        voiced = window.voiced(window.start, end)
        with window.cut_at(end):
            words = yield from recogniser.hear(closes=True)
            split = (
                None if len(voiced) < _LEAST_TO_SPLIT or _is_whole(words, len(voiced)) else (yield from self._split())
            )
            if split is None:
                recogniser.settle(words, len(words))
        # Given its last translation, Whisper is apt to repeat it or to leave out what is like it.
        recogniser.begin(end if split is None else window.start, forget=True)
        if split is not None:
            yield from self._translate(split)

    def _split(self) -> Routine[int | None]:
        """Where the sentence ends that is nearest to the middle of the window, going by a transcript."""
        recogniser, window = self.recogniser, self.recogniser.window
        said, _ = yield from recogniser.audition(recogniser.language.code, recogniser.max_tokens)
        words = split_words(said.found)
        limits = [word.start + 1 for word in words[1:]] + [word.last_peak + _LAST_WORD for word in words[-1:]]
        ends = [
            window.quietest(word.last_peak + window.span(SHORTEST_TAIL_MS), limit)
            for word, limit in zip(words, limits, strict=True)
            if ends_sentence(word.text)
        ]
        inner = [end for end in ends if window.start + _SHORTEST_PART <= end <= window.end - _SHORTEST_PART]
        return min(inner, key=lambda end: abs(2 * end - window.start - window.end), default=None)


def _is_whole(words: Sequence[TokenWord], voiced: int) -> bool:
    return len(words) >= _LEAST_WORDS_PER_S * voiced / SECOND and fmean(word.confidence for word in words) >= _UNSURE
