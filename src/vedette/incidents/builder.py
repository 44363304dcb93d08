"""From grouped connections to incidents.

Rows wait here until their group alerts or times out. Of an open incident only the few rows that its summary needs are
kept, so a flood of millions takes no more room than a scan of ten.
"""

import hashlib
from collections.abc import Callable

import numpy as np
import polars as pl

from vedette.connections import MEASURES, NAME_COLUMNS, SCHEMA, SECOND, WITH_PORTS, column_name, end_times, places_of
from vedette.incidents import behaviours, findings, probers
from vedette.incidents.grouping import TOTALS
from vedette.incidents.incident import LISTED, MAX_DISTINCT, UNUSUAL, Incident, Kind, Reason
from vedette.incidents.names import SUMMARISED, name_fields, with_domains
from vedette.incidents.picks import Picks, united
from vedette.incidents.severity import severity
from vedette.names.normalise import with_ascii_names

EXAMPLES = 5
_SPARE_ROWS = 20_000  # kept beyond need, so that thinning is rare
_MAX_CHUNKS = 16  # of a frame that grows batch by batch; more slow every operation on it
_ABOVE_ANY_SCORE = 1e12
_NEEDED = (
    "ts", "src_ip", "src_port", "dst_ip", "dst_port", "proto", "src_id", "dst_id", "port_id", "failed", "score",
    "cluster", "verdict", "group", "deadline", "alerted", "listed", *TOTALS,
)  # fmt: skip
_STRONGEST = pl.col("score").arg_max()

Explain = Callable[[pl.DataFrame], list[list[Reason]]]


