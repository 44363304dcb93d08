"""Each row's nearest prototype: the inner loop of detection. It imports neither scikit-learn nor SciPy.

Half of |x - w|² is |w|²/2 - x·w plus a term that all prototypes share. This score is cheap, since zeros in x cost
nothing, but it is rounded too coarsely to be a distance. So it only shortlists the prototypes that rounding cannot tell
from the best, nearly always one, and these are then measured directly.
"""

import numpy as np

from vedette.errors import VedetteError
from vedette.kernels.jit import helper, kernel
from vedette.networks import simd
from vedette.networks.simd import LANES, load, minimum, smallest, splat, splat_at, store

_EPSILON = np.finfo(np.float32).eps
_PREFETCH_FLOATS = 1024
_GROUP = 4  # rows scored together: their sums fill the processor's multipliers, and share each load of weights


def as_rows(X: np.ndarray) -> np.ndarray:
    """The one type that kernels are compiled for: C-contiguous float32, read-only. Such data is not copied."""
    rows = np.ascontiguousarray(X, np.float32).view()
    rows.flags.writeable = False
    return rows


def nearest(X: np.ndarray, prototypes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index (int32) of each row's nearest prototype, and the Euclidean distance (float32) to it.

    `X` is (rows, columns) and `prototypes` is (count, columns). Ties go to the first. A row's result does not depend,
    in any bit, on the other rows. A row that holds NaN or infinity is infinitely far from prototype 0.
    """
    return Search(prototypes)(X)


class Search:
    """`nearest`, for many calls with the same prototypes."""

    def __init__(self, prototypes: np.ndarray) -> None:
        self._prototypes = prototypes = as_rows(prototypes)
        if prototypes.ndim != 2 or not prototypes.size:
            return  # a call says so
        count, columns = prototypes.shape
        # Measuring from each column's median keeps scores small, and turns a column's usual value into a zero.
        self._origin = origin = simd.aligned(simd.padded(columns))
        origin[:columns] = np.sort(prototypes, axis=0)[(count - 1) // 2]
        self._table = table = simd.aligned(columns + 1, simd.padded(count))
        table[:columns, :count] = (origin[:columns] - prototypes).T
        table[columns, :count] = np.square(table[:columns, :count], dtype=np.float64).sum(axis=0) / 2
        table[columns, count:] = np.inf

    def __call__(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X, shape = as_rows(X), self._prototypes.shape
        if X.ndim != 2 or shape[1:] != X.shape[1:] or not self._prototypes.size:
            raise VedetteError(f"Rows of shape {X.shape} cannot be compared with prototypes of shape {shape}.")
        index, distance = np.empty(len(X), np.int32), np.empty(len(X), np.float32)
        shifted, scores = simd.aligned(_GROUP, len(self._origin)), simd.aligned(_GROUP, self._table.shape[1])
        scratch = shifted, np.empty(X.shape[1], np.intp), scores
        _search(X, self._prototypes, self._origin, self._table, *scratch, index, distance)
        return index, distance


@kernel
def _search(
    X: np.ndarray,
    prototypes: np.ndarray,
    origin: np.ndarray,
    table: np.ndarray,
    shifted: np.ndarray,
    used: np.ndarray,
    scores: np.ndarray,
    index: np.ndarray,
    distance: np.ndarray,
) -> None:
    for first in range(0, len(X), _GROUP):
        terms, length = _shift(X, first, origin, shifted, used)
        minima = _score(table, shifted, used, terms, scores)
        for member in range(min(_GROUP, len(X) - first)):
            # A score's error grows with its terms, and with |x|² and |x - w|² = |x|² + 2·score.
            lowest = minima[member]
            limit = lowest + np.float32(8 * (terms + 4)) * _EPSILON * (length + abs(lowest))
            winner, squared = _measure(X, first + member, prototypes, scores, member, limit)
            index[first + member], distance[first + member] = winner, np.sqrt(squared)


@helper
def _shift(X: np.ndarray, first: int, origin: np.ndarray, shifted: np.ndarray, used: np.ndarray) -> tuple[int, float]:
    """Write a group of rows less the origin, and list the columns that are not zero in all of them.

    Returns the number of such columns, and the group's sum of squares.
    """
    columns, terms, squares = X.shape[1], 0, splat(0)
    for start in range(0, columns, LANES):
        bits = 0
        for member in range(_GROUP):
            row = min(first + member, len(X) - 1)
            simd.prefetch_vector(X, row * columns + start + _PREFETCH_FLOATS)
            values = simd.load_first(X, row * columns + start, columns - start) - load(origin, start)
            store(shifted, member * len(origin) + start, values)
            squares = squares + values * values
            bits |= simd.nonzero(values)
        while bits:
            used[np.uintp(terms)] = start + simd.first_lane(bits)
            bits &= bits - 1
            terms += 1
    return terms, simd.total(squares)


@helper
def _score(
    table: np.ndarray, shifted: np.ndarray, used: np.ndarray, terms: int, scores: np.ndarray
) -> tuple[float, float, float, float]:
    """Write every prototype's score for four rows, and return each row's least.

    `table` holds -w column by column, then |w|²/2.
    """
    width, stride = table.shape[1], shifted.shape[1]
    least_a = least_b = least_c = least_d = splat(np.inf)
    for start in range(0, width, LANES):
        a = b = c = d = load(table, table.size - width + start)
        for term in range(terms):
            column = used[term]
            weights = load(table, column * width + start)
            a = a + weights * splat_at(shifted, column)
            b = b + weights * splat_at(shifted, column + stride)
            c = c + weights * splat_at(shifted, column + 2 * stride)
            d = d + weights * splat_at(shifted, column + 3 * stride)
        store(scores, start, a)
        store(scores, start + width, b)
        store(scores, start + 2 * width, c)
        store(scores, start + 3 * width, d)
        least_a, least_b = minimum(least_a, a), minimum(least_b, b)
        least_c, least_d = minimum(least_c, c), minimum(least_d, d)
    return smallest(least_a), smallest(least_b), smallest(least_c), smallest(least_d)


@helper
def _measure(
    X: np.ndarray, row: int, prototypes: np.ndarray, scores: np.ndarray, member: int, limit: float
) -> tuple[int, np.float32]:
    """The nearest of the prototypes that score no more than `limit`, and its squared distance."""
    width, low, high = scores.shape[1], len(prototypes), 0
    for start in range(0, width, LANES):  # without a branch, since the winner's place cannot be predicted
        bits = simd.not_above(load(scores, member * width + start), splat(limit))
        low = min(low, start + simd.first_lane(bits) if bits else low)
        high = start + simd.last_lane(bits) if bits else high
    winner, best = 0, np.float32(np.inf)
    for candidate in range(low, min(high + 1, len(prototypes))):
        if not scores[member, candidate] > limit:
            squared = _squared_distance(X, row, prototypes, candidate)
            if squared < best:
                winner, best = candidate, squared
    return winner, best


@helper
def _squared_distance(X: np.ndarray, row: int, prototypes: np.ndarray, prototype: int) -> np.float32:
    columns, squares = X.shape[1], splat(0)
    for start in range(0, columns, LANES):
        x = simd.load_first(X, row * columns + start, columns - start)
        gap = x - simd.load_first(prototypes, prototype * columns + start, columns - start)
        squares = squares + gap * gap
    return simd.total(squares)
