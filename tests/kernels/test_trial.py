"""How a program is judged, and which verdicts are remembered."""

import shutil
import time

import numpy as np
import pytest
from llvmlite import binding as llvm

from streamd.errors import ModelError
from streamd.kernels.library import machine_code
from streamd.kernels.trial import judge, objection
from streamd.models.whisper.fused.backend import PROGRAM


def contestant(work, answer=0.5, sleep_s=0, answer_on_threads=None):
    def run(threads):
        sum(range(work * 100_000))
        time.sleep(sleep_s)
        return np.float32([answer_on_threads if threads > 1 and answer_on_threads else answer])

    return run


@pytest.mark.parametrize(
    ("fused", "reason"),
    [
        (contestant(5), None),
        (contestant(5, sleep_s=0.03), None),  # Waiting for a core does not count.
        (contestant(80), "times as long"),
        (contestant(5, 0.9), "wrong results"),
        (contestant(5, np.nan), "wrong results"),
        (contestant(5, answer_on_threads=0.501), "wrong results"),
    ],
)
def test_a_program_must_be_right_and_cost_less_cpu(fused, reason):
    verdict = judge(fused, contestant(20))
    assert reason in verdict if reason else verdict is None


@pytest.fixture
def hold(best, cache_dir, tmp_path, monkeypatch):
    code = machine_code(PROGRAM, best.target, llvm.get_process_triple(), cache_dir)
    shutil.copytree(code.parent, tmp_path / "cache" / code.parent.name)
    monkeypatch.syspath_prepend(tmp_path)

    def with_contest(source):
        (tmp_path / "contest.py").write_text(source)
        return objection(PROGRAM, "contest", best.target, tmp_path / "cache")

    return with_contest


def test_a_crash_is_a_verdict_and_is_remembered(hold):
    verdict = hold("import os; os.abort()")
    assert "crashed" in verdict
    assert hold("raise AssertionError('the trial was held again')") == verdict


def test_a_trial_that_could_not_be_held_is_not_remembered(hold):
    with pytest.raises(ModelError, match="No space left"):
        hold("raise OSError('No space left')")
    assert "crashed" in hold("import os; os.abort()")
