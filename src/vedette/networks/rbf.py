"""A radial basis function network, grown one centre at a time, after Kukielka and Kotulski (2008).

Each new centre is a training row, and the linear output layer is always the least-squares fit to the centres so far.

>>> RBF(spread=1).fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]).predict([[1, 0], [1, 1]])
array([1, 0])
"""

import logging
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from vedette.errors import VedetteError
from vedette.kernels.jit import kernel
from vedette.networks.forward import Frozen, RadialLayer, gaussian
from vedette.networks.matmul import dots
from vedette.networks.supervised import Classifier, Examples, error_scale, goal_for, one_blas_thread, subsample
from vedette.networks.validation import NOT_NEGATIVE, StrOptions, integers, reals

MAX_CELLS = 1_000_000_000  # distinct rows × neurons, at four bytes each
MAX_CANDIDATES = 2_500  # rows that orthogonal least squares compares with one another
_PAPER_GOAL = 0.1
_MIN_UNEXPLAINED = 1e-9  # the share of a unit's squared output that earlier units must leave unexplained
_MAX_SKIPPED_WORK = 10_000_000  # rows × dependent candidates in succession, before giving up
_MIN_RESPONSE, _MIN_COVERED = 1e-3, 0.5  # saturated, if a smaller share of rows gets this output from any unit


