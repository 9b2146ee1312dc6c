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


@asynccontextmanager
async def spooled_form(request: Request) -> AsyncIterator[FormData]:
    if not request.headers.get("Content-Type", "").lower().startswith("multipart/form-data"):
        raise ProtocolError("the body must be multipart/form-data, with the recording in the field 'file'")
    parser = MultiPartParser(
        request.headers, _body(request), max_files=1, max_fields=_MAX_FIELDS, max_part_size=_MAX_FIELD_BYTES
    )
    try:
        with _storing():
            form = await parser.parse()
    except MultiPartException as error:
        raise ProtocolError(f"the form cannot be read: {error.message}") from None
    try:
        yield form
    finally:
        await form.close()
