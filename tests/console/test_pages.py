import csv
import io
import re
import shutil
import time
from dataclasses import replace
from html import unescape

import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

from tests.console.conftest import NOON
from tests.geoip import write_mmdb
from tests.incidents.samples import named_incident
from vedette import Detector
from vedette.console import charts
from vedette.console.state import ConsoleState
from vedette.names.owners import Owners
from vedette.store.store import Day, Health, Store

MARKUP = '<img src=x alt="stranger">'


def listed(page):
    return re.findall(r'id="row-(\w+)"', page.text)


def test_the_map_keeps_like_clusters_together_each_in_its_own_place(console):
    view = console.view()
    clusters, places = view.model.clusters, np.array(list(view.layout.places.values()))
    centres = [clusters.prototypes[clusters.owners == cluster].mean(axis=0) for cluster in view.layout.places]
    assert len(places) == len(clusters.trained) and pdist(places).min() > 0.99
    assert spearmanr(pdist(places), pdist(centres)).statistic > 0.4


def test_labels_and_restarts_move_nothing_and_the_summaries_stay_exact(client, console):
    places = console.view().layout.places
    largest = max(console.view().summaries.values(), key=lambda summary: summary["size"])["id"]
    page = client.post(f"/clusters/{largest}", data={"verdict": "scan"})
    assert f"Cluster {largest} is labelled scan" in page.text
    assert (
        console.view().layout.places == places == ConsoleState(console.model_path, console.store).view().layout.places
    )
    assert list(console.view().summaries.values()) == Detector.load(console.model_path).describe()


def test_filters_and_pages(client, console, many):
    console.store.set_status(many[5].id, "true")
    for query, expected in {
        "": many[:50],
        "page=2": many[50:100],
        "host=172.16.1.0/24": many[1::4],
        "host=172.16.3.7": [many[7]],
        "severity=low&cluster=1": [one for one in many if (one.severity, one.cluster) == (3, 1)],
        "status=true&page=9": [many[5]],
        "since=2027-01-15T13:00&until=2027-01-15T15:00": many[-3:-1],
        "since=2030-01-01": [],
    }.items():
        assert listed(client.get("/incidents?" + query)) == [one.id for one in expected], query


def test_the_timeline_counts_every_incident_once(client, many):
    page = client.get("/incidents?since=2027-01-15T12:00:30").text
    bars = re.findall(r'aria-label="2027-[^"]*: ([^"]*)"', page)
    assert sum(int(count) for bar in bars for count in re.findall(r"\d+", bar)) == 120
    assert "120 incidents" in page


def test_a_bad_filter_is_explained(client):
    for query in ("host=10.0.0.300", "severity=9", "status=x", "since=soon", "cluster=-1", "page=" + "9" * 30):
        page = client.get("/incidents?" + query)
        assert page.status_code == 400 and "That filter cannot be used" in page.text
    assert client.get("/incidents.csv?host=10.0.0.300").status_code == 400
    assert client.get("/incidents/ffffffffffff").status_code == client.get("/clusters/9999").status_code == 404


def test_the_export_is_whole_and_safe_in_a_spreadsheet(client, console, many, monkeypatch):
    monkeypatch.setattr("vedette.store.store._PAGE", 7)
    console.store.save([replace(many[0], verdict='=1+1,"x"\n')])
    rows = list(csv.DictReader(io.StringIO(client.get("/incidents.csv?host=172.16.0.0/16").text)))
    assert [row["id"] for row in rows] == [one.id for one in many]
    assert (rows[0]["verdict"], rows[0]["status"]) == ('\'=1+1,"x"\\n', "new")


def test_health_shows_days_drops_and_a_sensor_that_fell_silent(client, console, many, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: many[0].start + 30 * 86400)
    console.store.add_traffic([Day("2027-01-16", 2000, 500)])
    console.store.set_status(many[-13].id, "false")
    console.store.report(Health(time.time(), "interface " + MARKUP, running=True, packets=9000, drops=1234))
    page = client.get("/health").text
    for text in ("status running", "1,234", "2027-01-16: 1 false, 23 new", "2027-01-16: 25.0%", 'class="limit"'):
        assert text in page
    assert MARKUP not in page
    console.store.report(Health(time.time() - 60, "interface eth0", running=True))
    assert "status silent" in client.get("/health").text


def test_an_empty_state_says_what_to_do_and_is_not_created(connect, console, tmp_path):
    client = connect(ConsoleState(console.model_path, Store(tmp_path / "none")))
    for path in ("/incidents", "/health"):
        assert "vedette watch" in client.get(path).text
    assert len(client.get("/incidents.csv").text.splitlines()) == 1
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda folder: folder.rename(folder.with_name("old"))])
def test_a_state_that_was_started_afresh_is_not_shown_stale(client, console, scan, remove):
    assert scan.id in listed(client.get("/incidents"))
    remove(console.store.folder)
    with Store(console.store.folder) as store:
        store.save([replace(scan, id="abcdef012345")])
        assert listed(client.get("/incidents")) == ["abcdef012345"]
    assert Store(console.store.folder).count() == 1


