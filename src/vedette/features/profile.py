"""What each host did in training, to tell "this host has not done this before"."""

import numpy as np
import polars as pl

from vedette.kernels.jit import helper, kernel
from vedette.kernels.prefetch import prefetch
from vedette.kernels.table import mix

COLUMNS = ("src_id", "dst_id", "port_id", "direction")
_USED, _AHEAD = np.uint64(1), 8


class Profile:
    """Built from `channels`, which need only the COLUMNS."""

    def __init__(self, channels: pl.DataFrame) -> None:
        self._table = np.zeros(8 << len(channels).bit_length(), np.uint64)  # open addressing; 0 is free
        self._visit(channels, learn=True)

    def news(self, rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """For each row: whether its port is new for the inside host, and whether its responder is new on that port.

        A host that training never saw, such as a new laptop, is held to the ports that any host used.
        """
        return self._visit(rows, learn=False)

    def _visit(self, rows: pl.DataFrame, learn: bool) -> tuple[np.ndarray, np.ndarray]:
        new_port, new_peer = np.empty((2, len(rows)), np.bool_)
        src, dst, port = (rows[name].to_numpy(writable=True) for name in COLUMNS[:3])
        inbound = (rows["direction"] == "inbound").to_numpy(writable=True)
        _visit(src, dst, port, inbound, learn, self._table, new_port, new_peer)
        return new_port, new_peer


@helper
def _keys(src: np.uint64, dst: np.uint64, port: np.uint32, inbound: bool) -> tuple[np.uint64, ...]:
    host = mix(dst if inbound else src)
    use = mix(np.uint64(port) << np.uint64(1) | np.uint64(inbound) | np.uint64(1 << 63))
    return host, mix(host + use), use, mix(mix(dst) - use)


@helper
def _start(table: np.ndarray, key: np.uint64) -> np.uint64:
    return key >> np.uint64(1) & np.uint64(len(table) - 1)


@helper
def _place(table: np.ndarray, key: np.uint64) -> np.uint64:
    """Where the key is, or would go."""
    at = _start(table, key)
    while table[at] and table[at] != key | _USED:
        at = at + np.uint64(1) & np.uint64(len(table) - 1)
    return at


@kernel(_nrt=False)
def _visit(
    src: np.ndarray, dst: np.ndarray, port: np.ndarray, inbound: np.ndarray, learn: bool,
    table: np.ndarray, new_port: np.ndarray, new_peer: np.ndarray,
) -> None:  # fmt: skip
    for row in range(len(src)):
        soon = min(row + _AHEAD, len(src) - 1)
        prefetch(table, _start(table, _keys(src[soon], dst[soon], port[soon], inbound[soon])[3]))
        host, host_use, use, peer = _keys(src[row], dst[row], port[row], inbound[row])
        if learn:
            for key in (host, host_use, use, peer):
                table[_place(table, key)] = key | _USED
        new_port[row] = not table[_place(table, host_use if table[_place(table, host)] else use)]
        new_peer[row] = not table[_place(table, peer)]
