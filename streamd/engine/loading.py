"""Loads and warms the models, and decides how they share the machine."""

import gc
import json
import logging
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamd.audio import SAMPLE_RATE
from streamd.config import AUTO, Settings
from streamd.engine.self_test import Proof, SelfTestError, cpu_self_test, self_test
from streamd.engine.stream.options import StreamOptions
from streamd.errors import ModelError, ProviderError, SettingsError, StreamdError, one_line
from streamd.models.contract import Chunk, Family, Guidance, KnownModel, Model, Threading
from streamd.models.families import FALLBACK, KNOWN, SHORT_NAMES, built_in, family_in
from streamd.models.hub import fetch
from streamd.models.vad.detector import BLOCK_SAMPLES, Vad, VadState, find_silero
from streamd.runtime import nvidia
from streamd.runtime.cache import built_folder, fingerprint
from streamd.runtime.cores import processor_name, usable_cores
from streamd.runtime.damage import announce_repair
from streamd.runtime.providers import BEST_FIRST, Provider, Runtime, require
from streamd.runtime.session import Session

log = logging.getLogger(__name__)

_PROBE_S = 3
_PROBES = 5
_SPEED_VERSION = 1  # Raise this when a model gets faster or slower, so that its speed is measured again.
_LEAST_COST = 0.015  # A stream's socket, voice detection and results take this much of a core, whatever the model.
_MAX_WORKERS = 16  # More would only wait for Python's lock.
_MAX_SESSION_THREADS = 8  # A step is too small to gain from more, and each heavy graph has threads of its own.
_SLOTS_PER_ACTIVE_STREAM = 3  # Streams that were silent may all speak at once, and the machine may speed up.
_GPU_SLOTS = 128
_SECOND_SLOTS = 10  # Files and uploads may have eight of them.
_CORES_PER_SECOND_WORKER = 4
_MEMORY_SHARE = 0.5  # State slots may take this much of the memory.
_BETTER_SHARE = 0.7  # Of a card, for the model that `auto` prefers.
_GPU_BYTES_PER_BYTE = 3.3  # Half precision doubles a model's size on a CPU, and slots and batches need the rest.


@dataclass(frozen=True)
class Loaded:
    model: Model[Any]
    family: Family
    vad: Vad
    runtime: Runtime
    slots: int
    workers: int
    max_batch: int
    step_cores: int  # The most cores that one step can be told to use.
    stream_cost: float  # The share of a worker that a live stream needed at start-up.
    proof: Proof = Proof.NONE
    spare_slots: range = range(0)  # These are beyond the streams' own, for telling another model's languages.


def load_second(settings: Settings) -> Loaded:
    """Load the larger model. It has few workers, because its steps are long enough to spread over several cores."""
    assert settings.refine_model is not None
    log.info("loading %s for the second pass", settings.refine_model)
    # A language or a task that only the first model can take must not keep this one from loading.
    own = {"model": settings.refine_model, "language": "auto", "prompt": "", "terms": (), "translate": False}
    own_settings = settings.model_copy(
        update=own | {"max_streams": min(settings.max_streams or _SECOND_SLOTS, _SECOND_SLOTS)}
    )
    workers = (settings.threads or usable_cores()) // _CORES_PER_SECOND_WORKER
    return load(own_settings, workers=max(1, min(workers, settings.max_streams or workers)))


