"""The kernels of every instruction set that can be run here. Whisper's program has all the general parts."""

import json
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import need

from streamd.kernels import targets
from streamd.kernels.library import load_library, machine_code
from streamd.kernels.processor import cpu_features, usable_targets
from streamd.kernels.records import Pointer, Record, Table
from streamd.models.whisper.fused.backend import PROGRAM

AVX_VNNI_AS_AVX512 = targets.AVX512_VNNI._replace(name="AVX-VNNI's loops in AVX-512's encoding", tiles="avx-vnni-evex")


class EmulatedLibrary:
    """Runs each call on ARM under QEMU. All that the arguments point to is copied there, and copied back."""

    BASE = 0x2000_0000

    def __init__(self, cache_dir, folder, cpu="cortex-a76", program=PROGRAM):
        for tool in ("qemu-aarch64", "aarch64-linux-gnu-gcc"):
            need(tool)
        self.target, self._cpu, self._program = targets.ARM_DOT, cpu, folder / "emulated"
        code = machine_code(program, self.target, "aarch64-unknown-linux-gnu", cache_dir)
        source = Path(__file__).parent / "kernels" / "emulated.c"
        self._entries = list(json.loads(code.with_name("entries.json").read_bytes()))
        entries = f"-DENTRIES={','.join(self._entries)}"
        subprocess.run(["aarch64-linux-gnu-gcc", "-static", entries, source, code, "-o", self._program], check=True)

    def call(self, name, *arguments):
        image, places = bytearray(64), {}

        def place(value):
            if not isinstance(value, Pointer | Record | Table):
                return int(value)
            if id(value) not in places:
                if isinstance(value, Pointer):
                    content = value.array.tobytes()
                else:
                    parts = value if isinstance(value, Table) else map(vars(value).get, value.__dataclass_fields__)
                    content = np.array([place(part) for part in parts], np.int64).tobytes()
                places[id(value)] = value, len(image)
                image.extend(content + bytes(-len(content) % 64))
            return self.BASE + places[id(value)][1]

        header = np.array([self._entries.index(name), *map(place, arguments)], np.int64).tobytes()
        image[: len(header)] = header
        command = ["qemu-aarch64", "-cpu", self._cpu, self._program, str(self.BASE), str(len(image))]
        after = subprocess.run(command, input=image, capture_output=True, check=True, cwd=self._program.parent).stdout
        for value, offset in places.values():
            if isinstance(value, Pointer) and value.array.flags.writeable:
                value.array.reshape(-1)[:] = np.frombuffer(after, value.dtype, value.array.size, offset)


EVERY_TARGET = [*targets.FASTEST_FIRST, AVX_VNNI_AS_AVX512]


def best_library(program, cache_dir):
    if not usable_targets():
        pytest.skip("the kernels do not serve this processor")
    return load_library(program, usable_targets()[0], cache_dir)


def library_for(program, target, cache_dir, tmp_path_factory):
    if cpu_features().issuperset(target.features):
        return load_library(program, target, cache_dir)
    if target == targets.ARM_DOT and platform.system() == "Linux":
        return EmulatedLibrary(cache_dir, tmp_path_factory.mktemp("arm"), program=program)
    pytest.skip(f"this processor lacks {target.name}")


@pytest.fixture(scope="session")
def best(cache_dir):
    return best_library(PROGRAM, cache_dir)


@pytest.fixture(scope="session")
def plain(best, cache_dir):
    return load_library(PROGRAM, targets.plain(best.target), cache_dir)


@pytest.fixture(scope="session", params=EVERY_TARGET, ids=lambda target: target.tiles)
def library(request, cache_dir, tmp_path_factory):
    return library_for(PROGRAM, request.param, cache_dir, tmp_path_factory)
