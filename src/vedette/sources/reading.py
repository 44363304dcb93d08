"""`read`: whatever the user has, as one stream of batches."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial as bind
from pathlib import Path
from typing import Any, cast

import polars as pl

from vedette.account import Account
from vedette.connections import NAME_COLUMNS, SCHEMA, Traffic
from vedette.errors import UsageError, VedetteError
from vedette.names import recorded
from vedette.names.events import ID
from vedette.names.join import CAPTURED, LOOKUPS, NameJoin
from vedette.sources import labels, name_frames, naming, ordering, parts, streams
from vedette.sources.duplicates import ORIGIN, distinct_connections, distinct_lookups
from vedette.sources.formats.base import Options
from vedette.sources.formats.generic import parse_columns
from vedette.sources.formats.registry import DATA_SET_FORMATS
from vedette.sources.formats.tables import TIME, Table, check_alike
from vedette.sources.known_files import KnownFiles
from vedette.sources.opening import Found, add_queries, find, settle_names
from vedette.sources.ordering import Batches, Part
from vedette.sources.pandas_frames import from_pandas, is_pandas
from vedette.sources.readers import Reader, read_here
from vedette.sources.source import Frame, Source
from vedette.sources.streams import File
from vedette.sources.summarising import Summaries
from vedette.sources.times import moment, named_zone
from vedette.sources.values import snake
from vedette.text import counted

Named = str | os.PathLike[str] | pl.DataFrame

TRAFFIC_HINT = " (--traffic reads a CIC or NF file with addresses and times as connections)"

_ESSENTIAL = ("ts", "src_ip", "src_port", "dst_ip", "dst_port", "proto", "service", "partial", "label")
_CAPTURED_COLUMNS = [name for name in SCHEMA if name not in ("src_local", "dst_local")]
_OPTIONAL = {name: column.dtype for name, column in NAME_COLUMNS.items()} | {recorded.COLUMN: pl.String, ID: pl.String}
_MAX_NAMED = 10  # damaged files in one message
_MAX_LABELS = 1000
_OUTSIDE = "rows outside --since and --until"


class NoRows(VedetteError):
    """The input is sound, but holds nothing to judge."""


class PartlyRead(VedetteError):
    """Some files are damaged, and all the others have been read."""


def read(
    *inputs: Named | Iterable[Named],
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    timezone: str | None = None,
    label_column: str | None = None,
    normal: Iterable[str] = (),
    ignore: Iterable[str] = (),
    traffic: bool = False,
    columns: str | dict[str, str] | None = None,
    known: KnownFiles | None = None,
) -> "Input":
    """Open captures, logs or tables: paths, folders, "-" for standard input, or Polars or pandas frames.

    Beside connections there may be name logs, and frames with the columns of `LOOKUP_SCHEMA` or `LEASE_SCHEMA`.

    Rows that start from `since` on and before `until` are kept. `timezone` is that of times that name none, or UTC.
    `label_column` names the labels, `normal` the values there that mean normal, and `ignore` columns to leave out.
    With `traffic`, a data set that has addresses and times is read as connections, not as a feature table.
    `columns` names the columns of any other table of connections: {"ts": "When", "src_ip": "From"}.
    `known` is for `detect --state`, which leaves out most of the files that it has read before.
    """
    zone = named_zone("UTC" if timezone is None else timezone)
    first, last = moment(since, zone), moment(until, zone)
    if first and last and first >= last:
        raise UsageError(f"--since ({first}) must be before --until ({last})")
    options = Options(
        timezone and zone.key,
        label_column and snake(label_column),
        tuple(labels.tidy(str(label)) for label in _several(normal)),
        tuple(map(snake, _several(ignore))),
        timed=bool(first or last),
        formats=DATA_SET_FORMATS if traffic else (),
        columns=parse_columns(columns) if columns else (),
    )
    return _opened([each for entry in inputs for each in _several(entry)], options, first, last, known)


def as_input(source: Any) -> "Input":
    """The result of `read`, from that or from what it takes."""
    return source if isinstance(source, Input) else read(source)


def _opened(
    given: list[Any], options: Options, first: datetime | None, last: datetime | None, known: KnownFiles | None = None
) -> "Input":
    named = [from_pandas(each) if is_pandas(each) else each for each in given]
    if wrong := [each for each in named if not isinstance(each, str | os.PathLike | pl.DataFrame)]:
        raise UsageError(f"input is a path, or a Polars or pandas DataFrame, not {type(wrong[0]).__name__}")
    if not named:
        raise UsageError("there is no input; name a file, a folder or -")
    paths = [Path(each) for each in named if not isinstance(each, pl.DataFrame)]
    found = find(paths, options, known)
    for frame in (each for each in named if isinstance(each, pl.DataFrame)):
        if (events := name_frames.events_in(frame, options)) is not None:
            found.events.append(events)
        else:
            found.sources.append(Frame(frame.lazy(), "the frame", options))
    _prepare_names(found)
    return Input(paths, found, options, first, last)


def _prepare_names(found: Found) -> None:
    if not found.sources and not found.captures:
        add_queries(found)
    if not found.sources and not found.captures:
        if found.bad_name_logs:
            raise found.bad_name_logs[0]
        what = (
            f"{found.name_logs[0].name} is a {found.name_logs[0].format.name}, which"
            if found.name_logs
            else "a frame of lookups or leases"
        )
        raise VedetteError(f"{what} only gives names to connections; give it together with conn.log or other traffic")
    has_ids = any(ID in log.format.fields for log in found.name_logs)
    settle_names(found)
    for source in found.sources if has_ids else ():
        source.keep_ids()


class Input:
    """Batches of connections, or of a table's rows. It can be read again, unless it comes from a pipe.

    `kind` is "connections" or "table". `account` tells of the latest pass, and `join` holds the names it learned.
    `supplies` holds the NAME_COLUMNS that connections have, and LOOKUPS if there can be lookups.
    `joins_names` says whether they come apart from the connections, so that a batch depends on all that was before it.
    `reader` is what decompresses and parses the files of traffic.
    """

    def __init__(
        self,
        paths: list[Path],
        found: Found,
        options: Options,
        since: datetime | None,
        until: datetime | None,
        whole: "Input | None" = None,
    ) -> None:
        self.paths, self._found, self.options, self._since, self._until = paths, found, options, since, until
        sources = found.sources
        first = "the frame" if not paths else "standard input" if str(paths[0]) == "-" else str(paths[0])
        self.name = first + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        names = ["capture"] * bool(found.captures) + [source.format.name for source in sources]
        self.format = " and ".join(dict.fromkeys(names))
        self.is_capture = bool(found.captures) and not sources
        tables = [source for source in sources if source.format.kind == "table"]
        if tables and options.formats:
            raise VedetteError(
                f"{tables[0].name} cannot be read as traffic: --traffic takes CICFlowMeter and NF files that have "
                "times, addresses and ports"
            )
        if tables and (len(tables) < len(names) or found.name_logs or found.events):
            raise VedetteError(f"{tables[0].name} is a feature table, and cannot be read together with traffic")
        self.kind = "table" if tables else "connections"
        for source in sources:
            source.format.check_options(source.name)
        self.supplies = self._supplies() if self.kind == "connections" else set()
        self.supplies |= whole.supplies if whole else set()
        self.joins_names: bool = (
            whole.joins_names if whole else bool(found.name_logs or found.events or LOOKUPS in self.supplies)
        )
        self.join: NameJoin | None = None
        self.reader: Reader = read_here
        self._columns, self._left_out = self._shared_columns()
        self.account = self._new_account()
        self.unread: dict[str, VedetteError] = {}  # by name, the files whose reading failed in the latest pass

    def __iter__(self) -> Batches:
        return self.batches()

    def __repr__(self) -> str:
        return f"<Input {self.name}: {self.format}>"

    @property
    def files(self) -> list[File]:
        sources = self._found.sources + self._found.name_logs
        return list(dict.fromkeys([*self._found.captures, *(source.file for source in sources if source.file)]))

    @property
    def sources(self) -> list[Source]:
        """All that is read, but for captures and name logs."""
        return self._found.sources

    @property
    def known(self) -> KnownFiles:
        return self._found.known

    @property
    def is_whole(self) -> bool:
        """Whether rows of every period are kept."""
        return not (self._since or self._until)

    def only(self, files: Collection[File]) -> "Input":
        """The same input, cut down to one or more of its `files`."""
        sources = [source for source in self._found.sources if source.file in files]
        captures = [file for file in self._found.captures if file in files]
        name_logs = [log for log in self._found.name_logs if log.file in files]
        found = replace(self._found, sources=sources, captures=captures, name_logs=name_logs)
        return Input(self.paths, found, self.options, self._since, self._until, self)

    def keep_tables(self) -> None:
        """For a model of a table: read as tables the files that only their column names made connections."""
        sources = self._found.sources
        if sources and all(source.format.guessed for source in sources) and not self.options.formats:
            options = replace(self.options, as_table=True)
            found = replace(self._found, sources=[source.with_options(options) for source in sources])
            tables = Input(self.paths, found, options, self._since, self._until)
            vars(self).update(vars(tables), reader=self.reader)

    def check_unread(self) -> None:
        """Name the files that were damaged."""
        if errors := [*self._found.damaged, *self.unread.values()]:
            more = [f"and {counted(len(errors) - _MAX_NAMED, 'more file')}"] * (len(errors) > _MAX_NAMED)
            raise PartlyRead("; ".join([*map(str, errors[:_MAX_NAMED]), *more]))

    def alike(self, path: Path) -> "Input":
        """Other input, read with the same options, but for every period."""
        return _opened([path], replace(self.options, timed=False), None, None)

    def collect(self) -> pl.DataFrame:
        """All rows, in one frame."""
        return pl.concat(self.batches())

    def batches(self, *, partial: bool = False, content: bool = False, community_id: bool = True) -> Batches:
        """Frames with the same columns, none empty.

        `partial` includes interim rows of long connections, and `content` adds what only a capture's packets tell.
        """
        batches = self.traffic(partial=partial, content=content, community_id=community_id)
        return (batch.connections for batch in batches if len(batch.connections))

    def traffic(
        self,
        *,
        partial: bool = False,
        content: bool = False,
        community_id: bool = True,
        known_names: dict[str, pl.DataFrame] | None = None,
        summaries: Summaries | None = None,
    ) -> Iterator[Traffic]:
        """As `batches`, with the lookups beside them. A lookup comes no later than the first connection after it.

        `known_names` is the `state` of an earlier `join`. `summaries` are made on the way.
        """
        self.account = account = self._new_account()
        self.unread = {}
        if self.kind == "table":
            return self._finished(map(Traffic, self._table(account)), account)
        for error in self._found.bad_name_logs:
            naming.skip_rest(error, account)
        self.join = join = NameJoin(account, self.supplies) if self.joins_names or known_names else None
        if join and known_names:
            join.restore(known_names)
        asked = {"partial": partial, "community_id": community_id}
        options = {name: wanted and name in self._columns for name, wanted in asked.items()}
        if summaries and not join and self._is_as_read:
            reader = summaries.of_files(self.reader, bind(_cut_to, columns=self._wanted(False), partial=False))
            return self._finished(map(Traffic, self._merged(account, options, reader)), account)
        if self.is_capture:
            captured = self._captured(account, content=content, **options).batches(0)
            batches: Batches = (rows.drop(self._left_out, strict=False) for rows in captured)
        else:
            batches = self._merged(account, options, self.reader)
        named = naming.named(batches, self._name_events(account), join) if join else map(Traffic, batches)
        may_repeat = self._found.captures and self._found.name_logs
        finished = self._finished(distinct_lookups(named, account) if may_repeat else named, account)
        return summaries.of_stream(finished) if summaries else finished

    @property
    def _is_as_read(self) -> bool:
        """Whether each file's rows reach the stream without regard to any other's. Small files are read together."""
        kinds = {(source.format.paired, source.format.name) for source in self.sources}
        apart = not any(source.format.paired or source.may_be_small for source in self.sources)
        return len(kinds) == 1 and apart and self.is_whole

    def _wanted(self, community_id: bool) -> list[str]:
        return [name for name in self._columns if community_id or name != "community_id"]

    def _trimmed(self, batches: Batches, account: Account, *, partial: bool, community_id: bool) -> Batches:
        """One file's connections, with the columns that all files have, and the names that any has."""
        for rows in batches:
            kept = _cut_to(rows, self._wanted(community_id), partial)
            account.count("interim rows skipped", len(rows) - len(kept))
            if len(kept):
                yield kept

    def _in_period(self, rows: pl.DataFrame, account: Account) -> pl.DataFrame:
        """The rows in the chosen period, counted."""
        kept = self._within(rows)
        account.count(_OUTSIDE, len(rows) - len(kept))
        account.rows += len(kept) - (int(kept["partial"].sum()) if self._has_interim(kept) else 0)
        return kept

    def _within(self, rows: pl.DataFrame) -> pl.DataFrame:
        time = pl.col("ts" if self.kind == "connections" else TIME)
        period = [time >= self._since] if self._since else []
        period += [time < self._until] if self._until else []
        return rows.filter(period).drop(TIME, strict=False) if period else rows

    def require_traffic(self, option: str) -> None:
        if self.kind != "connections":
            raise VedetteError(f"{option} needs connections, and {self.name} is a feature table{TRAFFIC_HINT}")

    def _require_rows(self, account: Account) -> None:
        """Refuse a pass that found no rows."""
        if not account.rows:
            raise NoRows(f"{self.name} {self._why_empty(account)}")

    def _has(self, field: str) -> bool:
        """Whether any source of connections has this field."""
        formats = (source.format for source in self.sources)
        return any(field in (*each.fields, *each.DERIVES) and field not in each.lacks for each in formats)

    def _supplies(self) -> set[str]:
        found = self._found
        supplies = {name for name in NAME_COLUMNS if self._has(name)}
        supplies.update(*(log.format.columns for log in found.name_logs), *map(name_frames.supplies, found.events))
        supplies.update(CAPTURED if found.captures else (), [LOOKUPS] * self._has(recorded.COLUMN))
        return supplies - (NAME_COLUMNS.keys() & self.options.ignore)

    def _shared_columns(self) -> tuple[list[str], list[str]]:
        """The columns that all sources have, and the rest."""
        sources = self._found.sources
        each = [source.format.columns for source in sources] + [_CAPTURED_COLUMNS] * bool(self._found.captures)
        known = list(dict.fromkeys(name for columns in each for name in columns))
        if self.kind == "connections":
            known = [name for name in known if name in SCHEMA]
        ignored = self.options.ignore if self.kind == "connections" and each else ()
        others = {name for source in sources for name in source.format.other_columns}
        ignored = tuple(name for name in ignored if name not in others or name in NAME_COLUMNS)
        if wrong := [name for name in ignored if name not in (*known, *NAME_COLUMNS) or name in _ESSENTIAL]:
            raise UsageError(f"{self.name}: {wrong[0]!r} is not a column that --ignore can leave out")
        shared = [name for name in known if name not in ignored and all(name in columns for columns in each)]
        if self.kind == "table":
            check_alike({source.name: cast(Table, source.format) for source in sources}, shared)
        captured = CAPTURED & NAME_COLUMNS.keys() if self._found.captures else ()
        optional = [name for name in _OPTIONAL if self._has(name) or name in captured]
        if not self.joins_names:  # or else the join needs them all, and they are dropped after it
            optional = [name for name in optional if name not in (*ignored, ID)]
        return shared + optional, [name for name in known if name not in shared]

    def _new_account(self) -> Account:
        found = self._found
        files = [*found.captures, *(each.file for each in found.sources + found.name_logs if each.file)]
        sizes = [file.size for file in files if file.size is not None]
        account = Account(bytes_total=sum(sizes) if files and len(sizes) == len(files) else None)
        for why in found.skipped:
            account.count("files skipped", place=why)
        for note in found.notes + [note for source in found.sources for note in source.format.notes]:
            account.note(note)
        if lost := [name for name in self._left_out if name not in (*self.options.ignore, "partial")]:
            account.note(f"Left out, since not every file has them: {', '.join(lost)}.")
        return account

    def _table(self, account: Account) -> Batches:
        seen: set[str] = set()
        for source in self._found.sources:
            for rows in source.batches(account, streams.BLOCK_BYTES):
                if len(seen) < _MAX_LABELS and "detail" not in source.format.fields:
                    seen.update(rows["label"].unique().drop_nulls())
                elif (rows["label"] == labels.NORMAL).any():
                    seen.add(labels.NORMAL)
                yield rows if rows.columns == self._columns else rows.select(self._columns)
        labels.check_normal(seen, self.name, told=bool(self.options.normal))

    def _merged(self, account: Account, options: dict[str, bool], reader: Reader) -> Batches:
        sources = self._found.sources
        alone = len(sources) + bool(self._found.captures) == 1 and not self._found.damaged
        kinds: list[list[Part]] = []
        for paired, name in sorted({(source.format.paired, source.format.name) for source in sources}):
            alike = [source for source in sources if (source.format.paired, source.format.name) == (paired, name)]
            arguments = alike, account, reader, None if alone else self.unread
            kinds.append([parts.paired(*arguments)] if paired else parts.of_logs(*arguments))
        kinds += [[self._captured(account, **options)]] if self._found.captures else []

        def trimmed(part: Part, origin: int, others: int) -> Batches:
            batches = self._trimmed(part.batches(others), account, **options)
            return (rows.with_columns(pl.lit(origin).alias(ORIGIN)) for rows in batches) if kinds[1:] else batches

        files = [part._replace(batches=bind(trimmed, part, at)) for at, kind in enumerate(kinds) for part in kind]
        batches = ordering.joined(files)
        batches = batches if alone or self._found.captures else ordering.gathered(batches)
        yield from distinct_connections(batches, account) if kinds[1:] else batches

    def _captured(self, account: Account, **options: bool) -> Part:
        from vedette.sources import captures  # which loads Numba

        assert self.join
        return captures.part(self._found.captures, account, self.join, self.reader, **options)

    def _name_events(self, account: Account) -> list[Batches]:
        """One stream for each kind of name log, and one for each frame."""
        logs: dict[str, list[Source]] = {}
        for log in self._found.name_logs:
            logs.setdefault(log.format.name, []).append(log)
        kinds = (parts.of_name_logs(kind, account, self.reader) for kind in logs.values())
        return [
            *(naming.guarded(ordering.gathered(ordering.joined(kind)), account) for kind in kinds),
            *map(name_frames.batches, self._found.events),
        ]

    def _finished(self, batches: Iterator[Traffic], account: Account) -> Iterator[Traffic]:
        ignored = NAME_COLUMNS.keys() & self.options.ignore
        for rows, lookups in batches:
            rows = self._in_period(rows.drop(ignored, strict=False) if ignored else rows, account)
            if not (batch := Traffic(rows, lookups if lookups is None else self._within(lookups))).is_empty:
                yield batch
        self.check_unread()
        self._require_rows(account)

    def _has_interim(self, rows: pl.DataFrame) -> bool:
        return self.kind == "connections" and "partial" in rows

    def _why_empty(self, account: Account) -> str:
        if outside := account.counts[_OUTSIDE]:
            return f"has {counted(outside, 'row')}, but none between --since and --until"
        what = "IP packets" if self.is_capture else "rows" if self.kind == "table" else "connections"
        what += ", only names" if self._found.name_logs and not account.counts else ""
        return f"has no {what}" + "".join(f" ({number:,} {why})" for why, number in account.counts.most_common(1))


def _cut_to(rows: pl.DataFrame, columns: list[str], partial: bool) -> pl.DataFrame:
    if "partial" in rows and not (partial and "partial" in columns):
        rows = rows.filter(~pl.col("partial"))
    absent = (pl.lit(None, _OPTIONAL[name]).alias(name) for name in columns if name not in rows)
    return rows if rows.columns == columns else rows.with_columns(absent).select(columns)


def _several(value: object) -> list:
    one = isinstance(value, str | os.PathLike | pl.DataFrame) or is_pandas(value) or not isinstance(value, Iterable)
    return [value] if one else list(value)  # type: ignore[call-overload]
