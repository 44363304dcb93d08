"""The steps that traffic and tables share: place prototypes, fit a classifier if labels allow, and calibrate."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import numpy as np
import polars as pl

from vedette.connections import NORMAL
from vedette.errors import VedetteError
from vedette.features.encoder import Encoder
from vedette.features.traffic import Feature
from vedette.model.data import Budget, Model, Provenance, Recipe, SomMap
from vedette.networks.supervised import one_blas_thread
from vedette.sources.reading import Input
from vedette.training import clustering, holdout
from vedette.training.calibration import recalibrate
from vedette.training.estimators import Estimators
from vedette.training.options import CLASSIFYING, Options
from vedette.training.sampling import thin
from vedette.training.updating import Inheritance
from vedette.training.vectors import Vectors
from vedette.version import __version__

MAX_LABELS = 1000
MAX_STORED_ROWS = 8192
MIN_OF_A_KIND = 20  # labelled normal rows, and attacks, for "auto" to fit a classifier

_stage = logging.getLogger("vedette.stage").debug


class Training(ABC):
    """One run. Making it checks the options; `run` does the work."""

    default_budget: ClassVar[Budget]
    default_distance: ClassVar[float]  # the threshold when too few rows can be held out
    binned: ClassVar[bool] = False  # whether the classifier also gets each number as quantile bins
    query_hints: ClassVar[clustering.QueryHints]
    weights: ClassVar[dict[str, Feature] | None] = None  # fixed ones; otherwise the encoder fits its own
    too_little: ClassVar[str]

    def __init__(self, source: Input, options: Options) -> None:
        self.source, self.options, self.old = source, options, options.update
        recipe = Recipe(options.network, options.neurons, options.trainer, options.settings, options.seed)
        self.recipe = self.old.provenance.recipe if self.old else recipe
        self.estimators = Estimators(**vars(self.recipe))
        self.classifier = self.old.classifier if self.old else None
        if options.false_alarms or options.incidents_per_day:
            self.budget = Budget(options.false_alarms, options.incidents_per_day)
        else:
            self.budget = self.old.budget if self.old else self.default_budget if self.estimators.novelty else Budget()

    def run(self) -> Model:
        self.sample, features = self._read()
        if self.options.label_budget is None and self.sample["label"].n_unique() > MAX_LABELS:
            raise VedetteError(
                f"{self.source.name} has over {MAX_LABELS:,} different labels; is the right column the label?"
            )
        _stage("Clustering")
        self._encode(features)
        held_out = self._learn()
        model = self._model(
            provenance=self._provenance(),
            encoder=self.encoder,
            clusters=self.clusters,
            classifier=self.classifier,
            budget=self.budget,
            sample=self.rows.drop("place", "gap", "row", strict=False),
            holdout=held_out,
            default_distance=self.default_distance if self.estimators.novelty else None,
        )
        self.inherited.pass_on(model)
        self._finish(model)
        model.sample = thin(model.sample, MAX_STORED_ROWS, by="prototype")
        recalibrate(model)
        if model.budget != Budget() and not model.thresholds.calibrated:
            logging.getLogger("vedette").warning("Too little %s, so the false-alarm rate is unknown.", self.too_little)
        return model

    @abstractmethod
    def _read(self) -> tuple[pl.DataFrame, list[str]]:
        """A weighted sample of the input, and which of its columns are features."""

    @abstractmethod
    def _flagged_by_old(self, rows: pl.DataFrame) -> tuple[np.ndarray, pl.Expr]:
        """The rows that the model being updated knows for an attack, and those that a person confirmed as one."""

    @abstractmethod
    def _folds(self, which: pl.Series, with_classifier: bool) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """These of `self.rows`, parted into those to learn from and those to hold out, once or several times."""

    @abstractmethod
    def _novelty(self, earlier: pl.DataFrame, later: pl.DataFrame) -> np.ndarray:
        """The novelty of the later rows, had training seen only the earlier ones."""

    @abstractmethod
    def _refits(self, held_out: pl.DataFrame) -> bool:
        """Whether to fit the classifier on all rows once the holdout is scored."""

    @abstractmethod
    def _model(self, **shared: Any) -> Model: ...

    def _finish(self, model: Model) -> None:  # noqa: B027
        """Change the model once it holds all that an earlier one passed on."""

    def _learn(self) -> pl.DataFrame:
        """Cluster, fit any classifier, and return the holdout."""
        has_rate = bool(self.budget.false_alarms or self.budget.incidents_per_day)
        is_apart = not (has_rate or self.old) and self.recipe.network == "auto"  # it needs nothing of the clusters
        if is_apart and self._classifies(rows := self.inherited.fresh):
            with one_blas_thread(), ThreadPoolExecutor(1) as pool:
                fitting = pool.submit(self._fit_classifier, rows)
                self._cluster()
                held_out = self._held_out(with_classifier=False)
                fitting.result()
            return held_out
        self._cluster()
        _stage("Calibrating")
        classifies = self._classifies(self.rows)
        held_out = self._held_out(classifies and has_rate)
        if classifies and self._refits(held_out):
            self._fit_classifier(self.rows)
        return held_out

    def _encode(self, features: list[str]) -> None:
        rows, budget, encoding = self.sample, self.options.label_budget, self.estimators.encoding
        self.encoder = self.old.encoder if self.old else Encoder.fit(rows[features], features=self.weights, **encoding)
        rows = rows.with_row_index("place").with_columns(content=rows.select(self.encoder.columns).hash_rows())
        self.vectors = Vectors(self.encoder, rows)
        self.inherited = Inheritance(self.old, rows, self.vectors, self._flagged_by_old, hide_labels=budget is not None)

    def _cluster(self) -> None:
        self.placement, budget = None, self.options.label_budget
        if len(fresh := self.inherited.fresh):
            self.placement = clustering.place(self.estimators, fresh, self.vectors, budget, self.query_hints)
        self.clusters, self.rows = self.inherited.join(self.placement, self.encoder)
        if not self.clusters.normal.any():
            remedy = "" if budget is None else " by the labels seen; raise --label-budget"
            raise VedetteError(
                f"{self.source.name} has no normal rows to learn from: every cluster is an attack{remedy}"
            )
        self.in_normal = pl.Series(self.clusters.normal[self.rows["prototype"]])
        # An attack outvoted in a normal cluster belongs neither in the holdout nor in a host's profile.
        self.outvoted = self.in_normal & (self.rows["label"] != NORMAL).fill_null(False)

    def _held_out(self, with_classifier: bool) -> pl.DataFrame:
        scored = []
        for earlier, later in self._folds(self.in_normal & ~self.outvoted, with_classifier):
            measured = self.estimators.novelty and len(later)
            scored.append(later.with_columns(distance=self._novelty(earlier, later)) if measured else later)
        rows = pl.concat(scored, how="diagonal")
        others = ~pl.col("place").is_in(rows["place"].implode())
        if with_classifier and len(rows) and self._fit_classifier(self.rows.filter(others)) and self.classifier:
            rows = rows.with_columns(doubt=self.classifier.predict(self.vectors[rows["place"]])[1])
        return holdout.condense(rows)

    def _classifies(self, rows: pl.DataFrame) -> bool:
        # In an update, newly labelled attacks are reason enough: the old model has normal rows to set against them.
        normal = self.inherited.with_examples(rows.select("label"))["label"] == NORMAL
        fewest = min(normal.sum(), (rows["label"] != NORMAL).sum())
        if self.recipe.network not in CLASSIFYING:
            return self.recipe.network == "auto" and self.options.label_budget is None and fewest >= MIN_OF_A_KIND
        if not fewest and not self.old:
            raise VedetteError(
                f"--network {self.recipe.network} needs rows labelled normal and rows labelled as attacks, "
                f"and {self.source.name} lacks one kind; --network auto learns a baseline"
            )
        return fewest > 0

    def _fit_classifier(self, rows: pl.DataFrame) -> bool:
        """Fit `self.classifier` on those of the rows that are labelled, if any of those is normal."""
        _stage("Training the classifier")
        rows = rows.filter(pl.col("label").is_not_null() & pl.struct("content", "label").is_first_distinct())
        rows = self.inherited.with_examples(rows)
        if fits := (rows["label"] == NORMAL).any():
            even_odds = not self.budget.false_alarms
            self.classifier = self.estimators.classify(rows, self.encoder, even_odds=even_odds, binned=self.binned)
        return fits

    def _prototypes_of(
        self, rows: pl.DataFrame, share: float = 1, limit: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The normal prototypes, and their spreads, had there been only these rows, which are a `share` of all."""
        kept = np.flatnonzero(self.clusters.normal[: self.inherited.count])
        centres, spreads = self.clusters.prototypes[kept], self.clusters.spreads[kept]
        if len(fresh := rows.filter(pl.col("prototype") >= self.inherited.count)):
            network = clustering.fit(self.estimators, fresh, self.vectors, limit)
            fitted = clustering.assign(self.estimators, fresh, self.vectors, network, share)
            centres, spreads = np.vstack([centres, fitted.prototypes]), np.vstack([spreads, fitted.spreads])
        return centres, spreads

    def _provenance(self) -> Provenance:
        som, labels = None, self.rows["label"]
        if self.placement and (fitted := self.placement.som):
            heights = np.ravel(fitted.u_matrix_).tolist()
            som = SomMap(fitted.positions_.tolist(), heights, self.placement.groups.tolist())
        return Provenance(
            version=__version__,
            recipe=self.recipe,
            inputs=[self.source.name],
            format=self.source.format,
            rows=round(self.sample["weight"].sum()),
            labels=sorted(labels.drop_nulls().unique()),
            labelled_rows=labels.count(),
            som=som,
        )
