"""A bounded sample of any amount of input, in which rare behaviour survives.

Rows fall into strata of like behaviour. Thinning takes from the largest strata first, and the rows that stay take on
the `weight` of those that go, so counts and rates remain those of the whole input.
"""

from collections.abc import Iterable
from typing import Self

import numpy as np
import polars as pl

from vedette.features.traffic import FEATURES
from vedette.kernels.index import distinct_rows
from vedette.training.options import Options

MAX_ROWS, MAX_CELLS = 500_000, 40_000_000
MAX_CHANNELS = 200_000
CHANNEL = ["src_id", "dst_id", "port_id"]
_STRATIFYING_NUMBERS = 24  # more would make every row of a wide table a stratum of its own
_STRATUM_WIDTH = 2.5  # on a log scale: about a factor of 12


def thin(rows: pl.DataFrame, limit: int, by: str = "stratum") -> pl.DataFrame:
    """At most `limit` rows, in their order. Each value of `by` keeps its total weight."""
    if len(rows) <= limit:
        return rows
    chosen = rows.select(by, "sample_key", "weight").with_row_index("place")
    chosen = chosen.with_columns(total=pl.sum("weight").over(by), turn=pl.col("sample_key").rank("ordinal").over(by))
    chosen = chosen.bottom_k(limit, by=["turn", "sample_key", "place"]).sort("place")
    # A stratum's lowest keys are a fair draw from all of it, however often it was thinned, so they weigh the same.
    total, weight = pl.col("total"), pl.col("weight")
    weight = total.round() / pl.len().over(by) if by == "stratum" else total * (weight / weight.sum().over(by))
    return _rows_at(rows, chosen["place"]).with_columns(chosen.select(weight=weight))


def _rows_at(rows: pl.DataFrame, places: pl.Series) -> pl.DataFrame:
    """As `rows[places]` for rising places, which is several times as slow on a frame in many chunks."""
    chosen = np.zeros(len(rows), np.bool_)
    chosen[places.to_numpy()] = True
    return rows.filter(chosen)


class Sampler:
    """The sample does not depend on how the input was cut into batches."""

    identity = pl.col("row")  # what a row's `sample_key` is drawn from

    def __init__(self, limit: int = MAX_ROWS) -> None:
        self.limit = limit
        self._sample: list[pl.DataFrame] = []
        self._fresh: list[pl.DataFrame] = []

    def features(self, rows: pl.DataFrame) -> list[str]:
        return [name for name in rows.columns if name not in ("label", "row", "weight", "stratum", "sample_key")]

    def read(self, batches: Iterable[pl.DataFrame], name: str, options: Options) -> Self:
        """Take the rows of the input called `name`, with their features."""
        seen = 0
        for rows in batches:
            if options.update:
                options.update.require(rows.columns, name)
            self._add(self.stratified(rows, seen, options))
            seen += len(rows)
        return self

    def finish(self) -> pl.DataFrame:
        if self._fresh:
            self._take(pl.concat(self._fresh))
            self._fresh = []
        return self._sample[0]

    def stratified(self, rows: pl.DataFrame, first: int, options: Options) -> pl.DataFrame:
        """Add `row` (from `first`), `weight`, `stratum`, and `sample_key`: random, but fixed by the row and seed."""
        columns = self.features(rows) + ["label"] * (options.label_budget is None)
        numbers = [name for name in columns if rows.schema[name].is_numeric()]
        sizes = [(pl.col(name).abs().log1p() / _STRATUM_WIDTH).floor() for name in numbers[:_STRATIFYING_NUMBERS]]
        return rows.with_columns(
            row=pl.int_range(first, first + len(rows), dtype=pl.Int64),
            weight=pl.lit(1.0),
            stratum=rows.select(*(name for name in columns if name not in numbers), *sizes).hash_rows(),
        ).with_columns(sample_key=self.identity.hash(options.seed))

    def _add(self, batch: pl.DataFrame) -> None:
        self.limit = min(self.limit, MAX_CELLS // batch.width)
        self._fresh.append(batch)
        while sum(map(len, self._fresh)) >= self.limit:
            fresh = pl.concat(self._fresh)
            self._fresh = [fresh[self.limit :]]
            self._take(fresh[: self.limit])

    def _take(self, fresh: pl.DataFrame) -> None:
        self._sample = [thin(pl.concat([*self._sample, fresh]), self.limit).rechunk()]


class TrafficSampler(Sampler):
    # A connection draws the same key wherever in the input it stands.
    identity = pl.struct("ts", "src_port", *CHANNEL)
    _first_seen: tuple[pl.DataFrame, ...] = ()

    def features(self, rows: pl.DataFrame) -> list[str]:
        return [name for name in FEATURES if name in rows]

    def first_seen(self) -> pl.DataFrame:
        """The first row, with no weight, of each channel that thinning may have removed."""
        return pl.concat([self.finish().clear(), *self._first_seen]).with_columns(weight=0.0)

    def _take(self, fresh: pl.DataFrame) -> None:
        if sum(map(len, [*self._sample, fresh])) > self.limit:
            seen = pl.concat([*self._first_seen, *self._sample, fresh])
            firsts = seen.select(*CHANNEL, "direction", "failed").with_row_index()[distinct_rows(*seen[CHANNEL])[0]]
            self._first_seen = (_rows_at(seen, limit_channels(firsts)["index"]).rechunk(),)
        super()._take(fresh)


def limit_channels(channels: pl.DataFrame) -> pl.DataFrame:
    """At most MAX_CHANNELS rows: first one for each host's port and for each peer, then the answered ones.

    Among equals the earlier rows stay, so the latest traffic must come first for new peers to be learned.
    """
    if len(channels) <= MAX_CHANNELS:
        return channels
    host = pl.when(pl.col("direction") == "inbound").then("dst_id").otherwise("src_id")
    new_port, new_peer = (pl.struct(end, "port_id").is_first_distinct() for end in (host, "dst_id"))
    order = channels.select(pl.when(new_port).then(0).when(new_peer).then(1).otherwise(4) + 2 * pl.col("failed"))
    return channels[np.sort(np.argsort(order.to_series().to_numpy(), kind="stable")[:MAX_CHANNELS])]
