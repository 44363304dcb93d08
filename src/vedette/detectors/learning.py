"""Learning the behaviours' baseline in one pass over the training traffic.

The later half is judged by what the earlier half taught, as it is learned, and those scores are the holdout that the
thresholds are set on. The middle is known only at the end, so the latest rows are kept until then.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import DAY, NORMAL
from vedette.detectors.ageing import without_outgrown
from vedette.detectors.baseline import Baseline
from vedette.detectors.baseline_builder import SLOT, BaselineBuilder
from vedette.detectors.interleaving import Interleaver
from vedette.detectors.roles import assign_roles
from vedette.detectors.views import READ
from vedette.features.home import Home
from vedette.features.traffic import identify
from vedette.model.data import Frames

MAX_HELD = 3_000_000  # rows, and so the most that the holdout covers
_TO_IDENTIFY = ("src_local", "dst_local", "dst_packets")  # again, once it is known which addresses are inside


class BaselineLearner:
    def __init__(self, settings: Mapping[str, Mapping[str, Any]], earlier: Frames, account: Account) -> None:
        self._builder = BaselineBuilder(settings, Baseline(**earlier), account)
        self._lookups, self._held, self._count = Interleaver(), deque[pl.DataFrame](), 0
        self._slots: set[int] = set()
        self.home: Home | None = None
        self.evidence = self._builder.evidence

    def add(self, rows: pl.DataFrame) -> None:
        if "label" in rows and rows["label"].null_count() < len(rows):
            rows = rows.filter((pl.col("label") == NORMAL).fill_null(True))
        self._hold(rows.select(name for name in (*READ, *_TO_IDENTIFY) if name in rows))

    def add_lookups(self, lookups: pl.DataFrame) -> None:
        self._hold(lookups.drop("answers"))

    def baseline(self, home: Home) -> Frames:
        self.home, held_out = home, False
        slots = [(batch["clock"] // SLOT).unique() for batch in self._held if "clock" in batch]
        times = np.unique(np.concatenate([[], *slots]))
        middle = times[len(times) // 2] * SLOT if len(times) > 1 else np.inf
        while self._held:
            batch = self._held.popleft()
            if not held_out and "clock" in batch and len(later := (batch["clock"] >= middle).arg_true()):
                self._learn(batch[: later[0]], held_out)
                self._builder.views.use(self._builder.baseline(assign_roles))
                batch, held_out = batch[later[0] :], True
            self._learn(batch, held_out)
        self._builder.add(self._lookups.rest(home), held_out=held_out)
        days = max(round(len(self._slots) * SLOT / DAY), 1)
        return without_outgrown(self._builder.baseline(assign_roles, days), self._builder.latest_amounts()).frames()

    def _hold(self, batch: pl.DataFrame) -> None:
        self._held.append(batch)
        self._count += len(batch)
        while self._count > MAX_HELD:
            self.home = self.home or Home.guess([each for each in self._held if "clock" in each])
            self._count -= len(self._held[0])
            self._learn(self._held.popleft(), held_out=False)

    def _learn(self, batch: pl.DataFrame, held_out: bool) -> None:
        assert self.home
        if "clock" not in batch:
            self._lookups.add(batch)
        elif len(batch):
            self._slots.update((batch["clock"] // SLOT).unique())
            merged = self._lookups.merge(identify(batch, self.home), self.home)
            self._builder.add(*merged, held_out=held_out)
