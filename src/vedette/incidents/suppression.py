"""The one engine for verdicts and the allow-list: what the rules in force make of findings, and so of incidents.

Where several rules cover a finding, the first of these decides: an allow entry without a behaviour, which says that
some traffic is never to be reported; a true verdict; any other allow entry; a false verdict.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from vedette.incidents.allow import AllowList, Entry
from vedette.incidents.feedback import Feedback, WideRule
from vedette.incidents.findings import CONFIRMED, LABEL, NO_NAME, SAMPLE, own_finding, with_parties
from vedette.incidents.grouping import FAINT, WEAK
from vedette.incidents.incident import UNUSUAL
from vedette.incidents.rule import SIZES, Rule

HARMLESS = ("false", "allowed")
Kind = Literal["exact", "blanket", "wide"]  # a Rule; an allow entry without one; a WideRule


@dataclass(frozen=True)
class InForce:
    """One rule, and where it comes from. The rules of one verdict share an id, which is their incident's."""

    id: str
    status: str  # that it gives: "true", "false" or "allowed"
    incident: str = ""  # that it was made from
    rule: Rule | None = None
    entry: Entry | None = None
    wide: WideRule | None = None
    verdict: str | None = None  # what the connections that it confirms are called

    @property
    def kind(self) -> Kind:
        return "wide" if self.wide else "exact" if self.rule else "blanket"

    @property
    def names(self) -> tuple[list[str], list[str]]:
        """The domains and the devices that it names."""
        rule, entry = self.rule or Rule(""), self.entry or Entry()
        sides = (*rule.destinations, *entry.domain), (*rule.devices, *entry.device)
        domains, devices = ([name for name in side if not re.search(NO_NAME, name)] for side in sides)
        return domains, devices

    def words(self) -> str:
        source = self.entry or self.wide or self.rule
        assert source
        return source.words()


class Outcome(NamedTuple):
    status: str
    rules: list[str]  # the ids of those that decide it


