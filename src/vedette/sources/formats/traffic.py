"""What sensors' logs share, and how to get the schema's meaning from those that count and name things otherwise."""

from contextlib import suppress
from functools import cache
from itertools import product

import polars as pl

from vedette.connections import ICMP_REPLIES, NAME_COLUMNS, PROTOCOLS, SCHEMA, SECOND, filled, places_of
from vedette.names import recorded
from vedette.names.events import ID
from vedette.sources.formats.base import LINE, SKIPPED, Field, Kind, Tally

ENDPOINTS = ("ts", "src_ip", "src_port", "dst_ip", "dst_port", "proto")
LABEL_FIELDS = {
    "label": Field(Kind.TEXT, "label class", optional=True),
    "detail": Field(Kind.TEXT, "detailedlabel attack_cat attack_type", optional=True),
}

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16  # RFC 9293, 3.1
ANNOUNCED = 128  # as the only flag of a record without packets: it gives a start, and a later record the counts
ETHERNET_BYTES = 14

_SILENT = 8  # beside FIN, SYN and RST: this side sent nothing
_BARE_SEGMENT_BYTES = 44  # the largest mean size of TCP segments that hold only headers
_PROBE_PACKETS = 3  # a SYN and its repeats
_MAX_SECONDS = 10 * 365 * 86400
_GROUP = r"\.255$|^(22[4-9]|23\d)\.|^ff[0-9a-f]{2}:"
_FLAG_LETTERS = {"f": FIN, "s": SYN, "r": RST, "p": PSH, "a": ACK}

IS_TCP, IS_UDP, IS_ICMP = (pl.col("proto") == name for name in ("tcp", "udp", "icmp"))
IS_IPV6 = pl.col("ipv6")  # once `with_version` has added it


