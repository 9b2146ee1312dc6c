"""Export transducers with seeded random weights in sherpa-onnx's format. They transcribe nothing, but test everything.

python scripts/make_transducers.py                the small ones under tests/fixtures
python scripts/make_transducers.py --full FOLDER  a Zipformer2 of real size, for `streamd bench`

Run it in an environment of its own:
pip install torch onnx onnxruntime soundfile kaldi-native-fbank tqdm && pip install --no-deps zipformer==0.1.3
"""

import argparse
import json
import os
import string
import sys
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock

import kaldi_native_fbank
import numpy as np
import onnx
import soundfile
import torch
from torch import nn

ROOT = Path(__file__).resolve().parent.parent
TRAINING_ONLY = "atdataset kaldialign kaldifst ssentencepiece onnxconverter_common torchaudio torch.utils.tensorboard"
SYLLABLES = [f"{space}{first}{vowel}" for first in "bdfgklmnprstvz" for vowel in "aeiou" for space in ("▁", "")]
SMALL = """--num-encoder-layers 1,1 --downsampling-factor 1,2 --feedforward-dim 64,64 --num-heads 2,2
    --encoder-dim 32,48 --encoder-unmasked-dim 32,32 --cnn-module-kernel 15,7 --decoder-dim 32 --joiner-dim 32"""


def features() -> torch.Tensor:
    """Of the sample, to calibrate on."""
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    fbank = kaldi_native_fbank.OnlineFbank(options)
    fbank.accept_waveform(16_000, soundfile.read(ROOT / "streamd/measure/sample.flac")[0].tolist())
    return torch.tensor(np.array([fbank.get_frame(index) for index in range(fbank.num_frames_ready)]))


def standardise(layer: nn.Linear, inputs: torch.Tensor, spread: float) -> torch.Tensor:
    """A random layer's output is nearly constant. Make it vary with its input."""
    outputs = layer(inputs)
    scale = spread / outputs.std(0)
    layer.weight *= scale[:, None]
    layer.bias.copy_((layer.bias - outputs.mean(0)) * scale)
    return layer(inputs)


def favour_blank(output: nn.Linear, hidden: torch.Tensor, blank: int, share: float) -> None:
    output.weight *= 8
    logits = output(hidden)
    lead = logits.index_fill(1, torch.tensor(blank), -1e9).max(1).values - logits[:, blank]
    output.bias[blank] += lead.quantile(share)


def write_tokens(folder: Path, symbols: list[str]) -> None:
    (folder / "tokens.txt").write_text("".join(f"{each} {index}\n" for index, each in enumerate(symbols)), "utf-8")


def zipformer2(folder: Path, *, full: bool) -> None:
    for training_only in TRAINING_ONLY.split():
        sys.modules[training_only] = MagicMock()
    os.environ["K2_ONNX_EXPORT"] = "1"
    from zipformer.bin import export

    texts = [a + b for a in SYLLABLES for b in ("", *string.ascii_lowercase[:3])][:498] if full else SYLLABLES[:30]
    symbols = ["<blk>", "<unk>", *texts]
    flags = (
        f"--causal 1 --chunk-size 16 --use-ctc 0 --use-cr-ctc 0 --left-context-frames {128 if full else f'64 {SMALL}'}"
    )
    params = export.get_params()
    params.update(vars(export.get_parser().parse_args(flags.split())))
    params.update(blank_id=0, sos_id=1, eos_id=1, vocab_size=len(symbols), exp_dir=folder, suffix="random")
    params.update(export_fp16=False, enable_int8_quantization=False, dynamic_batch=True)
    model = export.get_model(params).eval()
    for name, weight in model.encoder.named_parameters():
        if full:
            weight += 1e-3 * torch.randn_like(weight)  # a stack's layers start alike, and would be stored only once
        elif name.endswith("out_proj.weight"):
            weight *= 12  # training starts these near zero, where the state would hardly matter
    audio = features()[None]
    embedded, lengths = model.encoder_embed(audio, torch.tensor([audio.shape[1]]))
    encoded = model.encoder(embedded.transpose(0, 1), lengths)[0][:, 0]
    contexts = torch.randint(len(symbols), (len(encoded), 2))
    predicted = model.decoder(contexts, need_pad=False)[:, 0]
    sums = standardise(model.joiner.encoder_proj, encoded, 1) + standardise(model.joiner.decoder_proj, predicted, 0.4)
    favour_blank(model.joiner.output_linear, sums.tanh(), 0, 0.85)
    export.export_onnx_streaming_transducer(params, model)
    write_tokens(folder, symbols)


class CacheAwareEncoder(nn.Module):
    """One layer with the inputs, caches and outputs of NeMo's FastConformer."""

    WIDTH, LEFT, KERNEL, WINDOW, SHIFT = 24, 6, 5, 25, 16

    def __init__(self) -> None:
        super().__init__()
        self.subsample = nn.Conv1d(80, self.WIDTH, self.WINDOW - 8, stride=8)
        self.convolution = nn.Conv1d(self.WIDTH, self.WIDTH, self.KERNEL)
        self.languages = nn.Embedding(4, self.WIDTH)
        self.out = nn.Linear(self.WIDTH, self.WIDTH)

    def forward(self, audio, length, channel, time, filled, prompt=None):
        x = nn.functional.layer_norm(self.subsample((audio + 9) / 4).transpose(1, 2), [self.WIDTH])
        x = x if prompt is None else x + self.languages(prompt)[:, None]
        keys = torch.cat([channel[:, 0], x], 1)
        empty = torch.arange(self.LEFT + 2) < self.LEFT - filled[:, None, None]
        x = x + (x @ keys.transpose(1, 2) / 20 - 1e4 * empty).softmax(2) @ keys
        taps = torch.cat([time[:, 0], x.transpose(1, 2)], 2)
        x = self.out(x + 2 * self.convolution(taps).transpose(1, 2)).transpose(1, 2)
        return x, length // 12, keys[:, None, 2:], taps[:, None, :, 2:], (filled + 2).clamp(max=self.LEFT)


