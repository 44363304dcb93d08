import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import pytest

from tests.sensor.lab import append, until, watching
from vedette import Detector
from vedette.console.state import ConsoleState
from vedette.incidents.allow import AllowList
from vedette.scoring.summaries import questions
from vedette.simulate.office import office_day
from vedette.simulate.zeek import write_zeek_log


def given(console):
    return Detector.load(console.model_path).given


def asked(page):
    return int(re.search(r"<b>Cluster (\d+)</b>", page.text)[1])


def test_the_queue_asks_in_the_command_lines_order_and_comes_back_to_the_skipped(client, console):
    model = Detector.load(console.model_path)
    order = [summary["id"] for summary in questions(model.describe() + model.describe_channels())]
    with Detector.editing(console.model_path) as model:
        model.label(dict.fromkeys(order[3:], "normal"))
    first = client.get("/label")
    assert asked(first) == order[0]
    assert f'/label/{order[1]}" data-key="s"' in first.text
    assert asked(client.post(f"/label/{order[1]}", data={"verdict": "normal"})) == order[2]
    assert asked(client.post(f"/label/{order[2]}", data={"verdict": "attack", "name": " Scan"})) == order[0]
    last = client.post(f"/label/{order[0]}", data={"verdict": "attack", "name": ""})
    assert "Every cluster has a label" in last.text and "<b>100%</b>" in last.text
    assert [given(console)[cluster] for cluster in order[:3]] == ["attack", "normal", "scan"]


def test_a_cluster_of_channels_is_shown_labelled_split_and_undone(client, console):
    before = Detector.load(console.model_path).describe_channels()
    number = max(before, key=lambda summary: len(summary["top_sources"]))["id"]
    page = client.get(f"/clusters/{number}")
    assert asked(page) == number and "Top sources" in page.text and "How it differs" not in page.text
    client.post(f"/clusters/{number}", data={"verdict": "implant"})
    client.post(f"/clusters/{number}", data={"verdict": "split"})
    assert list(given(console).values()) == ["implant"] * 2
    for step in (2, 1):
        assert "Undone" in client.post(f"/undo/{step}").text
    assert Detector.load(console.model_path).describe_channels() == before


def test_undo_brings_back_the_label_before(client, console):
    for verdict in ("scan", "normal", "undo"):
        client.post("/clusters/3", data={"verdict": verdict})
    for number, expected in ((3, {3: "normal"}), (2, {3: "scan"}), (2, {3: "scan"}), (1, {})):
        assert "Undone" in client.post(f"/undo/{number}").text
        assert given(console) == expected


def test_undo_does_not_discard_what_another_has_done_since(client, console):
    client.post("/clusters/3", data={"verdict": "scan"})
    with Detector.editing(console.model_path) as model:
        model.label({3: "flood"})
    assert "has been changed since" in client.post("/undo/1").text
    assert given(console) == {3: "flood"}


def test_a_split_is_undone_exactly_and_other_labels_stay(client, console):
    before = Detector.load(console.model_path)
    largest = max(before.describe(), key=lambda summary: summary["size"])["id"]
    assert asked(client.post(f"/label/{largest}", data={"verdict": "split"})) == largest
    assert len(console.view().layout.places) == len(before.clusters.trained) + 1
    other = min(before.clusters.trained.keys() - {largest})
    client.post(f"/clusters/{other}", data={"verdict": "normal"})
    client.post("/undo/1")
    before.label({other: "normal"})
    assert Detector.load(console.model_path).describe() == before.describe()


def test_an_answer_about_a_model_that_has_been_replaced_is_refused(client, console):
    training_id = re.search(r'name="training_id" value="(\w+)"', client.get("/label/1").text)[1]
    Detector.train(office_day(2).drop("label").head(3000)).save(console.model_path)
    assert "trained again" in client.post("/label/1", data={"verdict": "scan", "training_id": training_id}).text
    assert given(console) == {}
    assert "3,000 connections" in client.get("/map").text


def test_bad_answers_change_nothing(client, console, scan):
    for path, form in (
        ("/label/1", {}),
        ("/label/1", {"verdict": "x" * 81}),
        ("/label/1", {"verdict": "a\nb"}),
        ("/label/9999", {"verdict": "scan"}),
        (f"/incidents/{scan.id}", {"status": "maybe"}),
        ("/undo/7", {}),
    ):
        assert client.post(path, data=form).status_code == 400
    assert not Detector.load(console.model_path).holds_labels


def test_the_console_and_the_command_line_at_once_lose_nothing(client, console, vedette):
    ours, theirs = range(1, 13), range(13, 15)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(vedette, "label", console.model_path, f"{cluster}=flood") for cluster in theirs]
        jobs += [pool.submit(client.post, f"/clusters/{cluster}", data={"verdict": "scan"}) for cluster in ours]
    assert not any(job.exception() for job in jobs)
    assert given(console) == dict.fromkeys(ours, "scan") | dict.fromkeys(theirs, "flood")


