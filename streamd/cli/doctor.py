"""`streamd doctor`"""

import asyncio
import importlib.metadata
import math
import platform
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import click

from streamd.cli.options import for_one_stream, settings_from, shared_options
from streamd.config import Settings
from streamd.errors import DeviceError, StreamdError
from streamd.logs import printable
from streamd.runtime.damage import repairs
from streamd.runtime.packages import CLASH_REMEDY, runtime_packages

if TYPE_CHECKING:
    from streamd.engine.loading import Loaded

Finding = tuple[Literal["ok", "note", "PROBLEM"], str, str]
"""A note is something missing that this set-up may not need."""

_PACKAGES = ("streamd", "onnx", "numpy", "pyfftw", "av", "websockets")
_SHOWN_TENSORS = 16


@click.command("doctor")
@click.option("--verify", is_flag=True, help="Also compare the provider or the kernels with the float model.")
@shared_options
def command(verify: bool, **flags: Any) -> int:
    """Check the installation, and give the remedy for each problem. Exits 1 if there is one."""
    settings, status = for_one_stream(settings_from(flags)), 0
    checks = {"runtime": _versions(), "providers": _providers(settings), "model": _model(settings, verify)}
    for topic, check in {**checks, "speakers": _speakers(settings), "dictation": _dictation(settings)}.items():
        for level, name, detail in _guarded(topic, check):
            click.echo(f"{level:8}{name:16}{printable(detail)}")
            if level == "PROBLEM":
                status = 1
    return status


def _guarded(topic: str, check: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from check
    except StreamdError as error:
        yield "PROBLEM", topic, str(error)
    except ImportError as error:
        yield "PROBLEM", topic, f"{error}; install streamd again"


def _versions() -> Iterator[Finding]:
    yield "ok", "system", f"Python {platform.python_version()} on {platform.platform()}"
    yield "ok", "versions", ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES)
    found = runtime_packages()
    listed = " and ".join(f"{name} {version}" for name, version in found.items())
    if len(found) == 1:
        yield "ok", "runtime", listed
    else:
        yield "PROBLEM", "runtime", f"{f'{listed} overwrite each other' if found else 'not installed'}; {CLASH_REMEDY}"


def _providers(settings: Settings) -> Iterator[Finding]:
    from streamd.runtime import nvidia, providers
    from streamd.runtime.cores import usable_cores

    for provider in providers.BEST_FIRST[:-1]:
        try:
            providers.require(provider)
            yield "ok", provider, nvidia.first_gpu().name
        except StreamdError as error:
            wasted_gpu = provider == "cuda" and settings.provider == "auto" and nvidia.has_driver()
            yield "PROBLEM" if wasted_gpu or provider == settings.provider else "note", provider, str(error)
    yield "ok", "cpu", f"{usable_cores()} cores"


def _model(settings: Settings, verify: bool) -> Iterator[Finding]:
    from streamd.engine.loading import load
    from streamd.engine.selection import pinned
    from streamd.engine.self_test import Proof
    from streamd.models.vad.detector import find_silero
    from streamd.runtime.checked import CheckedSession
    from streamd.runtime.session import Session

    if silero := find_silero(settings.vad_model):
        yield "ok", "voice detector", silero.name
    else:
        yield "note", "voice detector", "by loudness only; run: pip install --no-deps silero-vad"
    settings = pinned(settings)
    loaded = load(settings, CheckedSession if verify else Session)
    yield "ok", "model", f"{loaded.model.name} on {loaded.runtime.provider}"
    diagnostics = loaded.model.diagnostics()
    diagnostics.verify_files()
    if not loaded.family.built_in_as:
        yield "note" if loaded.proof is Proof.NONE else "ok", "self-test", loaded.proof.value
        yield "ok", "cache", f"the files that this model uses in {settings.cache_dir} match their checksums"
    while repairs:
        yield "note", "repair", repairs.popleft()
    if not loaded.runtime.on_gpu and (kernels := diagnostics.kernels()):
        is_fused, detail = kernels
        yield "ok" if is_fused else "note", "kernels", detail
    for name, session in loaded.runtime.sessions.items():
        places = (f"{ops.total()} nodes on {provider}" for provider, ops in session.placement.items())
        yield "ok", "graph", f"{name}: {', '.join(places)}"
    yield from _verification(loaded, settings) if verify else _advice(loaded, settings)


def _speakers(settings: Settings) -> Iterator[Finding]:
    from streamd.models.speakers.embedding import load_embedder
    from streamd.models.speakers.files import is_at_hand

    if is_at_hand(settings):
        load_embedder(settings)
        yield "ok", "speakers", settings.speaker_model or "CAM++"
    else:
        yield "note", "speakers", "their model is downloaded on first use, or by: streamd download --speakers"


def _advice(loaded: "Loaded", settings: Settings) -> Iterator[Finding]:
    from streamd.measure.advice import advise

    if advice := advise(loaded, settings):
        live, refine = advice
        first = f"--model {_either(live)}" if live else "no Whisper is quick here"
        second = f"; behind this model, --refine {_either(refine)}" if refine else ""
        yield "ok" if live else "note", "one speaker", f"{first}{second} (an estimate)"


def _either(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} or {names[-1]}"


def _verification(loaded: "Loaded", settings: Settings) -> Iterator[Finding]:
    from streamd.measure import verification

    def judged(topic: str, detail: str, is_fine: bool) -> Finding:
        if is_fine:
            return "ok", topic, detail
        return "PROBLEM", topic, f"{detail}; try --kernels onnx, precision: float32, or another --provider"

    result = verification.verify(loaded, settings)
    # Only the worst of a transducer's hundreds are worth a line, and nothing is worse than not being a number.
    worst_first = sorted(result.tensors.items(), key=lambda entry: -math.inf if math.isnan(entry[1]) else -entry[1])
    for name, size in worst_first[:_SHOWN_TENSORS]:
        yield judged("tensor", f"{name} differs by {size:.3%}", size <= verification.TOLERANCE)
    changed = f"{result.words_changed} of {result.words} words differ from the float model's on the CPU"
    yield judged("text", changed, result.words_changed <= max(1, result.words * verification.TOLERANCE))


def _dictation(settings: Settings) -> Iterator[Finding]:
    from streamd.audio.microphone.input import Dropout, Microphone
    from streamd.dictation.desktop.keyboard import find_typist

    async def listen() -> tuple[str, float]:
        async with Microphone(settings.dictation.device) as microphone:
            await microphone.open()
            await asyncio.sleep(0.3)
            microphone.close()
            peak = 0.0
            while (block := await microphone.read()) is not None:
                peak = max(peak, 0 if isinstance(block, Dropout) else float(abs(block).max(initial=0)))
            return microphone.name, peak

    try:
        name, peak = asyncio.run(listen())
        yield ("ok", "microphone", name) if peak else ("note", "microphone", f"{name} gives only zeros; unmute it")
    except DeviceError as error:
        yield "PROBLEM" if settings.dictation.device else "note", "microphone", str(error)
    try:
        yield "ok", "typing", type(find_typist(settings.dictation.typist)).__name__.lower()
    except DeviceError as error:
        yield "note", "typing", str(error)
