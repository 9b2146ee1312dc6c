"""The daemon's Prometheus metrics. docs/monitoring.md lists them."""

import asyncio
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamd.config import Settings
from streamd.engine.driver import Driver
from streamd.engine.loading import Loaded
from streamd.engine.observer import Observer, Outcome
from streamd.engine.scheduling.ensemble import Readiness, Role
from streamd.runtime import nvidia
from streamd.runtime.cores import usable_cores

_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16)
_STREAMS = (1, 2, 3, 4, 8, 16, 32, 64, 128)


class _Process(Collector):
    """The standard process metrics, which the client library has only for Linux."""

    def collect(self) -> Iterator[Metric]:
        process = psutil.Process()
        handles = getattr(process, "num_handles" if psutil.WINDOWS else "num_fds")()
        yield CounterMetricFamily("process_cpu_seconds", "CPU time used", sum(process.cpu_times()[:2]))
        yield GaugeMetricFamily("process_resident_memory_bytes", "Resident memory", process.memory_info().rss)
        yield GaugeMetricFamily("process_open_fds", "Open files and sockets", handles)
        yield GaugeMetricFamily("streamd_tasks", "Tasks on the event loop", len(asyncio.all_tasks()))


class Metrics(Observer):
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        registry.register(_Process())
        gauge, counter = partial(Gauge, registry=registry), partial(Counter, registry=registry)
        histogram = partial(Histogram, registry=registry)
        self.streams = gauge("streamd_streams", "Open streams")
        self._capacity = gauge("streamd_max_streams", "Streams that would be admitted now")
        self.connections = gauge("streamd_connections", "Open connections")
        self.viewers = gauge("streamd_viewers", "Viewers of rooms")
        self.uploads = gauge("streamd_uploads", "Uploads arriving, waiting or being decoded")
        self.ended = counter("streamd_streams_ended", "Streams that ended", ["outcome"])
        self.refusals = counter("streamd_refusals", "Requests and streams refused", ["reason"])
        # Prometheus misses the first rise of a label that it has not seen at zero.
        self.refusals.labels("over_capacity")
        for ending in ("done", "dropped", "model_failed", "internal", "storage"):
            self.ended.labels(ending)
        self._audio = counter("streamd_decoded_audio_seconds", "Audio that the model decoded")
        self._finals = counter("streamd_finals", "Finals that each model wrote", ["model"])
        self._lost = counter("streamd_lost_audio_seconds", "Speech received and never decoded")
        self._refined = counter(
            "streamd_second_pass_segments", "Segments that the second pass finished with", ["outcome"]
        )
        for outcome in Outcome:
            self._refined.labels(outcome)
        self._lag = histogram("streamd_lag_seconds", "From a step's being due to its result", buckets=_SECONDS)
        self._stage = histogram("streamd_stage_seconds", "Time per batch", ["stage"], buckets=_SECONDS)
        self._batch = histogram("streamd_batch_size", "Streams per batch", ["stage"], buckets=_STREAMS)

    def describe(self, loaded: Loaded, driver: Driver, settings: Settings) -> None:
        """Add what is known only once the model has loaded."""
        self._capacity.set_function(lambda: driver.capacity)
        facts = {
            "version": version("streamd"),
            "model": settings.model,
            "refine_model": settings.refine_model or "",
            "provider": loaded.runtime.provider,
            "cores": str(usable_cores()),
        }
        Info("streamd", "What is running", registry=self._registry).info(facts)

        def is_in(role: Role, state: Readiness) -> float:
            return float(driver.readiness(role) is state)

        for role, name in {Role.REFINE: "streamd_second_pass", Role.BETTER: "streamd_better_model"}.items():
            states = Gauge(name, "1 for the state of that model", ["state"], registry=self._registry)
            for state in Readiness:
                states.labels(state).set_function(partial(is_in, role, state))
        if loaded.runtime.on_gpu:
            gauge = Gauge("streamd_gpu_memory_bytes", "GPU memory in use, by all processes", registry=self._registry)
            gauge.set_function(nvidia.used_memory_bytes)

    def ran(self, stage: str, streams: int, duration_s: float) -> None:
        self._stage.labels(stage).observe(duration_s)
        self._batch.labels(stage).observe(streams)

    def decoded(self, audio_s: float, lag_s: float | None) -> None:
        self._audio.inc(audio_s)
        if lag_s is not None:
            self._lag.observe(lag_s)

    def wrote(self, model: str) -> None:
        self._finals.labels(model).inc()

    def lost(self, audio_s: float) -> None:
        self._lost.inc(audio_s)

    def refined(self, outcome: Outcome, segments: int) -> None:
        super().refined(outcome, segments)
        self._refined.labels(outcome).inc(segments)

    def render(self) -> str:
        return generate_latest(self._registry).decode()
