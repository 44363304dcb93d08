"""The console beside a running sensor, in a real browser."""

import re
import signal
import socket
import struct
import time
from datetime import UTC, datetime

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.console.browsing import name_attack
from tests.sensor.conftest import hosts, root  # noqa: F401
from tests.sensor.lab import CLIENT, SERVER, WIRE, append, knock, until, watching
from tests.sensor.mocks import web_server
from vedette.console.state import ConsoleState
from vedette.simulate.zeek import write_zeek_log
from vedette.store.store import Store

SECRET = "T0PS3CRET"


@pytest.fixture
def console(office, tmp_path):
    """With nothing stored yet."""
    with Store(tmp_path / "live") as store:
        yield ConsoleState(office / "office.vedette", store)


def watch(console, *arguments, **options):
    return watching(console.model_path, "--state", console.store.folder, *arguments, **options)


def log(path, rows):
    write_zeek_log(rows, path.with_name("draft"))
    append(path, path.with_name("draft").read_bytes())


def figure(page, name):
    return page.locator(f".figure:has(dt:text-is('{name}')) dd").first


def test_a_running_sensor_obeys_a_label_and_its_undoing(browse, console, monday, tmp_path):
    def read_day(day):
        log(tmp_path / "conn.log", rows.with_columns(pl.col("ts") + pl.duration(days=day)))
        until(lambda: console.store.health().connections == day * len(rows))

    rows = monday.head(2000)
    scored = console.view().model.score(rows)
    cluster = scored.filter(dst_port=443)["cluster"].mode().min()
    (tmp_path / "conn.log").touch()
    with watch(console, "--follow", tmp_path / "conn.log") as sensor:
        read_day(1)
        page = browse(console, f"/clusters/{cluster}")
        name_attack(page, "implant")
        sensor.said(f"changed {console.model_path}")
        read_day(2)
        page.keyboard.press("u")
        until(lambda: sum("changed" in line for line in sensor.err) == 2)
        read_day(3)
        sensor.end()
    named = [record.incident for record in console.store.incidents() if record.incident.verdict == "implant"]
    second = rows["ts"].min().timestamp() + 2 * 86400
    assert named and all(second <= incident.start <= incident.end < second + 86400 for incident in named)
    assert sum(incident.connections for incident in named) >= 0.9 * len(scored.filter(cluster=cluster))
    page.keyboard.press("3")
    expect(page.locator("main")).to_contain_text("implant")


def test_a_log_that_is_unreadable_or_gone_and_a_killed_sensor_are_shown(browse, console, monday, tmp_path, monkeypatch):
    monkeypatch.setattr("vedette.console.state._REFRESH_SECONDS", 1)
    log(path := tmp_path / "conn.log", monday.head(100))
    started = time.time()
    with watch(console, "--follow", path) as sensor:
        page = browse(console, "/health")
        status, warnings = page.locator(".title .status"), page.locator(".warnings")
        expect(figure(page, "Connections")).to_have_text("100")
        expect(status).to_have_text("running")
        page.locator("h1").select_text()  # which must hold back nothing else
        append(path, b"not\ta\trow\n" * 40)
        expect(warnings).to_contain_text("40 rows skipped")
        expect(status).to_have_text("needs attention")
        expect(page.locator("#tabs .count.health")).to_have_text("1")
        last = re.search(r"last connection came at (.+) UTC", warnings.inner_text())[1]
        assert started - 1 <= datetime.fromisoformat(last).replace(tzinfo=UTC).timestamp() <= time.time()
        path.rename(tmp_path / "elsewhere")
        expect(warnings).to_contain_text(f"{path} is missing. Its last connection came at {last} UTC")
        assert page.evaluate("String(getSelection())") == "Health"

        page.keyboard.press("ControlOrMeta+a")
        sensor.end(-9, signal.SIGKILL)
    monkeypatch.setattr("vedette.console.sensor_state._STALE_SECONDS", 1)
    expect(status).to_have_text("silent")
    expect(figure(page, "Lag")).to_have_count(0)


