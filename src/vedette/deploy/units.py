"""The systemd units of the sensor and the console."""

import hashlib
import re
import shutil
from pathlib import Path

from vedette.deploy.site import SERVICE_PATH, Site, is_hidden
from vedette.errors import UsageError
from vedette.sensor.capabilities import file_capabilities

SENSOR, CONSOLE = "vedette.service", "vedette-console.service"
INSTALLED = Path("/etc/systemd/system")
CONSOLE_ADDRESS = "/run/vedette-console.url"
FIRST_UNPRIVILEGED_PORT = 1024

_UNQUOTABLE = re.compile(r"""["'\\$:\x00-\x1f\x7f]""")  # each setting escapes these in a way of its own
_HEADER = "# Written by `vedette init`, which renews it unless it has been edited. Checksum: {}\n"
_HARDENING = """\
UMask=0077
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=tmpfs
PrivateTmp=yes
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
# MemoryDenyWriteExecute would stop Numba, which compiles at run time."""


def units(site: Site, groups: list[str]) -> dict[str, str]:
    """Each unit's text, by its name."""
    ambient, bounding = capabilities(site)
    sensor = [
        "# Only Vedette gets SIGTERM. It stops tcpdump or nfcapd once it has their last records.",
        "KillMode=mixed",
        *([f"SupplementaryGroups={' '.join(groups)}"] if groups else []),
        f"AmbientCapabilities={' '.join(ambient)}",
        "# A program cannot start if its file has a capability that is missing here. It gets only the ambient ones.",
        f"CapabilityBoundingSet={' '.join(bounding)}",
        f"RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK{' AF_PACKET' * bool(site.interfaces)}",
    ]
    console = [
        "# The address holds the password, so it goes to a file of root's and not to the journal.",
        f"StandardOutput=truncate:{CONSOLE_ADDRESS}",
        "StandardError=journal",
        *([f"SupplementaryGroups={' '.join(groups)}"] if groups else []),
        "CapabilityBoundingSet=",
        "RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6",
        "IPAddressDeny=any",
        "IPAddressAllow=localhost",
    ]
    online = ["Wants=network-online.target", "After=network-online.target"]
    return {
        SENSOR: _unit(site, "watch", ["Description=Vedette sensor", *online], sensor),
        CONSOLE: _unit(site, "serve", ["Description=Vedette console", f"After={SENSOR}"], console),
    }


def capabilities(site: Site) -> tuple[list[str], list[str]]:
    """What the sensor is given, and its bounding set."""
    ambient = ["CAP_NET_RAW"] * bool(site.interfaces)
    ambient += ["CAP_NET_BIND_SERVICE"] * any(port < FIRST_UNPRIVILEGED_PORT for _, port in site.netflow)
    of_files = [name for path in site.programs.values() if path for name in file_capabilities(path)]
    # Most guides to tcpdump and dumpcap set CAP_NET_ADMIN, which may yet happen here.
    return ambient, list(dict.fromkeys([*ambient, *["CAP_NET_ADMIN"] * bool(site.interfaces), *of_files]))


def is_edited(text: str) -> bool:
    return text != _signed(text.partition("\n")[2])


def user_of(unit: Path) -> str | None:
    found = re.search(r"^User=(\S+)", unit.read_text() if unit.exists() else "", re.MULTILINE)
    return found[1] if found else None


def quoted(text: str | Path) -> str:
    if found := _UNQUOTABLE.search(text := str(text)):
        raise UsageError(f"{text}: a systemd unit cannot name a path with {found[0]!r} in it; choose another")
    return (f'"{text}"' if " " in text else text).replace("%", "%%")


def _unit(site: Site, command: str, head: list[str], own: list[str]) -> str:
    chown = shutil.which("chown", path=SERVICE_PATH)
    variables = (f'"{name}={value}"'.replace("%", "%%") for name, value in site.environment.items())
    lines = [
        "[Unit]",
        *head,
        "\n[Service]",
        "Type=exec",
        f"User={site.user}",
        "# A command that was run with sudo may have left files of root's.",
        f"ExecStartPre=+{chown} -RP --from=0 {site.user}: {quoted(site.data)}",
        f"ExecStart={' '.join(map(quoted, (*site.command, command, '--config', str(site.config))))}",
        f"Environment={' '.join(variables)}",
        "Restart=on-failure",
        "RestartSec=10",
        "# Status 2 is a mistake in vedette.toml, which starting again does not fix.",
        "RestartPreventExitStatus=2",
        *own,
        *(f"BindReadOnlyPaths={quoted(path)}" for path in site.mounts if path not in site.writable),
        *(f"{'BindPaths' if is_hidden(path) else 'ReadWritePaths'}={quoted(path)}" for path in site.writable),
        _HARDENING,
        "\n[Install]",
        "WantedBy=multi-user.target\n",
    ]
    return _signed("\n".join(lines))


def _signed(body: str) -> str:
    return _HEADER.format(hashlib.sha256(body.encode()).hexdigest()[:12]) + body
