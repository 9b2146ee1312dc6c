"""Writes a tiny Parakeet checkpoint with seeded random weights. It transcribes nothing, but tests everything."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

PIECES = ["<unk>", "<pad>", "▁", ".", ",", *string.ascii_lowercase, *(f"▁{each}" for each in string.ascii_lowercase)]
PIECES += ["▁the", "ing", "▁д", "а", "é", "1", "2"]


def write(
    folder,
    *,
    width=128,
    heads=2,
    hidden=256,
    layers=2,
    bins=80,
    taps=9,
    biased=True,
    decoder=(2, 128),
    seed=0,
    channels=64,
    pieces=PIECES,
    steady=False,
):
    """`biased` also scales the input, as the older checkpoints of this architecture do.

    A `steady` model writes a token every two to four frames whatever it hears, which is the pace of speech.
    """
    random, tensors = np.random.default_rng(seed), {}
    (decoder_layers, decoder_width), durations = decoder, [0, 1, 2, 3, 4]

    def add(name, *shape, scale=None, mean=0.0):
        scale = scale or float(np.prod(shape[1:])) ** -0.5
        tensors[name] = (mean + scale * random.standard_normal(shape)).astype(np.float32)

    def layer(name, *shape, bias=True, scale=None):
        add(f"{name}.weight", *shape, scale=scale)
        if bias:
            add(f"{name}.bias", shape[0], scale=0.1)

    def norm(name):
        add(f"{name}.weight", width, scale=0.1, mean=1)
        add(f"{name}.bias", width, scale=0.1)

    for index in (0, 2, 5):
        layer(f"encoder.subsampling.layers.{index}", channels, 1, 3, 3)
    for index in (3, 6):
        layer(f"encoder.subsampling.layers.{index}", channels, channels, 1, 1)
    layer("encoder.subsampling.linear", width, channels * bins // 8, scale=0.01 if biased else 0.1)
    for name in (f"encoder.layers.{index}" for index in range(layers)):
        for part in ("feed_forward1", "self_att", "conv", "feed_forward2", "out"):
            norm(f"{name}.norm_{part}")
        for which in (1, 2):
            layer(f"{name}.feed_forward{which}.linear1", hidden, width, bias=biased)
            layer(f"{name}.feed_forward{which}.linear2", width, hidden, bias=biased)
        for kind in "qkvo":
            layer(f"{name}.self_attn.{kind}_proj", width, width, bias=biased)
        layer(f"{name}.self_attn.relative_k_proj", width, width, bias=False)
        for kind in "uv":
            add(f"{name}.self_attn.bias_{kind}", heads, width // heads, scale=0.5)
        layer(f"{name}.conv.pointwise_conv1", 2 * width, width, 1, bias=biased)
        layer(f"{name}.conv.depthwise_conv", width, 1, taps, bias=biased)
        layer(f"{name}.conv.pointwise_conv2", width, width, 1, bias=biased)
        norm(f"{name}.conv.norm")
        add(f"{name}.conv.norm.running_mean", width, scale=0.1)
        add(f"{name}.conv.norm.running_var", width, scale=0.1, mean=1)
    layer("encoder_projector", decoder_width, width)
    add("decoder.embedding.weight", len(pieces) + 1, decoder_width, scale=2)
    for index in range(decoder_layers):
        for side in ("ih", "hh"):
            add(f"decoder.lstm.weight_{side}_l{index}", 4 * decoder_width, decoder_width, scale=0.2)
            add(f"decoder.lstm.bias_{side}_l{index}", 4 * decoder_width, scale=0.1)
    layer("decoder.decoder_projector", decoder_width, decoder_width, scale=0.2)
    layer("joint.head", len(pieces) + 1 + len(durations), decoder_width, scale=1)
    head = tensors["joint.head.weight"]
    head -= head.mean(axis=1, keepdims=True)
    # As in a trained model, special tokens are never chosen, the blank often is, and most steps move on.
    tensors["joint.head.bias"][[0, 1, len(pieces), len(pieces) + 1]] += [-100, -100, 15, -10]
    if steady:
        head *= 3 * decoder_width**-0.5
        tensors["joint.head.bias"][len(pieces) : len(pieces) + 3] = -100

    encoder = {"hidden_size": width, "num_attention_heads": heads, "num_key_value_heads": heads}
    encoder |= {"intermediate_size": hidden, "num_hidden_layers": layers, "num_mel_bins": bins}
    encoder |= {"conv_kernel_size": taps, "subsampling_conv_channels": channels, "model_type": "parakeet_encoder"}
    encoder |= dict.fromkeys(("attention_bias", "convolution_bias", "scale_input"), biased)
    config = {"model_type": "parakeet_tdt", "encoder_config": encoder, "durations": durations, "pad_token_id": 1}
    config |= {"blank_token_id": len(pieces), "vocab_size": len(pieces) + 1, "max_symbols_per_step": 10}
    config |= {"num_decoder_layers": decoder_layers, "decoder_hidden_size": decoder_width}
    vocabulary = {piece: token for token, piece in enumerate(pieces)}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}))
    save_file(tensors, folder / "model.safetensors")
    return folder
