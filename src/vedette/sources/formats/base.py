"""What every format shares: finding its fields by name, checking their values, and counting the rows that fail."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import ClassVar, NamedTuple

import polars as pl

from vedette.account import Account
from vedette.connections import NAME_COLUMNS, SCHEMA, nulls, without
from vedette.errors import VedetteError
from vedette.names import recorded
from vedette.names.events import ID
from vedette.sources import values
from vedette.sources.labels import labels
from vedette.sources.times import EITHER_WAY, RepeatedHour, day_first, is_zoneless, times
from vedette.text import printable

LINE = "#line"  # the column that holds each row's line number while it is being read
SKIPPED = "rows skipped: "
SHOWN_CHARS = 40  # of a bad value, in a message

# A file's column names, and the first few values of each as text.
Sample = Mapping[str, list[str]]


@dataclass(frozen=True)
class Options:
    """What the user said about the input. Names are as `values.snake` gives them, labels as `labels.tidy` does."""

    timezone: str | None = None  # not said, and so UTC
    label_column: str | None = None
    normal: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    timed: bool = False  # whether a table's times are needed, to select rows by
    formats: tuple[type["Format"], ...] = ()  # asked for, and so tried before the others
    columns: tuple[tuple[str, str], ...] = ()  # our names, each with the file's
    as_table: bool = False  # whether a table stays one, though it has the columns of connections
    syslog_zone: str | None = None  # for a followed system log, without `timezone`: it is in this machine's time


class Kind(Enum):
    """The kinds of field, and what a message calls each."""

    TEXT = "text"
    NUMBER = "a number"
    COUNT = "a whole number of 0 or more"
    PORT = "a port number"
    TIME = "a date and time from 1970 on, such as 2024-04-19 13:30:00, or epoch seconds"
    UTC_TIME = "a date and time in UTC, such as 2024-04-19 13:30:00"
    ADDRESS = "an IP address"
    PROTOCOL = "a protocol"
    STATE = "one of Zeek's connection states"
    TRUTH = "true or false"


class Field(NamedTuple):
    """`names` are those that files use for it, best first. A row is bad if a field that is not `optional` is blank."""

    kind: Kind
    names: str
    optional: bool = False


@dataclass
class Tally:
    """Counts into an account the skipped and corrected rows of one file."""

    account: Account
    name: str
    unit: str = "line"
    keeps_lines: ClassVar[bool] = False  # whether a finished batch still has `LINE`

    def count(self, what: str, lines: pl.Series, value: object = None) -> None:
        if len(lines):
            shown = "" if value is None else f": '{printable(str(value)[:SHOWN_CHARS])}'"
            self.account.count(what, len(lines), f"{self.name}, {self.unit} {lines[0]}{shown}")

    def drop(self, rows: pl.DataFrame, which: pl.Expr | pl.Series, what: str) -> pl.DataFrame:
        """The rows without those `which` picks, counted as `what`."""
        picked = rows.select(which).to_series().fill_null(False)
        if not picked.any():
            return rows
        self.count(what, rows[LINE].filter(picked))
        return rows.filter(~picked)


class Format:
    """The meaning of one file's columns. A subclass lists its `FIELDS` and turns them into batches in `convert`."""

    FIELDS: ClassVar[dict[str, Field]] = {}
    NEEDS: ClassVar[tuple[str, ...]] = ()  # the fields that a file is recognised by; "a|b" is either
    ID: ClassVar[str | None] = None  # the column that name logs know a connection by; it is read only for them
    SELDOM: ClassVar[tuple[str, ...]] = ()  # fields that JSON may leave out of all its first rows
    DERIVES: ClassVar[tuple[str, ...]] = ("service", "label")  # columns that `convert` adds to the fields
    TAKES_COLUMNS: ClassVar[bool] = False  # whether --columns renames its fields
    BY_COLUMNS: ClassVar[bool] = False  # whether `settle` and `fits` go by the columns alone, and not by their values
    TAKES_ENUMS: ClassVar[bool] = False  # whether `relevant` can do with an Enum for a protocol, a state or a truth
    FOOTER: ClassVar[str | None] = None  # a pattern for lines that are not rows, and are no fault
    # For messages in a stream of others:
    MARK: ClassVar[str] = ""  # a pattern for its lines
    SIGN: ClassVar[str] = ""  # one that the stream is recognised by, if that is another
    BESIDE: ClassVar[tuple[type["Format"], ...]] = ()  # the name events that the stream may hold too
    LINE_END: ClassVar[bytes] = b""  # a byte that ends a message, as a newline does
    LINES_AHEAD = 0  # after a block, that are needed to read it

    glance_rows = 600  # that say when a file begins
    name = ""
    kind = "connections"  # or "table", or "names" for a log of name events
    counted_as = ""  # what messages put before "rows"
    paired = False  # whether batches are flow records, which `Pairing` has yet to join into connections
    own_order = False  # whether the rows, however they are stored, are in the order in which a sensor gave them
    shuffled = False  # whether they are always in no order, and so must be sorted
    guessed = False  # whether nothing but common column names says that they are connections
    stands_alone = False  # whether a log of lookups can be read without any traffic
    learns = False  # whether name events need to `learn` from the connections beside them
    lacks_year = False  # whether times have none, so that it is inferred from `written`
    written: datetime | None = None  # no row is later than this; None is now
    other_columns: tuple[str, ...] = ()  # of the file, which --ignore may name
    lacks: tuple[str, ...] = ()  # columns of such records that the file does not really supply

    def __init__(self, sample: Sample, options: Options, *, sparse: bool = False) -> None:
        self.options, self.sparse = options, sparse
        self.decimal: str | None = None
        self.day_first: bool | None = None
        self.ambiguous_date: str | None = None  # one of the first, while nothing has settled `day_first`
        self.first_time = ""  # as the file writes it
        self.zoneless = False  # whether its times are written without a zone
        self.notes: list[str] = []
        self.fields: dict[str, tuple[str, Field]] = {}  # our name: the file's name, and the field
        spelled = {name.replace("_", ""): name for name in sample}
        for ours, field in self.FIELDS.items():
            names = [options.label_column] if ours == "label" and options.label_column else field.names.split()
            names = [given] if (given := dict(options.columns).get(ours)) and self.TAKES_COLUMNS else names
            found = [spelled[key] for name in names if (key := values.snake(name).replace("_", "")) in spelled]
            if found or (sparse and ours in self.SELDOM):
                self.fields[ours] = (found[0] if found else names[0], field)
        self.id_column = self.ID if self.ID and (sparse or self.ID in sample) else None
        self.settle(sample)

    def settle(self, sample: Sample) -> None:
        """Adjust `fields` and `lacks` to the columns that were found."""

    def settle_dates(self, sample: Sample) -> None:
        """Learn from the first rows whether a date such as 01/02/2024 starts with the day, and if it has a zone."""
        columns = [sample.get(theirs, ()) for theirs, field in self.fields.values() if field.kind == Kind.TIME]
        self.settle_zone(zoneless=any(is_zoneless(column) for column in columns))
        self.first_time = next(filter(None, sample.get(self.fields["ts"][0], ())), "") if "ts" in self.fields else ""
        dates = [cell for column in columns for cell in column if EITHER_WAY.match(cell)]
        self.day_first = day_first(" ".join(dates))
        if self.day_first is None and len(dates) > 2:
            self.ambiguous_date = dates[0]

    def settle_zone(self, *, zoneless: bool) -> None:
        self.zoneless = zoneless
        if zoneless and not self.options.timezone:
            self.notes.append("Times without a zone were taken as UTC; --timezone names another.")

    def keep_ids(self) -> str | None:
        """Give batches the sensor's ids of connections, and say which column has them, if any does."""
        if self.id_column:
            self.fields[ID] = (self.id_column, Field(Kind.TEXT, self.id_column, optional=True))
        return self.id_column

    def learn(self, connections: pl.DataFrame) -> None:
        """Take what name events do not say from connections of the same file."""

    def fits(self) -> bool:
        """Whether the file is in this format."""
        return all(self.fields.keys() & need.split("|") for need in self.NEEDS)

    def relevant(self, raw: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """The rows that are meant to be read. The others are not checked."""
        return raw

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """A batch, from checked fields under our names. A format that is `BY_COLUMNS` must keep `LINE`."""
        raise NotImplementedError

    @property
    def columns(self) -> list[str]:
        """The columns that the file supplies."""
        known = (*SCHEMA, *NAME_COLUMNS, recorded.COLUMN)
        return [name for name in known if (name in self.fields or name in self.DERIVES) and name not in self.lacks]

    def read(self, raw: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """A batch, from the file's own columns, as text or typed, and `LINE`."""
        raw = self.relevant(raw, tally)
        columns, bad = {LINE: raw[LINE]}, None
        for ours, (theirs, field) in self.fields.items():
            given = raw[theirs]
            value = columns[ours] = self._typed(given, field.kind)
            if value.null_count() > (given.null_count() if field.optional else 0):
                failed = value.is_null() & ~values.blank(given) if field.optional else value.is_null()
                first = failed if bad is None else failed & ~bad  # a row is counted once, for its first fault
                if first.any():
                    what = f"{SKIPPED}{theirs} is not {field.kind.value}"
                    tally.count(what, raw[LINE].filter(first), given.filter(first)[0])
                    bad = failed if bad is None else failed | bad
        rows = pl.DataFrame(columns)
        for name in (name for name in ("label", "detail") if name in rows):
            if (garbled := rows[name].str.contains("\ufffd", literal=True)).any():
                what = "labels corrected: a byte that is not UTF-8 is read as '-'"
                tally.count(what, rows[LINE].filter(garbled), rows[name].filter(garbled)[0])
        rows = self.convert(rows if bad is None else rows.filter(~bad), tally)
        return rows if tally.keeps_lines else without(rows, LINE)

    def repeated_hour(self) -> RepeatedHour:
        """For one pass over the batches that `read` gives."""
        return RepeatedHour(self.options.timezone if self.zoneless and self.kind != "table" else None)

    def label(self, rows: pl.DataFrame, normal: Collection[str] = ()) -> pl.Series:
        """The `label` column, from the fields `label` and `detail`."""
        if "label" not in rows:
            return nulls("label", len(rows))
        return labels(rows["label"], rows.get_column("detail", default=None), (*self.options.normal, *normal))

    def check_options(self, name: str) -> None:
        """Refuse options that name what the file does not have."""
        if self.options.label_column and "label" not in self.fields:
            raise VedetteError(f"{name}: there is no column {self.options.label_column!r}, which --label-column names")

    def _typed(self, column: pl.Series, kind: Kind) -> pl.Series:
        match kind:
            case Kind.NUMBER:
                return values.numbers(column, self.decimal)
            case Kind.COUNT:
                return values.counts(column, self.decimal)
            case Kind.PORT:
                return values.counts(column, self.decimal, 65535)
            case Kind.TIME:
                return times(column, self.options.timezone or "UTC", self.decimal, self.day_first)
            case Kind.UTC_TIME:
                return times(column, "UTC", self.decimal, self.day_first)
            case Kind.ADDRESS:
                return values.addresses(column)
            case Kind.PROTOCOL:
                return values.protocols(column)
            case Kind.STATE:
                return values.states(column)
            case Kind.TRUTH:
                return values.truths(column)
        return column.cast(pl.String)
