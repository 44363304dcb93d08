"""NetFlow and IPFIX, as nfdump writes them in CSV or JSON. Bytes there include the IP and transport headers.

A firewall's event records (Cisco's NSEL) are the exception: they count payload, and have an event's time for an end.
"""

import math
from datetime import UTC, datetime
from typing import ClassVar

import polars as pl

from vedette.connections import SECOND
from vedette.sources import values
from vedette.sources.formats import traffic
from vedette.sources.formats.base import LINE, SKIPPED, Field, Kind, Sample, Tally
from vedette.sources.formats.records import DST_FORWARDED, REPLIES, SRC_FORWARDED, Records
from vedette.sources.times import times

_UPTIMES_END = datetime(1971, 1, 1, tzinfo=UTC)  # an exporter's uptime, taken for a time, is before this
_UNDERFLOW = 1e15  # seconds; nfdump subtracts times without a sign
_NO_ADDRESS = ["0.0.0.0", "::"]
_OPENING_EVENTS = ("add", "create")
_EMPTY_SEGMENT_BYTES = 80  # at most, with IPv6 and every option
_MIN_REPEATING_SHARE = 0.1  # of the records with counts both ways; chance makes far fewer equal
_NTP_PORT, _MIN_CLIENT_PORT = 123, 1024
_TIMES = ("ts", "end", "received", "event_time")
_COUNTS = ("src_packets", "src_total", "dst_packets", "dst_total")
_SAME_BOTH_WAYS = (pl.col("src_packets") == pl.col("dst_packets")) & (pl.col("src_total") == pl.col("dst_total"))


