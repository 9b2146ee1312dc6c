"""One stream's way through Whisper: when words settle, when the window moves, and what is heard again."""

from statistics import fmean

from streamd.models.contract import Chunk, Guidance, Update
from streamd.models.streaming.words import TokenWord, split_words
from streamd.models.whisper import gate, timing
from streamd.models.whisper.language import Choice
from streamd.models.whisper.recogniser import Recogniser
from streamd.models.whisper.recovery import Loss
from streamd.models.whisper.requests import Routine
from streamd.models.whisper.tuning import POSITION_SAMPLES, SECOND

_FORGET_PAUSE = 30 * SECOND
_RECOVERIES = 6  # In one step.
_MISHEARD_WORDS = 3
_MISHEARD = 0.5  # A mean confidence.


class Transcriber:
    """The state of one stream. Its logic does no I/O: it yields requests for the network."""

    def __init__(self, slot: int, recogniser: Recogniser, *, is_aligned: bool) -> None:
        self.slot = slot
        self._recogniser, self._window, self._text, self._tuning = (
            recogniser,
            recogniser.window,
            recogniser.text,
            recogniser.tuning,
        )
        # Without alignment heads, wrong word times would look like lost speech.
        self._recoveries = _RECOVERIES if is_aligned else 0

    def retune(self, guidance: Guidance) -> None:
        self._recogniser.retune(guidance)

    def move(self, slot: int) -> None:
        """Nothing that was encoded or cached is in the new slot, so the window is computed afresh."""
        self.slot = slot
        self._recogniser.restart(self._window.start, kept=len(self._text.settled))

    def step(self, chunk: Chunk) -> Routine[Update]:
        recogniser, window, pause = self._recogniser, self._window, chunk.pause_samples // POSITION_SAMPLES
        if pause >= self._tuning.long_pause:
            recogniser.restart(window.end, forget=pause >= _FORGET_PAUSE)
        self._make_room(len(chunk.samples) // POSITION_SAMPLES + 2)
        recogniser.append(chunk)
        words = yield from self._transcribe(chunk.closes)
        tentative = recogniser.settle(words, len(words) if chunk.closes else self._ripe(words))
        if chunk.closes:
            recogniser.close()
        return Update(recogniser.hand_out(), tentative, recogniser.language.code)

    def _transcribe(self, closes: bool) -> Routine[list[TokenWord]]:
        """The words after the settled ones. Speech that was missed or misheard gets a window of its own."""
        recogniser, recovery = self._recogniser, self._recogniser.recovery
        words = yield from recogniser.hear(closes)
        if self._recoveries and recovery.repeats_the_past(words, self._text.last_word):
            recogniser.begin(recovery.doubt_from, forget=True)
            words = yield from recogniser.hear(closes)
        for _ in range(self._recoveries):
            loss = self._find_loss(words, closes)
            if loss is None:
                break
            recogniser.settle(words[: loss.words_before], loss.words_before)
            recogniser.begin(loss.start, forget=True)
            if loss.end is not None:
                yield from recogniser.hear_until(loss.end)
            words = yield from recogniser.hear(closes)
        self._check_language(words)
        if closes and not words and recovery.may_hide_a_word:
            recogniser.restart(recovery.doubt_from, forget=True)
            words = yield from recogniser.hear(closes)
            if not gate.is_credible_again(words):
                return []
        return words

    def _find_loss(self, words: list[TokenWord], closes: bool) -> Loss | None:
        recogniser, text = self._recogniser, self._text
        loss = recogniser.recovery.find_loss(words, closes=closes, has_context=bool(text.context or text.settled))
        if loss is None and recogniser.language.choice is not Choice.GIVEN:
            return recogniser.recovery.find_other_language(words, is_mixed=recogniser.language.is_mixed)
        return loss

    def _check_language(self, words: list[TokenWord]) -> None:
        """Words that read badly may be in a new language, so the next update listens for one."""
        language, confidences = self._recogniser.language, [word.confidence for word in words]
        if language.choice is Choice.DECIDED and len(words) >= _MISHEARD_WORDS and fmean(confidences) < _MISHEARD:
            language.listen(max(self._text.said, self._window.start))

    def _ripe(self, words: list[TokenWord]) -> int:
        length, tuning = self._window.end - self._window.start, self._tuning
        if length < tuning.shortest or (self._recogniser.language.is_open and length < tuning.window // 2):
            return 0
        return self._recogniser.terms.keep_whole(words, self._text.ripe(words))

    def _make_room(self, incoming: int) -> None:
        """Keep an update's cost bounded: when the window is long, restart it between two settled words."""
        window, tuning, text, language = self._window, self._tuning, self._text, self._recogniser.language
        if window.end + incoming - window.start <= tuning.window and len(text.settled) <= timing.MAX_WINDOW_TOKENS:
            return
        earliest = window.end + incoming - window.capacity
        cut = timing.best_cut(split_words(text.settled), text.draft, window, tuning, earliest)
        position, kept = cut or (max(text.said, window.end - tuning.window // 2), 0)
        self._recogniser.restart(max(position, earliest), kept=kept)
        if language.choice is Choice.DECIDED:
            language.listen(window.start)  # A speaker may change language with no pause.
