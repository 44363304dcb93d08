"""One installation: where its files are, what it watches, and what its services need of the machine."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from vedette.deploy import SYSTEM_CONFIG

SYSTEM_DATA = Path("/var/lib/vedette")
SERVICE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")  # by ProtectHome and PrivateTmp
_PACKAGE = Path(__file__).parents[1]


class Need(NamedTuple):
    path: Path
    mode: int  # as `os.access` takes it
    within: Path  # the folder or file that the unit must show, and that a remedy may open up


def data_folder(folder: Path) -> Path:
    """The one folder that the services own. Their units must lie outside it, or they could rewrite them."""
    return SYSTEM_DATA if folder == SYSTEM_CONFIG.parent else folder / "vedette-data"


@dataclass(frozen=True)
class Site:
    config: Path
    user: str
    interfaces: list[str]
    logs: list[Path]
    netflow: list[tuple[str, int]]
    ports: dict[str, int]  # on loopback, by key
    columns: tuple[tuple[str, str], ...]
    inputs: dict[str, list[Path]]  # the other files that are read, by key
    outputs: list[Path]  # folders that are written to
    notifies: bool

    @property
    def data(self) -> Path:
        return data_folder(self.config.parent)

    @property
    def input_files(self) -> list[Path]:
        return [path for paths in self.inputs.values() for path in paths]

    @cached_property
    def command(self) -> list[str]:
        """This very Vedette, by a path that needs no PATH."""
        script = Path(sys.executable).with_name("vedette")
        return [str(script)] if script.exists() else [sys.executable, "-P", "-m", "vedette"]

    @cached_property
    def programs(self) -> dict[str, Path | None]:
        """Those that the sources need, and where they are."""
        search = f"{SERVICE_PATH}:{os.environ.get('PATH', '')}"

        def find(name: str) -> Path | None:
            return Path(found).absolute() if (found := shutil.which(name, os.F_OK, search)) else None

        names = ["dumpcap" if find("dumpcap") and not find("tcpdump") else "tcpdump"] if self.interfaces else []
        names += ["nfcapd"] * bool(self.netflow)
        names += ["nfdump"] * bool(self.netflow or any(next(log.rglob("nfcapd.*"), None) for log in self.logs))
        return {name: find(name) for name in names}

    @cached_property
    def environment(self) -> dict[str, str]:
        variables = {"XDG_CACHE_HOME": str(self.data / ".cache")}
        folders = {str(path.parent) for path in self.programs.values() if path} - set(SERVICE_PATH.split(":"))
        if folders:
            variables["PATH"] = ":".join([SERVICE_PATH, *sorted(folders)])
        script = "import importlib.util as u; s = u.find_spec('vedette'); print(s and s.origin)"
        found = subprocess.run([sys.executable, "-I", "-c", script], capture_output=True, text=True, check=False)
        if Path(found.stdout.strip()).parent != _PACKAGE:  # as after `pip install --user`
            variables["PYTHONPATH"] = str(_PACKAGE.parent)
        return variables

    @cached_property
    def needs(self) -> list[Need]:
        prefix, base, run = Path(sys.prefix), Path(sys.base_prefix), os.R_OK | os.X_OK
        needs = [
            Need(Path(self.command[0]), run, prefix),
            Need(Path(sys.executable).resolve(), os.X_OK, base),
            Need(Path(os.__file__), os.R_OK, base),
            Need(Path(__file__), os.R_OK, _PACKAGE.parent),
            Need(self.config, os.R_OK, self.config.parent),
            *(Need(path, os.X_OK, path) for path in self.programs.values() if path),
            *(Need(path, os.R_OK, path.parent) for path in self.input_files),
            *(Need(path, run | os.W_OK, path) for path in self.writable),
        ]
        for log in self.logs:
            folder = log if log.is_dir() else log.parent
            shown = folder.parent if folder.name == "current" else folder  # zeekctl rotates into folders beside it
            needs += [Need(folder, run, shown), *([] if log.is_dir() else [Need(log, os.R_OK, shown)])]
        return needs

    @cached_property
    def writable(self) -> list[Path]:
        return _outermost([self.data, *self.outputs])

    @cached_property
    def mounts(self) -> list[Path]:
        """What the services need from the folders that their units hide. They see it whatever its parents' modes."""
        paths = [path for need in self.needs for path in (need.within, need.within.resolve())]
        paths += [log.resolve().parent for log in self.logs if not log.is_dir()]
        return _outermost([path for path in paths if is_hidden(path)])


def is_hidden(path: Path) -> bool:
    return any(map(path.is_relative_to, _HIDDEN))


def _outermost(paths: list[Path]) -> list[Path]:
    return sorted({path for path in paths if not set(path.parents) & set(paths)})
