"""CICFlowMeter's flows as traffic: CIC-IDS2017's labelled flows, its corrected version, and later data sets.

Each row is one connection. Lengths there are of the payload. The flag counts of older versions are wrong, and do not
say which side sent a flag, so there is no `state`.
"""

import re
from typing import ClassVar

import polars as pl

from vedette.connections import SECOND, conform
from vedette.sources.formats import traffic
from vedette.sources.formats.base import Field, Format, Kind, Sample, Tally

# The corrected CIC-IDS2017 and CICFlowMeter 4 renamed these columns. Each is given with its name in the original.
ORIGINAL_NAMES = {
    "dst_port": "destination_port",
    "total_fwd_packet": "total_fwd_packets",
    "total_bwd_packets": "total_backward_packets",
    "packet_length_min": "min_packet_length",
    "packet_length_max": "max_packet_length",
    "cwr_flag_count": "cwe_flag_count",
    "fwd_init_win_bytes": "init_win_bytes_forward",
    "bwd_init_win_bytes": "init_win_bytes_backward",
    "fwd_act_data_pkts": "act_data_pkt_fwd",
    "fwd_seg_size_min": "min_seg_size_forward",
} | {
    new.format(way): old.format(way)
    for way in ("fwd", "bwd")
    for new, old in {
        "total_length_of_{}_packet": "total_length_of_{}_packets",
        "{}_segment_size_avg": "avg_{}_segment_size",
        "{}_bytes_bulk_avg": "{}_avg_bytes_bulk",
        "{}_packet_bulk_avg": "{}_avg_packets_bulk",
        "{}_bulk_rate_avg": "{}_avg_bulk_rate",
    }.items()
}
# For a model that needs a column under another name than it is read by. The original has one column twice.
STAND_INS = ORIGINAL_NAMES | {"fwd_header_length_1": "fwd_header_length"}

_HALF_DAY_CLOCK = re.compile(r"\d\d?/\d\d?/\d{4} (0?\d|1[0-2]):\d\d(:\d\d)?")

# Before version 4, CICFlowMeter wrote a 12-hour clock without AM or PM. This column's name tells those versions.
_HALF_DAY_VERSIONS = ("total_fwd_packets", "tot_fwd_pkts")
_AFTERNOON = (1, 7)  # their published files were recorded in working hours


class Cic(Format):
    name = "CICFlowMeter flows"
    FIELDS: ClassVar = {
        "ts": Field(Kind.TIME, "timestamp"),
        "src_ip": Field(Kind.ADDRESS, "source_ip src_ip"),
        "dst_ip": Field(Kind.ADDRESS, "destination_ip dst_ip"),
        "src_port": Field(Kind.PORT, "source_port src_port"),
        "dst_port": Field(Kind.PORT, "destination_port dst_port"),
        "proto": Field(Kind.PROTOCOL, "protocol"),
        "duration": Field(Kind.NUMBER, "flow_duration"),
        "src_packets": Field(Kind.COUNT, "total_fwd_packets total_fwd_packet tot_fwd_pkts"),
        "dst_packets": Field(Kind.COUNT, "total_backward_packets total_bwd_packets tot_bwd_pkts"),
        "src_bytes": Field(Kind.COUNT, "total_length_of_fwd_packets total_length_of_fwd_packet totlen_fwd_pkts"),
        "dst_bytes": Field(Kind.COUNT, "total_length_of_bwd_packets total_length_of_bwd_packet totlen_bwd_pkts"),
        "icmp_type": Field(Kind.NUMBER, "icmp_type", optional=True),
        "icmp_code": Field(Kind.NUMBER, "icmp_code", optional=True),
        **traffic.LABEL_FIELDS,
    }
    NEEDS = (*traffic.ENDPOINTS, "duration", "src_packets", "dst_packets")

    half_day_clock = False

    def settle_dates(self, sample: Sample) -> None:
        super().settle_dates(sample)
        self.day_first, self.ambiguous_date = self.day_first is not False, None  # as CICFlowMeter writes them
        if (times := sample[self.fields["ts"][0]]) and all(map(_HALF_DAY_CLOCK.fullmatch, times)):
            self.half_day_clock = self.fields["src_packets"][0] in _HALF_DAY_VERSIONS
        if self.half_day_clock:
            self.notes.append("These times have no AM or PM, so those from 1:00 to 7:59 are read as afternoons.")

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        if self.half_day_clock:
            hour = pl.col("ts").dt.convert_time_zone(self.options.timezone or "UTC").dt.hour()
            rows = rows.with_columns(pl.col("ts") + pl.duration(hours=12 * hour.is_between(*_AFTERNOON)))
        rows = traffic.with_duration(rows.with_columns(pl.col("duration") / SECOND), tally)
        icmp = (
            pl.col(name).fill_nan(0).clip(0, 255) if name in rows else pl.lit(0) for name in ("icmp_type", "icmp_code")
        )
        rows = traffic.with_ports(rows, tally, *icmp)
        return conform(traffic.in_schema(rows.with_columns(label=self.label(rows))))
