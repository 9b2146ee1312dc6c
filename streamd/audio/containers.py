"""Decodes audio and video files, known by their content, to samples at the engine's rate."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any, Self, cast

import av
import numpy as np

from streamd.audio import Floats
from streamd.audio.decoding import TrackDecoder, stated_s
from streamd.audio.frames import RateConversion, Sound, Timestamps
from streamd.audio.length import reaches
from streamd.audio.losses import Losses
from streamd.audio.parts import FilePart, parts
from streamd.audio.pcm import LOUDEST, SAMPLE_BYTES, AudioFormat, plain_wav, unpacked
from streamd.audio.reader import ByteReader, Excerpt
from streamd.errors import AudioError

_DEMUXERS = {
    "WAV": "wav", "AIFF": "aiff", "Ogg": "ogg", "FLAC": "flac", "WebM": "matroska", "MP3": "mp3", "MP4": "mov",
    "AAC": "aac", "AMR": "amr", "CAF": "caf", "WMA": "asf", "W64": "w64", "AU": "au", "AVI": "avi", "FLV": "flv",
}  # fmt: skip
# A part takes far more work than a sample, so an input may not consist of empty ones.
_FREE_PARTS, _PARTS_PER_S = 256, 200

_Sounds = Iterator[tuple[float, Sound]]
"""Each sound, with the seconds of silence that come before it."""


class Recording:
    """One audio track of a file. Reading it gives all the audio that it holds, and then raises if any is missing.

    Iterate over it for mono, or over `separate()` for its channels, once.
    """

    def __init__(self, file: IO[bytes], *, track: int | None = None, live: bool = False) -> None:
        """`track` counts audio tracks from 0, and defaults to the one that the file marks.

        A `live` source is decoded with the least reading ahead, may stop anywhere, and has no gaps filled in.
        """
        self._live, self._wanted_track = live, track
        self._reader, self._losses, self._timestamps = ByteReader(file), Losses(), Timestamps()
        self._conversion = RateConversion(None)
        self._parts = parts(self._reader, live=live)
        self.duration_s: float | None = None
        """As the file states it, or as FFmpeg guesses it."""
        if not self._reader.peek(1):
            raise AudioError("it is empty")
        if (part := next(self._parts, None)) is None:
            raise AudioError("it holds no audio")
        with ExitStack() as self._opened:
            self.channels, self._first = self._begin(part)
            self._kind = part.kind
            if self._reader.size and part.kind in ("WAV", "AIFF", "Ogg", "MP3", "AAC", "AMR"):
                self._measure(self._reader.size)
            opened = self._opened.pop_all()
        self._opened = opened

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def __iter__(self) -> Iterator[Floats]:
        return self._blocks(None)

    def separate(self) -> Iterator[Floats]:
        """Blocks of [samples, channels]."""
        return self._blocks(self.channels)

    def drain(self) -> Iterator[Floats]:
        """What the filters hold back, while a live source waits for its next bytes."""
        return self._conversion.drain()

    def outlasts(self, seconds: float) -> bool:
        """Whether a seekable file surely lasts longer than this. Its header must say so, and its packets agree."""
        if (self.duration_s or 0) > seconds:
            with suppress(AudioError, av.FFmpegError), self._open_whole() as whole:
                return reaches(whole, _chosen_track(whole, self._wanted_track), seconds)
        return False

    def _measure(self, size: int) -> None:
        """These kinds are read as they flow, and FFmpeg has to seek to find their length."""
        with suppress(AudioError), self._open_whole() as whole:
            track = _chosen_track(whole, self._wanted_track)
            bit_rate = track.codec_context.bit_rate if self._kind in ("WAV", "AIFF") else None
            self.duration_s = 8 * size / bit_rate if bit_rate else stated_s(whole, track)

    def _open_whole(self) -> av.container.InputContainer:
        return self._open(Excerpt(self._reader.file, 0, self._reader.size or 0), self._kind)

    def _open(self, source: FilePart | Excerpt, kind: str | None) -> av.container.InputContainer:
        # A playlist names other files and hosts; with no protocol allowed, none is opened.
        options = {"protocol_whitelist": "none"} | ({"ignore_length": "1"} if kind == "WAV" else {})
        if self._live and kind != "FLV":  # FLV does not list its tracks, so FFmpeg has to look for them.
            options |= {"probesize": "32", "analyzeduration": "1"}
        demuxer = _DEMUXERS[kind] if kind else None
        try:
            opened = av.open(cast(Any, source), "r", demuxer, container_options=options, metadata_errors="ignore")
        except (av.FFmpegError, EOFError) as error:
            reason = f"this {kind} file is cut short or damaged" if kind else "it is not audio or video"
            raise AudioError(reason) from error
        return cast(av.container.InputContainer, opened)

    def _begin(self, part: FilePart) -> tuple[int, _Sounds]:
        """Open a part, and return its channels and its audio."""
        if self._live and part.kind == "WAV" and (plain := plain_wav(part.header)):
            # FFmpeg would read two seconds ahead before it began.
            return plain[0].channels, _plain_sounds(part, *plain)
        if self._live and not part.kind and not part.tagged_bytes:
            raise AudioError(f"it is none of {', '.join(_DEMUXERS)}; for raw audio, give its encoding")
        source = part.source()
        if source is part and part.index_comes_last():
            if self._live:
                raise AudioError(f"this {part.kind} file has its index at the end, so it cannot be streamed; upload it")
            shutil.copyfileobj(part, spool := self._opened.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
            source = Excerpt(spool, 0, part.size)
        container = self._opened.enter_context(self._open(source, part.kind or ("MP3" if self._live else None)))
        track = _chosen_track(container, self._wanted_track)
        self.duration_s = self.duration_s or stated_s(container, track)
        return max(1, track.channels), self._decoded(part, TrackDecoder(part, container, track, self._losses))

    def _decoded(self, part: FilePart, decoder: TrackDecoder) -> _Sounds:
        yield from decoder.sounds(self._timestamps)
        part.finish()
        decoder.account_for_end(may_stop=self._live)

    def _sounds(self) -> _Sounds:
        yield from self._first
        for count, part in enumerate(self._parts):
            self._opened.close()
            if count > _FREE_PARTS + _PARTS_PER_S * self._losses.position_s:
                raise AudioError("it is made of too many files that hold next to no audio")
            try:
                _, sounds = self._begin(part)
            except AudioError as error:
                if part.kind:  # Anything else is padding, or what is left of a tag.
                    self._losses.add_fault(f"what is joined to it at {self._losses.position_s:.1f} s is lost: {error}")
                part.mark_used()
            else:
                yield from sounds

    def _blocks(self, channels: int | None) -> Iterator[Floats]:
        self._conversion, losses = RateConversion(channels), self._losses
        try:
            for gap_s, sound in self._sounds():
                losses.position_s += gap_s
                if not (is_sound := np.abs(sound.samples) <= LOUDEST).all():
                    losses.add_hole(float(1 - is_sound.mean()) * sound.seconds)
                    sound.samples[~is_sound] = 0
                losses.position_s += sound.seconds
                yield from self._conversion.push(0.0 if self._live else gap_s, sound)
        except AudioError as error:
            losses.add_fault(str(error))
        yield from self.drain()
        losses.check()
        if not losses.position_s and not self._live:
            raise AudioError("it holds no audio")


def _plain_sounds(part: FilePart, audio_format: AudioFormat, start: int) -> _Sounds:
    rate, encoding, channels = audio_format.sample_rate, audio_format.encoding, audio_format.channels
    while part.size < start and part.read(start - part.size):
        pass
    data = b""
    while more := part.read():
        data += more
        whole = len(data) - len(data) % (SAMPLE_BYTES[encoding] * channels)
        samples, data = unpacked(data[:whole], encoding), data[whole:]
        yield 0.0, Sound(samples.reshape(-1, channels).copy(), rate, ("",) * channels)


def _chosen_track(container: av.container.InputContainer, number: int | None) -> av.AudioStream:
    tracks = container.streams.audio
    if not tracks:
        raise AudioError("it has no audio track")
    if number is None:
        marked = (index for index, track in enumerate(tracks) if track.disposition & av.stream.Disposition.default)
        number = next(marked, 0)
    if not 0 <= number < len(tracks):
        names = [f"{index} ({track.language})" if track.language else str(index) for index, track in enumerate(tracks)]
        raise AudioError(f"it has no audio track {number}; it has {', '.join(names)}")
    if tracks[number].codec_context is None:
        raise AudioError(f"FFmpeg has no decoder for audio track {number}")
    return tracks[number]


def gathered(blocks: Iterable[Floats], samples: int) -> Iterator[Floats]:
    """The same audio, at least `samples` at a time. What came before a fault is given before the fault is raised."""
    held: list[Floats] = []
    count = 0
    try:
        for block in blocks:
            held.append(block)
            count += len(block)
            if count >= samples:
                yield np.concatenate(held)
                held, count = [], 0
    except AudioError:
        if count:
            yield np.concatenate(held)
        raise
    if count:
        yield np.concatenate(held)
