"""Finds out, once, whether a program works on this system and is worth using.

The trial has a process of its own, so that an illegal instruction or a crash cannot end the daemon. A model supplies
a contest, which is a module with the function `contestants(library, folder)`. It may write in the folder, and returns
two functions that do the same work, with the program and with ONNX Runtime. Each returns probabilities.
"""

import json
import logging
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from llvmlite import binding as llvm

from streamd.audio import Floats
from streamd.errors import ModelError
from streamd.kernels.library import Library, machine_code, require_executable_memory, run_module, source_key
from streamd.kernels.targets import Target
from streamd.runtime.cache import built_folder, fingerprint

log = logging.getLogger(__name__)

Contestant = Callable[[int], Floats]
"""It takes the number of threads that it may use."""

VERSION = 1
"""Raise this when the judging or a contest changes, so that verdicts are reached again."""

_MOST_ERROR = 0.15  # In the logarithm of a probability, on average.
_MOST_TIME = 1.1  # Times ONNX Runtime's. Within this, the difference may be noise.
_ROUNDS = 4
_ROUND_S = 0.1  # Windows counts CPU time in steps of 16 ms.
_TIMEOUT_S = 300
# Python's status for an exception, and the signals with which one process ends another. They say nothing of the code.
_INCONCLUSIVE = (1, -1, -2, -9, -15)


def _cpu_s(contestant: Contestant) -> float:
    """Unlike the time on the clock, this hardly depends on what else the machine is doing."""
    started_s, runs = time.process_time(), 0
    while (spent_s := time.process_time() - started_s) < _ROUND_S:
        contestant(1)
        runs += 1
    return spent_s / runs


def judge(fused: Contestant, onnx: Contestant) -> str | None:
    """The reason not to use the program, if there is one."""
    ours, theirs = fused(1), onnx(1)
    if not np.abs(np.log(ours / theirs)).mean() <= _MOST_ERROR or not np.array_equal(ours, fused(2)):
        return "they computed wrong results in their trial"
    ours_s = theirs_s = math.inf
    for _ in range(_ROUNDS):  # Noise only ever adds, so each one's best round counts.
        ours_s, theirs_s = min(ours_s, _cpu_s(fused)), min(theirs_s, _cpu_s(onnx))
    if ours_s > _MOST_TIME * theirs_s:
        return f"they took {ours_s / theirs_s:.1f} times as long as ONNX Runtime in their trial"
    return None


def _hold(program: str, contest: str, target: Target, cache_dir: Path, draft: Path | None) -> str | None:
    require_executable_memory()
    machine_code(program, target, llvm.get_process_triple(), cache_dir)
    log.info("trying the kernels against ONNX Runtime, once")
    with TemporaryDirectory(dir=draft) as folder:
        try:
            run = run_module(__name__, program, contest, json.dumps(target), cache_dir, folder, timeout_s=_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise ModelError(f"the kernels' trial did not end in {_TIMEOUT_S} s") from None
    if run.returncode in _INCONCLUSIVE:
        reason = run.stderr.strip().rpartition("\n")[2] or f"it ended with status {run.returncode}"
        raise ModelError(f"the kernels' trial could not be held: {reason}")
    return (
        f"they crashed in their trial, with status {run.returncode}" if run.returncode else run.stdout.strip() or None
    )


def objection(program: str, contest: str, target: Target, cache_dir: Path) -> str | None:
    """Why the program should not run here. Raises `ModelError`, and remembers nothing, if there is no verdict."""
    key = fingerprint(VERSION, source_key(program), contest, target, llvm.get_process_triple())
    folder = cache_dir / f"kernels-trial-{key}"
    if cache_dir.exists() and not folder.exists() and not os.access(cache_dir, os.W_OK):
        return _hold(program, contest, target, cache_dir, None)

    def build(draft: Path) -> None:
        (draft / "verdict.json").write_text(json.dumps(_hold(program, contest, target, cache_dir, draft)))

    verdict: str | None = json.loads((built_folder(folder, build) / "verdict.json").read_bytes())
    return verdict


if __name__ == "__main__":
    program_name, contest_name, fields, cache, scratch = sys.argv[1:]
    *names, features = json.loads(fields)
    library = Library(program_name, Target._make([*names, tuple(features)]), Path(cache))
    print(judge(*import_module(contest_name).contestants(library, Path(scratch))) or "")
