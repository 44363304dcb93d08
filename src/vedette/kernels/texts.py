"""A column of text for kernels, read where Polars keeps it.

Each text has a view of two words. The first four bytes are its length. A text of up to 12 bytes follows at once; for a
longer one, the second word holds the number of a buffer and a place in that. See "Variable-size Binary View Layout" in
the Arrow Columnar Format.
"""

from collections.abc import Iterator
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
_ROWS_AT_ONCE = 8192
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


def interleaved(columns: list[pl.Series], count: int) -> Iterator[memoryview]:
    """The bytes of `count` rows, one row after another. A column of one text stands for that in every row.

    They are put together a few rows at a time, as they are asked for, and so are written out while still in the cache.
    """
    assert all(len(column) in (1, count) for column in columns)  # or the kernel would write past the end
    views, buffers = zip(*map(views_of, columns), strict=True)
    steps, addresses = np.array([len(column) > 1 for column in columns], np.int64), np.concatenate(buffers)
    first_buffers = np.cumsum([0, *map(len, buffers)])

    def joined(top: int) -> memoryview:
        rows = min(count - top, _ROWS_AT_ONCE)
        own = np.concatenate([each[top : top + rows] if len(each) > 1 else each for each in views])
        firsts = np.append(0, np.cumsum(np.where(steps, rows, 1)))[:-1]
        lengths = own[:, 0] & _LOW_HALF
        text = np.empty(int(lengths.sum()) + int(lengths[firsts[steps == 0]].sum()) * (rows - 1), np.uint8)
        _interleave(own, addresses, first_buffers, firsts, steps, rows, text)
        return text.data

    return map(joined, range(0, count, _ROWS_AT_ONCE))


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
    views: np.ndarray, buffers: np.ndarray, first_buffers: np.ndarray, firsts: np.ndarray, steps: np.ndarray,
    count: int, text: np.ndarray,
) -> None:  # fmt: skip
    at = 0
    for row in range(count):
        for column in range(len(firsts)):
            part = text_at(views, buffers[first_buffers[column] :], firsts[column] + row * steps[column])
            copy_text(text, at, part)
            at += len(part)
