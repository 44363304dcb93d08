"""What a state folder holds for people: incidents, their verdicts, and the sensor's health."""

import ipaddress
import json
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs.unix import Unix

from vedette.errors import UsageError, VedetteError
from vedette.incidents.incident import SEVERITIES, Incident
from vedette.store.database import Database
from vedette.store.source_status import SourceStatus

STATUSES = ("new", "true", "false", "allowed")
KEEP = 100_000  # incidents
KEEP_DAYS = 400  # of traffic counts
_NEWEST_FIRST = "ORDER BY start DESC, id DESC"
_PAGE = 500  # incidents held at a time while going through them all


def default_state() -> Path:
    return Unix("vedette").user_state_path  # the XDG folder on every system, as the docs promise


class StoredIncident(NamedTuple):
    incident: Incident
    status: str  # one of STATUSES
    open: bool  # it may still grow


class Bucket(NamedTuple):
    start: float  # seconds since the epoch
    counts: dict[int, int]  # by severity; all three are there


class Day(NamedTuple):
    day: str  # "2027-01-31", in UTC
    connections: int
    suspicious: int


@dataclass
class Health:
    """The last report of `watch` or `detect --state`. The counts are since it started; None is "does not apply"."""

    reported: float  # seconds since the epoch; a running sensor reports at least every 5 s
    source: str  # "interface eth0"
    running: bool = False  # False once it has stopped cleanly
    connections: int = 0
    incidents: int = 0
    packets: int | None = None
    drops: int | None = None  # packets that the kernel dropped
    lag: float = 0  # seconds since it last had nothing left to read
    table_fill: float | None = None  # of the table of open connections, 0 to 1
    drift: float = 0  # the share of recent connections that are unlike the training traffic
    undelivered: int = 0  # alerts that a receiver has yet to take
    learning: str | None = None  # how far `--learn` has come
    days: list[Day] = field(default_factory=list)  # oldest first
    sources: list[SourceStatus] = field(default_factory=list)  # of `watch`


