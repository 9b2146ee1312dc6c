"""Reads a daemon's HTTP routes, given the URL of its WebSocket."""

import asyncio
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import parse_qsl, urlsplit

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

_TIMEOUT_S = 5
_MAX_BYTES = 4 << 20


async def http_get(url: str, path: str, token: str | None = None) -> tuple[int, str]:
    """The status and the body. A token in `url` is passed on."""
    parts = urlsplit(url)
    token = token or dict(parse_qsl(parts.query)).get("token")

    def get() -> tuple[int, str]:
        kind = HTTPSConnection if parts.scheme == "wss" else HTTPConnection
        with closing(kind(parts.netloc, timeout=_TIMEOUT_S)) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
            response = connection.getresponse()
            return response.status, response.read(_MAX_BYTES).decode(errors="replace")

    return await asyncio.to_thread(get)


async def metric_samples(url: str, token: str | None) -> list[Sample]:
    """Empty if the server has none to give."""
    try:
        status, body = await http_get(url, "/metrics", token)
        families = text_string_to_metric_families(body) if status == 200 else []
        return [sample for family in families for sample in family.samples]
    except (OSError, HTTPException, ValueError):
        return []


async def scrape(url: str, token: str | None = None) -> dict[str, float]:
    """Each metric by its name and label values, joined by colons."""
    return {":".join([each.name, *each.labels.values()]): each.value for each in await metric_samples(url, token)}
