"""Models and state folders of format 1 open whole.

Later versions may add incidents, fields and columns, reword reasons, and name what was only "unusual". So each test
asks for what was there, and not for the absence of more.
"""

import csv
import io

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.golden.files import EXPECTED, FOLDER, FOLLOWED, MODEL, state_folder, unzipped
from tests.sensor.lab import until, watching
from tests.sensor.mocks import web_server
from vedette import Detector
from vedette.store.store import Store

MEASURED = (
    "id", "connections", "cluster", "start", "end", "sources", "source_count", "targets", "target_count", "ports",
    "port_count", "protos",
)  # fmt: skip


@pytest.fixture
def log(tmp_path):
    (tmp_path / "conn.log").write_bytes(unzipped("conn.log"))
    return tmp_path / "conn.log"


def assert_among(expected, found):
    found = {incident["id"]: incident for incident in found}
    for old in expected:
        new = found[old["id"]]
        exact = [name for name in (*MEASURED, "status", "open") if name in old]
        assert {name: new[name] for name in exact} == {name: old[name] for name in exact}
        assert new["score"] == pytest.approx(old["score"], abs=2e-3)
        assert new["verdict"] == old["verdict"] or old["verdict"] == "unusual"
        assert {name: new["ranges"][name] for name in old["ranges"]} == old["ranges"]
        assert all(before.items() <= now.items() for before, now in zip(old["examples"], new["examples"], strict=True))


def stored(store):
    return [one.incident.to_dict() | {"status": one.status, "open": one.open} for one in store.incidents()]


def settled(incidents):
    """Version 1 left as new an incident that the model's true verdict had confirmed."""
    return [one | {"status": "true"} if one["verdict"] == "confirmed" else one for one in incidents]


def days(store):
    return [list(day) for day in store.health().days]


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", ["traffic", "table-icln", "table-mlp"])
def test_a_model_gives_the_same_scores_and_labels(name, saved_again, log, tmp_path):
    model = Detector.load(FOLDER / f"{name}.vedette")
    if saved_again:
        model.save(tmp_path / "again.vedette")
        model = Detector.load(tmp_path / "again.vedette")
    expected = pl.read_parquet(FOLDER / f"{name}-scores.parquet")
    found = model.score(log if name == "traffic" else FOLDER / "table.csv")
    assert_frame_equal(found["cluster", "score"], expected["cluster", "score"], check_dtypes=False, rel_tol=1e-4)
    flagged, named = expected["flagged"], ~expected["verdict"].is_in(["normal", "unusual"])
    assert found["incident"].filter(flagged).equals(expected["incident"].filter(flagged))
    assert found["verdict"].filter(named).equals(expected["verdict"].filter(named)) and named.any()
    clusters = {cluster["id"]: cluster for cluster in model.describe()}
    assert len(clusters) == len(EXPECTED[name]["clusters"])
    assert all(old.items() <= clusters[old["id"]].items() for old in EXPECTED[name]["clusters"])


def test_verdicts_still_confirm_a_beacon_and_silence_an_upload(log):
    model = Detector.load(MODEL)
    found = list(model.detect(log))
    assert_among(EXPECTED["traffic"]["incidents"], [incident.to_dict() for incident in found])
    assert [incident.ports for incident in found if incident.verdict == "confirmed"] == [[8443]]
    assert sorted(rule.true for rule in model.rules.values()) == [False, True]
    (silenced,) = (name for name, rule in model.rules.items() if not rule.true)
    assert silenced not in {incident.id for incident in found}
    del model.rules[silenced]
    assert silenced in {incident.id for incident in model.detect(log)}


@pytest.mark.parametrize("name", ["watch", "detect"])
def test_a_store_lists_and_exports_what_it_held(name, tmp_path):
    with Store(state_folder(name, tmp_path)) as store:
        assert_among(EXPECTED[name]["before"], stored(store))
        assert [one["reasons"] for one in stored(store)] == [one["reasons"] for one in EXPECTED[name]["before"]]
        assert days(store) == EXPECTED[name]["days before"]
        exported = csv.reader(io.StringIO(b"".join(store.export()).decode()))
        for (*old, status), new in zip(csv.reader(io.StringIO(EXPECTED[name]["csv before"])), exported, strict=True):
            assert new[: len(old)] == old and status in new[len(old) :]


def test_watch_resumes_at_its_position_continues_its_incidents_and_delivers(log, tmp_path):
    expected, state = EXPECTED["watch"], state_folder("watch", tmp_path)
    lines = log.read_bytes().splitlines()
    with web_server() as (address, taken), Store(state) as store:
        with watching(
            MODEL, "--follow", FOLLOWED, "--state", state, "--webhook", f"http://{address}", cwd=tmp_path
        ) as sensor:
            until(lambda: store.health().running and store.health().connections >= len(lines) - EXPECTED["cut"])
            until(lambda: len(taken) >= len(expected["before"]))
            sensor.end()
        assert store.health().connections == len(lines) - EXPECTED["cut"]
        assert [day[:2] for day in days(store)] == [day[:2] for day in expected["days after"]]
        assert_among(settled(expected["after"]), stored(store))
    for incident in expected["before"]:
        assert sum(incident["id"] in request.json["text"] for request in taken) == 1
        assert not any(incident["id"] in line for line in sensor.out)


def test_detect_skips_what_it_judged_and_continues_its_incidents(log, tmp_path, vedette):
    expected, state = EXPECTED["detect"], state_folder("detect", tmp_path)
    done = vedette("detect", MODEL, log, "--state", state)
    assert f"{expected['days before'][0][1]:,} rows" in done.stderr
    assert not any(incident["id"] in done.stdout for incident in expected["before"])
    with Store(state) as store:
        assert [day[:2] for day in days(store)] == [day[:2] for day in expected["days after"]]
        assert_among(settled(expected["after"]), stored(store))
