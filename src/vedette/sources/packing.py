"""Frames as bytes, for a worker to send or a file to hold. Leaving out repeats costs less than compressing."""

import io
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.connections import nulls
from vedette.kernels.index import distinct

_SAMPLE_ROWS = 1000  # if so many texts all differ, as ids do, the rest are not searched for repeats


class Packed(NamedTuple):
    """Arrow IPC, in arrays, which Dask sends without copying them."""

    schema: pl.Schema
    height: int
    rows: np.ndarray  # without the empty columns, and with integers in the smallest type that holds them
    texts: dict[str, np.ndarray]  # each different one; `rows` has their places

    @property
    def size(self) -> int:
        return len(self.rows) + sum(map(len, self.texts.values()))


def pack(frame: pl.DataFrame) -> Packed:
    columns, texts = [], {}
    for column in (column for column in frame if column.null_count() < len(frame)):
        if column.dtype == pl.String and column.head(_SAMPLE_ROWS).n_unique() < _SAMPLE_ROWS:
            different, places = distinct(column)
            texts[column.name], column = _written(different.to_frame()), pl.Series(column.name, places)
        columns.append(column.shrink_dtype() if column.dtype.is_integer() else column)
    return Packed(frame.schema, len(frame), _written(pl.DataFrame(columns)), texts)


def unpack(packed: Packed) -> pl.DataFrame:
    rows = _read(packed.rows)

    def column(name: str, dtype: pl.DataType) -> pl.Series:
        if name in packed.texts:
            return _read(packed.texts[name]).to_series()[rows[name]]
        return rows[name].cast(dtype) if name in rows else nulls(name, packed.height, dtype)

    return pl.DataFrame([column(*each) for each in packed.schema.items()])


def _written(frame: pl.DataFrame) -> np.ndarray:
    frame.write_ipc_stream(stream := io.BytesIO())
    return np.frombuffer(stream.getbuffer(), np.uint8)


def _read(content: np.ndarray) -> pl.DataFrame:
    return pl.read_ipc_stream(content.tobytes())
