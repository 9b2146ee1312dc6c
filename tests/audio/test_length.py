"""An upload that is too long is refused before it is decoded, and a header alone condemns none."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from support import RATE, converted, speech

from streamd.audio.containers import Recording
from streamd.audio.pcm import AudioFormat
from streamd.errors import AudioError
from streamd.server.uploads.audio import UploadedAudio

HOUR_S = 3_600


def quiet(container, codec, rate, *, seconds=0, times_s=None, layout="mono"):
    """One packet of silence, repeated end to end for `seconds`, or else at each of `times_s`."""
    with av.open(file := io.BytesIO(), "w", container) as output:
        track = output.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 2 * rate * track.channels), np.int16), "s16", layout)
        frame.sample_rate = rate
        model = track.encode(frame)[-1]
        step = round(model.duration * model.time_base * rate)
        for first in [each * rate for each in times_s] if times_s else range(0, round(seconds * rate), step):
            packet = av.Packet(bytes(model))
            packet.stream, packet.time_base = track, Fraction(1, rate)
            packet.pts, packet.dts, packet.duration = first, first, step
            output.mux(packet)
    return file


async def opened(file, **options):
    audio = UploadedAudio(file, **options)
    try:
        await audio.open()
    finally:
        await audio.aclose()


async def length_s(data):
    audio = UploadedAudio(io.BytesIO(data))
    while await audio.read() is not None:
        pass
    await audio.aclose()
    return audio.samples / RATE


async def test_25_hours_are_refused_at_the_first_read():
    with pytest.raises(AudioError, match="too long"):
        await opened(quiet("matroska", "flac", 1_000, times_s=range(0, 25 * HOUR_S, 10)))


@pytest.mark.parametrize(
    ("container", "codec"),
    [("wav", "pcm_u8"), ("mp3", "mp3"), ("ogg", "libopus"), ("mp4", "aac"), ("adts", "aac"), ("webm", "libopus")],
)
async def test_each_container_is_measured_and_each_separate_channel_counts(monkeypatch, container, codec):
    monkeypatch.setattr("streamd.server.uploads.audio.MAX_UPLOAD_HOURS", 0.1)
    file = quiet(container, codec, 8_000, seconds=0.06 * HOUR_S, layout="stereo")
    await opened(file)
    with pytest.raises(AudioError, match="too long"):
        await opened(file, separate=True)


async def test_25_hours_of_mp3_are_refused_although_it_has_no_index():
    data = converted("sentence", "-ar 8000 -b:a 8k -write_xing 0 -id3v2_version 0 -f mp3")
    with pytest.raises(AudioError, match="too long"):
        await opened(io.BytesIO(data * (25 * HOUR_S * 1_000 // len(data))))


async def test_raw_audio_is_measured_by_its_size(tmp_path):
    with (tmp_path / "raw").open("w+b") as file:
        file.truncate(24 * HOUR_S * 8_000)
        await opened(file, raw=AudioFormat(8_000, "mulaw", 1))
        file.truncate(25 * HOUR_S * 8_000)
        with pytest.raises(AudioError, match="too long"):
            await opened(file, raw=AudioFormat(8_000, "mulaw", 1))


def overstated(kind):
    data = bytearray(converted("sentence", f"-ar 8000 -f {kind}"))
    if kind == "wav":
        struct.pack_into("<I", data, data.index(b"data") + 4, 0xFFFFFFFF)
    elif kind == "flac":
        struct.pack_into(">I", data, 22, 30 * HOUR_S * 8_000)
    return bytes(data)


@pytest.mark.parametrize("kind", ["wav", "flac"])
async def test_a_short_file_whose_header_states_days_is_read_whole(kind):
    assert await length_s(overstated(kind)) == pytest.approx(len(speech("sentence")) / RATE, abs=0.1)


async def test_an_mp3_file_whose_frame_count_is_far_out_is_read():
    data = bytearray(quiet("mp3", "mp3", 8_000, seconds=10).getvalue())
    struct.pack_into(">I", data, max(data.find(b"Info", 0, 200), data.find(b"Xing", 0, 200)) + 8, 2_000_000)
    with Recording(io.BytesIO(data)) as recording:
        assert recording.duration_s > 24 * HOUR_S
    assert await length_s(data) == pytest.approx(10, abs=0.5)


async def test_a_clock_that_was_restarted_adds_no_length():
    file = quiet("matroska", "flac", 8_000, times_s=[0, 1, 24 * HOUR_S + 1, 24 * HOUR_S + 2])
    await opened(file)
