"""The kernels that programs call. They need Numba, and are imported only in the compiler's process."""
