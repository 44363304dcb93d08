"""A model that follows its network, one digest at a time.

The prototypes move by ICLN's online rule, and new ones are placed where rows lie far from all. The thresholds keep
resting on the first holdout, and the largest upload never rises, so that neither can be pushed up a little each day.
"""

from copy import copy
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.detectors.ageing import without_outgrown
from vedette.detectors.baseline import SCHEMAS, Baseline
from vedette.detectors.baseline_builder import BaselineBuilder
from vedette.detectors.device_views import DeviceViews
from vedette.detectors.roles import assign_roles
from vedette.features.clock import stretches
from vedette.features.traffic import FEATURES
from vedette.model.data import TrafficModel
from vedette.networks.icln import ICLN
from vedette.training import clustering
from vedette.training.calibration import recalibrate
from vedette.training.digest import Digest, stacked
from vedette.training.estimators import Estimators
from vedette.training.forgetting import forget, forget_channel_clusters, known_channels, unlabelled
from vedette.training.options import Options
from vedette.training.sampling import thin
from vedette.training.steps import MAX_STORED_ROWS
from vedette.training.traffic import TrafficTraining
from vedette.training.updating import COVER, Inheritance
from vedette.training.vectors import Vectors

ROWS_PER_PROTOTYPE = 16  # a day; at ICLN's rate of 0.01, a prototype moves about a seventh of the way to them
NEW_PROTOTYPES = 16  # a day, at most
_FAR = 1.0  # from every prototype, for a row to get a new one; the tails of what is known need none
_KERNEL_WIDTH = 0.05  # only prototypes that crowd the same rows repel
_SIZES = ("src_bytes", "dst_bytes", "repeats_hour")  # whose maxima, by service, novelty takes from the sample
_UPLOADS = ("src_bytes", "upload_hour")


def learn_days(old: TrafficModel, days: list[Digest], latest: Digest) -> TrafficModel:
    """The model after these days, which hold nothing that was reported. `latest` only shows which uploads grow."""
    sample, first_seen = (stacked([getattr(day, name) for day in days]) for name in ("sample", "first_seen"))
    model = copy(old)
    if len(sample) and old.untrained:
        partly = [name for name in FEATURES if name in sample and sample[name].has_nulls()]  # not every source had them
        sample, first_seen = sample.drop(partly), first_seen.drop(partly, strict=False)
        model = _FirstTraining(old, sample, first_seen).run()  # type: ignore[assignment]
        model.copy_labels(old)
        model.clusters = replace(model.clusters, given={})  # the one cluster of an untrained model is gone
    elif len(sample):
        _follow(model, sample, first_seen, len(days))
    if any(len(day.counts) for day in days):
        model.baselines = model.baselines | {DeviceViews.name: _baseline(old, days, latest)}
        own = model.settings.get(DeviceViews.name, {})
        model.settings = model.settings | {DeviceViews.name: own | {"hunting": False}}
        forget_channel_clusters(model)
    return model


def _baseline(old: TrafficModel, days: list[Digest], latest: Digest) -> dict[str, pl.DataFrame]:
    settings = DeviceViews.settings_in(old)
    earlier = {} if settings.hunting else old.baselines.get(DeviceViews.name, {})
    builder = BaselineBuilder(settings.parts, Baseline(**earlier), Account())
    for day in days:
        if len(day.counts):
            builder.count(day.counts)
            builder.add_amounts(day.amounts)
    baseline = builder.baseline(assign_roles, len(days))
    if len(latest.amounts):
        baseline = without_outgrown(baseline, latest.amounts.cast({"proto": pl.String}))
    return earlier | {name: baseline.frames()[name] for name in SCHEMAS}


