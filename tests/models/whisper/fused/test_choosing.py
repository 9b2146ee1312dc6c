"""Which back end runs, and what is cached."""

import platform
import shutil
import subprocess
import sys

import pytest
from llvmlite import binding as llvm

from streamd.engine.loading import load
from streamd.engine.self_test import Proof
from streamd.errors import ModelError, SettingsError
from streamd.kernels import library, processor
from streamd.kernels.choosing import KernelChoice
from streamd.kernels.targets import ARM_DOT, AVX2, AVX512_VNNI, AVX_VNNI
from streamd.models.whisper.backends import FUSED, load_backend
from streamd.models.whisper.fused.backend import PROGRAM
from streamd.runtime.providers import Runtime


@pytest.mark.parametrize("target", [AVX512_VNNI, AVX_VNNI, AVX2, ARM_DOT, None])
def test_fused_takes_the_best_instructions_that_the_processor_has(random_whisper, monkeypatch, target):
    checkpoint, _ = random_whisper(0)
    monkeypatch.setattr(processor, "cpu_features", lambda: set(target.features if target else ("sse4.2", "avx")))
    chosen = KernelChoice(FUSED, checkpoint, Runtime("cpu", 1, checkpoint.folder), "int8", "fused").target()
    assert chosen == target if target else isinstance(chosen, str)


def test_auto_takes_the_kernels_that_win_their_trial(random_whisper, best, cache_dir):
    arguments = random_whisper(0)[0], Runtime("cpu", 1, cache_dir), "int8"
    assert KernelChoice(FUSED, *arguments, "auto").target() == best.target
    assert KernelChoice(FUSED, *arguments, "onnx").target() == "kernels is set to onnx"


@pytest.mark.skipif(sys.platform != "linux" or platform.machine() != "x86_64", reason="it names x86 processors")
def test_instructions_that_the_processor_lacks_end_only_the_trial(random_whisper, cache_dir, tmp_path, monkeypatch):
    lacking = [target for target in (AVX_VNNI, AVX512_VNNI) if target not in processor.usable_targets()]
    if not lacking:
        pytest.skip("this processor has every instruction")
    code = library.machine_code(PROGRAM, lacking[0], llvm.get_process_triple(), cache_dir)
    shutil.copytree(code.parent, tmp_path / code.parent.name)
    monkeypatch.setattr(processor, "cpu_features", lambda: set(lacking[0].features))
    (checkpoint, vocabulary), arguments = random_whisper(0), (Runtime("cpu", 1, tmp_path), "int8", "auto")
    backend = load_backend(checkpoint, vocabulary, *arguments, 32)
    assert backend.name == "onnx"
    assert "crashed in their trial, with status -4" in KernelChoice(FUSED, checkpoint, *arguments).describe(
        backend.name
    )


@pytest.mark.parametrize(("head_width", "precision", "reason"), [(32, "int8", "128 wide"), (64, "float32", "int8")])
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


def test_a_warm_start_loads_no_numba_and_writes_nothing(loaded, cache_dir):
    def files():
        return {path: path.stat().st_mtime_ns for path in cache_dir.glob("*fused*/*")}

    program = "import sys, streamd.engine.loading as l, streamd"
    program += "; l.load(streamd.load_settings(kernels='auto', max_streams=1)); sys.exit('numba' in sys.modules)"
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
