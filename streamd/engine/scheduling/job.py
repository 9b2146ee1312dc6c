"""What the core hands to whoever runs it."""

from typing import Any, Protocol

from streamd.engine.stream.state import StreamState


class Job(Protocol):
    """Work for a batch of streams. Only `run` happens on a thread, and one of `apply` and `fail` follows it."""

    started_s: float

    @property
    def stage(self) -> str:
        """Names its thread pool, and its metrics."""

    @property
    def streams(self) -> list[StreamState]: ...

    def run(self) -> Any:
        """It changes nothing that the core looks at."""

    def apply(self, results: Any, now_s: float) -> None:
        """Take what `run` returned. Any of the streams may have closed meanwhile."""

    def fail(self, now_s: float) -> list[StreamState]:
        """`run` raised. Returns the streams that cannot go on without it."""
