"""The traffic that incidents cover, which must not be learned.

An incident holds only the rows from when its evidence was enough. So each of its rows stands for more: all traffic
between the same device and destination; everyone's traffic to that destination if it is new, since a resolver and a
proxy repeat it; for a sweep and its like, all that the device does on that port; for a flood, all to that port.

A slow beacon can take weeks to become an incident, and would be learned long before. So it is kept out as well.
"""

import polars as pl

from vedette.account import Account
from vedette.detectors.ageing import MAX_DAYS
from vedette.detectors.baseline import Baseline
from vedette.detectors.behaviour import FAMILIAR, Behaviour, Probing
from vedette.detectors.behaviours import BEHAVIOURS
from vedette.detectors.behaviours.beacon import Beacon
from vedette.features.channels import Ids, lookup_rows, with_channels
from vedette.features.home import Home
from vedette.features.selection import Selection
from vedette.features.traffic import identify
from vedette.incidents.suppression import HARMLESS, Rules

MAX_ENTRIES = 500_000
SCHEMA = pl.Schema(
    dict.fromkeys(("incident", "behaviour", "source", "target", "service"), pl.String) | {"days_left": pl.Int16}
)
_WIDE_DAYS = 2  # that a suspect or a whole port stays out; a new destination does for MAX_DAYS
_MANY = 8  # sources or targets, from which an incident that only novelty found is taken for a flood or a sweep
_BY_DEVICE = [each.name for each in BEHAVIOURS if each.usual_by == "device" or issubclass(each, Probing)]
_BY_TARGET = [each.name for each in BEHAVIOURS if each.usual_by == "destination"]
_ON_ANY_PORT = [each.name for each in BEHAVIOURS if each.usual_by == "device" and not issubclass(each, Probing)]
NO_INCIDENT = ""
# Calls to a new, rare destination that have gone on through a night. One a day is this regular after four days.
_SLOW_BEACON = (pl.col("regular_seconds") > 20 * 3600) & (pl.col("regularity") >= 0.4) & (pl.col("rarity") > FAMILIAR)
_OF_FINDINGS = {"behaviour": pl.lit(None, pl.String), "is_lookup": pl.lit(False), "rotating": pl.lit(False)}

_ANY = pl.lit("")
_SERVICE = pl.when("is_lookup").then(pl.lit("lookups")).otherwise(pl.format("{} {} {}", "outbound", "proto", "port"))
_RARE = pl.when(pl.col("outbound") & ~pl.col("named") & ~pl.col("is_lookup")).then(pl.lit("unnamed"))
_ADDRESS = pl.when(~pl.col("proxied") & ~pl.col("is_lookup")).then("dst_ip")


