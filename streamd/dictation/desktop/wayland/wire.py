"""Wayland's wire protocol. Requests and events are known by their numbers, in the order of the protocol's XML."""

import os
import select
import socket
import struct
import time
from collections import deque
from collections.abc import Callable
from itertools import count
from pathlib import Path

from streamd.errors import DeviceError

PATIENCE_S = 5

_DISPLAY = 1
_SYNC, _GET_REGISTRY, _BIND = 0, 1, 0
_ERROR = _GLOBAL = 0
_HEADER = struct.Struct("=II")
_READ_BYTES, _MAX_DESCRIPTORS = 4_096, 253


class Event:
    """Its arguments are read in turn."""

    def __init__(self, opcode: int, body: bytes) -> None:
        self.opcode, self._body = opcode, body

    def number(self) -> int:
        (number,), self._body = struct.unpack_from("=I", self._body), self._body[4:]
        return int(number)

    def string(self) -> str:
        size = self.number()
        text, self._body = self._body[: max(size - 1, 0)], self._body[size + -size % 4 :]
        return text.decode(errors="surrogateescape")


def _packed(argument: int | str) -> bytes:
    if isinstance(argument, int):
        return struct.pack("=I", argument)
    text = argument.encode(errors="surrogateescape") + b"\0"
    return _packed(len(text)) + text + bytes(-len(text) % 4)


class Connection:
    """All of it blocks, and raises `DeviceError` or `OSError`."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(Path(os.environ.get("XDG_RUNTIME_DIR", ""), os.environ["WAYLAND_DISPLAY"])))
        self._ids, self._unread = count(_DISPLAY + 1), b""
        self.descriptors: deque[int] = deque()  # The handler of an event that carries one must take it.
        self.handlers: dict[int, Callable[[Event], object]] = {_DISPLAY: self._on_display}
        self.globals: dict[str, tuple[int, int]] = {}  # The name and the version of each interface.
        self._registry = self.create(_DISPLAY, _GET_REGISTRY, handler=self._on_registry)
        self.roundtrip()

    def fileno(self) -> int:
        return self._socket.fileno()

    def request(self, target: int, opcode: int, *arguments: int | str, descriptor: int | None = None) -> None:
        body = b"".join(map(_packed, arguments))
        message = _HEADER.pack(target, (_HEADER.size + len(body)) << 16 | opcode) + body
        if descriptor is not None:
            message = message[socket.send_fds(self._socket, [message], [descriptor]) :]
        self._socket.sendall(message)

    def create(
        self,
        target: int,
        opcode: int,
        *arguments: int,
        handler: Callable[[Event], object] | None = None,
        descriptor: int | None = None,
    ) -> int:
        """Make a request whose first argument is a new object, and return that."""
        self.request(target, opcode, new := next(self._ids), *arguments, descriptor=descriptor)
        if handler:
            self.handlers[new] = handler
        return new

    def bind(self, interface: str, newest: int = 1) -> int:
        if interface not in self.globals:
            raise DeviceError(f"the desktop has no {interface}")
        name, version = self.globals[interface]
        self.request(self._registry, _BIND, name, interface, min(version, newest), new := next(self._ids))
        return new

    def roundtrip(self) -> None:
        """Returns once the compositor has answered every request so far."""
        answers: list[Event] = []
        self.create(_DISPLAY, _SYNC, handler=answers.append)
        if not self.wait(lambda: answers, PATIENCE_S):
            raise DeviceError("the desktop does not answer")

    def wait(self, condition: Callable[[], object], patience_s: float | None) -> bool:
        """Handle events until `condition` holds. False if it does not in time."""
        began_s = time.monotonic()
        while not condition():
            left_s = None if patience_s is None else began_s + patience_s - time.monotonic()
            if (left_s is not None and left_s <= 0) or not select.select([self], [], [], left_s)[0]:
                return False
            self.dispatch()
        return True

    def dispatch(self) -> None:
        """Wait for some events, and handle them."""
        data, descriptors, _, _ = socket.recv_fds(self._socket, _READ_BYTES, _MAX_DESCRIPTORS)
        if not data:
            raise DeviceError("the desktop closed the connection")
        self._unread += data
        self.descriptors += descriptors
        while len(self._unread) >= _HEADER.size:
            target, word = _HEADER.unpack_from(self._unread)
            size, opcode = divmod(word, 1 << 16)
            if size > len(self._unread):
                break
            body, self._unread = self._unread[_HEADER.size : size], self._unread[size:]
            if handler := self.handlers.get(target):
                handler(Event(opcode, body))

    def _on_display(self, event: Event) -> None:
        if event.opcode == _ERROR:
            _object, _code, reason = event.number(), event.number(), event.string()
            raise DeviceError(f"the desktop refused a request: {reason}")

    def _on_registry(self, event: Event) -> None:
        if event.opcode == _GLOBAL:
            name, interface, version = event.number(), event.string(), event.number()
            self.globals.setdefault(interface, (name, version))
