"""Clusters as groups of rows with a valley in density between them.

The rows are cut into a few hundred pieces, far more than there are clusters. Then the nearest two groups are joined,
again and again, unless rows thin out along the line from one to the other. No distance is set beforehand, so a broad
cluster stays whole beside tight ones.

A valley is a stretch of about a third of that line with under 3/4 of the density at both ends, by more than chance. A
cluster needs three rows, and about ten unless it lies far out. Overlapping clusters are joined, and coarsely rounded
data in one or two columns gives a cluster per common value; a `separation` suits both better.
The `valleys` benchmark gets the right count in 99, 100, 95 and 83 of 100 scenes whose blobs are 20, 10, 8 and 6
standard deviations apart.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from vedette.kernels.jit import helper, kernel
from vedette.networks import seeding

_MIN_PIECES = 256  # however few neurons are wanted
_ROWS_PER_PIECE = 24  # kept in the sample
_MAX_TRIES = 3  # a group is settled once there are valleys between it and so many neighbours
_BINS = 32  # bins from the middle of one group to the middle of the other
_VALLEY_BINS = 10  # bins in the narrowest valley. Chance leaves narrower gaps in any cluster.
_FISHER_ROWS = 20  # per column: enough to estimate two groups' covariance
_MAX_VALLEY_DENSITY = 0.75  # a valley has at most this share of the density on each side
_MIN_LOG_RATIO = 5.5  # the log likelihood ratio that each side must reach. Two rows cannot.
_OUTLIER_SPREADS = 10  # so far out, a lone row is a cluster; a pair, at half of that
_RIDGE_DIVISOR = 100  # the mean variance over this is added to the covariance, so that it can be inverted
_SIZE_POWER = -0.25  # how strongly small groups are joined first; -1/2 would be Ward's criterion


class Sample(NamedTuple):
    """(rows, columns) `rows`, each of which stands for `counts` rows of the data."""

    rows: np.ndarray
    counts: np.ndarray


def resize(
    X: np.ndarray, weights: np.ndarray, earlier: Sample, limit: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Sample]:
    """The weights and row counts of at most `limit` clusters in `X` and `earlier` batches, and a sample of them all.

    Clusters come in the order of the present `weights`, and new ones last.
    """
    sample, pieces = _priority_sample(X, earlier, weights, max(limit, _MIN_PIECES), rng)
    centres, counts = seeding.reduce(*_join(sample, pieces), limit, gap=0)
    _, known = linear_sum_assignment(cdist(weights, centres))
    order = np.append(known, np.setdiff1d(np.arange(len(centres)), known))
    return centres[order], counts[order], sample


def _priority_sample(
    X: np.ndarray, earlier: Sample, weights: np.ndarray, limit: int, rng: np.random.Generator
) -> tuple[Sample, np.ndarray]:
    """A sample of `X` and of `earlier` batches, with a few rows from each of over `limit` pieces; and each row's piece.

    This is priority sampling (Duffield, Lund and Thorup, 2007) within each piece, so a rare group keeps its rows.
    """
    rows = np.vstack([earlier.rows, X]) if len(earlier.rows) else X
    counts = np.append(earlier.counts, np.ones(len(X)))
    pieces = seeding.cut(rows, weights, limit, rng)
    priority = counts / (1 - rng.random(len(rows)))
    order = np.lexsort((-priority, pieces))
    rank = np.arange(len(rows)) - np.searchsorted(pieces[order], pieces[order])
    kept, first_dropped = order[rank < _ROWS_PER_PIECE], order[rank == _ROWS_PER_PIECE]
    totals = np.bincount(pieces, counts)
    floor = np.bincount(pieces[first_dropped], priority[first_dropped], len(totals))
    pieces = pieces[kept]
    counts = np.maximum(counts[kept], floor[pieces])
    return Sample(rows[kept], counts * (totals / np.bincount(pieces, counts))[pieces]), pieces


def _join(sample: Sample, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres and row counts of the groups that are left when no more `pieces` of the sample can be joined."""
    rows = sample.rows.astype(np.float64)
    counts = np.bincount(pieces, sample.counts)
    members = [np.flatnonzero(pieces == piece) for piece in range(len(counts))]
    centres = np.array([sample.counts[own] @ rows[own] for own in members]) / counts[:, None]
    sizes = np.bincount(pieces)

    def costs(group: int) -> np.ndarray:
        """Small groups go first, so that a cluster has gathered its rows by the time it is held against another."""
        distance = cdist(centres[[group]], centres)[0]
        return np.where(counts > 0, distance * (1 / sizes + 1 / sizes[group]) ** _SIZE_POWER, np.inf)

    untried = np.array([costs(piece) for piece in range(len(counts))])
    np.fill_diagonal(untried, np.inf)
    tries = np.zeros(len(counts), int)
    outlier_distance = _OUTLIER_SPREADS * seeding.spread(rows)
    while True:
        a, b = divmod(int(untried.argmin()), len(counts))
        if untried[a, b] == np.inf:
            return centres[counts > 0], counts[counts > 0].round()
        far = np.linalg.norm(centres[a] - centres[b]) * min(counts[a], counts[b], 2) > outlier_distance
        if far or _valley(*(Sample(rows[own], sample.counts[own]) for own in (members[a], members[b]))):
            untried[a, b] = untried[b, a] = np.inf
            tries[[a, b]] += 1
            for settled in (group for group in (a, b) if tries[group] == _MAX_TRIES):
                untried[settled, tries >= _MAX_TRIES] = untried[tries >= _MAX_TRIES, settled] = np.inf
        else:
            centres[a] += (centres[b] - centres[a]) * counts[b] / (counts[a] + counts[b])
            members[a] = np.append(members[a], members[b])
            sizes[a] += sizes[b]
            counts[a], counts[b], tries[a] = counts[a] + counts[b], 0, 0
            untried[a] = untried[:, a] = costs(a)
            untried[b] = untried[:, b] = untried[a, a] = np.inf


