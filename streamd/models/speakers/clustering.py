"""Groups one stream's phrases by voice, and thinks again about the recent ones whenever another is heard.

Any phrase that is like no other starts a cluster, so there are clusters for a laugh or for two people at once. One
counts as a voice only when it has enough speech and clearly differs from the larger voices, and only voices get labels.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamd.audio import Floats
from streamd.models.speakers.embedding import WIDTH, unit
from streamd.models.speakers.likeness import evidence, posteriors

MAX_SPEAKERS = 20
REMEMBERED_PHRASES = 400  # This is about ten minutes of speech. Older phrases live on only in their clusters' sums.

_MAX_CLUSTERS = 2 * MAX_SPEAKERS
_NOD_S = 0.5  # Everyone's "mm-hmm" sounds alike, so this much of each phrase does not count towards a voice.
_SMALL_SHARE = 0.25  # A cluster with less of the speech than this may be only the odd phrases of a larger voice.
_PROVEN_S = 4.0  # A voice with this much speech stays one, however small its share becomes.
_SURE = 0.95  # A phrase that belongs to a voice with this probability gets its label at once.
_LOOK_AHEAD_S = 3.0  # Any other waits for this much further speech, or for the end of the speech.
_LOOK_AHEAD_PHRASES = 6
_NONE = -1

_Numbers = NDArray[np.intp]


class _Caution(NamedTuple):
    """What it takes for a cluster to be a voice."""

    same_voice: float  # The likeness above which two stretches of speech are more likely one voice than two.
    seconds: float
    log_odds: float  # The evidence that it differs from every voice so far.
    log_odds_if_small: float  # It needs this much more for each factor of e by which its share is small.


_UNCOUNTED = _Caution(0.74, 1.0, 0.5, 2.5)
_COUNTED = _Caution(0.8, 0.1, 0.3, 0.0)  # Where the caller says how many speak, no extra label can come of boldness.


@dataclass(eq=False, repr=False)
class _Cluster:
    """The sum and the seconds are of the speech that is not among the remembered phrases."""

    total: Floats = field(default_factory=lambda: np.zeros(WIDTH, np.float32))
    seconds: float = 0.0
    label: int | None = None
    is_known: bool = False


class Voices:
    """Phrases are numbered from 0 as they are heard. The result depends only on them, and on where speech ends."""

    def __init__(self, count: int | None) -> None:
        """There are never more than `count` labels."""
        self._count, self._caution = count, _COUNTED if count else _UNCOUNTED
        self._clusters: list[_Cluster] = []
        self._voices: list[int] = []  # These are places in `_clusters`.
        self._next_label = 0
        self._forgotten = 0
        # Each array has a row for each remembered phrase.
        self._embeddings = np.zeros((0, WIDTH), np.float32)
        self._seconds = self._changes = np.zeros(0, np.float32)
        self._homes: _Numbers = np.zeros(0, np.intp)  # Its cluster.
        self._labels: _Numbers = np.zeros(0, np.intp)  # What the caller was last told, for those that have a label.

    def enrol(self, embedding: Floats, seconds: float) -> None:
        """Add a voice that is known beforehand. It takes the next label."""
        self._clusters.append(_Cluster(embedding * np.float32(seconds), seconds, self._next_label, is_known=True))
        self._next_label += 1

    def hear(self, embedding: Floats, seconds: float, change: float) -> list[int]:
        """Returns the first labels of the oldest phrases that have had none."""
        if len(self._homes) == REMEMBERED_PHRASES:
            self._forget_oldest()
        self._embeddings = np.vstack([self._embeddings, embedding])
        self._seconds = np.append(self._seconds, np.float32(max(seconds, 1e-3)))
        self._changes = np.append(self._changes, np.float32(change))
        self._homes = np.append(self._homes, len(self._clusters))
        self._clusters.append(_Cluster())
        chances = self._regroup()
        ready = len(self._labels)
        while ready < len(chances) and (
            chances[ready] >= _SURE
            or self._seconds[ready + 1 :].sum() >= _LOOK_AHEAD_S
            or len(chances) - ready > _LOOK_AHEAD_PHRASES
        ):
            ready += 1
        return self._first_labels(ready)

    def close(self) -> list[int]:
        """Speech has ended, so every phrase gets its first label."""
        return self._first_labels(len(self._homes))

    def changes(self) -> dict[int, int]:
        """The phrases whose labels have changed since the caller was last told them."""
        if not len(self._labels):
            return {}
        old, self._labels = self._labels, self._best_labels(len(self._labels))
        return {self._forgotten + int(row): int(self._labels[row]) for row in np.flatnonzero(old != self._labels)}

    def _forget_oldest(self) -> None:
        home = self._clusters[self._homes[0]]
        if self._homes[0] in self._voices:
            home.total = home.total + self._seconds[0] * self._embeddings[0]
            home.seconds += float(self._seconds[0])
        self._embeddings, self._seconds, self._changes = self._embeddings[1:], self._seconds[1:], self._changes[1:]
        self._homes, self._labels = self._homes[1:], self._labels[1:]
        self._forgotten += 1

    def _sums(self) -> tuple[Floats, Floats]:
        """Each cluster's embeddings, weighted by their seconds, and those seconds."""
        shares = (np.arange(len(self._clusters))[:, None] == self._homes) * self._seconds
        totals = np.einsum("cp,pw->cw", shares, self._embeddings) + [each.total for each in self._clusters]
        return totals, shares.sum(axis=1) + np.array([each.seconds for each in self._clusters], np.float32)

    def _phrase_evidence(self) -> Floats:
        """For each phrase and cluster. A phrase is left out of its own cluster, so one that is alone there gets 0."""
        totals, seconds = self._sums()
        own = (self._homes[:, None] == np.arange(len(totals))) * self._seconds[:, None]
        products = np.einsum("pw,cw->pc", self._embeddings, totals)
        lengths = np.sqrt(np.maximum((totals**2).sum(axis=1) - 2 * own * products + own**2, 1e-6))
        log_odds = evidence((products - own) / lengths, self._seconds[:, None], seconds - own, self._caution.same_voice)
        return np.where(seconds - own > 1e-4, log_odds, np.float32(0))

    def _cluster_evidence(self) -> tuple[Floats, Floats]:
        """For each pair of clusters, and each cluster's seconds."""
        totals, seconds = self._sums()
        centres = unit(totals)
        return evidence(
            np.einsum("aw,bw->ab", centres, centres), seconds[:, None], seconds, self._caution.same_voice
        ), seconds

    def _regroup(self) -> Floats:
        """Returns how sure it is that each phrase is of a voice, and of which."""
        self._merge()
        chances = posteriors(self._phrase_evidence(), self._changes)
        self._homes = chances.argmax(axis=1)
        seconds = self._sums()[1]
        sure = chances.max(axis=1)
        for place in reversed(np.flatnonzero(seconds == 0).tolist()):
            self._remove(place)
        self._merge()
        self._choose_voices()
        return np.where(np.isin(self._homes, self._voices), sure, np.float32(0))

    def _remove(self, place: int) -> None:
        del self._clusters[place]
        self._homes = self._homes - (self._homes > place)

    def _merge(self) -> None:
        while len(self._clusters) > 1:
            log_odds, seconds = self._cluster_evidence()
            known = np.array([each.is_known for each in self._clusters])
            log_odds[np.eye(len(known), dtype=bool) | np.outer(known, known)] = -np.inf
            pair = divmod(int(log_odds.argmax()), len(known))
            if log_odds[pair] <= 0 and len(known) <= _MAX_CLUSTERS:
                return
            gone, kept = sorted(pair, key=lambda place: (known[place], seconds[place]))
            lesser, greater = self._clusters[gone], self._clusters[kept]
            greater.total, greater.seconds = greater.total + lesser.total, greater.seconds + lesser.seconds
            greater.label = lesser.label if greater.label is None else greater.label
            self._homes = np.where(self._homes == gone, kept, self._homes)
            self._remove(gone)

    def _choose_voices(self) -> None:
        log_odds, seconds = self._cluster_evidence()
        substance = np.array([each.seconds for each in self._clusters], float)
        np.add.at(substance, self._homes, np.maximum(self._seconds - _NOD_S, 0))
        is_proven = (substance >= _PROVEN_S) & [each.label is not None for each in self._clusters]
        smallness = np.where(is_proven, 0, np.log1p(_SMALL_SHARE * self._seconds.sum() / seconds))
        least_log_odds = self._caution.log_odds + self._caution.log_odds_if_small * smallness
        voices = [place for place, each in enumerate(self._clusters) if each.is_known] or [int(seconds.argmax())]
        while len(voices) < (self._count or MAX_SPEAKERS):
            differs = -log_odds[voices].max(axis=0)
            merits = np.where((substance >= self._caution.seconds) & (differs >= least_log_odds), differs * seconds, 0)
            if not merits.any():
                break
            voices.append(int(merits.argmax()))
        self._voices = voices

    def _first_labels(self, until: int) -> list[int]:
        if until == len(self._labels):
            return []
        new = self._best_labels(until)[len(self._labels) :]
        self._labels = np.append(self._labels, new)
        return [int(label) for label in new]

    def _best_labels(self, until: int) -> _Numbers:
        chances = posteriors(self._phrase_evidence()[:, self._voices], self._changes)
        places = np.array(self._voices)[chances[:until].argmax(axis=1)]
        labels = np.zeros(until, np.intp)
        for place in dict.fromkeys(places.tolist()):
            labels[places == place] = self._label_of(place)
        return labels

    def _label_of(self, place: int) -> int:
        """A new voice takes over a label that its phrases were given and no voice has.

        Another is used again only if the count allows no more, or if it is the first, which is given on trust.
        """
        cluster = self._clusters[place]
        if cluster.label is not None:
            return cluster.label
        taken = {self._clusters[voice].label for voice in self._voices}
        had = Counter(self._labels[self._homes[: len(self._labels)] == place].tolist())
        free = [label for label, _ in had.most_common() if label not in taken]
        if self._next_label in (1, self._count):
            free += [label for label in range(self._next_label) if label not in taken]
        label = int(free[0]) if free else self._next_label
        self._next_label = max(self._next_label, label + 1)
        for other in self._clusters:
            other.label = None if other.label == label else other.label
        cluster.label = label
        return label
