"""Log lines on standard error, for people or for machines. No caller passes audio, text or tokens to a log."""

import json
import logging
from datetime import UTC, datetime


def printable(text: str) -> str:
    """Text that cannot start a new line or steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class _Formatter(logging.Formatter):
    """Renders the facts that a caller passes as `extra={"fields": {...}}`."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            entry = {"time": time, "level": record.levelname.lower(), "message": record.getMessage(), **fields}
            return json.dumps(entry | ({"trace": trace} if trace else {}))
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        line = " ".join(
            [f"streamd: {level}{record.getMessage()}", *(f"{key}={value}" for key, value in fields.items())]
        )
        return f"{printable(line)}\n{trace}".rstrip()


def configure(level: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json"))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("streamd").setLevel(level.upper())
