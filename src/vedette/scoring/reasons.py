"""Why a row stands out, in real units: the features that make up most of its distance from normal."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from vedette.features.traffic import Feature
from vedette.incidents.incident import Reason
from vedette.model.data import Model

MAX_REASONS = 3
_MIN_SHARE = 0.1  # of the strongest feature's share, for a further reason to be worth giving
# A number inside the prototype's own range explains little, and one beyond anything normal explains best.
_IN_RANGE_WEIGHT, _ABOVE_MAX_WEIGHT = 0.05, 2
_UNSEEN = 1e-3  # a category's entry in every normal prototype is below this if normal rows never had it


class Shares(NamedTuple):
    names: list[str]
    shares: np.ndarray  # shape (rows, names): each one's part of each row's squared novelty
    prototypes: np.ndarray  # that each row is measured from


class Explainer(ABC):
    model: Model

    def explain(self, rows: pl.DataFrame) -> list[list[Reason]]:
        """Each row's reasons, strongest first."""
        names, shares, prototypes = self._shares(rows)
        explained = []
        for row, share, prototype in zip(rows.iter_rows(named=True), shares, prototypes.tolist(), strict=True):
            reasons: dict[str, Reason] = {}
            for place in np.argsort(-share, kind="stable").tolist():
                if reasons and (len(reasons) == MAX_REASONS or share[place] <= _MIN_SHARE * share.max()):
                    break
                reason = self._reason(names[place], row, prototype)
                reasons.setdefault(self._family(reason.feature), reason)
            explained.append(list(reasons.values()))
        return explained

    def strongest(self, rows: pl.DataFrame) -> pl.Series:
        """The first reason of every row, as text. Each distinct reason is worded once."""
        names, shares, prototypes = self._shares(rows)
        strongest = shares.argmax(axis=1)
        reasons = pl.repeat(None, len(rows), dtype=pl.String, eager=True).alias("reason")
        for place in np.unique(strongest).tolist():
            which = np.flatnonzero(strongest == place)
            needed = [name for name in self._depends_on(names[place]) if name in rows]
            facts = rows[needed][which].with_columns(prototype=prototypes[which])
            distinct = facts.unique()
            texts = [str(self._reason(names[place], row, row["prototype"])) for row in distinct.iter_rows(named=True)]
            worded = facts.join(
                distinct.with_columns(text=pl.Series(texts)), on=facts.columns, nulls_equal=True, maintain_order="left"
            )
            reasons.scatter(which, worded["text"])
        return reasons

    @abstractmethod
    def _terms(self, vectors: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
        """Each entry's part of its vector's squared distance."""

    @abstractmethod
    def _reason(self, name: str, row: dict[str, Any], prototype: int) -> Reason: ...

    def _family(self, name: str) -> str:
        """A row gets one reason from each family."""
        return name

    def _depends_on(self, name: str) -> list[str]:
        """The columns that the wording of this reason needs."""
        return [name]

    def _shares(self, rows: pl.DataFrame) -> Shares:
        return self._vector_shares(rows, self.model.encoder.transform(rows))

    def _vector_shares(self, rows: pl.DataFrame, vectors: np.ndarray) -> Shares:
        clusters, encoder = self.model.clusters, self.model.encoder
        prototypes = clusters.nearest(vectors, clusters.normal).prototype
        centres = clusters.prototypes[prototypes]
        shares = np.add.reduceat(self._terms(vectors, prototypes), encoder.starts[:-1], axis=1)
        for place, (start, end) in enumerate(pairwise(encoder.starts)):
            if end > start + 1:  # a category that is the prototype's commonest explains nothing
                shares[:, place] *= vectors[:, start:end].argmax(axis=1) != centres[:, start:end].argmax(axis=1)
        values = encoder.values(rows).T
        in_range = (clusters.lows[prototypes] <= values) & (values <= clusters.highs[prototypes])
        above_max = values > clusters.highs[clusters.normal].max(axis=0, initial=-np.inf)
        weights = np.where(in_range, _IN_RANGE_WEIGHT, np.where(above_max, _ABOVE_MAX_WEIGHT, 1))
        shares[:, : len(encoder.numbers)] *= weights
        return Shares(encoder.columns, shares, prototypes)

    def _usual(self, name: str, value: Any, prototype: int, feature: Feature) -> str:
        clusters, encoder = self.model.clusters, self.model.encoder
        place = encoder.columns.index(name)
        if prototype < 0:
            return "no cluster is labelled normal"
        if name in encoder.vocabulary:
            block = clusters.prototypes[:, encoder.starts[place] : encoder.starts[place + 1]]
            known = encoder.vocabulary[name]
            if encoder.categories != "one-hot" or not known:
                return "unlike the nearest normal cluster"
            if value not in known or block[clusters.normal, known.index(value)].max() < _UNSEEN:
                return "not seen in normal traffic"
            return f"baseline for similar traffic: {known[block[prototype, :-1].argmax()]}"
        low, high = clusters.lows[prototype, place], clusters.highs[prototype, place]
        maximum = clusters.highs[clusters.normal, place].max()
        if value is not None and np.float32(value) > maximum:
            return f"baseline: at most {feature.show(maximum)}"
        if value is not None and np.float32(value) > high:
            return f"baseline for similar traffic: at most {feature.show(high)}"
        if value is not None and np.float32(value) < low:
            return f"baseline for similar traffic: at least {feature.show(low)}"
        least, most = feature.show(low), feature.show(high)
        return f"baseline for similar traffic: {least}" + ("" if least == most else f" to {most}")
