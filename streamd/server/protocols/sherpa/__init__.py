"""sherpa-onnx's online protocol."""
