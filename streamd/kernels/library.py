"""Finds the instruction set of this processor, and loads the kernels for it, compiling them the first time."""

import ctypes
import json
import logging
import mmap
import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import SupportsIndex

from llvmlite import binding as llvm

from streamd.errors import ModelError
from streamd.kernels.targets import ENTRIES, FASTEST_FIRST, NAP, Target
from streamd.models.whisper.fused import kernels
from streamd.runtime.cache import built_folder, fingerprint

log = logging.getLogger(__name__)

_SOURCE = Path(kernels.__file__).parent


def cpu_features() -> set[str]:
    """What this processor has, unless Numba's own variable for choosing a target names fewer."""
    present = {name for name, has in llvm.get_host_cpu_features().items() if has}
    chosen = os.environ.get("NUMBA_CPU_FEATURES")
    if chosen is None:
        return present
    return present & {name[1:] for name in chosen.split(",") if name.startswith("+")}


def usable_targets() -> list[Target]:
    """The fastest comes first."""
    features = cpu_features()
    return [target for target in FASTEST_FIRST if features.issuperset(target.features)]


def _source_key() -> str:
    try:
        versions = version("numba"), version("llvmlite")
    except PackageNotFoundError as error:
        raise ModelError(f"{error}; install streamd again") from error
    return fingerprint(versions, [(path.name, path.read_bytes()) for path in sorted(_SOURCE.glob("*.py"))])


def _run_compiler(*arguments: object) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    # Numba need not optimise each kernel by itself, because the whole is optimised afterwards.
    environment |= {"NUMBA_OPT": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", f"{kernels.__name__}.compiler", *map(str, arguments)]
    run = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if run.returncode:
        log.debug("the kernels' compiler said: %s", run.stderr)
        # LLVM follows its message with the source line and a pointer to it, so the last line may say nothing.
        errors = [line for line in run.stderr.splitlines() if "error" in line.lower()]
        reason = errors[-1].strip() if errors else f"the compiler ended with status {run.returncode}"
        raise ModelError(f"cannot compile the kernels: {reason}")


def machine_code(target: Target, triple: str, cache_dir: Path) -> Path:
    """An object file for the system that LLVM calls `triple`. It is kept under a name that its sources decide."""
    key = _source_key()

    def translate(draft: Path) -> None:
        _run_compiler("translate", draft / "kernels.bc")

    def specialise(draft: Path) -> None:
        log.info("compiling the kernels for %s, once; this takes about 15 s", target.name)
        translated = built_folder(cache_dir / f"kernels-{key}", translate) / "kernels.bc"
        _run_compiler("specialise", translated, json.dumps(target), triple, draft / "kernels.o")

    folder = cache_dir / f"kernels-{target.tiles}-{fingerprint(key, target, triple)}"
    return built_folder(folder, specialise) / "kernels.o"


def _require_executable_memory() -> None:
    """A policy such as systemd's MemoryDenyWriteExecute forbids it, and LLVM would then crash the process."""
    if sys.platform == "linux":
        try:
            mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_WRITE | mmap.PROT_EXEC).close()
        except PermissionError as error:
            raise ModelError("the system forbids this process to run compiled code from memory") from error


class Library:
    """The kernels of one target. A call releases Python's global lock, and checks nothing."""

    def __init__(self, target: Target, cache_dir: Path) -> None:
        _require_executable_memory()
        self.target, triple = target, llvm.get_process_triple()
        code = machine_code(target, triple, cache_dir)
        if sys.platform == "win32":
            nap = ctypes.windll.kernel32.SwitchToThread
        else:
            nap = ctypes.CDLL(None).usleep
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.add_symbol(NAP, ctypes.cast(nap, ctypes.c_void_p).value)
        machine = llvm.Target.from_triple(triple).create_target_machine(jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code.read_bytes()))
        self._engine.finalize_object()
        self._functions: dict[str, Callable[..., None]] = {
            name: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(self._engine.get_function_address(name))
            for name, count in ENTRIES.items()
        }

    def call(self, name: str, *arguments: SupportsIndex) -> None:
        self._functions[name](*arguments)


load_library = cache(Library)
