"""Streaming transducers in sherpa-onnx's format: Zipformer2, and NeMo's cache-aware models such as Nemotron."""
