"""The public way into the engine."""

from typing import Self

from streamd.audio.pcm import AudioFormat
from streamd.config import Settings
from streamd.engine.dispatcher import Dispatcher
from streamd.engine.intake import Source
from streamd.engine.loading import load
from streamd.engine.stream import Stream
from streamd.engine.threads import in_background
from streamd.errors import ClosedError


class Engine:
    """A loaded model and the threads that run it. `async with` loads and warms it, and ends its streams on exit."""

    def __init__(self, settings: Settings | None = None) -> None:
        self._settings = settings or Settings()
        self._dispatcher: Dispatcher | None = None

    async def __aenter__(self) -> Self:
        self._dispatcher = Dispatcher(await in_background(lambda: load(self._settings)), self._settings)
        return self

    async def __aexit__(self, *_: object) -> None:
        dispatcher, self._dispatcher = self._dispatcher, None
        if dispatcher:
            await dispatcher.close()

    def open(
        self,
        *,
        sample_rate: int = 16_000,
        encoding: str = "s16le",
        channels: int = 1,
        language: str | None = None,
        prompt: str | None = None,
        partials: bool = True,
    ) -> Stream:
        """Start a stream. `language` and `prompt` default to the settings. The encoding `auto` takes a container.

        Without `partials` it gives only finals, costs less, and does not depend on how its audio is cut or paced.
        """
        if self._dispatcher is None:
            raise ClosedError("the engine is not running; use it as 'async with Engine() as engine'")
        source: Source = "container" if encoding == "auto" else AudioFormat(sample_rate, encoding, channels)
        return self._dispatcher.open(source, language=language, prompt=prompt, partials=partials)
