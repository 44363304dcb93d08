"""Searching the history: the connections and lookups that a sensor has judged. It may be writing meanwhile."""

import ipaddress
import math
import re
import time
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import NamedTuple

import polars as pl

from vedette.connections import HOUR, SECOND, WITH_PORTS, Traffic
from vedette.errors import UsageError, VedetteError
from vedette.incidents.incident import Incident
from vedette.store import history_files as layout
from vedette.store.database import Database
from vedette.store.filters import Network, parse_host
from vedette.store.history_files import CONNECTIONS, IDENTITY, LOOKUPS, MEMBERS, NAME_OF, SCHEMAS, File
from vedette.store.history_limits import present_hour

_READ_TOGETHER = 1_000_000  # stored rows, of whole hours
_PAGE_TOGETHER = 400_000  # the same between two looks at the clock


@dataclass(frozen=True)
class Query:
    """Every field that is given must match."""

    host: str | None = None  # an address or a network, at either end; or a device, as the source
    domain: str | None = None  # with its subdomains
    port: int | None = None  # the responder's, over TCP or UDP
    since: datetime | float | None = None  # of a row's start; a number is seconds since the epoch
    until: datetime | float | None = None  # exclusive
    peer: str | None = None  # as `host`, for the other end
    incident: str | None = None  # the whole id of one that the rows joined


class Cursor(NamedTuple):
    """A place among rows in order of time."""

    ts: int
    row: int  # negative before all rows of that time


class Page(NamedTuple):
    rows: pl.DataFrame  # newest first
    older: Cursor | None  # where to go on; None if that was all


