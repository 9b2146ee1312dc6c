"""OpenAI's `diarized_json`: the known speakers of a request, and the segments of its answer."""

import base64
import io
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.containers import Recording
from streamd.errors import AudioError, SettingsError
from streamd.events import Final

MAX_KNOWN_SPEAKERS = 4
MAX_NAME_CHARACTERS = 100
_SHORTEST_S, _LONGEST_S = 2, 10
_PADDING_S = 0.2  # A codec may add or drop this much.


def check_known(names: Sequence[str], references: Sequence[str]) -> None:
    if len(names) != len(references):
        raise SettingsError("known_speaker_names and known_speaker_references must have the same number of entries")
    if len(names) > MAX_KNOWN_SPEAKERS:
        raise SettingsError(f"there may be {MAX_KNOWN_SPEAKERS} known speakers at most")
    if any(len(name) > MAX_NAME_CHARACTERS for name in names):
        raise SettingsError(f"a known speaker's name is longer than {MAX_NAME_CHARACTERS} characters")


def known_voices(references: Sequence[str]) -> list[Floats]:
    """Blocks while it decodes them."""
    voices = []
    for number, reference in enumerate(references, 1):
        try:
            voices.append(_decoded(reference))
        except AudioError as error:
            raise SettingsError(f"entry {number} of known_speaker_references: {error}") from None
    return voices


def _decoded(reference: str) -> Floats:
    head, _, payload = reference.partition(",")
    try:
        data = base64.b64decode(payload) if head.startswith("data:") and head.endswith(";base64") else b""
    except ValueError:
        data = b""
    if not data:
        raise AudioError("it must be a data URL, such as data:audio/wav;base64,...")
    blocks, seconds = [], 0.0
    with Recording(io.BytesIO(data)) as recording:
        for block in recording:
            blocks.append(block)
            if (seconds := seconds + len(block) / SAMPLE_RATE) > _LONGEST_S + _PADDING_S:
                break
    if not _SHORTEST_S - _PADDING_S <= seconds <= _LONGEST_S + _PADDING_S:
        raise AudioError(f"it must last from {_SHORTEST_S} to {_LONGEST_S} s")
    return np.concatenate(blocks)


class DiarizedSegments:
    """Known speakers have the first labels. Everyone else gets a letter, in the order in which they appear."""

    def __init__(self, known_names: Sequence[str]) -> None:
        self._names: dict[int | None, str] = dict(enumerate(known_names))
        letters = (first + second for first in ["", *ascii_uppercase] for second in ascii_uppercase)
        self._letters = (letter for letter in letters if letter not in known_names)
        self._count = 0

    def next(self, final: Final) -> dict[str, Any]:
        if final.speaker not in self._names:
            self._names[final.speaker] = next(self._letters)
        self._count += 1
        return {
            "type": "transcript.text.segment",
            "id": f"seg_{self._count:03}",
            "start": final.start,
            "end": final.end,
            "text": final.text,
            "speaker": self._names[final.speaker],
        }
