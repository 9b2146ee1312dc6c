"""The socket through which a hotkey controls standby: a Unix socket in a private folder, or a named pipe."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Listener
from pathlib import Path

from streamd.errors import DeviceError

VERBS = ("toggle", "start", "stop", "cancel", "status")
_FAILED = "failed: "
_MAX_BYTES = 4_096
_PATIENCE_S = 120  # standby may still be loading its model


def _folder() -> Path:
    if sys.platform == "win32":
        return Path.home() / "AppData" / "Local" / "streamd"
    # Not the temporary folder of the moment: a hotkey daemon seldom has the same one as a terminal.
    folder = Path(os.environ.get("XDG_RUNTIME_DIR") or "/tmp", f"streamd-{os.getuid()}")
    try:
        folder.mkdir(0o700, exist_ok=True)
        facts = folder.lstat()
    except OSError as error:
        raise DeviceError(f"cannot make {folder} ({error.strerror}); check XDG_RUNTIME_DIR") from error
    if facts.st_uid != os.getuid() or facts.st_mode & 0o077:
        raise DeviceError(f"{folder} is open to other users; remove it, or set XDG_RUNTIME_DIR")
    return folder


def _address() -> str:
    return rf"\\.\pipe\streamd-{Path.home().name}" if sys.platform == "win32" else str(_folder() / "dictate.sock")


def send(verb: str) -> str:
    """Returns the state that standby is then in: `idle` or `listening`."""
    try:
        with Client(_address()) as connection:
            connection.send_bytes(verb.encode())
            if not connection.poll(_PATIENCE_S):
                raise DeviceError("standby does not answer; start it again")
            answer = connection.recv_bytes(_MAX_BYTES).decode()
    except (OSError, EOFError):
        raise DeviceError("dictation is not on standby; run: streamd dictate --standby") from None
    if answer.startswith(_FAILED):
        raise DeviceError(answer.removeprefix(_FAILED))
    return answer


@contextmanager
def listening(obey: Callable[[str], str]) -> Iterator[None]:
    """`obey` is called on a thread of its own, for one verb at a time, and may raise."""
    from filelock import FileLock, Timeout

    def accept(listener: Listener) -> None:
        with suppress(OSError):
            while True:
                with listener.accept() as connection, suppress(OSError, EOFError):
                    verb = connection.recv_bytes(_MAX_BYTES).decode(errors="replace") if connection.poll(1) else ""
                    try:
                        answer = obey(verb) if verb in VERBS else f"{_FAILED}send one of {', '.join(VERBS)}"
                    except Exception as error:  # the hotkey's command reports it
                        answer = f"{_FAILED}{error}"
                    connection.send_bytes(answer.encode())

    try:
        with FileLock(_folder() / "dictate.lock", timeout=0):
            if sys.platform != "win32":
                Path(_address()).unlink(missing_ok=True)
            with Listener(_address(), backlog=16) as listener:
                if sys.platform != "win32":
                    Path(_address()).chmod(0o600)
                threading.Thread(target=accept, args=[listener], name="streamd-control", daemon=True).start()
                yield
    except Timeout:
        raise DeviceError("dictation is already on standby; control it with: streamd dictate toggle") from None
