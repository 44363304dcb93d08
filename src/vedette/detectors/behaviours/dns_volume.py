"""DNS tunnel, where there is no DNS log: many queries that are too large for ordinary names, or a torrent of them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vedette.detectors.behaviour import Evidence, Probing, Row, beyond_usual, elapsed
from vedette.features.selection import Selection
from vedette.features.summaries import Distinct, Shed, Totals
from vedette.incidents.incident import LOW, MEDIUM
from vedette.kernels.index import combine
from vedette.text import counted, size


@dataclass(frozen=True)
class DnsVolumeSettings:
    large_bytes: float = 72  # a query's mean size; that is a name of over 50 characters, and few sites have one
    per_flow: float = 100  # queries on one socket count whatever their size: resolvers change the port for each
    sampled: float = 8  # so many queries in no time are one, which an exporter has multiplied by its sampling rate
    min_queries: float = 150
    min_share: float = 0.05  # of the device's queries; some of any browser's are large
    early: float = (
        0.25  # of `min_queries`; when many devices have so many of one size, it is a new anti-virus or the like
    )
    same_size: float = 1.1  # factor
    times_usual: float = 3


class DnsVolume(Probing):
    name, verdict = "dns-volume", "dns-tunnel"
    title = "DNS tunnel"
    tactic, techniques, Settings = "exfiltration", ("T1071.004", "T1572"), DnsVolumeSettings
    needs, usual_by, floor = ("src_bytes", "src_packets"), "device", 20
    scored_by = "counts"

    def __init__(self, settings: DnsVolumeSettings, shed: Shed) -> None:
        self.settings, self.queries = settings, Totals(shed, ["queries", "bytes", "amount"])
        self.devices = Distinct(shed)

    def select(self) -> pl.Expr:
        asks = (pl.col("port") == 53) & (pl.col("proto") == "udp") & (pl.col("src_packets") > 0)
        return asks & pl.col("direction").is_in(["outbound", "internal"])

    def measure(self, rows: Selection) -> Evidence:
        sent, queries = rows["src_bytes"].to_numpy(), rows["src_packets"].to_numpy()
        if "duration" in rows:
            copies = np.where((rows["duration"] == 0).to_numpy() & (queries >= self.settings.sampled), queries, 1)
            sent, queries = sent / copies, queries / copies
        odd = (sent >= self.settings.large_bytes * queries) | (queries >= self.settings.per_flow)
        found = self.queries.add(rows, rows["device_key"], queries=queries, bytes=sent * odd, amount=queries * odd)
        doing_so = found["amount"] >= self.settings.early * self.settings.min_queries
        found["users"] = np.zeros(len(rows))
        if len(own := rows.filter(chosen := odd | doing_so)):
            mean = found["bytes"][chosen] / np.maximum(found["amount"][chosen], 1)
            sizes = combine(np.log(mean + 1) // np.log(self.settings.same_size), self.known.ids.seed)
            found["users"][chosen] = self.devices.add(own, sizes, own["device_key"], doing_so[chosen])["distinct"]
        found["widespread"] = (found["users"] > self.known.shared) & (found["amount"] < 10 * self.settings.min_queries)
        return found | {"counts": odd & (found["amount"] >= self.settings.min_share * np.maximum(found["queries"], 1))}

    def score(self) -> pl.Expr:
        score = beyond_usual(self.settings.min_queries, self.settings.times_usual)
        return score * (pl.col("counts") & ~pl.col("sees_lookups"))  # the names tell far better

    def causes(self) -> tuple[pl.Expr, pl.Expr]:
        return pl.lit(0), pl.when("widespread").then(2).otherwise(pl.col("device_key") ^ 2)

    def severity(self) -> pl.Expr:
        return pl.when("widespread").then(LOW).otherwise(MEDIUM)

    def reason(self, row: Row) -> str:
        usual = self.baseline(f"{row['usual']:,.0f}", row)
        queries = f"{counted(row['amount'], 'DNS request')}{usual} of {size(row['bytes'] / row['amount'])} each"
        return f"{queries} in {elapsed(row)} to {row['dst_ip']}; a DNS log would name the domain"
