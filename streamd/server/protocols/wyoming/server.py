"""Answers Wyoming connections."""

import asyncio
import logging
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from wyoming.asr import Transcript
from wyoming.event import Event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info
from wyoming.ping import Pong

from streamd.config import Settings
from streamd.engine.driver import Driver
from streamd.engine.scheduling.ensemble import Readiness, Role
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.errors import CapacityError, SettingsError, StreamdError
from streamd.server.access import is_loopback
from streamd.server.link import LinkLostError
from streamd.server.protocols.wyoming.utterance import Utterance, UtteranceLink, failure, options_for
from streamd.server.protocols.wyoming.wire import MAX_HEADER_BYTES, Wire, encoded
from streamd.server.service import Service
from streamd.server.transport.pacing import Allowance
from streamd.server.transport.ports import Ports
from streamd.text.languages import ENGLISH_NAMES

log = logging.getLogger(__name__)

# Home Assistant asks only for a tag that was offered. These choose a script, and are the ones that its intents use.
_OFFERED_LANGUAGES = (*ENGLISH_NAMES, "zh-CN", "zh-TW", "zh-HK")


def check_wyoming_settings(settings: Settings) -> None:
    if settings.wyoming_port is None:
        if settings.wyoming_host or settings.wyoming_mdns:
            raise SettingsError(f"{'wyoming_host' if settings.wyoming_host else 'wyoming_mdns'} needs wyoming_port")
    elif not (settings.wyoming_host or settings.allow_anonymous or is_loopback(settings.host)):
        raise SettingsError(
            f"Wyoming has no token, so any machine that reaches {settings.host} could use it: "
            f"to allow that, pass --wyoming-host {settings.host}"
        )


def _speaks(driver: Driver, language: str) -> bool:
    try:
        with suppress(CapacityError):
            driver.check(StreamOptions(language, "", (), passes=Passes.BEST))
    except SettingsError:
        return False
    return True


class Wyoming:
    def __init__(self, service: Service, ports: Ports) -> None:
        self._service, self._ports = service, ports
        self._infos: dict[tuple[Readiness, ...], str] = {}  # The answer to `describe` changes as models load.

    def protocol(self) -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(MAX_HEADER_BYTES), self._serve)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._ports.opened(writer.transport)
        wire = Wire(reader, writer, Allowance(self._ports.budget))
        try:
            with suppress(LinkLostError):
                try:
                    await self._converse(wire)
                except StreamdError as error:
                    self._service.refused(error.code)
                    await wire.write(failure(error))
            await wire.close()
        except asyncio.CancelledError:
            pass  # The daemon is exiting, and Python 3.11 would log a cancelled connection as a failure.
        except Exception:
            log.exception("a connection failed")
        finally:
            writer.close()
            self._ports.closed()

    async def _converse(self, wire: Wire) -> None:
        """Returns when the client leaves, or after an utterance has failed."""
        settings = self._service.settings
        if self._ports.connections > settings.max_connections:
            raise CapacityError(f"over {settings.max_connections} connections are open; try again soon")
        asked: dict[str, Any] = {}
        while event := await wire.read():
            if event.type == "transcribe":
                asked = event.data
            elif event.type == "audio-stop":
                await wire.write(encoded(Transcript("")))
            elif event.type == "audio-chunk":
                utterance, asked = Utterance(options_for(asked, settings), event), {}
                conversation = await self._service.open(utterance)
                await conversation.attach(
                    UtteranceLink(wire, event, conversation.finish, lambda other: self._answer(wire, other))
                )
                if not utterance.answered:
                    return
            else:
                await self._answer(wire, event)

    async def _answer(self, wire: Wire, event: Event) -> None:
        """Unknown events are dropped. So is `audio-start`, because each chunk states its own format."""
        if event.type == "describe":
            driver = await self._service.engine()
            if (models := tuple(map(driver.readiness, Role))) not in self._infos:
                self._infos[models] = self._describe(driver)
            await wire.write(self._infos[models])
        elif event.type == "ping":
            text = event.data.get("text")
            await wire.write(encoded(Pong(text.encode(errors="replace").decode() if isinstance(text, str) else None)))

    def _describe(self, driver: Driver) -> str:
        name = driver.best_model_name
        languages = [language for language in _OFFERED_LANGUAGES if _speaks(driver, language)]
        model = AsrModel(name, Attribution(name, ""), True, name, None, languages)
        program = AsrProgram("streamd", Attribution("streamd", ""), True, "streamd", version("streamd"), [model])
        return encoded(Info(asr=[program]))
