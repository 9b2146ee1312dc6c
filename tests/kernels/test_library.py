"""Compiling, caching and loading a program."""

import shutil
import subprocess
import sys

import pytest
from llvmlite import binding as llvm
from support import ROOT

from streamd.errors import ModelError
from streamd.kernels import library, processor
from streamd.models.whisper.fused.backend import PROGRAM


def test_numbas_variable_narrows_the_choice_but_cannot_widen_it(monkeypatch):
    feature = min(processor.cpu_features())
    monkeypatch.setenv("NUMBA_CPU_FEATURES", f"+{feature},+imaginary,-fma")
    assert processor.cpu_features() == {feature}


@pytest.mark.skipif(sys.platform != "linux", reason="the policy is Linux's")
def test_a_process_that_may_not_execute_its_memory_is_told_so_and_does_not_crash(best, cache_dir):
    program = f"""
import ctypes, pathlib, sys
from streamd.kernels.library import Library
from streamd.kernels.processor import usable_targets
target, PR_SET_MDWE = usable_targets()[0], 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_long, (1, 0, 0, 0))):
    sys.exit("no such policy")
Library({PROGRAM!r}, target, pathlib.Path({str(cache_dir)!r}))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    if "no such policy" in done.stderr:
        pytest.skip("this kernel is older than the policy")
    assert "ModelError: the system forbids" in done.stderr


def test_compiled_code_follows_the_sources_content_and_not_their_place(best, cache_dir, tmp_path, monkeypatch):
    arguments = PROGRAM, best.target, llvm.get_process_triple()
    code = library.machine_code(*arguments, cache_dir)

    def refuse(*_):
        raise ModelError("it would compile")

    shutil.copytree(ROOT / "streamd", tmp_path / "streamd", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(code.parent, tmp_path / "cache" / code.parent.name)
    monkeypatch.setattr(library, "_ROOT", tmp_path)
    monkeypatch.setattr(library, "_run_compiler", refuse)
    assert library.machine_code(*arguments, tmp_path / "cache").parent.name == code.parent.name
    for name in (PROGRAM, "streamd.kernels.ops.phases", "streamd.kernels.codegen.tiles", "streamd.kernels.records"):
        source = tmp_path.joinpath(*name.split(".")).with_suffix(".py")
        original = source.read_bytes()
        source.write_bytes(original + b"\n")
        with pytest.raises(ModelError, match="it would compile"):
            library.machine_code(*arguments, tmp_path / "cache")
        source.write_bytes(original)


def test_the_cache_follows_every_module_that_the_compiler_loads():
    """What the program's packages import for themselves plays no part in its code."""
    script = f"""
import os, sys, {PROGRAM.rpartition(".")[0]}
os.environ['NUMBA_OPT'] = '0'
before = set(sys.modules)
import streamd.kernels.codegen.compiler as compiler, streamd.kernels.codegen.tiles
compiler.llvm.add_symbol(compiler.NAP, 1)
import {PROGRAM}
print(*(name for name in set(sys.modules) - before if not hasattr(sys.modules[name], "__path__")))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    loaded = {name for name in output.split() if name.startswith("streamd.")}
    assert len(loaded) > 15
    assert loaded <= library.sources(PROGRAM).keys()
