"""Parakeet as ONNX graphs, for a GPU and for the CPUs that have no fused kernels."""
