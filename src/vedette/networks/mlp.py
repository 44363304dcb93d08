"""A multilayer perceptron trained on the whole batch, after Kukielka and Kotulski (2008).

>>> MLP(hidden=(3,), random_state=0).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]).predict([[1, 0], [1, 1]])
array([1, 0])
"""

import logging
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from numbers import Integral
from typing import Any, ClassVar, Self

import numba
import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from vedette.errors import UsageError, VedetteError
from vedette.kernels.jit import kernel
from vedette.networks.forward import ACTIVATIONS, Frozen, signals
from vedette.networks.matmul import Layer, Rows
from vedette.networks.objective import Objective, Point, slope
from vedette.networks.supervised import Classifier, Examples, error_scale, goal_for, one_blas_thread, subsample
from vedette.networks.trainers import TRAINERS, gradient_descent
from vedette.networks.validation import BELOW_ONE, NOT_NEGATIVE, POSITIVE, StrOptions, integers

MAX_WEIGHTS = {"lm": 4_000, "bfgs": 10_000}  # these keep a weights × weights matrix
MAX_WEIGHTS_OF_ANY = 5_000_000
MAX_LM_WORK = 2e11  # multiplications in one epoch: about a minute
_OUTPUTS = {"mse": "logistic", "cross_entropy": "softmax"}
_ACTIVE_RANGE = {"logistic": 4.0, "tanh": 2.0, "relu": 1.0, "softmax": 1.0}  # a unit responds within ± this
_PAPER_GOAL = 0.01
_MIN_GRADIENT = 1e-10
_MAX_SCALED_INPUT = 200  # larger inputs are reported as the cause of saturation
_MIN_PARALLEL_WORK = 200_000  # rows × hidden units; below it, handing blocks to threads costs more than it saves
_MIN_GAIN = 0.01  # a loss within this share of another counts as no better and no worse
_ROUNDING = 1.001  # a loss this far above the constant answer's is not float32 error
_FLAT_SLOPE, _MAX_FLAT_SHARE = 1e-3, 0.75  # a layer is saturated if more of its outputs than this are so flat
_NGUYEN_WIDROW_SCALE = 0.7  # the method's own factor: the units' responsive regions overlap slightly


