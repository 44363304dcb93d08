"""The order of rows: each file's own, files by their first rows, and overlapping files merged.

A sensor writes a connection when it ends, so a log is only roughly in order of start time. That order is kept. Rows are
merged on each file's clock: the latest start so far that later rows confirm, so that a few wild times cannot move it.
"""

import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import MINUTE, SECOND, STEP_LAG, STEP_ROWS, confirmed_clock, end_times, start_times
from vedette.errors import VedetteError

JUDGED_ROWS = 20_000  # a file's order is judged from so many at a time
RUN_ROWS = 500_000  # sorted in memory at a time
MAX_OVERLAPPING = 200  # files
DAWN = np.iinfo(np.int64).min  # a file's clock before any row

WITNESS_ROWS = 68  # the rows after one that confirm its time
_LATE = 15 * MINUTE  # sensors write most connections sooner than this after their end
_SEAM = 5 * MINUTE  # how far a rotated log may reach into the next
_JITTER = 5 * SECOND  # how far a sensor may scatter rows that it writes together
_RANKED_ROWS, _MIN_RANKED = 1000, 50
_FIRST_ROWS = 100  # that date a file's start
_CHANCE_SIGMAS, _MAX_CHANCE = 4, 0.3  # a rank correlation below both may be chance
_REVERSED_RATIO, _REVERSED_SLACK = 9, 4  # steps back per step forward, and a few more, that mean newest first
_MAX_LATE_SHARE = 0.4  # of rows, in a file that is in a sensor's order
_LATE_PART = 4  # rows may be out of place by up to a quarter of a short file's span
_ROW_GROUP = 4096  # rows read at a time from a sorted run
_HELD_ROWS = 200_000
_BATCH_ROWS, _MIN_BATCH_ROWS = 50_000, 20_000
_MAX_CHUNKS = 4  # in a batch; more slow every operation on it

Batches = Iterator[pl.DataFrame]


class Part(NamedTuple):
    """A file among others. Its first rows start from `earliest` on; `start` is its clock after them."""

    earliest: int
    start: int
    batches: Callable[[int], Batches]  # given how many other files are open


