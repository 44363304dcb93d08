"""Columns of text written side by side, as lines. Polars would copy each line twice more."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from vedette.alerts.cells import condensed
from vedette.kernels.jit import kernel
from vedette.kernels.texts import copy_text, text_at, views_of

Piece = str | pl.Series


def lines(pieces: Sequence[Piece], count: int) -> memoryview:
    """`count` lines of these constants and columns, each with its newline. A null is left out."""
    merged: list[Piece] = []
    for given in [*pieces, "\n"]:
        piece = given if isinstance(given, str) else _as_text(condensed(given))
        if merged and isinstance(piece, str) and isinstance(merged[-1], str):
            merged[-1] += piece
        else:
            merged.append(piece)
    columns = [pl.Series([piece]) if isinstance(piece, str) else piece for piece in merged]
    lengths = np.array(list(map(len, columns)))
    assert np.isin(lengths, (1, count)).all()  # or the kernel would write past the end
    views, buffers = views_of(pl.concat(columns))
    size = sum(int(column.str.len_bytes().cast(pl.Int64).sum()) * count // len(column) for column in columns)
    text = np.empty(size, np.uint8)
    _write(views, buffers, np.cumsum(lengths) - lengths, (lengths > 1).astype(np.int64), count, text)
    return text.data


def _as_text(column: pl.Series) -> Piece:
    column = column.cast(pl.String)
    return column if len(column) > 1 else column.item() or ""


def unless_null(*pieces: Piece) -> list[Piece]:
    """Pieces that a line has together or not at all."""
    gaps = [piece.null_count() / len(piece) for piece in pieces if isinstance(piece, pl.Series)]
    if not any(gaps):
        return list(pieces)
    return [] if 1 in gaps else [pl.select(pl.concat_str(map(pl.lit, pieces))).to_series()]


@kernel(_nrt=False)
def _write(
    views: np.ndarray, buffers: np.ndarray, firsts: np.ndarray, steps: np.ndarray, count: int, text: np.ndarray
) -> None:
    at = 0
    for row in range(count):
        for piece in range(len(firsts)):
            part = text_at(views, buffers, firsts[piece] + row * steps[piece])
            copy_text(text, at, part)
            at += len(part)
