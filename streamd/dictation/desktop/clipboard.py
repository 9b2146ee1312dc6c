"""The clipboard: filling it, and on Wayland borrowing it for one paste. All of it blocks, and raises `DeviceError`."""

import json
import select
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import streamd
from streamd.dictation.desktop import tools
from streamd.errors import DeviceError

_HOLDER = "streamd.dictation.desktop.wayland.holder"


def copy(text: str) -> None:
    if sys.platform == "win32":
        import pyperclip

        pyperclip.copy(text)
    elif sys.platform == "darwin":
        tools.run("pbcopy", given=text)
    elif tools.on_wayland():
        with _holder("copy", text) as holder:
            _check(holder)
    elif shutil.which("xsel") and not shutil.which("xclip"):
        tools.run("xsel", "--clipboard", "--input", given=text, forks=True)
    else:
        tools.run("xclip", "-selection", "clipboard", given=text, forks=True)


def paste(text: str, press_keys: Callable[[], object]) -> None:
    """Afterwards both selections hold what they held. If that cannot be saved whole, they are not touched."""
    with _holder("paste", text) as holder:
        _check(holder)
        try:
            press_keys()
        finally:
            assert holder.stdin
            holder.stdin.close()
            fault = _fault(holder)
        if fault:
            raise fault


@contextmanager
def _holder(verb: str, text: str) -> Iterator[subprocess.Popen[bytes]]:
    # It runs this very copy of streamd, and nothing from the current folder.
    command, home = (sys.executable, "-P", "-m", _HOLDER, verb), {"PYTHONPATH": str(Path(streamd.__file__).parents[1])}
    with tools.start(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, variables=home) as holder:
        assert holder.stdin
        with suppress(BrokenPipeError):
            holder.stdin.write(f"{json.dumps(text)}\n".encode())
            holder.stdin.flush()
        yield holder


def _fault(holder: subprocess.Popen[bytes]) -> DeviceError | None:
    """Waits for the holder's next answer."""
    assert holder.stdout
    answered = select.select([holder.stdout], [], [], tools.PATIENCE_S)[0]
    line = (answered and holder.stdout.readline().decode()) or "there was no answer"
    return DeviceError(f"the clipboard cannot be used: {line.strip()}") if line.strip() else None


def _check(holder: subprocess.Popen[bytes]) -> None:
    if fault := _fault(holder):
        raise fault
