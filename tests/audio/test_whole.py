"""All the audio that is there is read, and only audio that is missing is complained of."""

import io
import random
import re
import struct
import subprocess
from functools import cache
from itertools import cycle

import av
import numpy as np
import pytest
from serving import encode, wav
from support import RATE, speech

from streamd.audio.containers import Recording
from streamd.audio.pcm import AudioFormat, PcmDecoder
from streamd.audio.signatures import container_name
from streamd.errors import AudioError

SOURCE = speech("sample")[: 8 * RATE]
KINDS = {
    "wav": "-f wav -ar 44100",
    "wav24": "-f wav -c:a pcm_s24le -ar 8000 -ac 2",
    "aiff": "-f aiff -ar 22050",
    "caf": "-f caf",
    "au": "-f au",
    "w64": "-f w64",
    "flac": "-f flac",
    "mp3": "-f mp3 -ar 32000",
    "bare mp3": "-f mp3 -id3v2_version 0",
    "aac": "-f adts -ar 24000",
    "vorbis": "-f ogg -c:a libvorbis",
    "opus": "-f opus",
    "ogg flac": "-f ogg -c:a flac",
    "webm": "-f webm -cluster_time_limit 500",
    "mkv flac": "-f matroska -c:a flac -cluster_time_limit 500 -live 1",
    "m4a": "-f ipod",
    "mp4": "-f mp4 -movflags faststart",
    "fragments": "-f mp4 -movflags empty_moov -frag_duration 1000000",
    "avi": "-f avi -c:a libmp3lame",
    "flv": "-f flv -c:a aac",
    "wma": "-f asf -c:a wmav2",
    "ts": "-f mpegts",
}


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@cache
def made(kind):
    return encode(SOURCE, KINDS[kind])


def read(data, opened=io.BytesIO):
    blocks, fault = [np.zeros(0, np.float32)], None
    try:
        with Recording(opened(data)) as recording:
            blocks.extend(recording)
    except AudioError as error:
        fault = str(error)
    return np.concatenate(blocks), fault


def assert_whole(data, seconds=8, within_s=0.2):
    for opened in (io.BytesIO, Pipe):
        samples, fault = read(data, opened)
        assert (len(samples) / RATE, fault) == (pytest.approx(seconds, abs=within_s), None)
    return samples


def checksum(data, polynomial):
    bits, value = polynomial.bit_length() - 1, 0
    for byte in data:
        value ^= byte << (bits - 8)
        for _ in range(8):
            value = value << 1 ^ (polynomial if value >> (bits - 1) else 0)
    return value


def test_an_ogg_file_need_not_mark_its_last_page():
    data = made("opus")
    page = bytearray(data[(start := data.rfind(b"OggS\0")) :])
    page[5], page[22:26] = 0, bytes(4)
    page[22:26] = checksum(page, 0x104C11DB7).to_bytes(4, "little")
    assert_whole(data[:start] + page)


@pytest.mark.parametrize(
    ("kind", "name", "order"), [("wav", b"data", "<"), ("wav24", b"data", "<"), ("aiff", b"SSND", ">")]
)
@pytest.mark.parametrize("stated", ["whole file", 6_008])
def test_a_stated_length_may_be_wrong(kind, name, order, stated):
    data = bytearray(made(kind))
    struct.pack_into(f"{order}I", data, data.index(name) + 4, len(data) if stated == "whole file" else stated)
    assert np.array_equal(assert_whole(bytes(data)), read(made(kind))[0])


def test_flac_and_mp3_may_state_too_short_a_length():
    flac, mp3 = bytearray(made("flac")), bytearray(made("mp3"))
    struct.pack_into(">I", flac, 22, RATE)
    struct.pack_into(">II", mp3, mp3.index(b"Info") + 8, 30, 4_000)
    assert_whole(bytes(flac))
    assert_whole(bytes(mp3))