def test_an_interfaces_packets_and_drops(browse, console, program, hosts):  # noqa: F811
    program("tcpdump")
    client, server = hosts
    with watch(console, "--interface", WIRE, "--filter", "tcp", on=server) as sensor:
        page = browse(console, "/health")
        knock(client)
        expect(page.locator(".figure", has_text="Drops")).to_contain_text(re.compile(r"0\s*beside 600 packets"))
        expect(figure(page, "Connection table")).to_be_visible()
        expect(page.locator("#sources tbody tr")).to_contain_text(
            re.compile(rf"interface {WIRE}\s+reading.*ago", re.DOTALL)
        )
        sensor.end()
    expect(page.locator(".title .status")).to_have_text("not running")
    expect(figure(page, "Connections")).to_have_text("300")


def netflow_5(ports):
    """One export of unanswered attempts, laid out as in Cisco's "NetFlow Export Datagram Format"."""
    header = struct.pack("!HHIIIIBBH", 5, len(ports), 60_000, int(time.time()), 0, 0, 0, 0, 0)
    ends = socket.inet_aton(CLIENT) + socket.inet_aton(SERVER)
    return header + b"".join(
        struct.pack("!8s8xIIIIHHxBB9x", ends, 1, 60, 50_000, 50_000, 40_000, port, 2, socket.IPPROTO_TCP)
        for port in ports
    )


def test_a_netflow_source_and_alerts_that_wait_or_are_rejected(browse, console, program):
    program("nfcapd")
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    answers = {"/down": 503, "/strict": 400}
    with web_server(lambda request: answers[request.path.removesuffix(f"/{SECRET}")]) as (address, taken):
        hooks = [part for path in answers for part in ("--webhook", f"http://{address}{path}/{SECRET}")]
        with watch(console, "--netflow", f"127.0.0.1:{port}", *hooks) as sensor:
            page = browse(console, "/health")
            with socket.socket(type=socket.SOCK_DGRAM) as exporter:
                for first in range(2000, 2300, 30):
                    exporter.sendto(netflow_5(range(first, first + 30)), ("127.0.0.1", port))
            expect(page.locator("#sources tbody tr")).to_contain_text(
                re.compile(r"NetFlow on .*reading.*ago\s+300", re.DOTALL)
            )
            expect(figure(page, "Drops")).to_have_text("–")
            down, strict = (page.locator("#receivers tr", has_text="webhook").nth(place) for place in (0, 1))
            expect(down).to_contain_text("failing")
            expect(strict).to_contain_text("rejected some")
            expect(figure(page, "Undelivered")).to_have_text("1")
            expect(page.locator(".warnings")).to_contain_text(re.compile(r"503.*1 alert rejected.*400", re.DOTALL))
            assert SECRET not in page.content() and address not in page.content()

            answers["/down"] = 200
            expect(down).to_contain_text("ready")
            expect(figure(page, "Undelivered")).to_have_count(0)
            sensor.end()
    assert len(taken) == 1


def test_one_row_with_a_wild_date_leaves_the_charts_as_they_were(browse, console, tuesday, vedette, tmp_path):
    def detect(name, rows):
        log(tmp_path / name, rows)
        vedette("detect", console.model_path, tmp_path / name, "--state", console.store.folder)

    def bars():
        return page.locator(".chart a").evaluate_all("bars => bars.map(bar => bar.outerHTML)")

    detect("conn.log", tuesday)
    page = browse(console, "/health")
    before, days = bars(), [datetime(2036, 2, 7, tzinfo=UTC), datetime.now(UTC)]
    detect("wild.log", tuesday.head(2).with_columns(ts=pl.Series(days)))
    page.reload()
    assert bars() == before and page.locator(".chart:has(a)").count() == 2
    expect(page.get_by_text("Not drawn: 2 connections")).to_be_visible()
