"""The keyboard and the clipboard, through each desktop's own tools. Text reaches them only on standard input."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from typing import Protocol

from streamd.errors import DeviceError, one_line

_PATIENCE_S = 30
_BACKSPACE, _SHIFT, _INSERT = 14, 42, 110  # Linux key codes, which no layout moves


def _run(*command: str, text: str = "", forks: bool = False) -> None:
    """A tool that `forks` to hold the clipboard would keep a pipe of ours open."""
    if not shutil.which(command[0]):
        raise DeviceError(f"{command[0]} is not installed")
    variables = os.environ | {"LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"}
    errors = subprocess.DEVNULL if forks else subprocess.PIPE
    try:
        done = subprocess.run(
            command,
            input=text.encode(errors="ignore"),
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=variables,
            timeout=_PATIENCE_S + len(text) / 10,
            start_new_session=True,  # Ctrl-C must not cut a word short
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DeviceError(f"{command[0]} failed: {one_line(error)}") from error
    if done.returncode:
        reason = " ".join((done.stderr or b"").decode(errors="replace").split())[:120]
        raise DeviceError(f"{command[0]} failed: {reason or 'it cannot reach the desktop'}")


def _on_wayland() -> bool:
    return bool(os.environ.get("WAYLAND_DISPLAY"))


def copy(text: str) -> None:
    if sys.platform == "win32":
        import pyperclip

        pyperclip.copy(text)
    elif sys.platform == "darwin":
        _run("pbcopy", text=text)
    elif _on_wayland():
        _run("wl-copy", "--type", "text/plain;charset=utf-8", text=text, forks=True)
    elif shutil.which("xsel") and not shutil.which("xclip"):
        _run("xsel", "--clipboard", "--input", text=text, forks=True)
    else:
        _run("xclip", "-selection", "clipboard", text=text, forks=True)


class Typist(Protocol):
    """Making one probes it. All of it blocks, and raises `DeviceError`."""

    def type(self, text: str) -> None: ...

    def erase(self, count: int) -> None: ...


class Xdotool:
    def __init__(self) -> None:
        if not os.environ.get("DISPLAY"):
            raise DeviceError("xdotool needs DISPLAY")
        _run("xdotool", "getmouselocation")

    def type(self, text: str) -> None:
        # A character that the layout lacks is put on a spare key for a moment, and the window needs time to notice.
        for common, rare in re.findall(r"([A-Za-z0-9 .,?!'-]+)|(.)", text, re.DOTALL):
            options = ("--clearmodifiers", "--delay", "80" if rare else "1")
            if rare == "\n":
                _run("xdotool", "key", *options, "Return")
            elif rare.isupper():  # X takes a spare key's one letter for its lower case
                _run("xdotool", "key", *options, f"shift+U{ord(rare):04X}")
            else:
                _run("xdotool", "type", *options, "--file", "-", text=common or rare)

    def erase(self, count: int) -> None:
        _run("xdotool", "key", "--clearmodifiers", "--delay", "2", *["BackSpace"] * count)


class Wtype:
    """For compositors with the virtual keyboard protocol, such as Sway and Hyprland."""

    def __init__(self) -> None:
        _run("wtype", "-")

    def type(self, text: str) -> None:
        _run("wtype", "-", text=text)

    def erase(self, count: int) -> None:
        _run("wtype", *["-k", "BackSpace"] * count)


class Ydotool:
    """For GNOME and KDE. It knows only a US keyboard's keys, so text goes in by pasting."""

    def __init__(self) -> None:
        _run("wl-copy", "--version")
        _run("ydotool", "key", f"{_SHIFT}:0")

    def type(self, text: str) -> None:
        copy(text)
        _run("wl-copy", "--primary", text=text, forks=True)  # which is what a terminal pastes
        _run("ydotool", "key", f"{_SHIFT}:1", f"{_INSERT}:1", f"{_INSERT}:0", f"{_SHIFT}:0")

    def erase(self, count: int) -> None:
        _run("ydotool", "key", *[f"{_BACKSPACE}:1", f"{_BACKSPACE}:0"] * count)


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


_TYPISTS: dict[str, Callable[[], Typist]] = {"xdotool": Xdotool, "wtype": Wtype, "ydotool": Ydotool, "pynput": Pynput}


def find_typist(wanted: str) -> Typist:
    """The first that works. Under Wayland xdotool would seem to, and reach only some windows."""
    fitting = (
        ["pynput"] if sys.platform in ("darwin", "win32") else ["wtype", "ydotool"] if _on_wayland() else ["xdotool"]
    )
    faults = []
    for name in fitting if wanted == "auto" else [wanted]:
        try:
            return _TYPISTS[name]()
        except DeviceError as error:
            faults.append(str(error))
    raise DeviceError(f"cannot type: {'; '.join(faults)}. docs/dictation.md has the set-up for each desktop")