class MLP(Classifier):
    """A perceptron with any hidden layers and seven trainers. The defaults are the paper's.

    Those stop early. `vedette train` uses `goal=0, alpha=1e-5`, with 30 epochs of "lm" or 200 of another trainer, as
    chosen within KDD-99's training file. From a poor minimum, try another seed or more units. Repeated rows are merged,
    and a seed gives the same network whatever their order and the number of threads. `vedette.networks.trainers`
    describes the trainers.

    Parameters
    ----------
    hidden : the number of units in each hidden layer.
    trainer : "gd", "gdm", "lm", "rprop", "cg", "bfgs" or "oss".
    goal : stop at this loss. None is the paper's 0.01, or 40% of a constant answer's if that is lower.
    max_epochs : stop after this many steps.
    activation : of the hidden units, "logistic", "tanh" or "relu".
    loss : "mse" on logistic outputs (one for two classes), or "cross_entropy" on a softmax.
    alpha : adds alpha / 2 times the sum of the squared weights to the mean loss.
    learning_rate : for "gd" and "gdm".
    momentum : for "gdm".
    random_state : seeds the starting weights.

    Attributes
    ----------
    coefs_, intercepts_ : for each layer, arrays of shape (inputs, units) and (units,), from the best epoch.
    loss_curve_ : the loss at the start and after each of the `n_iter_` epochs.
    stop_reason_ : "goal", "max_epochs", "min_gradient", "stalled" (no step lowers the loss) or "saturated".
    """

    _parameter_constraints: ClassVar = {
        "hidden": ["array-like", Integral],
        "trainer": [StrOptions(set(TRAINERS))],
        "goal": [NOT_NEGATIVE, None],
        "max_epochs": [integers(0)],
        "activation": [StrOptions(set(ACTIVATIONS))],
        "loss": [StrOptions(set(_OUTPUTS))],
        "alpha": [NOT_NEGATIVE],
        "learning_rate": [POSITIVE],
        "momentum": [BELOW_ONE],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        hidden: tuple[int, ...] | int = (5,),
        *,
        trainer: str = "lm",
        goal: float | None = None,
        max_epochs: int = 1000,
        activation: str = "logistic",
        loss: str = "mse",
        alpha: float = 0.0,
        learning_rate: float = 1.0,
        momentum: float = 0.6,
        random_state: Any = None,
    ) -> None:
        self.hidden = hidden
        self.trainer = trainer
        self.goal = goal
        self.max_epochs = max_epochs
        self.activation = activation
        self.loss = loss
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X of shape (rows, inputs) and y of shape (rows,)."""
        examples = self._examples(X, y, sample_weight, one_output=self.loss == "mse")
        hidden = self._checked_hidden(examples)
        goal = goal_for(self.goal, _PAPER_GOAL, self._constant_loss(examples))
        threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        with one_blas_thread(), ThreadPoolExecutor(threads) as pool, np.errstate(all="ignore"):
            map_blocks = pool.map if len(examples.rows) * sum(hidden) > _MIN_PARALLEL_WORK else map
            objective = Objective(examples, hidden, self.activation, _OUTPUTS[self.loss], self.alpha, map_blocks)
            start = _nguyen_widrow(objective, examples.rows, check_random_state(self.random_state))
            best, last = self._train(objective, objective.at(start), goal)
            self._diagnose(objective, examples, best, last)
        layers = objective.matrices(best.weights)
        self.coefs_, self.intercepts_ = [layer[:-1] for layer in layers], [layer[-1] for layer in layers]
        return self

    def frozen(self) -> Frozen:
        check_is_fitted(self, "coefs_")
        layers = (np.vstack(pair, dtype=np.float32) for pair in zip(self.coefs_, self.intercepts_, strict=True))
        settings = {"hidden": self.activation, "output": _OUTPUTS[self.loss]}
        return Frozen(settings, {f"layer{i}": layer for i, layer in enumerate(layers)})

    def _checked_hidden(self, examples: Examples) -> list[int]:
        sizes = [self.hidden] if np.isscalar(self.hidden) else list(self.hidden)  # type: ignore[arg-type]
        if not all(isinstance(size, Integral) and size > 0 for size in sizes):
            raise UsageError(f"hidden={self.hidden!r} must list positive whole numbers, such as (5,) or (32, 16)")
        hidden = list(map(int, sizes))  # type: ignore[arg-type]
        widths = [examples.rows.shape[1], *hidden, examples.targets.shape[1]]
        weights = sum((fan + 1) * units for fan, units in pairwise(widths))
        if weights > (limit := MAX_WEIGHTS.get(self.trainer, MAX_WEIGHTS_OF_ANY)):
            other = ", or the trainer rprop or oss" if weights <= MAX_WEIGHTS_OF_ANY else ""
            raise VedetteError(
                f"a {'-'.join(map(str, widths))} network has {weights:,} weights, too large for the trainer "
                f"{self.trainer}, which takes {limit:,}; use fewer hidden units{other}"
            )
        if self.trainer == "lm":
            zeros = np.mean(subsample(examples.rows) == 0) * widths[0] * widths[1]
            if len(examples.rows) * ((weights - zeros) ** 2 / 2 + widths[-1] * sum(widths[1:]) ** 2) > MAX_LM_WORK:
                raise VedetteError(
                    f"{len(examples.rows):,} distinct rows and {weights:,} weights are too large for the trainer lm, "
                    "which would take minutes per epoch; use fewer rows or hidden units, or the trainer rprop or oss"
                )
        return hidden

    def _train(self, objective: Objective, point: Point, goal: float) -> tuple[Point, Point]:
        """Run the trainer until there is a reason to stop, and return the lowest point and the last."""
        if self.trainer in ("gd", "gdm"):
            steps = gradient_descent(objective, point, self.learning_rate, self.momentum * (self.trainer == "gdm"))
        else:
            steps = TRAINERS[self.trainer](objective, point)
        best, self.loss_curve_, self.n_iter_ = point, [point.loss], 0
        while not (reason := self._reason_to_stop(point, goal)) and (found := next(steps, None)):
            point, best = found, found if found.loss < best.loss else best
            self.loss_curve_.append(point.loss)
            self.n_iter_ += 1
        self.stop_reason_ = reason or "stalled"
        return best, point

    def _reason_to_stop(self, point: Point, goal: float) -> str | None:
        gradient_norm = np.linalg.norm(point.gradient)
        if not np.isfinite(point.loss + gradient_norm):
            raise self._diverged()
        if point.loss <= goal:
            return "goal"
        if gradient_norm < _MIN_GRADIENT:
            return "min_gradient"
        return "max_epochs" if self.n_iter_ >= self.max_epochs else None

    def _diverged(self) -> VedetteError:
        remedy = f"lower learning_rate from {self.learning_rate}" if "gd" in self.trainer else "try another trainer"
        return VedetteError(f"training diverged by epoch {self.n_iter_}; scale the inputs to about 0 to 1, or {remedy}")

    def _constant_loss(self, examples: Examples) -> float:
        prior = examples.shares @ examples.targets
        if self.loss == "mse":
            return float(prior @ (1 - prior) * error_scale(len(prior)))
        return float(-prior @ np.log(np.maximum(prior, 1e-300)))

    def _diagnose(self, objective: Objective, examples: Examples, best: Point, last: Point) -> None:
        """Explain a missed goal. It is an error if the network also does no better than one that ignores its input."""
        baseline = self._constant_loss(examples)
        if self.stop_reason_ == "goal" or not self.n_iter_:
            return
        useless = best.loss > (1 - _MIN_GAIN) * baseline or best.loss == self.loss_curve_[0]
        layers = list(map(Layer, objective.matrices(last.weights)))
        inputs, outputs = signals(layers, self.activation, objective.output, Rows(subsample(examples.rows)))
        largest = max(examples.rows.max(), -examples.rows.min())
        if largest > _MAX_SCALED_INPUT:
            saturated = _saturated(inputs[1].values, self.activation) if inputs[1:] else _saturated(outputs, "logistic")
            cause = "the units are saturated" if saturated else "the trainer is held back"
            message = f"{cause} by inputs as large as {largest:.3g}; scale the inputs to about 0 to 1"
            if useless:
                raise VedetteError(f"the network learned nothing: {message}")
            self.stop_reason_ = "saturated" if saturated else self.stop_reason_
            logging.getLogger("vedette").warning("Training missed its goal: %s.", message)
        elif useless and "gd" in self.trainer and last.loss > (1 + _MIN_GAIN) * self.loss_curve_[0]:
            raise self._diverged()
        elif best.loss > _ROUNDING * baseline and self.stop_reason_ != "max_epochs" and _saturated(outputs, "logistic"):
            raise VedetteError("the network learned nothing: its outputs are saturated; try another seed or alpha=1e-5")


def _saturated(signal: np.ndarray, activation: str) -> bool:
    return bool(np.mean(slope(signal, activation) < _FLAT_SLOPE) > _MAX_FLAT_SHARE)


def _nguyen_widrow(objective: Objective, rows: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Starting weights that spread the units' responsive regions evenly over the range of their inputs."""
    low, high = np.array(_ranges(rows), float)
    functions = [objective.activation] * (len(objective.shapes) - 1) + [objective.output]
    layers = []
    for (_, units), function in zip(objective.shapes, functions, strict=True):
        varies = high > low  # a constant input teaches nothing, so its weights start at zero
        length = _NGUYEN_WIDROW_SCALE * units ** (1 / max(varies.sum(), 1)) * _ACTIVE_RANGE[function]
        weights = random.uniform(-1, 1, (len(low), units)) * varies[:, None]
        weights *= length / np.maximum(np.linalg.norm(weights, axis=0), 1e-300)
        biases = length * np.linspace(-1, 1, units) * random.choice([-1, 1], units) * (units > 1)
        weights *= 2 / np.where(varies, high - low, 1)[:, None]
        layers += [weights.ravel(), biases - (high + low) / 2 @ weights]
        low, high = np.full(units, -1.0 if function == "tanh" else 0.0), np.ones(units)
    return np.concatenate(layers)


@kernel
def _ranges(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value. NumPy takes longer over this than several epochs take."""
    low, high = rows[0].copy(), rows[0].copy()
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            low[column], high[column] = min(low[column], rows[row, column]), max(high[column], rows[row, column])
    return low, high
