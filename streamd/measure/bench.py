"""Where the time goes: by stage and batch size."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.engine.loading import Loaded
from streamd.models.contract import Chunk, Guidance
from streamd.models.vad.detector import BLOCK_SAMPLES, VadState
from streamd.runtime.session import Session, Tensors


class TimedSession(Session):
    spent_s = 0.0

    def run(self, inputs: Tensors, **options: Any) -> dict[str, Any]:
        started_s = time.perf_counter()
        outputs = super().run(inputs, **options)
        self.spent_s += time.perf_counter() - started_s
        return outputs


@contextmanager
def _timed_stages(loaded: Loaded) -> Iterator[dict[str, float]]:
    """Gives a table that, afterwards, holds the seconds that each of the model's stages took."""
    spent_s = defaultdict[str, float](float)
    sessions = {name: each for name, each in loaded.runtime.sessions.items() if isinstance(each, TimedSession)}
    for session in sessions.values():
        session.spent_s = 0.0

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            started_s = time.perf_counter()
            result = function(*arguments)
            spent_s[stage] += time.perf_counter() - started_s
            return result

        return run

    with loaded.model.diagnostics().timing(timed):
        yield spent_s
    for name, session in sessions.items():
        spent_s[name if name in ("encoder", "decoder", "joiner", "features") else "state"] += session.spent_s


def stage_times(
    loaded: Loaded, samples: Floats, language: str, streams: int, update_samples: int
) -> tuple[dict[str, float], str]:
    """Seconds for each second of audio, by stage, as `streams` streams step together; and the first one's text.

    Each starts at another place in `samples` and wraps around. `loaded` must have `TimedSession`s.
    """
    samples = np.pad(samples, (0, -len(samples) % update_samples))
    audio = [np.roll(samples, -(len(samples) * slot // streams)) for slot in range(streams)]
    states = [loaded.model.open(slot, Guidance(language)) for slot in range(streams)]
    vad_states, text = [VadState() for _ in audio], ""
    vad_s = steps_s = 0.0
    with _timed_stages(loaded) as spent:
        for first in range(0, len(samples), update_samples):
            parts = [each[first : first + update_samples] for each in audio]
            started_s, closes = time.perf_counter(), first + update_samples == len(samples)
            probabilities = loaded.vad.detect(list(zip(vad_states, parts, strict=True)))
            heard_s = time.perf_counter()
            speech = [own.repeat(BLOCK_SAMPLES) for own in probabilities]
            chunks = [Chunk(part, own, 0, closes, live=True) for part, own in zip(parts, speech, strict=True)]
            updates = loaded.model.step(list(zip(states, chunks, strict=True)), loaded.step_cores)
            text += "".join(piece.text for piece in updates[0].settled)
            vad_s, steps_s = vad_s + heard_s - started_s, steps_s + time.perf_counter() - heard_s
    stages = {"vad": vad_s, **spent, "host": steps_s - sum(spent.values()), "total": vad_s + steps_s}
    return {stage: spent_s * SAMPLE_RATE / len(samples) / streams for stage, spent_s in stages.items()}, text


def update_costs(
    loaded: Loaded, clips: Sequence[Floats], language: str, update_samples: int, heard_s: tuple[int, int] = (4, 7)
) -> list[float]:
    """The CPU time of every update that leaves a stream with this much audio, refreshes and all."""
    costs_s = []
    for clip in clips:
        state, vad_state = loaded.model.open(0, Guidance(language)), VadState()
        for end in range(update_samples, min(len(clip), heard_s[1] * SAMPLE_RATE) + 1, update_samples):
            part, started_s = clip[end - update_samples : end], time.process_time()
            speech = loaded.vad.detect([(vad_state, part)])[0].repeat(BLOCK_SAMPLES)
            loaded.model.step([(state, Chunk(part, speech, 0, closes=False, live=True))])
            if end >= heard_s[0] * SAMPLE_RATE:
                costs_s.append(time.process_time() - started_s)
    return costs_s
