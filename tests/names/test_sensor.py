"""Names and lookups on their way to detectors: in training, in `detect`, from cron and while following."""

import gzip
import threading
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.names.logs import RESOLVER, SERVER, as_tsv, conn, dns, event, flow, http, ssl
from tests.packets.craft import pcap, udp
from tests.packets.messages import answer, ask, query, reply, response
from tests.sensor.lab import append, following
from vedette import Detector, container, read
from vedette.connections import Traffic
from vedette.detectors import registry
from vedette.detectors.base import BaseDetector
from vedette.sensor import follow
from vedette.sensor.follow import Follower
from vedette.sensor.incremental import resumed
from vedette.sensor.loop import Sensor
from vedette.sensor.receivers import AlertFile
from vedette.store.store import Store

COMPARED = ["ts", "src_ip", "src_port", "dst_ip", "dst_name", "src_name", "http_method"]


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(follow, "NAME_DELAY_SECONDS", 0)


@pytest.fixture(scope="module")
def model(company):
    return Detector.train(read(company / "0"))


@pytest.fixture(scope="module")
def expected(company):
    return Traffic.concat(list(read(company / "1", company / "2").traffic()))


@pytest.fixture
def seen():
    """The batches that a detector, or its learner, is given."""
    batches = []

    class Spy(BaseDetector):
        name, Settings = "spy", dataclass(type("Settings", (), {}))

        @classmethod
        def learner(cls, *_):
            return object.__new__(cls)

        def add_lookups(self, lookups):
            batches.append(Traffic(pl.DataFrame(), lookups))

        def findings(self, rows):
            batches.append(Traffic(rows.select(name for name in COMPARED if name in rows)))
            return rows.clear()

        def baseline(self, home):
            return {}

        add = findings

    registry.DETECTORS.append(Spy)
    yield batches
    registry.DETECTORS.remove(Spy)


def assert_same(batches, expected):
    rows, lookups = Traffic.concat(batches)
    assert_frame_equal(rows.select(COMPARED), expected.connections.select(COMPARED), check_row_order=False)
    assert_frame_equal(lookups.drop("answers"), expected.lookups.drop("answers"), check_row_order=False)


