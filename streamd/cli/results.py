"""Result files. An earlier one stays as it is until the new one is whole."""

import errno
import io
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from os.path import realpath
from pathlib import Path
from typing import Self

from streamd.cli.options import complain
from streamd.errors import AudioError
from streamd.events import Final
from streamd.text.formats import Format, Transcript

_NEW_FILE_MODE = 0o666  # The umask narrows this, as it does for any new file.


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _mode(old: os.stat_result | None) -> int:
    return stat.S_IMODE(old.st_mode) if old else _NEW_FILE_MODE


def check_writable(path: Path) -> None:
    """Fail now, and not after the work, if `save` would. Only the folder is made."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _blamed_on(path):
        old = _status(path)
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if old and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if not old or path.is_file():
            tempfile.TemporaryFile(dir=Path(realpath(path)).parent).close()


def save(path: Path, data: bytes, *, like: Path | None = None) -> None:
    """Replace the file in one step. A symbolic link still leads to it.

    It keeps its mode and its owner, or takes those of `like`.
    """
    with _blamed_on(path):
        old = _status(path)
        if old and not stat.S_ISREG(old.st_mode):  # A device or a pipe holds no earlier result.
            path.write_bytes(data)
            return
        real = Path(realpath(path))
        draft = real.with_name(f".streamd-{secrets.token_hex(8)}")
        try:
            _write_draft(draft, data, _status(like) if like else old)
            draft.replace(real)
        finally:
            draft.unlink(missing_ok=True)


def _write_draft(draft: Path, data: bytes, old: os.stat_result | None) -> None:
    """Where the system allows it, the draft has no name until it is whole, so that a kill leaves nothing behind."""
    mode = _mode(old)

    def fill(file: io.BufferedWriter) -> None:
        if old and os.name == "posix":
            for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError):  # Only root may give a file away.
                    os.fchown(file.fileno(), owner, group)
            with suppress(OSError):  # Some file systems have no modes.
                os.fchmod(file.fileno(), mode)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())

    if unnamed := getattr(os, "O_TMPFILE", 0):
        with suppress(OSError), os.fdopen(os.open(draft.parent, unnamed | os.O_WRONLY, mode), "wb") as file:
            fill(file)
            # Python follows the link in /proc only if it is given a descriptor, which an absolute path ignores.
            os.link(f"/proc/self/fd/{file.fileno()}", draft, src_dir_fd=file.fileno())
            return
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        fill(file)


def _place_for_part(path: Path, data: bytes | None = None, *, whole_only: bool = False) -> Path:
    """`path` itself, or else the first name beside it, where an incomplete result would replace nothing but `data`."""
    endings = chain([] if whole_only else [""], [".partial"], (f".partial{number}" for number in count(2)))
    places = (path.with_name(path.name + ending) for ending in endings)
    return next(place for place in places if not place.is_file() or (data and place.read_bytes() == data))


def _tell_of_part(path: Path, place: Path) -> None:
    if place != path:
        kept = f"{path} is left as it was, and " if path.exists() else ""
        complain(f"{kept}the incomplete result is in {place}")


def save_part(path: Path, data: bytes, *, whole_only: bool = False) -> Path:
    """Save an incomplete result without replacing an earlier one. Returns where it went."""
    save(place := _place_for_part(path, data, whole_only=whole_only), data, like=path)
    _tell_of_part(path, place)
    return place


class TranscriptFile:
    """A transcript that replaces `path` if the block ends well.

    Otherwise its text is kept only where another run could give no more: for a damaged recording, and for a `live`
    one. A live one's text is written out as it comes, so that it outlasts a kill too. With `whole_only`, an
    incomplete text never takes the name of the result.
    """

    def __init__(self, path: Path, kind: Format, name: str, *, live: bool, whole_only: bool) -> None:
        check_writable(path)
        self._path, self._live, self._whole_only = path, live, whole_only
        self._unwritten = io.StringIO(newline=os.linesep)
        self._transcript = Transcript(self._unwritten, kind, name)
        self._has_text = False
        self._growing: Path | None = None

    def __enter__(self) -> Self:
        return self

    def add(self, final: Final) -> None:
        self._transcript.add(final)
        self._has_text |= bool(final.text)
        if self._live and self._has_text:
            self._grow()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._transcript.close()
        if self._growing:
            self._grow()
            if error:
                _tell_of_part(self._path, self._growing)
            elif self._growing != self._path:
                save(self._path, self._growing.read_bytes())
                self._growing.unlink()
        elif not error:
            save(self._path, self._take())
        elif isinstance(error, AudioError) and self._has_text:
            save_part(self._path, self._take(), whole_only=self._whole_only)

    def _take(self) -> bytes:
        text = self._unwritten.getvalue()
        self._unwritten.seek(0)
        self._unwritten.truncate()
        return text.encode(errors="replace")

    def _grow(self) -> None:
        if not self._growing:
            save(place := _place_for_part(self._path, whole_only=self._whole_only), self._take(), like=self._path)
            self._growing = place
        with _blamed_on(self._growing), self._growing.open("ab") as file:
            file.write(self._take())
