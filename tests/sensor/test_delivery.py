"""Every receiver here is one that the test makes, on loopback or in its own folder."""

import json
import re
import socket

import pytest

from tests.sensor.lab import alert, until
from tests.sensor.mocks import delivering
from vedette.errors import UsageError, VedetteError
from vedette.sensor.receivers import AlertFile, Syslog
from vedette.sensor.services import Webhook

ALERTS = [alert(number) for number in range(3)]


pytestmark = pytest.mark.usefixtures("brisk")


@pytest.mark.parametrize("form", ["text", "csv", "eve", "ecs"])
def test_a_write_that_stopped_anywhere_is_completed(form, tmp_path):
    path = tmp_path / "alerts"
    AlertFile(form, path).send([alert(9)])
    before = path.stat().st_size
    AlertFile(form, path).send(ALERTS)
    whole = path.read_bytes()
    ends = [match.end() + step for match in re.finditer(b"\n", whole) for step in (-1, 0) if match.end() > before]
    for size in [*range(before, len(whole), 97), *ends]:
        path.write_bytes(whole[:size])
        AlertFile(form, path).send(ALERTS)
        assert path.read_bytes() == whole


def test_a_rotated_file_is_begun_again_with_its_header(tmp_path):
    receiver = AlertFile("csv", tmp_path / "alerts.csv")
    for incident in ALERTS[:2]:
        receiver.send([incident])
        header, line = receiver.path.rename(tmp_path / "old").read_text().splitlines()
        assert header.startswith("start,") and incident.id in line
    with pytest.raises(VedetteError, match="cannot be written"):
        AlertFile("csv", tmp_path / "missing" / "alerts.csv")


def test_syslog_over_udp_and_tcp():
    pattern = rb"<27>1 \d{4}-\d\d-\d\dT[\d:.]+\+00:00 \S+ vedette \d+ - - .*000021b9c04d.*"
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        Syslog("text", f"127.0.0.1:{server.getsockname()[1]}").send(ALERTS[:1])
        assert re.fullmatch(pattern, server.recv(9999))
    with socket.create_server(("127.0.0.1", 0)) as server:
        Syslog("text", f"tcp://127.0.0.1:{server.getsockname()[1]}").send(ALERTS)
        with server.accept()[0] as link, link.makefile("rb") as stream:
            lines = stream.read().splitlines()
    assert len(lines) == 3 and re.fullmatch(pattern, lines[0])


def test_a_local_syslog_that_comes_up_late(store, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    with delivering(store, Syslog("ecs", "./log")) as going, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        going.queue([alert(severity=3)])
        until(lambda: "Cannot deliver" in caplog.text)
        server.bind("./log")
        server.settimeout(30)
        head, _, event = server.recv(9999).partition(b": ")
    assert head.startswith(b"<29>vedette[") and json.loads(event)["event"]["kind"] == "alert"


@pytest.mark.parametrize(
    ("kind", "address"),
    [
        (Webhook, "file:///alerts"),
        (Webhook, "http://"),
        (Webhook, "http://a..b/"),
        (Syslog, "ftp://x"),
        (Syslog, "x:y"),
    ],
)
def test_wrong_addresses_are_refused(kind, address):
    with pytest.raises(UsageError):
        kind("text", address)
