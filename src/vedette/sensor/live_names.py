"""The names that a sensor's sources bring, and their join to the connections of any of them."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import polars as pl

from vedette import container
from vedette.account import Account
from vedette.connections import STEP_LAG, Traffic, end_times, start_times
from vedette.names.events import DISORDER, ID, LOOKAHEAD, NEVER
from vedette.names.join import NameJoin
from vedette.sources.naming import clock_of

_RECENT_EVENTS = 33  # whose median is a log's clock

NameLog = tuple[str, str]  # the name of a source, and a kind of log


class LiveNames:
    """`logs` holds the name logs that have more to read. Each adds a block of events as it yields it."""

    def __init__(self) -> None:
        self.account = Account()
        self.join = NameJoin(self.account)
        self.logs: dict[NameLog, Iterator[pl.DataFrame]] = {}
        self.without_repeats: Callable[[str, pl.DataFrame], pl.DataFrame] = lambda _, events: events
        self.traffic_time = -NEVER  # about that of the latest connections, by which dates without a year are read
        self._reached: dict[NameLog, int] = {}
        self._ends, self._time = np.empty(0, np.int64), -NEVER  # of the latest connections, and their median

    @property
    def has_logs(self) -> bool:
        return bool(self.logs or self._reached)

    def add(self, source: str, events: pl.DataFrame) -> None:
        self.join.add(self.without_repeats(source, events) if len(events) else events)

    def named(self, rows: pl.DataFrame) -> Traffic:
        """The rows with their names, once the name logs have been read past them, and the lookups of their time."""
        rows = self.join.without_recorded(rows)
        if not self.join.supplies:
            return Traffic(rows.drop(ID, strict=False))
        now = int(clock_of(rows)[-1]) if len(rows) else -NEVER
        self.traffic_time = now if len(rows) else self.traffic_time
        for _ in self._read(now):
            pass
        return self.join.feed_live(rows, now + DISORDER)

    def rest(self) -> Iterator[Traffic]:
        """With no connection left to read, lookups do not wait for one."""
        for _ in self._read(NEVER):
            if self.join.is_crowded:
                yield self.join.feed_live(pl.DataFrame())
        if self.join.supplies and not (traffic := self.join.feed_live(pl.DataFrame())).is_empty:
            yield traffic

    def state(self) -> container.Parts:
        """With how far ahead each log has been read, so that a restart reads them in the same order."""
        if not self.join.supplies:
            return {}
        schema = {"source": pl.String, "kind": pl.String, "time": pl.Int64}
        reached = pl.DataFrame([(*log, time) for log, time in self._reached.items()], schema, orient="row")
        return self.join.state() | {"reached": reached, "traffic_time": np.array([self.traffic_time])}

    def restore(self, state: container.Parts, sources: Collection[str]) -> None:
        if state:
            self.join.restore(state)
            self._reached = {(name, kind): time for name, kind, time in state["reached"].rows() if name in sources}
            self.traffic_time = int(state["traffic_time"][0])

    def notice_step(self, rows: pl.DataFrame) -> None:
        """If the sensor's clock has been set back, the names learned so far would seem to lie in the future."""
        if rows.is_empty() or not self.join.supplies:
            return
        self._ends = np.append(self._ends, end_times(rows[-_RECENT_EVENTS:]))[-_RECENT_EVENTS:]
        if (now := int(np.median(self._ends))) < self._time - STEP_LAG:
            self.join.rewind(now)
            self._reached.clear()
        self._time = now

    def _read(self, now: int) -> Iterator[None]:
        """Read the logs past `now`, the one that is furthest behind first, and yield after each block."""
        while self.logs:
            log = min(self.logs, key=lambda log: self._reached.get(log, -NEVER))
            if self._reached.get(log, -NEVER) > now + LOOKAHEAD:
                return
            if (events := next(self.logs[log], None)) is None:
                del self.logs[log]
            elif len(events):
                self._reached[log] = int(np.median(start_times(events)[-_RECENT_EVENTS:]))
                yield
