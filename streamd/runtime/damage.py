"""What became of whatever a start found damaged: built files, downloads, or a back end that failed its self-test."""

import logging
from collections import deque

from streamd.errors import ModelError

log = logging.getLogger(__name__)

_REMEMBERED = 100

repairs: deque[str] = deque(maxlen=_REMEMBERED)
"""This process's latest repairs, for `doctor`."""


class DamageError(ModelError):
    """A damaged file could not be replaced."""


def announce_repair(repair: str) -> None:
    log.warning("%s", repair)
    repairs.append(repair)
