"""The flow events in Suricata's eve.json. Bytes there include every header from Ethernet's on."""

from typing import ClassVar

import polars as pl

from vedette.connections import conform
from vedette.sources import values
from vedette.sources.formats import traffic
from vedette.sources.formats.base import LINE, Field, Format, Kind, Tally
from vedette.sources.formats.names import eve


class Suricata(Format):
    name = "Suricata flows"
    EVENT = "flow"
    has_names = False  # whether its name events are read too
    FIELDS: ClassVar = {
        "event": Field(Kind.TEXT, "event_type", optional=True),
        "ts": Field(Kind.TIME, "flow.start"),
        "end": Field(Kind.TIME, "flow.end", optional=True),
        "src_ip": Field(Kind.ADDRESS, "src_ip"),
        "dst_ip": Field(Kind.ADDRESS, "dest_ip"),
        "src_port": Field(Kind.PORT, "src_port", optional=True),
        "dst_port": Field(Kind.PORT, "dest_port", optional=True),
        "icmp_type": Field(Kind.PORT, "icmp_type", optional=True),
        "icmp_code": Field(Kind.PORT, "icmp_code", optional=True),
        "proto": Field(Kind.PROTOCOL, "proto"),
        "src_packets": Field(Kind.COUNT, "flow.pkts_toserver"),
        "dst_packets": Field(Kind.COUNT, "flow.pkts_toclient"),
        "src_total": Field(Kind.COUNT, "flow.bytes_toserver"),
        "dst_total": Field(Kind.COUNT, "flow.bytes_toclient"),
        "src_flags": Field(Kind.TEXT, "tcp.tcp_flags_ts", optional=True),
        "dst_flags": Field(Kind.TEXT, "tcp.tcp_flags_tc", optional=True),
        "community_id": Field(Kind.TEXT, "community_id", optional=True),
        **traffic.LABEL_FIELDS,
    }
    # A flow is written when it ends, so a log may run long before its first.
    NEEDS = tuple(name for name in FIELDS if name not in ("community_id", "label", "detail"))
    ID: ClassVar[str | None] = "flow_id"
    SELDOM = NEEDS[1:]
    BY_COLUMNS: ClassVar[bool] = True
    DERIVES: ClassVar[tuple[str, ...]] = ("service", "duration", "state", "src_bytes", "dst_bytes", "label")

    def relevant(self, raw: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        kinds = values.recode(raw[self.fields["event"][0]], str).fill_null("")
        others = ~kinds.is_in([self.EVENT, *eve.TYPES] if self.has_names else [self.EVENT])
        tally.count("events skipped: not flows", raw[LINE].filter(others))
        return raw.filter(kinds == self.EVENT)

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        rows = traffic.with_ports(traffic.with_duration(rows, tally), tally, pl.col("icmp_type"), pl.col("icmp_code"))
        columns = {}
        for side in ("src", "dst"):
            total, packets, flags = (pl.col(f"{side}_{name}") for name in ("total", "packets", "flags"))
            rows = rows.with_columns(flags.str.to_integer(base=16, strict=False).fill_null(0))
            columns[f"{side}_bytes"] = traffic.payload(total, packets, flags, link=traffic.ETHERNET_BYTES)
        rows = rows.with_columns(**columns, state=traffic.state(), label=self.label(rows))
        return conform(traffic.in_schema(rows))
