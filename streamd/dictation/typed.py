"""Types dictated words into the focused window, and erases them only while they are known to be at the cursor."""

import asyncio
import logging
import time

import regex

from streamd.config import DictationSettings
from streamd.dictation.desktop import keyboard
from streamd.dictation.desktop.focus import Focus, focused
from streamd.dictation.outputs import Output
from streamd.dictation.text.composer import Composer
from streamd.dictation.text.manuscript import Edit, Manuscript
from streamd.errors import DeviceError
from streamd.events import Final, Partial

log = logging.getLogger(__name__)

# No desktop tells us of a click or a keystroke inside a window, and the longer the wait, the likelier one is.
ERASABLE_S = 30
_ERASABLE_CHARACTERS = 20_000


class Typed(Output):
    """What cannot be typed goes to `untyped`. Typing is tried again with the next dictation or segment."""

    def __init__(self, settings: DictationSettings, *, spaced: bool) -> None:
        super().__init__(settings, standby=spaced)
        self._spaced = spaced  # Whether a dictation ends with a space, ready for the next.
        self._typist: keyboard.Typist | None = None
        self._warned = False
        try:
            self._typist = keyboard.find_typist(settings.typist)
        except DeviceError as error:
            self._warn(error)

    def begin(self, *, key_held: bool) -> None:
        self._composer = Composer(self._settings)
        self._key_held = key_held
        self._unsent = Edit()
        self._typed, self._typed_at_s = "", 0.0
        self._focus: Focus | None = None
        self._printing = False

    async def take(self, event: Partial | Final) -> None:
        # A paste borrows the clipboard, which is too much to do for every word.
        wanted = isinstance(event, Final) or not keyboard.pastes(self._typist)
        if wanted and self._composer.has_news(event):
            await self._check_place()
            await self._send(self._composer.hear(event), closes=isinstance(event, Final))

    async def finish(self) -> None:
        self._composer.manuscript.forget()  # The focus has not been checked since the last words.
        self._key_held = False
        await self._send(self._composer.finish(spaced=self._spaced), closes=True)

    async def _check_place(self) -> None:
        """Comes before any text is composed, because what is composed depends on where it will go."""
        if self._key_held:
            return
        last, self._focus = self._focus, await asyncio.to_thread(focused)
        if last and self._focus and last.window != self._focus.window:
            self._composer.manuscript = Manuscript()
        elif not self._focus or last != self._focus or time.monotonic() > self._typed_at_s + ERASABLE_S:
            self._composer.manuscript.forget()

    async def _send(self, edit: Edit, *, closes: bool) -> None:
        self._unsent = self._unsent.then(edit)
        # While a hotkey is down, typed letters would be taken for shortcuts, or would go to the hotkey's owner.
        if self._key_held:
            return
        edit, self._unsent = self._unsent, Edit()
        if edit != Edit() and not self._printing:
            try:
                await asyncio.to_thread(self._press, edit)
            except DeviceError as error:
                self._warn(error)
                self._printing, self._typist = True, None
        if self._printing:
            self.untyped.add(edit.text + ("\n" if closes else ""))
            self._printing = not closes
            self._composer.manuscript.forget()

    def _press(self, edit: Edit) -> None:
        self._typist = self._typist or keyboard.find_typist(self._settings.typist)
        if edit.erase:
            # Backspace may take a letter with its accents, or a whole emoji, so counting characters could overshoot.
            self._typist.erase(len(regex.findall(r"\X", self._typed[-edit.erase :])))
        if edit.text:
            self._typist.type(edit.text)
        self._typed = Edit(0, self._typed).then(edit).text[-_ERASABLE_CHARACTERS:]
        self._typed_at_s, self._warned = time.monotonic(), False

    def _warn(self, error: DeviceError) -> None:
        if not self._warned:
            log.warning("%s. %s", error, self.untyped.advice)
        self._warned = True
