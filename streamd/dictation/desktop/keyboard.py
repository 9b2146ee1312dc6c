"""The keyboard, through each desktop's own tools."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Protocol

from streamd.dictation.desktop import clipboard
from streamd.dictation.desktop.spare_keys import SpareKeys
from streamd.dictation.desktop.tools import PATIENCE_S, on_wayland, run
from streamd.errors import DeviceError, one_line

_BACKSPACE, _SHIFT, _INSERT = 14, 42, 110  # These are Linux key codes, which no layout moves.
_WTYPE_SAFE_KEYS = 12  # Key codes 2 to 13 are the row of digits, between Escape and Backspace.
_SLOWEST_KEY_S = 0.1


class Typist(Protocol):
    """Making one probes it. All of it blocks, and raises `DeviceError`."""

    def type(self, text: str) -> None: ...

    def erase(self, count: int) -> None: ...


class Xdotool:
    def __init__(self) -> None:
        if not os.environ.get("DISPLAY"):
            raise DeviceError("xdotool needs DISPLAY")
        run("xdotool", "getmouselocation")
        self._spare_keys = SpareKeys(os.environ["DISPLAY"]) if shutil.which("xmodmap") else None

    def type(self, text: str) -> None:
        # A character that the layout lacks is put on a spare key, and the window needs time to notice.
        for common, rare in re.findall(r"([A-Za-z0-9 .,?!'-]+)|(.)", text, re.DOTALL):
            options = ("--clearmodifiers", "--delay", "80" if rare else "1")
            if rare == "\n":
                run("xdotool", "key", *options, "Return")
            elif key := self._spare_key(rare):
                run("xdotool", "key", *options, str(key))
            elif rare.isupper():  # X takes a spare key's one letter for its lower case.
                run("xdotool", "key", *options, f"shift+U{ord(rare):04X}")
            else:
                patience_s = PATIENCE_S + len(common) * _SLOWEST_KEY_S
                run("xdotool", "type", *options, "--file", "-", given=common or rare, patience_s=patience_s)

    def erase(self, count: int) -> None:
        run("xdotool", "key", "--clearmodifiers", "--delay", "2", *["BackSpace"] * count)

    def _spare_key(self, character: str) -> int | None:
        if self._spare_keys and character and character.isprintable():
            return self._spare_keys.key_for(character)
        return None


def _stretches(text: str, most_different: int) -> Iterator[str]:
    stretch = ""
    for character in text:
        if len({*stretch, character}) > most_different:
            yield stretch
            stretch = ""
        stretch += character
    yield stretch


class Wtype:
    """For compositors with the virtual keyboard protocol, such as Sway and Hyprland."""

    def __init__(self) -> None:
        run("wtype", "-")

    def type(self, text: str) -> None:
        # wtype 0.4 numbers the different characters of a call from key code 1, and Chromium takes a punctuation mark
        # for the key that has its code: Escape for 1, Backspace for 14 (github.com/atx/wtype/issues/71).
        # Releasing a key that means nothing uses up code 1, and short calls never reach 14.
        for stretch in _stretches(text, _WTYPE_SAFE_KEYS):
            run("wtype", "-p", "VoidSymbol", "-", given=stretch)

    def erase(self, count: int) -> None:
        run("wtype", *["-k", "BackSpace"] * count)


class Paste(Wtype):
    """For the same compositors, with a window that takes a paste better than it takes keys."""

    def type(self, text: str) -> None:
        clipboard.paste(text, lambda: run("wtype", "-M", "shift", "-k", "Insert", "-m", "shift"))


class Ydotool:
    """For GNOME and KDE. It knows only a US keyboard's keys, so text goes in by pasting."""

    def __init__(self) -> None:
        # It has no way to ask for its version, but only the versions before 1.0 list a recorder among their commands.
        if b"recorder" in run("ydotool", "help", check=False):
            raise DeviceError("ydotool 0.1.8 and older would type key codes as digits; install ydotool 1.0 or later")
        run("ydotool", "key", f"{_SHIFT}:0")

    def type(self, text: str) -> None:
        keys = [f"{_SHIFT}:1", f"{_INSERT}:1", f"{_INSERT}:0", f"{_SHIFT}:0"]
        clipboard.paste(text, lambda: run("ydotool", "key", *keys))

    def erase(self, count: int) -> None:
        keys = [f"{_BACKSPACE}:1", f"{_BACKSPACE}:0"] * count
        run("ydotool", "key", *keys, patience_s=PATIENCE_S + count * _SLOWEST_KEY_S)


class Pynput:
    """For macOS and Windows."""

    def __init__(self) -> None:
        try:
            from pynput import keyboard
        except ImportError as error:
            raise DeviceError(f"pynput cannot be used ({one_line(error)})") from error
        if sys.platform == "darwin":
            import HIServices

            if not HIServices.AXIsProcessTrusted():
                raise DeviceError("allow this program in System Settings > Privacy & Security > Accessibility")
        self._keyboard, self._backspace = keyboard.Controller(), keyboard.Key.backspace

    def type(self, text: str) -> None:
        try:
            self._keyboard.type(text)
        except self._keyboard.InvalidCharacterException as error:
            raise DeviceError("pynput cannot type one of the characters") from error

    def erase(self, count: int) -> None:
        for _ in range(count):
            self._keyboard.tap(self._backspace)


_TYPISTS: dict[str, Callable[[], Typist]] = {
    "xdotool": Xdotool,
    "wtype": Wtype,
    "paste": Paste,
    "ydotool": Ydotool,
    "pynput": Pynput,
}


def pastes(typist: Typist | None) -> bool:
    return isinstance(typist, Paste | Ydotool)


def _fitting() -> list[str]:
    """Under Wayland xdotool would seem to work, and would reach only some windows."""
    if sys.platform in ("darwin", "win32"):
        return ["pynput"]
    return ["wtype", "ydotool"] if on_wayland() else ["xdotool"]


def find_typist(wanted: str) -> Typist:
    """The one named, or for `auto` the first that works."""
    faults = []
    for name in _fitting() if wanted == "auto" else [wanted]:
        try:
            return _TYPISTS[name]()
        except DeviceError as error:
            faults.append(str(error))
    raise DeviceError(f"cannot type: {'; '.join(faults)}. docs/dictation.md has the set-up for each desktop")
