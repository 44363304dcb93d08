"""Long connection: a session, or one after another, that stays open to a rare destination for most of a day."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vedette.connections import SECOND, end_times
from vedette.detectors.behaviour import Behaviour, Evidence, Row, channel_keys, housekeeping
from vedette.features.selection import Selection
from vedette.features.summaries import Shed, Totals
from vedette.text import counted, span


@dataclass(frozen=True)
class LongConnectionSettings:
    min_session: float = 300  # seconds; browsers keep idle connections for less
    open_seconds: float = 7 * 3600  # score 1 at rarity 1: beyond any call, and at a named site beyond a working day
    max_seconds: float = 22 * 3600  # more adds nothing, so that push services of popular sites never count
    times_usual: float = 10  # of the baseline's open time, which may have been cut short by its end


class LongConnection(Behaviour):
    name = verdict = "long-connection"
    title = "Long connection"
    tactic, techniques, Settings = "command and control", ("T1071", "T1572"), LongConnectionSettings
    needs, floor = ("duration",), 1800

    def __init__(self, settings: LongConnectionSettings, shed: Shed) -> None:
        self.settings, self.sessions = settings, Totals(shed, ["seconds"], ["end"])

    def select(self) -> pl.Expr:
        long = pl.col("duration") >= self.settings.min_session
        return (
            (long | pl.col("resumed")) & pl.col("outbound") & (pl.col("resumed") | ~pl.col("failed")) & ~housekeeping()
        )

    def measure(self, rows: Selection) -> Evidence:
        seconds, ends = rows["duration"].to_numpy(), np.where(rows["doubted"], rows["clock"], end_times(rows)) / SECOND
        found = self.sessions.add(rows, channel_keys(rows), seconds=seconds, end=ends)
        covered = np.minimum(found.pop("seconds"), found.pop("end") - found["since"])  # parallel sessions count once
        return found | {
            "amount": np.maximum(covered, (ends - rows["open_since"].to_numpy()) * rows["resumed"].to_numpy())
        }

    def score(self) -> pl.Expr:
        seconds = pl.col("amount").clip(0, self.settings.max_seconds)
        new = seconds > self.settings.times_usual * pl.col("usual")
        return pl.col("rarity") * seconds / self.settings.open_seconds * new

    def reason(self, row: Row) -> str:
        sessions = f" in {counted(row['count'], 'session')}" * (row["count"] > 1)
        return f"open for {span(row['amount'])}{sessions} to {self.destination(row)}"
