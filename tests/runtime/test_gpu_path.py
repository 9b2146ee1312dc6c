"""The GPU's graphs, shapes and bindings, run on the CPU provider, where their results can be checked."""

import math
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from support import FIXTURES, ITEMS, RATE, ROOT, cut, errors, need, speech, streamd

from scripts.gpu.half_range import largest_activations
from streamd.audio.mel import LogMel
from streamd.errors import SettingsError
from streamd.models.contract import Chunk, Guidance
from streamd.models.hub import fetch
from streamd.models.sherpa.model import Transducer
from streamd.models.whisper.checkpoint import Stack
from streamd.models.whisper.model import Whisper
from streamd.models.whisper.onnx.features import GraphFeatures
from streamd.models.whisper.onnx.pages import Pages
from streamd.models.whisper.onnx.shapes import Shapes
from streamd.models.whisper.requests import PAGE_CELLS, Decode, Encode, View
from streamd.runtime import nvidia
from streamd.runtime.device import work_queue
from streamd.runtime.ladder import MAX_BATCH, groups
from streamd.runtime.providers import Runtime, engine_key, misplaced
from streamd.runtime.session import CPU, CUDA, TENSORRT, DeviceTensor, Session

LIBRARIES = Path(onnxruntime.__file__).parent / "capi"
STORY, STEPS = speech("story")[: 16 * RATE], [2 * RATE, 3 * RATE, 10 * RATE]
without_gpu = pytest.mark.skipif(nvidia.has_driver(), reason="this machine has NVIDIA's driver")


class Spy(Session):
    """Keeps each run's inputs, and the bytes that it moved between the host and the device."""

    def __init__(self, graph, *arguments):
        super().__init__(graph, *arguments)
        self.runs, self.up, self.down = [], [], []

    def run(self, inputs, **options):
        outputs = super().run(inputs, **options)
        self.runs.append(inputs)
        for sizes, tensors in ((self.up, inputs), (self.down, outputs)):
            sizes.append(sum(each.nbytes for each in tensors.values() if isinstance(each, np.ndarray)))
        return outputs


def as_on_a_gpu(cache, precision="float16"):
    runtime = Runtime("cpu", 2, cache, fixed_shapes=True, session_type=Spy)
    model = Whisper("tiny", fetch("openai/whisper-tiny"), runtime, precision, kernels="onnx", graph_features=True)
    model.reserve(3)
    return model, runtime.sessions


def play(model, samples, sizes):
    """A stream for each step size, all in one batch. Returns their texts."""
    queues = [cut(samples, size) for size in sizes]
    states, texts = [model.open(slot, Guidance("en")) for slot in range(len(sizes))], [""] * len(sizes)
    while live := [slot for slot, queue in enumerate(queues) if queue]:
        parts = [queues[slot].pop(0) for slot in live]
        batch = [(states[s], Chunk(p, np.ones_like(p), 0, not queues[s])) for s, p in zip(live, parts, strict=True)]
        for slot, update in zip(live, model.step(batch), strict=True):
            texts[slot] += "".join(piece.text for piece in update.settled)
    return texts


@pytest.fixture(scope="module")
def played(cache_dir):
    model, sessions = as_on_a_gpu(cache_dir)
    return model, sessions, play(model, STORY, STEPS)


def test_half_precision_fixed_shapes_and_replayed_buffers_give_the_float_models_text(played, cache_dir):
    plain = Whisper("tiny", fetch("openai/whisper-tiny"), Runtime("cpu", 2, cache_dir), "float32", kernels="onnx")
    plain.reserve(3)
    for text, wanted in zip(played[2], play(plain, STORY, STEPS), strict=True):
        assert len(text.split()) > 40
        assert errors(text, wanted) <= 2


def inside(shape, bounds):
    return all(low <= size <= high for low, size, high in zip(bounds.least, shape, bounds.most, strict=True))


def test_every_shape_lies_inside_the_profile_and_has_been_warmed(played):
    model, sessions, _ = played
    network, profile = model.backend, model.backend.profile()
    assert profile.keys() == sessions["encoder"].inputs.keys()
    assert all(inside(bounds.usual, bounds) for bounds in profile.values())
    assert all(inside(run[name].shape, profile[name]) for run in sessions["encoder"].runs for name in profile)
    shapes = network.shapes
    assert {run["positions"].shape for run in sessions["encoder"].runs} <= {*shapes.encoder.needed_for(3)}
    assert {run["tokens"].shape for run in sessions["decoder"].runs} <= {*shapes.decoder.needed_for(3)}
    # The extremes: the engine's largest batch, of windows that are full and encoded afresh.
    cells = np.arange(network.pages.per_slot["encoder"] * PAGE_CELLS)
    requests = [(slot, Encode(None, cells, cells, None, None)) for slot in range(MAX_BATCH)]
    batches = list(groups(requests, shapes.encoder))
    assert sorted(slot for batch in batches for slot, _ in batch) == list(range(MAX_BATCH))
    assert all(inside(shapes.encoder.fit(len(batch), len(cells)), profile["positions"]) for batch in batches)


