"""Holds subtitles to their guidelines: `python scripts/benchmarks/check_subtitles.py TRANSCRIPT.json...`

The inputs come from `streamd transcribe --format json`, so that a recording is transcribed only once. Each is written
as SRT and as WebVTT, and is judged as FFmpeg reads it back. The exit status is 1 if a rule is broken.
"""

import io
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from streamd import Final
from streamd.text.formats import Format, Transcript

SHORTEST_S, LONGEST_S, LINE_CHARACTERS, CHARACTERS_PER_S = 0.8, 7.0, 42, 20
SPARE_S = 0.1  # Cues keep two frames apart, so less than this before the next cue is no time to spare.
MOST_LONE_WORDS = 0.03

TITLE = re.compile(r"\b(Mr|Mrs|Ms|Dr|Prof|St)\.?$|\b(Miss|Mister|Sir)$")
SENTENCE_END = re.compile(r"[.?!]\W*$")
RULES = [
    "under 0.8 s",
    "over 7 s",
    "too wide",
    "overlapping",
    "break after a title",
    "too fast, with time to spare",
    "files changed by FFmpeg",
    "files with words changed",
]


class Cue(NamedTuple):
    start_s: float
    end_s: float
    text: str


def written(finals: list[Final], kind: Format) -> str:
    out = io.StringIO()
    transcript = Transcript(out, kind, "")
    for final in finals:
        transcript.add(final)
    transcript.close()
    return out.getvalue()


def cues_of(srt: str) -> list[Cue]:
    cues = []
    for block in filter(str.strip, srt.split("\n\n")):
        _, timing, text = block.split("\n", 2)
        parts = [float(part) for part in re.findall(r"[0-9.]+", timing.replace(",", "."))]
        start_s, end_s = (hours * 3_600 + minutes * 60 + seconds for hours, minutes, seconds in (parts[:3], parts[3:]))
        cues.append(Cue(start_s, end_s, text.strip()))
    return cues


def read_back(subtitles: str, demuxer: str) -> list[Cue]:
    command = ["ffmpeg", "-v", "error", "-f", demuxer, "-i", "-", "-f", "srt", "-"]
    return cues_of(subprocess.check_output(command, input=subtitles, encoding="utf-8"))


def count(finals: list[Final]) -> Counter[str]:
    srt, counts = written(finals, "srt"), Counter[str]()
    cues = read_back(srt, "srt")
    counts["files changed by FFmpeg"] += not cues == cues_of(srt) == read_back(written(finals, "vtt"), "webvtt")
    shown, said = ("".join("".join(each.text for each in texts).split()) for texts in (cues, finals))
    counts["files with words changed"] += shown != said
    for index, cue in enumerate(cues):
        lines, length_s = cue.text.split("\n"), round(cue.end_s - cue.start_s, 3)
        spare_s = cues[index + 1].start_s - cue.end_s if index + 1 < len(cues) else LONGEST_S
        is_sentence = SENTENCE_END.search(cue.text) and (index == 0 or SENTENCE_END.search(cues[index - 1].text))
        is_fast = len(cue.text) > round(CHARACTERS_PER_S * length_s, 3)
        findings = {
            "cues": True,
            "under 0.8 s": length_s < SHORTEST_S,
            "over 7 s": length_s > LONGEST_S,
            "too wide": len(lines) > 2 or max(map(len, lines)) > LINE_CHARACTERS,
            "overlapping": spare_s < 0,
            "break after a title": any(TITLE.search(line) for line in lines),
            "too fast": is_fast,
            "too fast, with time to spare": is_fast and spare_s > SPARE_S,
            "one word of a longer sentence": len(cue.text.split()) == 1 and not is_sentence,
        }
        counts.update(name for name, found in findings.items() if found)
    return counts


def main(paths: list[str]) -> int:
    counts = Counter[str]()
    for path in paths:
        segments = json.loads(Path(path).read_text(encoding="utf-8"))["segments"]
        counts += count(TypeAdapter(list[Final]).validate_python(segments))
    for name in ["cues", "too fast", "one word of a longer sentence", *RULES]:
        print(f"{counts[name]:6}  {name}")
    too_many_lone_words = counts["one word of a longer sentence"] >= MOST_LONE_WORDS * counts["cues"]
    return int(too_many_lone_words or any(counts[name] for name in RULES))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
