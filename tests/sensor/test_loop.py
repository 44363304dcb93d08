"""`vedette watch --follow`, as a process."""

import random
import re
import signal
import sqlite3
import subprocess
import threading
import time
from pathlib import Path

import polars as pl
import pytest

from tests.sensor.lab import VEDETTE, Running, alert, append, totals, until, watching
from tests.traffic import REFUSED, connections
from vedette import Detector, read
from vedette.errors import VedetteError
from vedette.sensor.feed import Batch, Feed
from vedette.sensor.loop import Sensor
from vedette.sensor.receivers import AlertFile
from vedette.simulate.attacks import ATTACKS
from vedette.simulate.office import office_day
from vedette.simulate.zeek import write_zeek_log
from vedette.store import database
from vedette.store.history import History, Query
from vedette.store.history_files import IDENTITY
from vedette.store.store import Store


def ids(lines):
    return [re.search(r"\b[0-9a-f]{12}\b", line)[0] for line in lines]


def append_scan(log, hours, host):
    rows = connections([3600 * hours] * 200, src_ip=host, dst_port=range(2000, 2200), **REFUSED)
    write_zeek_log(rows, draft := log.with_name("scan.log"))
    append(log, draft.read_bytes())


def test_twenty_kills_lose_nothing_and_repeat_nothing(model, detector, store, tmp_path):
    whole, log, alerts = tmp_path / "whole.log", tmp_path / "conn.log", tmp_path / "alerts.txt"
    days = pl.concat(office_day(day, attacks=ATTACKS) for day in range(1, 7))
    write_zeek_log(days, whole)
    append_scan(whole, 24 * 30, "10.0.1.11")  # once this is stored, every row has been read
    expected = {incident.id: incident.connections for incident in detector.detect(whole)}
    content, chance = whole.read_bytes(), random.Random(0)
    header, cuts = content[: content.index(b"\n1") + 1], sorted(chance.sample(range(len(content)), 20))
    arguments = (model, "--follow", log, "--state", store.folder, "-o", alerts, "--history-age", "9999d")
    for number, (first, last) in enumerate(zip([0, *cuts], cuts, strict=False)):
        with watching(*arguments) as sensor:
            append(log, content[first:last])
            time.sleep(chance.uniform(0, 0.5))  # the random point
            sensor.end(-9, signal.SIGKILL)
        if number % 5 == 4:
            done, _, rest = log.read_bytes().rpartition(b"\n")
            log.rename(f"{log}.{number}").write_bytes(done + b"\n")
            log.write_bytes(header + rest)
    append(log, content[cuts[-1] :])
    with watching(*arguments) as sensor:
        until(lambda: totals(store) == expected)
        sensor.end()
    assert sorted(ids(alerts.read_text().splitlines())) == sorted(expected) and len(expected) > 20
    assert sum(day.connections for day in store.health().days) == len(days) + 200
    stored = pl.concat(History(store).search(Query()))
    assert stored.select(IDENTITY).sort(IDENTITY).equals(read(whole).collect().select(IDENTITY).sort(IDENTITY))


def test_a_followed_log_gives_what_detect_gives_with_metrics(model, day_log, zeek, expected, store, vedette):
    arguments = (model, "--follow", day_log, "--state", store.folder)
    with watching(*arguments, "--metrics", 0) as sensor:
        until(lambda: f"vedette_connections_total {len(zeek[1])}.0\n" in sensor.metrics())
        assert 0.1 < float(re.search(r"^vedette_drift_ratio (.*)", sensor.metrics(), re.MULTILINE)[1]) < 0.4
        sensor.process.send_signal(signal.SIGHUP)
        assert "in use" in vedette("watch", *arguments, code=1).stderr
        assert store.health().running and totals(store) == expected
        sensor.end()
    assert sorted(ids(sensor.out)) == sorted(expected) and not store.health().running


