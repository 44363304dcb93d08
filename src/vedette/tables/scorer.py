"""The score of a table's row, and its reasons.

A table's columns have no known weights. So in novelty each counts by how little it varies around the nearest normal
prototype, and on a log scale, so that several odd columns outweigh one wild one (a Student's t likelihood).
"""

import secrets
from typing import Any

import numpy as np
import polars as pl

from vedette.connections import column_name
from vedette.features.wording import said
from vedette.incidents.incident import Reason
from vedette.kernels.index import distinct_keys
from vedette.model.clusters import Nearest
from vedette.model.data import Model
from vedette.scoring.reasons import Explainer
from vedette.scoring.scorer import Judgement, Scorer
from vedette.tables.summaries import feature_of


def novelty(vectors: np.ndarray, nearest: np.ndarray, prototypes: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    return np.sqrt(_terms(vectors, nearest, prototypes, spreads).sum(axis=1))


def _terms(vectors: np.ndarray, nearest: np.ndarray, prototypes: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    gaps = vectors - prototypes[nearest]
    gaps /= spreads[nearest]
    return np.log1p(np.square(gaps, out=gaps), out=gaps)


class TableScorer(Scorer):
    def __init__(self, model: Model) -> None:
        self.model, self.reasons = model, TableExplainer(model)

    def assess(self, rows: pl.DataFrame, *, cup: bool = False) -> pl.DataFrame:
        """Each different row is judged once: a flood fills a table with the same few."""
        features = rows.select(self.model.encoder.columns)
        firsts, places = distinct_keys(features.hash_rows(secrets.randbits(63)).to_numpy())
        return rows.with_columns(self.outcome(features[firsts], cup)[places])

    def judge(self, rows: pl.DataFrame) -> Judgement:
        match, limit = self._match(rows), self.model.thresholds.distance
        scaled = match.distance / limit if limit else np.zeros(len(rows), np.float32)
        likeness = np.where(match.by_person, match.nearness, match.opinion)
        judgement = self._combine(match, scaled, likeness, likeness >= 1)
        if self.model.classifier:  # a sure known attack ranks above a row that is only very unusual
            return judgement._replace(score=np.maximum(judgement.score, likeness**2))
        return judgement

    def _distance(self, vectors: np.ndarray, normal: Nearest) -> np.ndarray:
        clusters = self.model.clusters
        if self.model.thresholds.distance and clusters.normal.any():
            return novelty(vectors, normal.prototype, clusters.prototypes, clusters.spreads)
        return normal.distance


class TableExplainer(Explainer):
    def __init__(self, model: Model) -> None:
        self.model = model

    def _terms(self, vectors: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
        return _terms(vectors, prototypes, self.model.clusters.prototypes, self.model.clusters.spreads)

    def _observed(self, name: str, rows: pl.DataFrame) -> pl.Series:
        return said(feature_of(name), rows[name])

    def _reason(self, name: str, row: dict[str, Any], prototype: int) -> Reason:
        feature = feature_of(name)
        return Reason(column_name(name), feature.say(row[name], ""), self._usual(name, row[name], prototype, feature))