@pytest.mark.parametrize("boxed", [False, True])
@pytest.mark.parametrize("work_gib", [0, 1, 40])
def test_no_tensor_of_the_largest_model_outgrows_32_bits(boxed, work_gib):
    large = SimpleNamespace(width=1_280, encoder=Stack(32, 20, 64, 1_500), decoder=Stack(32, 20, 64, 448))
    cells = 1_504
    shapes, pages = (
        Shapes.fixed(large, 51_866, cells, 2, work_gib << 30, boxed=boxed),
        Pages(large, cells, np.float16, "cuda"),
    )
    assert (shapes.encoder.most(1) == 1) == (work_gib == 0 or (boxed and work_gib == 1))
    for batch, rows in shapes.encoder.needed_for(MAX_BATCH):
        cross_rows, scores = batch * rows * 32 * 2 * 1_280, batch * 20 * rows * (cells + rows)
        assert max(cross_rows, scores) < 2**31
    assert all(math.prod(shape) < 2**31 for shape in pages.shapes("cross", pages.most_gpu_slots).values())
    with pytest.raises(SettingsError, match="lower max_streams"):
        pages.reserve(pages.most_gpu_slots + 1)


@pytest.mark.parametrize("kind", ["zipformer2", "nemo", "nemo_multilingual"])
def test_a_transducers_shapes_lie_inside_its_profile_and_its_state_stays_put(kind, cache_dir):
    runtime = Runtime("cpu", 1, cache_dir, fixed_shapes=True, session_type=Spy)
    model = Transducer(kind, FIXTURES / kind, runtime, "auto")
    model.reserve(70)
    play(model, speech("sentence"), [RATE] * 69 + [5_000])
    profile, encoder = model.graphs.profile(), runtime.sessions["encoder"]
    assert profile.keys() == encoder.inputs.keys()
    assert all(inside(run[name].shape, profile[name]) for run in encoder.runs for name in profile)
    assert {len(next(iter(run.values()))) for run in encoder.runs} == {1, 4, 16, 64}
    assert all(isinstance(run[name], DeviceTensor) for run in encoder.runs for name in model.layout.encoder_states)
    assert {name for name, session in runtime.sessions.items() if any(session.down)} == {"choice"}


def test_only_the_probabilities_that_are_asked_for_are_fetched(cache_dir):
    model, sessions = as_on_a_gpu(cache_dir)
    view = View(np.arange(1), np.zeros((1, PAGE_CELLS), np.float32))
    model.backend.decode([(0, Decode([0, 0], 0, 2, view))])
    assert sessions["picker"].down == []
    model.backend.decode([(0, Decode([0, 0], 0, 2, view)), (1, Decode([0, 0], 0, 2, view, asked=np.arange(3)))])
    assert sessions["picker"].down == [2 * 3 * np.float32().nbytes]


def test_the_bytes_that_cross_do_not_grow_with_the_state(played):
    _, sessions, _ = played
    assert not any(sessions["encoder"].down + sessions["store"].down)
    decoder = sessions["decoder"]
    # A token, its peak and about a hundred probabilities for each row, early or late; logits would be 200 kB a row.
    assert len({size / len(run["wanted"]) for size, run in zip(decoder.down, decoder.runs, strict=True)}) == 1
    assert decoder.down[0] / len(decoder.runs[0]["wanted"]) < 500
    # What goes up is token ids and a page table, where the state that they name is megabytes.
    assert all(
        size < 6_000 * len(run["tokens"]) + 32 * run["tokens"].size
        for size, run in zip(decoder.up, decoder.runs, strict=True)
    )
    pools = [
        tensor for each in sessions.values() for run in each.runs for name, tensor in run.items() if "pool" in name
    ]
    assert pools and all(isinstance(pool, DeviceTensor) for pool in pools)


@pytest.mark.parametrize("size", ["tiny", "base"])
def test_activations_on_speech_stay_inside_half_precision(size, cache_dir):
    for largest in largest_activations(size, cache_dir).values():
        assert 50 < largest < np.finfo(np.float16).max / 2  # Hidden cells have a bias of -30,000.


def test_graph_features_equal_fftws(cache_dir):
    graph = LogMel(80, GraphFeatures(80, Runtime("cpu", 1, cache_dir)))
    found = np.concatenate([graph.push(chunk) for chunk in cut(speech("sample"), 777)])
    wanted = LogMel(80).push(speech("sample"))
    floor = wanted.max() - 8
    assert np.abs(np.maximum(found, floor) - np.maximum(wanted, floor)).max() < 1e-3


