"""What `model: auto` adds to its first model: the best one that this machine can carry for one speaker."""

import logging
from dataclasses import replace
from typing import NamedTuple

from streamd.config import AUTO, Settings
from streamd.engine.loading import Loaded, least_gpu_bytes, load
from streamd.errors import ModelError, StreamdError, one_line
from streamd.models.contract import KnownModel, language_code
from streamd.models.families import FALLBACK, KNOWN, SHORT_NAMES
from streamd.models.hub import is_here
from streamd.models.screening import Screened
from streamd.runtime.cores import usable_cores

log = logging.getLogger(__name__)

_QUICK_SHARE = 0.35  # Of the cores. A model that needs more for one speaker shows its words late.
_MOST_CORES = 4  # One step gains little from more.
_MEMORY_SHARE = 0.4  # A model may take this much of the memory. Building it takes more for a while.


class Appraisal(NamedTuple):
    model: KnownModel
    objection: str | None  # Why `auto` cannot use it as the better model.


def appraise(settings: Settings, first: Loaded) -> list[Appraisal]:
    """Every known model, from the best down. `first` is the fallback, whose speed has been measured."""
    return [Appraisal(model, _objection(model, settings, first)) for model in KNOWN]


def _objection(model: KnownModel, settings: Settings, first: Loaded) -> str | None:
    language, runtime = language_code(settings.language), first.runtime
    share = first.stream_cost * model.cost / min(settings.threads or usable_cores(), _MOST_CORES)
    needed_bytes = least_gpu_bytes(model) if runtime.on_gpu else model.memory_gb * 1e9 / _MEMORY_SHARE
    if model.errors >= FALLBACK.errors:
        return f"it is no more accurate than {FALLBACK.name}"
    if model.repository == SHORT_NAMES.get(settings.refine_model or "", settings.refine_model):
        return "it is the second pass"
    if settings.translate and not model.translates:
        return "it does not translate"
    if model.languages and language not in (AUTO, *model.languages):
        return f"it lacks the language {language}"
    if needed_bytes > runtime.memory_bytes:
        return f"it needs {needed_bytes / 1e9:.0f} GB of memory"
    if share > _QUICK_SHARE and not runtime.on_gpu:
        return f"one speaker would take {share:.0%} of the cores"
    return None


def candidates(settings: Settings, first: Loaded) -> list[KnownModel]:
    """The better models that would do, from the best down. A model that was named gets none."""
    if settings.model != AUTO or first.model.name != FALLBACK.repository:
        return []
    return [model for model, objection in appraise(settings, first) if objection is None]


def load_better(settings: Settings, first: Loaded) -> Loaded | None:
    """Blocks for seconds, or for a download. If the best cannot be had, this takes the best that is already here."""
    if not (models := candidates(settings, first)):
        return None
    # The first model has found out which provider works.
    own = settings.model_copy(update={"provider": first.runtime.provider})
    try:
        better = load(own, name=models[0].repository)
    except StreamdError as error:
        here = next((each for each in models[1:] if is_here(each.repository)), None)
        log.warning("using %s, as %s cannot be had: %s", (here or FALLBACK).name, models[0].name, one_line(error))
        if here is None:
            return None
        better = load(own, name=here.repository)
    if better.model.languages and set(first.model.languages).difference(better.model.languages):
        return replace(better, model=Screened(better.model, first.model, first.spare_slots))
    return better


def load_first(settings: Settings) -> Loaded:
    """The model that was named, or the one that `auto` starts on. With no network, that is the best that is here."""
    try:
        return load(settings)
    except ModelError as error:
        if settings.model != AUTO or is_here(FALLBACK.repository):
            raise
        for model in KNOWN:
            if is_here(model.repository):
                log.warning("using %s, as %s cannot be had: %s", model.name, FALLBACK.name, one_line(error))
                return load(settings, name=model.repository)
        raise


def pinned(settings: Settings) -> Settings:
    """The settings with the model that one speaker would get, for a command that examines a single model."""
    if settings.model != AUTO:
        return settings
    first = load_first(settings)
    names = [model.repository for model in candidates(settings, first)]
    return settings.model_copy(update={"model": names[0] if names else first.model.name})
