"""Favours names and jargon: where words are spelt like a term, the term's letters are scored against their frames.

A term only ever takes the place of words that were heard, so it cannot be invented for silence or noise. Only the text
changes, and the search goes on from what it heard.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from rapidfuzz.distance import Indel

from streamd.models.parakeet.guiding.lexicon import COMMON, RARE, Lexicon
from streamd.models.parakeet.guiding.trails import Placed, loss, place_words, rewritten
from streamd.models.parakeet.requests import Frames, Routine
from streamd.models.parakeet.search import ParakeetSearch, Point
from streamd.models.parakeet.vocabulary import Pieces, bare_letters
from streamd.models.streaming.glossary import Glossary, SpeltTerm, may_replace, sound_of
from streamd.models.streaming.words import TokenWord
from streamd.text.sentences import ends_sentence

# A term wins if it is no more than its favour less likely than what was heard. These are natural logarithms.
_FAVOUR_PER_LETTER = 2.0  # For each letter that the two share, less half of those in which they differ.
_MOST_OVER_COMMON = 3.0
_MOST_OVER_LISTED = 6.0
_MOST_OVER_RARE = 14.0
_NAME_FAVOUR = 6.0  # This is added for a name, where the model also heard a name.

_SEQUEL_FRAMES = 8  # A term and what was heard are compared this far past the words.
_MOST_STEPS = 48  # In the search for one term.
_MOST_TRIALS = 64  # In one update.
_AROUND = re.compile(r"(\W*)(.*?)((?:['’]s)?[^\w+#]*)", re.DOTALL)


class _Swap(NamedTuple):
    merit: float
    start: int  # These two count words.
    end: int
    text: str


def _parts(span: Sequence[Placed]) -> tuple[str, str, str]:
    """What comes before the words' letters, the words, and what follows them, with any "'s"."""
    found = _AROUND.fullmatch("".join(each.word.text for each in span))
    assert found
    return found[1], found[2], found[3]


class ParakeetTerms:
    """One stream's terms. Making this takes some milliseconds, so it is left to a step."""

    def __init__(self, terms: Sequence[str], search: ParakeetSearch, pieces: Pieces, lexicon: Lexicon) -> None:
        self._search, self._pieces, self._lexicon = search, pieces, lexicon
        self.glossary = Glossary(terms, pieces)
        self._words = {sound_of(word) for term in terms for word in term.split()}
        self._losses: dict[tuple[object, ...], float] = {}  # Of the last update's trials, which mostly come again.

    def has(self, word: TokenWord) -> bool:
        return sound_of(word.text) in self._words

    def favour(self, trail: list[Point], frames: Frames, first: int, language: str) -> Routine[list[Point]]:
        """The trail with terms in the places where they fit."""
        placed, swaps = place_words(trail), []
        known, self._losses, trials = self._losses, {}, 0
        for start, end, term, favour in self._suggested(placed, language):
            lost, span = 0.0, placed[start:end]
            if sound_of(_parts(span)[1]) != term.letters and sound_of("".join(_parts(span))) != term.letters:
                steps = trail[span[0].start - 1 :]
                horizon = trail[span[-1].end - 1].frame + _SEQUEL_FRAMES
                key = (term.letters, end - start, *((each.frame, each.score) for each in steps if each.frame < horizon))
                if key not in known:
                    if (trials := trials + 1) > _MOST_TRIALS or steps[0].frame < first:
                        continue
                    trial = self._try(term.letters, favour, steps, end - start, frames[: horizon - first], first)
                    known[key] = yield from trial
                lost = self._losses[key] = known[key]
            if lost < favour:
                swaps.append(_Swap(favour - lost, start, end, term.text))
        chosen: list[_Swap] = []
        for swap in sorted(swaps, reverse=True):
            if all(swap.end <= other.start or other.end <= swap.start for other in chosen):
                chosen.append(swap)
                _write(trail, placed[swap.start : swap.end], swap.text)
        return trail

    def _suggested(self, placed: Sequence[Placed], language: str) -> Iterator[tuple[int, int, SpeltTerm, float]]:
        """Each run of words with a term that is spelt like it, and how much less likely the term may be."""
        glossary = self.glossary
        for start in range(len(placed)):
            is_inside = bool(start) and not ends_sentence(placed[start - 1].word.text)
            for end in range(start + 1, min(start + glossary.most_words, len(placed)) + 1):
                _, heard, _ = _parts(span := placed[start:end])
                alike = glossary.alike(sound_of(heard))
                # A term that was heard as it is spelt has no rivals.
                for _, index in [each for each in alike if each[0] == 1] or alike:
                    term = glossary.spelling(index, heard[:1].isupper() and not is_inside)
                    if may_replace(term.given, heard, self._pieces):
                        share = min(self._lexicon.share(each.word.text, language) for each in span)
                        if favour := _favour(term, heard, share, is_name=is_inside and heard[:1].isupper()):
                            yield start, end, term, favour
                if ends_sentence(span[-1].word.text) and len(span[-1].word.letters) > 1:
                    break

    def _try(
        self, letters: str, favour: float, heard: Sequence[Point], words: int, frames: Frames, first: int
    ) -> Routine[float]:
        """How much less likely the letters are than the first `words` along `heard`, or `favour` if it is more."""
        placed = place_words(heard)
        least = heard[placed[words - 1].end - 1].score - favour
        spelt = yield from self._spell(bare_letters(letters), heard[0], least, frames, first)
        if spelt is None:
            return favour
        reading = [spelt, *(yield from self._search.run(spelt, frames, first, None))]
        # Unless the same word still follows, the term has swallowed one or left part of one.
        sequel = next((each.word for each in place_words(reading)), None)
        if sequel and sequel.text.startswith("'s"):
            sequel = next((each.word for each in place_words(reading)[1:]), None)
        expected = next((each.word for each in placed[words:]), None)
        if sequel is None:
            is_whole = expected is None or expected.start >= first + len(frames) - 1
        else:
            is_whole = bool(expected and sequel.text[:1] == " " and sequel.letters[:1] == expected.letters[:1])
        return loss(heard, reading) if is_whole else favour

    def _spell(self, letters: str, point: Point, least: float, frames: Frames, first: int) -> Routine[Point | None]:
        """The end of the likeliest way to write the letters, in any tokens and either case, if it scores `least`."""
        order = count()
        queue: list[tuple[float, int, int, Point, int | None]] = [(0.0, next(order), 0, point, None)]
        for _ in range(_MOST_STEPS):
            if not queue:
                break
            _, _, done, point, token = heapq.heappop(queue)
            if token is not None:
                point = point._replace(prefix=(yield from point.prefix.then(token)))
            if done == len(letters):
                return point
            if point.frame >= first + len(frames):
                continue
            scores, duration = yield from self._search.weigh(point, frames, first)
            for token, length in [(None, 0), *self._pieces.leading(letters[done:])]:
                if (score := point.score + float(scores[-1 if token is None else token])) > least:
                    step = Point(point.frame + max(duration, token is None), point.prefix, score=score)
                    heapq.heappush(queue, (-score, next(order), done + length, step, token))
        return None


