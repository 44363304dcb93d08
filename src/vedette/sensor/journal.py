"""A pipeline whose results go to a store, and which can carry on from where it last stopped.

Incidents are saved as they come, the pipeline's state only now and then. After a crash the rows since that checkpoint
are judged again. They give the same ids, which the store already knows, so nothing is reported twice.
"""

import json
import logging
from collections import Counter

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import MINUTE, end_times
from vedette.detector.pipeline import Pipeline, Step
from vedette.errors import VedetteError
from vedette.features.clock import Clock
from vedette.features.windows import Windows
from vedette.incidents.allow import AllowList
from vedette.incidents.findings import of_incidents
from vedette.incidents.grouping import WEAK
from vedette.incidents.incident import Incident
from vedette.model.data import Model, TrafficModel
from vedette.sensor.near_misses import NearMisses
from vedette.sources.ordering import steady_clock
from vedette.store import statuses
from vedette.store.history_writer import HistoryWriter
from vedette.store.participants import Participants
from vedette.store.store import KEEP, Day, Store

# Rows are written late, as their connections time out. More than so many, later than this, are older traffic.
MAX_LATE_ROWS, MAX_DELAY = 100, 10 * MINUTE

_log = logging.getLogger("vedette")


class Journal:
    """One stream of traffic, called `name`. A store holds one checkpoint under each `slot`."""

    def __init__(
        self, store: Store, slot: str, name: str, model: Model, allow: AllowList | None, keep: int = KEEP
    ) -> None:
        self.store, self.slot, self.name, self.keep = store, f"checkpoint of {slot}", name, keep
        self.stream = name  # what its checkpoint says that it is of
        self.pipeline = Pipeline(model, allow, traffic=True)
        self.history: HistoryWriter | None = None  # committed with each checkpoint
        self.columns: list[str] = []  # of the latest rows, with their features
        self.changed = False  # whether an incident has opened or closed since `save`
        self.unlike = self.assessed = 0  # ended connections since it was made: those unlike the training traffic; all
        self._open: set[str] = set()
        self._grown: set[str] = set()
        self._closed: list[Incident] = []
        self._participants = Participants(store)
        self._near_misses = NearMisses(store)
        self._connections, self._suspicious, self._hits = Counter[str](), Counter[str](), Counter[str]()

    @property
    def clock(self) -> Clock:
        assert self.pipeline.extractor
        return self.pipeline.extractor.windows.clock

    @staticmethod
    def stored_stream(store: Store, slot: str) -> str | None:
        """What the checkpoint in a slot is of, if there is one."""
        about = store.get_value(f"checkpoint of {slot}, about")
        return about and json.loads(about)["stream"]

    def resume(self) -> None:
        """Carry on from the checkpoint, if it is of this stream and these features. Call it before `feed`."""
        if self.store.get_value(f"{self.slot}, about") != self._about():
            return
        try:
            facts = self.pipeline.restore(self.store.get_value(self.slot), str(self.store.path))
        except VedetteError as error:
            _log.warning("%s. Counting starts again; the stored incidents stay.", error)
            self.pipeline = Pipeline(self.pipeline.model, self.pipeline.allow, traffic=True)  # it may be half restored
            return
        self._open, self._grown = set(facts["open"]), set(facts["open"])
        self.end_harmless()

    def end_harmless(self) -> None:
        """After the rules may have changed."""
        self._close(self.pipeline.end_harmless())

    def feed(self, batch: pl.DataFrame, lookups: pl.DataFrame | None = None) -> Step:
        step = self.pipeline.feed(batch, lookups)
        if len(rows := step.assessed):
            self.columns = rows.columns
            ended = rows.filter(~pl.col("partial")) if "partial" in rows else rows
            days = ended.group_by(pl.col("ts").dt.date()).agg(pl.len(), (pl.col("score") >= WEAK).sum())
            for day, connections, suspicious in days.iter_rows():
                self._connections[str(day)] += connections
                self._suspicious[str(day)] += suspicious
                self.unlike, self.assessed = self.unlike + suspicious, self.assessed + connections
        if self.history:
            self.history.add(batch.with_columns(rows["score"]) if len(rows) else rows, lookups, step.flagged)
        self._participants.add(step.flagged, self.pipeline.account)
        self._near_misses.add(step, self.pipeline)
        self._hits.update(self.pipeline.rules.hits)
        self.pipeline.rules.hits.clear()
        ids = set(step.flagged["incident"].unique()) if len(step.flagged) else set()
        self.changed |= not ids <= self._open
        self._open |= ids
        self._grown |= ids
        self._close(step.closed)
        return step

    def use(self, model: Model) -> None:
        """Carry on with another model."""
        old = self.pipeline.model
        if self.columns:
            model.require(self.columns, self.name)
        if model.encoder.columns == old.encoder.columns:
            self.pipeline.model = model
        elif isinstance(old, TrafficModel) and old.untrained and isinstance(model, TrafficModel):
            self.pipeline.adopt(model)
        else:
            self.reset(model)

    def reset(self, model: Model | None = None) -> None:
        """End the open incidents and forget the windows: what follows is another time, or has other features."""
        old = self.pipeline
        self._close(old.builder.close())
        self.pipeline = Pipeline(model or old.model, old.allow, traffic=True)

    def end(self) -> None:
        """In place of `checkpoint`, when the stream is over: its incidents end, and its state is dropped."""
        self.reset()
        with self.store.writing():
            self.save()
            self.checkpoint()
            self.store.set_value(self.slot, None)
            self.store.set_value(f"{self.slot}, about", None)

    def unsaved(self) -> tuple[list[Incident], list[Incident]]:
        """The incidents that have closed since `save`, and the open ones that have grown."""
        return self._closed, self.pipeline.builder.current(list(self._grown)) if self._grown else []

    def save(self) -> list[Incident]:
        """Bring the stored incidents up to date, and return those that the store did not have."""
        closed, grown = self.unsaved()
        with self.store.writing():
            new = self.store.save(closed) + self.store.save(grown, still_open=True)
            if (rules := self.pipeline.rules).all and (closed or grown):
                statuses.set_outcomes(self.store, rules.outcomes(of_incidents(closed + grown)))
            self._participants.save(self.pipeline.account)
        self._closed, self._grown, self.changed = [], set(), False
        return new

    def checkpoint(self) -> int:
        """Store the state and the traffic counts, and give the state's size. `save` must come first."""
        state = self.pipeline.checkpoint({"open": sorted(self._open)})
        with self.store.writing():
            self.store.set_value(self.slot, state)
            self.store.set_value(f"{self.slot}, about", self._about())
            self.save_counts()
            if self.history:
                self.history.commit()
            self.look_back()
            prune(
                self.store, self.keep, self.pipeline.account
            )  # only now: one that was judged again would count as new
        return len(state)

    def look_back(self) -> None:
        """Complete the stored incidents' hosts, once the history has been committed."""
        self._participants.look_back(self._open, self.pipeline.account)

    def release_memory(self) -> None:
        """Move the windows into fresh tables. The old ones hold every page that a flood, or a month, has touched."""
        assert self.pipeline.extractor
        windows = Windows(self.pipeline.account)
        windows.restore(self.pipeline.extractor.windows.state())
        self.pipeline.extractor.windows = windows

    def save_counts(self) -> None:
        self.store.add_traffic(Day(day, count, self._suspicious[day]) for day, count in self._connections.items())
        self._near_misses.save(self.pipeline)
        statuses.add_hits(self.store, self._hits)
        self._hits.clear()
        self._connections.clear()
        self._suspicious.clear()

    def _about(self) -> str:
        return json.dumps({"stream": self.stream, "features": sorted(self.pipeline.model.encoder.columns)})

    def _close(self, incidents: list[Incident]) -> None:
        self._closed += incidents
        self._open -= {incident.id for incident in incidents}
        self.changed |= bool(incidents)


def prune(store: Store, keep: int, account: Account) -> None:
    account.count(f"old incidents dropped: the store keeps {keep:,}", store.prune(keep))


def rows_before(rows: pl.DataFrame, clock: int) -> int:
    """How many rows come before the traffic catches up with a clock."""
    return int(np.searchsorted(steady_clock(end_times(rows), end_times(rows)), clock))
