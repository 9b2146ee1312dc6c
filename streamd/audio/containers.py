"""Decodes audio and video files, known by their content, to mono samples at the engine's rate."""

import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, Self, cast

import av
import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.pcm import Converter
from streamd.audio.signatures import container_name, mp3_end, ogg_is_whole, tag_bytes, wav_end
from streamd.errors import AudioError

_HEAD_BYTES = 8_192
_MAX_TAG_BYTES = 32 << 20
_TAIL_BYTES = 66_000  # more than the largest Ogg page
_SHORTFALL_S = 0.3  # codecs pad and trim by less than this
_MAX_LEAD_S = 3_600
_MAX_RATE = 768_000
_DEMUXERS = {"WAV": "wav", "AIFF": "aiff", "Ogg": "ogg", "FLAC": "flac", "WebM": "matroska", "MP3": "mp3", "MP4": "mov"}


class _Source:
    """Hides the file's name from FFmpeg, which would trust its extension, and keeps the bytes at both ends."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.head = file.read(_HEAD_BYTES)
        self.head += file.read(min(tag_bytes(self.head), _MAX_TAG_BYTES))
        if file.seekable():
            self.size = file.seek(0, io.SEEK_END)
            file.seek(max(0, self.size - _TAIL_BYTES))
            self.tail, self._unread = file.read(), b""
            file.seek(0)
            self.seek, self.tell = file.seek, file.tell
        else:
            self.size, self.tail, self._unread = len(self.head), self.head, self.head

    def read(self, size: int = _TAIL_BYTES) -> bytes:
        if self._unread:
            data, self._unread = self._unread[:size], self._unread[size:]
            return data
        if self._file.seekable():
            return self._file.read(size)
        data = cast(bytes, getattr(self._file, "read1", self._file.read)(size))  # a live pipe gives what it has
        self.size, self.tail = self.size + len(data), (self.tail + data)[-_TAIL_BYTES:]
        return data


class Recording:
    """The first audio track of a file. Iterating gives all the audio that it holds, and then raises any fault."""

    def __init__(self, file: IO[bytes], *, live: bool = False) -> None:
        """A `live` source is decoded with the least reading ahead, and may stop anywhere."""
        self._live = live
        with ExitStack() as stack:
            self._source = source = _Source(file)
            if not source.head:
                raise AudioError("it is empty")
            self._kind = container_name(source.head)
            if self._kind == "MP4" and not file.seekable() and b"moov" not in source.head and not live:
                # Its index comes last, so it cannot be decoded as it flows.
                spool = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(source, spool)
                spool.seek(0)
                self._source = source = _Source(spool)
            # A playlist names other files and hosts; with no protocol allowed, none is opened.
            options = {"protocol_whitelist": "none"} | ({"ignore_length": "1"} if wav_end(source.head) == 0 else {})
            demuxer = _DEMUXERS.get(self._kind or "", "mp3") if live else None
            if live and not self._kind and not re.match(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff]", source.head):
                raise AudioError(f"it is none of {', '.join(_DEMUXERS)}; for raw audio, give its encoding")
            if live:
                options |= {"probesize": "32", "analyzeduration": "1"}
            try:
                opened = av.open(cast(Any, source), "r", demuxer, container_options=options, metadata_errors="ignore")
            except av.FFmpegError as error:
                reason = f"this {self._kind} file is cut short or damaged" if self._kind else "it is not audio or video"
                raise AudioError(reason) from error
            self._container = stack.enter_context(opened)
            if not self._container.streams.audio:
                raise AudioError("it has no audio track")
            self._track = self._container.streams.audio[0]
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def duration_s(self) -> float | None:
        """As the file states it, or as FFmpeg guesses it."""
        track = self._track
        if track.duration and track.time_base:
            return float(track.duration * track.time_base)
        return self._container.duration / av.time_base if self._container.duration else None

    def __iter__(self) -> Iterator[Floats]:
        self._damaged, self._reached_s, samples = False, 0.0, 0
        # Sound may start after the picture, and subtitles must keep the picture's time.
        track_start_s = float((self._track.start_time or 0) * (self._track.time_base or 0))
        lead_s = track_start_s - (self._container.start_time or 0) / av.time_base
        lead = round(min(lead_s, _MAX_LEAD_S) * SAMPLE_RATE) if lead_s > 0.1 else 0
        for first in range(0, lead, SAMPLE_RATE):
            yield np.zeros(min(SAMPLE_RATE, lead - first), np.float32)
        for block in self._blocks():
            samples += len(block)
            yield block
        held_s = samples / SAMPLE_RATE
        if self._live and (samples or not self._damaged):
            return
        if not self._live and self._is_cut(held_s):
            raise AudioError(f"it is cut short after {held_s:.1f} s")
        if self._damaged:
            raise AudioError(f"it is damaged or cut short; {held_s:.1f} s could be read")
        if not samples:
            raise AudioError("it holds no audio")

    def _frames(self) -> Iterator[av.AudioFrame]:
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._reached_s = max(self._reached_s, end_s)
                if packet.stream.index == self._track.index:
                    try:
                        yield from self._track.decode(packet)
                    except av.FFmpegError:
                        # Tags in the middle or at the end of an MP3 file look like broken packets.
                        self._damaged |= self._container.format.name != "mp3"
        except av.FFmpegError:
            self._damaged = True

    def _blocks(self) -> Iterator[Floats]:
        """Files that were joined end to end may change rate or channels on the way."""
        layout, converter, nothing = None, None, np.zeros((0, 1), np.float32)
        for frame in self._frames():
            channels = frame.layout.nb_channels
            if converter is None or layout != (frame.sample_rate, channels):
                if not 1_000 <= frame.sample_rate <= _MAX_RATE:
                    raise AudioError(f"its sample rate of {frame.sample_rate} is not from 1000 to {_MAX_RATE}")
                if converter:
                    yield converter.push(nothing, drain=True)
                layout, nothing = (frame.sample_rate, channels), np.zeros((0, channels), np.float32)
                converter = Converter(*layout)
            yield converter.push(_samples(frame))
        if converter:
            yield converter.push(nothing, drain=True)

    def _is_cut(self, held_s: float) -> bool:
        source, name = self._source, self._container.format.name
        if name in ("wav", "mp3"):
            return source.size < (mp3_end(source.head) if name == "mp3" else wav_end(source.head) or 0)
        if name == "ogg":
            return not ogg_is_whole(source.tail)
        stated_s = (self.duration_s or 0) - _SHORTFALL_S
        if self._kind in ("WebM", "MP4"):  # the picture may go on after the sound
            return self._reached_s < stated_s
        return name in ("flac", "aiff") and held_s < stated_s


def _samples(frame: av.AudioFrame) -> Floats:
    """[samples, channels], scaled to ±1."""
    kind = frame.format.name.removesuffix("p")
    dtype = np.dtype({"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}[kind])
    channels = frame.layout.nb_channels
    if frame.format.is_planar:
        raw = np.stack(
            [np.frombuffer(cast(bytes, plane), dtype, frame.samples) for plane in frame.planes[:channels]], axis=1
        )
    else:
        raw = np.frombuffer(cast(bytes, frame.planes[0]), dtype, frame.samples * channels).reshape(-1, channels)
    samples: Floats = raw.astype(np.float32)
    if dtype.kind != "f":
        samples = samples / np.float32(2.0 ** (8 * dtype.itemsize - 1)) - np.float32(dtype.kind == "u")
    return samples
