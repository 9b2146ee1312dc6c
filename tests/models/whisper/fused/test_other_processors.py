"""What can be checked here about processors that are not this one."""

import os
import platform
import subprocess
import sys

import pytest
from support import need

from streamd.errors import ModelError
from streamd.kernels.library import machine_code
from streamd.kernels.targets import AVX2, AVX512_VNNI, AVX_VNNI

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these name x86 processors")

LINUX = "x86_64-unknown-linux-gnu"
AVX512_PREFIX = "62"

PACK = """
import zlib
from streamd.models.hub import fetch
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.fused.conversion import Conversion

for name, part in Conversion(Checkpoint(fetch("tiny")), 2_000):
    print(name, *(zlib.crc32(values.tobytes()) for values in (part if isinstance(part, tuple) else [part])))
"""


def test_the_packed_weights_do_not_depend_on_how_blas_rounds():
    """The kernels turn a difference in the last bit of their input into different words."""

    def checksums(**variables):
        return subprocess.check_output([sys.executable, "-c", PACK], env=os.environ | variables, text=True).splitlines()

    here = checksums()
    assert len(here) > 40
    assert checksums(OPENBLAS_CORETYPE="Nehalem") == here


@pytest.mark.parametrize(
    ("target", "product"), [(AVX512_VNNI, "vpdpbusd"), (AVX_VNNI, "vpdpbusd"), (AVX2, "vpmaddubsw")]
)
def test_each_x86_target_compiles_and_only_avx512_gets_its_encoding(cache_dir, target, product):
    need("objdump")
    command = ["objdump", "--disassemble", "--insn-width=16", machine_code(target, LINUX, cache_dir)]
    listing = subprocess.check_output(command, text=True)
    first_bytes = {line.split()[1] for line in listing.splitlines() if ":\t" in line}
    assert product in listing
    assert (AVX512_PREFIX in first_bytes) == (target == AVX512_VNNI)


def test_a_failed_compilation_names_its_cause(cache_dir):
    with pytest.raises(ModelError, match="KeyError: 'unheard-of'"):
        machine_code(AVX2._replace(tiles="unheard-of"), LINUX, cache_dir)
