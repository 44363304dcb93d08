"""What the store keeps beside the bodies gives the same answers as unpacking every body does."""

import random
import shutil
import threading
from dataclasses import replace

import pytest
from polars.testing import assert_frame_equal

from tests.detector.test_rules import DAY, calls, found
from tests.detector.test_traffic import HOST, scan, upload
from tests.golden.test_golden import MODEL, state_folder
from tests.traffic import REFUSED, connections, hosts
from vedette import Detector, VedetteError
from vedette.alerts.formats import FORMATS
from vedette.incidents.findings import of_incidents
from vedette.incidents.rule import Widening
from vedette.incidents.suppression import Rules
from vedette.sensor.feedback import Rulebook
from vedette.store import notes, samples, subjects
from vedette.store.store import Store
from vedette.traffic.nearest_cluster import nearest_clusters

OTHER = "10.0.1.77"
BLANKETS = [
    "", f'src = "{HOST}"', 'dst = "192.0.2.0/24"', 'device = "desk"', 'domain = "evil.example"', "ports = 443",
    'host = "10.0.9.0/24"', 'behaviour = "scan"', 'behaviour = "beacon"\nto = "::/0"',
]  # fmt: skip


@pytest.fixture(scope="module")
def incidents(detector):
    named = {"src_name": "desk", "dst_name": "a.b.evil.example", "dst_ip": "192.0.2.9"}
    traffic = [
        upload(), upload(DAY, src_bytes=10**11), upload(2 * DAY, src_ip=OTHER), upload(3 * DAY, **named), scan(300),
        scan(400, DAY, src_ip=OTHER), calls(), calls(src_ip=OTHER, **named),
        connections(range(200), src_ip=HOST, dst_ip=hosts(200, "10.0")[::-1], dst_port=445, **REFUSED),
    ]  # fmt: skip
    return [found(detector, rows)[0] for rows in traffic]


@pytest.fixture
def book(model, store, incidents, tmp_path):
    store.save(incidents)
    return Rulebook(store, model, tmp_path / "allow.toml")


def test_stored_findings_are_those_of_the_bodies(book, incidents):
    expected = of_incidents(incidents)
    (frame,) = samples.findings_of(book.store, book.store.numbers(), Rules().features)
    assert "upload_hour" in frame
    assert_frame_equal(frame, expected.select(frame.columns), check_row_order=False)


@pytest.mark.parametrize("seed", range(2))
def test_statuses_after_any_changes_are_what_the_rules_make_of_every_incident(book, incidents, seed, monkeypatch):
    monkeypatch.setattr("vedette.store.statuses._MAX_UNCHECKED", seed)
    draw, stored, seen = random.Random(seed), list(incidents), set()
    for step in range(30):
        match draw.randrange(4):
            case 0:
                stored.append(replace(draw.choice(incidents), id=f"{step:012x}"))
                book.store.save(stored[-1:])
            case 1:
                entry = draw.choice(BLANKETS)
                book.allow_path.write_text(entry and f"[[allow]]\n{entry}\n")
            case _:
                wider = Widening(*(draw.random() < 0.3 for _ in range(4)))
                book.decide([draw.choice(stored)], draw.choice(["true", "false", "allowed", "new"]), wider)
        book.refresh(force=True)
        expected = book.rules().outcomes(of_incidents(stored))
        statuses = {one.incident.id: one.status for one in book.store.incidents() if one.status != "new"}
        assert statuses == {name: outcome.status for name, outcome in expected.items()}, step
        for rule, count in book.matched().items():
            assert count == book.store.count(rule=rule) == sum(rule in one.rules for one in expected.values())
        seen |= {*statuses.values()}
    assert seen == {"true", "false", "allowed"}


@pytest.mark.parametrize("entry", BLANKETS[1:])
def test_an_allow_entry_reaches_every_incident_that_it_covers(book, incidents, entry):
    book.refresh()
    book.allow_path.write_text(f"[[allow]]\n{entry}\n")
    assert book.settle().keys() == book.rules().outcomes(of_incidents(incidents)).keys()


