"""The scripted model, made to write English. Each word that a test says is given a pair of tones."""

from dataclasses import replace

import numpy as np

from streamd.models.scripted import WORDS, Scripted, voice

_SPELLINGS = {}


def said(*parts):
    """Each part is text, or seconds of silence."""
    for word in " ".join(part for part in parts if isinstance(part, str)).split():
        _SPELLINGS.setdefault(word, WORDS[37 * len(_SPELLINGS) % len(WORDS)])
    return np.concatenate(
        [
            voice(map(_SPELLINGS.get, part.split())) if isinstance(part, str) else np.zeros(int(16_000 * part), "f")
            for part in parts
        ]
    )


def in_english(update, style=str):
    english = {f" {tones}": f" {style(word)}" for word, tones in _SPELLINGS.items()}
    settled, tentative = (
        [replace(p, text=english[p.text]) for p in each] for each in (update.settled, update.tentative)
    )
    return replace(update, settled=settled, tentative=tentative)


class English(Scripted):
    def __init__(self, style=str):
        super().__init__()
        self._style = style

    def step(self, batch, threads=1):
        return [in_english(update, self._style) for update in super().step(batch, threads)]
