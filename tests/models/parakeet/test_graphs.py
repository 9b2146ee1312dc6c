"""Holds the ONNX graphs to the plain back end, on tiny random checkpoints."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import random_parakeet
from safetensors.numpy import load_file, save_file

from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.onnx.backend import OnnxParakeet
from streamd.models.parakeet.onnx.packing import pack
from streamd.models.parakeet.reference import PlainParakeet
from streamd.models.parakeet.requests import MELS_PER_FRAME, EncodeFrames
from streamd.runtime.graph import element_type
from streamd.runtime.providers import Runtime
from streamd.runtime.session import Session

CELLS = 64
SLOTS = 5
FAR = 2**33 + 5
ERRORS = {"float32": 2e-5, "float16": 5e-3, "int8": 5e-2}
MODES = [("float32", False), ("float32", True), ("float16", True), ("int8", False)]
KINDS = {
    "biased": {},
    "bare": {"biased": False, "bins": 128},
    "odd": {"width": 72, "heads": 3, "hidden": 100, "layers": 3, "taps": 5, "decoder": (1, 40)},
}

# Each is a series of (sees, first, end).
SERIES = {
    "redone frames": [(0, 0, 12), (0, 4, 16), (0, 4, 16), (0, 2, 9), (0, 9, 30), (0, 0, 31)],
    "a ring that wraps": [(0, 0, 50), (6, 45, 70), (40, 60, 104), (70, 104, 134), (71, 134, 135)],
    "little past": [(0, 0, 20), (20, 20, 23), (22, 23, 24), (21, 24, 30), (26, 30, 31), (26, 31, 33), (33, 33, 34)],
    "a whole ring at once": [(3, 3, 3 + CELLS), (40, 40, 40 + CELLS)],
    "years in": [(FAR, FAR, FAR + 40), (FAR + 10, FAR + 35, FAR + 70)],
}


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folders = {kind: random_parakeet.write(tmp_path_factory.mktemp(kind), **sizes) for kind, sizes in KINDS.items()}
    return {kind: ParakeetCheckpoint(folder) for kind, folder in folders.items()}


@pytest.fixture(scope="module")
def load(checkpoints, tmp_path_factory):
    cache = tmp_path_factory.mktemp("graphs")

    def load(precision, fixed=False, kind="biased", cells=CELLS):
        if precision == "plain":
            backend = PlainParakeet(checkpoints[kind], cells)
        else:
            backend = OnnxParakeet(checkpoints[kind], Runtime("cpu", 1, cache, fixed_shapes=fixed), precision, cells)
        backend.reserve(SLOTS)
        return backend

    return load


class AsWritten(Session):
    """A CPU computes half-precision nodes in float32, and rounds only the tensors that leave the graph. So all do."""

    def __init__(self, graph, *arguments):
        model = onnx.shape_inference.infer_shapes(onnx.load(graph))
        halves = [each for each in model.graph.value_info if each.type.tensor_type.elem_type == element_type("float16")]
        self.halves = [each.name for each in halves]
        model.graph.output.extend(halves)
        super().__init__(model.SerializeToString(), *arguments)

    def run(self, inputs, *, keep=(), **options):
        outputs = super().run(inputs, keep=set(keep) - set(self.halves), **options)
        assert all(np.isfinite(outputs.pop(name)).all() for name in self.halves)
        return outputs


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def request(sees, first, end, *, lead=True, bins=80, seed=0):
    frames = end - first + (lead and first > 0)
    return EncodeFrames(noise(frames * MELS_PER_FRAME, bins, seed=[seed, first, end]), sees, first, end)


def assert_near(got, wanted, precision):
    """Each row is judged alone, so that a wrong one at an edge cannot hide among the rest."""
    assert (got.shape, got.dtype) == (wanted.shape, np.float32)
    got, wanted = got.reshape(len(got), -1), wanted.reshape(len(got), -1)
    assert (np.linalg.norm(got - wanted, axis=1) / np.linalg.norm(wanted, axis=1)).max() < ERRORS[precision]


def crowd(steps, cells=CELLS):
    """Batches of streams in any order. Their rows are close enough to share a run, and their pasts are not."""
    random, ends = np.random.default_rng(1), [0] * SLOTS
    starts = list(ends)
    for _ in range(steps):
        batch, usual = [], int(random.choice([1, 3, 15, 30]))
        for slot in random.permutation(SLOTS)[: random.integers(2, SLOTS + 1)].tolist():
            first = max(ends[slot] - int(random.integers(4)), starts[slot])
            ends[slot] = end = first + usual + int(random.integers(3))
            starts[slot] = max(starts[slot], end - cells)
            sees = int(random.integers(starts[slot], first + 1))
            batch.append((slot, request(sees, first, end, lead=random.random() < 0.7, seed=slot)))
        yield batch


@pytest.mark.parametrize(("precision", "fixed"), MODES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_encoder_gives_the_plain_frames(load, checkpoints, kind, precision, fixed):
    graphs, plain = load(precision, fixed, kind), load("plain", kind=kind)
    for slot, series in enumerate(SERIES.values()):
        for step, span in enumerate(series):
            batch = [(slot, request(*span, lead=step % 3 != 2, bins=checkpoints[kind].sizes.mel_bins, seed=step))]
            assert_near(*graphs.encode(batch), *plain.encode(batch), precision)


@pytest.mark.parametrize(("precision", "fixed"), MODES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_predictor_and_the_joiner_give_the_plain_numbers(load, checkpoints, kind, precision, fixed):
    graphs, plain, sizes = load(precision, fixed, kind), load("plain", kind=kind), checkpoints[kind].sizes
    for rows in (1, 5, 300):
        tokens = (sizes.blank + np.arange(rows)) % (sizes.blank + 1)
        states = noise(rows, sizes.decoder_layers, 2, sizes.decoder_width) / 2
        for got, wanted in zip(graphs.predict(tokens, states), plain.predict(tokens, states), strict=True):
            assert_near(got, wanted, precision)
        frames = noise(rows, 2 * sizes.decoder_width)[:, ::2]
        predicted = np.broadcast_to(noise(sizes.decoder_width), frames.shape)
        assert_near(graphs.join(frames, predicted), plain.join(frames, predicted), precision)


@pytest.mark.parametrize(("precision", "fixed"), MODES)
def test_ragged_batches_give_the_plain_frames(load, precision, fixed):
    graphs, plain = load(precision, fixed), load("plain")
    for batch in crowd(12):
        for got, wanted in zip(graphs.encode(batch), plain.encode(batch), strict=True):
            assert_near(got, wanted, precision)


def test_int8_rounds_a_row_alike_in_any_batch(load):
    """A difference in the last bit would tip a few roundings to 8 bits, and grow from layer to layer."""
    together, alone = load("int8", cells=320), load("int8", cells=320)
    for batch in crowd(40, cells=320):
        for entry, got in zip(batch, together.encode(batch), strict=True):
            np.testing.assert_array_equal(got, *alone.encode([entry]))
    tokens, states = np.arange(6), noise(6, 2, 2, 128) * np.float32([1, 1, 1, 1, 1, 50])[:, None, None, None]
    predicted, _ = together.predict(tokens, states)
    np.testing.assert_array_equal(predicted[:1], alone.predict(tokens[:1], states[:1])[0])
    frames = states[:, 0, 0]
    np.testing.assert_array_equal(together.join(frames, predicted)[:1], alone.join(frames[:1], predicted[:1]))


@pytest.mark.parametrize("fixed", [False, True])
def test_threads_can_encode_other_slots_at_once(load, fixed):
    graphs, plain = load("float32", fixed), load("plain")
    with ThreadPoolExecutor(SLOTS) as threads:
        for batch in crowd(8):
            answers = threads.map(lambda entry: graphs.encode([entry])[0], batch)
            for got, wanted in zip(answers, plain.encode(batch), strict=True):
                assert_near(got, wanted, "float32")


@pytest.mark.parametrize(("precision", "fixed"), MODES)
def test_a_nan_reaches_neither_the_batch_nor_the_next_stream_in_its_slot(load, precision, fixed):
    graphs, plain = load(precision, fixed), load("plain")
    spoilt, clean = request(0, 0, CELLS), (1, request(0, 0, CELLS - 2))
    spoilt.mels[:] = np.nan
    assert_near(graphs.encode([(0, spoilt), clean])[1], *plain.encode([clean]), precision)
    for batch in ([(0, request(0, 0, 3))], [(0, request(0, 3, 6)), (1, request(20, 60, 65))]):
        for got, wanted in zip(graphs.encode(batch), plain.encode(batch), strict=True):
            assert_near(got, wanted, precision)


def test_half_precision_takes_features_that_would_overflow_its_residual_stream(tmp_path):
    """The published model's first layer is at a twelfth of half precision's range on ordinary speech."""
    path = random_parakeet.write(tmp_path / "loud") / "model.safetensors"
    weights = load_file(path)
    weights["encoder.subsampling.linear.weight"] *= 1_000
    save_file(weights, path)
    checkpoint, batch = ParakeetCheckpoint(path.parent), [(0, request(0, 0, 20))]
    batch[0][1].mels[:] *= 100
    graphs = OnnxParakeet(checkpoint, Runtime("cpu", 1, tmp_path, session_type=AsWritten), "float16", CELLS)
    plain = PlainParakeet(checkpoint, CELLS)
    for backend in (graphs, plain):
        backend.reserve(1)
    assert_near(*graphs.encode(batch), *plain.encode(batch), "float16")


def test_claiming_memory_changes_no_stream(load):
    graphs, plain = load("float32"), load("plain")
    for batch in crowd(3):
        graphs.claim_memory()
        for got, wanted in zip(graphs.encode(batch), plain.encode(batch), strict=True):
            assert_near(got, wanted, "float32")


def test_fixed_shapes_are_few_and_lie_within_the_profile(load):
    cells = 320
    graphs, plain = load("float32", True, cells=cells), load("plain", cells=cells)
    needed, profile = graphs.shapes.needed_for(SLOTS), graphs.profile()
    assert len(needed) <= 24
    for span in [(0, 0, 1), (0, 0, 300), (0, 256, 273), (0, 257, 306), (1, 306, 321), (400, 400, 400 + cells)]:
        batch = [(slot, request(*span, seed=slot)) for slot in range(2)]
        assert graphs.shapes.fit([each for _, each in batch]) in needed
        assert_near(graphs.encode(batch)[1], plain.encode(batch)[1], "float32")
    for shape in needed:
        sent = {name: array.shape for name, array in pack([], shape, graphs.rings).inputs.items()}
        for name, sizes in (sent | graphs.rings.shapes(SLOTS)).items():
            assert np.all(np.less_equal(profile[name].least, sizes) & np.less_equal(sizes, profile[name].most)), name


def test_graphs_are_built_once_for_each_precision_and_ring(load):
    first = load("float32").graphs
    built = (first / "encoder.onnx").stat().st_mtime_ns
    assert (load("float32", True).graphs / "encoder.onnx").stat().st_mtime_ns == built
    assert len({first, load("int8").graphs, load("float32", cells=320).graphs}) == 3
