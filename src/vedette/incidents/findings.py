"""Findings as rules see them: which behaviour, by whom, to whom, and how much.

An incident keeps a sample of its findings that spans its devices, destinations, ports and sizes. Its rules are made
from that sample, and its status is what the rules in force make of it, so neither can disagree with detection.
"""

from collections.abc import Iterable
from itertools import cycle, islice, product
from typing import Any

import numpy as np
import polars as pl

from vedette.connections import SECOND
from vedette.incidents.grouping import WEAK
from vedette.incidents.incident import UNUSUAL, Incident
from vedette.incidents.picks import Picks, united
from vedette.kernels.addresses import parse_addresses
from vedette.names.domains import describe_domains
from vedette.names.normalise import query_names

MAX_NAMED = 64  # devices, destinations, networks or ports in a rule; a sample holds one more, to show that there are
MAX_SUBJECTS = 5  # an incident of more devices says little about any one of them
LABEL = "label:"  # before its name, the finding of a labelled attack
CONFIRMED = "confirmed"  # the verdict on traffic like an unusual incident that was marked true
PROXY_PORTS = (1080, 3128, 8080, 8118, 8888)
NO_NAME = r"^[\d.]+$|[:/*]"  # a client may claim such a name, which must not pass for an address or a network
_RARE = 0.5  # a destination's rarity; at this or less it is known, popular or widespread

SAMPLE = pl.Schema(
    {
        **dict.fromkeys(("finding", "who", "whom", "src_ip", "dst_ip", "dst_name", "proto", "direction"), pl.String),
        "dst_port": pl.UInt16, "amount": pl.Float64, "score": pl.Float64,
        **dict.fromkeys(("failed", "is_lookup", "rare"), pl.Boolean),
    }
)  # fmt: skip
_OPTIONAL = {
    "behaviour": pl.String, "behaviour_score": pl.Float32, "opens": pl.Boolean, "own_score": pl.Float32,
    "amount": pl.Float64, "rarity": pl.Float64, "outbound": pl.Boolean, "is_lookup": pl.Boolean, "dst_name": pl.String,
    "direction": pl.String, "failed": pl.Boolean, "verdict": pl.String,
}  # fmt: skip
_SAMPLED = {*SAMPLE, *_OPTIONAL, "group", "place", "src_name", "http_method"}


def proxied(rows: pl.DataFrame) -> pl.Expr:
    """Whether a connection goes to a proxy, so that its destination is the name that it asked for."""
    asked = pl.col("http_method") == "CONNECT" if "http_method" in rows else pl.lit(False)
    on_port = pl.col("dst_port").is_in(PROXY_PORTS) & (pl.col("proto") == "tcp")
    return (pl.col("direction") == "internal") & (asked.fill_null(False) | on_port)


def own_finding() -> pl.Expr:
    """What a row's own score says of it, whatever behaviours it shows."""
    return (
        pl.when(~pl.col("verdict").is_in([UNUSUAL, CONFIRMED]))
        .then(LABEL + pl.col("verdict"))
        .otherwise(pl.lit(UNUSUAL))
    )


