"""Decodes one part's track, and tells audio that is missing from audio that never was.

Timestamps that jump are a pause in the recording. They are a loss only where bytes could not be read.
"""

from collections.abc import Iterator
from typing import cast

import av
import numpy as np

from streamd.audio.frames import Sound, Timestamps, sound_of
from streamd.audio.losses import TOLERANCE_S, Losses
from streamd.audio.parts import FilePart
from streamd.audio.signatures import HEAD_BYTES, frame_bytes

# These formats have no timestamps. FFmpeg makes some up, which go wrong where the sample rate changes.
_WITHOUT_TIMESTAMPS = ("aac", "ac3", "aiff", "amr", "dts", "eac3", "loas", "mp3", "wav")
_AMR_SILENCE_TYPES = {"amrnb": (8, 15), "amrwb": (9, 15)}
_AMR_FRAMES_PER_S = 50
_FLAC_VARYING = b"\xff\xf9"
_MAX_RETRIES = 64
_FRAMING_BYTES = 300  # A container may put this much between two packets.
_INDEX_SHARE = 0.02  # Matroska's index, after its last packet, is a smaller share of the file.
_RECORDER_ERROR_S = 2.0  # A browser recording has no length, so web pages write one in from their own clock.
_SUSPECT_S = 2.0  # A jump in the timestamps may show this long after the damage that caused it.


