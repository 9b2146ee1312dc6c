"""What can be checked here about processors that are not this one."""

import ctypes
import platform
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from kernel_libraries import EmulatedLibrary
from llvmlite import binding as llvm
from support import need

from streamd.errors import ModelError
from streamd.kernels.layout import LANES, SPIN_SUMS
from streamd.kernels.library import machine_code
from streamd.kernels.processor import usable_targets
from streamd.kernels.records import Int32s
from streamd.kernels.targets import ARM_DOT, AVX2, AVX512_VNNI, AVX_VNNI
from streamd.models.whisper.fused.backend import PROGRAM

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these name x86 processors")

LINUX = "x86_64-unknown-linux-gnu"
AVX512_PREFIX = "62"


@pytest.mark.parametrize(
    ("target", "product"), [(AVX512_VNNI, "vpdpbusd"), (AVX_VNNI, "vpdpbusd"), (AVX2, "vpmaddubsw")]
)
def test_each_x86_target_compiles_and_only_avx512_gets_its_encoding(cache_dir, target, product):
    need("objdump")
    command = ["objdump", "--disassemble", "--insn-width=16", machine_code(PROGRAM, target, LINUX, cache_dir)]
    listing = subprocess.check_output(command, text=True)
    first_bytes = {line.split()[1] for line in listing.splitlines() if ":\t" in line}
    assert product in listing
    assert (AVX512_PREFIX in first_bytes) == (target == AVX512_VNNI)


def test_a_failed_compilation_names_its_cause(cache_dir):
    with pytest.raises(ModelError, match="KeyError: 'unheard-of'"):
        machine_code(PROGRAM, AVX2._replace(tiles="unheard-of"), LINUX, cache_dir)


@pytest.mark.skipif(sys.platform != "linux", reason="QEMU emulates Linux's programs")
@pytest.mark.parametrize(("cpu", "runs"), [("cortex-a76", True), ("neoverse-n1", True), ("cortex-a72", False)])
def test_arm_is_chosen_just_where_its_code_runs(cache_dir, tmp_path, monkeypatch, cpu, runs):
    """Python runs here, but each of its questions to the system is answered by an ARM C library under QEMU."""
    library, asker = EmulatedLibrary(cache_dir, tmp_path, cpu), tmp_path / "getauxval"
    source = 'int main(int count, char **words) { printf("%lu", getauxval(atol(words[1]))); }'
    headers = [f"-include{name}.h" for name in ("stdio", "stdlib", "sys/auxv")]
    command = ["aarch64-linux-gnu-gcc", "-static", *headers, "-xc", "-", "-o", asker]
    subprocess.run(command, input=source, text=True, check=True)

    def getauxval(kind):
        return int(subprocess.check_output(["qemu-aarch64", "-cpu", cpu, asker, str(kind.value)]))

    monkeypatch.setattr(llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(getauxval=getauxval))
    assert usable_targets() == ([ARM_DOT] if runs else [])
    try:
        library.call("spin", 1, Int32s(np.ones((SPIN_SUMS + 1, LANES), np.int32)))
        status = 0
    except subprocess.CalledProcessError as error:
        status = error.returncode
    assert status == (0 if runs else -signal.SIGILL)
