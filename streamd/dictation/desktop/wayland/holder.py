"""The process that owns the clipboard. It outlives dictation, and so puts the clipboard back even after a kill.

Its argument is `copy` or `paste`. Standard input has the text as a line of JSON, and for a paste it is closed once the
keys have been pressed. It answers each step with a line: an empty one if all went well, or else what went wrong.
"""

import json
import os
import select
import sys
import time
from contextlib import suppress

from streamd.dictation.desktop.wayland.selections import Content, Selections, secret_text
from streamd.errors import DeviceError

_FETCH_S = 5  # How long a window may take to ask for the text after the keys are pressed.
_QUIET_S = 0.1  # A program may ask several times for one paste, so it is done once it has not asked for this long.
_SAVE_ATTEMPTS = 3


def _answer(fault: str = "") -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{' '.join(fault.split())}\n".encode(errors="replace"))


def _saved(selections: Selections) -> list[Content]:
    for _ in range(_SAVE_ATTEMPTS):
        changes = [each.changes for each in selections.both]
        saved = [each.read() for each in selections.both]
        selections.connection.roundtrip()
        if changes == [each.changes for each in selections.both]:
            return saved
    raise DeviceError("it keeps changing")


def _is_fetched(selections: Selections, since: int, patience_s: float) -> bool:
    return selections.connection.wait(lambda: _fetches(selections) > since, patience_s)


def _fetches(selections: Selections) -> int:
    return sum(each.fetches for each in selections.both)


def _wait_for_quiet(selections: Selections) -> None:
    deadline_s = time.monotonic() + _FETCH_S
    while _is_fetched(selections, _fetches(selections), _QUIET_S) and time.monotonic() < deadline_s:
        pass


def _copy(selections: Selections, text: Content) -> None:
    with selections.access() as proof:
        selections.both[0].fill(text, proof)
    if not selections.both[0].is_ours:
        raise DeviceError("the desktop did not take the text")


def _paste(selections: Selections, text: Content) -> None:
    """Shift+Insert pastes the primary selection in a terminal and the clipboard elsewhere, so both are borrowed."""
    with selections.access() as proof:
        saved = _saved(selections)
        for selection in selections.both:
            selection.fill(text, proof)
    try:
        _wait_for_quiet(selections)  # A clipboard manager may fetch every new offer, and that is not the paste.
        if not all(each.is_ours for each in selections.both):
            raise DeviceError("another program took it")  # The keys would paste something else.
        before = _fetches(selections)
        _answer()
        while sys.stdin not in select.select([sys.stdin, selections.connection], [], [])[0]:
            selections.connection.dispatch()
        if not _is_fetched(selections, before, _FETCH_S):
            raise DeviceError("the window did not take the paste")
        _wait_for_quiet(selections)
    finally:
        with selections.access(patience_s=None) as proof:
            for selection, content in zip(selections.both, saved, strict=True):
                if selection.is_ours:  # What the user has copied meanwhile must stay.
                    selection.fill(content, proof)


def main() -> None:
    if os.fork():  # Dictation then has no child to wait for.
        os._exit(0)
    os.chdir("/")
    text = secret_text(json.loads(sys.stdin.readline()).encode(errors="ignore"))
    selections = None
    try:
        selections = Selections()
        {"copy": _copy, "paste": _paste}[sys.argv[1]](selections, text)
    except (DeviceError, OSError) as error:
        _answer(str(error))
    else:
        _answer()
    if selections:
        with suppress(DeviceError, OSError):  # The desktop has closed.
            selections.serve()


if __name__ == "__main__":
    main()
