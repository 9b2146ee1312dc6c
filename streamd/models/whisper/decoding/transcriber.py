"""One stream's way through Whisper: when words settle, when the window moves, and what is heard again."""

from statistics import fmean

from streamd.models.contract import Chunk, Update
from streamd.models.streaming import timing
from streamd.models.streaming.recovery import SHORTEST_TAIL_MS, Loss, Trust
from streamd.models.streaming.words import TokenWord, split_words
from streamd.models.whisper.decoding import gate
from streamd.models.whisper.decoding.counting import is_number, may_miscount, next_group
from streamd.models.whisper.decoding.language import Choice
from streamd.models.whisper.decoding.recogniser import Recogniser
from streamd.models.whisper.decoding.speakers import follow_speakers
from streamd.models.whisper.requests import Routine
from streamd.models.whisper.tuning import POSITION_SAMPLES, SECOND
from streamd.text.sentences import ends_sentence

_FORGET_PAUSE = 30 * SECOND
_RECOVERIES = 6  # In one step.
_MISHEARD_WORDS = 3
_MISHEARD = 0.5  # A mean confidence.
_MAX_WINDOW_TOKENS = 120

# These count positions that the voice detector took for speech.
_ONE_WORD = 8
_SENTENCE = 50


class Transcriber:
    """The state of one stream."""

    def __init__(self, slot: int, recogniser: Recogniser, *, is_aligned: bool) -> None:
        self.slot = slot
        self.recogniser, self._tuning = recogniser, recogniser.tuning
        self._window, self._text, self._recovery = recogniser.window, recogniser.text, recogniser.recovery
        # Without alignment heads, wrong word times would look like lost speech.
        self._recoveries = _RECOVERIES if is_aligned else 0

    def move(self, slot: int) -> None:
        """Nothing that was encoded or cached is in the new slot, so the window is computed afresh."""
        self.slot = slot
        self.recogniser.restart(self._window.start, kept=len(self._text.settled))

    def step(self, chunk: Chunk) -> Routine[Update]:
        recogniser, window, pause = self.recogniser, self._window, chunk.pause_samples // POSITION_SAMPLES
        if pause >= self._tuning.long_pause:
            recogniser.restart(window.end, forget=pause >= _FORGET_PAUSE)
        self._make_room(len(chunk.samples) // POSITION_SAMPLES + 2)
        recogniser.append(chunk)
        encoded = False
        if chunk.closes or len(chunk.samples) // POSITION_SAMPLES >= window.span(self._tuning.long_step_ms):
            encoded = yield from follow_speakers(recogniser, chunk.closes)
        words = yield from self._transcribe(chunk.closes, encoded)
        tentative = recogniser.settle(words, len(words) if chunk.closes else self._ripe(words))
        if chunk.closes:
            recogniser.close()
        return Update(recogniser.hand_out(), tentative, recogniser.language.code)

    def _transcribe(self, closes: bool, encoded: bool) -> Routine[list[TokenWord]]:
        """The words after the settled ones. Speech that was missed or misheard gets a window of its own."""
        recogniser, window, recovery = self.recogniser, self._window, self._recovery
        words = yield from recogniser.hear(closes, encoded=encoded)
        if self._recoveries and self._doubts_a_sequel and may_miscount(self._text.last_word, words):
            recogniser.begin(recovery.doubt_from, forget=True)
            words = self._keeping_digits(words, (yield from recogniser.hear(closes, gated=not is_number(words[0]))))
        for _ in range(self._recoveries):
            loss = self._find_loss(words, closes)
            if loss is None:
                break
            recogniser.settle(words[: loss.words_before], loss.words_before)
            recogniser.begin(loss.start, forget=True)
            if loss.end is not None:
                yield from recogniser.hear_until(loss.end)
            heard = words[loss.words_before :] if loss.end is None else []
            words = self._keeping_digits(heard, (yield from recogniser.hear(closes)))
        self._check_language(words)
        # A lone word is hard to believe as the sequel of other speech, and easy on its own.
        is_wordless = closes and not words and self._doubts_a_sequel
        if is_wordless and len(window.voiced(recovery.doubt_from, window.end)) >= _ONE_WORD:
            recogniser.restart(recovery.doubt_from, forget=True)
            words = yield from recogniser.hear(closes)
            if not gate.is_credible_again(words):
                return []
        return words

    def _keeping_digits(self, heard: list[TokenWord], again: list[TokenWord]) -> list[TokenWord]:
        """The second hearing, unless it has lost a group that only the digits before it showed to be digits too."""
        if not heard or not all(map(is_number, heard)) or any(map(is_number, again)):
            return again
        self._text.note_cached(0)
        return heard

    def _find_loss(self, words: list[TokenWord], closes: bool) -> Loss | None:
        text, language = self._text, self.recogniser.language
        loss = self._recovery.find_loss(words, closes=closes, has_context=bool(text.context or text.settled))
        group = next_group(words, self._window)
        if group and not (loss and loss.words_before < group.words_before):
            return group
        return loss or (self._find_other_language(words) if language.is_mixed else None)

    def _find_other_language(self, words: list[TokenWord]) -> Loss | None:
        """A first sentence that may be in another language than the speech after it."""
        count = next((index + 1 for index, word in enumerate(words[:-1]) if ends_sentence(word.text)), 0)
        if not count or self._recovery.trust is Trust.BELIEVED:
            return None
        window, since = self._window, self._recovery.since
        end = window.quietest(words[count - 1].last_peak + window.span(SHORTEST_TAIL_MS), words[count].start + 1)
        if min(len(window.voiced(since, end)), len(window.voiced(end, window.end))) < _SENTENCE:
            return None
        return Loss(0, since, end)

    @property
    def _doubts_a_sequel(self) -> bool:
        """Whether the sound in doubt follows other speech in the window."""
        return self._recovery.trust is Trust.DOUBTED and self._recovery.doubt_from > self._window.start

    def _check_language(self, words: list[TokenWord]) -> None:
        """Words that read badly may be in a new language, so the next update looks for one."""
        language, confidences = self.recogniser.language, [word.confidence for word in words]
        if language.choice is Choice.DECIDED and len(words) >= _MISHEARD_WORDS and fmean(confidences) < _MISHEARD:
            language.reopen(max(self._text.said, self._window.start))

    def _ripe(self, words: list[TokenWord]) -> int:
        length, tuning = self._window.end - self._window.start, self._tuning
        if length < tuning.shortest or (self.recogniser.language.is_open and length < tuning.window // 2):
            return 0
        return self.recogniser.terms.glossary.keep_whole(words, self._text.ripe(words))

    def _make_room(self, incoming: int) -> None:
        """Keep an update's cost bounded: when the window is long, restart it between two settled words."""
        window, tuning, text, language = self._window, self._tuning, self._text, self.recogniser.language
        if window.end + incoming - window.start <= tuning.window and len(text.settled) <= _MAX_WINDOW_TOKENS:
            return
        earliest = window.end + incoming - window.capacity
        cut = timing.best_cut(split_words(text.settled), text.draft, window, earliest, _MAX_WINDOW_TOKENS // 2)
        position, kept = cut or (max(text.said, window.end - tuning.window // 2), 0)
        self.recogniser.restart(max(position, earliest), kept=kept)
        if language.choice is Choice.DECIDED:
            language.reopen(window.start)  # A speaker may change language with no pause.
