"""Totals of the history's rows by device and destination. They add up, so rows can be added, and taken back, later.

A summary row counts the connections of one `subject` that share one `key` of one `facet`:

    subject          facets
    SOURCE + device  HOURS; PEERS (a destination, and as `detail` the service); ADDRESSES
    TARGET + address HOURS; PEERS (a device); SERVICES; NAMES; HOLDERS (a named device that had the address)
    DOMAIN + domain  HOURS; PEERS (a device); SERVICES; NAMES; ADDRESSES
    LOOKED_UP + domain  HOURS; PEERS (a device)
    PORT + number    HOURS
    DIRECTORY        SUBJECTS (a subject, and as `detail` a source's address or an inside server's name);
                     USERS (a subject, and one of its peers)

A device is its name, else its address; a domain is the registered one. Times are of connections' starts, in seconds.
"""

from collections.abc import Iterable, Iterator
from ipaddress import ip_network
from typing import Any

import polars as pl

from vedette.connections import HOUR, SECOND, WITH_PORTS
from vedette.features.home import PRIVATE
from vedette.features.traffic import has_failed
from vedette.incidents.findings import proxied
from vedette.kernels.addresses import parse_addresses, within
from vedette.names.domains import describe_domains
from vedette.store.history_files import IDENTITY

VERSION = 1
DIRECTORY, SOURCE, TARGET, DOMAIN, LOOKED_UP, PORT = "", "s", "t", "d", "q", "p"
HOURS, PEERS, SERVICES, NAMES, ADDRESSES, HOLDERS, SUBJECTS, USERS = (
    "hours", "peers", "services", "names", "addresses", "holders", "subjects", "users"
)  # fmt: skip

RARE = 3  # devices; the directory lists one more of each destination, which shows that it is not rare
MAX_KEYS = 5000  # of one facet of one subject in a day; the smallest beyond that are added up under a null key
MAX_SUBJECTS = 500_000  # in a day; the quietest beyond that are left out

KEYS = ("subject", "facet", "key", "detail")
AMOUNTS = ("connections", "failed", "sent", "received")  # bytes as the originator sees them
TOTALS = (pl.col(AMOUNTS).sum(), pl.min("first"), pl.max("last"))
SCHEMA = pl.Schema(dict.fromkeys(KEYS, pl.String) | dict.fromkeys((*AMOUNTS, "first", "last"), pl.Int64))
EMPTY = pl.DataFrame(schema=SCHEMA)

# Of stored rows, all that is read.
COLUMNS = (
    "ts", "src_ip", "src_port", "dst_ip", "dst_port", "proto", "state", "src_bytes", "dst_bytes", "src_packets",
    "dst_packets", "partial", "dst_name", "src_name", "http_method", "query", "rcode", "row",
)  # fmt: skip
_PRIVATE = [ip_network(network) for network in PRIVATE]


def summarise(rows: pl.DataFrame) -> pl.DataFrame:
    """Connections or lookups, each counted once."""
    if rows.is_empty():
        return EMPTY
    parts = _of_lookups(rows) if "query" in rows else _of_connections(rows)
    return pl.concat(part.select(SCHEMA.names()).cast(SCHEMA) for part in parts)


def can_replace(interim: pl.DataFrame, later: pl.DataFrame) -> bool:
    """Whether each interim row has a later one under the same keys. A first or last time cannot be taken back."""
    keys = [name for name in (*IDENTITY, "src_name", "dst_name", "http_method") if name in interim]
    return interim.is_empty() or interim.join(later, keys, "anti", nulls_equal=True).is_empty()


def negated(summary: pl.DataFrame) -> pl.DataFrame:
    """What takes back the amounts of rows that others replace."""
    return summary.filter(pl.col("facet") != USERS).with_columns(-pl.col(AMOUNTS))


def totals(summary: pl.DataFrame, *keys: str | pl.Expr) -> pl.DataFrame:
    return summary.group_by(*keys).agg(*TOTALS).filter(pl.col("connections") > 0)


