"""The diagnostics of any family that runs a checkpoint on either the fused kernels or ONNX Runtime."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from streamd.kernels.choosing import KernelChoice
from streamd.models.diagnostics import Diagnostics
from streamd.models.weights import Precision
from streamd.runtime.providers import Runtime


class KernelModel(Protocol):
    checkpoint: Any
    backend: Any
    runtime: Runtime
    precision: Precision
    kernels: Any


Subject = TypeVar("Subject", bound=KernelModel)


class KernelDiagnostics(Diagnostics, Generic[Subject]):
    package: ClassVar[str]  # The family's program for the kernels.
    stages: ClassVar[Mapping[str, str]]  # For each call of the back end, the stage that `bench` counts it in.

    def __init__(self, model: Subject) -> None:
        self.model, self.is_fused = model, model.backend.name == "fused"

    def verify_files(self) -> None:
        self.model.checkpoint.verify()

    def kernels(self) -> tuple[bool, str]:
        model = self.model
        choice = KernelChoice(self.package, model.checkpoint, model.runtime, model.precision, model.kernels)
        return self.is_fused, choice.describe(model.backend.name)

    @contextmanager
    def timing(self, timed: Callable[[str, Callable[..., Any]], Callable[..., Any]]) -> Iterator[None]:
        backend = self.model.backend
        if self.is_fused:
            calls = {call: timed(stage, getattr(backend, call)) for call, stage in self.stages.items()}
            self.model.backend = SimpleNamespace(**calls)
        try:
            yield
        finally:
            self.model.backend = backend

    def product_figures(self, rows: Sequence[int], threads: int) -> dict[str, Any]:
        """The fused products' rate for each number of rows, and the best of them over `threads` cores."""
        backend = self.model.backend
        peaks, products = zip(*map(backend.rates, rows), strict=True)
        kernels = {"target": backend.library.target.name, "peak": max(peaks)}
        kernels["products"] = dict(zip(rows, products, strict=True))
        return {"kernels": kernels, "matrix_rate": threads * max(products)}
