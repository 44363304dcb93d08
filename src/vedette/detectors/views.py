"""The channel and device views: every behaviour run over one stream, and their findings added up per device."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import DAY
from vedette.detectors.adding_up import AddingUp, ViewSettings
from vedette.detectors.baseline import Baseline, Known, Precedent, Table
from vedette.detectors.behaviour import KEPT, SIGNATURE, Behaviour, Probing, kept_where
from vedette.detectors.behaviours import BEHAVIOURS
from vedette.detectors.conditions import MIDSTREAM, Conditions, ConditionSettings
from vedette.detectors.destinations import Destinations
from vedette.detectors.rarity import Rarity, RaritySettings
from vedette.features.channels import Ids, with_channels
from vedette.features.clock import COLUMNS, on_stream_time
from vedette.features.selection import Rows, Selection
from vedette.features.summaries import CAPACITY, Distinct, Totals
from vedette.incidents.incident import LOW

READ = (
    "ts", *COLUMNS, "partial", "direction", "failed", "proto", "service", "src_ip", "src_port", "dst_ip",
    "duration", "state", "src_bytes", "dst_bytes", "src_packets", "src_id", "dst_id", "src_name", "dst_name",
    "http_method", "self_signed", "dst_port",
    "qtype", "rcode", "sees_lookups", "turn", "target_minute", "repeats_minute",
)  # fmt: skip
_GUESSING = "credential access"

SETTINGS: dict[str, type] = {"views": ViewSettings, "rarity": RaritySettings, "conditions": ConditionSettings}
SETTINGS |= {behaviour.name: behaviour.Settings for behaviour in BEHAVIOURS}


class Views:
    """Stateful over one stream. Rows need the columns of `identify`, `clock`, and a `turn` to be told apart by."""

    def __init__(
        self, settings: Mapping[str, Mapping[str, Any]], account: Account, baseline: Baseline, *, hunting: bool = False
    ) -> None:
        def shed(name: str, count: int) -> None:
            account.count(f"entries evicted by the {name} detector, commonest first: the limit is {CAPACITY:,}", count)

        chosen = {name: kind(**settings.get(name, {})) for name, kind in SETTINGS.items()}
        self.settings, self.ids = chosen["views"], Ids(secrets.randbits(63))
        self.behaviours = [kind(chosen[kind.name], partial(shed, kind.name)) for kind in BEHAVIOURS]
        self._selections = {one.name: one.select().alias(one.name) for one in self.behaviours}
        self.thresholds: dict[str, float] = {}  # by behaviour; 1 if not given
        # Sees what `findings` does: the described rows, and those that each behaviour measured.
        self.observer: Callable[[Sequence[pl.DataFrame], list[tuple[Behaviour, Selection]]], None] | None = None
        own = partial(shed, "rarity")
        self._rarities = {
            kind: Rarity(chosen["rarity"], own, lookups=kind == "lookups") for kind in ("connections", "lookups")
        }
        self.add_up = AddingUp(self.settings, own)
        self._conditions = Conditions(chosen["conditions"], own)
        self.use(baseline, hunting=hunting)

    def use(self, baseline: Baseline, *, hunting: bool = False) -> None:
        self.known = known = Known(baseline, self.ids, hunting=hunting)
        self._usual: dict[str, Table | Precedent] = {}
        self._like: dict[str, Precedent] = {}
        self._scores: dict[tuple[str, float, bool], pl.Expr] = {}
        usual = known.keyed(baseline.usual)
        destinations = Destinations(known)
        for rarity in self._rarities.values():
            rarity.use(known, destinations)
        for behaviour in self.behaviours:
            behaviour.use(known)
            own, keys = usual.filter(behaviour=behaviour.name), ["destination_key", "port_key"]
            if hunting or own.is_empty():
                continue
            if len(signed := own.filter(pl.col("destination").str.starts_with(SIGNATURE))):
                self._like[behaviour.name] = Precedent(signed, keys, pl.max("amount"))
            if behaviour.usual_by == "destination":
                self._usual[behaviour.name] = Table(own, keys, pl.max("amount"))
            else:
                by_channel = behaviour.usual_by == "channel"
                self._usual[behaviour.name] = Precedent(own, keys * by_channel, pl.max("amount"), one_peer=by_channel)

    def with_parties(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The columns that behaviours read, with each row's channel."""
        given, is_tcp, empty = set(rows.columns), pl.col("proto") == "tcp", pl.lit(False)
        if {"src_bytes", "dst_bytes"} <= given:
            empty = (pl.col("src_bytes") + pl.col("dst_bytes") == 0) & is_tcp
        empty |= (pl.col("service") == "ping") & (pl.col("direction") == "inbound")
        rows = rows[[name for name in READ if name in given]].rechunk()
        rows = rows.with_columns_seq(
            without_names=pl.lit("dst_name" not in given),
            self_signed=pl.col("self_signed").fill_null(False) if "self_signed" in given else False,
            empty=empty,
            is_lookup="qtype" in given,
            midstream=is_tcp & pl.col("state").is_in(MIDSTREAM).fill_null(False) if "state" in given else False,
        )
        return with_channels(rows, self.ids)

    def describe(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows as behaviours read them: `with_parties`, their device's profile, and their rarity."""
        lookups, rows = "qtype" in rows, self.known.with_profiles(on_stream_time(self.with_parties(rows)))
        rows = self._rarities["lookups" if lookups else "connections"].add(rows)
        exposed = (rows["direction"] == "inbound").to_numpy(writable=True)
        if exposed.any():
            exposed[exposed] = self.known.exposed(Selection(rows, exposed)) > 0
        return rows if lookups else self._conditions.add(rows.with_columns_seq(exposed=exposed))

    def measure(self, rows: pl.DataFrame) -> Iterator[tuple[Behaviour, Selection]]:
        """For each behaviour, the `described` rows that count, with their evidence."""
        reads = "lookups" if "qtype" in rows else "connections"
        running = [one for one in self.behaviours if one.reads == reads and all(name in rows for name in one.needs)]
        selections = rows.select_seq(self._selections[one.name] for one in running)
        for behaviour, selected in zip(running, selections, strict=True):
            if len(chosen := Selection(rows, selected)) and behaviour.narrow:
                chosen = chosen.filter(behaviour.narrow(chosen))
            if len(chosen):
                yield behaviour, chosen.with_columns(**behaviour.measure(chosen))

    def score(self, behaviour: Behaviour, rows: Selection) -> Selection:
        """The `measured` rows that are findings, with their `usual` amount, `score`, `severity` and causes."""
        key = (behaviour.name, self.thresholds.get(behaviour.name, 1), "target_minute" in rows)
        if key not in self._scores:
            self._scores[key] = self._score(behaviour, *key[1:])

        def kept(rows: Selection, usual: np.ndarray) -> Selection:
            rows = rows.with_columns(usual=usual)
            scores = rows.evaluate(self._scores[key])
            return rows.with_columns(score=scores).filter(scores >= KEPT)

        if behaviour.scored_by and not len(rows := rows.filter(rows[behaviour.scored_by].cast(pl.Boolean))):
            return rows
        stranger = (pl.col("direction") == "inbound") & isinstance(behaviour, Probing)
        if len(rows := kept(rows, np.zeros(len(rows)))) and behaviour.name in self._usual:  # which can only lower it
            rows = kept(rows, self.usual(behaviour.name, rows) * ~rows.evaluate(stranger).to_numpy())
        if len(rows) and (like := self._like.get(behaviour.name)) and (likes := behaviour.signature(rows, near=True)):
            amounts = (like(rows.with_columns(destination_key=self.ids.of_names(texts))) for texts in likes)
            rows = kept(rows, np.max([rows["usual"].to_numpy(), *amounts], axis=0))
        if not len(rows):
            return rows
        # The Internet never stops, so its scanning is one low incident a day, and its guessing another.
        today = (pl.col("clock") // DAY * 2 + (behaviour.tactic == _GUESSING)).cast(pl.UInt64)
        by_destination, by_device = (cause.cast(pl.UInt64) for cause in behaviour.causes())
        return rows.with_columns(
            *rows.select(
                "score",
                behaviour=pl.lit(behaviour.name),
                severity=pl.when(stranger).then(LOW).otherwise(behaviour.severity()).cast(pl.Int8),
                destination_cause=by_destination,
                device_cause=pl.when(stranger).then(today).otherwise(by_device),
            )
        )

    def _score(self, behaviour: Behaviour, threshold: float, has_rates: bool) -> pl.Expr:
        score = (behaviour.score() / threshold).cast(pl.Float32)
        if isinstance(behaviour, Probing) and has_rates:  # a single probe belongs with all the others
            singly = (pl.col("target_minute") < self.settings.single_probe) | (pl.col("proto") == "icmp")
            probe = ((pl.col("failed") | pl.col("empty")) & ~pl.col("exposed")) | (behaviour.tactic == _GUESSING)
            return kept_where((pl.col("direction") == "inbound") & probe & singly, score)
        return score

    def findings(
        self, *described: pl.DataFrame, keep: Callable[[pl.DataFrame], pl.DataFrame] | None = None
    ) -> pl.DataFrame:
        """At most one finding for each `turn`, in their order. Only those that a behaviour may `keep` take part."""
        measured = [each for rows in described if len(rows) for each in self.measure(rows)]
        if self.observer:
            self.observer(described, measured)
        found = [part for each in measured if len(part := self.score(*each))]
        return self.add_up([Selection(keep(part.collect())) for part in found] if keep else found)

    def usual(self, behaviour: str, rows: Rows) -> np.ndarray:
        """The baseline's amount of a behaviour, for each described row."""
        return self._usual[behaviour](rows) if behaviour in self._usual else np.zeros(len(rows))

    def state(self) -> dict[str, pl.DataFrame]:
        return {name: summary.state() for name, summary in self._summaries()} | {
            "ids": pl.DataFrame({"seed": [self.ids.seed]})
        }

    def restore(self, state: Mapping[str, pl.DataFrame]) -> None:
        """A summary that is newer than the checkpoint starts empty."""
        self.ids = Ids(state["ids"]["seed"][0])
        self.use(self.known.baseline, hunting=self.known.hunting)
        for name, summary in self._summaries():
            if name in state:
                summary.restore(state[name])

    def _summaries(self) -> Iterator[tuple[str, Totals]]:
        owners: list[tuple[str, Any]] = [
            ("views", self.add_up),
            ("conditions", self._conditions),
            *self._rarities.items(),
        ]
        owners += [(behaviour.name, behaviour) for behaviour in self.behaviours]
        for prefix, owner in owners:
            for name, part in vars(owner).items():
                if isinstance(part, Totals):
                    yield f"{prefix}.{name}", part
                elif isinstance(part, Distinct):
                    owners.append((f"{prefix}.{name}", part))
