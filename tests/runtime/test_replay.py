import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from streamd.audio.mel import LogMel
from streamd.models.whisper.onnx.packing import padded_frames
from streamd.models.whisper.onnx.unfolding import Unfolder
from streamd.models.whisper.tuning import Tuning
from streamd.models.whisper.window import PaddedWindow
from streamd.runtime.device import on_device_thread
from streamd.runtime.graph import Graph
from streamd.runtime.pools import FRESH, SPARE, StatePool, StateSpec
from streamd.runtime.providers import Runtime
from streamd.runtime.session import DeviceTensor, Session


def test_every_caller_reaches_the_device_through_one_thread():
    def nested(_):
        return on_device_thread(lambda: on_device_thread(threading.get_ident))

    with ThreadPoolExecutor(4) as callers:
        assert len({nested(0), *callers.map(nested, range(8))} - {threading.get_ident()}) == 1


def test_replays_of_several_shapes_share_memory_and_never_give_stale_results():
    g = Graph()
    x, y = (g.input(name, np.float32, ["size"]) for name in "xy")
    g.output("sum", g("Add", x, y), np.float32, ["size"])
    g.output("product", g("Mul", x, y), np.float32, ["size"])
    session, random, sums = Session(g.serialised()), np.random.default_rng(0), []
    for size in (3, 1_000, 3, 70, 1_000):
        x, y = random.random((2, size), np.float32)
        outputs = session.run({"x": x, "y": y}, keep=["product"], replay=True)
        assert np.array_equal(outputs["product"].to_host(), x * y)
        sums.append((outputs["sum"], x + y))
    assert all(np.array_equal(*pair) for pair in sums)


@pytest.mark.parametrize("fixed_shapes", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_pool_keeps_each_slot_apart_and_the_fresh_one_empty(axis, fixed_shapes, tmp_path):
    spec = StateSpec((1, 2, 3) if axis == 0 else (2, 1, 3), np.dtype(np.float32), axis)
    pool = StatePool("test", {"state": spec}, Runtime("cpu", 1, tmp_path, fixed_shapes))
    pool.reserve(3)
    written = np.random.default_rng(0).random(spec.sized(3), np.float32)
    pool.write([2, SPARE, 0], [DeviceTensor.of(written, "cpu")])
    found = pool.read([0, 2, 1, FRESH])["state"].to_host()
    assert np.array_equal(found.take([0, 1], axis), written.take([2, 0], axis))
    assert not found.take([2, 3], axis).any()


def test_unfolded_frames_are_those_that_whispers_window_made(tmp_path):
    random, unfolder, tuning = (
        np.random.default_rng(0),
        Unfolder(Runtime("cpu", 1, tmp_path, True), 80, 3_200),
        Tuning(),
    )
    for positions in (1_500, 300):  # The second window is filled to its end.
        window = PaddedWindow(LogMel(80), positions, tuning)
        for step in range(12):
            samples = random.standard_normal(random.integers(300, 6_000), np.float32)
            window.append(samples, np.ones_like(samples))
            request = window.encode(deep=step % 4 == 0)
            batch, shape = [request, replace(request, heard_rows=0)], (3, request.rows + 2)
            assert request.heard_rows
            np.testing.assert_array_equal(unfolder.unfold(batch, shape).to_host(), padded_frames(batch, shape))
