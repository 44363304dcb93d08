"""The schema of a connection. Every source of traffic yields Polars frames with these columns, in this order.

A source leaves out a column that its format cannot supply; it never fills one with zeros.
"""

import zlib
from collections.abc import Callable, Sequence
from functools import cache, reduce
from operator import and_
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

NORMAL = "normal"
KERNEL_ROWS = 8000  # from which a column is worth loading Numba for

# Times and spans of traffic are whole microseconds, as in `ts`. Only `duration`, and what people read, is in seconds.
SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
STEP_ROWS, STEP_LAG = 32, 15 * MINUTE  # so many rows in a row that ended so long ago: the sensor's clock was set back

# IANA protocol numbers. ICMPv6 (58) is "icmp" too, as in Zeek; a protocol not listed is "other".
PROTOCOL_NUMBERS = {
    "tcp": 6, "udp": 17, "icmp": 1, "igmp": 2, "ipv6": 41, "gre": 47, "esp": 50, "ah": 51,
    "ospf": 89, "pim": 103, "vrrp": 112, "sctp": 132,
}  # fmt: skip
PROTOCOLS = (*PROTOCOL_NUMBERS, "other")
WITH_PORTS = ("tcp", "udp")

STATES = ("S0", "S1", "SF", "REJ", "S2", "S3", "RSTO", "RSTR", "RSTOS0", "RSTRH", "SH", "SHR", "OTH")

# Stored hashes are made from a name's place here, so these never change, whatever becomes of the tables above.
PERMANENT_CODES = {
    "proto": ("tcp", "udp", "icmp", "igmp", "ipv6", "gre", "esp", "ah", "ospf", "pim", "vrrp", "sctp", "other"),
    "state": ("S0", "S1", "SF", "REJ", "S2", "S3", "RSTO", "RSTR", "RSTOS0", "RSTRH", "SH", "SHR", "OTH"),
}

# The responder's port names the service, over TCP or UDP. A sensor's own guess is never used: sensors disagree.
SERVICE_PORTS = {
    "ftp": (20, 21), "ssh": (22,), "telnet": (23, 2323), "smtp": (25, 465, 587), "dns": (53, 853),
    "dhcp": (67, 68, 546, 547), "tftp": (69,), "http": (80, 8000, 8080), "kerberos": (88, 464), "pop3": (110, 995),
    "rpc": (111, 135), "ntp": (123,), "netbios": (137, 138, 139), "imap": (143, 993), "snmp": (161, 162),
    "ldap": (389, 636, 3268), "https": (443, 8443), "smb": (445,), "vpn": (500, 1194, 4500, 51820),
    "printing": (515, 631, 9100), "database": (1433, 1521, 3306, 5432, 6379, 27017), "mqtt": (1883, 8883),
    "discovery": (1900, 3702, 5353, 5355), "nfs": (2049,), "rdp": (3389,), "stun": (3478,), "sip": (5060, 5061),
    "vnc": (5900,), "winrm": (5985, 5986), "irc": (6667, 6697),
}  # fmt: skip
SERVICES = (*SERVICE_PORTS, "low-port", "high-port", "ping", "icmp", "other")
_ECHO_TYPES = [0, 8, 128, 129]  # RFC 792, RFC 4443


# ICMP requests and their replies (RFC 792, 1256, 4443, 4861), by IP version. Zeek and Community ID agree on them.
ICMP_REPLIES = {
    4: {8: 0, 10: 9, 13: 14, 15: 16, 17: 18},
    6: {128: 129, 130: 131, 133: 134, 135: 136, 139: 140, 144: 145},
}


class Column(NamedTuple):
    dtype: Any
    meaning: str