def combined(summaries: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One row for each key."""
    if len(parts := [part for part in summaries if len(part)]) <= 1:
        return parts[0] if parts else EMPTY
    return added_up(pl.concat(parts))


def added_up(rows: pl.DataFrame) -> pl.DataFrame:
    is_user = pl.col("facet") == USERS
    users = _few_users(rows.filter(is_user).unique(["key", "detail"]))
    return pl.concat([rows.filter(~is_user).group_by(KEYS).agg(*TOTALS), users])


def bounded(summary: pl.DataFrame) -> tuple[pl.DataFrame, bool]:
    """A combined summary within its limits, and whether subjects had to be left out."""
    listed = summary.filter(facet=SUBJECTS)
    if shed := len(listed) > MAX_SUBJECTS:
        kept = listed.top_k(MAX_SUBJECTS, by=["connections", "key"])["key"].implode()
        summary = summary.filter(
            pl.when(subject=DIRECTORY).then(pl.col("key")).otherwise(pl.col("subject")).is_in(kept)
        )
    sizes = summary["subject"].value_counts().filter(pl.col("count") > MAX_KEYS, pl.col("subject") != DIRECTORY)
    is_large = pl.col("subject").is_in(sizes["subject"].implode())
    large = summary.filter(is_large).sort("connections", "key", "detail", descending=True)
    fits = pl.int_range(pl.len()).over("subject", "facet") < MAX_KEYS
    large = large.with_columns(pl.when(fits).then(pl.col("key", "detail"))).group_by(KEYS).agg(*TOTALS)
    return pl.concat([summary.filter(~is_large), large]), shed


def _of_connections(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    has_port = pl.col("proto").is_in(WITH_PORTS)
    rows = _measured(rows, has_failed(rows)).with_columns(
        port=pl.when(has_port).then("dst_port"), proxied=proxied(rows)
    )
    service = pl.concat_str("proto", "port", separator="/", ignore_nulls=True)
    sources = totals(rows, "device", "src_ip", "hour")
    targets = totals(rows, "dst_ip", "dst_name", "proto", "port", "proxied", "hour").with_columns(service=service)
    channels = totals(rows, "device", "dst_ip", "dst_name", "proto", "port", "proxied").with_columns(service=service)
    targets, channels = _with_domains("dst_name", targets, channels)
    # An inside server is a destination by itself, and not part of its organisation's domain.
    addresses = targets["dst_ip"].unique()
    inside = pl.col("dst_ip").is_in(addresses.filter(within(parse_addresses(addresses), _PRIVATE)).implode())
    is_own = inside & ~pl.col("proxied")
    channels = channels.with_columns(to=pl.coalesce(pl.when(~is_own).then("domain"), "dst_ip"))
    targets = targets.with_columns(own_name=pl.when(is_own).then("dst_name"))

    yield _facet(sources, SOURCE, "device", HOURS, "hour")
    yield _facet(channels, SOURCE, "device", PEERS, "to", "service")
    yield _facet(sources, SOURCE, "device", ADDRESSES, "src_ip")
    yield _facet(sources.filter(pl.col("device") != pl.col("src_ip")), TARGET, "src_ip", HOLDERS, "device")
    yield _listed(sources, SOURCE, "device", "src_ip")
    for kind, column in ((TARGET, "dst_ip"), (DOMAIN, "domain")):
        yield from _of_destinations(targets, channels, kind, column)
        yield _facet(targets, kind, column, SERVICES, "service")
        yield _facet(targets, kind, column, NAMES, "dst_name")
    yield _facet(targets, DOMAIN, "domain", ADDRESSES, "dst_ip")
    yield _facet(targets, PORT, "port", HOURS, "hour")


def _of_lookups(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    rows = _measured(rows, pl.col("rcode").ne_missing("NOERROR") if "rcode" in rows else pl.lit(False))
    (asked,) = _with_domains("query", totals(rows, "device", "query", "hour"))
    yield from _of_destinations(asked, asked, LOOKED_UP, "domain")


def _of_destinations(hours: pl.DataFrame, peers: pl.DataFrame, kind: str, column: str) -> Iterator[pl.DataFrame]:
    yield _facet(hours, kind, column, HOURS, "hour")
    yield _listed(hours, kind, column, "own_name" if kind == TARGET else None)
    yield (users := _facet(peers, kind, column, PEERS, "device"))
    if kind != LOOKED_UP:
        listed = users.with_columns(subject=pl.lit(DIRECTORY), facet=pl.lit(USERS), key="subject", detail="key")
        yield _few_users(listed)


def _measured(rows: pl.DataFrame, failed: pl.Expr) -> pl.DataFrame:
    """With each row's amounts, its `device` and its `hour`."""
    types: dict[str, Any] = {"src_name": pl.String, "dst_name": pl.String, "src_bytes": pl.Int64, "dst_bytes": pl.Int64}
    rows = rows.with_columns(
        failed=failed.fill_null(False).cast(pl.Int64),
        **{name: pl.lit(None, dtype) for name, dtype in types.items() if name not in rows},
    )
    start = pl.col("ts").to_physical()
    return rows.with_columns(
        device=pl.coalesce("src_name", "src_ip"),
        hour=start // HOUR,
        connections=pl.lit(1, pl.Int64),
        sent="src_bytes",
        received="dst_bytes",
        first=start // SECOND,
        last=start // SECOND,
        direction=pl.lit("internal"),  # `proxied` is asked only of those
    )


def _with_domains(column: str, *frames: pl.DataFrame) -> list[pl.DataFrame]:
    names = frames[0][column].drop_nulls().unique()
    domains = pl.DataFrame([names, describe_domains(names)["domain"]])
    return [frame.join(domains, column, "left") for frame in frames]


def _facet(
    rows: pl.DataFrame, kind: str, subject: str, facet: str, key: str, detail: str | None = None
) -> pl.DataFrame:
    found = totals(rows.drop_nulls([subject, key]), subject, key, *filter(None, [detail]))
    return found.with_columns(
        subject=kind + pl.col(subject).cast(pl.String), facet=pl.lit(facet), key=key, detail=detail
    )


def _listed(rows: pl.DataFrame, kind: str, subject: str, detail: str | None = None) -> pl.DataFrame:
    found = totals(rows.drop_nulls(subject), subject, *filter(None, [detail]))
    return found.with_columns(
        subject=pl.lit(DIRECTORY), facet=pl.lit(SUBJECTS), key=kind + pl.col(subject), detail=detail
    )


def _few_users(users: pl.DataFrame) -> pl.DataFrame:
    """Any few will do, since they only tell whether there are more than RARE."""
    return users.filter(pl.int_range(pl.len()).over("key") <= RARE).with_columns(pl.col(*AMOUNTS, "first", "last") * 0)
