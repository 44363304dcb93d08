"""Channels that a person has labelled as an attack: the baseline no longer excuses them, and they are reported."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from vedette.detectors.baseline import Baseline, Known, Table
from vedette.detectors.behaviour import Row
from vedette.incidents.incident import HIGH, Kind, Reason
from vedette.model.channel_clusters import ChannelClusters

NAME = "labelled-channel"
KIND = Kind(NAME, "Labelled channel", ())


class LabelledChannels:
    """A label covers its destination for every device and port, unless it is popular or had other users in training."""

    def __init__(self, clusters: ChannelClusters) -> None:
        alone = pl.n_unique("device").over("destination") >= pl.max("users").over("destination")
        self._channels = clusters.attacks().with_row_index("place").with_columns(whole=alone & ~pl.col("popular"))
        self._known: Known | None = None

    def without(self, baseline: Baseline) -> Baseline:
        """The baseline as if these channels had not been in it, however often they have been learned since."""
        if self._channels.is_empty():
            return baseline
        whole, own = self._channels.filter("whole")["destination"].implode(), ["device", "destination", "proto", "port"]

        def rest(frame: pl.DataFrame) -> pl.DataFrame:
            frame = frame.filter(~pl.col("destination").is_in(whole))
            return frame.join(self._channels, own, "anti", maintain_order="left")

        # A signature would excuse the same beacon at its next address.
        signed = pl.col("destination").str.starts_with("~")
        signed &= pl.struct("device", "port").is_in(
            self._channels.select(pl.struct("device", "port").implode()).to_series()
        )
        return replace(
            baseline,
            channels=rest(baseline.channels),
            usual=rest(baseline.usual.filter(~signed)),
            addresses=baseline.addresses.filter(~pl.col("address").is_in(whole)),
        )

    def _use(self, known: Known) -> None:
        self._known, keyed = known, known.keyed(self._channels)
        self._own = Table(keyed, ["profile_key", "destination_key", "port_key"], pl.min("place"))
        self._whole = Table(keyed.filter("whole"), ["destination_key"], pl.min("place"))

    def over(
        self, found: pl.DataFrame, known: Known, *described: pl.DataFrame, keep: Callable[[pl.DataFrame], pl.DataFrame]
    ) -> pl.DataFrame:
        """The behaviours' findings, and one for each row of a labelled channel. A behaviour's evidence is kept."""
        if self._channels.is_empty():
            return found
        if known is not self._known:  # a checkpoint brings other ids
            self._use(known)
        if not (parts := [part for rows in described if len(rows) and len(part := keep(self._labelled(rows)))]):
            return found
        labelled = pl.concat(parts, how="diagonal_relaxed")
        if len(found):
            found = found.filter(~pl.col("turn").is_in(labelled["turn"].implode()) | (pl.col("score") >= 1))
            found = found.join(labelled.select("turn", "channel_label"), "turn", "left")
            labelled = labelled.join(found, "turn", "anti")
        return pl.concat([found, labelled], how="diagonal_relaxed").sort("turn")

    @staticmethod
    def explain(row: Row) -> Reason:
        said = f"you labelled the traffic to {row['destination']} as {row['channel_label']}"
        return Reason(NAME, f"{KIND.title}: {said} (cluster {row['channel_cluster']})")

    def _labelled(self, rows: pl.DataFrame) -> pl.DataFrame:
        own = self._own(rows, -1)
        places = np.where(own >= 0, own, self._whole(rows, -1)).astype(np.int64)
        chosen = (places >= 0) & (rows["outbound"] | rows["is_lookup"]).to_numpy()
        channels = self._channels[places[chosen]]
        return rows.filter(chosen).with_columns(
            channels["channel_label"],
            channel_cluster=channels["cluster"],
            behaviour=pl.lit(NAME),
            score=pl.lit(1, pl.Float32),
            severity=pl.lit(HIGH, pl.Int8),
            since=pl.col("ts").dt.epoch("us") / 1e6,
            destination_cause="destination_key",
            device_cause=pl.when("named").then(0).otherwise("device_key").cast(pl.UInt64),
        )
