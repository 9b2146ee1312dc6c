import io
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ITEMS, RATE, need, speech

from streamd.audio.containers import Recording, gathered
from streamd.errors import AudioError

SOURCE = speech("sample")
VIDEO = "-f lavfi -i color=s=32x32:r=5 -shortest"
KINDS = {
    "u8.wav": "-c:a pcm_u8",
    "s16.wav": "",
    "s24.wav": "-c:a pcm_s24le -ar 96000 -ac 2",
    "s32.wav": "-c:a pcm_s32le -ac 6",
    "f32.wav": "-c:a pcm_f32le -ar 44100",
    "f64.wav": "-c:a pcm_f64le",
    "mulaw.wav": "-c:a pcm_mulaw -ar 8000",
    "alaw.wav": "-c:a pcm_alaw -ar 8000",
    "rf64.wav": "-rf64 always",
    "right.wav": "-af pan=stereo|c1=c0",
    "a.aiff": "",
    "a.flac": "-ar 48000",
    "a.mp3": "-ar 44100 -ac 2",
    "bare.mp3": "-write_xing 0 -id3v2_version 0 -q:a 5",
    "vorbis.ogg": "",
    "a.opus": "",
    "a.m4a": "",
    "eight.m4a": "-ac 8",
    "fast.m4a": "-movflags faststart",
    "a.webm": "",
    "video.mp4": VIDEO,
    "video.mkv": VIDEO,
}


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.fixture
def encoded(tmp_path):
    need("ffmpeg")

    def encode(name, options=None):
        options = (KINDS[name] if options is None else options).split()
        subprocess.run(["ffmpeg", "-v", "error", "-i", ITEMS["sample"].audio, *options, tmp_path / name], check=True)
        return (tmp_path / name).read_bytes()

    return encode


def read(file, track=None):
    blocks, fault = [np.zeros(0)], None
    try:
        with Recording(file, track=track) as recording:
            for block in recording:
                blocks.append(block)
    except AudioError as error:
        fault = str(error)
    return np.concatenate(blocks), fault


def likeness(samples):
    """How well the loudness follows the source's, which allows for a codec's delay."""
    length = min(len(samples), len(SOURCE)) // 3200 * 3200
    return np.corrcoef([each[:length].reshape(-1, 3200).std(axis=1) for each in (samples, SOURCE)])[0, 1]


@pytest.mark.parametrize("name", KINDS)
def test_a_whole_file_is_read_whole_from_disk_or_pipe(encoded, name):
    data = encoded(name)
    for opened in (io.BytesIO, Pipe):
        samples, fault = read(opened(data))
        assert fault is None
        assert len(samples) == pytest.approx(len(SOURCE), abs=RATE / 4)
        assert likeness(samples) > 0.8


