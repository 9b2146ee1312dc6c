"""Parakeet on the fused kernels. docs/kernels.md explains them."""