class NetFlow(Records):
    name = "NetFlow"
    FIELDS: ClassVar = {
        "ts": Field(Kind.TIME, "ts first t_first firstseen", optional=True),
        "duration": Field(Kind.NUMBER, "td duration", optional=True),
        "end": Field(Kind.TIME, "te last t_last lastseen", optional=True),
        "received": Field(Kind.TIME, "tr received t_received", optional=True),
        "event_time": Field(Kind.TIME, "t_event eventtime", optional=True),
        "event": Field(Kind.TEXT, "event", optional=True),
        "src_ip": Field(Kind.ADDRESS, "sa src4_addr srcaddr"),
        "dst_ip": Field(Kind.ADDRESS, "da dst4_addr dstaddr"),
        "src_ip6": Field(Kind.TEXT, "src6_addr", optional=True),
        "dst_ip6": Field(Kind.TEXT, "dst6_addr", optional=True),
        "src_port": Field(Kind.PORT, "sp src_port", optional=True),
        "dst_port": Field(Kind.TEXT, "dp dst_port", optional=True),
        "nat_src_ip": Field(Kind.TEXT, "src4_xlt_ip", optional=True),
        "nat_dst_ip": Field(Kind.TEXT, "dst4_xlt_ip", optional=True),
        "nat_src_port": Field(Kind.TEXT, "src_xlt_port", optional=True),
        "nat_dst_port": Field(Kind.TEXT, "dst_xlt_port", optional=True),
        "icmp_type": Field(Kind.PORT, "icmp_type", optional=True),
        "icmp_code": Field(Kind.PORT, "icmp_code", optional=True),
        "proto": Field(Kind.PROTOCOL, "pr proto"),
        "flags": Field(Kind.TEXT, "flg tcp_flags flags", optional=True),
        "src_packets": Field(Kind.COUNT, "ipkt in_packets packets"),
        "src_total": Field(Kind.COUNT, "ibyt in_bytes bytes"),
        "dst_packets": Field(Kind.COUNT, "opkt out_packets", optional=True),
        "dst_total": Field(Kind.COUNT, "obyt out_bytes", optional=True),
        **traffic.LABEL_FIELDS,
    }
    NEEDS = (*traffic.ENDPOINTS, "duration|end", "src_packets", "src_total")
    SELDOM = (
        "src_ip", "dst_ip", "src_ip6", "dst_ip6", "src_port", "dst_port", "icmp_type", "icmp_code", "flags",
        "dst_packets", "dst_total",
    )  # fmt: skip
    FOOTER = r"Summary|flows.bytes.packets|\d+(\W\d+){5}\W*$|No match"

    repeats_counts = False  # whether the exporter gives one direction's counts for both, as FortiGate does
    omits_icmp_types = False

    def settle(self, sample: Sample) -> None:
        """The first records show what the exporter leaves out."""
        if self.sparse:
            self.fields.pop("label", None)  # in nfdump's JSON, the name of the filter that matched
        if not self.fits():
            return
        first = self._first_records(sample)
        packets, total, tcp = pl.col("src_packets"), pl.col("src_total"), first.filter(traffic.IS_TCP)
        # An empty segment may really have no flags, as in a null scan.
        should = tcp.filter((total > _EMPTY_SEGMENT_BYTES * packets) | pl.col("event"))
        if "flags" not in self.fields or (len(should) and not tcp["flags"].max()):
            self.lacks += ("state",)
        if first["src_total"].sum() and not first["src_packets"].sum():
            self.lacks += ("src_packets", "dst_packets")
        ntp = (pl.col("src_port") == _NTP_PORT) | (pl.col("dst_port") == _NTP_PORT)
        symmetric = traffic.IS_ICMP | ntp | (pl.col("flags") & traffic.RST > 0) | pl.col("event")
        equal = first.filter(pl.col("dst_packets") > 0, ~symmetric).select(_SAME_BOTH_WAYS).to_series()
        self.repeats_counts = equal.sum() > _MIN_REPEATING_SHARE * len(equal)
        icmp = first.filter(traffic.IS_ICMP)
        if len(icmp) and not (icmp["icmp_type"].max() or icmp["dst_port"].max() or icmp["src_port"].max()):
            ends = set(icmp.select("src_ip", "dst_ip").rows())
            self.omits_icmp_types = any(pair[::-1] in ends for pair in ends)  # replies do not answer replies
        if "sampled" in sample and (sampled := first.filter(pl.Series(sample["sampled"]) == "1")["src_packets"]).sum():
            rate, self.lacks = math.gcd(*sampled), (*self.lacks, REPLIES)
            self.notes.append(
                f"The exporter uses sampling{f', about 1 packet in {rate:,}' if rate > 1 else ''}: counts are "
                "estimates, and most short connections are missing."
            )

    def _first_records(self, sample: Sample) -> pl.DataFrame:
        blank = [""] * len(sample[self.fields["ts"][0]])
        cells = {
            ours: sample.get(self.fields[ours][0], blank) if ours in self.fields else blank for ours in self.FIELDS
        }
        first = pl.DataFrame(cells, schema=dict.fromkeys(cells, pl.String))
        return first.with_columns(
            *(
                values.counts(first[name], None).fill_null(0)
                for name in (*_COUNTS, "src_port", "dst_port", "icmp_type")
            ),
            proto=values.protocols(first["proto"]),
            flags=_flags(first["flags"]),
            event=(times(first["event_time"], "UTC") >= _UPTIMES_END).fill_null(False),
        )

    def relevant(self, raw: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        theirs = {ours: name for ours, (name, _) in self.fields.items()}
        either = [side for side in ("src_ip", "dst_ip") if side + "6" in theirs]
        raw = raw.with_columns(pl.coalesce(theirs[side], theirs[side + "6"]) for side in either)
        # Later versions write a missing time as 0000-00-00, and a duration of nothing as 00:00:00.000.
        for ours, zero, value in (*((name, "0000-00-00", None) for name in _TIMES), ("duration", "00:00:00.000", "0")):
            if ours in theirs and (column := raw[theirs[ours]]).dtype == pl.String:
                raw = raw.with_columns(column.scatter(column.str.contains(zero, literal=True).arg_true(), value))
        src, dst = (pl.col(theirs[side]).cast(pl.String) for side in ("src_ip", "dst_ip"))
        absent = src.is_in(_NO_ADDRESS) & dst.is_in(_NO_ADDRESS)
        if self.sparse:
            absent |= src.is_null() & dst.is_null() & pl.col(theirs["src_total"]).is_not_null()
        return tally.drop(raw, absent, "records skipped: no addresses")

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        absent = [name for name in ("icmp_type", "icmp_code", "dst_packets", "dst_total", "flags") if name not in rows]
        rows = rows.with_columns(pl.lit(None, pl.Int64).alias(name) for name in absent)
        rows = rows.with_columns(pl.col("dst_packets", "dst_total").fill_null(0), flags=_flags(rows["flags"]))
        if "event" in rows:
            opening = values.recode(rows["event"], lambda event: event in _OPENING_EVENTS, pl.Boolean)
            opening &= (rows["src_total"] == 0) & (rows["dst_total"] == 0)
            rows = tally.drop(rows, opening, "records skipped: a firewall's notice that a connection begins")
        rows = rows.with_columns(
            event=(pl.col("event_time") >= _UPTIMES_END).fill_null(False) if "event_time" in rows else False
        )
        rows = self._with_ports(traffic.with_duration(_dated(rows, tally), tally), tally)

        repeated = _SAME_BOTH_WAYS & ~pl.col("event") & pl.lit(self.repeats_counts)
        rows = rows.with_columns(pl.col("dst_packets", "dst_total") * ~repeated, repeated=repeated)
        rows = rows.with_columns(  # some exporters count only bytes
            pl.max_horizontal(f"{side}_packets", pl.col(f"{side}_total").sign()) for side in ("src", "dst")
        )
        flags, replied = pl.col("flags") * traffic.IS_TCP, pl.col("dst_packets") > 0
        # A record of both directions has one set of flags. A SYN met by a reset, with no data, is a refusal.
        refused = replied & (
            (flags & (traffic.SYN | traffic.RST | traffic.PSH | traffic.FIN)) == traffic.SYN | traffic.RST
        )
        clue = None if "state" in self.lacks else flags
        payloads = {
            f"{side}_bytes": pl.when("event")
            .then(f"{side}_total")
            .otherwise(traffic.payload(pl.col(f"{side}_total"), pl.col(f"{side}_packets"), clue))
            for side in ("src", "dst")
        }
        rows = rows.with_columns(
            src_flags=pl.when(refused).then(traffic.SYN).otherwise(flags),
            dst_flags=pl.when(refused).then(traffic.RST).otherwise(flags * replied),
            oriented=replied | (pl.col("event") & ~traffic.IS_ICMP),
            **payloads,
        )
        return self.records(_translated(rows) if "nat_src_ip" in rows and "nat_dst_ip" in rows else rows)

    def _with_ports(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """ICMP's type and code share the destination port: as type × 256 + code, or as "type.code"."""
        text = rows["dst_port"]
        ports, codes = text.cast(pl.Int64, strict=False), pl.zeros(len(rows), pl.Int64, eager=True)
        if len(others := (ports.is_null() & text.is_not_null()).arg_true()):
            parts = text.gather(others).str.extract_groups(r"^\s*(\d+)(?:[.,](\d+))?\s*$").struct.unnest()
            whole, code = parts.cast(pl.Int64, strict=False)
            is_icmp, number = rows["proto"].gather(others) == "icmp", values.counts(text.gather(others), self.decimal)
            ports = ports.scatter(others, whole.zip_with(is_icmp, number.cast(pl.Int64)))
            codes = codes.scatter(others, code)
        port = pl.col("dst_port")
        icmp_type = pl.coalesce("icmp_type", pl.when(port >= 256).then(port // 256).otherwise(port))
        icmp_code = pl.coalesce("icmp_code", pl.when(port >= 256).then(port % 256).otherwise("code"))
        rows = traffic.with_ports(rows.with_columns(dst_port=ports, code=codes), tally, icmp_type, icmp_code)
        untyped = traffic.IS_ICMP & (pl.col("src_port") == 0)
        return rows.with_columns(port * ~untyped) if self.omits_icmp_types else rows


def _flags(text: pl.Series) -> pl.Series:
    return values.recode(text, traffic.flag_bits, pl.UInt8).fill_null(0)


def _dated(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """Rows with a start and a duration, from whichever times the exporter gave."""
    rows = rows.with_columns(pl.lit(None, rows["ts"].dtype).alias(name) for name in _TIMES if name not in rows)
    start, end, received, event = (pl.when(pl.col(name).dt.epoch("us") != 0).then(name) for name in _TIMES)
    end = pl.when((end >= _UPTIMES_END) | (start < _UPTIMES_END)).then(end)  # a zero, written in local time
    length = (pl.coalesce(end, event) - start).dt.total_microseconds().truediv(SECOND).round(6)
    if "duration" in rows:
        length = (
            pl.when(pl.col("duration").is_between(0, _UNDERFLOW) & start.is_not_null())
            .then("duration")
            .otherwise(pl.coalesce(length, pl.when(pl.col("duration") < 0).then("duration")))
        )
    rows = rows.with_columns(duration=length.fill_null(0.0), start=pl.coalesce(start, end, event))
    undated = (pl.col("start") < _UPTIMES_END).fill_null(True) & (received >= _UPTIMES_END).fill_null(False)
    tally.count("records dated by arrival: the exporter gave no time", rows.filter(undated)[LINE])
    # An uptime that has wrapped, or one end that is a real time, gives no duration.
    duration = pl.when(undated & ~pl.col("duration").is_between(0, 86400)).then(0.0).otherwise("duration")
    arrival = received - pl.duration(microseconds=(duration * SECOND).round().cast(pl.Int64, strict=False))
    rows = rows.with_columns(duration=duration, ts=pl.when(undated).then(arrival).otherwise("start"))
    return tally.drop(rows, pl.col("ts").is_null(), SKIPPED + "the record has no time")


def _translated(rows: pl.DataFrame) -> pl.DataFrame:
    """A source before NAT and a destination after it are the real ends, whichever way a record goes.

    A firewall's events and FortiGate's records name the real ends already.
    """
    one_way = ~pl.col("oriented") & ~pl.col("event") & ~pl.col("repeated")
    moved, ports = {}, {}
    for side in ("src", "dst"):
        address, port = pl.col(f"nat_{side}_ip"), f"nat_{side}_port"
        moved[side] = (one_way & ~address.is_in(_NO_ADDRESS) & (address != pl.col(f"{side}_ip"))).fill_null(False)
        ports[side] = pl.col(port).cast(pl.UInt16, strict=False).fill_null(0) if port in rows else pl.lit(0, pl.UInt16)
    if not rows.select((moved["src"] | moved["dst"]).any()).item():
        return rows
    rows = rows.with_columns(values.addresses(rows["nat_dst_ip"]))
    has_ports = traffic.IS_TCP | traffic.IS_UDP
    forwarded = {
        side: moved[side] & has_ports & (ports[side] == 0)
        & (pl.col(f"{other}_port") > pl.max_horizontal(f"{side}_port", _MIN_CLIENT_PORT))
        for side, other in (("src", "dst"), ("dst", "src"))
    }  # fmt: skip
    return rows.with_columns(
        dst_ip=pl.when(moved["dst"]).then("nat_dst_ip").otherwise("dst_ip"),
        dst_port=pl.when(moved["dst"] & has_ports & (ports["dst"] > 0)).then(ports["dst"]).otherwise("dst_port"),
        forwarded=pl.when(forwarded["src"]).then(SRC_FORWARDED).when(forwarded["dst"]).then(DST_FORWARDED).otherwise(0),
    )
