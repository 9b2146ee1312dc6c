"""ONNX Runtime's real CUDA provider on stand-ins for NVIDIA's libraries, and TensorRT-RTX with no card."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import random_parakeet
from safetensors import safe_open
from safetensors.numpy import save_file
from support import FIXTURES, ITEMS, ROOT, need, said, streamd, words

from scripts.gpu import stand_ins
from streamd.models.hub import fetch

TRANSDUCERS = [FIXTURES / kind for kind in ("zipformer2", "nemo", "nemo_multilingual")]
LARGE_LAYERS = 32
PARAKEET_LAYERS = 24

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-ins are Linux libraries")


@pytest.fixture(scope="module", autouse=True)
def tools():
    for thing in ("gcc", "nm", "readelf", str(stand_ins.PROVIDER)):
        need(thing)


@pytest.fixture(scope="module")
def on_a_card(tmp_path_factory):
    """The variables with which a process finds a card whose kernels compute nothing."""
    return {"PYTHONPATH": os.pathsep.join([str(stand_ins.build(tmp_path_factory.mktemp("stand-ins"))), str(ROOT)])}


def script(name, *arguments, **variables):
    command = [sys.executable, ROOT / "scripts" / "gpu" / name, *map(str, arguments)]
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    assert done.returncode == 0, done.stderr
    assert "ScatterND" not in done.stderr
    return done.stdout.splitlines()


def assert_all_start(models, *options, **variables):
    reports = [json.loads(line) for line in script("gpu_costs.py", "start", *models, *options, **variables)]
    assert len(reports) == len(models)
    for report in reports:
        assert report["captures"] > 0 == report["faults"], report
        assert report["when_ready"]["allocations"] == report["when_ready"]["captures"] == 0, report
        assert report["when_ready"]["kernels"] > report["when_ready"]["launches"] > 0, report
    return reports


def test_base_starts_on_a_4_gib_card_and_then_takes_nothing_more():
    assert_all_start(["base"], "--gib", 4)


def test_auto_leaves_room_for_parakeet_on_a_6_gib_card():
    (line,) = script("gpu_costs.py", "auto", "--gib", 6, "--no-start")
    report = json.loads(line)
    assert report["better"][0] == "parakeet" and report["fallback_slots"] >= 16, report


def test_several_models_share_a_card():
    assert_all_start(["tiny", *TRANSDUCERS[:2]], "--gib", 4, "--streams", 16)


def test_a_checkpoint_as_deep_as_the_largest_is_captured(tmp_path):
    """It is one head wide, and its weights are random."""
    tiny, random = fetch("tiny"), np.random.default_rng(0)
    folder = shutil.copytree(tiny, tmp_path / "deep", ignore=shutil.ignore_patterns("*.safetensors"))
    weights = {}
    with safe_open(tiny / "model.safetensors", "numpy") as file:
        for name in file.keys():  # noqa: SIM118
            shape = [{384: 64, 1_536: 256}.get(size, size) for size in file.get_slice(name).get_shape()]
            for layer in range(LARGE_LAYERS if ".layers.0." in name else 1):
                deeper = re.sub(r"layers\.\d+", f"layers.{layer}", name)
                weights[deeper] = random.normal(0, 0.02, shape).astype(np.float16)
    save_file(weights, folder / "model.safetensors")
    sizes = {"layers": LARGE_LAYERS, "attention_heads": 1}
    changes = {
        "config.json": {"d_model": 64}
        | {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
        "generation_config.json": {"alignment_heads": [[layer, 0] for layer in range(LARGE_LAYERS)]},
    }
    for name, change in changes.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | change))
    assert_all_start([folder], "--streams", 1, STREAMD_CACHE_DIR=str(tmp_path))


def test_a_parakeet_of_the_published_depth_is_captured_and_then_takes_nothing_more(tmp_path):
    folder = random_parakeet.write(tmp_path / "deep", layers=PARAKEET_LAYERS, width=64, heads=1, biased=False)
    (report,) = assert_all_start([folder], "--streams", 4, STREAMD_CACHE_DIR=str(tmp_path))
    # An encoder that fell back to running uncaptured would launch each of its kernels.
    assert report["when_ready"]["kernels"] > 10 * report["when_ready"]["launches"], report


def test_parakeets_slots_take_no_more_of_a_card_than_their_size(tmp_path):
    """They get half of the 2.75 GiB, and rounded up to a power of two they would leave too little for the rest."""
    folder = random_parakeet.write(tmp_path / "wide", layers=4, width=1_024, heads=8, hidden=64)
    (report,) = assert_all_start([folder], "--gib", 3.75, STREAMD_CACHE_DIR=str(tmp_path))
    assert report["slots"] > 100 and report["used_gib"] < 2, report


def test_a_step_is_a_few_launches_of_many_kernels():
    (line,) = script("gpu_costs.py", "steps", "--model", "tiny", "--streams", "1")
    costs = json.loads(line)
    assert costs["launches"] < 20 and costs["kernels"] > 300
    assert costs["bytes_down"] < 30_000 and costs["bytes_up"] < 80_000 and costs["synchronisations"] < 6


def test_a_step_of_128_parakeet_streams_waits_seldom_and_sends_little(tmp_path):
    folder = random_parakeet.write(tmp_path / "steady", layers=1, bins=128, steady=True)
    (line,) = script("gpu_costs.py", "steps", "--model", folder, "--streams", 128, STREAMD_CACHE_DIR=str(tmp_path))
    costs = json.loads(line)
    assert costs["most_synchronisations"] <= 10 and costs["most_bytes_up"] < 3e6 and costs["bytes_down"] < 2e5, costs


def test_the_check_with_random_weights_runs_to_its_end_and_calls_the_stand_ins_wrong(on_a_card):
    command = [sys.executable, ROOT / "scripts" / "gpu" / "check_gpu.py", "--random-weights", "--layers", "1"]
    variables = os.environ | on_a_card | {"STAND_IN_GIB": "1.75", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    assert done.returncode == 1 and "the results are WRONG" in done.stderr, done.stderr
    assert re.search(r"encoder +[\d.]+ +WRONG.*search +[\d.]+ +WRONG.*keep up with \d+ streams", done.stdout, re.DOTALL)


@pytest.mark.parametrize("model", ["tiny", TRANSDUCERS[0]], ids=["whisper", "transducer"])
def test_a_named_provider_that_computes_nothing_fails_its_self_test(model, on_a_card):
    done = streamd("transcribe", ITEMS["yes"].audio, "--model", model, "--provider", "cuda", variables=on_a_card)
    assert (done.returncode, done.stdout) == (1, "")
    assert "cuda failed its self-test" in done.stderr.splitlines()[-1]


def test_auto_says_so_and_transcribes_on_the_cpu(on_a_card):
    done = streamd("transcribe", ITEMS["sentence"].audio, "--model", "tiny", variables=on_a_card)
    assert words(done.stdout) == words(said("sentence"))
    assert "not using cuda: cuda failed its self-test" in done.stderr


def test_tensorrt_rtx_builds_every_encoder_with_our_profile(tmp_path):
    lines = script("build_engines.py", "tiny", *TRANSDUCERS, random_parakeet.write(tmp_path))
    assert ["built an engine" in line for line in lines] == [True] * 5
