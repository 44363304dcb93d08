"""Every receiver here is one that the test makes, on loopback or in its own folder."""

import json
import re
import socket
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

import pytest

from tests.sensor.lab import alert, until
from tests.traffic import connections
from vedette.errors import UsageError, VedetteError
from vedette.sensor import delivery
from vedette.sensor.delivery import Delivery
from vedette.sensor.receivers import AlertFile, Syslog
from vedette.sensor.services import Webhook
from vedette.store import outbox

ALERTS = [alert(number) for number in range(3)]


@pytest.fixture(autouse=True)
def _brisk(monkeypatch):
    monkeypatch.setattr(delivery, "_MAX_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(delivery, "SHUTDOWN_SECONDS", 0.5)


@contextmanager
def webhook(answer):
    """Gives an address, and the requests that `answer()` has accepted."""
    taken = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if (status := answer()) == 200:
                taken.append((self.path, self.headers, body))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", taken
        server.shutdown()


def delivering(store, *receivers):
    return closing(Delivery(store, list(receivers), threading.Event()))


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


def test_a_webhook_is_retried_in_order_and_its_secret_is_not_logged(store, caplog):
    statuses = iter([500, 302, 200, 429, 200, 200])
    with webhook(lambda: next(statuses)) as (url, taken):
        receiver = Webhook("eve", url.replace("//", "//me:pw@") + "/secret?key=1")
        with delivering(store, receiver) as going:
            going.queue(ALERTS)
            until(lambda: not going.waiting)
    assert [body["alert"]["metadata"]["incident"] for _, _, body in taken] == [[one.id] for one in ALERTS]
    assert {(path, headers["Authorization"]) for path, headers, _ in taken} == {("/secret?key=1", "Basic bWU6cHc=")}
    assert "status 500" in caplog.text and "secret" not in caplog.text


def test_a_stuck_webhook_holds_up_nobody_and_loses_nothing(store, tmp_path):
    released, path = threading.Event(), tmp_path / "alerts"
    with webhook(lambda: released.wait(30) and 503) as (url, _):
        with delivering(store, AlertFile("text", path), Webhook("text", url)) as going:
            going.queue(ALERTS)
            until(lambda: path.read_text().count("\n") == 3)
        released.set()
    with (
        webhook(lambda: 200) as (url, taken),
        delivering(store, AlertFile("text", path), Webhook("text", url)) as going,
    ):
        until(lambda: not going.waiting)
    assert [body["text"] for _, _, body in taken] == path.read_text().splitlines()


def test_the_queue_is_bounded(store, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "MAX_WAITING", 2)
    with webhook(lambda: 503) as (url, _), delivering(store, Webhook("text", url)) as going:
        going.queue(ALERTS)
        assert going.waiting == 2 and "1 undelivered" in caplog.text


def test_only_our_own_connections_to_a_receiver_are_left_out(store):
    with webhook(lambda: 200) as (url, _), delivering(store, receiver := Webhook("text", url)) as going:
        going.queue(ALERTS[:1])
        port = until(lambda: receiver.routes)[0][2]
        sources, ports = ["127.0.0.1", "10.0.0.2", "127.0.0.1"], [port, port, 22]
        rows = connections([0, 1, 2], src_ip=sources, dst_ip="127.0.0.1", dst_port=ports)
        assert going.without_own(rows).equals(rows[1:])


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
