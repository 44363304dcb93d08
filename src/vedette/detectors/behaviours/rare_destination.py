"""Rare destination: the start of an infection. One device reaches several rare, unnamed places within minutes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vedette.connections import HOUR, MINUTE
from vedette.detectors.behaviour import Behaviour, Evidence, Row, beyond_usual, channel_keys, elapsed
from vedette.features.selection import Selection
from vedette.features.summaries import Distinct, Shed, Totals
from vedette.kernels.index import combine
from vedette.text import counted, size


@dataclass(frozen=True)
class RareDestinationSettings:
    """Each channel weighs its rarity times the sum of these, and a device's channels add up."""

    contact: float = 0.35  # so that three bare addresses make an incident
    per_doubling: float = 0.08  # of its connections
    max_doublings: float = 5
    bulk: float = 0.15  # for a download of `bulk_bytes`, or for sending twice what was received
    bulk_bytes: float = 1e5  # the size of a small program
    session: float = 0.25  # for staying open for `session_seconds`
    session_seconds: float = 300
    min_handshake: float = 300  # bytes
    min_attempts: float = 4  # for a destination that never answers; fewer are one program's retries
    dead: float = 0.2  # beside them, for each that was tried less often in vain: a loader works down a list of servers
    max_dead: float = 0.5  # in all; very many are a sweep
    min_rarity: float = 0.85  # only these add up; of the less rare, the one largest download counts beside them
    download_rarity: float = 0.55
    window: int = 15 * MINUTE  # evidence is kept for one to two of these
    times_usual: float = 2  # for a device that does so habitually: one spree in the baseline excuses nothing


class RareDestination(Behaviour):
    name = verdict = "rare-destination"
    title = "Rare destination"
    tactic, techniques, Settings = "command and control", ("T1071", "T1571"), RareDestinationSettings
    usual_by, floor, scored_by = "device", 3, "weight_so_far"

    def __init__(self, settings: RareDestinationSettings, shed: Shed) -> None:
        self.settings = settings
        self.channels = Totals(shed, ["sent", "received", "answered"], ["longest"], period=settings.window)
        self.devices, self.counts = Distinct(shed, period=settings.window), Distinct(shed, period=settings.window)
        self.habits, self.dead = Distinct(shed), Distinct(shed, period=settings.window)
        self.downloads = Totals(shed, maxima=["download"], period=settings.window)

    def select(self) -> pl.Expr:
        # Calls and games reach bare addresses over UDP all day.
        return (
            pl.col("outbound")
            & (pl.col("proto") == "tcp")
            & ~pl.col("resumed")
            & (pl.col("rarity") >= self.settings.download_rarity)
        )

    def measure(self, rows: Selection) -> Evidence:
        settings, device, rarity = self.settings, rows["device_key"], rows["rarity"].to_numpy()
        sent, received, longest = (
            rows[name].to_numpy() if name in rows else np.zeros(len(rows))
            for name in ("src_bytes", "dst_bytes", "duration")
        )
        # Less than a TLS handshake on its port is the tail of an older connection, whose name was not seen.
        tail = (rows["port"] == 443).to_numpy() & (sent + received < settings.min_handshake) & ("src_bytes" in rows)
        answered = ~rows["failed"].to_numpy() & ~tail
        own = self.channels.add(
            rows, channel_keys(rows), sent=sent, received=received, answered=answered, longest=longest
        )
        bulk = (own["received"] >= settings.bulk_bytes) | (own["sent"] > 2 * own["received"])
        activity = (
            settings.contact
            + settings.per_doubling * np.minimum(np.log2(own["count"]), settings.max_doublings)
            + settings.bulk * bulk
            + settings.session * (own["longest"] >= settings.session_seconds)
        )
        site = (
            rows["named"] & (rows["new_port"] == 0) & ~rows["self_signed"]
        ).to_numpy()  # people browse to rare names all day
        rare = (
            (rarity >= settings.min_rarity) & ~site & ((own["answered"] > 0) | (own["count"] >= settings.min_attempts))
        )
        members = combine(rows["destination_key"], rows["port_key"])
        found = self.devices.add(rows, device, members, rarity * activity * rare)
        download = settings.contact * (
            ~rare & (own["received"] >= settings.bulk_bytes) & (rows["port"] == 80).to_numpy()
        )
        download = self.downloads.add(rows, device, download=download)["download"]
        dead = (rarity >= settings.min_rarity) & ~site & ~rare & ~rows["outage"].to_numpy()
        dead = self.dead.add(rows, device, members, dead)["distinct"]
        weight = (found["distinct"] + download + np.minimum(settings.dead * dead, settings.max_dead)) * rare
        hours = self.habits.add(rows, device, rows["clock"] // HOUR, weight >= 1)["distinct"]
        return {
            "weight_so_far": weight,
            "amount": np.minimum(weight, hours),
            "since": own["since"],
            "count": own["count"],
            "destinations": self.counts.add(rows, device, rows["destination_key"], rare)["distinct"],
            "after_download": download > 0,
            "bytes": own["sent"] + own["received"],
        }

    def score(self) -> pl.Expr:
        return beyond_usual(1, self.settings.times_usual, "weight_so_far")

    def causes(self) -> tuple[pl.Expr, pl.Expr]:
        return pl.col("destination_key"), pl.col("device_key")

    def reason(self, row: Row) -> str:
        what = counted(row["count"], "connection") + f" ({size(row['bytes'])})" * bool(row["bytes"])
        what += f" in {elapsed(row)}" * (row["count"] > 1) + f" to {self.destination(row)}"
        if row["destinations"] > 1:
            what = f"{row['destinations']:.0f} destinations within minutes, such as {what}"
        download = "; just after a download over plain HTTP from another rare site" * row["after_download"]
        return f"{what}{download}"
