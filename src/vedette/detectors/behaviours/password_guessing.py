"""Password guessing: many logins to one service that each end before anything is done."""

from dataclasses import dataclass

import polars as pl

from vedette.detectors.behaviour import Evidence, Probing, Row, beyond_usual, elapsed
from vedette.features.selection import Selection
from vedette.features.summaries import Shed, Totals
from vedette.kernels.index import combine
from vedette.text import counted

# Mail and file clients log in all day, so their services are left to the sweep and to lateral movement.
LOGIN_SERVICES = ("ssh", "telnet", "ftp", "rdp", "vnc", "winrm")


@dataclass(frozen=True)
class PasswordGuessingSettings:
    max_bytes: float = 12_000  # both ways: a key exchange and a few refusals, where a session moves more
    max_seconds: float = 120  # servers allow this long to log in
    min_attempts: float = 30  # in a day or two; an hour of one password every two minutes
    min_share: float = 0.8  # of the channel's connections; a working login has long ones among the short
    times_usual: float = 3


class PasswordGuessing(Probing):
    name = verdict = "password-guessing"
    title = "Password guessing"
    tactic, techniques, Settings = "credential access", ("T1110",), PasswordGuessingSettings
    needs, floor = ("src_bytes", "dst_bytes", "duration"), 5

    def __init__(self, settings: PasswordGuessingSettings, shed: Shed) -> None:
        self.settings, self.logins = settings, Totals(shed, ["amount"])

    def select(self) -> pl.Expr:
        login = pl.col("service").is_in(LOGIN_SERVICES) & (pl.col("proto") == "tcp") & (pl.col("port") != 20)
        familiar = pl.col("outbound") & (pl.col("rank_tier").is_not_null() | (pl.col("baseline_users") > 0))
        return login & ~pl.col("failed") & ~pl.col("partial") & ~familiar

    def measure(self, rows: Selection) -> Evidence:
        small = pl.col("src_bytes") + pl.col("dst_bytes") <= self.settings.max_bytes
        short = rows.evaluate(small & (pl.col("duration") <= self.settings.max_seconds))
        return self.logins.add(rows, combine(rows["device_key"], rows["target_key"], rows["port_key"]), amount=short)

    def score(self) -> pl.Expr:
        mostly = pl.col("amount") >= self.settings.min_share * pl.col("count")
        return beyond_usual(self.settings.min_attempts, self.settings.times_usual) * mostly

    def reason(self, row: Row) -> str:
        logins = counted(row["amount"], f"short {row['service'].upper()} connection")
        usual = self.baseline(f"{row['usual']:,.0f}", row)
        return f"{logins} from {row['src_ip']} to {row['dst_ip']} in {elapsed(row)}{usual}"
