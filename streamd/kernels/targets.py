"""The instruction sets that the kernels can be compiled for, and the one symbol that their code needs."""

from typing import NamedTuple

NAP = "streamd_nap"
"""The system's function that gives up the core, which the loader supplies."""

_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")


class Target(NamedTuple):
    name: str
    tiles: str  # Which inner loops it gets.
    architecture: str  # As LLVM spells it.
    cpu: str  # The model whose timings LLVM schedules for.
    features: tuple[str, ...]


AVX512_VNNI = Target("AVX-512 VNNI", "avx512-vnni", "x86_64", "x86-64-v3", _AVX512)
AVX_VNNI = Target("AVX-VNNI", "avx-vnni", "x86_64", "x86-64-v3", (*_AVX2, "avxvnni"))
AVX2 = Target("AVX2", "avx2", "x86_64", "x86-64-v3", _AVX2)
ARM_DOT = Target("ARM dot product", "arm-dot", "aarch64", "generic", ("neon", "dotprod"))

FASTEST_FIRST = (AVX512_VNNI, AVX_VNNI, AVX2, ARM_DOT)


def plain(target: Target) -> Target:
    """The same processor, with the plain loops that specify what every other target must compute."""
    return target._replace(name="plain", tiles="plain")