class Store(Database):
    """Any number of readers may work beside a writer.

    The filters are `host` (an address or a network, among all that took part), `severity` (1 to 3 or a name,
    or a list of them), `status` (one or a list), `cluster`, and `since` and `until` (datetimes, or seconds since the
    epoch), which take the incidents that overlap that time. None or "" is no filter.
    """

    def incidents(self, *, limit: int | None = None, offset: int = 0, **filters: Any) -> list[StoredIncident]:
        """Newest first."""
        where, values = _where(**filters)
        page = f"SELECT n FROM incidents WHERE {where} {_NEWEST_FIRST} LIMIT ? OFFSET ?"
        return self._select(f"n IN ({page})", *values, -1 if limit is None else limit, offset)

    def each(self, limit: int | None = None, **filters: Any) -> Iterator[StoredIncident]:
        """As `incidents`, without holding them all."""
        for page in self._pages(limit, filters):
            yield from self._select(page)

    def export(self, **filters: Any) -> Iterator[bytes]:
        """Blocks of CSV without a header, newest first: the columns of `--format csv`, and then the status."""
        from vedette.alerts.formats import FORMATS  # brings in Polars, which `--help` must not wait for

        line = FORMATS["csv"].incident
        for page in self._pages(None, filters):
            yield "".join(f"{line(incident)},{status}\n" for incident, status, _ in self._select(page)).encode()

    def has(self, incident_id: str) -> bool:
        return bool(self.query("SELECT 1 FROM incidents WHERE id = ?", incident_id))

    def count(self, **filters: Any) -> int:
        where, values = _where(**filters)
        return self.number(f"SELECT count(*) FROM incidents WHERE {where}", *values)

    def get(self, prefix: str) -> StoredIncident:
        """The one incident whose id is `prefix`, or starts with it."""
        start = prefix.lower() if prefix.isascii() and prefix else "?"
        some = "SELECT n FROM incidents WHERE id >= ? AND id < ? LIMIT 2"
        found = self._select(f"n IN ({some})", start, start + "~")
        if not found:
            raise VedetteError(
                f"{self.folder} holds no incident {prefix!r}; `vedette watch` and `vedette detect --state DIR` keep "
                "incidents, and --state says where"
            )
        if len(found) > 1:
            raise VedetteError(f"more than one incident's id starts with {prefix!r}; give more of it")
        return found[0]

    def timeline(self, bucket_seconds: float, **filters: Any) -> list[Bucket]:
        """Incidents by their start, oldest first. Empty buckets are left out."""
        where, values = _where(**filters)
        counts = ", ".join(f"sum(severity = {level})" for level in SEVERITIES)
        sql = f"SELECT CAST(start / ? AS INTEGER), {counts} FROM incidents WHERE {where} GROUP BY 1 ORDER BY 1"
        return [
            Bucket(place * bucket_seconds, dict(zip(SEVERITIES, numbers, strict=True)))
            for place, *numbers in self.query(sql, bucket_seconds, *values)
        ]

    def by_cluster(self, **filters: Any) -> dict[int, int]:
        """How many incidents lie nearest to each cluster."""
        where, values = _where(**filters)
        return dict(self.query(f"SELECT cluster, count(*) FROM incidents WHERE {where} GROUP BY 1", *values))

    def save(self, incidents: Iterable[Incident], *, still_open: bool = False) -> list[Incident]:
        """Add incidents, or bring their totals up to date and keep their status. Returns those that are new."""
        added = []
        with self.writing() as sql:
            for incident in incidents:
                start = incident.start or time.time()
                values = (start, incident.end or start, incident.severity, incident.cluster, still_open, incident.id)
                columns = "start, end, severity, cluster, open, id"
                if known := sql.execute("SELECT n FROM incidents WHERE id = ?", (incident.id,)).fetchone():
                    (n,) = known
                    sql.execute(f"UPDATE incidents SET ({columns}) = (?, ?, ?, ?, ?, ?) WHERE n = ?", (*values, n))
                else:
                    n = sql.execute(f"INSERT INTO incidents ({columns}) VALUES (?, ?, ?, ?, ?, ?)", values).lastrowid
                    added.append(incident)
                sql.execute("INSERT OR REPLACE INTO bodies VALUES (?, ?)", (n, pack(incident)))
                sql.executemany("INSERT OR IGNORE INTO hosts VALUES (?, ?)", [(n, key) for key in _hosts(incident)])
        return added

    def set_status(self, prefix: str, status: str) -> None:
        _status(status)
        known = self.get(prefix).incident.id
        with self.writing() as sql:
            sql.execute("UPDATE incidents SET status = ? WHERE id = ?", (status, known))

    def close_incidents(self) -> None:
        with self.writing() as sql:
            sql.execute("UPDATE incidents SET open = 0 WHERE open")

    def prune(self, keep: int = KEEP) -> int:
        """Drop the longest-stored incidents beyond `keep`, and say how many. Open and judged ones stay."""
        spare = "SELECT n FROM incidents WHERE status IN ('new', 'allowed') AND NOT open ORDER BY n LIMIT ?"
        with self.writing() as sql:
            sql.execute("DELETE FROM days WHERE day NOT IN (SELECT day FROM days ORDER BY 1 DESC LIMIT ?)", [KEEP_DAYS])
            return sql.execute(f"DELETE FROM incidents WHERE n IN ({spare})", [max(self.count() - keep, 0)]).rowcount

    def revision(self) -> int:
        """A number that changes with every write."""
        return self.get_value("revision") or 0

    def health(self) -> Health | None:
        """None if no sensor has reported."""
        if (report := self.get_value("health")) is None:
            return None
        health = Health(**json.loads(report) | {"days": [Day(*day) for day in self.query("SELECT * FROM days")]})
        return replace(health, sources=[SourceStatus(**each) for each in json.loads(report).get("sources", ())])

    def report(self, health: Health) -> None:
        self.set_value("health", json.dumps(asdict(health)))

    def add_traffic(self, days: Iterable[Day]) -> None:
        with self.writing() as sql:
            sql.executemany(
                "INSERT INTO days VALUES (?1, ?2, ?3) "
                "ON CONFLICT DO UPDATE SET connections = connections + ?2, suspicious = suspicious + ?3",
                days,
            )

    def _pages(self, limit: int | None, filters: dict[str, Any]) -> Iterator[str]:
        """SQL tests that pick a few incidents each. What a sensor adds meanwhile shifts nothing."""
        where, values = _where(**filters)
        rows = self.query(f"SELECT n FROM incidents WHERE {where} {_NEWEST_FIRST} LIMIT ?", *values, limit or -1)
        for first in range(0, len(rows), _PAGE):
            yield f"n IN ({', '.join(str(n) for (n,) in rows[first : first + _PAGE])})"

    def _select(self, where: str, *values: Any) -> list[StoredIncident]:
        sql = f"SELECT body, cluster, status, open FROM incidents JOIN bodies USING (n) WHERE {where} {_NEWEST_FIRST}"
        return [
            StoredIncident(replace(unpack(body), cluster=cluster), status, bool(growing))
            for body, cluster, status, growing in self.query(sql, *values)
        ]


