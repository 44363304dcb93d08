"""What name logs share. Their batches are the events of `names.events`."""

from typing import ClassVar

import polars as pl

from vedette.names.events import ID, as_events
from vedette.sources.formats.base import LINE, Field, Format, Kind, Options, Sample, Tally

ZEEK_CONNECTION = {
    "ts": Field(Kind.TIME, "ts"),
    ID: Field(Kind.TEXT, "uid", optional=True),
    "src_ip": Field(Kind.ADDRESS, "id.orig_h orig_h", optional=True),
    "src_port": Field(Kind.PORT, "id.orig_p orig_p", optional=True),
    "dst_ip": Field(Kind.ADDRESS, "id.resp_h resp_h", optional=True),
    "dst_port": Field(Kind.PORT, "id.resp_p resp_p", optional=True),
}


def texts(**names: str) -> dict[str, Field]:
    """Optional text fields: our name, and the file's names."""
    return {ours: Field(Kind.TEXT, theirs, optional=True) for ours, theirs in names.items()}


def numbered_events(kind: str, rows: pl.DataFrame) -> pl.DataFrame:
    return as_events(kind, rows).hstack([rows[LINE]])


class NameLog(Format):
    """A Zeek log. It is told by its columns, as JSON logs do not say which they are."""

    EVENTS: ClassVar[str]  # the kind of event
    MARKS: ClassVar[tuple[str, ...]]  # columns that the log has, under its own names; "a|b" is either
    FOREIGN: ClassVar[tuple[str, ...]] = ()  # columns of other logs that have those too
    SUPPLIES: ClassVar[tuple[str, ...]] = ()  # what the join can then give connections
    NEEDS, BY_COLUMNS, TAKES_ENUMS = ("ts",), True, True

    glance_rows = 100
    kind, own_order, counted_as = "names", True, "name log "

    def __init_subclass__(cls) -> None:
        cls.SELDOM = tuple(name for name in cls.FIELDS if name not in ("ts", "ja4"))

    def __init__(self, sample: Sample, options: Options, *, sparse: bool = False) -> None:
        super().__init__(sample, options, sparse=sparse)
        self._found = set(sample)

    @property
    def columns(self) -> list[str]:
        return [*self.SUPPLIES, *self.fields.keys() & {"ja4"}]

    def fits(self) -> bool:
        is_marked = all(self._found.intersection(mark.split("|")) for mark in self.MARKS)
        return is_marked and self._found.isdisjoint(self.FOREIGN) and super().fits()

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        absent = (pl.lit(None, pl.String).alias(name) for name in self.FIELDS if name not in rows)
        return numbered_events(self.EVENTS, self.events(rows.with_columns(absent), tally))

    def events(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """The columns of the events, from every one of `FIELDS`."""
        return rows


class EveEvents:
    """One type of event in Suricata's eve.json. `events` gets its `FIELDS` and the connection's."""

    TYPE: ClassVar[str]
    EVENTS: ClassVar[str]
    FIELDS: ClassVar[dict[str, Field]]

    def events(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        return rows
