"""`--learn`, on simulated days."""

import shutil
import signal
from contextlib import suppress

import numpy as np
import polars as pl
import pytest

from tests.sensor.lab import until, watching
from tests.traffic import REFUSED, START, connections, merged
from vedette import Detector, read
from vedette.detectors.ageing import MAX_DAYS
from vedette.model.data import Learning
from vedette.reports.model_info import facts
from vedette.sensor import learning_job
from vedette.sensor.days import Days
from vedette.sensor.feedback import Rulebook
from vedette.sensor.incremental import resumed
from vedette.sensor.warm_up import ensure_model
from vedette.simulate.company.day import Company
from vedette.simulate.company.drift import daily_upload, drift, lasting_beacon
from vedette.simulate.zeek import write_zeek_folder, write_zeek_log
from vedette.store.store import Store
from vedette.training import following
from vedette.training.saving import previous_path

DAY, MIDNIGHT = 86400, START // 86400 * 86400
NEW, BEACON = "198.18.7.7", "198.19.9.9"


def days(first, last):
    """A desk that browses unevenly. From day 1 it also visits a new site, and another one runs a beacon."""
    parts = []
    for day in range(first, last):
        start = MIDNIGHT + day * DAY
        parts.append(connections(np.random.default_rng(day).uniform(0, DAY - 2, 150), start, dst_ip="198.18.0.1"))
        if day:
            parts.append(connections([30000, 41000], start, dst_ip=NEW))
            parts.append(connections(range(0, DAY, 300), start, src_ip="10.0.0.9", dst_ip=BEACON))
    return merged(*parts)


def logged(path, rows):
    rows.write_parquet(file := path.with_name(f"{rows['ts'][0]:%j}-{len(rows)}.parquet"))
    return read(file)


def run(path, state, rows):
    with resumed(state, Detector.load(path), logged(path, rows), learn=path) as running:
        return [incident for step in running.steps() for incident in step.closed]


def destinations(model):
    return set(model.baselines["behaviours"]["channels"]["destination"]), set(model.channels["dst_ip"])


@pytest.fixture(scope="module")
def trained():
    return Detector.train(days(0, 1))


@pytest.fixture
def path(trained, tmp_path):
    trained.save(tmp_path / "desk.vedette")
    return tmp_path / "desk.vedette"


def test_a_day_is_learned_after_three_more_without_its_incidents(path, store, trained):
    assert [each.verdict for each in run(path, store.folder, days(1, 5))] == ["beacon"]
    assert Detector.load(path).learning == Learning() and not previous_path(path).exists()
    run(path, store.folder, days(5, 6))
    model = Detector.load(path)
    assert destinations(model) == ({"198.18.0.1", NEW},) * 2
    assert facts(model)["Learning"] == store.health().learning == "1 day learned, up to 2027-01-16"
    assert destinations(Detector.load(previous_path(path))) == destinations(trained)
    count = len(trained.clusters.prototypes)
    assert 0 < abs(model.clusters.prototypes[:count] - trained.clusters.prototypes).max() < 0.2


def test_beacons_too_slow_to_be_reported_yet_are_not_learned(path, store):
    slow = [
        connections(range(DAY + 99, 6 * DAY, hours * 3600), MIDNIGHT, src_ip="10.0.0.7", dst_ip=f"198.19.{hours}.1")
        for hours in (6, 12, 23)
    ]
    run(path, store.folder, merged(days(1, 6), *slow))
    assert destinations(Detector.load(path)) == ({"198.18.0.1", NEW},) * 2


def test_one_incident_does_not_keep_a_known_channel_from_being_renewed(path, store):
    scan = connections([9] * 200, MIDNIGHT + DAY, dst_ip="198.18.0.1", dst_port=range(2000, 2200), **REFUSED)
    assert "scan" in [each.verdict for each in run(path, store.folder, merged(scan, days(1, 9)))]
    channels = Detector.load(path).baselines["behaviours"]["channels"].filter(destination="198.18.0.1")
    assert channels["port"].to_list() == [443] and channels["days_left"].item() == MAX_DAYS


