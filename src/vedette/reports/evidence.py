"""Which charts show an incident's evidence, and their data. Nothing here draws, so any page can use it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from vedette.connections import SECOND, WITH_PORTS, Traffic
from vedette.features.channels import lookup_rows
from vedette.features.home import Home
from vedette.features.traffic import identify
from vedette.incidents.findings import destinations
from vedette.incidents.incident import Incident
from vedette.kernels.addresses import parse_addresses
from vedette.names.domains import describe_domains

MAX_ROWS = 200_000  # read for one incident
MAX_POINTS = 600  # of one series; more are thinned evenly, but for the highest
MAX_LANES = 12
_BINS = 40
_LEAD_IN = 900  # seconds before an infection's first finding, in which its download and first contacts lie
_OF_LOOKUPS = ("dns-tunnel", "generated-domains")
_WITH_CONTEXT = ("exfiltration", "rare-destination")  # these are shown beside all else that the device did outside
_OF_BYTES = ("exfiltration", "upload_hour", "src_bytes")  # reasons' features
_HOUR, _USUAL_HOURS = 3600, 7 * 24
_OPTIONAL = {
    "duration": pl.Float64,
    "src_bytes": pl.Int64,
    "dst_bytes": pl.Int64,
    "dst_name": pl.String,
    "rcode": pl.String,
}


class Series(NamedTuple):
    label: str
    x: list[float]
    y: list[float]
    ends: list[float] | None = None  # of sessions and of bars, which begin at `x`
    context: bool = False  # not the evidence itself, but what it stands out from


@dataclass(frozen=True)
class Chart:
    kind: Literal["dots", "lines", "bars"]
    title: str
    series: list[Series]
    unit: Literal["count", "bytes", "port"] = "count"  # of y
    lanes: list[str] = field(default_factory=list)  # if any, y is a place in this list
    over_time: bool = True  # x is in seconds since the epoch; otherwise it is a length of time, in seconds


class Totals(NamedTuple):
    rows: int  # connections or lookups
    sent: float  # bytes, from the side that began them
    received: float


class Needed(NamedTuple):
    """A part of the traffic that holds all of an incident's evidence."""

    since: float
    until: float
    connections: bool
    lookups: bool
    hosts: list[tuple[str, str]]  # columns and addresses, one of which each row has; or none, if there are too many
    port: int | None


class Evidence(NamedTuple):
    charts: list[Chart]  # none, if the traffic no longer holds the incident's rows
    complete: bool  # or else they show the first MAX_ROWS
    totals: Totals | None = None  # of the rows that they show as the incident's own


def evidence(incidents: Sequence[Incident], traffic: Iterable[Traffic], home: Home) -> list[Evidence]:
    """For each incident, from one pass over the traffic."""
    kept: list[list[pl.DataFrame]] = [[] for _ in incidents]
    for connections, lookups in traffic if incidents else ():
        rows = _prepared(connections, home) if len(connections) else None
        asked = _prepared(lookup_rows(lookups), home) if lookups is not None and len(lookups) else None
        for incident, parts in zip(incidents, kept, strict=True):
            for frame in _read_by(incident, rows, asked):
                if frame is not None and sum(map(len, parts)) <= MAX_ROWS:
                    parts.append(_chosen(incident, frame))
    return [_evidence(incident, parts) for incident, parts in zip(incidents, kept, strict=True)]


def needed(incident: Incident) -> Needed:
    assert incident.start is not None and incident.end is not None
    behaviour, inbound = _behaviour(incident), incident.is_inbound
    narrow, ends = behaviour not in (*_WITH_CONTEXT, *_OF_LOOKUPS, "threat-list"), []
    if len(incident.sources) >= incident.source_count or (inbound and behaviour != "flood"):
        ends.append([("src_ip", host) for host in incident.sources])
    if len(incident.targets) >= incident.target_count and narrow:
        ends.append([("dst_ip", host) for host in incident.targets])
    one_port = narrow and incident.port_count == 1 and set(incident.protos) <= set(WITH_PORTS)
    return Needed(
        since=incident.start - (_LEAD_IN if behaviour == "rare-destination" else 1),
        until=incident.end + 1,
        connections=behaviour not in _OF_LOOKUPS,
        lookups=behaviour in (*_OF_LOOKUPS, "threat-list"),
        hosts=min(ends, key=len, default=[]),
        port=incident.ports[0] if one_port else None,
    )


