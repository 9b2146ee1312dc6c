"""An invisible window. GNOME lets only the program that has the keyboard's focus use the clipboard."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from streamd.dictation.desktop.wayland.wire import Connection, Event
from streamd.errors import DeviceError

_GET_KEYBOARD, _KEYMAP, _ENTER, _LEAVE = 1, 0, 1, 2
_CREATE_POOL = _CREATE_BUFFER = _CREATE_SURFACE = _DESTROY = 0
_ATTACH, _COMMIT = 1, 6
_GET_XDG_SURFACE, _PONG = 2, 3
_GET_TOPLEVEL, _ACK_CONFIGURE, _SET_TITLE = 1, 4, 2
_GET_GTK_SURFACE, _PRESENT = 0, 3
_PIXEL_BYTES, _ARGB = 4, 0


class InvisibleWindow:
    def __init__(self, connection: Connection, seat: int) -> None:
        self._connection = connection
        self._serial: int | None = None
        self._compositor, self._shell = connection.bind("wl_compositor"), connection.bind("xdg_wm_base")
        connection.handlers[self._shell] = lambda ping: connection.request(self._shell, _PONG, ping.number())
        self._gtk_shell = connection.bind("gtk_shell1") if "gtk_shell1" in connection.globals else None
        connection.create(seat, _GET_KEYBOARD, handler=self._on_keyboard)
        with tempfile.TemporaryFile() as pixel:
            pixel.truncate(_PIXEL_BYTES)
            pool = connection.create(connection.bind("wl_shm"), _CREATE_POOL, _PIXEL_BYTES, descriptor=pixel.fileno())
        self._buffer = connection.create(pool, _CREATE_BUFFER, 0, 1, 1, _PIXEL_BYTES, _ARGB)

    @contextmanager
    def focused(self, patience_s: float | None) -> Iterator[int]:
        """Gives the serial number that proves the focus. Afterwards the focus goes back to where it was."""
        connection, self._serial = self._connection, None

        def show(configure: Event) -> None:
            connection.request(role, _ACK_CONFIGURE, configure.number())
            connection.request(surface, _ATTACH, self._buffer, 0, 0)
            connection.request(surface, _COMMIT)
            if gtk_surface:  # GNOME may otherwise open it behind the window that is in use.
                connection.request(gtk_surface, _PRESENT, 0)

        surface = connection.create(self._compositor, _CREATE_SURFACE)
        role = connection.create(self._shell, _GET_XDG_SURFACE, surface, handler=show)
        toplevel = connection.create(role, _GET_TOPLEVEL)
        gtk_surface = self._gtk_shell and connection.create(self._gtk_shell, _GET_GTK_SURFACE, surface)
        connection.request(toplevel, _SET_TITLE, "streamd")
        connection.request(surface, _COMMIT)
        try:
            connection.wait(lambda: self._serial is not None, patience_s)
            if self._serial is None:
                raise DeviceError("the desktop does not give streamd the focus")
            yield self._serial
        finally:
            del connection.handlers[role]
            for each in (toplevel, role, surface):
                connection.request(each, _DESTROY)
            connection.roundtrip()

    def _on_keyboard(self, event: Event) -> None:
        if event.opcode == _KEYMAP:
            os.close(self._connection.descriptors.popleft())
        elif event.opcode in (_ENTER, _LEAVE):
            self._serial = event.number() if event.opcode == _ENTER else None
