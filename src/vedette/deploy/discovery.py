"""The sources of traffic that this machine has, and which of them to watch."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
from zoneinfo import available_timezones

import psutil

Kind = Literal["interface", "follow", "netflow"]  # the option of `watch` that takes it

# Where packages and `make install` put them. The first program that is writing is watched.
CONNECTION_LOGS = {
    "Zeek": ("opt/zeek/logs/current/conn.log", "usr/local/zeek/logs/current/conn.log", "var/log/zeek/current/conn.log"),
    "Suricata": ("var/log/suricata/eve.json", "usr/local/var/log/suricata/eve.json"),
}
FLOW_FOLDERS = ("var/cache/nfdump", "var/lib/nfdump", "var/nfdump", "var/cache/nfcapd")
LOOKUP_LOGS = {"Pi-hole": ("var/log/pihole/pihole.log", "var/log/pihole.log"), "dnsmasq": ("var/log/dnsmasq.log",)}

_STALE_SECONDS = 86400
_EMPTY_FLOW_BYTES = 1024  # Debian starts nfcapd on installation, and it writes files whether or not anything exports
_TAIL_BYTES = 1 << 20
_VIRTUAL = ("lo", "docker", "veth", "br-", "virbr", "cni", "flannel", "podman", "tun", "tap", "wg", "ifb", "dummy")
_MIRROR_RATIO = 100  # packets received for each one sent


class Source(NamedTuple):
    kind: Kind
    value: str
    what: str  # as "Zeek's log"
    rank: int | None  # the lowest is watched; None if it would bring nothing
    only_lookups: bool = False
    lacks_names: bool = False


def discover(root: Path = Path("/")) -> list[Source]:
    return [*_logs(root), *_flow_folders(root), *_interfaces(root)]


def choose(sources: list[Source]) -> list[Source]:
    """One source of connections, since a second would show the same ones again, and a DNS log if it has no names."""
    usable = sorted((one for one in sources if one.rank is not None), key=lambda one: one.rank or 0)
    connections, lookups = ([one for one in usable if one.only_lookups == only][:1] for only in (False, True))
    return connections if connections and not connections[0].lacks_names else connections + lookups


def time_zone(root: Path = Path("/")) -> str | None:
    """The machine's, in which syslog and dnsmasq write their times."""
    names = [os.environ.get("TZ", "").lstrip(":")]
    with suppress(OSError):
        names.append(str((root / "etc/localtime").readlink()).partition("zoneinfo/")[2])
    with suppress(OSError):
        names.append((root / "etc/timezone").read_text().strip())
    return next(filter(available_timezones().__contains__, names), None)


def _logs(root: Path) -> Iterator[Source]:
    for program, places in (CONNECTION_LOGS | LOOKUP_LOGS).items():
        for path in (root / place for place in places):
            try:
                unused = _why_unused(program, path)
            except PermissionError:
                unused = "which only root can look at"
            except OSError:
                continue
            what = ", ".join(filter(None, (f"{program}'s log", unused)))
            yield Source("follow", str(path), what, None if unused else 0, program in LOOKUP_LOGS)


def _why_unused(program: str, path: Path) -> str | None:
    status = path.stat()
    if status.st_mtime < time.time() - _STALE_SECONDS:
        return "not written to for over a day"
    if program == "Suricata" and status.st_size > _TAIL_BYTES:
        with path.open("rb") as stream:
            stream.seek(-_TAIL_BYTES, os.SEEK_END)
            if b'flow","' not in stream.read():  # the end of the event types flow and netflow
                return "without flow events, which eve-log's `types` in suricata.yaml turns on"
    return None


def _flow_folders(root: Path) -> Iterator[Source]:
    for folder in (root / place for place in FLOW_FOLDERS if os.access(root / place, os.R_OK)):
        recent = any(map(_has_recent_flows, folder.rglob("nfcapd.[0-9]*")))
        what = "nfcapd's files" if recent else "nfcapd's folder, with no flows from the last day"
        yield Source("follow", str(folder), what, 1 if recent else None, lacks_names=True)


def _has_recent_flows(path: Path) -> bool:
    with suppress(OSError):
        status = path.stat()
        return status.st_size > _EMPTY_FLOW_BYTES and status.st_mtime > time.time() - _STALE_SECONDS
    return False


def _interfaces(root: Path) -> Iterator[Source]:
    """A mirror port sees the most. A gateway's inside shows each device, where its outside shows one address."""
    addresses, states, counters = psutil.net_if_addrs(), psutil.net_if_stats(), psutil.net_io_counters(pernic=True)
    routes = (line.split() for line in _text(root / "proc/net/route").splitlines())
    uplinks = {name for name, destination, *_ in routes if destination == "00000000"}
    forwards = _text(root / "proc/sys/net/ipv4/ip_forward").strip() == "1"
    for name in sorted(counters, key=lambda name: -counters[name].packets_recv):
        is_virtual = name.startswith(_VIRTUAL) and name not in uplinks
        if is_virtual or name not in states or (root / "sys/class/net" / name / "master").exists():
            continue
        own = next((one.address for one in addresses.get(name, ()) if one.family == socket.AF_INET), None)
        if not states[name].isup:
            what, rank = "an interface that is down", None
        elif not own and counters[name].packets_recv > _MIRROR_RATIO * (counters[name].packets_sent + 1):
            what, rank = "an interface that only receives, as a mirror port does", 2
        elif own and forwards and uplinks and name not in uplinks:
            what, rank = f"the inside of this gateway, {own}", 3
        elif name in uplinks:
            what, rank = f"the interface of the default route, {own or 'without an IPv4 address'}", 4
        else:
            what, rank = (f"an interface, {own}", 5) if own else ("an interface without an IPv4 address", 6)
        yield Source("interface", name, what, rank)


def _text(path: Path) -> str:
    return path.read_text() if path.exists() else ""