class History:
    def __init__(self, store: Database) -> None:
        self.store, self.folder = store, layout.folder_of(store)

    def hours(self) -> list[int]:
        """Those that have rows, in hours since the epoch, oldest first."""
        return sorted({file.hour for file in layout.listed(self.store)})

    def present_hour(self) -> int | None:
        """The hour that the traffic has surely reached. Wild timestamps do not move it."""
        return present_hour(layout.listed(self.store))

    def holds(self, kind: str) -> bool:
        sql = "SELECT 1 FROM history WHERE kind = ? LIMIT 1"
        return layout.has_history(self.store) and bool(self.store.query(sql, kind))

    def empty(self, kind: str = CONNECTIONS) -> pl.DataFrame:
        """No rows, with every column that some stored file has."""
        sql = "SELECT DISTINCT columns FROM history WHERE kind = ?"
        stored = self.store.query(sql, kind) if layout.has_history(self.store) else []
        present = {name for (columns,) in stored for name in columns.split()}
        return pl.DataFrame(schema={n: dtype for n, dtype in SCHEMAS[kind].items() if n in present or not present})

    def search(self, query: Query, kind: str = CONNECTIONS) -> Iterator[pl.DataFrame]:
        """The matching rows, oldest first, some hours in each frame. Each connection comes once."""
        search = _Search(query, kind)
        for hours in layout.in_batches(_by_hour(self._files(search)), _READ_TOGETHER):
            if len(rows := self._matching(hours, search)):
                yield rows.sort("ts", "row")

    def page(
        self,
        query: Query,
        limit: int,
        kind: str = CONNECTIONS,
        *,
        before: Cursor | None = None,
        seconds: float = math.inf,
        possible_hours: Callable[[], set[int] | None] = lambda: None,
    ) -> Page:
        """The latest matching rows. It reads no further back than it must, and for about so many `seconds` at most.

        If the latest hour does not fill the page, `possible_hours` is asked which others are worth reading.
        """
        search, deadline = _Search(query, kind), time.monotonic() + seconds
        first, last = search.hours
        start, found = pl.col("ts").to_physical(), self.empty(kind)
        is_next = pl.lit(True)
        if before:
            last = min(last, (before.ts - (before.row < 0)) // HOUR)
            is_next = (start < before.ts) | ((start == before.ts) & (pl.col("row") < before.row))
        listed = layout.listed(self.store, "kind = ? AND hour BETWEEN ? AND ?", kind, first, last)
        hours, step = _by_hour(listed)[::-1], 1
        while hours and len(found) <= limit:
            taken = next(layout.in_batches(hours[:step], _PAGE_TOGETHER))
            hours, step, wanted = hours[len(taken) :], 2 * step, {files[0].hour for files in taken}
            files = [file for file in self._files(search, (min(wanted), max(wanted))) if file.hour in wanted]
            rows = self._matching(_by_hour(files), search).filter(is_next).top_k(limit + 1, by=["ts", "row"])
            found = pl.concat([found, rows.sort("ts", "row", descending=True)], how="diagonal_relaxed")
            if hours and len(found) <= limit and step == 2 and (possible := possible_hours()) is not None:
                hours = [files for files in hours if files[0].hour in possible]
            elif hours and len(found) <= limit and time.monotonic() > deadline:
                return Page(found, Cursor(min(wanted) * HOUR, -1))
        return Page(
            found.head(limit), Cursor(*found.select(start, "row").row(limit - 1)) if len(found) > limit else None
        )

    def newest(self, query: Query, limit: int, kind: str = CONNECTIONS) -> pl.DataFrame:
        return self.page(query, limit, kind).rows

    def hour(self, hour: int, kind: str = CONNECTIONS) -> pl.DataFrame:
        """The rows that start in one hour, in the order in which they were judged, with the columns that they had."""
        search = _Search(Query(since=hour * HOUR / SECOND, until=(hour + 1) * HOUR / SECOND), kind)
        files = self._files(search)
        return layout.counted_once(self._read([files], search)).sort("row") if files else self.empty(kind)

    def traffic(self, hour: int) -> Traffic:
        """An hour as a source would give it."""
        has_lookups = layout.listed(self.store, "kind = ? AND hour BETWEEN ? AND ?", LOOKUPS, hour - 24, hour + 24)
        lookups = self.hour(hour, LOOKUPS).drop("row") if has_lookups else None
        return Traffic(self.hour(hour).drop("row", "score", "partial", strict=False), lookups)

    def _files(self, search: "_Search", hours: tuple[int, int] | None = None) -> list[File]:
        where, values = "kind = ? AND hour BETWEEN ? AND ?", (search.kind, *(hours or search.hours))
        files = layout.listed(self.store, where, *values)
        if (version := max((file.version for file in files), default=0)) > layout.VERSION:
            raise VedetteError(f"{self.folder}: the history is of version {version}; upgrade Vedette")
        if files and search.keys:
            stored = self.store.query(
                f"SELECT name, keys FROM history JOIN history_keys USING (name) WHERE {where}", *values
            )
            answers = zip(*(layout.may_hold([keys for _, keys in stored], key) for key in search.keys), strict=True)
            ruled_out = {name for (name, _), answer in zip(stored, answers, strict=True) if not all(answer)}
            files = [file for file in files if file.name not in ruled_out]
        return files

    def _matching(self, hours: list[list[File]], search: "_Search") -> pl.DataFrame:
        if search.incident is None or not hours:
            return layout.counted_once(self._read(hours, search))
        joined, wanted = _Search(Query(incident=search.incident), MEMBERS), {files[0].hour for files in hours}
        members = self._read(_by_hour(self._files(joined, (min(wanted), max(wanted)))), joined)
        is_lookup = pl.col("is_lookup").fill_null(False) if "is_lookup" in members else pl.lit(False)
        members = members.filter(is_lookup == (search.kind == LOOKUPS))
        wanted &= set((members["ts"].to_physical() // HOUR).unique())
        hours = [files for files in hours if files[0].hour in wanted]
        rows = self._read(hours, search.narrowed(pl.col("ts").is_in(members["ts"].unique().implode())))
        if search.kind == LOOKUPS and len(rows):
            return rows.join(members.rename({"dst_name": "query"}), ["ts", "src_ip", "dst_ip", "query"], "semi")
        return layout.counted_once(rows.join(members, IDENTITY, "semi", nulls_equal=True)) if len(rows) else rows

    def _read(self, hours: list[list[File]], search: "_Search") -> pl.DataFrame:
        try:
            frames = pl.collect_all(self._scan(file, search) for files in hours for file in files)
        except layout.UNREADABLE:
            frames = [rows for files in hours for rows in self._read_again(files[0].hour, search)]
        frames = [layout.conformed(rows, search.kind) for rows in frames if len(rows)]
        return pl.concat(frames, how="diagonal_relaxed") if frames else self.empty(search.kind)

    def _read_again(self, hour: int, search: "_Search") -> list[pl.DataFrame]:
        """The sensor may have merged this hour's files since they were listed. If not, one is damaged."""
        while True:
            files, frames, failed = self._files(search, (hour, hour)), [], []
            for file in files:
                try:
                    frames.append(self._scan(file, search).collect())
                except layout.UNREADABLE:
                    failed.append(file)
            if set(failed) <= set(self._files(search, (hour, hour))):
                for file in failed:
                    layout.warn_of_damage(self.store, file)
                return frames

    def _scan(self, file: File, search: "_Search") -> pl.LazyFrame:
        return pl.scan_parquet(self.folder / file.name, glob=False).filter(search.test(file))


class _Search:
    """A query, checked and made into tests of files and of rows."""

    def __init__(self, query: Query, kind: str) -> None:
        self.kind, self.keys = kind, list[str]()
        self._tests: list[pl.Expr] = []
        self._since, self._until = _microseconds(query.since, -(1 << 62)), _microseconds(query.until, 1 << 62)
        if self._since >= self._until:
            raise UsageError("--since must be earlier than --until")
        self.hours = (self._since // HOUR, (self._until - 1) // HOUR)
        self.incident = query.incident if kind != MEMBERS else None
        if query.incident is not None and kind == MEMBERS:
            self._tests.append(pl.col("incident") == query.incident)
        if hosts := [self._ends(host) for host in (query.host, query.peer) if host is not None]:
            one, other = hosts if len(hosts) == 2 else (hosts[0], (pl.lit(True), pl.lit(True)))
            self._tests.append((one[0] & other[1]) | (one[1] & other[0]))
        if query.domain is not None:
            self._tests.append(self._domain(query.domain))
        if query.port is not None:
            self._tests.append(pl.col("dst_port") == query.port)
            self._tests += [pl.col("proto").is_in(WITH_PORTS)] if kind != LOOKUPS else []

    def narrowed(self, test: pl.Expr) -> "_Search":
        search = copy(self)
        search._tests = [test, *self._tests]
        return search

    def test(self, file: File) -> pl.Expr:
        if not {name for test in self._tests for name in test.meta.root_names()} <= set(file.columns.split()):
            return pl.lit(False)
        tests = self._tests
        if self._since > file.hour * HOUR or self._until < (file.hour + 1) * HOUR:
            tests = [*tests, pl.col("ts").dt.epoch("us").is_between(self._since, self._until, closed="left")]
        return pl.all_horizontal(tests) if tests else pl.lit(True)

    def _ends(self, given: str) -> tuple[pl.Expr, pl.Expr]:
        """Whether a host is the source, and whether it is the target."""
        host = parse_host(given)
        if isinstance(host, str):
            self.keys.append(host)
            return pl.col("src_name") == host, pl.lit(False)
        if host.num_addresses == 1:
            self.keys.append(str(host[0]))
        return in_network(pl.col("src_ip"), host), in_network(pl.col("dst_ip"), host)

    def _domain(self, given: str) -> pl.Expr:
        if "." in (domain := parse_domain(given)):
            self.keys.append(layout.domain_keys(pl.Series([domain]))[-1])
        name = pl.col(NAME_OF[self.kind])
        return (name == domain) | name.str.ends_with(f".{domain}")


def of_incident(query: Query, incident: Incident) -> Query:
    """Narrowed to the rows that joined it."""
    query = replace(query, incident=incident.id)
    if incident.start is None or incident.end is None:
        return query
    since = max(_microseconds(query.since, 0) / SECOND, incident.start - 1)
    until = min(_microseconds(query.until, 1 << 62) / SECOND, incident.end + 1)
    return replace(query, since=since, until=until) if since < until else query


def parse_domain(given: str) -> str:
    try:
        domain = given.strip().lower().removeprefix("*").strip(".").encode("idna").decode()
    except UnicodeError:
        domain = ""
    if not domain or re.search(r"[\s/*]", domain):
        raise UsageError(f"{given!r} is not a domain, such as example.com")
    return domain


def in_network(addresses: pl.Expr, network: Network) -> pl.Expr:
    if network.num_addresses == 1:
        return addresses == str(network[0])
    if isinstance(network, ipaddress.IPv6Network):
        return addresses.map_batches(partial(_within, network), pl.Boolean, is_elementwise=True)
    octets = (
        r"\d+" if last - first == 255 else f"(?:{'|'.join(map(str, range(first, last + 1)))})"
        for first, last in zip(network[0].packed, network[-1].packed, strict=True)
    )
    return addresses.str.contains("^" + r"\.".join(octets) + "$")


def _by_hour(files: list[File]) -> list[list[File]]:
    return [list(some) for _, some in groupby(files, lambda file: file.hour)]


def _microseconds(when: datetime | float | None, otherwise: int) -> int:
    if when is None:
        return otherwise
    return max(round((when.timestamp() if isinstance(when, datetime) else when) * SECOND), -(1 << 62))


def _within(network: ipaddress.IPv6Network, addresses: pl.Series) -> pl.Series:
    """In Python, over the distinct IPv6 addresses: the kernel for this would make every search wait for Numba."""
    distinct = addresses.filter(addresses.str.contains(":", literal=True)).unique()
    return addresses.is_in([address for address in distinct if ipaddress.ip_address(address) in network])
