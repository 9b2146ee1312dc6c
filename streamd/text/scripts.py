"""Facts about languages that do not depend on a model."""

import re
from collections.abc import Iterable
from enum import Enum
from functools import cache

import opencc

UNSPACED = frozenset({"zh", "yue", "ja", "th", "lo", "my", "km", "bo"})
"""Written with no spaces between words."""

UNSPACED_CHARACTER = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uff3f]")

HAN_CHARACTER = re.compile("[\u3400-\u9fff]")

UNSPACED_UTF8 = rb"(?:[\xe3-\xe9]|\xe0[\xb8-\xbf]|\xe1[\x80-\x82\x9e]|\xef\xbc)"
"""A pattern for how those characters begin in UTF-8, for tokens that hold only part of one."""

FULL_STOPS = tuple(".。।")
ELLIPSES = ("...", "…")


def joint(before: str, after: str) -> str:
    """What belongs between two stretches of text: a space, or nothing."""
    unspaced = UNSPACED_CHARACTER.match(before[-1:]) and UNSPACED_CHARACTER.match(after)
    return "" if unspaced or not before or not after or before[-1].isspace() else " "


def joined(texts: Iterable[str]) -> str:
    parts: list[str] = []
    for text in filter(None, texts):
        parts.append(joint(parts[-1] if parts else "", text) + text)
    return "".join(parts)


def primary_tag(language: str) -> str:
    """`en` for `en-US`, `en_GB.UTF-8` or `EN`."""
    return re.split("[-_.]", language.strip().lower())[0]


class ChineseScript(Enum):
    """Each value names OpenCC's conversion into that script."""

    SIMPLIFIED = "t2s"
    TRADITIONAL = "s2tw"
    HONG_KONG = "s2hk"

    def convert(self, text: str) -> str:
        return str(_converter(self.value).convert(text))


@cache
def _converter(name: str) -> opencc.OpenCC:
    return opencc.OpenCC(name)


def chinese_script(language: str, example: str) -> ChineseScript:
    """The script that a tag such as `zh-TW` asks for. If it names none, that of `example`, or else simplified."""
    subtags = set(re.split("[-_.]", language.strip().lower())[1:]) if primary_tag(language) == "zh" else set()
    if "hans" in subtags:
        return ChineseScript.SIMPLIFIED
    if subtags & {"hk", "mo"}:
        return ChineseScript.HONG_KONG
    if subtags & {"hant", "tw"}:
        return ChineseScript.TRADITIONAL
    if subtags & {"cn", "sg"} or ChineseScript.SIMPLIFIED.convert(example) == example:
        return ChineseScript.SIMPLIFIED
    return ChineseScript.TRADITIONAL
