"""A frame that batches are merged into, by summing or taking the maximum of its other columns."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from vedette.connections import varying
from vedette.kernels.index import distinct_rows

_MAX_PARTS = 256


class Merged:
    """It holds up to `hold` rows beyond the merged ones. `bound` cuts those down to size.

    Until there are as many keys, only the result is cut down, so that it does not depend on the batches.
    """

    def __init__(
        self,
        keys: Sequence[str],
        sums: Sequence[str] = (),
        maxima: Sequence[str] = (),
        *,
        bound: Callable[[pl.DataFrame], pl.DataFrame],
        hold: int = 2_000_000,
    ) -> None:
        self._keys, self._sums, self._maxima, self._bound, self._hold = list(keys), sums, maxima, bound, hold
        self.parts: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        self.parts.append(self.merge(rows))
        if sum(map(len, self.parts[1:])) > self._hold or len(self.parts) > _MAX_PARTS:
            whole = self._whole()
            self.parts = [self._bound(whole) if len(whole) > self._hold else whole]

    def frame(self) -> pl.DataFrame:
        return self._bound(self._whole())

    def merge(self, rows: pl.DataFrame) -> pl.DataFrame:
        return merged(rows, self._keys, self._sums, self._maxima)

    def _whole(self) -> pl.DataFrame:
        return self.merge(pl.concat(self.parts, how="vertical_relaxed"))


def merged(rows: pl.DataFrame, keys: list[str], sums: Sequence[str] = (), maxima: Sequence[str] = ()) -> pl.DataFrame:
    """Each key once, in the order of first occurrence. With so many groups, Polars takes several times as long."""
    firsts, groups = distinct_rows(*varying(rows[keys].get_columns()))

    def totalled(name: str, operation: np.ufunc, empty: float) -> pl.Series:
        totals = np.full(len(firsts), empty)
        operation.at(totals, groups, rows[name].cast(pl.Float64).to_numpy())  # a null is NaN
        return pl.Series(name, totals, nan_to_null=True).cast(rows[name].dtype)

    added = [totalled(name, np.add, 0.0) for name in sums]
    return rows[keys][firsts].hstack(added + [totalled(name, np.fmax, np.nan) for name in maxima])
