"""Beacon: regular calls to a rare destination, or to several in turn."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vedette.detectors.behaviour import (
    FAMILIAR,
    Behaviour,
    Evidence,
    Row,
    channel_keys,
    doublings,
    housekeeping,
    kept_where,
    signatures,
)
from vedette.features.rhythm import Rhythms
from vedette.features.selection import Selection
from vedette.features.summaries import Shed, Totals
from vedette.incidents.incident import LOW, MEDIUM
from vedette.kernels.index import combine
from vedette.text import span


@dataclass(frozen=True)
class BeaconSettings:
    # Updaters are as regular as implants. So once calls are surely regular, the evidence is how long they keep on.
    per_call_doubling: float = 0.25  # beyond `min_calls`
    per_time_doubling: float = 0.15  # beyond `min_seconds`
    min_calls: float = 2
    max_calls: float = 1000  # more add nothing, or a page that polls each second would count as much as a day's beacon
    min_seconds: float = 240
    times_usual: float = 10  # a channel that was regular in the baseline must be this much busier
    familiar_seconds: float = 12 * 3600  # a known or popular destination must be called for this long,
    familiar_period: float = 90  # and at least this often (seconds), since every updater calls now and then
    familiar_rows: float = 24  # and is not followed before it has had so many connections
    browsed: float = 0.4  # factor for a site that was opened in a browser, whose tab may poll,
    working_day: float = 11 * 3600  # until the calls have gone on for so many seconds
    new_device: float = 0.45  # the least factor for slow calls by a device that the baseline lacks: it brings its own
    sure_seconds: float = 2 * 3600  # until then, calls to a named site are of low severity
    rotating: float = 0.85  # factor for calls that are regular only over several destinations together
    max_share: float = 0.5  # of those calls to any one of them, or else that one is the beacon
    min_rotating_calls: float = 30  # fewer are regular by chance, among all that a device browses
    same_period: float = 1.4  # factors between the steps of a signature, which matches those one step away too
    same_size: float = 1.15


class Beacon(Behaviour):
    name = verdict = "beacon"
    title = "Beacon"
    tactic, techniques, Settings = "command and control", ("T1071",), BeaconSettings
    scored_by = "regularity"

    def __init__(self, settings: BeaconSettings, shed: Shed) -> None:
        self.settings, self.rotations = settings, Rhythms(shed, maxima=["busiest"])
        self.familiar, self.narrow = Totals(shed), self._followed
        self.channels = Rhythms(shed, ["sent", "received"], ["highest_name", "minus_lowest_name"])

    def select(self) -> pl.Expr:
        return pl.col("outbound") & ~pl.col("partial") & ~pl.col("resumed") & ~housekeeping()

    def _followed(self, rows: Selection) -> np.ndarray:
        """Most rows go to familiar places. Those are followed only once a channel has shown itself to be busy."""
        followed = rows["rarity"].to_numpy() > FAMILIAR
        followed |= ((rows["baseline_users"] == 0) & rows["rank_tier"].is_null()).to_numpy()
        if not followed.all():
            familiar = rows.filter(~followed)
            counts = self.familiar.add(familiar, channel_keys(familiar))["count"]
            followed[np.flatnonzero(~followed)] = counts > self.settings.familiar_rows
        return followed

    def measure(self, rows: Selection) -> Evidence:
        sent, received = (rows[name].to_numpy() if name in rows else 0 for name in ("src_bytes", "dst_bytes"))
        name = rows["name_key"].to_numpy().astype(np.uint32).astype(float)
        found = self.channels.add(
            rows, channel_keys(rows), sent=sent, received=received, highest_name=name, minus_lowest_name=-name
        )
        found["browsed"] = found.pop("highest_name") != -found.pop("minus_lowest_name")  # a page has several hosts
        found["sent"], found["received"] = found["sent"] / found["count"], found["received"] / found["count"]
        found["rotating"] = np.zeros(len(rows), np.bool_)
        # A device's rare destinations on one port are followed together too, once it comes back to them.
        returned = (rows["rarity"].to_numpy() > FAMILIAR) & (found["count"] > 2) & ~found["browsed"]
        if len(again := np.flatnonzero(returned)):
            rare = rows.filter(returned)
            keys = combine(rare["device_key"], rare["port_key"], rare["named"])
            pooled = self.rotations.add(rare, keys, busiest=found["count"][again])
            busiest, own = pooled.pop("busiest"), found["count"][again]
            in_turn = (busiest < self.settings.max_share * pooled["count"]) & (4 * own >= busiest)
            better = (pooled["regularity"] == 1) & in_turn & (pooled["calls"] >= self.settings.min_rotating_calls)
            for column, values in (pooled | {"rotating": better}).items():
                found[column][again[better]] = values[better]
        a_day = found["calls"] * np.minimum(86400 / np.maximum(found["regular_seconds"], 1), 1)
        steady = (found["regularity"] == 1) & (found["regular_seconds"] > 2 * self.settings.min_seconds)
        return found | {"amount": a_day * (steady & ~found["rotating"])}

    def score(self) -> pl.Expr:
        settings = self.settings
        calls = doublings(pl.col("calls").clip(0, settings.max_calls), settings.min_calls)
        seconds = pl.col("regular_seconds")
        persistence = settings.per_call_doubling * calls
        persistence += settings.per_time_doubling * doublings(seconds, settings.min_seconds)
        busy = (settings.familiar_period * pl.col("calls") / seconds.clip(1)).clip(0, 1)
        all_day = (seconds / settings.familiar_seconds).clip(0, 1) * busy
        persistence *= pl.when(pl.col("rarity") <= FAMILIAR).then(all_day).otherwise(1)
        new = (pl.col("usual") == 0) | (pl.col("amount") > settings.times_usual * pl.col("usual"))
        rotating = pl.when("rotating").then(settings.rotating).otherwise(1)
        tab = pl.when(pl.col("browsed") & (seconds < settings.working_day)).then(settings.browsed).otherwise(1)
        brought = (
            pl.when(pl.col("new_device") & (pl.col("new_port") == 0)).then(busy.clip(settings.new_device)).otherwise(1)
        )
        score = pl.col("rarity") * pl.col("regularity") * persistence * rotating * tab * brought * new
        # If its first few users made an incident, the rest join it, and show that it is a new service.
        spreading = (
            (pl.col("baseline_users") == 0) & (pl.col("users") > self.known.shared) & (pl.col("regularity") == 1)
        )
        return kept_where(spreading & pl.col("rank_tier").is_null(), score)

    def signature(self, rows: Selection, *, near: bool) -> list[pl.Series]:
        """Without names, a service that has moved is known by its period and by the size of its calls."""
        period = pl.col("regular_seconds") / (pl.col("calls") - 1).clip(1)
        sizes = ((pl.col(name) + 100).log(self.settings.same_size) for name in ("sent", "received"))
        steps = [(period + 1).log(self.settings.same_period), *sizes]
        return signatures(rows, steps, near=near)

    def causes(self) -> tuple[pl.Expr, pl.Expr]:
        by_destination, by_device = super().causes()
        return by_destination, pl.when("rotating").then("device_key").otherwise(by_device)

    def severity(self) -> pl.Expr:
        site = pl.col("named") & ~pl.col("tenant") & (pl.col("new_port") == 0)
        tab = site & (pl.col("regular_seconds") < self.settings.sure_seconds)
        return pl.when(tab | (pl.col("rarity") <= FAMILIAR)).then(LOW).otherwise(MEDIUM)

    def reason(self, row: Row) -> str:
        period, jitter = row["regular_seconds"] / max(row["calls"] - 1, 1), round(row["jitter"] * 20) * 5
        every = f"every {span(float(f'{period:.2g}'))}{f' ±{jitter}%' * bool(jitter)}"
        where = "several rare destinations in turn, such as " * row["rotating"] + self.destination(row)
        return f"{every} for {span(row['regular_seconds'])} to {where}"
