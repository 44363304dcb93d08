"""Training where there is an older model of the traffic: that model reads it first, and keeps attacks out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy

import polars as pl

from vedette.connections import Traffic
from vedette.detector.hunting import from_itself
from vedette.detector.pipeline import Pipeline
from vedette.detector.spool import Spool, spooled
from vedette.detectors.baseline import Baseline
from vedette.detectors.device_views import DeviceViews
from vedette.detectors.reported import NO_INCIDENT, Reported, described
from vedette.errors import VedetteError
from vedette.features.traffic import FEATURES
from vedette.model.data import TrafficModel
from vedette.sources.reading import Input
from vedette.text import counted
from vedette.threads import ahead


@contextmanager
def unreported(source: Input, model: TrafficModel, *, labels: bool) -> Iterator[Iterator[Traffic] | None]:
    """The source's traffic without what incidents cover, or None if that is all. With `labels`, labelled rows stay."""
    if model.learning.progress is not None:
        raise VedetteError("this model is still building its first baseline with --learn; train a new one, or wait")
    with spooled() as spool:
        reported = Reported()
        baseline = Baseline(**model.baselines.get(DeviceViews.name, {}))
        if DeviceViews.name not in model.baselines and model.budget.incidents_per_day:  # so `hunt` must do
            model, hunting = copy(model), from_itself(source, spool, model.home)
            model.baselines, model.settings = model.baselines | hunting.baselines, model.settings | hunting.settings
            batches = ahead(spool)
        else:
            batches = ahead(spool.fill(source.traffic(community_id=False)))
        pipeline = Pipeline(model)
        if isinstance(detector := pipeline.detectors.get(DeviceViews.name), DeviceViews) and len(baseline.channels):
            detector.views.observer = lambda _, measured: reported.add_suspects(
                measured, pipeline.rules, source.account
            )
        for step in pipeline.run_batches(batches, source.name):
            reported.add(step.flagged, source.account)
        rest = _Rest(spool, lambda rows: reported.covers(described(rows, model.home), baseline), labels)
        incidents = set(reported.entries["incident"])
        why = f": the model reports them, in {counted(len(incidents - {NO_INCIDENT}), 'incident')}"
        why += ", or they may be a slow beacon's" * (NO_INCIDENT in incidents)
        why += ". To have an incident learned, mark it false and update again"
        source.account.note(f"{rest}{why * (rest.kept < rest.total)}.")
        yield iter(rest) if rest.kept else None


@contextmanager
def unconfirmed(source: Input, model: TrafficModel, *, labels: bool) -> Iterator[Iterator[Traffic]]:
    """The source's traffic without the attacks that the model's true verdicts cover."""
    with spooled() as spool:
        reported = Reported()
        hunting = from_itself(source, spool, model.home)
        hunting.rules = model.rules
        # The old baseline may have learned the attack, and `hunt` lacks what only a baseline shows, so both look.
        supplied = set(next(rows.columns for rows, _ in spool if len(rows)))
        needs = {FEATURES[name].needs for name in model.encoder.columns if name in FEATURES} - {None}
        for pipeline in map(Pipeline, [hunting, model] if needs <= supplied else [hunting]):
            for step in pipeline.run_batches(ahead(spool), source.name):
                reported.add(step.flagged.filter(pipeline.rules.status(step.flagged) == "true"), source.account)
        baseline = Baseline(**model.baselines.get(DeviceViews.name, {}))
        but_floods = Reported(reported.entries.filter((pl.col("source") != "") | (pl.col("service") == "")))

        def covers(rows: pl.DataFrame) -> pl.Series:
            """A flooded service's real visitors stay, since no earlier baseline will know them."""
            rows = described(rows, model.home)
            served = rows.select(
                ~pl.col("failed") & (pl.col("dst_bytes").fill_null(0) > 0 if "dst_bytes" in rows else True)
            )
            return but_floods.covers(rows, baseline) | (reported.covers(rows, baseline) & ~served.to_series())

        rest = _Rest(spool, covers, labels)
        if not rest.kept:
            raise VedetteError(
                f"all of {source.name} is like incidents that you marked true; --force discards verdicts"
            )
        if rest.kept < rest.total:
            source.account.note(f"{rest}: they are like incidents that you marked true.")
        yield iter(rest)


class _Rest:
    """The spooled traffic that `covers` does not pick. With `labels`, labelled rows stay."""

    def __init__(self, spool: Spool, covers: Callable[[pl.DataFrame], pl.Series], labels: bool) -> None:
        if spool.failure:
            raise spool.failure
        self._spool, self._covers, self._labels = spool, covers, labels
        sizes = [(len(rows), len(self._of(rows))) for rows, _ in spool]
        self.total, self.kept = map(sum, zip(*sizes, strict=True))

    def __iter__(self) -> Iterator[Traffic]:
        for rows, lookups in self._spool:
            yield Traffic(self._of(rows), None if lookups is None else self._of(lookups))

    def __str__(self) -> str:
        return f"Left out {self.total - self.kept:,} of {counted(self.total, 'connection')}"

    def _of(self, rows: pl.DataFrame) -> pl.DataFrame:
        if rows.is_empty():
            return rows
        covered = self._covers(rows)
        return rows.filter(~covered | (rows["label"].is_not_null() if self._labels and "label" in rows else False))