def pack(incident: Incident) -> bytes:
    return zlib.compress(json.dumps(vars(incident), default=vars, separators=(",", ":")).encode(), 1)


def unpack(body: bytes) -> Incident:
    return Incident.from_dict(json.loads(zlib.decompress(body)))


def _hosts(incident: Incident) -> list[bytes]:
    ends = [row[end] for row in incident.examples for end in ("src_ip", "dst_ip") if row.get(end)]
    return [_key(ipaddress.ip_address(host)) for host in {*incident.sources, *incident.targets, *ends}]


def _key(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bytes:
    """Bytes that sort as the addresses do, so that a network is a range."""
    return bytes([address.version]) + address.packed


def _where(
    host: str | None = None,
    severity: Any = None,
    status: Any = None,
    cluster: int | None = None,
    since: datetime | float | None = None,
    until: datetime | float | None = None,
) -> tuple[str, list[Any]]:
    tests: dict[str, list[Any]] = {"1": []}
    if host:
        try:
            network = ipaddress.ip_network(host.strip(), strict=False)
        except ValueError:
            raise UsageError(f"{host!r} is not an address or a network, such as 10.0.0.5 or 10.0.0.0/24") from None
        # Going from hosts to incidents is quick for a few hosts, and slow for a network that most incidents touch.
        few = "n IN (SELECT n FROM hosts WHERE address BETWEEN ? AND ?)"
        many = "EXISTS (SELECT 1 FROM hosts WHERE hosts.n = incidents.n AND address BETWEEN ? AND ?)"
        tests[few if network.num_addresses == 1 else many] = [_key(network[0]), _key(network[-1])]
    for column, given, check in (("severity", severity, _severity), ("status", status, _status)):
        if given:
            chosen = [check(one) for one in ([given] if isinstance(given, str | int) else given)]
            tests[f"{column} IN ({', '.join('?' * len(chosen))})"] = chosen
    for test, value in (("cluster = ?", cluster), ("end >= ?", since), ("start < ?", until)):
        if value not in (None, ""):
            tests[test] = [value.timestamp() if isinstance(value, datetime) else value]
    return " AND ".join(tests), [value for values in tests.values() for value in values]


def _severity(given: int | str) -> int:
    for level, name in SEVERITIES.items():
        if str(given).lower() in (str(level), name):
            return level
    raise UsageError(f"{given!r} is not a severity; choose from {', '.join(SEVERITIES.values())}")


def _status(given: Any) -> str:
    if given not in STATUSES:
        raise UsageError(f"{given!r} is not a status; choose from {', '.join(STATUSES)}")
    return given
