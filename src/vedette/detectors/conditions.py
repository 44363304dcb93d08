"""What the sensor or the uplink does to connections, and which must not be taken for a device's behaviour."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vedette.connections import MINUTE, SECOND, places_of
from vedette.features.selection import Selection
from vedette.features.summaries import Shed, Totals
from vedette.kernels.index import combine

MIDSTREAM = ("OTH", "SHR", "RSTRH")  # states of a connection whose first packet the sensor did not see


@dataclass(frozen=True)
class ConditionSettings:
    """An outage is more familiar channels failing in the last minutes than were answered in the last seconds."""

    failed_window: int = 2 * MINUTE  # a small network takes this long to try several
    answered_window: int = 15 * SECOND  # short, so that what was answered before the outage soon stops counting
    min_channels: float = 8  # one service that is down is no outage


class Conditions:
    """Adds `resumed` with `open_since`, and `outage`, to connections that have their rarity."""

    def __init__(self, settings: ConditionSettings, shed: Shed) -> None:
        self.settings, self.sockets = settings, Totals(shed)
        self.failing = Totals(shed, period=settings.failed_window)
        self.failed = Totals(shed, ["channels"], period=settings.failed_window)
        self.answered = Totals(shed, ["connections"], period=settings.answered_window)

    def add(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns_seq(**self._resumed(rows), outage=self._outage(rows))

    def _resumed(self, rows: pl.DataFrame) -> dict[str, np.ndarray]:
        """A sensor forgets an idle connection, and writes each later keep-alive as a new one. This joins them."""
        resumed, since = np.zeros(len(rows), np.bool_), np.zeros(len(rows))
        if len(parts := Selection(rows, chosen := rows["midstream"] & rows["outbound"])):
            places = places_of(chosen)
            socket = self.sockets.add(parts, combine(*parts.select("source_key", "target_key", "port_key", "src_port")))
            resumed[places], since[places] = socket["count"] > 1, socket["since"]
        return {"resumed": resumed, "open_since": since}

    def _outage(self, rows: pl.DataFrame) -> np.ndarray:
        """True only for failed connections."""
        familiar = (pl.col("direction") == "outbound") & (pl.col("baseline_users") > 0) & ~pl.col("partial")
        just_begun = pl.col("clock") - pl.col("ts").to_physical() < self.settings.answered_window
        answered = familiar & ~pl.col("failed") & just_begun
        marks = rows.select_seq(familiar=familiar, answered=answered)
        marked = Selection(rows).with_columns(*marks).filter(rows["failed"] | marks["answered"])
        outage, one_key = np.zeros(len(rows), np.bool_), np.ones(len(marked), np.uint64)
        answers = self.answered.add(marked, one_key, connections=marked["answered"])["connections"]
        if len(failed := marked.with_columns(answers=answers).filter(marked["failed"])):
            channels = combine(failed["device_key"], failed["destination_key"]) * failed["familiar"].to_numpy()
            first = (self.failing.add(failed, channels)["count"] == 1) & failed["familiar"].to_numpy()
            failures = self.failed.add(failed, one_key[: len(failed)], channels=first)["channels"]
            least = np.maximum(failed["answers"].to_numpy(), self.settings.min_channels)
            outage[places_of(rows["failed"])] = failures >= least
        return outage
