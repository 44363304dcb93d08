"""Why a connection stands out, in a defender's terms."""

from typing import Any

import numpy as np
import polars as pl

from vedette.detectors.novelty import ABOVE_MAX, NoveltyScore
from vedette.features.traffic import COUNTS, FEATURES, family_of, port_name
from vedette.incidents.incident import Reason
from vedette.model.data import TrafficModel
from vedette.scoring.reasons import Explainer, Shares

_FAMILIAR_WEIGHT = 0.01  # a service or state that the network has is no reason, though the nearest cluster lacks it
_FEWER_WEIGHT = 0.01  # less activity than usual is no sign of an attack


class TrafficExplainer(Explainer):
    def __init__(self, model: TrafficModel, novelty: NoveltyScore) -> None:
        self.model, self._novelty = model, novelty

    def _terms(self, vectors: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
        return (vectors - self.model.clusters.prototypes[prototypes]) ** 2

    def _shares(self, rows: pl.DataFrame) -> Shares:
        encoder, terms = self.model.encoder, self._novelty.terms(rows)
        vectors, numbers = encoder.transform(rows), slice(len(encoder.numbers))
        names, shares, prototypes = self._vector_shares(rows, vectors)
        below = vectors[:, numbers] < self.model.clusters.prototypes[prototypes, numbers]
        shares[:, numbers] *= np.where(np.isin(encoder.numbers, COUNTS) & below, _FEWER_WEIGHT, 1)
        for place, name in enumerate(encoder.columns):
            if name in encoder.vocabulary and encoder.categories == "one-hot":
                block = slice(encoder.starts[place], encoder.starts[place + 1])
                seen = self.model.clusters.prototypes[self.model.clusters.normal, block].max(axis=0, initial=0) > 0
                shares[:, place] *= np.where(seen[vectors[:, block].argmax(axis=1)], _FAMILIAR_WEIGHT, 1)
        return Shares([*names, *terms], np.column_stack([shares, *terms.values()]), prototypes)

    def _reason(self, name: str, row: dict[str, Any], prototype: int) -> Reason:
        port, habits = port_name(row["port_id"]), self._novelty.habits
        if name == "new_port":
            return Reason(name, f"{port} is new for this host", "not seen in training")
        if name == "new_peer":
            name = max(habits, key=lambda name: habits[name].strength(row.get(name, 0)))
            if name != "failures_minute":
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

    def _family(self, name: str) -> str:
        return family_of(name)

    def _depends_on(self, name: str) -> list[str]:
        said = self._novelty.habits if name == "new_peer" else [name.removeprefix(ABOVE_MAX)]
        return list(dict.fromkeys([*said, "port_id", "service"]))
