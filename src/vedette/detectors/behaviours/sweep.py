"""Sweep: one source tries one port on many hosts, in a second or over a day."""

from dataclasses import dataclass

import polars as pl

from vedette.detectors.behaviour import FAMILIAR, Evidence, Probing, Row, beyond_usual, elapsed, housekeeping
from vedette.detectors.behaviours.lateral_movement import SERVICES
from vedette.features.selection import Selection
from vedette.features.summaries import Distinct, Shed
from vedette.incidents.incident import LOW, MEDIUM
from vedette.kernels.index import combine
from vedette.text import counted


@dataclass(frozen=True)
class SweepSettings:
    min_hosts: float = 25  # inside, and not servers that many use; a desk knows a few printers and colleagues
    min_outside: float = 60  # bare outside addresses that do not answer; calls and dead links come to a few dozen
    times_usual: float = 3


class Sweep(Probing):
    name = verdict = "sweep"
    title = "Sweep"
    tactic, techniques, Settings = "discovery", ("T1018", "T1046"), SweepSettings
    usual_by, floor = "device", 8

    def __init__(self, settings: SweepSettings, shed: Shed) -> None:
        self.settings, self.hosts = settings, Distinct(shed)
        self.narrow = lambda rows: self.known.clients(rows) < self.known.shared  # not to a shared server

    def select(self) -> pl.Expr:
        inside = pl.col("direction").is_in(["internal", "inbound"]) & ~pl.col("outbound")
        in_vain = pl.col("outbound") & pl.col("failed") & ~pl.col("named") & (pl.col("rarity") > FAMILIAR)
        reply = (pl.col("proto") != "icmp") & pl.col("src_port").is_between(1, 1023) & (pl.col("port") >= 1024)
        counts = (inside | (in_vain & ~pl.col("outage"))) & ~pl.col("partial")
        session = pl.col("port").is_in(list(SERVICES)) & ~pl.col("failed") & ~pl.col("empty")  # lateral movement's
        return counts & ~session & ~reply & ~housekeeping()

    def measure(self, rows: Selection) -> Evidence:
        keys = combine(rows["device_key"], rows["port_key"], rows["outbound"])
        found = self.hosts.add(rows, keys, rows["target_key"])
        server = self.known.servers(rows, destination_key="source_key") > 0
        return {"amount": found["distinct"], "since": found["since"], "count": found["count"], "server": server}

    def score(self) -> pl.Expr:
        least = pl.when("outbound").then(self.settings.min_outside).otherwise(self.settings.min_hosts)
        return beyond_usual(least, self.settings.times_usual)

    def causes(self) -> tuple[pl.Expr, pl.Expr]:
        return pl.lit(0), pl.when("outbound").then(pl.col("device_key") ^ 4).otherwise(super().causes()[1])

    def severity(self) -> pl.Expr:
        """A server that reaches every desk, and is answered, is likelier pushing patches."""
        return pl.when(pl.col("server") & ~pl.col("failed")).then(LOW).otherwise(MEDIUM)

    def reason(self, row: Row) -> str:
        port = "with pings" if row["proto"] == "icmp" else f"on {row['proto'].upper()} port {row['port']}"
        hosts = counted(row["amount"], "outside host" if row["outbound"] else "inside host")
        return f"{hosts} {port} in {elapsed(row)}" + self.baseline(f"{row['usual']:,.0f}", row)
