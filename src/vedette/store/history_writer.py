"""Writing the history, so that a kill loses and repeats nothing.

Rows go to files that the store does not list yet. `commit` lists them in the transaction that also records how far the
input has been read, so after a kill they are either both there or both done again. Unlisted files are deleted.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import polars as pl

from vedette.account import Account
from vedette.connections import HOUR
from vedette.errors import VedetteError
from vedette.files import sync
from vedette.store import history_files as layout
from vedette.store.database import Database
from vedette.store.history_files import CONNECTIONS, LOOKUPS, MEMBERS, SCHEMAS, File
from vedette.store.history_limits import Limits
from vedette.text import size, span

MAX_BUFFERED = 500_000  # rows; also the most that merging puts into one file
MAX_PARTS = 16  # small files of an hour that is still being written; then they are merged
MAX_HOURS = 2000  # that one buffer is spread over; a file each would let scattered timestamps stall the sensor
_GROUP_ROWS = 16_384
_MERGE_RATIO = 2  # a file is rewritten only for at least 1/2 as many other rows, which bounds the rewriting
_FEW_ROWS = 4096  # a smaller file is always worth merging
_LAST_HOUR = 70_000_000  # in the year 9955

_log = logging.getLogger("vedette")


class HistoryWriter:
    """The caller has claimed the store. `limits` change fields of the folder's `Limits`."""

    def __init__(self, store: Database, account: Account, limits: Mapping[str, float] | None = None) -> None:
        self.store, self.account, self.folder = store, account, layout.folder_of(store)
        self.limits = Limits.of(store, limits or {})
        self._files = {file.name: file for file in layout.listed(store)}
        if (version := max((file.version for file in self._files.values()), default=0)) > layout.VERSION:
            raise VedetteError(f"{self.folder}: the history is of version {version}; upgrade Vedette")
        self._next_row: int = store.get_value("history rows") or 0
        self._next_file: int = store.get_value("history files") or 0
        self._buffers: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._buffered = 0
        self._unlisted: dict[str, bytes] = {}  # each one's Bloom filter
        self._written: set[tuple[str, int]] = set()  # kinds and hours, since `tidy`
        for kind in SCHEMAS:
            for path in (self.folder / kind).glob("*.parquet"):
                if f"{kind}/{path.name}" not in self._files:
                    path.unlink()
        layout.drop_summaries(store, _days(self._files.values()))

    @property
    def is_on(self) -> bool:
        return bool(self.limits.size and self.limits.age)

    def add(self, connections: pl.DataFrame, lookups: pl.DataFrame | None, members: pl.DataFrame) -> None:
        """`members` are the rows, perhaps of earlier batches, that have joined an incident."""
        for kind, rows in ((LOOKUPS, lookups), (CONNECTIONS, connections), (MEMBERS, members)):
            if self.is_on and rows is not None and len(rows):
                numbers = pl.int_range(self._next_row, self._next_row + len(rows), eager=True).alias("row")
                self._buffers[kind].append(pl.DataFrame([*(rows[n] for n in SCHEMAS[kind] if n in rows), numbers]))
                self._next_row, self._buffered = self._next_row + len(rows), self._buffered + len(rows)
        if self._buffered >= MAX_BUFFERED:
            self.flush()
            self._expire()

    def flush(self) -> None:
        """Write out what is buffered. Called before `commit`'s transaction, it keeps that short."""
        while self._buffers:
            kind, frames = self._buffers.popitem()
            rows = pl.concat(frames, how="diagonal_relaxed", rechunk=False)
            hours = rows.with_columns(hour=(pl.col("ts").to_physical() // HOUR).clip(0, _LAST_HOUR))
            counts = hours["hour"].value_counts().sort("count", "hour", descending=True)
            if len(counts) > MAX_HOURS:
                hours = hours.filter(pl.col("hour").is_in(counts["hour"].head(MAX_HOURS).implode()))
                what = f"rows left out of the history: their times are scattered over more than {MAX_HOURS:,} hours"
                self.account.count(what, len(rows) - len(hours))
            hours, start = _by_source(hours, pl.col("hour")), 0
            for hour, count in counts.head(MAX_HOURS).sort("hour").iter_rows():
                self._write(kind, hour, hours.slice(start, count).drop("hour"))
                self._written.add((kind, hour))
                start += count
        self._buffered = 0

    def commit(self) -> None:
        """Make all that was added part of the history. Call it in the transaction that stores the input's position."""
        self.flush()
        if not self._unlisted:
            return
        for folder in {self.folder, *((self.folder / name).parent for name in self._unlisted)}:
            sync(folder)
        with self.store.writing() as sql:
            for name, keys in self._unlisted.items():
                sql.execute("INSERT INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?)", self._files[name])
                sql.execute("INSERT INTO history_keys VALUES (?, ?)", (name, keys))
            self.store.set_value("history rows", self._next_row)
            self.store.set_value("history files", self._next_file)
        self._unlisted.clear()

    def tidy(self) -> None:
        """Apply the limits and merge small files. Call it just after `commit`'s transaction has ended."""
        assert not (self._unlisted or self._buffers)
        self._expire()
        counts = Counter((file.kind, file.hour) for file in self._files.values())
        hours = defaultdict(list)
        for file in self._files.values():
            if counts[file.kind, file.hour] >= (MAX_PARTS if (file.kind, file.hour) in self._written else 2):
                hours[file.kind, file.hour].append(file)
        for files in hours.values():
            if len(chosen := _worth_merging(files)) > 1:
                self._merge(chosen)
        self._written.clear()

    def _write(self, kind: str, hour: int, rows: pl.DataFrame) -> None:
        name, self._next_file = layout.file_name(kind, hour, self._next_file), self._next_file + 1
        path = self.folder / name
        try:
            for folder in (self.store.folder, self.folder, path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as stream:
                metadata = {"vedette.history": str(layout.VERSION)}
                rows.write_parquet(
                    stream, compression="lz4", statistics=False, row_group_size=_GROUP_ROWS, metadata=metadata
                )
                stream.flush()
                os.fsync(stream.fileno())
        except (OSError, pl.exceptions.ComputeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise VedetteError(
                f"{path}: cannot be written: {cause}; free some space, or lower --history-size"
            ) from error
        first_row = rows.select(pl.min("row")).item()
        self._files[name] = File(name, kind, hour, len(rows), path.stat().st_size, first_row, " ".join(rows.columns))
        self._unlisted[name] = layout.bloom_filter(rows, kind)

    def _merge(self, files: list[File]) -> None:
        frames = []
        for file in files:
            try:
                frames.append(layout.conformed(pl.read_parquet(self.folder / file.name, glob=False), file.kind))
            except layout.UNREADABLE:
                _log.warning("%s is missing or damaged, and is dropped from the history.", self.folder / file.name)
        if frames:
            rows = pl.concat(frames, how="diagonal_relaxed")
            self._write(files[0].kind, files[0].hour, _by_source(rows, pl.lit(0)))
        self._remove(files, with_commit=True)

    def _expire(self) -> None:
        causes = (f"it keeps {span(self.limits.age)}", f"it keeps {size(self.limits.size)}")
        expired = self.limits.expired(list(self._files.values()), layout.summary_bytes(self.store))
        for cause, files in zip(causes, expired, strict=True):
            rows = sum(file.rows for file in files if file.kind != MEMBERS)
            self.account.count(f"old rows dropped from the history: {cause}", rows)
            if files:
                self._remove(files)
                layout.drop_summaries(self.store, _days(self._files.values()) - _days(files))

    def _remove(self, files: list[File], *, with_commit: bool = False) -> None:
        with self.store.writing() as sql:
            sql.executemany("DELETE FROM history WHERE name = ?", [[file.name] for file in files])
            if with_commit:
                self.commit()
        for file in files:
            del self._files[file.name]
            self._unlisted.pop(file.name, None)
            (self.folder / file.name).unlink(missing_ok=True)


def _days(files: Iterable[File]) -> set[int]:
    return {file.hour // 24 for file in files}


def _by_source(rows: pl.DataFrame, hour: pl.Expr) -> pl.DataFrame:
    """By hour, with each source's rows together. One number sorts faster than text does."""
    source = pl.col("src_ip").hash() % (1 << 16)
    return rows[rows.select((hour.cast(pl.UInt64) * (1 << 16) + source).arg_sort()).to_series()]


def _worth_merging(files: list[File]) -> list[File]:
    """An hour's small files, in the order of writing."""
    files, chosen = sorted(files, key=lambda file: file.rows), 0
    total = 0
    for place, file in enumerate(files, 1):
        if total + file.rows > MAX_BUFFERED:
            break
        if file.rows <= max(_MERGE_RATIO * total, _FEW_ROWS):
            chosen = place
        total += file.rows
    return sorted(files[:chosen], key=lambda file: file.first_row)
