"""Real-time streaming transcription. The names in `__all__` are the public API; submodules may change."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamd.client import RemoteStream, connect
    from streamd.config import Settings, load_settings
    from streamd.engine.api import Engine
    from streamd.engine.stream.api import Stream
    from streamd.errors import StreamdError
    from streamd.events import Done, Event, Final, Flushed, Gap, Partial, Revision, Speakers, Turn, Word

__all__ = [
    "Done",
    "Engine",
    "Event",
    "Final",
    "Flushed",
    "Gap",
    "Partial",
    "RemoteStream",
    "Revision",
    "Settings",
    "Speakers",
    "Stream",
    "StreamdError",
    "Turn",
    "Word",
    "connect",
    "load_settings",
]

_HOMES = {
    "Engine": "engine.api",
    "RemoteStream": "client",
    "Settings": "config",
    "Stream": "engine.stream.api",
    "StreamdError": "errors",
    "connect": "client",
    "load_settings": "config",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Imports take up to a second, and a hotkey that runs `streamd dictate toggle` must not wait for them.
        if name not in __all__:
            raise AttributeError(f"module 'streamd' has no attribute {name!r}")
        return getattr(import_module(f"streamd.{_HOMES.get(name, 'events')}"), name)
