"""The clipboard and the primary selection, with all their types. Their content is only ever in memory and in pipes."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from streamd.dictation.desktop.wayland.window import InvisibleWindow
from streamd.dictation.desktop.wayland.wire import PATIENCE_S, Connection, Event
from streamd.errors import DeviceError

Content = dict[str, bytes]
"""The data of each type that a selection offers."""

MAX_CONTENT_MIB = 256

_TEXT_TYPES = ("text/plain;charset=utf-8", "text/plain", "UTF8_STRING", "STRING", "TEXT")
_PASSWORD_HINT = "x-kde-passwordManagerHint"
# X11 programs list these beside their types, but they are requests and not data.
_X11_REQUESTS = ("TARGETS", "MULTIPLE", "TIMESTAMP", "SAVE_TARGETS", "DELETE", "INSERT_SELECTION", "INSERT_PROPERTY")
_READ_BYTES = 1 << 16
_CREATE_SOURCE, _GET_DEVICE, _OFFER, _DESTROY_SOURCE, _DATA_OFFER = 0, 1, 0, 1, 0


class _Protocol(NamedTuple):
    """Several protocols work alike, and number these requests and events differently."""

    manager: str
    set_selection: int
    on_selection: int
    receive: int = 0
    on_send: int = 0
    on_cancelled: int = 1
    version: int = 1


# Each pair is for the clipboard and the primary selection. Data control needs no window, but GNOME lacks it.
_DATA_CONTROL = [
    (_Protocol(manager, 0, 1, version=version), _Protocol(manager, 2, 3, version=version))
    for manager, version in (("ext_data_control_manager_v1", 1), ("zwlr_data_control_manager_v1", 2))
]
_FOCUSED = (
    _Protocol("wl_data_device_manager", 1, 5, receive=1, on_send=1, on_cancelled=2),
    _Protocol("zwp_primary_selection_device_manager_v1", 0, 1),
)


def secret_text(text: bytes) -> Content:
    """The hint asks clipboard managers to keep it out of their history."""
    return dict.fromkeys(_TEXT_TYPES, text) | {_PASSWORD_HINT: b"secret"}


def _write(descriptor: int, data: bytes) -> None:
    os.set_blocking(descriptor, True)
    with suppress(OSError), open(descriptor, "wb") as pipe:
        pipe.write(data)


def _discard(descriptor: int) -> None:
    """A closed pipe could kill the program that writes to it, and its selection would go with it."""
    while os.read(descriptor, _READ_BYTES):
        pass
    os.close(descriptor)


class Selection:
    def __init__(self, connection: Connection, seat: int, protocol: _Protocol) -> None:
        self._connection, self._protocol = connection, protocol
        self._manager = connection.bind(protocol.manager, protocol.version)
        self._device = connection.create(self._manager, _GET_DEVICE, seat, handler=self._on_device)
        self._types: dict[int, list[str]] = {}  # Those of each offer.
        self._offer = self._source = 0
        self.changes = 0  # How often the selection has been announced.
        self.fetches = 0  # How often another program has asked for our text.
        self.writers: list[threading.Thread] = []

    @property
    def is_ours(self) -> bool:
        return bool(self._source)

    def read(self) -> Content:
        """All of it, or else `DeviceError`."""
        content, offer, room = {}, self._offer, MAX_CONTENT_MIB << 20
        for kind in dict.fromkeys(self._types.get(offer, [])):
            if kind not in _X11_REQUESTS:
                content[kind] = self._receive(offer, kind, room)
                room -= len(content[kind])
        return content

    def _receive(self, offer: int, kind: str, room: int) -> bytes:
        data, (ours, theirs) = bytearray(), os.pipe()
        self._connection.request(offer, self._protocol.receive, kind, descriptor=theirs)
        os.close(theirs)
        while len(data) <= room and select.select([ours], [], [], PATIENCE_S)[0]:
            if not (more := os.read(ours, _READ_BYTES)):
                os.close(ours)
                return bytes(data)
            data += more
        threading.Thread(target=_discard, args=(ours,)).start()
        if len(data) > room:
            raise DeviceError(f"it holds over {MAX_CONTENT_MIB} MiB, which is too much to put back")
        raise DeviceError("the program that filled it does not answer, so it could not be put back")

    def fill(self, content: Content, proof: tuple[int, ...]) -> None:
        """`proof` comes from `Selections.access`."""
        connection = self._connection
        self._source = source = connection.create(self._manager, _CREATE_SOURCE)
        connection.handlers[source] = partial(self._on_source, source, content)
        for kind in content:
            connection.request(source, _OFFER, kind)
        connection.request(self._device, self._protocol.set_selection, source, *proof)
        if not content:
            # GNOME refills a cleared clipboard from its last owner, so that owner must be one with nothing to give.
            connection.request(source, _DESTROY_SOURCE)
            self._source = 0

    def _on_device(self, event: Event) -> None:
        if event.opcode == _DATA_OFFER:
            types = self._types[offer := event.number()] = []
            self._connection.handlers[offer] = lambda offered: types.append(offered.string())
        elif event.opcode == self._protocol.on_selection:
            self._offer = event.number()
            self.changes += 1

    def _on_source(self, source: int, content: Content, event: Event) -> None:
        if event.opcode == self._protocol.on_send:
            kind, descriptor = event.string(), self._connection.descriptors.popleft()
            self.fetches += kind in _TEXT_TYPES
            writer = threading.Thread(target=_write, args=(descriptor, content.get(kind, b"")), daemon=True)
            writer.start()  # A slow reader must not hold up the others.
            self.writers = [*(each for each in self.writers if each.is_alive()), writer]
        elif event.opcode == self._protocol.on_cancelled and source == self._source:
            self._source = 0


class Selections:
    """`both` has the clipboard, and then the primary selection unless the desktop has none."""

    def __init__(self) -> None:
        self.connection = connection = Connection()
        seat = connection.bind("wl_seat")
        pair = next((pair for pair in _DATA_CONTROL if self._has(pair[0])), _FOCUSED)
        self._window = InvisibleWindow(connection, seat) if pair is _FOCUSED else None
        self.both = [Selection(connection, seat, protocol) for protocol in (pair if self._has(pair[1]) else pair[:1])]

    def _has(self, protocol: _Protocol) -> bool:
        _, version = self.connection.globals.get(protocol.manager, (0, 0))
        return version >= protocol.version

    @contextmanager
    def access(self, patience_s: float | None = PATIENCE_S) -> Iterator[tuple[int, ...]]:
        """Selections may be read and filled inside this. It gives the proof of that."""
        if self._window:
            with self._window.focused(patience_s) as serial:
                self.connection.roundtrip()
                yield (serial,)
        else:
            self.connection.roundtrip()
            yield ()
            self.connection.roundtrip()

    def serve(self) -> None:
        """Until other programs have taken every selection. On Wayland a selection lasts only as long as its owner."""
        self.connection.wait(lambda: not any(each.is_ours for each in self.both), None)
        for selection in self.both:
            for writer in selection.writers:
                writer.join(PATIENCE_S)
