"""How common each word is in each of a model's languages, by the lists of `wordfreq`."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from streamd.audio import Floats
from streamd.models.parakeet.guiding.alphabets import ALPHABETS, letters_in

# These are natural logarithms of a word's share of all text. The lists end at one in a million.
UNLISTED = -16.0
RARE = math.log(3e-6)
COMMON = math.log(3e-5)
_UNLISTED_IN_SHORT = -14.5  # A short list lacks most words, so that says less.
_MISSPELT = -20.0  # With a letter that the language does not have.

_LIST_NAMES = {"hr": "sh"}
# wordfreq lacks these languages. Their commonest words, roughly in order, are enough to tell them from the others.
_SHORT_LISTS = {
    "et": """ja on ei et ta see kui oli ka ma aga oma mis siis seda nii või kes ning veel mida selle kas me sa nad
        juba kõik väga nagu ole pole kuid tema mina meie nüüd olen üks kus siin ainult midagi minu tuleb saab palju
        sest pärast olla mitte need neid kuidas miks jah tere aitäh palun täna aasta eesti hea teie mul kaks võib""",
    "mt": """li l il u ta tal ma fil biex minn għal dan kien hu din fuq jew kif se lill mill hemm kull huwa hija wara
        jien aħna meta kienet oħra ukoll fejn iżda imma jekk qed għandu għandi kollha ħafna issa mhux dawn wieħed
        bħala bejn għax xi fl fit tiegħu iva le grazzi bonġu illum malta sena hawn tajjeb għall kienu inti qabel""",
}
_COMMONEST_SHARE = 0.04  # By Zipf's law, the nth word has an nth of this.
_NATS_PER_BAND = math.log(10) / 100
_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)*")
_REMEMBERED = 4_096


def _bands(code: str) -> Iterator[tuple[float, Sequence[str]]]:
    """A language's words, in groups that are equally common."""
    if code in _SHORT_LISTS:
        ranked = enumerate(_SHORT_LISTS[code].split(), start=1)
        yield from ((math.log(_COMMONEST_SHARE / rank), [word]) for rank, word in ranked)
    elif code in ALPHABETS:
        import wordfreq  # It is large, and a model with no known language needs none of it.

        # The other ways to a list keep it in memory for good.
        bands = wordfreq.read_cBpack(wordfreq.available_languages("small")[_LIST_NAMES.get(code, code)])
        yield from ((-index * _NATS_PER_BAND, words) for index, words in enumerate(bands))


class Lexicon:
    """All of a model's streams share it. It keeps a million words as their hashes, in 12 MB."""

    def __init__(self, languages: Collection[str]) -> None:
        self.languages = sorted(languages)
        self.fully_listed = frozenset(ALPHABETS.keys() - _SHORT_LISTS.keys()).intersection(languages)
        self._lists = []
        for code in self.languages:
            bands = list(_bands(code))
            hashes = np.fromiter(map(hash, chain.from_iterable(words for _, words in bands)), np.int64)
            shares = np.repeat(np.array([share for share, _ in bands], np.float32), [len(words) for _, words in bands])
            order = hashes.argsort()
            self._lists.append((hashes[order], shares[order]))
        self.shares = lru_cache(maxsize=_REMEMBERED)(self._shares)
        self.share = lru_cache(maxsize=_REMEMBERED)(self._share)

    def _share(self, text: str, language: str) -> float:
        """The logarithm of a word's share in one language, or in the likeliest if that is not one of these."""
        if (shares := self.shares(text)) is None:
            return 0.0
        return float(shares[self.languages.index(language)] if language in self.languages else shares.max())

    def _shares(self, text: str) -> Floats | None:
        """For each language; None for a number or a mark. A word such as "l'eau" is as rare as its rarest part."""
        words = _WORD.findall(text)
        if not words or not self.languages:
            return None
        parts = [np.min([self._look_up(part) for part in word.split("'")], axis=0) for word in words]
        wholes = [self._look_up(word) if "'" in word else part for word, part in zip(words, parts, strict=True)]
        return np.asarray(np.maximum(parts, wholes).min(axis=0))

    def _look_up(self, word: str) -> Floats:
        key, letters, found = hash(word.casefold()), letters_in(word), []
        for code, (hashes, shares) in zip(self.languages, self._lists, strict=True):
            if (at := hashes.searchsorted(key)) < len(hashes) and hashes[at] == key:
                found.append(shares[at])
            elif not letters <= ALPHABETS.get(code, letters):
                found.append(_MISSPELT)
            else:
                found.append(UNLISTED if code in self.fully_listed else _UNLISTED_IN_SHORT)
        return np.array(found, np.float32)
