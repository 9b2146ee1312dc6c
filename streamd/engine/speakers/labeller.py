"""One stream's settled words on their way to a label. It has no I/O, threads or clock. Positions are heard samples.

Until a word has its label, the captions are told that it is tentative. So it is shown as early as ever, and no stable
text has to be taken back when the voice turns out to have changed.
"""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.ring import RingBuffer
from streamd.engine.stream.captions import LabelledPiece, seconds
from streamd.engine.stream.options import StreamOptions
from streamd.engine.stream.state import Captioned
from streamd.events import Speakers
from streamd.models.contract import Chunk, Piece, Update
from streamd.models.speakers.clustering import REMEMBERED_PHRASES, Voices
from streamd.models.speakers.phrases import Phrase, PhraseCutter

_KEPT_SAMPLES = 45 * SAMPLE_RATE  # No model takes this long to settle a word.
_MAX_CLIP_SAMPLES = 3 * SAMPLE_RATE
_MAX_WAITING_PHRASES = 12  # With more, a live stream's steps wait for the labels.
_PHRASES_IN_A_JOB = 3


class PhraseAudio(NamedTuple):
    """A phrase's audio."""

    samples: Floats
    change: float


class Findings(NamedTuple):
    labels: list[int]  # These are for the oldest phrases that have had none.
    changes: dict[int, int]  # These are better ones, by the number of the phrase.


@dataclass(frozen=True, eq=False)
class Hearing:
    """What a stream brings to a job. Only that job's thread touches `voices` until it has returned."""

    voices: Voices
    known: Sequence[Floats]
    clips: list[PhraseAudio]
    closes: bool

    @property
    def audio(self) -> list[Floats]:
        return [*self.known, *(clip.samples for clip in self.clips)]

    def judge(self, embeddings: Floats) -> Findings:
        """It takes an embedding for each of `audio`."""
        for samples, embedding in zip(self.known, embeddings, strict=False):
            self.voices.enrol(embedding, len(samples) / SAMPLE_RATE)
        labels = []
        for clip, embedding in zip(self.clips, embeddings[len(self.known) :], strict=True):
            labels += self.voices.hear(embedding, len(clip.samples) / SAMPLE_RATE, clip.change)
        if self.closes:
            labels += self.voices.close()
        return Findings(labels, self.voices.changes())


@dataclass(slots=True)
class _Said:
    """A phrase that has had its first label."""

    start: int
    words: int
    label: int
    segment: int | None = None


class Labeller:
    def __init__(self, options: StreamOptions) -> None:
        self._voices = Voices(None if options.speakers == "auto" else options.speakers)
        self._known, self._first = options.known_voices, options.first_speaker
        self._relabels = options.gets_better_labels
        self._audio, self._cutter = RingBuffer(_KEPT_SAMPLES), PhraseCutter()
        # A word passes from the cutter to `_unlabelled`, and from there to `_labelled` and the captions.
        self._unlabelled: deque[Phrase] = deque()
        self._clips: deque[PhraseAudio] = (
            deque()
        )  # These are of the newest of those phrases, which no job has taken yet.
        self._labelled: list[Piece] = []
        self._must_close = False
        self._said: dict[int, _Said] = {}
        self._next_number = 0
        self._segments: dict[int, int] = {}  # The label that each recent segment was last said to have.

    @property
    def has_work(self) -> bool:
        return bool(self._clips) or self._must_close

    @property
    def is_behind(self) -> bool:
        return len(self._clips) > _MAX_WAITING_PHRASES

    def follow(self, chunk: Chunk, start: int, update: Update, *, closes: bool) -> None:
        """Take a step's audio, which lies at `start`, and its settled words. Audio that was declined comes again."""
        audio, new = self._audio, chunk.samples[self._audio.end - start :]
        audio.discard(audio.end + len(new) - _KEPT_SAMPLES)
        audio.write(new)
        phrases = [phrase for piece in update.settled for phrase in self._cutter.push(piece)]
        for phrase in [*phrases, *(self._cutter.close() if closes else [])]:
            first = min(max(phrase.start, audio.start), audio.end)
            end = max(first, min(phrase.end, first + _MAX_CLIP_SAMPLES, audio.end))
            self._unlabelled.append(phrase)
            self._clips.append(
                PhraseAudio(audio.read(first, end) if end > first else np.zeros(0, np.float32), phrase.change)
            )
            audio.discard(first)
        self._must_close = closes and bool(self._unlabelled)
        if closes:
            audio.discard(audio.end if update.declined_from is None else update.declined_from)

    def take(self) -> Hearing:
        clips = [self._clips.popleft() for _ in range(min(len(self._clips), _PHRASES_IN_A_JOB))]
        known, self._known = self._known, ()
        if closes := self._must_close and not self._clips:
            self._must_close = False
        return Hearing(self._voices, known, clips, closes)

    def apply(self, findings: Findings) -> None:
        for label in findings.labels:
            phrase = self._unlabelled.popleft()
            self._labelled += (_with_label(piece, self._first + label) for piece in phrase.pieces)
            self._said[self._next_number] = _Said(phrase.start, len(phrase.pieces), self._first + label)
            self._said.pop(self._next_number - REMEMBERED_PHRASES, None)
            self._next_number += 1
        for number, label in findings.changes.items():
            if number in self._said:
                self._said[number].label = self._first + label

    def waiting(self) -> list[Piece]:
        """The settled words that the captions have not been given."""
        unlabelled = (piece for phrase in self._unlabelled for piece in phrase.pieces)
        return [*self._labelled, *unlabelled, *self._cutter.open]

    def release(self, update: Update) -> Update:
        """The update in which just the labelled words are settled."""
        settled, self._labelled = self._labelled, []
        return replace(update, settled=settled, tentative=[*self.waiting(), *update.tentative])

    def wrote(self, captioned: Captioned) -> None:
        """Note which phrases went into which finals."""
        if not self._relabels:
            return
        for final in captioned.finals:
            if final.speaker is not None:
                self._segments[final.segment] = final.speaker
                for said in self._said.values():
                    if said.segment is None and seconds(said.start + captioned.place.offset) < final.end:
                        said.segment = final.segment
        if captioned.chunk.closes:
            for said in self._said.values():  # A phrase whose times are astray must not join a later span's final.
                said.segment = -1 if said.segment is None else said.segment

    def better_labels(self) -> list[Speakers]:
        """A segment has the voice of most of its words, and keeps its label once any of them are forgotten."""
        if not self._segments:
            return []
        votes: dict[int, Counter[int]] = {}
        for said in self._said.values():
            if said.segment is not None and said.segment in self._segments:
                votes.setdefault(said.segment, Counter())[said.label] += said.words
        if len(self._said) == REMEMBERED_PHRASES and votes:
            del votes[min(votes)]
        winners = {segment: own.most_common(1)[0][0] for segment, own in votes.items()}
        changed = {segment: label for segment, label in winners.items() if label != self._segments[segment]}
        self._segments.update(changed)
        while len(self._segments) > REMEMBERED_PHRASES:
            del self._segments[next(iter(self._segments))]
        return [Speakers(changed)] if changed else []

    def label_of(self, segment: int) -> int | None:
        """The newest label of a recent segment."""
        return self._segments.get(segment)


def _with_label(piece: Piece, speaker: int) -> LabelledPiece:
    return LabelledPiece(**{each.name: getattr(piece, each.name) for each in fields(Piece)}, speaker=speaker)
