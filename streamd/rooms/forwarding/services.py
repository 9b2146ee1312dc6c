"""Posts captions to a Zoom meeting or a YouTube broadcast, by the rules that each of them publishes.

Both take a series of plain-text POSTs in UTF-8. `seq` rises by one for new captions, and stays the same for a retry.
"""

import asyncio
import logging
import random
import re
import textwrap
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import urlsplit

import httpx
from langcodes import Language

from streamd.errors import SettingsError
from streamd.text.languages import UNDETERMINED
from streamd.text.scripts import UNSPACED_CHARACTER, primary_tag

log = logging.getLogger(__name__)

_TIMEOUT_S = 3
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.1, 2
_RETRY_FOR_S = 5  # After this long, a post that keeps failing makes way for one that also has the newer captions.
_STALE_S = 60  # A caption that has waited this long is of no use to an audience.
_MAX_WAITING = 1_000
_MAX_POSTED = 8
_YOUTUBE_CHARACTERS = 80
_ASK_FOR_S = 20  # A meeting that has begun and still will not tell its `seq` may yet take captions.


def _retry_waits() -> Iterator[float]:
    """Each is random, and their limit doubles."""
    limit_s = _FIRST_WAIT_S
    while True:
        yield random.uniform(0, limit_s)
        limit_s = min(2 * limit_s, _LONGEST_WAIT_S)


def _unreachable(error: httpx.HTTPError) -> str:
    return f"cannot be reached ({type(error).__name__})"


def zoom_language(language: str) -> str | None:
    """Zoom wants a language and a country. The country is the likeliest one in Unicode's locale data."""
    code = primary_tag(language)
    if code == UNDETERMINED or not re.fullmatch("[a-z]{2,3}", code):
        return None
    if code == "ja":
        return "jp-JP"  # Zoom's own list spells it so.
    likely = Language.get(code).maximize()
    is_country = likely.is_valid() and (likely.territory or "").isalpha()
    return f"{likely.language}-{likely.territory}" if is_country else None


@dataclass(frozen=True, slots=True)
class Spoken:
    """A room's final, or a part of one. `at` is the Unix time of its first word."""

    text: str
    language: str
    at: float
    duration_s: float
    came_s: float = field(default_factory=time.monotonic)
    breaks_line: bool = False  # Whether it cuts in on another speaker's unfinished sentence.
    ends_line: bool = True


class CaptionService(ABC):
    """Its address is a secret, so it is never quoted. The parameters in it are signed, so they are sent as they are."""

    name: str

    def __init__(self, url: str) -> None:
        try:
            self._url = urlsplit(url.strip())
            valid = self._url.scheme in ("http", "https") and httpx.URL(url.strip()).host and self._url.port != 0
        except (ValueError, httpx.InvalidURL):
            valid = False
        if not valid:
            raise SettingsError(f"the {self.name} address must be the whole caption URL, which starts with http")
        pairs = [pair for pair in self._url.query.split("&") if pair]
        self._pairs = [pair for pair in pairs if not pair.startswith("seq=")]
        self._seq = next((int(pair[4:]) for pair in pairs if re.fullmatch(r"seq=[0-9]{1,9}", pair)), 1)
        self._waiting: deque[Spoken] = deque(maxlen=_MAX_WAITING)
        self._filled = asyncio.Event()
        self._trouble: str | None = None

    def add(self, caption: Spoken) -> None:
        self._waiting.append(caption)
        self._filled.set()

    async def run(self) -> None:
        is_local = self._url.hostname in ("localhost", "127.0.0.1", "::1")
        async with httpx.AsyncClient(timeout=_TIMEOUT_S, trust_env=not is_local) as client:
            await self._filled.wait()
            await self._begin(client)
            unsent: list[Spoken] = []
            while True:
                while not unsent and not self._waiting:
                    self._filled.clear()
                    await self._filled.wait()
                while self._waiting and len(unsent) < _MAX_POSTED:
                    unsent.append(self._waiting.popleft())
                    if not self._trouble and unsent[-1].ends_line:
                        break
                fresh = [caption for caption in unsent if time.monotonic() - caption.came_s < _STALE_S]
                if dropped := len(unsent) - len(fresh):
                    log.warning("%s never got %d captions, which are now too old to show", self.name, dropped)
                unsent = fresh if fresh and not await self._deliver(client, fresh) else []

    async def _deliver(self, client: httpx.AsyncClient, captions: Sequence[Spoken]) -> bool:
        """Every failure is tried again. False if it is time to move on."""
        query = "&".join([*self._pairs, f"seq={self._seq}", *self._more_pairs(captions)])
        url, body = self._url._replace(query=query).geturl(), self._body(captions).encode(errors="replace")
        self._seq += 1
        started_s, waits = time.monotonic(), _retry_waits()
        while not await self._post(client, url, body):
            now_s = time.monotonic()
            has_newer = self._waiting and len(captions) < _MAX_POSTED
            if (has_newer and now_s - started_s > _RETRY_FOR_S) or now_s - captions[0].came_s >= _STALE_S:
                return False
            await asyncio.sleep(next(waits))
        return True

    async def _post(self, client: httpx.AsyncClient, url: str, body: bytes) -> bool:
        try:
            response = await client.post(url, content=body, headers={"Content-Type": "text/plain"})
            trouble = None if response.is_success else self._explained(response.status_code)
        except httpx.HTTPError as error:
            trouble = _unreachable(error)
        self._report(trouble)
        return trouble is None

    def _report(self, trouble: str | None) -> None:
        if trouble and trouble != self._trouble:
            log.warning("%s %s; trying again", self.name, trouble)
        elif self._trouble and not trouble:
            log.info("%s is taking captions again", self.name)
        self._trouble = trouble

    def _explained(self, status: int) -> str:
        causes = {400: ", so it may not have started", 403: ", so its caption URL may be wrong or out of date"}
        return f"answers {status}{causes.get(status, '')}"

    async def _begin(self, client: httpx.AsyncClient) -> None:  # noqa: B027
        """Anything that must be asked before the first post."""

    def _more_pairs(self, captions: Sequence[Spoken]) -> list[str]:
        return []

    @abstractmethod
    def _body(self, captions: Sequence[Spoken]) -> str: ...


