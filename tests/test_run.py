"""How scripts/run.py chooses a Python."""

import runpy
import sys
import tomllib

import pytest
from packaging.specifiers import SpecifierSet
from support import ROOT

RUN = runpy.run_path(str(ROOT / "scripts" / "run.py"))


def test_the_script_the_package_and_the_manual_name_the_same_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    allowed = tuple(SpecifierSet(project["requires-python"]).filter(f"3.{minor}" for minor in range(30)))
    assert allowed == RUN["PYTHONS"]
    for page in ("README.md", "docs/operations.md"):
        assert f"Python {allowed[0]} to {allowed[-1]}" in (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="its stand-ins are shell scripts")
def test_a_python_that_is_too_new_gives_way_to_one_that_works_or_names_it(tmp_path, monkeypatch):
    def program(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
        return str(tmp_path / name)

    working = sys.executable
    assert RUN["supported_python"]() == [working]
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", program("python3", "echo 3.99"))
    program("python3.14", "exit 127")  # This is what pyenv leaves for a version that is not in use.
    with pytest.raises(SystemExit, match=r"Install Python 3\.14"):
        RUN["supported_python"]()
    program("python3.12", f'exec "{working}" "$@"')
    assert RUN["supported_python"]() == ["python3.12"]