def load(
    settings: Settings, session_type: type[Session] = Session, workers: int | None = None, name: str | None = None
) -> Loaded:
    """Blocks for seconds, or for a download. Also checks the default language and prompt against the model.

    For `auto`, this loads the model with that `name`, or else the fallback.
    """
    is_auto = settings.model == AUTO
    if is_auto:
        settings = settings.model_copy(update={"model": name or FALLBACK.repository})
    if family := built_in(settings.model):
        return _load_on("cpu", settings, family, Path(), Vad(None), session_type, workers, is_auto)
    if settings.provider != "auto":
        require(settings.provider)
    folder, vad = fetch(settings.model), Vad(find_silero(settings.vad_model), settings.cache_dir)
    vad.detect([(VadState(), np.zeros(BLOCK_SAMPLES, np.float32))])
    family = family_in(folder)
    on = partial(
        _load_on, family=family, folder=folder, vad=vad, session_type=session_type, workers=workers, is_auto=is_auto
    )
    if settings.provider not in ("auto", "cpu"):
        return on(settings.provider, settings)
    for provider in BEST_FIRST[:-1] if settings.provider == "auto" and nvidia.has_driver() else ():
        try:
            require(provider)
            return on(provider, settings)
        except (ProviderError, ModelError) as error:
            log.warning("not using %s: %s", provider, str(error))  # A log record must not keep the model alive.
        gc.collect()  # The next provider needs the GPU's memory that this one took.
    try:
        return on("cpu", settings)
    except SelfTestError as error:
        if settings.kernels == "fused" or settings.precision != "auto" or not family.builds_graphs:
            raise
        announce_repair(f"using ONNX Runtime in float32, which is slower, because {error}")
    return on("cpu", settings.model_copy(update={"precision": "float32"}))


def _load_on(
    provider: Provider,
    settings: Settings,
    family: Family,
    folder: Path,
    vad: Vad,
    session_type: type[Session],
    workers: int | None,
    is_auto: bool,
) -> Loaded:
    cores, on_gpu = settings.threads or usable_cores(), provider != "cpu"
    # One thread drives the GPU, so more workers would only wait for it.
    most_workers = 1 if on_gpu else workers or min(settings.max_streams or cores, cores, _MAX_WORKERS)
    session_workers, session_threads = share_cores(cores, most_workers)
    runtime = Runtime(provider, 1 if on_gpu else session_threads, settings.cache_dir, on_gpu, session_type)
    is_fallback = is_auto and settings.model == FALLBACK.repository
    if is_fallback and on_gpu and settings.max_streams is None:
        runtime.kept_back_bytes = _better_models_share(runtime.memory_bytes)
    model = family.load(settings, folder, runtime)
    workers, step_cores = (most_workers, cores) if model.threading is Threading.PER_STEP else (session_workers, 1)
    try:
        slots, stream_cost = _size(model, settings, runtime, workers, must_measure=is_auto)
        spare = range(slots, slots + workers * is_fallback)
        runtime.kept_back_bytes = 0
        model.reserve(spare.stop)
        if on_gpu:
            _probe(model, settings, 0.5, 1)
            proof = self_test(model, provider, slots, lambda: _reference(settings, family, folder, cores))
        elif family.built_in_as:
            proof = Proof.NONE
        else:
            proof = cpu_self_test(model, settings.language)  # This warms it too.
    except StreamdError:
        raise
    except Exception as error:  # The runtime's errors share no narrower base.
        raise ModelError(f"{settings.model} cannot run on {provider}: {one_line(error)}") from error
    log.info("%s runs on %s", settings.model, _describe(provider, cores))
    return Loaded(model, family, vad, runtime, slots, workers, model.max_batch, step_cores, stream_cost, proof, spare)


def _better_models_share(free_bytes: int) -> int:
    """What `auto`'s fallback leaves of a card. If that would not hold the best model, it leaves nothing on purpose."""
    share_bytes = int(free_bytes * _BETTER_SHARE)
    return share_bytes if share_bytes >= least_gpu_bytes(KNOWN[0]) else 0


def least_gpu_bytes(model: KnownModel) -> float:
    """The free memory that a card needs for a model's weights, with some slots and small batches."""
    return model.memory_gb * 1e9 * _GPU_BYTES_PER_BYTE


def _reference(settings: Settings, family: Family, folder: Path, cores: int) -> Model[Any]:
    """The model on the CPU, for the self-test to compare with."""
    precision = "auto" if family.builds_graphs else settings.precision
    runtime = Runtime("cpu", min(cores, _MAX_SESSION_THREADS), settings.cache_dir)
    model = family.load(settings.model_copy(update={"precision": precision}), folder, runtime)
    model.reserve(1)
    return model