def test_the_lookups_of_many_days_in_one_run_wait_as_long_as_their_connections(path, store, tmp_path):
    company = Company(12, seed=100, rate=0.05)
    records = [company.day(day, attacks={"beacon": lasting_beacon()} if day == 2 else {}) for day in range(3)]
    write_zeek_folder(pl.concat(day.records for day in records), tmp_path / "logs")
    with resumed(store.folder, Detector.load(path), read(tmp_path / "logs"), learn=path) as running:
        list(running.steps())
    first, _, _ = learning_job.unpack_day(min(store.folder.glob("learning/*")).read_bytes(), "the first day")
    asked = first.counts.filter("is_lookup")
    assert abs(asked["connections"].sum() - len(records[0].lookups())) < 0.05 * len(records[0].lookups())
    assert records[2].attacks[0].domains.isdisjoint(asked["destination"])


def test_an_incident_that_is_marked_false_while_it_waits_is_learned(path, store):
    (beacon,) = run(path, store.folder, days(1, 5))
    with Detector.editing(path) as model:
        model.feedback(beacon, False)
    Rulebook(store, path).refresh(force=True)
    run(path, store.folder, days(5, 6))
    model = Detector.load(path)
    assert BEACON in destinations(model)[0] and list(model.rules) == [beacon.id]


def test_a_beacon_that_was_called_harmless_is_learned_by_an_update(path):
    model = Detector.load(path)
    model.feedback(*model.detect(days(1, 5)), False)
    assert BEACON in destinations(Detector.train(days(1, 5), update=model))[0]


def test_a_run_that_is_killed_learns_no_day_twice_and_loses_none(path, store):
    with (
        suppress(KeyboardInterrupt),
        resumed(store.folder, Detector.load(path), logged(path, days(1, 6)), learn=path) as cut,
    ):
        list(cut.steps())
        raise KeyboardInterrupt
    assert Detector.load(path).learning.days == 1
    run(path, store.folder, days(1, 7))
    assert Detector.load(path).learning.latest == ["2027-01-16", "2027-01-17"]
    assert len(list(store.folder.glob("learning/*"))) <= learning_job.WAIT_DAYS + 1


def test_a_label_given_while_it_learns_is_kept(path, store, monkeypatch):
    def interrupted(*arguments):
        monkeypatch.undo()
        with Detector.editing(path) as model:
            model.label({1: "normal"})
        return following.learn_days(*arguments)

    monkeypatch.setattr(following, "learn_days", interrupted)
    run(path, store.folder, days(1, 6))
    model = Detector.load(path)
    assert model.clusters.given == {1: "normal"} and model.learning.days == 1


def test_a_damaged_day_is_said_and_costs_only_that_day(path, store, caplog):
    caplog.set_level("INFO")
    run(path, store.folder, days(1, 4))
    min(store.folder.glob("learning/*")).write_bytes(b"no summary")
    run(path, store.folder, days(4, 7))
    assert "damaged" in caplog.text and NEW in destinations(Detector.load(path))[0]


def test_watch_starts_with_no_model_and_has_one_after_a_week(tmp_path, store):
    path, log = tmp_path / "new.vedette", tmp_path / "conn.log"
    write_zeek_log(days(0, 3), log)
    with watching(path, "--follow", log, "--state", store.folder, "--learn") as sensor:
        until(lambda: store.count() and "4" in (store.health().learning or ""))
        sensor.end(-9, signal.SIGKILL)
    assert "baseline is" in facts(Detector.load(path))["Learning"]
    write_zeek_log(days(3, 8), later := tmp_path / "later.log")
    with log.open("ab") as stream, later.open("rb") as rest:
        shutil.copyfileobj(rest, stream)
    with watching(path, "--follow", log, "--state", store.folder, "--learn") as sensor:
        until(lambda: "4 days learned" in (store.health().learning or ""))
        sensor.end()
    assert [each.incident.verdict for each in store.incidents()] == ["beacon"]
    assert destinations(Detector.load(path)) == ({"198.18.0.1", NEW},) * 2


