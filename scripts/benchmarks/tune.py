"""Compare values of Whisper's or Parakeet's tuning on recordings: `tune.py MODEL MANIFEST... --try ...`.

The first line is for the model's present values. Each `--try fold_run=8,hold=50` adds one with those changed.
Steps take no time on the simulated clock, so the counts do not depend on the machine or its load.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from rapidfuzz.distance import Levenshtein

from streamd.audio import SAMPLE_RATE
from streamd.config import Settings
from streamd.engine.loading import Loaded, load
from streamd.measure.evaluation import evaluate
from streamd.measure.manifest import Item, read_manifest
from streamd.measure.scoring import units

LOST_RUN = 6


class Counted:
    """Passes requests on to a back end, and counts the work in them."""

    def __init__(self, backend) -> None:
        self._backend, self.encoder_rows, self.decoder_calls = backend, 0, 0

    def __getattr__(self, name: str):
        return getattr(self._backend, name)

    def encode(self, batch, threads=1):
        self.encoder_rows += sum(request.rows for _, request in batch)
        return self._backend.encode(batch, threads)

    def decode(self, batch, threads=1):
        self.decoder_calls += len(batch)
        return self._backend.decode(batch, threads)

    def predict(self, tokens, states, threads=1):
        self.decoder_calls += len(tokens)
        return self._backend.predict(tokens, states, threads)


def lost_runs(reference: str, text: str) -> list[str]:
    """The runs of words of which nothing was written."""
    said = units(reference, "en")
    gone = (each for each in Levenshtein.opcodes(said, units(text, "en")) if each.tag == "delete")
    return [" ".join(said[each.src_start : each.src_end]) for each in gone if each.src_end - each.src_start >= LOST_RUN]


def changes(text: str) -> dict[str, float]:
    pairs = (pair.split("=") for pair in text.split(","))
    return {name: float(value) if "." in value else int(value) for name, value in pairs}


def retuned(loaded: Loaded, changed: dict[str, float]) -> Loaded:
    """The fold decides how much state a stream needs, so the model is loaded afresh."""
    old = loaded.model
    tuning = dataclasses.replace(old.tuning, **changed)
    model = type(old)(old.name, old.checkpoint.folder, loaded.runtime, old.precision, tuning=tuning)
    model.reserve(loaded.slots)
    model.backend = Counted(model.backend)
    return dataclasses.replace(loaded, model=model)


def measure(loaded: Loaded, settings: Settings, items: Sequence[Item], *, live: bool, show: bool) -> str:
    figures, transcripts = evaluate(loaded, settings, items, partials=live, language=None, timed=False)
    for each in transcripts if show else ():
        print(f"  {Path(each['audio']).name}: {each['text']}")
    lost = [run for each in transcripts for run in lost_runs(each["reference"], each["text"])]
    for run in lost if show else ():
        print(f"  lost: {run}")
    counted, audio_s = loaded.model.backend, figures["audio_s"]
    line = (
        f"{figures['errors']} errors in {figures['reference_words']} words, {len(lost)} runs lost; "
        "for each second, "
        f"{counted.encoder_rows / audio_s:.0f} encoder rows, {counted.decoder_calls / audio_s:.1f} decoder calls "
        f"and {figures['cpu_per_audio_s']:.2f} s of CPU"
    )
    delays = "; shown {shown_s}, fixed {fixed_s}, flicker {flicker}".format(**figures)
    return line + delays if figures["shown_s"] else line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("manifests", nargs="+", type=Path, help="Their recordings are pooled.")
    parser.add_argument("--try", dest="trials", action="append", type=changes, default=[], metavar="NAME=VALUE,...")
    parser.add_argument("--live", type=int, metavar="MS", help="Decode as a live stream with steps this long.")
    parser.add_argument("--longest", type=float, metavar="SECONDS", help="Leave out longer recordings.")
    parser.add_argument("--only-tried", action="store_true", help="Leave out the present values.")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--show", action="store_true", help="Print the transcripts.")
    arguments = parser.parse_args()

    items = [item for path in arguments.manifests for item in read_manifest(path)]
    if arguments.longest:
        items = [item for item in items if len(item.samples()) <= arguments.longest * SAMPLE_RATE]
    cadence = {"update_ms": arguments.live} if arguments.live else {}
    settings = Settings(model=arguments.model, language="en", max_streams=1, threads=arguments.threads, **cadence)
    loaded = load(settings)
    for changed in arguments.trials if arguments.only_tried else [{}, *arguments.trials]:
        result = measure(retuned(loaded, changed), settings, items, live=bool(arguments.live), show=arguments.show)
        print(f"{changed or 'present values'}: {result}", flush=True)


if __name__ == "__main__":
    main()