def is_about_bytes(incident: Incident) -> bool:
    return any(reason.feature.removeprefix("above_max_") in _OF_BYTES for reason in incident.reasons)


def against_usual(incident: Incident, hourly: pl.DataFrame) -> Chart | None:
    """From what the incident's device `sent` in each `hour` since the epoch."""
    assert incident.start is not None and incident.end is not None
    first, last, hour = incident.start // _HOUR, incident.end // _HOUR, pl.col("hour")
    shown = hourly.filter(hour.is_between(first - _USUAL_HOURS, last + 24))
    shown = shown.select("sent", time=hour * float(_HOUR), end=(hour + 1.0) * _HOUR, own=hour.is_between(first, last))
    own, others = shown.filter("own"), shown.filter(~pl.col("own"))
    if own.is_empty() or others.is_empty():
        return None
    series = [
        _series("during this incident", own, pl.col("sent"), sessions=True),
        _series("at other times", others, pl.col("sent"), sessions=True, context=True),
    ]
    return Chart("bars", "Bytes that the device sent each hour", series, "bytes")


def _behaviour(incident: Incident) -> str:
    """That of the first reason, which tells a tunnel seen in lookups from one seen in connections."""
    first = incident.reasons[0].feature if incident.reasons else ""
    return first if first in _CHARTS else incident.verdict if incident.verdict not in _OF_LOOKUPS else "dns-volume"


def _read_by(incident: Incident, rows: pl.DataFrame | None, asked: pl.DataFrame | None) -> list[pl.DataFrame | None]:
    wanted = needed(incident)
    return [rows] * wanted.connections + [asked] * wanted.lookups


def _prepared(rows: pl.DataFrame, home: Home) -> pl.DataFrame:
    rows = identify(rows.filter(~pl.col("partial")) if "partial" in rows else rows, home)
    rows = rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in _OPTIONAL.items() if name not in rows)
    names = describe_domains(rows["dst_name"])
    time = pl.col("ts").to_physical() / SECOND
    return rows.select(
        "src_ip", "dst_ip", "dst_port", "dst_name", "rcode", "failed",
        pl.col("proto", "direction").cast(pl.String), pl.col("src_bytes", "dst_bytes").cast(pl.Float64).fill_null(0),
        time=time, end=time + pl.col("duration").fill_null(0), domain=names["domain"], popular=names["popular"],
        is_lookup="qtype" in rows,
    ).with_columns(destination=pl.coalesce("domain", "dst_ip"))  # fmt: skip