def growing(company, folder, steps):
    """Write two days' logs as Zeek would, yielding at each of `steps` moments a day, and compress them at night."""
    folder.mkdir()
    for day in ("1", "2"):
        logs = {folder / log.name: log.read_bytes().splitlines(keepends=True) for log in (company / day).iterdir()}
        starts = [float(line.split(b"\t")[0]) for line in logs[folder / "conn.log"] if line[:1] != b"#"]
        for now in [*np.linspace(min(starts), max(starts), steps + 1)[1:-1], np.inf]:
            for path, lines in logs.items():
                due = (at for at, line in enumerate(lines) if line[:1] != b"#" and float(line.split(b"\t")[0]) > now)
                count = next(due, len(lines))
                append(path, b"".join(lines[:count]))
                del lines[:count]
            if now == np.inf and day == "1":
                for path in logs:
                    path.with_name(f"{path.stem}.2025-01-01.log.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
                    path.unlink()
            yield


def followed(follower):
    return [Traffic(batch.rows, batch.lookups) for batch in follower.read()]


def test_training_and_detection_give_detectors_names_and_lookups(company, expected, seen):
    model = Detector.train(read(company / "1", company / "2"))
    assert_same(seen, expected)
    for use in (model.detect, model.score):
        seen.clear()
        list(use(read(company / "1", company / "2")))
        assert_same(seen, expected)
    seen.clear()
    assert len(model.score(company / "1" / "conn.log")) and all(batch.lookups is None for batch in seen)


def test_cron_keeps_names_between_runs_and_counts_each_lookup_once(company, model, expected, seen, tmp_path):
    for _ in growing(company, tmp_path / "logs", 2):
        with resumed(tmp_path / "state", model, read(tmp_path / "logs")) as run:
            list(run.steps())
    assert_same(seen, expected)


def test_cron_takes_a_name_log_that_comes_before_its_connections(model, seen, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    full = {"orig_bytes": 1, "resp_bytes": 1, "orig_pkts": 1, "resp_pkts": 1}
    for name, rows in {
        "conn.1.log": [conn(0, "C0") | full],
        "ssl.2.log": [ssl(9, "C1", "a.example")],
        "conn.2.log": [conn(9, "C1") | full],
    }.items():
        (logs / name).write_text(as_tsv(rows))
        with resumed(tmp_path / "state", model, read(logs)) as run:
            list(run.steps())
    assert seen[-1].connections["dst_name"].to_list() == ["a.example"]


@pytest.mark.parametrize("target", ["", "conn.log"])
def test_following_across_rotation_and_restarts(company, expected, tmp_path, target):
    batches, position = [], None
    for _ in growing(company, tmp_path / "logs", 3):
        follower = following(tmp_path / "logs" / target, position=position)
        batches += followed(follower)
        position = follower.position()
        list(follower.finish())
    assert_same(batches, expected)


def test_a_sensor_that_catches_up_gives_its_detectors_the_same(company, model, expected, seen, tmp_path):
    class Once(Follower):
        def read(self):
            yield from super().read()
            stop.set()

    list(growing(company, tmp_path / "logs", 1))
    model.save(tmp_path / "model")
    with Store(tmp_path / "state") as store, store.claimed():
        Sensor(tmp_path / "model", [Once(tmp_path / "logs")], store, stop := threading.Event()).run(
            [AlertFile("text", tmp_path / "alerts")]
        )
    assert_same(seen, expected)


def test_a_connection_waits_for_a_name_that_is_flushed_after_it_and_no_url_is_stored(tmp_path, monkeypatch):
    (tmp_path / "http.log").write_text(as_tsv([http(0, "C0", "a.example", "/secret")]))
    (tmp_path / "conn.log").write_text(as_tsv([conn(1, "C1")]))
    monkeypatch.setattr(follow, "NAME_DELAY_SECONDS", 60)
    late = as_tsv([ssl(1, "C1", "late.example")])
    monkeypatch.setattr(follow.time, "sleep", lambda seconds: seconds and (tmp_path / "ssl.log").write_text(late))
    follower = following(tmp_path / "conn.log")
    assert Traffic.concat(followed(follower)).connections["dst_name"].to_list() == ["late.example"]
    _, _, parts = container.unpack("position", 2, follower.position(), "position")
    stored = repr([parts["sources.0"].tobytes(), *(frame.rows() for frame in parts.values() if hasattr(frame, "rows"))])
    assert "a.example" in stored and "secret" not in stored and b"secret".hex() not in stored


def test_following_eve_json_across_a_restart(tmp_path):
    question = {"id": 1, "rrname": "dns.example", "rrtype": "A"}
    result = {"type": "answer", "rcode": "NOERROR", "answers": [{"rdata": SERVER}]}
    lines = [
        flow(0, 9) * 3,
        event(0, "dns", 1, question | {"type": "query"}, dst=RESOLVER, dport=53),
        event(0, "dns", 1, question | result, dst=RESOLVER, dport=53),
        event(1, "tls", 2, {"sni": "tls.example"}),
        flow(1, 2) + flow(3, 3),
    ]
    batches, position = [], None
    for line in lines:
        append(tmp_path / "eve.json", line.encode())
        follower = following(tmp_path / "eve.json", position=position)
        batches += followed(follower)
        position = follower.position()
    rows, lookups = Traffic.concat(batches[1:])
    assert "dst_name" not in batches[0].connections and "uid" not in batches[0].connections
    assert rows["dst_name"].to_list() == ["tls.example", "dns.example"] and lookups["rcode"].to_list() == ["NOERROR"]


def test_following_skips_a_damaged_name_log_and_the_copies_from_before(tmp_path, caplog):
    (tmp_path / "dns.1.log").write_text(as_tsv([dns(0, "old.example", SERVER)]))
    (tmp_path / "ssl.log").write_bytes(b"\x1f\x8b" + b"damage" * 99)
    (tmp_path / "conn.log").write_text(as_tsv([conn(1)]))
    follower = following(tmp_path / "conn.log")
    rows, lookups = Traffic.concat(followed(follower))
    assert (len(rows), "ssl.log" in caplog.text) == (1, True)
    assert rows["dst_name"].to_list() == [None] and lookups.is_empty()


def test_a_captures_lookups_name_its_later_connections(tmp_path):
    packets = [(0, ask(query(b"a.example"))), (0.1, reply(response(b"a.example", answer(None, SERVER))))]
    (tmp_path / "a.pcap").write_bytes(pcap([*packets, (1, udp(dst=SERVER))]))
    rows, lookups = Traffic.concat(list(read(tmp_path / "a.pcap").traffic()))
    assert rows.filter(dst_port=9999)["dst_name"].to_list() == ["a.example"] and lookups["query"].to_list() == [
        "a.example"
    ]
