"""Turns kernels into machine code. This needs Numba, and runs only in the compiler's process."""
