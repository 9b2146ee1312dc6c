"""Measure the ends of turns in live streams.

python scripts/benchmarks/callers/check_turns.py MANIFEST ends|pauses|cost

ends    The delay, and the pauses that are cut into. A clip has `speech_end`, and `pause` if its speaker went on.
pauses  The callers of make_callers.py whose turn ends before they have finished.
cost    The CPU and the word errors with turns and without, for a manifest of `streamd eval`.
"""

import argparse
import time

import numpy as np
from calling import Player, parser_for, rows_of, samples_of

from streamd import Final, Turn
from streamd.measure.scoring import Tally, Viewing

SILENCE_S = 3
USUAL_TIMER_S = 0.6
WORD_S = 0.1  # A turn that ends this long before the end of the speech has ended at an earlier pause.


def ends_of(player: Player, arguments: argparse.Namespace, row: dict) -> list[tuple[float, Turn]]:
    events = player.play(samples_of(arguments.manifest.parent / row["audio"], SILENCE_S), language="en", turns=True)
    return [(at_s, event) for at_s, event in events if isinstance(event, Turn) and event.state == "ended"]


def ends(player: Player, arguments: argparse.Namespace) -> None:
    """Pauses are compared with the quiet that was waited for, because a timer's final takes time to decode too."""
    found = []
    for row in rows_of(arguments):
        late = [(at_s, turn.audio_end) for at_s, turn in ends_of(player, arguments, row)]
        late = [each for each in np.subtract(late, row["speech_end"]) if each[1] > -WORD_S]
        found.append((*(late[0] if late else (SILENCE_S, SILENCE_S)), row["pause"] or np.inf))
    delays_s, waits_s, pauses_s = np.array(found).T
    is_over = np.isinf(pauses_s)
    for name, values in {"quiet before the end": waits_s[is_over], "with decoding": delays_s[is_over]}.items():
        p50, p95 = np.percentile(values, [50, 95])
        print(f"{len(values)} finished turns, {name}: p50 {p50:.2f} s, p95 {p95:.2f} s, mean {values.mean():.2f} s")
    rivals = {"turns": waits_s, "a timer as quick": waits_s[is_over].mean(), "the usual timer": USUAL_TIMER_S}
    for name, wait_s in rivals.items():
        print(f"{name}: cuts into {(wait_s < pauses_s)[~is_over].sum()} of {(~is_over).sum()} pauses")


def pauses(player: Player, arguments: argparse.Namespace) -> None:
    rows = [row for row in rows_of(arguments) if "|" in row["text"]]
    turns = ([turn.text for _, turn in ends_of(player, arguments, row)] for row in rows)
    cut = [f"{row['audio']}: {texts}" for row, texts in zip(rows, turns, strict=True) if len(texts) != 1]
    print(*cut, f"{len(cut)} of {len(rows)} callers were cut into", sep="\n")


def cost(player: Player, arguments: argparse.Namespace) -> None:
    tallies, cpu_s = {False: Tally(), True: Tally()}, {False: 0.0, True: 0.0}
    for row in rows_of(arguments):
        samples = samples_of(arguments.manifest.parent / row["audio"], 1)
        for turns, tally in tallies.items():
            began_s = time.process_time()
            events = list(player.play(samples, timed=False, language="en", turns=turns))
            cpu_s[turns] += time.process_time() - began_s
            tally.add(Viewing([event.text for _, event in events if isinstance(event, Final)]), row["text"], "en", None)
    for turns, tally in tallies.items():
        scores = tally.summary()
        print(f"turns={turns}: {cpu_s[turns]:.1f} s of CPU, {scores['errors']} errors in {scores['reference_words']}")


def main() -> None:
    checks, parser = {check.__name__: check for check in (ends, pauses, cost)}, parser_for(__doc__)
    parser.add_argument("check", choices=checks)
    arguments = parser.parse_args()
    checks[arguments.check](Player(arguments), arguments)


if __name__ == "__main__":
    main()
