"""From `--network`, `--neurons`, `--trainer` and `--set` to fitted networks. Vedette's default settings live here."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from vedette.connections import NORMAL
from vedette.errors import UsageError, VedetteError
from vedette.features.bins import Bins
from vedette.features.encoder import OPTIONS as ENCODER_OPTIONS
from vedette.features.encoder import Encoder
from vedette.model.classifier import ANY_ATTACK, Classifier
from vedette.model.data import Recipe
from vedette.networks.icln import ICLN
from vedette.networks.mlp import MAX_WEIGHTS, MLP
from vedette.networks.rbf import RBF
from vedette.networks.scln import SCLN
from vedette.networks.seeding import MAX_COVERING
from vedette.networks.som import SOM
from vedette.training.hard_rows import hard_rows
from vedette.training.options import CLASSIFYING, CLUSTERING
from vedette.training.sampling import thin

PROTOTYPES = 256
STARTING_NEURONS = 20  # ICLN grows and prunes from here; also the smallest map
COVERING_EPOCHS = 3  # prototypes only have to cover the rows, not settle
SEPARATION = 0.1  # for ICLN. On traffic, a fixed resolution gives steadier cluster counts than valleys in density.
LONE_SPREAD = 0.3  # of a column's range; chosen on held-out rows of three tables, with and without labelled attacks
CLASSIFIER_ROWS, _MAX_DRAWN_FROM = 60_000, 200_000  # a table with more than the first is fitted through `hard_rows`
MAX_CLASSES = 32  # rarer attack names share one class
_MILD_BALANCE, _STRONG_BALANCE = 0.25, 0.75  # a row weighs its class's size to minus this power
_MIN_VARIANCE = 0.01  # so that no column is stretched more than tenfold
# Chosen on held-out rows and held-out attack types of the KDD-99 and NSL-KDD training files.
_RBF, _RBF_NEURONS = {"spread": 1.5, "goal": 0.01, "selection": "ols"}, 250
_MLP_NEURONS, _MLP_ALPHA, _LM_EPOCHS, _EPOCHS = 5, 1e-5, 30, 200
_AUTO_MLP, _CALIBRATED_ALPHA = {"hidden": (64,), "loss": "cross_entropy", "activation": "relu"}, 3e-4
# A table's column gets sqrt(rows) / 4 bins. MAX_BINS, for all columns together, bounds the memory of a wide table.
_MIN_COLUMN_BINS, _MAX_COLUMN_BINS, MAX_BINS = 8, 32, 1536
_BINNED_EPOCHS = 100  # with bins, more epochs hardly do better
_ESTIMATORS = {"icln": (ICLN,), "scln": (SCLN,), "som": (SOM,), "mlp": (MLP,), "rbf": (RBF,), "auto": (ICLN, MLP)}


@dataclass(frozen=True)
class Estimators(Recipe):
    def __post_init__(self) -> None:
        known = {"novelty", *ENCODER_OPTIONS}.union(*(kind().get_params() for kind in _ESTIMATORS[self.network]))
        if unknown := sorted(self.settings.keys() - known):
            raise UsageError(
                f"--set {unknown[0]}: --network {self.network} has no such setting; it has {', '.join(sorted(known))}"
            )
        if self.network == "auto" and (self.neurons or 0) > MAX_COVERING:
            raise UsageError(f"--neurons must be at most {MAX_COVERING:,} for --network auto, not {self.neurons}")
        if self.settings.get("novelty", True) not in (True, False):
            raise UsageError(f"--set novelty is true or false, not {self.settings['novelty']!r}")

    @property
    def encoding(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings.items() if name in ENCODER_OPTIONS}

    @property
    def novelty(self) -> bool:
        """Whether distance from normal counts. A classifier asked for by name decides alone."""
        return bool(self.settings.get("novelty", self.network not in CLASSIFYING))

    @property
    def lone_spread(self) -> float:
        """See `spreads_around`. The papers' few clusters have rows enough to measure their spreads."""
        return 0 if self.network in CLUSTERING else LONE_SPREAD

    def cluster(self, vectors: np.ndarray, limit: int | None = None) -> Any:
        """A fitted competitive network. For "auto" and the classifiers, `limit` lowers the number of prototypes."""
        if self.network == "som":
            neurons = self.neurons or self._map_neurons(vectors)
            rows = max(side for side in range(1, math.isqrt(neurons) + 1) if neurons % side == 0)
            return self._fit(SOM, {"shape": (rows, neurons // rows)}, vectors)
        starting = min(self.neurons or STARTING_NEURONS, len(vectors))
        if self.network == "scln":
            return self._fit(SCLN, {"n_neurons": starting}, vectors)
        if self.network == "icln":
            return self._fit(ICLN, {"n_neurons": starting, "separation": SEPARATION}, vectors)
        wanted = self.neurons if self.neurons and self.network == "auto" else PROTOTYPES
        neurons = min(wanted, limit or wanted, len(vectors))
        sizes = {"n_neurons": min(neurons, STARTING_NEURONS), "max_neurons": neurons}
        return self._fit(ICLN, sizes | {"separation": 0, "max_epochs": COVERING_EPOCHS}, vectors)

    def classify(self, rows: pl.DataFrame, encoder: Encoder, *, even_odds: bool, binned: bool) -> Classifier:
        """A classifier fitted to labelled rows. Repeated rows count once.

        Only "auto" can be `binned`. It names attacks, and weighs the rare ones up: mildly if it is to decide at
        `even_odds`, since that costs false alarms, and strongly if calibration will set its threshold. The paper's
        networks have one output, and weigh the two sides alike.
        """
        rows = rows.unique(["content", "label"], keep="first", maintain_order=True)
        draws = self.network == "auto" and binned and even_odds and len(rows) > CLASSIFIER_ROWS
        if self.network == "auto":
            rows = thin(rows, _MAX_DRAWN_FROM if draws else CLASSIFIER_ROWS)
            weight = pl.len().over("label") ** -(_MILD_BALANCE if even_odds else _STRONG_BALANCE)
        else:
            weight = 1 / pl.len().over(pl.col("label") == NORMAL)
        vectors = encoder.transform(rows)
        weights = rows.select(weight / weight.mean()).to_series().to_numpy()
        names, classes = self._classes(rows["label"])
        defaults = self._classifier_defaults(len(rows), even_odds)
        if self.network != "auto":
            network = self._fit(_ESTIMATORS[self.network][-1], defaults, vectors, names[classes], weights)
            return Classifier(network.frozen(), network.classes_.tolist())
        # A column that varies little is stretched, or the penalty on large weights would keep it from counting.
        gains = 1 / np.sqrt(vectors.var(axis=0) + _MIN_VARIANCE)
        bins = self._bins(vectors[:, : len(encoder.numbers)]) if binned else None
        if draws:
            places, weights = hard_rows(vectors * gains, classes, weights, defaults["alpha"], self.seed)
            vectors, classes = vectors[places], classes[places]
        if bins:
            vectors, defaults = bins.extend(vectors), defaults | {"max_epochs": _BINNED_EPOCHS}
        vectors[:, : len(gains)] *= gains
        network = self._fit(MLP, defaults, vectors, names[classes], weights)
        network.coefs_[0][: len(gains)] *= gains[:, None]
        return Classifier(network.frozen(), network.classes_.tolist(), bins)

    def _classes(self, labels: pl.Series) -> tuple[np.ndarray, np.ndarray]:
        """The names of the classes, and each row's place among them."""
        counts = labels.filter(labels != NORMAL).value_counts().sort("count", "label", descending=[True, False])
        named = [NORMAL, *counts["label"].head(MAX_CLASSES if self.network == "auto" else 0)]
        classes = labels.replace_strict(named, range(len(named)), default=len(named))
        return np.array([*named, ANY_ATTACK]), classes.to_numpy()

    def _bins(self, numbers: np.ndarray) -> Bins | None:
        if self.settings.get("trainer", self.trainer) in list(MAX_WEIGHTS):  # these take only small networks
            return None
        rows, columns = numbers.shape
        wanted = min(max(math.isqrt(rows) // 4, _MIN_COLUMN_BINS), _MAX_COLUMN_BINS)
        bins = Bins.fit(numbers, min(wanted, MAX_BINS // max(columns, 1)))
        return bins if bins.columns else None

    def _map_neurons(self, vectors: np.ndarray) -> int:
        """A square with two neurons for each cluster that ICLN finds. A smaller map may give a rare class none."""
        found = len(ICLN(separation=SEPARATION, max_epochs=1, random_state=self.seed).fit(vectors).cluster_centers_)
        return max(math.ceil(math.sqrt(2 * found)) ** 2, STARTING_NEURONS)

    def _classifier_defaults(self, rows: int, even_odds: bool) -> dict[str, Any]:
        if self.network == "rbf":
            return _RBF | {"max_neurons": self.neurons or _RBF_NEURONS}
        trainer = self.trainer or ("rprop" if self.network == "auto" else "lm")
        common = {"trainer": trainer, "goal": 0, "max_epochs": _LM_EPOCHS if trainer == "lm" else _EPOCHS}
        if self.network == "mlp":
            return common | {"hidden": (self.neurons or _MLP_NEURONS,), "alpha": _MLP_ALPHA}
        return (
            common | _AUTO_MLP | {"alpha": max(1 / min(rows, CLASSIFIER_ROWS), 0 if even_odds else _CALIBRATED_ALPHA)}
        )

    def _fit(self, kind: Any, defaults: dict[str, Any], *data: np.ndarray) -> Any:
        takes = kind().get_params()
        asked = self.settings if kind in _ESTIMATORS[self.network] else {}
        given = {"random_state": self.seed} | asked
        parameters = defaults | {name: value for name, value in given.items() if name in takes}
        try:
            return kind(**parameters).fit(*data)
        except VedetteError:
            raise
        except (ValueError, TypeError) as error:  # scikit-learn's own check of the parameters
            raise UsageError(str(error)) from error
