"""A stream's own time. It follows the latest start seen and never goes back, whatever the timestamps do.

A row up to a minute ahead moves the clock at once, and one up to an hour ahead when a second row is ahead too. A longer
jump would empty the windows, so it is doubted until more rows agree than a fault is likely to make. A row that is on
time meanwhile shows that they were wild. When all rows have become late, the sensor's clock was set back: from then on
an offset is added to their times, and the stream's clock carries on from where it was.
"""

import math
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import DAY, HOUR, MINUTE, SECOND, STEP_LAG, STEP_ROWS, end_times, start_times
from vedette.kernels.index import read_only
from vedette.kernels.jit import helper, kernel
from vedette.kernels.records import to_frame, to_records
from vedette.text import span

NEVER = -(1 << 61)
TRUSTED_STEP, DOUBTED_STEP = MINUTE, HOUR
MAX_WITNESSES = 64  # rows that must agree on a doubted step; where recent rows are fewer, that many
SLOW_WITNESSES = 8  # are enough if they are spread over more than a minute
SMALL_STEP_ROWS, SMALL_STEP_SPAN = 256, 30 * SECOND  # for a lag below STEP_LAG, which timeouts cause too
MAX_LATE = 6 * HOUR  # a row that ended earlier than this is wild, and behaviours take it to have just ended
_RECENT = 3 * HOUR  # the time constant with which rows stop being recent
_BUSY = 1000  # recent rows, after which an hour's silence is worth a word
_RETURN = 5 * MINUTE  # how near to the former time a row must be, to undo a step
_MIN_STRETCH_SHARE = 0.01  # of the largest stretch's rows; a smaller one is only stray timestamps

# What `Clock.add` gives each row: the reading, what to add to `ts` to compare the two, and whether `ts` is in doubt.
COLUMNS = ("clock", "clock_offset", "doubted")

_STATE = np.dtype(
    [
        ("now", np.int64), ("offset", np.int64), ("recent", np.float64),
        ("unconfirmed", np.int64),  # the latest row that was ahead
        ("witnesses", np.int64), ("first_witness", np.int64),  # the rows that were ahead by a doubted step
        ("era", np.int64), ("eras", np.int64), ("era_start", np.int64),  # each doubted step begins a new one
        ("late_rows", np.int64), ("late_start", np.int64), ("late_end", np.int64), ("late_since", np.int64),
        ("stepped_at", np.int64), ("former_offset", np.int64),  # of the latest step back
    ]
)  # fmt: skip
_EVENT = np.dtype([("row", np.int64), ("kind", np.int64), ("amount", np.int64)])
_WILD, _GAP, _SET_BACK, _RETURNED = range(1, 5)  # events; a wild one's amount is rows, the others' is time


class Readings(NamedTuple):
    """The COLUMNS, and what only the windows need, each with a value per row."""

    clock: np.ndarray
    clock_offset: np.ndarray
    doubted: np.ndarray
    era: np.ndarray  # windows count rows of different eras apart
    lead: np.ndarray  # of the row's start over the time that its era has reached


