"""Doing a job once for each distinct row."""

import numpy as np
import polars as pl


def distinct(rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The place of the first row of each kind, and which of those each row equals."""
    rows = rows.select(pl.nth(at).alias(str(at)) for at in range(rows.width))
    groups = rows.with_row_index().select(pl.first("index").over(rows.columns)).to_series().to_numpy()
    is_first = groups == np.arange(len(rows))
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[groups]