class TrackDecoder:
    def __init__(
        self, part: FilePart, container: av.container.InputContainer, track: av.AudioStream, losses: Losses
    ) -> None:
        self._part, self._container, self._track, self._losses = part, container, track, losses
        self._has_timestamps = container.format.name not in _WITHOUT_TIMESTAMPS
        self._held_s = self._reached_s = 0.0  # The audio that was decoded, and the end of any track's last packet.
        self._good_bytes = self._packet_bytes = self._other_bytes = 0
        self._position = self._end = self._most_framing = 0  # These follow the packets through the part's bytes.
        self._refused: list[tuple[int, float]] = []  # The size and length of each packet since the last good one.
        self._suspect_until_s = -1.0
        self._first_damage_s: float | None = None
        self._ends_inside_packet = False
        if part.kind == "FLAC":
            track.codec_context.options = {"err_detect": "crccheck+explode"}

    def sounds(self, timestamps: Timestamps) -> Iterator[tuple[float, Sound]]:
        """Each sound, with the seconds of silence that come before it."""
        may_restart = av.format.Flags.ts_discont in av.format.Flags(self._container.format.flags)
        timestamps.start((self._container.start_time or 0) / av.time_base, may_restart=may_restart)
        for packet in self._packets():
            for at_s, sound in self._decoded(packet):
                if self._has_timestamps:
                    gap_s = timestamps.gap_before(at_s, sound.seconds)
                    # FLAC's timestamps count its frames, so they skip only the frames that are gone.
                    if self._held_s <= self._suspect_until_s or (self._part.kind == "FLAC" and self._held_s):
                        self._losses.add_hole(gap_s)
                else:
                    gap_s = self._refused_s() if self._held_s else 0.0
                    self._losses.add_hole(gap_s)
                    if gap_s and self._first_damage_s is None:
                        self._first_damage_s = self._losses.position_s
                self._refused.clear()
                self._held_s += sound.seconds
                yield gap_s, sound

    def account_for_end(self, *, may_stop: bool) -> None:
        """Call this once all of the part has been read. A live source `may_stop` anywhere."""
        part = self._part
        if not self._held_s:
            if self._refused and not may_stop:
                self._losses.add_fault(f"it is damaged at {self._losses.position_s:.1f} s, and nothing can be decoded")
            return
        # One packet that cannot be decoded is how many recorders end a file.
        self._losses.add_hole(sum(seconds for _, seconds in self._refused[1:]))
        if part.kind == "AAC" and ((at_s := self._first_damage_s) is not None or self._refused):
            # FFmpeg drops the bytes between frames unseen, and nothing tells how many are gone altogether.
            self._losses.add_hole(dropped_s := self._seconds_of(part.size - self._packet_bytes), at_s)
            if at_s is not None and dropped_s <= TOLERANCE_S and not may_stop:
                self._losses.add_fault(f"it is damaged at {at_s:.1f} s, where an unknown amount is missing")
        if may_stop:
            return
        lacks_bytes = (part.stated_bytes or 0) - part.size
        if part.kind == "AVI" and part.stated_bytes and self._track.frames and self._track.time_base:
            # Its timestamps only count the packets that are found, and its header says how many there were.
            short_s = float(self._track.frames * self._track.time_base) - self._reached_s
            if short_s > TOLERANCE_S and lacks_bytes > 0:
                self._losses.add_cut(short_s)
            elif short_s > TOLERANCE_S and self._first_damage_s is not None:
                self._losses.add_hole(short_s, self._first_damage_s)
        elif part.is_fragmented and lacks_bytes > 0:
            # What FFmpeg left unread of the last piece is lost too, and nothing tells whether more pieces followed.
            self._losses.add_cut(self._seconds_of(part.size - self._end + lacks_bytes), "at least")
        elif (missing_s := self._missing_end_s(lacks_bytes)) > TOLERANCE_S:
            self._losses.add_cut(missing_s)
        elif self._ends_inside_packet:
            self._losses.add_cut(None)

    def _missing_end_s(self, lacks_bytes: int) -> float:
        """A stated length alone proves nothing: bytes must be lacking or unreadable too."""
        part = self._part
        unread_bytes = part.size - self._end
        # The picture may go on after the sound.
        reached_s = self._reached_s if self._has_timestamps else self._held_s
        short_s = (stated_s(self._container, self._track) or 0) - reached_s
        match part.kind:
            case "Ogg":
                return self._seconds_of(unread_bytes + part.overwritten_bytes - _FRAMING_BYTES)
            case "MP4":
                return short_s if lacks_bytes > 0 else self._seconds_of(part.overwritten_bytes)
            case "WebM" if not part.stated_bytes:
                return short_s if short_s > _RECORDER_ERROR_S else 0.0
            case "WebM":
                is_broken = lacks_bytes > 0 or unread_bytes > _FRAMING_BYTES + _INDEX_SHARE * part.size
            case "FLAC":
                is_broken = bool(self._refused) or unread_bytes > 0
            case None | "FLV":
                has_rest = self._ends_inside_packet or bool(self._refused) or unread_bytes > _FRAMING_BYTES
                is_broken = has_rest and self._has_timestamps
            case _:
                refused_bytes = sum(size for size, _ in self._refused)
                return self._seconds_of(lacks_bytes + refused_bytes) if part.stated_bytes else 0.0
        return short_s if is_broken else 0.0

    def _seconds_of(self, size: int) -> float:
        """How much audio this many of the part's bytes hold, beside those of its other tracks."""
        return max(0, size) * self._held_s / max(1, self._good_bytes + self._other_bytes)

    def _refused_s(self) -> float:
        return sum(max(seconds, self._seconds_of(size)) for size, seconds in self._refused)

    def _suspect(self) -> None:
        self._suspect_until_s = self._held_s + _SUSPECT_S
        if self._part.kind == "AVI" and self._first_damage_s is None:
            self._first_damage_s = self._losses.position_s

    def _packets(self) -> Iterator["av.Packet[av.AudioStream]"]:
        """The track's packets, on past any that FFmpeg cannot find."""
        retries = 0
        while retries < _MAX_RETRIES:
            try:
                for packet in self._container.demux():
                    if packet.size:
                        retries = 0
                        self._follow(packet)
                    if packet.stream.index == self._track.index:
                        yield cast("av.Packet[av.AudioStream]", packet)
                    elif not packet.stream.disposition & av.stream.Disposition.attached_pic:
                        self._other_bytes += packet.size
                return
            except IndexError:
                return  # PyAV raises this after the last packet, if a track appeared when the file was already open.
            except av.FFmpegError:
                retries += 1
                self._suspect()
        self._losses.add_fault(f"it is damaged at {self._losses.position_s:.1f} s, and no more of it can be read")

    def _follow(self, packet: "av.Packet[av.stream.Stream]") -> None:
        """Notice the bytes that belong to no packet."""
        self._part.mark_used()
        self._packet_bytes += packet.size
        if self._part.kind in (None, "FLV"):
            self._ends_inside_packet = packet.is_corrupt
        is_timed = self._part.kind != "AVI" or packet.stream.index == self._track.index
        if is_timed and packet.pts is not None and packet.time_base:
            self._reached_s = max(self._reached_s, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.pos is not None and packet.pos > self._position:
            framing = packet.pos - self._end if self._position and self._part.kind != "MP4" else 0
            is_past_patch = any(self._position < start < packet.pos for start in self._part.patches)
            if is_past_patch or packet.pos in self._part.breaks or framing > _FRAMING_BYTES + 2 * self._most_framing:
                self._suspect()
            if framing < self._end:
                self._most_framing = max(self._most_framing, min(framing, _FRAMING_BYTES + 2 * self._most_framing))
            self._position = self._end = packet.pos
        self._end += packet.size

    def _decoded(self, packet: "av.Packet[av.AudioStream]") -> list[tuple[float | None, Sound]]:
        """Each sound in the packet, with its stated time."""
        track, data = self._track, bytes(packet) if packet.size else b""
        if data and self._part.kind == "FLAC" and not self._good_bytes:
            # Early encoders numbered blocks of varying size by their first sample, and had no flag to say so.
            sizes = track.codec_context.extradata or b""
            self._has_timestamps = sizes[:2] == sizes[2:4] or data.startswith(_FLAC_VARYING)
        if data and self._part.kind == "AAC":
            self._ends_inside_packet = frame_bytes(data[:HEAD_BYTES].ljust(HEAD_BYTES)) > len(data)
        if data and (silence_types := _AMR_SILENCE_TYPES.get(track.codec_context.name)):
            if data[0] >> 3 & 15 in silence_types:
                # FFmpeg's decoder refuses the short frames that stand for silence.
                silence = np.zeros((track.sample_rate // _AMR_FRAMES_PER_S, 1), np.float32)
                self._good_bytes += len(data)
                return [(None, Sound(silence, track.sample_rate, ("FC",)))]
            if not any(data):
                # It would take bytes that were wiped for speech.
                return self._refuse(len(data), self._seconds_of(len(data)))
        try:
            sounds = [(frame.time, sound_of(frame)) for frame in track.decode(packet)]
        except av.FFmpegError:
            return self._refuse(len(data), float((packet.duration or 0) * (packet.time_base or 0))) if data else []
        self._good_bytes += len(data)
        return sounds

    def _refuse(self, size: int, seconds: float) -> list[tuple[float | None, Sound]]:
        self._refused.append((size, seconds))
        self._suspect()
        return []


def stated_s(container: av.container.InputContainer, track: av.AudioStream) -> float | None:
    if track.duration and track.time_base:
        return float(track.duration * track.time_base)
    return container.duration / av.time_base if container.duration else None
