"""Port scan: one source tries many closed ports of one host, in a second or over a day."""

from dataclasses import dataclass

import polars as pl

from vedette.detectors.behaviour import Evidence, Probing, Row, beyond_usual, elapsed
from vedette.features.selection import Selection
from vedette.features.summaries import Distinct, Shed
from vedette.kernels.index import combine
from vedette.text import counted


@dataclass(frozen=True)
class ScanSettings:
    min_ports: float = 20  # closed ones; RPC and FTP use many ports, but those answer
    min_udp_ports: float = 60  # traceroute alone tries 30 to 50
    times_usual: float = 3


class Scan(Probing):
    name = verdict = "scan"
    title = "Port scan"
    tactic, techniques, Settings = "discovery", ("T1046",), ScanSettings
    of_failures = True
    usual_by, floor = "device", 5

    def __init__(self, settings: ScanSettings, shed: Shed) -> None:
        self.settings, self.ports = settings, Distinct(shed)

    def select(self) -> pl.Expr:
        # A server's late replies, each to another client port, look like connections that it began.
        reply = pl.col("src_port").is_between(1, 1023) & (pl.col("port") >= 1024)
        traceroute = (pl.col("proto") == "udp") & pl.col("port").is_between(33434, 33534)
        tried = pl.col("failed") & pl.col("proto").is_in(["tcp", "udp"]) & ~pl.col("partial")
        return tried & ~reply & ~traceroute

    def measure(self, rows: Selection) -> Evidence:
        pairs = combine(rows["device_key"], rows["target_key"], rows["port_key"] // 65536)
        found = self.ports.add(rows, pairs, rows["port_key"])
        return {"amount": found["distinct"], "since": found["since"], "count": found["count"]}

    def score(self) -> pl.Expr:
        least = pl.when(pl.col("proto") == "tcp").then(self.settings.min_ports).otherwise(self.settings.min_udp_ports)
        return beyond_usual(least, self.settings.times_usual)

    def reason(self, row: Row) -> str:
        ports = counted(row["amount"], f"closed {row['proto'].upper()} port")
        return f"{ports} of {row['dst_ip']} in {elapsed(row)}" + self.baseline(f"{row['usual']:,.0f}", row)
