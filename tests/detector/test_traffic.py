"""The default detector on simulated traffic, whose planted attacks are known."""

import logging
from copy import copy

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.traffic import REFUSED, connections, hosts, merged
from vedette import Detector, VedetteError
from vedette.detector.pipeline import Pipeline
from vedette.incidents.allow import AllowList
from vedette.simulate.company.day import Company
from vedette.simulate.office import office_day

ATTACKS = ("scan", "sweep", "flood", "beacon", "exfiltration", "brute-force")
HOST = "10.0.1.10"


@pytest.fixture(scope="module")
def attacked():
    return office_day(1, attacks=ATTACKS)


def scan(ports=10_000, at=0, **columns):
    return connections(
        at + np.arange(ports) / 200, **{"src_ip": HOST, "dst_port": range(1, ports + 1)} | REFUSED | columns
    )


def upload(at=0, **columns):
    usual = {"src_ip": HOST, "dst_ip": "192.0.2.200", "src_bytes": 2 * 10**9, "src_packets": 10**6, "duration": 50.0}
    return connections([at], **usual | columns)


def test_a_baseline_finds_each_attack_as_one_incident(baseline, attacked):
    scored = baseline.score(attacked)
    figures = baseline.evaluate(attacked)
    assert figures["recall"] > 0.99
    assert figures["false_alarm_rate"] < 0.001
    assert figures["false_incidents"] <= 1
    incidents = (
        scored.filter(pl.col("label") != "normal").group_by("label").agg(pl.col("incident").drop_nulls().n_unique())
    )
    assert dict(incidents.iter_rows()) == dict.fromkeys(ATTACKS, 1)
    assert scored["flagged"].sum() == sum(incident.connections for incident in baseline.detect(attacked))


def test_fifty_labels_name_the_attacks_and_spare_benign_inbound_traffic(attacked):
    model = Detector.train(office_day(0, attacks=ATTACKS), label_budget=50)
    figures = model.evaluate(attacked)
    assert model.provenance.labelled_rows <= 50
    assert model.sample["label"].count() <= 50
    assert figures["recall"] > 0.99
    assert figures["false_alarm_rate"] < 0.001
    assert {"scan", "flood"} <= {incident.verdict for incident in model.detect(attacked)}


def test_labels_outside_the_budget_are_never_seen():
    rows = office_day(0, attacks=["scan", "beacon"], workstations=3)
    model = Detector.train(rows, label_budget=10)
    asked = model.sample.drop_nulls("label")
    assert len(asked) == 10
    lies = pl.when(pl.col("ts").is_in(asked["ts"].implode())).then("label").otherwise(pl.lit("lie"))
    assert Detector.train(rows.with_columns(label=lies), label_budget=10).clusters.trained == model.clusters.trained


def test_a_wide_scan_is_explained_in_real_units(baseline):
    (incident,) = baseline.detect(scan())
    assert (incident.sources, incident.port_count, incident.severity) == ([HOST], 10_000, 1)
    assert (incident.verdict, incident.reason) == ("scan", "Port scan: 10,000 closed TCP ports of 10.0.0.3 in 50 s")


def test_a_flood_from_many_sources_is_one_incident(baseline):
    flood = connections(np.arange(10_000) / 500, src_ip=hosts(10_000), dst_ip="10.0.0.80", **REFUSED | {"state": "S0"})
    (incident,) = baseline.detect(flood)
    assert incident.targets == ["10.0.0.80"]
    assert incident.source_count > 9_900


def test_password_guessing_on_a_familiar_login_service_is_an_incident():
    usual = connections(np.arange(300) * 290 + np.random.default_rng(0).uniform(0, 280, 300), dst_port=22)
    guesses = connections(np.cumsum(np.random.default_rng(1).exponential(1.5, 200)), dst_port=22)
    (incident,) = Detector.train(usual).detect(guesses)
    assert "200 connections to one host on port 22 in an hour; baseline" in incident.reason


def run(pipeline, rows, batch):
    steps = [pipeline.feed(part) for part in rows.iter_slices(batch)]
    return [incident for step in steps for incident in step.closed]


