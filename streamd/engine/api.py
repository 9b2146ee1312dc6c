"""The public way into the engine."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, Self

from streamd.audio.pcm import AudioFormat
from streamd.config import Fillers, Settings
from streamd.engine.driver import Driver
from streamd.engine.selection import load_first
from streamd.engine.stream.api import Stream
from streamd.engine.stream.intake import Source
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.engine.threads import in_background
from streamd.errors import ClosedError
from streamd.text.numerals.redaction import redactions


class Engine:
    """A loaded model and the threads that run it. `async with` loads and warms it, and ends its streams on exit."""

    def __init__(self, settings: Settings | None = None) -> None:
        self._settings = settings or Settings()
        self._driver: Driver | None = None

    async def __aenter__(self) -> Self:
        self._driver = Driver(await in_background(lambda: load_first(self._settings)), self._settings)
        try:
            await self._driver.warm()
            await self._driver.second_model()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        driver, self._driver = self._driver, None
        if driver:
            await driver.close()

    def open(
        self,
        *,
        sample_rate: int = 16_000,
        encoding: str = "s16le",
        channels: int = 1,
        language: str | None = None,
        prompt: str | None = None,
        partials: bool = True,
        terms: Sequence[str] | None = None,
        translate: bool | None = None,
        revisions: bool = False,
        fillers: Fillers | None = None,
        speakers: int | Literal["auto"] | None = None,
        numerals: bool | None = None,
        redact: str | Iterable[str] = (),
        turns: bool = False,
    ) -> Stream:
        """Start a stream. `language`, `prompt`, `terms`, `translate`, `fillers` and `numerals` default to the settings.

        The encoding `auto` takes a container. Without `partials` a stream gives only finals, costs less, and does not
        depend on how its audio is cut or paced. If there is a `refine_model`, it revises the finals of a stream with
        `revisions`, and it alone writes those of any other stream without `partials`.

        `speakers` labels each final by voice. It is `auto`, or how many people speak.

        `numerals` writes numbers as people do, `redact` hides `pci`, `ssn` or `numbers`; `turns` adds `Turn` events.
        """
        if self._driver is None:
            raise ClosedError("the engine is not running; use it as 'async with Engine() as engine'")
        source: Source = "container" if encoding == "auto" else AudioFormat(sample_rate, encoding, channels)
        passes = Passes.of(partials=partials, revisions=revisions)
        options = StreamOptions(language, prompt, terms, translate, partials=partials, passes=passes, fillers=fillers)
        hidden = redactions([redact] if isinstance(redact, str) else redact)
        options = replace(options, speakers=speakers, numerals=numerals, redact=hidden, turns=turns)
        return self._driver.open(source, options)
