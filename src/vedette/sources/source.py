"""One file or frame, ready to be read any number of times."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import polars as pl

from vedette.account import Account
from vedette.errors import VedetteError
from vedette.sources import jsonlines, streams
from vedette.sources.choice import SAMPLE_ROWS, format_of
from vedette.sources.delimited import Delimited, column_names
from vedette.sources.formats.base import LINE, SHOWN_CHARS, SKIPPED, Format, Options, Tally
from vedette.sources.formats.names.eve import NAME_EVENT
from vedette.sources.lost_headers import lost_header
from vedette.sources.mixed import NameParsers
from vedette.sources.ordering import peek
from vedette.sources.parser import Parser
from vedette.sources.siblings import Siblings
from vedette.sources.streams import File, Unrecognised
from vedette.sources.times import day_first
from vedette.text import printable
from vedette.threads import in_parallel

MAX_BAD_SHARE = 0.05
ALWAYS_ALLOWED_BAD = 2  # so many rows may be bad in a file of any size
_MAX_LEADING_BAD = 10_000  # bad rows before the first good one
_RECENT_BYTES = 1 << 18
_GLANCE_BYTES = 1 << 17
_SKIM_BYTES = 1 << 20
_SMALL_BYTES, _COMPRESSION = 1 << 20, 4  # of a file that is parsed with others; how much a log shrinks, at least
_NAME_SEARCH_BLOCKS = 4  # of `_SKIM_BYTES`, in which a table of connections must show a name
_EVENT_SEARCH_BLOCKS = 16  # and an eve.json a name event
_MAX_DAYS, _PER_SECOND = 700_000, {"ms": 10**3, "us": 10**6, "ns": 10**9}  # from 1970, to stay after the year 1
_FRAME_CELL_BYTES = 4  # a frame's cell, in bytes of a block of text

Piece = Callable[[Account], pl.DataFrame]  # gives a batch, perhaps empty, and counts the rows skipped or corrected


class Parsed(NamedTuple):
    rows: pl.DataFrame
    account: Account  # of the rows skipped or corrected


class Source:
    """A subclass cuts its input into pieces that can be read independently, which two threads then do."""

    name: str
    format: Format
    file: File | None = None
    beginning: tuple[int, int] | None = None  # as `ordering.beginning` gives it, once that is known

    def batches(self, account: Account, block_bytes: int) -> Iterator[pl.DataFrame]:
        """The rows, in the file's order. If too many were bad, that is an error at the end."""
        return self.checked(in_parallel(_parsed, self._pieces(account, block_bytes)), account)

    def checked(self, pieces: Iterable[Parsed], account: Account) -> Iterator[pl.DataFrame]:
        """As `batches`, from all the pieces."""
        faults, places, good = Counter[str](), dict[str, str](), 0
        in_order = self.format.repeated_hour()
        for batch, own in pieces:
            for what, number in own.counts.items():
                account.count(self.format.counted_as + what, number, own.places.get(what))
                faults[what] += number if what.startswith(SKIPPED) else 0
            places = own.places | places
            good += len(batch)
            if len(batch):
                yield in_order(batch)
            elif not good and faults.total() > _MAX_LEADING_BAD:
                self.check(good, faults, places)
        self.check(good, faults, places)

    def check(self, good: int, faults: Counter[str], places: dict[str, str]) -> None:
        """Refuse a file in which too many rows were skipped."""
        bad = faults.total()
        if bad > max(ALWAYS_ALLOWED_BAD if good else 0, MAX_BAD_SHARE * (good + bad)):
            what = faults.most_common(1)[0][0]
            raise VedetteError(
                f"{self.name}: {bad:,} of {good + bad:,} rows cannot be read, mostly because "
                f"{what.removeprefix(SKIPPED)} ({places[what].removeprefix(self.name + ', ')})"
            )

    def keep_ids(self) -> None:
        """Give batches the sensor's ids of connections, if there are any."""
        self.format.keep_ids()

    def with_options(self, options: Options) -> "Source":
        """The same input, recognised again."""
        raise NotImplementedError

    def has_values(self, names: tuple[str, ...]) -> bool:
        """Whether any of these columns has a value in the first rows."""
        if not self.file or self.file.size is None:
            return True
        with suppress(VedetteError):  # the reading will meet it
            pieces = islice(self._pieces(Account(), _SKIM_BYTES), _NAME_SEARCH_BLOCKS)
            return any(column.count() for piece in pieces for column in piece(Account()).select(names))
        return False

    @property
    def may_be_small(self) -> bool:
        if not self.file or self.file.size is None:
            return False
        return self.file.size * (_COMPRESSION if self.file.compressed else 1) <= _SMALL_BYTES

    def whole(self) -> Parsed | None:
        """All of it, if it is sound and makes one piece."""
        with suppress(VedetteError):  # the reading will meet it
            if len(pieces := list(islice(self._pieces(Account(), streams.BLOCK_BYTES // 2), 2))) == 1:
                return _parsed(pieces[0])
        return None

    def glance(self) -> pl.DataFrame | None:
        """The first few hundred rows, if there are any, with at least their times."""
        batches = (piece(Account()) for piece in self._pieces(Account(), _GLANCE_BYTES))
        return peek((batch for batch in batches if len(batch)), self.format.glance_rows)[0]

    @property
    def is_export(self) -> bool:
        """Whether a spreadsheet or a database, rather than a sensor, may have chosen the order of the rows."""
        return not self.format.own_order

    def _pieces(self, progress: Account, block_bytes: int) -> Iterator[Piece]:
        """The input in pieces of about `block_bytes`. The bytes read are counted in `progress`."""
        raise NotImplementedError


def _parsed(piece: Piece) -> Parsed:
    account = Account()
    return Parsed(piece(account), account)


class Text(Source):
    file: File

    def __init__(self, file: File, siblings: Siblings) -> None:
        self.file, self.name = file, file.name
        self._returns = b"\n" not in file.head  # lines end with a carriage return alone, as on old Macs
        self.parser = siblings.parser(lost_header(file) + self._newlines(file.head), file.name, streams.skim(file))
        self.format = self.parser.format
        if file.size is not None:
            self.format.written = datetime.fromtimestamp(file.path.stat().st_mtime, UTC)
        if self.format.ambiguous_date:
            self._settle_dates(self.format.ambiguous_date)

    @property
    def is_export(self) -> bool:
        return super().is_export and not self.parser.is_native

    def small_body(self) -> tuple[bytes, int] | None:
        """The whole file as `Parser.body` gives it, if it is small and nothing is amiss with its bytes."""
        with suppress(VedetteError):  # the reading will meet it
            with self.file.open(Account()) as stream:
                text = self._newlines(stream.read(_SMALL_BYTES + 1))
            if len(text) <= _SMALL_BYTES and text.endswith(b"\n"):
                return self.parser.body(text, 1)
        return None

    def keep_ids(self) -> None:
        self.parser.keep_ids()

    def shows_name_events(self) -> bool:
        """Whether an eve.json has name events near its start. They are written before their flows."""
        if self.file.size is None:
            return bool(NAME_EVENT.search(self.file.head))
        with suppress(VedetteError):  # the reading will meet it
            return any(map(NAME_EVENT.search, islice(self._chunks(Account(), _SKIM_BYTES), _EVENT_SEARCH_BLOCKS)))
        return False

    def name_logs(self) -> list["Text"]:
        """A mixed stream, read for each kind of name event that it has near its start."""
        if not self.format.BESIDE:
            return []
        parsers = NameParsers(self.parser)
        blocks = (block for block, _ in islice(self._blocks(Account(), _SKIM_BYTES), _EVENT_SEARCH_BLOCKS))
        with suppress(VedetteError):  # the reading will meet it
            for block in blocks if self.file.size is not None else [self.file.head]:
                parsers.look(block)
        return list(map(self.read_by, parsers.found.values()))

    def read_by(self, parser: Parser) -> "Text":
        """The same file, read for other rows."""
        other = copy(self)
        other.parser, other.format, other.beginning = parser, parser.format, None
        return other

    def with_options(self, options: Options) -> "Text":
        return Text(self.file if self.file.size is None else File(self.file.path, self.file.member), Siblings(options))

    def _settle_dates(self, example: str) -> None:
        """Look through the file, unless it is a pipe, for a day above 12."""
        blocks = self._blocks(Account(), _SKIM_BYTES) if self.file.size is not None else [(self.file.head, 1)]
        orders = (day_first(block.decode(errors="replace")) for block, _ in blocks)
        self.format.day_first = next((order for order in orders if order is not None), None)
        if self.format.day_first is None:
            raise VedetteError(
                f"{self.name}: '{printable(example[:SHOWN_CHARS])}' can be read in more than one way, and no other "
                "date settles which; save the times as 2024-04-19 13:30:00"
            )

    def _pieces(self, progress: Account, block_bytes: int) -> Iterator[Piece]:
        layout, recent = self.parser.layout, b""
        if count := self.format.LINES_AHEAD:
            for block, line, after in streams.with_following(self._blocks(progress, block_bytes), count):
                yield partial(self.parser.parse, block, line, after=after)
            return
        for block, line in self._blocks(progress, block_bytes):
            cut = not block.endswith(b"\n") and isinstance(layout, Delimited) and layout.cut_short(block, recent)
            recent = (recent + block[-_RECENT_BYTES:])[-_RECENT_BYTES:]
            yield partial(self._half_written, line) if cut else partial(self.parser.parse, block, line)

    def _half_written(self, line: int, account: Account) -> pl.DataFrame:
        account.count(SKIPPED + "the last line is half written", place=f"{self.name}, line {line}")
        return self.parser.parse(b"", line, account)

    def _blocks(self, progress: Account, block_bytes: int) -> Iterator[tuple[bytes, int]]:
        pieces = self._chunks(progress, block_bytes)
        pieces = map(self.parser.with_line_ends, pieces)
        if self.parser.indent is not None:
            pieces = jsonlines.unfold(pieces, self.parser.indent)
        return streams.whole_lines(pieces, self.name)

    def _chunks(self, progress: Account, block_bytes: int) -> Iterator[bytes]:
        with self.file.open(progress) as stream:
            yield from map(self._newlines, streams.chunks(stream, block_bytes))

    def _newlines(self, text: bytes) -> bytes:
        return text.replace(b"\r", b"\n") if self._returns else text


class Frame(Source):
    """Rows that Polars holds already."""

    def __init__(self, frame: pl.LazyFrame, name: str, options: Options) -> None:
        self.name = name
        schema = self._collect(frame.head(0)).schema
        names = column_names(schema.names())
        flat = [_sound(at, dtype).alias(names[at]) for at, dtype in enumerate(schema.values()) if _is_flat(dtype)]
        self.frame = frame.select(flat)
        sample = self._collect(self.frame.head(SAMPLE_ROWS).cast(pl.String).fill_null("")).to_dict(as_series=False)
        self.format = format_of(sample, name, options)

    def with_options(self, options: Options) -> Source:
        other = copy(self)
        Frame.__init__(other, self.frame, self.name, options)
        return other

    def _pieces(self, progress: Account, block_bytes: int) -> Iterator[Piece]:
        needed = self.frame.select(list({theirs: None for theirs, _ in self.format.fields.values()}))
        total = self._collect(self.frame.select(pl.len())).item()
        step = max(1, block_bytes // (_FRAME_CELL_BYTES * len(self.format.fields)))
        size = (self.file and self.file.size) or 0
        for start in range(0, total, step):
            progress.bytes_read += size * min(start + step, total) // total - size * start // total
            yield partial(self._read, needed.slice(start, step).with_row_index(LINE, start + 1))

    def _read(self, rows: pl.LazyFrame, account: Account) -> pl.DataFrame:
        return self.format.read(self._collect(rows), Tally(account, self.name, "row"))

    def _collect(self, rows: pl.LazyFrame) -> pl.DataFrame:
        try:
            return rows.collect()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise VedetteError(f"{self.name} is damaged: {printable(str(error).splitlines()[0])}") from error


class Parquet(Frame):
    MAGIC = b"PAR1"

    def __init__(self, file: File, options: Options) -> None:
        if not file.plain:
            raise Unrecognised(f"{file.name}: Parquet must be given as a file, and not be compressed again")
        self.file = file
        super().__init__(pl.scan_parquet(file.path.resolve(), glob=False), file.name, options)

    def has_values(self, names: tuple[str, ...]) -> bool:
        columns = pl.col(self.format.fields[name][0] for name in names)
        return any(self._collect(self.frame.select((columns.cast(pl.String) != "").any())).row(0))


def _sound(at: int, dtype: Any) -> pl.Expr:
    """A column, without dates so far off that Polars would panic on them."""
    if dtype not in (pl.Date, pl.Datetime):
        return pl.nth(at)
    limit = _MAX_DAYS if dtype == pl.Date else min(_MAX_DAYS * 86400 * _PER_SECOND[dtype.time_unit], 9 * 10**18)
    return pl.when(pl.nth(at).to_physical().is_between(-limit, limit)).then(pl.nth(at))


def _is_flat(dtype: Any) -> bool:
    return not dtype.is_nested() and dtype not in (pl.Binary, pl.Object, pl.Duration)
