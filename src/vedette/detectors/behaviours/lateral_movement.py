"""Lateral movement: a device opens file sharing or a remote shell on a machine that it and its peers never manage."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vedette.detectors.baseline import Known, Precedent, Table
from vedette.detectors.behaviour import KEPT, Evidence, Probing, Row
from vedette.features.selection import Rows, Selection
from vedette.features.summaries import Distinct, Shed
from vedette.incidents.incident import LOW, MEDIUM
from vedette.kernels.index import combine
from vedette.text import counted, size

SERVICES = {445: "SMB", 139: "NetBIOS", 135: "RPC", 5985: "WinRM", 5986: "WinRM", 3389: "RDP", 22: "SSH", 5900: "VNC"}
_FILE_PORTS = [135, 139, 445]  # which every Windows machine uses with its servers
SHELL_PORTS = [port for port in SERVICES if port not in _FILE_PORTS]
_DIRECTORY_PORTS = [88, 389]


@dataclass(frozen=True)
class LateralMovementSettings:
    """Each new machine and port has a weight, and a device's weights add up."""

    shell: float = 1.3
    files: float = 1.1
    netbios: float = 0.4  # desks of a workgroup list each other's shares unasked
    shared: float = 0.35  # factor for a shell that many others use, and for file sharing with a server of any kind
    common_tool: float = 0.05  # of the devices; administrators are fewer
    unproven: float = 0.6  # factor, with no baseline, for a machine that does not browse and so may be a server
    team: int = 3  # with no baseline, so many users of a common shell on one server are at work there
    many_services: int = 2  # a device that managed machines by so many is an administrator, and may use the others
    min_round: float = 30  # new machines in a day or two, for a device that manages others by this service
    times_usual: float = 5  # of the machines that it managed in the baseline