COLUMNS = {
    "ts": Column(pl.Datetime("us", "UTC"), "When the first packet was seen, in UTC."),
    "src_ip": Column(pl.String, "The originator's address."),
    "src_port": Column(pl.UInt16, "The originator's port; for ICMP, the message type."),
    "dst_ip": Column(pl.String, "The responder's address."),
    "dst_port": Column(pl.UInt16, "The responder's port; for ICMP, the code or the type of the reply."),
    "proto": Column(pl.Enum(PROTOCOLS), "`tcp`, `udp`, `icmp` (v4 or v6), a few more by name, or `other`."),
    "service": Column(pl.Enum(SERVICES), "Named from the protocol and the responder's port alone."),
    "duration": Column(pl.Float64, "Seconds from the first packet to the last."),
    "state": Column(pl.Enum(STATES), "How the connection went, in Zeek's names."),
    "src_bytes": Column(pl.Int64, "Payload bytes from the originator, without headers or retransmissions."),
    "dst_bytes": Column(pl.Int64, "Payload bytes from the responder."),
    "src_packets": Column(pl.Int64, "Packets from the originator."),
    "dst_packets": Column(pl.Int64, "Packets from the responder."),
    "src_local": Column(pl.Boolean, "Whether the sensor counts the originator as inside; empty if it does not say."),
    "dst_local": Column(pl.Boolean, "The same for the responder."),
    "community_id": Column(pl.String, "The Community ID flow hash, version 1, to find the connection in other tools."),
    "partial": Column(pl.Boolean, "An interim, cumulative row of a connection that is still open."),
    "label": Column(pl.String, "`normal`, an attack's name in lower case, or empty when unknown."),
}
SCHEMA = pl.Schema({name: column.dtype for name, column in COLUMNS.items()})
MEASURES = ("duration", "state", "src_bytes", "dst_bytes", "src_packets", "dst_packets")  # which a source may lack


def permanent_codes(column: pl.Series) -> pl.Series:
    """A number for each `proto` or `state` that is the same in every version. A newer name's is its checksum."""
    assert isinstance(column.dtype, pl.Enum)
    known = PERMANENT_CODES[column.name]
    codes = [known.index(name) if name in known else zlib.crc32(name.encode()) for name in column.dtype.categories]
    return pl.Series(column.name, codes, pl.Int64)[column.to_physical()]


class Columns(Protocol):
    """A frame, or what reads like one."""

    def __contains__(self, name: str, /) -> bool: ...
    def __getitem__(self, name: str, /) -> pl.Series: ...


def start_times(rows: Columns) -> np.ndarray:
    return rows["ts"].to_numpy().view(np.int64)


def end_times(rows: Columns) -> np.ndarray:
    """When each connection ended; when it started, if the source gives no duration."""
    if "duration" not in rows:
        return start_times(rows)
    return start_times(rows) + np.rint(filled(rows["duration"], 0).to_numpy() * SECOND).astype(np.int64)


def filled(column: pl.Series, value: Any) -> pl.Series:
    """As `fill_null`, which takes a turn through Polars' threads even if there is nothing to fill."""
    return column.fill_null(value) if column.has_nulls() else column


def is_constant(column: pl.Series) -> bool:
    """Whether all values are the same. In a scan or a flood, most columns are so."""
    first = column.head(1)
    return first.equals(column.tail(1)) and column.eq_missing(first).all()


def varying(columns: Sequence[pl.Series]) -> Sequence[pl.Series]:
    """Those that can tell rows apart; the first, if none can."""
    return [column for column in columns if not is_constant(column)] or columns[:1]


def places_of(chosen: pl.Series) -> np.ndarray:
    """As `arg_true`, but ten times as fast."""
    return np.flatnonzero(filled(chosen, False).to_numpy())


def confirmed_clock(times: np.ndarray) -> np.ndarray:
    """At each time, the latest so far that the next one confirms, so that one wild timestamp moves nothing."""
    return np.maximum.accumulate(np.minimum(times, np.append(times[1:], times[-1:])))


TABLE_PREFIX = "="  # before the name of a feature table's column, so that it cannot be taken for one of Vedette's


def column_name(key: str) -> str:
    """A column's name as the output shows it."""
    return key.removeprefix(TABLE_PREFIX)


@cache
def _service_by_port() -> np.ndarray:
    codes = np.full(65536, SERVICES.index("high-port"), np.uint8)
    codes[:1024] = SERVICES.index("low-port")
    for code, ports in enumerate(SERVICE_PORTS.values()):
        codes[list(ports)] = code
    return codes


