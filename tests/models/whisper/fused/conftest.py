"""Small Whispers with random weights, and the kernels of every instruction set that can be run here."""

import json
import platform
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import need

from streamd.kernels import targets
from streamd.kernels.library import cpu_features, load_library, machine_code, usable_targets
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.fused.kernels.records import Pointer, Record, Table
from streamd.models.whisper.vocabulary import Vocabulary

SPECIAL = ["endoftext", "startoftranscript", "en", "de", "translate", "transcribe", "startofprev", "nospeech"]
AVX_VNNI_AS_AVX512 = targets.AVX512_VNNI._replace(name="AVX-VNNI's loops in AVX-512's encoding", tiles="avx-vnni-evex")


class EmulatedLibrary:
    """Runs each call on ARM under QEMU. All that the arguments point to is copied there, and copied back."""

    BASE = 0x2000_0000

    def __init__(self, cache_dir, folder):
        for program in ("qemu-aarch64", "aarch64-linux-gnu-gcc"):
            need(program)
        self.target, self._program = targets.ARM_DOT, folder / "emulated"
        code = machine_code(self.target, "aarch64-unknown-linux-gnu", cache_dir)
        source = Path(__file__).with_name("emulated.c")
        subprocess.run(["aarch64-linux-gnu-gcc", "-static", source, code, "-o", self._program], check=True)

    def call(self, name, *arguments):
        image, places = bytearray(64), {}

        def place(value):
            if not isinstance(value, Pointer | Record | Table):
                return int(value)
            if id(value) not in places:
                if isinstance(value, Pointer):
                    content = value.array.tobytes()
                else:
                    parts = value if isinstance(value, Table) else map(vars(value).get, value.__dataclass_fields__)
                    content = np.array([place(part) for part in parts], np.int64).tobytes()
                places[id(value)] = value, len(image)
                image.extend(content + bytes(-len(content) % 64))
            return self.BASE + places[id(value)][1]

        header = np.array([list(targets.ENTRIES).index(name), *map(place, arguments)], np.int64).tobytes()
        image[: len(header)] = header
        command = ["qemu-aarch64", "-cpu", "cortex-a76", self._program, str(self.BASE), str(len(image))]
        after = subprocess.run(command, input=image, capture_output=True, check=True).stdout
        for value, offset in places.values():
            if isinstance(value, Pointer) and value.array.flags.writeable:
                value.array.reshape(-1)[:] = np.frombuffer(after, value.dtype, value.array.size, offset)


@pytest.fixture(scope="session")
def best(cache_dir):
    if not usable_targets():
        pytest.skip("the kernels do not serve this processor")
    return load_library(usable_targets()[0], cache_dir)


@pytest.fixture(scope="session")
def plain(best, cache_dir):
    return load_library(targets.plain(best.target), cache_dir)


@pytest.fixture(scope="session", params=[*targets.FASTEST_FIRST, AVX_VNNI_AS_AVX512], ids=lambda target: target.tiles)
def library(request, cache_dir, tmp_path_factory):
    if cpu_features().issuperset(request.param.features):
        return load_library(request.param, cache_dir)
    if request.param == targets.ARM_DOT and platform.system() == "Linux":
        return EmulatedLibrary(cache_dir, tmp_path_factory.mktemp("arm"))
    pytest.skip(f"this processor lacks {request.param.name}")


def random_weights(random, width, hidden, bins, depth, tokens, extreme):
    def draw(*shape, spread):
        values = random.standard_normal(shape) * spread
        if extreme:
            values *= random.choice([0, 1, 1, 1, 30], (shape[0], *[1] * (len(shape) - 1)))
        return values.astype(np.float32)

    def linear(name, outputs, *inputs):
        weights[f"{name}.weight"] = draw(outputs, *inputs, spread=np.prod(inputs) ** -0.5)
        weights[f"{name}.bias"] = draw(outputs, spread=0.1)

    def norm(name):
        weights[f"{name}.weight"], weights[f"{name}.bias"] = 1 + draw(width, spread=0.2), draw(width, spread=0.1)

    weights = {"decoder.embed_tokens.weight": draw(tokens, width, spread=2 * width**-0.5)}
    linear("encoder.conv1", width, bins, 3)
    linear("encoder.conv2", width, width, 3)
    for side, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        weights[f"{side}.embed_positions.weight"] = draw(100, width, spread=0.5)
        norm(f"{side}.layer_norm")
        for layer in (f"{side}.layers.{index}" for index in range(depth)):
            for attention in attentions:
                norm(f"{layer}.{attention}_layer_norm")
                for kind in ("q", "k", "v", "out"):
                    linear(f"{layer}.{attention}.{kind}_proj", width, width)
            norm(f"{layer}.final_layer_norm")
            linear(f"{layer}.fc1", hidden, width)
            linear(f"{layer}.fc2", width, hidden)
    return weights


@pytest.fixture(scope="session")
def random_whisper(tmp_path_factory):
    """Gives the checkpoint and the vocabulary for a seed. An `extreme` one has dead outputs and huge ones."""

    @cache
    def make(seed, extreme=False, head_width=64):
        random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("whisper")
        width, hidden = (64 * random.integers(1, 4, 2)).tolist()
        bins, depth, text = int(random.choice([16, 80, 128])), int(random.integers(1, 3)), int(random.integers(70, 300))
        names = ["[", "(", ".", ",", *(f"t{index}" for index in range(text)), *(f"<|{each}|>" for each in SPECIAL)]
        names.append("<|notimestamps|>")
        config = {"model_type": "whisper", "num_mel_bins": bins, "d_model": width, "vocab_size": len(names)}
        config |= {"max_source_positions": 100, "max_target_positions": 100, "is_multilingual": True}
        config |= {"suppress_tokens": [5, 6], "alignment_heads": [[layer, 0] for layer in range(depth)]}
        for side in ("encoder", "decoder"):
            config |= {f"{side}_layers": depth, f"{side}_attention_heads": width // head_width}
        (folder / "config.json").write_text(json.dumps(config))
        ids = {name: token for token, name in enumerate(names)}
        (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": ids}, "added_tokens": []}))
        save_file(random_weights(random, width, hidden, bins, depth, len(names), extreme), folder / "model.safetensors")
        checkpoint = Checkpoint(folder)
        return checkpoint, Vocabulary(checkpoint)

    return make
