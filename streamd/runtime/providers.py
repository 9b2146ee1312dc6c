"""Gives each graph its provider: TensorRT for an encoder, CUDA for the rest, or the CPU for all."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import onnxruntime as ort

from streamd.errors import ModelError, ProviderError
from streamd.runtime import nvidia
from streamd.runtime.cache import built_folder, fingerprint
from streamd.runtime.cores import usable_memory_bytes
from streamd.runtime.device import on_device_thread, work_queue
from streamd.runtime.packages import CLASH_REMEDY, runtime_packages
from streamd.runtime.session import CPU, CUDA, TENSORRT, Providers, Session

Result = TypeVar("Result")
Provider = Literal["tensorrt", "cuda", "cpu"]
BEST_FIRST: tuple[Provider, ...] = ("tensorrt", "cuda", "cpu")

# The runtime keeps a little shape arithmetic on the CPU on purpose. These are never that.
_HEAVY = (
    "MatMul",
    "Gemm",
    "Conv",
    "Softmax",
    "Normalization",
    "Gelu",
    "LSTM",
    "Attention",
    "Scatter",
    "ArgMax",
    "Pool",
)

_CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0", "arena_extend_strategy": "kSameAsRequested"}


class Range(NamedTuple):
    """The shapes that an input can have."""

    least: tuple[int, ...]
    usual: tuple[int, ...]
    most: tuple[int, ...]


def require(provider: Provider) -> None:
    """Raises `ProviderError` unless the provider's libraries load and there is a GPU."""
    if provider == "cpu":
        return
    if (TENSORRT if provider == "tensorrt" else CUDA) not in ort.get_available_providers():
        remedy = CLASH_REMEDY if len(runtime_packages()) > 1 else "it needs onnxruntime-gpu, on Linux or Windows"
        raise ProviderError(f"the installed ONNX Runtime has no {provider} provider; {remedy}")
    nvidia.load_libraries(provider)
    nvidia.first_gpu()


def tensorrt_options(profile: Mapping[str, Range], cache: Path, *, half: bool) -> dict[str, str]:
    """With a profile for every input, the engine is built when the graph loads, and never while it runs."""
    options = {
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(cache),
        "trt_timing_cache_enable": "True",
        "trt_timing_cache_path": str(cache),
        "trt_fp16_enable": str(half),
        "trt_layer_norm_fp32_fallback": str(half),
    }
    for index, bound in enumerate(("min", "opt", "max")):
        shapes = (f"{name}:{'x'.join(map(str, each[index]))}" for name, each in profile.items())
        options[f"trt_profile_{bound}_shapes"] = ",".join(shapes)
    return options


def engine_key(graph: Path, *facts: object) -> str:
    """TensorRT's own key leaves out the weights, so two tunings of one model would share an engine."""
    digests = []
    for path in sorted(graph.parent.glob(f"{graph.name.partition('.')[0]}.*")):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return fingerprint(graph.name, digests, ort.__version__, facts)


def misplaced(placement: Mapping[str, Counter[str]], wanted: str) -> list[str]:
    """The heavy operators that run somewhere other than on `wanted`."""
    strays = {op for provider, ops in placement.items() if provider != wanted for op in ops}
    return sorted(op for op in strays if any(heavy in op for heavy in _HEAVY))


@dataclass
class Runtime:
    """Loads one model's graphs. `fixed_shapes` is how a GPU is driven, and works on the CPU too."""

    provider: Provider
    threads: int
    cache: Path
    fixed_shapes: bool = False
    session_type: type[Session] = Session
    sessions: dict[str, Session] = field(default_factory=dict)
    kept_back_bytes: int = 0  # Of a GPU, for a model that is still to load.

    @property
    def on_gpu(self) -> bool:
        return self.provider != "cpu"

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpu else "cpu"

    @property
    def memory_bytes(self) -> int:
        """Of a GPU, only what is free now, because another model or program may share it."""
        return nvidia.free_memory_bytes() - self.kept_back_bytes if self.on_gpu else usable_memory_bytes()

    def in_turn(self, work: Callable[[], Result]) -> Result:
        """Run several replays with nothing between them, because each overwrites the outputs of its last."""
        return on_device_thread(work) if self.fixed_shapes else work()

    def encoder(
        self, graph: Path, profile: Mapping[str, Range], *, half: bool = False, captured: bool = True
    ) -> Session:
        """`half` lets TensorRT lower a float graph's precision. Without it, the graph's own types hold."""
        if self.provider != "tensorrt":
            return self.session("encoder", graph, heavy=True, captured=captured)

        def providers(engines: Path) -> Providers:
            return [(TENSORRT, tensorrt_options(profile, engines, half=half)), (CUDA, _CUDA_OPTIONS)]

        def build(draft: Path) -> None:
            self._load("encoder", graph, providers(draft), self.threads)
            del self.sessions["encoder"]

        # TensorRT writes an engine straight to its file, and a half-written one would fail every later start.
        key = engine_key(graph, nvidia.first_gpu().name, nvidia.tensorrt_version(), dict(profile), half)
        engines = built_folder(self.cache / f"tensorrt-{key}", build)
        return self._load("encoder", graph, providers(engines), self.threads)

    def session(self, name: str, graph: Path | bytes, *, heavy: bool = False, captured: bool = False) -> Session:
        """Only a `heavy` graph is worth several threads. The replays of a `captured` one are CUDA graphs."""
        threads = self.threads if heavy else 1
        if not self.on_gpu:
            return self._load(name, graph, [], threads)
        if captured:
            # A graph that cannot be captured still runs, a kernel at a time.
            with suppress(ModelError):
                return self._load(name, graph, [(CUDA, _CUDA_OPTIONS | {"enable_cuda_graph": "1"})], threads)
        return self._load(name, graph, [(CUDA, _CUDA_OPTIONS)], threads)

    def forget_replays(self) -> None:
        for session in self.sessions.values():
            session.forget_replays()

    def _load(self, name: str, graph: Path | bytes, providers: Providers, threads: int) -> Session:
        if providers:
            stream = {"user_compute_stream": str(on_device_thread(lambda: work_queue(self.device).handle))}
            providers = [(provider, {**options, **stream}) for provider, options in providers]
        session = self.session_type(graph, threads, providers)
        # The runtime falls back to the CPU in silence, and lists a provider even when it gave it nothing to do.
        wanted = providers[0][0] if providers else CPU
        if wanted not in session.providers:
            raise ProviderError(f"{wanted} did not load for the {name}; run streamd doctor")
        if strays := misplaced(session.placement, wanted):
            raise ProviderError(f"the {name}'s {', '.join(strays)} would not run on {wanted}; try another --provider")
        self.sessions[name] = session
        return session
