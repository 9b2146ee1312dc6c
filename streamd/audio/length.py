"""Confirms a recording's length without decoding it, because a header can be wrong by days."""

from itertools import islice

import av
import numpy as np

from streamd.audio.frames import LONGEST_JUMP_S

_STRIDE_S = LONGEST_JUMP_S / 2
_MAX_PACKETS = 30_000  # A seek may land this far before its target.


def reaches(container: av.container.InputContainer, track: av.AudioStream, seconds: float) -> bool:
    """Whether there is audio beyond `seconds`, and all the way there. In doubt it is false. Raises `av.FFmpegError`.

    A packet in every stride shows that timestamps never jump so far that the jump would add no time. The sample rate
    must not change, because the timestamps that FFmpeg makes up go wrong where it does.
    """
    origin_s, rate = (container.start_time or 0) / av.time_base, track.sample_rate
    # Only seeks that go forwards are exact in a long file that has no index.
    for at_s in origin_s + np.arange(seconds, 0, -_STRIDE_S)[::-1]:
        frame = _frame_after(container, track, float(at_s))
        if frame is None or frame.sample_rate != rate or frame.time is None or frame.time > at_s + _STRIDE_S:
            return False
    return True


def _frame_after(container: av.container.InputContainer, track: av.AudioStream, at_s: float) -> av.AudioFrame | None:
    if not track.time_base:
        return None
    container.seek(target := int(at_s / track.time_base), stream=track)
    for packet in islice(container.demux(track), _MAX_PACKETS):
        if packet.pts is not None and packet.pts > target and (frames := track.decode(packet)):
            return frames[0]
    return None
