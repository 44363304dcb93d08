"""The score of a connection: its novelty, and its likeness to a labelled attack."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from vedette.detectors.novelty import Novelty, NoveltyScore
from vedette.incidents.grouping import FAINT
from vedette.kernels.index import combine, distinct_keys
from vedette.model.clusters import Nearest
from vedette.model.data import TrafficModel
from vedette.networks.nearest_by_kind import nearest_by_kind
from vedette.scoring.scorer import Judgement, Match, Scorer
from vedette.traffic.reasons import TrafficExplainer


class TrafficScorer(Scorer):
    model: TrafficModel

    def __init__(self, model: TrafficModel) -> None:
        self.model, settings = model, Novelty.settings_in(model)
        self.novelty = NoveltyScore(settings, model.normal(model.channels), model.normal(model.sample))
        self._gaps = model.encoder.squared_gaps(model.clusters.prototypes)
        self.reasons = TrafficExplainer(model, self.novelty)

    def assess(self, rows: pl.DataFrame, *, cup: bool = False) -> pl.DataFrame:
        return rows.with_columns_seq(self.outcome(rows, cup))

    def judge(self, rows: pl.DataFrame) -> Judgement:
        match, limit = self._match(rows), self.model.thresholds.distance
        novelty = self.novelty(rows, match.distance) / limit if limit else np.zeros(len(rows), np.float32)
        likeness = np.where(match.by_person, match.nearness, self._agreed(match, novelty))
        known = likeness >= 1
        # Being somewhat like an attack, but more like normal, is no evidence. Far from the attacks too is unusual.
        likeness = np.where(known, likeness, likeness * FAINT)
        known &= (match.from_attack <= (limit or np.inf)) | (likeness >= novelty)
        return self._combine(match, novelty, likeness, known)

    def _measure(self, rows: pl.DataFrame) -> Iterable[np.ndarray]:
        """Connections are of few kinds, so most prototypes can be ruled out by their categories alone."""
        encoder, clusters = self.model.encoder, self.model.clusters
        if encoder.scaling == "unit":  # which mixes the numbers into the categories
            return super()._measure(rows)
        numbers, codes = encoder.scaled(rows), encoder.codes(rows)
        together = np.zeros(len(rows), np.uint32)
        for gaps, own in zip(self._gaps, codes, strict=True):
            together = together * len(gaps) + own
        firsts, kinds = distinct_keys(combine(together))
        offsets = np.zeros((len(firsts), len(clusters.prototypes)))
        for gaps, own in zip(self._gaps, codes, strict=True):
            offsets += gaps[own[firsts]]

        def nearest(among: np.ndarray) -> Nearest:
            if not among.any():
                return Nearest.none(len(rows))
            prototypes = clusters.prototypes[among, : len(numbers)]
            index, distance = nearest_by_kind(numbers, kinds, prototypes, offsets[:, among])
            return Nearest(np.flatnonzero(among).take(index), distance)

        predicted = map(self._predict, encoder.blocks(rows) if self.model.classifier else [numbers])
        normal = nearest(clusters.normal)
        return *normal, *nearest(~clusters.normal), normal.distance, *map(np.concatenate, zip(*predicted, strict=True))

    def _agreed(self, match: Match, novelty: np.ndarray) -> np.ndarray:
        """A day's labels show few attacks, and what follows from them is wrong in the corners.

        So two of three must agree: the nearest prototype, the classifier (or else a clear margin), and a fair distance
        from normal. A network that was asked for by name decides alone.
        """
        model, settings = self.model, self.novelty.settings
        if model.provenance.recipe.network != "auto" or not model.thresholds.distance:
            return match.opinion
        second = match.opinion if model.classifier else match.nearness / settings.clear_likeness
        low, high = np.minimum(match.nearness, second), np.maximum(match.nearness, second)
        return np.clip(novelty / settings.fair_distance, low, high)
