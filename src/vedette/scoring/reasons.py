"""Why a row stands out, in real units: the features that make up most of its distance from normal."""

from abc import ABC, abstractmethod
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from vedette.features.encoder import BLOCK
from vedette.features.traffic import Feature
from vedette.incidents.incident import Reason
from vedette.kernels.index import distinct_rows
from vedette.kernels.jit import helper, kernel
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
        """The first reason of every row, as text. Each case is worded once, and filled in with its rows' values."""
        names, shares, prototypes = self._shares(rows)
        strongest = shares.argmax(axis=1)
        places, texts = [], []
        for place in np.flatnonzero(np.bincount(strongest)).tolist():
            name, which = names[place], np.flatnonzero(strongest == place)
            own, nearest = (
                rows[[column for column in self._depends_on(name) if column in rows]][which],
                prototypes[which],
            )
            firsts, cases = distinct_rows(*pl.DataFrame({"prototype": nearest, **self._cases(name, own, nearest)}))
            examples = zip(own[firsts].iter_rows(named=True), nearest[firsts].tolist(), strict=True)
            reasons = [self._reason(name, row, prototype) for row, prototype in examples]
            usual = pl.Series([reason.usual or None for reason in reasons], dtype=pl.String)
            for feature in dict.fromkeys(reason.feature for reason in reasons):
                alike = np.array([reason.feature == feature for reason in reasons])[cases]
                observed = self._observed(name if name in own else feature, own.filter(alike))
                places.append(which[alike])
                texts.append(pl.select(pl.concat_str(observed, usual[cases[alike]], separator="; ", ignore_nulls=True)))
        order = np.empty(len(rows), np.uint32)
        order[np.concatenate(places)] = np.arange(len(rows))
        return pl.concat(text.to_series() for text in texts).gather(order).alias("reason")

    @abstractmethod
    def _terms(self, vectors: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
        """Each entry's part of its vector's squared distance."""

    @abstractmethod
    def _reason(self, name: str, row: dict[str, Any], prototype: int) -> Reason: ...

    @abstractmethod
    def _observed(self, name: str, rows: pl.DataFrame) -> pl.Series:
        """For each row, the `observed` of this reason."""

    def _cases(self, name: str, rows: pl.DataFrame, prototypes: np.ndarray) -> dict[str, Any]:
        """Columns that settle, with the prototype, all of a reason but its `observed`."""
        clusters, numbers = self.model.clusters, self.model.encoder.numbers
        if name not in numbers:
            return {"value": rows[name]}
        place, values = numbers.index(name), rows[name].cast(pl.Float32).to_numpy()
        maximum = clusters.highs[clusters.normal, place].max(initial=-np.inf)
        low, high = clusters.lows[prototypes, place], clusters.highs[prototypes, place]
        return {"above all": values > maximum, "above": values > high, "below": values < low}

    def _family(self, name: str) -> str:
        """A row gets one reason from each family."""
        return name

    def _depends_on(self, name: str) -> list[str]:
        """The columns that the wording of this reason needs."""
        return [name]

    def _discounts(self) -> tuple[np.ndarray, np.ndarray]:
        """Factors for a share: by number, if it is below the prototype's; by entry, if that is the row's category."""
        return np.ones(len(self.model.encoder.numbers)), np.ones(self.model.encoder.starts[-1])

    def _shares(self, rows: pl.DataFrame) -> Shares:
        clusters, encoder = self.model.clusters, self.model.encoder
        shares = np.empty((len(rows), len(encoder.columns)), np.float32)
        values, search = encoder.values(rows), clusters.search(clusters.normal)
        centres, ranges = clusters.prototypes, np.stack([clusters.lows, clusters.highs], axis=2)
        commonest = np.column_stack([centres[:, start:end].argmax(axis=1) for start, end in pairwise(encoder.starts)])
        maxima = clusters.highs[clusters.normal].max(axis=0, initial=-np.inf)
        known = np.array(centres, np.float32), commonest, ranges, maxima, np.array(encoder.starts), *self._discounts()
        prototypes = np.empty(len(rows), np.int64)
        for first, vectors in zip(count(0, BLOCK), encoder.blocks(rows)):
            own = prototypes[first : first + BLOCK]
            own[:] = search(vectors).prototype
            _weigh(self._terms(vectors, own), vectors, own, values, first, *known, shares[first:])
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


@kernel(_nrt=False)
def _weigh(
    terms: np.ndarray, vectors: np.ndarray, prototypes: np.ndarray, values: np.ndarray, first: int, centres: np.ndarray,
    commonest: np.ndarray, ranges: np.ndarray, maxima: np.ndarray, starts: np.ndarray, if_below: np.ndarray,
    if_category: np.ndarray, shares: np.ndarray,
) -> None:  # fmt: skip
    """Fill `shares` with each feature's terms, weighed by what they explain. `values` start `first` rows earlier."""
    for number in range(len(maxima)):
        own, maximum, discount = values[number, first:], maxima[number], if_below[number]
        for row in range(len(vectors)):
            value, prototype = own[row], prototypes[row]
            in_range = (ranges[prototype, number, 0] <= value) & (value <= ranges[prototype, number, 1])
            weight = _IN_RANGE_WEIGHT if in_range else _ABOVE_MAX_WEIGHT if value > maximum else 1
            is_below = vectors[row, number] < centres[prototype, number]
            shares[row, number] = np.float32(terms[row, number] * weight) * (discount if is_below else 1)
    for row in range(len(vectors)):
        prototype = prototypes[row]
        for place in range(len(maxima), len(starts) - 1):
            start, end = starts[place], starts[place + 1]
            total, code = _block_of(terms[row, start:end], vectors[row, start:end])
            is_commonest = end > start + 1 and code == commonest[prototype, place]  # which explains nothing
            shares[row, place] = 0 if is_commonest else total * if_category[start + code]


@helper(fastmath={"reassoc"})
def _block_of(terms: np.ndarray, entries: np.ndarray) -> tuple[np.float32, int]:
    """The sum of a categorical column's terms, and the place of the entry that is set."""
    total, own = np.float32(0), np.int32(0)
    for entry in range(len(terms)):
        total, own = total + terms[entry], max(own, np.int32(entry * (entries[entry] != 0)))
    return total, own  # type: ignore[return-value]
