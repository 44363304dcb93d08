"""Odd but legal uses of the detector. Each test is named after what once went wrong."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from tests.detector.test_tables import blobs
from tests.detector.test_traffic import run, scan, upload
from tests.traffic import START, connections, merged
from vedette import Detector, VedetteError, read
from vedette.detector import pipeline
from vedette.errors import UsageError
from vedette.features.traffic import FEATURES
from vedette.incidents.grouping import Grouper
from vedette.reports.model_info import expected_false_alarms


def test_a_small_narrow_table_never_had_an_unusual_row():
    model = Detector.train(blobs(0, 60, ["normal"]))
    figures = model.evaluate(blobs(1, labels=("normal", "new")))
    assert not model.thresholds.calibrated
    assert figures["recall"] > 0.8
    assert figures["false_alarm_rate"] < 0.02


@pytest.mark.parametrize("name", ["new_port", "new_peer", "record_a"])
def test_a_column_named_like_a_reason_of_traffic_broke_reasons(name):
    model = Detector.train(blobs(0).rename({"weight": name}))
    stream = pipeline.Pipeline(model)
    rows = stream.each(stream.feed(blobs(1, 50, ["new"]).rename({"weight": name})).flagged)
    assert rows["reason"].str.starts_with(f"{name} is ").all()


def test_updates_piled_up_held_out_rows_and_diluted_the_classifiers_threshold():
    first = model = Detector.train(blobs(0), false_alarms=0.05)
    for seed in (1, 2):
        model = Detector.train(blobs(seed).drop("label"), update=model)
    assert len(model.holdout) == len(first.holdout)
    assert model.thresholds == first.thresholds


def test_an_update_with_few_normal_rows_never_taught_the_classifier_its_attack():
    model = Detector.train(blobs(1, 200, ["new"] * 30 + ["normal"]), update=Detector.train(blobs(0)))
    assert {"new", "dos"} <= {incident.verdict for incident in model.detect(blobs(2, 300, ["new", "dos", "normal"]))}


def test_an_update_mixed_traffic_and_tables(baseline):
    table = Detector.train(pl.DataFrame({"src_bytes": [3, 9, 4], "duration": [1.5, 2.5, 0.5]}))
    with pytest.raises(VedetteError, match="holds connections, which this model cannot learn"):
        Detector.train(connections(range(30)), update=table)
    with pytest.raises(VedetteError, match="holds a feature table, which this model cannot learn"):
        Detector.train(blobs(0, 50), update=baseline)


def test_feedback_from_traffic_spoiled_a_model_of_a_table(baseline):
    with pytest.raises(VedetteError, match="model of traffic"):
        Detector.train(blobs(0, 50)).feedback(next(baseline.detect(upload())), False)


def test_options_in_natural_python_forms_failed(tmp_path):
    Detector.train(connections(range(30)), home="10.0.0.0/24", seed=np.int64(3)).save(tmp_path / "model")
    model = Detector.train(connections(range(30)), update=tmp_path / "model")
    assert (model.home.networks, model.provenance.recipe.seed) == (["10.0.0.0/24"], 3)


def test_too_many_neurons_were_blamed_on_a_setting_that_nobody_gave():
    with pytest.raises(UsageError, match="--neurons must be at most 1,024"):
        Detector.train(blobs(0, 50), neurons=2000)


def test_novelty_no_meant_yes():
    with pytest.raises(UsageError, match="true or false"):
        Detector.train(blobs(0, 50), settings={"novelty": "no"})


@pytest.mark.filterwarnings("error")
def test_a_constant_table_drew_a_warning_from_scipy():
    rows = pl.DataFrame({"a": [1.0] * 30, "b": [2.0] * 30, "label": ["normal"] * 25 + ["dos"] * 5})
    assert len(Detector.train(rows).describe()) == 2


def test_a_failed_split_left_earlier_verdicts_half_applied():
    model = Detector.train(pl.DataFrame({"a": [1.0] * 9 + [50.0] * 9}))
    with pytest.raises(VedetteError, match="cannot be split"):
        model.label({1: "scan", 2: "split"})
    assert not model.holds_labels


@pytest.mark.parametrize("answer", ["y", "No", "ok"])
def test_a_plain_answer_became_an_attacks_name(baseline, answer):
    with pytest.raises(VedetteError, match="cannot be a label"):
        baseline.label({1: answer})


def test_expected_false_alarms_ignored_attack_clusters(baseline):
    assert "on top of" not in expected_false_alarms(baseline)
    baseline.label({1: "scan"})
    assert "on top of" in expected_false_alarms(baseline)


@pytest.mark.parametrize("year", [1971, 2200])
def test_a_wild_time_stretched_the_period_and_hid_false_incidents(baseline, year):
    wild = connections([0], datetime(year, 1, 1, tzinfo=UTC).timestamp())
    rows = pl.concat([wild, scan(200), connections([43_200])]).with_columns(label=pl.lit("normal"))
    assert Detector.train(rows).provenance.period == pytest.approx([START, START + 43_200], abs=0.01, rel=0)
    figures = baseline.evaluate(rows)
    assert figures["false_incidents_per_day"] == pytest.approx(2 * figures["false_incidents"])
    assert figures["false_incidents"]


def test_the_stronger_of_two_attacks_hid_the_other(baseline):
    rows = merged(scan(500), upload(1800))
    scanned, sent = incidents = list(baseline.detect(rows))
    assert "500 closed TCP ports" in scanned.reason
    assert "2.0 GB" in sent.reason
    stream = pipeline.Pipeline(baseline)
    assert run(stream, rows, 700) + stream.flush().closed == incidents


def test_shed_incidents_went_uncounted_outside_the_detect_command(baseline, monkeypatch):
    monkeypatch.setattr(pipeline, "Grouper", lambda account: Grouper(account, capacity=4))
    rows = merged(*(upload(at, src_ip=f"10.0.1.{10 + at}", dst_ip=f"192.0.2.{at + 1}") for at in range(8)))
    for use in (baseline.score, baseline.detect):
        list(use(source := read(rows)))
        assert "closed early" in "".join(source.account.lines())


def test_one_of_a_thing_was_plural():
    assert FEATURES["burst"].say(1, "port 22") == "1 connection to port 22 in 5 seconds"
    assert FEATURES["ports_hour"].say(2, "") == "2 ports of one host in an hour"
