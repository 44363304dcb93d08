"""What training showed of devices and destinations, and how a stream's rows are looked up in it."""

from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from vedette.features.channels import Ids, port_key
from vedette.features.selection import Rows
from vedette.incidents.findings import PROXY_PORTS
from vedette.kernels.index import Index, combine

_SERVICE = {"proto": pl.String, "port": pl.UInt16}
_AGE = {"days_left": pl.Int16}  # until an entry is forgotten; see `ageing.py`
SCHEMAS: dict[str, dict[str, Any]] = {
    # Every address that each device had.
    "devices": {"device": pl.String, "address": pl.String, "role": pl.Int32, **_AGE},
    # `kind` is outbound, lookup, internal or inbound. Only the first few dozen devices of a destination are kept.
    "channels": {
        "device": pl.String,
        "destination": pl.String,
        "kind": pl.String,
        **_SERVICE,
        "connections": pl.Int64,
        **_AGE,
    },
    # Outside addresses, and whether any connection to each had a name, and any had none.
    "addresses": {"address": pl.String, **_SERVICE, "named": pl.Boolean, "unnamed": pl.Boolean, **_AGE},
    # What roles are made from: how many peers a device had, as client or server of a service.
    "activity": {"device": pl.String, "activity": pl.String, "peers": pl.Int64, **_AGE},
    # The most that a device did of a behaviour; towards one destination, for behaviours that go by channel.
    # `first` is the amount that was first learned, and `days_above` how long it has been far exceeded.
    "usual": {
        "behaviour": pl.String,
        "device": pl.String,
        "destination": pl.String,
        **_SERVICE,
        "amount": pl.Float64,
        "first": pl.Float64,
        "days_above": pl.Int16,
        **_AGE,
    },
    # The highest score of each finding in held-out traffic, and how many days that traffic covers.
    "holdout": {"behaviour": pl.String, "score": pl.Float64, "days": pl.Float64},
}
SHARED = 0.2  # of the devices, but from 3 to 10
_INFRASTRUCTURE_PORTS = [53, 67, 88, 389]
PEER_SHARE = 0.25  # of a role must have done something, and at least two devices, for it to excuse the others


def _empty(name: str) -> pl.DataFrame:
    return pl.DataFrame(schema=SCHEMAS[name])


@dataclass(frozen=True, eq=False)
class Baseline:
    devices: pl.DataFrame = field(default_factory=partial(_empty, "devices"))
    channels: pl.DataFrame = field(default_factory=partial(_empty, "channels"))
    addresses: pl.DataFrame = field(default_factory=partial(_empty, "addresses"))
    activity: pl.DataFrame = field(default_factory=partial(_empty, "activity"))
    usual: pl.DataFrame = field(default_factory=partial(_empty, "usual"))
    holdout: pl.DataFrame = field(default_factory=partial(_empty, "holdout"))

    def frames(self) -> dict[str, pl.DataFrame]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


class Table:
    """A number for each combination of some columns, which rows are looked up in."""

    def __init__(self, frame: pl.DataFrame, keys: list[str], value: pl.Expr) -> None:
        self._frame, self._keys, self._value = frame, keys, value

    def __call__(self, rows: Rows, default: float = 0, **renamed: str) -> np.ndarray:
        """`renamed` says which of the rows' columns stands for a key, where it is not the one of the same name."""
        if self._frame.is_empty():
            return np.full(len(rows), default, np.float64)
        index, values = self._indexed
        places = index.find(combine(*(rows[renamed.get(name, name)] for name in self._keys)))
        return (np.append(values[:-1], default) if default else values).take(places)

    @cached_property
    def _indexed(self) -> tuple[Index, np.ndarray]:
        """Made on first use, when the input is being read meanwhile. The last value is for rows that are not found."""
        grouped = self._frame.group_by(self._keys).agg(value=self._value.cast(pl.Float64))
        return Index(combine(*grouped[self._keys])), np.append(grouped["value"].to_numpy(), 0)