def _chosen(incident: Incident, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that fit the incident, marked `own`, and for some behaviours the device's others."""

    def among(column: str, listed: list, count: int) -> pl.Expr:
        return pl.col(column).is_in(listed) if len(listed) >= count else pl.lit(True)

    behaviour, inbound, wanted = _behaviour(incident), incident.is_inbound, needed(incident)
    sources = among("src_ip", incident.sources, 0 if inbound and behaviour != "flood" else incident.source_count)
    rows = rows.filter(pl.col("time").is_between(wanted.since, wanted.until), sources)
    named = pl.col("dst_name").is_in(incident.domains) | pl.col("domain").is_in(incident.domains)
    ports = among("dst_port", incident.ports, incident.port_count) | ~pl.col("proto").is_in(WITH_PORTS)
    own = among("dst_ip", incident.targets, incident.target_count) & ports & pl.col("proto").is_in(incident.protos)
    if incident.all_named and len(incident.domains) >= incident.domain_count:  # a proxy or a CDN serves others too
        own &= named
    elif len(incident.targets) < incident.target_count and behaviour not in ("scan", "sweep"):
        own &= ~pl.col("popular") if incident.domains else pl.col("dst_name").is_null()
    if behaviour == "generated-domains":
        own = (pl.col("rcode") == "NXDOMAIN") & ~pl.col("popular")
    elif behaviour == "dns-tunnel":
        own = pl.col("domain").is_in(destinations(incident))
    rows = rows.with_columns(
        own=pl.when(pl.col("is_lookup") & (behaviour == "threat-list")).then(named).otherwise(own).fill_null(False)
    )
    return rows.filter(pl.col("own") | ((pl.col("direction") == "outbound") & (behaviour in _WITH_CONTEXT)))


def _evidence(incident: Incident, parts: list[pl.DataFrame]) -> Evidence:
    rows = pl.concat(parts, how="vertical_relaxed") if parts else pl.DataFrame({"own": [False]})
    if not (first := rows.head(MAX_ROWS))["own"].any():
        return Evidence([], complete=True)
    charts = _CHARTS.get(_behaviour(incident), _contacts)(first.sort("time", maintain_order=True), incident)
    totals = first.filter("own").select(pl.len(), pl.sum("src_bytes", "dst_bytes")).row(0)
    return Evidence(charts, len(rows) <= MAX_ROWS, Totals(*totals))


def _series(label: str, rows: pl.DataFrame, y: pl.Expr, *, sessions: bool = False, context: bool = False) -> Series:
    points = rows.select("time", "end", y=y)
    if len(points) > MAX_POINTS:
        points = points[
            np.union1d(np.linspace(0, len(points) - 1, MAX_POINTS).round(), points["y"].to_numpy().argmax()).astype(int)
        ]
    ends = points["end"].to_list() if sessions else None
    return Series(label, points["time"].to_list(), points["y"].to_list(), ends, context)


def _lanes(title: str, rows: pl.DataFrame, lane: pl.Expr, *, sessions: bool = True) -> Chart:
    """A lane for each of the busiest values, the incident's own before any other, in the order in which they began."""
    rows = rows.with_columns(lane=lane)
    lanes = rows.group_by("lane").agg(pl.col("own").any(), pl.len(), pl.min("time"), pl.sum("dst_bytes"))
    if len(lanes) > MAX_LANES:
        title += f" ({MAX_LANES} of {len(lanes):,})"
    busiest = lanes.sort("own", pl.when("own").then("len").otherwise("dst_bytes"), "lane", descending=True).head(
        MAX_LANES
    )
    names = busiest.sort("time", "lane")["lane"].to_list()
    rows, y = rows.filter(pl.col("lane").is_in(names)), pl.col("lane").replace_strict(names, range(len(names)))
    order = pl.col("time").hash().rank("ordinal").over("lane")  # every n-th would look like a rhythm
    rows = rows.filter(order <= MAX_POINTS // len(names))
    own, others = rows.filter("own"), rows.filter(~pl.col("own"))
    series = [_series("this finding", own, y, sessions=sessions)]
    series += [_series("the device's other connections", others, y, sessions=sessions, context=True)] * bool(
        len(others)
    )
    return Chart("dots", title, series, lanes=names)


def _histogram(title: str, values: np.ndarray, limits: tuple[float, float], *, over_time: bool) -> Chart:
    counts, edges = np.histogram(values, _BINS, limits)
    return Chart(
        "bars", title, [Series("", edges[:-1].tolist(), counts.tolist(), edges[1:].tolist())], over_time=over_time
    )


def _so_far(title: str, rows: pl.DataFrame, key: pl.Expr) -> Chart:
    return Chart("lines", title, [_series("", rows, key.is_first_distinct().cum_sum())])


def _by_answer(title: str, rows: pl.DataFrame, y: pl.Expr, **more: object) -> Chart:
    parts = {"no answer, or refused": rows.filter("failed"), "answered": rows.filter(~pl.col("failed"))}
    series = [_series(label, part, y) for label, part in parts.items() if len(part)]
    return Chart("dots", title, series, **more)  # type: ignore[arg-type]


_SERVICE = pl.when(pl.col("proto").is_in(WITH_PORTS)).then(pl.col("dst_port").cast(pl.String)).otherwise("proto")
_CHANNEL = pl.format("{}:{}", "destination", _SERVICE)


def _contacts(rows: pl.DataFrame, incident: Incident) -> list[Chart]:
    if incident.source_count > incident.target_count:
        return [_lanes("Connections, by source", rows, pl.col("src_ip"))]
    lane = pl.when("is_lookup").then(pl.format("lookup of {}", "destination")).otherwise(_CHANNEL)
    return [_lanes("Connections, by destination", rows, lane)]


def _machines(rows: pl.DataFrame, _: Incident) -> list[Chart]:
    return [_lanes("Sessions, by machine and port", rows, pl.format("{}:{}", "dst_ip", _SERVICE))]


def _beacon(rows: pl.DataFrame, incident: Incident) -> list[Chart]:
    calls, said = rows.with_columns(lane=_CHANNEL), str(incident.reasons[0])
    if "in turn" not in said:  # the gaps are those of the one channel that the reason describes
        channels = calls.group_by("lane", "destination").len().sort("len", "lane", descending=True)
        calls = calls.filter(lane=max(channels.rows(), key=lambda channel: f" {channel[1]}" in said)[0])
    gaps = calls.select(pl.col("time").diff().over("src_ip")).to_series().drop_nulls().to_numpy()
    if incident.source_count > 1 or rows.select(_CHANNEL.n_unique()).item() > 1:
        charts = _contacts(rows, incident)
    else:
        charts = [Chart("dots", "Bytes sent per connection", [_series("", rows, pl.col("src_bytes"))], "bytes")]
    if len(gaps) and (longest := 2 * float(np.quantile(gaps, 0.9))):
        title = "Intervals between connections" + " (last bar: longer)" * bool(gaps.max() > longest)
        charts.append(_histogram(title, gaps.clip(0, longest), (0, longest), over_time=False))
    return charts


def _scan(rows: pl.DataFrame, incident: Incident) -> list[Chart]:
    ports = _by_answer("Ports tried", rows, pl.col("dst_port"), unit="port")
    if incident.source_count > 1:
        return [ports, *_contacts(rows, incident)]
    return [ports, _so_far("Different ports so far", rows, pl.col("dst_port"))]


def _sweep(rows: pl.DataFrame, incident: Incident) -> list[Chart]:
    rows = rows.filter(_SERVICE.eq(_SERVICE.mode().min())) if incident.port_count > len(incident.ports) else rows
    hosts = rows["dst_ip"].unique()
    hosts = hosts.gather(np.lexsort(parse_addresses(hosts).T[::-1]))
    place = pl.col("dst_ip").replace_strict(hosts, range(len(hosts)))
    tried = _by_answer("Hosts tried", rows, place, lanes=hosts.to_list())
    return [tried, _so_far("Different hosts so far", rows, pl.col("dst_ip"))]


def _rate(rows: pl.DataFrame, incident: Incident) -> list[Chart]:
    times = rows["time"].to_numpy()
    limits = times[0], max(times[-1], times[0] + _BINS / 10)
    charts = [_histogram(f"Connections per {(limits[1] - limits[0]) / _BINS:,.1f} s", times, limits, over_time=True)]
    return charts + [_so_far("Different sources so far", rows, pl.col("src_ip"))] * (incident.source_count > 1)


def _guessing(rows: pl.DataFrame, incident: Incident) -> list[Chart]:
    sizes = [_series("", rows, pl.col("src_bytes") + pl.col("dst_bytes"))]
    first = (
        _contacts(rows, incident)
        if incident.source_count > 1
        else [_so_far("Attempts so far", rows, pl.int_range(pl.len()))]
    )
    return [*first, Chart("dots", "Bytes in each; a login that works is larger", sizes, "bytes")]


def _upload(rows: pl.DataFrame, _: Incident) -> list[Chart]:
    sent, start = pl.col("src_bytes").cum_sum(), rows.head(1).with_columns(src_bytes=0.0)
    rows = rows.with_columns(time="end").sort("time", maintain_order=True)
    own, others = (pl.concat([start, rows.filter(pl.col("own") == mine)]) for mine in (True, False))
    series = [
        _series("to this destination", own, sent),
        _series("to everywhere else outside", others, sent, context=True),
    ]
    return [Chart("lines", "Bytes that the device has sent", series, "bytes")]


def _tunnel(rows: pl.DataFrame, _: Incident) -> list[Chart]:
    lengths = [_series("", rows, pl.col("dst_name").str.replace_all(r"\\x..", "?").str.len_bytes())]
    return [
        Chart("dots", "Characters in each name", lengths),
        _so_far("Different names so far", rows, pl.col("dst_name")),
    ]


def _generated(rows: pl.DataFrame, _: Incident) -> list[Chart]:
    missing = _so_far("Domains that do not exist, so far", rows, pl.col("destination"))
    return [_lanes("Lookups, by domain", rows, pl.col("destination"), sessions=False), missing]


_CHARTS: dict[str, Callable[[pl.DataFrame, Incident], list[Chart]]] = {
    "beacon": _beacon,
    "scan": _scan,
    "sweep": _sweep,
    "lateral-movement": _machines,
    "flood": _rate,
    "password-guessing": _guessing,
    "exfiltration": _upload,
    "dns-tunnel": _tunnel,
    "dns-volume": _rate,
    "generated-domains": _generated,
}
