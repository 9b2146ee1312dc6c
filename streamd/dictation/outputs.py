"""Where dictated words go, other than into a window."""

import asyncio
import logging
import re

from streamd.config import DictationSettings
from streamd.dictation.desktop import clipboard
from streamd.dictation.text.composer import Composer
from streamd.dictation.text.fillers import without_fillers
from streamd.dictation.text.manuscript import Edit
from streamd.dictation.text.phrases import Phrases
from streamd.dictation.untyped import Untyped
from streamd.errors import DeviceError
from streamd.events import Final, Gap, Partial, to_json

log = logging.getLogger(__name__)


class Output:
    def __init__(self, settings: DictationSettings, *, standby: bool = False) -> None:
        self._settings = settings
        self.untyped = Untyped(standby=standby)

    @property
    def unseen(self) -> str:
        """Finished text that is being kept back, which the terminal's live line shows meanwhile."""
        return ""

    def begin(self, *, key_held: bool) -> None:
        """A new dictation starts, with the cursor who knows where."""

    async def take(self, event: Partial | Final) -> None:
        raise NotImplementedError

    def note(self, gap: Gap) -> None:
        """Audio was lost."""

    async def finish(self) -> None:
        """The dictation has ended, and was not cancelled."""


class Lines(Output):
    """Prints finals, a line each."""

    def __init__(self, settings: DictationSettings) -> None:
        super().__init__(settings)
        self._replacements = Phrases({term: term for term in settings.vocabulary} | settings.replacements)

    async def take(self, event: Partial | Final) -> None:
        if isinstance(event, Partial):
            return
        text = without_fillers(event.text, event.language) if self._settings.fillers == "drop" else event.text
        if text:
            print(self._replacements.whole.sub(self._replaced, text), flush=True)

    def _replaced(self, found: re.Match[str]) -> str:
        written = self._replacements.meaning(found)
        return found[0] if written is None else written


class JsonLines(Output):
    async def take(self, event: Partial | Final) -> None:
        print(to_json(event), flush=True)

    def note(self, gap: Gap) -> None:
        print(to_json(gap), flush=True)


class _Document(Output):
    """Holds the dictation's text, and shows it after each segment."""

    def begin(self, *, key_held: bool) -> None:
        self._composer, self._text = Composer(self._settings), ""

    async def take(self, event: Partial | Final) -> None:
        if isinstance(event, Final):
            self._apply(self._composer.hear(event))
            await self._show(ends=False)

    async def finish(self) -> None:
        self._apply(self._composer.finish())
        await self._show(ends=True)

    def _apply(self, edit: Edit) -> None:
        self._text = Edit(0, self._text).then(edit).text

    async def _show(self, *, ends: bool) -> None:
        raise NotImplementedError


class Printed(_Document):
    """Prints the text as it was laid out by voice. A printed line cannot be erased, so each waits for the next."""

    @property
    def unseen(self) -> str:
        return self._text.replace("\n", " ")

    async def _show(self, *, ends: bool) -> None:
        finished, new_line, _ = self._text.rstrip("\n").rpartition("\n")
        if ends and self._text:
            print(self._text.removesuffix("\n"), flush=True)
        elif new_line:
            print(finished, flush=True)
            self._text = self._text[len(finished + new_line) :]
            self._composer.manuscript.forget(but_last=len(self._text))


class Clipboard(_Document):
    """If the clipboard cannot be filled, the new text goes to `untyped`."""

    def begin(self, *, key_held: bool) -> None:
        super().begin(key_held=key_held)
        self._copied = ""

    async def _show(self, *, ends: bool) -> None:
        if self._text != self._copied:
            try:
                await asyncio.to_thread(clipboard.copy, self._text)
            except DeviceError as error:
                log.warning("cannot copy: %s. %s", error, self.untyped.advice)
                self.untyped.add(self._text.removeprefix(self._copied) + "\n")
            self._copied = self._text
