import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamd.audio.containers import Recording
from streamd.errors import AudioError

SAMPLES = bytes(range(200, 256)) * 3


def chunk(name, body, size=None):
    return name + (len(body) if size is None else size).to_bytes(4, "little") + body + bytes(len(body) % 2)


HEAD = b"RIFF\0\0\0\0WAVE" + chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, 16_000, 32_000, 2, 16))
WHOLE = HEAD + chunk(b"data", SAMPLES)


class Trickle(io.BytesIO):
    def __init__(self, data, size):
        super().__init__(data)
        self.size = size

    def seekable(self):
        return False

    def read1(self, _):
        return self.read(self.size)


def heard(file, live):
    with Recording(file, live=live) as recording:
        return (np.concatenate(list(recording)) * 32_768).astype("<i2").tobytes()


@pytest.mark.parametrize(
    ("file", "samples"),
    [
        (WHOLE + chunk(b"LIST", b"\xff" * 33) + chunk(b"id3 ", b"\xff" * 20), SAMPLES),
        (WHOLE + b"ID3\4\0\0\0\0\0\x10" + b"\xff" * 16 + b"TAG" + b"\xff" * 125, SAMPLES),
        (WHOLE + chunk(b"LIST", b"INFO") + WHOLE, SAMPLES * 2),
        (HEAD + chunk(b"JUNK", WHOLE + b"odd") + chunk(b"data", SAMPLES), SAMPLES),
        (HEAD + chunk(b"data", SAMPLES, 8), SAMPLES),
        (HEAD + chunk(b"data", SAMPLES, 8) + chunk(b"LIST", b"INFO") + WHOLE, SAMPLES * 2),
        (HEAD + chunk(b"data", SAMPLES, len(WHOLE)) + WHOLE, SAMPLES * 2),
        (HEAD + chunk(b"data", SAMPLES + chunk(b"LIST", b"INFO"), 0), SAMPLES),
        (2 * (HEAD + chunk(b"data", SAMPLES, 0xFFFFFFFF)), SAMPLES * 2),
    ],
    ids=["chunks", "tags", "two", "attached", "too short", "too short, two", "too long, two", "none", "none, two"],
)
@given(size=st.integers(1, 300), live=st.booleans())
def test_only_samples_come_out_however_the_file_is_cut(file, samples, size, live):
    assert heard(Trickle(file, size), live) == samples


def test_endless_empty_chunks_are_not_parsed_one_by_one():
    junk = chunk(b"JUNK", b"") * 10_000
    assert len(heard(io.BytesIO(WHOLE + junk), live=True)) > 0.9 * len(junk)


def test_endless_empty_files_are_refused():
    with pytest.raises(AudioError, match="too many files"):
        heard(io.BytesIO(WHOLE + (HEAD + chunk(b"data", b"")) * 10_000), live=True)
