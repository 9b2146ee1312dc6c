"""Receives an upload into a temporary file.

The file has no name and only its owner may read it, so the system removes it however the daemon ends.
"""

import asyncio
import hashlib
import shutil
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from http import HTTPStatus
from typing import IO

from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from streamd.config import MAX_TERMS
from streamd.errors import ProtocolError
from streamd.server.endpoints import RefusedError

MAX_UPLOAD_BYTES = 8 << 30
_MAX_FIELDS = MAX_TERMS + 200
_MAX_FIELD_BYTES = 16_384
_MAX_LONG_FIELD_BYTES = 3 << 20  # This holds 10 s of stereo WAV at 48 kHz, in base64.
_MAX_TEXT_BYTES = 12 << 20  # Fields are kept in memory, and this is the limit for all of them together.
_SILENCE_S = 60
_SPARE_DISK_BYTES = 256 << 20  # Rooms may be stored on the same disk.
_DISK_CHECK_BYTES = 16 << 20


def check_length(request: Request) -> None:
    """Refuse what is known to be too large before any of it is read."""
    _check_size(int(request.headers.get("Content-Length", "0")))


def _check_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        message = f"the upload is too large: the limit is {MAX_UPLOAD_BYTES >> 30} GiB; compress or split the recording"
        raise RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "too_large", message)


def _no_space(cause: str) -> RefusedError:
    message = f"the upload cannot be stored ({cause}); free some space, or point the daemon's TMPDIR at a larger disk"
    return RefusedError(HTTPStatus.INSUFFICIENT_STORAGE, "storage", message)


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _no_space(error.strerror or "no reason given") from error


async def _body(request: Request) -> AsyncGenerator[bytes, None]:
    chunks, size, checked = request.stream(), 0, -_DISK_CHECK_BYTES
    while True:
        try:
            async with asyncio.timeout(_SILENCE_S):
                chunk = await anext(chunks, None)
        except TimeoutError:
            message = f"the upload is cut short: nothing has arrived for {_SILENCE_S} s"
            raise RefusedError(HTTPStatus.REQUEST_TIMEOUT, "timeout", message) from None
        if chunk is None:
            return
        _check_size(size := size + len(chunk))
        if size >= checked + _DISK_CHECK_BYTES:
            checked = size
            if shutil.disk_usage(tempfile.gettempdir()).free < _SPARE_DISK_BYTES:
                raise _no_space("the disk is almost full")
        yield chunk


@asynccontextmanager
async def spooled_body(request: Request) -> AsyncIterator[tuple[IO[bytes], str]]:
    """The body as a file, and its SHA-256."""
    digest = hashlib.sha256()

    def keep(chunk: bytes) -> None:
        digest.update(chunk)
        file.write(chunk)
        file.flush()

    with _storing():
        file = tempfile.TemporaryFile()  # noqa: SIM115
    with file:
        with _storing():
            async for chunk in _body(request):
                await asyncio.to_thread(keep, chunk)
        yield file, digest.hexdigest()


class _FormParser(MultiPartParser):
    long_field = ""
    _text_bytes = 0

    def on_part_end(self) -> None:
        super().on_part_end()
        name, value = self.items[-1]
        if isinstance(value, str):
            self._text_bytes += (size := len(value.encode(errors="replace")))
            if size > _MAX_FIELD_BYTES and name.removesuffix("[]") != self.long_field:
                raise MultiPartException(f"the field {name[:40]!r} is longer than {_MAX_FIELD_BYTES >> 10} KiB")
            if self._text_bytes > _MAX_TEXT_BYTES:
                raise MultiPartException(f"its fields hold more than {_MAX_TEXT_BYTES >> 20} MiB")


@asynccontextmanager
async def spooled_form(request: Request, long_field: str) -> AsyncIterator[FormData]:
    """Only the entries of `long_field` may be long enough to hold audio."""
    if not request.headers.get("Content-Type", "").lower().startswith("multipart/form-data"):
        raise ProtocolError("the body must be multipart/form-data, with the recording in the field 'file'")
    parser = _FormParser(
        request.headers, _body(request), max_files=1, max_fields=_MAX_FIELDS, max_part_size=_MAX_LONG_FIELD_BYTES
    )
    parser.long_field = long_field
    try:
        with _storing():
            form = await parser.parse()
    except MultiPartException as error:
        raise ProtocolError(f"the form cannot be read: {error.message}") from None
    try:
        yield form
    finally:
        await form.close()
