"""The stored traffic as pages read it. Its summaries are brought up to date in a thread, so no page waits long."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import polars as pl

from vedette.console.charts import HOUR
from vedette.console.sensor_state import is_watching
from vedette.errors import VedetteError
from vedette.store import history_files as layout
from vedette.store.history import Cursor, History, Page, Query
from vedette.store.history_files import CONNECTIONS, MEMBERS
from vedette.store.history_index import HistoryIndex
from vedette.store.history_limits import Limits, present_hour
from vedette.store.history_profiles import Profiles, Usage
from vedette.store.store import Store

SEARCH_SECONDS = 0.1  # after which a page shows what has been found, and offers to go on
FEW_ROWS = 200_000  # are summarised before the console opens
_PATIENCE = 0.03  # seconds that a page waits for the latest rows
_RETRY_SECONDS = 60  # after summarising has failed, as on a full disk
_STRAY_HOURS = 7 * 24  # from the rest of the traffic, beyond which a time is taken to be wrong

_Answer = TypeVar("_Answer")
_log = logging.getLogger("vedette")


class Coverage(NamedTuple):
    """What the history holds, so that a page can say what its figures are of."""

    start: int | None  # seconds since the epoch; None if there is no history
    end: int | None
    strays: int  # rows whose times are far outside that
    waiting: float  # the share of its rows that the summaries lack, unless they are only the latest few
    shed: bool  # a day had more hosts and domains than a summary holds
    is_off: bool  # by --history-size 0
    has_sensor: bool = False  # one is running


class StoredTraffic:
    def __init__(self, store: Store) -> None:
        self.store, self.history, self.index = store, History(store), HistoryIndex(store)
        self._profiles = Profiles(self.index.snapshot)
        self._lock = threading.Lock()
        self._worker: threading.Thread | None = None
        self._checked: tuple[int, int] | None = None  # the store's revision and the index's, when they last agreed
        self._retry_at = -math.inf
        self._coverage: tuple[tuple[int, int] | None, Coverage | None] = (None, None)  # and the revisions it is of
        self.catch_up(None if sum(layout.rows_by_hour(store).values()) <= FEW_ROWS else 2)

    def catch_up(self, seconds: float | None = None) -> None:
        """Have the summaries brought up to date, and wait for that so long at most."""
        now = (self.store.revision(), self.index.revision)
        if now == self._checked or time.monotonic() < self._retry_at:
            return
        if not self.index.behind(self.index.snapshot):
            self._checked = now
            return
        with self._lock:
            if is_new := not (self._worker and self._worker.is_alive()):
                self._worker = threading.Thread(target=self._refresh, name="summaries")
                self._worker.start()
            assert self._worker
        if is_new or seconds is None:
            self._worker.join(seconds)

    def revision(self) -> int:
        self.catch_up(0)
        return self.index.revision

    def read(self, question: Callable[[Profiles], _Answer]) -> _Answer:
        """A summary may be deleted or replaced at any moment. The question is then asked of what is left."""
        self.catch_up(_PATIENCE)
        while True:
            if (profiles := self._profiles).snapshot is not self.index.snapshot:
                profiles = self._profiles = Profiles(self.index.snapshot)
            try:
                return question(profiles)
            except OSError:
                if not self.index.discard_unreadable(profiles.snapshot):
                    raise

    def coverage(self) -> Coverage:
        now, (then, coverage) = (self.store.revision(), self.index.revision), self._coverage
        if coverage is None or now != then:
            coverage = self._covered()
            self._coverage = now, coverage
        return coverage._replace(has_sensor=is_watching(self.store.health()))

    def usage(self, destination: str) -> Usage | None:
        """When a domain or an address was first seen, and who uses it."""
        return self.read(lambda profiles: profiles.usage(destination))

    def hourly(self, device: str) -> pl.DataFrame:
        """What a device's own connections add up to in each `hour` since the epoch."""
        return self.read(lambda profiles: profiles.device(device).outgoing.hours)

    def newest(
        self,
        query: Query,
        limit: int,
        kind: str = CONNECTIONS,
        seconds: float | None = None,
        before: Cursor | None = None,
    ) -> Page:
        def possible(profiles: Profiles) -> set[int] | None:
            hours = profiles.hours_of(query, kind)
            behind = self.index.behind(profiles.snapshot)
            return None if hours is None else hours | {int(key.split()[1]) for key in behind}

        return self.history.page(
            query,
            limit,
            kind,
            before=before,
            seconds=SEARCH_SECONDS if seconds is None else seconds,
            possible_hours=lambda: self.read(possible),
        )

    def _covered(self) -> Coverage:
        files, snapshot = layout.listed(self.store, "kind != ?", MEMBERS), self.index.snapshot
        hours, total, now = {file.hour for file in files}, sum(file.rows for file in files), present_hour(files)
        limits = Limits.of(self.store, {})
        if now is not None:
            today = {hour for hour in hours if abs(hour - time.time() / HOUR) < 24}  # as after a long pause
            hours = today | {hour for hour in hours if -limits.age / HOUR - _STRAY_HOURS <= hour - now <= _STRAY_HOURS}
        lacking = sum(rows for rows in self.index.behind(snapshot).values() if rows > 0)
        return Coverage(
            min(hours) * HOUR if hours else None,
            (max(hours) + 1) * HOUR if hours else None,
            sum(file.rows for file in files if file.hour not in hours),
            min(lacking / total, 1) if lacking > min(FEW_ROWS, total / 10) and total else 0,
            any(day.shed for day in snapshot.days.values()),
            not (limits.age and limits.size),
        )

    def _refresh(self) -> None:
        try:
            self.index.refresh(stopped=lambda: not threading.main_thread().is_alive())
        except (VedetteError, OSError) as error:
            _log.warning("The history cannot be summarised: %s", error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