def test_batch_size_and_restarts_change_nothing(baseline, attacked):
    expected, first, second = list(baseline.detect(attacked)), Pipeline(baseline), Pipeline(baseline)
    middle = int(np.median(np.flatnonzero(attacked["label"] == "flood")))
    incidents = run(first, attacked[:middle], 997)
    assert second.restore(first.checkpoint({"at": middle}), "state") == {"at": middle}
    assert incidents + run(second, attacked[middle:], 3001) + second.flush().closed == expected


def test_each_row_gets_its_behaviour_and_its_own_reason(baseline):
    pipeline = Pipeline(baseline)
    rows = pipeline.each(pipeline.feed(merged(scan(300), upload(5))).flagged)
    reasons = dict(rows.group_by("verdict").agg(pl.last("reason")).iter_rows())
    assert reasons["scan"].startswith("Port scan: 300 ports of one host in a minute; baseline: at most")
    assert reasons["exfiltration"].startswith("Exfiltration: ")
    assert "2.0 GB" in reasons["exfiltration"]


def test_a_false_verdict_hides_such_traffic_and_no_more(baseline):
    (incident,) = baseline.detect(upload())
    baseline.feedback(incident, False)
    assert not list(baseline.detect(upload(86400, src_bytes=3 * 10**9)))
    for other in (scan(), upload(dst_ip="192.0.2.201"), upload(src_ip="10.0.1.11"), upload(src_bytes=10**11)):
        assert len(list(baseline.detect(other))) == 1
    baseline.feedback(incident, None)
    assert list(baseline.detect(upload())) == [incident]


def test_a_true_verdict_flags_the_first_call_of_a_beacon(baseline):
    beacon = connections(np.arange(120) * 60, src_ip=HOST, dst_ip="192.0.2.200")
    assert not list(baseline.detect(beacon[:1]))
    baseline.feedback(next(baseline.detect(beacon)), True)
    assert [incident.verdict for incident in baseline.detect(beacon[:1])] == ["beacon"]


def test_the_allow_list_holds_even_against_a_true_verdict(baseline, tmp_path):
    baseline.feedback(next(baseline.detect(scan(500))), True)
    (tmp_path / "allow.toml").write_text(f'[[allow]]\nsrc = "{HOST}"\n')
    assert not list(baseline.detect(scan(500), allow=AllowList.load(tmp_path / "allow.toml")))


@pytest.fixture(scope="module")
def infected():
    return office_day(0, attacks=["scan"], workstations=4)


def labelled(infected):
    """A model trained with labels hidden, on which a person has then labelled the scan's clusters."""
    model = Detector.train(infected, label_budget=0)
    shares = model.score(infected).group_by("cluster").agg(share=(pl.col("label") == "scan").mean())
    scans = shares.filter(pl.col("share") > 0.5)["cluster"].to_list()
    assert model.describe()[0]["id"] in scans
    model.label(dict.fromkeys(scans, " Port Scan"))
    return model


def test_labelling_a_poisoned_baseline_brings_its_attack_out(infected):
    model = labelled(infected)
    assert model.evaluate(infected)["recall"] > 0.98
    assert "port scan" in [incident.verdict for incident in model.detect(infected)]
    model.label(dict.fromkeys(model.clusters.given, "undo"))
    assert model.evaluate(infected)["recall"] == 0


def test_an_update_learns_new_traffic_and_keeps_ids_and_labels(infected):
    old = labelled(infected)
    later = office_day(1, attacks=["scan"], workstations=4)
    start = later["ts"].min().timestamp()
    habit = connections(np.arange(1400) * 60, start, src_ip=HOST, dst_ip="192.0.2.200", dst_port=1883, label="normal")
    later = pl.concat([later, habit], how="diagonal").sort(pl.col("ts") + pl.duration(seconds="duration"))
    assert list(Detector.train(later.drop("label"), update=old).detect(habit))  # reported, so not learned
    new = Detector.train(later.with_columns(label=pl.when(pl.col("dst_port") == 1883).then("label")), update=old)
    assert new.clusters.given == old.clusters.given
    assert new.clusters.owners[: len(old.clusters.owners)].tolist() == old.clusters.owners.tolist()
    assert len(habit) < new.provenance.rows - len(infected) <= (later["label"] == "normal").sum()
    assert list(old.detect(habit))
    assert not list(new.detect(habit))
    assert new.evaluate(later)["recall"] > 0.98
    assert len(new.describe()) == len(new.clusters.trained)