class Clock:
    def __init__(self, account: Account, now: int = NEVER, offset: int = 0) -> None:
        self.account, self._state = account, np.zeros(1, _STATE)
        self._state["now"], self._state["offset"], self._state["recent"] = now, offset, MAX_WITNESSES * (now != NEVER)
        self._state["unconfirmed"] = self._state["stepped_at"] = NEVER
        self.expects_late = False  # whether late rows are known to come from a slower source, and so are no step

    @property
    def time(self) -> int:
        """The reading, as the source's timestamps now count."""
        return int(self._state["now"][0] - self._state["offset"][0])

    @property
    def recent_rows(self) -> float:
        """About how many came in the last three hours."""
        return float(self._state["recent"][0])

    def add(self, rows: pl.DataFrame) -> Readings:
        """Interim rows leave the clock alone."""
        interim = rows["partial"].to_numpy() if "partial" in rows else np.zeros(len(rows), np.bool_)
        starts, ends = read_only(start_times(rows), np.int64), read_only(end_times(rows), np.int64)
        ignored = interim | (ends < self.time - TRUSTED_STEP) if self.expects_late else interim
        kinds = np.int64, np.int64, np.bool_, np.uint32, np.int64
        readings, events = Readings(*(np.empty(len(rows), kind) for kind in kinds)), np.empty(len(rows), _EVENT)
        count = _advance(self._state, starts, ends, read_only(ignored, np.bool_), events, *readings)
        for row, kind, amount in events[:count].tolist():
            self._tell(kind, amount, int(starts[row]))
        return readings

    def state(self) -> pl.DataFrame:
        return to_frame(self._state)

    def restore(self, state: pl.DataFrame) -> None:
        self._state = to_records(state, _STATE)

    def _tell(self, event: int, amount: int, time: int) -> None:
        when = f"{datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time):%Y-%m-%d %H:%M:%S} UTC"
        length = span(amount / SECOND)
        if event == _WILD:
            self.account.count("rows dated far ahead, which did not move the clock", amount, f"before {when}")
        elif event == _GAP:
            what = "gaps in busy traffic: the sensor was off, or its clock stepped forward"
            self.account.count(what, place=f"{length}, until {when}")
        elif event == _SET_BACK:
            self.account.count("steps of the clock back in time", place=f"by {length}, to {when}")
        else:
            self.account.count("steps of the clock forward again", place=f"by {length}, to {when}")


