"""What `bench`, `doctor` and `inspect` can learn of a model. A family overrides what it has to show."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from streamd.audio import Floats
from streamd.models.streaming.window import FrontEnd


class Benchmark(NamedTuple):
    """What `bench` has played to a model."""

    samples: Floats
    text: str  # What the model wrote for them.
    update_samples: int
    batch_sizes: Sequence[int]
    threads: int


class Diagnostics:
    def front_end(self) -> FrontEnd | None:
        """A new stream's way from samples to features."""
        return None

    def verify_files(self) -> None:
        """Mend any download that is damaged, and that a start with a warm cache does not read."""

    def kernels(self) -> tuple[bool, str] | None:
        """Whether the fused kernels run the model, and which ones or why not."""
        return None

    @contextmanager
    def timing(self, timed: Callable[[str, Callable[..., Any]], Callable[..., Any]]) -> Iterator[None]:
        """Meanwhile, each stage that is not an ONNX Runtime session runs as `timed(its name, its function)`."""
        yield

    def figures(self, benchmark: Benchmark) -> dict[str, Any]:
        """The family's own entries in `bench`'s report."""
        return {}

    def shadow(self, reference: Any) -> Callable[[], dict[str, float]]:
        """Repeat the kernels' work on `reference`, the same model in float32. The result tells how they differed."""
        return dict

    def relative_costs(self) -> dict[str, float]:
        """The time that each of the family's sizes would take, over this model's. The most accurate comes last."""
        return {}
