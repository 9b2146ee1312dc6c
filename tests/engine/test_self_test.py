import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import FIXTURES

from streamd.engine.loading import load
from streamd.engine.self_test import Proof, self_test
from streamd.errors import ProviderError
from streamd.models.hub import fetch
from streamd.models.sherpa.model import Transducer
from streamd.models.whisper.fused.backend import FusedBackend
from streamd.models.whisper.model import Whisper
from streamd.models.whisper.onnx.backend import OnnxBackend
from streamd.runtime.providers import Runtime


def test_a_model_that_writes_the_known_text_needs_no_second_copy(cache_dir):
    model = Whisper("tiny", fetch("tiny"), Runtime("cpu", 2, cache_dir), "float32", kernels="onnx")
    model.reserve(2)
    self_test(model, "cuda", 2, on_cpu=lambda: pytest.fail("the model was loaded again"))


def test_a_model_of_unknown_language_must_agree_with_the_cpu_in_every_stream(cache_dir, caplog):
    def transducer(slots):
        model = Transducer("random", FIXTURES / "zipformer2", Runtime("cpu", 1, cache_dir, slots > 1), "auto")
        model.reserve(slots)
        return model

    model, reference = transducer(3), transducer(1)
    self_test(model, "cuda", 3, lambda: reference)
    assert "writes nothing" not in caplog.text

    encode = model.graphs.encode

    def deaf_in_the_last_stream(slots, fresh, windows, prompts):
        windows[-1] = 0
        return encode(slots, fresh, windows, prompts)

    model.graphs.encode = deaf_in_the_last_stream
    with pytest.raises(ProviderError, match="cuda failed its self-test"):
        self_test(model, "cuda", 3, lambda: reference)


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    """A fine-tune that hears well but spells nothing as English does, and that passes for OpenAI's own."""
    folder = shutil.copytree(fetch("tiny"), tmp_path_factory.mktemp("foreign"), dirs_exist_ok=True)
    weights = load_file(folder / "model.safetensors")
    text = weights["model.decoder.embed_tokens.weight"][:50_257]
    text[:] = np.roll(text, 1_000, axis=0)
    save_file(weights, folder / "model.safetensors")
    return str(folder)


@pytest.fixture(scope="module")
def load_with(settings, foreign, tmp_path_factory):
    """The fine-tune has a cache of its own, as its files are of no use to a later run."""
    load(settings.model_copy(update={"model": "tiny"}))
    cache = tmp_path_factory.mktemp("cache")
    for folder in settings.cache_dir.glob("kernels-*/"):
        shutil.copytree(folder, cache / folder.name)

    def loaded(model="tiny", **changes):
        folder = cache if model == foreign else settings.cache_dir
        return load(settings.model_copy(update={"model": model, "cache_dir": folder, **changes}))

    return loaded


def deafen(monkeypatch, backend, fault):
    encode, decode = backend.encode, backend.decode

    def faulty(self, batch, threads=1):
        if fault != "nothing":
            frames = [each.frames[..., ::-1] if fault == "nonsense" else each.frames * np.nan for _, each in batch]
            batch = [(slot, replace(each, frames=own.copy())) for (slot, each), own in zip(batch, frames, strict=True)]
            encode(self, batch, threads)

    def misspelt(self, batch, threads=1):
        return [[each._replace(token=1_000) for each in own] for own in decode(self, batch, threads)]

    monkeypatch.setattr(backend, *(("decode", misspelt) if fault == "tokens" else ("encode", faulty)))


def test_healthy_models_pass_on_the_cpu_whatever_their_language(load_with, foreign, caplog):
    assert load_with(language="de", prompt="Guten Tag.").proof is Proof.TEXT
    for kernels in ("auto", "onnx"):
        assert load_with(model=foreign, kernels=kernels).proof is Proof.CHECKPOINT
    for model in ("scripted", str(FIXTURES / "zipformer2"), str(FIXTURES / "nemo_multilingual")):
        assert load_with(model=model).proof is Proof.NONE
    assert "failed" not in caplog.text


@pytest.mark.parametrize("fault", ["nothing", "nonsense", "not a number", "tokens"])
@pytest.mark.parametrize("knows_english", [True, False])
@pytest.mark.parametrize("kernels", ["auto", "onnx"])
def test_a_cpu_back_end_that_miscomputes_is_refused(load_with, foreign, monkeypatch, kernels, knows_english, fault):
    for backend in (FusedBackend, OnnxBackend):
        deafen(monkeypatch, backend, fault)
    with pytest.raises(ProviderError, match="cpu failed its self-test"):
        load_with(model="tiny" if knows_english else foreign, kernels=kernels, precision="int8")


def test_kernels_that_miscompute_give_way_to_the_float_graphs(load_with, monkeypatch, caplog):
    if load_with().model.backend.name != "fused":
        pytest.skip("the kernels do not serve this processor")
    deafen(monkeypatch, FusedBackend, "nonsense")
    loaded = load_with()
    assert (loaded.model.backend.name, loaded.model.precision, loaded.proof) == ("onnx", "float32", Proof.TEXT)
    assert "cpu failed its self-test" in caplog.text