def test_a_model_of_format_1_keeps_its_clusters_and_gains_a_baseline(tmp_path, request):
    path = shutil.copy(request.config.rootpath / "tests/golden/traffic.vedette", tmp_path / "old.vedette")
    old = Detector.load(path)
    ensure_model(path, "frame")
    assert "beacon" in [each.verdict for each in run(path, tmp_path / "state", days(0, 8))]
    model = Detector.load(path)
    assert model.learning.progress is None and NEW in destinations(model)[0] and BEACON not in destinations(model)[0]
    assert model.clusters.given == old.clusters.given and model.rules == old.rules


def test_a_drifting_office_is_followed_and_its_lasting_attacks_are_not(tmp_path):
    """The short form of benchmarks/bench_upkeep.py. The upload's destination is learned before it is large."""
    company, path, state = Company(20, seed=100, rate=0.2), tmp_path / "office.vedette", tmp_path / "state"
    Detector.train(pl.concat(company.day(day, changes=drift(day)).connections() for day in (0, 1)).drop("label")).save(
        path
    )
    later = [
        company.day(
            day,
            attacks={"beacon": lasting_beacon(), "upload": daily_upload(5e5 * 1.7 ** (day - 2))},
            changes=drift(day),
        )
        for day in range(2, 13)
    ]
    (beacon, upload), rows = later[-1].attacks, [day.connections().drop("label") for day in later]
    first = Detector.load(path)
    run(path, state, pl.concat(rows[:5]))
    assert upload.domains <= destinations(Detector.load(path))[0]
    run(path, state, pl.concat(rows[5:]))
    model = Detector.load(path)
    assert model.learning.days == 7 and destinations(model)[0].isdisjoint(beacon.domains | upload.domains)
    with Store(state) as store:
        incidents = [each.incident for each in store.incidents()]
    for case in (beacon, upload):
        (own,) = [each for each in incidents if case.is_named_by(each.sources, each.targets, each.domains)]
        assert own.verdict == case.behaviour and own.end > case.start
    assert len(incidents) <= len(list(first.detect(pl.concat(rows))))  # learning adds no false incident


@pytest.mark.parametrize("size", [1, 7, 5000])
def test_days_end_at_the_same_rows_in_any_batches_and_not_at_wild_times(size):
    seconds = [*range(0, DAY, 1000), *[400 * DAY] * 3, *range(DAY, 3 * DAY, 1000), *[-9 * DAY] * 3, 3 * DAY]
    clock, ends, count = Days(), {}, 0
    for batch in connections(seconds, MIDNIGHT).iter_slices(size):
        for part, ended in clock.cut(batch, None):
            count += len(part.connections)
            ends |= {ended - MIDNIGHT // DAY: count} if ended else {}
    assert (ends, count) == ({0: 87 + 7, 1: 87 + 3 + 87 + 7}, len(seconds))


def test_detect_needs_a_state_to_learn(path, day_log, vedette):
    assert "--learn goes with --state" in vedette("detect", path, day_log, "--learn", code=2).stderr


def test_the_first_baseline_does_without_columns_that_only_some_days_had(tmp_path):
    ensure_model(path := tmp_path / "model", "logs")
    run(path, tmp_path / "state", days(0, 2))
    for first, last in ((2, 9), (9, 10)):
        run(path, tmp_path / "state", days(first, last).drop("src_bytes", "dst_bytes"))
    model = Detector.load(path)
    assert not model.untrained and "src_bytes" not in model.sample


def test_with_nothing_new_only_a_day_that_is_due_starts_the_detectors(path, store, monkeypatch):
    def again():
        with resumed(store.folder, Detector.load(path), read(path.with_name("all.parquet")), learn=path) as running:
            assert not any(step.closed for step in running.steps())
            said = [note for note in running.source.account.notes if note.startswith("Learning")]
        assert said == [f"Learning: {store.health().learning}."]
        return bool(running.pipeline), store.health().learning

    def fail(*_):
        raise OSError("the disk is full")

    days(1, 6).write_parquet(path.with_name("all.parquet"))
    with monkeypatch.context() as patch:
        patch.setattr(learning_job, "learn", fail)
        with resumed(store.folder, Detector.load(path), read(path.with_name("all.parquet")), learn=path) as running:
            list(running.steps())
        assert again() == (True, "failed: the disk is full")
    assert again() == (True, "1 day learned, up to 2027-01-16")
    assert again() == (False, "1 day learned, up to 2027-01-16")
