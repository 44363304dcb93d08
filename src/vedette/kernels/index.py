"""Columns of 64-bit keys: making them, finding them, and numbering the different ones to work on each just once.

An index is open-addressed. It holds places in an array of keys, plus one, and 0 where it is free.
"""

import secrets

import numpy as np
import polars as pl

from vedette.kernels.jit import helper, kernel
from vedette.kernels.prefetch import prefetch

_CHUNK = 256  # keys that are searched for together
AHEAD = 16  # rows by which memory is prefetched
_SEED = secrets.randbits(63)

Column = np.ndarray | pl.Series


class Index:
    """Where each of a fixed set of keys stands. Of equal keys, the first counts."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys, self._index = np.array(keys, np.uint64), np.zeros(4 << len(keys).bit_length(), np.int32)
        build(self._keys, self._index)

    def find(self, keys: Column) -> np.ndarray:
        """The place of each key, or -1."""
        if not len(self._keys):
            return np.full(len(keys), -1)
        places = np.empty(len(keys), np.intp)
        _find(as_keys(keys), self._index, self._keys, places)
        return places


def read_only(column: Column, dtype: type) -> np.ndarray:
    """The one kind of array that a kernel is compiled for. Such data is not copied."""
    values: np.ndarray = np.ascontiguousarray(
        column.to_numpy() if isinstance(column, pl.Series) else column, dtype
    ).view()
    values.flags.writeable = False
    return values


def as_keys(ids: Column) -> np.ndarray:
    return read_only(ids, np.uint64)


def hashes(column: pl.Series) -> np.ndarray:
    """A key for each value, null included. They differ from one process to the next."""
    return column.to_physical().hash(_SEED).to_numpy()


def combine(first: Column, *others: Column | int) -> np.ndarray:
    """One key per row from several ids, of which at least one must have been hashed with a secret seed."""
    ids = [as_keys(np.full(len(first), each) if isinstance(each, int) else each) for each in (first, *others)]
    keys = np.empty(len(first), np.uint64)
    _combine(*(ids * 3)[:3], len(ids), keys)
    return combine(keys ^ ids[3], *ids[4:]) if ids[3:] else keys


def distinct_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of each different key's first occurrence, and for every key, its number among those. Both uint32."""
    firsts, codes = np.empty((2, len(keys)), np.uint32)
    index, different = np.zeros(2 << len(keys).bit_length(), np.int32), np.empty(len(keys), np.uint64)
    return firsts[: _number(as_keys(keys), index, different, firsts, codes)], codes


def distinct_rows(*columns: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """As `distinct_keys`, for the rows of these columns."""
    return distinct_keys(combine(*map(hashes, columns)))


def distinct(column: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The different values in the order of their first occurrence, and each row's place among them."""
    firsts, codes = distinct_keys(hashes(column))
    return column[firsts], codes


@helper
def start(key: np.uint64, index: np.ndarray) -> np.uint64:
    """Where the search for a key begins."""
    return key >> np.uint64(1) & np.uint64(len(index) - 1)


@helper
def probe(key: np.uint64, index: np.ndarray, keys: np.ndarray) -> np.uint64:
    """The key's place in the index, or the free place where it would go."""
    at = start(key, index)
    while index[at] and keys[np.uint64(index[at] - 1)] != key:
        at = at + np.uint64(1) & np.uint64(len(index) - 1)
    return at


@helper
def enter_all(keys: np.ndarray, index: np.ndarray) -> None:
    for slot in range(len(keys)):
        prefetch(index, start(keys[min(slot + 2 * AHEAD, len(keys) - 1)], index))
        at = probe(keys[slot], index, keys)
        index[at] = index[at] or slot + 1


@kernel(_nrt=False)
def build(keys: np.ndarray, index: np.ndarray) -> None:
    """Fill an empty index."""
    enter_all(keys, index)


@kernel(_nrt=False)
def _find(wanted: np.ndarray, index: np.ndarray, keys: np.ndarray, places: np.ndarray) -> None:
    """In two passes, as most searches end at their first place, and a branch on that could not be predicted."""
    for top in range(0, len(wanted), _CHUNK):
        own, out = wanted[top : top + _CHUNK], places[top:]
        for row in range(len(own)):
            out[row] = slot = index[start(own[row], index)] - 1
            prefetch(keys, slot)
        for row in range(len(own)):
            if (keys[np.uint64(max(out[row], 0))] ^ own[row]) & np.uint64(~out[row] >> 63):
                out[row] = index[probe(own[row], index, keys)] - 1


@kernel(_nrt=False)
def _number(keys: np.ndarray, index: np.ndarray, different: np.ndarray, firsts: np.ndarray, codes: np.ndarray) -> int:
    count = 0
    for row in range(len(keys)):
        at = probe(keys[row], index, different)
        if not index[at]:
            different[count], firsts[count] = keys[row], row
            index[at] = count = count + 1
        codes[row] = index[at] - 1
    return count


@kernel(_nrt=False)
def _combine(first: np.ndarray, second: np.ndarray, third: np.ndarray, count: int, keys: np.ndarray) -> None:
    for row in range(len(keys)):
        one = _stirred(first[row])
        two = _stirred(one ^ second[row])
        keys[row] = one if count == 1 else two if count == 2 else _stirred(two ^ third[row])


@helper
def _stirred(key: np.uint64) -> np.uint64:
    key *= np.uint64(0x9E3779B97F4A7C15)
    return key ^ key >> np.uint64(32)