class Rules:
    """`hits` counts, by id, the findings that each rule has silenced or confirmed, until its owner clears it."""

    def __init__(self, feedback: Mapping[str, Feedback] | None = None, allow: AllowList | None = None) -> None:
        entries = allow.entries if allow else ()
        every = [InForce(entry.id, "allowed", entry.made_from, entry.rule, entry) for entry in entries]
        for name, given in (feedback or {}).items():
            status = "true" if given.true else "false"
            every += [InForce(name, status, name, wide=given.wide, verdict=given.verdict)] * bool(given.wide)
            for rule in given.rules:
                verdict = CONFIRMED if rule.behaviour == UNUSUAL else rule.behaviour.removeprefix(LABEL)
                every.append(InForce(name, status, name, rule, verdict=verdict))
        self.all = sorted(every, key=lambda one: (one.kind != "blanket", one.status != "true", one.status == "false"))
        self.hits = Counter[str]()
        self._places = {
            kind: [place for place, one in enumerate(self.all) if one.kind == kind]
            for kind in ("exact", "blanket", "wide")
        }
        # Exact rules by each party that they name, and under None if they take in others too.
        self._by_device, self._by_destination = (
            defaultdict[str | None, set[int]](set),
            defaultdict[str | None, set[int]](set),
        )
        self._hostile: set[int] = set()
        for place, rule in ((place, one.rule) for place, one in enumerate(self.all) if one.rule):
            for index, parties in ((self._by_device, rule.devices), (self._by_destination, rule.destinations)):
                for party in parties or ["/"]:
                    index[None if "/" in party else party].add(place)
            self._hostile |= {place} if rule.hostile else set()
        # With one more at the end, for the place -1 of a finding that no rule covers.
        self._ids, self._statuses, self._verdicts = (
            pl.Series(name, [*(getattr(one, name) for one in self.all), None], pl.String)
            for name in ("id", "status", "verdict")
        )

    @cached_property
    def by_id(self) -> dict[str, list[InForce]]:
        grouped: dict[str, list[InForce]] = {}
        for one in self.all:
            grouped.setdefault(one.id, []).append(one)
        return grouped

    @property
    def features(self) -> list[str]:
        """Those of an incident's features that `outcomes` may read."""
        limits = [(*one.rule.up_to, *one.rule.at_least) for one in self.all if one.rule]
        limits += [(*one.wide.ranges,) for one in self.all if one.wide]
        return sorted({*SIZES, *(name for names in limits for name in names)} - {*SAMPLE})

    def status(self, rows: pl.DataFrame) -> pl.Series:
        """What a person has called each finding: "true", "false", "allowed", or null. This counts no hits.

        Rows are connections or lookups with `direction` and `score`. One without a `behaviour` is taken for novelty's
        finding, or for that of the label in `verdict`.
        """
        places = self._decide(_named(rows), "exact", "blanket", "wide") if self.all and len(rows) else [-1] * len(rows)
        return self._statuses.gather(pl.Series(places, dtype=pl.Int64))

    def review(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Scored connections, with their own `score` and `verdict` overruled where a rule covers them."""
        if not (self._places["exact"] or self._places["wide"]):
            return rows
        wide = [test for _, test in self._wide_tests(rows)]
        chosen = rows.select(pl.any_horizontal(pl.col("score") >= FAINT, self._of_hostile(rows), *wide)).to_series()
        if not (chosen := chosen.fill_null(False)).any():  # a row without a name is of no named host
            return rows
        found, places = _named(rows.filter(chosen)), np.full(len(rows), -1)
        places[chosen.to_numpy()] = self._decide(found, "exact", "wide")
        status, score = pl.lit(self._statuses.gather(places)), pl.col("score")
        true, harmless = (status == "true").fill_null(False), status.is_in(HARMLESS).fill_null(False)
        self._count(places, rows.select(true | (score >= WEAK)).to_series())
        return rows.with_columns(
            score=pl.when(true).then(score.clip(lower_bound=1)).when(harmless).then(0).otherwise(score),
            verdict=pl.when(true).then(self._verdicts.gather(places)).when(~harmless).then("verdict"),
        )

    def unsilenced(self, rows: pl.DataFrame) -> pl.DataFrame:
        """One detector's or behaviour's findings, less the harmless. This comes before findings compete or add up."""
        return (
            self._without_harmless(rows, "exact", "blanket")
            if self._places["exact"] + self._places["blanket"]
            else rows
        )

    def reported(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The last step: whole connections, less those that a rule covers whatever they do."""
        return (
            self._without_harmless(rows, "blanket", "wide") if self._places["blanket"] + self._places["wide"] else rows
        )

    def outcomes(self, samples: pl.DataFrame) -> dict[str, Outcome]:
        """By id, the incidents that the rules settle, given `findings.of_incidents`. All others are new.

        An incident is true if one of its findings is, and false or allowed only if every one of them is.
        """
        if not self.all or samples.is_empty():
            return {}
        places = self._decide(samples, "exact", "blanket", "wide")
        rows = samples.select("incident", self._ids.gather(places), self._statuses.gather(places))
        # A wide rule goes by ranges that a sample does not hold, but it always covers its own incident.
        for one in (self.all[place] for place in self._places["wide"]):
            own = (pl.col("incident") == one.id) & (pl.col("status").fill_null("false") == "false")
            rows = rows.with_columns(
                pl.when(own).then(pl.lit(getattr(one, name))).otherwise(name).alias(name) for name in ("id", "status")
            )
        status, true = pl.col("status"), (pl.col("status") == "true").any()
        harmless = pl.when(status.null_count() == 0).then(status.min())  # "allowed" before "false"
        settled = rows.group_by("incident").agg(
            pl.when(true).then(pl.lit("true")).otherwise(harmless).alias("outcome"),
            pl.col("id").filter(~true | (status == "true")).unique(maintain_order=True),
        )
        return {name: Outcome(*outcome) for name, *outcome in settled.drop_nulls("outcome").iter_rows()}

    def _without_harmless(self, rows: pl.DataFrame, *kinds: Kind) -> pl.DataFrame:
        if rows.is_empty():
            return rows
        places = self._decide(_named(rows), *kinds, confirming=True)
        harmless = self._statuses.gather(places).is_in(HARMLESS).fill_null(False)
        if "wide" in kinds and "verdict" in rows:  # `review` has let these stand
            harmless &= rows["verdict"].is_null() | pl.Series(np.isin(places, self._places["blanket"]))
        self._count(places, (rows["score"] >= WEAK) & (harmless | ("exact" in kinds)))
        return rows.filter(~harmless)

    def _decide(self, rows: pl.DataFrame, *kinds: Kind, confirming: bool = False) -> np.ndarray:
        """For each row with a `finding` and its parties, the place in `all` of the rule that decides it, or -1."""
        places = np.full(len(rows), len(self.all))
        covered = list(self._exact(rows, only_true="exact" not in kinds) if "exact" in kinds or confirming else [])
        if "blanket" in kinds:
            entries = AllowList(tuple(entry for at in self._places["blanket"] if (entry := self.all[at].entry)))
            covered += zip(self._places["blanket"], map(np.flatnonzero, entries.each(rows)), strict=True)
        if "wide" in kinds:
            tests = rows.select(test.alias(str(place)) for place, test in self._wide_tests(rows))
            covered += [(int(test.name), test.arg_true().to_numpy()) for test in tests]
        for place, which in covered:
            places[which] = np.minimum(places[which], place)
        return np.where(places < len(self.all), places, -1)

    def _exact(self, rows: pl.DataFrame, *, only_true: bool) -> Iterator[tuple[int, np.ndarray]]:
        """The rows that each exact rule covers. Only rules whose parties meet in the rows cost any time."""
        if not self._places["exact"]:
            return
        kinds = _rows_by(rows, ["finding"], None)
        devices = _rows_by(rows, ["who", "src_ip"], self._by_device)
        destinations = _rows_by(rows, ["whom"], self._by_destination)
        possible = [
            set[int]().union(*(index.get(party, ()) for party in (None, *present)))
            for index, present in ((self._by_device, devices), (self._by_destination, destinations))
        ]
        for place in possible[0] & possible[1]:
            one = self.all[place]
            assert one.rule
            if only_true and one.status != "true":
                continue
            covers = one.rule.findings(
                harmless=one.status != "true", narrowed=bool(one.entry and one.entry.names_hosts)
            )
            if covers.isdisjoint(kinds):
                continue
            narrowing = [(kinds, covers)]
            for present, parties, index in (
                (devices, one.rule.devices, self._by_device),
                (destinations, one.rule.destinations, self._by_destination),
            ):
                narrowing += [(present, set(parties))] * (place not in index.get(None, ()))
            chosen = np.ones(len(rows), np.bool_)
            for present, wanted in narrowing:
                among = np.zeros(len(rows), np.bool_)
                for value in wanted & present.keys():
                    among[present[value]] = True
                chosen &= among
            if len(which := np.flatnonzero(chosen)):
                some = rows[which]
                match = one.rule.matches(some)
                yield place, which[match & AllowList((one.entry,)).matches(some) if one.entry else match]

    def _wide_tests(self, rows: pl.DataFrame) -> Iterator[tuple[int, pl.Expr]]:
        """Those of the wide rules whose hosts are in the rows."""
        wide = [(place, rule) for place in self._places["wide"] if (rule := self.all[place].wide)]
        for end in ("src_ip", "dst_ip") if wide else ():
            named = rows[end].is_in([host for _, rule in wide for host in rule.scope.get(end, ())])
            hosts = set(rows[end].filter(named).unique())
            wide = [(at, rule) for at, rule in wide if end not in rule.scope or not hosts.isdisjoint(rule.scope[end])]
        for place, rule in wide:
            yield place, rule.matches(rows.columns, self.all[place].status == "true")

    def _of_hostile(self, rows: pl.DataFrame) -> pl.Expr:
        """Whether a connection may be one that a rule confirms whatever its score."""
        devices = [device for device, places in self._by_device.items() if not places.isdisjoint(self._hostile)]
        if not devices or None in devices:
            return pl.lit(bool(devices))
        return pl.any_horizontal(pl.col(name).is_in(devices) for name in ("src_ip", "src_name") if name in rows)

    def _count(self, places: np.ndarray, counts: pl.Series) -> None:
        hit, numbers = np.unique(places[(places >= 0) & counts.to_numpy()], return_counts=True)
        for place, number in zip(hit, numbers, strict=True):
            self.hits[self.all[place].id] += int(number)


def _named(rows: pl.DataFrame) -> pl.DataFrame:
    return with_parties(rows).with_columns(finding=pl.coalesce("behaviour", own_finding()))


def _rows_by(
    rows: pl.DataFrame, columns: list[str], among: Mapping[str | None, object] | None
) -> dict[str, np.ndarray]:
    """For each value of these columns, the places of the rows that have it."""
    values = pl.concat(rows.select(value=name).with_row_index() for name in columns)
    if among is not None:
        values = values.filter(pl.col("value").is_in([value for value in among if value]))
    groups = values.group_by("value").agg("index")
    ends = np.cumsum(groups["index"].list.len().to_numpy())
    return dict(zip(groups["value"], np.split(groups["index"].explode().to_numpy(), ends), strict=False))
