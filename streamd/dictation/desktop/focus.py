"""Asks the desktop which window has the keyboard's focus. Wayland has no common way, so each desktop has its own."""

import ast
import ctypes
import json
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from streamd.dictation.desktop.tools import call_bus, on_wayland, run
from streamd.errors import DeviceError

_PATIENCE_S = 5
_MAX_TITLE_CHARACTERS = 512
_X11_NO_WINDOW = ("0", "1")  # These are X11's None and PointerRoot.


class Focus(NamedTuple):
    """The title tells apart the tabs of one window."""

    window: str
    title: str


def _ask(*command: str) -> str:
    return run(*command, patience_s=_PATIENCE_S).decode(errors="replace")


def _x11() -> Focus | None:
    window = _ask("xdotool", "getwindowfocus").strip()
    return None if window in _X11_NO_WINDOW else Focus(window, _ask("xdotool", "getwindowname", window))


def _sway() -> Focus | None:
    nodes: list[dict[str, Any]] = [json.loads(_ask("swaymsg", "--raw", "--type", "get_tree"))]
    while nodes:
        node = nodes.pop()
        if node.get("focused") and "pid" in node:
            return Focus(str(node["id"]), node["name"] or "")
        nodes += node.get("nodes", []) + node.get("floating_nodes", [])
    return None


def _hyprland() -> Focus:
    window = json.loads(_ask("hyprctl", "-j", "activewindow"))
    return Focus(window["address"], window["title"])


def _kde() -> Focus | None:
    window = _ask("kdotool", "getactivewindow").strip()
    return Focus(window, _ask("kdotool", "getwindowname", window)) if window else None


def _gnome() -> Focus:
    """GNOME tells only its own extensions, so this needs the one called Focused Window D-Bus."""
    path, method = "/org/gnome/shell/extensions/FocusedWindow", "org.gnome.shell.extensions.FocusedWindow.Get"
    (answer,) = ast.literal_eval(call_bus("org.gnome.Shell", path, method, patience_s=_PATIENCE_S))
    window = json.loads(answer)
    return Focus(str(window["id"]), window["title"] or "")


def _macos() -> Focus | None:
    if sys.platform == "darwin":
        import Quartz

        front_to_back = Quartz.CGWindowListCopyWindowInfo(Quartz.kCGWindowListOptionOnScreenOnly, 0)
        for window in front_to_back:
            if window["kCGWindowLayer"] == 0:  # The higher layers hold the menu bar and the Dock.
                return Focus(str(window["kCGWindowNumber"]), window.get("kCGWindowName") or "")
    return None


def _windows() -> Focus | None:
    title = ctypes.create_unicode_buffer(_MAX_TITLE_CHARACTERS)
    window = 0
    if sys.platform == "win32":
        window = ctypes.windll.user32.GetForegroundWindow()
        ctypes.windll.user32.GetWindowTextW(window, title, len(title))
    return Focus(str(window), title.value) if window else None


def _way_to_ask() -> Callable[[], Focus | None]:
    if native := {"darwin": _macos, "win32": _windows}.get(sys.platform):
        return native
    if not on_wayland():
        return _x11
    if os.environ.get("SWAYSOCK"):
        return _sway
    if os.environ.get("HYPRLAND_INSTANCE_SIGNATURE"):
        return _hyprland
    desktops = os.environ.get("XDG_CURRENT_DESKTOP", "").split(":")
    if "KDE" in desktops:
        return _kde
    return _gnome if "GNOME" in desktops else lambda: None


def focused() -> Focus | None:
    """None if the desktop does not say. It blocks."""
    try:
        focus = _way_to_ask()()
    except (DeviceError, ValueError, KeyError, SyntaxError):
        return None
    # An editor adds a sign such as * to its title at the first keystroke, and is still the same place.
    return focus and focus._replace(title="".join(filter(str.isalnum, focus.title)))
