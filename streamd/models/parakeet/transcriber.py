"""One stream's way through Parakeet: when words settle, and what is heard again."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from streamd.audio import SAMPLE_RATE
from streamd.models.contract import Chunk, Guidance, Piece, Update
from streamd.models.parakeet.encoding import MOST_NEW_FRAMES, EncodedAudio
from streamd.models.parakeet.requests import Routine
from streamd.models.parakeet.search import tokens_of
from streamd.models.parakeet.steering import Steering
from streamd.models.parakeet.tuning import ParakeetTuning
from streamd.models.streaming.settling import Settler
from streamd.models.streaming.words import TokenWord, split_words
from streamd.models.vad.voicing import Voicing

LOG = []


class Hole(NamedTuple):
    """Speech that has no words."""

    words_before: int
    start: int
    end: int


class ParakeetStream:
    """The state of one stream."""

    def __init__(self, slot: int, audio: EncodedAudio, steering: Steering, tuning: ParakeetTuning, guidance: Guidance) -> None:
        self.slot, self._audio, self._steering, self._tuning = slot, audio, steering, tuning
        self._window, self._settler, self._voicing = audio.window, Settler(audio.window, guidance), Voicing()
        self._trail = steering.begin(0)  # It starts after the last settled word.
        self._accounted = 0  # Speech before this frame has its words, or has been heard again.
        self._silence_samples = 0  # Added to earlier segments, and so not in the engine's count.

    def retune(self, guidance: Guidance) -> None:
        self._steering.retune(guidance)

    def move(self, slot: int) -> None:
        self.slot = slot
        self._audio.begin(self._window.end)

    def step(self, chunk: Chunk) -> Routine[Update]:
        window, settler = self._window, self._settler
        if chunk.pause_samples * 1_000 >= self._tuning.forget_pause_ms * SAMPLE_RATE:
            self._audio.begin(window.end)
        silence = self._audio.append(chunk)
        self._voicing.hear(chunk)
        words = yield from self._transcribe(chunk.closes)
        if window.freezer.is_deep:
            words = yield from self._mend(words, chunk.closes)
        count = len(words) if chunk.closes else self._ripe(words)
        tentative = self._settle(words, count)
        tentative = tentative[: len(tentative) - self._doubted(words[count:])]
        update = Update(self._voicing.judged(self._heard(settler.hand_out())), self._heard(tentative), self._steering.language)
        if chunk.closes:
            # The encoder's past is kept. The predictor's is not, as after a full stop it can stay on the blank for good.
            settler.close()
            self._steering.pause()
            self._trail, self._accounted = self._steering.begin(window.end), window.end
            self._silence_samples += silence
        return update

    def _heard(self, pieces: Sequence[Piece]) -> list[Piece]:
        added = self._silence_samples
        return [replace(each, start_sample=each.start_sample - added, end_sample=each.end_sample - added) for each in pieces]

    def _transcribe(self, closes: bool) -> Routine[list[TokenWord]]:
        """The words after the settled ones. The search resumes from the first frame that has changed."""
        audio, trail = self._audio, self._trail
        changed = yield from audio.update(closes=closes)
        while len(trail) > 1 and trail[-2].frame >= changed:
            trail.pop()
        trail = self._trail = yield from self._steering.extend(trail, audio.frames, audio.first)
        return split_words(tokens_of(trail[1:]))

    def _settle(self, words: Sequence[TokenWord], count: int) -> list[Piece]:
        """Settle the first `count` of the trail's words. Returns the rest."""
        self._steering.learn(words[:count])
        _, tentative = self._settler.settle(words, count, self._steering.language, None)
        trail = self._trail
        if count:
            last = words[count - 1]
            del trail[: next(index for index, point in enumerate(trail) if point.token is last.tokens[-1])]
            self._accounted = max(self._accounted, self._own_end(last))
        while len(trail) > 1 and trail[1].token is None and trail[1].frame < self._window.end - MOST_NEW_FRAMES:
            del trail[0]
        return tentative

    def _own_end(self, word: TokenWord) -> int:
        return word.last_peak + self._window.span(self._tuning.token_ms)

    def _ripe(self, words: Sequence[TokenWord]) -> int:
        hole = self._find_hole(words, closes=False)
        return self._steering.keep_whole(words, min(self._settler.ripe(words), hole.words_before if hole else len(words)))

    def _doubted(self, words: Sequence[TokenWord]) -> int:
        """How many of the last words are kept out of a partial, because the next update would probably change them."""
        edge = self._window.end - self._window.span(self._tuning.edge_ms)
        for index, word in enumerate(words):
            if any(token.peak >= edge and token.probability < self._tuning.sure for token in word.spoken):
                return len(words) - index
        return 0

    def _find_hole(self, words: Sequence[TokenWord], *, closes: bool) -> Hole | None:
        window, tuning, start = self._window, self._tuning, self._accounted
        for index, word in enumerate(words):
            if len(window.voiced(start, word.start)) >= window.span(tuning.hole_ms):
                return Hole(index, start, word.start)
            start = max(start, self._own_end(word))
        least_ms = tuning.open_hole_ms if not closes else tuning.tail_hole_ms if words or self._trail[0].spoke is not None else tuning.lone_hole_ms
        if len(window.voiced(start, window.end)) >= window.span(least_ms):
            return Hole(len(words), start, window.end)
        return None

    def _mend(self, words: list[TokenWord], closes: bool) -> Routine[list[TokenWord]]:
        """Hear each stretch of wordless speech by itself. What lies before it settles first."""
        window, tuning = self._window, self._tuning
        while hole := self._find_hole(words, closes=closes):
            self._settle(words[: hole.words_before], hole.words_before)
            words = words[hole.words_before :]
            start = max(hole.start, int(window.voiced(hole.start, hole.end)[0]) - 4)
            end = min(hole.end, start + MOST_NEW_FRAMES)
            found = []
            if tuning.cheap:
                audio = self._audio
                trail = yield from self._steering.extend(self._steering.begin(start), audio.frames[:end - audio.first], audio.first)
                found = split_words(tokens_of(trail))
                LOG.append(("cheap", start, end, "".join(w.text for w in found)))
            if not found:
                frames = yield from self._audio.alone(start, end)
                trail = yield from self._steering.extend(self._steering.begin(start), frames, start)
                found = split_words(tokens_of(trail))
            if found and fmean(word.confidence for word in found) < tuning.recovered:
                found = []
            LOG.append((start, end, end == window.end, closes, "".join(w.text for w in found), [round(w.confidence, 2) for w in found]))
            if end == window.end and not closes:
                if found and tuning.adopt:
                    self._audio.begin(start)
                    self._trail, self._accounted = trail, start
                    return found
                horizon = end - window.span(tuning.freeze_after_ms) // 2
                ripe = [word for word in found[:-1] if word.last_peak < horizon]
                self._settler.settle(self._trimmed(ripe, []), len(ripe), self._steering.language, None)
                self._accounted = found[len(ripe)].start if ripe else start if found else horizon
                if ripe:
                    point = next(point for point in trail if point.token is ripe[-1].tokens[-1])
                    self._trail = [point]
                return words
            found = self._trimmed(found, words)
            self._settler.settle(found, len(found), self._steering.language, None)
            self._accounted = end
        return words

    def _trimmed(self, found: list[TokenWord], after: Sequence[TokenWord]) -> list[TokenWord]:
        """Without a word that its neighbour has already written."""
        last = self._settler.last_word
        if found and last and found[0].letters == last.letters:
            found = found[1:]
        return found[:-1] if found and after and found[-1].letters == after[0].letters else found
