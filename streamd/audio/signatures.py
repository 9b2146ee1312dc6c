"""What the first bytes of a file or a tag look like."""

import re
from collections.abc import Iterable

import numpy as np

HEAD_BYTES = 12
"""Enough to know a container that has a signature."""
SNIFF_BYTES = 32_768
"""Enough to know any container."""

_ID3 = rb"ID3[\x02-\x04]\0[\0\x10\x20\x40\x80\xc0][\0-\x0f][\0-\x7f]{3}"
# Each kind has its signature, and a longer one that does not occur by chance inside audio.
_SIGNATURES = {
    "WAV": (rb"R(?:IFF|IFX|F64)....WAVE", b""),
    "W64": (rb"riff\x2e\x91\xcf\x11\xa5\xd6\x28\xdb", b""),
    "AU": (rb"\.snd\0\0", rb".{6}\0\0\0"),
    "AVI": (rb"RIFF....AVI ", b""),
    "FLV": (rb"FLV\x01.\0\0\0\x09", b""),
    "AIFF": (rb"FORM....AIF[FC]", b""),
    "Ogg": (rb"OggS\0", rb"\x02\0{8}"),
    "FLAC": (rb"fLaC", rb"[\0\x80]\0\0\x22"),
    "WebM": (rb"\x1a\x45\xdf\xa3", rb".{1,8}\x42[\x82\x86]"),
    "MP4": (rb"\0\0..ftyp", rb"[ -~]{3}"),
    "AMR": (rb"#!AMR(?:-WB)?\n", b""),
    "CAF": (rb"caff\0\x01\0\0desc", b""),
    "WMA": (rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11", b""),
}
_XING = rb"\xff[\xe2-\xfb]..\0{9,34}(?:Xing|Info)\0\0\0"
_FILES = [b"".join(pair) for pair in _SIGNATURES.values()]
_TAGS = [_ID3, rb"APETAGEX[\xd0\xe8][\x03\x07]\0\0"]


def _any_of(patterns: Iterable[bytes]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(patterns), re.DOTALL)


NEXT_FILE = _any_of(_FILES)
NEXT_FILE_OR_TAG = _any_of([*_FILES, *_TAGS, _XING])
AFTER_SAMPLES = _any_of([NEXT_FILE_OR_TAG.pattern, rb"LIST...\0(?:INFO|adtl)", rb"id3 ....ID3"])
LONGEST_SIGNATURE_BYTES = 48
_MAGICS = (b"RIFF", b"RF64", b"FORM", b"OggS", b"fLaC", b"\x1a\x45\xdf\xa3", b"#!AM", b"ID3", b"LIST", b"id3 ")
_BEGUN = _any_of(
    [re.escape(magic) + rb".{0,9}\Z" for magic in _MAGICS]
    + [re.escape(magic[:length]) + rb"\Z" for magic in _MAGICS for length in (1, 2, 3)]
)

_OLD_TAG_BYTES, _ID3_HEADER_BYTES, _APE_HEADER_BYTES = 128, 10, 32
_APE_FLAGS_AT, _APE_IS_HEADER = 23, 0x20
_CHAINED_FRAMES = 4
_FRAME_HEADER_BYTES = 6
_MP3_RATES = (44_100, 48_000, 32_000)
_MPEG1_KBPS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_MP3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef]")
_AAC_FRAME = re.compile(rb"\xff[\xf0\xf1\xf8\xf9]")
# In 16-bit sound, and never in compressed audio, such a share of the steps between samples is under such a size.
_SMOOTH_STEPS = ((0.5, 4_096), (0.75, 16_384))


def container_name(head: bytes) -> str | None:
    """An ID3 tag counts as MP3. Without one, MP3 and AAC are known only once `head` holds several frames."""
    for name, (pattern, _) in _SIGNATURES.items():
        if re.match(pattern, head, re.DOTALL):
            return name
    if re.match(_ID3, head) or re.match(_XING, head, re.DOTALL):
        return "MP3"
    end = _chain_end(head)
    return frame_name(head) if end and end <= len(head) and not _is_like_samples(head[:end]) else None


def is_undecided(head: bytes) -> bool:
    """Whether more bytes could change what `container_name` says."""
    return len(head) < HEAD_BYTES or (_chain_end(head) > len(head) and not container_name(head))


def frame_name(head: bytes) -> str | None:
    """The codec whose frames begin like this. Raw samples can do so too."""
    return "MP3" if _MP3_FRAME.match(head) else "AAC" if _AAC_FRAME.match(head) else None


def begun_bytes(data: bytes) -> int:
    """How many of the last bytes may be the start of a signature."""
    found = _BEGUN.search(data, max(0, len(data) - LONGEST_SIGNATURE_BYTES))
    return len(found[0]) if found else 0


def tag_bytes(head: bytes) -> int:
    """The length of the ID3 or APE tag that `head` starts with, or 0."""
    if re.match(_ID3, head):
        size = sum(byte << (7 * place) for place, byte in enumerate(reversed(head[6:10])))
        return size + _ID3_HEADER_BYTES * (2 if head[5] & 0x10 else 1)  # That flag announces a footer.
    if head.startswith(b"APETAGEX") and len(head) > _APE_FLAGS_AT:
        return _APE_HEADER_BYTES + (
            int.from_bytes(head[12:16], "little") if head[_APE_FLAGS_AT] & _APE_IS_HEADER else 0
        )
    return _OLD_TAG_BYTES if head.startswith(b"TAG") else 0


def _chain_end(head: bytes) -> int:
    """How many bytes show that each frame starts where the last one said, or 0 if one does not."""
    start = 0
    for _ in range(_CHAINED_FRAMES):
        header, end = head[start : start + _FRAME_HEADER_BYTES], start + _FRAME_HEADER_BYTES
        if end > len(head):
            break
        # The second byte and two bits of the third hold the version and the sample rate.
        if header[1] != head[1] or (header[2] ^ head[2]) & 0x0C or (size := frame_bytes(header)) <= len(header):
            return 0
        start += size
    return end


def frame_bytes(header: bytes) -> int:
    """The length that an MP3 or AAC frame gives for itself, or 0."""
    name, rate_index = frame_name(header), header[2] >> 2 & 3
    if name == "AAC":
        return int.from_bytes(header[3:6]) >> 5 & 0x1FFF
    if name is None or rate_index == len(_MP3_RATES):
        return 0
    # MPEG-2 halves the rate and the samples in a frame, and MPEG-2.5 halves the rate again.
    table, factor = {3: (_MPEG1_KBPS, 1), 2: (_MPEG2_KBPS, 1), 0: (_MPEG2_KBPS, 2)}[header[1] >> 3 & 3]
    return 144_000 * factor * table[(header[2] >> 4) - 1] // _MP3_RATES[rate_index] + (header[2] >> 1 & 1)


def _is_like_samples(data: bytes) -> bool:
    """A steady tone, or quiet G.711, can repeat what looks like a frame's header at just the right distance."""
    steps = np.abs(np.diff(np.frombuffer(data, "<i2", len(data) // 2).astype(np.int32)))
    is_smooth = any(np.mean((steps > 0) & (steps < size)) > share for share, size in _SMOOTH_STEPS)
    return is_smooth or data.count(data[:2]) > _CHAINED_FRAMES + 2
