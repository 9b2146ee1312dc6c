import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import FIXTURES, RATE, said, silence, speech, words

from streamd.audio.mel import LogMel
from streamd.errors import ModelError
from streamd.models.contract import Chunk, Guidance
from streamd.models.hub import fetch
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.model import Whisper
from streamd.models.whisper.requests import MAX_ASKED, PAGE_CELLS, STEM_FRAMES, Decode, Encode, View
from streamd.models.whisper.tuning import Tuning
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.models.whisper.window import PaddedWindow
from streamd.runtime.providers import Runtime

REFERENCE = np.load(FIXTURES / "whisper_reference.npz")


def whisper(name, cache, precision="int8", **tuning):
    model = Whisper(
        str(name), fetch(str(name)), Runtime("cpu", 2, cache), precision, kernels="onnx", tuning=Tuning(**tuning)
    )
    model.reserve(1)
    return model


@pytest.fixture(scope="module")
def base(cache_dir):
    model = whisper("base", cache_dir)
    model.reserve(3)
    return model


def chunk(samples, closes=True):
    return Chunk(samples, np.ones_like(samples), 0, closes)


def text_of(model, name="sentence"):
    (update,) = model.step([(model.open(0, Guidance("en")), chunk(speech(name)))])
    return "".join(piece.text for piece in update.settled)


@pytest.mark.parametrize("size", ["tiny", "base"])
def test_float_graphs_give_the_tokens_of_transformers(size, cache_dir):
    model = whisper(f"openai/whisper-{size}", cache_dir, "float32", fold_run=0)
    for seconds in (3, 30):
        samples = np.concatenate([speech("sample")[: seconds * RATE], silence(0.1)])
        window = PaddedWindow(LogMel(80), 1500, model.tuning)
        window.append(samples, np.ones_like(samples))
        model.backend.encode([(0, window.encode(deep=True))])
        tokens, cached = model.vocabulary.opening("en"), 0
        while len(tokens) < 100:
            [[prediction]] = model.backend.decode([(0, Decode(tokens[cached:], cached, 1, window.view()))])
            if prediction.end_probability > prediction.probability:
                break
            tokens, cached = [*tokens, prediction.token], len(tokens)
        assert tokens[4:] == REFERENCE[f"tokens_{size}_{seconds}"].tolist()


def test_a_batch_gives_what_each_stream_gives_alone(base):
    model, names = base, ["story", "sample", "phone"]
    steps = [
        [chunk(part, index == 7) for index, part in enumerate(np.split(speech(name)[: 8 * 7680], 8))] for name in names
    ]

    def run(groups):
        states, results = [model.open(slot, Guidance()) for slot in range(3)], [[], [], []]
        for group in groups:
            for (slot, _), update in zip(
                group, model.step([(states[slot], steps[slot][at]) for slot, at in group]), strict=True
            ):
                results[slot] += update.settled
        return results

    alone = run([[(slot, at)] for slot in range(3) for at in range(8)])
    # The streams are of different ages in each batch.
    together = run([[(slot, at - slot) for slot in range(3) if 0 <= at - slot < 8] for at in range(10)])
    assert min(map(len, alone)) > 3
    assert together == alone


def heard(model, slot, samples):
    (update,) = model.step([(model.open(slot, Guidance("en")), chunk(samples))])
    return words("".join(piece.text for piece in update.settled))


@pytest.fixture(scope="module", params=[False, True], ids=["free shapes", "fixed shapes"])
def tiny(request, cache_dir):
    runtime = Runtime("cpu", 2, cache_dir, fixed_shapes=request.param)
    model = Whisper("tiny", fetch("tiny"), runtime, "float32", kernels="onnx")
    model.reserve(3)
    return model


