"""Loads a program's machine code, compiling it the first time. A program is the name of a module of entry points."""

import ctypes
import json
import logging
import mmap
import os
import re
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import SupportsIndex

from llvmlite import binding as llvm

from streamd.errors import ModelError
from streamd.kernels.targets import NAP, Target
from streamd.runtime.cache import built_folder, fingerprint

log = logging.getLogger(__name__)

_ROOT = Path(__file__).parents[2]
_COMPILER = "streamd.kernels.codegen.compiler"
_IMPORT = re.compile(r"^ *(?:from (streamd[\w.]*) import (\([^)]*|.*)|import (streamd[\w.]*))", re.MULTILINE)


def sources(program: str) -> dict[str, str]:
    """The text of the program, of the compiler, and of every module of ours that they import, however indirectly."""
    found, wanted = {}, [program, _COMPILER]
    while wanted:
        path = _ROOT.joinpath(*(name := wanted.pop()).split("."))
        path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        if name not in found and path.is_file():
            found[name] = path.read_text(encoding="utf-8")
            for parent, names, module in _IMPORT.findall(found[name]):
                wanted.append(parent or module)
                if _ROOT.joinpath(*parent.split(".")).is_dir():
                    wanted += (f"{parent}.{each}" for each in re.findall(r"\w+", names))
    return found


def source_key(program: str) -> str:
    try:
        versions = version("numba"), version("llvmlite")
    except PackageNotFoundError as error:
        raise ModelError(f"{error}; install streamd again") from error
    return fingerprint(versions, sorted(sources(program).items()))


def run_module(module: str, *arguments: object, timeout_s: float | None = None) -> subprocess.CompletedProcess[str]:
    """In a process of its own, which finds the modules that this one does."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    # Numba need not optimise each kernel by itself, because the whole is optimised afterwards.
    environment |= {"NUMBA_OPT": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    return subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=timeout_s
    )


def _run_compiler(*arguments: object) -> None:
    run = run_module(_COMPILER, *arguments)
    if run.returncode:
        log.debug("the kernels' compiler said: %s", run.stderr)
        # LLVM follows its message with the source line and a pointer to it, so the last line may say nothing.
        errors = [line for line in run.stderr.splitlines() if "error" in line.lower()]
        reason = errors[-1].strip() if errors else f"the compiler ended with status {run.returncode}"
        raise ModelError(f"cannot compile the kernels: {reason}")


def machine_code(program: str, target: Target, triple: str, cache_dir: Path) -> Path:
    """An object file for the system that LLVM calls `triple`. It is kept under a name that its sources decide."""
    key = source_key(program)

    def specialise(draft: Path) -> None:
        log.info("compiling the kernels for %s, once; this takes about 15 s", target.name)
        translated = built_folder(cache_dir / f"kernels-{key}", partial(_run_compiler, "translate", program))
        _run_compiler("specialise", translated, json.dumps(target), triple, draft)

    folder = cache_dir / f"kernels-{target.tiles}-{fingerprint(key, target, triple)}"
    return built_folder(folder, specialise) / "kernels.o"


def require_executable_memory() -> None:
    """A policy such as systemd's MemoryDenyWriteExecute forbids it, and LLVM would then crash the process."""
    if sys.platform == "linux":
        try:
            mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_WRITE | mmap.PROT_EXEC).close()
        except PermissionError as error:
            raise ModelError("the system forbids this process to run compiled code from memory") from error


class Library:
    """One program, for one target. A call releases Python's global lock, and checks nothing."""

    def __init__(self, program: str, target: Target, cache_dir: Path) -> None:
        require_executable_memory()
        self.target, triple = target, llvm.get_process_triple()
        code = machine_code(program, target, triple, cache_dir)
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
            for name, count in json.loads(code.with_name("entries.json").read_bytes()).items()
        }

    def call(self, name: str, *arguments: SupportsIndex) -> None:
        self._functions[name](*arguments)


load_library = cache(Library)
