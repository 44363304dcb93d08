"""`detect --state`: one run of many, which judges only what the earlier ones have not.

Files that have not changed are not read again, and in the others each connection is looked up among those seen. New
traffic carries on with the windows and open incidents of the last run. Older traffic gets windows of its own,
unless it is the same stream with its clock set back. Names that one run learns serve the next.
"""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import HOUR, SECOND, STEP_LAG, Traffic, end_times, start_times
from vedette.detector.facade import Detector
from vedette.detector.pipeline import Pipeline, Step
from vedette.errors import UsageError, VedetteError
from vedette.features.clock import NEVER
from vedette.file_stamp import size_in, stamp
from vedette.incidents.allow import AllowList
from vedette.incidents.incident import Incident
from vedette.model.data import TrafficModel
from vedette.sensor.dedup import Deduplicator
from vedette.sensor.journal import MAX_DELAY, MAX_LATE_ROWS, Journal, prune, rows_before
from vedette.sensor.position import load_position, pack_position
from vedette.sensor.run_delivery import RunDelivery
from vedette.sensor.run_output import RunOutput
from vedette.sensor.upkeep import Upkeep, idle_status
from vedette.sources.known_files import SKIPPED, KnownFiles
from vedette.sources.reading import Input, NoRows, PartlyRead
from vedette.sources.streams import File
from vedette.store.history_writer import HistoryWriter
from vedette.store.store import KEEP, Health, Store
from vedette.text import counted
from vedette.threads import ahead

MAX_FILES = 200_000  # remembered as read
_NAMES, _READ, _KINDS = "names of detect", "files read", "kinds of files"
_OLDER_CLOCK = "clock of older traffic"  # if the latest run had nothing else


def known_files(folder: Path) -> KnownFiles:
    """For `read`, so that it need not open every file that earlier runs have."""
    with Store(folder) as store:
        return KnownFiles(store.get_value(_KINDS))


@contextmanager
def resumed(
    folder: Path,
    model: Detector,
    source: Input,
    allow: AllowList | None = None,
    keep: int = KEEP,
    history_limits: Mapping[str, float] | None = None,
    learn: Path | None = None,
) -> Iterator["Run"]:
    """Report the run's `steps` in the block. Only then is it stored, so a run that is killed is simply done again.

    `learn` is the model's file, if that is to follow the traffic.
    """
    if source.kind != "connections":
        raise UsageError(f"{source.name} is a feature table, and --state is for traffic")
    with Store(folder) as store, store.claimed():
        files = _Files(store, source)
        idle = idle_status(store, model) if learn and not files.new and isinstance(model, TrafficModel) else None
        if files.new or (learn and not idle):
            run: Run = _Analysis(Journal(store, "detect", "files", model, allow, keep), files, history_limits, learn)
        else:
            run = Run(store, files, keep, history_limits, Account())
            run.learning = idle
        try:
            yield run
            run.commit()
        finally:
            if run.output:
                run.output.close()


