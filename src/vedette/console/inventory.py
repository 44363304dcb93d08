"""Every device: those that the model's baseline gave a role, and those that only the history or an incident knows."""

import threading
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from vedette.console.device_map import DeviceMap, map_devices
from vedette.console.links import are_local
from vedette.detectors.baseline import Baseline
from vedette.detectors.device_views import DeviceViews
from vedette.detectors.roles import Role, describe_roles
from vedette.model.data import Model, TrafficModel
from vedette.store import subjects
from vedette.store.history_profiles import Profiles
from vedette.store.store import Store

_WAITING = pl.Schema({"address": pl.String, "device": pl.String, "incidents": pl.Int64, "severity": pl.Int64})


@dataclass
class Roles:
    """What one baseline says of the devices."""

    baseline: Baseline

    @cached_property
    def all(self) -> list[Role]:
        return describe_roles(self.baseline.devices, self.baseline.activity) if len(self.baseline.activity) else []

    @cached_property
    def map(self) -> DeviceMap | None:
        return map_devices(self.all, self.baseline.activity)

    @cached_property
    def _by_device(self) -> dict[str, Role]:
        return {device: role for role in self.all for device in role.devices}

    def of(self, name: str, addresses: list[str]) -> Role | None:
        """A name decides, and an address only where the baseline or the device has no name."""
        holders = self.baseline.devices.filter(address=name)["device"].unique().to_list()
        known = [name, *addresses, *(holders if len(holders) == 1 else [])]
        return next((self._by_device[key] for key in known if key in self._by_device), None)


class Inventory:
    """Keeps the roles and their map while the baseline stays the same, as it does through labels and verdicts."""

    def __init__(self, store: Store) -> None:
        self.store, self._lock = store, threading.Lock()
        self._model: Model | None = None
        self._roles = Roles(Baseline())

    def roles(self, model: Model) -> Roles:
        with self._lock:
            if model is not self._model:
                frames = model.baselines.get(DeviceViews.name, {}) if isinstance(model, TrafficModel) else {}
                new, old = Baseline(**frames), self._roles.baseline
                if not (new.devices.equals(old.devices) and new.activity.equals(old.activity)):
                    self._roles = Roles(new)
                self._model = model
            return self._roles

    def names(self, model: Model, profiles: Profiles) -> set[str]:
        """Of the devices that have one."""
        both = (rows.select("device", "address") for rows in (self.roles(model).baseline.devices, profiles.sources))
        return set(pl.concat(both).filter(pl.col("device") != pl.col("address"))["device"])

    def table(self, model: Model, profiles: Profiles) -> pl.DataFrame:
        """A row per `device`.

        It has its `addresses` (the latest first), its `role`, the name that it was `learned` under, the `connections`
        that it made, what it `sent` and `received` and when it was `last` seen, at either end, and its new `incidents`
        with their worst `severity`. `server_name` is the DNS name under which it was reached most.
        """
        learned = self.roles(model).baseline.devices.select("device", "address", "role", learned="device")
        answering = profiles.targets.filter(pl.col("connections") > pl.col("failed"))
        answering = answering.select("address", "last", sent="received", received="sent")
        seen = pl.concat([profiles.sources, answering], how="diagonal")
        is_named = pl.col("device") != pl.col("address")
        seen = seen.filter(is_named.fill_null(False) | are_local(seen["address"], model))
        waiting = pl.DataFrame(subjects.waiting(self.store), _WAITING, orient="row")
        rows = pl.concat([seen, learned, waiting], how="diagonal").filter(~pl.col("address").is_in(["0.0.0.0", "::"]))
        rows = rows.with_columns(device=pl.coalesce("device", "address"))
        sole = rows.filter(is_named).select("address", "device").unique().filter(pl.col("address").is_unique())
        # An address that several devices have had is a device of its own only if it has done something unnamed.
        is_only_lent = ~is_named & is_named.any().over("address") & ~pl.col("address").is_in(sole["address"].implode())
        rows = rows.filter(~is_only_lent | pl.any_horizontal(pl.col("connections", "incidents").is_not_null()))
        rows = rows.join(profiles.main_server_names, "address", "left")
        rows = rows.sort(is_named, "last", "address", descending=True, nulls_last=True)
        return rows.group_by(pl.col("device").replace(sole["address"], sole["device"])).agg(
            pl.col("connections", "sent", "received", "incidents").sum(),
            pl.col("role", "learned").drop_nulls().first(),
            pl.max("last"),
            pl.min("severity"),
            pl.col("server_name").drop_nulls().first(),
            addresses=pl.col("address").unique(maintain_order=True),
        )
