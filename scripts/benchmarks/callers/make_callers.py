# /// script
# requires-python = ">=3.11"
# dependencies = ["piper-tts>=1.8,<2", "huggingface-hub", "soundfile", "soxr"]
# ///
"""Make callers who give numbers, dates, amounts, codes and addresses, and callers who hesitate.

uv run scripts/benchmarks/callers/make_callers.py FOLDER [--seed 2] [--count 100]

Two Piper voices say each text, at 16 kHz and at 8 kHz mu-law.
A bar in a text is a pause, of 0.3 to 1.4 s in a number and of 1.5 s in a hesitation.
Files that are there already are kept, so give each seed a folder of its own.
"""

import argparse
import json
from pathlib import Path
from random import Random

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

RATE = 16_000
VOICES = ("john", "ljspeech")
FORMATS = {RATE: "PCM_16", 8_000: "ULAW"}
QUIET_LEVEL = 0.01
SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
MONTHS = "January February March April May June July August September October November December".split()
DAYS = {1: "first", 2: "second", 3: "third", 5: "fifth", 9: "ninth", 12: "twelfth", 15: "fifteenth", 20: "twentieth"}
DAYS |= {21: "twenty first", 22: "twenty second", 23: "twenty third", 26: "twenty sixth", 28: "twenty eighth"}
GIVEN_NAMES = "john mary david susan peter linda james emma robert alice".split()
FAMILY_NAMES = "smith brown miller wilson jones taylor walker young baker hill".split()
HESITATIONS = (
    "I would like to, um | pay my bill.",
    "I want to move some money to my | savings account.",
    "My account number is | on the letter that you sent.",
    "Could you tell me the | balance of my account?",
    "I lost my card and | I need a new one.",
    "I am calling because | my payment did not arrive.",
    "Please send it to | my home address.",
    "I tried to log in, but | the page would not load.",
    "My name is | Susan Miller.",
    "I need to, uh | change my address.",
)


def spoken(number: int) -> str:
    if number < 20:
        return SMALL[number]
    if number < 100:
        head, rest = TENS[number // 10 - 2], number % 10
    elif number < 1_000:
        head, rest = f"{SMALL[number // 100]} hundred", number % 100
    else:
        head, rest = f"{spoken(number // 1_000)} thousand", number % 1_000
    return f"{head} {spoken(rest)}" if rest else head


def in_groups(random: Random, lead: str, sizes: list[int]) -> tuple[str, str]:
    groups = ["".join(random.choices("0123456789", k=size)) for size in sizes]
    names = [random.choice(["zero", "oh"]), *SMALL[1:10]]
    said = " | ".join(", ".join(names[int(digit)] for digit in group) for group in groups)
    for name in names if random.random() < 0.5 else ():
        said = said.replace(f"{name}, {name}", f"double {name}")
    return f"{lead} {said}.", "".join(groups)


def caller(random: Random, kind: str) -> tuple[str, str]:
    """What is said, and how its value is written."""
    match kind:
        case "card":
            return in_groups(random, "My card number is", [4, 4, 4, 4])
        case "phone":
            return in_groups(random, "You can call me on", [3, 3, 4])
        case "account":
            return in_groups(random, "The account is", [4, 4])
        case "amount":
            dollars, cents = random.randrange(2, random.choice([100, 1_000, 9_000])), random.randrange(2, 100)
            if random.random() < 0.5:
                return f"Please transfer {spoken(dollars)} dollars today.", f"${dollars:,}"
            return f"The bill was {spoken(dollars)} dollars and {spoken(cents)} cents.", f"${dollars:,}.{cents:02}"
        case "date":
            month, day, year = random.choice(MONTHS), random.choice(list(DAYS)), random.randrange(1950, 2000)
            return f"I was born on {month} {DAYS[day]}, nineteen {spoken(year % 100)}.", f"{month} {day}, {year}"
        case "time":
            hour, minute, half = random.randrange(1, 13), random.randrange(5, 60, 5), random.choice(["AM", "PM"])
            said = f"{spoken(hour)} {'oh ' * (minute < 10)}{spoken(minute)} {half[0]}.M."
            return f"Can I come at {said} on Friday?", f"{hour}:{minute:02} {half}"
        case "code":
            code = [*random.choices("BCFHJKLQRSWXY", k=2), *random.choices("123456789", k=4)]
            said = ", ".join(SMALL[int(sign)] if sign.isdigit() else sign for sign in code)
            return f"The booking code is {said}.", "".join(code)
        case "name":
            name = random.choice(FAMILY_NAMES).upper()
            return f"That is spelled {', '.join(name)}.", name
        case "email":
            given, family = random.choice(GIVEN_NAMES), random.choice(FAMILY_NAMES)
            host = random.choice(["gmail", "yahoo", "outlook", "example"])
            return f"My email is {given} dot {family} at {host} dot com.", f"{given}.{family}@{host}.com"
    number, street = random.randrange(11, 100), random.choice(["Main", "Park", "Church", "Market"])
    return f"I live at {spoken(number)} {street} Street.", f"{number} {street} Street"


def voiced(voice: PiperVoice, text: str, pauses_s: list[float]) -> np.ndarray:
    parts = [np.zeros(RATE // 2, np.float32)]
    for phrase, pause_s in zip(text.split(" | "), [*pauses_s, 0], strict=True):
        chunks = list(voice.synthesize(phrase if phrase[-1] in ".?" else f"{phrase},"))
        audio = soxr.resample(np.concatenate([each.audio_float_array for each in chunks]), chunks[0].sample_rate, RATE)
        loud = np.flatnonzero(np.abs(audio) > QUIET_LEVEL)
        parts += [audio[loud[0] : loud[-1]] / 2, np.zeros(round(pause_s * RATE), np.float32)]
    return np.concatenate(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--count", type=int, default=100)
    arguments = parser.parse_args()
    random, kinds = Random(arguments.seed), "card phone account amount date time code name email street".split()
    callers = [(kind, *caller(random, kind)) for kind in (kinds * arguments.count)[: arguments.count]]
    callers += [("hesitation", text, None) for text in HESITATIONS]
    arguments.folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in VOICES:
        path = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
        voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", path + end) for end in ("", ".json")))
        for index, (kind, text, written) in enumerate(callers):
            pauses_s = [round(random.uniform(0.3, 1.4), 2) if written else 1.5 for _ in range(text.count("|"))]
            files = {rate: arguments.folder / f"{name}-{index}-{rate}.wav" for rate in FORMATS}
            facts = {"voice": name, "kind": kind, "text": text, "written": written}
            rows += [{"audio": file.name, "rate": rate, **facts} for rate, file in files.items()]
            if not all(file.exists() for file in files.values()):
                audio = voiced(voice, text, pauses_s)
                for rate, file in files.items():
                    soundfile.write(file, soxr.resample(audio, RATE, rate), rate, FORMATS[rate])
    (arguments.folder / "callers.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
