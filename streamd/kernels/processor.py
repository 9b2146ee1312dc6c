"""Finds which instruction sets this processor has."""

import ctypes
import os
import sys

from llvmlite import binding as llvm

from streamd.kernels.targets import ARM_DOT, FASTEST_FIRST, Target

# Each system's own name for ARM's dot products.
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
_FEAT_DOTPROD = b"hw.optional.arm.FEAT_DotProd"
_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE = 43


def _has_arm_dot_products() -> bool:
    """LLVM does not report them on Linux or on Apple silicon, so the system is asked."""
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE))
    if sys.platform == "darwin":
        present, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
        ask = ctypes.CDLL(None).sysctlbyname
        ask(_FEAT_DOTPROD, ctypes.pointer(present), ctypes.pointer(size), None, ctypes.c_size_t(0))
        return bool(present.value)
    return sys.platform == "linux" and bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP)


def cpu_features() -> set[str]:
    """What this processor has, unless Numba's own variable for choosing a target names fewer."""
    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        present = set(ARM_DOT.features) if _has_arm_dot_products() else {"neon"}
    else:
        try:
            present = {name for name, has in llvm.get_host_cpu_features().items() if has}
        except RuntimeError:  # LLVM cannot examine this kind of processor.
            present = set()
    chosen = os.environ.get("NUMBA_CPU_FEATURES")
    if chosen is None:
        return present
    return present & {name[1:] for name in chosen.split(",") if name.startswith("+")}


def usable_targets() -> list[Target]:
    """The fastest comes first."""
    features = cpu_features()
    return [target for target in FASTEST_FIRST if features.issuperset(target.features)]
