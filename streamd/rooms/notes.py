"""What editors say about a room besides its captions: the names of its voices, and terms for its talks."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

TERMS = "terms"
"""A store holds a room's notes as pairs of strings. This key has the terms, as JSON. The others are voices."""

MAX_VOICES = 10_000


@dataclass(frozen=True, slots=True)
class Notes:
    names: Mapping[int, str] = field(default_factory=dict)
    terms: tuple[str, ...] = ()

    @classmethod
    def of(cls, stored: Mapping[str, str]) -> Self:
        names = sorted((int(key), name) for key, name in stored.items() if key.isdecimal())
        return cls(dict(names), tuple(json.loads(stored.get(TERMS, "[]"))))
