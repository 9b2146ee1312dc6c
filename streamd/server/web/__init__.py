"""The pages. They hold no data, so they need no token."""

import gzip
from functools import cache
from http import HTTPStatus
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from streamd.server.responses import headers_for, respond

PATHS = ("/", "/watch/{rest:path}", "/overlay/{rest:path}", "/static/{rest:path}")
_KINDS = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


@cache
def _files() -> dict[str, bytes]:
    root = Path(__file__).parent
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.suffix in _KINDS}


@cache
def _compressed(name: str) -> bytes:
    return gzip.compress(_files()[name])


def _file(request: Request, name: str) -> Response:
    """It is compressed for a browser, because a whole audience fetches it over one hall's network."""
    headers = {**headers_for(_KINDS[Path(name).suffix]), "Vary": "Accept-Encoding"}
    if name == "speak/speak.html":
        # Another site must not frame the page that asks for the microphone.
        headers["X-Frame-Options"] = "DENY"
    if "gzip" in request.headers.get("Accept-Encoding", "").replace(",", " ").split():
        return Response(_compressed(name), headers={**headers, "Content-Encoding": "gzip"})
    return Response(_files()[name], headers=headers)


async def page(request: Request) -> Response:
    folder, _, rest = request.scope["path"].removeprefix("/").partition("/")
    if not folder:
        return _file(request, "speak/speak.html")
    if folder != "static" and rest:
        return _file(request, f"{folder}/{folder}.html")
    if rest in _files() and not rest.endswith(".html"):
        return _file(request, rest)
    return respond(HTTPStatus.NOT_FOUND, "there is no such page")
