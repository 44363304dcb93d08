"""Whether the services would work, and what to run so that they do."""

import os
import shlex
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from vedette.deploy.account import obstacles
from vedette.deploy.site import SERVICE_PATH, Need, Site
from vedette.deploy.units import CONSOLE, FIRST_UNPRIVILEGED_PORT, INSTALLED, SENSOR, capabilities, is_edited
from vedette.sensor.capabilities import file_capabilities, outside_bounding_set

_PACKAGES = {"nfcapd": "nfdump", "setfacl": "acl"}  # where the name is not the program's
_INSTALLERS = {"apt": "apt install", "dnf": "dnf install", "zypper": "zypper install", "pacman": "pacman -S"}


class Check(NamedTuple):
    status: Literal["ok", "note", "to do", "failed"]  # "to do" passes once its commands have been run
    text: str
    commands: tuple[str, ...] = ()


def check(site: Site, groups: list[str]) -> list[Check]:
    return [*_programs(site), *_interfaces(site), *_paths(site, groups), *_ports(site), *_units(site)]


def start_commands(site: Site) -> list[str]:
    names = " ".join(Path(name).stem for name in (SENSOR, CONSOLE))
    copy = f"sudo cp {shlex.quote(str(site.config.parent))}/vedette*.service {INSTALLED}/"
    if (INSTALLED / SENSOR).exists():
        return [
            copy,
            "sudo systemctl daemon-reload",
            f"sudo systemctl enable {names}",
            f"sudo systemctl restart {names}",
        ]
    return [copy, f"sudo systemctl enable --now {names}"]


def bind_error(host: str, port: int, kind: socket.SocketKind = socket.SOCK_STREAM) -> OSError | None:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, kind == socket.SOCK_STREAM)
            probe.bind((host, port))
    except OSError as error:
        return error
    return None


def _programs(site: Site) -> Iterator[Check]:
    for name, path in site.programs.items():
        if path is None:
            yield Check("to do", f"{name} is not installed", (_install(name),))
        elif lacking := outside_bounding_set(file_capabilities(path)):
            text = f"{path} cannot start: its file asks for {' and '.join(lacking)}, which this machine withholds"
            yield Check("to do", text, (f"sudo setcap -r {shlex.quote(str(path))}",))
        else:
            yield Check("ok", f"{name} is {path}")
    if lacking := outside_bounding_set(capabilities(site)[0]):
        yield Check("failed", f"the sensor needs {' and '.join(lacking)}, which this machine or container withholds")


def _interfaces(site: Site) -> Iterator[Check]:
    states = psutil.net_if_stats()
    for name in site.interfaces:
        if name != "any" and name not in states:
            yield Check("failed", f"there is no interface {name}; this machine has {', '.join(states)}")
        elif name != "any" and "up" not in states[name].flags.split(","):
            command = f"sudo ip link set dev {shlex.quote(name)} up"
            yield Check("to do", f"{name} is down; have it brought up at boot too", (command,))
        else:
            yield Check("ok", f"{name} is up, and the unit grants the right to capture")


def _paths(site: Site, groups: list[str]) -> Iterator[Check]:
    missing = [
        path for path in (*site.input_files, *site.writable, *(log.parent for log in site.logs)) if _absent(path)
    ]
    yield from (Check("failed", f"{path} does not exist") for path in missing)
    waiting = [log for log in site.logs if _absent(log) and log.parent not in missing]
    yield from (Check("note", f"{log} does not exist yet; the sensor will wait for it") for log in waiting)
    refused = [(need, blocked) for need in site.needs if (blocked := obstacles(site, need, groups))]
    for need, blocked in refused:
        if need.mode & os.W_OK and need.path in blocked and os.access(need.path, os.R_OK) and any(need.path.iterdir()):
            text = f"the account {site.user} would have to write to {need.path}, among other files"
            yield Check("failed", f"{text}; use a folder of its own, such as {site.data}")
            continue
        commands = [_install("setfacl")] * (not shutil.which("setfacl")) + [*_grants(site, need, blocked)]
        verb = "write to" if need.mode & os.W_OK else "read" if need.mode & os.R_OK else "run"
        yield Check("to do", f"the account {site.user} cannot {verb} {need.path}", tuple(commands))
    if not refused:
        through = f", with the group {' and '.join(groups)}" if groups else ""
        yield Check("ok", f"the account {site.user} can run {site.command[0]} and reach every file{through}")


