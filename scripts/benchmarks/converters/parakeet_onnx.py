"""Writes a Parakeet TDT checkpoint as int8 graphs for onnx-asr and sherpa-onnx, in the peers' environment.

Usage: parakeet_onnx.py MODEL FOLDER

The graphs have the inputs and outputs of NeMo's export. They take one recording at a time, and so need no masks.
"""

import json
import sys
import tempfile
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn
from transformers import AutoTokenizer, ParakeetForTDT

OPSET = 17
STATES = ["input_states_1", "input_states_2"]
PREDICTOR_INPUTS = ["targets", "target_length", *STATES]
PREDICTOR_OUTPUTS = ["outputs", "prednet_lengths", "output_states_1", "output_states_2"]


class Convolution(nn.Module):
    """The convolution module in the form that ONNX Runtime runs fastest: int8 products, around a 2D convolution."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.depthwise = module, nn.utils.fuse_conv_bn_eval(module.depthwise_conv, module.norm)
        self.expand, self.project = self._linear(module.pointwise_conv1), self._linear(module.pointwise_conv2)
        self.taps = nn.Parameter(self.depthwise.weight[:, :, None])

    @staticmethod
    def _linear(pointwise: nn.Conv1d) -> nn.Linear:
        linear = nn.Linear(pointwise.in_channels, pointwise.out_channels, device="meta")
        linear.weight, linear.bias = nn.Parameter(pointwise.weight[:, :, 0]), pointwise.bias
        return linear

    def forward(self, frames, attention_mask=None):
        gated = nn.functional.glu(self.expand(frames)).transpose(1, 2).unsqueeze(2)
        layer = self.depthwise
        mixed = nn.functional.conv2d(gated, self.taps, layer.bias, padding=(0, *layer.padding), groups=layer.groups)
        return self.project(self.module.activation(mixed.squeeze(2).transpose(1, 2)))


class Part(nn.Module):
    def __init__(self, model: ParakeetForTDT) -> None:
        super().__init__()
        self.model = model


class Encoder(Part):
    def forward(self, features, length):
        frames = self.model.get_audio_features(features.transpose(1, 2)[:, : length[0]]).pooler_output
        return frames.transpose(1, 2), (length - 1) // self.model.config.encoder_config.subsampling_factor + 1


class Predictor(Part):
    def forward(self, targets, length, hidden, cell):
        decoder = self.model.decoder
        output, states = decoder.lstm(decoder.embedding(targets), (hidden, cell))
        return decoder.decoder_projector(output).transpose(1, 2), length, *states


class Joiner(Part):
    def forward(self, frame, predicted):
        return self.model.joint(predicted.transpose(1, 2), frame.transpose(1, 2)).unsqueeze(1)


class PredictorAndJoiner(Part):
    def forward(self, frame, targets, length, hidden, cell):
        predicted, *rest = Predictor(self.model)(targets, length, hidden, cell)
        return Joiner(self.model)(frame, predicted), *rest


@torch.no_grad()
def export(part: Part, path: Path, inputs: dict[str, torch.Tensor], outputs: list[str], **options: object) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        exact = str(Path(folder, "float32.onnx"))
        options |= {"input_names": list(inputs), "output_names": outputs, "opset_version": OPSET}
        torch.onnx.export(part.eval(), tuple(inputs.values()), exact, dynamo=False, **options)
        # Signed weights are the fastest, but without VNNI their sums overflow unless they keep to seven bits.
        weights = {"weight_type": QuantType.QInt8, "per_channel": True, "reduce_range": True}
        quantize_dynamic(exact, path, op_types_to_quantize=["MatMul", "LSTM"], **weights)


def main(checkpoint: str, output: str) -> None:
    model = ParakeetForTDT.from_pretrained(checkpoint, attn_implementation="eager").eval()
    config, sizes, folder = model.config, model.config.encoder_config, Path(output)
    folder.mkdir(exist_ok=True)
    for layer in model.encoder.layers:
        layer.conv = Convolution(layer.conv)

    frame, state = (
        torch.zeros(1, config.decoder_hidden_size, 1),
        (config.num_decoder_layers, 1, config.decoder_hidden_size),
    )
    token, length = torch.zeros(1, 1, dtype=torch.int32), torch.ones(1, dtype=torch.int32)
    predictor = dict(zip(PREDICTOR_INPUTS, (token, length, torch.zeros(state), torch.zeros(state)), strict=True))
    joiner = {"encoder_outputs": frame, "decoder_outputs": frame.clone()}
    export(Predictor(model), folder / "decoder.int8.onnx", predictor, PREDICTOR_OUTPUTS)
    export(Joiner(model), folder / "joiner.int8.onnx", joiner, ["outputs"])
    both = {"encoder_outputs": frame, **predictor}
    export(PredictorAndJoiner(model), folder / "decoder_joint-model.int8.onnx", both, PREDICTOR_OUTPUTS)

    path = folder / "encoder-model.int8.onnx"
    audio = {"audio_signal": torch.zeros(1, sizes.num_mel_bins, 50), "length": torch.tensor([49])}
    export(Encoder(model), path, audio, ["outputs", "encoded_lengths"], dynamic_axes={"audio_signal": {2: "mels"}})

    # onnx-asr reads its settings from a file, and sherpa-onnx from the encoder, whose `url` must contain "tdt".
    settings = {"features_size": sizes.num_mel_bins, "subsampling_factor": sizes.subsampling_factor}
    (folder / "config.json").write_text(json.dumps(settings))
    settings |= {"feat_dim": sizes.num_mel_bins, "normalize_type": "per_feature", "url": config.model_type}
    settings |= {"pred_rnn_layers": config.num_decoder_layers, "pred_hidden": config.decoder_hidden_size}
    settings |= {"vocab_size": config.blank_token_id}
    onnx.helper.set_model_props(encoder := onnx.load(path), {key: str(value) for key, value in settings.items()})
    onnx.save(encoder, path)

    pieces = [*AutoTokenizer.from_pretrained(checkpoint).convert_ids_to_tokens(range(config.blank_token_id)), "<blk>"]
    (folder / "vocab.txt").write_text("".join(f"{piece} {index}\n" for index, piece in enumerate(pieces)), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
