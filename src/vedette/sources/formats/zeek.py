"""Zeek's conn.log, and Bro's before it: tab-separated, JSON, or exported under the names that data sets give it."""

from collections.abc import Iterator
from functools import cache
from typing import ClassVar

import polars as pl

from vedette.connections import conform, filled, places_of
from vedette.sources import values
from vedette.sources.formats import traffic
from vedette.sources.formats.base import Field, Format, Kind, Sample, Tally

_TACTICS = "mitre_attack_tactics label_tactic"  # UWF-ZeekData, where "none" is normal


class Zeek(Format):
    name = "Zeek log"
    FIELDS: ClassVar = {
        "ts": Field(Kind.TIME, "ts timestamp time datetime"),
        "src_ip": Field(Kind.ADDRESS, "id_orig_h orig_h src_ip src_ip_zeek"),
        "src_port": Field(Kind.PORT, "id_orig_p orig_p src_port src_port_zeek"),
        "dst_ip": Field(Kind.ADDRESS, "id_resp_h resp_h dest_ip dst_ip dest_ip_zeek"),
        "dst_port": Field(Kind.PORT, "id_resp_p resp_p dest_port dst_port dest_port_zeek"),
        "proto": Field(Kind.PROTOCOL, "proto protocol"),
        "ip_proto": Field(Kind.PROTOCOL, "ip_proto", optional=True),
        "duration": Field(Kind.NUMBER, "duration", optional=True),
        "state": Field(Kind.STATE, "conn_state"),
        "src_bytes": Field(Kind.COUNT, "orig_bytes src_bytes", optional=True),
        "dst_bytes": Field(Kind.COUNT, "resp_bytes dst_bytes", optional=True),
        "src_packets": Field(Kind.COUNT, "orig_pkts src_pkts", optional=True),
        "dst_packets": Field(Kind.COUNT, "resp_pkts dst_pkts", optional=True),
        "src_ip_bytes": Field(Kind.COUNT, "orig_ip_bytes src_ip_bytes", optional=True),
        "dst_ip_bytes": Field(Kind.COUNT, "resp_ip_bytes dst_ip_bytes", optional=True),
        "src_local": Field(Kind.TRUTH, "local_orig", optional=True),
        "dst_local": Field(Kind.TRUTH, "local_resp", optional=True),
        "community_id": Field(Kind.TEXT, "community_id", optional=True),
        **traffic.LABEL_FIELDS,
        "tactic": Field(Kind.TEXT, _TACTICS, optional=True),
        # IoT-23 joins its last three columns with spaces.
        "joined": Field(Kind.TEXT, "tunnel_parents_label_detailed_label", optional=True),
    }
    ID, BY_COLUMNS, TAKES_ENUMS = "uid", True, True
    NEEDS = (*traffic.ENDPOINTS, "state|src_packets")
    SELDOM = ("duration", "src_bytes", "dst_bytes", "src_local", "dst_local", "label", "detail")

    def settle(self, sample: Sample) -> None:
        if "joined" in self.fields and self.options.label_column in (None, "label"):
            self.fields["label"] = self.fields["joined"]

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        rows = traffic.with_duration(rows, tally)
        if "joined" in rows:
            rows = rows.with_columns(
                label=values.recode(rows["joined"], lambda text: "".join(text.split()[1:2])),
                detail=values.recode(rows["joined"], lambda text: " ".join(text.split()[2:])),
            )
        if "tactic" in rows and not self.options.label_column:
            label = self.label(rows.select(label="tactic"), normal=["none"])
        else:
            label = self.label(rows)
        if "ip_proto" in rows:
            rows = rows.with_columns(proto=pl.coalesce(pl.when(pl.col("proto") == "other").then("ip_proto"), "proto"))
        return conform(traffic.from_senders(traffic.in_schema(rows.with_columns_seq(*_counts(rows), label=label))))


def _counts(rows: pl.DataFrame) -> Iterator[pl.Series]:
    """The counts, with none unset. Zeek leaves the bytes of a connection that took no time so."""
    for side in ("src", "dst"):
        size, total, packets = f"{side}_bytes", f"{side}_ip_bytes", f"{side}_packets"
        if packets in rows:
            yield filled(rows[packets], 0)
        if size not in rows:
            continue
        sizes = filled(rows[size], 0)
        unset = places_of(rows[size].is_null() & (rows["proto"] != "tcp"))
        if len(unset) and total in rows and packets in rows:
            brief = pl.DataFrame([rows[name][unset] for name in ("src_ip", "proto", total, packets)])
            sizes.scatter(unset, traffic.with_version(brief).select(_payload(total, packets)).to_series())
        yield sizes


@cache
def _payload(total: str, packets: str) -> pl.Expr:
    return traffic.payload(pl.col(total), pl.col(packets)).fill_null(0)
