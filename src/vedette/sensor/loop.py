"""The sensor: the pipeline of `detect`, without end."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from vedette.account import Account
from vedette.alerts.formats import FORMATS
from vedette.connections import DAY, SECOND
from vedette.detector.facade import Detector
from vedette.detector.pipeline import Pipeline
from vedette.errors import VedetteError
from vedette.features.traffic import FEATURES
from vedette.file_stamp import stamp
from vedette.incidents.allow import AllowList
from vedette.incidents.grouping import IDLE_TIMEOUT
from vedette.incidents.incident import Incident
from vedette.model.data import TrafficModel
from vedette.names.threats import ThreatList
from vedette.sensor.activity import Activity
from vedette.sensor.count_log import CountLog
from vedette.sensor.delivery import Delivery
from vedette.sensor.feed import Feed
from vedette.sensor.feedback import Rulebook
from vedette.sensor.journal import MAX_LATE_ROWS, Journal, rows_before
from vedette.sensor.notices import DEFAULT_SCHEDULE, Notices, Schedule
from vedette.sensor.out_of_step import OutOfStep
from vedette.sensor.receivers import Receiver
from vedette.sensor.sources import Arrival, Sources
from vedette.sensor.upkeep import Upkeep
from vedette.sensor.warm_up import ensure_model
from vedette.store.history_writer import HistoryWriter
from vedette.store.store import KEEP, Health, Store
from vedette.text import counted

REPORT_SECONDS = 2.0  # between health reports
CHECKPOINT_SECONDS = 60.0  # so much of a log is judged again after a crash
LIVE_CHECKPOINT_SECONDS = 10.0  # with an interface, whose traffic can be searched nowhere else until then
_CHECKPOINT_BYTES_PER_SECOND = 50_000  # a large state is written less often, to spare the disk
_MAX_CHECKPOINT_SHARE = 0.05  # of the time, while incidents keep opening
_MAX_WAITING_SHARE = 0.25  # the same, if their alerts wait for the checkpoint
_DRIFT_SECONDS = 3600.0  # the time constant of the drift ratio

_log = logging.getLogger("vedette")


class _Watched:
    """A file that is loaded again once it has changed and then stayed the same between two polls."""

    def __init__(self, path: Path, use: Callable[[Path], None]) -> None:
        self.path, self._use = path, use
        self._loaded = self._seen = stamp(path)

    def reload(self) -> bool:
        before, self._seen = self._seen, stamp(self.path)
        if self._seen != before or self._seen == self._loaded:
            return False
        if loaded := self.load():
            _log.info("Loaded the changed %s.", self.path)
        return loaded

    def load(self) -> bool:
        self._loaded = self._seen = stamp(self.path)
        try:
            self._use(self.path)
        except VedetteError as error:
            _log.warning("%s. The one that was loaded before stays in use.", str(error).rstrip("."))
            return False
        return True


class Sensor:
    """Judges what its sources bring until `stop` is set. The caller has claimed the store."""

    def __init__(
        self,
        model: Path,
        feeds: Sequence[Feed],
        store: Store,
        stop: threading.Event,
        allow: Path | None = None,
        keep: int = KEEP,
        history_limits: Mapping[str, float] | None = None,
        *,
        threats: Sequence[Path] = (),
        incidents_per_day: float | None = None,
        learn: bool = False,
    ) -> None:
        self.sources, self.store, self.stop = Sources(feeds, store), store, stop
        name = self.sources.name
        if learn:
            ensure_model(model, name)
        self._watched = [_Watched(model, self._use_model), *([_Watched(allow, self._use_allow)] if allow else [])]
        self._watched += [_Watched(path, self._use_threats) for path in threats]
        self._threat_files, self._per_day = threats, incidents_per_day
        self._threats = ThreatList.load(threats) if threats else None
        self.journal = Journal(
            store, "watch", name, self._adjusted(_load(model)), AllowList.load(allow) if allow else None, keep
        )
        self._rule_files = model, allow
        self.health = Health(time.time(), name, running=True)
        self._reported = self._checkpointed = self._caught_up = self._last_row = time.monotonic()
        self._interval, self._checkpoint_cost = CHECKPOINT_SECONDS, 0.0
        self._advanced = self._announced = False  # since the last checkpoint
        self._recent_rows = self._recent_suspicious = 0.0
        self._connections = self._incidents = 0
        self._history_limits = history_limits
        self._learn, self._relearned = learn, False
        self.upkeep: Upkeep | None = None
        self._count_log = CountLog()

    def run(self, receivers: list[Receiver], schedule: Schedule = DEFAULT_SCHEDULE) -> None:
        self._settle()
        stream = Journal.stored_stream(self.store, "watch")
        if self.sources.restore(self.store.get_value("position"), stream) and stream:
            self.journal.stream = stream  # the sources that stay keep their windows, evidence and open incidents
        self.journal.resume()
        earlier = {each.name: each.last_event for each in health.sources} if (health := self.store.health()) else {}
        self._activities = [Activity(feed, earlier.get(feed.name)) for feed in self.sources.feeds]
        self.history = self.journal.history = HistoryWriter(self.store, Account(), self._history_limits)
        self._out_of_step = OutOfStep(self.journal)
        if self._learn:
            self.upkeep = Upkeep(self._watched[0].path, self.journal, self._reload_model, background=True)
            _log.info("Learning: %s.", self.upkeep.status)
        self.delivery = Delivery(self.store, receivers, self.stop)
        self._notices = Notices(self.store, self.delivery, schedule)
        try:
            with self.store.writing():
                self.store.close_incidents()
                self._save()
            self._settle()  # a first run has only now made the store
            self.sources.start()
            try:
                self._watch()
                failure = self.sources.failure
                for arrival in self.sources.finish():
                    self._take(arrival)
            except BaseException:  # the current batch may be half judged, so there is no checkpoint
                self.sources.abandon()
                raise
            self._checkpoint()
        finally:
            self.delivery.close()
            if self.upkeep:
                self.upkeep.close()
        if self.delivery.failure:
            raise self.delivery.failure
        if failure:
            self._report()
            raise failure
        self.health.running = False
        self._report()

    def _watch(self) -> None:
        if not self.stop.is_set() and (sample := self.sources.sample()) is not None:
            Pipeline(self.journal.pipeline.model).warm_up(sample)
        self._checkpoint()  # or a run that follows a crash would be a first run again
        self._report()
        _log.info("Watching %s; incidents are kept in %s.", self.sources.name, self.store.folder)
        while not self.stop.is_set() and not self.sources.failure:
            began, columns = time.monotonic(), self.journal.pipeline.model.encoder.columns
            self.sources.needs = {FEATURES[name].needs or name for name in columns if name in FEATURES}
            for arrival in self.sources.read():
                self._take(arrival)
                self._housekeeping()
                if self.stop.is_set():
                    return
            self._caught_up = began
            self._housekeeping()
            self.stop.wait(began + self.sources.pause - time.monotonic())

    @property
    def _journals(self) -> list[Journal]:
        return [self.journal, *filter(None, [self._out_of_step.journal])]

    def _take(self, batch: Arrival) -> None:
        self._advanced = True
        if batch.out_of_step:
            traffic = batch.out_of_step.map(self.delivery.without_own)
            step = self._out_of_step.feed(traffic)
            self._connections += _ended(traffic.connections)
            if self.upkeep:
                self.upkeep.report(step)
        if batch.rows.is_empty() or (rows := self.delivery.without_own(batch.rows)).is_empty():
            self._judge(pl.DataFrame(), batch.lookups)
            return
        if batch.begins_file and rows_before(rows, self.journal.clock.time - DAY) > MAX_LATE_ROWS:  # less is a step
            _log.info("A log goes back in time, so its traffic is counted from the start again.")
            self.journal.reset()
        unlike, assessed, self.journal.clock.expects_late = self.journal.unlike, self.journal.assessed, batch.is_late
        self._judge(rows, batch.lookups)
        now = time.monotonic()
        fading, self._last_row = math.exp((self._last_row - now) / _DRIFT_SECONDS), now
        self._recent_rows = fading * self._recent_rows + self.journal.assessed - assessed
        self._recent_suspicious = fading * self._recent_suspicious + self.journal.unlike - unlike
        self._connections += _ended(rows)
        if self.journal.changed and not self.sources.are_several:
            self._save()

    def _judge(self, rows: pl.DataFrame, lookups: pl.DataFrame | None) -> None:
        if self.upkeep:
            list(self.upkeep.feed(rows, lookups))
        else:
            self.journal.feed(rows, lookups)

    def _housekeeping(self) -> None:
        if self.upkeep:
            self.upkeep.poll()
        now = time.monotonic()
        reloaded = any([self._relearned, *(watched.reload() for watched in self._watched)])
        self._relearned = False
        if reloaded:
            self.journal.end_harmless()
            self._out_of_step.follow()
            announced = self._announced or any(journal.changed for journal in self._journals)
            self._checkpoint()
            self._settle(force=announced)  # whoever changed the rules may not have seen the latest incidents
        # After a crash, several sources' rows may come in another order, and open the same incident under another id.
        # So their incidents are stored and announced only together with a checkpoint.
        waiting = self.sources.are_several and any(journal.changed for journal in self._journals)
        share = _MAX_WAITING_SHARE if waiting else _MAX_CHECKPOINT_SHARE
        interval = self._checkpoint_cost / share if waiting or self._announced else self._interval
        is_due = self._advanced and now > self._checkpointed + interval
        if is_due or self.sources.needs_checkpoint or self._out_of_step.is_idle:
            self._checkpoint()
        if now > self._reported + REPORT_SECONDS:
            with self.store.writing():
                if not waiting:
                    self._save()
                if now - self._last_row > IDLE_TIMEOUT / SECOND:
                    self.store.close_incidents()
                self._report()

    def _settle(self, *, force: bool = False) -> None:
        Rulebook(self.store, *self._rule_files, only_these=True).refresh(force=force)

    def _save(self) -> None:
        new: list[Incident] = []
        try:
            with self.store.writing():
                new = [incident for journal in self._journals for incident in journal.save()]
                self.delivery.queue(new)
        except VedetteError:
            if self.sources.is_live:  # a full disk has no room for its spool either
                for incident in new or chain(*self.journal.unsaved()):
                    if not self.store.has(incident.id):
                        _log.warning("Not stored: %s", FORMATS["text"].incident(incident))
            raise
        self._incidents += len(new)
        self._announced |= bool(new)

    def _checkpoint(self) -> None:
        began = time.monotonic()
        self.history.flush()
        with self.store.writing():
            self._save()
            size = self.journal.checkpoint() + (self.upkeep.save() if self.upkeep else 0)
            self.store.set_value("position", position := self.sources.position())
            size += len(position) + self._out_of_step.checkpoint()
        self.sources.release()
        if self.upkeep:
            self.upkeep.release()
        self.history.tidy()
        for journal in self._journals:
            journal.release_memory()
        self._checkpointed, self._advanced, self._announced = time.monotonic(), False, False
        self._checkpoint_cost = self._checkpointed - began
        least = LIVE_CHECKPOINT_SECONDS if self.sources.is_live else CHECKPOINT_SECONDS
        self._interval = max(least, size / _CHECKPOINT_BYTES_PER_SECOND)

    def _report(self) -> None:
        self._reported, feeds = time.monotonic(), self.sources.feeds
        self.health = replace(
            self.health,
            reported=time.time(),
            connections=self._connections,
            incidents=self._incidents,
            packets=_total(feed.packets for feed in feeds),
            drops=_total(feed.drops for feed in feeds),
            table_fill=max((feed.table_fill for feed in feeds if feed.table_fill is not None), default=None),
            lag=round(self._reported - self._caught_up, 3),
            drift=self._recent_suspicious / max(self._recent_rows, 1),
            undelivered=self.delivery.waiting,
            learning=self.upkeep.status if self.upkeep else None,
            receivers=self.delivery.statuses(),
            sources=[activity.status() for activity in self._activities],
        )
        self._notices.check(self.health)
        self.store.report(self.health)
        self.journal.pipeline.warn_if_unlike()
        self._log_counts()

    def _log_counts(self) -> None:
        own = [self.history.account, *([self.upkeep.account] if self.upkeep else [])]
        own += [journal.pipeline.account for journal in self._journals]
        accounts = [*self.sources.accounts, *(("", account) for account in own)]
        self._count_log.write(accounts, is_last=not self.health.running)
        if not self.health.running:
            judged, found = counted(self.health.connections, "connection"), counted(self.health.incidents, "incident")
            _log.info("Stopped, after %s and %s.", judged, found)
            if self.health.undelivered:
                _log.info("%s will go out on the next start.", counted(self.health.undelivered, "alert"))

    def _reload_model(self) -> None:
        self._relearned |= self._watched[0].load()

    def _use_model(self, path: Path) -> None:
        self.journal.use(self._adjusted(_load(path)))

    def _use_threats(self, _: Path) -> None:
        pipeline, self._threats = self.journal.pipeline, ThreatList.load(self._threat_files)
        assert isinstance(pipeline.model, TrafficModel)
        pipeline.model = replace(pipeline.model, threats=self._threats)

    def _adjusted(self, model: Detector) -> Detector:
        """With this run's budget and threat lists, which the model's file never gets."""
        model = model.with_budget(self._per_day)
        assert isinstance(model, TrafficModel)
        return replace(model, threats=self._threats)

    def _use_allow(self, path: Path) -> None:
        self.journal.pipeline.allow = AllowList.load(path)


def _ended(rows: pl.DataFrame) -> int:
    return len(rows) - (int(rows["partial"].sum()) if "partial" in rows else 0)


def _total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _load(path: Path) -> Detector:
    model = Detector.load(path)
    if not model.on_traffic:
        raise VedetteError(f"{path} was trained on {model.provenance.format}; a sensor needs a model of real traffic")
    return model
