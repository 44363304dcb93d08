"""`nearest` for rows that are a few numbers and a kind, where all rows of a kind agree in their remaining columns.

A prototype is at least as far from a row as it is in those columns. So for each kind the prototypes are tried in that
order, and only until none can be nearer: for a connection, seldom more than those of its own service and state. The
rows of a kind are measured 32 at a time.
"""

import numpy as np

from vedette.kernels.jit import helper, kernel
from vedette.networks import simd
from vedette.networks.simd import LANES, load, minimum, splat, splat_at, store, where_at_most

_GROUP = 4  # prototypes measured together: their sums fill the processor's multipliers, and share each load of rows
_ALL_LANES = (1 << LANES) - 1


def nearest_by_kind(
    numbers: np.ndarray, kinds: np.ndarray, prototypes: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The index (int32) of each row's nearest prototype, and the Euclidean distance (float32) to it.

    `numbers` is finite float32 of shape (columns, rows), `kinds` is uint32, and `prototypes` is (count, columns).
    `offsets`, of shape (kinds, count), holds the squared distances in the remaining columns. A row's result does not
    depend, in any bit, on the other rows.
    """
    order = np.argsort(offsets, axis=1, kind="stable").astype(np.uint32)
    order = np.pad(order, ((0, 0), (0, -len(prototypes) % _GROUP)), "edge")
    offsets = np.take_along_axis(offsets, order, axis=1).astype(np.float32)
    index, distance = np.empty(len(kinds), np.int32), np.empty(len(kinds), np.float32)
    waiting, counts = np.empty((len(order), LANES), np.uint32), np.zeros(len(order), np.uint32)
    scratch = waiting, counts, simd.aligned(len(numbers) + 2, LANES)
    _search(numbers, kinds, np.array(prototypes, np.float32, order="C"), order, offsets, *scratch, index, distance)
    return index, distance


@kernel(_nrt=False)
def _search(
    numbers: np.ndarray, kinds: np.ndarray, prototypes: np.ndarray, order: np.ndarray, offsets: np.ndarray,
    waiting: np.ndarray, counts: np.ndarray, tile: np.ndarray, index: np.ndarray, distance: np.ndarray,
) -> None:  # fmt: skip
    """Rows wait until their kind fills a tile. After the last row, each kind's rest is measured."""
    for step in range(len(kinds) + len(order)):
        kind = kinds[step] if step < len(kinds) else np.uint32(step - len(kinds))
        if step < len(kinds):
            waiting[kind, counts[kind]] = step
            counts[kind] += 1
            if counts[kind] < LANES:
                continue
        elif not counts[kind]:
            continue
        rows, count, counts[kind] = waiting[kind], counts[kind], 0
        for lane in range(count, LANES):
            rows[lane] = rows[0]
        for column in range(len(numbers)):
            values, lanes = numbers[column], tile[column]
            for lane in range(LANES):
                lanes[lane] = values[rows[lane]]
        _measure(tile, prototypes, order[kind], offsets[kind])
        for lane in range(LANES):
            index[rows[lane]], distance[rows[lane]] = tile[len(numbers), lane], tile[len(numbers) + 1, lane]


@helper
def _measure(tile: np.ndarray, prototypes: np.ndarray, order: np.ndarray, offsets: np.ndarray) -> None:
    """Write the winners and their distances into the two rows after the tile's numbers."""
    columns, best, winner = prototypes.shape[1], splat(np.inf), splat(0)
    for at in range(0, len(order), _GROUP):
        if simd.not_above(best, splat_at(offsets, at)) == _ALL_LANES:
            break
        a, b, c, d = (
            splat_at(offsets, at),
            splat_at(offsets, at + 1),
            splat_at(offsets, at + 2),
            splat_at(offsets, at + 3),
        )
        own = order[at:]
        for column in range(columns):
            values = load(tile, column * LANES)
            a = _plus_square(a, values - splat_at(prototypes, own[0] * columns + column))
            b = _plus_square(b, values - splat_at(prototypes, own[1] * columns + column))
            c = _plus_square(c, values - splat_at(prototypes, own[2] * columns + column))
            d = _plus_square(d, values - splat_at(prototypes, own[3] * columns + column))
        best, winner = _nearer(best, winner, a, own[0])
        best, winner = _nearer(best, winner, b, own[1])
        best, winner = _nearer(best, winner, c, own[2])
        best, winner = _nearer(best, winner, d, own[3])
    store(tile, columns * LANES, winner)
    store(tile, (columns + 1) * LANES, simd.root(best))


@helper
def _plus_square(total: simd.Vector, gap: simd.Vector) -> simd.Vector:
    return total + gap * gap


@helper
def _nearer(best: simd.Vector, winner: simd.Vector, squares: simd.Vector, prototype: int) -> tuple[simd.Vector, ...]:
    return minimum(best, squares), splat(prototype) + where_at_most(best, squares, winner - splat(prototype))
