"""Threat list: a connection with, or a lookup of, something that the user's lists name. It needs no baseline."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import DAY
from vedette.detectors.base import BaseDetector, as_findings, setting
from vedette.detectors.behaviours.password_guessing import LOGIN_SERVICES, PasswordGuessingSettings
from vedette.detectors.interleaving import Interleaver, as_connections
from vedette.features.channels import Ids
from vedette.features.clock import NEVER
from vedette.features.summaries import CAPACITY, Totals
from vedette.incidents.incident import HIGH, LOW, MEDIUM, Kind, Reason
from vedette.kernels.index import combine
from vedette.model.data import Frames, TrafficModel

_IDS = Ids(0)  # a cause must be the same after a restart, and after the lists are loaded again
_NOW = pl.when(pl.col("clock") == NEVER).then(pl.col("ts").to_physical()).otherwise("clock")
_SCORES = {HIGH: 3.0, MEDIUM: 1.5, LOW: 1.0}


@dataclass(frozen=True)
class ThreatListSettings:
    login_bytes: float = setting(PasswordGuessingSettings.max_bytes, "bytes", "A login that moves no more has failed.")


class ThreatListDetector(BaseDetector):
    """One incident per entry. Listed hosts probe every exposed address, so a day's probes are one low incident."""

    name, Settings, optional = "threat-list", ThreatListSettings, True
    kinds = {name: Kind(name, "Threat list", ())}  # noqa: RUF012

    def __init__(self, model: TrafficModel, account: Account) -> None:
        def shed(count: int) -> None:
            account.count(f"entries evicted by the {self.name} detector: the limit is {CAPACITY:,}", count)

        super().__init__(model, account)
        assert model.threats
        self._threats, self._lookups, self._probes = model.threats, Interleaver(), Totals(shed)

    @classmethod
    def off_because(cls, model: TrafficModel) -> str | None:
        return None if model.threats else "needs --threats"

    def add_lookups(self, lookups: pl.DataFrame) -> None:
        self._lookups.add(lookups.filter(self._threats.of_names(lookups["query"]) >= 0))

    def findings(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows, asked = self._lookups.merge(rows, self.model.home)
        parts = [part for part in (self._of_connections(rows), self._of_lookups(asked)) if len(part)]
        return pl.concat(parts, how="diagonal_relaxed").sort("turn").drop("turn") if parts else pl.DataFrame()

    def catch_up(self) -> pl.DataFrame:
        return self._of_lookups(self._lookups.rest(self.model.home)).drop("turn", strict=False)

    def flush(self) -> pl.DataFrame:
        return self.catch_up()

    def explain(self, row: dict[str, Any]) -> Reason:
        listed, target = row["subject"], row.get("dst_name") or row["dst_ip"]
        if row["severity"] == LOW:
            what = f"probes and failed logins from listed addresses, such as {listed}"
        elif row["is_lookup"]:
            what = f"{listed}; {row['src_ip']} looked up {target[-80:]}"
        else:
            what = f"{listed}; {row['src_ip']} {'tried to connect' if row['failed'] else 'connected'} to {target}"
        return Reason(self.name, f"Threat list: {what}")

    def state(self) -> Frames:
        return self._lookups.state() | {"probes": self._probes.state()}

    def restore(self, state: Frames) -> None:
        self._lookups.restore(state)
        self._probes.restore(state["probes"])

    def _of_connections(self, rows: pl.DataFrame) -> pl.DataFrame:
        threats, inbound = self._threats, (rows["direction"] == "inbound").to_numpy()
        source, target = threats.of_addresses(rows["src_ip"]), threats.of_addresses(rows["dst_ip"])
        far, near = np.where(inbound, source, target), np.where(inbound, target, source)
        if "dst_name" in rows:  # the name in an inbound request is one of our own, or whatever a scanner made up
            named = threats.of_names(rows["dst_name"])
            far = np.where((named >= 0) & ~inbound, named, far)
        # A listed network that our own public addresses lie in says nothing about each of their connections.
        if len(own := np.flatnonzero((near >= 0) & rows["direction"].is_in(["inbound", "outbound"]).to_numpy())):
            near[own] = np.where(threats.entries["prefix"].gather(near[own]) == 128, near[own], -1)
        places = np.where(far >= 0, far, near)
        if not (listed := places >= 0).any():
            return pl.DataFrame()
        rows = rows.filter(listed).drop("sees_lookups").with_columns(is_lookup=False)
        severity = pl.when(self._is_probe(rows)).then(LOW).when(direction="inbound").then(MEDIUM).otherwise(HIGH)
        rows = rows.with_columns(severity=severity)
        amount = np.zeros(len(rows))
        if (probing := ((rows["severity"] == LOW) & (rows["direction"] == "inbound")).to_numpy()).any():
            probes = rows.filter(probing).with_columns(
                clock=_NOW, rarity=1.0, **{} if "partial" in rows else {"partial": False}
            )
            amount[probing] = self._probes.add(probes, combine(probes["src_id"], 1))["count"]
        return self._found(rows.with_columns(amount=amount), places[listed])

    def _of_lookups(self, asked: pl.DataFrame) -> pl.DataFrame:
        if asked.is_empty():
            return asked
        places = self._threats.of_names(asked["dst_name"])  # again, since the lists may have changed while they waited
        rows = as_connections(asked.filter(places >= 0), self.model).with_columns(is_lookup=True, severity=MEDIUM)
        return self._found(rows, places[places >= 0])

    def _is_probe(self, rows: pl.DataFrame) -> pl.Expr:
        """A connection from outside that came to nothing, or a late reply to one, which looks like our own call."""
        in_vain = pl.col("failed") | (pl.col("proto") == "icmp")
        if "src_bytes" in rows and "dst_bytes" in rows:
            small = pl.col("src_bytes") + pl.col("dst_bytes") <= self.settings.login_bytes
            in_vain |= (pl.col("src_bytes") == 0) | (pl.col("dst_bytes") == 0)
            in_vain |= small & pl.col("service").is_in(LOGIN_SERVICES)
        late = pl.col("src_port").is_between(1, 1023) & (pl.col("dst_port") >= 1024) & pl.col("failed")
        reply = pl.when(proto="icmp").then(pl.col("service") != "ping").otherwise(late)
        return pl.when(direction="inbound").then(in_vain).otherwise(reply & (pl.col("direction") == "outbound"))

    def _found(self, rows: pl.DataFrame, places: np.ndarray) -> pl.DataFrame:
        entries = self._threats.entries[places]
        today = combine(rows.select(_NOW).to_series() // DAY, int(_IDS.of_names(pl.Series([self.name]))[0]))
        cause = np.where(rows["severity"] == LOW, today, _IDS.of_names(entries["entry"]))
        rows = rows.with_columns(subject=entries["entry"] + " in " + entries["file"], cause=cause)
        score = pl.col("severity").replace_strict(_SCORES, return_dtype=pl.Float32)
        return as_findings(rows, self.name, score, pl.col("severity"), pl.col("cause")).drop("cause")