class Zoom(CaptionService):
    name = "Zoom"

    async def _begin(self, client: httpx.AsyncClient) -> None:
        """The meeting may have had captions before, and tells the last `seq` that it took. Posts wait for that."""
        url = self._url._replace(path=f"{self._url.path.rstrip('/')}/seq", query="&".join(self._pairs)).geturl()
        asked_since_s, waits = time.monotonic(), _retry_waits()
        while time.monotonic() - asked_since_s < _ASK_FOR_S:
            try:
                response = await client.get(url)
            except httpx.HTTPError as error:
                self._report(_unreachable(error))
                asked_since_s = time.monotonic()
            else:
                if response.is_success and re.fullmatch("[0-9]{1,18}", last := response.text.strip()):
                    self._seq = int(last) + 1
                    self._report(None)
                    return
                self._report(f"{self._explained(response.status_code)}, and does not tell its seq")
                if response.status_code == HTTPStatus.BAD_REQUEST:
                    asked_since_s = time.monotonic()
            await asyncio.sleep(next(waits))
        log.warning("Zoom never told its seq, so posts start from %d; add &seq=N to its URL to change that", self._seq)

    def _more_pairs(self, captions: Sequence[Spoken]) -> list[str]:
        tag = zoom_language(captions[-1].language)
        return [f"lang={tag}"] if tag and not any(pair.startswith("lang=") for pair in self._pairs) else []

    def _body(self, captions: Sequence[Spoken]) -> str:
        """Zoom runs posts together, and starts a new line only where it is told to."""
        parts = []
        for caption in captions:
            between_words = "" if UNSPACED_CHARACTER.match(caption.text[-1:]) else " "
            parts += ["\n" * caption.breaks_line, caption.text, "\n" if caption.ends_line else between_words]
        return "".join(parts)


class YouTube(CaptionService):
    name = "YouTube"
    _last_at = 0.0

    def _body(self, captions: Sequence[Spoken]) -> str:
        """Each line of text follows a line with its time. A long caption is cut up, and spread over its duration."""
        lines = []
        for caption in captions:
            pieces = textwrap.wrap(re.sub("(?i)<(?=br)", "< ", caption.text), _YOUTUBE_CHARACTERS)
            for index, piece in enumerate(pieces):
                self._last_at = max(self._last_at, caption.at + caption.duration_s * index / len(pieces))
                moment = datetime.fromtimestamp(self._last_at, UTC).replace(tzinfo=None)
                lines += [moment.isoformat(timespec="milliseconds"), piece]
        return "".join(f"{line}\n" for line in lines)