class Run:
    """What every run does. With no new file that is all, and neither the detectors nor their checkpoint are loaded."""

    def __init__(
        self, store: Store, files: "_Files", keep: int, history_limits: Mapping[str, float] | None, account: Account
    ) -> None:
        self.store, self.source, self.account, self._files, self._keep = store, files.source, account, files, keep
        self.history = HistoryWriter(store, account, history_limits)
        self.pipeline: Pipeline | None = None
        self.output: RunOutput | None = None
        self.delivery: RunDelivery | None = None
        self.learning: str | None = None  # the status of `--learn`
        self._failure: Exception | None = None

    def steps(self, *, ids: bool = False) -> Iterator[Step]:
        """The last step holds the incidents that are still open. None comes that an earlier run reported."""
        try:
            if self._files.new:
                yield from self._read(ids)
            self.source.check_unread()
        except NoRows as error:  # as in a log that has just been rotated
            self.source.account.note(f"{error}.")
        except VedetteError as error:
            self._failure = error
        if self._files.unchanged:
            self.source.account.note(f"Skipped {counted(self._files.unchanged, 'file')} that an earlier run had read.")
        self._note_learning()

    def commit(self) -> None:
        """Store the run. If reading failed, what came before the failure is stored, and then its error is raised."""
        self.history.flush()
        with self.store.writing():
            new, had_traffic = self._save()
            self._files.save(self.store, is_read=not self._failure or isinstance(self._failure, PartlyRead))
            self.store.report(self._health())
            if self.output:
                self.output.seal()
            if self.delivery:
                self.delivery.queue(new, had_traffic=had_traffic)
        try:
            if self.output:
                self.output.flush()
        except (VedetteError, OSError) as error:  # the other receivers need not wait
            self._failure = error
        self._tidy()
        if self.delivery:
            self.delivery.flush()
        if self._failure:
            raise self._failure

    def _read(self, ids: bool) -> Iterator[Step]:
        yield from ()

    def _note_learning(self) -> None:
        if self.learning:
            self.source.account.note(f"Learning: {self.learning}.")

    def _save(self) -> tuple[list[Incident], bool]:
        """Gives the incidents that the store did not have, and whether there was new traffic."""
        prune(self.store, self._keep, self.account)
        return [], False

    def _tidy(self) -> None:
        self.history.tidy()

    def _health(self) -> Health:
        read = self.source.account
        return Health(
            time.time(), self.source.name, connections=read.rows, packets=read.packets or None, learning=self.learning
        )


class _Files:
    """Which files of an input are `new`. `source` is the input cut down to those, and to a `lead_in`."""

    def __init__(self, store: Store, whole: Input) -> None:
        self._read = dict.fromkeys(json.loads(store.get_value(_READ) or "[]"))
        self._stamps = {file: stamp(file.path) for file in whole.files if file.size is not None}
        self.new = [file for file in whole.files if self._stamps.get(file) not in self._read]
        self.lead_in, self.new_from = _lead_in(whole, self.new)
        self.source = whole.only({*self.new, *self.lead_in}) if self.new else whole
        self.unchanged = len(whole.files) - len(self.new)
        self.unchanged += sum(kind != SKIPPED for kind in whole.known.unopened.values())

    def save(self, store: Store, *, is_read: bool) -> None:
        if self.source.is_whole and is_read:
            for file, old_stamp in self._stamps.items():
                if file.member or size_in(old_stamp) == file.size:  # or else it has grown since it was opened
                    self._read[old_stamp] = None
            for file in (file for file in self._stamps if file.name in self.source.unread):
                self._read.pop(self._stamps[file], None)
        store.set_value(_READ, json.dumps(list(self._read)[-MAX_FILES:]))
        store.set_value(_KINDS, self.source.known.state(self._read, MAX_FILES))


