"""The devices that incidents are about."""

from typing import NamedTuple

from vedette.store.store import Store


class Waiting(NamedTuple):
    """The new incidents of one address, under one name."""

    address: str
    device: str | None
    incidents: int
    severity: int  # the worst


def waiting(store: Store) -> list[Waiting]:
    store.complete()
    sql = "SELECT address, device, count(*), min(severity) FROM subjects JOIN incidents USING (n) WHERE status = 'new'"
    return [Waiting(*row) for row in store.query(f"{sql} GROUP BY address, device")]
