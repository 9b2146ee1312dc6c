"""Puts characters that an X11 layout lacks on keys that it does not use.

A window looks a key up when it handles it, and not when the key was pressed. xdotool takes a character off its key
within milliseconds, so a busy window misses it. Here a character stays until its key is needed for another.
"""

import re
import weakref
from contextlib import suppress

from streamd.dictation.desktop.tools import run
from streamd.errors import DeviceError

_LAST_LATIN_1 = 0xFF
_UNICODE_SYMBOLS = 0x1000000


class SpareKeys:
    """Needs `xmodmap`. The keys are given back when this is dropped, or when the program ends."""

    def __init__(self, display: str) -> None:
        self._display = display
        self._lent: dict[int, int] = {}  # Key codes by their symbol, with the one that was used longest ago first.
        weakref.finalize(self, _give_back, display, self._lent)

    def key_for(self, character: str) -> int | None:
        """Returns a key code that types it, or `None` if the layout has it or no key is spare. Raises `DeviceError`."""
        symbol = ord(character)
        if symbol > _LAST_LATIN_1:
            symbol += _UNICODE_SYMBOLS
        layout = _read_layout(self._display)
        _forget_changed(self._lent, layout)
        if symbol in self._lent:
            key = self._lent.pop(symbol)
            self._lent[symbol] = key
            return key
        if any(symbol in symbols for symbols in layout.values()):
            return None

        # The first unused key is left for xdotool, which other programs use too.
        unused = [key for key, symbols in layout.items() if not symbols][1:]
        if unused:
            key = unused[0]
        elif self._lent:
            key = self._lent.pop(next(iter(self._lent)))
        else:
            return None
        # The symbol is given twice, because X takes a key's only letter for its lower case.
        run("xmodmap", "-display", self._display, "-", given=f"keycode {key} = {symbol:#x} {symbol:#x}\n")
        self._lent[symbol] = key
        return key


def _read_layout(display: str) -> dict[int, set[int]]:
    """Returns the symbols on each key."""
    table = run("xmodmap", "-display", display, "-pk").decode(errors="replace")
    return {
        int(key): {int(symbol, 16) for symbol in re.findall(r"(0x[0-9a-f]+) \(", symbols)} - {0}
        for key, symbols in re.findall(r"^ *(\d+) *\t(.*)$", table, re.MULTILINE)
    }


def _forget_changed(lent: dict[int, int], layout: dict[int, set[int]]) -> None:
    """A key that no longer has our symbol is not ours, because the user has changed the layout."""
    for symbol, key in list(lent.items()):
        if layout.get(key) != {symbol}:
            del lent[symbol]


def _give_back(display: str, lent: dict[int, int]) -> None:
    if not lent:
        return
    with suppress(DeviceError):  # The desktop may have closed first.
        _forget_changed(lent, _read_layout(display))
        run("xmodmap", "-display", display, "-", given="".join(f"keycode {key} =\n" for key in lent.values()))
