"""What is compared: a network as `vedette train` runs it, or an estimator on the rows that the networks see.

An estimator's encoder is fitted on the training part alone, and each run's seed fills in its `random_state`.

    classifier, regressor    learns from labelled rows, with 1 for an attack; flags a prediction over 0.5
    outlier detector         learns from rows that are not attacks; flags what it calls an outlier
    clusterer                goes through `ClusterVote`
    density                  learns from rows that are not attacks; flags what is less likely than 99% of them
"""

import ast
import inspect
from dataclasses import fields, replace
from importlib import import_module
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.base import clone
from sklearn.utils import get_tags

from vedette.comparison.splits import Split
from vedette.connections import NORMAL
from vedette.detector import facade
from vedette.detector.pipeline import score_all
from vedette.errors import UsageError, VedetteError
from vedette.networks.vote import ClusterVote
from vedette.training.options import Options

DENSITY_FALSE_ALARMS = 0.01  # of its training rows, since a density has no threshold of its own
_TRAIN_OPTIONS = {field.name for field in fields(Options)} - {"network", "settings", "seed", "update"}


class Outcome(NamedTuple):
    rows: pl.DataFrame  # the test rows' `label`, `score` and `flagged`
    learns_from: str
    train_seconds: float
    score_seconds: float


def parse(text: str) -> tuple[str, dict[str, Any]]:
    """The name and the parameters in "a.b.Name(size=3)". Values are literals, and nothing is evaluated."""
    try:
        node = ast.parse(text.strip(), mode="eval").body
        if not isinstance(node, ast.Call):
            return text.strip(), {}
        if not node.args and all(word.arg for word in node.keywords):
            return ast.unparse(node.func), {str(word.arg): ast.literal_eval(word.value) for word in node.keywords}
    except (SyntaxError, ValueError, TypeError):
        pass
    raise UsageError(f"{text!r} is not a name with optional parameters, such as NAME(size=3, kind='plain')")


class Network:
    def __init__(self, text: str) -> None:
        self.name = text
        network, given = parse(text)
        options = {name: given.pop(name) for name in given.keys() & _TRAIN_OPTIONS}
        try:
            self.options = Options(network.lower(), settings=given, **options)
        except TypeError as error:
            raise UsageError(f"--network {text}: a parameter has the wrong type") from error

    def run(self, split: Split, seed: int) -> Outcome:
        start = perf_counter()
        model = facade.train(split.train, replace(self.options, seed=seed))
        trained = perf_counter()
        rows = score_all(model, split.test, brief=True)
        learns_from = "labels" if model.provenance.labelled_rows else "unlabelled rows"
        return Outcome(rows.select("label", "score", "flagged"), learns_from, trained - start, perf_counter() - trained)


class Estimator:
    """From an import path with optional parameters, or from an estimator, which is cloned."""

    def __init__(self, given: Any, name: str | None = None) -> None:
        self.given, self.name = given, name or " ".join(str(given).split())

    def run(self, split: Split, seed: int) -> Outcome:
        estimator, (train, test) = self._new(seed), split.encoded
        attack = train.labels != NORMAL
        estimator, kind = _adapted(estimator, seed)
        supervised = kind in ("classifier", "regressor", "supervised detector")
        usable = attack.is_not_null() if supervised else ~attack.fill_null(False)
        if supervised and attack.drop_nulls().n_unique() < 2:
            raise VedetteError(f"it needs normal rows and attacks to learn from, and {split.train.name} lacks one kind")
        # Each gets copies, since an estimator may change its input.
        vectors, queries = train.vectors[usable.to_numpy()], test.vectors.copy()
        start = perf_counter()
        estimator.fit(vectors, *([attack.drop_nulls().to_numpy().astype(int)] if supervised else []))
        trained = perf_counter()
        scores = _scores(estimator, kind, queries)
        seconds = train.seconds + trained - start, test.seconds + perf_counter() - trained
        flagged = _flagged(estimator, kind, test.vectors.copy(), scores, vectors)
        rows = pl.DataFrame(
            {"label": test.labels, "score": np.ravel(scores).astype(float), "flagged": np.ravel(flagged)}
        )
        if missing := rows["score"].is_nan().sum():
            raise VedetteError(f"{missing:,} of its scores are NaN")
        return Outcome(rows, "labels" if supervised else "normal rows", *seconds)

    def _new(self, seed: int) -> Any:
        estimator = _imported(self.given) if isinstance(self.given, str) else clone(self.given, safe=False)
        parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
        for name, value in parameters.items():
            last = name.rpartition("__")[2]
            if last == "random_state" and value is None:
                estimator.set_params(**{name: seed})
            elif last == "novelty" and value is False:  # LocalOutlierFactor scores new rows only so
                estimator.set_params(**{name: True})
        return estimator


def _imported(text: str) -> Any:
    path, parameters = parse(text)
    module, _, name = path.rpartition(".")
    if not module:
        raise VedetteError("it cannot be imported: give its whole import path, such as sklearn.svm.LinearSVC")
    try:
        kind = getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise VedetteError(f"it cannot be imported: {error}") from error
    if not inspect.isclass(kind) or not hasattr(kind, "fit"):
        raise VedetteError("it is not an estimator: name a class that has `fit`, such as sklearn.svm.LinearSVC")
    return kind(**parameters)


def _adapted(estimator: Any, seed: int) -> tuple[Any, str]:
    """The estimator to fit, and whose conventions it follows."""
    last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    if any(kind.__module__.startswith("pyod.") for kind in type(last).__mro__):
        labels = inspect.signature(last.fit).parameters.get("y")
        return estimator, "supervised detector" if labels and labels.default is labels.empty else "detector"
    kind = get_tags(estimator).estimator_type if hasattr(estimator, "__sklearn_tags__") else "classifier"
    if kind in ("classifier", "regressor", "outlier_detector"):
        return estimator, kind
    if kind == "clusterer" and hasattr(estimator, "predict"):
        return ClusterVote(estimator, random_state=seed), "classifier"
    if hasattr(estimator, "score_samples"):
        return estimator, "density"
    if hasattr(estimator, "predict"):
        return estimator, "classifier"
    raise VedetteError("it cannot judge new rows: it has neither `predict` nor `score_samples`")


def _scores(fitted: Any, kind: str, vectors: np.ndarray) -> np.ndarray:
    """Higher for an attack."""
    if kind == "density":
        return -fitted.score_samples(vectors)
    if hasattr(fitted, "decision_function"):  # before probabilities, which tie where they round to 0 or 1
        return fitted.decision_function(vectors) * (-1 if kind == "outlier_detector" else 1)
    return fitted.predict_proba(vectors)[:, 1] if hasattr(fitted, "predict_proba") else fitted.predict(vectors)


def _flagged(fitted: Any, kind: str, vectors: np.ndarray, scores: np.ndarray, training: np.ndarray) -> np.ndarray:
    """The estimator's own decision."""
    if kind == "density":
        return scores > np.quantile(_scores(fitted, kind, training), 1 - DENSITY_FALSE_ALARMS)
    return fitted.predict(vectors) == -1 if kind == "outlier_detector" else fitted.predict(vectors) > 0.5
