"""Some of a batch's rows. A batch has sixty columns and a behaviour reads ten, so none is copied until it is read."""

import numpy as np
import polars as pl

from vedette.connections import places_of
from vedette.kernels.index import Column


class Selection:
    """The `chosen` rows, or all, in their order. It reads like a DataFrame, as far as behaviours need."""

    def __init__(self, rows: "Rows", chosen: Column | None = None) -> None:
        self._rows = rows
        self._chosen = pl.Series(chosen) if isinstance(chosen, np.ndarray) else chosen
        self._length = len(rows) if self._chosen is None else int(self._chosen.sum())
        if self._length == len(rows):
            self._chosen = None
        self._own: dict[str, Column] = {}
        self._read: dict[str, pl.Series] = {}

    def __len__(self) -> int:
        return self._length

    def __contains__(self, name: str) -> bool:
        return name in self._read or name in self._own or name in self._rows

    def __getitem__(self, name: str) -> pl.Series:
        if name not in self._read:
            if name in self._own:
                self._read[name] = pl.Series(name, self._own[name])
            else:
                self._read[name] = self._rows[name] if self._chosen is None else self._rows[name].filter(self._chosen)
        return self._read[name]

    def filter(self, chosen: Column) -> "Selection":
        return Selection(self, chosen)

    def with_columns(self, *named: pl.Series, **columns: Column) -> "Selection":
        more = Selection(self)
        more._own = {column.name: column for column in named} | columns
        return more

    def select(self, *names: str, **expressions: pl.Expr) -> pl.DataFrame:
        """The first name or expression must give a value for each row."""
        read = (name for expression in expressions.values() for name in expression.meta.root_names())
        columns = pl.DataFrame([self[name] for name in dict.fromkeys((*names, *read))])
        return columns.select_seq(*names, **expressions) if expressions else columns

    def evaluate(self, expression: pl.Expr) -> pl.Series:
        return self.select(value=expression).to_series()

    def collect(self, places: np.ndarray | None = None) -> pl.DataFrame:
        """Every column, of all rows or of those at these rising places."""
        places = None if places is not None and len(places) == len(self) else places
        own = [pl.Series(name, values if places is None else values[places]) for name, values in self._own.items()]
        if self._chosen is not None:
            chosen = places_of(self._chosen)
            places = chosen if places is None else chosen[places]
        if isinstance(self._rows, Selection):
            rows = self._rows.collect(places)
        else:
            rows = self._rows if places is None else self._rows[places]
        return rows.with_columns_seq(own) if own else rows


Rows = pl.DataFrame | Selection


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """With every column that any has, unless it is empty."""
    frames = [frame for frame in frames if len(frame)] or frames[:1] or [pl.DataFrame()]
    return frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal_relaxed")


def in_order(frames: list[pl.DataFrame], column: str) -> pl.DataFrame:
    """Frames that each rise by a column, as one that does. Of equal rows, the earlier frame's go first."""
    rows = stacked(frames)
    return rows.sort(column, maintain_order=True) if len(rows) and not rows[column].is_sorted() else rows
