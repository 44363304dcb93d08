"""Connections and lookups that more than one source reports. The first report counts.

Two reports are of one connection if they have the same endpoints, in either direction, and overlap in time. A source
never repeats itself: what it reports twice, such as the pieces of a long flow, is kept.
"""

import secrets
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette import container
from vedette.account import Account
from vedette.connections import HOUR, SECOND, WITH_PORTS, end_times, start_times
from vedette.kernels.jit import kernel
from vedette.store import history_files as history
from vedette.store.database import Database

CAPACITY = 500_000  # reports of one kind
MAX_AGE, MIN_KEPT = 6 * HOUR, 50_000  # older reports go, unless so few are left
# By which two sources' clocks may differ. TCP does not reuse its ports so soon, where NTP or ping would.
TCP_SLACK, SLACK = 30 * SECOND, 3 * SECOND

_REPORT = pl.Schema({"key": pl.UInt64, "start": pl.Int64, "end": pl.Int64, "source": pl.UInt32})
_HISTORY = 0  # as a source
_RECENT_ROWS = 33


class Earlier(NamedTuple):
    """What the history held when a source was added: so many rows, of traffic up to about this time."""

    rows: int
    time: int


class Overlap:
    """For one `kind` of row, as the history names them."""

    def __init__(self, kind: str, account: Account, store: Database | None = None) -> None:
        self._kind, self._account, self._store = kind, account, store
        self._seed, self._reports = secrets.randbits(63), _REPORT.to_frame()

    def firsts(self, rows: pl.DataFrame, sources: np.ndarray, added: dict[int, Earlier]) -> np.ndarray:
        """Whether each row is the first report. `sources` number theirs from 1, and some of those were `added`."""
        new, slack = self._described(rows, sources), self._slack(rows)
        is_first = np.ones(len(rows), np.bool_)
        for source, earlier in added.items():
            asked = (sources == source) & (new["start"].to_numpy() < earlier.time + HOUR)
            if asked.any():
                known = self._from_history(new.filter(asked), earlier.rows)
                is_first[asked] = _compared(known, new.filter(asked), slack[asked])[0]
        is_near = self._reports["key"].is_in(new["key"].implode())
        is_first[is_first], kept = _compared(self._reports.filter(is_near), new.filter(is_first), slack[is_first])
        self._reports = pl.concat([self._reports.filter(~is_near), kept], rechunk=True)
        self._forget(int(np.median(new["start"][-_RECENT_ROWS:])))
        self._account.count(f"{self._kind} skipped: another source had them", int((~is_first).sum()))
        return is_first

    def state(self) -> container.Parts:
        return {"seed": np.array([self._seed]), "reports": self._reports}

    def restore(self, state: container.Parts) -> None:
        if state:
            self._seed, self._reports = int(state["seed"][0]), state["reports"]

    def _forget(self, now: int) -> None:
        self._reports = self._reports.filter(
            (pl.col("end") > now - MAX_AGE) | (pl.int_range(pl.len(), 0, -1) <= MIN_KEPT)
        )
        if len(self._reports) > CAPACITY:
            self._reports = self._reports.tail(CAPACITY)
            self._account.note(
                f"Only the last {CAPACITY:,} {self._kind} are compared between sources; one that another source "
                "reports later than that counts twice."
            )

    def _described(self, rows: pl.DataFrame, sources: np.ndarray) -> pl.DataFrame:
        if self._kind == history.LOOKUPS:
            key = pl.struct("src_ip", "query", "qtype").hash(self._seed)
        else:
            proto = pl.col("proto")
            ports = {side: pl.when(proto.is_in(WITH_PORTS)).then(f"{side}_port") for side in ("src", "dst")}
            src, dst = (pl.struct(f"{side}_ip", port, proto).hash(self._seed) for side, port in ports.items())
            key = src + dst
        times = {"start": start_times(rows), "end": end_times(rows), "source": sources}
        return rows.select(key=key).with_columns(pl.DataFrame(times)).cast(_REPORT)

    def _slack(self, rows: pl.DataFrame) -> np.ndarray:
        is_tcp = (rows["proto"] == "tcp").to_numpy() if "proto" in rows else np.zeros(len(rows), np.bool_)
        return np.where(is_tcp, TCP_SLACK, SLACK)

    def _from_history(self, asked: pl.DataFrame, before_row: int) -> pl.DataFrame:
        """The reports with these keys, among the rows that the history held, of about these hours."""
        found, starts = [_REPORT.to_frame()], asked["start"].to_numpy()
        hours = set(np.unique([(starts - TCP_SLACK) // HOUR, (starts + TCP_SLACK) // HOUR]).tolist())
        where = "kind = ? AND hour BETWEEN ? AND ? AND first_row < ?"
        if not self._store:
            return found[0]
        for file in history.listed(self._store, where, self._kind, min(hours), max(hours), before_row):
            if file.hour in hours:
                try:
                    rows = pl.read_parquet(history.folder_of(self._store) / file.name, glob=False)
                except history.UNREADABLE:
                    continue
                rows = history.conformed(rows.filter(pl.col("row") < before_row), self._kind)
                reports = self._described(rows, np.full(len(rows), _HISTORY))
                found.append(reports.filter(pl.col("key").is_in(asked["key"].implode())))
        return pl.concat(found).sort("start")


def _compared(known: pl.DataFrame, new: pl.DataFrame, slack: np.ndarray) -> tuple[np.ndarray, pl.DataFrame]:
    """Which of the `new` reports are firsts, and what to remember of both, oldest first."""
    reports = pl.concat([known, new])
    key, start, end, source = (column.to_numpy().copy() for column in reports)
    is_first, is_kept = np.ones(len(reports), np.bool_), np.zeros(len(reports), np.bool_)
    order = np.argsort(key, kind="stable")
    _mark(order, key, start, end, source, len(known), np.array(slack), np.empty_like(order), is_first, is_kept)
    return is_first[len(known) :], reports.with_columns(start=start, end=end).filter(is_kept)


@kernel(_nrt=False)
def _mark(
    order: np.ndarray,
    key: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    source: np.ndarray,
    known: int,
    slack: np.ndarray,
    kept: np.ndarray,
    is_first: np.ndarray,
    is_kept: np.ndarray,
) -> None:
    """Go through each key's reports as they came. A source's overlapping ones become one, so a flood leaves few."""
    count = 0
    for place in range(len(order)):
        row = order[place]
        if place and key[row] != key[order[place - 1]]:
            count = 0
        for at in range(count - 1 if row >= known else -1, -1, -1):
            other, near = kept[at], slack[row - known]
            if source[other] != source[row] and start[row] <= end[other] + near and start[other] <= end[row] + near:
                is_first[row] = False
                break
        if not is_first[row]:
            continue
        last = kept[count - 1] if count else row
        if count and source[last] == source[row] and start[last] - SLACK <= start[row] <= end[last] + SLACK:
            start[last], end[last] = min(start[last], start[row]), max(end[last], end[row])
        else:
            kept[count], is_kept[row] = row, True
            count += 1
