"""The features of a connection: what each is called, how much it weighs, and how a defender would say it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from vedette.connections import PROTOCOLS, SCHEMA
from vedette.features.home import DIRECTIONS, Home
from vedette.kernels.addresses import host_ids, parse_addresses
from vedette.text import size, span

# What any host does now and then, often regularly and unanswered, without its user doing anything.
HOUSEKEEPING = ["dns", "ntp", "dhcp", "discovery", "netbios", "stun", "icmp"]
FAILED_STATES = ["S0", "REJ", "RSTOS0", "RSTRH", "SH"]
_PORTS = 65536  # a `port_id` is a protocol's place in its table times this, plus the port
_ENUMS = {name: dtype for name, dtype in SCHEMA.items() if dtype == pl.Enum} | {"direction": DIRECTIONS}


whole = "{:,.0f}".format


class Habit(NamedTuple):
    """How much a feature makes a new peer count."""

    weight: float
    unit: float
    discounted: bool = True  # on HOUSEKEEPING services

    def strength(self, value: Any) -> Any:
        return self.weight * np.log1p(value / self.unit)


class Feature(NamedTuple):
    """A number adds `weight * log(1 + value / unit)` along its axis; two categories lie `weight` apart.

    Weights are fixed rather than fitted, so that a behaviour that training never showed is as far away on a quiet
    network as on a busy one. A model stores them in its encoder.
    """

    weight: float
    phrase: str  # with {value}, {port}, and {s} for a plural
    show: Callable[[Any], str] = whole
    unit: float = 1
    needs: str | None = None  # the schema column it comes from, if not every source has it
    family: str | None = None  # features that say much the same; a description takes the strongest of each
    sign: str | None = None  # the kind of attack that a high value points to
    habit: Habit | None = None
    loud: bool = False  # whether a high value makes a cluster suspicious
    category_weights: Mapping[str | None, float] = {}  # in place of `weight`

    def weight_of(self, category: str | None) -> float:
        return self.category_weights.get(category, self.weight)

    def shown(self, value: Any) -> str:
        return "empty" if value is None else self.show(value)

    def say(self, value: Any, port: str) -> str:
        shown = self.shown(value)
        return self.phrase.format(value=shown, port=port, s="" if shown == "1" else "s")


_OF_CONNECTION = {
    # A connection that a stranger opens is far from the network's own, and housekeeping is near anything.
    "direction": Feature(0.9, "{value} traffic", str, category_weights={"inbound": 3.4, "external": 3.4}),
    "proto": Feature(0.5, "protocol {value}", str, family="new_port"),
    "service": Feature(0.9, "service {value} ({port})", str,
        family="new_port", category_weights=dict.fromkeys(HOUSEKEEPING, 0.3)),
    "state": Feature(0.4, "state {value}", str, needs="state"),
    "duration": Feature(0.10, "lasted {value}", span, needs="duration"),
    "src_bytes": Feature(0.14, "sent {value}", size, 20, "src_bytes", family="sent", sign="exfiltration"),
    "dst_bytes": Feature(0.14, "received {value}", size, 20, "dst_bytes", family="received"),
    "src_packets": Feature(0.10, "{value} packet{s} sent", needs="src_packets", family="sent"),
    "dst_packets": Feature(0.10, "{value} packet{s} received", needs="dst_packets", family="received"),
}  # fmt: skip
_OF_WINDOWS = {
    "burst": Feature(0.15, "{value} connection{s} to {port} in 5 seconds", family="rate"),
    "repeats_minute": Feature(0.20, "{value} connection{s} to one host on {port} in a minute",
        family="rate", loud=True),
    "repeats_hour": Feature(0.15, "{value} connection{s} to one host on {port} in an hour", family="rate"),
    "ports_minute": Feature(0.50, "{value} port{s} of one host in a minute", family="ports", sign="scan", loud=True),
    "ports_hour": Feature(0.45, "{value} port{s} of one host in an hour", family="ports", sign="scan", loud=True),
    "fan_out_minute": Feature(0.25, "{value} host{s} on {port} in a minute", family="hosts", sign="sweep"),
    "fan_out_hour": Feature(0.20, "{value} host{s} on {port} in an hour", family="hosts", sign="sweep"),
    "fan_in_minute": Feature(0.45, "{value} source{s} to one host on {port} in a minute", sign="flood", loud=True),
    "target_minute": Feature(0.20, "{value} connection{s} arrived at one host on {port} in a minute", family="rate"),
    "service_minute": Feature(0.05, "{value} connection{s} to {port} across the network in a minute",
        family="rate"),
    "failures_minute": Feature(0.30, "{value} failed attempt{s} by one host in a minute",
        family="failures", habit=Habit(0.6, 5), loud=True),
    "failure_rate": Feature(0.50, "{value} of the host's connections in a minute failed", "{:.0%}".format,
        family="failures"),
    "beats_hour": Feature(0.20, "{value} periodic connection{s} to one host on {port} in an hour",
        sign="beacon", habit=Habit(0.6, 2), loud=True),
    "upload_hour": Feature(0.45, "{value} sent to one host on {port} in an hour", size, 1e6, "src_bytes",
        family="sent", sign="exfiltration", habit=Habit(0.3, 1e6, discounted=False), loud=True),
}  # fmt: skip
FEATURES = _OF_CONNECTION | _OF_WINDOWS
COUNTS = tuple(_OF_WINDOWS)  # `windows.py` computes these


def family_of(name: str) -> str:
    return FEATURES[name].family or name if name in FEATURES else name


def one_per_family(names: Iterable[str]) -> list[str]:
    """The first of these features from each family."""
    firsts: dict[str, str] = {}
    for name in names:
        firsts.setdefault(family_of(name), name)
    return list(firsts.values())


def has_failed(rows: pl.DataFrame) -> pl.Expr:
    failed = pl.col("state").is_in(FAILED_STATES).fill_null(False) if "state" in rows else pl.lit(False)
    if "state" not in rows and {"src_packets", "dst_packets", "src_bytes", "dst_bytes"} <= set(rows.columns):
        # Without flags, this is how a SYN that a reset answered looks.
        is_bare = (pl.col("src_packets") == 1) & (pl.col("src_bytes") + pl.col("dst_bytes") == 0)
        failed = is_bare & (pl.col("proto") == "tcp")
    return failed | (pl.col("dst_packets") == 0) if "dst_packets" in rows else failed


def identify(rows: pl.DataFrame, home: Home) -> pl.DataFrame:
    """Add `direction`, `failed`, and the ids that hosts and ports are counted under. Ids are keys, never features."""
    src, dst = parse_addresses(rows["src_ip"]), parse_addresses(rows["dst_ip"])
    direction = home.directions(rows, src, dst)
    port = pl.when(pl.col("proto") == "icmp").then("src_port").otherwise("dst_port")
    return rows.with_columns_seq(
        direction,
        src_id=pl.Series(host_ids(src)),
        dst_id=pl.Series(host_ids(dst)),
        port_id=_port_id(pl.col("proto"), port),
        failed=has_failed(rows) & (direction != "broadcast"),  # nobody is meant to answer those
    )


def port_name(port_id: int | np.integer) -> str:
    """A `port_id` in words: "port 23", "UDP port 53", "ICMP type 8"."""
    code, port = divmod(int(port_id), _PORTS)
    names = {"tcp": f"port {port}", "udp": f"UDP port {port}", "icmp": f"ICMP type {port}"}
    return names.get(PROTOCOLS[code], f"protocol {PROTOCOLS[code]}")


def _port_id(proto: pl.Expr, port: pl.Expr) -> pl.Expr:
    return proto.to_physical().cast(pl.UInt32) * _PORTS + port


def with_names(frame: pl.DataFrame, protocols: Sequence[str] = PROTOCOLS) -> pl.DataFrame:
    """For storing: with `port_id` as a protocol and a port. Of an Enum column, Parquet stores the names."""
    if "port_id" not in frame:
        return frame
    proto = pl.Series(protocols, dtype=pl.Enum(protocols)).gather(frame["port_id"] // _PORTS)
    return frame.with_columns(port_id=pl.struct(proto=proto, port=(pl.col("port_id") % _PORTS).cast(pl.UInt16)))


def with_codes(frame: pl.DataFrame) -> pl.DataFrame:
    """A stored frame with the codes of today's tables."""
    enums = {name: dtype for name, dtype in _ENUMS.items() if frame.schema.get(name) == pl.Enum}
    frame = frame.with_columns(pl.col(name).cast(pl.String).cast(dtype) for name, dtype in enums.items())
    if "port_id" not in frame:
        return frame
    stored = pl.col("port_id").struct
    return frame.with_columns(port_id=_port_id(stored["proto"].cast(pl.String).cast(_ENUMS["proto"]), stored["port"]))
