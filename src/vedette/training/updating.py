"""What new training takes over from an earlier model.

The old prototypes, cluster ids and labels stay as they are (but see `forgetting.py`). New rows that they account
for join them, and only the rest are clustered again. With no earlier model, every row is fresh.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from vedette.errors import VedetteError
from vedette.features.encoder import Encoder
from vedette.model.clusters import ARRAYS, Clusters, value_ranges
from vedette.model.data import Model
from vedette.training.calibration import MIN_HOLDOUT
from vedette.training.clustering import Placement
from vedette.training.vectors import Vectors

MAX_PROTOTYPES = 8192
MAX_INPUTS = 100  # names remembered
COVER = 0.5  # an old prototype accounts for rows this near

Flagged = Callable[[pl.DataFrame], tuple[np.ndarray, pl.Expr]]  # see `Training._flagged_by_old`


class Inheritance:
    def __init__(
        self,
        old: Model | None,
        rows: pl.DataFrame,
        vectors: Vectors,
        flagged: Flagged,
        *,
        hide_labels: bool,
        cover: float = COVER,
    ) -> None:
        self.old, self.fresh, self.count = old, rows, 0
        if old is None:
            return
        clusters = old.clusters
        self.count = len(clusters.owners)
        if self.count > MAX_PROTOTYPES:
            raise VedetteError(
                f"the model has grown past {MAX_PROTOTYPES:,} prototypes and takes no more; train a new one"
            )
        prototype, distance = clusters.nearest(vectors[rows["place"]], np.ones(self.count, bool))
        label = pl.lit(None, pl.String) if hide_labels else pl.col("label")
        attack = pl.Series(~clusters.normal[prototype])
        agrees = (label == pl.Series(clusters.names[prototype])).fill_null(True)
        agrees |= pl.Series(clusters.by_person[prototype])
        # What the model knows for an attack, or a person confirmed as one, must not slip into the baseline.
        known, confirmed = flagged(rows)
        hostile = pl.Series(known) & label.is_null()
        covered = (agrees & pl.Series(distance <= cover)) | (hostile & attack)
        rows = rows.with_columns(covered=covered, prototype=prototype.astype(np.int32)).filter(
            attack | ~(hostile | confirmed), pl.col("covered") | ~confirmed
        )
        self._covered = rows.filter("covered").with_columns(label=label).drop("covered")
        self.fresh = rows.filter(~pl.col("covered")).drop("covered", "prototype")

    def join(self, placement: Placement | None, encoder: Encoder) -> tuple[Clusters, pl.DataFrame]:
        """The old clusters followed by those placed on the fresh rows, and all rows with their prototypes."""
        if self.old is None:
            assert placement
            return placement.clusters(encoder), placement.rows
        old = self.old.clusters
        lows, highs = value_ranges(encoder.values(self._covered), self._covered["prototype"].to_numpy(), self.count)
        old = replace(old, lows=np.minimum(old.lows, lows), highs=np.maximum(old.highs, highs))
        if placement is None:
            return old, self._covered
        clusters, last = placement.clusters(encoder), max(old.trained)
        clusters = replace(clusters, owners=clusters.owners + last)
        arrays = [np.concatenate([getattr(old, name), getattr(clusters, name)]) for name in ARRAYS]
        trained = old.trained | {cluster + last: label for cluster, label in clusters.trained.items()}
        joined = Clusters(*arrays, trained=trained, given=old.given)  # type: ignore[misc, arg-type]
        rows = placement.rows.with_columns(pl.col("prototype") + self.count)
        return joined, pl.concat([self._covered, rows], how="diagonal").sort("place")

    def with_examples(self, labelled: pl.DataFrame) -> pl.DataFrame:
        """Labelled rows, after those in the old model's sample, so that a new classifier remembers old attacks."""
        if self.old is None:
            return labelled
        examples = self.old.sample.drop_nulls("label")
        examples = examples.select(name for name in labelled.columns if name in examples)
        return pl.concat([examples, labelled], how="diagonal_relaxed")

    def keeps_holdout(self, model: Model) -> bool:
        """Whether the old model's holdout is the better one for this new model."""
        assert self.old
        # A classifier's threshold rests on its own holdout. New rows cannot test it: those it flags were left out.
        tested = model.classifier is self.old.classifier and "doubt" in self.old.holdout
        return len(model.holdout) < MIN_HOLDOUT or (tested and self.old.thresholds.calibrated)

    def pass_on(self, model: Model) -> None:
        """Add the old model's sample and history to the new one's."""
        if (old := self.old) is None:
            return
        model.sample = pl.concat([old.sample, model.sample], how="diagonal_relaxed")
        if self.keeps_holdout(model):
            model.holdout = old.holdout
        before, now = old.provenance, model.provenance
        model.provenance = replace(
            now,
            inputs=(before.inputs + now.inputs)[-MAX_INPUTS:],
            labels=sorted({*before.labels, *now.labels}),
            rows=before.rows + now.rows,
            labelled_rows=before.labelled_rows + now.labelled_rows,
            som=None,
        )
