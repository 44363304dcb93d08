"""A beacon and a tunnel that hide in the training traffic are found by `clusters`, and a label brings them out."""

import json
from datetime import timedelta

import polars as pl
import pytest
from typer.testing import CliRunner

from vedette import Detector, read
from vedette.cli.train import commands
from vedette.detector.pipeline import Pipeline
from vedette.errors import VedetteError
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder
from vedette.training.saving import check_target, store

HIDDEN = ("beacon-5m-unnamed", "dns-tunnel-1m")


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    folder, day = tmp_path_factory.mktemp("hidden"), Company(12, seed=121, rate=0.5).day(0, attacks=HIDDEN)
    write_zeek_folder(day.records, folder / "day")
    Detector.train(folder / "day").save(folder / "model")
    return folder, {case.name: case for case in day.attacks}


@pytest.fixture
def model(hidden):
    return Detector.load(hidden[0] / "model")


def holding(summaries, case):
    """The first cluster of channels with the attack."""
    for summary in summaries:
        tops = ([name for name, _ in summary[f"top_{end}"]] for end in ("sources", "targets", "domains"))
        if summary["kind"] == "channels" and case.is_named_by(*tops):
            return summary
    raise AssertionError(f"no cluster holds {case.name}")


def label_both(model, cases):
    labels = {holding(model.describe_channels(), case)["id"]: name for name, case in cases.items()}
    model.label(labels)
    return labels


def test_the_command_lists_them_near_the_top_and_takes_labels(hidden, model, tmp_path):
    model.save(path := tmp_path / "model")
    listed = json.loads(CliRunner().invoke(commands, ["clusters", str(path), "--json"]).stdout)
    beacon, tunnel = (holding(listed[:5], hidden[1][name]) for name in HIDDEN)
    assert beacon["description"].startswith("Beacon: every 5 min")
    assert next(iter(hidden[1]["dns-tunnel-1m"].domains)) in tunnel["description"]
    assert len({tuple(summary) for summary in listed}) == 1 and len({each["id"] for each in listed}) == len(listed)
    said = CliRunner().invoke(commands, ["label", str(path), f"{beacon['id']}=implant"]).stdout
    assert said == f"Cluster {beacon['id']} counts as implant.\n"
    assert CliRunner().invoke(commands, ["clusters", str(path)]).stdout.startswith(f"Cluster {beacon['id']}: implant")
    with pytest.raises(VedetteError, match="holds your labels"):
        check_target(path, force=False)


def test_a_label_reports_those_channels_and_nothing_else(hidden, model):
    folder, cases = hidden
    before = {incident.id for incident in model.detect(folder / "day")}
    labels = label_both(model, cases)
    added = [incident for incident in model.detect(folder / "day") if incident.id not in before]
    assert sorted(incident.verdict for incident in added) == list(HIDDEN)
    for incident in added:
        assert cases[incident.verdict].is_named_by(incident.sources, incident.targets, incident.domains)
        assert incident.severity == 1 and "you labelled" in incident.reason and incident.techniques
    model.label(dict.fromkeys(labels, "undo"))
    assert {incident.id for incident in model.detect(folder / "day")} == before


def test_one_call_from_another_device_is_reported_also_after_a_checkpoint(hidden, model):
    label_both(model, hidden[1])
    rows = read(hidden[0] / "day").collect()
    call = rows.filter(pl.col("dst_ip").is_in(hidden[1]["beacon-5m-unnamed"].peers)).tail(1)
    call = call.with_columns(pl.col("ts") + timedelta(days=1), src_ip=pl.lit("10.16.0.250"), src_name=None)
    first, second = Pipeline(model), Pipeline(model)
    first.feed(rows.head(20))
    second.restore(first.checkpoint(), "checkpoint")
    assert second.feed(call.cast(rows.schema)).flagged["verdict"].to_list() == ["beacon-5m-unnamed"]


def test_labels_and_ids_outlive_an_update_even_if_given_during_it(hidden, model, tmp_path):
    folder, cases = hidden
    old, updated = Detector.load(folder / "model"), Detector.train(folder / "day", update=model)
    assert updated.channel_clusters.ids >= {holding(old.describe_channels(), case)["id"] for case in cases.values()}
    labels = label_both(model, cases)
    model.save(path := tmp_path / "model")
    store(updated, path, force=False, replacing=old)
    again = Detector.train(folder / "day", update=path)
    assert again.given == labels
    assert {incident.verdict for incident in again.detect(folder / "day")} >= set(HIDDEN)


def test_a_split_parts_one_destination_from_the_rest(model):
    def destinations(cluster):
        return set(model.channel_clusters.channels.filter(cluster=cluster)["destination"])

    ids = model.channel_clusters.ids
    mixed = max(ids, key=lambda cluster: len(destinations(cluster)))
    whole = destinations(mixed)
    model.label({mixed: "split"})
    (new,) = model.channel_clusters.ids - ids
    assert len(destinations(new)) == 1 and destinations(mixed) == whole - destinations(new)
    with pytest.raises(VedetteError, match="cannot be split"):
        model.label({model.channel_clusters.channels.filter(pl.len().over("cluster") == 1)["cluster"][0]: "split"})
