"""An incident's evidence, read from the history. That can take long, so a thread does it and the page follows."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import polars as pl

from vedette.connections import SECOND, Traffic
from vedette.console.plots import Plot, plot
from vedette.errors import VedetteError
from vedette.features.home import Home
from vedette.incidents.incident import Incident
from vedette.reports.evidence import Totals, evidence, needed
from vedette.store import history_files as layout
from vedette.store.history import History, Query
from vedette.store.history_files import CONNECTIONS, LOOKUPS
from vedette.store.store import Store

MAX_READ = 2_000_000  # rows for one incident
LISTED = 50  # connections
# In the history of an incident's hours. A page waits for so much to be read.
FEW_ROWS, _FEW_FILES = 200_000, 100
_PATIENCE = 0.08  # seconds that it waits for more
_WORKERS = 2
_REMEMBERED = 64  # incidents
_HOUR = 3600


class Shown(NamedTuple):
    plots: list[Plot]  # none, if the history does not hold the incident's rows
    totals: Totals | None
    complete: bool  # or else both are of its first rows
    rows: list[dict[str, Any]]  # its latest connections, as `Incident.examples`
    of_lookups: bool  # it has no other connections
    fault: str = ""  # why the history cannot be read


class _Job(NamedTuple):
    version: tuple[object, ...]  # of the incident and of the history of its hours
    future: Future[Shown]
    earlier: Shown | None  # stands in until it is done

    @property
    def has_result(self) -> bool:
        return self.future.done() and not self.future.cancelled() and not self.future.exception()

    @property
    def best(self) -> Shown | None:
        return self.future.result() if self.has_result else self.earlier

    def is_spent(self, version: tuple[object, ...]) -> bool:
        return self.future.done() and (not self.has_result or version != self.version)


class EvidenceReader:
    def __init__(self, store: Store) -> None:
        self.store, self.revision = store, 0
        self._jobs: dict[str, _Job] = {}  # the longest unused first
        self._lock, self._workers = threading.Lock(), ThreadPoolExecutor(_WORKERS, "evidence")

    def shown(self, incident: Incident, home: Home) -> Shown | None:
        """None while it is being read."""
        job, is_small = self._job(incident, home)
        wait([job.future], None if is_small else 0 if job.earlier else _PATIENCE)
        if job.future.done() and not job.future.cancelled():
            try:
                return job.future.result()
            except VedetteError as error:
                return Shown([], None, True, [], False, str(error))
        job.future.add_done_callback(self._announce)
        return job.earlier

    def prepare(self, incident: Incident, home: Home) -> None:
        """Begin to read what will probably be asked for next."""
        self._job(incident, home)

    def _job(self, incident: Incident, home: Home) -> tuple[_Job, bool]:
        """And whether it has little to read."""
        wanted = needed(incident)
        files = layout.listed(self.store, "hour BETWEEN ? AND ?", wanted.since // _HOUR, wanted.until // _HOUR)
        stored = sum(file.rows for file in files)
        version = (incident.start, incident.end, incident.connections, stored, home)
        with self._lock:
            if not (job := self._jobs.pop(incident.id, None)) or job.is_spent(version):
                for passed in list(self._jobs.values())[:-_WORKERS]:  # nobody is looking at those any more
                    passed.future.cancel()
                job = _Job(version, self._workers.submit(self._read, incident, home), job.best if job else None)
            self._jobs[incident.id] = job
            if len(self._jobs) > _REMEMBERED:
                del self._jobs[next(iter(self._jobs))]
        return job, stored <= FEW_ROWS and len(files) <= _FEW_FILES

    def _announce(self, _: Future[Shown]) -> None:
        self.revision += 1

    def _read(self, incident: Incident, home: Home) -> Shown:
        history, wanted, read = History(self.store), needed(incident), 0

        def traffic() -> Iterator[Traffic]:
            nonlocal read
            for kind in [CONNECTIONS] * wanted.connections + [LOOKUPS] * wanted.lookups:
                for end, host in wanted.hosts or [("", "")]:
                    for rows in history.search(
                        Query(host or None, None, wanted.port, wanted.since, wanted.until), kind
                    ):
                        rows = rows.filter(pl.col(end) == host) if end else rows
                        rows = rows.drop("partial", "row", "score", strict=False)  # an open connection counts too
                        yield Traffic(rows) if kind == CONNECTIONS else Traffic(pl.DataFrame(), rows)
                        if (read := read + len(rows)) > MAX_READ:
                            return

        (found,) = evidence([incident], traffic(), home)
        own = Query(since=wanted.since, until=wanted.until, incident=incident.id)
        if of_lookups := (rows := history.newest(own, LISTED)).is_empty():
            rows = history.newest(own, LISTED, LOOKUPS).rename({"query": "dst_name"})
        listed = rows.with_columns(pl.col("ts").to_physical() / SECOND).to_dicts()
        complete = found.complete and read <= MAX_READ
        return Shown([plot(chart) for chart in found.charts], found.totals, complete, listed, of_lookups)
