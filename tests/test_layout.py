import ast

import pytest
from support import ROOT

import streamd

ROWS = ["cli", "server", "rooms", "dictation", "measure", "engine", "models", "kernels", "runtime", "audio", "text"]
FILES = sorted((ROOT / "streamd").glob("*/**/*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("row", ROWS)
def test_imports_point_downward(row):
    assert {path.relative_to(ROOT).parts[1] for path in FILES} == set(ROWS)
    for path in (ROOT / "streamd" / row).rglob("*.py"):
        for package, *rest in imports(path):
            assert package != "onnxruntime" or row == "runtime", path
            assert package not in ("torch", "silero_vad"), path
            assert package != "streamd" or not set(rest[:1]) & set(ROWS[: ROWS.index(row)]), path


def test_the_public_api_is_whole():
    names = [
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
        "Stream",
    ]
    names += ["StreamdError", "Word", "connect", "load_settings"]
    assert streamd.__all__ == names
    assert all(getattr(streamd, name) for name in names)
