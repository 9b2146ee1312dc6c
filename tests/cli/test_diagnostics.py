"""bench, inspect and doctor."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.image import imread
from support import FIXTURES, ITEMS, RATE, speech, streamd

from streamd.engine.loading import load
from streamd.kernels.library import Library
from streamd.measure import bench
from streamd.measure.manifest import Item
from streamd.measure.verification import TOLERANCE, verify
from streamd.runtime.checked import CheckedSession
from streamd.runtime.session import Session


def test_bench_shows_the_stages_the_floor_and_the_peak():
    done = streamd("bench", "--model", "tiny", "--seconds", "1", "--streams", "1,2", "--format", "json")
    figures = json.loads(done.stdout)
    for stages in figures["stages"].values():
        assert [*stages] == ["vad", "encoder", "decoder", "host", "total"]
        assert min(stages.values()) > 0
        assert stages["encoder"] + stages["decoder"] > figures["floor"] > 0
    assert [*figures["features"]] == ["fftw", "onnx", "runtime_stft"]
    assert figures["kernels"]["peak"] > figures["kernels"]["products"]["1"] > 0


def test_bench_of_the_scripted_model_times_the_engine_alone():
    done = streamd("bench", "--model", "scripted", "--streams", "2,3")
    assert [line.split()[0] for line in done.stdout.splitlines()[2:]] == ["streams", "2", "3"]


@pytest.mark.parametrize("kernels", ["fused", "onnx"])
def test_bench_charges_a_delay_to_the_stage_that_has_it(settings, kernels, monkeypatch):
    """The clock moves only when the encoder runs, by a second each time."""
    settings = settings.model_copy(update={"model": "tiny", "max_streams": 2, "kernels": kernels})
    loaded, calls = load(settings, bench.TimedSession), []
    owner, method = (Library, "call") if kernels == "fused" else (Session, "run")
    original = getattr(owner, method)

    def counted(self, first, *rest, **options):
        if first == "encode" or "row_bias" in first:
            calls.append(first)
        return original(self, first, *rest, **options)

    monkeypatch.setattr(owner, method, counted)
    monkeypatch.setattr(bench, "time", SimpleNamespace(perf_counter=lambda: float(len(calls))))
    stages, _ = bench.stage_times(replace(loaded, step_cores=1), speech("sentence")[: 2 * RATE], "en", 2, 8_192)
    assert calls
    assert stages.pop("encoder") == stages.pop("total") == pytest.approx(len(calls) / 2 / (4 * 8_192 / RATE))
    assert set(stages.values()) == {0}


def test_inspect_draws_and_rebuilds_what_was_heard(tmp_path):
    done = streamd("inspect", ITEMS["sentence"].audio, "--output-dir", tmp_path)
    assert "streaming differs from one-shot by 0 at most" in done.stdout
    rebuilt = Item(audio=tmp_path / "sentence.heard.wav", text="").samples()
    assert np.abs(rebuilt - speech("sentence").clip(-1, 1)).max() < 1e-4
    picture = imread(tmp_path / "sentence.heard.png")[..., :3]
    assert (np.abs(picture * 255 - (0x17, 0xA3, 0x4A)).max(axis=2) < 2).sum() > 1_000  # the bar under speech


def test_doctor_shows_placement_and_verifies():
    done = streamd("doctor", "--verify", "--provider", "cpu", "--model", "tiny", "--kernels", "onnx")
    assert done.returncode == 0, done.stdout
    for part in ("nodes on CPUExecutionProvider", "encoder: cross_rows differs", "words differ"):
        assert part in done.stdout
    assert "ONNX Runtime, not the fused kernels: kernels is set to onnx" in done.stdout


def test_doctor_names_the_kernels_and_verifies_them():
    done = streamd("doctor", "--verify", "--provider", "cpu", "--model", "tiny", "--kernels", "fused")
    assert done.returncode == 0, done.stdout
    for part in ("fused, with ", "fused kernels: token differs", "words differ"):
        assert part in done.stdout


def test_doctor_says_when_numba_does_not_load_and_what_the_machine_carries(tmp_path):
    (tmp_path / "llvmlite.py").write_text("raise ImportError('built for another Python')")
    done = streamd("doctor", "--provider", "cpu", "--model", "tiny", variables={"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 0, done.stdout
    assert "ONNX Runtime, not the fused kernels: Numba's llvmlite does not load (built for another" in done.stdout
    assert "one speaker" in done.stdout


def test_verification_finds_kernels_that_are_wrong(settings):
    settings = settings.model_copy(update={"model": "tiny", "max_streams": 1, "kernels": "fused"})
    loaded = load(settings)
    encode = loaded.model.backend.encode

    def misplace(batch, threads):
        encode([(slot, replace(request, frames=request.frames[::-1])) for slot, request in batch], threads)

    loaded.model.backend.encode = misplace
    assert verify(loaded, settings, speech("sentence")).tensors["fused kernels: probability"] > TOLERANCE


def test_doctor_names_clashing_packages_even_when_the_runtime_is_gutted(tmp_path):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.32.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.32.0.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 1.32.0\n")
    (tmp_path / "onnxruntime.py").touch()
    done = streamd("doctor", variables={"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 1
    assert "overwrite each other; run: pip uninstall" in done.stdout
    assert "Traceback" not in done.stderr


def test_verification_finds_the_graph_that_is_wrong(settings):
    class Faulty(Session):
        def run(self, inputs, **options):
            return super().run(
                {**inputs, "frames": inputs["frames"] / 2} if "row_bias" in inputs else inputs, **options
            )

    class Checked(CheckedSession, Faulty):
        pass

    settings = settings.model_copy(update={"model": "tiny", "max_streams": 1, "kernels": "onnx"})
    tensors = verify(load(settings, Checked), settings, speech("sentence")).tensors
    assert {name.split(":")[0] for name, size in tensors.items() if size > TOLERANCE} == {"encoder"}


def test_doctor_reports_the_self_test_and_what_it_rebuilt(tmp_path):
    def doctor():
        arguments = "doctor", "--model", FIXTURES / "zipformer2", "--provider", "cpu"
        done = streamd(*arguments, variables={"STREAMD_CACHE_DIR": str(tmp_path)})
        assert done.returncode == 0
        return " ".join(done.stdout.split())

    healthy = doctor()
    assert "note self-test it does not write the English sentence" in healthy
    assert "note repair" not in healthy
    (graph,) = tmp_path.glob("silero-*/*.onnx")
    graph.write_bytes(bytes(graph.stat().st_size))
    assert f"note repair rebuilding {graph.parent}, because {graph.name} does not match" in doctor()
