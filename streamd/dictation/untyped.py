"""Text that could not be typed or copied. It must not be lost, and it must not go into a log."""

import os
import sys
from contextlib import suppress
from os.path import realpath
from pathlib import Path

MAX_KEPT_CHARACTERS = 100_000
_SESSION_LOGS = (".xsession-errors", "wayland-session.log", "xorg-session.log")


def _prints_to_a_log() -> bool:
    """A program that is started at login prints to the journal, or to the log of the desktop's session."""
    with suppress(OSError):
        facts = os.fstat(descriptor := sys.stdout.fileno())
        is_journal = os.environ.get("JOURNAL_STREAM") == f"{facts.st_dev}:{facts.st_ino}"
        return is_journal or Path(realpath(f"/proc/self/fd/{descriptor}")).name in _SESSION_LOGS
    return False


class Untyped:
    """Prints it, unless standby would print it to a log. The latest is then `kept` until it is asked for."""

    def __init__(self, *, standby: bool) -> None:
        self._keeps = standby and _prints_to_a_log()
        self.kept = ""
        self.advice = "To get the text, run: streamd dictate untyped" if self._keeps else "The text is printed instead"

    def add(self, text: str) -> None:
        if self._keeps:
            self.kept = (self.kept + text)[-MAX_KEPT_CHARACTERS:]
        else:
            print(text, end="", flush=True)
