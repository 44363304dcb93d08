"""Who talked to whom: the baseline that traffic gives of itself, where there is no other.

It is made from summaries. A summary needs nothing but its own rows, not even which addresses are inside, so a cluster's
workers can make them, and they merge in any order.
"""

from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from vedette.account import Account
from vedette.connections import SCHEMA, Traffic
from vedette.detectors.baseline import Baseline
from vedette.detectors.baseline_builder import COUNTED, BaselineBuilder
from vedette.detectors.interleaving import unicast
from vedette.detectors.merged import merged
from vedette.features.channels import lookup_rows
from vedette.features.home import Home
from vedette.features.traffic import has_failed, identify
from vedette.model.data import Frames

MAX_HELD = 1_000_000  # rows of summaries that wait to be merged
_AT_ONCE = 200_000  # bounds the scratch memory
_AS_THEY_ARE = ("src_ip", "dst_ip", "dst_port", "proto", "service", "src_name", "dst_name", "src_local", "dst_local")


def summary(rows: pl.DataFrame) -> pl.DataFrame:
    """Of connections or lookups: a row for all that differ in nothing that counts here, with their number."""
    if "query" in rows:
        return _summed(unicast(rows).select(pl.col("^(src_ip|dst_ip|dst_port|query|src_name)$"), connections=1))
    alike = {
        "src_port": pl.col("src_port") * (pl.col("proto") == "icmp"),  # its type
        "state": pl.when(has_failed(rows)).then(pl.lit("S0", SCHEMA["state"])).otherwise(pl.lit("SF", SCHEMA["state"])),
    }
    if "src_bytes" in rows and "dst_bytes" in rows:
        alike["src_bytes"] = (pl.col("src_bytes") + pl.col("dst_bytes") > 0).cast(pl.Int8)
    if "dst_packets" in rows:
        alike["dst_packets"] = (pl.col("dst_packets") > 0).cast(pl.Int8)
    if "http_method" in rows:
        alike["http_method"] = pl.when(pl.col("http_method") == "CONNECT").then("http_method")
    kept = rows.select_seq(*(name for name in _AS_THEY_ARE if name in rows), **alike, connections=1)
    return _summed(kept.filter(~rows["partial"]) if "partial" in rows else kept)


class ChannelCounts:
    """Takes each `summary`. `earlier` is a baseline to add to."""

    def __init__(self, home: Home, earlier: Frames, account: Account) -> None:
        self.home, self._builder = home, BaselineBuilder({}, Baseline(**earlier), account)
        self._held: dict[tuple[str, ...], list[pl.DataFrame]] = defaultdict(list)  # sources differ in their columns
        self._count = 0

    def add(self, summary: pl.DataFrame) -> None:
        self._held[tuple(summary.columns)].append(summary)
        self._count += len(summary)
        if self._count > MAX_HELD:
            self._learn()

    def add_traffic(self, batches: Iterable[Traffic]) -> None:
        for batch in batches:
            for rows in batch.frames:
                self.add(summary(rows))

    def baseline(self) -> Frames:
        self._learn()
        return self._builder.baseline(roles=None).frames()

    def _learn(self) -> None:
        while self._held:
            for alike in _summed(pl.concat(self._held.popitem()[1], rechunk=True)).iter_slices(_AT_ONCE):
                rows = lookup_rows(alike.with_columns(qtype=None)) if "query" in alike else alike
                rows = rows.with_columns_seq(dst_bytes=0) if "src_bytes" in rows else rows
                rows = self._builder.views.with_parties(identify(rows, self.home))
                self._builder.count(rows.select(COUNTED).with_columns(alike["connections"]))
        self._count = 0


def _summed(rows: pl.DataFrame) -> pl.DataFrame:
    return merged(rows.cast({"connections": pl.Int64}), rows.columns[:-1], sums=["connections"])
