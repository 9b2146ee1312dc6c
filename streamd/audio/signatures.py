"""What a container's first and last bytes say about it."""

import re
import struct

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
_UNKNOWN_SIZE = 0x7FFF0000  # programs that write to a pipe put this or more, or zero, for the length
_OGG_HEADER = 27


def container_name(head: bytes) -> str | None:
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)


def wav_end(head: bytes) -> int | None:
    """Where a WAV header says that its audio ends: 0 if it gives no length, None if this is no such header."""
    offset = HEAD_BYTES
    while head.startswith(b"RIFF") and offset + 8 <= len(head):
        name, size = struct.unpack_from("<4sI", head, offset)
        if name == b"data":
            return offset + 8 + size if 0 < size < _UNKNOWN_SIZE or 1 << 31 < size < 0xFFFF0000 else 0
        offset += 8 + size + size % 2
    return None


def ogg_is_whole(tail: bytes) -> bool:
    """Whether the last page is complete and marked as the last."""
    page = tail[tail.rfind(b"OggS\x00") :]
    if len(page) < _OGG_HEADER:
        return False
    table_end = _OGG_HEADER + page[_OGG_HEADER - 1]
    return bool(page[5] & 4) and len(page) >= table_end + sum(page[_OGG_HEADER:table_end])