class Reported:
    """Entries of a `source`, a `target` and a `service`, each of which may be "" for any."""

    def __init__(self, entries: pl.DataFrame | None = None) -> None:
        self.entries = pl.DataFrame(schema=SCHEMA) if entries is None else entries

    def add(self, flagged: pl.DataFrame, account: Account) -> None:
        """Take rows that belong to an incident."""
        if flagged.is_empty():
            return
        flagged = flagged.with_columns(
            (pl.col(name).fill_null(absent) if name in flagged else absent).alias(name)
            for name, absent in _OF_FINDINGS.items()
        ).drop("qtype", strict=False)
        asked = flagged.filter("is_lookup").with_columns(qtype=pl.lit(None))
        rows = [described(part) for part in (flagged.filter(~pl.col("is_lookup")), asked) if len(part)]
        self._merge(rows, account)

    def add_suspects(self, measured: list[tuple[Behaviour, Selection]], rules: Rules, account: Account) -> None:
        """Take what the behaviours measured against a baseline, for the slow beacons that nobody called harmless."""
        for calls in (rows for behaviour, rows in measured if behaviour.name == Beacon.name):
            if len(slow := calls.filter(calls.evaluate(_SLOW_BEACON & ~pl.col("rotating")))):
                own = {"incident": pl.lit(NO_INCIDENT), "behaviour": pl.lit(Beacon.name)}
                rows = slow.collect().with_columns(**own, score=1.0, source_count=1, target_count=1)
                self._merge([rows.filter(~rules.status(rows).is_in(list(HARMLESS)).fill_null(False))], account)

    def release(self, incidents: list[str]) -> None:
        """These have since been called harmless."""
        own, suspect = pl.col("incident").is_in(incidents), pl.col("incident") == NO_INCIDENT
        self.entries = self.entries.filter(~own, ~(suspect & own.any().over("source", "target")))

    def _merge(self, rows: list[pl.DataFrame], account: Account) -> None:
        entries = pl.concat([self.entries, *map(_entries, rows)])
        entries = entries.group_by(pl.exclude("days_left"), maintain_order=True).agg(pl.max("days_left"))
        if (excess := len(entries) - MAX_ENTRIES) > 0:  # the widest incidents have entries for their whole port
            turn = pl.int_range(pl.len()).over("incident") * (pl.col("service") == "")
            entries = entries.sort(turn, maintain_order=True).head(MAX_ENTRIES)
            account.count(f"reported channels not excluded from learning: the limit is {MAX_ENTRIES:,}", excess)
        self.entries = entries

    def next_day(self) -> None:
        self.entries = self.entries.with_columns(pl.col("days_left") - 1).filter(pl.col("days_left") > 0)

    def covers(self, rows: pl.DataFrame, baseline: Baseline) -> pl.Series:
        """Of `described` rows. Those with a `behaviour` hold its amounts, which may count a device's other rows too."""
        known = pl.concat([baseline.channels["destination"], baseline.addresses["address"]]).implode()
        anyone, familiar = (pl.col("source") == "") & (pl.col("service") == ""), pl.col("target").is_in(known)
        # What the baseline knows would expire if one incident kept it out for weeks.
        recent = (pl.col("service") != "") | (pl.col("days_left") > MAX_DAYS - _WIDE_DAYS)
        entries = self.entries.filter(~familiar | (recent & ~anyone))
        if entries.is_empty() or rows.is_empty():
            return pl.repeat(False, len(rows), eager=True)
        keys = entries.select(_key("source", "target", "service").unique()).to_series().implode()
        tried: list[tuple[str | pl.Expr, ...]] = [
            (source, target, _ANY) for source in ("device", "src_ip", _ANY) for target in ("destination", _ADDRESS)
        ]
        tried += [("device", _ANY, _SERVICE), ("device", _ANY, _RARE), (_ANY, "dst_ip", _SERVICE)]
        tests = [_key(*parts).is_in(keys) for parts in tried]
        if "behaviour" in rows:
            own = entries.filter(pl.col("behaviour").is_in(_BY_DEVICE), recent).select(_key("source", "behaviour"))
            tests.append(_key("device", "behaviour").is_in(own.to_series().implode()))
        return rows.select(pl.any_horizontal(tests).fill_null(False)).to_series()


def described(rows: pl.DataFrame, home: Home | None = None) -> pl.DataFrame:
    """Rows with their channels. With `home`, they are a source's own connections or lookups."""
    if home:
        rows = identify(lookup_rows(rows) if "query" in rows else rows, home)
    return with_channels(rows, Ids(0)).with_columns(is_lookup="qtype" in rows)


def _key(*parts: str | pl.Expr) -> pl.Expr:
    return pl.concat_str(parts, separator="\0")


def _entries(rows: pl.DataFrame) -> pl.DataFrame:
    behaviour, outside = pl.col("behaviour"), pl.col("outbound") | pl.col("is_lookup")
    many_targets, many_sources = (
        behaviour.is_null() & (pl.col(f"{end}_count") >= _MANY) for end in ("target", "source")
    )
    flood = (behaviour.is_in(_BY_TARGET) | many_sources).fill_null(False)
    scopes = (
        (behaviour.is_in(_BY_DEVICE) | pl.col("rotating") | many_targets, "device", _ANY, _SERVICE),
        (behaviour.is_in(_ON_ANY_PORT), "device", _ANY, _RARE),
        (flood, _ANY, "dst_ip", _SERVICE),
        (~flood, "device", "destination", _ANY),
        (~flood, "src_ip", "destination", _ANY),
        (~flood & ~pl.col("proxied"), "device", "dst_ip", _ANY),
        (outside & (pl.col("named") | pl.col("destination").eq_missing(_ADDRESS)), _ANY, "destination", _ANY),
        (outside, _ANY, _ADDRESS, _ANY),
    )
    parts = [
        rows.lazy().filter(where).select("incident", "behaviour", source=source, target=target, service=service)
        for where, source, target, service in scopes
    ]
    entries = pl.concat(parts).drop_nulls(["source", "target", "service"]).unique(maintain_order=True)
    days = pl.when(pl.col("service") == "", pl.col("incident") != NO_INCIDENT).then(MAX_DAYS).otherwise(_WIDE_DAYS)
    return entries.with_columns(days_left=days).collect().cast(SCHEMA)
