from kernel_libraries import best, library, plain  # noqa: F401
