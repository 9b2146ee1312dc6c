"""Which sizes of model this machine can carry for one speaker, from the time that the loaded one takes."""

import time

from streamd.audio import SAMPLE_RATE
from streamd.config import Settings
from streamd.engine.loading import Loaded
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.manifest import read_manifest
from streamd.measure.replay import replay

_LIVE_OVER_FILE = 2.5  # Live updates encode the newest audio again.
_QUICK_LOAD = 0.5  # A model that needs more of real time than this shows its words late.
_STEADY_LOAD = 0.75  # Models that need more than this together leave no room for a slow spell.


def advise(loaded: Loaded, settings: Settings) -> tuple[list[str], list[str]] | None:
    """The sizes that would do as `--model`, and as `--refine` behind the loaded model, from the least accurate up.

    None for a family that has no other sizes. None of them is downloaded.
    """
    if not (costs := loaded.model.diagnostics().relative_costs()):
        return None
    samples = read_manifest(SAMPLE_MANIFEST)[0].samples()
    started_s = time.perf_counter()
    list(replay(loaded, settings, samples, "en", partials=False))
    own_load = (time.perf_counter() - started_s) * SAMPLE_RATE / len(samples)
    loads = {name: own_load * cost for name, cost in costs.items()}
    spare = _STEADY_LOAD - own_load * _LIVE_OVER_FILE
    live = [name for name, load in loads.items() if load * _LIVE_OVER_FILE <= _QUICK_LOAD]
    return live, [name for name, load in loads.items() if own_load < load <= spare]
