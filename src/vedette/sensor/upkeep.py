"""`--learn`: each day of traffic is summed up, waits a few days, and is then learned without what was reported.

The day in progress is stored with the checkpoint, and finished days are files in the state folder. The model names the
days that it has learned, so that after a kill none is lost and none is learned twice.
"""

import logging
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import DAY, Traffic
from vedette.detector.pipeline import Step
from vedette.detectors.behaviour import Behaviour
from vedette.detectors.device_views import DeviceViews
from vedette.detectors.reported import Reported
from vedette.errors import VedetteError
from vedette.features.selection import Selection
from vedette.files import write_atomically
from vedette.model.data import TrafficModel
from vedette.sensor import learning_job
from vedette.sensor.days import SLOT, Days
from vedette.sensor.journal import Journal
from vedette.sensor.learning_job import FIRST_DAYS, WAIT_DAYS, day_path, pack_day, unpack_day
from vedette.sensor.warm_up import MAX_ROWS, Survey
from vedette.store.store import Store
from vedette.training.digest import Digester

MAX_WAITING = 14  # days; more pile up only while learning fails
_MIN_SLOTS = 3  # a day with traffic in fewer slots, as a wrong clock makes one, runs on
_CATCH_UP_SECONDS = 300
_STORED = "learning"

_Owner = TypeVar("_Owner")
_log = logging.getLogger("vedette")