class IncidentBuilder:
    """Takes rows with the columns that a grouper adds.

    `features` are the columns whose range an incident records, and `signs` the behaviours that some of them point to.
    A row may name a `behaviour` among the `kinds`, with its `severity` and since when it has gone on. Of two kinds in
    one incident, the earlier gives the verdict.
    """

    def __init__(
        self,
        features: list[str],
        explain: Explain,
        signs: dict[str, str] | None = None,
        kinds: dict[str, Kind] | None = None,
    ) -> None:
        self.features, self.explain, self.kinds = features, explain, kinds or {}
        self.signs = {name: kind for name, kind in (signs or {}).items() if name in features}
        self.waiting = self.kept = pl.DataFrame()
        self.locate: Callable[[list[Incident]], None] = lambda _: None  # sets their `cluster` by today's model
        self.review: Callable[[list[Incident]], None] | None = None  # may change the finished incidents
        self._thinned = 0
        self._evicted: list[int] = []

    def add(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows that now belong to an incident, earlier ones included, with their `incident` and `verdict`."""
        self._evicted += rows["evicted"].filter(rows["evicted"] > 0).to_list()
        flagged = self._release(_stack(self.waiting, with_ascii_names(rows) if "ts" in rows else rows))
        if flagged.is_empty():
            return flagged
        ids = dict(self.kept.select("group", "incident").unique().iter_rows()) if len(self.kept) else {}
        firsts = flagged.filter(pl.col("group").is_first_distinct() & ~pl.col("group").is_in(list(ids)))
        ids |= {first["group"]: _identity(first) for first in firsts.iter_rows(named=True)}
        flagged = flagged.with_columns_seq(incident=pl.col("group").replace_strict(ids, return_dtype=pl.String))
        named = flagged.with_columns_seq(pl.col("verdict").fill_null(UNUSUAL))
        self.kept = _stack(self.kept, self._thin(named) if len(named) > _SPARE_ROWS else named)
        if len(self.kept) > 2 * self._thinned + _SPARE_ROWS:
            self.thin()
        verdicts = {name: kind.verdict for name, kind in self.kinds.items()}
        behaviour = pl.col("behaviour").replace(verdicts) if "behaviour" in flagged else pl.lit(None)
        return flagged.with_columns_seq(verdict=pl.coalesce("verdict", behaviour, pl.lit(UNUSUAL)))

    def thin(self) -> None:
        """Keep of each open incident only the rows that its summary needs."""
        self.kept = self._thin(self.kept) if len(self.kept) else self.kept
        self._thinned = len(self.kept)

    def close(self, clock: int | None = None) -> list[Incident]:
        """End the incidents whose deadline the clock has passed, or all of them, in the order of their deadlines."""
        evicted, self._evicted = pl.col("group").is_in(self._evicted), []
        ended = pl.lit(True) if clock is None else (pl.max("deadline").over("group") < clock) | evicted
        if len(self.waiting):
            self.waiting = self.waiting.filter(~ended)
        if self.kept.is_empty() or not self.kept.select(ended.any()).item():
            return []
        rows, self.kept = self.kept.filter(ended), self.kept.filter(~ended)
        return self._summarise(rows)

    def end(self, ids: list[str]) -> list[int]:
        """Have the next `close` end these incidents, and give their groups."""
        groups = self.kept.filter(pl.col("incident").is_in(ids))["group"].unique().to_list()
        self._evicted += groups
        return groups

    def current(self, ids: list[str] | None = None) -> list[Incident]:
        """Open incidents as they stand: those with these ids, or all."""
        if self.kept.is_empty():
            return []
        return self._summarise(self.kept if ids is None else self.kept.filter(pl.col("incident").is_in(ids)))

    def state(self) -> dict[str, pl.DataFrame]:
        return {"waiting": self.waiting, "kept": self.kept}

    def restore(self, state: dict[str, pl.DataFrame]) -> None:
        self.waiting, self.kept = state["waiting"], state["kept"]
        for rows, own in ((self.waiting, []), (self.kept, ["incident"])):
            if len(rows) and (missing := {*_NEEDED, *self.features, *own} - set(rows.columns)):
                raise KeyError(min(missing))

    def _release(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Take out the rows of groups that have alerted. Those that waited come just before the row that alerted."""
        place = pl.col("place")
        first_alert = place.filter("alerted").min().over("group")
        numbered = rows.select("group", "alerted").with_row_index("place")
        turns = numbered.select(pl.when("alerted").then(place).otherwise(first_alert)).to_series()
        self.waiting = rows.filter(turns.is_null())
        flagged, turns = rows.filter(turns.is_not_null()), turns.drop_nulls()
        return flagged if turns.is_sorted() else flagged[np.argsort(turns.to_numpy(), kind="stable")]

    def _thin(self, rows: pl.DataFrame) -> pl.DataFrame:
        numbered = _numbered(rows)
        picks, naming = Picks(rows["group"]), rows.select(_naming_score()).to_series()
        wanted = [picks.head(EXAMPLES), picks.last(), places_of(rows["listed"]), picks.highest(naming)]
        summarised = [name for name in ("score", "ts", "duration", "proto", "failed", *SUMMARISED) if name in numbered]
        for column in numbered[list(dict.fromkeys([*summarised, *self.features]))]:
            is_number = column.dtype.is_numeric() or column.name == "ts"
            wanted.append(picks.extremes(column) if is_number else picks.distinct(column, MAX_DISTINCT))
        if "ts" in rows:
            wanted += [picks.highest(numbered["end"]), findings.sample(numbered)["place"].to_numpy()]
        busiest = probers.busiest(numbered)["place"].to_numpy()
        return rows[united(len(rows), *wanted, *behaviours.needed(rows), busiest)]

    def _summarise(self, rows: pl.DataFrame) -> list[Incident]:
        if rows.is_empty():
            return []
        fields = self._fields(rows) | (_traffic_fields() | name_fields(rows) if "ts" in rows else {})
        groups = _numbered(rows).group_by("group")
        summaries = groups.agg(pl.max("deadline"), pl.col("place").get(_STRONGEST), **fields).sort("deadline", "group")
        reasons = dict(zip(summaries["group"], self.explain(rows[summaries["place"]]), strict=True))
        if self.signs:
            self._add_other_attacks(rows.filter(behaviours.unexplained(rows)), reasons)
        incidents = map(_incident, summaries.select(list(fields)).iter_rows(named=True), reasons.values())
        by_group = dict(zip(reasons, incidents, strict=True))
        behaviours.describe(by_group, rows, self.kinds, self.signs, self.explain)
        probers.list_busiest(by_group, rows)
        if "ts" in rows:
            findings.record(by_group, rows.with_row_index("place"))
            self.locate(list(by_group.values()))
        if self.review:
            self.review(list(by_group.values()))
        return list(by_group.values())

    def _add_other_attacks(self, rows: pl.DataFrame, reasons: dict[int, list[Reason]]) -> None:
        """A scan and an upload by one host may share an incident. The stronger must not hide the other."""
        if rows.is_empty():
            return
        peak = pl.any_horizontal(pl.int_range(pl.len()) == pl.col(name).arg_max() for name in self.signs)
        elsewhere = pl.any_horizontal(
            pl.col(name) != pl.col(name).get(_STRONGEST) for name in ("src_id", "dst_id", "port_id")
        )
        others = rows.filter((peak & elsewhere).over("group"), pl.col("score") >= 1)
        if others.is_empty():
            return
        for group, (reason, *_) in zip(others["group"], self.explain(others), strict=True):
            kind = self.signs.get(reason.feature)
            if kind and all(self.signs.get(said.feature) != kind for said in reasons[group]):
                reasons[group].append(reason)

    def _fields(self, rows: pl.DataFrame) -> dict[str, pl.Expr]:
        """How a group's rows give the fields that every incident has."""
        shown = ranged = self.features
        if "ts" in rows:
            shown = [name for name in {**SCHEMA, **NAME_COLUMNS} if name in rows and name not in ("partial", "label")]
            ranged = [*self.features, "failed"]
        example = pl.struct(_example_field(name, "is_lookup" in rows) for name in shown)
        places = pl.concat([_STRONGEST, pl.int_range(pl.len(), dtype=pl.UInt32).head(EXAMPLES)])
        verdict = pl.col("verdict").get(_naming_score().arg_max())
        return ({"strongest": pl.struct(self.features).get(_STRONGEST)} if "ts" in rows and self.features else {}) | {
            "id": pl.first("incident"),
            "verdict": verdict,
            "severity": severity(pl.max("score"), verdict, pl.max("connections")),
            "score": pl.max("score").cast(pl.Float64).round(3),
            "cluster": pl.col("cluster").get(_STRONGEST),
            "connections": pl.max("connections"),
            "examples": example.gather(places.unique(maintain_order=True).head(EXAMPLES)),
            "ranges": pl.struct(_range(rows, name).alias(column_name(name)) for name in ranged),
        }


def _example_field(key: str, with_lookups: bool) -> pl.Expr:
    if key == "ts":
        return pl.col(key).dt.epoch("us")
    if with_lookups and key in MEASURES:
        return pl.when(pl.col("is_lookup").ne_missing(True)).then(key)
    return pl.col(key).alias(column_name(key))


def _range(rows: pl.DataFrame, name: str) -> pl.Expr:
    if rows.schema[name].is_numeric():
        return pl.concat_list(pl.min(name), pl.max(name))
    return pl.col(name).unique(maintain_order=True).implode()


def _traffic_fields() -> dict[str, pl.Expr]:
    has_port = pl.col("proto").is_in(WITH_PORTS)
    return {name: pl.max(name) for name in TOTALS} | {
        "start": pl.min("ts").dt.epoch("us"),
        "end": pl.max("end"),
        "sources": pl.col("src_ip").unique(maintain_order=True).head(LISTED),
        "targets": pl.col("dst_ip").unique(maintain_order=True).head(LISTED),
        "ports": pl.col("dst_port").filter(has_port).unique(maintain_order=True).head(LISTED),
        "protos": pl.col("proto").cast(pl.String).unique(maintain_order=True),
    }


def _numbered(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows with their `place`, and connections with their `end` and `dst_domain` too."""
    return (with_domains(rows).with_columns(end=end_times(rows)) if "ts" in rows else rows).with_row_index("place")


def _stack(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    # Columns can differ after a sensor has picked up a new model.
    return (
        pl.concat([first, second], how="diagonal_relaxed", rechunk=first.n_chunks() > _MAX_CHUNKS)
        if len(first)
        else second
    )


def _naming_score() -> pl.Expr:
    """Highest for the row that names the incident: a known attack's, if there is one."""
    return pl.col("score").cast(pl.Float64) + (pl.col("verdict") != UNUSUAL) * _ABOVE_ANY_SCORE


def _identity(first: dict) -> str:
    """An incident's id, from its first connection. The duration tells apart the interim rows of a very long one."""
    first = first | {column_name(key): first[key] for key in first if column_name(key) not in first}
    parts = [first.get(name) for name in ("src_ip", "src_port", "dst_ip", "dst_port", "proto", "duration")]
    if "ts" in first:
        parts[-1] = round(parts[-1] or 0)
    when = first["ts"].timestamp() if "ts" in first else first["verdict"]
    return hashlib.blake2b(repr([when, *parts]).encode(), digest_size=6).hexdigest()


def _incident(values: dict, reasons: list[Reason]) -> Incident:
    # Microseconds become seconds here, since Polars rounds a division differently for one row than for many.
    if "start" in values:
        values["start"], values["end"] = values["start"] / SECOND, values["end"] / SECOND
        for example in values["examples"]:
            example["ts"] /= SECOND
        # Whether a missing name is null or absent depends on what else was read.
        values["examples"] = [
            {name: value for name, value in example.items() if value is not None or name not in NAME_COLUMNS}
            for example in values["examples"]
        ]
    return Incident(**values, reasons=reasons)
