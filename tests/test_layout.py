import ast
from collections import Counter

import pytest
from support import ROOT

import streamd
from streamd.errors import ModelError
from streamd.models.families import FAMILIES, family_in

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
        "Speakers",
        "Stream",
    ]
    names += ["StreamdError", "Turn", "Word", "connect", "load_settings"]
    assert streamd.__all__ == names
    assert all(getattr(streamd, name) for name in names)


def test_a_folder_can_be_taken_in_at_a_glance():
    tracked = [path for top in ("streamd", "scripts") for path in (ROOT / top).rglob("*.*") if path.suffix != ".pyc"]
    assert {folder for folder, count in Counter(path.parent for path in tracked).items() if count > 20} == set()


def test_only_its_own_folder_and_the_table_know_a_family():
    folders = {path.parent.name for path in FILES if "\nFAMILY = " in path.read_text(encoding="utf-8")} - {"models"}
    assert len(folders) == len(FAMILIES) - 1  # The scripted model has a file instead of a folder.
    for path in FILES:
        named = {rest[1] for package, *rest in imports(path) if package == "streamd" and rest[:1] == ["models"]}
        assert named & folders <= set(path.parts) or path.name == "families.py", path


def test_no_two_public_classes_share_a_name():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in (ROOT / "streamd").rglob("*.py")]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_a_folder_of_no_known_family_is_refused_with_what_is_known(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "wav2vec2"}')
    with pytest.raises(ModelError, match=r"holds no model that streamd can run; it takes .*a Whisper checkpoint"):
        family_in(tmp_path)
