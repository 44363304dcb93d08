"""A column of text for kernels, read where Polars keeps it.

Each text has a view of two words. The first four bytes are its length. A text of up to 12 bytes follows at once; for a
longer one, the second word holds the number of a buffer and a place in that. See "Variable-size Binary View Layout" in
the Arrow Columnar Format.
"""

from typing import Any

import nanoarrow
import numpy as np
import polars as pl
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from vedette.kernels.jit import helper, kernel
from vedette.kernels.words import word_inside

_MAX_INLINE = 12
_HALF, _LOW_HALF = np.uint64(32), np.uint64(0xFFFFFFFF)


def views_of(texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The `views`, which keep the text in memory, and the addresses of the `buffers`. A null is empty."""
    texts = texts.cast(pl.String) if texts.dtype != pl.String else texts
    if texts.is_empty():
        return np.frombuffer(b"", np.uint64).reshape(0, 2), np.zeros(1, np.uint64)
    (array,) = nanoarrow.c_array_stream((texts.fill_null("") if texts.has_nulls() else texts).rechunk())
    assert array.schema.format == "vu"
    views = np.frombuffer(array.view().buffer(1), np.uint64).reshape(-1, 2)[array.offset :]
    return views, np.array([*array.buffers[2:-1], 0], np.uint64)


def from_ascii(text: np.ndarray, offsets: np.ndarray) -> pl.Series:
    """The texts between each two of these int64 `offsets`. They are not checked."""
    array = nanoarrow.c_array_from_buffers(nanoarrow.large_string(), len(offsets) - 1, [None, offsets, text])
    return pl.Series(array) + ""  # a copy, since Polars' threads would need the GIL to free the original


def interleaved(columns: list[pl.Series], count: int) -> np.ndarray:
    """The bytes of `count` rows, one row after another. A column of one text stands for that in every row."""
    lengths = np.array(list(map(len, columns)))
    assert np.isin(lengths, (1, count)).all()  # or the kernel would write past the end
    size = sum(int(column.str.len_bytes().cast(pl.Int64).sum()) * count // len(column) for column in columns)
    text, steps = np.empty(size, np.uint8), (lengths > 1).astype(np.int64)
    _interleave(*views_of(pl.concat(columns)), np.cumsum(lengths) - lengths, steps, count, text)
    return text


def _array_at(typing_context: Any, address: Any, length: Any) -> Any:
    """As Numba's `carray`, which takes no number for an address."""
    kind = types.Array(types.uint8, 1, "C", readonly=True)

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        array, one = context.make_array(kind)(context, builder), cgutils.intp_t(1)
        data = builder.inttoptr(given[0], array.data.type)
        context.populate_array(array, data=data, shape=[given[1]], strides=[one], itemsize=one, meminfo=None)
        return array._getvalue()

    return kind(types.uint64, types.int64), generate


def _copy(typing_context: Any, target: Any, at: Any, text: Any) -> Any:
    """`target[at : at + len(text)] = text`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        into, source = (
            context.make_array(target)(context, builder, given[0]),
            context.make_array(text)(context, builder, given[2]),
        )
        cgutils.raw_memcpy(builder, builder.gep(into.data, [given[1]]), source.data, source.nitems, 1)

    return types.void(target, types.int64, text), generate


_bytes_at: Any = intrinsic(_array_at)
copy_text: Any = intrinsic(_copy)


@helper(inline="always")  # since a helper cannot return an array of its own
def text_at(views: np.ndarray, buffers: np.ndarray, row: int) -> np.ndarray:
    """A row's bytes, in UTF-8. However short it is, eight bytes can be read from its start."""
    length, place = views[row, 0] & _LOW_HALF, views[row, 1]
    is_long = np.uint64(length > _MAX_INLINE)
    inline = np.uint64(views.ctypes.data) + np.uint64(16 * row + 4)
    elsewhere = buffers[(place & _LOW_HALF) * is_long] + (place >> _HALF)
    return _bytes_at(inline + (elsewhere - inline) * is_long, np.int64(length))


@helper
def first_words(text: np.ndarray) -> tuple[np.uint64, np.uint64]:
    """The first 16 bytes of a `text_at`, as little-endian numbers. Arrow pads a short text with zeros."""
    second = min(max(len(text) - 8, 1), 8)
    return word_inside(text, 0), word_inside(text, second) >> np.uint64(64 - 8 * second)


@kernel(_nrt=False)
def _interleave(
    views: np.ndarray, buffers: np.ndarray, firsts: np.ndarray, steps: np.ndarray, count: int, text: np.ndarray
) -> None:
    at = 0
    for row in range(count):
        for column in range(len(firsts)):
            part = text_at(views, buffers, firsts[column] + row * steps[column])
            copy_text(text, at, part)
            at += len(part)
