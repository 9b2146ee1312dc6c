"""The pages. They hold no data, so they need no token."""

from functools import cache
from http import HTTPStatus
from pathlib import Path

from websockets import Response

from streamd.server.responses import respond

_KINDS = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


@cache
def _files() -> dict[str, tuple[str, str]]:
    paths = [path for path in Path(__file__).parent.iterdir() if path.suffix in _KINDS]
    return {path.name: (path.read_text(encoding="utf-8"), _KINDS[path.suffix]) for path in paths}


def page(path: str) -> Response | None:
    folder, _, rest = path.removeprefix("/").partition("/")
    name = "speak.html" if path == "/" else f"{folder}.html" if folder in ("watch", "overlay") and rest else None
    if folder == "static" and not rest.endswith(".html"):
        name = rest
    if name is None or name not in _files():
        return None
    # Another site must not frame the page that asks for the microphone.
    return respond(HTTPStatus.OK, *_files()[name], {"X-Frame-Options": "DENY"} if path == "/" else {})
