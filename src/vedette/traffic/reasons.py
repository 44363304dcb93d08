"""Why a connection stands out, in a defender's terms."""

from typing import Any

import numpy as np
import polars as pl

from vedette.detectors.novelty import ABOVE_MAX, NoveltyScore
from vedette.features.traffic import COUNTS, FEATURES, family_of, port_name
from vedette.features.wording import said, worded
from vedette.incidents.incident import Reason
from vedette.model.data import TrafficModel
from vedette.scoring.reasons import Explainer, Shares

_FAMILIAR_WEIGHT = 0.01  # a service or state that the network has is no reason, though the nearest cluster lacks it
_FEWER_WEIGHT = 0.01  # less activity than usual is no sign of an attack
_FAILURES = "failures_minute"


class TrafficExplainer(Explainer):
    def __init__(self, model: TrafficModel, novelty: NoveltyScore) -> None:
        self.model, self._novelty = model, novelty

    def _terms(self, vectors: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
        gaps = vectors - self.model.clusters.prototypes[prototypes]
        return np.square(gaps, out=gaps)

    def _discounts(self) -> tuple[np.ndarray, np.ndarray]:
        clusters, encoder = self.model.clusters, self.model.encoder
        seen = clusters.prototypes[clusters.normal].max(axis=0, initial=0) > 0
        is_familiar = seen & (encoder.categories == "one-hot")
        return np.where(np.isin(encoder.numbers, COUNTS), _FEWER_WEIGHT, 1), np.where(is_familiar, _FAMILIAR_WEIGHT, 1)

    def _shares(self, rows: pl.DataFrame) -> Shares:
        (names, shares, prototypes), terms = super()._shares(rows), self._novelty.terms(rows)
        return Shares([*names, *terms], np.column_stack([shares, *terms.values()]), prototypes)

    def _reason(self, name: str, row: dict[str, Any], prototype: int) -> Reason:
        port, habits = port_name(row["port_id"]), self._novelty.habits
        if name == "new_port":
            return Reason(name, _new_port(row["port_id"]), "not seen in training")
        if name == "new_peer":
            name = max(habits, key=lambda name: habits[name].strength(row.get(name, 0)))
            if name != _FAILURES:
                return Reason(name, FEATURES[name].say(row[name], port), "baseline: none, since the peer is new")
        if name.startswith(ABOVE_MAX):
            name, service = name.removeprefix(ABOVE_MAX), row["service"]
            maximum = FEATURES[name].show(self._novelty.maxima[name].get(service, np.inf))
            return Reason(name, FEATURES[name].say(row[name], port), f"baseline for {service}: at most {maximum}")
        feature = FEATURES[name]
        if name not in self.model.encoder.columns:  # an untrained model knows nothing of what is usual
            return Reason(name, feature.say(row[name], port))
        usual = self._usual(name, row[name], prototype, feature)
        if name in self.model.encoder.vocabulary and usual.startswith("baseline"):
            usual = "unlike any normal traffic of this kind"
        return Reason(name, feature.say(row[name], port), usual)

    def _observed(self, name: str, rows: pl.DataFrame) -> pl.Series:
        if name == "new_port":
            return worded(rows["port_id"], _new_port)
        return said(FEATURES[name], rows[name], rows["port_id"])

    def _cases(self, name: str, rows: pl.DataFrame, prototypes: np.ndarray) -> dict[str, Any]:
        if name == "new_peer":
            habits = self._novelty.habits
            values = {
                name: rows[name].cast(pl.Float64).to_numpy() if name in rows else np.zeros(len(rows)) for name in habits
            }
            habit = np.argmax([habits[name].strength(value) for name, value in values.items()], axis=0)
            has_failures = _FAILURES in self.model.encoder.columns
            return {"habit": habit} | (super()._cases(_FAILURES, rows, prototypes) if has_failures else {})
        if name in self.model.encoder.columns:
            return super()._cases(name, rows, prototypes)
        return {"service": rows["service"]}

    def _family(self, name: str) -> str:
        return family_of(name)

    def _depends_on(self, name: str) -> list[str]:
        named = self._novelty.habits if name == "new_peer" else [name.removeprefix(ABOVE_MAX)]
        return list(dict.fromkeys([*named, "port_id", "service"]))


def _new_port(port_id: int) -> str:
    return f"{port_name(port_id)} is new for this host"
