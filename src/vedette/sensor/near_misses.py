"""Gathering a stream's near misses, which `hunt` shows as `info`, until they are stored."""

import polars as pl

from vedette.detector.pipeline import Pipeline, Step
from vedette.incidents.findings import with_parties
from vedette.store import near_misses
from vedette.store.database import Database
from vedette.store.near_misses import KEEP, NearMiss

_KEY = ("address", "behaviour", "toward")
_FOR_KEYS = (
    "clock", "behaviour", "routine", "destination_cause", "direction", "src_ip", "dst_ip", "dst_name", "dst_port",
    "proto", "http_method", "is_lookup",
)  # fmt: skip
_MAX_WAITING = 20 * KEEP
_DROPPED = f"old near misses dropped: the store keeps {KEEP:,}"


class NearMisses:
    def __init__(self, store: Database) -> None:
        self.store = store
        self._waiting = pl.DataFrame()  # for each key its latest finding, and whether that `joined` an incident

    def add(self, step: Step, pipeline: Pipeline) -> None:
        parts = [_latest(rows, joined) for rows, joined in ((step.found, False), (step.flagged, True))]
        if parts := [rows for rows in parts if len(rows)]:
            rows = pl.concat([self._waiting, *parts], how="diagonal_relaxed", rechunk=True)
            rows = rows.sort("clock", "joined", maintain_order=True).unique(_KEY, keep="last", maintain_order=True)
            pipeline.account.count(_DROPPED, int((~rows["joined"][:-_MAX_WAITING]).sum()))
            self._waiting = rows.tail(_MAX_WAITING)

    def save(self, pipeline: Pipeline) -> None:
        if self._waiting.is_empty():
            return
        explaining = {name: detector for detector in pipeline.detectors.values() for name in detector.kinds}
        near = self._waiting.filter(~pl.col("joined"), pl.col("behaviour").is_in(list(explaining)))
        found = (
            NearMiss(
                address=row["address"],
                behaviour=row["behaviour"],
                destination=row["toward"],
                device=row["who"] if row["address"] == row["src_ip"] != row["who"] else None,
                score=round(row["behaviour_score"], 4),
                time=row["ts"].timestamp(),
                reason=str(explaining[row["behaviour"]].explain(row)),
            )
            for row in near.tail(KEEP).iter_rows(named=True)
        )
        dropped = near_misses.save(self.store, found, self._waiting.filter("joined").select(_KEY).rows())
        pipeline.account.count(_DROPPED, dropped + max(len(near) - KEEP, 0))
        self._waiting = pl.DataFrame()


def _latest(rows: pl.DataFrame, joined: bool) -> pl.DataFrame:
    """A detector names the behaviour of a finding that comes near. The Internet's steady probing is no lead."""
    if rows.is_empty() or "behaviour" not in rows:
        return pl.DataFrame()
    inbound, columns = pl.col("direction") == "inbound", ("src_ip", "dst_ip", "destination_cause", "behaviour")
    wanted = pl.col("behaviour").is_not_null() & ~(inbound & pl.col("routine"))
    if joined:  # these can be many, and only their keys matter
        rows = rows.select(name for name in _FOR_KEYS if name in rows)
    rows = rows.filter(wanted if joined else wanted & ~pl.col("opens"))
    if (rows := rows.filter(pl.struct(columns).is_last_distinct())).is_empty():
        return rows
    return with_parties(rows).with_columns(
        address=pl.when(inbound).then("dst_ip").otherwise("src_ip"),
        toward=pl.when(~inbound & (pl.col("destination_cause") != 0)).then("whom").otherwise(pl.lit("")),
        joined=joined,
    )
