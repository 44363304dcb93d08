"""The devices that incidents are about, and which of them are most at risk."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from vedette.incidents.incident import LOW, SEVERITIES
from vedette.store.near_misses import NearMiss
from vedette.store.store import Store

_RANKED = 5000  # incidents of each severity, the newest


class Waiting(NamedTuple):
    """The new incidents of one address, under one name."""

    address: str
    device: str | None
    incidents: int
    severity: int  # the worst


@dataclass
class Risk:
    """What speaks against one device."""

    name: str  # or its address
    address: str  # the latest
    severity: int | None = None  # the worst; None with only near misses
    confirmed: bool = False  # an incident was marked true
    incidents: int = 0
    verdicts: list[str] = field(default_factory=list)  # the worst first
    near_misses: list[str] = field(default_factory=list)  # their behaviours

    @property
    def rank(self) -> tuple[bool, int, int, int, int, str]:
        """Different behaviours on one device say more than many incidents of one."""
        others = len({*self.near_misses} - {*self.verdicts})
        return not self.confirmed, self.severity or LOW + 1, -len(self.verdicts), -others, -self.incidents, self.name


def waiting(store: Store) -> list[Waiting]:
    store.complete()
    sql = "SELECT address, device, count(*), min(severity) FROM subjects JOIN incidents USING (n) WHERE status = 'new'"
    return [Waiting(*row) for row in store.query(f"{sql} GROUP BY address, device")]


def most_at_risk(store: Store, since: float, near_misses: Iterable[NearMiss]) -> list[Risk]:
    """By the new and the true incidents since then, and by these near misses."""
    store.complete()
    recent = "SELECT n, severity, status FROM incidents WHERE status IN ('new', 'true') AND severity = ? AND end >= ?"
    sql = (
        "SELECT coalesce(device, address), address, max(n), verdict, sum(status = 'true'), count(*) "
        f"FROM ({recent} ORDER BY start DESC LIMIT {_RANKED}) CROSS JOIN subjects USING (n) GROUP BY 1, verdict"
    )
    risks: dict[str, Risk] = {}
    for severity in SEVERITIES:
        for name, address, _, verdict, true, count in store.query(sql, severity, since):
            risk = risks.setdefault(name, Risk(name, address, severity))
            risk.confirmed |= bool(true)
            risk.incidents += count
            risk.verdicts += [verdict] * (verdict not in risk.verdicts)
    for miss in near_misses:
        name = miss.device or miss.address
        risks.setdefault(name, Risk(name, miss.address)).near_misses.append(miss.behaviour)
    return sorted(risks.values(), key=lambda risk: risk.rank)