class Predictor(nn.Module):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(vocabulary, width, vocabulary - 1), nn.LSTM(width, width, 2)
        self.out = nn.Linear(width, width)

    def forward(self, tokens, lengths, hidden, cell):
        out, (hidden, cell) = self.lstm(3 * self.embedding(tokens.long()).transpose(0, 1), (hidden, cell))
        return self.out(out).permute(1, 2, 0), lengths + 0, hidden, cell


class Joiner(nn.Module):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.out = nn.Linear(width, vocabulary)

    def forward(self, audio, text):
        return self.out((audio + text).transpose(1, 2).tanh())[:, None]


def nemo(folder: Path, *, multilingual: bool) -> None:
    symbols, encoder = ["<unk>", *SYLLABLES[:30], "<blk>"], CacheAwareEncoder().eval()
    width, blank = encoder.WIDTH, len(symbols) - 1
    decoder, joiner = Predictor(len(symbols), width).eval(), Joiner(len(symbols), width).eval()
    windows = features().unfold(0, encoder.WINDOW, encoder.SHIFT)
    zeros = torch.zeros(len(windows), dtype=torch.int64)
    caches = {"channel": (1, encoder.LEFT, width), "time": (1, width, encoder.KERNEL - 1)}
    inputs = {"audio_signal": windows, "length": zeros + encoder.WINDOW}
    inputs |= {f"cache_last_{kind}": torch.zeros(len(windows), *shape) for kind, shape in caches.items()}
    inputs |= {"cache_last_channel_len": zeros, **({"prompt_index": zeros} if multilingual else {})}
    seen = []
    hook = encoder.out.register_forward_pre_hook(lambda _, given: seen.append(given[0].flatten(0, 1)))
    _, length, *state = (tensor[:1] for tensor in inputs.values())
    for window in windows:
        state[:3] = encoder(window[None], length, *state)[2:]
    hook.remove()
    encoded = standardise(encoder.out, torch.cat(seen), 0.7)
    histories = decoder.lstm(3 * decoder.embedding(torch.randint(blank, (len(encoded),))))[0]
    favour_blank(joiner.out, (encoded + standardise(decoder.out, histories, 0.25)).tanh(), blank, 0.65)

    def save(part, module, inputs, outputs, second=(), fixed=()):
        axes = {name: {int(name in second): "N"} for name in [*inputs, *outputs] if name not in fixed}
        path = folder / f"{part}.onnx"
        torch.onnx.export(
            module, (*inputs.values(),), path, input_names=[*inputs], output_names=outputs, dynamic_axes=axes
        )

    outputs = [
        "outputs",
        "encoded_lengths",
        *(f"cache_last_{end}" for end in ("channel_next", "time_next", "channel_next_len")),
    ]
    save("encoder", encoder, inputs, outputs)
    # The odd input names, and the second state's batch of one, are those of NeMo's own exporter.
    one, state = torch.ones(1, 1, dtype=torch.int32), torch.zeros(2, 1, width)
    inputs = {"targets": one, "target_length": one[0], "states.1": state, "onnx::Slice_3": state + 0}
    outputs = ["outputs", "prednet_lengths", "states", "cell"]
    save("decoder", decoder, inputs, outputs, ("states.1", "states", "cell"), ["onnx::Slice_3"])
    frame = torch.zeros(1, width, 1)
    save("joiner", joiner, {"encoder_outputs": frame, "decoder_outputs": frame + 0}, ["outputs"])

    facts = {"vocab_size": blank, "window_size": encoder.WINDOW, "chunk_shift": encoder.SHIFT, "feat_dim": 80}
    facts |= {"subsampling_factor": 8, "normalize_type": "", "pred_rnn_layers": 2, "pred_hidden": width}
    facts |= {f"cache_last_{kind}_dim{axis + 1}": size for kind in caches for axis, size in enumerate(caches[kind])}
    if multilingual:
        facts |= {"prompt_dictionary": json.dumps({"en-US": 0, "de-DE": 1, "fr-FR": 2, "auto": 3}), "auto_prompt_id": 3}
    graph = onnx.load(folder / "encoder.onnx")
    onnx.helper.set_model_props(graph, {"model_type": "EncDecRNNTBPEModel", **{k: str(v) for k, v in facts.items()}})
    onnx.save(graph, folder / "encoder.onnx")
    write_tokens(folder, symbols)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--full", type=Path, metavar="FOLDER")
    full, fixtures = parser.parse_args().full, ROOT / "tests" / "fixtures"
    torch.onnx.export = partial(torch.onnx.export, dynamo=False)
    torch.set_grad_enabled(False)
    small = {
        fixtures / "zipformer2": partial(zipformer2, full=False),
        fixtures / "nemo": partial(nemo, multilingual=False),
        fixtures / "nemo_multilingual": partial(nemo, multilingual=True),
    }
    for folder, make in ({full: partial(zipformer2, full=True)} if full else small).items():
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        make(folder)


if __name__ == "__main__":
    main()
