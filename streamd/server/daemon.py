"""Listens, loads the model, and shuts down without losing a word."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from starlette.types import ASGIApp

from streamd.config import Settings
from streamd.engine.driver import Driver
from streamd.engine.selection import load_first
from streamd.engine.threads import in_background
from streamd.server.access import is_loopback, tls_context
from streamd.server.local_publisher import caption_microphone
from streamd.server.protocols.wyoming.server import Wyoming, check_wyoming_settings
from streamd.server.routes import App
from streamd.server.service import Service
from streamd.server.transport.ports import Ports
from streamd.server.uploads.queue import Uploads
from streamd.urls import STREAM_PATH

log = logging.getLogger(__name__)

# Each part of a shutdown ends this long before `stop_timeout_s` is up, when a service manager kills the process.
_REVISIONS_MARGIN_S = 4  # Streams then end without the revisions that they wait for.
_MICROPHONE_MARGIN_S = 3
_STREAMS_MARGIN_S = 2  # What is left is for storing the captions that are held in memory, and telling the viewers.
_EXIT_MARGIN_S = 0.5
_ANSWER_S = 2


class Daemon:
    def __init__(self, settings: Settings, microphone_room: str | None = None) -> None:
        self._settings, self._microphone_room = settings, microphone_room
        self._tls, self._service = tls_context(settings), Service(settings)
        self._ports, self._wyoming_host = Ports(settings.host), settings.wyoming_host or settings.host
        self._uploads = Uploads(self._service)
        self._app = App(self._service, self._ports, self._uploads)
        check_wyoming_settings(settings)
        self._service.metrics.connections.set_function(lambda: self._ports.connections)

    def stop(self) -> None:
        self._service.stopping.set()

    async def run(self) -> None:
        """Serve until `stop`. Raises if the model cannot be loaded or a worker is lost."""
        settings, service = self._settings, self._service
        stopping: asyncio.Future[Any] = asyncio.ensure_future(service.stopping.wait())
        chores: list[asyncio.Task[None]] = []  # Each ends by itself once the daemon is stopping.
        _allow_open_files()
        try:
            address = await self._listen(self._app, settings.port)
            if settings.sherpa_port is not None:
                sherpa_address = await self._listen(self._app.sherpa_only, settings.sherpa_port)
                log.info("sherpa-onnx clients can use ws%s", sherpa_address)
            wyoming_port = await self._listen_for_wyoming()
            if not (settings.secret or is_loopback(settings.host)):
                log.warning("there is no token, so anyone who reaches this machine can read and delete every room")
            await service.rooms.start()
            loading = in_background(lambda: load_first(settings))
            await asyncio.wait([loading, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not loading.done():
                return
            service.driver = driver = Driver(loaded := loading.result(), settings, service.metrics)
            service.metrics.describe(loaded, driver, settings)
            await asyncio.wait([asyncio.ensure_future(driver.warm()), stopping], return_when=asyncio.FIRST_COMPLETED)
            service.started.set()
            in_background(driver.claim_memory)
            if self._microphone_room is not None:
                chores.append(asyncio.create_task(caption_microphone(service, self._microphone_room)))
            if wyoming_port is not None and settings.wyoming_mdns:
                from streamd.server.protocols.wyoming.discovery import announce

                chores.append(asyncio.create_task(announce(self._wyoming_host, wyoming_port, service.stopping)))
            log.info("for live captions, open http%s/", address.replace("0.0.0.0", "localhost"))
            log.info("ready at ws%s%s", address, STREAM_PATH, extra={"fields": {"max_streams": driver.capacity}})
            await asyncio.wait([service.driver.failure, stopping], return_when=asyncio.FIRST_COMPLETED)
            if service.driver.failure.done():
                raise service.driver.failure.result()
        finally:
            await self._shut_down(chores)

    async def _shut_down(self, chores: list[asyncio.Task[None]]) -> None:
        """Finals come first, and revisions get the time that they leave."""
        service, loop, allowed_s = self._service, asyncio.get_running_loop(), self._settings.stop_timeout_s
        killed_at = loop.time() + allowed_s
        service.stop()
        self._ports.close()
        if service.driver:
            loop.call_at(killed_at - _REVISIONS_MARGIN_S, service.driver.stop_revising)
        try:
            async with asyncio.timeout_at(killed_at - _EXIT_MARGIN_S):
                if chores:
                    await asyncio.wait(chores, timeout=allowed_s - _MICROPHONE_MARGIN_S)
                await service.drain(killed_at - _STREAMS_MARGIN_S - loop.time())
                await self._uploads.drain(_ANSWER_S)
        except TimeoutError:
            log.error("the shutdown did not finish within stop_timeout_s, which is %g s", allowed_s)

    async def _listen(self, app: ASGIApp, port: int) -> str:
        """Returns the address, less the `ws` or `http` that its scheme begins with."""
        port = await self._ports.serve_http(app, port, self._tls)
        return f"{'s' if self._tls else ''}://{_authority(self._settings.host, port)}"

    async def _listen_for_wyoming(self) -> int | None:
        if self._settings.wyoming_port is None:
            return None
        protocol = Wyoming(self._service, self._ports).protocol
        port = await self._ports.serve(protocol, self._wyoming_host, self._settings.wyoming_port, None)
        log.info("Home Assistant can use Wyoming at tcp://%s", _authority(self._wyoming_host, port))
        return port


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _allow_open_files() -> None:
    """The usual soft limit of 1,024 is fewer than the viewers of one room."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard if 0 < hard <= 1 << 20 else 10_240), hard))
