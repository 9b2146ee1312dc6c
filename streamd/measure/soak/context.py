"""The circumstances of a soak, so that its report can be sent to someone who was not there."""

import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import psutil

from streamd.config import Settings
from streamd.measure.soak.playlist import FRAME_S, Clip
from streamd.measure.soak.trends import Figures
from streamd.runtime.cores import processor_name, usable_cores

# Only settings that bear on the figures are named. The others may be secrets, or say what the speech is about.
_SETTINGS = ["model", "refine_model", "language", "translate", "update_ms", "endpointing", "endpoint_ms"]
_SETTINGS += ["provider", "precision", "kernels", "features", "threads", "max_streams"]


def machine() -> Figures:
    return {
        "processor": processor_name(),
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


def context(manifest: Path, clips: Sequence[Clip], protocol: str, own_daemon: Settings | None) -> Figures:
    """`machine` is the one that plays the audio, which also runs the daemon if there are `settings`."""
    settings = None
    if own_daemon:
        settings = {name: getattr(own_daemon, name) for name in _SETTINGS}
        settings |= {"terms": len(own_daemon.terms), "prompt_characters": len(own_daemon.prompt)}
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "version": version("streamd"),
        "protocol": protocol,
        "speech": {
            "manifest": manifest.name,
            "recordings": len(clips),
            "seconds": round(sum(len(clip.voiced) for clip in clips) * FRAME_S),
        },
        "machine": machine(),
        "settings": settings,
    }
