"""What a container's first and last bytes say about it."""

import re
import struct
from collections.abc import Iterator

HEAD_BYTES = 12
_SIGNATURES = {
    "WAV": rb"(RIFF|RF64)....WAVE",
    "AIFF": rb"FORM....AIF[FC]",
    "Ogg": rb"OggS\x00",
    "FLAC": rb"fLaC",
    "WebM": rb"\x1a\x45\xdf\xa3",
    "MP3": rb"ID3[\x02-\x04]\x00",
    "MP4": rb"....ftyp",
}
_NEAR = 65_536
_OGG_HEADER = 27


def container_name(head: bytes) -> str | None:
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)


def is_stated_length(size: int) -> bool:
    """Programs that write to a pipe give a WAV file's length as zero, or as about 2 or 4 GiB."""
    return size > 0 and abs(size - (1 << 31)) > _NEAR and (1 << 32) - size > _NEAR


def wav_end(head: bytes) -> int | None:
    """Where a WAV header says that its audio ends: 0 if it gives no length, None if this is no such header."""
    if head.startswith(b"RF64") and len(head) >= 28:
        size = int.from_bytes(head[20:28], "little")
        return size + 8 if 0 < size < 1 << 62 else 0
    for name, start, size in wav_chunks(head):
        if name == b"data":
            return start + size if is_stated_length(size) else 0
    return None


def wav_chunks(head: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The name, the start and the size of each."""
    offset = HEAD_BYTES
    while head.startswith(b"RIFF") and offset + 8 <= len(head):
        name, size = struct.unpack_from("<4sI", head, offset)
        yield name, offset + 8, size
        offset += 8 + size + size % 2


def tag_bytes(head: bytes) -> int:
    """The length of the ID3 tag that opens an MP3 file, or 0."""
    if container_name(head) != "MP3":
        return 0
    return 10 + sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(reversed(head[6:10])))


def mp3_end(head: bytes) -> int:
    """Where an MP3 file's Xing header says that its audio ends, or 0 if it does not say."""
    start = tag_bytes(head)
    found = re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", head[start : start + 64], re.DOTALL)
    return int.from_bytes(found[1]) if found else 0  # encoders differ on whether the tag counts


def ogg_is_whole(tail: bytes) -> bool:
    """Whether the last Ogg page is complete and marked as the last."""
    page = tail[tail.rfind(b"OggS\x00") :]
    if len(page) < _OGG_HEADER:
        return False
    table_end = _OGG_HEADER + page[_OGG_HEADER - 1]
    return bool(page[5] & 4) and len(page) >= table_end + sum(page[_OGG_HEADER:table_end])
