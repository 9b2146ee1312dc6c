"""Decodes audio and video files, known by their content, to samples at the engine's rate."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any, Self, cast

import av
import numpy as np

from streamd.audio import Floats
from streamd.audio.frames import MAX_RATE, MIN_RATE, Timestamps, converted
from streamd.audio.length import reaches
from streamd.audio.nameless import NamelessFile
from streamd.audio.ogg import Chain
from streamd.audio.signatures import container_name, mp3_end, ogg_is_whole, wav_end
from streamd.errors import AudioError

_SHORTFALL_S = 0.3  # Codecs pad and trim by less than this.
_DEMUXERS = {"WAV": "wav", "AIFF": "aiff", "Ogg": "ogg", "FLAC": "flac", "WebM": "matroska", "MP3": "mp3", "MP4": "mov"}
# These formats have no timestamps. FFmpeg makes some up, which go wrong where the sample rate changes.
_WITHOUT_TIMESTAMPS = ("aac", "ac3", "dts", "eac3", "loas", "mp3", "wav")
_MP3_FRAME = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff]")


class Recording:
    """One audio track of a file. Reading it gives all the audio that it holds, and then raises any fault.

    Iterate over it for mono, or over `separate()` for its channels, once.
    """

    def __init__(self, file: IO[bytes], *, track: int | None = None, live: bool = False) -> None:
        """`track` counts audio tracks from 0, and defaults to the one that the file marks.

        A `live` source is decoded with the least reading ahead, may stop anywhere, and has no gaps filled in.
        """
        self._live, self._wanted_track = live, track
        self._damaged = False
        self._held_s = 0.0  # This counts decoded audio, without the gaps.
        self._reached_s = 0.0  # This is the end of the latest packet of any track.
        self._last_packet: av.Packet[Any] | None = None
        with ExitStack() as stack:
            self._source = source = NamelessFile(file)
            if not source.head:
                raise AudioError("it is empty")
            self._kind = container_name(source.head)
            if live and not self._kind and not _MP3_FRAME.match(source.head):
                raise AudioError(f"it is none of {', '.join(_DEMUXERS)}; for raw audio, give its encoding")
            if self._kind == "MP4" and not file.seekable() and b"moov" not in source.head and not live:
                # Its index comes last, so it cannot be decoded as it flows.
                spool = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(source, spool)
                spool.seek(0)
                self._source = NamelessFile(spool)
            self._chain = Chain(source.read) if self._kind == "Ogg" else None
            ogg_duration_s = self._ogg_duration_s() if self._chain and file.seekable() else None
            self._container = self._open(self._chain or self._source)
            stack.callback(lambda: self._container.close())  # A chain replaces the container at each link.
            self._track = _chosen_track(self._container, track)
            self.channels = max(1, self._track.channels)
            self.duration_s = ogg_duration_s if self._chain else _duration_s(self._container, self._track)
            """As the file states it, or as FFmpeg guesses it."""
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def __iter__(self) -> Iterator[Floats]:
        yield from converted(self._timed_frames(), None)
        self._raise_fault()

    def separate(self) -> Iterator[Floats]:
        """Blocks of [samples, channels]."""
        yield from converted(self._timed_frames(), self.channels)
        self._raise_fault()

    def outlasts(self, seconds: float) -> bool:
        """Whether a seekable file surely lasts longer than this. Its header must say so, and its packets agree."""
        if (self.duration_s or 0) <= seconds:
            return False
        position = self._source.tell()
        try:
            self._source.seek(0)
            with self._open(self._source) as whole:
                return reaches(whole, _chosen_track(whole, self._wanted_track), seconds)
        except (AudioError, av.FFmpegError):
            return False
        finally:
            self._source.seek(position)

    def _open(self, source: NamelessFile | Chain) -> av.container.InputContainer:
        # A playlist names other files and hosts; with no protocol allowed, none is opened.
        options, demuxer = {"protocol_whitelist": "none"}, None
        if wav_end(self._source.head) == 0:
            options["ignore_length"] = "1"
        if self._live:
            options |= {"probesize": "32", "analyzeduration": "1"}
            demuxer = _DEMUXERS[self._kind or "MP3"]
        try:
            opened = av.open(cast(Any, source), "r", demuxer, container_options=options, metadata_errors="ignore")
        except av.FFmpegError as error:
            reason = f"this {self._kind} file is cut short or damaged" if self._kind else "it is not audio or video"
            raise AudioError(reason) from error
        return cast(av.container.InputContainer, opened)

    def _ogg_duration_s(self) -> float | None:
        """Ogg gives its length only in its last page, which a reader of one link cannot seek to."""
        duration_s = None
        with suppress(AudioError), self._open(self._source) as whole:
            duration_s = _duration_s(whole, _chosen_track(whole, self._wanted_track))
        self._source.seek(0)
        return duration_s

    def _timed_frames(self) -> Iterator[tuple[float, av.AudioFrame]]:
        """Each frame, with the seconds of silence that come before it."""
        timestamps = Timestamps()
        fills_gaps = not self._live and self._container.format.name not in _WITHOUT_TIMESTAMPS
        while True:
            may_restart = av.format.Flags.ts_discont in av.format.Flags(self._container.format.flags)
            timestamps.start((self._container.start_time or 0) / av.time_base, may_restart=may_restart)
            for frame in self._frames():
                if not MIN_RATE <= frame.sample_rate <= MAX_RATE:
                    raise AudioError(f"its sample rate of {frame.sample_rate} is not from {MIN_RATE} to {MAX_RATE}")
                self._held_s += frame.samples / frame.sample_rate
                yield timestamps.gap_before(frame) if fills_gaps else 0.0, frame
            if not self._open_next_link():
                return

    def _open_next_link(self) -> bool:
        # A live source is not searched past damage, so that its sender can be told that the rest is not being heard.
        while self._chain and not (self._live and self._damaged) and self._chain.advance():
            try:
                container = self._open(self._chain)
                self._container.close()
                self._container = container
                self._track = _chosen_track(container, self._wanted_track)
            except AudioError:
                self._damaged = True
            else:
                return True
        return False

    def _frames(self) -> Iterator[av.AudioFrame]:
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._reached_s = max(self._reached_s, end_s)
                if packet.stream.index != self._track.index:
                    continue
                if packet.size:
                    self._last_packet = packet
                try:
                    yield from self._track.decode(packet)
                except av.FFmpegError:
                    # Tags in the middle or at the end of an MP3 file look like broken packets.
                    if self._container.format.name != "mp3":
                        self._damaged = True
        except av.FFmpegError:
            self._damaged = True

    def _raise_fault(self) -> None:
        if self._live and (self._held_s or not self._damaged):
            return
        if not self._live and self._is_cut():
            raise AudioError(f"it is cut short after {self._held_s:.1f} s")
        if self._damaged:
            raise AudioError(f"it is damaged or cut short; {self._held_s:.1f} s could be read")
        if not self._held_s:
            raise AudioError("it holds no audio")

    def _is_cut(self) -> bool:
        source, stated_s = self._source, (self.duration_s or 0) - _SHORTFALL_S
        if self._chain:
            return not ogg_is_whole(source.tail)
        if self._kind in ("WebM", "MP4"):
            # The picture may go on after the sound.
            return self._reached_s < stated_s
        match self._container.format.name:
            case "wav":
                return source.size < (wav_end(source.head) or 0)
            case "mp3":
                return source.size < mp3_end(source.head)
            case "aiff":
                return self._held_s < stated_s
            case "flac":
                # Trimming by stream copy keeps the old length in the header, but ends the file on a whole frame.
                return self._held_s < stated_s and not _ends_on_flac_frame(source.tail, self._last_packet)
        return False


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


def _duration_s(container: av.container.InputContainer, track: av.AudioStream) -> float | None:
    if track.duration and track.time_base:
        return float(track.duration * track.time_base)
    return container.duration / av.time_base if container.duration else None


def _ends_on_flac_frame(tail: bytes, last_packet: "av.Packet[Any] | None") -> bool:
    """A frame ends with a checksum of itself, which the decoder checks only when it is asked to."""
    if last_packet is None:
        return False
    decoder = av.CodecContext.create("flac", "r")
    decoder.extradata, decoder.options = last_packet.stream.codec_context.extradata, {"err_detect": "crccheck+explode"}
    try:
        return bool(decoder.decode(last_packet)) and tail.endswith(bytes(last_packet)[-len(tail) :])
    except av.FFmpegError:
        return False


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
