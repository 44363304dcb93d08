"""The findings and features of many stored incidents, as frames."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from ipaddress import IPv6Network, ip_network

import numpy as np
import polars as pl

from vedette.connections import SECOND
from vedette.incidents import findings
from vedette.incidents.suppression import InForce
from vedette.store.store import Store, listed

Reach = dict[str, list[str]]  # filters of `Store`

_PAGE = 10_000  # incidents held at a time
_MAX_PARTIES, _MAX_NETWORKS = 500, 8  # of one side of a rule; more are not worth looking up
_IPV4 = IPv6Network("::ffff:0:0/96")
_SAMPLE = pl.Struct({name: pl.List(kind) for name, kind in findings.SAMPLE.items()})


def reach(one: InForce) -> Reach:
    """Filters that every incident passes in which the rule covers a finding."""
    devices: list[Sequence[object]] = []
    destinations: list[Sequence[object]] = []
    kinds: set[str] = set()
    if one.rule:
        devices, destinations = [one.rule.devices], [one.rule.destinations]
        kinds = one.rule.findings(harmless=one.status != "true", narrowed=bool(one.entry and one.entry.names_hosts))
    if one.entry:
        devices += [one.entry.device, one.entry.src, one.entry.host]
        destinations.append(one.entry.dst)
    if one.wide:
        devices, destinations = [one.wide.scope.get("src_ip", ())], [one.wide.scope.get("dst_ip", ())]
    return {"device": _narrowing(devices), "destination": _narrowing(destinations), "finding": sorted(kinds)}


def within(store: Store, reaches: Iterable[Reach], limit: int | None = None) -> set[int]:
    """The row numbers of the incidents in any of these reaches; with a `limit`, only the last so many of each."""
    distinct = {repr(one): one for one in reaches}
    return {n for one in distinct.values() for n in store.numbers(limit, **one)}


def findings_of(store: Store, numbers: Collection[int], features: Collection[str]) -> Iterator[pl.DataFrame]:
    """As `findings.of_incidents`, with these of the features. No incident is divided between two frames."""
    schema = {"incident": pl.String, "end": pl.Float64, "rows": pl.Int64, "maxima": pl.String, "sample": pl.String}
    select = "SELECT id, samples.end, rows, maxima, findings FROM incidents JOIN samples USING (n) WHERE rows"
    for page in _pages(store, sorted(numbers)):
        if not (found := store.query(f"{select} AND {listed(page)}")):
            continue
        stored = pl.DataFrame(list(zip(*found, strict=True)), schema, orient="col")
        facts = stored.select("incident", ts=(pl.col("end") * SECOND).round().cast(pl.Int64))
        if features:
            maxima = stored["maxima"].str.json_decode(pl.Struct(dict.fromkeys(features, pl.Float64))).struct.unnest()
            facts = facts.with_columns(column for column in maxima if column.null_count() < len(column))
        counts = stored["rows"].to_numpy()
        owners = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        sample = stored["sample"].str.json_decode(_SAMPLE).struct.unnest()
        yield findings.with_facts(pl.DataFrame([_expanded(column, owners, places) for column in sample]), facts[owners])


def most_that_fit(store: Store, numbers: Collection[int], findings_limit: int) -> list[int]:
    """The last stored of these incidents that together have at most so many findings."""
    sizes = store.query(f"SELECT n, rows FROM samples WHERE {listed(numbers)} ORDER BY n DESC")
    totals = np.cumsum([rows for _, rows in sizes])
    return [n for (n, _), total in zip(sizes, totals, strict=True) if total <= findings_limit]


def features_of(store: Store, schema: dict[str, type[pl.DataType]], *, exact: bool) -> Iterator[pl.DataFrame]:
    """Every incident's `Incident.features`, its row as `_n` and its `_cluster`. `exact` leaves out Vedette 0.1's."""
    select = f"SELECT n, cluster, features FROM incidents JOIN features USING (n) WHERE exact >= {exact:d}"
    for page in _pages(store, sorted(store.numbers())):
        if found := store.query(f"{select} AND n BETWEEN ? AND ?", page[0], page[-1]):
            numbers, clusters, texts = map(pl.Series, zip(*found, strict=True))
            yield texts.str.json_decode(pl.Struct(schema)).struct.unnest().with_columns(_n=numbers, _cluster=clusters)


def _pages(store: Store, numbers: list[int]) -> Iterator[list[int]]:
    if numbers:
        store.complete()
    for first in range(0, len(numbers), _PAGE):
        yield numbers[first : first + _PAGE]


def _expanded(lists: pl.Series, owners: np.ndarray, places: np.ndarray) -> pl.Series:
    """A list of one value stands for that value in each of its incident's rows."""
    lengths = lists.list.len().to_numpy().astype(np.int64)
    return lists.explode().gather((np.cumsum(lengths) - lengths)[owners] + places * (lengths > 1)[owners])


def _narrowing(sides: list[Sequence[object]]) -> list[str]:
    """The first of these lists that can be looked up. A covered finding meets each that is not empty."""
    for parties in ([str(party) for party in side] for side in sides):
        networks = [ip_network(party) for party in parties if "/" in party]
        mapped = any(network.version == 6 and network.overlaps(_IPV4) for network in networks)
        wide = sum(network.num_addresses > 1 for network in networks)
        if 0 < len(parties) <= _MAX_PARTIES and wide <= _MAX_NETWORKS and not mapped:
            return parties
    return []
