import json
import random
import sqlite3
from contextlib import closing
from ipaddress import ip_address, ip_network

import pytest

from tests.sensor.lab import alert
from tests.traffic import START
from vedette import Detector
from vedette.alerts.formats import FORMATS
from vedette.errors import UsageError, VedetteError
from vedette.sensor.feedback import Rulebook
from vedette.store import database
from vedette.store.store import Day, Health, Store


def test_a_missing_state_reads_as_empty_until_someone_writes(store):
    assert (store.incidents(), store.count(), store.timeline(60), store.by_cluster()) == ([], 0, [], {})
    assert (store.health(), store.revision(), store.folder.exists()) == (None, 0, False)
    with Store(store.folder) as writer:
        writer.save([alert()])
        assert store.incidents()[0].incident == alert()
        assert all(path.stat().st_mode & 0o077 == 0 for path in [store.folder, *store.folder.iterdir()])


def test_filters_agree_with_plain_python(store):
    pick = random.Random(0).choice
    hosts = ["10.0.0.1", "10.0.1.200", "9.255.255.255", "2001:db8::1", "::a00:1"]
    incidents = [alert(n, severity=pick([1, 2, 3]), cluster=n % 3, sources=[pick(hosts)]) for n in range(600)]
    store.save(incidents)

    def inside(network):
        return lambda it: ip_address(it.sources[0]) in ip_network(network)

    for filters, test in [
        ({}, lambda it: True),
        *(({"host": network}, inside(network)) for network in ("10.0.0.1", "10.0.1.0/24", "2001:db8::/32", "::/96")),
        ({"severity": ["high", 3], "cluster": 0}, lambda it: it.severity != 2 and it.cluster == 0),
        ({"since": START + 603, "until": START + 1200}, lambda it: START + 600 <= it.start < START + 1200),
    ]:
        wanted = [it for it in reversed(incidents) if test(it)]
        assert [record.incident for record in store.each(**filters)] == wanted
        assert [record.incident for record in store.incidents(limit=4, offset=2, **filters)] == wanted[2:6]
        assert store.count(**filters) == sum(store.by_cluster(**filters).values()) == len(wanted) > 0
        for start, counts in store.timeline(3600, **filters):
            within = [it.severity for it in wanted if start <= it.start < start + 3600]
            assert counts == {level: within.count(level) for level in (1, 2, 3)}


@pytest.mark.parametrize("filters", [{"host": "10.0.0.300"}, {"severity": "grave"}, {"status": "old"}])
def test_a_wrong_filter_is_an_error(store, filters):
    with pytest.raises(UsageError):
        store.count(**filters)


def test_saving_again_updates_the_totals_and_keeps_the_status(store):
    assert store.save([alert(1), alert(2)], still_open=True) == [alert(1), alert(2)]
    before = store.revision()
    store.set_status("0001", "false")
    assert store.revision() > before
    assert store.save([alert(1, connections=99)]) == []
    assert store.get("0001") == (alert(1, connections=99), "false", False)
    with pytest.raises(VedetteError, match="more than one"):
        store.get("000")
    for unknown in ("%", "", "ffff"):
        with pytest.raises(VedetteError, match="detect --state"):
            store.get(unknown)


def test_retention_spares_open_and_judged_incidents_and_reuses_the_room(store):
    store.save([alert(0)], still_open=True)
    store.save([alert(1)])
    store.set_status("0001", "true")
    pages, sample = [], alert()
    for first in range(2, 2002, 200):
        store.save(type(sample)(**vars(sample) | {"id": f"{n:04x}"}) for n in range(first, first + 200))
        store.prune(100)
        pages.append(store.number("PRAGMA page_count"))
    assert store.count() == 100 and store.get("0000") and store.get("0001") and store.get(f"{2001:04x}")
    assert pages[-1] < 1.1 * pages[1]


def test_health_comes_with_the_days(store):
    store.report(Health(5.0, "interface eth0", packets=7))
    store.add_traffic([Day("2025-03-04", 10, 1), Day("2025-03-03", 1, 0), Day("2025-03-04", 5, 2)])
    assert store.health() == Health(
        5.0, "interface eth0", packets=7, days=[("2025-03-03", 1, 0), ("2025-03-04", 15, 3)]
    )


def test_a_locked_store_can_be_read_but_says_why_it_cannot_be_written(store, monkeypatch):
    monkeypatch.setattr(database, "TIMEOUT_SECONDS", 0.05)
    store.save([alert(1)])
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert store.count() == 1
        with pytest.raises(VedetteError, match="locked"):
            store.save([alert(2)])
    assert store.save([alert(1), alert(2)]) == [alert(2)]


def test_foreign_files_are_refused(store):
    store.save([alert()])
    store.query("PRAGMA user_version = 9")
    store.close()
    with pytest.raises(VedetteError, match="version 9"):
        store.count()
    store.close()
    store.path.write_text("not a database, but long enough to be looked at as one")
    with pytest.raises(VedetteError, match="not a Vedette store"):
        store.count()
    with pytest.raises(VedetteError, match="takes a folder"):
        Store(store.path).count()


def test_incidents_and_feedback_from_the_command_line(vedette, model, day_log, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert "detect --state" in vedette("feedback", model, "abc", "false", code=1).stderr
    vedette("detect", model, day_log, "--state", tmp_path / "vedette", "--fail-on-alert", code=3)
    vedette("detect", model, day_log, "--state", tmp_path / "vedette", "--fail-on-alert")
    events = [json.loads(line) for line in vedette("incidents", "--format", "eve").stdout.splitlines()]
    assert {event["alert"]["metadata"]["incident"][0] for event in events} == expected.keys()
    assert vedette("incidents", "--since", "24h").stdout == ""

    scan = max(Detector.load(model).detect(day_log), key=lambda incident: incident.port_count).id
    assert "tcp  REJ" in vedette("incidents", scan[:6]).stdout
    vedette("feedback", model, scan[:6], "false")
    (line,) = vedette("incidents", "--status", "false").stdout.splitlines()
    assert scan in line and line.endswith("[false]")
    assert {incident.id for incident in Detector.load(model).detect(day_log)} == expected.keys() - {scan}
    vedette("feedback", model, scan, "undo")
    assert not Detector.load(model).rules


def test_undo_does_not_call_an_allow_listed_incident_new(model, store, tmp_path):
    store.save([alert()])
    (allow := tmp_path / "allow.toml").write_text(f'[[allow]]\nsrc = "{alert().sources[0]}"')
    Rulebook(store, model, allow).decide([alert()], "new")
    assert store.get(alert().id).status == "allowed"


def test_the_export_keeps_up_with_growth_verdicts_and_pruning(store):
    store.save([alert(1), alert(2), alert(3)])
    store.save([grown := alert(2, connections=70)])
    store.set_status(grown.id, "true")
    store.prune(2)
    line = FORMATS["csv"].incident
    assert b"".join(store.export()).decode() == f"{line(alert(3))},new\n{line(grown)},true\n"
