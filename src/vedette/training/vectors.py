"""The encoded training rows. A flood repeats a few rows without end, so each distinct one is held once."""

from typing import Any

import numpy as np
import polars as pl

from vedette.features.encoder import Encoder
from vedette.kernels.index import distinct_rows


class Vectors:
    """Indexed by the rows' places, like the array that it stands for. Equal rows have the same `content`."""

    def __init__(self, encoder: Encoder, rows: pl.DataFrame) -> None:
        firsts, self._kinds = distinct_rows(rows["content"])
        self._distinct = encoder.transform(rows[encoder.columns][firsts])

    def __getitem__(self, places: Any) -> np.ndarray:
        return self._distinct.take(self._kinds[places], axis=0)