def _grants(site: Site, need: Need, blocked: list[Path]) -> Iterator[str]:
    """ACLs, since they open a path to this one account. A default ACL covers the logs that are yet to be made."""
    own, target = f"u:{site.user}:", need.path.resolve()
    is_log = need.path in site.logs or any(log.parent == need.path for log in site.logs)
    for path in blocked:
        if path != target:  # on the way; one that is needed itself has a grant of its own, which this would replace
            steps = [] if any(path == other.path.resolve() for other in site.needs) else [("-m", f"{own}x", path)]
        elif need.mode & os.W_OK:
            steps = [("-m", f"{own}rwx", path)]
        elif is_log and path.is_dir():
            steps = [("-Rm" if need.path in site.logs else "-m", f"{own}rX,d:{own}rX", path)]
        elif is_log:
            steps = [("-m", f"{own}r", path), ("-m", f"{own}rX,d:{own}rX", path.parent)]
        elif need.path in site.input_files or need.path == site.config:
            steps = [("-m", f"{own}r", path)]
        else:
            steps = [("-Rm", f"{own}rX", need.within)]
        yield from (shlex.join(["sudo", "setfacl", *map(str, step)]) for step in steps)


def _ports(site: Site) -> Iterator[Check]:
    listeners = [(key, "127.0.0.1", port, socket.SOCK_STREAM) for key, port in site.ports.items()]
    listeners += [("netflow", host, port, socket.SOCK_DGRAM) for host, port in site.netflow]
    for key, host, port, kind in listeners:
        what = f"{'the console' if key == 'port' else key} can listen on {host} port {port}"
        error = bind_error(host, port, kind)
        if key != "netflow" and port < FIRST_UNPRIVILEGED_PORT:
            yield Check("failed", f"port {port} is reserved for root; change `{key}`")
        elif not error or (key == "netflow" and isinstance(error, PermissionError)):  # the unit grants low ports
            yield Check("ok", what)
        elif _succeeds("systemctl", "is-active", CONSOLE if key == "port" else SENSOR):
            yield Check("note", f"port {port} is in use, as it is while the service runs")
        else:
            yield Check("failed", f"{what.replace(' can ', ' cannot ')}: {error.strerror}; change `{key}`")


def _units(site: Site) -> Iterator[Check]:
    paths = [site.config.with_name(name) for name in (SENSOR, CONSOLE)]
    for path in paths:
        installed = INSTALLED / path.name
        if installed.is_file() and is_edited(text := installed.read_text()) and text != path.read_text():
            text = f"{installed} was written or edited by hand, and is about to be replaced"
            yield Check("to do", text, (f"sudo cp {installed} {installed}.bak",))
    if not shutil.which("systemd-analyze"):
        yield Check("note", "this machine has no systemd, so the units are not verified")
        return
    done = subprocess.run(["systemd-analyze", "verify", *paths], capture_output=True, text=True, check=False)
    lines = done.stderr.splitlines()
    if said := " ".join([line for line in lines if "vedette" in line] or lines * bool(done.returncode)):
        yield Check("failed" if done.returncode else "note", f"systemd-analyze verify: {said}")
    else:
        yield Check("ok", "systemd-analyze verify accepts both units")


def _absent(path: Path) -> bool:
    try:
        return not path.exists()
    except PermissionError:  # which the check of access reports
        return False


def _install(program: str) -> str:
    installer = next((words for name, words in _INSTALLERS.items() if shutil.which(name)), _INSTALLERS["apt"])
    return f"sudo {installer} {_PACKAGES.get(program, program)}"


def _succeeds(name: str, *arguments: str) -> bool:
    path = shutil.which(name, path=SERVICE_PATH)
    return bool(path) and subprocess.run([str(path), *arguments], capture_output=True, check=False).returncode == 0