def test_placement_is_checked_node_by_node():
    assert misplaced({CUDA: Counter(["MatMul"]), CPU: Counter(["Gather", "Concat"])}, CUDA) == []
    assert misplaced({CUDA: Counter(["Add"]), CPU: Counter(["DynamicQuantizeMatMul"])}, CUDA) == [
        "DynamicQuantizeMatMul"
    ]


def test_the_engine_cache_is_keyed_by_the_weights(tmp_path):
    (tmp_path / "encoder.onnx").write_bytes(b"graph")
    keys = set()
    for weights in (b"one", b"two", b"one"):
        (tmp_path / "encoder.data").write_bytes(weights)
        keys.add(engine_key(tmp_path / "encoder.onnx"))
    assert len(keys) == 2


def test_an_engine_whose_build_was_cut_short_is_never_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(nvidia, "first_gpu", lambda: nvidia.Gpu("card", 0))
    monkeypatch.setattr("streamd.runtime.providers.work_queue", lambda _: work_queue("cpu"))
    found = []

    class Builder:
        """Like TensorRT's provider, it loads any engine that it finds, and otherwise writes one in place."""

        providers, placement = (TENSORRT,), Counter()

        def __init__(self, graph, threads, providers):
            engine = Path(providers[0][1]["trt_engine_cache_path"], "encoder.engine")
            found.append(engine.read_text() if engine.exists() else None)
            if len(found) == 1:
                engine.write_text("half")
                raise KeyboardInterrupt
            if not engine.exists():
                engine.write_text("whole")

    runtime = Runtime("tensorrt", 1, tmp_path, session_type=Builder)
    with pytest.raises(KeyboardInterrupt):
        runtime.encoder(FIXTURES / "nemo" / "encoder.onnx", {})
    for _ in range(2):
        runtime.encoder(FIXTURES / "nemo" / "encoder.onnx", {})
    assert found == [None, None, "whole", "whole"]


@without_gpu
@pytest.mark.parametrize(("provider", "library"), [("tensorrt", "nvinfer"), ("cuda", "cudnn")])
def test_a_named_provider_that_cannot_be_had_is_one_line(provider, library):
    done = streamd("transcribe", ITEMS["yes"].audio, "--provider", provider)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert library in line and f'pip install ".[{provider}]"' in line


PARSE = """
import sys
from pathlib import Path
from streamd.models.sherpa.model import Transducer
from streamd.runtime import nvidia, providers, session

nvidia.load_libraries("tensorrt")
model = Transducer("", Path(sys.argv[1]), providers.Runtime("cpu", 1, Path()), "auto")
options = providers.tensorrt_options(model.graphs.profile(), Path("engines"), half=True)
for change in ({"user_compute_stream": "4096"}, {"trt_fp16_enable": "1"}, {"trt_fp_16": "True"}):
    try:
        session.Session(model.files.encoder, 1, [(session.TENSORRT, options | change)])
    except Exception as error:
        print(" ".join(str(error.__cause__).split()))
"""


@without_gpu
def test_the_real_tensorrt_provider_parses_our_options(tmp_path):
    """Stub libraries, laid out as pip installs the real ones, let the provider load with no search path."""
    for thing in ("gcc", "nm", str(provider := LIBRARIES / "libonnxruntime_providers_tensorrt.so")):
        need(thing)
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", provider], text=True)
    symbols = defaultdict(list)
    for symbol, library in re.findall(
        r"U (cu\w+|createInfer\w+|createNvOnnx\w+|getInferLibVersion)(?:@(\S+))?", listing
    ):
        symbols[library or "libnvinfer.so.10"].append(symbol)
    registry = "static long none() { return 0; } static void *methods[64], *object = methods;"
    registry += "void *getPluginRegistry() { for (int i = 0; i < 64; i++) methods[i] = none; return &object; }"
    for name, _ in [nvidia._DRIVER, *nvidia._CUDA, *nvidia._TENSORRT]:
        folder = tmp_path / ("tensorrt_libs" if name.startswith("libnv") else "nvidia/cu13/lib")
        folder.mkdir(parents=True, exist_ok=True)
        source = "".join(f"long {each}() {{ return 0; }}" for each in symbols[name]) + (
            registry if "nvinfer" in name else ""
        )
        link = f"-Wl,-soname,{name},--default-symver"
        subprocess.run(
            ["gcc", "-shared", "-fPIC", link, "-xc", "-", "-o", folder / name], input=source.encode(), check=True
        )
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)]), "LD_LIBRARY_PATH": ""}
    output = subprocess.check_output(
        [sys.executable, "-c", PARSE, FIXTURES / "nemo"], cwd=tmp_path, env=variables, text=True
    )
    ours, bad_value, bad_name = output.splitlines()
    assert "CUDA Provider not available" in ours
    assert "trt_fp16_enable" in bad_value
    assert "trt_fp_16" in bad_name
