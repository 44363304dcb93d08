"""A few rows of each group: its first, its extremes, the first with each value. All of a flood passes through here."""

import numpy as np
import polars as pl

from vedette.connections import is_constant, varying
from vedette.kernels.index import combine, distinct_keys, distinct_rows, hashes
from vedette.kernels.jit import kernel

_MANY = 4096  # rows, past which it pays to look for a short cut


class Picks:
    """Rows that agree in all the `keys` are a group. Each method gives places among the rows."""

    def __init__(self, *keys: pl.Series) -> None:
        self.first, self._groups = distinct_rows(*varying(keys))

    def head(self, count: int) -> np.ndarray:
        return self._limited(np.arange(len(self._groups), dtype=np.uint32), count)

    def last(self) -> np.ndarray:
        return self._extremes(np.arange(len(self._groups)), latest=False)[1]

    def distinct(self, column: pl.Series, count: int) -> np.ndarray:
        """The first row with each of the first `count` values, of which null is one."""
        if column.null_count() == len(column) or (len(column) > _MANY and is_constant(column)):
            return self.first

        def among(rows: int) -> np.ndarray:
            return self._limited(distinct_keys(combine(hashes(column.head(rows)), self._groups[:rows]))[0], count)

        if len(column) > _MANY >= (room := count * len(self.first)) and len(early := among(_MANY)) == room:
            return early
        return among(len(column))

    def extremes(self, column: pl.Series) -> np.ndarray:
        """The first row with the lowest value, and the first with the highest. Nulls are skipped."""
        return np.concatenate(self._extremes(column.to_physical().to_numpy(), latest=False))

    def highest(self, column: pl.Series, *, latest: bool = False) -> np.ndarray:
        """The first row with the highest value, or the `latest`."""
        return self._extremes(column.to_physical().to_numpy(), latest=latest)[1]

    def _extremes(self, values: np.ndarray, *, latest: bool) -> tuple[np.ndarray, np.ndarray]:
        lowest, highest = places = np.full((2, len(self.first)), -1)
        _find_extremes(self._groups, values.astype(np.float64), latest, places)
        return lowest[lowest >= 0], highest[highest >= 0]

    def _limited(self, places: np.ndarray, count: int) -> np.ndarray:
        return places[: _keep_first(places, self._groups, np.full(len(self.first), count))]


def united(count: int, *places: np.ndarray) -> np.ndarray:
    """The places among `count` rows that any of these hold, in order."""
    chosen = np.zeros(count, np.bool_)
    chosen[np.concatenate(places)] = True
    return np.flatnonzero(chosen)


@kernel(_nrt=False)
def _find_extremes(groups: np.ndarray, values: np.ndarray, latest: bool, places: np.ndarray) -> None:
    for row in range(len(groups)):
        value, lowest, highest = values[row], places[0, groups[row]], places[1, groups[row]]
        if np.isnan(value):
            continue
        if lowest < 0 or value < values[np.uint64(lowest)]:
            places[0, groups[row]] = row
        if highest < 0 or value > values[np.uint64(highest)] or (latest and value == values[np.uint64(highest)]):
            places[1, groups[row]] = row


@kernel(_nrt=False)
def _keep_first(places: np.ndarray, groups: np.ndarray, room: np.ndarray) -> int:
    """Move to the front the places for which their group still has `room`, and count them."""
    kept = 0
    for at in range(len(places)):
        if room[groups[places[at]]]:
            room[groups[places[at]]] -= 1
            places[kept] = places[at]
            kept += 1
    return kept
