"""Whether the sensor would understand the files that it is given."""

from collections.abc import Callable, Iterator
from pathlib import Path

from vedette.deploy.checks import Check
from vedette.deploy.site import Site
from vedette.detector.facade import Detector
from vedette.errors import VedetteError
from vedette.incidents.allow import AllowList
from vedette.names.owners import Owners
from vedette.names.threats import ThreatList
from vedette.sensor.logs import identify
from vedette.sources.formats.base import Options
from vedette.sources.streams import File, NothingYet


def check_contents(site: Site) -> Iterator[Check]:
    """Only faults. A file that is missing, or that this account cannot read, is for the other checks."""
    readers: dict[str, Callable[[Path], object]] = {
        "follow": lambda path: identify(File(path), Options(columns=site.columns), alone=True),
        "model": Detector.load,
        "allow": AllowList.load,
        "threats": lambda path: ThreatList.load([path]),
        "geoip": lambda path: Owners([path]),
    }
    for key, paths in (site.inputs | {"follow": site.logs}).items():
        for path in paths:
            try:
                if path.is_file():
                    readers[key](path)
            except NothingYet as error:
                yield Check("note", f"{error}; the sensor will wait for some")
            except (VedetteError, PermissionError) as error:
                if not isinstance(error.__cause__ or error, PermissionError):
                    yield Check("failed", str(error))
