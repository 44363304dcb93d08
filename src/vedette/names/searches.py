"""How the join's tables are searched. This loads Numba, which input without names can do without."""

import numpy as np

from vedette.kernels.index import Index, distinct_keys


def first_known(keys: np.ndarray, known_keys: np.ndarray) -> np.ndarray:
    """For each key, the place of the first known one that is equal, or -1."""
    return Index(known_keys).find(keys)


def by_key_and_time(keys: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The order that puts equal keys together, each by time, and leaves ties as they are."""
    by_time = np.argsort(times, kind="stable")
    packed = distinct_keys(keys)[1][by_time].astype(np.int64) << 32 | np.arange(len(keys))
    return by_time[np.sort(packed) & 0xFFFFFFFF]


def latest_known(keys: np.ndarray, times: np.ndarray, known_keys: np.ndarray, known_times: np.ndarray) -> np.ndarray:
    """For each key and time, the place of the latest known one that has that key and is not later, or -1."""
    known = np.flatnonzero(Index(keys).find(known_keys) >= 0)
    keys = np.concatenate([known_keys[known], keys])
    order = by_key_and_time(keys, np.concatenate([known_times[known], times]))
    latest = order[np.maximum.accumulate(np.where(order < len(known), np.arange(len(order)), 0))]
    latest[(latest >= len(known)) | (keys[latest] != keys[order])] = len(known)
    places = np.empty(len(order), np.int64)
    places[order] = np.append(known, -1)[latest]
    return places[len(known) :]


def any_of_key(keys: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """For each row, whether one with its key has the flag."""
    _, numbers = distinct_keys(keys)
    return np.bincount(numbers, flags)[numbers] > 0
