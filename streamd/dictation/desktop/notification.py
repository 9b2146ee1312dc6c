"""Desktop notifications, through the freedesktop.org service. A desktop that has none loses nothing else."""

import html
import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from streamd.dictation.desktop.tools import call_bus
from streamd.errors import DeviceError

log = logging.getLogger(__name__)

_SERVICE, _PATH = "org.freedesktop.Notifications", "/org/freedesktop/Notifications"
_LOGGERS = ("streamd.dictation", "streamd.audio.microphone")
_PATIENCE_S = 3
_UNTIL_CLOSED_MS, _WARNING_MS = 0, 8_000


def _call(method: str, *arguments: str) -> str:
    try:
        return call_bus(_SERVICE, _PATH, f"{_SERVICE}.{method}", *arguments, patience_s=_PATIENCE_S)
    except DeviceError as error:
        log.debug("no notification: %s", error)
        return ""


def _show(summary: str, body: str, lasts_ms: int) -> str | None:
    """Returns the notification's number. The body is markup, and gdbus reads each argument as a GVariant."""
    texts = [json.dumps(text, ensure_ascii=False) for text in (summary, html.escape(body, quote=False))]
    hints = "{'transient': <true>}"  # It stays out of the desktop's history of notifications.
    answer = _call("Notify", "streamd", "0", "audio-input-microphone", *texts, "[]", hints, str(lasts_ms))
    number = re.search(r"uint32 (\d+)", answer)
    return number[1] if number else None


class Notifier(logging.Handler):
    """Shows that standby listens, and its warnings, because nobody watches standby's terminal. Nothing here waits."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._thread = ThreadPoolExecutor(1, "streamd-notify")
        self._sign: str | None = None  # The number of the notification that says "Listening".

    def __enter__(self) -> Self:
        for name in _LOGGERS:
            logging.getLogger(name).addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        for name in _LOGGERS:
            logging.getLogger(name).removeHandler(self)
        self.announce("idle")
        self._thread.shutdown()

    def announce(self, state: str) -> None:
        self._thread.submit(self._set_sign, state == "listening")

    def emit(self, record: logging.LogRecord) -> None:
        self._thread.submit(_show, "Dictation", record.getMessage(), _WARNING_MS)

    def _set_sign(self, listening: bool) -> None:
        if self._sign:
            _call("CloseNotification", self._sign)
        self._sign = _show("Listening", "Dictation is on.", _UNTIL_CLOSED_MS) if listening else None
