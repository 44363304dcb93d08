"""The alerts that wait in the store, how far each receiver has got, and the alerts that one has rejected."""

import json
import logging
import time
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from vedette.alerts.alert import Alert, Notice, Rise
from vedette.incidents.incident import LOW, SEVERITIES, Incident
from vedette.store.store import Store, pack, unpack
from vedette.text import counted

MAX_WAITING = 100_000  # alerts; as many again can be set aside

_ALERT = "kind, severity, before, body"
_Row = tuple[str, int | None, int | None, bytes]

_log = logging.getLogger("vedette")


class Identity(NamedTuple):
    kind: str  # "output", "syslog", "webhook" or "notify"
    fingerprint: str  # a hash of its address, too short to give that away
    name: str


class Wanted(NamedTuple):
    """What a receiver is sent."""

    min_severity: int = LOW  # 0 for no incidents
    notices: frozenset[str] = frozenset()  # of NOTICES


@dataclass
class Progress:
    """What is remembered of a receiver between runs. Times are seconds since the epoch."""

    position: int  # it has had, or does not want, every alert up to this number
    ahead: list[int] = field(default_factory=list)  # later alerts that it has had
    failures: int = 0  # in a row
    error: str | None = None
    not_before: float = 0  # as its Retry-After asked
    sent: list[float] = field(default_factory=list)  # the times of its latest messages
    routes: list[list[str | int]] = field(default_factory=list)


class Queued(NamedTuple):
    n: int
    alert: Alert
    again: bool = False  # it was rejected, and a person has asked to send it again


class Rejection(NamedTuple):
    receiver: str
    time: float
    reason: str
    alert: Alert
    again: bool


