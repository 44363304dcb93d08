"""Lookups put among the connections, at the same places however the stream is cut into batches."""

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import DAY, STEP_LAG, start_times
from vedette.features.channels import lookup_rows
from vedette.features.clock import COLUMNS, DOUBTED_STEP, Clock
from vedette.features.home import Home
from vedette.features.traffic import identify
from vedette.model.data import TrafficModel

MAX_WAITING = 1_000_000  # lookups; more go ahead of their turn
_LOCAL_PORTS = [137, 5353, 5355]  # NetBIOS, multicast DNS and LLMNR, which never leave the network


def unicast(lookups: pl.DataFrame) -> pl.DataFrame:
    return lookups.filter(~pl.col("dst_port").is_in(_LOCAL_PORTS))


def as_connections(asked: pl.DataFrame, model: TrafficModel) -> pl.DataFrame:
    """Lookups with the columns that incidents read: each feature that they lack is 0, and so is their score."""
    features = model.sample.select(model.encoder.columns).schema
    lacking = {name: kind for name, kind in features.items() if name not in asked}
    return asked.with_columns(
        **{name: pl.lit(0 if kind.is_numeric() else "SF", kind) for name, kind in lacking.items()},
        score=pl.lit(0, pl.Float32),
        cluster=pl.lit(0, pl.Int64),
        verdict=pl.lit(None, pl.String),
    )


class Interleaver:
    """A lookup waits until the connections' clock reaches its time."""

    def __init__(self) -> None:
        self._waiting, self._supplied_until = pl.DataFrame(), 0  # a day after the latest lookup
        self._clock = Clock(Account())  # the connections' latest reading, moved on by lookups that do not wait

    def add(self, lookups: pl.DataFrame) -> None:
        if len(lookups):
            self._supplied_until = int(np.median(start_times(lookups[-9:]))) + DAY
        if len(lookups := unicast(lookups)):
            self._waiting = pl.concat([self._waiting, lookups.drop("answers", strict=False)], how="diagonal_relaxed")

    def merge(self, rows: pl.DataFrame, home: Home, *, wait: bool = True) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The rows, and the lookups whose turn has come as rows too. `turn` orders them all.

        A lookup has the `position` and `clock` of the row that it comes before.
        """
        clock = rows["clock"].to_numpy() if len(rows) else np.empty(0, np.int64)
        offsets = rows["clock_offset"].to_numpy() if "clock_offset" in rows else np.zeros(len(rows), np.int64)
        places, due = np.empty(0, np.int64), self._waiting
        if len(due):
            places = _places(start_times(due), clock, offsets)
            ready = (places < len(rows)) | (not wait or len(due) > MAX_WAITING)
            order = np.flatnonzero(ready)[np.argsort(places[ready], kind="stable")]
            due, self._waiting, places = due[order], due.filter(~ready), places[order]
        if len(rows):
            before = np.bincount(places, minlength=len(rows))[: len(rows)].cumsum()  # lookups that precede each row
            supplied = start_times(rows) < self._supplied_until
            rows = rows.with_columns_seq(turn=np.arange(len(rows)) + before, sees_lookups=supplied)
            self._clock = Clock(Account(), int(clock[-1]), int(offsets[-1]))
        if not len(places):
            return rows, pl.DataFrame()
        placed = places[places < len(rows)]
        doubted = start_times(due)[: len(placed)] + offsets[placed] > clock[placed] + DOUBTED_STEP
        own = self._clock.add(due[len(placed) :])
        readings = map(np.append, (clock[placed], offsets[placed], doubted), own)
        asked = identify(lookup_rows(due), home).with_columns(*map(pl.Series, COLUMNS, readings))
        return rows, asked.with_columns(turn=places + np.arange(len(places)), position=places.astype(np.uint32))

    def rest(self, home: Home) -> pl.DataFrame:
        return self.merge(pl.DataFrame(), home, wait=False)[1]

    def state(self) -> dict[str, pl.DataFrame]:
        supplied = pl.DataFrame({"until": [self._supplied_until]})
        return {"lookups.waiting": self._waiting, "lookups.clock": self._clock.state(), "lookups.supplied": supplied}

    def restore(self, state: dict[str, pl.DataFrame]) -> None:
        self._waiting, self._supplied_until = state["lookups.waiting"], state["lookups.supplied"].item()
        self._clock.restore(state["lookups.clock"])


def _places(times: np.ndarray, clock: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each lookup, the first row whose clock has reached it. Where the rows step back, the lookups do too."""
    places, begin, first = np.empty(len(times), np.int64), 0, 0
    for end in (np.flatnonzero(np.diff(offsets) > STEP_LAG) + 1).tolist():
        rest, step = times[first:], offsets[end] - offsets[end - 1]
        reached = np.maximum.accumulate(rest.clip(clock[begin] - offsets[begin], clock[end] - offsets[end - 1]))
        stepped = (rest < reached - step // 2) & (rest > clock[end] - offsets[end] - STEP_LAG)
        count = int(np.argmax(stepped)) if stepped.any() else len(rest)
        found = np.searchsorted(np.maximum.accumulate(clock[begin:end] - offsets[begin:end]), rest[:count])
        places[first : first + count] = begin + np.minimum(found, end - begin - 1)
        begin, first = end, first + count
    places[first:] = begin + np.searchsorted(np.maximum.accumulate(clock[begin:] - offsets[begin:]), times[first:])
    return places
