"""What SCLN, ICLN and SOM share: scikit-learn's conventions, the loop over epochs, and the stop by γ."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from vedette.errors import UsageError, VedetteError
from vedette.networks import seeding
from vedette.networks.nearest import as_rows, nearest
from vedette.networks.online import Rule, present
from vedette.networks.validation import (
    NOT_NEGATIVE,
    RATE,
    StrOptions,
    check_parameters,
    integers,
    reported_as,
)

MAX_NEURONS = 4096  # a SOM holds the distance between every two
MAX_VALUE = 1e15  # sums of squares must fit in float32
_PAPER_NEURONS, _MIN_ROWS_PER_NEURON = 20, 15  # the default size, which small inputs would leave mostly empty

NEURONS = integers(1, MAX_NEURONS)


def default_neurons(rows: int) -> int:
    return min(_PAPER_NEURONS, max(1, rows // _MIN_ROWS_PER_NEURON))


class CompetitiveNetwork(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator, ABC):
    """A layer of neurons that compete for each row. A subclass says how many there are and how they move.

    All arithmetic is in float32, and C-contiguous float32 input is not copied. That holds seven digits, so centre a
    column such as a Unix time. NaN, values beyond ±10¹⁵ and sparse matrices are refused. The first batch of
    `partial_fit` sets a default size. With fewer distinct rows than neurons, some labels go unused.

    Parameters
    ----------
    seeding : Where neurons start. "cover" reaches rare behaviour but skips lone outliers; "rows" takes random
        rows; "uniform", as in the paper, takes random points within the columns' ranges. Or a (neurons, columns) array.
    max_epochs : The most passes that `fit` makes.
    tol : The paper's γ, in units of `spread_`. With 0, `fit` makes all `max_epochs` passes.
    shuffle : Whether rows are presented in a random order. In time order, neurons would chase the latest traffic.
    random_state : The same seed gives the same network.

    Attributes
    ----------
    cluster_centers_ : (neurons, columns), the weights.
    labels_ : The nearest neuron to each row of the last batch.
    quantization_error_ : The mean distance from those rows to their nearest neurons.
    spread_ : The data's scale: about the RMS distance of a row from the mean. Over batches, the greatest.
    n_iter_, n_updates_ : The passes made, and the rows presented.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "learning_rate": [RATE],
        "seeding": [StrOptions(set(seeding.SEEDINGS)), np.ndarray],
        "max_epochs": [integers(1)],
        "tol": [NOT_NEGATIVE],
        "shuffle": ["boolean"],
        "random_state": ["random_state"],
    }
    seeding: str | np.ndarray
    max_epochs: int
    tol: float
    shuffle: bool
    random_state: Any
    spread_: float

    @abstractmethod
    def _initialise(self, rows: int) -> int:
        """Prepare for a first batch of so many rows, and return the number of neurons."""

    @abstractmethod
    def _rule(self, rows: int, epoch: int) -> Rule:
        """How neurons move over the next `rows` updates, in an epoch that counts from 1."""

    def _adapt(self, X: np.ndarray) -> None:
        """Measure a batch before learning from it."""
        self.spread_ = max(self.spread_, seeding.spread(X))

    def _assign(self, X: np.ndarray, whole: bool) -> None:
        """Label a batch after learning from it. `whole` says that it is all of the data."""
        self.labels_, distance = nearest(X, self.cluster_centers_)
        self.quantization_error_ = float(distance.mean(dtype=np.float64))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from (rows, columns) `X`, until an epoch moves no neuron as far as `tol * spread_`. `y` is ignored."""
        X = self._start(X)
        self._adapt(X)
        order = self._order(X)  # the same in each epoch, or the noise of reshuffling would hide convergence
        for epoch in range(1, self.max_epochs + 1):
            moved = self._learn(X, order, epoch)
            if self.tol and moved <= self.tol * self.spread_:
                break
        self._assign(X, whole=True)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Make one pass over a batch, carrying on from earlier calls or from `fit`. `y` is ignored."""
        X = self._rows(X) if hasattr(self, "cluster_centers_") else self._start(X)
        self._adapt(X)
        self._learn(X, self._order(X), 1)
        self._assign(X, whole=False)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The index of each row's nearest neuron."""
        check_is_fitted(self)
        return nearest(self._rows(X), self.cluster_centers_)[0]

    def transform(self, X: Any) -> np.ndarray:
        """The (rows, neurons) distances from each row to each neuron."""
        check_is_fitted(self)
        return cdist(self._rows(X), self.cluster_centers_).astype(np.float32)

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus each row's distance to its nearest neuron. As in scikit-learn, the lower, the more unusual."""
        check_is_fitted(self)
        return -nearest(self._rows(X), self.cluster_centers_)[1]

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of squared distances to the nearest neurons, as for scikit-learn's KMeans."""
        check_is_fitted(self)
        return -float(np.square(nearest(self._rows(X), self.cluster_centers_)[1], dtype=np.float64).sum())

    def _start(self, X: Any) -> np.ndarray:
        check_parameters(self)
        X = self._rows(X, reset=True)
        count = self._initialise(len(X))
        self._rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        if isinstance(self.seeding, str):
            self.cluster_centers_ = seeding.seed(X, count, self.seeding, self._rng)
        elif self.seeding.shape == (count, X.shape[1]):
            self.cluster_centers_ = _bounded(self.seeding).astype(np.float32)
        else:
            raise UsageError(f"seeding must have the shape {(count, X.shape[1])}, not {self.seeding.shape}.")
        self.spread_, self.n_iter_, self.n_updates_ = 0.0, 0, 0
        return X

    def _rows(self, X: Any, reset: bool = False) -> np.ndarray:
        with reported_as(VedetteError):
            X = validate_data(self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite=False)
        return as_rows(_bounded(X))

    def _order(self, X: np.ndarray) -> np.ndarray:
        return self._rng.permutation(len(X)) if self.shuffle else np.arange(len(X))

    def _learn(self, X: np.ndarray, order: np.ndarray, epoch: int) -> float:
        """Make one pass, and return the furthest that a neuron has moved."""
        before = self.cluster_centers_
        self.cluster_centers_ = present(X, order, before, self._rule(len(X), epoch))
        self.n_iter_ += 1
        self.n_updates_ += len(X)
        return float(np.linalg.norm(self.cluster_centers_ - before, axis=1).max())

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _bounded(X: np.ndarray) -> np.ndarray:
    if not -MAX_VALUE <= X.min() <= X.max() <= MAX_VALUE:
        row, column = np.argwhere(~(np.abs(X) <= MAX_VALUE))[0]
        raise VedetteError(
            f"Row {row}, column {column} holds {X[row, column]:g}; "
            f"a network cannot take NaN, infinity or numbers beyond ±{MAX_VALUE:g}."
        )
    return X