class Outbox:
    def __init__(self, store: Store) -> None:
        self.store = store

    def waiting(self, queues: Sequence["Queue"]) -> int:
        """How many alerts one of these has yet to take."""
        due = " OR ".join(f"({queue.due})" for queue in queues) or "0"
        return self.store.number(
            f"SELECT (SELECT count(*) FROM rejected WHERE again) + count(*) FROM alerts WHERE {due}"
        )

    def register(self, identities: Sequence[Identity]) -> list["Queue"]:
        """A queue for each of this run's receivers. Those of earlier runs that are not among them are dropped.

        A receiver is known by its address. One whose address is new takes the place of one of its kind that has gone,
        so that a corrected address gets what was waiting.
        """
        with self.store.writing() as sql:
            sql.execute("UPDATE incidents SET announced = severity WHERE announced IS NULL")
            rows = sql.execute("SELECT id, kind, fingerprint, name FROM receivers ORDER BY id")
            free, found = {key: Identity(*rest) for key, *rest in rows}, dict[int, int]()
            for fields in (("fingerprint", "name"), ("fingerprint",), ("name",), ()):
                for at, identity in enumerate(identities):
                    for key, old in free.items() if at not in found else ():
                        if all(getattr(old, name) == getattr(identity, name) for name in ("kind", *fields)):
                            found[at] = key
                            break
                    free.pop(found.get(at), None)
            for key, gone in free.items():
                self._drop(key, gone.name)
            return [self._open(found.get(at), identity) for at, identity in enumerate(identities)]

    def add_incidents(self, new: Sequence[Incident]) -> bool:
        """Queue these stored incidents, and each one whose severity has risen. Returns whether there were any.

        The highest severity announced is kept, so traffic that is judged again after a crash repeats no rise.
        """
        with self.store.writing() as sql:
            sql.executemany("UPDATE incidents SET announced = ? WHERE id = ?", [(one.severity, one.id) for one in new])
            rows: list[_Row] = [("incident", incident.severity, None, pack(incident)) for incident in new]
            for name, severity, before, body in sql.execute(
                "SELECT id, severity, announced, body FROM incidents INDEXED BY risen JOIN bodies USING (n) "
                "WHERE severity < announced AND status IN ('new', 'true')"
            ):
                _log.info("Incident %s rose from %s to %s severity.", name, SEVERITIES[before], SEVERITIES[severity])
                rows.append(("rise", severity, before, body))
            sql.execute("UPDATE incidents SET announced = severity WHERE severity < announced")
            self._add(rows)
        return bool(rows)

    def add_notice(self, notice: Notice) -> None:
        self._add([(notice.kind, None, None, zlib.compress(json.dumps(asdict(notice)).encode()))])

    def rejections(self) -> list[Rejection]:
        """Oldest first."""
        sql = f"SELECT name, time, reason, again, {_ALERT.replace('kind', 'r.kind')} FROM rejected r"
        rows = self.store.query(f"{sql} JOIN receivers ON id = receiver ORDER BY time, n") if self._exists() else []
        return [Rejection(name, at, why, _alert(*alert), bool(again)) for name, at, why, again, *alert in rows]

    def resend(self) -> int:
        """Have every rejected alert sent again, and say how many there are."""
        if not self._exists():
            return 0
        with self.store.writing() as sql:
            return sql.execute("UPDATE rejected SET again = 1").rowcount

    def discard(self) -> int:
        """Forget every rejected alert, and say how many there were."""
        if not self._exists():
            return 0
        with self.store.writing() as sql:
            return sql.execute("DELETE FROM rejected").rowcount

    def _exists(self) -> bool:
        """Only a sensor upgrades a store."""
        return bool(self.store.query("SELECT 1 FROM sqlite_master WHERE name = 'rejected'"))

    def _add(self, rows: Sequence[_Row]) -> None:
        if not rows:
            return
        with self.store.writing() as sql:
            sql.executemany(f"INSERT INTO alerts ({_ALERT}) VALUES (?, ?, ?, ?)", rows)
            if shed := sql.execute("DELETE FROM alerts WHERE n <= ?", [_newest(self.store) - MAX_WAITING]).rowcount:
                _log.warning("%d undelivered alerts were dropped: at most %d wait.", shed, MAX_WAITING)

    def _open(self, key: int | None, identity: Identity) -> "Queue":
        with self.store.writing() as sql:
            if key is None:
                values = identity.kind, _newest(self.store)
                (key,) = sql.execute(
                    "INSERT INTO receivers (kind, position) VALUES (?, ?) RETURNING id", values
                ).fetchone()
            query = "SELECT fingerprint, position, progress FROM receivers WHERE id = ?"
            fingerprint, position, rest = sql.execute(query, [key]).fetchone()
            sql.execute("UPDATE receivers SET (kind, fingerprint, name) = (?, ?, ?) WHERE id = ?", (*identity, key))
        progress = Progress(position, **json.loads(rest))
        if fingerprint != identity.fingerprint:
            progress = Progress(position, progress.ahead, routes=progress.routes)
        return Queue(self.store, key, progress)

    def _drop(self, key: int, name: str) -> None:
        with self.store.writing() as sql:
            lost = "SELECT count(*) FROM alerts WHERE n > (SELECT position FROM receivers WHERE id = ?1)"
            if count := self.store.number(
                f"SELECT ({lost}) + (SELECT count(*) FROM rejected WHERE receiver = ?1)", key
            ):
                _log.warning("Dropped %s for %s, which is no longer a receiver.", counted(count, "alert"), name)
            sql.execute("DELETE FROM receivers WHERE id = ?", [key])


