"""What a state folder holds for people: incidents, their verdicts, and the sensor's health."""

import ipaddress
import json
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs.unix import Unix

from vedette.errors import VedetteError
from vedette.incidents.incident import SEVERITIES, Incident
from vedette.store import notes
from vedette.store.database import Database
from vedette.store.filters import DERIVED, Test, address_key, checked_status, where
from vedette.store.receiver_status import ReceiverStatus
from vedette.store.source_status import SourceStatus

KEEP = 100_000  # incidents
KEEP_DAYS = 400  # of traffic counts
_NEWEST_FIRST = "ORDER BY start DESC, id DESC"
_PAGE = 500  # incidents held at a time while going through them all


def default_state() -> Path:
    return Unix("vedette").user_state_path  # the XDG folder on every system, as the docs promise


class StoredIncident(NamedTuple):
    incident: Incident
    status: str  # one of `filters.STATUSES`
    open: bool  # it may still grow


class Bucket(NamedTuple):
    start: float  # seconds since the epoch
    counts: dict[int, int]  # by severity; all three are there


class Day(NamedTuple):
    day: str  # "2027-01-31", in UTC
    connections: int
    suspicious: int

    @property
    def start(self) -> float:
        return datetime.fromisoformat(self.day).replace(tzinfo=UTC).timestamp()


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
    receivers: list[ReceiverStatus] = field(default_factory=list)


