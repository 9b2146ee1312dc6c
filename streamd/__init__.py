"""Real-time streaming transcription. The names in `__all__` are the public API; submodules may change."""

from typing import TYPE_CHECKING

from streamd.config import Settings, load_settings
from streamd.errors import StreamdError
from streamd.events import Done, Event, Final, Flushed, Gap, Partial, Word

if TYPE_CHECKING:
    from streamd.engine.api import Engine
    from streamd.engine.stream import Stream

__all__ = [
    "Done",
    "Engine",
    "Event",
    "Final",
    "Flushed",
    "Gap",
    "Partial",
    "Settings",
    "Stream",
    "StreamdError",
    "Word",
    "load_settings",
]


def __getattr__(name: str) -> type:
    # The engine takes a second to import, which `streamd --help` should not pay.
    if name in ("Engine", "Stream"):
        from streamd.engine import api, stream

        return api.Engine if name == "Engine" else stream.Stream
    raise AttributeError(f"module 'streamd' has no attribute {name!r}")
