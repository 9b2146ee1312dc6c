"""The audio that one connection plays, and what is said in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, repeat

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from streamd.audio import SAMPLE_RATE
from streamd.measure.manifest import Item
from streamd.measure.scoring import Timed, units
from streamd.models.vad.detector import BLOCK_SAMPLES, Vad, VadState

FRAME_SAMPLES = 640
FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
_FRAME_BYTES = 2 * FRAME_SAMPLES
_CUT_SEARCH_UNITS = 60
_SPEECH_PROBABILITY = 0.5


@dataclass(frozen=True)
class Clip:
    """A recording in whole frames, with the ones that hold speech marked."""

    item: Item
    pcm: bytes
    voiced: NDArray[np.bool_]

    @classmethod
    def of(cls, item: Item, vad: Vad) -> "Clip":
        samples = item.samples()
        blocks = np.pad(samples, (0, FRAME_SAMPLES + -(len(samples) + FRAME_SAMPLES) % BLOCK_SAMPLES))
        middles = np.arange(0, len(samples), FRAME_SAMPLES) + FRAME_SAMPLES // 2
        voiced = vad.detect([(VadState(), blocks)])[0][middles // BLOCK_SAMPLES] >= _SPEECH_PROBABILITY
        pcm = (blocks[: len(voiced) * FRAME_SAMPLES] * 32768).clip(-32768, 32767).astype("<i2").tobytes()
        return cls(item, pcm, voiced & bool(item.text.strip()))


class Playlist:
    """Clips in turn from `first`, with silence between them, cut after `frames`."""

    def __init__(self, clips: Sequence[Clip], first: int, frames: int, silence_frames: int) -> None:
        self.frames, self._silence_frames = frames, silence_frames
        self._parts: list[tuple[int, Clip]] = []  # Each clip comes with its first frame.
        at = 0
        for clip in islice(cycle(clips), first % len(clips), None):
            if at >= frames:
                break
            self._parts.append((at, clip))
            at += len(clip.voiced) + silence_frames
        self.language = self._parts[0][1].item.language or "en"
        self.voiced = np.concatenate([at + np.flatnonzero(clip.voiced[: frames - at]) for at, clip in self._parts])

    def __len__(self) -> int:
        return len(self._parts)

    def audio(self) -> Iterator[bytes]:
        def uncut() -> Iterator[bytes]:
            for _, clip in self._parts:
                yield from (clip.pcm[first : first + _FRAME_BYTES] for first in range(0, len(clip.pcm), _FRAME_BYTES))
                yield from repeat(bytes(_FRAME_BYTES), self._silence_frames)

        return islice(uncut(), self.frames)

    def words(self) -> list[Timed]:
        """Those with known times."""
        return [
            (word, start + at * FRAME_S, end + at * FRAME_S)
            for at, clip in self._parts
            for word, start, end in clip.item.words or []
            if (start + end) / 2 <= (self.frames - at) * FRAME_S
        ]

    def reference(self, heard: str) -> str:
        """Where the last clip was cut and has no word times, its text is cut where it fits `heard` best."""
        *whole, (at, last) = self._parts
        before, played = " ".join(clip.item.text for _, clip in whole), self.frames - at
        if played >= len(last.voiced):
            return f"{before} {last.item.text}"
        if last.item.words:
            kept = [word for word, start, end in last.item.words if (start + end) / 2 <= played * FRAME_S]
            return " ".join([before, *kept])
        head, tail, got = (units(text, self.language) for text in (before, last.item.text, heard))
        expected = round(len(tail) * last.voiced[:played].sum() / max(last.voiced.sum(), 1))
        margin = min(_CUT_SEARCH_UNITS, 2 + expected // 4)
        counts = range(max(0, expected - margin), expected + margin)
        return " ".join([before, *tail[: min(counts, key=lambda n: Levenshtein.distance(head + tail[:n], got))]])