def _valley(a: Sample, b: Sample) -> bool:
    """Whether rows thin out between two groups."""
    if min(a.counts.sum(), b.counts.sum()) < 3:
        return False
    from_a, from_b = _project(a, b)
    low, high = np.sort(from_a)[len(from_a) // 2], np.sort(from_b)[len(from_b) // 2]
    if not low < high:
        return False
    # The middles fall on edges _BINS and 2 * _BINS. The outermost bins take all beyond, and are not used.
    places = (np.append(from_a, from_b) - low) / (high - low)
    bins = np.clip((places + 1) * _BINS, 0, 3 * _BINS).astype(np.intp)
    counts = np.append(a.counts, b.counts)
    return _has_dip(*(np.bincount(bins + 1, power, 3 * _BINS + 2).cumsum() for power in (counts, counts**2)))


def _project(a: Sample, b: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The places of each group's rows on a line from `a` to `b`.

    A row is left out of the centre that it is measured by. Otherwise, with many columns, any two handfuls look apart.
    """
    centres = [group.counts @ group.rows / group.counts.sum() for group in (a, b)]
    offsets = [a.rows - centres[0], b.rows - centres[1]]
    line, columns = centres[1] - centres[0], a.rows.shape[1]
    if len(a.rows) + len(b.rows) >= _FISHER_ROWS * columns:  # Fisher's line parts long, parallel clusters
        scatter = sum(X.T * group.counts @ X for X, group in zip(offsets, (a, b), strict=True))
        if ridge := np.trace(scatter) / columns / _RIDGE_DIVISOR:
            normal = np.linalg.solve(scatter / ridge + np.eye(columns), line)
            return offsets[0] @ normal, (offsets[1] + line) @ normal
    places = []
    for X, group, side in zip(offsets, (a, b), (1, -1), strict=True):
        stretch = group.counts.sum() / np.maximum(group.counts.sum() - group.counts, 1)
        places.append(X @ line + side * ((stretch**2 - 1) * np.einsum("ij,ij->i", X, X) - line @ line) / 2)
    return places[0], places[1]


@kernel
def _has_dip(below: np.ndarray, squares: np.ndarray) -> bool:
    """Whether some stretch between the middles is thinner than both. The arguments sum counts up to each bin edge."""
    for start in range(_BINS + 1, 2 * _BINS - _VALLEY_BINS):
        for end in range(start + _VALLEY_BINS, 2 * _BINS):
            if _denser(below, squares, _BINS, start, end) and _denser(below, squares, 2 * _BINS, start, end):
                return True
    return False


@helper
def _denser(below: np.ndarray, squares: np.ndarray, middle: int, start: int, end: int) -> bool:
    """Whether some window around `middle` is denser than the stretch from `start` to `end`, by a binomial test."""
    valley = below[end] - below[start]
    for reach in range(1, min(abs(start - middle), abs(end - middle), _BINS // 2) + 1):
        peak = below[middle + reach] - below[middle - reach]
        expected = 2 * reach / (2 * reach + _MAX_VALLEY_DENSITY * (end - start))
        share = peak / (peak + valley)
        if share > expected:
            ratio = share * np.log(share / expected) + (1 - share) * np.log(max(1 - share, 1e-300) / (1 - expected))
            # Rows that stand for unequal counts are worth fewer independent ones.
            noise = squares[middle + reach] - squares[middle - reach] + squares[end] - squares[start]
            if ratio * (peak + valley) ** 2 / noise > _MIN_LOG_RATIO:
                return True
    return False
