"""One day of judged traffic, summed up for learning. Its size follows the number of channels, not of connections."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import polars as pl

from vedette.account import Account
from vedette.detectors.baseline import Baseline
from vedette.detectors.baseline_builder import COUNTED, MAX_ROWS, amounts_of
from vedette.detectors.behaviour import Behaviour
from vedette.detectors.merged import Merged
from vedette.detectors.reported import Reported, described
from vedette.features.selection import Selection
from vedette.features.traffic import FEATURES
from vedette.model.data import Frames
from vedette.training.options import Options
from vedette.training.sampling import CHANNEL, MAX_CHANNELS, TrafficSampler, limit_channels, thin

SAMPLE_ROWS = 10_000
_HOLD = 100_000  # rows that wait to be merged
_MAX_PARTS = 256
_OF_ROWS = (
    "ts", "clock", "src_ip", "src_port", "dst_ip", "dst_port", *CHANNEL, "failed", "src_name", "dst_name",
    "http_method", "src_local", "dst_local", *FEATURES,
)  # fmt: skip


@dataclass(frozen=True)
class Digest:
    """A frame to which nothing was added has no columns."""

    counts: pl.DataFrame  # for `BaselineBuilder.count`
    amounts: pl.DataFrame  # for `BaselineBuilder.add_amounts`
    sample: pl.DataFrame  # connections with their features, weighted as for training
    first_seen: pl.DataFrame  # the first connection of each channel

    def frames(self) -> Frames:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def without(self, reported: Reported, baseline: Baseline) -> Self:
        def rest(rows: pl.DataFrame) -> pl.DataFrame:
            if rows.is_empty():
                return rows
            return rows.filter(~reported.covers(rows if "destination" in rows else described(rows), baseline))

        clean = type(self)(*map(rest, self.frames().values()))
        if self.counts.is_empty():
            return clean
        # The Internet's probes are reported daily, but the baseline keeps only the fact that they come.
        probe = (pl.col("direction") == "inbound") & (pl.col("failed") | pl.col("empty"))
        probes = self.counts.filter(probe).with_columns(failed=True, connections=0)
        return replace(clean, counts=stacked([clean.counts, probes]))

    @property
    def connections(self) -> int:
        """Exact where the behaviours ran, and else as the sample has it."""
        if len(self.counts):
            return int(self.counts.filter(~pl.col("is_lookup"))["connections"].sum())
        return round(self.sample["weight"].sum()) if len(self.sample) else 0


class Digester:
    """Makes a digest of what a pipeline judges. `earlier` is the start of the same day's."""

    def __init__(self, account: Account, earlier: Digest | None = None) -> None:
        self._account, self._rows, self._count = account, list[pl.DataFrame](), 0
        self._counts = Merged(COUNTED, ["connections"], bound=self._bound, hold=_HOLD)
        self._amounts = Merged([*COUNTED, "behaviour", "signature"], maxima=["amount"], bound=self._bound, hold=_HOLD)
        self._sample = self._first_seen = pl.DataFrame()
        if earlier:
            self._sample, self._first_seen = earlier.sample, earlier.first_seen
            for merged, rows in ((self._counts, earlier.counts), (self._amounts, earlier.amounts)):
                merged.parts += [rows] * bool(len(rows))

    def observe(self, batches: Sequence[pl.DataFrame], measured: list[tuple[Behaviour, Selection]]) -> None:
        """As `Views.observer`."""
        for rows in batches:
            if len(rows):
                self._counts.add(rows.filter(~pl.col("partial")).select(*COUNTED, connections=pl.lit(1, pl.Int64)))
        if amounts := [rows for each in measured if len(rows := amounts_of(*each))]:
            self._amounts.add(pl.concat(amounts, how="vertical_relaxed"))

    def add(self, rows: pl.DataFrame) -> None:
        """Take connections with their features."""
        ended = rows.filter(~pl.col("partial")) if "partial" in rows else rows
        if len(ended):
            self._rows.append(ended.select(name for name in dict.fromkeys(_OF_ROWS) if name in rows))
            self._count += len(ended)
        if self._count > _HOLD or len(self._rows) > _MAX_PARTS:
            self._merge_rows()

    def digest(self) -> Digest:
        self._merge_rows()
        for merged in (self._counts, self._amounts):
            merged.parts = [merged.frame()] if merged.parts else []
        counts, amounts = (next(iter(merged.parts), pl.DataFrame()) for merged in (self._counts, self._amounts))
        return Digest(counts, amounts, self._sample, self._first_seen)

    def _merge_rows(self) -> None:
        if not self._rows:
            return
        rows = stacked(self._rows).with_columns(label=pl.lit(None, pl.String))
        self._rows, self._count = [], 0
        weighted = TrafficSampler().stratified(rows, 0, Options())
        self._sample = thin(stacked([self._sample, weighted]), SAMPLE_ROWS).rechunk()
        seen = stacked([self._first_seen, weighted.with_columns(weight=0.0)])
        seen = seen.unique(CHANNEL, keep="first", maintain_order=True)
        self._shed(len(seen), MAX_CHANNELS)
        self._first_seen = limit_channels(seen).rechunk()

    def _bound(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The answered and the busiest stay."""
        self._shed(len(rows), MAX_ROWS)
        return rows.top_k(MAX_ROWS, by=[~pl.col("failed"), rows.columns[-1]]) if len(rows) > MAX_ROWS else rows

    def _shed(self, count: int, limit: int) -> None:
        self._account.count(f"channels not learned: the limit is {limit:,} per day", max(count - limit, 0))


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([frame for frame in frames if len(frame)] or [pl.DataFrame()], how="diagonal_relaxed")