@pytest.mark.parametrize("own", ["", '# ours\n[[allow]]\nhost = "192.0.2.7"  # the printer\n'])
def test_each_status_replaces_the_last_and_undo_retraces_them(client, console, scan, own):
    def state():
        rule = Detector.load(console.model_path).rules.get(scan.id)
        return console.store.get(scan.id).status, rule and rule.true, console.allow_path.read_text()

    console.allow_path.write_text(own)
    states = [state()]
    for status in ("false", "allowed", "true", "new"):
        client.post(f"/incidents/{scan.id}", data={"status": status})
        states.append(state())
    assert [(status, rule, text == own) for status, rule, text in states] == [
        ("new", None, True), ("false", False, True), ("allowed", None, False),
        ("true", True, True), ("new", None, True),
    ]  # fmt: skip
    for number in (4, 3, 2, 1):
        client.post(f"/undo/{number}")
        assert state() == states[number - 1]


def test_an_allowed_incident_stays_quiet_and_can_be_taken_off_after_a_restart(client, connect, console, scan, tuesday):
    def found():
        return {one.id for one in console.view().model.detect(tuesday, allow=AllowList.load(console.allow_path))}

    client.post(f"/incidents/{scan.id}", data={"status": "allowed"})
    quiet = found()
    connect(ConsoleState(console.model_path, console.store, console.allow_path)).post(
        f"/incidents/{scan.id}", data={"status": "new"}
    )
    assert quiet and found() - quiet == {scan.id}


def test_an_entry_that_was_edited_is_left_alone(client, console, scan):
    client.post(f"/incidents/{scan.id}", data={"status": "allowed"})
    edited = console.allow_path.read_text() + "expires = 2030-01-31\n"
    console.allow_path.write_text(edited)
    assert "has been changed since" in client.post("/undo/1").text
    assert console.allow_path.read_text() == edited


def test_the_page_says_what_a_verdict_covers_and_which_rule_settles_an_incident(client, console, scan):
    console.store.save([twin := replace(scan, id="0" * 12)])
    page = client.get(f"/incidents/{scan.id}?any_destination=1").text
    assert f">{scan.sources[0]}</a> to any destination" in page and "Matches 2 stored incidents" in page
    assert 'name="any_destination"' in page
    client.post(f"/incidents/{scan.id}", data={"status": "false", "any_destination": "1"})
    page = client.get(f"/incidents/{twin.id}").text
    assert re.search(r"Why it is false.*to any destination.*Remove rule", page, re.DOTALL)
    client.post(f"/incidents/{twin.id}", data={"rule": scan.id})
    assert console.store.count(status="false") == 0
    client.post("/undo/2")
    assert console.store.count(status="false") == 2


def test_statuses_follow_the_allow_list_and_outlast_a_mistake_in_it(client, console, scan):
    for text, status in ((f'[[allow]]\nsrc = "{scan.sources[0]}"', "allowed"), ("[[allow", "allowed"), ("", "new")):
        console.allow_path.write_text(text)
        page = client.get(f"/incidents/{scan.id}").text
        assert console.store.get(scan.id).status == status
        assert ("not valid TOML" in page) == (text == "[[allow")


def test_without_an_allow_list_the_page_says_how_to_get_one(connect, console, scan):
    client = connect(ConsoleState(console.model_path, console.store))
    assert re.search(r'value="allowed"[^>]* disabled', client.get(f"/incidents/{scan.id}").text)
    assert "--allow FILE" in client.post(f"/incidents/{scan.id}", data={"status": "allowed"}).text
    assert console.store.get(scan.id).status == "new"


def test_a_verdict_reaches_a_running_sensor(client, console, tuesday, tmp_path):
    def log(day):
        write_zeek_log(tuesday.with_columns(pl.col("ts") + pl.duration(days=day)), tmp_path / "draft")
        append(tmp_path / "conn.log", (tmp_path / "draft").read_bytes())

    def scans():
        return [record.incident for record in console.store.incidents() if record.incident.port_count > 100]

    log(1)
    with watching(console.model_path, "--follow", tmp_path / "conn.log", "--state", console.store.folder) as sensor:
        until(lambda: len(scans()) == 2)
        client.post(f"/incidents/{scans()[0].id}", data={"status": "false"})
        sensor.said(f"changed {console.model_path}")
        log(2)
        until(lambda: console.store.health().connections == 2 * len(tuesday))
        sensor.end()
    assert len(scans()) == 2


def test_each_half_of_a_split_cluster_keeps_its_own_hosts(console):
    whole, ends = Detector.load(console.model_path), ["src_id", "dst_id", "port_id"]
    for summary in sorted(whole.describe(), key=lambda summary: -summary["size"])[:8]:
        model = replace(whole)
        model.label({summary["id"]: "split"})
        alone = (
            model.sample.group_by(ends).agg(pl.col("prototype").unique()).filter(pl.col("prototype").list.len() == 1)
        )
        was = whole.sample.select(*ends, "prototype").join(whole.channels, [*ends, "prototype"], "semi")
        expected = alone.explode("prototype").join(was, ends, "semi")
        assert len(expected) and expected.join(model.channels, [*ends, "prototype"], "anti").is_empty()
