"""Flood: far more connections to one host's port in a minute than it usually gets, with little or nothing in them."""

from dataclasses import dataclass

import polars as pl

from vedette.connections import MINUTE
from vedette.detectors.behaviour import Behaviour, Evidence, Row, beyond_usual, elapsed, retrying
from vedette.features.selection import Selection
from vedette.features.summaries import Shed, Totals
from vedette.incidents.incident import MEDIUM
from vedette.kernels.index import combine
from vedette.text import counted


@dataclass(frozen=True)
class FloodSettings:
    window: int = MINUTE  # connections are counted over one to two of these
    min_connections: float = 600  # ten a second; a client that retries makes one or two
    times_usual: float = 5


class Flood(Behaviour):
    name = verdict = "flood"
    title = "Flood"
    tactic, techniques, Settings = "impact", ("T1498", "T1499"), FloodSettings
    of_failures = True
    usual_by, floor = "destination", 100

    def __init__(self, settings: FloodSettings, shed: Shed) -> None:
        self.settings, self.arrivals = settings, Totals(shed, period=settings.window)

    def select(self) -> pl.Expr:
        retries = retrying()
        in_vain = (pl.col("failed") | pl.col("empty")) & ~pl.col("partial") & ~retries
        error = (pl.col("proto") == "icmp") & (pl.col("service") != "ping")  # a scanned host's replies
        error |= (pl.col("port") == 53) & (pl.col("baseline_users") > 0)  # a resolver whose upstream is down
        return in_vain & ~error & (pl.col("direction") != "broadcast")

    def measure(self, rows: Selection) -> Evidence:
        found = self.arrivals.add(rows, combine(rows["target_key"], rows["port_key"]))
        return found | {"amount": found["count"]}

    def score(self) -> pl.Expr:
        return beyond_usual(self.settings.min_connections, self.settings.times_usual)

    def causes(self) -> tuple[pl.Expr, pl.Expr]:
        return pl.col("target_key") ^ pl.col("port_key"), pl.lit(0)

    def severity(self) -> pl.Expr:
        return pl.lit(MEDIUM)

    def reason(self, row: Row) -> str:
        connections = counted(row["amount"], "unanswered or empty connection")
        usual = self.baseline(f"{row['usual']:,.0f}", row)
        return f"{connections} to {row['dst_ip']} on port {row['port']} in {elapsed(row)}{usual}"