def _favour(term: SpeltTerm, heard: str, share: float, *, is_name: bool) -> float:
    """`share` is that of the rarest word that was heard."""
    letters = sound_of(heard)
    if letters == term.letters:
        # A common word often differs from a name only by its capitals.
        is_ordinary = (
            share >= COMMON and heard[1:].islower() and heard.lower() == term.text.lower() and " " not in heard
        )
        return (
            0.0 if is_ordinary and not is_name and heard != term.text else _MOST_OVER_RARE + _NAME_FAVOUR + len(letters)
        )
    if term.letters in letters:
        return 0.0  # This is the term with an ending, or with another word.
    differing = Indel.distance(letters, term.letters)
    likeness = _FAVOUR_PER_LETTER * max((len(letters) + len(term.letters)) / 2 - differing, 0)
    most = _MOST_OVER_COMMON if share >= COMMON else _MOST_OVER_LISTED if share >= RARE else _MOST_OVER_RARE
    return min(likeness, most) + _NAME_FAVOUR * (is_name and not term.given.islower())


def _write(trail: list[Point], span: Sequence[Placed], term: str) -> None:
    """Share a term's text among the tokens of the words that it replaces, so that it takes their time."""
    before, heard, after = _parts(span)
    if heard == term:
        return
    steps = [index for index in range(span[0].start, span[-1].steps[-1] + 1) if trail[index].token]
    marks = b"".join(point.token.piece for point in trail[steps[-1] + 1 : span[-1].end] if point.token).decode()
    words = re.findall(r"\s*\S+", before.removesuffix(term[0]) + term + after.removesuffix(marks))
    starts = [each.start for each in span] if len(words) == len(span) else steps
    texts = dict.fromkeys(steps, "")
    for index, word in enumerate(words):
        texts[starts[index * len(starts) // len(words)]] += word
    if not texts[steps[-1]]:
        # A word ends at the last token that has a letter.
        last = max(index for index, text in texts.items() if text)
        if found := re.fullmatch(r"(.*\w.*)(\w\W*)", texts[last]):
            texts[last], texts[steps[-1]] = found.groups()
    for index, text in texts.items():
        trail[index] = rewritten(trail[index], text.encode(errors="replace"))
