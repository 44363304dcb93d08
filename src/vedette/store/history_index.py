"""A summary of each day of the history, kept up to date by whoever reads it, so that the sensor pays nothing.

A day's summary is a file sorted by subject, and the totals of later rows in memory. The file says how many rows
of each hour it covers. A day whose rows have only grown is added to; any other difference has it made again. So the
files can be lost, damaged or out of date, and no figure is ever wrong, only late.
"""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from vedette.errors import VedetteError
from vedette.store import history_files as layout
from vedette.store import history_summary as summary
from vedette.store.database import Database
from vedette.store.history_blocks import BlockFile
from vedette.store.history_files import MEMBERS, File
from vedette.store.history_summary import DIRECTORY, EMPTY

MAX_UNSAVED = 10_000  # summary rows of a day in memory, and a tenth of those in its file; then the file is written
_READ_TOGETHER = 2_000_000  # stored rows, of whole hours
_LISTED_TOGETHER = 10  # days whose directories are added up at once
_DAY = 86400

Counts = dict[str, int]  # stored rows, by "kind hour"

_log = logging.getLogger("vedette")


class _InterruptedError(Exception):
    """The program is ending, or the sensor has merged or deleted a file since it was listed."""


@dataclass(frozen=True)
class Day:
    counts: Counts = field(default_factory=dict)  # what it covers
    next_row: int = 0  # all that it covers lies before this
    shed: bool = False  # whether subjects were left out
    saved_rows: int = 0
    file: BlockFile | None = None
    unsaved: pl.DataFrame = field(default_factory=EMPTY.clone)

    @property
    def is_there(self) -> bool:
        return not self.file or self.file.path.exists()


