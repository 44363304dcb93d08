"""The detector that runs every behaviour. It also reviews novelty's rows, since it knows whom they are between."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import SECOND, places_of
from vedette.detectors import labelled_channels
from vedette.detectors.base import BaseDetector, Learner, setting
from vedette.detectors.baseline import Baseline
from vedette.detectors.behaviours import BEHAVIOURS
from vedette.detectors.everyday import Everyday
from vedette.detectors.interleaving import Interleaver, as_connections
from vedette.detectors.learning import BaselineLearner
from vedette.detectors.thresholds import thresholds
from vedette.detectors.views import SETTINGS, Views
from vedette.features.selection import Selection, in_order
from vedette.incidents.grouping import FAINT, WEAK
from vedette.incidents.incident import LOW, Kind, Reason
from vedette.model.data import Frames, TrafficModel
from vedette.model.triage import LIFTED

_DEFAULTS = {name: asdict(kind()) for name, kind in SETTINGS.items()}
_NO_EVIDENCE = (FAINT + WEAK) / 2  # such a row only goes along with an incident between the same hosts
_INTERNAL = ("_key", "_cause")  # endings of columns that reasons do not read


@dataclass(frozen=True)
class DeviceViewsSettings:
    parts: Mapping[str, Mapping[str, Any]] = setting(_DEFAULTS, "by behaviour", "Each one's file gives the reasons.")
    hunting: bool = setting(False, "yes or no", "A baseline made from the judged traffic itself excuses nothing.")
    min_score: float = setting(1.0, "score", "What opens an incident; `hunt` lowers it, to show near misses.")
    loud: float = setting(100, "connections per minute", "So many to one port are no everyday traffic of any kind.")
    loud_probes: float = setting(10, "connections per minute", "The Internet's probes of one port come singly.")
    min_probers: int = setting(
        10, "outside addresses", "With so many in the baseline, the Internet's probing is steady."
    )


def _off_without(columns: set[str]) -> dict[str, str]:
    """The behaviours that need more than these columns, and what."""
    columns = columns | ({"failures"} if columns & {"state", "dst_packets"} else set())
    lacking = {
        each.name: [name for name in (each.reads, *each.needs, *["failures"] * each.of_failures) if name not in columns]
        for each in BEHAVIOURS
    }
    words = {"lookups": "DNS lookups", "failures": "state or dst_packets"}
    return {
        name: "needs " + ", ".join(words.get(one, one) for one in needs) for name, needs in lacking.items() if needs
    }


class DeviceViews(BaseDetector):
    name, Settings = "behaviours", DeviceViewsSettings
    applies_rules = True
    kinds = {each.name: Kind(each.verdict, each.title, each.techniques) for each in BEHAVIOURS}  # noqa: RUF012
    kinds[labelled_channels.NAME] = labelled_channels.KIND

    def __init__(self, model: TrafficModel, account: Account) -> None:
        super().__init__(model, account)
        self._lookups, self._has_begun = Interleaver(), False
        self._labelled = labelled_channels.LabelledChannels(model.channel_clusters)
        baseline = self._labelled.without(Baseline(**self.baseline))
        self.views = Views(self.settings.parts, account, baseline, hunting=self.settings.hunting)
        self.views.thresholds = thresholds(baseline.holdout, model.budget.incidents_per_day or 1)
        self._everyday = Everyday(self.views, self.settings.loud, self.settings.loud_probes, self.settings.min_probers)

    @classmethod
    def off_because(cls, model: TrafficModel) -> str | None:
        if not model.budget.incidents_per_day:
            return "they need a budget of incidents per day"
        if cls.name not in model.baselines:
            return "the model is older; `vedette train --update` on a day of traffic turns them on"
        return None

    @classmethod
    def behaviours_off(cls, model: TrafficModel) -> dict[str, str]:
        """Those that input like the training's cannot feed, and why."""
        columns = {*model.sample.columns, "connections"}
        columns |= {"lookups"} if len(model.baselines[cls.name]["channels"].filter(kind="lookup")) else set()
        return _off_without(columns)

    @classmethod
    def learner(cls, settings: DeviceViewsSettings, earlier: Frames, account: Account) -> Learner:
        return BaselineLearner(settings.parts, earlier, account)

    def add_lookups(self, lookups: pl.DataFrame) -> None:
        self._lookups.add(lookups)

    def findings(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self._has_begun:
            self._has_begun = True
            if off := _off_without({*rows.columns, "connections", "lookups"}):
                reasons = "; ".join(f"{name} ({why})" for name, why in off.items())
                self.account.note(f"Off for this input: {reasons}. The other detectors are on.")
        return self._found(*self._lookups.merge(rows, self.model.home))

    def catch_up(self) -> pl.DataFrame:
        return self._found(pl.DataFrame(), self._lookups.rest(self.model.home))

    def flush(self) -> pl.DataFrame:
        return self.catch_up()

    def explain(self, row: dict[str, Any]) -> Reason:
        if row["behaviour"] == labelled_channels.NAME:
            return self._labelled.explain(row)
        behaviour = next(each for each in self.views.behaviours if each.name == row["behaviour"])
        return Reason(behaviour.name, f"{behaviour.title}: {behaviour.reason(row)}", LIFTED * bool(row.get("lifted")))

    def state(self) -> Frames:
        return self.views.state() | self._lookups.state()

    def restore(self, state: Frames) -> None:
        if state:
            self.views.restore(state)
            self._lookups.restore(state)

    def _found(self, rows: pl.DataFrame, asked: pl.DataFrame) -> pl.DataFrame:
        """Rows that a behaviour or novelty reports, each once, and those that novelty must take back."""
        described = [self.views.describe(part) if len(part) else part for part in (rows, asked)]
        found, parts = self.views.findings(*described, keep=self.rules.unsilenced if self.rules.all else None), []
        found = self._labelled.over(found, self.views.known, *described, keep=self.rules.unsilenced)
        found = self.model.triage.lift(found, self.views.settings.near_miss)
        for whole, context in zip((rows, asked), described, strict=True):
            if whole.is_empty():
                continue
            if whole is rows:
                whole, reviewed = self._reviewed(rows, context)
            else:
                whole, reviewed = asked, np.zeros(len(asked), np.bool_)
            if len(found) and len(own := found.filter(found["is_lookup"] == (whole is asked))):
                places = np.searchsorted(whole["turn"].to_numpy(), own["turn"].to_numpy())
                reviewed[places] = False
                chosen = Selection(whole).collect(places)
                chosen = as_connections(chosen, self.model) if whole is asked else chosen
                parts.append(self._with_evidence(chosen, own))
            parts += [whole.filter(reviewed)] * bool(reviewed.any())
        return in_order(parts, "turn").drop("turn", "sees_lookups", strict=False)

    def _with_evidence(self, rows: pl.DataFrame, found: pl.DataFrame) -> pl.DataFrame:
        score, opens = pl.col("behaviour_score"), pl.col("behaviour_score") >= self.settings.min_score
        causes = ("destination_cause", "device_cause")
        new = [name for name in found.columns if name not in rows and (name in causes or not name.endswith(_INTERNAL))]
        low, direction = pl.col("severity") == LOW, pl.col("direction")
        # What a behaviour takes for administration, novelty must not make much of.
        administration = low & (direction == "internal") & pl.col("verdict").is_null()
        own = pl.when(administration).then(pl.col("score").clip(0, _NO_EVIDENCE)).otherwise("score")
        # The day's first probe that is news to novelty opens the incident for them all.
        probe = pl.col("failed") | pl.col("empty") | (score >= self.views.settings.near_miss)
        opens |= low & (direction == "inbound") & probe & (own >= WEAK)
        named = opens | (score >= min(self.views.settings.near_miss, self.settings.min_score))
        rows = rows.hstack(found.select(*new, behaviour_score="score"))
        if "channel_label" in rows:
            rows = rows.with_columns(verdict=pl.coalesce("channel_label", "verdict"))
        return rows.with_columns(
            behaviour=pl.when(named).then("behaviour"),
            opens=opens,
            since=pl.col("since") - pl.col("clock_offset") // SECOND,  # from the stream's time to the source's
            own_score=own,
            routine=low,
            score=pl.when(opens).then(pl.max_horizontal(own, score)).otherwise(own),
        )

    def _reviewed(self, rows: pl.DataFrame, context: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray]:
        """The rows with novelty's score lowered where it is everyday change, and which those are. Labels stand."""
        lowered, clusters = np.zeros(len(rows), np.bool_), self.model.clusters
        normal = rows["verdict"].is_null() & rows["cluster"].is_in(clusters.owners[clusters.normal].tolist())
        if (chosen := normal & (rows["score"] > _NO_EVIDENCE)).any():
            lowered[places_of(chosen)] = self._everyday(Selection(context, chosen))
            score = pl.when(pl.Series(lowered)).then(pl.lit(_NO_EVIDENCE, pl.Float32)).otherwise("score")
            rows = rows.with_columns(score=score)
        return rows, lowered