class _Analysis(Run):
    """A run that has files to read, or days to learn."""

    pipeline: Pipeline

    def __init__(
        self, journal: Journal, files: _Files, history_limits: Mapping[str, float] | None, learn: Path | None
    ) -> None:
        journal.resume()
        super().__init__(journal.store, files, journal.keep, history_limits, journal.pipeline.account)
        self.pipeline, self._journal, journal.history = journal.pipeline, journal, self.history
        self._dedup = Deduplicator(self.store)
        self._older: Journal | None = None  # made for the first older traffic, since that takes a while
        self._older_clock: int | None = None
        self._began = journal.clock.time
        self._reported: set[str] = set()
        self._upkeep: Upkeep | None = None
        if learn:
            self._learn(learn)

    def steps(self, *, ids: bool = False) -> Iterator[Step]:
        yield from super().steps(ids=ids)
        ended: list[Incident] = []
        if older := self._older:
            older.pipeline.warn_if_unlike()
            self.account.counts += older.pipeline.account.counts
            self._older_clock = older.clock.time if older.pipeline.rows and not self.pipeline.rows else None
            older.reset()
            ended = older.unsaved()[0]
        self.pipeline.warn_if_unlike()
        if self._upkeep:
            self.account.counts += self._upkeep.account.counts
            self.learning = self._upkeep.status
        self._note_learning()
        yield Step(pl.DataFrame(), self._unreported([*ended, *self._journal.unsaved()[1]]))

    def _learn(self, path: Path) -> None:
        def reload() -> None:
            model, before = Detector.load(path), self.pipeline.model
            model = model.with_budget(None if model.budget == before.budget else before.budget.incidents_per_day)
            if isinstance(model, TrafficModel) and isinstance(before, TrafficModel):
                model.threats = before.threats  # like its budget, they are this run's own
            for journal in filter(None, (self._journal, self._older)):
                journal.use(model)

        self._upkeep = Upkeep(path, self._journal, reload)
        self._upkeep.poll()

    def _read(self, ids: bool) -> Iterator[Step]:
        for step in self._judged(self._routed(ids or self.history.is_on)):
            yield Step(step.flagged, self._unreported(step.closed))

    def _save(self) -> tuple[list[Incident], bool]:
        self.store.close_incidents()
        new = []
        if self._older:
            new = self._older.save()
            self._older.save_counts()
        new += self._journal.save()
        self._journal.checkpoint()
        if self._older:
            self._older.look_back()
        if self._upkeep:
            self._upkeep.save()
        self._dedup.save(self._journal.clock.time)
        if had_traffic := bool(self._older_clock or self.pipeline.rows):
            self.store.set_value(_OLDER_CLOCK, self._older_clock)
        if self.source.join:
            if self._journal.clock.time < self._began - STEP_LAG:
                self.source.join.rewind(self._journal.clock.time)
            names = self.source.join.state()
            names["lookups"] = names["lookups"].clear()  # after a failure, the next run reads these again
            self.store.set_value(_NAMES, pack_position({"name": "files"}, names))
        return new, had_traffic

    def _tidy(self) -> None:
        super()._tidy()
        if self._upkeep:
            self._upkeep.release()

    def _older_journal(self) -> Journal:
        if not self._older:
            now = self._journal
            self._older = Journal(self.store, "detect", "files", now.pipeline.model, now.pipeline.allow, now.keep)
            self._older.history = self.history
        return self._older

    def _judged(self, batches: Iterator[tuple[Journal, Traffic]]) -> Iterator[Step]:
        if not (upkeep := self._upkeep):
            yield from (journal.feed(*batch) for journal, batch in batches)
            return
        held: pl.DataFrame | None = None  # lookups go with their connections, so that both are cut into days
        for journal, (rows, lookups) in upkeep.looking_ahead(batches):
            if journal is self._older:
                yield (step := journal.feed(rows, lookups))
                upkeep.report(step)
                upkeep.account.count("rows not learned: they are older than an earlier run's", len(rows))
            elif len(rows) or held is not None:
                yield from upkeep.feed(rows, held)
            held = lookups if journal is self._journal else held
        if held is not None:
            yield from upkeep.feed(pl.DataFrame(), held)

    def _routed(self, ids: bool) -> Iterator[tuple[Journal, Traffic]]:
        """The new rows and lookups, and the journal that each stretch of them belongs to."""
        clock, waiting = self._journal.clock.time, list[pl.DataFrame]()
        is_older: bool | None = None  # the first new row decides
        follows_seen = False
        for rows, lookups, new in self._classified(ids):
            waiting += [] if lookups is None else [lookups]
            if is_older is None and new.any():
                is_older = not follows_seen and self._is_backfill(rows, new, clock)
            follows_seen |= len(rows) > 0
            if is_older is not None or follows_seen:
                yield from self._routed_lookups(waiting, clock if is_older else None)
            cut = rows_before(rows, clock) if is_older and len(rows) else 0
            if is_older and cut < len(rows):
                is_older = False
            if new[:cut].any():
                yield self._older_journal(), Traffic(rows[:cut].filter(new[:cut]))
            if new[cut:].any():
                yield self._journal, Traffic(rows[cut:].filter(new[cut:]))
        yield from self._routed_lookups(waiting, clock)

    def _routed_lookups(self, waiting: list[pl.DataFrame], clock: int | None) -> Iterator[tuple[Journal, Traffic]]:
        """Take all that wait. Those from before `clock` are older traffic."""
        while waiting:
            lookups = waiting.pop(0)
            if clock is not None:
                is_older = start_times(lookups) < clock - MAX_DELAY
                if is_older.any():
                    yield self._older_journal(), Traffic(pl.DataFrame(), lookups.filter(is_older))
                lookups = lookups.filter(~is_older)
            yield self._journal, Traffic(pl.DataFrame(), lookups)

    def _classified(self, ids: bool) -> Iterator[tuple[pl.DataFrame, pl.DataFrame | None, np.ndarray]]:
        """Each batch's rows, its new lookups, and which of the rows are new."""
        stored, content = load_position(self.store.get_value(_NAMES)), not self.pipeline.model.on_traffic
        known = stored.parts if stored else None
        for rows, lookups in ahead(
            self.source.traffic(partial=True, content=content, community_id=ids, known_names=known)
        ):
            if lookups is not None:
                total, lookups = len(lookups), self._dedup.new_lookups(lookups)
                self.source.account.count("lookups skipped: an earlier run analysed them", total - len(lookups))
            if self.delivery:
                rows = self.delivery.without_own(rows)
            if rows.is_empty():
                yield rows, lookups, np.zeros(0, np.bool_)
                continue
            new, begun = self._dedup.classify(rows)
            if self._files.lead_in:
                new &= end_times(rows) >= self._files.new_from
            self.source.account.count("rows skipped: an earlier run analysed them", int((~new).sum()))
            if "partial" in rows:  # the end of a capture cut these short, and the windows have counted them
                rows = rows.with_columns(pl.col("partial") | begun)
            yield rows, lookups, new

    def _is_backfill(self, rows: pl.DataFrame, new: np.ndarray, clock: int) -> bool:
        """Whether the first new rows are older traffic. If not, and they are early, the sensor's clock was set back."""
        if not new[0] or not rows_before(rows, clock) or _continues(rows, new, clock):
            return False
        began = int(np.median(end_times(rows.head(MAX_LATE_ROWS))))
        has_witnesses = self._journal.clock.recent_rows > MAX_LATE_ROWS  # or else wild rows set the clock
        is_lived_again = self._dedup.count(began // HOUR) > MAX_LATE_ROWS
        goes_on = -MAX_DELAY < began - (self.store.get_value(_OLDER_CLOCK) or NEVER) < HOUR
        return has_witnesses and not (is_lived_again or goes_on)

    def _unreported(self, incidents: list[Incident]) -> list[Incident]:
        new = [one for one in incidents if one.id not in self._reported and not self.store.has(one.id)]
        self._reported.update(one.id for one in new)
        return new

    def _health(self) -> Health:
        return replace(
            super()._health(),
            incidents=len(self._reported),
            drift=self._journal.unlike / max(self._journal.assessed, 1),
        )


def _continues(rows: pl.DataFrame, new: np.ndarray, clock: int) -> bool:
    """Whether the `new` rows go on from the last run's `clock`, but for a few that were written late."""
    late = rows_before(rows, clock - MAX_DELAY)
    return bool(new[late:].any() and new[:late].sum() <= MAX_LATE_ROWS)


def _lead_in(source: Input, new: list[File]) -> tuple[list[File], int]:
    """The capture before the first new one, and when that new one starts.

    It is read again for the sake of the connections that cross from one into the other.
    """
    if not (source.is_capture and new):
        return [], 0
    starts = {file: file.first_time for file in source.files if file.first_time}
    first = min((starts[file] for file in new if file in starts), default=0)
    return sorted((file for file in starts if starts[file] < first), key=starts.__getitem__)[-1:], round(first * SECOND)
