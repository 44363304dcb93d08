"""Generated domains: a device asks for many different domains that do not exist, in search of its controller."""

from dataclasses import dataclass

import polars as pl

from vedette.detectors.behaviour import Evidence, Probing, Row, beyond_usual, elapsed
from vedette.features.selection import Selection
from vedette.features.summaries import Distinct, Shed
from vedette.incidents.incident import LOW, MEDIUM
from vedette.text import counted


@dataclass(frozen=True)
class GeneratedDomainsSettings:
    min_domains: float = 25  # in a day or two; typing errors and dead links come to a handful
    times_usual: float = 3  # for mail servers and resolvers, which ask on others' behalf


class GeneratedDomains(Probing):
    name = verdict = "generated-domains"
    title = "Generated domains"
    tactic, techniques, Settings = "command and control", ("T1568.002",), GeneratedDomainsSettings
    reads, usual_by, floor = "lookups", "device", 5

    def __init__(self, settings: GeneratedDomainsSettings, shed: Shed) -> None:
        self.settings, self.domains = settings, Distinct(shed)

    def select(self) -> pl.Expr:
        # Browsers try random single words, and search suffixes add a known domain; neither is a new public one.
        new = (pl.col("baseline_users") == 0) & pl.col("rank_tier").is_null() & pl.col("public_suffix_known")
        return new & (pl.col("rcode") == "NXDOMAIN")

    def measure(self, rows: Selection) -> Evidence:
        found = self.domains.add(rows, rows["device_key"], rows["destination_key"])
        # All of a resolver's lookups go to one server. That must not make one incident of its different clients'.
        relayed = self.known.relays(rows, destination_key="source_key") > 0
        return {"amount": found["distinct"], "since": found["since"], "count": found["count"], "exclusive": relayed}

    def score(self) -> pl.Expr:
        return beyond_usual(self.settings.min_domains, self.settings.times_usual)

    def causes(self) -> tuple[pl.Expr, pl.Expr]:
        """Not by destination: a resolver repeats each lookup, and every shared domain would be an incident."""
        return pl.lit(0), pl.col("device_key") ^ 3

    def severity(self) -> pl.Expr:
        return pl.when("exclusive").then(LOW).otherwise(MEDIUM)

    def reason(self, row: Row) -> str:
        domains = f"{counted(row['amount'], 'domain')} that do not exist" + self.baseline(f"{row['usual']:,.0f}", row)
        relayed = "; this resolver may only be passing on its clients' lookups" * bool(row.get("exclusive"))
        return f"lookups of {domains} in {elapsed(row)}, such as {row['destination']}{relayed}"
