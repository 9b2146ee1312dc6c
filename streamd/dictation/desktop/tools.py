"""Runs the desktop's own programs. Text reaches them only on standard input, because others can read a command line."""

import os
import shutil
import subprocess
import sys

from streamd.errors import DeviceError, one_line

PATIENCE_S = 30
_MAX_REASON_CHARACTERS = 120


def on_wayland() -> bool:
    return bool(os.environ.get("WAYLAND_DISPLAY"))


def start(*command: str, stdout: int, stderr: int, variables: dict[str, str] | None = None) -> subprocess.Popen[bytes]:
    """Raises `DeviceError`."""
    if not shutil.which(command[0]):
        raise DeviceError(f"{command[0]} is not installed")
    locale = {"LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"}
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            env=os.environ | locale | (variables or {}),
            start_new_session=True,  # Ctrl-C must not cut a word short.
        )
    except OSError as error:
        raise DeviceError(f"{command[0]} failed: {one_line(error)}") from error


def run(
    *command: str, given: str | bytes = b"", forks: bool = False, check: bool = True, patience_s: float = PATIENCE_S
) -> bytes:
    """Returns what the program printed, with its complaints too unless `check` is set. Raises `DeviceError`.

    A program that `forks` to hold the clipboard would keep our pipes open, so nothing is read from it.
    """
    output = subprocess.DEVNULL if forks else subprocess.PIPE
    data = given.encode(errors="ignore") if isinstance(given, str) else given
    with start(*command, stdout=output, stderr=output if check else subprocess.STDOUT) as process:
        try:
            printed, complaints = process.communicate(data, patience_s)
        except subprocess.TimeoutExpired:
            process.kill()
            raise DeviceError(f"{command[0]} did not finish in {patience_s:.0f} s") from None
    if check and process.returncode:
        reason = " ".join((complaints or b"").decode(errors="replace").split())[:_MAX_REASON_CHARACTERS]
        raise DeviceError(f"{command[0]} failed: {reason or 'it cannot reach the desktop'}")
    return printed or b""


def call_bus(service: str, path: str, method: str, *arguments: str, patience_s: float) -> str:
    """Calls a method on the session's D-Bus, and returns the answer as `gdbus` writes it."""
    target = ["--dest", service, "--object-path", path, "--method", method]
    return run("gdbus", "call", "--session", *target, "--", *arguments, patience_s=patience_s).decode(errors="replace")