class Store(Database):
    """Any number of readers may work beside a writer.

    The filters are `host` (an address, a network or a name, of any that took part), `severity` (1 to 3 or a name,
    or a list of them), `status` (one or a list), `cluster`, and `since` and `until` (datetimes, or seconds since the
    epoch), which take the incidents that overlap that time. `device` and `destination` are like `host`, but take a
    list too, and a name is only a device's, or only a domain with its subdomains; `finding` takes behaviours, and
    `rule` the id of one that gives them their status. `subject` is a list, as for `device`, of which they must be about
    one. None or "" is no filter.
    """

    _completed = ""  # what `complete` last saw

    def incidents(self, *, limit: int | None = None, offset: int = 0, **filters: Any) -> list[StoredIncident]:
        """Newest first."""
        where, values = self._where(filters)
        page = f"SELECT n FROM incidents WHERE {where} {_NEWEST_FIRST} LIMIT ? OFFSET ?"
        return self._select(f"n IN ({page})", *values, -1 if limit is None else limit, offset)

    def each(self, limit: int | None = None, **filters: Any) -> Iterator[StoredIncident]:
        """As `incidents`, without holding them all."""
        for page in self._pages(limit, filters):
            yield from self._select(page)

    def export(self, **filters: Any) -> Iterator[bytes]:
        """Blocks of CSV without a header, newest first: the columns of `--format csv`, and then the status."""
        self.complete()
        select = "SELECT head, cluster, tail, CAST(status AS BLOB) FROM incidents JOIN csv_rows USING (n)"
        for page in self._pages(None, filters):
            rows = self.query(f"{select} WHERE {page} {_NEWEST_FIRST}")
            yield b"".join(
                b"%s%d%s,%s\n" % (head, cluster, zlib.decompress(tail), status) for head, cluster, tail, status in rows
            )

    def numbers(self, limit: int | None = None, **filters: Any) -> list[int]:
        """The row numbers of those that pass, the last stored first."""
        where, values = self._where(filters)
        return [
            n
            for (n,) in self.query(
                f"SELECT n FROM incidents WHERE {where} ORDER BY n DESC LIMIT ?", *values, limit or -1
            )
        ]

    def has(self, incident_id: str) -> bool:
        return bool(self.query("SELECT 1 FROM incidents WHERE id = ?", incident_id))

    def count(self, **filters: Any) -> int:
        where, values = self._where(filters)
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
        where, values = self._where(filters)
        counts = ", ".join(f"sum(severity = {level})" for level in SEVERITIES)
        sql = f"SELECT CAST(start / ? AS INTEGER), {counts} FROM incidents WHERE {where} GROUP BY 1 ORDER BY 1"
        return [
            Bucket(place * bucket_seconds, dict(zip(SEVERITIES, numbers, strict=True)))
            for place, *numbers in self.query(sql, bucket_seconds, *values)
        ]

    def by_cluster(self, **filters: Any) -> dict[int, int]:
        """How many incidents lie nearest to each cluster."""
        where, values = self._where(filters)
        return dict(self.query(f"SELECT cluster, count(*) FROM incidents WHERE {where} GROUP BY 1", *values))

    def by_severity(self, **filters: Any) -> dict[int, int]:
        where, values = self._where(filters)
        counts = ", ".join(f"sum(severity = {level})" for level in SEVERITIES)
        (row,) = self.query(f"SELECT {counts} FROM incidents WHERE {where}", *values) or [()]
        return {level: count for level, count in zip(SEVERITIES, row, strict=False) if count}

    def hosts(self, incident_id: str, limit: int = -1) -> list[str]:
        """All that took part, at either end, in order."""
        sql = "SELECT address FROM hosts JOIN incidents USING (n) WHERE id = ? ORDER BY address LIMIT ?"
        return [str(ipaddress.ip_address(key[1:])) for (key,) in self.query(sql, incident_id, limit)]

    def save(self, incidents: Iterable[Incident], *, still_open: bool = False) -> list[Incident]:
        """Add incidents, or bring their totals up to date and keep their status. Returns those that are new."""
        from vedette.store import derived  # brings in Polars, which `--help` must not wait for

        added = []
        with self.writing() as sql:
            self.prepare()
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
                derived.write(sql, n, values[1], incident)
        return added

    def complete(self) -> None:
        """Derive what is lacking for the incidents that Vedette 0.1 stored, and may be storing still."""
        from vedette.store import derived

        with self._lock:
            own = self.prepare()
            if (seen := f"{own} {own or self.revision()}") == self._completed:
                return
            known = "SELECT 1 FROM samples WHERE samples.n = incidents.n" + " AND samples.end = incidents.end" * (
                not own
            )
            lacking = [n for (n,) in self.query(f"SELECT n FROM incidents WHERE NOT EXISTS ({known})")]
            for first in range(0, len(lacking), _PAGE):
                page = listed(lacking[first : first + _PAGE])
                with self.deriving() as sql:
                    for n, end, body in self.query(
                        f"SELECT n, end, body FROM incidents JOIN bodies USING (n) WHERE {page}"
                    ):
                        derived.write(sql, n, end, unpack(body))
            self._completed = seen

    def close(self) -> None:
        super().close()
        self._completed = ""

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with super().claimed():
            if self.prepare() and self.count() > self.number("SELECT count(*) FROM samples"):  # since an upgrade
                self.complete()
            yield

    def set_status(self, prefix: str, status: str) -> None:
        checked_status(status)
        known = self.get(prefix).incident.id
        with self.writing() as sql:
            sql.execute("UPDATE incidents SET status = ? WHERE id = ?", (status, known))

    def close_incidents(self) -> None:
        with self.writing() as sql:
            sql.execute("UPDATE incidents SET open = 0 WHERE open")

    def prune(self, keep: int = KEEP) -> int:
        """Drop the longest-stored incidents beyond `keep`, and say how many. Open, judged and noted ones stay."""
        noted = f"EXISTS (SELECT 1 FROM facts WHERE name = '{notes.PREFIX}' || id)"
        unwanted = f"status IN ('new', 'allowed') AND NOT open AND NOT {noted}"
        spare = f"SELECT n FROM incidents WHERE {unwanted} ORDER BY n LIMIT ?"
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
        health.receivers = [ReceiverStatus(**each) for each in json.loads(report).get("receivers", ())]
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
        where, values = self._where(filters)
        rows = self.query(f"SELECT n FROM incidents WHERE {where} {_NEWEST_FIRST} LIMIT ?", *values, limit or -1)
        for first in range(0, len(rows), _PAGE):
            yield listed(n for (n,) in rows[first : first + _PAGE])

    def _where(self, filters: dict[str, Any]) -> Test:
        if any(filters.get(name) for name in DERIVED):
            self.complete()
        return where(**filters)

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
    ends += [host for end in ("src_ip", "dst_ip") for host in incident.findings.get(end, ())]
    return [address_key(ipaddress.ip_address(host)) for host in {*incident.sources, *incident.targets, *ends}]


def listed(numbers: Iterable[int]) -> str:
    """An SQL test for these row numbers."""
    return f"n IN ({','.join(map(str, numbers))})"
