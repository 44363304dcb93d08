"""Training on connections."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import polars as pl

from vedette.connections import DAY, MINUTE, Traffic
from vedette.detectors.base import Learner
from vedette.detectors.baseline import Baseline
from vedette.detectors.device_views import DeviceViews
from vedette.detectors.learning import BaselineLearner
from vedette.detectors.novelty import Novelty, NoveltyScore
from vedette.detectors.registry import DETECTORS, learners
from vedette.features import profile
from vedette.features.clock import stretches
from vedette.features.extract import Extractor
from vedette.features.home import PRIVATE, Home
from vedette.features.traffic import FEATURES, identify
from vedette.incidents.suppression import Rules
from vedette.model.data import Budget, Model, Provenance, TrafficModel
from vedette.networks.nearest import nearest
from vedette.sources.reading import Input
from vedette.threads import ahead
from vedette.traffic.scorer import TrafficScorer
from vedette.training import holdout
from vedette.training.calibration import MIN_DAYS
from vedette.training.channel_clustering import cluster_channels
from vedette.training.clustering import QueryHints
from vedette.training.forgetting import forget, forget_channel_clusters, known_channels
from vedette.training.options import Options
from vedette.training.sampling import TrafficSampler
from vedette.training.steps import Training

_SLOT_LENGTH = 10 * MINUTE  # time is counted in slots that have traffic, so that gaps do not count
_SLOT = pl.col("clock").clip(pl.col("clock").slice(1).min()) // _SLOT_LENGTH  # a first row has no clock reading yet
_HOLDOUT_CUTS = (0.5, 0.75, 1.0)  # see `holdout.folds`
_MIN_SLOTS = 4  # with fewer, a quarter of the time cannot be held out, so rows are held out by their order
_MAX_EARLY_BATCHES = 8  # of lookups from before the first connection


class TrafficTraining(Training):
    old: TrafficModel | None
    default_budget, default_distance = Budget(incidents_per_day=1.0), 2.0
    query_hints, weights = QueryHints(_SLOT, ("src_id", "dst_id")), FEATURES
    too_little = "normal traffic to calibrate on (a day or more is best)"

    def __init__(self, source: Input, options: Options, batches: Iterable[Traffic] | None = None) -> None:
        """`batches` are learned in place of all the source's."""
        super().__init__(source, options)
        self._batches = batches

    def _read(self) -> tuple[pl.DataFrame, list[str]]:
        self.learners: dict[str, Learner] = {}
        sampler = TrafficSampler().read(ahead(self._extracted()), self.source.name, self.options)
        sample, home = sampler.finish(), self.old.home if self.old else Home(list(PRIVATE))
        self.home = Home.of(self.options.home) if self.options.home else home.learn(sample)
        self.first_seen = identify(sampler.first_seen(), self.home)
        return identify(sample, self.home), sampler.features(sample)

    def _extracted(self) -> Iterator[pl.DataFrame]:
        """Every row with its features. The detectors' learners see them on the way."""
        batches, account = self._batches or self.source.traffic(community_id=False), self.source.account
        extractor, early, has_begun = Extractor(None, account), deque[pl.DataFrame](maxlen=_MAX_EARLY_BATCHES), False
        for rows, lookups in ahead(batch.map(extractor.add) for batch in batches):
            if lookups is not None:
                account.count(
                    "lookups skipped: long before any connection", len(early[0]) if len(early) == early.maxlen else 0
                )
                early.append(lookups)
            if len(rows) and not has_begun:  # the first rows say which detectors can learn
                self.learners, has_begun = learners(rows.columns, self.old, account), True
                for learner in self.learners.values() if self.options.home else ():
                    learner.home = Home.of(self.options.home)
            while has_begun and early:
                lookups = early.popleft()
                for learner in self.learners.values():
                    learner.add_lookups(lookups)
            if len(rows):
                for learner in self.learners.values():
                    learner.add(rows if self.options.label_budget is None else rows.drop("label"))
                yield rows

    def _learn(self) -> pl.DataFrame:
        """The detectors' baselines need nothing of the clusters, so they are finished meanwhile."""
        with ThreadPoolExecutor(1) as pool:
            baselines = {name: pool.submit(learner.baseline, self.home) for name, learner in self.learners.items()}
            held_out = super()._learn()
            self._baselines = {name: baseline.result() for name, baseline in baselines.items()}
        return held_out

    def _flagged_by_old(self, rows: pl.DataFrame) -> tuple[np.ndarray, pl.Expr]:
        assert self.old
        score, known, _ = TrafficScorer(self.old).judge(rows)
        status = Rules(self.old.rules).status(rows.with_columns(score=score))
        return known, pl.lit((status == "true").fill_null(False))

    def _folds(self, which: pl.Series, with_classifier: bool) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Later stretches are held out against earlier ones."""
        rows = self.rows.filter(which)
        count = rows.select(_SLOT.n_unique()).item()
        self.holdout_days = count * (1 - _HOLDOUT_CUTS[0]) / (DAY // _SLOT_LENGTH)
        when = (_SLOT.rank("dense") - 1) / count if count >= _MIN_SLOTS else pl.int_range(pl.len()) / pl.len()
        return holdout.folds(rows, when, _HOLDOUT_CUTS)

    def _novelty(self, earlier: pl.DataFrame, later: pl.DataFrame) -> np.ndarray:
        channels, sample = earlier.select(profile.COLUMNS), earlier
        if old := self.old:
            channels = pl.concat([channels, old.normal(old.channels).select(profile.COLUMNS)])
            sample = pl.concat([sample, old.normal(old.sample)], how="diagonal_relaxed")
        distances = nearest(self.vectors[later["place"]], self._prototypes_of(earlier)[0])[1]
        return NoveltyScore(Novelty.settings_in(old), channels, sample)(later, distances)

    def _refits(self, held_out: pl.DataFrame) -> bool:
        return True  # the classifier that was measured has not seen the latest hours

    def _provenance(self) -> Provenance:
        periods = stretches(self.sample["ts"])
        times = [periods["first"][0], periods["last"][-1], *((self.old and self.old.provenance.period) or [])]
        return replace(super()._provenance(), period=[min(times), max(times)])

    def _model(self, **shared: Any) -> Model:
        model = TrafficModel(**shared, home=self.home, channels=self._channels(), holdout_days=self.holdout_days)
        model.settings = {detector.name: asdict(detector.settings_in(self.old)) for detector in DETECTORS}
        model.baselines = self._baselines
        if old := self.old:
            model.rules, model.baselines = dict(old.rules), old.baselines | model.baselines
            model.triage = old.triage
            model.learning = replace(old.learning, progress=None)
            if self.holdout_days < MIN_DAYS or self.inherited.keeps_holdout(model):
                model.holdout, model.holdout_days = old.holdout, old.holdout_days
        if isinstance(learner := self.learners.get(DeviceViews.name), BaselineLearner):
            found = learner.evidence.channels(Baseline(**model.baselines[DeviceViews.name]))
            earlier = (self.old or model).channel_clusters
            model.channel_clusters = cluster_channels(found, earlier, model.provenance.recipe.seed)
            forget_channel_clusters(model)
        return model

    def _finish(self, model: Model) -> None:
        if self.old and isinstance(model, TrafficModel):
            forget(model, self.old.clusters)

    def _channels(self) -> pl.DataFrame:
        """Who talked to whom: in an earlier model, in the sample, and in the rows that sampling removed."""
        prototypes = nearest(self.encoder.transform(self.first_seen), self.clusters.prototypes)[0]
        seen = [self.rows.filter(~self.outvoted), self.first_seen.with_columns(prototype=prototypes)]
        days = max(round(self.sample.select(_SLOT.n_unique()).item() * _SLOT_LENGTH / DAY), 1)
        return known_channels(seen, self.old, days)