def test_a_damaged_model_is_reported_until_it_is_mended(client, console):
    whole = console.model_path.read_bytes()
    console.model_path.write_bytes(whole[:1000])
    assert "damaged" in client.get("/").text
    console.model_path.write_bytes(whole)
    assert client.get("/").status_code == 200


@pytest.mark.parametrize("neurons", [1, 6])
def test_a_feature_table_with_markup_in_its_names_and_values(connect, tmp_path, neurons):
    random = np.random.default_rng(0)
    table = pl.DataFrame({MARKUP: random.choice([MARKUP, "\u202eb"], 400), "items": random.random(400)})
    model = Detector.train(table, network="icln", neurons=neurons)
    model.label({1: MARKUP})
    model.save(tmp_path / "table.vedette")
    with Store(tmp_path / "state") as store:
        client = connect(ConsoleState(tmp_path / "table.vedette", store))
        assert "feature table" in client.get("/incidents").text
        (incident, *_) = store.save(model.detect(table))
        for path in ("/", "/label", "/clusters/1", "/incidents", f"/incidents/{incident.id}", "/health"):
            page = client.get(path)
            assert page.status_code == 200 and "<img src=x" not in page.text and "\u202e" not in page.text
        assert "&lt;img src=x" in client.get("/clusters/1").text


@pytest.mark.parametrize("seconds", [0, 3000, 86400, 9 * 86400, 400 * 86400, 20_000 * 86400])
def test_a_chart_of_any_span_stays_inside_its_frame(seconds):
    step = charts.step_for(seconds)
    chart = charts.chart({NOON // step * step: {"a": 3, "b": 4}, (NOON + seconds) // step * step: {"a": 7}}, step)
    assert 2 <= len(chart.ticks) <= 8 and all(0 <= x <= 100 for x, _ in chart.ticks)
    assert all(0 <= bar.x <= 100.001 - chart.width and bar.parts[-1][1] == 12.5 for bar in chart.bars)


def test_names_and_owners_are_shown_as_text(connect, console, tmp_path):
    incident = named_incident(devices=[MARKUP], ids_alerts=[MARKUP + "\u202e"], start=NOON, end=NOON + 1)
    console.store.save([incident])
    console.owners = Owners([write_mmdb(tmp_path / "asn.mmdb", {"44.201.0.0/16": {"as_name": MARKUP + " Net"}})])
    for path in ("/", "/incidents", f"/incidents/{incident.id}"):
        page = connect(console).get(path).text
        assert all(
            part in re.sub("</?a( .*?)?>", "", page)
            for part in ("ws.pusher.com", "dynamic DNS", "AWS, &lt;img", "&gt; Net", "(&lt;img")
        )
        assert MARKUP not in page and "\u202e" not in page
    assert "T1071.001, T1568" in page and "\\u202e" in page


def test_an_incident_keeps_the_filter_and_page_of_its_list(client, many):
    def followed(page, pattern):
        return str(page.url.join(unescape(re.search(pattern, page.text)[1])))

    listed = client.get("/incidents?host=172.16.0.0/16&page=2")
    opened = client.get(followed(listed, r'href="([^"]+)" class="opens'))
    following = client.get(followed(opened, r'href="([^"]+)" data-key="n"'))
    assert "172.16." in re.search(r'(?s)<h1 class="headline">(.+?)</h1>', following.text)[1]
    judged = client.post(followed(following, r'class="actions" method="post" action="(.+?)"'), data={"status": "false"})
    assert followed(judged, r'class="back" href="(.+?)"').endswith("/incidents?host=172.16.0.0%2F16&page=2")


def test_from_may_not_be_after_until(client):
    assert "From is later than Until" in client.get("/incidents?since=2025-03-05T00:00&until=2025-03-04T00:00").text


def test_a_rule_is_previewed_on_incidents_of_any_age_and_says_when_there_may_be_more(
    client, console, scan, monkeypatch
):
    other = next(record.incident for record in console.store.incidents() if record.incident.verdict == "beacon")
    console.store.save([replace(one, id=f"{n:012x}") for n, one in enumerate([scan] * 4 + [other] * 20)])
    monkeypatch.setattr("vedette.sensor.feedback.PREVIEWED", 10)
    assert "Matches 5 stored incidents" in client.get(f"/incidents/{scan.id}").text
    assert "Matches at least 10 stored incidents" in client.get(f"/incidents/{other.id}").text