class Known:
    """A baseline under one stream's ids.

    When `hunting`, it was made from the very traffic that is being judged. It then says how widely something is used,
    but excuses nothing as having been seen before.
    """

    def __init__(self, baseline: Baseline, ids: Ids, *, hunting: bool = False) -> None:
        self.baseline, self.ids, self.hunting = baseline, ids, hunting
        devices = baseline.devices.with_columns(profile_key=ids.of(baseline.devices["device"]))
        self._devices = devices.with_columns(unnamed=pl.col("device") == pl.col("address"))
        self._by_name = Index(devices["profile_key"].to_numpy())
        self._by_address = Index(ids.of(devices["address"]))
        self._roles = devices.unique("device").select("profile_key", "role", role_size=pl.len().over("role"))
        self.device_count = len(self._roles)
        self._common_role = devices["role"].mode().min() or 0

    def with_profiles(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add `profile_key`, the baseline's device that each row comes from, its `role`, and `new_device`.

        A name that the baseline knows decides. The address does only where the row or the baseline lacks a name, so a
        new laptop inherits nothing from the last holder of its lease. A new device gets the commonest role.
        """
        own, source = rows["device_key"].to_numpy(), rows["source_key"].to_numpy()
        place = self._by_name.find(own)
        if len(missing := np.flatnonzero(place < 0)):
            holder = self._by_address.find(source[missing])
            unnamed = np.append(self._devices["unnamed"].to_numpy(), False)[holder] | (own[missing] == source[missing])
            place[missing] = np.where(unnamed, holder, -1)
        keys = np.append(self._devices["profile_key"].to_numpy(), np.uint64(0))
        roles = np.append(self._devices["role"].to_numpy(), np.int32(self._common_role))  # type: ignore[arg-type]
        new = (place < 0) & bool(self.device_count)
        new[new] = self.responders(pl.DataFrame({"destination_key": source[new]})) == 0
        return rows.with_columns_seq(
            profile_key=np.where(place < 0, own, keys[place]), role=roles[place], new_device=new
        )

    @cached_property
    def channels(self) -> pl.DataFrame:
        return self.keyed(self.baseline.channels)

    @cached_property
    def shared(self) -> float:
        """How many devices must use something for it to be shared."""
        return float(np.clip(SHARED * self.device_count, 3, 10))

    @cached_property
    def clients(self) -> Table:
        """How many devices used each inside host's port."""
        return Table(self.channels.filter(kind="internal"), ["destination_key", "port_key"], pl.len())

    @cached_property
    def exposed(self) -> Table:
        """Above 0 for an inside host's port that answered the outside."""
        return Table(self.channels.filter(kind="inbound"), ["destination_key", "port_key"], pl.len())

    @cached_property
    def responders(self) -> Table:
        """Above 0 for an inside host that answered anyone."""
        return Table(self.channels.filter(pl.col("kind").is_in(["internal", "inbound"])), ["destination_key"], pl.len())

    @cached_property
    def servers(self) -> Table:
        """1 for an inside host that is shared, or that serves names, addresses or logins."""
        server = (pl.n_unique("profile_key") >= self.shared) | pl.col("port").is_in(_INFRASTRUCTURE_PORTS).any()
        return Table(self.channels.filter(kind="internal"), ["destination_key"], server)

    @cached_property
    def relays(self) -> Table:
        """Above 0 for a resolver or a proxy, which repeats what its clients ask."""
        served = self.channels.filter(pl.col("port").is_in([53, *PROXY_PORTS]), kind="internal")
        return Table(served, ["destination_key"], pl.n_unique("profile_key") >= self.shared)

    def keyed(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A frame of the baseline, with the keys that rows have, and each device's `role` and `role_size`."""
        keys = {"profile_key": self.ids.of(frame["device"]), "destination_key": self.ids.of(frame["destination"])}
        return frame.with_columns(port_key(), **keys).join(self._roles, "profile_key", "left")


class Precedent:
    """The most that a device, or enough of its peers in role, did in the baseline."""

    def __init__(self, frame: pl.DataFrame, keys: list[str], amount: pl.Expr, *, one_peer: bool = False) -> None:
        """`frame` is `keyed`. With `one_peer`, a single peer is enough: for what was done to this very destination."""
        own = frame.group_by("profile_key", "role", "role_size", *keys).agg(amount=amount)
        needed = pl.lit(1) if one_peer else (PEER_SHARE * pl.first("role_size")).ceil().clip(2).cast(pl.Int64)
        by_enough = pl.col("amount").sort(descending=True).get(needed - 1, null_on_oob=True).fill_null(0)
        self.own = Table(own, ["profile_key", *keys], pl.max("amount"))
        self.peers = Table(own.drop_nulls("role"), ["role", *keys], by_enough)

    def __call__(self, rows: Rows) -> np.ndarray:
        return np.maximum(self.own(rows), self.peers(rows))