def confirmed_by_later(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The starts, with the next sound one in place of any that is well past where the log is WITNESS_ROWS further on.

    Logs are in order of their starts or of their ends, and in both a row's start comes before later rows' ends.
    """
    ends = np.append(ends, np.full(WITNESS_ROWS, ends[-4:].max(initial=DAWN)))
    later = np.maximum.reduce([ends[at : at + len(starts)] for at in range(WITNESS_ROWS - 3, WITNESS_ROWS + 1)])
    if not (wild := starts > later + STEP_LAG).any():
        return starts
    following = np.minimum.accumulate(np.where(wild, len(starts), np.arange(len(starts)))[::-1])[::-1]
    return np.where(wild, np.minimum(later, np.append(starts, starts.min())[following]), starts)


def steady_clock(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """At each row, the latest start so far that both the next row and much later ones confirm."""
    return confirmed_clock(confirmed_by_later(starts, ends))


def step_back(clock: np.ndarray, ends: np.ndarray) -> int | None:
    """The first of STEP_ROWS rows in a row that are all so late that the sensor's clock must have been set back."""
    on_time = np.append(-1, np.append(np.flatnonzero(ends + STEP_LAG >= clock), len(ends)))
    found = np.flatnonzero(np.diff(on_time) > STEP_ROWS)
    return int(on_time[found[0]]) + 1 if len(found) else None


def peek(batches: Batches, rows: int) -> tuple[pl.DataFrame | None, Batches]:
    """The first `rows` rows, and all the batches still to be read."""
    first: list[pl.DataFrame] = []
    while sum(map(len, first)) < rows and (batch := next(batches, None)) is not None:
        first.append(batch)
    return pl.concat(first).head(rows) if first else None, chain(first, batches)


def beginning(rows: pl.DataFrame, export: bool) -> tuple[int, int]:
    """`earliest` and `start`, from a file's first few hundred rows."""
    starts, ends = start_times(rows), end_times(rows)
    if _is_unordered(starts, ends, clock := steady_clock(starts, ends), export):
        return int(starts.min()), int(starts.min())
    return int(starts[:_FIRST_ROWS].min()), int(clock[min(_FIRST_ROWS, len(starts) // 10)])


def in_order(batches: Batches, name: str, account: Account, export: bool) -> Batches:
    """The batches as they are, but sorted from where they are in no time order. An `export` needs less evidence."""
    first, batches = peek(batches, JUDGED_ROWS)
    if first is None:
        return
    starts, ends = start_times(first), end_times(first)
    unordered = _is_unordered(starts, ends, steady_clock(starts, ends), export)
    rest = batches if unordered else (yield from _until_shuffled(batches))
    if rest:
        account.count("files sorted: their rows were not in time order", place=name)
        yield from by_time(rest, name)


def _until_shuffled(batches: Batches) -> Generator[pl.DataFrame, None, Batches | None]:
    """Yield rows up to the run before the first shuffled one, as the shuffling may begin there. Return the rest."""
    held: list[pl.DataFrame] = []
    at = JUDGED_ROWS  # where, in the rows held, the next run begins
    for batch in chain(batches, [None]):
        held += [] if batch is None else [batch]
        while sum(map(len, held)) - at >= (_RANKED_ROWS if batch is None else JUDGED_ROWS):
            rows = pl.concat(held)
            if is_shuffled(rows[at : at + JUDGED_ROWS]):
                if at > JUDGED_ROWS:
                    yield rows[: at - JUDGED_ROWS]
                return chain([rows[at - JUDGED_ROWS :]], batches)
            at += JUDGED_ROWS
            while held and len(held[0]) <= at - JUDGED_ROWS:
                at -= len(held[0])
                yield held.pop(0)
    yield from held
    return None


def is_shuffled(rows: pl.DataFrame) -> bool:
    """Whether time does not advance in either half of the rows. One step back, as between joined logs, is not that."""
    return _is_shuffled(start_times(rows), end_times(rows))


def _is_shuffled(starts: np.ndarray, ends: np.ndarray) -> bool:
    half = len(starts) // 2
    return _has_no_trend(starts[:half], ends[:half]) and _has_no_trend(starts[half:], ends[half:])


def joined(parts: list[Part]) -> Batches:
    """One stream from several files. One that ends about where the next starts is simply followed by it."""
    parts = sorted(parts, key=lambda part: part.start)
    if len(parts) <= 1:
        yield from parts[0].batches(0) if parts else ()
        return
    needed_from = [*accumulate((part.earliest for part in reversed(parts)), min)][::-1]
    merge, since = _Merge(), parts[0].start
    for part, earliest in zip(parts, needed_from, strict=True):
        # Whether the open files overlap this one shows only once they have gone well past its start. Until then, hold
        # back the rows that its own might precede.
        past = part.start + min(_SEAM, (part.start - since) // _LATE_PART)
        held = None
        while taken := merge.take():
            held = _stacked([held, taken]) if held else taken
            later = np.flatnonzero(held.clock > past)
            reached = int(later[0]) if len(later) else len(held)
            free, held = held.cut(max(reached - _HELD_ROWS, int(np.count_nonzero(held.clock < earliest))))
            if free:
                yield free.rows
            if len(later):
                merge.put_back(held)
                break
        else:
            if held:
                yield held.rows
        since = part.start
        merge.add(_clocked(part.batches(len(merge.files))))
        if len(merge.files) > MAX_OVERLAPPING:
            raise VedetteError(f"more than the limit of {MAX_OVERLAPPING} files overlap in time; read fewer at once")
    yield from merge.rest()


def _has_no_trend(starts: np.ndarray, ends: np.ndarray) -> bool:
    """Whether rows lie far apart, yet neither starts nor ends rise more than by chance."""
    step = max(1, len(starts) // _RANKED_ROWS)
    starts, ends = starts[::step], ends[::step]
    chance = min(_MAX_CHANCE, _CHANCE_SIGMAS / max(len(starts), 1) ** 0.5)
    if len(starts) < _MIN_RANKED or _rank_correlation(starts) >= chance:
        return False
    return _rank_correlation(ends) < chance and bool(np.median(np.abs(ends - np.median(ends))) > _JITTER)


def _rank_correlation(times: np.ndarray) -> float:
    """Spearman's correlation of the times with their places: 1 if they rise, and about 0 if they are shuffled."""
    moves = np.argsort(times, kind="stable") - np.arange(len(times))
    return 1 - 6 * float(np.square(moves).sum()) / (len(times) ** 3 - len(times))


def _is_unordered(starts: np.ndarray, ends: np.ndarray, clock: np.ndarray, export: bool) -> bool:
    steps = np.diff(starts)
    if np.count_nonzero(steps < 0) > _REVERSED_SLACK + _REVERSED_RATIO * np.count_nonzero(steps > 0):
        return True
    if not export and (step := step_back(clock, ends)):  # a sensor's log may hold one
        sides = (slice(step), slice(step, None))
        is_late = any(_is_late(steady_clock(starts[side], ends[side]), ends[side], export) for side in sides)
    else:
        is_late = _is_late(clock, ends, export)
    return is_late or _is_shuffled(starts, ends)


def _is_late(clock: np.ndarray, ends: np.ndarray, export: bool) -> bool:
    late = min(_LATE, (clock[-1] - clock[0]) / _LATE_PART if clock[-1] > clock[0] else _LATE) if export else _LATE
    return bool(np.count_nonzero(clock - ends > late) / len(ends) > _MAX_LATE_SHARE)


@dataclass
class _Clocked:
    rows: pl.DataFrame
    clock: np.ndarray  # at each row

    def __len__(self) -> int:
        return len(self.clock)

    def cut(self, count: int) -> tuple["_Clocked", "_Clocked"]:
        first, rest = self.rows.slice(0, count), self.rows.slice(count)
        return _Clocked(first, self.clock[:count]), _Clocked(rest, self.clock[count:])


def _stacked(parts: list[_Clocked]) -> _Clocked:
    rows = reduce(pl.DataFrame.vstack, (part.rows for part in parts))  # `concat` takes ten times as long to start
    return _Clocked(rows, np.concatenate([part.clock for part in parts]))


def _clocked(batches: Batches) -> Iterator[_Clocked]:
    """The batches with their clock. The last rows of each wait for the next batch, which confirms them or not."""
    last, now = None, DAWN
    for batch in batches:
        rows = pl.concat([last.rows, batch]) if last else batch
        clock = np.maximum(steady_clock(start_times(rows), end_times(rows)), now)
        confirmed, last = _Clocked(rows, clock).cut(max(len(rows) - WITNESS_ROWS - 1, 0))
        if confirmed:
            now = confirmed.clock[-1]
            yield confirmed
    if last:
        yield last


class _Merge:
    """Merges streams that each rise by their clock. Of rows with the same clock, the earlier stream's go first."""

    def __init__(self) -> None:
        self.files: list[tuple[_Clocked, Iterator[_Clocked]]] = []  # rows read but not yet taken, and the rest

    def add(self, batches: Iterator[_Clocked]) -> None:
        if rows := next(batches, None):
            self.files.append((rows, batches))

    def put_back(self, rows: _Clocked) -> None:
        self.files.insert(0, (rows, iter(())))

    def take(self) -> _Clocked | None:
        """The next rows: all that no unread row can precede."""
        files, self.files = self.files, []
        for rows, batches in files:
            self.files.append((rows, batches)) if rows else self.add(batches)
        if not self.files:
            return None
        limit, first = min((rows.clock[-1], at) for at, (rows, _) in enumerate(self.files))
        taken = []
        for at, (rows, batches) in enumerate(self.files):
            if count := int(rows.clock.searchsorted(limit, "right" if at <= first else "left")):
                due, left = rows.cut(count)
                taken.append(due)
                self.files[at] = (left, batches)
        if len(taken) == 1:
            return taken[0]
        merged = _stacked(taken)
        order = np.argsort(merged.clock, kind="stable")
        return _Clocked(merged.rows[order], merged.clock[order])

    def rest(self) -> Batches:
        return _rebatched((taken.rows for taken in iter(self.take, None)), _BATCH_ROWS)


def gathered(batches: Batches) -> Batches:
    """Small batches joined, since every later stage has a fixed cost per batch."""
    return _rebatched(batches, _MIN_BATCH_ROWS)


def _rebatched(batches: Iterable[pl.DataFrame], rows: int) -> Batches:
    """Batches of at least `rows` rows, but for the last. Those before an error come before it."""
    waiting, count, failure = [], 0, None
    try:
        for batch in batches:
            waiting.append(batch)
            if (count := count + len(batch)) >= rows:
                batch, waiting, count = pl.concat(waiting, rechunk=len(waiting) > _MAX_CHUNKS), [], 0
                yield batch
    except VedetteError as error:
        failure = error
    if waiting:
        yield pl.concat(waiting, rechunk=len(waiting) > _MAX_CHUNKS)
    if failure:
        raise failure


def by_time(batches: Batches, name: str) -> Batches:
    """Sort by start time, through temporary files: runs sorted in memory, then merged."""
    first, batches = peek(batches, RUN_ROWS)
    if first is None or len(first) < RUN_ROWS:
        yield from [] if first is None else first.sort("ts", maintain_order=True).iter_slices(_BATCH_ROWS)
        return
    try:
        with tempfile.TemporaryDirectory(prefix="vedette-") as folder:
            runs: list[tuple[Path, int]] = []
            for rows in _rebatched(batches, RUN_ROWS):
                runs.append((Path(folder, f"{len(runs)}.parquet"), len(rows)))
                rows = rows.sort("ts", maintain_order=True)
                rows.write_parquet(runs[-1][0], compression="lz4", statistics=False, row_group_size=_ROW_GROUP)
            step = _ROW_GROUP * max(1, RUN_ROWS // _ROW_GROUP // len(runs) // 2)
            merge = _Merge()
            for path, length in runs:
                merge.add(_slices(pl.scan_parquet(path, glob=False), length, step))
            yield from merge.rest()
    except (OSError, pl.exceptions.ComputeError) as error:
        raise VedetteError(f"{name}: cannot be sorted in {tempfile.gettempdir()} (set TMPDIR): {error}") from error


def _slices(rows: pl.LazyFrame, length: int, step: int) -> Iterator[_Clocked]:
    slices = (rows.slice(start, step).collect() for start in range(0, length, step))
    return (_Clocked(each, start_times(each)) for each in slices)
