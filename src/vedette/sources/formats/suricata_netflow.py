"""The netflow events in Suricata's eve.json, one for each direction. They are read if it writes no flow events."""

from typing import ClassVar

import polars as pl

from vedette.sources.formats import traffic
from vedette.sources.formats.base import Field, Kind, Sample, Tally
from vedette.sources.formats.records import Records
from vedette.sources.formats.suricata import Suricata

_SHARED = ("event", "src_ip", "dst_ip", "src_port", "dst_port", "icmp_type", "icmp_code", "proto")


class SuricataNetflow(Records, Suricata):
    name, EVENT, ID = "Suricata netflow", "netflow", None
    FIELDS: ClassVar = {
        **{name: Suricata.FIELDS[name] for name in _SHARED},
        "ts": Field(Kind.TIME, "netflow.start"),
        "end": Field(Kind.TIME, "netflow.end", optional=True),
        "src_packets": Field(Kind.COUNT, "netflow.pkts"),
        "src_total": Field(Kind.COUNT, "netflow.bytes"),
        "src_flags": Field(Kind.TEXT, "tcp.tcp_flags", optional=True),
    }
    NEEDS = tuple(FIELDS)
    SELDOM = NEEDS[1:]
    DERIVES, BY_COLUMNS = Records.DERIVES, False

    def settle(self, sample: Sample) -> None:
        self._events = set(sample.get("event_type", ()))

    def fits(self) -> bool:
        return super().fits() and "netflow" in self._events and "flow" not in self._events

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        rows = traffic.with_ports(traffic.with_duration(rows, tally), tally, pl.col("icmp_type"), pl.col("icmp_code"))
        flags = pl.col("src_flags").str.to_integer(base=16, strict=False).fill_null(0) & 0xFF
        size = traffic.payload(pl.col("src_total"), pl.col("src_packets"), flags, link=traffic.ETHERNET_BYTES)
        nothing = dict.fromkeys(("dst_packets", "dst_bytes", "dst_flags"), 0)
        return self.records(rows.with_columns(src_flags=flags, src_bytes=size, **nothing, oriented=False))