def test_a_verdict_reads_only_the_incidents_that_it_can_reach(book, incidents, monkeypatch):
    book.refresh()
    read, findings_of = [], samples.findings_of
    monkeypatch.setattr(samples, "findings_of", lambda *given: read.append(len(given[1])) or findings_of(*given))
    book.decide([incidents[5]], "false")
    assert read == [1]


def test_a_large_store_gets_its_cluster_numbers_in_a_thread(book, incidents, monkeypatch):
    monkeypatch.setattr("vedette.sensor.feedback._RENUMBERED_AT_ONCE", 1)
    book.store.save([replace(one, cluster=9999) for one in incidents])
    before = set(threading.enumerate())
    Rulebook(book.store, book.model_path, impatient=True).refresh()
    for thread in set(threading.enumerate()) - before:
        thread.join()
    stored = [book.store.get(one.id).incident for one in incidents]
    assert [one.cluster for one in stored] == nearest_clusters(Detector.load(book.model_path), incidents)
    lines = b"".join(book.store.export()).decode().splitlines()
    assert sorted(lines) == sorted(f"{FORMATS['csv'].incident(one)},new" for one in stored)


@pytest.mark.parametrize(
    ("filters", "places"),
    [
        ({"device": " Desk"}, [3, 7]),
        ({"device": ["desk", OTHER]}, [2, 3, 5, 7]),
        ({"destination": "evil.example."}, [3, 7]),
        ({"destination": "b.evil.example", "finding": "beacon"}, [7]),
        ({"destination": "vil.example"}, []),
        ({"destination": "192.0.2.200", "device": HOST}, [0, 1, 6]),
        ({"finding": ["scan", "sweep"]}, [4, 5, 8]),
    ],
)
def test_incidents_of_a_device_a_destination_or_a_behaviour(book, incidents, filters, places):
    assert {one.incident.id for one in book.store.incidents(**filters)} == {incidents[at].id for at in places}


def test_a_device_with_several_behaviours_or_a_true_verdict_is_most_at_risk(book, incidents):
    def ranked():
        return [risk.name for risk in subjects.most_at_risk(book.store, 0, [])]

    assert ranked()[0] == HOST and sorted(ranked()[1:]) == [OTHER, "desk"]
    book.decide([incidents[7]], "true")
    book.decide([incidents[2], incidents[5]], "false")
    assert ranked() == ["desk", HOST]


def test_a_store_of_version_1_answers_the_same_before_and_after_its_upgrade(tmp_path):
    def answers(store):
        book = Rulebook(store, tmp_path / "model")
        return book.matched(), subjects.waiting(store), store.count(finding="unusual"), b"".join(store.export())

    shutil.copyfile(MODEL, tmp_path / "model")
    with Store(state_folder("detect", tmp_path)) as reader, Store(reader.folder) as sensor:
        judged = reader.incidents(status="new")[0].incident
        Rulebook(reader, tmp_path / "model").decide([judged], "false")
        notes.set_note(reader, judged.id, "ours")
        before = answers(reader)
        assert all(before) and reader.number("PRAGMA user_version") == 1
        with sensor.claimed():
            assert sensor.number("SELECT count(*) FROM main.samples") == sensor.count()
        assert answers(reader) == answers(sensor) == before and notes.note(sensor, judged.id) == "ours"


def test_a_note_outlasts_the_growth_of_its_incident_and_keeps_it_from_being_dropped(book, incidents):
    store, noted = book.store, incidents[0]
    notes.set_note(store, noted.id, " the backup \r\nask Kim\n")
    store.save([replace(noted, connections=99)])
    with pytest.raises(VedetteError, match="1,000 characters"):
        notes.set_note(store, noted.id, "x" * 1001)
    assert store.prune(0) == len(incidents) - 1 and notes.note(store, noted.id) == "the backup\nask Kim"
    assert {store.number(f"SELECT count(DISTINCT n) FROM {table}") for table in ("samples", "names", "csv_rows")} == {1}