def with_duration(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """Rows with a sound `duration`, taken from `end` if they have none. A blank one is 0."""
    if "duration" not in rows:
        if "end" not in rows:
            return rows
        length = (pl.col("end") - pl.col("ts")).dt.total_microseconds()
        rows = rows.with_columns(duration=length.truediv(SECOND).round(6))
    rows = rows.with_columns_seq(filled(rows["duration"], 0.0))
    seconds, given = pl.col("duration"), rows["duration"].to_numpy()
    if ((given >= 0) & (given <= _MAX_SECONDS)).all():
        return rows
    rows = rows.with_columns(seconds.fill_nan(0.0))
    rows = tally.drop(rows, seconds.abs() > _MAX_SECONDS, SKIPPED + "the duration is over ten years")
    tally.count("rows corrected: the end was before the start", rows.filter(seconds < 0)[LINE])
    return rows.with_columns(seconds.clip(0))


def with_version(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows with the column that `IS_IPV6` reads."""
    return rows.with_columns_seq(ipv6=pl.col("src_ip").str.contains(":", literal=True))


def with_ports(rows: pl.DataFrame, tally: Tally, icmp_type: pl.Expr, icmp_code: pl.Expr) -> pl.DataFrame:
    """Rows with Zeek's port numbers: type and counterpart for ICMP, and 0 for protocols that have no ports."""
    kind, code = icmp_type.fill_null(0).cast(pl.Int64) % 256, icmp_code.fill_null(0).cast(pl.Int64) % 256
    rows = with_version(rows)
    others = rows.select(pl.arg_where(~(IS_TCP | IS_UDP))).to_series()
    v4, v6 = (
        kind.replace_strict(replies | {reply: request for request, reply in replies.items()}, default=code)
        for replies in (ICMP_REPLIES[4], ICMP_REPLIES[6])
    )
    made = rows[others].select(
        src_port=pl.when(IS_ICMP).then(kind).otherwise(0),
        dst_port=pl.when(~IS_ICMP).then(0).when(IS_IPV6).then(v6).otherwise(v4),
    )
    rows = rows.with_columns(rows[ports.name].cast(pl.UInt16, strict=False).scatter(others, ports) for ports in made)
    unported = pl.col("src_port").is_null() | pl.col("dst_port").is_null()
    return tally.drop(rows, unported, SKIPPED + "a port is not a port number")


def without_icmp_types(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """As `with_ports`, for records that give none. ICMP's ports are then 0, so that a reply pairs with its request."""
    rows = with_ports(rows, tally, pl.lit(0), pl.lit(0))
    return rows.with_columns(dst_port=pl.when(IS_ICMP).then(0).otherwise("dst_port"))


def flag_bits(letters: str) -> int:
    """TCP flags from a number, or from their initials in lower case: "...a..s." is ACK and SYN."""
    with suppress(ValueError):
        return int(letters, 0) & 0xFF
    return sum(bit for letter, bit in _FLAG_LETTERS.items() if letter in letters)


def payload(total: pl.Expr, packets: pl.Expr, flags: pl.Expr | None = None, *, link: int = 0) -> pl.Expr:
    """Payload bytes, from a `total` that includes headers, `link` bytes of them before IP's. For TCP, an estimate."""
    carried = total - packets * (link + pl.when(IS_IPV6).then(40).otherwise(20))
    # A TCP header has 20 bytes, or 32 with timestamps, and up to 40 in a SYN. Data is nearly always pushed.
    tcp = carried - packets * pl.when(carried >= 32 * packets).then(32).otherwise(20)
    if flags is not None:
        tcp = pl.when(((flags & PSH) == 0) & (carried <= _BARE_SEGMENT_BYTES * packets)).then(0).otherwise(tcp)
    return pl.when(IS_TCP).then(tcp).when(IS_UDP | IS_ICMP).then(carried - 8 * packets).otherwise(0).clip(0)


def payloads_without_flags() -> list[pl.Expr]:
    """`src_bytes` and `dst_bytes` from their totals, if no flags say whether data was pushed. A probe's are 0."""
    sides = {side: (pl.col(f"{side}_total"), pl.col(f"{side}_packets")) for side in ("src", "dst")}
    return [
        payload(total, packets, (packets > _PROBE_PACKETS) * PSH).alias(f"{side}_bytes")
        for side, (total, packets) in sides.items()
    ]


def state() -> pl.Expr:
    """Zeek's state, as nearly as `src_flags` and `dst_flags` tell it: they hold every TCP flag sent, in no order."""
    src, dst = (
        (pl.col(f"{side}_flags") & (FIN | SYN | RST)).cast(pl.UInt16) + (pl.col(f"{side}_packets") == 0) * _SILENT
        for side in ("src", "dst")
    )
    return pl.lit(_states()).gather(pl.col("proto").to_physical().cast(pl.UInt16) * 256 + src * 16 + dst)


@cache
def _states() -> pl.Series:
    return pl.Series([_state(*case) for case in product(PROTOCOLS, range(16), range(16))], dtype=SCHEMA["state"])


def _state(proto: str, src: int, dst: int) -> str:
    if proto != "tcp":
        return "OTH" if proto != "udp" else "S0" if dst & _SILENT else "SHR" if src & _SILENT else "SF"
    attempt = src & SYN and not dst & SYN
    if src & dst & FIN:
        return "SF"
    if dst & RST:
        return "REJ" if attempt else "RSTRH" if src & _SILENT else "RSTR"
    if src & RST:
        return "RSTOS0" if attempt else "RSTO"
    if dst & _SILENT:
        return "SH" if src & FIN else "S0" if attempt else "OTH"
    if src & _SILENT:
        return "SHR" if dst & FIN else "OTH"
    return "OTH" if not src & dst & SYN else "S2" if src & FIN else "S3" if dst & FIN else "S1"


def from_senders(rows: pl.DataFrame) -> pl.DataFrame:
    """Turn round each row whose originator is a broadcast or multicast address, as Zeek has for a DHCP offer."""
    if "src_packets" not in rows or not len(silent := places_of(rows["src_packets"] == 0)):
        return rows
    turned = pl.Series(silent).filter(rows["src_ip"][silent].str.contains(_GROUP) & (rows["proto"][silent] == "udp"))
    if not len(turned):
        return rows
    pairs = [(name, "dst" + name[3:]) for name in SCHEMA if name.startswith("src_") and name in rows]
    swaps = [(one, other) for pair in pairs if pair[1] in rows for one, other in (pair, pair[::-1])]
    rows = rows.with_columns(rows[one].clone().scatter(turned, rows[other].gather(turned)) for one, other in swaps)
    is_turned = pl.int_range(pl.len()).is_in(turned.implode())
    unanswered = pl.when(is_turned).then(pl.lit("S0", SCHEMA["state"])).otherwise("state")
    return rows.with_columns(state=unanswered) if "state" in rows else rows


def in_schema(rows: pl.DataFrame) -> pl.DataFrame:
    """Without the fields that were only needed on the way."""
    given = set(rows.columns)
    rows = rows[[name for name in (*SCHEMA, *NAME_COLUMNS, recorded.COLUMN, ID, LINE) if name in given]]
    return rows.with_columns(pl.col("community_id").str.strip_chars()) if "community_id" in rows else rows
