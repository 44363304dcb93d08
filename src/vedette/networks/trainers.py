"""The seven batch trainers, after the MATLAB functions that Kukielka and Kotulski used.

A trainer is a generator. From a starting point it yields one point per epoch, and it ends if it can find no lower one.
The caller decides when to stop otherwise.

    lm       trainlm    Levenberg-Marquardt; damping starts at 0.001 and moves tenfold
    rprop    trainrp    a step size per weight, from 0.07, times 1.2 or 0.5, at most 50
    bfgs     trainbfg   quasi-Newton from the identity
    cg       traincgf   Fletcher-Reeves conjugate gradient
    oss      trainoss   one-step secant
    gd, gdm  traingd(m) gradient descent, without and with momentum

They differ from MATLAB's in three ways. `cg`, `bfgs` and `oss` use SciPy's Wolfe line search. That moves the weights
by about a tenth of their length at most, because one long step can saturate every unit. And `bfgs` scales up its
inverse Hessian whenever a step shows it too small.
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import LinAlgError, blas, cho_factor, cho_solve
from scipy.optimize import line_search

from vedette.networks.objective import Objective, Point

_MAX_STEP = 0.1  # the longest step of a line search, as a share of the length of the weights
# MATLAB's defaults for `trainlm` and `trainrp`. The lower limit on damping keeps it from underflowing.
_DAMPING, _DAMPING_FACTOR, _MIN_DAMPING, _MAX_DAMPING = 1e-3, 10, 1e-20, 1e10
_RPROP_STEP, _RPROP_GROWTH, _RPROP_SHRINKAGE, _MAX_RPROP_STEP = 0.07, 1.2, 0.5, 50
_EXACT_SEARCH, _LOOSE_SEARCH = 0.1, 0.9  # c2 of the Wolfe conditions (Nocedal and Wright, 3.1)


def gradient_descent(objective: Objective, point: Point, rate: float = 1.0, momentum: float = 0.0) -> Iterator[Point]:
    """`traingd`, and with momentum `traingdm`."""
    step = np.zeros_like(point.weights)
    while True:
        step = momentum * step - (1 - momentum) * rate * point.gradient
        yield (point := objective.at(point.weights + step))


def levenberg_marquardt(objective: Objective, point: Point) -> Iterator[Point]:
    """`trainlm`: a Gauss-Newton step, damped more and more until it lowers the loss."""
    damping = _DAMPING
    while True:
        curvature = objective.curvature(point.weights)
        while (trial := _damped_step(objective, point, curvature, damping)).loss >= point.loss:
            damping *= _DAMPING_FACTOR
            if damping > _MAX_DAMPING:
                return
        damping = max(damping / _DAMPING_FACTOR, _MIN_DAMPING)
        yield (point := trial)


def rprop(objective: Objective, point: Point) -> Iterator[Point]:
    """`trainrp`: each weight has its own step, which grows while its gradient keeps its sign and shrinks otherwise."""
    sizes, previous = np.full_like(point.weights, _RPROP_STEP), np.zeros_like(point.weights)
    while True:
        signs = np.sign(point.gradient)
        turns = signs * previous
        factors = np.where(turns > 0, _RPROP_GROWTH, np.where(turns < 0, _RPROP_SHRINKAGE, 1))
        sizes = np.minimum(sizes * factors, _MAX_RPROP_STEP)
        previous = signs
        yield (point := objective.at(point.weights - sizes * signs))


def conjugate_gradient(objective: Objective, point: Point) -> Iterator[Point]:
    """`traincgf`: Fletcher-Reeves, which needs a nearly exact line search."""

    def next_direction(direction: np.ndarray, old: Point, new: Point) -> np.ndarray:
        return (new.gradient @ new.gradient) / (old.gradient @ old.gradient) * direction - new.gradient

    return _line_searches(objective, point, next_direction, wolfe_c2=_EXACT_SEARCH)


def one_step_secant(objective: Objective, point: Point) -> Iterator[Point]:
    """`trainoss`: BFGS that remembers only its last step, and so needs no matrix."""

    def next_direction(_: np.ndarray, old: Point, new: Point) -> np.ndarray:
        step, change = new.weights - old.weights, new.gradient - old.gradient
        if (curvature := step @ change) <= 0:
            return -new.gradient
        b = step @ new.gradient / curvature
        a = change @ new.gradient / curvature - (1 + change @ change / curvature) * b
        return a * step + b * change - new.gradient

    return _line_searches(objective, point, next_direction, wolfe_c2=_LOOSE_SEARCH)


def bfgs(objective: Objective, point: Point) -> Iterator[Point]:
    """`trainbfg`: quasi-Newton, with an estimate of the inverse Hessian that starts as the identity.

    The estimate is scaled up whenever the last step shows it too small (Oren and Luenberger's self-scaling, upwards
    only). Without that, it grows in a few directions alone, and drives the units into saturation along them.
    """
    while True:
        start, inverse = point, np.eye(len(point.weights), order="F")  # BLAS keeps its upper triangle only
        while found := _search(objective, point, blas.dsymv(-1.0, inverse, point.gradient)):
            step, change = found.weights - point.weights, found.gradient - point.gradient
            if (curvature := step @ change) > 0:
                image = blas.dsymv(1.0, inverse, change)
                if (scale := curvature / (change @ image)) > 1:
                    inverse *= scale
                    image *= scale
                partner = (1 + change @ image / curvature) / 2 * step - image
                inverse = blas.dsyr2(1 / curvature, step, partner, a=inverse, overwrite_a=True)
            yield (point := found)
        if point is start:
            return


TRAINERS: dict[str, Callable[..., Iterator[Point]]] = {
    "gd": gradient_descent,
    "gdm": gradient_descent,
    "lm": levenberg_marquardt,
    "rprop": rprop,
    "cg": conjugate_gradient,
    "bfgs": bfgs,
    "oss": one_step_secant,
}


def _damped_step(objective: Objective, point: Point, curvature: np.ndarray, damping: float) -> Point:
    """Where the step lands, or `point` itself if the system is singular or the step overflows."""
    system = curvature.copy()
    system.flat[:: len(system) + 1] += damping
    try:
        factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
    except LinAlgError:
        return point
    trial = objective.at(point.weights - cho_solve(factor, point.gradient, check_finite=False))
    return trial if np.isfinite(trial.loss) else point


def _line_searches(
    objective: Objective, point: Point, next_direction: Callable[..., np.ndarray], wolfe_c2: float
) -> Iterator[Point]:
    """Search along each direction in turn. Restart downhill if one fails, or after a step for each weight."""
    while True:
        start, direction = point, -point.gradient
        length = 1 / np.linalg.norm(direction)
        for _ in point.weights:
            if (found := _search(objective, point, length * direction, wolfe_c2)) is None:
                break
            direction = next_direction(direction, point, found)
            length = 2 * (point.loss - found.loss) / abs(direction @ found.gradient)  # Nocedal and Wright, 3.60
            yield (point := found)
        if point is start:
            return


def _search(objective: Objective, point: Point, direction: np.ndarray, wolfe_c2: float = _LOOSE_SEARCH) -> Point | None:
    """A lower point along a direction, if there is one. The search starts with the whole of `direction`."""
    if not direction @ point.gradient < 0:
        return None
    # One long step can saturate every unit, and the plateau there is lower than many starting points.
    max_length = _MAX_STEP * (1 + np.linalg.norm(point.weights)) / np.linalg.norm(direction)
    direction, tried = direction * min(1, max_length), [point]

    def at(weights: np.ndarray) -> Point:  # SciPy asks for the loss and the gradient separately
        if not np.array_equal(weights, tried[-1].weights):
            tried.append(objective.at(weights))
        return tried[-1]

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        line_search(
            lambda weights: at(weights).loss,
            lambda weights: at(weights).gradient,
            point.weights,
            direction,
            point.gradient,
            point.loss,
            c2=wolfe_c2,
            amax=max(1, max_length),
        )
    # SciPy gives up after ten halvings, too few on unscaled input.
    length = 1e-3
    while (best := min(tried, key=lambda trial: trial.loss)) is point and length > 1e-20:
        at(point.weights + length * direction)
        length /= 10
    return None if best is point else best
