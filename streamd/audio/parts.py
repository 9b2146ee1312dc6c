"""Splits an input into its parts: the files that were joined end to end to make it.

FFmpeg stops at a stated length, or reads a second file as more of the first. So it is given each part by itself.
"""

import re
import struct
import sys
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Literal

from streamd.audio import signatures
from streamd.audio.reader import READ_BYTES, ByteReader, Excerpt, patched
from streamd.audio.signatures import HEAD_BYTES, LONGEST_SIGNATURE_BYTES, NEXT_FILE, NEXT_FILE_OR_TAG, tag_bytes
from streamd.errors import AudioError

_ENDLESS = sys.maxsize
_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9_ ]{3}")
_PADDING = re.compile(rb"\0(?:" + _NAME.pattern + rb")?")  # It follows a chunk of an odd length.
_CHUNK_HEAD_BYTES, _TAG_HEAD_BYTES, _OGG_HEADER_BYTES = 8, 24, 27
_MAX_CHUNK_BYTES = 32 << 20  # A tag may hold a picture.
_MAX_CHUNKS, _MAX_BOXES = 256, 1 << 20  # Each takes far more work than its few bytes of audio would.
_MAX_SEARCHED_BYTES = 256 << 20  # A larger file is a film, and searching it would delay the start.
_KEPT_HEADER_BYTES = 1_024
_LONGEST_AIFF = b"\x7f\xff\xff\xf0"
_MAX_UNUSED_BYTES, _MAX_PICTURE_BYTES = 256 << 10, 8 << 20
_OGG_FIRST_PAGE, _OGG_LAST_PAGE = 0x02, 0x04
_OGG_PAGE_OR_FILE = re.compile(rb"OggS\0|" + NEXT_FILE_OR_TAG.pattern, re.DOTALL)
# FFmpeg does not tell the size that a header states, so these find it.
_STATED_SIZES: dict[str | None, tuple[bytes, Literal["big", "little"]]] = {
    "MP3": (rb"\A.{4,38}(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", "big"),
    "WMA": (rb"\xa1\xdc\xab\x8c.{36}(.{8})", "little"),
    "CAF": (rb"data(\0{3}.{5})", "big"),
    "AU": (rb"\A.{8}(....)", "big"),
    "AVI": (rb"\A.{4}(....)", "little"),
    "W64": (rb"\A.{16}(.{8})", "little"),
}
_FRAGMENT_OR_FILE = re.compile(rb"\0...moof\0\0\0\x10mfhd|" + NEXT_FILE.pattern, re.DOTALL)
_FLV_HEADER_BYTES, _FLV_PACKET_HEAD_BYTES = 13, 11
_FLV_PACKET = re.compile(rb"[\x08\x09\x12](...)....\0\0\0", re.DOTALL)
_TS_SYNC, _TS_PACKET_BYTES = b"G", 188
_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", re.compile(b"\x1f\x43\xb6\x75")

_Stretches = Iterator[int]
"""The lengths of a part's stretches, each taken from the reader before the next. A negative one is left out."""


def parts(reader: ByteReader, *, live: bool) -> Iterator["FilePart"]:
    """Tags between them are left out."""
    while True:
        start = reader.position
        for _ in range(_MAX_CHUNKS):
            if not (size := tag_bytes(reader.peek(_TAG_HEAD_BYTES))):
                break
            reader.skip(size)
        if not reader.peek(1):
            return
        yield (part := FilePart(reader, reader.position - start, live=live))
        part.finish()


