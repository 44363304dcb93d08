"""What the MLP and the RBF network share as scikit-learn classifiers: checked input, targets and prediction."""

import logging
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController

from vedette.errors import VedetteError
from vedette.kernels.jit import kernel
from vedette.kernels.table import mix
from vedette.networks.forward import Frozen
from vedette.networks.nearest import as_rows
from vedette.networks.validation import (
    check_parameters,
    check_sample_weight,
    reported_as,
)

MAX_CLASSES = 256
_MAX_GOAL_SHARE = 0.4  # of a constant answer's loss, as the paper's goal for RBF is with two equal classes
_SUBSAMPLE_ROWS = 2048  # enough to estimate a share to about 1%


class Examples(NamedTuple):
    """Distinct training rows, in an order that depends on their content alone."""

    rows: np.ndarray  # (rows, inputs), float32
    targets: np.ndarray  # (rows, outputs), 0 or 1
    shares: np.ndarray  # (rows,), each row's part in the mean squared error or the cross-entropy; they sum to 1


class Classifier(ClassifierMixin, BaseEstimator):
    def frozen(self) -> Frozen:
        """The trained network as plain data, which scores rows without scikit-learn."""
        raise NotImplementedError

    def predict_proba(self, X: Any) -> np.ndarray:
        """float32, shape (rows, classes), in the order of `classes_`."""
        network = self.frozen()
        with reported_as(VedetteError):
            X = validate_data(self, X, dtype=np.float32, reset=False)
        return network.probabilities(X)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        check_is_fitted(self)
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _examples(self, X: Any, y: Any, sample_weight: Any, *, one_output: bool) -> Examples:
        """Check parameters and input, set `classes_`, and merge repeated rows. `one_output` applies to two classes."""
        check_parameters(self)
        with reported_as(VedetteError):
            X, y = validate_data(self, X, y, dtype=np.float32, order="C")
            check_classification_targets(y)
            weights = check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if np.count_nonzero(np.bincount(labels, weights)) < 2:
            raise VedetteError("the training rows hold only one class, and a classifier needs at least two")
        if len(self.classes_) > MAX_CLASSES:
            raise VedetteError(f"the rows hold {len(self.classes_):,} classes; merge them into {MAX_CLASSES} or fewer")
        words = as_rows(X).view(np.uint32)
        hashes = _row_hashes(words, labels, np.random.default_rng(0).integers(2**32, size=X.shape[1], dtype=np.uint32))
        order = np.argsort(hashes)
        order = order[weights[order] > 0]
        starts = np.flatnonzero(_is_first_distinct(words, labels, hashes, order))
        weights, kept = np.add.reduceat(weights[order], starts), order[starts]
        targets = labels[kept, None] == np.arange(one_output and len(self.classes_) == 2, len(self.classes_))
        return Examples(X.take(kept, axis=0), targets, weights / weights.sum())


def error_scale(outputs: int) -> float:
    """Squared errors are summed over outputs and halved, so that a goal means the same as it does with one output."""
    return 1.0 if outputs == 1 else 0.5


def goal_for(goal: float | None, published: float, constant_loss: float) -> float:
    """The loss to stop at. `constant_loss`, that of a network which ignores its input, is low if a class is rare."""
    if goal is None:
        return min(published, _MAX_GOAL_SHARE * constant_loss)
    if goal >= constant_loss:
        logging.getLogger("vedette").warning(
            "A constant answer has the loss %.3g and so meets goal=%g; lower the goal or weight the rare class.",
            constant_loss,
            goal,
        )
    return goal


def subsample(rows: np.ndarray) -> np.ndarray:
    """Evenly spaced rows, for diagnosing a network."""
    return rows[:: len(rows) // _SUBSAMPLE_ROWS + 1]


def one_blas_thread() -> Any:
    """A context for training. BLAS splits its sums by thread, which would make the model depend on their number."""
    return _thread_pools().limit(limits=1, user_api="blas")


_thread_pools = cache(ThreadpoolController)


@kernel
def _row_hashes(words: np.ndarray, labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """A hash of each row. Its top bits hash only where the zeros are, as rows alike in that multiply faster."""
    hashes = np.empty(len(words), np.uint64)
    for row in range(len(words)):
        content, pattern = np.uint64(labels[row]), np.uint64(0)
        for column in range(words.shape[1]):
            word = np.uint64(words[row, column])
            content += word * np.uint64(keys[column])
            pattern += np.uint64(word != 0) * np.uint64(keys[column])
        hashes[row] = mix(pattern) << np.uint64(48) | mix(content) >> np.uint64(16)
    return hashes


@kernel
def _is_first_distinct(words: np.ndarray, labels: np.ndarray, hashes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Which rows, taken in `order`, are not a repeat of the one before."""
    firsts = np.empty(len(order), np.bool_)
    for place in range(len(order)):
        row, previous = order[place], order[place - 1]
        differs = place == 0 or hashes[row] != hashes[previous] or labels[row] != labels[previous]
        if not differs:
            for column in range(words.shape[1]):
                differs |= words[row, column] != words[previous, column]
        firsts[place] = differs
    return firsts
