"""Linux capabilities: those that a program's file asks for, and those that this process can pass on."""

import os
import re
import struct
from pathlib import Path

# Those that guides give to capture programs, by their numbers in capabilities(7). systemd also takes a number.
_NAMES = {
    1: "DAC_OVERRIDE",
    2: "DAC_READ_SEARCH",
    10: "NET_BIND_SERVICE",
    12: "NET_ADMIN",
    13: "NET_RAW",
    23: "SYS_NICE",
}


def file_capabilities(program: str | Path) -> list[str]:
    """Its permitted set, as `setcap` wrote it."""
    try:
        _, low, _, high = struct.unpack_from("<4I", os.getxattr(program, "security.capability"))
    except (OSError, AttributeError, struct.error):
        return []
    return _names(high << 32 | low)


def outside_bounding_set(wanted: list[str]) -> list[str]:
    """Those that nothing started from here can have. The kernel refuses to run a file that asks for one."""
    if not wanted or not (found := re.search(r"CapBnd:\s*(\w+)", Path("/proc/self/status").read_text())):
        return []
    return [name for name in wanted if name not in _names(int(found[1], 16))]


def why_refused(program: str) -> str:
    """Why the kernel would not start a program, and the remedy."""
    if not (lacking := " ".join(outside_bounding_set(file_capabilities(program)))):
        return f"this account may not run {program}"
    return (
        f"{program} cannot start, since its file has {lacking} and this process may not pass that on; add it to the "
        f"unit's CapabilityBoundingSet, as `vedette init` does, or run `sudo setcap cap_net_raw=ep {program}`"
    )


def _names(mask: int) -> list[str]:
    return [f"CAP_{_NAMES[bit]}" if bit in _NAMES else str(bit) for bit in range(64) if mask >> bit & 1]
