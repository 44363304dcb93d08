"""The tracker's connections as columns of the schema."""

import numpy as np
import polars as pl

from vedette.connections import PROTOCOL_NUMBERS, PROTOCOLS, SCHEMA, SECOND, from_codes
from vedette.kernels.jit import kernel
from vedette.packets.community import community_ids
from vedette.packets.connection import payload_bytes, state_of
from vedette.packets.strings import address_lines, lines
from vedette.packets.transport import ICMP6

_NAMES = {number: name for name, number in PROTOCOL_NUMBERS.items()} | {ICMP6: "icmp"}
_CODES = np.array([PROTOCOLS.index(_NAMES.get(number, "other")) for number in range(256)], np.uint8)


def columns_of(rows: np.ndarray, *, community_id: bool) -> dict[str, pl.Series]:
    """The columns that come from a connection's own record."""
    count = len(rows)
    ts, duration, codes = np.empty(count, np.int64), np.empty(count), np.empty((2, count), np.uint8)
    ports, sizes, packets = (np.empty((2, count), kind) for kind in (np.uint16, np.int64, np.int64))
    addresses = np.empty((2, count, 2), np.uint64)
    _fill_columns(rows, ts, duration, codes, ports, sizes, packets, addresses)
    columns = {
        "ts": pl.Series(ts).cast(SCHEMA["ts"]),
        "duration": pl.Series(duration),
        "proto": from_codes("proto", codes[0], SCHEMA["proto"]),
        "state": from_codes("state", codes[1], SCHEMA["state"]),
    }
    for role, end in enumerate(("src", "dst")):
        columns[f"{end}_ip"] = lines(address_lines(addresses[role]))
        for name, values in (("port", ports), ("bytes", sizes), ("packets", packets)):
            columns[f"{end}_{name}"] = pl.Series(values[role])
    if community_id:
        sctp = (columns["proto"] == "sctp").arg_true()  # its id takes in ports, which are not read
        columns["community_id"] = lines(community_ids(rows)).scatter(sctp, None)
    return columns


@kernel(_nrt=False)
def _fill_columns(
    rows: np.ndarray,
    ts: np.ndarray,
    duration: np.ndarray,
    codes: np.ndarray,
    ports: np.ndarray,
    sizes: np.ndarray,
    packets: np.ndarray,
    addresses: np.ndarray,
) -> None:
    for index in range(len(rows)):
        row = rows[index]
        ts[index], duration[index] = row.first, (row.last - row.first) / SECOND
        codes[0, index] = _CODES[row.proto]
        codes[1, index] = state_of(row)
        for role in range(2):
            end = row.ends[row.origin ^ role]
            ports[role, index], sizes[role, index], packets[role, index] = (
                end.port,
                payload_bytes(row, end),
                end.packets,
            )
            addresses[role, index, 0], addresses[role, index, 1] = end.high, end.low
