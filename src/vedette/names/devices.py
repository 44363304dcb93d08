"""Which device held an address at each time, from DHCP leases."""

from collections import OrderedDict

import polars as pl

from vedette.account import Account
from vedette.connections import DAY
from vedette.names.tables import History

MAX_DEVICES = 100_000
LEASE_AGE = 30 * DAY  # an address is a device's until another takes it, or for so long: renewals often pass unseen


class Devices:
    """A device is its DHCP name, else its hardware address. A second device with that name is `name/address`."""

    def __init__(self, capacity: int, account: Account) -> None:
        self.account, self._capacity = account, min(capacity, MAX_DEVICES)
        self.leases = History("leases", ("address",), pl.String, LEASE_AGE, self._capacity, account)
        self._names = OrderedDict[str, str]()  # by hardware address, the most recently seen last
        self._taken: set[str] = set()

    def add(self, leases: pl.DataFrame) -> None:
        leases = leases.drop_nulls("mac")
        names = [self._identify(mac, hostname) for mac, hostname in leases.select("mac", "hostname").iter_rows()]
        self.leases.add(
            leases.with_columns(value=pl.Series(names, dtype=pl.String)).filter(pl.col("address") != "0.0.0.0")
        )

    def state(self) -> pl.DataFrame:
        return pl.DataFrame(list(self._names.items()), {"mac": pl.String, "name": pl.String}, orient="row")

    def restore(self, state: pl.DataFrame) -> None:
        self._names = OrderedDict(state.select("mac", "name").iter_rows())
        self._taken = set(self._names.values())

    def _identify(self, mac: str, hostname: str | None) -> str:
        name = self._names.pop(mac, None)  # a renewal need not repeat the name
        if hostname and name not in (hostname, f"{hostname}/{mac}"):
            self._taken.discard(name or "")
            name = f"{hostname}/{mac}" if hostname in self._taken else hostname
            self.account.count("devices renamed: another has the same DHCP name", name != hostname, name)
        if name:
            self._names[mac] = name
            self._taken.add(name)
        if len(self._names) > self._capacity:
            self._taken.discard(self._names.popitem(last=False)[1])
            self.account.count(f"device names evicted: the limit is {self._capacity:,}")
        return name or mac
