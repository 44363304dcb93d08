"""The strongest evidence that each channel showed in training, whether or not the baseline then excuses it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.detectors.baseline import Baseline
from vedette.detectors.behaviour import Behaviour
from vedette.detectors.views import Views
from vedette.features.selection import Selection
from vedette.model.channel_clusters import CHANNEL, SCHEMA

BEHAVIOURS = ("beacon", "long-connection", "exfiltration", "dns-tunnel")  # those that judge one channel by itself
MIN_EVIDENCE = 0.5  # the score that it would have if its destination were rare
MAX_DEVICES = 32  # kept for one destination and port, as in the baseline
MAX_CHANNELS = 5000  # for each behaviour
POPULAR = 20_000  # rank of a domain

_KEY = ("device_key", "destination_key", "port_key")


class ChannelEvidence:
    def __init__(self, settings: Mapping[str, Mapping[str, Any]], account: Account) -> None:
        self._settings, self._account = settings, account
        self._best: dict[str, pl.DataFrame] = {}  # by behaviour: one measured row for each channel

    def add(self, behaviour: Behaviour, measured: Selection) -> None:
        """How rare a destination is can be told only at the end, so until then every one counts as rare."""
        if behaviour.name not in BEHAVIOURS:
            return
        alone = measured.with_columns(rarity=np.ones(len(measured)), usual=np.zeros(len(measured)))
        evidence = alone.evaluate(behaviour.score())
        if len(chosen := alone.with_columns(evidence=evidence).filter(evidence >= MIN_EVIDENCE)):
            rows = chosen.collect()
            rows = pl.concat([self._best.get(behaviour.name, rows.clear()), rows], how="diagonal_relaxed")
            order = rows.select(*_KEY, "evidence", "count", "ts").with_row_index().sort("evidence", "count", "ts")
            rows = rows[order.unique(_KEY, keep="last")["index"].sort()]
            self._best[behaviour.name] = self._bounded(rows) if len(rows) > 10 * MAX_CHANNELS else rows

    def channels(self, baseline: Baseline) -> pl.DataFrame:
        """A row of `SCHEMA` for each channel, scored as `hunt` would score it in the training traffic."""
        parts = [pl.DataFrame(schema=SCHEMA), *self._scored(baseline)]
        rows = pl.concat(parts, how="diagonal_relaxed").select(list(SCHEMA)).cast(SCHEMA)
        return strongest(rows.with_columns(pl.col("device").replace(*_renamed(baseline))))

    def _scored(self, baseline: Baseline) -> Iterator[pl.DataFrame]:
        views = Views(self._settings, self._account, baseline, hunting=True)
        for behaviour in (each for each in views.behaviours if each.name in self._best):
            rows = self._bounded(self._best[behaviour.name]).sort("clock", "device", "destination", "port")
            rows = rows.with_columns(*views.describe(rows)).with_columns(score=behaviour.score())
            lookups = behaviour.reads == "lookups"
            others = baseline.channels.filter(pl.col("kind").is_in(["outbound", *["lookup"] * lookups]))
            users = others.group_by("destination").agg(users=pl.n_unique("device"))
            count = pl.col("destination").replace_strict(users["destination"], users["users"], default=1)
            rows = rows.with_columns(users=count)  # a resolver that looks the name up is no user
            yield rows.with_columns(
                reason=pl.Series([f"{behaviour.title}: {behaviour.reason(row)}" for row in rows.iter_rows(named=True)]),
                behaviour=pl.lit(behaviour.name),
                kind=pl.lit("lookup" if lookups else "outbound"),
                proto=pl.col("proto").cast(pl.String),
                popular=(pl.col("rank_tier") <= POPULAR).fill_null(False),
                failing=pl.lit(False) if lookups else "failed",
                connections="count",
                **(_of_calls() if "calls" in rows else {"sent": pl.col("amount")}),
            ).select(pl.selectors.by_name(*SCHEMA, require_all=False))

    def _bounded(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The widely used go first, then the popular."""
        rows = rows.sort("evidence", "device", "destination", "port", descending=[True, False, False, False])
        turn = pl.int_range(pl.len()).over("destination_key", "port_key")
        rows = rows.filter(turn < MAX_DEVICES).sort(turn, pl.col("rank_tier").is_not_null(), maintain_order=True)
        shed = max(len(rows) - MAX_CHANNELS, 0)
        self._account.count(f"channels not clustered: the limit is {MAX_CHANNELS:,} per behaviour", shed)
        return rows.head(MAX_CHANNELS)


def _of_calls() -> dict[str, pl.Expr]:
    """A beacon that rotates makes too few calls to each destination for their size to tell."""
    sizes = {name: pl.when(~pl.col("rotating")).then(name) for name in ("sent", "received")}
    return sizes | {"period": pl.col("regular_seconds") / (pl.col("calls") - 1).clip(1)}


def strongest(rows: pl.DataFrame) -> pl.DataFrame:
    """Each channel once, the highest score first."""
    rows = rows.sort(-pl.col("score"), *CHANNEL, "behaviour", "ts")
    return rows.unique(CHANNEL, keep="first", maintain_order=True)


def _renamed(baseline: Baseline) -> tuple[pl.Series, pl.Series]:
    """Addresses, and the name of the one device that the baseline knows at each."""
    alone = baseline.devices.filter(pl.len().over("address") == 1)
    return alone["address"], alone["device"]
