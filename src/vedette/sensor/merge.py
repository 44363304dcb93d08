"""Which rows of several sources go next.

Rows that are there are merged by time, so a backlog is read as `detect` would read it. No row waits more than seconds
for a source that has none: NetFlow is minutes late, and a silent source may stay so. Rows of a source that is far from
the others' time are out of step. In the others' windows they would move the clock, or look like a burst.
"""

import time
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.connections import MINUTE, SECOND, STEP_LAG, end_times
from vedette.names.events import NEVER
from vedette.sensor.lane import Lane, stacked
from vedette.sources.naming import clock_of
from vedette.sources.ordering import WITNESS_ROWS

HOLD_SECONDS = 2.0  # that a row waits for its names, and for rows of its time that are being written elsewhere
ACTIVE_SECONDS = 3.0  # after its last row, during which a source is not left out of step
MAX_HOLD_SECONDS = 10.0
_FLOW_RECORD_DELAY = 5 * SECOND  # so that another source's report of the same connection comes first


class Merged(NamedTuple):
    rows: pl.DataFrame
    sources: np.ndarray  # the number of each row's lane
    out_of_step: np.ndarray  # for each row
    is_late: bool  # some rows that are in step come from a source that is behind another


def reference(lanes: list[Lane]) -> int:
    """The time that the furthest of these sources has reached, leaving out any whose times lie in the future."""
    return max((lane.clock for lane in lanes if lane.clock is not None and lane.clock < _future()), default=-NEVER)


def take(lanes: list[Lane], *, is_last: bool = False) -> Merged | None:
    """Take the rows whose turn has come. For the `is_last` time, none waits for what is yet to be written."""
    clocks = {lane: clock_of(lane.held) for lane in lanes if len(lane.held)}
    turns = {lane: clock + _FLOW_RECORD_DELAY * lane.feed.has_flow_records for lane, clock in clocks.items()}
    others = {lane: reference([other for other in lanes if other is not lane]) for lane in lanes}
    counts = _counts(turns, NEVER if is_last else _ripe(turns, others))
    if not counts:
        return None
    frames, sources, out, is_late = [], [], [], False
    for lane, count in counts.items():
        clock, edge, before = clocks[lane][:count], others[lane] - STEP_LAG, lane.clock
        frames.append(rows := lane.take(count))
        is_behind = (np.maximum(clock, end_times(rows)) < edge) & (before is None or before < edge)
        out.append(is_behind | (clock >= _future()) & (others[lane] > -NEVER))
        sources.append(np.full(count, lane.number))
        is_late |= bool((~out[-1] & (clock < others[lane] - MINUTE)).any())
    order = np.argsort(np.concatenate([turns[lane][:count] for lane, count in counts.items()]), kind="stable")
    rows = stacked(frames)[order] if len(frames) > 1 else frames[0]
    return Merged(rows, np.concatenate(sources)[order], np.concatenate(out)[order], is_late)


def _ripe(turns: dict[Lane, np.ndarray], others: dict[Lane, int]) -> int:
    """The turn up to which rows have waited long enough."""
    now = time.monotonic()

    def waited(lane: Lane, seconds: float) -> int:
        count = np.searchsorted(lane.read_at, now - seconds, "right")
        return int(turns[lane][count - 1]) if count else -NEVER

    ripe = max((waited(lane, 0 if lane.is_busy else HOLD_SECONDS) for lane in turns), default=-NEVER)
    for lane, elsewhere in others.items():
        if lane.feed.holds_records or now < lane.last_read + ACTIVE_SECONDS:
            reached = int(turns[lane][-1]) if lane in turns else lane.clock
            if reached is None:
                ripe = -NEVER
            elif reached + STEP_LAG >= elsewhere:
                ripe = min(ripe, reached + STEP_LAG)
    return max([ripe, *(waited(lane, MAX_HOLD_SECONDS) for lane in turns)])


def _counts(turns: dict[Lane, np.ndarray], ripe: int) -> dict[Lane, int]:
    """How many rows of each lane no unread row can precede. Of rows with one turn, the earlier lane's go first."""
    ends = [(int(turn[:-WITNESS_ROWS][-1:].max(initial=turn[0])), at) for at, turn in enumerate(turns.values())]
    limit, first = min([(ripe, len(turns)), *(end for end, lane in zip(ends, turns, strict=True) if lane.is_busy)])
    counts = {
        lane: int(np.searchsorted(turn, limit, "right" if at <= first else "left"))
        for at, (lane, turn) in enumerate(turns.items())
    }
    return {lane: count for lane, count in counts.items() if count}


def _future() -> int:
    return round(time.time() * SECOND) + STEP_LAG
