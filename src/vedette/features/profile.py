"""What each host did in training, to tell "this host has not done this before"."""

import numpy as np
import polars as pl

from vedette.kernels.index import Index, as_keys, distinct_keys
from vedette.kernels.jit import kernel
from vedette.kernels.table import mix

COLUMNS = ("src_id", "dst_id", "port_id", "direction")


class Profile:
    """Built from `channels`, which need only the COLUMNS."""

    def __init__(self, channels: pl.DataFrame) -> None:
        keys = _keys_of(channels).ravel()
        self._known = Index(keys[distinct_keys(keys)[0]])

    def news(self, rows: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """For each row: whether its port is new for the inside host, and whether its responder is new on that port.

        A host that training never saw, such as a new laptop, is held to the ports that any host used.
        """
        host, host_use, use, peer = _keys_of(rows)
        np.copyto(use, host_use, where=self._known.find(host) >= 0)
        return self._known.find(use) < 0, self._known.find(peer) < 0


def _keys_of(rows: pl.DataFrame) -> np.ndarray:
    src, dst, port = (as_keys(rows[name]) for name in COLUMNS[:3])
    keys = np.empty((4, len(rows)), np.uint64)
    _fill(src, dst, port, (rows["direction"] == "inbound").to_numpy(writable=True), *keys)
    return keys


@kernel(_nrt=False)
def _fill(
    src: np.ndarray, dst: np.ndarray, port: np.ndarray, inbound: np.ndarray,
    host: np.ndarray, host_use: np.ndarray, use: np.ndarray, peer: np.ndarray,
) -> None:  # fmt: skip
    for row in range(len(src)):
        host[row] = mix(dst[row] if inbound[row] else src[row])
        use[row] = mix(port[row] << np.uint64(1) | np.uint64(inbound[row]) | np.uint64(1 << 63))
        host_use[row], peer[row] = mix(host[row] + use[row]), mix(mix(dst[row]) - use[row])
