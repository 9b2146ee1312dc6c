import os
import platform
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import psutil
import pytest

from streamd.models.whisper.fused.backend import FusedBackend
from streamd.models.whisper.onnx.backend import OnnxBackend
from streamd.models.whisper.requests import MASKED, PAGE_CELLS, Decode, Encode, Prediction, View
from streamd.runtime.providers import Runtime

CELLS = 112

PACK = """
import zlib
from streamd.models.hub import fetch
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.fused.conversion import Conversion

for name, part in Conversion(Checkpoint(fetch("tiny")), 2_000):
    print(name, *(zlib.crc32(values.tobytes()) for values in (part if isinstance(part, tuple) else [part])))
"""


def view_of(bias):
    pages = np.flatnonzero((bias.reshape(-1, PAGE_CELLS) > MASKED).any(axis=1))
    return View(pages, bias.reshape(-1, PAGE_CELLS)[pages].copy())


def conversation(whisper, seed, extreme=False):
    """Two encodes into scattered cells, and then three decodes, of which the second is not kept."""
    (checkpoint, vocabulary), random = whisper, np.random.default_rng(seed)
    bias, requests, free = np.full(CELLS, MASKED, np.float32), [], np.roll(np.arange(CELLS), random.integers(CELLS))
    for rows in random.integers(1, 40, 2):
        cells, free = free[:rows], free[rows + random.integers(20) :]
        frames = random.standard_normal((rows, 5, checkpoint.mel_bins), np.float32)
        if extreme:
            frames *= random.choice(np.float32([0, 1e-30, 1, 1e4]), (rows, 1, 1))
        positions, own_bias = random.integers(0, 100, rows), random.choice(np.float32([0, 0, 2.5]), rows)
        positions[0] = 0
        requests.append(Encode(frames, positions, cells, own_bias, view_of(bias)))
        bias[cells] = own_bias
    cached = 0
    for keep in (True, False, True):
        tokens = random.integers(0, vocabulary.no_timestamps + 1, random.integers(1, 34)).tolist()
        wanted, asked = int(random.integers(1, len(tokens) + 1)), random.integers(0, vocabulary.end, seed % 3 * 9)
        requests.append(Decode(tokens, cached, wanted, view_of(bias), keep, asked))
        if keep:
            cached += int(random.integers(1, len(tokens) + 1))
    return requests


def hold(backend, conversations, threads=1):
    """The predictions for each slot's conversation, with all of them in every batch."""
    answers = {slot: [] for slot in conversations}
    for requests in zip(*conversations.values(), strict=True):
        batch = list(zip(conversations, requests, strict=True))
        if isinstance(requests[0], Encode):
            backend.encode(batch, threads)
        else:
            for slot, predictions in zip(conversations, backend.decode(batch, threads), strict=True):
                answers[slot] += predictions
    return answers


def bits(answers):
    return {slot: [np.hstack(each).tobytes() for each in predictions] for slot, predictions in answers.items()}


@pytest.fixture
def fused(tmp_path):
    def make(whisper, library, slots=16):
        backend = FusedBackend(*whisper, library, tmp_path, CELLS)
        backend.reserve(slots)
        return backend

    return make


@pytest.mark.parametrize("head_width", [64, 128])
def test_the_plain_kernels_are_as_near_the_float_graphs_as_the_int8_graphs_are(
    random_whisper, fused, plain, tmp_path, head_width
):
    predictions = {"fused": [], "int8": [], "float32": []}
    for seed, kind in product(range(5), predictions):
        whisper = random_whisper(seed, head_width=head_width)
        runtime = Runtime("cpu", 1, tmp_path)
        backend = fused(whisper, plain) if kind == "fused" else OnnxBackend(*whisper, runtime, kind, CELLS)
        backend.reserve(3)
        for answer in hold(backend, {slot: conversation(whisper, 10 * seed + slot) for slot in range(3)}).values():
            predictions[kind] += answer
    for field in Prediction._fields:
        ours, int8, exact = (np.hstack([getattr(each, field) for each in side]) for side in predictions.values())
        if field in ("token", "peak"):
            assert np.mean(ours == exact) > max(0.8, np.mean(int8 == exact) - 0.05), field
        else:
            assert np.abs(np.log(ours / exact)).mean() < min(0.1, 1.5 * np.abs(np.log(int8 / exact)).mean()), field


@pytest.mark.parametrize(("seed", "head_width"), [(0, 64), (1, 64), (2, 64), (3, 64), (0, 128), (1, 128)])
def test_every_instruction_set_gives_the_plain_bits(random_whisper, fused, library, plain, seed, head_width):
    extreme = seed % 2 == 1
    whisper = random_whisper(seed, extreme, head_width)
    conversations = {slot: conversation(whisper, 10 * seed + slot, extreme) for slot in range(3)}
    expected = hold(fused(whisper, plain), conversations)
    assert all(np.isfinite(np.hstack(each)).all() for predictions in expected.values() for each in predictions)
    assert bits(hold(fused(whisper, library), conversations)) == bits(expected)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("seed", range(4))
def test_a_batch_on_any_threads_gives_the_bits_of_its_single_streams(random_whisper, fused, best, seed, threads):
    """Twenty-four streams are more rows than one call takes, and more logits than it holds at once."""
    extreme = seed % 2 == 1
    whisper = random_whisper(seed, extreme)
    conversations = {slot: conversation(whisper, slot, extreme) for slot in range(24)}
    backend, alone = fused(whisper, best, 24), {}
    for slot, requests in conversations.items():
        alone[slot] = hold(backend, {0: requests})[0]
    assert bits(hold(backend, conversations, threads)) == bits(alone)


