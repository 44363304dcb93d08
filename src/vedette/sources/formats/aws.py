"""AWS VPC flow logs. A record is one direction of a flow, and its bytes include the IP and transport headers."""

from typing import ClassVar

import polars as pl

from vedette.sources.formats import traffic
from vedette.sources.formats.base import Field, Kind, Options, Sample, Tally
from vedette.sources.formats.lines import LineFormat, from_mark, split
from vedette.sources.formats.records import Records

# Where each field is in the default format, after the version and the account.
_DEFAULT = ("src_ip", "dst_ip", "src_port", "dst_port", "proto", "src_packets", "src_total", "ts", "end", "action")


class Aws(Records):
    """With a header, as S3 has them, and so with any choice of fields."""

    name = "AWS flow log"
    BY_COLUMNS = shuffled = True
    FIELDS: ClassVar = {
        "ts": Field(Kind.TIME, "start"),
        "end": Field(Kind.TIME, "end"),
        # `srcaddr` may be that of a NAT gateway on the way, or an interface's first address.
        "src_ip": Field(Kind.ADDRESS, "pkt_srcaddr srcaddr"),
        "dst_ip": Field(Kind.ADDRESS, "pkt_dstaddr dstaddr"),
        "src_port": Field(Kind.PORT, "srcport", optional=True),
        "dst_port": Field(Kind.PORT, "dstport", optional=True),
        "proto": Field(Kind.PROTOCOL, "protocol"),
        "src_packets": Field(Kind.COUNT, "packets"),
        "src_total": Field(Kind.COUNT, "bytes"),
        "action": Field(Kind.TEXT, "action", optional=True),
        "flags": Field(Kind.PORT, "tcp_flags", optional=True),
    }
    NEEDS = (*traffic.ENDPOINTS, "end", "src_packets", "src_total")

    def settle(self, sample: Sample) -> None:
        self.lacks = () if "flags" in self.fields else ("state",)

    def relevant(self, raw: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        unset = (pl.col(self.fields[name][0]).cast(pl.String).fill_null("-") == "-" for name in ("src_ip", "dst_ip"))
        return tally.drop(raw, pl.all_horizontal(unset), "records skipped: NODATA or SKIPDATA")

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        rows = traffic.without_icmp_types(traffic.with_duration(rows, tally), tally)
        flags = pl.col("flags").fill_null(0) % 256 * traffic.IS_TCP if "flags" in rows else pl.lit(0)
        rejected = pl.col("action").eq_missing("REJECT") if "action" in rows else pl.lit(False)
        rows = rows.with_columns(dst_packets=0, dst_total=0, src_flags=flags, dst_flags=0, oriented=rejected)
        return self.records(rows.with_columns(traffic.payloads_without_flags()))


class AwsDefault(LineFormat, Aws):
    """Without a header, as CloudWatch has them: the fields of version 2."""

    MARK = "eni-[0-9a-f]+ (?:[^ ]+ ){7}[0-9]{10} [0-9]{10} (?:ACCEPT|REJECT|-) "
    ZONED = "eni-"
    START = "^[0-9] [^ ]+ eni-"
    FIELDS: ClassVar = {name: Aws.FIELDS[name] for name in _DEFAULT}

    def __init__(self, sample: Sample, options: Options, *, sparse: bool = False) -> None:
        super().__init__(sample, options, sparse=sparse)
        self.lacks = ("state",)

    def cells(self, lines: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        rows = split(lines, from_mark(self.MARK), " ", ("interface", *_DEFAULT))
        return rows.with_columns(pl.col("ts", "end").cast(pl.Int64, strict=False))
