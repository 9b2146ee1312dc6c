"""One stream's way through Parakeet: when words settle, and what is heard again."""

from collections import deque
from collections.abc import Container, Sequence

from streamd.audio import SAMPLE_RATE
from streamd.models.contract import Chunk, Guidance, Piece, Update
from streamd.models.parakeet.encoding import MOST_NEW_FRAMES, EncodedAudio
from streamd.models.parakeet.guiding.trails import words_of
from streamd.models.parakeet.holes import Holes, SpeechHole, continuing, leading, opening, without_twins
from streamd.models.parakeet.noise import NoiseGate, said
from streamd.models.parakeet.requests import Routine
from streamd.models.parakeet.search import Point
from streamd.models.parakeet.steering import Steering
from streamd.models.streaming import timing
from streamd.models.streaming.settling import Settler
from streamd.models.streaming.words import TokenWord
from streamd.models.vad.voicing import Voicing
from streamd.text.sentences import ends_sentence


class ParakeetStream:
    """The state of one stream."""

    def __init__(
        self, slot: int, audio: EncodedAudio, steering: Steering, pieces: Container[bytes], guidance: Guidance
    ) -> None:
        self.slot, self._audio, self._steering, self._pieces = slot, audio, steering, pieces
        self._window, self._tuning = audio.window, audio.tuning
        self._settler, self._holes = Settler(audio.window, guidance), Holes(audio.window, audio.tuning)
        self._voicing, self._gate = Voicing(), NoiseGate()
        self._trail: list[Point] = []  # It starts after the last settled word, and is empty between segments.
        self._sentence: deque[TokenWord] = deque(maxlen=audio.tuning.carried_words)  # The last that have settled.

    def retune(self, guidance: Guidance) -> None:
        self._steering.retune(guidance)

    def move(self, slot: int) -> None:
        self.slot = slot
        self._forget_before(self._window.end)

    def step(self, chunk: Chunk) -> Routine[Update]:
        window, settler = self._window, self._settler
        if not self._trail:
            yield from self._open_segment(chunk)
        silence = self._audio.append(chunk)
        self._voicing.hear(chunk)
        words = yield from self._transcribe(closes=chunk.closes)
        if not window.freezer.is_deep and self._holes.find(words, closes=False):
            words = yield from self._transcribe(deep=True)
        if window.freezer.is_deep:
            words = yield from self._mend(words, closes=chunk.closes)
        else:
            words = without_twins(words)
        if chunk.closes:
            words = self._without_false_stop(words)
        count = len(words) if chunk.closes else self._ripe(words)
        tentative = self._settle(words, count)
        tentative = tentative[: len(tentative) - self._doubted(words[count:])]
        settled = self._voicing.judged(settler.hand_out())
        update = Update(*self._gate.admit(chunk, settled, tentative), self._steering.language)
        if chunk.closes:
            settler.close()
            self._steering.pause()
            self._holes.close()
            self._trail = []
            settler.added_samples += silence
        return update

    def _open_segment(self, chunk: Chunk) -> Routine[None]:
        """An unfinished sentence goes on, however long the pause. After any other the predictor restarts.

        With a finished sentence behind it the predictor can stay silent for good. With words behind it that the
        encoder cannot see, it invents more.
        """
        if self._sentence and ends_sentence(self._sentence[-1].text):
            self._sentence.clear()
        if not self._sentence and chunk.pause_samples * 1_000 >= self._tuning.forget_pause_ms * SAMPLE_RATE:
            self._forget_before(self._window.end)
        tokens = [token.id for word in self._sentence for token in word.tokens]
        self._trail = yield from self._steering.begin(self._window.end, tokens)

    def _forget_before(self, frame: int) -> None:
        self._audio.begin(frame)
        self._sentence.clear()

    def _without_false_stop(self, words: list[TokenWord]) -> list[TokenWord]:
        """The model likes to end whatever it is given with a full stop."""
        if words and words[-1].letters:
            *kept, mark = words[-1].tokens
            if mark.piece == b"." and mark.probability < self._tuning.sure_stop:
                return [*words[:-1], TokenWord(kept)]
        return words

    def _transcribe(self, *, deep: bool = False, closes: bool = False) -> Routine[list[TokenWord]]:
        """The words after the settled ones. The search resumes from the first frame that has changed."""
        audio, trail = self._audio, self._trail
        changed = yield from audio.update(deep=deep, closes=closes)
        while len(trail) > 1 and trail[-2].frame >= changed:
            trail.pop()
        self._trail = yield from self._steering.extend(trail, audio.frames, audio.first)
        return self._words(self._trail)

    def _words(self, trail: Sequence[Point]) -> list[TokenWord]:
        words, opens_text = words_of(trail), trail[0].spoke is None
        words = said(words, self._window, self._tuning)
        if opens_text and self._settler.last_word is None:
            return opening(words)
        return continuing(words, self._holes.last_word, self._pieces) if opens_text else words

    def _write(self, words: Sequence[TokenWord], count: int) -> list[Piece]:
        """Settle the first `count` words. Returns the rest."""
        if count:
            self._steering.learn(words[:count])
            self._sentence.extend(word for word in words[:count] if word.letters)
            self._holes.settled(words[count - 1])
        return self._settler.settle(words, count, self._steering.language, None)[1]

    def _settle(self, words: Sequence[TokenWord], count: int) -> list[Piece]:
        """Settle the first `count` of the trail's words, and shorten it by them. Returns the rest."""
        trail = self._trail
        if count:
            last = words[count - 1].tokens[-1]
            steps = ((index, point.token) for index, point in enumerate(trail) if point.token)
            del trail[: max(index for index, token in steps if (token.id, token.peak) == (last.id, last.peak))]
        while len(trail) > 1 and trail[1].token is None and trail[1].frame < self._window.end - MOST_NEW_FRAMES:
            del trail[0]
        return self._write(words, count)

    def _ripe(self, words: Sequence[TokenWord]) -> int:
        """A word settles once a deep update has heard enough after it. A quick one may have dropped its neighbour."""
        window = self._window
        if not window.freezer.is_deep:
            return 0
        horizon = window.end - window.span(self._tuning.hold_unsure_ms)
        ends = (timing.word_end(word, after, window) for word, after in zip(words, [*words[1:], None], strict=False))
        return self._steering.keep_whole(words, sum(end <= horizon for end in ends))

    def _doubted(self, words: Sequence[TokenWord]) -> int:
        """How many of the last words are kept out of a partial, because the next update would probably change them."""
        edge, sure = self._window.end - self._window.span(self._tuning.edge_ms), self._tuning.sure
        for index, word in enumerate(words):
            if word.last_peak >= edge and any(each.peak >= edge and each.probability < sure for each in word.spoken):
                return len(words) - index
        return 0

    def _mend(self, words: list[TokenWord], *, closes: bool) -> Routine[list[TokenWord]]:
        """Hear each stretch of wordless speech by itself. What lies before it settles first."""
        while hole := self._holes.find(words, closes=closes):
            self._settle(words[: hole.words_before], hole.words_before)
            words = words[hole.words_before :]
            start, end = self._extent(hole)
            frames, trail = (yield from self._audio.alone(start, end)), (yield from self._steering.begin(start))
            trail = yield from self._steering.extend(trail, frames, start)
            found = leading(self._words(trail), words[0] if words else None)
            if closes and not words and self._is_stray(found):
                found = []
            if closes or words or end < self._window.end:
                self._write(found, len(found))
                self._holes.give_up(end)
            elif found:
                # The speech goes on, and whatever made the model drop it would drop the rest too.
                self._forget_before(start)
                self._trail = trail
                return found
            else:
                self._holes.tried()
        return words

    def _is_stray(self, found: list[TokenWord]) -> bool:
        """Before any speech, no earlier text can have hidden a word. A lone one that needs two hearings is a noise."""
        is_first = not self._gate.has_heard_speech and self._holes.last_word is None
        return is_first and len(found) == 1 and found[0].confidence < self._tuning.stray_sure

    def _extent(self, hole: SpeechHole) -> tuple[int, int]:
        """The frames to hear again."""
        window = self._window
        voiced = window.voiced(hole.start, hole.end)
        start = max(hole.start, int(voiced[0]) - window.span(self._tuning.lead_ms))
        return start, min(hole.end, start + MOST_NEW_FRAMES, int(voiced[-1]) + 1 + window.span(self._tuning.trim_ms))