class Upkeep:
    """Feeds a journal, and learns from what it judges. `reload` puts the changed model at `path` to use.

    With `background`, another process learns, and `poll` must be called now and then.
    """

    def __init__(self, path: Path, journal: Journal, reload: Callable[[], object], *, background: bool = False) -> None:
        self._path, self._journal, self._reload, self._background = path, journal, reload, background
        self._store, self.account = journal.store, Account()
        self._survey = Survey(path, self.account)
        self._job: subprocess.Popen[str] | None = None
        self._digester, self._reported = Digester(self.account), Reported()
        self._days: list[str] = []  # the finished ones, oldest first
        self._clock, self._failure, self._surveyed, self._tried = Days(), "", False, False
        if stored := self._store.get_value(_STORED):
            try:
                digest, self._reported, facts = unpack_day(stored, str(self._store.path))
                self._digester, self._clock = Digester(self.account, digest), Days(**facts["clock"])
                self._days = facts["days"]
            except VedetteError as error:
                _log.warning("%s. The traffic that was waiting is not learned.", error)
        self._days = [name for name in self._days if day_path(self._store.folder, name).exists()]

    @property
    def model(self) -> TrafficModel:
        model = self._journal.pipeline.model
        assert isinstance(model, TrafficModel)
        return model

    @property
    def status(self) -> str:
        """For the log and the sensor's health."""
        if self._failure:
            return f"failed: {self._failure}"
        return self.model.learning.describe(_progress(self._days, self._clock))

    def feed(self, rows: pl.DataFrame, lookups: pl.DataFrame | None = None) -> Iterator[Step]:
        """As `Journal.feed`, with a step for each day that the batch reaches into."""
        for part, ended in self._clock.cut(rows, lookups):
            if self.model.learning.progress is not None and not (self._surveyed or self._job):
                self._survey.add(part)
                if self._survey.is_due:
                    self._write_survey()
            if isinstance(detector := self._journal.pipeline.detectors.get(DeviceViews.name), DeviceViews):
                detector.views.observer = self._observe
            step = self._journal.feed(*part)
            self.report(step)
            if len(step.assessed):
                self._digester.add(step.assessed)
            yield step
            if ended is not None:
                self._end_day(ended)

    def report(self, step: Step) -> None:
        self._reported.add(step.flagged, self.account)

    def looking_ahead(self, batches: Iterable[tuple[_Owner, Traffic]]) -> Iterator[tuple[_Owner, Traffic]]:
        """The same batches. Without a baseline, up to a day of them is surveyed before any is judged, as by `hunt`."""
        held: list[tuple[_Owner, Traffic]] = []

        def release() -> Iterator[tuple[_Owner, Traffic]]:
            if self._survey.rows:
                self._write_survey()
            yield from held
            held.clear()

        self._surveyed = True
        try:
            for owner, batch in batches:
                held.append((owner, batch))
                if self.model.learning.progress is not None:
                    self._survey.add(batch)
                if self.model.learning.progress is None or self._survey.span > DAY or self._survey.rows > MAX_ROWS:
                    yield from release()
        except VedetteError:
            yield from release()
            raise
        yield from release()

    def poll(self) -> None:
        """Start on the days that are due, or take the result."""
        if self._job and self._job.poll() is not None:
            job, self._job = self._job, None
            said = job.communicate()[0].strip().rpartition("\n")[2]
            self._finished(said, "" if job.returncode == 0 else said or f"it ended with status {job.returncode}")
        if self._job or self._tried or not learning_job.due(self.model, self._days):
            return
        self._tried = True  # a failure is tried again with the next day
        if self._background:
            paths = self._path.absolute(), self._store.folder.absolute()
            command = [sys.executable, "-P", "-m", learning_job.__name__, *map(str, paths), *self._days]
            self._job = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
            )
            return
        try:
            self._finished(learning_job.learn(self._path, self._store, self._days), "")
        except (VedetteError, OSError) as error:
            self._finished("", str(error))

    def save(self) -> int:
        """Store the day in progress, in the checkpoint's transaction, and give its size."""
        facts = {"days": self._days, "clock": asdict(self._clock)}
        self._store.set_value(_STORED, content := pack_day(self._digester.digest(), self._reported, facts))
        return len(content)

    def release(self) -> None:
        """What `save` stored is safe, so the days that it does not name can go."""
        for file in day_path(self._store.folder, "").parent.glob("*") if not self._job else ():
            if file.stem not in self._days:
                file.unlink(missing_ok=True)

    def close(self) -> None:
        """Learning that is cut short changes nothing, and is done again at the next start."""
        if self._job:
            self._job.terminate()
            self._job.communicate()

    def _observe(self, rows: Sequence[pl.DataFrame], measured: list[tuple[Behaviour, Selection]]) -> None:
        # Lookups that are read far ahead of the connections would be learned before they have waited.
        in_time = pl.col("ts").to_physical() < ((self._clock.today or 0) + 2) * DAY
        rows = [part.filter(in_time) for part in rows if len(part)]
        self._digester.observe(rows, [(one, part.filter(part.evaluate(in_time))) for one, part in measured])
        if self.model.learning.progress is None:  # with no baseline, every program's own vendor is new and rare
            self._reported.add_suspects(measured, self._journal.pipeline.rules, self.account)

    def _end_day(self, day: int) -> None:
        if len(self._clock.slots) < _MIN_SLOTS:
            return
        name, digest = str(np.datetime64(day, "D")), self._digester.digest()
        path = day_path(self._store.folder, name)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with write_atomically(path) as stream:
            stream.write(pack_day(digest, self._reported, {}))
        if self._job and len(self._days) >= MAX_WAITING:  # old logs are being read faster than they are learned
            with suppress(subprocess.TimeoutExpired):
                self._job.wait(_CATCH_UP_SECONDS)
            self.poll()
        days = [each for each in self._days if each != name and each not in self.model.learning.latest]
        self.account.count(f"days never learned: at most {MAX_WAITING} wait", int(len(days) >= MAX_WAITING))
        self._days = [*days, name][-MAX_WAITING:]
        self._digester, self._clock.slots, self._tried = Digester(self.account), [], False
        self._reported.next_day()
        if self.model.learning.progress is not None:
            _log.info("Learning: %s.", self.status)
        self.poll()

    def _finished(self, said: str, failure: str) -> None:
        self._failure = failure.rstrip(".")
        if failure:
            _log.warning("Learning failed, and the model stays as it is: %s.", self._failure)
        else:
            self._reload()
            self._survey = Survey(self._path, self.account)
            if said:
                _log.info("%s", said)

    def _write_survey(self) -> None:
        self._survey.write(_progress(self._days, self._clock))
        self._reload()


def idle_status(store: Store, model: TrafficModel) -> str | None:
    """The `status` that an Upkeep would have, if it would have nothing to do without new traffic."""
    with suppress(VedetteError):  # an Upkeep says what is wrong
        if stored := store.get_value(_STORED):
            *_, facts = unpack_day(stored, str(store.path))
            if not learning_job.due(model, facts["days"]):
                return model.learning.describe(_progress(facts["days"], Days(**facts["clock"])))
    return None


def _progress(days: list[str], clock: Days) -> float:
    today = min(len(clock.slots) * SLOT / DAY, 1)
    return min((len(days) + today) / (FIRST_DAYS + WAIT_DAYS), 1)
