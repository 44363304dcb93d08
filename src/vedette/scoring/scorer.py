"""One score per row. At 1 or more, the row alone is worth an incident.

It is made of two parts, each scaled to its threshold: `likeness` to a known attack, and `novelty`, the distance from
everything normal. The higher counts, or under a per-row budget the two are `pooled`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.kdd.cup import cheapest_class
from vedette.model.classifier import ANY_ATTACK
from vedette.model.clusters import Nearest
from vedette.model.data import Model
from vedette.scoring.reasons import Explainer


class Match(NamedTuple):
    """What the networks make of each row."""

    prototype: np.ndarray  # the nearest
    by_person: np.ndarray  # whether a person labelled its cluster, which then has the last word on likeness
    attack: np.ndarray  # the nearest attack prototype
    from_attack: np.ndarray
    nearness: np.ndarray  # from 0, on a normal prototype, to 2, on an attack's; 1 or more if that is the nearer
    opinion: np.ndarray  # the classifier's likeness, or without one the nearness
    probabilities: np.ndarray  # of the classifier's attacks; empty without one
    distance: np.ndarray  # from normal, as far as the row's vector tells


class Judgement(NamedTuple):
    score: np.ndarray
    known: np.ndarray  # whether the row is taken for a known attack
    match: Match


def pooled(novelty: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    """One score from two, each scaled to its threshold: nearly unusual and nearly a known attack is enough."""
    return (novelty.astype(np.float64) ** 4 + likeness**2) ** 0.25


class Scorer(ABC):
    """Stateless. Traffic and tables each say how a row is judged."""

    model: Model
    reasons: Explainer

    @abstractmethod
    def judge(self, rows: pl.DataFrame) -> Judgement: ...

    @abstractmethod
    def assess(self, rows: pl.DataFrame, *, cup: bool = False) -> pl.DataFrame:
        """The rows with their `outcome`."""

    def outcome(self, rows: pl.DataFrame, cup: bool) -> pl.DataFrame:
        """`score`, `cluster` and `verdict` (an attack's name, or null); with `cup`, also the KDD `cup_class`."""
        score, known, match = self.judge(rows)
        attacks, likeliest, probabilities = self._likeliest_attack(match)
        verdict = pl.Series("verdict", [*attacks, None], pl.String)[np.where(known, likeliest, len(attacks))]
        cluster = pl.Series("cluster", self.model.clusters.owners.take(match.prototype))
        classes = [cheapest_class(attacks, likeliest, probabilities)] if cup else []
        return pl.DataFrame([pl.Series("score", score, pl.Float32), cluster, verdict, *classes])

    def _match(self, rows: pl.DataFrame) -> Match:
        normal, from_normal, attack, from_attack, distance, probabilities, doubt = self._measure(rows)
        nearer = from_attack < from_normal
        prototype = np.where(nearer, attack, normal)
        nearness = 2 * from_normal / np.maximum(from_normal + from_attack, 1e-12)
        nearness = np.where(nearer, np.maximum(nearness, 1), np.minimum(nearness, 0.999))  # despite rounding
        opinion = np.sqrt(doubt / self.model.thresholds.doubt) if self.model.classifier else nearness
        by_person = self.model.clusters.by_person.take(prototype)
        return Match(prototype, by_person, attack, from_attack, nearness, opinion, probabilities, distance)

    def _measure(self, rows: pl.DataFrame) -> Iterable[np.ndarray]:
        """The `Nearest` normal and attack prototypes, the `distance` from normal, and what `_predict` gives."""
        clusters = self.model.clusters
        search_normal, search_attacks = clusters.search(clusters.normal), clusters.search(~clusters.normal)

        def measure(vectors: np.ndarray) -> tuple[np.ndarray, ...]:
            normal = search_normal(vectors)
            return *normal, *search_attacks(vectors), self._distance(vectors, normal), *self._predict(vectors)

        return map(np.concatenate, zip(*map(measure, self.model.encoder.blocks(rows)), strict=True))

    def _predict(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.model.classifier.predict(vectors) if self.model.classifier else (np.empty(0), np.empty(0))

    def _distance(self, vectors: np.ndarray, normal: Nearest) -> np.ndarray:
        return normal.distance

    def _combine(self, match: Match, novelty: np.ndarray, likeness: np.ndarray, known: np.ndarray) -> Judgement:
        score = np.maximum(likeness, novelty)
        if self.model.thresholds.pools:
            score = np.where(match.by_person, score, pooled(novelty, likeness))
            known = known | ~match.by_person & (score >= 1) & (likeness >= novelty**2)
        return Judgement(score, known, match)

    def _likeliest_attack(self, match: Match) -> tuple[list[str], np.ndarray, np.ndarray | None]:
        """The attacks' names, each row's place in them were it an attack, and their probabilities if there are any."""
        clusters, classifier = self.model.clusters, self.model.classifier
        nearest = clusters.attack_codes.take(match.attack)
        if not classifier or (classifier.attacks == [ANY_ATTACK] and clusters.attacks):
            return clusters.attacks, nearest, None
        labelled = match.by_person & (match.nearness >= 1)
        likeliest = np.where(labelled, len(classifier.attacks) + nearest, match.probabilities.argmax(axis=1))
        return classifier.attacks + clusters.attacks, likeliest, match.probabilities