@dataclass(frozen=True)
class Snapshot:
    """The summaries at one moment. It never changes, so pages read it while the next is being made."""

    days: dict[int, Day] = field(default_factory=dict)
    saved_directory: dict[tuple[str, ...], pl.DataFrame] = field(default_factory=dict)  # by facet and kind of subject
    unsaved: pl.DataFrame = field(default_factory=EMPTY.clone)
    directory_of: frozenset[Path] = frozenset()  # the files in `saved_directory`

    def directory(self, facet: str, kind: str, names: pl.Series | None = None) -> pl.DataFrame:
        """Of one kind of subject, or only of those `names`. Keys may come twice."""
        unsaved = self.unsaved.filter(pl.col("key").str.starts_with(kind), subject=DIRECTORY, facet=facet)
        saved = self.saved_directory.get((facet, kind), _hashed(EMPTY))
        if names is None:
            return pl.concat([saved.drop("hash"), unsaved], rechunk=False)
        saved = saved.filter(pl.col("hash").is_in((kind + names).hash().implode())).drop("hash")
        return pl.concat([saved, unsaved]).filter(pl.col("key").is_in((kind + names).implode()))

    def rows(self, subjects: Collection[str], *tests: pl.Expr) -> pl.DataFrame:
        """No row spans two days, and keys come once or twice for each."""
        return self.rows_by_day(dict.fromkeys(self.days, subjects), *tests)

    def rows_by_day(self, subjects: Mapping[int, Collection[str]], *tests: pl.Expr) -> pl.DataFrame:
        """As `rows`, with other subjects for each day."""
        alike, found = defaultdict(list), [EMPTY]
        for number, own in subjects.items():
            alike[frozenset(own)].append(number)
        for own, numbers in alike.items():
            if own:
                wanted = pl.col("subject").is_in(list(own))
                blocks = (block for number in numbers if (file := self.days[number].file) for block in file.read(own))
                found.append(pl.concat([EMPTY, *blocks], rechunk=True).filter(wanted, *tests))
                found.append(self.unsaved.filter(wanted, (pl.col("first") // _DAY).is_in(numbers), *tests))
        return pl.concat(found, rechunk=True)


class HistoryIndex:
    def __init__(self, store: Database) -> None:
        self.store, self.snapshot = store, Snapshot()
        self._lock = threading.Lock()
        self.revision = 0  # rises with each new snapshot
        self._spare: TemporaryDirectory[str] | None = None  # for a state folder that cannot be written to

    def behind(self, snapshot: Snapshot) -> Counts:
        """By "kind hour", how many stored rows the snapshot is off by. It is empty when all is up to date."""
        stored = layout.rows_by_hour(self.store)
        covered = {hour: rows for day in snapshot.days.values() for hour, rows in day.counts.items()}
        changed = {hour for hour, _ in stored.items() ^ covered.items()}
        return {hour: stored.get(hour, 0) - covered.get(hour, 0) for hour in changed}

    def refresh(self, stopped: Callable[[], bool] = bool) -> None:
        """Bring the snapshot up to date, the newest days first. A long catch-up shows its progress now and then."""
        with self._lock:
            stored: dict[int, list[File]] = defaultdict(list)
            for file in layout.listed(self.store, "kind != ?", MEMBERS):
                if file.version <= layout.VERSION:
                    stored[file.hour // 24].append(file)
            days = {number: self._known(number, files) for number, files in stored.items()}
            late = sorted((number for number in days if days[number].counts != _counts(stored[number])), reverse=True)
            read, show_at = 0, _READ_TOGETHER // 2
            for number in late:
                if stopped():
                    return
                if read + (backlog := _backlog(days[number], stored[number])) >= show_at:
                    self._publish(days)
                    show_at = 2 * (read + backlog)
                with suppress(_InterruptedError):  # the next refresh has the new list
                    days[number] = self._updated(number, days[number], stored[number], stopped)
                read += backlog
            self._publish(days)

    def discard_unreadable(self, snapshot: Snapshot) -> bool:
        """After a read of it has failed. The next refresh makes those days again. Says if there is a newer snapshot."""
        if snapshot is self.snapshot:
            days = {number: day for number, day in snapshot.days.items() if day.is_there}
            days = days if len(days) < len(snapshot.days) else _readable(days)
            if len(days) < len(snapshot.days):
                unsaved = pl.concat([EMPTY, *(day.unsaved for day in days.values())])
                self.snapshot = Snapshot(days, snapshot.saved_directory, unsaved, snapshot.directory_of)
                self.revision += 1
        return snapshot is not self.snapshot

    def _known(self, number: int, files: list[File]) -> Day:
        """What there is of a day to build on."""
        counts, day = _counts(files), self.snapshot.days.get(number)
        known = [day] if day and day.is_there else self._saved(number)
        usable = (day for day in known if all(counts.get(hour, 0) >= rows for hour, rows in day.counts.items()))
        return max(usable, key=lambda day: day.next_row, default=Day())

    def _saved(self, number: int) -> Iterator[Day]:
        pattern = layout.summary_path(self.store, number, "*")
        for path in pattern.parent.glob(pattern.name):
            with suppress(OSError):
                file = BlockFile.open(path)
                if file.about.pop("version") == summary.VERSION:
                    yield Day(**file.about, file=file)

    def _updated(self, number: int, day: Day, files: list[File], stopped: Callable[[], bool]) -> Day:
        counts, hours = _counts(files), defaultdict(list)
        for file in files:
            if counts[_hour_of(file)] != day.counts.get(_hour_of(file)):
                hours[file.kind, file.hour].append(file)
        parts, next_row, added, shed = [day.unsaved], day.next_row, 0, day.shed
        for together in layout.in_batches(sorted(hours.values()), _READ_TOGETHER, same=lambda file: file.kind):
            if stopped():
                raise _InterruptedError
            rows = self._read([file for hour in together for file in hour], day.next_row)
            is_new = pl.col("row") >= day.next_row
            now, before = layout.counted_once(rows), layout.counted_once(rows.filter(~is_new))
            replaced = before.filter(~pl.col("row").is_in(now["row"].implode()))  # interim rows
            if not summary.can_replace(replaced, now):
                return self._updated(number, Day(), files, stopped)
            parts += [summary.summarise(now.filter(is_new)), summary.negated(summary.summarise(replaced))]
            next_row = max(next_row, (rows.select(pl.max("row")).item() or 0) + 1)
            added += len(rows.filter(is_new))
            if sum(map(len, parts[1:])) > max(len(parts[0]), _READ_TOGETHER):
                kept, lost = summary.bounded(summary.combined(parts))
                parts, shed = [kept], shed or lost
        if day.counts and added != _backlog(day, files):  # rows have also gone
            return self._updated(number, Day(), files, stopped)
        day = replace(day, counts=counts, next_row=next_row, shed=shed, unsaved=summary.combined(parts))
        if len(day.unsaved) <= MAX_UNSAVED + day.saved_rows // 10:
            return day
        try:
            earlier = day.file.read() if day.file else []
        except layout.UNREADABLE:
            return self._updated(number, Day(), files, stopped)
        return self._save(number, day, summary.added_up(pl.concat([*earlier, day.unsaved])) if earlier else day.unsaved)

    def _read(self, files: list[File], first_row: int) -> pl.DataFrame:
        """The rows from `first_row` on, and the interim rows that those may replace."""
        frames = []
        for file in files:
            columns = [name for name in file.columns.split() if name in summary.COLUMNS]
            wanted = (pl.col("row") >= first_row) | (pl.col("partial") if "partial" in columns else False)
            path = layout.folder_of(self.store) / file.name
            try:
                rows = pl.scan_parquet(path, glob=False).select(columns)
                frames.append(layout.conformed((rows.filter(wanted) if first_row else rows).collect(), file.kind))
            except layout.UNREADABLE:
                if not layout.listed(self.store, "name = ?", file.name):
                    raise _InterruptedError from None
                layout.warn_of_damage(self.store, file)
        return pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame(schema={"row": pl.Int64})

    def _save(self, number: int, day: Day, rows: pl.DataFrame) -> Day:
        rows, shed = summary.bounded(rows)
        about = {"counts": day.counts, "next_row": day.next_row, "shed": shed or day.shed, "saved_rows": len(rows)}
        path = layout.summary_path(self.store, number, f"{day.next_row}-{sum(day.counts.values())}")
        file = self._write(path, rows, about | {"version": summary.VERSION})
        return Day(day.counts, day.next_row, shed or day.shed, len(rows), file)

    def _write(self, path: Path, rows: pl.DataFrame, about: dict[str, Any]) -> BlockFile:
        if not self._spare:
            try:
                path.parent.mkdir(mode=0o700, exist_ok=True)
                return BlockFile.write(path, rows, about)
            except (VedetteError, OSError) as error:
                _log.warning(
                    "The history's summaries cannot be saved, and will be made again next time: %s", str(error)
                )
                self._spare = TemporaryDirectory(prefix="vedette-")
        return BlockFile.write(Path(self._spare.name, path.name), rows, about)

    def __del__(self) -> None:
        if self._spare:
            self._spare.cleanup()

    def _publish(self, days: dict[int, Day]) -> None:
        try:
            self.snapshot = self._snapshot_of(days)
        except layout.UNREADABLE:
            self.snapshot = self._snapshot_of(_readable(days))
        self.revision += 1
        for folder in (layout.summary_folder(self.store), *([Path(self._spare.name)] if self._spare else [])):
            with suppress(OSError):
                for path in set(folder.glob("[!.]*")) - self.snapshot.directory_of:  # a draft's name starts with a dot
                    path.unlink(missing_ok=True)

    def _snapshot_of(self, days: dict[int, Day]) -> Snapshot:
        unsaved = pl.concat([EMPTY, *(day.unsaved for day in days.values())], rechunk=True)
        old, files = self.snapshot, {day.file.path: day.file for day in days.values() if day.file}
        paths = frozenset(files)
        directory, done = (dict(old.saved_directory), old.directory_of) if old.directory_of <= paths else ({}, None)
        for first in range(0, len(new := sorted(paths.difference(done or ()))), _LISTED_TOGETHER):
            blocks = (
                block for path in new[first : first + _LISTED_TOGETHER] for block in files[path].read([DIRECTORY])
            )
            rows = pl.concat([EMPTY, *blocks]).filter(subject=DIRECTORY)
            for part, own in rows.group_by("facet", kind=pl.col("key").str.head(1)):
                both = pl.concat(frame.select(EMPTY.columns) for frame in (directory.get(part, EMPTY), own))
                directory[part] = _hashed(summary.added_up(both))
        return Snapshot(dict(days), directory, unsaved, paths)


def _hashed(directory: pl.DataFrame) -> pl.DataFrame:
    """A million numbers are searched many times faster than a million names."""
    return directory.with_columns(hash=pl.col("key").hash())


def _readable(days: dict[int, Day]) -> dict[int, Day]:
    """Those whose file can be read through. The others' files are deleted."""
    sound = dict(days)
    for number, file in ((number, day.file) for number, day in days.items() if day.file):
        try:
            file.read()
        except layout.UNREADABLE:
            del sound[number]
            with suppress(OSError):
                file.path.unlink()
    return sound


def _hour_of(file: File) -> str:
    return f"{file.kind} {file.hour}"


def _counts(files: list[File]) -> Counts:
    counts = Counter[str]()
    for file in files:
        counts[_hour_of(file)] += file.rows
    return dict(counts)


def _backlog(day: Day, files: list[File]) -> int:
    return sum(file.rows for file in files) - sum(day.counts.values())
