"""What the whole history says of one device or one destination, from the summaries alone.

Frames have the columns `connections`, `failed`, `sent`, `received`, `first` and `last`, and the busiest row first.
`sent` is what the originator sent. A null key stands for all that a day's limit left out.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.kernels.addresses import parse_addresses
from vedette.names.domains import describe_domains
from vedette.store import history_summary as summary
from vedette.store.filters import parse_host
from vedette.store.history import Query, in_network, parse_domain
from vedette.store.history_files import CONNECTIONS
from vedette.store.history_index import Snapshot
from vedette.store.history_summary import (
    ADDRESSES,
    DOMAIN,
    HOLDERS,
    HOURS,
    LOOKED_UP,
    NAMES,
    PEERS,
    PORT,
    RARE,
    SERVICES,
    SOURCE,
    SUBJECTS,
    TARGET,
    USERS,
    totals,
)

MAX_ADDRESSES = 16  # of one device in one day, whose incoming connections count as the device's
_MAX_SUBJECTS = 12  # whose hours a search looks up; so many more are in nearly every hour
_DAY = 86400
_NAME = pl.col("key").str.slice(1)  # of a subject in the directory


class Totals(NamedTuple):
    connections: int
    failed: int
    sent: int
    received: int
    first: int | None  # seconds since the epoch
    last: int | None


class Side:
    """The connections that some subjects made, or that they took."""

    def __init__(self, rows: pl.DataFrame, profiles: "Profiles") -> None:
        self._rows, self._profiles = rows, profiles

    def __bool__(self) -> bool:
        return self.totals.connections > 0

    @cached_property
    def hours(self) -> pl.DataFrame:
        """By `hour` since the epoch, oldest first."""
        return totals(self._rows.filter(facet=HOURS), pl.col("key").cast(pl.Int64).alias("hour")).sort("hour")

    @cached_property
    def totals(self) -> Totals:
        return Totals(*self.hours.select(*summary.TOTALS).row(0))

    @cached_property
    def devices(self) -> pl.DataFrame:
        """Those that made the connections, by `key`."""
        return _ranked(self._profiles.under_names(totals(self._rows.filter(facet=PEERS), "key")))

    @cached_property
    def destinations(self) -> pl.DataFrame:
        """By `key`, with their `services` and, if inside, `device` and `server_name`."""
        channels = totals(self._rows.filter(facet=PEERS), "key", "detail")
        channels = channels.sort("connections", "detail", descending=[True, False])
        found = channels.group_by("key").agg(*summary.TOTALS, services=pl.col("detail").drop_nulls())
        found = found.join(self._profiles.main_server_names, left_on="key", right_on="address", how="left")
        return _in_order(self._profiles.under_names(found.with_columns(device="key"), "device"))

    @cached_property
    def services(self) -> pl.DataFrame:
        return _ranked(self._rows.filter(facet=SERVICES))

    @cached_property
    def names(self) -> pl.DataFrame:
        return _ranked(self._rows.filter(facet=NAMES))

    @cached_property
    def addresses(self) -> pl.DataFrame:
        return _ranked(self._rows.filter(facet=ADDRESSES))


@dataclass(frozen=True)
class DeviceProfile:
    name: str  # for an address that only one named device has had, that device's
    addresses: pl.DataFrame  # by `key`, the latest first; `shared` if another named device has had it too
    holders: pl.DataFrame  # by `key`: the named devices that have had this address, if they are several
    outgoing: Side
    incoming: Side


@dataclass(frozen=True)
class DestinationProfile:
    name: str  # an address, or a registered domain
    is_address: bool
    incoming: Side
    outgoing: Side  # of an address
    lookups: Side  # of a domain


@dataclass(frozen=True)
class Usage:
    first: int  # seconds since the epoch
    last: int
    since: int  # when the history starts
    connections: int  # lookups, for a domain that was only looked up
    sent: int
    received: int
    devices: int
    users: pl.DataFrame  # by `device`


class Sighting(NamedTuple):
    name: str
    is_device: bool
    totals: Totals  # a connection with both ends in a network counts twice
    lookups: int
    domain: str | None  # of a domain, the registered one, which `lookups` are of

    @property
    def is_seen(self) -> bool:
        return bool(self.totals.connections or (self.lookups and self.domain == self.name))


class Profiles:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    @cached_property
    def sources(self) -> pl.DataFrame:
        """By `device` and `address`: all that have made a connection."""
        return totals(self._listed(SOURCE), _NAME.alias("device"), pl.col("detail").alias("address"))

    @cached_property
    def targets(self) -> pl.DataFrame:
        """By `address`: all that were sent a connection."""
        return totals(self._listed(TARGET), _NAME.alias("address"))

    @cached_property
    def sole_holders(self) -> dict[str, str]:
        """For each address that just one named device has had, its name."""
        return dict(self._leases.filter(pl.col("address").is_unique()).select("address", "device").iter_rows())

    @cached_property
    def server_names(self) -> pl.DataFrame:
        """By `address` and `name`, the busiest first: the names under which inside hosts were reached."""
        named = totals(
            self._listed(TARGET).drop_nulls("detail"), _NAME.alias("address"), pl.col("detail").alias("name")
        )
        return named.sort("connections", "name", descending=[True, False])

    @cached_property
    def main_server_names(self) -> pl.DataFrame:
        """One `server_name` for each `address`."""
        return self.server_names.unique("address", keep="first").select("address", server_name="name")

    @cached_property
    def start(self) -> int | None:
        """Of the first connection, in seconds since the epoch."""
        return self.sources.select(pl.min("first")).item()

    def under_names(self, rows: pl.DataFrame, column: str = "key") -> pl.DataFrame:
        """A device goes by its address until its first lease is seen, and always when it is the responder."""
        return rows.with_columns(pl.col(column).replace(self.sole_holders)) if self.sole_holders else rows

    def device(self, name: str) -> DeviceProfile:
        """An address that several devices have had counts as one's on the days when no other had it."""
        name = self.sole_holders.get(name, name)
        own = self.snapshot.rows([SOURCE + name, TARGET + name] if is_address(name) else [SOURCE + name])
        held = own.filter(facet=ADDRESSES, subject=SOURCE + name).drop_nulls("key")
        others = self._leases.filter(pl.col("device") != name)["address"].implode()
        addresses = totals(held, "key").with_columns(shared=pl.col("key").is_in(others))
        addresses = addresses.sort("last", "key", descending=True)
        if not is_address(name):
            own = pl.concat([own, self._at_addresses(name, held, addresses.filter(~pl.col("shared"))["key"])])
        holders = _ranked(own.filter(facet=HOLDERS, subject=TARGET + name)).sort("last", descending=True)
        return DeviceProfile(name, addresses, holders, self._side(own, SOURCE), self._side(own, TARGET))

    def destination(self, name: str) -> DestinationProfile:
        if by_address := is_address(name):
            rows = self.snapshot.rows([TARGET + name, SOURCE + name, DOMAIN + name])  # a proxy is asked for it by name
        else:
            name = registered_domain(name)
            rows = self.snapshot.rows([DOMAIN + name, LOOKED_UP + name])
        incoming = self._side(rows, TARGET) or self._side(rows, DOMAIN)
        return DestinationProfile(name, by_address, incoming, self._side(rows, SOURCE), self._side(rows, LOOKED_UP))

    def usage(self, name: str) -> Usage | None:
        """Of a domain or an address. None if the history has nothing of it."""
        profile = self.destination(name)
        side = profile.incoming or profile.lookups
        connections, _, sent, received, first, last = side.totals
        if first is None or last is None:
            return None
        users = side.devices.drop_nulls("key").rename({"key": "device"})
        return Usage(first, last, min(self.start or first, first), connections, sent, received, len(users), users)

    def rare(self, destinations: pl.DataFrame) -> pl.DataFrame:
        """Those of these `key`s that at most RARE devices use, with how many `users`."""
        keys = destinations["key"].drop_nulls()
        listed = pl.concat(self.snapshot.directory(USERS, kind, keys) for kind in (DOMAIN, TARGET))
        listed = listed.select(_NAME, "detail").unique().filter(pl.len().over("key") <= RARE)
        users = self.under_names(listed, "detail").group_by("key").agg(users=pl.n_unique("detail"))
        return destinations.join(users, "key", maintain_order="left")

    def sightings(self, names: list[str]) -> list[Sighting]:
        """Of addresses, networks, devices and domains. A domain includes its subdomains."""
        hosts = {name: parse_host(name) for name in names}
        texts = pl.Series([host for host in hosts.values() if isinstance(host, str)], dtype=pl.String)
        domains = dict(zip(texts, describe_domains(texts)["domain"].fill_null(""), strict=True))
        may_match = pl.col("key").str.contains_any(list(domains.values())) if domains else pl.lit(False)
        listed = pl.concat(self._listed(kind).filter(may_match) for kind in (DOMAIN, LOOKED_UP))
        parents = {DOMAIN + domain for name, domain in domains.items() if name != domain} & set(listed["key"])
        whole = self.snapshot.rows(parents, pl.col("facet") == NAMES).with_columns(key=DOMAIN + pl.col("key"))
        found = []
        for name, host in hosts.items():
            is_device, asked = isinstance(host, str) and self.knows_device(host), summary.EMPTY
            if not isinstance(host, str):
                rows = [ends.filter(in_network(pl.col("address"), host)) for ends in (self.sources, self.targets)]
            elif is_device:
                rows = [self.sources.filter(device=host)]
            else:
                under = (host == _NAME) | _NAME.str.ends_with(f".{host}")
                rows = [(listed if domains[host] == host else whole).filter(under, _is_of(DOMAIN))]
                asked = listed.filter(under | (domains[host] == _NAME), _is_of(LOOKED_UP))
            seen = Totals(*pl.concat(rows, how="diagonal").select(*summary.TOTALS).row(0))
            domain = None if is_device else domains.get(str(host))
            found.append(Sighting(name, is_device, seen, int(asked["connections"].sum()), domain))
        return found

    def knows_device(self, name: str) -> bool:
        return name in self._devices

    def hours_of(self, query: Query, kind: str) -> set[int] | None:
        """Of the summarised hours, those in which rows may match. None if the summaries cannot tell."""
        choices = [] if query.domain is None else [self._under(parse_domain(query.domain), kind)]
        if kind == CONNECTIONS:
            choices += [self._at(host) for host in (query.host, query.peer) if host is not None]
            choices += [] if query.port is None else [[f"{PORT}{query.port}"]]
        if not (choices := [subjects for subjects in choices if len(subjects) <= _MAX_SUBJECTS]):
            return None
        wanted = {subject for subjects in choices for subject in subjects} if all(choices) else set()
        rows = self.snapshot.rows(wanted, pl.col("facet") == HOURS)
        hours = (rows.filter(pl.col("subject").is_in(subjects))["key"].cast(pl.Int64) for subjects in choices)
        unsure = {24 * number + hour for number, day in self.snapshot.days.items() if day.shed for hour in range(24)}
        return set.intersection(*map(set, hours)) | unsure

    @cached_property
    def _devices(self) -> set[str]:
        return set(self.sources["device"])

    @cached_property
    def _leases(self) -> pl.DataFrame:
        return self.sources.filter(pl.col("device") != pl.col("address"))

    def _listed(self, kind: str) -> pl.DataFrame:
        return self.snapshot.directory(SUBJECTS, kind)

    def _side(self, rows: pl.DataFrame, kind: str) -> Side:
        return Side(rows.filter(pl.col("subject").str.starts_with(kind)), self)

    def _at_addresses(self, name: str, held: pl.DataFrame, sole: pl.Series) -> pl.DataFrame:
        """What is filed under a named device's addresses, and not under its name."""
        day, always = (pl.col("first") // _DAY).alias("day"), sole.head(MAX_ADDRESSES).to_list()
        at_times = held.filter(~pl.col("key").is_in(always)).sort("connections", "key", descending=True)
        by_day = dict(at_times.group_by(day).agg(pl.col("key").head(MAX_ADDRESSES)).iter_rows())
        unnamed = set(self.sources.filter(pl.col("device").is_in(held["key"].implode()))["device"])

        def subjects(number: int) -> list[str]:
            addresses = {*always, *by_day.get(number, ())}
            return [TARGET + one for one in addresses] + [SOURCE + one for one in addresses & unnamed]

        rows = self.snapshot.rows_by_day({number: subjects(number) for number in self.snapshot.days})
        rows = rows.with_columns(day, address=pl.col("subject").str.slice(1))
        contested = rows.filter(pl.col("key").ne_missing(name), facet=HOLDERS)
        return rows.join(contested, ["address", "day"], "anti").drop("address", "day")

    def _at(self, given: str) -> list[str]:
        """The subjects of a device, an address or a network."""
        if isinstance(host := parse_host(given), str):
            return [SOURCE + host]
        inside = in_network(pl.col("address"), host)
        found = [SOURCE + self.sources.filter(inside)["device"], TARGET + self.targets.filter(inside)["address"]]
        return pl.concat(found).unique().head(_MAX_SUBJECTS + 1).to_list()

    def _under(self, domain: str, kind: str) -> list[str]:
        """The subjects that may hold a domain's names. A suffix such as `co.uk` has many."""
        prefix = DOMAIN if kind == CONNECTIONS else LOOKED_UP
        keys = self._listed(prefix)["key"]
        below = keys.filter(keys.str.ends_with(f".{domain}")).unique().head(_MAX_SUBJECTS)
        return [prefix + registered_domain(domain), *below]


def are_addresses(texts: pl.Series) -> pl.Series:
    return pl.Series(np.asarray(parse_addresses(texts).any(axis=1))) | (texts == "::")


def is_address(text: str) -> bool:
    return are_addresses(pl.Series([text])).item()


def registered_domain(name: str) -> str:
    return describe_domains(pl.Series([name]))["domain"].item() or name


def _is_of(kind: str) -> pl.Expr:
    return pl.col("key").str.starts_with(kind)


def _ranked(rows: pl.DataFrame) -> pl.DataFrame:
    return _in_order(totals(rows, "key"))


def _in_order(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort("connections", "key", descending=[True, False], nulls_last=True)
