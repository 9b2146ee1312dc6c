"""A client that uploads one recording after another to OpenAI's route, beside the live streams."""

import asyncio
import tempfile
import time
import wave
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl, urlsplit

import httpx

from streamd.audio import SAMPLE_RATE
from streamd.errors import one_line
from streamd.measure.soak.call import REFUSALS, RETRY_S, Destination, Outcome
from streamd.measure.soak.playlist import Playlist

_PATH = "/v1/audio/transcriptions"
_CONNECT_S = 10


@dataclass
class Upload:
    """One that is still under way when the run ends stays abandoned."""

    script: Playlist
    outcome: Outcome = "abandoned"
    reason: str = ""
    text: str = ""
    lasted_s: float = 0.0


Uploader = Callable[[list[Upload]], Awaitable[None]]
"""It uploads until it is cancelled, and adds each upload to the list as it begins."""


async def _keep_uploading(
    post: Callable[[], Awaitable[httpx.Response]], script: Playlist, uploads: list[Upload]
) -> None:
    while True:
        uploads.append(upload := Upload(script))
        began_s = time.monotonic()
        try:
            response = await post()
            if response.is_success:
                upload.text, upload.outcome = str(response.json()["text"]), "done"
            else:
                upload.outcome = "refused" if response.status_code in REFUSALS else "failed"
                upload.reason = f"HTTP {response.status_code} {response.text[:200].strip()}"
        except httpx.HTTPError as error:
            upload.outcome, upload.reason = "failed", one_line(error)
        except (ValueError, LookupError, TypeError):
            upload.outcome, upload.reason = "failed", "the answer to an upload was not JSON with a text"
        upload.lasted_s = time.monotonic() - began_s
        if upload.outcome != "done":
            await asyncio.sleep(RETRY_S)


@asynccontextmanager
async def uploader(target: Destination, script: Playlist) -> AsyncIterator[Uploader]:
    """Does all the slow preparation first, so that the live streams' schedule is not disturbed later."""
    parts = urlsplit(target.url)
    query = dict(parse_qsl(parts.query))
    token = target.token or query.get("token")
    fields = {"model": "whisper-1"} | {name: query[name] for name in ("language", "prompt") if name in query}
    async with httpx.AsyncClient(
        base_url=f"{'https' if parts.scheme == 'wss' else 'http'}://{parts.netloc}",
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=httpx.Timeout(None, connect=_CONNECT_S),
        # With a transport of its own, the client ignores proxies, as the live streams do.
        transport=httpx.AsyncHTTPTransport(),
    ) as client:
        # The client imports much of itself on its first request.
        with suppress(httpx.HTTPError):
            await client.get("/healthz", timeout=_CONNECT_S)
        with tempfile.TemporaryFile() as file:
            with wave.open(file, "wb") as wav:
                wav.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
                for frame in script.audio():
                    wav.writeframesraw(frame)
            post = partial(client.post, _PATH, data=fields, files={"file": ("soak.wav", file)})
            yield partial(_keep_uploading, post, script)