class RBF(Classifier):
    """Gaussian units and a linear output. The defaults are the paper's.

    `vedette train` uses `spread=1.5, goal=0.01, selection="ols"` and balanced sample weights, as chosen within KDD-99's
    training file. `predict_proba` is not calibrated. Distinct rows times neurons may be 10⁹.

    Parameters
    ----------
    spread : the distance at which a unit's output falls to one half.
    goal : stop at this mean squared error. None is the paper's 0.1, or 40% of a constant answer's if that is lower.
    max_neurons : stop at this many centres.
    selection : "error" adds the row with the largest error, as the paper says; "ols" adds the row that lowers the
        error most (orthogonal least squares), as MATLAB's `newrb` does.
    random_state : seeds the sample of candidates that "ols" takes from more than 2,500 distinct rows.

    Attributes
    ----------
    centers_ : shape (neurons, inputs).
    coef_, intercept_ : shapes (neurons, outputs) and (outputs,). Two classes have one output.
    loss_curve_ : the mean squared error with 0, 1, 2... centres.
    stop_reason_ : "goal", "max_neurons", "singular" (more centres add nothing that the others cannot express) or
        "saturated" (most rows lie outside every unit).
    """

    _parameter_constraints: ClassVar = {
        "spread": [reals(1e-100, 1e100)],
        "goal": [NOT_NEGATIVE, None],
        "max_neurons": [integers(1, 10_000)],
        "selection": [StrOptions({"error", "ols"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        spread: float = 3.0,
        *,
        goal: float | None = None,
        max_neurons: int = 250,
        selection: str = "error",
        random_state: Any = 0,
    ) -> None:
        self.spread = spread
        self.goal = goal
        self.max_neurons = max_neurons
        self.selection = selection
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X of shape (rows, inputs) and y of shape (rows,)."""
        examples = self._examples(X, y, sample_weight, one_output=True)
        rows = examples.rows
        neurons = min(self.max_neurons, len(rows))
        if len(rows) * neurons > MAX_CELLS:
            raise VedetteError(
                f"{neurons:,} neurons on {len(rows):,} distinct rows are too large for memory; "
                f"set max_neurons to {MAX_CELLS // len(rows):,} or less, or train on a sample"
            )
        with one_blas_thread():
            fit = _LeastSquares(examples, neurons)
            if self.selection == "ols":
                merit = _error_reduction(fit, examples, self.spread, check_random_state(self.random_state))
            else:
                merit = fit.errors
            self.centers_ = rows[self._grow(fit, rows, merit)]
            weights = fit.weights()
        self.intercept_, self.coef_ = weights[0], weights[1:]
        self._diagnose(rows)
        return self

    def frozen(self) -> Frozen:
        check_is_fitted(self, "coef_")
        output = np.ascontiguousarray(np.vstack([self.coef_, self.intercept_]))
        return Frozen({"spread": float(self.spread)}, {"centers": self.centers_, "output": output})

    def _grow(self, fit: "_LeastSquares", rows: np.ndarray, merit: Callable[[], np.ndarray]) -> list[int]:
        """Add centres until there is a reason to stop, and return their rows."""
        lengths = np.einsum("rc,rc->r", rows, rows, dtype=np.float64)
        chosen: list[int] = []
        tried = np.zeros(len(rows), bool)
        self.loss_curve_ = [fit.loss()]
        goal = goal_for(self.goal, _PAPER_GOAL, self.loss_curve_[0])
        # A network with no centre is a constant, so it gets one even if a rare class lets it meet the goal without.
        while (self.loss_curve_[-1] > goal or not chosen) and len(chosen) < self.max_neurons:
            merits = np.where(tried, -1, merit())
            for _ in range(_MAX_SKIPPED_WORK // len(rows) + 1):
                if merits[row := int(merits.argmax())] < 0:
                    break
                tried[row], merits[row] = True, -1
                if fit.add(gaussian(dots(rows, -2 * rows[row].astype(float)) + lengths + lengths[row], self.spread)):
                    chosen.append(row)
                    break
            if len(chosen) < len(self.loss_curve_):
                break
            self.loss_curve_.append(fit.loss())
        full = "max_neurons" if len(chosen) == self.max_neurons else "singular"
        self.stop_reason_ = "goal" if self.loss_curve_[-1] <= goal else full
        return chosen

    def _diagnose(self, rows: np.ndarray) -> None:
        """Explain a missed goal where the spread is the cause."""
        if not len(self.centers_):
            raise VedetteError(
                f"the system is singular: at spread={self.spread} all rows look alike; "
                "lower the spread, or scale the inputs to about 0 to 1"
            )
        warn = logging.getLogger("vedette").warning
        if self.stop_reason_ == "singular":
            warn("Training missed its goal: past %d centres the system is singular; lower spread.", len(self.centers_))
        elif self.stop_reason_ == "max_neurons":
            covered = RadialLayer(self.centers_, self.spread).outputs(subsample(rows)).max(axis=1) > _MIN_RESPONSE
            if covered.mean() < _MIN_COVERED:
                self.stop_reason_ = "saturated"
                warn("Training missed its goal: most rows are far from every centre; raise spread or scale the inputs.")


class _LeastSquares:
    """Weighted least squares on a constant and a growing set of columns.

    Each column adds one row to the Cholesky factor L of the columns' Gram matrix, and its part orthogonal to the
    earlier ones is taken out of the residuals: two passes over the columns, which are kept in float32.
    """

    def __init__(self, examples: Examples, limit: int) -> None:
        self._shares = examples.shares
        self._columns = np.empty((limit + 1, len(examples.rows)), np.float32)
        self._factor = np.zeros((limit + 1, limit + 1))
        self._projections: list[np.ndarray] = []
        self.residuals = np.ascontiguousarray(examples.targets.T, np.float64)  # (outputs, rows)
        self.add(np.ones(len(examples.rows)))

    def add(self, column: np.ndarray) -> bool:
        """Take in a column, unless it depends on the earlier ones."""
        count = len(self._projections)
        if count == len(self._columns):
            return False
        self._columns[count] = column
        earlier, factor = self._columns[:count], self._factor[:count, :count]
        fresh = self._columns[count].astype(np.float64)
        weighted = fresh * self._shares
        overlap = solve_triangular(factor, dots(earlier, weighted), lower=True, check_finite=False)
        if (size := fresh @ weighted) - overlap @ overlap <= _MIN_UNEXPLAINED * size:
            return False
        _subtract(fresh, earlier, solve_triangular(factor, overlap, trans="T", lower=True, check_finite=False))
        length = np.sqrt(fresh**2 @ self._shares)
        self._factor[count, : count + 1] = *overlap, length
        self.newest = fresh / length  # the column's orthonormal part
        self._projections.append(self.residuals @ (self.newest * self._shares))
        for residual, projection in zip(self.residuals, self._projections[-1], strict=True):
            residual -= projection * self.newest
        self._errors = np.einsum("kr,kr->r", self.residuals, self.residuals)
        return True

    def errors(self) -> np.ndarray:
        """Each row's squared error."""
        return self._errors

    def loss(self) -> float:
        return float(self._errors @ self._shares) * error_scale(len(self.residuals))

    def weights(self) -> np.ndarray:
        """Shape (columns, outputs), the constant's first."""
        count = len(self._projections)
        return solve_triangular(self._factor[:count, :count], np.array(self._projections), trans="T", lower=True)


def _error_reduction(
    fit: _LeastSquares, examples: Examples, spread: float, random: np.random.RandomState
) -> Callable[[], np.ndarray]:
    """A function to call before each new centre: how much each row, as that centre, would lower the error.

    The answer is exact up to MAX_CANDIDATES rows. Beyond, a weighted sample serves as both candidates and test rows.
    """
    rows, _, shares = examples
    sample = np.arange(len(rows))
    if len(rows) > MAX_CANDIDATES:  # priority sampling (Duffield, Lund and Thorup), whose sums are unbiased
        priorities = shares / (1 - random.uniform(size=len(rows)))
        order = np.argsort(-priorities)
        sample, shares = order[:MAX_CANDIDATES], np.maximum(shares, priorities[order[MAX_CANDIDATES]])
    roots = np.sqrt(shares[sample])
    units = RadialLayer(rows[sample], spread).outputs(rows[sample]) * roots  # (candidates, test rows)
    sizes = np.vecdot(units, units)
    unexplained, basis = sizes.copy(), np.empty((0, len(sample)))

    def merit() -> np.ndarray:
        nonlocal basis, unexplained
        newest, residuals = fit.newest[sample] * roots, fit.residuals[:, sample] * roots
        newest -= basis @ newest @ basis  # orthogonal over all rows is not quite orthogonal over the sample
        basis = np.vstack([basis, newest / np.linalg.norm(newest)])
        products = np.vstack([basis[-1], residuals - residuals @ basis.T @ basis]) @ units.T
        unexplained -= products[0] ** 2
        merits = np.full(len(rows), -1.0)
        useful = unexplained > _MIN_UNEXPLAINED * sizes
        merits[sample[useful]] = (products[1:, useful] ** 2).sum(axis=0) / unexplained[useful]
        return merits

    return merit


@kernel(fastmath=True)
def _subtract(vector: np.ndarray, columns: np.ndarray, amounts: np.ndarray) -> None:
    """vector -= amounts @ columns."""
    for column in range(len(columns)):
        amount = amounts[column]
        for row in range(len(vector)):
            vector[row] -= amount * columns[column, row]
