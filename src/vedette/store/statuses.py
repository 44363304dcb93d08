"""What the store holds that follows from the rules and the model: statuses, cluster numbers, and each rule's hits."""

import hashlib
import json
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from vedette.incidents.suppression import HARMLESS, InForce, Outcome, Rules
from vedette.store import samples
from vedette.store.samples import Reach
from vedette.store.store import Store, listed

MAX_COUNTED = 20_000  # rules whose hits are kept; the longest idle go first
_MAX_UNCHECKED = 2000  # incidents stored since the last review; of more, only those in some rule's reach are read
_MAX_LOOKUPS = 1000  # reaches; reading every incident is quicker than looking up more


class Review(NamedTuple):
    """What the statuses were worked out from."""

    serial: int  # of the last sample that had been stored
    rules: dict[str, Reach]  # by a digest of each

    @classmethod
    def last(cls, store: Store) -> "Review | None":
        store.prepare()
        return next((cls(serial, json.loads(rules)) for serial, rules in store.query("SELECT * FROM review")), None)

    @classmethod
    def now(cls, store: Store, rules: Rules, last: "Review | None") -> "Review":
        if rules.all:
            store.complete()
        known, digests = last.rules if last else {}, map(_digest, rules.all)
        reaches = {key: known.get(key) or samples.reach(one) for key, one in zip(digests, rules.all, strict=True)}
        return cls(store.number("SELECT max(serial) FROM samples"), reaches)

    def outdated(self, store: Store, last: "Review | None") -> set[int]:
        """The row numbers of the incidents whose status may be another than at the `last` review."""
        if not last:
            return self._reached(store)
        unchecked = {n for (n,) in store.query("SELECT n FROM samples WHERE serial > ?", last.serial)}
        if len(unchecked) > _MAX_UNCHECKED:
            unchecked &= self._reached(store)
        both = last.rules | self.rules
        return unchecked | _within(store, [both[key] for key in last.rules.keys() ^ self.rules.keys()])

    def save(self, store: Store) -> None:
        with store.writing() as sql:
            sql.execute("DELETE FROM review")
            sql.execute("INSERT INTO review VALUES (?, ?)", (self.serial, json.dumps(self.rules)))

    def _reached(self, store: Store) -> set[int]:
        """Those that have a status, or may get one."""
        return {*store.numbers(status=["true", *HARMLESS])} | _within(store, list(self.rules.values()))


def outcomes(store: Store, rules: Rules, numbers: Collection[int]) -> dict[str, Outcome]:
    """`Rules.outcomes` for the incidents in these rows."""
    found: dict[str, Outcome] = {}
    for frame in samples.findings_of(store, numbers, rules.features) if rules.all else ():
        found |= rules.outcomes(frame)
    return found


def numbers_of(store: Store, ids: Iterable[str]) -> set[int]:
    sql = "SELECT n FROM incidents WHERE id IN (SELECT value FROM json_each(?))"
    return {n for (n,) in store.query(sql, json.dumps(list(ids)))}


def settled(store: Store, numbers: Collection[int]) -> dict[str, str]:
    """By id, each status in these rows that is not "new"."""
    return dict(store.query(f"SELECT id, status FROM incidents WHERE {listed(numbers)} AND status != 'new'"))


def set_outcomes(store: Store, found: Mapping[str, Outcome]) -> None:
    alike = defaultdict[tuple[str, ...], list[str]](list)
    for name, outcome in found.items():
        alike[outcome.status, *outcome.rules].append(name)
    with store.writing() as sql:
        for (status, *rules), ids in alike.items():
            rows = listed(numbers_of(store, ids))
            sql.execute(f"UPDATE incidents SET status = ?1 WHERE {rows} AND status != ?1", [status])
            sql.execute(f"DELETE FROM decided WHERE {rows}")
            sql.executemany(f"INSERT INTO decided SELECT n, ? FROM incidents WHERE {rows}", [[one] for one in rules])


def decided(store: Store) -> Counter[str]:
    """By a rule's id, how many stored incidents have their status from it."""
    return Counter(dict(store.query("SELECT rule, count(*) FROM decided GROUP BY rule")))


def set_clusters(store: Store, clusters: Iterable[tuple[int, int]]) -> None:
    """Each is a row number and its cluster."""
    with store.writing() as sql:
        sql.executemany("UPDATE incidents SET cluster = ?2 WHERE n = ?1", clusters)


def _within(store: Store, reaches: list[Reach]) -> set[int]:
    return samples.within(store, reaches if len(reaches) <= _MAX_LOOKUPS else [{}])


def _digest(one: InForce) -> str:
    return hashlib.blake2b(repr(one).encode(), digest_size=8).hexdigest()


def hits(store: Store) -> dict[str, tuple[int, float]]:
    """By a rule's id, its hits and when the last was counted."""
    return {name: (count, last) for name, (count, last) in json.loads(store.get_value("rule hits") or "{}").items()}


def add_hits(store: Store, new: Counter[str], *, forget: frozenset[str] = frozenset()) -> None:
    if not new and not forget:
        return
    with store.writing():
        counted = {name: pair for name, pair in hits(store).items() if name not in forget}
        for name, count in new.items():
            counted[name] = (counted.pop(name, (0, 0))[0] + count, time.time())
        store.set_value("rule hits", json.dumps(dict(list(counted.items())[-MAX_COUNTED:])))
