"""Findings that fell short of an incident: the latest of each device, behaviour and destination."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vedette.store.database import Database

KEEP = 1000


class NearMiss(NamedTuple):
    address: str  # of the inside host
    behaviour: str
    destination: str  # empty for a behaviour that has many, as a sweep does
    device: str | None
    score: float  # below 1
    time: float  # seconds since the epoch
    reason: str


def save(store: Database, found: Iterable[NearMiss], reported: Iterable[tuple[str, str, str]]) -> int:
    """`reported` are the first three fields of those that are part of an incident now. Says how many it dropped."""
    with store.writing() as sql:
        sql.executemany("INSERT OR REPLACE INTO near_misses VALUES (?, ?, ?, ?, ?, ?, ?)", found)
        same = "address = ?1 AND destination = ?3 AND (behaviour = ?2 OR destination != '')"
        sql.executemany(f"DELETE FROM near_misses WHERE {same}", reported)
        spare = "SELECT rowid FROM near_misses ORDER BY rowid DESC LIMIT -1 OFFSET ?"
        return sql.execute(f"DELETE FROM near_misses WHERE rowid IN ({spare})", [KEEP]).rowcount


def strongest(store: Database, since: float, hosts: Sequence[str] | None = None) -> list[NearMiss]:
    """Of all, or of these addresses and device names."""
    sql = "SELECT * FROM near_misses WHERE time >= ? ORDER BY score DESC, time DESC, address, behaviour, destination"
    found = map(NearMiss._make, store.query(sql, since) if store.has_table("near_misses") else [])
    return [one for one in found if hosts is None or one.address in hosts or one.device in hosts]