@pytest.mark.parametrize("first", KINDS)
def test_files_of_any_kinds_and_rates_may_be_joined(first):
    for second in {first, "wav", "mp3", "opus", "m4a"}:
        samples = assert_whole(made(first) + made(second), 16, within_s=0.4)
        alone = read(made(second))[0]
        assert np.corrcoef(samples[-4 * RATE :], alone[-4 * RATE :])[0, 1] > 0.9, second


@pytest.mark.parametrize("kind", KINDS)
def test_tags_and_padding_after_the_audio_are_no_damage(kind):
    picture = random.Random(0).randbytes(16_384)
    assert_whole(made(kind) + b"TAG" + bytes(125))
    assert_whole(made(kind) + b"ID3\4\0\0\0\1\0\0" + picture)


@pytest.mark.parametrize("options", ["-f aiff", "-f au", "-f avi", "-f flv -c:a aac", "-f matroska -c:a pcm_s16le"])
def test_a_file_that_was_written_to_a_pipe_states_no_length(options):
    command = ["ffmpeg", "-v", "error", "-f", "wav", "-ignore_length", "1", "-i", "-", *options.split(), "-"]
    # Large tags would add to a length that was guessed from the file's size.
    command[-1:-1] = ["-metadata", "comment=" + "x" * (100_000 if "matroska" in options else 1)]
    assert_whole(subprocess.run(command, input=made("wav"), capture_output=True, check=True).stdout)