def conform(frame: pl.DataFrame) -> pl.DataFrame:
    """Give a source's rows their `service`, an empty `label` if they have none, and the schema's order and types.

    Columns outside the schema follow, unchanged.
    """
    given = {column.name: column for column in frame.get_columns() if column.name != "service"}
    columns = {name: given.pop(name).cast(kind) for name, kind in SCHEMA.items() if name in given}
    proto, codes = columns["proto"], _service_by_port().take(filled(columns["dst_port"], 0).to_numpy())
    if len(others := places_of(reduce(and_, (proto != name for name in WITH_PORTS)))):
        is_echo = np.isin(columns["src_port"].to_numpy()[others], _ECHO_TYPES)
        icmp = np.where(is_echo, SERVICES.index("ping"), SERVICES.index("icmp"))
        codes[others] = np.where((proto[others] == "icmp").to_numpy(), icmp, SERVICES.index("other"))
    columns["service"] = from_codes("service", codes, SCHEMA["service"])
    columns.setdefault("label", nulls("label", len(frame)))
    return pl.DataFrame([*(columns[name] for name in SCHEMA if name in columns), *given.values()])


def from_codes(name: str, codes: np.ndarray, kind: Any) -> pl.Series:
    """An Enum column, from each value's place among the categories."""
    return _categories(kind)[codes].alias(name)


@cache
def _categories(kind: pl.Enum) -> pl.Series:
    return kind.categories.cast(kind)


def without(rows: pl.DataFrame, *names: str) -> pl.DataFrame:
    """As `drop`, for columns that need not be there, and ten times as fast."""
    return pl.DataFrame([column for column in rows.get_columns() if column.name not in names])


def nulls(name: str, count: int, kind: Any = pl.String) -> pl.Series:
    return pl.Series(name, [None], kind).new_from_index(0, count)


_TIME: Any = SCHEMA["ts"]

# What handshakes, lookups and leases add to a connection. A column is left out where the input cannot supply it, and
# a value is null where this connection has none.
NAME_COLUMNS = {
    "dst_name": Column(pl.String, "The responder's whole name, in lower case: from TLS, QUIC or HTTP, else from DNS."),
    "src_name": Column(pl.String, "The originating device: its DHCP name, else its hardware address."),
    "ja4": Column(pl.String, "The JA4 fingerprint of the TLS or QUIC client."),
    "self_signed": Column(pl.Boolean, "Whether the server's certificate is self-signed; empty if none was visible."),
    "http_method": Column(pl.String, "The method of the first HTTP request; `CONNECT` through a proxy."),
    "user_agent": Column(pl.String, "The user agent of the first HTTP request."),
    "ids_alert": Column(pl.String, "The signature of the most severe Suricata alert on this connection."),
    "process": Column(pl.String, "The program that made or accepted the connection, as Sysmon names it."),
}

# One DNS query and its result. `query` is in lower case, without the final dot. `qtype` and `rcode` are mnemonics such
# as TXT and NXDOMAIN, and `rcode` is null if no answer came. `answers` are the addresses reached through any CNAMEs.
_LOOKUP: dict[str, Any] = {
    "ts": _TIME, "src_ip": pl.String, "dst_ip": pl.String, "dst_port": pl.UInt16, "query": pl.String,
    "qtype": pl.String, "rcode": pl.String, "answers": pl.List(pl.String),
}  # fmt: skip
LOOKUP_SCHEMA = pl.Schema(_LOOKUP)

# One DHCP lease: from `ts` on, `address` belongs to the device with this hardware address and, if it gave one, name.
LEASE_SCHEMA = pl.Schema({"ts": _TIME, "address": pl.String, "mac": pl.String, "hostname": pl.String})


class Traffic(NamedTuple):
    """Connections with their names, and the lookups of about the same time. Either frame may be empty.

    `lookups` has LOOKUP_SCHEMA and `src_name`. It is None if the input cannot supply any.
    """

    connections: pl.DataFrame
    lookups: pl.DataFrame | None = None

    @property
    def is_empty(self) -> bool:
        return not self.frames

    @property
    def frames(self) -> list[pl.DataFrame]:
        """Those of the two that have rows."""
        return [rows for rows in self if rows is not None and len(rows)]

    def map(self, stage: Callable[[pl.DataFrame], pl.DataFrame]) -> "Traffic":
        """The batch, with its connections put through a stage if it has any."""
        return self._replace(connections=stage(self.connections)) if len(self.connections) else self

    @classmethod
    def concat(cls, batches: "list[Traffic]") -> "Traffic":
        lookups = [batch.lookups for batch in batches if batch.lookups is not None]
        connections = [batch.connections for batch in batches if len(batch.connections)] or [batches[0].connections]
        return cls(pl.concat(connections), pl.concat(lookups) if lookups else None)
