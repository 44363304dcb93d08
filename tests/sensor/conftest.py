import os
import shutil

import pytest

from tests.conftest import missing
from tests.sensor.lab import two_hosts
from vedette import Detector
from vedette.sensor import delivery
from vedette.simulate.attacks import ATTACKS
from vedette.simulate.office import office_day
from vedette.simulate.zeek import write_zeek_log
from vedette.store.store import Store


@pytest.fixture(scope="session")
def detector():
    """A model of a simulated office's first day."""
    return Detector.train(office_day(0).drop("label"))


@pytest.fixture
def model(detector, tmp_path):
    detector.save(tmp_path / "office.vedette")
    return tmp_path / "office.vedette"


@pytest.fixture(scope="session")
def day_log(tmp_path_factory):
    """The Zeek log of the next day, with six attacks."""
    path = tmp_path_factory.mktemp("day") / "conn.log"
    write_zeek_log(office_day(1, attacks=ATTACKS), path)
    return path


@pytest.fixture(scope="session")
def zeek(day_log):
    """That log's header, and its lines."""
    lines = day_log.read_bytes().splitlines(keepends=True)
    return b"".join(line for line in lines if line.startswith(b"#")), [line for line in lines if line[:1] != b"#"]


@pytest.fixture(scope="session")
def expected(detector, day_log):
    """What `detect` finds in the whole of it: the connections in each incident, by id."""
    found = {incident.id: incident.connections for incident in detector.detect(day_log)}
    assert len(found) >= 4
    return found


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "state") as opened:
        yield opened


@pytest.fixture
def brisk(monkeypatch):
    """Deliveries that retry and end without the usual waits."""
    monkeypatch.setattr(delivery, "_FIRST_RETRY_SECONDS", 0.001)
    monkeypatch.setattr(delivery, "_POLL_SECONDS", 0.5)
    monkeypatch.setattr(delivery, "SHUTDOWN_SECONDS", 0.5)


@pytest.fixture(scope="session")
def root():
    if os.geteuid() or not shutil.which("ip"):
        missing("root and iproute2, to make namespaces")


@pytest.fixture
def hosts(root):
    with two_hosts() as pair:
        yield pair
