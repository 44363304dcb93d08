"""The different values of a column, so that work on each is done once."""

import secrets

import numpy as np
import polars as pl

from vedette.kernels.jit import kernel

_SEED = secrets.randbits(63)


def distinct_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place of each different hash's first occurrence, and for every key, its number among those. Both uint32."""
    firsts, codes = np.empty((2, len(keys)), np.uint32)
    index = np.zeros(2 << len(keys).bit_length(), np.uint32)
    return firsts[: _number(np.require(keys, np.uint64, ["C", "W"]), index, firsts, codes)], codes


def distinct(column: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The different values in the order of their first occurrence, and each row's place among them."""
    firsts, codes = distinct_keys(column.hash(_SEED).to_numpy())
    return column[firsts], codes


def as_bytes(texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The texts end to end in UTF-8, and the length of each. A null is empty."""
    texts = texts.fill_null("") if texts.has_nulls() else texts
    joined = np.frombuffer(texts.str.join("").cast(pl.Binary).item(), np.uint8)
    return joined, texts.str.len_bytes().to_numpy(writable=True)


@kernel(_nrt=False)
def _number(keys: np.ndarray, index: np.ndarray, firsts: np.ndarray, codes: np.ndarray) -> int:
    count, mask = 0, np.uint64(len(index) - 1)
    for row in range(len(keys)):
        at = keys[row] & mask
        while index[at] and keys[firsts[index[at] - np.uint32(1)]] != keys[row]:
            at = (at + np.uint64(1)) & mask
        if not index[at]:
            firsts[count] = row
            count += 1
            index[at] = count
        codes[row] = index[at] - np.uint32(1)
    return count
