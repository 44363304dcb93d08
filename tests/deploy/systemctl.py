"""Stands in for `systemctl enable --now`, where systemd is not PID 1.

Each unit's own commands run with its account, groups, capabilities, environment and view of the files. Its filters of
system calls and addresses are not applied. What it prints goes to /run/NAME.log, and its PID to /run/NAME.pid.
"""

import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"


def settings(text):
    """The words of each of a unit's settings."""
    words = defaultdict(list)
    for key, _, value in (line.partition("=") for line in text.splitlines() if not line.startswith("#")):
        words[key] += shlex.split(value.replace("%%", "%"))
    return words


def script(unit):
    assert (unit["ProtectSystem"], unit["ProtectHome"], unit["PrivateTmp"]) == (["strict"], ["tmpfs"], ["yes"])
    shown = [(path, "ro") for path in unit["BindReadOnlyPaths"]]
    shown += [(path, "rw") for path in unit["BindPaths"] + unit["ReadWritePaths"]]
    steps = [unit["ExecStartPre"][0].removeprefix("+"), *unit["ExecStartPre"][1:]]
    steps = [steps, ["mount", "-t", "tmpfs", "none", "/mnt"]]
    steps += [["mount", "--mkdir", "--bind", path, f"/mnt/{at}"] for at, (path, _) in enumerate(shown)]
    steps += [["mount", "-t", "tmpfs", "-o", "mode=755", "none", home] for home in ("/home", "/root")]
    steps += [["mount", "-t", "tmpfs", "none", "/tmp"]]
    steps += [["mount", "--mkdir", "-o", f"bind,{how}", f"/mnt/{at}", path] for at, (path, how) in enumerate(shown)]
    steps += [["mount", "-o", "remount,bind,ro", path] for path in ("/", "/etc", "/opt", "/var/lib", "/root", "/home")]

    def capabilities(key):
        return ",".join(["-all", *(f"+{name.removeprefix('CAP_').lower()}" for name in unit[key])])

    (user,), groups, ambient = unit["User"], unit["SupplementaryGroups"], capabilities("AmbientCapabilities")
    rights = [f"--reuid={user}", f"--regid={user}", f"--groups={','.join([user, *groups])}", "--no-new-privs"]
    rights += [f"--inh-caps={ambient}", f"--ambient-caps={ambient}"]
    rights += [f"--bounding-set={capabilities('CapabilityBoundingSet')}"]
    run = ["exec", "setpriv", *rights, "env", "-i", f"PATH={PATH}", *unit["Environment"], *unit["ExecStart"]]
    return "\n".join(map(shlex.join, [*steps, ["umask", *unit["UMask"]], run]))


def start(name):
    unit = settings(Path(f"/etc/systemd/system/{name}.service").read_text())
    log, command = Path(f"/run/{name}.log"), ["unshare", "--mount", "sh", "-ec", script(unit)]
    output = Path(unit["StandardOutput"][0].removeprefix("truncate:")) if unit["StandardOutput"] else log
    with output.open("a") as out, log.open("a") as err:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, cwd="/")
    Path(f"/run/{name}.pid").write_text(str(process.pid))


if __name__ == "__main__":
    assert sys.argv[1:3] == ["enable", "--now"]
    for name in sys.argv[3:]:
        start(name)