def test_threads_may_call_at_once(random_whisper, fused, best):
    whisper = random_whisper(0)
    conversations = {slot: conversation(whisper, slot) for slot in range(16)}
    backend, together = fused(whisper, best), {}
    with ThreadPoolExecutor(4) as pool:
        for answers in pool.map(lambda slot: hold(backend, {slot: conversations[slot]}, 3), conversations):
            together |= answers
    assert bits(together) == bits(hold(backend, conversations))


@pytest.mark.parametrize("poison", [np.nan, np.inf, 3e38])
def test_a_stream_of_nonsense_harms_neither_its_batch_nor_its_slots_next_stream(random_whisper, fused, best, poison):
    whisper = random_whisper(0)
    good, bad = conversation(whisper, 1), conversation(whisper, 2)
    bad[:2] = [replace(request, frames=np.full_like(request.frames, poison)) for request in bad[:2]]
    backend = fused(whisper, best)
    expected = bits(hold(backend, {0: good}))[0]
    assert bits(hold(backend, {1: bad, 2: good}))[2] == expected
    assert bits(hold(backend, {1: good}))[1] == expected


@pytest.mark.parametrize(
    ("index", "change"),
    [
        (0, lambda request: {"cells": request.cells + CELLS}),
        (0, lambda request: {"cells": request.cells - CELLS}),
        (0, lambda request: {"cells": np.append(request.cells, 0)}),
        (0, lambda request: {"positions": request.positions + 100}),
        (0, lambda request: {"frames": request.frames[:, :4]}),
        (1, lambda request: {"past": View(request.past.pages + 7, request.past.bias)}),
        (2, lambda request: {"audio": View(request.audio.pages - 7, request.audio.bias)}),
        (2, lambda request: {"audio": View(request.audio.pages, request.audio.bias[1:])}),
        (2, lambda request: {"tokens": [1_000_000], "wanted": 1}),
        (2, lambda request: {"tokens": [], "wanted": 0}),
        (2, lambda request: {"cached": 100}),
        (2, lambda request: {"cached": -1}),
        (2, lambda request: {"wanted": request.rows + 1}),
        (2, lambda request: {"asked": np.array([-1])}),
    ],
)
def test_a_request_out_of_bounds_is_refused_before_any_kernel_runs(random_whisper, fused, best, index, change):
    whisper = random_whisper(0)
    backend, request = fused(whisper, best), conversation(whisper, 0)[index]
    backend.pool.run = lambda *_: pytest.fail("a kernel ran")
    answer = backend.encode if isinstance(request, Encode) else backend.decode
    with pytest.raises(ValueError, match=r"request|view|tokens"):
        answer([(0, request), (1, replace(request, **change(request)))])
    with pytest.raises(ValueError, match="slot 16"):
        answer([(16, request)])


def test_slots_take_no_memory_until_they_are_used(random_whisper, fused, best):
    before = psutil.Process().memory_info().rss
    backend = fused(random_whisper(0), best, 100_000)
    hold(backend, {99_999: conversation(random_whisper(0), 0)})
    assert psutil.Process().memory_info().rss - before < 100e6 < backend.slot_bytes * 100_000


def test_claiming_memory_between_calls_changes_no_result(random_whisper, fused, best):
    backend, requests = fused(random_whisper(0), best), conversation(random_whisper(0), 0)
    expected = bits(hold(backend, {0: requests}))
    hold(backend, {1: requests[:2]})
    backend.claim_memory()
    hold(backend, {2: requests[:1]})
    assert bits(hold(backend, {1: requests[2:]}))[1] == expected[0]


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux gives each thread a priority")
def test_helpers_have_their_callers_priority_and_sleep_between_calls(random_whisper, fused, best):
    backend, requests = fused(random_whisper(0), best), conversation(random_whisper(0), 0)

    def at_low_priority():
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)
        before = set(threading.enumerate())
        hold(backend, {0: requests}, 3)
        helpers = [psutil.Process(thread.native_id) for thread in set(threading.enumerate()) - before]
        assert {helper.nice() for helper in helpers} == {19}
        deadline = time.monotonic() + 60
        while any(helper.status() != psutil.STATUS_SLEEPING for helper in helpers):
            assert time.monotonic() < deadline
            time.sleep(0.01)

    hold(backend, {0: requests}, 3)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(at_low_priority).result()


def test_a_call_does_not_wait_for_a_helper_that_never_wakes(random_whisper, fused, best):
    backend, requests, release = fused(random_whisper(0), best), conversation(random_whisper(0), 0), threading.Event()
    expected, caller = bits(hold(backend, {0: requests})), threading.current_thread()

    class Sleepy:
        def call(self, *arguments):
            if threading.current_thread() is not caller:
                release.wait()
            best.call(*arguments)

    backend = fused(random_whisper(0), Sleepy())
    try:
        assert bits(hold(backend, {0: requests}, 3)) == expected
    finally:
        release.set()
    assert bits(hold(backend, {0: requests}, 3)) == expected


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an x86 processor")
def test_the_packed_weights_do_not_depend_on_how_blas_rounds():
    """The kernels turn a difference in the last bit of their input into different words."""

    def checksums(**variables):
        return subprocess.check_output([sys.executable, "-c", PACK], env=os.environ | variables, text=True).splitlines()

    here = checksums()
    assert len(here) > 40
    assert checksums(OPENBLAS_CORETYPE="Nehalem") == here
