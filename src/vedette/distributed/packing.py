"""Frames as bytes, for the way from a worker. Each different text goes once, which costs less than compressing."""

import io
from typing import NamedTuple

import polars as pl

from vedette.kernels.index import distinct


class Packed(NamedTuple):
    """Arrow IPC."""

    rows: bytes  # a text column holds each row's place among its `texts`
    texts: dict[str, bytes]

    @property
    def size(self) -> int:
        return len(self.rows) + sum(map(len, self.texts.values()))


def pack(frame: pl.DataFrame) -> Packed:
    columns, texts = [], {}
    for column in frame:
        if column.dtype == pl.String:
            different, places = distinct(column)
            columns.append(pl.Series(column.name, places).shrink_dtype())
            texts[column.name] = _written(different.to_frame())
        else:
            columns.append(column)
    return Packed(_written(pl.DataFrame(columns)), texts)


def unpack(packed: Packed) -> pl.DataFrame:
    frame = pl.read_ipc(packed.rows)
    return frame.with_columns_seq(pl.read_ipc(texts).to_series()[frame[name]] for name, texts in packed.texts.items())


def _written(frame: pl.DataFrame) -> bytes:
    frame.write_ipc(stream := io.BytesIO())
    return stream.getvalue()
