"""Batches in, incidents out. Files, a live sensor and a cluster all go through these stages, in this order:

1. extract: direction and windows
2. assess: each row's own score, which needs no state, as the rules in force review it
3. find: what the detectors report, less what the rules call harmless
4. group: findings into incidents
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from vedette import checkpoint
from vedette.account import Account
from vedette.checkpoint import Stage
from vedette.connections import NAME_COLUMNS, NORMAL, SCHEMA, Traffic, column_name
from vedette.detector.warm_up import sample_traffic
from vedette.detectors.base import BaseDetector
from vedette.detectors.registry import DETECTORS, kinds
from vedette.errors import VedetteError
from vedette.features.clock import NEVER
from vedette.features.extract import Extractor, is_kdd, table_rows
from vedette.features.selection import in_order, stacked
from vedette.features.traffic import FEATURES
from vedette.incidents.allow import AllowList
from vedette.incidents.builder import IncidentBuilder
from vedette.incidents.findings import of_incidents
from vedette.incidents.grouping import WEAK, Grouper, VerdictGrouper
from vedette.incidents.incident import Incident, Reason
from vedette.incidents.suppression import HARMLESS, Rules
from vedette.model.data import Model, TrafficModel
from vedette.scoring.scorer import Scorer
from vedette.sources.formats.flows import with_name_columns
from vedette.sources.reading import Input
from vedette.tables.scorer import TableScorer
from vedette.threads import ahead
from vedette.traffic.nearest_cluster import nearest_clusters
from vedette.traffic.scorer import TrafficScorer

_UNLIKE_AFTER, _UNLIKE_SHARE = 200, 0.5  # rows, and the suspicious share of them, that suggest the wrong model


class Findings(NamedTuple):
    """What a run of `total` rows brought, at whose end the clock had this reading."""

    rows: pl.DataFrame  # those that may come to belong to an incident
    total: int = 0
    clock: int | None = None


@dataclass
class Step:
    """What one batch brought."""

    flagged: pl.DataFrame  # rows that now belong to an incident, some perhaps from earlier batches
    closed: list[Incident]
    assessed: pl.DataFrame = field(default_factory=pl.DataFrame)  # from `feed` only: the batch, with its scores
    found: pl.DataFrame = field(default_factory=pl.DataFrame)  # from `feed` only: the findings, near misses included


class Pipeline:
    """One stream's state. `model` and `allow` may be replaced between batches."""

    def __init__(self, model: Model, allow: AllowList | None = None, *, traffic: bool | None = None) -> None:
        self._allow, self.account = allow, Account()
        self.rows = self.suspicious = 0
        self.builder: IncidentBuilder
        self.model, self._warned = model, False
        self._begin(model.on_traffic if traffic is None else traffic, "the input")

    @property
    def model(self) -> Model:
        return self._model

    @model.setter
    def model(self, model: Model) -> None:
        self._model, before = model, vars(self).pop("detectors", {})
        vars(self).pop("_scorer", None)
        self.allow = self._allow
        for name, earlier in before.items():
            if name in self.detectors and (state := earlier.state()):
                self.detectors[name].restore(state)

    # These two are made on first use, so that the first batch can be read meanwhile.

    @cached_property
    def _scorer(self) -> Scorer:
        return TrafficScorer(self.model) if isinstance(self.model, TrafficModel) else TableScorer(self.model)

    @cached_property
    def detectors(self) -> dict[str, BaseDetector]:
        if not isinstance(model := self.model, TrafficModel):
            return {}
        detectors = {kind.name: kind(model, self.account) for kind in DETECTORS if not kind.off_because(model)}
        for detector in detectors.values():
            detector.rules = self.rules
        return detectors

    @property
    def allow(self) -> AllowList | None:
        return self._allow

    @allow.setter
    def allow(self, allow: AllowList | None) -> None:
        self._allow = allow
        self.rules = Rules(self.model.rules if isinstance(self.model, TrafficModel) else None, allow)
        for detector in vars(self).get("detectors", {}).values():
            detector.rules = self.rules

    def adopt(self, model: TrafficModel) -> None:
        """Replace a model that had learned no features by one that has. Open incidents stay open."""
        state, self.model = self.builder.state(), model
        self.builder, features = self._new_builder(), model.sample.select(model.encoder.columns).schema
        for part, rows in state.items():  # lookups lack the features
            blank = {
                name: pl.lit(kind.categories[0] if isinstance(kind, pl.Enum) else 0, kind)
                for name, kind in features.items()
            }
            filled = {name: pl.coalesce(name, value) if name in rows else value for name, value in blank.items()}
            state[part] = rows.with_columns(**filled) if len(rows) else rows
        self.builder.restore(state)

    def run(self, source: Input, *, ids: bool = False) -> Iterator[Step]:
        """All of a source."""
        yield from self.steps(ahead(starmap(self.find, self.assessed(source, partial=True, ids=ids))))

    def run_batches(self, batches: Iterable[Traffic], name: str) -> Iterator[Step]:
        """All of a stream of traffic that the caller reads, with the detectors in its thread. `name` is for errors."""
        self._name = name
        return self.steps(starmap(self.find, self._overlapped(batches)))

    def steps(self, stream: Iterable[Findings]) -> Iterator[Step]:
        """Group a whole stream. Incidents still open when reading fails are reported before the error is raised."""
        try:
            yield from map(self.group, stream)
        except VedetteError:
            yield self.flush()
            raise
        yield self.flush()

    def assessed(
        self, source: Input, *, partial: bool = False, cup: bool = False, ids: bool = False
    ) -> Iterator[Traffic]:
        """Every row with its features and score, and the lookups. Reading and scoring each have a thread."""
        if not self.model.on_traffic:
            source.keep_tables()
        self._begin(source.kind == "connections", source.name)
        if self.allow and not self.extractor:
            raise VedetteError(f"{source.name} is a feature table, with no addresses for an allow-list to match")
        batches = source.traffic(partial=partial, content=not self.model.on_traffic, community_id=ids)
        return self._overlapped(batches, cup)

    def _overlapped(self, batches: Iterable[Traffic], cup: bool = False) -> Iterator[Traffic]:
        def assessed(batch: Traffic) -> Traffic:
            return batch.map(lambda rows: self.assess(self.extract(rows), cup=cup))

        read = ahead(batches, meanwhile=lambda: self._scorer)
        return ahead(map(assessed, read), meanwhile=lambda: self.detectors)

    def feed(self, batch: pl.DataFrame, lookups: pl.DataFrame | None = None) -> Step:
        """One batch of a stream that the caller reads."""
        rows = self.assess(self.extract(batch)) if len(batch) else batch
        found, total, clock = self.find(rows, lookups)
        step = self.group(Findings(found := stacked([found, self._overdue()]), total, clock))
        return Step(step.flagged, step.closed, rows, found)

    def warm_up(self, batch: pl.DataFrame) -> None:
        """Take rows as far as an incident, so that every kernel is compiled. This pipeline is of no use afterwards."""
        batch, lookups = sample_traffic(batch)
        rows = self.assess(self.extract(batch)).with_columns(score=pl.lit(1, pl.Float32))
        self.group(self.find(rows, lookups))
        self.group(Findings(rows))  # in case the detectors have excused them
        self.builder.thin()
        self.builder.close()

    def extract(self, batch: pl.DataFrame) -> pl.DataFrame:
        if not self.extractor:
            return table_rows(batch, self.model.encoder.columns)
        if isinstance(self.model, TrafficModel):
            self.extractor.home = self.model.home
        return self.extractor.add(batch)

    def assess(self, rows: pl.DataFrame, *, cup: bool = False) -> pl.DataFrame:
        """Add the columns of `Scorer.outcome`."""
        self.model.require(rows.columns, self._name)
        return self.rules.review(self._scorer.assess(rows, cup=cup))

    def find(self, rows: pl.DataFrame, lookups: pl.DataFrame | None = None) -> Findings:
        if lookups is not None:
            for detector in self.detectors.values():
                detector.add_lookups(lookups)
        if rows.is_empty():
            return Findings(pl.DataFrame())
        found = self._detected(rows) if self.model.on_traffic else rows.filter(pl.col("score") >= 1)
        clock = rows["clock"][-1] if self.extractor else None
        return Findings(self.rules.reported(found), len(rows), clock)

    def group(self, findings: Findings) -> Step:
        rows, total, clock = findings
        self.rows += total
        if len(rows):
            lookup = rows.get_column("is_lookup", default=pl.Series([False])).fill_null(False)
            self.suspicious += int(((rows["score"] >= WEAK) & ~lookup).sum())
        grouped = self.grouper.add(rows) if len(rows) else rows
        flagged = self.builder.add(grouped) if len(grouped) else grouped
        return Step(flagged, [] if clock is None else self.builder.close(clock))

    def last_findings(self) -> Findings:
        """Those that the end of the stream brings."""
        found = stacked([self._kept(detector, detector.flush()) for detector in self.detectors.values()])
        return Findings(self.rules.reported(found.drop("position", strict=False)))

    def _overdue(self) -> pl.DataFrame:
        """On a live stream, lookups do not wait for the connections' clock, which may stand still."""
        found = stacked([self._kept(detector, detector.catch_up()) for detector in self.detectors.values()])
        return self.rules.reported(found.drop("position", strict=False))

    def flush(self) -> Step:
        """The end of the stream."""
        flagged = self.group(self.last_findings()).flagged
        self.warn_if_unlike()
        return Step(flagged, self.builder.close())

    def end_harmless(self) -> list[Incident]:
        """End the open incidents that the rules now call harmless, so that whatever else follows is a new one."""
        assert isinstance(self.grouper, Grouper)
        outcomes = self.rules.outcomes(of_incidents(self.builder.current())) if self.rules.all else {}
        if not (ids := [name for name, outcome in outcomes.items() if outcome.status in HARMLESS]):
            return []
        self.grouper.end(self.builder.end(ids))
        return self.builder.close(NEVER)

    def warn_if_unlike(self) -> None:
        unlike = self.model.on_traffic and self.rows >= _UNLIKE_AFTER and self.suspicious > _UNLIKE_SHARE * self.rows
        if unlike and self.model.provenance.rows and not self._warned:  # `hunt` has learned nothing
            self._warned = True
            logging.getLogger("vedette").warning(
                "%.0f%% of this traffic is unlike the normal traffic that the model learned. Either an attack makes up "
                "most of it, or it is from another network and needs a model of its own.",
                100 * self.suspicious / self.rows,
            )

    def each(self, flagged: pl.DataFrame) -> pl.DataFrame:
        """Flagged rows as `detect --each` shows them."""
        reason = pl.lit(self._scorer.reasons.strongest(flagged))
        if "behaviour" in flagged:  # the evidence is the incident's, not any one row's
            titles = {name: kind.title for name, kind in kinds().items()}
            title = pl.col("behaviour").replace(titles)
            own = pl.when((pl.col("own_score") >= 1) | title.is_null()).then(reason)
            reason = pl.concat_str(title, *["subject"] * ("subject" in flagged), own, separator=": ", ignore_nulls=True)
        flagged = with_name_columns(flagged) if self.extractor else flagged
        return flagged.select(*self.shown(flagged).values(), "verdict", "score", "incident", reason=reason)

    def shown(self, rows: pl.DataFrame) -> dict[str, pl.Expr]:
        """The columns that came from the source, by their names in the output."""
        if self.extractor:
            return {name: pl.col(name) for name in (*SCHEMA, *NAME_COLUMNS) if name in rows}
        keys = [key for key in rows.columns if key in self.model.encoder.columns or key == "label"]
        return {column_name(key): pl.col(key).alias(column_name(key)) for key in keys}

    def checkpoint(self, facts: dict[str, Any] | None = None) -> bytes:
        """The state of a stream of traffic, with the caller's own `facts`, such as how far it has read."""
        return checkpoint.pack(self._stages(), facts or {})

    def restore(self, content: bytes, name: str) -> dict[str, Any]:
        """Make a new pipeline carry on where another stopped, and return the facts. `name` is for errors."""
        return checkpoint.restore(self._stages(), content, name)

    def _stages(self) -> dict[str, Stage]:
        """Those that have state, under the names that checkpoints know them by."""
        assert self.extractor and isinstance(self.grouper, Grouper)
        detectors = {f"detectors.{name}": detector for name, detector in self.detectors.items()}
        return {"windows": self.extractor.windows, **detectors, "grouper": self.grouper, "builder": self.builder}

    def _begin(self, traffic: bool, name: str) -> None:
        """A table's model can judge connections too, if its columns are KDD's."""
        model, self._name = self.model, name
        kdd = traffic and not model.on_traffic and is_kdd(model.encoder.columns)
        if traffic != model.on_traffic and not kdd:
            raise model.mismatch(name, "judge")
        self.extractor = Extractor(None, self.account, kdd=kdd) if traffic else None
        self.grouper = Grouper(self.account) if traffic else VerdictGrouper()
        self.builder = self._new_builder()

    def _new_builder(self) -> IncidentBuilder:
        model = self.model
        signs = {name: feature.sign for name, feature in FEATURES.items() if feature.sign and model.on_traffic}
        builder = IncidentBuilder(model.encoder.columns, self._explain, signs, kinds())
        builder.review = model.triage.lower if isinstance(model, TrafficModel) else None
        if model.on_traffic:
            builder.locate = self._locate
        return builder

    def _locate(self, incidents: list[Incident]) -> None:
        """An open incident's rows may have been scored by an earlier model, and its lookups by none."""
        for incident, cluster in zip(incidents, nearest_clusters(self.model, incidents), strict=True):
            incident.cluster = cluster

    def _detected(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Every detector's findings, in the order of the rows at which they arose."""
        rows, found = rows.with_row_index("position"), []
        for name, detector in self.detectors.items():
            if missing := detector.missing(rows.columns):
                self.account.count(f"rows not checked for {name}: they lack {', '.join(missing)}", len(rows))
            else:
                found.append(self._kept(detector, detector.findings(rows)))
        found = [part for part in found if len(part)]
        if len(found) <= 1:
            return stacked(found).drop("position", strict=False)
        # Of two findings for one connection the later detector's stands. A lookup comes before the row at its position.
        taken, standing = np.zeros(len(rows) + 1, np.bool_), []
        for part in reversed(found):
            places = part["position"].to_numpy()
            lookup = part["is_lookup"].fill_null(False).to_numpy() if "is_lookup" in part else np.zeros(len(part), bool)
            standing.append(part.with_columns(position=2 * places.astype(int) - lookup).filter(lookup | ~taken[places]))
            taken[places[~lookup]] = True
        return in_order(standing[::-1], "position").drop("position")

    def _kept(self, detector: BaseDetector, found: pl.DataFrame) -> pl.DataFrame:
        return found if detector.applies_rules else self.rules.unsilenced(found)

    def _explain(self, rows: pl.DataFrame) -> list[list[Reason]]:
        """What a finding's behaviour says, then the reasons for the row's own score."""
        trained = self.model.provenance.rows > 0  # `hunt` has a model that scores no row by itself
        reasons = self._scorer.reasons.explain(rows) if trained else [[] for _ in range(len(rows))]
        explaining = {name: detector for detector in self.detectors.values() for name in detector.kinds}
        for place, row in enumerate(rows.iter_rows(named=True) if "behaviour" in rows else ()):
            if detector := explaining.get(row["behaviour"]):
                reasons[place] = [detector.explain(row), *reasons[place]]
            elif kind := kinds().get(row["behaviour"]):  # its detector is off since a restart
                said = ": ".join(filter(None, (kind.title, row.get("subject"))))
                reasons[place] = [Reason(row["behaviour"], said), *reasons[place]]
        return reasons


def score_all(
    model: Model, source: Input, allow: AllowList | None = None, *, brief: bool = False, cup: bool = False
) -> pl.DataFrame:
    """Every row with its outcome. A `brief` frame has, of the source's columns, only `label` and traffic's `ts`."""
    pipeline, scored, seen = Pipeline(model, allow), [], 0
    outcome = {"_row": pl.UInt32, "verdict": pl.String, "incident": pl.String}
    flagged, scores = [pl.DataFrame(schema=outcome)], [pl.DataFrame(schema={"_row": pl.UInt32, "score": pl.Float32})]

    def group(findings: Findings) -> None:
        if "_row" in findings.rows:  # a detector's score replaces the row's own
            scores.append(findings.rows.select("_row", "score").drop_nulls("_row"))
        if "_row" in (members := pipeline.group(findings).flagged) and len(members):
            flagged.append(members.select(list(outcome)).drop_nulls("_row"))

    for rows, lookups in pipeline.assessed(source, cup=cup, ids=not brief):
        if len(rows):
            rows = rows.with_row_index("_row", seen)
            seen += len(rows)
            columns = [column for name, column in pipeline.shown(rows).items() if not brief or name in ("ts", "label")]
            scored.append(rows.select(*columns, "cluster", "score", *(["cup_class"] if cup else [])))
        group(pipeline.find(rows, lookups))
    group(pipeline.last_findings())
    source.account.counts.update(pipeline.account.counts)
    rows, members, given = pl.concat(scored), pl.concat(flagged), pl.concat(scores)
    places = np.full(seen, len(members))
    places[members["_row"]] = np.arange(len(members))
    members = pl.concat([members, pl.DataFrame({"verdict": [NORMAL]})], how="diagonal")[places]
    return rows.with_columns(
        rows["score"].scatter(given["_row"], given["score"]),
        members["incident"].is_not_null().alias("flagged"),
        *members["verdict", "incident"],
    )
