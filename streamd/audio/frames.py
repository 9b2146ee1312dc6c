"""From FFmpeg's decoded frames to samples at the engine's rate, placed by the container's timestamps."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import av
import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.mixdown import channel_gains
from streamd.audio.pcm import LOUDEST, Converter
from streamd.errors import AudioError

MIN_RATE, MAX_RATE = 1_000, 768_000
LONGEST_JUMP_S = 3_600
"""Timestamps that jump further than this have been restarted, and no time has passed."""
MAX_SILENCE_S = 24 * 3_600
"""The most silence that one file's jumps may add up to. A few bytes can ask for an hour of it."""

_JITTER_S = 0.1  # Timestamps are rounded, and recorders stamp packets a little late.
_RESTART_S = 2.0  # A shorter step back is uneven timing, which will come right again.
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


class Sound(NamedTuple):
    """Decoded audio at its own rate."""

    samples: Floats  # [samples, channels], with full scale at ±1.
    rate: int
    loudspeakers: tuple[str, ...]  # FFmpeg's name for each channel.

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


class Timestamps:
    """Says how much silence belongs before each frame, so that words keep the time that a player shows."""

    def __init__(self) -> None:
        self._silence_s = 0.0
        self.start(0.0, may_restart=False)

    def start(self, origin_s: float, *, may_restart: bool) -> None:
        """Begin a container. In one that `may_restart`, such as a broadcast, the timestamps may also jump back."""
        self._expected_s, self._may_restart = origin_s, may_restart

    def gap_before(self, stated_s: float | None, length_s: float) -> float:
        """Audio that overlaps what came before it is kept, and the next gap is that much shorter."""
        gap_s = 0.0
        jump_s = 0.0 if stated_s is None else stated_s - self._expected_s
        if abs(jump_s) > LONGEST_JUMP_S or (jump_s < -_RESTART_S and self._may_restart):
            self._expected_s += jump_s
        elif jump_s > _JITTER_S:
            gap_s = jump_s
        self._expected_s += gap_s + length_s
        self._silence_s += gap_s
        if self._silence_s > MAX_SILENCE_S:
            raise AudioError(f"its timestamps skip more than {MAX_SILENCE_S // 3_600} hours in all")
        return gap_s


class _Mixed:
    """Converts frames of one rate and layout to mono."""

    def __init__(self, sound: Sound) -> None:
        self._gains = channel_gains(sound.loudspeakers)
        self._converter = Converter(sound.rate, len(sound.loudspeakers))

    def push(self, samples: Floats, *, drain: bool = False) -> Floats:
        return self._converter.push(np.clip(samples * self._gains, -LOUDEST, LOUDEST), drain=drain)


class _Separate:
    """Converts frames of one rate and layout to a fixed number of channels."""

    def __init__(self, sound: Sound, channels: int) -> None:
        self._converters = [Converter(sound.rate, 1) for _ in range(channels)]

    def push(self, samples: Floats, *, drain: bool = False) -> Floats:
        # Where a file changes its layout, missing channels are silent and further ones join the earlier ones.
        channels = len(self._converters)
        columns = [samples[:, index::channels].sum(axis=1, keepdims=True) for index in range(channels)]
        pairs = zip(self._converters, columns, strict=True)
        return np.stack([converter.push(column, drain=drain) for converter, column in pairs], axis=1)


class RateConversion:
    """Gives mono, or else [samples, channels]. Files that were joined may change their rate or layout on the way."""

    def __init__(self, channels: int | None) -> None:
        self._channels = channels
        self._converter: _Mixed | _Separate | None = None
        self._form: tuple[int, tuple[str, ...]] = (0, ())

    def push(self, gap_s: float, sound: Sound) -> Iterator[Floats]:
        """Takes a sound with the seconds of silence before it."""
        if self._converter is None or gap_s or self._form != (sound.rate, sound.loudspeakers):
            yield from self.drain()
            yield from _silence(gap_s, self._channels)
            self._form = (sound.rate, sound.loudspeakers)
            self._converter = _Separate(sound, self._channels) if self._channels else _Mixed(sound)
        yield self._converter.push(sound.samples)

    def drain(self) -> Iterator[Floats]:
        """What the filters hold back. More may follow it."""
        if self._converter:
            yield self._converter.push(np.zeros((0, len(self._form[1])), np.float32), drain=True)


def _silence(seconds: float, channels: int | None) -> Iterator[Floats]:
    total = round(seconds * SAMPLE_RATE)
    for first in range(0, total, SAMPLE_RATE):
        samples = min(SAMPLE_RATE, total - first)
        yield np.zeros((samples, channels) if channels else samples, np.float32)


def sound_of(frame: av.AudioFrame) -> Sound:
    if not MIN_RATE <= frame.sample_rate <= MAX_RATE:
        raise AudioError(f"its sample rate of {frame.sample_rate} is not from {MIN_RATE} to {MAX_RATE}")
    dtype = np.dtype(_SAMPLE_TYPES[frame.format.name.removesuffix("p")])
    channels = frame.layout.nb_channels
    if frame.format.is_planar:
        planes = [np.frombuffer(cast(bytes, plane), dtype, frame.samples) for plane in frame.planes[:channels]]
        raw = np.stack(planes, axis=1)
    else:
        raw = np.frombuffer(cast(bytes, frame.planes[0]), dtype, frame.samples * channels).reshape(-1, channels)
    samples: Floats = raw.astype(np.float32)
    if dtype.kind != "f":
        samples /= 2.0 ** (8 * dtype.itemsize - 1)
    if dtype.kind == "u":
        samples -= 1
    return Sound(samples, frame.sample_rate, tuple(channel.name for channel in frame.layout.channels))