@pytest.mark.parametrize(
    "name", ["s16.wav", "rf64.wav", "a.aiff", "a.flac", "a.mp3", "vorbis.ogg", "a.opus", "fast.m4a", "a.webm"]
)
def test_a_cut_file_gives_what_it_holds_and_says_so(encoded, name):
    data = encoded(name)
    for opened in (io.BytesIO, Pipe):
        samples, fault = read(opened(data[: len(data) * 6 // 10]))
        assert "cut short" in fault
        assert 0.4 < len(samples) / len(SOURCE) < 0.7
        assert likeness(samples) > 0.8


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_a_streamed_wav_header_has_no_length(encoded, size):
    data = bytearray(encoded("s16.wav"))
    at = data.index(b"data") + 4
    data[4:8] = data[at : at + 4] = size.to_bytes(4, "little")
    for opened in (io.BytesIO, Pipe):
        samples, fault = read(opened(data))
        assert (len(samples), fault) == (len(SOURCE), None)


def test_joined_mp3_files_are_read_to_the_end(encoded):
    samples, fault = read(io.BytesIO(encoded("a.mp3") + encoded("b.mp3", "-ar 44100")))
    assert fault is None
    assert len(samples) == pytest.approx(2 * len(SOURCE), abs=RATE / 2)


def test_sound_that_starts_late_keeps_the_pictures_time(encoded):
    samples, _ = read(io.BytesIO(encoded("late.mkv", "-f lavfi -i color=s=32x32:r=5:d=20 -af asetpts=PTS+2/TB")))
    assert likeness(samples[2 * RATE :]) > 0.8


def test_what_is_not_audio_is_named(encoded):
    assert read(io.BytesIO(b""))[1] == "it is empty"
    assert read(io.BytesIO(b"Dear diary,\n" * 500))[1] == "it is not audio or video"
    assert read(io.BytesIO(encoded("mute.mp4", "-f lavfi -i color=d=1 -an")))[1] == "it has no audio track"
    assert "MP4 file is cut short" in read(io.BytesIO(encoded("a.m4a")[:20_000]))[1]


def test_a_playlist_opens_no_other_file(encoded, tmp_path, monkeypatch):
    encoded("s16.wav")
    monkeypatch.chdir(tmp_path)
    samples, fault = read(io.BytesIO(b"ffconcat version 1.0\nfile s16.wav\n"))
    assert (len(samples), fault) == (0, "it is not audio or video")


@given(
    st.sampled_from(
        [b"RIFF0000WAVE", b"FORM0000AIFF", b"OggS\0", b"fLaC", b"\x1aE\xdf\xa3", b"\0\0\0\x08ftyp", b"ID3"]
    ),
    st.binary(max_size=80),
    st.sampled_from([io.BytesIO, Pipe]),
)
def test_any_bytes_after_a_signature_get_a_plain_error(signature, data, opened):
    assert read(opened(signature + data))[1]


@pytest.mark.parametrize("name", ["gap.mkv", "gap.mp4", "gap.ts"])
def test_audio_after_a_jump_in_the_timestamps_keeps_the_files_time(encoded, name):
    samples, fault = read(io.BytesIO(encoded(name, "-af asetpts=PTS+gte(T\\,4)*6/TB -c:a aac")))
    assert fault is None
    assert len(samples) == pytest.approx(len(SOURCE) + 6 * RATE, abs=RATE / 4)
    assert not samples[round(4.6 * RATE) : round(9.9 * RATE)].any()
    assert likeness(np.concatenate([samples[: 4 * RATE], samples[10 * RATE :]])) > 0.8


def test_a_clock_that_restarts_adds_no_silence(encoded):
    samples, _ = read(io.BytesIO(encoded("far.mkv", "-af asetpts=PTS+gte(T\\,4)*4000/TB -c:a flac")))
    assert len(samples) == len(SOURCE)


def test_jumps_cannot_add_up_to_endless_silence(encoded):
    data = encoded("many.mkv", "-af asetpts=PTS+floor(T*4)*3500/TB -c:a aac")
    with Recording(io.BytesIO(data)) as recording, pytest.raises(AudioError, match="more than 24 hours"):
        for _ in recording:
            pass


def test_the_centre_of_surround_sound_is_loudest_and_no_channel_is_lost(encoded):
    def level(speaker):
        return read(io.BytesIO(encoded(f"{speaker}.flac", f"-af pan=5.1|{speaker}=c0")))[0].std()

    centre = level("FC")
    assert [level(speaker) / centre for speaker in ("FL", "LFE", "BR")] == pytest.approx([0.3] * 3, abs=0.01)


def test_the_marked_track_is_read_unless_another_is_chosen(encoded):
    options = "-f lavfi -i anullsrc=d=2 -map 1 -map 0 -c:a flac -disposition:0 0 -disposition:1 default"
    data = encoded("two.mkv", f"{options} -metadata:s:0 language=ger")
    assert likeness(read(io.BytesIO(data))[0]) > 0.99
    assert len(read(io.BytesIO(data), track=0)[0]) == 2 * RATE
    assert read(io.BytesIO(data), track=2)[1] == "it has no audio track 2; it has 0 (ger), 1"


def test_channels_are_read_separately(encoded):
    with Recording(io.BytesIO(encoded("right.wav", "-af pan=stereo|c1=c0 -ar 44100"))) as recording:
        blocks = list(gathered(recording.separate(), RATE))
    assert all(RATE <= len(block) < 2 * RATE for block in blocks[:-1])
    left, right = np.concatenate(blocks).T
    assert (recording.channels, left.any()) == (2, False)
    assert likeness(right) > 0.99


@pytest.mark.parametrize("opened", [io.BytesIO, Pipe])
def test_a_chained_ogg_may_change_its_rate_channels_and_codec(encoded, opened):
    data = encoded("a.ogg", "-ar 44100") + encoded("b.ogg", "-ar 22050 -ac 2") + encoded("a.opus")
    samples, fault = read(opened(data))
    assert fault is None
    assert len(samples) == pytest.approx(3 * len(SOURCE), abs=RATE / 4)
    assert likeness(samples[-len(SOURCE) :]) > 0.8
    assert "cut short" in read(opened(data[:-5_000]))[1]


def test_an_ogg_file_states_its_length(encoded):
    with Recording(io.BytesIO(encoded("vorbis.ogg"))) as recording:
        assert recording.duration_s == pytest.approx(len(SOURCE) / RATE, abs=0.1)


@pytest.mark.parametrize("opened", [io.BytesIO, Pipe])
def test_a_flac_trimmed_by_stream_copy_is_whole_until_it_loses_a_byte(encoded, opened):
    data = encoded("trimmed.flac", "-t 5 -c copy")
    samples, fault = read(opened(data))
    assert (len(samples), fault) == (pytest.approx(5 * RATE, abs=RATE / 3), None)
    for lost in (1, 2, 100):
        assert "cut short" in read(opened(data[:-lost]))[1]
    assert "cut short" in read(opened(data[:-1] + bytes([data[-1] ^ 1])))[1]


@pytest.mark.parametrize("suffix", ["aac", "mp3"])
def test_joined_files_without_timestamps_get_no_gaps_where_the_rate_changes(encoded, suffix):
    samples, fault = read(io.BytesIO(encoded(f"a.{suffix}", "-ar 16000") + encoded(f"b.{suffix}", "-ar 48000")))
    assert (len(samples), fault) == (pytest.approx(2 * len(SOURCE), abs=RATE / 2), None)


def test_a_live_sender_is_stopped_when_what_it_sends_is_no_longer_audio(encoded):
    pipe, samples = Pipe(encoded("a.opus") + 4 * encoded("raw", "-f s16le")), 0
    with Recording(pipe, live=True) as recording, pytest.raises(AudioError, match="not audio"):
        for block in recording:
            samples += len(block)
    assert samples == pytest.approx(len(SOURCE), abs=RATE / 4)
    assert pipe.read()
