"""Google Cloud's VPC flow logs. A record is one direction of a flow, and its bytes are payload."""

from typing import ClassVar

import polars as pl

from vedette.sources.formats import traffic
from vedette.sources.formats.base import Field, Kind, Sample, Tally
from vedette.sources.formats.records import REPLIES, Records


class GoogleCloud(Records):
    name = "Google Cloud flow log"
    shuffled, lacks = True, ("state", REPLIES)
    FIELDS: ClassVar = {
        "ts": Field(Kind.TIME, "start_time"),
        "end": Field(Kind.TIME, "end_time", optional=True),
        "src_ip": Field(Kind.ADDRESS, "connection.src_ip"),
        "dst_ip": Field(Kind.ADDRESS, "connection.dest_ip"),
        "src_port": Field(Kind.PORT, "connection.src_port", optional=True),
        "dst_port": Field(Kind.PORT, "connection.dest_port", optional=True),
        "proto": Field(Kind.PROTOCOL, "connection.protocol"),
        "src_packets": Field(Kind.COUNT, "packets_sent", optional=True),
        "src_bytes": Field(Kind.COUNT, "bytes_sent", optional=True),
    }
    NEEDS = (*traffic.ENDPOINTS, "end", "src_packets", "src_bytes")
    SELDOM = ("src_port", "dst_port", "src_packets", "src_bytes")
    BY_COLUMNS = True

    def settle(self, sample: Sample) -> None:
        self.notes.append("Google Cloud samples packets: short connections may be missing.")

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        rows = traffic.without_icmp_types(traffic.with_duration(rows, tally), tally)
        nothing = dict.fromkeys(("dst_packets", "dst_bytes", "src_flags", "dst_flags"), 0)
        counts = pl.col("src_packets").fill_null(1), pl.col("src_bytes").fill_null(0)
        return self.records(rows.with_columns(*counts, **nothing, oriented=False))