def test_nan_spoils_neither_its_batch_nor_the_next_stream_in_its_slot(tiny):
    def requests(rows, value):
        cells, no_past = np.arange(rows), View(np.zeros(0, np.int64), np.zeros((0, PAGE_CELLS), np.float32))
        frames = np.full((rows, STEM_FRAMES, 80), value, np.float32)
        view = View(np.arange(rows // PAGE_CELLS), np.zeros((rows // PAGE_CELLS, PAGE_CELLS), np.float32))
        return Encode(frames, cells, cells, np.zeros(rows, np.float32), no_past), view

    backend, start = tiny.backend, [tiny.vocabulary.start]
    (sound, sound_view), (spoilt, spoilt_view) = requests(32, 0.5), requests(480, np.nan)
    backend.encode([(0, sound)])
    [[alone]] = backend.decode([(0, Decode(start, 0, 1, sound_view, keep=False))])
    backend.encode([(1, spoilt)])
    for _ in range(2):
        batch = [(0, Decode(start, 0, 1, sound_view, keep=False)), (1, Decode(start, 0, 1, spoilt_view, keep=False))]
        [[beside], [broken]] = backend.decode(batch)
        assert (beside.token, beside.probability) == (alone.token, pytest.approx(alone.probability, rel=1e-3))
        assert 0 <= broken.probability <= 1
    assert heard(tiny, 1, speech("sentence")) == words(said("sentence"))


def test_each_slot_keeps_its_own_state(tiny):
    """The streams take turns, so each finds its state as it was only if no other has written over it."""
    names = ["sentence", "sample", "phone"]
    parts = [np.array_split(speech(name)[: 3 * RATE], 2) for name in names]

    def texts(order):
        states, found = [tiny.open(slot, Guidance("en")) for slot in range(3)], ["", "", ""]
        for slot, at in order:
            (update,) = tiny.step([(states[slot], chunk(parts[slot][at], closes=at == 1))])
            found[slot] += "".join(piece.text for piece in update.settled)
        return found

    one_by_one = texts([(slot, at) for slot in range(3) for at in range(2)])
    assert len({*one_by_one} - {""}) == 3
    assert texts([(slot, at) for at in range(2) for slot in range(3)]) == one_by_one


def test_asked_probabilities_belong_to_their_own_rows(tiny):
    window, samples = PaddedWindow(LogMel(80), 1500, tiny.tuning), speech("sentence")
    window.append(samples, np.ones_like(samples))
    request, tokens = window.encode(deep=True), tiny.vocabulary.opening("en")
    tiny.backend.encode([(slot, request) for slot in range(3)])
    [plain] = tiny.backend.decode([(0, Decode(tokens, 0, 2, window.view()))])
    asked = [[row.token for row in plain], [], [tiny.vocabulary.end, *range(MAX_ASKED - 1)]]
    batch = [(slot, Decode(tokens, 0, 2, window.view(), asked=np.array(asked[slot], np.int64))) for slot in range(3)]
    best, nothing, many = tiny.backend.decode(batch)
    assert [row.asked_probabilities[at] for at, row in enumerate(best)] == pytest.approx(
        [row.probability for row in plain], 1e-3
    )
    assert [len(row.asked_probabilities) for row in (*nothing, *many)] == [0, 0, MAX_ASKED, MAX_ASKED]
    assert [row.asked_probabilities[0] for row in many] == [row.end_probability for row in many]


def test_a_streams_pools_leave_room_under_60_mb(base):
    assert base.backend.slot_bytes < 50e6


def test_a_prompt_is_text_even_when_it_looks_like_a_special_token(base):
    vocabulary = base.vocabulary
    assert vocabulary.encode(str(REFERENCE["prompt"])) == REFERENCE["prompt_tokens"].tolist()
    assert b"".join(vocabulary.pieces[token] for token in vocabulary.encode("<|endoftext|>")) == b" <|endoftext|>"


@pytest.fixture
def copied(tmp_path):
    """whisper-tiny in a folder of its own, with its weights to change."""
    folder = shutil.copytree(
        fetch("openai/whisper-tiny"), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors")
    )
    return folder, load_file(fetch("openai/whisper-tiny") / "model.safetensors")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_sharded_bfloat16_weights_with_an_old_tokenizer(copied, tmp_path):
    folder, weights = copied
    homes = {name: f"model-0000{index % 2 + 1}-of-00002.safetensors" for index, name in enumerate(weights)}
    for shard in set(homes.values()):
        save_file(
            {name: weights[name].astype(ml_dtypes.bfloat16) for name in homes if homes[name] == shard}, folder / shard
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    merges = json.loads((folder / "tokenizer.json").read_text())["model"]["merges"]
    (folder / "merges.txt").write_text("#version: 0.2\n" + "\n".join(merges))
    for name in ("tokenizer.json", "generation_config.json"):
        (folder / name).unlink()
    model = whisper(folder, tmp_path)
    assert words(text_of(model)) == words(said("sentence"))
    assert model.vocabulary.encode(str(REFERENCE["prompt"])) == REFERENCE["prompt_tokens"].tolist()


def test_128_mel_bins_and_a_shallower_decoder(copied, tmp_path):
    folder, weights = copied
    # Each of the 80 bins is read off the 128 by interpolation, so the model still hears.
    places = (np.arange(80) + 1) * 129 / 81 - 1
    blend = np.maximum(0, 1 - np.abs(places[:, None] - np.arange(128)) / 1.3)
    blend /= blend.sum(axis=1, keepdims=True)
    conv = np.einsum("omk,mn->onk", weights["model.encoder.conv1.weight"], blend).astype(np.float32, order="C")
    # A fifth encoder layer that adds nothing.
    extra = {
        name.replace("layers.3", "layers.4"): np.zeros_like(value)
        for name, value in weights.items()
        if "encoder.layers.3" in name
    }
    save_file(weights | extra | {"model.encoder.conv1.weight": conv}, folder / "model.safetensors")
    edit(folder / "config.json", num_mel_bins=128, encoder_layers=5)
    assert words(text_of(whisper(folder, tmp_path))) == words(said("sentence"))


def test_an_english_only_checkpoint_has_no_language_or_task_token(copied):
    folder, _ = copied
    (folder / "model.safetensors").symlink_to(fetch("openai/whisper-tiny") / "model.safetensors")
    edit(folder / "generation_config.json", is_multilingual=False)
    vocabulary = Vocabulary(Checkpoint(folder))
    assert list(vocabulary.languages) == ["en"]
    assert vocabulary.opening("en") == [vocabulary.start, vocabulary.no_timestamps]


def test_a_broken_checkpoint_is_named(copied):
    folder, _ = copied
    with pytest.raises(ModelError, match=r"no model\.safetensors"):
        Checkpoint(folder)
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(ModelError, match="fetch it again"):
        Checkpoint(folder)
