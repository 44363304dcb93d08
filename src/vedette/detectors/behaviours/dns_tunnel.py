"""DNS tunnel: data carried in the names under one domain, or in their answers."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vedette.detectors.behaviour import FAMILIAR, Behaviour, Evidence, Row, doublings, elapsed
from vedette.features.selection import Selection
from vedette.features.summaries import Distinct, Shed, Totals
from vedette.kernels.index import combine
from vedette.text import counted

DATA_TYPES = ("TXT", "NULL", "PRIVATE", "KEY", "ANY", "*")  # records that can hold anything
LOCAL_SUFFIXES = r"(^[^.]*|\.(arpa|local|lan|home|internal|localdomain|corp|intranet))$"


@dataclass(frozen=True)
class DnsTunnelSettings:
    """The amount is characters that could be data: those of each different subdomain, past what a host name needs."""

    host_name: float = 6  # characters
    data_record: float = 60  # characters counted for each query of a type that can hold anything
    min_names: float = 20  # different names, or data queries; no site's pages need as many long ones
    min_amount: float = 300
    per_doubling: float = 0.6  # score 1 at 1,600 characters under an unlisted domain
    max_familiar: float = 0.9  # popular services put hashes in names all day: anti-virus, block lists, CDNs
    times_usual: float = 10


class DnsTunnel(Behaviour):
    name = verdict = "dns-tunnel"
    title = "DNS tunnel"
    tactic, techniques, Settings = "exfiltration", ("T1071.004", "T1572"), DnsTunnelSettings
    reads, floor, scored_by = "lookups", 300, "amount"

    def __init__(self, settings: DnsTunnelSettings, shed: Shed) -> None:
        self.settings = settings
        self.names, self.totals = Distinct(shed), Totals(shed, ["data_queries", "characters"])

    def select(self) -> pl.Expr:
        return pl.col("named") & ~pl.col("dst_name").str.contains(LOCAL_SUFFIXES)

    def measure(self, rows: Selection) -> Evidence:
        keys = combine(rows["device_key"], rows["destination_key"])
        names = self.names.add(rows, keys, rows["name_key"])
        length = (rows["dst_name"].str.len_bytes() - rows["destination"].str.len_bytes()).to_numpy().astype(float)
        characters = np.maximum(length - 1 - self.settings.host_name, 0) * (names["member_count"] == 1)
        data = rows["qtype"].is_in(DATA_TYPES).fill_null(False).to_numpy()
        found = self.totals.add(rows, keys, data_queries=data, characters=characters)
        amount = found.pop("characters") + self.settings.data_record * found["data_queries"]
        return found | {"amount": amount, "names": names["distinct"]}

    def score(self) -> pl.Expr:
        settings = self.settings
        enough = (pl.max_horizontal("names", "data_queries") / settings.min_names).clip(0, 1)
        unit = (settings.times_usual * pl.col("usual")).clip(settings.min_amount)
        score = pl.col("rarity") * enough * settings.per_doubling * doublings(pl.col("amount"), unit)
        known = (pl.col("baseline_users") > 0) | pl.col("rank_tier").is_not_null()
        return (
            pl.when(known & (pl.col("rarity") <= FAMILIAR)).then(score.clip(0, settings.max_familiar)).otherwise(score)
        )

    def reason(self, row: Row) -> str:
        data = f", {row['data_queries']:,.0f} of them for TXT or other data records," * bool(row["data_queries"])
        asked = f"{counted(row['count'], 'lookup')}{data} of {counted(row['names'], 'name')} in {elapsed(row)}"
        return f"{asked} under {self.destination(row)}; for example {row['dst_name'][:80]}"
