"""Raw PCM bytes, cut anywhere, to mono samples at the engine's rate."""

import struct
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import soxr

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.level import Limiter
from streamd.audio.mixdown import Mixdown
from streamd.audio.signatures import HEAD_BYTES, SNIFF_BYTES, container_name, is_undecided
from streamd.errors import AudioError, SettingsError

MIN_RATE, MAX_RATE = 8_000, 192_000
MAX_CHANNELS = 64
SAMPLE_BYTES = {"s16le": 2, "f32le": 4, "mulaw": 1, "alaw": 1}
_WAV_ENCODINGS = {(1, 16): "s16le", (3, 32): "f32le", (7, 8): "mulaw", (6, 8): "alaw"}
LOUDEST = 2.0**31
"""Float audio may be scaled like integers. Anything larger is not audio."""
_MIXES_PER_S = 40
_S16_STEP = np.float32(1 / 32768)


def _g711_tables() -> dict[str, Floats]:
    """The sample that each byte stands for (ITU-T G.711)."""
    mu, a = np.arange(256) ^ 0xFF, np.arange(256) ^ 0x55
    mu_size = ((((mu & 15) << 3) + 132) << ((mu >> 4) & 7)) - 132
    exponent, fraction = (a >> 4) & 7, ((a & 15) << 4) + 8
    a_size = np.where(exponent == 0, fraction, (fraction + 256) << np.maximum(exponent - 1, 0))
    signed = {"mulaw": np.where(mu & 128, -mu_size, mu_size), "alaw": np.where(a & 128, a_size, -a_size)}
    return {name: (values / 32768).astype(np.float32) for name, values in signed.items()}


_G711 = _g711_tables()


@dataclass(frozen=True, slots=True)
class AudioFormat:
    """How raw audio is laid out. Channels are interleaved."""

    sample_rate: int = SAMPLE_RATE
    encoding: str = "s16le"
    channels: int = 1

    def __post_init__(self) -> None:
        if self.encoding not in SAMPLE_BYTES:
            raise SettingsError(f"encoding must be {', '.join(SAMPLE_BYTES)} or auto, not {self.encoding[:40]!r}")
        if not MIN_RATE <= self.sample_rate <= MAX_RATE:
            raise SettingsError(f"sample_rate must be from {MIN_RATE} to {MAX_RATE}, not {self.sample_rate}")
        if not 1 <= self.channels <= MAX_CHANNELS:
            raise SettingsError(f"channels must be from 1 to {MAX_CHANNELS}, not {self.channels}")

    @property
    def bytes_per_second(self) -> int:
        return self.sample_rate * self.channels * SAMPLE_BYTES[self.encoding]


def plain_wav(head: bytes) -> tuple[AudioFormat, int] | None:
    """The format of a WAV file and the start of its audio, if that is in one of the raw encodings."""
    audio_format, start = None, HEAD_BYTES + 8
    while start <= len(head):
        name, size = struct.unpack_from("<4sI", head, start - 8)
        if name == b"fmt " and size >= 16 and start + 16 <= len(head):
            tag, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", head, start)
            with suppress(SettingsError, KeyError):
                audio_format = AudioFormat(rate, _WAV_ENCODINGS[tag, bits], channels)
        elif name == b"data":
            return (audio_format, start) if audio_format else None
        start += 8 + size + size % 2
    return None


def unpacked(data: bytes, encoding: str) -> Floats:
    if encoding == "s16le":
        samples = np.frombuffer(data, "<i2").astype(np.float32)
        samples *= _S16_STEP
        return samples
    return np.frombuffer(data, "<f4") if encoding == "f32le" else _G711[encoding][np.frombuffer(data, np.uint8)]


class BadSampleError(AudioError):
    """Holds the converted audio that came before the fault, so that no word is lost."""

    def __init__(self, before: Floats) -> None:
        super().__init__("the audio holds NaN, infinite or absurdly large samples; check its encoding")
        self.before = before


class Converter:
    """Resamples, and mixes down unless the channels are kept `separate`.

    Unless the audio is far beyond full scale, the result does not depend on how the input is cut.
    """

    def __init__(self, sample_rate: int, channels: int, *, separate: bool = False) -> None:
        self._separate, self._limiter = separate, Limiter(sample_rate)
        self._mixdown = Mixdown(channels, sample_rate // _MIXES_PER_S) if channels > 1 and not separate else None
        self._resampler = None
        if sample_rate != SAMPLE_RATE:
            self._resampler = soxr.ResampleStream(
                sample_rate, SAMPLE_RATE, channels if separate else 1, dtype="float32"
            )

    def push(self, samples: Floats, *, drain: bool = False) -> Floats:
        """Convert [samples, channels]. `drain` also returns what the filters hold back; more may follow it."""
        if samples.size:
            if not (peak := float(np.abs(samples).max())) <= LOUDEST:
                first_bad = (np.abs(samples) <= LOUDEST).all(axis=1).argmin()
                raise BadSampleError(self.push(samples[:first_bad]))
            samples = self._limiter.push(samples, peak)
        if self._mixdown:
            samples = self._mixdown.push(samples, drain=drain)
        elif not self._separate:
            samples = samples[:, 0]
        if self._resampler is not None:
            samples = self._resampler.resample_chunk(samples.copy(), last=drain)
            if drain:
                self._resampler.clear()
        return samples


class PcmDecoder:
    """Decodes one stream of raw audio. A chunk may end in the middle of a sample."""

    def __init__(self, audio_format: AudioFormat, *, separate: bool = False) -> None:
        self.format = audio_format
        self._converter = Converter(audio_format.sample_rate, audio_format.channels, separate=separate)
        self._rest = b""
        self._head: bytes | None = b""  # It is kept until the audio is known to be no container.
        # Most live audio needs no check and no conversion, and each frame of it passes through here.
        self._is_ready = audio_format == AudioFormat() and not separate

    def push(self, chunk: bytes, *, drain: bool = False) -> Floats:
        encoding, channels = self.format.encoding, self.format.channels
        if chunk and self._head is not None:
            self._head += chunk[:SNIFF_BYTES]
            if name := container_name(self._head):
                raise AudioError(f"this is a {name} file, not raw {encoding} audio; decode it, or use encoding=auto")
            if not is_undecided(self._head):
                self._head = None
        data = self._rest + chunk
        whole = len(data) - len(data) % (SAMPLE_BYTES[encoding] * channels)
        data, self._rest = data[:whole], data[whole:]
        samples = unpacked(data, encoding)
        if self._is_ready:
            return samples
        return self._converter.push(samples.reshape(-1, channels), drain=drain)