class FilePart:
    """Reads like a file that ends where the next one begins."""

    def __init__(self, reader: ByteReader, tagged_bytes: int, *, live: bool) -> None:
        self._reader, self._live, self._start, self.tagged_bytes = reader, live, reader.position, tagged_bytes
        self.kind = self._kind_ahead() or (signatures.frame_name(reader.peek(HEAD_BYTES)) if live else None)
        self.head = reader.peek(1, READ_BYTES)
        self.size = 0
        """The bytes given so far."""
        self.stated_bytes: int | None = None
        """The size that the file gives for itself."""
        self.breaks: set[int] = set()
        """The positions of Ogg pages that follow missing ones."""
        self.overwritten_bytes = 0
        """What stands where the last Ogg pages or MP4 fragments should be."""
        self.is_fragmented = self.kind == "Ogg"
        """Whether it comes in pieces that each state their size, with nothing to say how many there are."""
        self.header = b""
        """What comes before the samples of a WAV or AIFF file."""
        self.patches: dict[int, bytes] = {}
        """What FFmpeg is to read in place of the bytes at each position."""
        self._left, self._used_at = 0, _ENDLESS
        self._order = ">" if self.head.startswith((b"FORM", b"RIFX")) else "<"
        self._stretches = self._walk()

    def read(self, size: int = READ_BYTES) -> bytes:
        while self._left <= 0:
            self._reader.skip(-self._left)
            self._left = 0
            if self._is_overrun():
                return b""
            if (count := next(self._stretches, None)) is None:
                return b""
            self._left = count
        data = patched(self._reader.take(min(size, self._left)), self.size, self.patches)
        self._left, self.size = self._left - len(data), self.size + len(data)
        return data

    def mark_used(self) -> None:
        """The bytes so far made sense. A live sender is told if those that follow make none."""
        self._used_at = self._reader.position

    def finish(self) -> None:
        while self.read():
            pass
        if self._is_overrun():
            raise AudioError("what follows its end is not audio that can be decoded; give raw audio its own stream")

    def source(self) -> "FilePart | Excerpt":
        """What FFmpeg is to read. It may seek in the kinds that can have an index."""
        flows = self.kind in ("WAV", "Ogg", "FLAC", "MP3", "AAC", "AMR") or self.header
        # Given the size of a file that was written as a stream, FFmpeg would guess a length from its bit rate.
        if flows or self._reader.size is None or (self.kind == "WebM" and not self.stated_bytes):
            return self
        for count in self._stretches:
            self._reader.skip(abs(count))
        self.size = self._reader.position - self._start
        return Excerpt(self._reader.file, self._start, self._reader.position, self.patches)

    def index_comes_last(self) -> bool:
        """Whether the audio comes before what is needed to decode it."""
        if self.kind != "MP4":
            # A CAF file whose packets vary in size lists them in a table.
            return self.kind == "CAF" and self.head[36:40] == bytes(4) and b"pakt" not in self.head
        start = 0
        while (
            start < READ_BYTES and len(box := self._reader.peek(start + _CHUNK_HEAD_BYTES)[start:]) == _CHUNK_HEAD_BYTES
        ):
            if box.endswith((b"moov", b"mdat")):
                return box.endswith(b"mdat")
            start += max(_CHUNK_HEAD_BYTES, int.from_bytes(box[:4]))
        return not self._live

    def _is_overrun(self) -> bool:
        most = _MAX_PICTURE_BYTES if self.kind in ("WebM", "MP4", "AVI", "FLV") else _MAX_UNUSED_BYTES
        return self._live and self._reader.position - self._used_at > most

    def _kind_ahead(self) -> str | None:
        head = self._reader.peek(HEAD_BYTES, signatures.SNIFF_BYTES)
        while signatures.is_undecided(head) and (more := self._reader.peek(len(head) + 1, READ_BYTES)) != head:
            head = more
        return signatures.container_name(head)

    def _walk(self) -> _Stretches:
        match self.kind:
            case "WAV" | "AIFF" if (stated := self._read_header()) is not None:
                return self._samples(stated)
            case "Ogg":
                return self._ogg_pages()
            case "MP4":
                return self._boxes()
            case "WebM":
                self.stated_bytes = _segment_bytes(self._reader.peek(64))
                return self._segment()
            case "FLAC":
                return self._flac()
            case None if self.head[: 3 * _TS_PACKET_BYTES : _TS_PACKET_BYTES] == 3 * _TS_SYNC:
                return self._broadcast()
            case None | "AVI" | "FLV" if (self._reader.size or 0) > _MAX_SEARCHED_BYTES:
                self.stated_bytes = self._stated_size()
                return iter([_ENDLESS])
            case "FLV":
                return self._flv_packets()
            case None:
                # Lossless codecs keep the header of the WAV file that they were given, and packets may carry tags.
                return self._rest(HEAD_BYTES if self._start else _KEPT_HEADER_BYTES, NEXT_FILE)
        self.stated_bytes = self._stated_size()
        own_bytes = 0 if self.kind == "MP3" else self.stated_bytes or 0
        return self._rest(max(HEAD_BYTES, own_bytes), NEXT_FILE_OR_TAG)

    def _stated_size(self) -> int | None:
        if self.kind not in _STATED_SIZES:
            return None
        pattern, order = _STATED_SIZES[self.kind]
        found = re.search(pattern, self._reader.peek(64, READ_BYTES), re.DOTALL)
        if not found or not (size := _unless_placeholder(int.from_bytes(found[1], order))):
            return None
        # CAF counts from there, and some MP3 encoders count the tag.
        return size + found.end() if self.kind == "CAF" else size - self.tagged_bytes

    def _until(self, stop: re.Pattern[bytes], limit: int = _ENDLESS) -> Generator[int, None, bool]:
        """The bytes before `stop`, up to `limit` of them. Returns whether it was found."""
        while limit and (data := self._reader.peek(1, min(limit + LONGEST_SIGNATURE_BYTES, READ_BYTES))):
            if (found := stop.search(data)) and found.start() < limit:
                yield found.start()
                return True
            # A signature may be split between two reads. Live audio is held back only if one seems to have begun.
            held = signatures.begun_bytes(data) if self._live else LONGEST_SIGNATURE_BYTES
            count = limit if limit <= len(data) else len(data) - held
            if count <= 0 and len(self._reader.peek(len(data) + 1)) > len(data):
                continue
            count = count if count > 0 else len(data)
            limit -= count
            yield count
        return False

    def _rest(self, own_bytes: int, stop: re.Pattern[bytes]) -> _Stretches:
        """No other file begins in the first `own_bytes`, although one may be attached there."""
        yield own_bytes
        yield from self._until(stop)

    def _read_header(self) -> int | None:
        """Returns the stated length of the samples, which is 0 if there is none, or None if they are not found."""
        wanted = b"data" if self.kind == "WAV" else b"SSND"
        end = HEAD_BYTES
        for _ in range(_MAX_CHUNKS):
            end += _CHUNK_HEAD_BYTES
            if end > _MAX_CHUNK_BYTES or len(head := self._reader.peek(end)) < end:
                break
            name, size = struct.unpack(f"{self._order}4sI", head[-_CHUNK_HEAD_BYTES:])
            if name != wanted:
                end += size + size % 2
            elif self.kind == "WAV" or b"COMM" in head:
                # FFmpeg can be told to ignore the lengths in a WAV header, but not in an AIFF one.
                self.header = head
                if self.kind == "AIFF":
                    self.patches = {4: _LONGEST_AIFF, len(head) - 4: _LONGEST_AIFF}
                if head.startswith(b"RF64"):
                    size = int.from_bytes(head[28:36], "little")
                return _unless_placeholder(size)
        return None

    def _samples(self, stated: int) -> _Stretches:
        """Whatever follows the stated end, and is neither a chunk nor a tag nor another file, is more samples."""
        self.stated_bytes = stated or None  # The header is not added, since some programs have counted it already.
        yield len(self.header)
        reader, stated = self._reader, stated or _ENDLESS
        for _ in range(_MAX_CHUNKS):
            found = yield from self._until(signatures.AFTER_SAMPLES, stated)
            if stated % 2 and not found and _PADDING.fullmatch(reader.peek(5)):
                yield -1
            if len(head := reader.peek(HEAD_BYTES)) < HEAD_BYTES:
                break
            if self._kind_ahead() or NEXT_FILE_OR_TAG.match(head) or tag_bytes(head):
                return
            name, stated = struct.unpack_from(f"{self._order}4sI", head)
            if name == b"data":
                yield -_CHUNK_HEAD_BYTES
            elif found or (_NAME.fullmatch(name) and stated <= min(_MAX_CHUNK_BYTES, reader.size or _ENDLESS)):
                yield -(_CHUNK_HEAD_BYTES + stated + stated % 2)
                stated = 0
            else:
                stated = _ENDLESS
        yield _ENDLESS

    def _ogg_pages(self) -> _Stretches:
        """A part opens with one first page for each of its tracks. Bytes between Ogg pages are left out."""
        reader, in_body, flags = self._reader, False, 0
        numbers: dict[int, int] = {}
        while head := reader.peek(_OGG_HEADER_BYTES):
            if not head.startswith(b"OggS\0"[: len(head)]):
                if self._kind_ahead() or NEXT_FILE_OR_TAG.match(head):
                    return
                self.breaks.add(self.size)
                start = reader.position
                yield -1
                yield from (-count for count in self._until(_OGG_PAGE_OR_FILE))
                self.overwritten_bytes = 0 if flags & _OGG_LAST_PAGE else reader.position - start
                continue
            flags, serial, number, entries = struct.unpack_from("<5xB8xII4xB", head.ljust(_OGG_HEADER_BYTES, b"\0"))
            if flags & _OGG_FIRST_PAGE and in_body:
                return
            in_body = not flags & _OGG_FIRST_PAGE
            if numbers.get(serial, number) != number:
                self.breaks.add(self.size)
            if serial in numbers or len(numbers) < _MAX_CHUNKS:
                numbers[serial] = number + 1
            size = _OGG_HEADER_BYTES + entries + sum(reader.peek(_OGG_HEADER_BYTES + entries)[_OGG_HEADER_BYTES:])
            self.stated_bytes, self.overwritten_bytes = self.size + size, 0
            if not in_body:
                yield size
            elif (yield from self._until(NEXT_FILE, size)):
                return

    def _boxes(self) -> _Stretches:
        self.stated_bytes, last_name = 0, b""
        for index in range(_MAX_BOXES):
            size, name = struct.unpack(">I4s", self._reader.peek(_CHUNK_HEAD_BYTES).ljust(_CHUNK_HEAD_BYTES, b"\0"))
            if index and self._kind_ahead():
                return
            if not _NAME.fullmatch(name):
                if not (size := self._bytes_to_next_fragment()):
                    break
                # FFmpeg would stop at what is left of a destroyed box, and passes over a free one.
                self.patches[self._reader.position - self._start] = struct.pack(">I4s", size, name := b"free")
            size = int.from_bytes(self._reader.peek(16)[8:]) if size == 1 else size
            self.stated_bytes += size
            self.is_fragmented |= name == b"moof"
            last_name = name
            yield size or _ENDLESS
        start = self._reader.position
        yield from self._until(NEXT_FILE_OR_TAG)
        if self.is_fragmented and last_name != b"mfra":  # That box follows the last fragment.
            self.overwritten_bytes = self._reader.position - start

    def _bytes_to_next_fragment(self) -> int:
        """Zero if this part has none within reach."""
        if self._live or not self.is_fragmented or len(self.patches) >= _MAX_CHUNKS:
            return 0
        found = _FRAGMENT_OR_FILE.search(self._reader.peek(_MAX_CHUNK_BYTES))
        return found.start() if found and b"moof" in found[0] and found.start() >= _CHUNK_HEAD_BYTES else 0

    def _flv_packets(self) -> _Stretches:
        """A packet may carry a tag, so an MP3 file can begin only after the last of them."""
        yield _FLV_HEADER_BYTES
        while found := _FLV_PACKET.match(self._reader.peek(_FLV_PACKET_HEAD_BYTES)):
            if (yield from self._until(NEXT_FILE, _FLV_PACKET_HEAD_BYTES + int.from_bytes(found[1]) + 4)):
                return
        if not self._kind_ahead():
            yield from self._until(NEXT_FILE)

    def _segment(self) -> _Stretches:
        if self.stated_bytes:
            yield self.stated_bytes
        else:
            # The description of a track may hold a FLAC file's signature, so the search starts at the first cluster.
            yield from self._until(_CLUSTER)
        if not self._kind_ahead():
            yield from self._until(NEXT_FILE_OR_TAG)

    def _broadcast(self) -> _Stretches:
        """An MPEG transport stream goes on while its packets do, and past any damage."""
        while (syncs := self._reader.peek(1, READ_BYTES)[::_TS_PACKET_BYTES]).startswith(_TS_SYNC):
            yield (len(syncs) - len(syncs.lstrip(_TS_SYNC))) * _TS_PACKET_BYTES
        if not self._kind_ahead():
            yield from self._until(NEXT_FILE)

    def _flac(self) -> _Stretches:
        """Its blocks of metadata may hold the header of the WAV file that it was made from."""
        yield len(b"fLaC")
        for block in islice(iter(lambda: self._reader.peek(4), b""), _MAX_CHUNKS):
            yield len(block) + int.from_bytes(block[1:])
            if block[0] & 0x80:  # This marks the last one.
                break
        yield from self._until(NEXT_FILE_OR_TAG)


def _unless_placeholder(size: int) -> int:
    """Programs that write to a pipe give a length as zero, or as about 2 or 4 GiB, or as all ones."""
    return size if all(abs(size - (1 << bits)) > READ_BYTES for bits in (31, 32, 63, 64)) else 0


def _segment_bytes(head: bytes) -> int | None:
    """Matroska states the size of its one segment, unless it was written as a stream."""
    at = head.find(_SEGMENT) + len(_SEGMENT)
    if not len(_SEGMENT) <= at < len(head):
        return None
    width = 9 - head[at].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(head[at : at + width]) & unknown
    return None if size in (0, unknown) else at + width + size
