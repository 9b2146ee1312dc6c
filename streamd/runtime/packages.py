"""Which ONNX Runtime packages are installed. This must work when they are too broken to import."""

import importlib.metadata
from contextlib import suppress

CLASH_REMEDY = 'run: pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu==1.32.*"'


def runtime_packages() -> dict[str, str]:
    """Their versions. They share one folder, so there must be only one."""
    found = {}
    for name in ("onnxruntime", "onnxruntime-gpu"):
        with suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found
