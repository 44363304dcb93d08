"""A hash table for kernels: chained, over two flat arrays, with entries that never move.

`nodes` is a record array with the fields of LINK and any others. Node 0 means "none", and holds the allocator's state:
its `next` heads the list of freed nodes and its `key` counts the nodes ever used. Both arrays start as zeros, so
memory is taken only as the table fills. Keys are 64-bit hashes, mixed with a secret seed by the caller.
"""

import mmap
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from vedette.kernels.jit import helper

LINK = [("key", np.uint64), ("next", np.uint32)]


def new_table(capacity: int, fields: list[tuple]) -> tuple[np.ndarray, np.ndarray]:
    """`heads` and `nodes` for at most `capacity` keys, which the caller must not exceed."""
    return zeros(1 << (capacity // 2).bit_length(), np.uint32), zeros(capacity + 1, np.dtype(LINK + fields, align=True))


def zeros(count: int, dtype: DTypeLike) -> np.ndarray:
    """For a table that may stay nearly empty. `np.zeros` often clears all of it, and need not start on a cache line."""
    memory = mmap.mmap(-1, count * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # not every system has huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype)


@helper
def mix(value: np.uint64) -> np.uint64:
    """Spread every bit over all others (the SplitMix64 finaliser)."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@helper
def bucket(heads: np.ndarray, key: np.uint64) -> np.uint64:
    return key & np.uint64(len(heads) - 1)


@helper
def find(heads: np.ndarray, nodes: np.ndarray, key: np.uint64) -> np.uint32:
    """The key's node, or 0."""
    node = heads[bucket(heads, key)]
    while node and nodes[node].key != key:
        node = nodes[node].next
    return node


@helper
def insert(heads: np.ndarray, nodes: np.ndarray, key: np.uint64) -> np.uint32:
    """A node for a key that is not in the table. Its own fields are as its last user left them."""
    node = nodes[0].next
    if node:
        nodes[0].next = nodes[node].next
    else:
        nodes[0].key += np.uint64(1)
        node = np.uint32(nodes[0].key)
    nodes[node].key = key
    nodes[node].next = heads[bucket(heads, key)]
    heads[bucket(heads, key)] = node
    return node


@helper
def remove(heads: np.ndarray, nodes: np.ndarray, node: np.uint32) -> None:
    index = bucket(heads, nodes[node].key)
    before = heads[index]
    if before == node:
        heads[index] = nodes[node].next
    else:
        while nodes[before].next != node:
            before = nodes[before].next
        nodes[before].next = nodes[node].next
    nodes[node].next = nodes[0].next
    nodes[0].next = node
