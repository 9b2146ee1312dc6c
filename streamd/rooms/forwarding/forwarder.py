"""A viewer that passes a room's captions on to caption services, and misses none across lost connections."""

import asyncio
import json
import logging
import re
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from websockets import InvalidStatus, WebSocketException
from websockets.asyncio.client import connect

from streamd.errors import ServerError, SettingsError, one_line
from streamd.rooms.forwarding.dispatch import Dispatch
from streamd.rooms.forwarding.services import CaptionService, Spoken
from streamd.urls import socket_url, without_secrets

log = logging.getLogger(__name__)

_SILENT_S = 15  # The daemon sends a status at least every 5 s.
_RETRY_S = 1
_HOLD_CHECK_S = 0.1
_NEW_TALK_FINALS = 10  # If the room was deleted while we were away, this much of the next talk is caught up on.


def room_url(address: str) -> str:
    """The room's WebSocket, from that or from the link of its viewer's page or its overlay."""
    parts = urlsplit(socket_url(address, path="/"))
    if not (found := re.fullmatch(r"(.*?)/(?:watch|overlay|v1/rooms)/(.+)", parts.path)):
        raise SettingsError("the room's address must look like http://HOST:PORT/watch/NAME, with any ?key=")
    return parts._replace(path=f"{found[1]}/v1/rooms/{found[2]}").geturl()


class Forwarder:
    def __init__(self, address: str, token: str | None, services: Sequence[CaptionService], hold_s: float = 0) -> None:
        self._dispatch = Dispatch(hold_s)
        self._url, self._services = room_url(address), services
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        says_where = dict(parse_qsl(urlsplit(self._url).query)).keys() & {"from", "last", "after"}
        self._place: dict[str, Any] = {} if says_where else {"last": 0}
        self._has_connected = self._is_away = False

    async def run(self) -> None:
        """Until it is cancelled. Raises `ServerError` if the room cannot be followed at first, or refuses us later."""
        loops = [self._follow(), self._release_held(), *(each.run() for each in self._services)]
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _release_held(self) -> None:
        while True:
            await asyncio.sleep(_HOLD_CHECK_S)
            self._pass_on(self._dispatch.due())

    async def _follow(self) -> None:
        while True:
            is_refused = False
            try:
                reason = await self._watch()
            except InvalidStatus as error:
                status = error.response.status_code
                reason = f"HTTP {status} {error.response.body[:300].decode(errors='replace').strip()}"
                is_refused = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            except (OSError, WebSocketException, ValueError) as error:
                reason = one_line(error)
            if is_refused or not self._has_connected:
                raise ServerError(f"cannot follow {without_secrets(self._url)}: {reason}")
            if not self._is_away:
                log.warning("the room was lost, and is tried again: %s", reason)
            self._is_away = True
            await asyncio.sleep(_RETRY_S)

    async def _watch(self) -> str:
        """Returns the error with which the daemon ends the connection."""
        wishes = {"revisions": "true", "status": "true", "words": "false", "times": "true", **self._place}
        url = socket_url(self._url, parameters=wishes)
        async with connect(url, additional_headers=self._headers, proxy=None, close_timeout=1) as connection:
            while True:
                match news := json.loads(await asyncio.wait_for(connection.recv(), _SILENT_S)):
                    case {"type": "ready"} as ready:
                        self._greeted(ready)
                    case {"type": "final" | "revision", "seq": seq}:
                        self._place["after"] = seq
                    case {"type": "error", "message": message}:
                        return str(message)
                self._pass_on(self._dispatch.take(news))

    def _greeted(self, ready: dict[str, Any]) -> None:
        if self._place.get("epoch") != ready["epoch"] or self._place["after"] > ready["seq"]:
            self._dispatch.forget_talk()
            self._place = {"from": 0, "last": _NEW_TALK_FINALS, "after": ready["seq"], "epoch": ready["epoch"]}
        self._has_connected, self._is_away = True, False
        log.info("forwarding captions to %s", " and ".join(service.name for service in self._services))

    def _pass_on(self, captions: list[Spoken]) -> None:
        for caption in captions:
            for service in self._services:
                service.add(caption)