def share_cores(cores: int, most_workers: int) -> tuple[int, int]:
    """How many workers run ONNX graphs, and how many threads each heavy graph has, counting its caller.

    A worker for each of two cores gives the most streams. With more cores, half of them speed up each step. An encoder
    and a decoder each have threads of their own, and both run at once unless there is only one worker.
    """
    workers = min(most_workers, max(2, cores // 2))
    helpers = cores - 1 if workers == 1 else (cores - workers) // 2
    return workers, min(1 + max(helpers, 0), _MAX_SESSION_THREADS)


def _describe(provider: Provider, cores: int) -> str:
    if provider == "cpu":
        return "the CPU, 1 core" if cores == 1 else f"the CPU, {cores} cores"
    return f"{'TensorRT and CUDA' if provider == 'tensorrt' else 'CUDA'}, {nvidia.first_gpu().name}"


def _size(
    model: Model[Any], settings: Settings, runtime: Runtime, workers: int, *, must_measure: bool
) -> tuple[int, float]:
    """How many slots the model gets, and the share of a worker that an active stream needs."""
    most = max(1, int(runtime.memory_bytes * _MEMORY_SHARE / model.slot_bytes))
    limit = most if runtime.on_gpu else 2 * most  # A CPU's memory is taken only as slots are used.
    if (settings.max_streams or 0) > limit:
        raise SettingsError(f"there is memory for the state of {limit} streams; lower max_streams")
    model.check(StreamOptions().guidance(settings))
    if runtime.on_gpu or (settings.max_streams is not None and not must_measure):
        slots = settings.max_streams or min(most, _GPU_SLOTS)
        return slots, workers / slots
    # The probe runs on every worker at once, because cores share caches and memory, and may differ in speed.
    stream_cost = max(_step_s(model, settings, runtime, min(workers, most)) / _PROBE_S * model.live_cost, _LEAST_COST)
    return settings.max_streams or min(most, math.ceil(_SLOTS_PER_ACTIVE_STREAM * workers / stream_cost)), stream_cost


def _step_s(model: Model[Any], settings: Settings, runtime: Runtime, streams: int) -> float:
    """The best of some probes, as other programs only slow one. It is remembered, so that every start agrees."""

    def measure() -> float:
        model.reserve(streams)
        return min(_probe(model, settings, _PROBE_S, streams) for _ in range(_PROBES))

    def build(draft: Path) -> None:
        (draft / "step_s.json").write_text(json.dumps(measure()))

    # A name does not say what a folder or a built-in model holds.
    if settings.model in SHORT_NAMES or settings.model in SHORT_NAMES.values():
        ways = (settings.precision, settings.kernels, settings.features, model.threading, runtime.threads, streams)
        key = fingerprint(_SPEED_VERSION, SHORT_NAMES.get(settings.model, settings.model), processor_name(), *ways)
        with suppress(ModelError):  # The cache may be read-only.
            return float(json.loads((built_folder(runtime.cache / f"speed-{key}", build) / "step_s.json").read_bytes()))
    return measure()


def _probe(model: Model[Any], settings: Settings, seconds: float, streams: int) -> float:
    """The CPU time of a step over silence that is marked as speech, when `streams` take one at the same time."""
    silence = np.zeros(int(seconds * SAMPLE_RATE), np.float32)
    chunk = Chunk(silence, silence + 1, 0, closes=False)

    def step(state: Any) -> float:
        started_s = time.thread_time()
        model.step([(state, chunk)])
        return time.thread_time() - started_s

    states, started_s = [model.open(slot, Guidance(settings.language)) for slot in range(streams)], time.process_time()
    with ThreadPoolExecutor(streams) as pool:
        own_s = sum(pool.map(step, states))
    # ONNX Runtime works on threads of its own too. The process's time also counts any streams that already run.
    return (own_s if model.threading is Threading.PER_STEP else time.process_time() - started_s) / streams
