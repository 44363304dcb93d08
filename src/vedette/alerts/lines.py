"""Columns of text written side by side, as lines."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from vedette.alerts.cells import by_second, condensed
from vedette.connections import SECOND

KERNEL_ROWS = 20_000  # from which lines are worth loading Numba for; Polars copies each twice more

Piece = str | pl.Series
Lines = Iterable[bytes | memoryview]  # each of whole lines; they can be gone through once


@dataclass(frozen=True)
class Times:
    """A column of times as text, which needs no escaping. It stays in pieces, as joining them would copy it."""

    values: pl.Series
    pieces: tuple[Piece, ...]

    def __add__(self, zone: str) -> "Times":
        return Times(self.values, (*self.pieces, zone))


def iso_times(times: pl.Series) -> Times:
    fraction = (times.dt.epoch("us") % SECOND + SECOND).cast(pl.String).str.slice(1)
    return Times(times, (by_second(times, "%Y-%m-%dT%H:%M:%S."), fraction))


def lines(pieces: Sequence[Piece], count: int) -> Lines:
    """`count` lines of these constants and columns, each with its newline. A null is left out."""
    merged: list[Piece] = []
    for given in [*pieces, "\n"]:
        piece = given if isinstance(given, str) else _as_text(condensed(given))
        if merged and isinstance(piece, str) and isinstance(merged[-1], str):
            merged[-1] += piece
        else:
            merged.append(piece)
    columns = [pl.Series([piece]) if isinstance(piece, str) else piece for piece in merged]
    if count < KERNEL_ROWS:
        line = pl.select(pl.concat_str(map(pl.lit, columns), ignore_nulls=True)).to_series()
        return [line.str.join("").item().encode() * (count // len(line))]
    from vedette.kernels.texts import interleaved  # which loads Numba

    return interleaved(columns, count)


def _as_text(column: pl.Series) -> Piece:
    column = column.cast(pl.String)
    return column if len(column) > 1 else column.item() or ""


def unless_null(*pieces: Piece) -> list[Piece]:
    """Pieces that a line has together or not at all."""
    gaps = [piece.null_count() / len(piece) for piece in pieces if isinstance(piece, pl.Series)]
    if not any(gaps):
        return list(pieces)
    return [] if 1 in gaps else [pl.select(pl.concat_str(map(pl.lit, pieces))).to_series()]
