"""Rows summed up into the frames of a `Baseline`. The sums can be merged, so an update adds to an earlier one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from vedette.account import Account
from vedette.connections import DAY, MINUTE
from vedette.detectors.ageing import capped_amounts, days_left
from vedette.detectors.baseline import SCHEMAS, Baseline
from vedette.detectors.behaviour import Behaviour
from vedette.detectors.behaviours import BEHAVIOURS
from vedette.detectors.behaviours.lateral_movement import SHELL_PORTS
from vedette.detectors.channel_evidence import ChannelEvidence
from vedette.detectors.merged import Merged
from vedette.detectors.views import Views
from vedette.features.selection import Selection
from vedette.incidents.picks import Picks
from vedette.kernels.index import distinct, distinct_rows

MAX_ROWS = 1_000_000  # in each of the baseline's frames; those nearest to being forgotten go first
MAX_USERS = 32  # devices kept for one destination and port: enough to tell that it is widely used
MAX_SCORES = 200  # of each behaviour in the holdout
_HELD_PEERS = 500_000  # their bound gives the same however often it is applied
SLOT = 10 * MINUTE  # time is counted in slots that have traffic, so that gaps do not count

# What `count` reads of described connections and lookups, and what `amounts_of` keeps of measured ones.
COUNTED = (
    "device", "src_ip", "destination", "dst_ip", "proto", "port", "direction", "outbound", "proxied", "named",
    "is_lookup", "service", "failed", "empty",
)  # fmt: skip
_USUAL_BY = {behaviour.name: behaviour.usual_by for behaviour in BEHAVIOURS}

Roles = Callable[[pl.DataFrame], pl.DataFrame]  # from `activity` to each device's `role`


class BaselineBuilder:
    """Takes batches of connections or of lookups, as `Views.describe` does. `earlier` is a baseline to add to."""

    def __init__(self, settings: Mapping[str, Mapping[str, Any]], earlier: Baseline, account: Account) -> None:
        self.views = Views(settings, account, earlier)
        self.evidence = ChannelEvidence(settings, account)
        service, age = ["proto", "port"], ["days_left", "seen"]

        def largest(column: str) -> Callable[[pl.DataFrame], pl.DataFrame]:
            return partial(_largest, account, column)  # no method, which would keep the frames until the next sweep

        channel = ["device", "destination", "kind", *service]
        self._frames = {
            "devices": Merged(["device", "address"], maxima=age, bound=largest("address")),
            "channels": Merged(channel, ["connections"], age, bound=partial(_channels, account)),
            "addresses": Merged(["address", *service], maxima=["named", "unnamed", *age], bound=largest("named")),
            "activity": Merged(["device", "activity"], maxima=["peers", *age], bound=largest("peers")),
            "usual": Merged(
                ["behaviour", "device", "destination", *service],
                maxima=["amount", "first", "days_above", "latest", *age],
                bound=largest("amount"),
            ),
        }
        for name, merged in self._frames.items():
            merged.add(earlier.frames()[name].with_columns(seen=False, latest=pl.lit(None, pl.Float64)))
        self._peers = Merged(["device", "activity", "peer"], bound=_few_peers, hold=_HELD_PEERS)
        self._peers.add(pl.DataFrame(schema={"device": pl.String, "activity": pl.String, "peer": pl.String}))
        self._holdout = earlier.holdout
        self._scores: list[pl.DataFrame] = []
        self._slots: set[int] = set()

    def add(self, *batches: pl.DataFrame, held_out: bool = False) -> None:
        found = []
        for rows in (self.views.describe(rows) for rows in batches if len(rows)):
            self.count(rows.select(*COUNTED, connections=1).filter(~rows["partial"]))
            for behaviour, measured in self.views.measure(rows):
                self.add_amounts(amounts_of(behaviour, measured))
                self.evidence.add(behaviour, measured)
                found += [self.views.score(behaviour, measured)] if held_out else []
            if held_out:
                self._slots.update((rows["clock"] // SLOT).unique())
        if len(findings := self.views.add_up(found)):
            cause = pl.when(pl.col("device_cause") > 0).then("device_cause").otherwise("destination_cause")
            findings = findings.filter(pl.col("direction") != "inbound").select("behaviour", "score", cause=cause)
            self._scores = [
                pl.concat([*self._scores, findings])
                .group_by("behaviour", "cause")
                .agg(pl.max("score"))
                .select(findings.columns)
            ]

    def baseline(self, roles: Roles | None, days: int = 0) -> Baseline:
        """`days` is how much traffic was added, and so how much older the earlier entries have grown."""
        self._add("activity", self._peers.frame().group_by("device", "activity").agg(peers=pl.len()))
        frames = {name: merged.frame() for name, merged in self._frames.items()}
        names = _names_of_addresses(frames["devices"])
        # An update leaves out the Internet's probes as reported, which must not pass for their having stopped.
        frames["channels"] = frames["channels"].with_columns(pl.col("seen") | (pl.col("kind") == "probe"))
        lasting = {"usual": True, "channels": pl.col("kind") == "internal"}
        for name, merged in self._frames.items():
            if "device" in frames[name]:
                frames[name] = merged.merge(frames[name].with_columns(pl.col("device").replace(*names)))
            aged = frames[name].with_columns(days_left(days, lasting.get(name, False)))  # type: ignore[arg-type]
            frames[name] = aged.filter(pl.col("days_left") > 0).sort(aged.columns)
        frames["usual"] = frames["usual"].with_columns(*capped_amounts(), pl.col("days_above").fill_null(0))
        devices = frames["devices"]
        assigned = roles(frames["activity"]) if roles else devices.select("device", role=0).unique()
        frames["devices"] = devices.join(assigned, "device", "left", maintain_order="left").fill_null(0)
        baseline = Baseline(
            **{name: frame.select(list(SCHEMAS[name])).cast(pl.Schema(SCHEMAS[name])) for name, frame in frames.items()}
        )
        return replace(baseline, holdout=self._scored() if self._slots else self._holdout)

    def latest_amounts(self) -> pl.DataFrame:
        """The highest in the traffic that was added."""
        return self._frames["usual"].frame().with_columns(amount="latest")

    def _scored(self) -> pl.DataFrame:
        """A row without a behaviour carries the days, in case nothing scored."""
        scores = pl.concat([pl.DataFrame({"score": [0.0]}), *self._scores], how="diagonal_relaxed")
        scores = pl.concat([pl.DataFrame(schema=SCHEMAS["holdout"]), scores], how="diagonal_relaxed")
        scores = scores.sort("behaviour", "score", descending=[False, True]).filter(
            pl.int_range(pl.len()).over("behaviour") < MAX_SCORES
        )
        return scores.select("behaviour", pl.col("score").round(3), days=len(self._slots) * SLOT / DAY)

    def count(self, rows: pl.DataFrame) -> None:
        """Learn who talked to whom, from rows of the COUNTED columns that each stand for so many `connections`."""
        direction, answered = pl.col("direction"), ~pl.col("failed")
        rows = rows.filter(direction != "external")
        inside = rows.filter(direction != "inbound")
        self._add("devices", inside.select("device", address="src_ip"))
        if len(asked := inside.filter("is_lookup", "named")):
            self._add("channels", asked.with_columns(kind=pl.lit("lookup"), proto=pl.lit("udp")))
        rows = rows.filter(~pl.col("is_lookup"))
        # Of the Internet's probes it is enough to know that they come; a scan from inside leaves no channels.
        probe = (direction == "inbound") & ~answered
        kind = (
            pl.when("outbound")
            .then(pl.lit("outbound"))
            .when(probe)
            .then(pl.lit("probe"))
            .otherwise(direction.cast(pl.String))
        )
        port = pl.when(probe).then(0).otherwise("port").cast(pl.UInt16).alias("port")
        used = rows.filter(direction != "broadcast", pl.col("outbound") | probe | (answered & ~pl.col("empty")))
        used = used.with_columns(port, pl.col("proto").cast(pl.String), kind=kind)
        self._add("channels", used)
        outside = used.filter(direction == "outbound").with_columns(address="dst_ip", unnamed=~pl.col("named"))
        self._add("addresses", outside)
        self._peers.add(pl.concat(_activities(used)))

    def add_amounts(self, rows: pl.DataFrame) -> None:
        """From `amounts_of`. What strangers did is never usual for them, though it may be for their target."""
        if rows.is_empty():
            return
        by = pl.col("behaviour").replace_strict(_USUAL_BY)
        rows = rows.filter((by == "destination") | pl.col("direction").is_in(["internal", "outbound"]))
        place = {"destination": pl.coalesce("signature", "destination"), "proto": pl.col("proto").cast(pl.String)}
        rows = rows.select(
            "behaviour",
            device=pl.when(by == "destination").then(pl.lit("")).otherwise("device"),
            **{name: pl.when(by == "device").then(pl.lit("")).otherwise(value) for name, value in place.items()},
            port=pl.col("port") * (by != "device"),
            latest="amount",
        )
        self._add("usual", rows.with_columns(**dict.fromkeys(("amount", "first", "days_above"))))

    def _add(self, name: str, rows: pl.DataFrame) -> None:
        self._frames[name].add(rows.with_columns(days_left=pl.lit(0, pl.Int16), seen=True))


def _channels(account: Account, rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.sort("seen", "days_left", "connections", _ranks(rows["device"]), descending=[*[True] * 3, False])
    _, services = distinct_rows(*rows["destination", "kind", "proto", "port"])
    turn = pl.int_range(pl.len()).over(pl.lit(services))
    turn *= ~((pl.col("kind") == "internal") & pl.col("port").is_in(SHELL_PORTS))  # who manages machines matters
    return _largest(account, "worth", rows.with_columns(worth=-turn).filter(pl.col("worth") > -MAX_USERS)).drop("worth")


def _few_peers(rows: pl.DataFrame) -> pl.DataFrame:
    """Only their number counts, up to MAX_USERS."""
    return rows[Picks(rows["device"], rows["activity"]).head(MAX_USERS)]


def _largest(account: Account, column: str, rows: pl.DataFrame) -> pl.DataFrame:
    account.count(f"baseline entries dropped: the limit is {MAX_ROWS:,} per table", max(len(rows) - MAX_ROWS, 0))
    order = [rows[name] for name in dict.fromkeys(("seen", "days_left", column, *rows.columns))]
    return rows.top_k(MAX_ROWS, by=order) if len(rows) > MAX_ROWS else rows


def amounts_of(behaviour: Behaviour, rows: Selection) -> pl.DataFrame:
    """The measured rows whose `amount` is worth keeping; each once more with its `signature`, if it has one."""
    if not len(rows := rows.filter(rows["amount"] > behaviour.floor)):
        return pl.DataFrame()
    kept = rows.select(*COUNTED, amount=pl.col("amount").cast(pl.Float64), behaviour=pl.lit(behaviour.name))
    signed = (
        kept.with_columns(signature=texts).drop_nulls("signature") for texts in behaviour.signature(rows, near=False)
    )
    return pl.concat([kept.with_columns(signature=pl.lit(None, pl.String)), *signed])


def _ranks(texts: pl.Series) -> pl.Series:
    """Numbers that sort as the texts do."""
    different, places = distinct(texts)
    return different.rank("dense")[places]


def _activities(used: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Each device's peers, by what it does with them."""
    used = used[distinct_rows(*used["device", "destination", "dst_ip", "direction", "service", "kind"])[0]]
    used = used.filter(pl.col("kind") != "probe")
    service = pl.col("service").cast(pl.String)
    yield used.filter(pl.col("kind") != "inbound").select(
        "device", activity=pl.format("{} {}", "kind", service), peer="destination"
    )
    yield used.filter(pl.col("direction") != "outbound").select(
        device="dst_ip", activity=pl.format("serves {}", service), peer="device"
    )


def _names_of_addresses(devices: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    """A host is known by its address until its first lease is seen, and always when it is the responder."""
    named = devices.filter(pl.col("device") != pl.col("address")).filter(pl.len().over("address") == 1)
    return named["address"], named["device"]
