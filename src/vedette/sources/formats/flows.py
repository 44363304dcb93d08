"""What `vedette flows` writes, and any other table that uses the schema's names."""

from typing import ClassVar

import polars as pl

from vedette.connections import NAME_COLUMNS, conform
from vedette.names import recorded
from vedette.names.events import normalised
from vedette.sources.formats import traffic
from vedette.sources.formats.base import LINE, Field, Format, Kind, Sample, Tally

ALWAYS_WRITTEN = ("dst_name", "src_name")  # also for input that cannot have names
_SOME_FEATURES = {"direction", "repeats_minute", "fan_out_minute"}
_COUNTS = ("src_bytes", "dst_bytes", "src_packets", "dst_packets")


class Flows(Format):
    name = "Vedette connections"
    own_order = True
    FIELDS: ClassVar = {
        "ts": Field(Kind.TIME, "ts"),
        **{name: Field(Kind.ADDRESS, name) for name in ("src_ip", "dst_ip")},
        **{name: Field(Kind.PORT, name) for name in ("src_port", "dst_port")},
        "proto": Field(Kind.PROTOCOL, "proto"),
        "duration": Field(Kind.NUMBER, "duration"),
        "state": Field(Kind.STATE, "state"),
        **{name: Field(Kind.COUNT, name) for name in _COUNTS},
        **{name: Field(Kind.TRUTH, name, optional=True) for name in ("src_local", "dst_local")},
        "community_id": Field(Kind.TEXT, "community_id", optional=True),
        "partial": Field(Kind.TRUTH, "partial", optional=True),
        **traffic.LABEL_FIELDS,
        **{name: Field(Kind.TEXT, name, optional=True) for name in (*NAME_COLUMNS, recorded.COLUMN)},
        "self_signed": Field(Kind.TRUTH, "self_signed", optional=True),
    }
    NEEDS: ClassVar[tuple[str, ...]] = (*traffic.ENDPOINTS, "state|src_packets")
    SELDOM: ClassVar[tuple[str, ...]] = ("label",)
    BY_COLUMNS: ClassVar[bool] = True
    WITH_FEATURES = False

    def settle(self, sample: Sample) -> None:
        self.has_features = sample.keys() >= _SOME_FEATURES

    def fits(self) -> bool:
        return super().fits() and self.has_features == self.WITH_FEATURES

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        rows = traffic.with_duration(rows, tally)
        if "partial" in rows:
            rows = rows.with_columns(pl.col("partial").fill_null(False))
        guarded = [name for name in NAME_COLUMNS if name in rows and name != "self_signed"]  # against spreadsheets
        rows = normalised(rows.with_columns(pl.col(guarded).str.replace(r"^'([=+@-])", "$1")))
        if self.lacks:
            unexpected = rows.filter(pl.any_horizontal(pl.col(self.lacks).is_not_null()))
            tally.count("names skipped: the file's first rows have none", unexpected[LINE])
        return conform(traffic.in_schema(rows.drop(self.lacks).with_columns(label=self.label(rows))))


def with_name_columns(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.lit(None, pl.String).alias(name) for name in ALWAYS_WRITTEN if name not in rows)


class FeatureFlows(Flows):
    """What `vedette flows --features` writes."""

    WITH_FEATURES = True
