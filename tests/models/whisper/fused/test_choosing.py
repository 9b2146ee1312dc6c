"""Which back end runs, and what is cached."""

import shutil
import subprocess
import sys

import pytest
from llvmlite import binding as llvm

from streamd.engine.loading import load
from streamd.engine.self_test import Proof
from streamd.errors import ModelError, SettingsError
from streamd.kernels import library
from streamd.kernels.targets import ARM_DOT, AVX2, AVX512_VNNI, AVX_VNNI
from streamd.models.whisper.backends import choose_target, load_backend
from streamd.runtime.providers import Runtime


@pytest.mark.parametrize(
    ("features", "system", "by_auto", "when_asked"),
    [
        (AVX512_VNNI.features, "linux", AVX512_VNNI, AVX512_VNNI),
        (AVX_VNNI.features, "linux", AVX_VNNI, AVX_VNNI),
        (AVX2.features, "linux", AVX2, AVX2),
        (AVX2.features, "win32", None, AVX2),
        (ARM_DOT.features, "linux", None, ARM_DOT),
        (("sse4.2", "avx"), "linux", None, None),
    ],
)
def test_auto_chooses_only_what_has_been_proven(random_whisper, monkeypatch, features, system, by_auto, when_asked):
    checkpoint, _ = random_whisper(0)
    monkeypatch.setattr(library, "cpu_features", lambda: set(features))
    monkeypatch.setattr(sys, "platform", system)
    for kernels, expected in (("auto", by_auto), ("fused", when_asked), ("onnx", None)):
        chosen = choose_target(checkpoint, Runtime("cpu", 1, checkpoint.folder), "int8", kernels)
        assert chosen == expected if expected else isinstance(chosen, str)


def test_numbas_variable_narrows_the_choice_but_cannot_widen_it(monkeypatch):
    feature = min(library.cpu_features())
    monkeypatch.setenv("NUMBA_CPU_FEATURES", f"+{feature},+imaginary,-fma")
    assert library.cpu_features() == {feature}


@pytest.mark.parametrize(("head_width", "precision", "reason"), [(32, "int8", "64 wide"), (64, "float32", "int8")])
def test_what_the_kernels_cannot_run_goes_to_onnx(random_whisper, tmp_path, head_width, precision, reason):
    arguments = (*random_whisper(0, head_width=head_width), Runtime("cpu", 1, tmp_path), precision)
    assert load_backend(*arguments, "auto", 32).name == "onnx"
    with pytest.raises(SettingsError, match=reason):
        load_backend(*arguments, "fused", 32)


def test_a_numba_that_does_not_load_leaves_onnx(random_whisper, best, tmp_path, monkeypatch):
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs another NumPy')")
    monkeypatch.syspath_prepend(tmp_path)
    arguments = (*random_whisper(0), Runtime("cpu", 1, tmp_path / "cache"), "int8")
    assert load_backend(*arguments, "auto", 32).name == "onnx"
    with pytest.raises(ModelError, match="Numba needs another NumPy"):
        load_backend(*arguments, "fused", 32)


@pytest.mark.skipif(sys.platform != "linux", reason="the policy is Linux's")
def test_a_process_that_may_not_execute_its_memory_is_told_so_and_does_not_crash(best, cache_dir):
    program = f"""
import ctypes, pathlib, sys
from streamd.kernels.library import Library, usable_targets
target, PR_SET_MDWE = usable_targets()[0], 65
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_long, (1, 0, 0, 0))):
    sys.exit("no such policy")
Library(target, pathlib.Path({str(cache_dir)!r}))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    if "no such policy" in done.stderr:
        pytest.skip("this kernel is older than the policy")
    assert "ModelError: the system forbids" in done.stderr


def test_compiled_code_follows_the_sources_content_and_not_their_place(best, cache_dir, tmp_path, monkeypatch):
    arguments = best.target, llvm.get_process_triple(), cache_dir
    code, compilations = library.machine_code(*arguments), []

    def refuse(*_):
        compilations.append(None)
        raise ModelError("it would compile")

    monkeypatch.setattr(library, "_SOURCE", shutil.copytree(library._SOURCE, tmp_path / "moved"))
    monkeypatch.setattr(library, "_run_compiler", refuse)
    assert library.machine_code(*arguments) == code
    shutil.copytree(code.parent, tmp_path / "cache" / code.parent.name)
    sources = list((tmp_path / "moved").glob("*.py"))
    for source in sources:
        original = source.read_bytes()
        source.write_bytes(original + b"\n")
        with pytest.raises(ModelError):
            library.machine_code(*arguments[:2], tmp_path / "cache")
        source.write_bytes(original)
    assert len(compilations) == len(sources) > 10


def test_the_kernels_import_nothing_that_their_cache_does_not_follow():
    for source in library._SOURCE.glob("*.py"):
        for line in source.read_text().splitlines():
            assert "from streamd" not in line or "from streamd.models.whisper.fused.kernels" in line


def test_a_warm_start_loads_no_numba_and_writes_nothing(loaded, cache_dir):
    def files():
        return {path: path.stat().st_mtime_ns for path in cache_dir.glob("*fused*/*")}

    program = "import sys, streamd.engine.loading as l, streamd"
    program += "; l.load(streamd.load_settings(kernels='fused', max_streams=1)); sys.exit('numba' in sys.modules)"
    if loaded.model.backend.name != "fused":
        pytest.skip("the kernels do not serve this processor")
    before = files()
    subprocess.run([sys.executable, "-c", program], check=True)
    assert before
    assert before.items() <= files().items()


@pytest.mark.parametrize("extreme", [False, True])
def test_random_weights_pass_the_self_test_in_a_precision_that_can_hold_them(random_whisper, best, settings, extreme):
    checkpoint, _ = random_whisper(2, extreme)
    loaded = load(settings.model_copy(update={"model": str(checkpoint.folder)}))
    assert (loaded.proof, loaded.model.precision) == (Proof.CHECKPOINT, "float32" if extreme else "int8")
