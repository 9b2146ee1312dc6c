"""Count the callers whose number, date, amount, code or address comes out exactly, in one final.

python scripts/benchmarks/callers/check_numerals.py FOLDER/callers.jsonl [--live]

make_callers.py makes the folder. A day's ending, as in "3rd", may be there or not.
"""

import re
from collections import Counter

from calling import Player, parser_for, rows_of, samples_of

from streamd import Final


def is_exact(written: str, text: str) -> bool:
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", "", text)
    return re.search(rf"(?<!\S){re.escape(written)}[.,?!]?(?!\S)", text) is not None


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--live", action="store_true", help="with partials, which takes longer")
    arguments = parser.parse_args()
    player, exact, asked = Player(arguments), Counter(), Counter()
    for row in filter(lambda row: row["written"], rows_of(arguments)):
        samples = samples_of(arguments.manifest.parent / row["audio"], 2)
        events = player.play(samples, language="en", numerals=True, partials=arguments.live)
        finals = [event.text for _, event in events if isinstance(event, Final)]
        groups = ["all", row["kind"], f"{row['voice']} at {row['rate']} Hz"]
        asked.update(groups)
        if any(is_exact(row["written"], final) for final in finals):
            exact.update(groups)
        else:
            print(f"{row['audio']}: {row['written']} is not in {finals}", flush=True)
    for group, count in sorted(asked.items()):
        print(f"{group}: {exact[group]} of {count}")


if __name__ == "__main__":
    main()