@pytest.mark.parametrize("network", ["auto", "icln"])
def test_splitting_a_cluster_shares_out_its_rows(infected, network):
    model = Detector.train(infected, label_budget=0, network=network)
    largest = max(model.describe(), key=lambda summary: summary["size"])
    model.label({largest["id"]: "split"})
    sizes = {summary["id"]: summary["size"] for summary in model.describe()}
    assert 0 < sizes[largest["id"]] < largest["size"]
    assert sizes[largest["id"]] + sizes[max(sizes)] == pytest.approx(largest["size"], abs=1)


def test_after_a_split_clusters_are_as_large_as_scoring_finds_them():
    """A SOM's halves take rows from their neighbours."""
    rows = Company(20, seed=100, rate=0.5).day(0).connections().drop("label").head(3000)
    trained, grown = Detector.train(rows, network="som"), 0
    for whole in sorted(trained.describe(), key=lambda summary: -summary["size"])[:8]:
        model = copy(trained)
        model.label({whole["id"]: "split"})
        shown = {
            summary["id"]: summary["size"] for summary in model.describe() if summary["id"] in model.clusters.trained
        }
        assert shown == dict(model.score(rows)["cluster"].value_counts().rows())
        grown += shown[whole["id"]] + shown[max(shown)] > whole["size"]
    assert grown


def test_a_wrong_label_changes_nothing(baseline):
    for verdicts in ({1: "scan", 9999: "scan"}, {1: "scan", 2: "a\x1b[2J"}, {1: " "}):
        with pytest.raises(VedetteError):
            baseline.label(verdicts)
    assert not baseline.holds_labels


def test_a_model_with_no_normal_cluster_left_flags_everything(baseline):
    baseline.label(dict.fromkeys(baseline.clusters.trained, "bad"))
    assert [incident.connections for incident in baseline.detect(connections(range(5)))] == [5]


@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_a_false_alarm_budget_holds_on_the_next_day(rate):
    model = Detector.train(office_day(0), false_alarms=rate)
    assert rate / 10 < model.evaluate(office_day(1))["false_alarm_rate"] < rate * 1.2


def test_too_little_traffic_is_said_once_and_hides_nothing(caplog):
    with caplog.at_level(logging.WARNING, "vedette"):
        incidents = list(Detector.train(connections(range(30))).detect(scan(500)))
    assert len(incidents) == 1
    assert ["Too little" in message for message in caplog.messages] == [True, False]
    assert "unlike the normal traffic" in caplog.messages[1]


@pytest.mark.parametrize("network", ["auto", "icln", "scln", "som"])
@pytest.mark.parametrize("count", [1, 3])
def test_fewer_rows_than_neurons_still_give_a_model(network, count):
    model = Detector.train(connections(range(count)), network=network)
    assert sum(summary["size"] for summary in model.describe()) == count
    assert len(list(model.detect(scan(500)))) == 1


def test_a_missing_column_is_refused_by_name(baseline):
    with pytest.raises(VedetteError, match="cannot supply dst_bytes"):
        baseline.score(scan(10).drop("dst_bytes"))
    model = Detector.train(connections(range(30)).drop("dst_bytes", "src_bytes"))
    assert len(list(model.detect(scan(500)))) == 1


def test_addresses_times_and_source_ports_are_no_features(baseline, attacked):
    moved = attacked.with_columns(
        pl.col("ts") + pl.duration(days=400, seconds=1234), src_port=pl.when(proto="icmp").then("src_port").otherwise(7)
    )
    assert_frame_equal(baseline.score(moved)["score", "flagged"], baseline.score(attacked)["score", "flagged"])


def test_one_flood_does_not_fill_the_top_of_the_cluster_list():
    model = Detector.train(office_day(0, attacks=["flood", "scan", "beacon"], workstations=3), label_budget=0)
    assert len({(one["top_targets"][0][0], one["top_ports"][0][0]) for one in model.describe()[:4]}) >= 3