def on_stream_time(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with `ts` as their `clock` counts, so that times from before and after a step can be compared."""
    if "clock_offset" not in rows:
        rows = rows.with_columns(clock_offset=pl.lit(0, pl.Int64), doubted=False)
    start, clock = start_times(rows), rows["clock"].to_numpy()
    offset = rows["clock_offset"].to_numpy()
    if not offset.any() and clock.min(initial=0) != NEVER and (clock - start).max(initial=0) <= MAX_LATE:
        return rows
    start = start + offset
    clock = np.where(clock == NEVER, start, clock)
    late = clock - end_times(rows) - offset
    return rows.with_columns(ts=pl.Series(start + late * (late > MAX_LATE)).cast(rows["ts"].dtype), clock=clock)


def stretches(times: pl.Series) -> pl.DataFrame:
    """The `first` and `last` second of each stretch of traffic. A day's silence ends one, and stray times make none."""
    time = pl.col("time")
    ordered = times.to_physical().sort().to_frame("time")
    found = ordered.group_by((time.diff().fill_null(0) > DAY).cum_sum().alias("stretch"), maintain_order=True).agg(
        first=time.first() / SECOND, last=time.last() / SECOND, rows=pl.len()
    )
    return found.filter(pl.col("rows") >= _MIN_STRETCH_SHARE * pl.max("rows")).select("first", "last")


@kernel(_nrt=False)
def _advance(
    state: np.ndarray, starts: np.ndarray, ends: np.ndarray, interim: np.ndarray, events: np.ndarray,
    now: np.ndarray, offset: np.ndarray, doubted: np.ndarray, era: np.ndarray, lead: np.ndarray,
) -> int:  # fmt: skip
    """Returns the number of `events`."""
    clock, count = state[0], 0
    for row in range(len(starts)):
        event = events[count]
        event.row, event.kind = row, 0
        if not interim[row]:
            if starts[row] + clock.offset > clock.now + TRUSTED_STEP:
                _take_early(clock, starts[row], event)
            if starts[row] + clock.offset <= clock.now + TRUSTED_STEP:
                _take(clock, starts[row] + clock.offset, ends[row] + clock.offset, event)
        if event.kind:
            count += 1
        time = starts[row] + clock.offset
        now[row], offset[row], era[row], doubted[row] = clock.now, clock.offset, clock.era, False
        lead[row] = time - clock.now if clock.now != NEVER else 0
        if lead[row] > DOUBTED_STEP:
            doubted[row] = clock.recent >= 3
            if not interim[row]:
                era[row], lead[row] = clock.eras, time - clock.era_start
    return count


@helper
def _take_early(clock: np.record, start: int, event: np.record) -> None:
    """A row that is over a minute ahead. The clock may follow it, and perhaps only part of the way."""
    time, previous = start + clock.offset, clock.unconfirmed
    clock.late_rows = 0
    if previous != NEVER:
        agreed = min(time, previous)
        if _has_returned(clock, agreed):
            back = min(clock.offset - clock.former_offset, agreed - clock.now)
            if clock.offset - clock.former_offset > STEP_LAG:
                event.kind, event.amount = _RETURNED, back
            clock.offset, clock.stepped_at, clock.witnesses = clock.offset - back, NEVER, 0
            time = start + clock.offset
            _move(clock, agreed - back)
        elif clock.now == NEVER or agreed <= clock.now + DOUBTED_STEP:
            _move(clock, agreed)
        elif _is_confirmed(clock, time):
            if clock.recent >= _BUSY:
                event.kind, event.amount = _GAP, agreed - clock.now
            clock.era, witnesses, clock.witnesses = clock.eras, clock.witnesses, 0
            _move(clock, agreed)
            clock.recent += witnesses - 1
    clock.unconfirmed = time if time > clock.now + TRUSTED_STEP else NEVER
    if clock.now != NEVER and time > clock.now + DOUBTED_STEP:
        if not clock.witnesses:
            clock.first_witness = time
        if not clock.witnesses or abs(time - previous) > DOUBTED_STEP:
            clock.eras, clock.era_start = clock.eras + 1, time
        clock.witnesses += 1


@helper
def _is_confirmed(clock: np.record, time: int) -> bool:
    count = clock.witnesses + 1
    is_slow = count >= SLOW_WITNESSES and time - clock.first_witness > TRUSTED_STEP
    return is_slow or count >= min(math.floor(clock.recent), MAX_WITNESSES)


@helper
def _has_returned(clock: np.record, time: int) -> bool:
    """Whether rows are back where they were before a step: it was only a run of late rows, or has been put right."""
    if clock.now - clock.stepped_at > DAY:
        return False
    former = time - clock.offset + clock.former_offset
    return abs(former - clock.stepped_at) <= _RETURN or abs(former - clock.now) <= _RETURN


@helper
def _take(clock: np.record, time: int, end: int, event: np.record) -> None:
    """A row that is on time, or late."""
    clock.recent += 1
    if time >= clock.now:
        if clock.witnesses and not event.kind:
            event.kind, event.amount = _WILD, clock.witnesses
        clock.unconfirmed, clock.witnesses = NEVER, 0
        _move(clock, time)
    if end >= clock.now - TRUSTED_STEP:
        clock.late_rows = 0
        return
    if not clock.late_rows or abs(end - clock.late_end) > max(STEP_LAG, (clock.now - end) // 2):
        clock.late_rows, clock.late_start, clock.late_end = 0, time, end
    clock.late_rows += 1
    clock.late_start, clock.late_end = max(clock.late_start, time), max(clock.late_end, end)
    if clock.late_rows <= STEP_ROWS:
        clock.late_since = clock.late_end
    is_large = clock.late_rows >= STEP_ROWS and clock.now - clock.late_end > STEP_LAG
    if is_large or (clock.late_rows >= SMALL_STEP_ROWS and clock.late_end - clock.late_since > SMALL_STEP_SPAN):
        step = clock.now - clock.late_start
        if is_large:
            event.kind, event.amount = _SET_BACK, step
        clock.stepped_at, clock.former_offset, clock.offset = clock.now, clock.offset, clock.offset + step
        clock.unconfirmed, clock.witnesses, clock.late_rows = NEVER, 0, 0


@helper
def _move(clock: np.record, time: int) -> None:
    passed = (time - clock.now) / _RECENT
    clock.recent *= 1 - passed if passed < 0.001 else math.exp(-passed)
    clock.now = time
