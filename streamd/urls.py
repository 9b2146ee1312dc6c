"""A daemon's address, as people type it."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode, urlsplit

from streamd.errors import SettingsError

STREAM_PATH = "/v1/stream"
_SCHEMES = {"ws": "ws", "http": "ws", "wss": "wss", "https": "wss"}


def socket_url(address: str, path: str = STREAM_PATH, parameters: Mapping[str, object] = {}) -> str:
    """`address` may lack its scheme and its path. `parameters` replace its own, unless they are None."""
    try:
        parts = urlsplit(address if "://" in address else f"ws://{address}")
        valid = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise SettingsError("the server's address must look like ws://HOST:PORT or https://HOST")
    query = [(name, value) for name, value in parse_qsl(parts.query) if parameters.get(name) is None]
    query += [(name, str(value)) for name, value in parameters.items() if value is not None]
    path = parts.path if parts.path.strip("/") else path
    return parts._replace(scheme=_SCHEMES[parts.scheme], path=path, query=urlencode(query), fragment="").geturl()


def without_secrets(url: str) -> str:
    """For a log, an error or a report."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
