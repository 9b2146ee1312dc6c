"""Splits a chained Ogg file, which is several files end to end, into its links.

FFmpeg reads a chain only while every link has the same codec and rate, so each link is given to it as a file.
"""

from collections.abc import Callable, Iterator

_CAPTURE = b"OggS"
_HEADER_BYTES = 27  # The last of them counts the entries of the table of sizes that follows.
_FLAGS_AT = 5
_OPENS_STREAM = 0x02
_READ_BYTES = 65_536


def _piece_bytes(held: bytearray) -> int:
    """The length of the Ogg page, or of the damage, that `held` starts with. It is a lower bound until all is held."""
    if len(held) < _HEADER_BYTES:
        return _HEADER_BYTES
    if not held.startswith(_CAPTURE):
        next_page = held.find(_CAPTURE)
        return next_page if next_page > 0 else len(held) - len(_CAPTURE)
    table_end = _HEADER_BYTES + held[_HEADER_BYTES - 1]
    return table_end + sum(held[_HEADER_BYTES:table_end])


def _pages(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """Every byte of the file, an Ogg page at a time. A whole page never waits for the next one."""
    held = bytearray()
    while data := read(_READ_BYTES):
        held += data
        while (size := _piece_bytes(held)) <= len(held):
            yield bytes(held[:size])
            del held[:size]
    if held:
        yield bytes(held)


class Chain:
    """Reads like a file that ends where the present link does."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._pages = _pages(read)
        self._unread = b""
        self._in_body = False  # A link starts with one opening page for each of its tracks, and the body follows.
        self._next_opening = b""

    def read(self, size: int) -> bytes:
        if not self._unread and not self._next_opening:
            page = next(self._pages, b"")
            opens = page.startswith(_CAPTURE) and len(page) > _FLAGS_AT and bool(page[_FLAGS_AT] & _OPENS_STREAM)
            if opens and self._in_body:
                self._next_opening = page
            else:
                self._unread, self._in_body = page, not opens
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def advance(self) -> bool:
        """Move to the next link, if there is one."""
        while self.read(_READ_BYTES):
            pass
        self._unread, self._next_opening, self._in_body = self._next_opening, b"", False
        return bool(self._unread)