def _follow(model: TrafficModel, rows: pl.DataFrame, first_seen: pl.DataFrame, days: int) -> None:
    old, encoder = copy(model), model.encoder
    model.require(rows.columns, "the traffic")
    normal = old.normal(old.sample)
    usual = pl.all_horizontal(True, *(pl.col(name) <= normal[name].max() for name in _UPLOADS if name in normal))
    rows = rows.filter(usual).with_row_index("place")
    rows = rows.with_columns(content=rows.select(encoder.columns).hash_rows())
    vectors = Vectors(encoder, rows)
    clusters = model.clusters = replace(old.clusters, prototypes=_moved(old, rows, vectors))

    inherited = Inheritance(
        copy(model), rows, vectors, lambda _: (np.zeros(len(rows), bool), pl.lit(False)), hide_labels=True, cover=_FAR
    )
    placement = None
    if len(fresh := inherited.fresh):
        estimators = Estimators("auto", NEW_PROTOTYPES, None, {}, old.provenance.recipe.seed)
        placement = clustering.place(estimators, fresh, vectors, None, TrafficTraining.query_hints)
    model.clusters, rows = inherited.join(placement, encoder)
    rows = model.normal(rows)
    nearest = model.clusters.nearest(encoder.transform(first_seen), model.clusters.normal).prototype
    model.channels = known_channels([rows, first_seen.with_columns(prototype=nearest)], old, days)
    model.sample = stacked([old.sample, rows.select(name for name in old.sample.columns if name in rows)])
    forget(model, clusters)
    model.sample = _thinned(model.sample)
    period = old.provenance.period and [old.provenance.period[0], stretches(first_seen["ts"])["last"][-1]]
    model.provenance = replace(
        old.provenance, rows=old.provenance.rows + round(rows["weight"].sum()), period=period, som=None
    )
    recalibrate(model)


def _moved(model: TrafficModel, rows: pl.DataFrame, vectors: Vectors) -> np.ndarray:
    """The prototypes, after the unlabelled ones have learned from a few of the rows that they account for."""
    clusters = model.clusters
    free, prototypes = unlabelled(clusters), clusters.prototypes.copy()
    winner, distance = clusters.nearest(vectors[rows["place"]], np.ones(len(free), bool))
    own = rows.select("place", "sample_key", winner=winner).filter(free[winner] & (distance <= COVER))
    if len(own := own.filter(pl.col("sample_key").rank("ordinal").over("winner") <= ROWS_PER_PROTOTYPE)):
        seed = model.provenance.recipe.seed
        network = ICLN(
            int(free.sum()), resize=False, kernel_width=_KERNEL_WIDTH, seeding=prototypes[free], random_state=seed
        )
        prototypes[free] = network.partial_fit(vectors[own["place"]]).cluster_centers_
    return prototypes


def _thinned(sample: pl.DataFrame) -> pl.DataFrame:
    """Rows with a label, and those that hold a service's maximum, get the lowest key and so stay."""
    peaks = (
        (pl.int_range(pl.len()) == pl.col(name).arg_max()).over("service", "failed")
        for name in _SIZES
        if name in sample
    )
    key = pl.when(pl.any_horizontal(*peaks, pl.col("label").is_not_null() & (pl.col("label") != "normal"))).then(0)
    kept = sample.with_columns(own_key="sample_key", sample_key=key.otherwise("sample_key"))
    return thin(kept, MAX_STORED_ROWS, by="prototype").with_columns(sample_key="own_key").drop("own_key")


class _FirstTraining(TrafficTraining):
    """The training of a model that started with nothing, on the samples of its first days."""

    def __init__(self, old: TrafficModel, sample: pl.DataFrame, first_seen: pl.DataFrame) -> None:
        source: Any = SimpleNamespace(name="the sensor's first days", format=old.provenance.format)
        super().__init__(source, Options(incidents_per_day=old.budget.incidents_per_day))
        self.learners, self.home, self.first_seen, self._sample = {}, old.home, first_seen, sample

    def _read(self) -> tuple[pl.DataFrame, list[str]]:
        whole = [name for name in FEATURES if name in self._sample and not self._sample[name].has_nulls()]
        return self._sample, whole