def test_changed_files_are_picked_up_and_broken_ones_refused(model, store, tmp_path):
    log, allow, good = tmp_path / "conn.log", tmp_path / "allow.toml", model.read_bytes()

    allow.write_text("")
    with watching(model, "--follow", log, "--state", store.folder, "--allow", allow) as sensor:
        append_scan(log, 0, "10.0.1.11")
        until(lambda: sensor.out)
        allow.write_text('[[allow]]\nsrc = "10.0.1.12"\n')
        with Detector.editing(model) as detector:
            detector.feedback(until(lambda: store.incidents()[0].incident), False)
        sensor.said(f"changed {allow}"), sensor.said(f"changed {model}")
        allow.write_text("[[allow]]\nsrc = 5 5")
        model.write_bytes(good[:1000])
        until(lambda: sum("stays in use" in line for line in sensor.err) == 2)
        for hours, host in enumerate(["10.0.1.11", "10.0.1.12", "10.0.1.13"], 1):
            append_scan(log, 2 * hours, host)
        until(lambda: len(sensor.out) > 1)
        sensor.end()
    assert [re.search(r"(\S+) ->", line)[1] for line in sensor.out] == ["10.0.1.11", "10.0.1.13"]


def test_a_log_that_goes_back_in_time_raises_no_storm(model, detector, day_log, expected, store, tmp_path):
    log, morning = tmp_path / "conn.log", office_day(1, seed=0).filter(pl.col("ts").dt.hour().is_between(8, 9))
    log.write_bytes(day_log.read_bytes())
    with watching(model, "--follow", log, "--state", store.folder) as sensor:
        until(lambda: len(sensor.out) == len(expected))
        write_zeek_log(morning, log)
        sensor.said("back in time")
        sensor.end()
    assert set(ids(sensor.out)) == expected.keys() | {incident.id for incident in detector.detect(log)}


def test_a_first_run_that_is_killed_at_once_still_notices_rotation(model, day_log, expected, store, tmp_path):
    arguments = (model, "--follow", tmp_path / "conn.log", "--state", store.folder)
    with watching(*arguments) as sensor:
        sensor.end(-9, signal.SIGKILL)
    (tmp_path / "conn.log.1").write_bytes(day_log.read_bytes())
    with watching(*arguments):
        assert until(lambda: totals(store) == expected)


def test_a_locked_store_ends_the_sensor_which_says_what_it_could_not_store(model, day_log, store, monkeypatch, caplog):
    class Once(Feed):
        name, is_live = "the test's traffic", True

        def start(self, position):
            self.other = sqlite3.connect(store.path)

        def read(self):
            self.other.execute("BEGIN EXCLUSIVE")
            yield Batch(read(day_log).collect())

    monkeypatch.setattr(database, "TIMEOUT_SECONDS", 0.05)
    store.save([alert()])
    with pytest.raises(VedetteError, match="locked"):
        Sensor(model, [feed := Once()], store, threading.Event()).run([AlertFile("text", model.with_name("alerts"))])
    feed.other.close()
    assert "Not stored: " in caplog.text and totals(store) == {alert().id: 2}


def test_a_full_disk_is_a_clear_error_and_loses_nothing(root, model, day_log, expected, tmp_path):
    """The state lies on a small disk that only this test's own mount namespace has."""
    with Store(tmp_path / "state") as store:
        store.save([alert()])
    (tmp_path / "disk").mkdir()
    script = """mount -t tmpfs -o size=220k small disk && cp -r state disk/ || exit 9
        timeout 120 "$0" watch "$1" --follow "$2" --state disk/state -o alerts.txt
        status=$?; cp -r disk/state rescued; exit $status"""
    command = ["unshare", "--mount", "sh", "-c", script, VEDETTE, model, day_log]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "the disk is full" in done.stderr and "Traceback" not in done.stderr
    arguments = (model, "--follow", day_log, "--state", tmp_path / "rescued", "-o", tmp_path / "alerts.txt")
    with watching(*arguments) as sensor, Store(tmp_path / "rescued") as store:
        until(lambda: totals(store) == expected | {alert().id: 2})
        sensor.end()
    assert sorted(ids((tmp_path / "alerts.txt").read_text().splitlines())) == sorted(expected)


@pytest.mark.parametrize("command", [("watch", "--follow", "conn.log"), ("serve", "--port", 0)], ids=lambda it: it[0])
def test_sigterm_during_start_up_is_no_failure(command, model, store):
    with Running(VEDETTE, *command, model, "--state", store.folder, cwd=model.parent) as program:
        maps = Path(f"/proc/{program.process.pid}/maps")
        until(lambda: "polars" in maps.read_text())
        program.end()


@pytest.mark.parametrize(
    "options", [[], ["-i", "b", "--timezone", "UTC"], ["--follow", "a", "--filter", "tcp"], ["--netflow", "2055"]]
)
def test_wrong_usage(vedette, model, store, options):
    vedette("watch", model, "--state", store.folder, *options, code=2)
    assert not store.folder.exists()