def test_a_browsers_recording_may_be_given_a_length_by_the_clock():
    data = bytearray(encode(SOURCE, "-f webm"))
    struct.pack_into(">Q", data, data.index(b"\x18\x53\x80\x67") + 4, 2**57 - 1)  # The size is unknown.
    struct.pack_into(">d", data, data.index(b"\x44\x89\x88") + 3, 8_700)
    assert_whole(bytes(data))
    assert "cut short" in read(bytes(data[: len(data) // 2]))[1]


def test_a_wav_header_inside_a_wavpack_file_is_not_another_file():
    data, header = encode(SOURCE, "-f wv"), wav(SOURCE)[:44]
    size = struct.pack("<I", int.from_bytes(data[4:8], "little") + 2 + len(header))
    kept = data[:4] + size + data[8:32] + bytes([0x21, len(header) // 2]) + header + data[32:]
    assert np.array_equal(assert_whole(kept), read(wav(SOURCE))[0])
    assert "cut short" in read(kept[: len(kept) // 2])[1]


def test_a_caf_file_may_have_its_index_at_the_end():
    assert_whole(encode(SOURCE, "-f caf -c:a alac"))


def remuxed(kind, container, change):
    with av.open(io.BytesIO(made(kind))) as source, av.open(file := io.BytesIO(), "w", container) as output:
        track = output.add_stream_from_template(source.streams.audio[0])
        for packet in change([packet for packet in source.demux() if packet.size]):
            packet.stream = track
            output.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize("container", ["ipod", "matroska", "adts"])
def test_one_bad_last_packet_is_no_damage(container):
    def spoil(packets):
        stub, last = av.Packet(bytes(packets[-2])[:2]), packets[-1]
        stub.pts, stub.dts, stub.duration, stub.time_base = last.pts, last.dts, last.duration, last.time_base
        return [*packets[:-1], stub]

    assert_whole(remuxed("m4a", container, spoil))


@pytest.mark.parametrize(("kind", "container"), [("opus", "ogg"), ("opus", "webm"), ("ts", "mpegts")])
def test_a_pause_in_the_recording_is_no_damage(kind, container):
    def pause(packets):
        for packet in packets[len(packets) // 2 :]:
            packet.pts = packet.dts = packet.pts + round(3 / packet.time_base)
        return packets

    assert_whole(remuxed(kind, container, pause), 11)


def amr(magic, speech_type, speech_bytes, silence_type):
    """A second of frames of noise on each side of two seconds of silence frames."""
    noise = b"".join(bytes([speech_type << 3 | 4]) + random.Random(n).randbytes(speech_bytes) for n in range(50))
    return magic + noise + (bytes([silence_type << 3 | 4]) + bytes(5) + b"\x7c" * 9) * 10 + noise


@pytest.mark.parametrize("form", [(b"#!AMR\n", 7, 31, 8), (b"#!AMR-WB\n", 8, 60, 9)], ids=["narrow", "wide"])
def test_amr_keeps_its_pauses_and_reports_a_wiped_stretch(form):
    samples = assert_whole(data := amr(*form), 4, within_s=0.01)
    assert not samples[round(1.1 * RATE) : round(2.9 * RATE)].any()
    assert samples[3 * RATE :].any()
    start, size = len(form[0]) + 10 * (form[2] + 1), 26 * (form[2] + 1)
    assert "damaged at 0.2 s" in read(data[:start] + bytes(size) + data[start + size :])[1]


def test_an_old_flac_has_no_silence_between_its_frames():
    samples, sizes, first = (SOURCE[:RATE] * 32_767).astype(">i2"), cycle((576, 1_152)), 0
    data = b"fLaC\x80\0\0\x22" + struct.pack(">HH6xQ16x", 576, 1_152, RATE << 44 | 15 << 36 | len(samples))
    while len(block := samples[first : first + next(sizes)]):
        header = b"\xff\xf8\x75\x08" + chr(first).encode() + struct.pack(">H", len(block) - 1)
        frame = header + bytes([checksum(header, 0x107), 0x02]) + block.tobytes()
        data += frame + struct.pack(">H", checksum(frame, 0x18005))
        first += len(block)
    assert np.array_equal(assert_whole(data, 1) * 32_768, samples)


def float_wav(samples):
    header = b"RIFF\0\0\0\0WAVEfmt " + struct.pack("<IHHIIHH", 16, 3, 1, RATE, 4 * RATE, 4, 32)
    return header + b"data" + struct.pack("<I", 4 * len(samples)) + samples.astype("<f4").tobytes()


def as_file_and_as_raw_frames(samples):
    decoder = PcmDecoder(AudioFormat(encoding="f32le"))
    frames = [decoder.push(frame.tobytes()) for frame in np.split(samples.astype("<f4"), 400)]
    return assert_whole(float_wav(samples)), np.concatenate(frames)


@pytest.mark.parametrize("scale", [2**15, 2**23, 2**31 - 256])
def test_floats_that_are_scaled_like_integers_are_turned_down(scale):
    for samples in as_file_and_as_raw_frames(SOURCE * scale):
        assert 0.02 < samples[2 * RATE :].std() < 0.3
        assert np.corrcoef(samples[2 * RATE :], SOURCE[2 * RATE :])[0, 1] > 0.95


@pytest.mark.parametrize("count", [1, 800])
def test_huge_samples_cost_only_their_own_moment(count):
    spoilt = SOURCE.copy()
    spoilt[RATE : RATE + count] = 2e9
    for samples in as_file_and_as_raw_frames(spoilt):
        assert np.abs(samples).max() <= 1
        assert np.array_equal(samples[round(1.4 * RATE) :], SOURCE[round(1.4 * RATE) :])


def test_samples_that_are_no_numbers_are_missing_audio():
    spoilt = SOURCE.copy()
    spoilt[RATE] = np.nan
    assert_whole(float_wav(spoilt))
    spoilt[RATE : 2 * RATE] = np.nan
    assert re.match(r"it is damaged at (0\.9|1\.0) s, where about 1\.0 s", read(float_wav(spoilt))[1])


@pytest.mark.parametrize("opened", [io.BytesIO, Pipe])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("m4a", "mkv flac", "ts")])
def test_a_cut_is_reported_with_its_place_and_amount(kind, opened):
    samples, fault = read(made(kind)[: len(made(kind)) * 6 // 10 + 7], opened)
    pattern = r"it is cut short at (.*) s, where (?:(about|at least) (.*) s are|an unknown amount is) missing"
    at_s, bound, missing_s = re.fullmatch(pattern, fault).groups()
    assert 3.5 < float(at_s) == pytest.approx(len(samples) / RATE, abs=0.1)
    # These show only how much of their present page or fragment is gone, and AAC nothing.
    if kind in ("vorbis", "opus", "ogg flac", "fragments"):
        assert (bound, float(missing_s) < 2.5) == ("at least", True)
    elif kind != "aac":
        assert (bound, float(at_s) + float(missing_s)) == ("about", pytest.approx(8, abs=0.7))


@pytest.mark.parametrize("fill", [bytes, random.Random(0).randbytes], ids=["zeros", "noise"])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("wav", "wav24", "aiff", "caf", "au", "w64")])
def test_a_destroyed_stretch_is_reported_and_the_rest_is_read(kind, fill):
    data = made(kind)
    start, size = len(data) * 4 // 10, len(data) // 5
    samples, fault = read(data[:start] + fill(size) + data[start + size :])
    at_s, missing_s = re.fullmatch(r"it is damaged at (.*?) s.*, where about (.*) s are missing", fault).groups()
    assert 1.5 < float(at_s) < 4.5
    assert 1 < float(missing_s) < 3.5
    assert np.corrcoef(samples[-RATE:], read(data)[0][-RATE:])[0, 1] > 0.9


@pytest.mark.parametrize("kind", ["flac", "mp3", "aac", "opus", "webm", "mp4"])
def test_a_download_that_left_zeros_at_the_end_is_reported(kind):
    data = made(kind)
    assert "missing" in read(data[: len(data) * 6 // 10].ljust(len(data), b"\0"))[1]


def test_an_mp4_file_whose_index_is_cut_off_is_reported():
    assert read(made("m4a")[:30_000])[1] == "this MP4 file is cut short or damaged"


def test_missing_ogg_pages_are_reported():
    pages = made("opus").split(b"OggS\0")
    assert "about 2.0 s are missing" in read(b"OggS\0".join(pages[:5] + pages[7:]))[1]


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3", "opus"])
def test_a_file_that_is_joined_to_a_cut_one_is_still_read(kind):
    samples, fault = read(made(kind)[: len(made(kind)) // 2 + 1] + made("aiff"))
    assert "cut short" in fault
    assert np.corrcoef(samples[-RATE:], SOURCE[-RATE:])[0, 1] > 0.9


@pytest.mark.parametrize("rate", [8_000, 11_025, 16_000, 22_050, 32_000, 44_100, 48_000])
def test_an_mp3_with_no_header_is_known_by_its_frames(rate):
    for samples, options in ((SOURCE[:RATE], "-q:a 5"), (np.zeros(RATE, np.float32), "")):
        data = encode(samples, f"-f mp3 -id3v2_version 0 -write_xing 0 -ar {rate} {options}")
        assert container_name(data) == "MP3"


def test_raw_samples_are_not_taken_for_mp3_even_with_headers_in_the_right_places():
    header, frame_bytes = b"\xff\xfb\x90\x00", 417
    # Digital silence is left out, since with these headers it would be an MP3 file, byte for byte.
    voice = (SOURCE[SOURCE != 0] * 32_767).astype("<i2").tobytes()
    quiet_mulaw = bytes(random.Random(0).choices(b"\xff\xfb\x7f\x7b\xfd", k=4_000))
    for sound in [quiet_mulaw, *(voice[start : start + 4_000] for start in range(0, len(voice) - 4_000, 4_000))]:
        data = bytearray(sound)
        for start in range(0, 3_000, frame_bytes):
            data[start : start + 4] = header
        assert container_name(bytes(data)) is None
    assert not any(container_name(voice[found.start() :][:8_000]) for found in re.finditer(rb"\xff[\xe0-\xfb]", voice))
