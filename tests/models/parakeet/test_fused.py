"""Parakeet's program: its results, and the bits that nothing may change."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import random_parakeet
from kernel_libraries import EVERY_TARGET, best_library, library_for

from streamd.errors import SettingsError
from streamd.kernels import targets
from streamd.kernels.choosing import KernelChoice
from streamd.kernels.library import load_library
from streamd.models.parakeet.backends import FUSED, load_backend
from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.fused.backend import PROGRAM, FusedParakeet
from streamd.models.parakeet.reference import PlainParakeet
from streamd.models.parakeet.requests import MELS_PER_FRAME, EncodeFrames
from streamd.runtime.providers import Runtime

SIZES = {
    "usual": {},
    "one wide head": {"heads": 1, "bins": 128, "biased": False, "hidden": 512, "taps": 31, "decoder": (1, 64)},
    "odd widths": {"width": 192, "heads": 3, "hidden": 320, "layers": 1, "taps": 3, "decoder": (2, 320)},
}
CELLS = 48
# As (sees, first, end): redone frames, a wrapping ring, no past or hardly any, and a full ring that begins in a page.
STEPS = [(0, 0, 20), (0, 13, 37), (7, 35, 55), (53, 54, 55), (50, 52, 70), (70, 70, 71), (71, 71, 119), (75, 118, 123)]
MOST_ERROR = 0.04


@pytest.fixture(scope="module")
def best(cache_dir):
    return best_library(PROGRAM, cache_dir)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return cache(lambda name: ParakeetCheckpoint(random_parakeet.write(tmp_path_factory.mktemp("tiny"), **SIZES[name])))


@pytest.fixture(scope="module")
def fused(checkpoints, best):
    def make(name="usual", library=best, cells=CELLS, slots=1):
        backend = FusedParakeet(checkpoints(name), library, checkpoints(name).folder / library.target.tiles, cells)
        backend.reserve(slots)
        return backend

    return make


def request(sees, first, end, bins=80, seed=0):
    lead = first % 3 > 0
    mels = np.random.default_rng([seed, first]).standard_normal(((end - first + lead) * MELS_PER_FRAME, bins))
    return EncodeFrames(mels.astype(np.float32), sees, first, end)


def decoder_inputs(sizes, rows):
    random = np.random.default_rng(0)
    states = random.standard_normal((rows, sizes.decoder_layers, 2, sizes.decoder_width), np.float32)
    return random.integers(sizes.blank + 1, size=rows), states


def results(backend, sizes, threads=1, steps=STEPS):
    frames = [backend.encode([(0, request(*step, sizes.mel_bins))], threads)[0] for step in steps]
    tokens, states = decoder_inputs(sizes, 7)
    return [*frames, *backend.predict(tokens, states, threads), backend.join(states[:, 0, 0], states[:, 0, 1], threads)]


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("name", SIZES)
def test_every_row_is_close_to_the_reference(fused, checkpoints, name):
    checkpoint = checkpoints(name)
    reference = PlainParakeet(checkpoint, CELLS)
    reference.reserve(1)
    for ours, exact in zip(results(fused(name), checkpoint.sizes), results(reference, checkpoint.sizes), strict=True):
        assert ours.shape == exact.shape
        assert (np.linalg.norm(ours - exact, axis=-1) < MOST_ERROR * np.linalg.norm(exact, axis=-1)).all()


@pytest.mark.parametrize("target", EVERY_TARGET, ids=lambda target: target.tiles)
def test_every_instruction_set_packs_and_computes_the_plain_bits(
    fused, checkpoints, best, target, cache_dir, tmp_path_factory
):
    library = library_for(PROGRAM, target, cache_dir, tmp_path_factory)
    plain = load_library(PROGRAM, targets.plain(best.target), cache_dir)
    for name in ("one wide head", "odd widths"):
        assert_same(*(results(fused(name, each), checkpoints(name).sizes) for each in (library, plain)))


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_change_no_bit(fused, checkpoints, threads):
    sizes = checkpoints("usual").sizes
    assert_same(results(fused(), sizes, threads), results(fused(), sizes))


def test_a_batch_of_several_groups_gives_its_single_streams_bits(fused):
    streams = 12
    together, alone = fused(slots=streams), fused(slots=streams)
    for turn in range(len(STEPS)):
        batch = [(slot, request(*STEPS[(turn + slot) % len(STEPS)], seed=slot)) for slot in range(streams)]
        assert_same(together.encode(batch, 2), [alone.encode([each])[0] for each in batch])
    assert together.encode([]) == []


def test_any_number_of_rows_is_predicted_and_joined_as_each_is_alone(fused, checkpoints):
    backend, (tokens, states) = fused(), decoder_inputs(checkpoints("usual").sizes, 401)

    def decode(rows):
        return *backend.predict(tokens[rows], states[rows]), backend.join(states[rows, 0, 0], states[rows, 1, 1])

    singles = [decode(slice(row, row + 1)) for row in range(len(tokens))]
    assert_same(decode(slice(None)), map(np.concatenate, zip(*singles, strict=True)))


def test_a_request_may_fill_the_largest_ring_that_its_weights_reach(fused, checkpoints):
    backend, reference = fused(cells=512), PlainParakeet(checkpoints("usual"), 512)
    reference.reserve(1)
    for step in ((15, 15, 527), (16, 527, 528)):
        [ours], [exact] = (each.encode([(0, request(*step))]) for each in (backend, reference))
        assert np.linalg.norm(ours - exact) < MOST_ERROR * np.linalg.norm(exact)


def test_a_stream_of_any_age_gives_the_same_bits(fused):
    young, old, age = fused(), fused(), CELLS * 10**12
    for each in (request(*step) for step in STEPS):
        later = EncodeFrames(each.mels, each.sees + age, each.first + age, each.end + age)
        assert_same(young.encode([(0, each)]), old.encode([(0, later)]))


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e30])
def test_bad_numbers_reach_neither_the_batch_nor_the_slots_next_stream(fused, checkpoints, poison):
    backend, good, bad = fused(slots=2), request(0, 0, 20), request(0, 0, CELLS)
    bad.mels[:] = poison
    assert_same(backend.encode([(0, bad), (1, good)])[1:], fused().encode([(0, good)]))
    assert_same(*(results(each, checkpoints("usual").sizes) for each in (backend, fused())))


@pytest.mark.parametrize(
    ("slot", "changes", "reason"),
    [
        (2, {}, "slot 2"),
        (-1, {}, "slot -1"),
        (0, {}, "two requests"),
        (1, {"sees": 0}, "48 cells"),
        (1, {"sees": 61}, "see 61"),
        (1, {"end": 60}, "60 to 60"),
        (1, {"end": 71}, "shape"),
        (1, {"end": 68}, "shape"),
        (1, {"mels": np.zeros((80, 128), np.float32)}, "shape"),
    ],
)
def test_a_bad_request_is_refused_before_any_of_its_batch_runs(fused, slot, changes, reason):
    backend, untouched = fused(slots=2), fused()
    with pytest.raises(ValueError, match=reason):
        backend.encode([(0, request(0, 0, 9)), (slot, replace(request(50, 60, 70), **changes))])
    assert_same(*(each.encode([(0, request(0, 9, 12))]) for each in (backend, untouched)))


def test_bad_tokens_and_shapes_are_refused(fused, checkpoints):
    backend, sizes = fused(), checkpoints("usual").sizes
    tokens, states = decoder_inputs(sizes, 1)
    for token in (-1, sizes.blank + 1):
        with pytest.raises(ValueError, match="tokens must be"):
            backend.predict(np.array([token]), states)
    with pytest.raises(ValueError, match="shape"):
        backend.predict(tokens, states[:, :1])
    with pytest.raises(ValueError, match="shape"):
        backend.join(states[:, 0, 0, :64], states[:, 0, 0, :64])


def test_timing_disturbs_no_stream(fused):
    timed, other = fused(), fused()
    for backend in (timed, other):
        backend.encode([(0, request(*STEPS[0]))])
    parts = timed.parts(16)
    assert min(parts["products"], parts["attention"], *timed.rates(16)) > 0
    assert_same(*(each.encode([(0, request(*STEPS[1]))]) for each in (timed, other)))


def test_auto_takes_the_kernels_that_win_their_trial(checkpoints, best, cache_dir):
    arguments = checkpoints("usual"), Runtime("cpu", 1, cache_dir), "int8", "auto"
    backend = load_backend(*arguments, CELLS)
    assert KernelChoice(FUSED, *arguments).describe(backend.name) == f"fused, with {best.target.name}"


@pytest.mark.parametrize(("sizes", "reason"), [({"heads": 4}, "128 wide"), ({"hidden": 96}, "feed-forward width")])
def test_what_the_kernels_cannot_run_goes_to_onnx(tmp_path, sizes, reason):
    arguments = ParakeetCheckpoint(random_parakeet.write(tmp_path, **sizes)), Runtime("cpu", 1, tmp_path), "int8"
    backend = load_backend(*arguments, "auto", CELLS)
    assert backend.name == "onnx"
    assert reason in KernelChoice(FUSED, *arguments, "auto").describe(backend.name)
    with pytest.raises(SettingsError, match=reason):
        load_backend(*arguments, "fused", CELLS)