class Queue:
    """One receiver's view of the alerts."""

    def __init__(self, store: Store, key: int, progress: Progress) -> None:
        self.store, self._key, self.progress = store, key, progress
        self.wanted = Wanted()

    @property
    def waiting(self) -> int:
        again = "SELECT count(*) FROM rejected WHERE receiver = ? AND again"
        return self.store.number(f"SELECT ({again}) + count(*) FROM alerts WHERE {self.due}", self._key)

    def highest_severity(self) -> int:
        """Of the waiting incidents; 0 if there are none, or if a notice or a resent alert waits too."""
        if self.store.query("SELECT 1 FROM rejected WHERE receiver = ? AND again LIMIT 1", self._key):
            return 0
        return self.store.number(f"SELECT min(coalesce(severity, 0)) FROM alerts WHERE {self.due}")

    def rejected(self) -> tuple[int, str | None]:
        """How many are set aside, and the latest one's reason."""
        sql = "SELECT count(*), reason, max(time) FROM rejected WHERE receiver = ? AND NOT again"
        count, reason, _ = self.store.query(sql, self._key)[0]
        return count, reason

    def pending(self, limit: int) -> list[Queued]:
        """The next alerts, oldest first. If there are none, the position moves past those that are not wanted."""
        sql = f"SELECT n, {_ALERT} FROM rejected WHERE receiver = ? AND again ORDER BY n LIMIT ?"
        if rows := self.store.query(sql, self._key, limit):
            return [self._queued(row, again=True) for row in rows]
        newest = _newest(self.store)
        rows = self.store.query(f"SELECT n, {_ALERT} FROM alerts WHERE {self.due} ORDER BY n LIMIT ?", limit)
        if not rows and newest > self.progress.position:
            self.progress.position = newest
            self.save()
        return [self._queued(row) for row in rows]

    def last(self, after: Queued) -> Queued | None:
        """The newest waiting alert, if it is later than that one."""
        rows = self.store.query(f"SELECT n, {_ALERT} FROM alerts WHERE {self.due} ORDER BY n DESC LIMIT 1")
        return self._queued(rows[0]) if rows and rows[0][0] > after.n else None

    def done(self, batch: Sequence[Queued], rejection: str | None = None) -> None:
        """The start of `pending` has been taken, or is to be set aside."""
        keys = [(self._key, queued.n) for queued in batch]
        with self.store.writing() as sql:
            if batch[0].again and rejection:
                change = "UPDATE rejected SET (again, time, reason) = (0, ?, ?) WHERE receiver = ? AND n = ?"
                sql.executemany(change, [(time.time(), rejection, *key) for key in keys])
            elif batch[0].again:
                sql.executemany("DELETE FROM rejected WHERE receiver = ? AND n = ?", keys)
            else:
                self.progress.position = batch[-1].n
                if rejection:
                    self._set_aside(keys, rejection)
            self.save()

    def save(self) -> None:
        progress = self.progress
        progress.ahead = [n for n in progress.ahead if n > progress.position]
        rest = {name: value for name, value in asdict(progress).items() if name != "position"}
        with self.store.writing() as sql:
            values = progress.position, json.dumps(rest), self._key
            sql.execute("UPDATE receivers SET (position, progress) = (?, ?) WHERE id = ?", values)
            sql.execute("DELETE FROM alerts WHERE n <= (SELECT min(position) FROM receivers)")

    def _set_aside(self, keys: list[tuple[int, int]], reason: str) -> None:
        with self.store.writing() as sql:
            sql.executemany(
                f"INSERT OR REPLACE INTO rejected (time, reason, receiver, n, {_ALERT}) "
                f"SELECT ?, ?, ?, n, {_ALERT} FROM alerts WHERE n = ?",
                [(time.time(), reason, *key) for key in keys],
            )
            oldest = "DELETE FROM rejected WHERE rowid <= (SELECT max(rowid) FROM rejected) - ?"
            if shed := sql.execute(oldest, [MAX_WAITING]).rowcount:
                _log.warning("%d rejected alerts were dropped: at most %d are kept.", shed, MAX_WAITING)

    @property
    def due(self) -> str:
        """An SQL test. A rise is for whoever wants rises, and for whoever had not heard of the incident."""
        least, notices = self.wanted
        kinds, ahead = ", ".join(map(repr, notices - {"rise"})), ", ".join(map(str, self.progress.ahead))
        incident = f"severity <= {least} AND (kind = 'incident' OR before > {least} OR {int('rise' in notices)})"
        return f"n > {self.progress.position} AND n NOT IN ({ahead}) AND ({incident} OR kind IN ({kinds}))"

    def _queued(self, row: tuple[int, str, int | None, int | None, bytes], *, again: bool = False) -> Queued:
        alert = _alert(*row[1:])
        if isinstance(alert, Rise) and "rise" not in self.wanted.notices:
            alert = alert.incident
        return Queued(row[0], alert, again)


def _alert(kind: str, _: int | None, before: int | None, body: bytes) -> Alert:
    if kind not in ("incident", "rise"):
        return Notice(**json.loads(zlib.decompress(body)))
    return unpack(body) if before is None else Rise(unpack(body), before)


def _newest(store: Store) -> int:
    return store.number("SELECT seq FROM sqlite_sequence WHERE name = 'alerts'")
