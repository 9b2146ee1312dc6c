"""Chooses what runs a model: its program for the fused kernels, or ONNX Runtime."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

from streamd.errors import ModelError, SettingsError, one_line
from streamd.kernels.targets import Target
from streamd.runtime.damage import DamageError
from streamd.runtime.providers import Runtime

if TYPE_CHECKING:
    from streamd.kernels.library import Library

log = logging.getLogger(__name__)

Backend = TypeVar("Backend")

_FALLBACK = "using ONNX Runtime in place of the fused kernels: %s"


@dataclass(frozen=True)
class KernelChoice:
    """`package` has the modules `program`, `contest` and `backend`, and the last has `unsupported(checkpoint)`.

    They are imported only when they are needed, so that a system without llvmlite still has ONNX Runtime.
    """

    package: str
    checkpoint: object
    runtime: Runtime
    precision: str
    kernels: str

    def target(self) -> Target | str:
        """The instruction set to run the fused kernels with, or the reason not to use them."""
        if self.kernels == "onnx":
            return "kernels is set to onnx"
        if self.runtime.on_gpu or self.runtime.fixed_shapes:
            return "they run only on the CPU"
        if self.precision != "int8":
            return f"they compute in int8, and the precision is {self.precision}"
        try:
            from streamd.kernels.processor import usable_targets
            from streamd.kernels.trial import objection

            backend = import_module(f"{self.package}.backend")
        except (ImportError, OSError) as error:
            return f"Numba's llvmlite does not load ({one_line(error)})"
        if reason := backend.unsupported(self.checkpoint):
            return f"they cannot run this model, as {reason}"
        targets = usable_targets()
        if not targets:
            return "this processor has neither AVX2 nor ARM's dot products"
        best = targets[0]
        if self.kernels == "fused":
            return best
        try:
            return objection(f"{self.package}.program", f"{self.package}.contest", best, self.runtime.cache) or best
        except DamageError:
            raise
        except ModelError as error:
            log.warning(_FALLBACK, str(error))
            return str(error)

    def load(self, fused: Callable[["Library"], Backend], onnx: Callable[[], Backend]) -> Backend:
        target = self.target()
        if isinstance(target, Target):
            from streamd.kernels.library import load_library

            try:
                return fused(load_library(f"{self.package}.program", target, self.runtime.cache))
            except ModelError as error:
                if self.kernels == "fused" or isinstance(error, DamageError):
                    raise
                log.warning(_FALLBACK, error)
        elif self.kernels == "fused" and not self.runtime.on_gpu:
            raise SettingsError(f"cannot use the fused kernels: {target}; set kernels to auto")
        return onnx()

    def describe(self, loaded: str) -> str:
        """Which kernels the back end named `loaded` runs, or why it is ONNX Runtime."""
        target = self.target()
        if isinstance(target, str):
            return f"ONNX Runtime, not the fused kernels: {target}"
        if loaded == "onnx":
            return "ONNX Runtime, as the fused kernels did not load; --kernels fused shows why"
        return f"fused, with {target.name}"
