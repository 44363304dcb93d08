"""Exfiltration: much sent to a rare destination, at once or in small pieces."""

from dataclasses import dataclass

import polars as pl

from vedette.detectors.behaviour import Behaviour, Evidence, Row, channel_keys, doublings, elapsed
from vedette.features.selection import Selection
from vedette.features.summaries import Shed, Totals
from vedette.text import counted, size


@dataclass(frozen=True)
class ExfiltrationSettings:
    upload_ratio: float = 3  # sent to received, for a connection to be an upload; a video call is about even
    min_bytes: float = 5e6  # a few photos or attachments
    per_doubling: float = 0.4  # score 1 at 28 MB to a bare address, 60 MB to an unlisted domain, 1.6 GB to a known one
    times_usual: float = 3
    media: float = 0.02  # weight of UDP bytes other than QUIC's: a shared screen is all upload


class Exfiltration(Behaviour):
    name = verdict = "exfiltration"
    title = "Exfiltration"
    tactic, techniques, Settings = "exfiltration", ("T1048", "T1030"), ExfiltrationSettings
    needs, floor = ("src_bytes", "dst_bytes"), 1e6

    def __init__(self, settings: ExfiltrationSettings, shed: Shed) -> None:
        self.settings, self.uploads = settings, Totals(shed, ["amount"])

    def select(self) -> pl.Expr:
        upload = pl.col("src_bytes") > self.settings.upload_ratio * pl.col("dst_bytes")
        return upload & pl.col("outbound") & ~pl.col("failed")

    def measure(self, rows: Selection) -> Evidence:
        return self.uploads.add(rows, channel_keys(rows), amount=rows["src_bytes"].to_numpy())

    def score(self) -> pl.Expr:
        settings = self.settings
        media = (pl.col("proto") == "udp") & (pl.col("port") != 443)
        unit = (settings.times_usual * pl.col("usual")).clip(settings.min_bytes)
        sent = pl.col("amount") * pl.when(media).then(settings.media).otherwise(1)
        return pl.col("rarity") * settings.per_doubling * doublings(sent, unit)

    def reason(self, row: Row) -> str:
        pieces = f" in {counted(row['count'], 'connection')} over {elapsed(row)}" * (row["count"] > 1)
        usual = self.baseline(size(row["usual"]), row)
        return f"{size(row['amount'])}{usual} sent{pieces} to {self.destination(row)}"
