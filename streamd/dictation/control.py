"""The socket through which a hotkey controls standby: a Unix socket in a private folder, or a named pipe."""

import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path

from streamd.dictation.untyped import MAX_KEPT_CHARACTERS
from streamd.errors import DeviceError

VERBS = ("toggle", "start", "hold", "stop", "cancel", "status", "untyped")
_FOLLOW = "follow"
_OFF = "off"
_FAILED = "failed: "
_MAX_BYTES = 4_096
_MAX_ANSWER_BYTES = 4 * MAX_KEPT_CHARACTERS
_PATIENCE_S = 120  # Standby may still be loading its model.
_VERB_S = 5  # How long a connection may take to say its verb.
_RETRY_S = 0.5
_HANG_UP_CHECK_S = 5


def _folder() -> Path:
    if sys.platform == "win32":
        return Path.home() / "AppData" / "Local" / "streamd"
    # TMPDIR is not used, because a hotkey daemon seldom has the same one as a terminal.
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
    """Returns the state that standby is then in: `idle` or `listening`. For `untyped` it returns the text."""
    try:
        with Client(_address()) as connection:
            connection.send_bytes(verb.encode())
            if not connection.poll(_PATIENCE_S):
                raise DeviceError("standby does not answer; start it again")
            answer = connection.recv_bytes(_MAX_ANSWER_BYTES).decode()
    except (OSError, EOFError):
        raise DeviceError("dictation is not on standby; run: streamd dictate --standby") from None
    if answer.startswith(_FAILED):
        raise DeviceError(answer.removeprefix(_FAILED))
    return answer


def follow() -> Iterator[str]:
    """The state now and at each change, for ever. A status bar outlives standby, which is `off` while it is away."""
    state = None
    while True:
        with suppress(OSError, EOFError), Client(_address()) as connection:
            connection.send_bytes(_FOLLOW.encode())
            while True:
                if (newest := connection.recv_bytes(_MAX_BYTES).decode()) != state:
                    yield (state := newest)
        if state != _OFF:
            yield (state := _OFF)
        time.sleep(_RETRY_S)


class Followers:
    """Tells each `status --follow` of a change, on that follower's own thread, so a stuck one holds up nothing."""

    def __init__(self) -> None:
        self._state = _OFF
        self._queues: set[queue.SimpleQueue[str]] = set()
        self._lock = threading.Lock()

    def announce(self, state: str) -> None:
        with self._lock:
            self._state = state
            for states in self._queues:
                states.put(state)

    def serve(self, connection: "Connection[bytes, bytes]") -> None:
        """Until the follower hangs up."""
        states: queue.SimpleQueue[str] = queue.SimpleQueue()
        with self._lock:
            states.put(self._state)
            self._queues.add(states)
        try:
            while not connection.poll(0):
                with suppress(queue.Empty):
                    connection.send_bytes(states.get(timeout=_HANG_UP_CHECK_S).encode())
        finally:
            with self._lock:
                self._queues.remove(states)


def _answer(connection: "Connection[bytes, bytes]", obey: Callable[[str], str], followers: Followers) -> None:
    with connection, suppress(OSError, EOFError):
        verb = connection.recv_bytes(_MAX_BYTES).decode(errors="replace") if connection.poll(_VERB_S) else ""
        if verb == _FOLLOW:
            followers.serve(connection)
            return
        try:
            answer = obey(verb) if verb in VERBS else f"{_FAILED}send one of {', '.join(VERBS)}"
        except Exception as error:  # The hotkey's command reports it.
            answer = f"{_FAILED}{error}"
        connection.send_bytes(answer.encode())


@contextmanager
def listening(obey: Callable[[str], str]) -> Iterator[Followers]:
    """`obey` is called as each verb arrives, on a thread of its own, and may raise."""
    from filelock import FileLock, Timeout

    followers = Followers()

    def accept(listener: Listener) -> None:
        with suppress(OSError):
            while True:
                arguments = [listener.accept(), obey, followers]
                threading.Thread(target=_answer, args=arguments, name="streamd-verb", daemon=True).start()

    try:
        with FileLock(_folder() / "dictate.lock", timeout=0):
            if sys.platform != "win32":
                Path(_address()).unlink(missing_ok=True)
            with Listener(_address(), backlog=16) as listener:
                if sys.platform != "win32":
                    Path(_address()).chmod(0o600)
                threading.Thread(target=accept, args=[listener], name="streamd-control", daemon=True).start()
                yield followers
    except Timeout:
        raise DeviceError("dictation is already on standby; control it with: streamd dictate toggle") from None
