"""The installed command, used as a newcomer would."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys

import polars as pl
import pytest

from tests.conftest import VEDETTE
from vedette import Detector, read


@pytest.fixture(scope="module")
def demo(vedette, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "kept"
    return folder, vedette("demo", "--keep", folder).stdout


@pytest.fixture
def model(demo, tmp_path):
    return shutil.copy(demo[0] / "office.vedette", tmp_path / "office.vedette")


@pytest.fixture
def tuesday(demo):
    return demo[0] / "tuesday.pcap"


def test_the_demo_finds_what_it_planted_and_says_that_it_is_simulated(demo):
    assert "simulated" in demo[1]
    planted = ("scan", "flood", "beacon", "slow beacon", "tunnel", "lateral move")
    assert all(f"The planted {name} is incident" in demo[1] for name in planted)
    assert "vedette hunt" in demo[1]


def test_detect_prints_a_line_an_incident_and_each_agrees(vedette, model, tuesday, tmp_path):
    done = vedette("detect", model, tuesday, "--format", "eve", "--fail-on-alert", code=3)
    ids = {json.loads(line)["alert"]["metadata"]["incident"][0] for line in done.stdout.splitlines()}
    assert ids == {incident.id for incident in Detector.load(model).detect(tuesday)}
    assert "packets" in done.stderr
    vedette("detect", model, tuesday, "--each", "--format", "csv", "-o", tmp_path / "rows.csv")
    rows = pl.read_csv(tmp_path / "rows.csv")
    assert set(rows["incident"]) == ids
    assert rows.columns[-4:] == ["verdict", "score", "incident", "reason"]
    assert not rows["reason"].has_nulls()


def test_a_quiet_day_says_so(vedette, model, demo):
    done = vedette("detect", model, demo[0] / "monday.pcap", "--fail-on-alert")
    assert not done.stdout
    assert "No incidents" in done.stderr


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet", "rows.jsonl", "rows.csv.gz"])
def test_flows_reads_back_as_it_was_written(vedette, tuesday, tmp_path, name):
    vedette("flows", tuesday, "-o", tmp_path / name)
    columns = ("ts", "src_ip", "dst_port", "state", "src_bytes", "duration")
    assert read(tmp_path / name).collect()[columns].equals(read(tuesday).collect()[columns])


def test_flows_takes_standard_input_and_a_time_range(vedette, tuesday):
    with tuesday.open("rb") as stream:
        printed = vedette(
            "flows", "-", "--since", "2025-03-04 12:00", "--until", "2025-03-04 13:00", stdin=stream
        ).stdout
    assert {row["ts"][:13] for row in csv.DictReader(io.StringIO(printed))} == {"2025-03-04T12"}


def test_a_damaged_capture_keeps_what_came_before(vedette, tuesday, tmp_path):
    (tmp_path / "damaged.pcap").write_bytes(tuesday.read_bytes() + b"\xff" * 64)
    done = vedette("flows", tmp_path / "damaged.pcap", "-o", tmp_path / "rows.parquet", code=1)
    assert f"{tuesday.stat().st_size}" in done.stderr.replace(",", "")
    assert len(pl.read_parquet(tmp_path / "rows.parquet")) == len(read(tuesday).collect())


def test_labels_are_given_shown_and_protected(vedette, model, tuesday):
    first, second = (cluster["id"] for cluster in json.loads(vedette("clusters", model, "--json").stdout)[:2])
    vedette("label", model, f"{first}=Scan", f"{second}=normal")
    assert f"Cluster {first}: scan (your label)" in vedette("clusters", model).stdout
    before = model.read_bytes()
    assert "--force" in vedette("train", tuesday, "-o", model, code=1).stderr
    vedette("label", model, "first=scan", code=2)
    assert model.read_bytes() == before
    vedette("train", tuesday, "-o", model, "--update", model)
    assert "2 labelled by you" in vedette("info", model).stdout


def test_label_asks_in_the_terminal(vedette, model):
    vedette("label", model, input="n\n\nbeacon\nq\n")
    assert sorted(Detector.load(model).given.values()) == ["beacon", "normal"]


def test_a_cluster_named_twice_lost_a_verdict(vedette, model):
    assert "twice" in vedette("label", model, "1=scan", "1=split", code=2).stderr


def test_no_output_replaces_an_input(vedette, model, tuesday):
    before = model.read_bytes()
    vedette("detect", model, tuesday, "-o", model, code=2)
    vedette("train", tuesday, "-o", tuesday, "--force", code=2)
    assert model.read_bytes() == before


def test_bad_input_is_one_sentence(vedette, model, tuesday, tmp_path):
    (tmp_path / "empty").touch()
    for arguments in (
        ("train", tmp_path / "empty", "-o", model),
        ("detect", tuesday, tuesday),
        ("evaluate", model, tuesday),
    ):
        assert len(vedette(*arguments, code=1).stderr.splitlines()) == 1


def test_a_kdd_model_runs_on_a_capture_and_refuses_a_log(vedette, data, tmp_path):
    model, test = tmp_path / "kdd.vedette", data / "nsl-kdd/KDDTest+.txt.gz"
    vedette("train", test, "-o", model, "--network", "som", "--set", "shape=(6,6)", "--set", "topology=hexagonal")
    figures = json.loads(vedette("evaluate", model, test, "--json", "--scores", tmp_path / "scores.csv").stdout)
    assert figures["rows"] == len(pl.read_csv(tmp_path / "scores.csv")) == 22_544
    assert figures["accuracy"] > 0.8
    assert "packets" in vedette("detect", model, data / "captures/mixed/pcpp-example.pcap").stderr
    allow = ("--allow", tmp_path / "allow.toml")
    allow[1].write_text('[[allow]]\nsrc = "10.0.0.0/8"\n')
    assert "packets" in vedette("detect", model, data / "captures/mixed/pcpp-example.pcap", *allow).stderr
    assert f"{test} is a feature table" in vedette("detect", model, test, *allow, code=1).stderr
    assert "cannot supply" in vedette("detect", model, data / "logs/zeek/bro.conn.log", code=1).stderr
    assert vedette("flows", data / "captures/login/telnet.pcap", "--kdd").stdout.startswith("duration,protocol_type,")


def test_a_closed_pipe_and_an_interrupt_end_quietly(tuesday):
    for interrupt in (False, True):
        with subprocess.Popen([VEDETTE, "flows", tuesday], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
            child.stdout.readline()
            if interrupt:
                child.send_signal(signal.SIGINT)
                child.stdout.read()
            child.stdout.close()
            assert not child.stderr.read().strip()
            assert child.wait() == (130 if interrupt else 0)


def imported(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vedette", *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_commands_import_only_what_they_need(model, tuesday):
    assert not imported("--help") & {"polars", "numba", "numpy"}
    assert not imported("detect", model, tuesday) & {"sklearn", "scipy.linalg", "matplotlib", "starlette", "dask"}


def test_small_logs_are_read_and_searched_without_numba(model, tuesday, tmp_path):
    read(tuesday).collect().head(500).write_csv(log := tmp_path / "flows.csv")
    imported("detect", model, log, "--state", tmp_path / "state")
    assert "numba" not in imported("flows", log) | imported("search", "--state", tmp_path / "state")


def test_every_command_has_an_example():
    from typer.main import get_command

    from vedette.cli import app

    commands = get_command(app).commands
    for name, group in commands.items():
        for command in getattr(group, "commands", {name: group}).values():
            assert f"vedette {name}" in command.epilog


def test_a_second_run_with_a_state_prints_nothing_and_keeps_the_alerts_file(vedette, model, tuesday, tmp_path):
    arguments = ("detect", model, tuesday, "--format", "csv", "--state", tmp_path / "state")
    for _ in range(2):
        vedette(*arguments, "-o", tmp_path / "alerts.csv")
        assert len(pl.read_csv(tmp_path / "alerts.csv")) == len(list(Detector.load(model).detect(tuesday)))
    assert not vedette(*arguments).stdout


def test_an_empty_file_among_others_is_passed_over_and_counted(vedette, model, tuesday, tmp_path):
    (tmp_path / "conn.log").touch()
    assert "1 file skipped" in vedette("detect", model, tmp_path / "conn.log", tuesday).stderr


def test_a_label_outside_the_locale_is_spelled_out(vedette, model):
    vedette("label", model, "1=bäd")
    assert "b\\xe4d" in vedette("clusters", model, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


def test_detect_takes_a_budget_and_a_threat_list_for_one_run(vedette, model, tuesday, tmp_path):
    before, detector = model.read_bytes(), Detector.load(model)
    (feed := tmp_path / "feed").write_text(read(tuesday).collect()["dst_name"].drop_nulls()[-1])
    done = vedette("detect", model, tuesday, "--format", "csv", "--incidents-per-day", 100, "--threats", feed)
    found = pl.read_csv(done.stdout.encode())
    expected = detector.with_budget(100).with_threats(feed).detect(tuesday)
    assert found["score"].to_list() == [incident.score for incident in expected]
    assert found["score"].max() > max(incident.score for incident in detector.with_threats(feed).detect(tuesday))
    assert "threat-list" in found["verdict"] and model.read_bytes() == before


def test_swapped_arguments_and_a_used_demo_folder_are_named(vedette, demo, model, tuesday):
    assert "is a model, not traffic" in vedette("detect", tuesday, model, code=1).stderr
    assert "takes a new folder" in vedette("demo", "--keep", demo[0], code=1).stderr
    assert "vedette detect [OPTIONS] MODEL INPUT...\n" in vedette("detect", "--help").stdout