def with_parties(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `who` and `whom`: the device's name and the outside destination's registered domain, or else addresses."""
    rows = rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in _OPTIONAL.items() if name not in rows)
    device, domain = (_names(rows, name) for name in ("src_name", "dst_name"))
    if domain.null_count() < len(domain):
        domain = describe_domains(domain)["domain"]
    outside = (pl.col("direction") == "outbound") | proxied(rows) | pl.col("is_lookup")
    return rows.with_columns(
        who=pl.when(~device.str.contains(NO_NAME)).then(device).otherwise("src_ip"),
        whom=pl.when(outside & ~domain.str.contains(NO_NAME)).then(domain).otherwise("dst_ip"),
    )


def sample(rows: pl.DataFrame) -> pl.DataFrame:
    """For each `group`, findings with the `place` of their row. It is the same if other rows are thinned out."""
    rows = with_parties(rows[[name for name in rows.columns if name in _SAMPLED]]).with_columns_seq(
        source_network=_network_ids(rows["src_ip"]), target_network=_network_ids(rows["dst_ip"])
    )
    rare = (pl.col("rarity") > _RARE) & pl.col("outbound")
    own_score = pl.coalesce("own_score", pl.when(pl.col("behaviour").is_null()).then("score"))
    columns = ["group", "place", "opens", "source_network", "target_network", *SAMPLE]
    shown = rows.filter(pl.col("behaviour").is_not_null()).with_columns(
        pl.col("opens").fill_null(True), finding="behaviour", score=pl.coalesce("behaviour_score", "score"), rare=rare
    )
    own = rows.filter(own_score >= WEAK).with_columns(
        opens=None, finding=own_finding(), score=own_score, amount=None, rare=False
    )
    return pl.concat([_spanning(shown[columns]), _spanning(own[columns])], how="vertical_relaxed")


def _spanning(found: pl.DataFrame) -> pl.DataFrame:
    picks = Picks(*found["group", "finding", "opens"])
    distinct = ("who", "whom", "source_network", "target_network", "dst_port", "proto", "direction", "rare")
    places = [picks.distinct(found[name], MAX_NAMED + 1) for name in distinct]
    places += [picks.highest(found[name].fill_null(0)) for name in ("amount", "score", "dst_port")]
    return found[united(len(found), *places)]


def record(incidents: dict[int, Incident], rows: pl.DataFrame) -> None:
    """Give the incidents, which are by `group`, their `findings`. A behaviour that only came near counts only alone."""
    opens = pl.col("opens")
    found = sample(rows).filter(opens.fill_null(True).any().over("group", "finding") | ~opens.any().over("group"))
    found = found.select("group", *(pl.col(name).cast(kind) for name, kind in SAMPLE.items()))
    found = found.with_columns(pl.col("is_lookup", "rare").fill_null(False), pl.col("amount", "score").round(4))
    for columns in found.group_by("group").agg(pl.all()).iter_rows(named=True):
        incidents[columns.pop("group")].findings = columns


def of_incidents(incidents: Iterable[Incident]) -> pl.DataFrame:
    """Their samples, each row with its incident's id as `incident`, its end as `ts`, and its largest features."""
    columns: dict[str, list[Any]] = {name: [] for name in SAMPLE}
    facts, counts = [], []
    for incident in incidents:
        found = sample_of(incident)
        counts.append(len(found["finding"]))
        for name, values in columns.items():
            values += found.get(name) or [None] * counts[-1]
        facts.append({"incident": incident.id, "ts": round((incident.end or 0) * SECOND), **maxima(incident)})
    schema = {name: pl.Float64 for one in facts for name in one} | {"incident": pl.String, "ts": pl.Int64}
    shared = pl.DataFrame(facts, schema)[np.repeat(np.arange(len(facts)), counts)]
    return with_facts(pl.DataFrame(columns, SAMPLE), shared)


def sample_of(incident: Incident) -> dict[str, list[Any]]:
    return incident.findings or _from_lists(incident)


def destinations(incident: Incident) -> list[str]:
    """Registered domains and addresses. Those of its first reason's behaviour stand alone, if it has one."""
    sample, first = sample_of(incident), incident.reasons[0].feature if incident.reasons else None
    leading = [whom for finding, whom in zip(sample["finding"], sample["whom"], strict=True) if finding == first]
    return list(dict.fromkeys(leading or sample["whom"]))


def subjects(incident: Incident) -> dict[str, str | None]:
    """The inside hosts that it is about, each with its name if it has one. A resolver only passes lookups on."""
    (hosts, count), names = incident.inside, incident.source_names
    if incident.ports == [53]:
        hosts = [host for host in hosts if host not in incident.targets] or hosts
    return {host: names.get(host) for host in hosts} if count <= MAX_SUBJECTS else {}


def with_facts(samples: pl.DataFrame, shared: pl.DataFrame) -> pl.DataFrame:
    """`shared` has, row for row, the `incident`, its end in microseconds as `ts`, and its largest features."""
    return samples.with_columns(
        *shared.with_columns(pl.col("ts").cast(pl.Datetime("us", "UTC"))),
        src_name=pl.when(pl.col("who") != pl.col("src_ip")).then("who"),
    )


def maxima(incident: Incident) -> dict[str, float]:
    """The largest value of each numeric feature."""
    return {name: seen[-1] for name, seen in incident.ranges.items() if seen and type(seen[-1]) in (int, float)}


def _from_lists(incident: Incident) -> dict[str, list[Any]]:
    """The nearest thing to a sample for an incident that Vedette 0.1 stored, which only lists its first few hosts."""
    ends: list[list[Any]] = [incident.sources, incident.targets, incident.ports or [None]]
    channels = islice(zip(*map(cycle, ends), strict=False), max(map(len, ends)))
    kinds = [incident.ranges.get(name, [None]) for name in ("direction", "failed")]
    finding = UNUSUAL if incident.verdict in (UNUSUAL, CONFIRMED) else LABEL + incident.verdict
    rows = [
        (finding, incident.score, False, False, source, target, source, target, port, *kind)
        for (source, target, port), *kind in product(channels, incident.protos, *kinds)
    ]
    names = "finding", "score", "is_lookup", "rare", "who", "whom", "src_ip", "dst_ip", "dst_port"
    return {name: [row[at] for row in rows] for at, name in enumerate((*names, "proto", "direction", "failed"))}


def _names(rows: pl.DataFrame, column: str) -> pl.Series:
    return query_names(rows[column]) if column in rows else pl.Series(dtype=pl.String).clear(len(rows))


def _network_ids(addresses: pl.Series) -> np.ndarray:
    """Of each address's /24 or /64."""
    high, low = parse_addresses(addresses).T
    return np.where(high, high, low >> np.uint64(8))