class LateralMovement(Probing):
    name = verdict = "lateral-movement"
    title = "Lateral movement"
    tactic, techniques, Settings = "lateral movement", ("T1021",), LateralMovementSettings
    calibrated = False  # one new session is all the evidence that there is, so a higher threshold means blindness
    scored_by = "amount"
    floor = np.inf  # the baseline's own channels say what is usual

    def __init__(self, settings: LateralMovementSettings, shed: Shed) -> None:
        self.settings, self.weights, self.machines, self.clients = settings, *(Distinct(shed) for _ in range(3))
        self.narrow = lambda rows: (self._routine(rows) == 0) & ~self._everyday(rows)  # new machines and ports

    def use(self, known: Known) -> None:
        self.known, inside = known, known.channels.filter(kind="internal", proto="tcp")
        self._directories = Table(inside.filter(pl.col("port").is_in(_DIRECTORY_PORTS)), ["destination_key"], pl.len())
        browsing = known.channels.select("device", "kind").filter(kind="outbound").group_by("device").len("channels")
        browsing = browsing.join(known.baseline.devices, "device")
        browsing = browsing.with_columns(target_key=known.ids.of(browsing["address"]))
        self._browses = Table(browsing, ["target_key"], pl.sum("channels") >= 10)
        sessions = inside.filter(pl.col("port").is_in(list(SERVICES))).with_columns(_family())
        before = sessions.clear() if known.hunting else sessions
        self._routine = Precedent(before, ["destination_key", "port_key"], pl.len())
        files_of_server = (known.servers(before) > 0) & before["port"].is_in(_FILE_PORTS).to_numpy()
        managed = before.filter(~(files_of_server | self._everyday(before)))
        self._manages = Precedent(managed, ["family"], pl.n_unique("destination_key"))
        self._users = Table(sessions, ["family"], pl.n_unique("profile_key"))
        several = pl.n_unique("family") >= self.settings.many_services
        self._administers = Precedent(managed, [], pl.n_unique("destination_key") * several)
        self._hosts = Table(
            pl.DataFrame({"target_key": known.ids.of(known.baseline.devices["address"])}), ["target_key"], pl.len()
        )

    def select(self) -> pl.Expr:
        opened = (pl.col("direction") == "internal") & (pl.col("proto") == "tcp") & ~pl.col("failed")
        return opened & pl.col("port").is_in(list(SERVICES)) & ~pl.col("empty")

    def measure(self, rows: Selection) -> Evidence:
        settings, rows = self.settings, rows.with_columns(family=rows.evaluate(_family()))
        port, new = rows["port"].to_numpy(), np.ones(len(rows), np.bool_)
        weight = np.where(
            port == 139, settings.netbios, np.where(np.isin(port, _FILE_PORTS), settings.files, settings.shell)
        )
        known = self.known
        shared = np.where(np.isin(port, _FILE_PORTS), known.servers(rows) > 0, self._shared_shell(rows))
        weight = weight * np.where(shared, settings.shared, 1)
        if known.hunting:
            is_desk = self._browses(rows) > 0
            weight *= np.where(is_desk, 1, settings.unproven)
            new &= is_desk | ~self._is_common(rows) | (known.clients(rows) < settings.team)
        managed = np.maximum(self._manages(rows), self._administers(rows))
        # A device that the baseline lacks has no role yet, and may be one of the many who use a common tool.
        newcomer = rows["new_device"].to_numpy() & shared & ~np.isin(port, _FILE_PORTS)
        weight = np.where(newcomer, 1 / settings.min_round, weight)
        service = combine(rows["target_key"], rows["family"])
        weight = np.where(managed > 0, 1 / np.maximum(settings.times_usual * managed, settings.min_round), weight)
        found = self.weights.add(
            rows, rows["device_key"], combine(rows["target_key"], rows["port"].replace(139, 445)), weight * new
        )
        return {
            "amount": found["distinct"] * new,
            "since": rows["ts"].dt.epoch("us") / 1e6,
            "count": np.ones(len(rows)),
            "machines": self.machines.add(rows, rows["device_key"], rows["target_key"], new)["distinct"],
            "users": self.clients.add(rows, service, rows["device_key"], new)["distinct"],
            "server": known.servers(rows, destination_key="source_key") > 0,
            "managed": managed,
            "new_target": (self._hosts(rows) == 0) & (known.servers(rows) == 0) & (managed == 0),
        }

    def score(self) -> pl.Expr:
        amount = pl.col("amount")
        amount = (
            pl.when((pl.col("managed") > 0) & (amount > 0)).then(amount.clip(KEPT)).otherwise(amount)
        )  # so that novelty defers
        return pl.when(amount < 1).then(amount).otherwise(1 + amount.log(3))

    def causes(self) -> tuple[pl.Expr, pl.Expr]:
        """A machine that the baseline lacks may be a new file server, which many will take up."""
        return pl.when(pl.col("new_target") & (pl.col("port") == 445) & (pl.col("machines") == 1)).then(
            "target_key"
        ).otherwise(0), super().causes()[1]

    def severity(self) -> pl.Expr:
        """A new server that many take up, a server that pushes patches, or a busy day at the help desk."""
        change = (pl.col("users") > self.known.shared) | (pl.col("server") & (pl.col("machines") > self.known.shared))
        return pl.when(change | (pl.col("managed") > 0)).then(LOW).otherwise(MEDIUM)

    def reason(self, row: Row) -> str:
        others = f" and {counted(row['machines'] - 1, 'other machine')}" * (row["machines"] > 1)
        sent = f", {size(row['src_bytes'])} sent" if row.get("src_bytes") else ""
        if self.known.hunting:
            why = "few other devices manage machines"
        elif row["managed"]:
            why = f"in the baseline it managed {counted(row['managed'], 'machine')}"
        else:
            why = "not in the baseline of this device or its role"
        return f"{SERVICES[row['port']]} to {row['dst_ip']}{others}{sent}; {why}"

    def _shared_shell(self, rows: Rows) -> np.ndarray:
        """One that many use on this machine, or that some do where it is a common tool, as SSH is for developers."""
        known, clients = self.known, self.known.clients(rows)
        others = clients >= self.settings.team if known.hunting else clients > 0  # a hunt counts the suspect too
        return np.where(self._is_common(rows), others, clients >= self._many())

    def _is_common(self, rows: Rows) -> np.ndarray:
        """Whether a shell is one that many devices use."""
        return (self._users(rows) >= self._many()) & rows["port"].is_in(SHELL_PORTS).to_numpy()

    def _many(self) -> float:
        return max(self.settings.common_tool * self.known.device_count, self.known.shared)

    def _everyday(self, rows: Rows) -> np.ndarray:
        """File sharing with a shared server or a domain controller."""
        server = (self.known.clients(rows) >= self.known.shared) | (self._directories(rows) > 0)
        return server & rows["port"].is_in(_FILE_PORTS).to_numpy()


def _family() -> pl.Expr:
    """Who manages machines by SMB does so by RPC too."""
    return pl.col("port").replace({135: 445, 5986: 5985}).alias("family")
