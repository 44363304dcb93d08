"""The overview, an incident's page, verdicts in bulk and the rules, on a simulated company with its history."""

import csv
import re
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from tests.console.browsing import MARKUP, press, refusal
from tests.console.test_pages import listed
from vedette import Detector, read
from vedette.cli import app
from vedette.console import evidence
from vedette.console.plots import plot
from vedette.console.state import ConsoleState
from vedette.reports.evidence import Chart, Series
from vedette.sensor.incremental import resumed
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder
from vedette.store import near_misses, statuses, subjects
from vedette.store.statuses import add_hits
from vedette.store.store import Health, Store

PLANTED = ["beacon-5m", "port-scan", "slow-upload", "slow-sweep", "dns-tunnel-1m"]


@pytest.fixture(scope="module")
def _company(tmp_path_factory):
    folder, company = tmp_path_factory.mktemp("company"), Company(12, seed=100)
    days = [company.day(0), company.day(1, attacks=PLANTED)]
    for number, day in enumerate(days):
        (folder / str(number)).mkdir()
        write_zeek_folder(day.records, folder / str(number))
    model = Detector.train(read(folder / "0"))
    model.save(folder / "model")
    with resumed(folder / "state", model, read([folder / "0", folder / "1"])) as run:
        list(run.steps())
    return folder, days[1]


@pytest.fixture
def company(_company, tmp_path):
    folder = shutil.copytree(_company[0], tmp_path / "company")
    with Store(folder / "state") as store:
        yield ConsoleState(folder / "model", store, folder / "allow.toml")


@pytest.fixture
def planted(_company, company):
    """`planted("port-scan")` is that attack's incident, and its rows as they were simulated."""

    def planted(name):
        (case,) = (case for case in _company[1].attacks if case.name == name)
        stored = (record.incident for record in company.store.incidents() if record.incident.verdict == case.behaviour)
        incident = next(one for one in stored if case.is_named_by(one.sources, one.targets, one.domains))
        return incident, _company[1].connections().filter(label=name)

    return planted


def words(response):
    assert response.status_code == 200
    return " ".join(re.sub("<[^>]*>", " ", response.text).split())


def dots(response):
    return sum(path.count("M") for path in re.findall(r'class="dots \w+" d="(.*?)"', response.text))


def test_a_beacon_is_drawn_call_by_call_with_its_totals_and_its_destination(connect, company, planted):
    incident, rows = planted("beacon-5m")
    rows = rows.filter(pl.col("dst_port") == 443)
    page = connect(company).get(f"/incidents/{incident.id}")
    assert dots(page) == len(rows) > incident.connections
    for fact in (
        f"flagged, of {len(rows)}",
        f"Sent {rows['src_bytes'].sum() / 1000:.1f} kB",
        f"First seen {rows['ts'].min():%Y-%m-%d %H:%M} with this incident",
        "Also used by no other device",
        f"Ended {time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(incident.end))}",
        "Flagged connections, the latest 50",
    ):
        assert fact in words(page)
    exported = connect(company).get(re.search(r'href="/\w+(/search.csv[^"]*)"', page.text)[1])
    assert len(exported.text.splitlines()) == 1 + incident.connections


@pytest.mark.parametrize("attack", ["beacon-5m", "dns-tunnel-1m"])
def test_the_rows_from_before_an_incident_was_noticed_are_one_link_away(browse, company, planted, attack):
    page = browse(company, f"/incidents/{planted(attack)[0].id}")
    flagged, every = map(int, re.search(r"(\d+) flagged, of (\d+)", page.inner_text(".totals")).groups())
    link = page.get_by_text("With the unflagged").evaluate("link => link.href")
    rows = page.request.get(link.replace("/search?", "/search.csv?")).text().splitlines()[1:]
    assert len(rows) == every > flagged


def test_each_behaviour_has_its_own_picture(connect, company, planted):
    client = connect(company)
    for name, titles in {
        "port-scan": ["Ports tried", "REJ refused"],
        "slow-upload": ["to this destination", "Bytes that the device sent each hour", "at other times"],
        "dns-tunnel-1m": ["Characters in each name", "Flagged lookups, the latest 50"],
    }.items():
        page = words(client.get(f"/incidents/{planted(name)[0].id}"))
        assert all(title in page for title in titles), name


def test_all_the_hosts_of_a_sweep_are_given(connect, company, planted):
    (incident, rows), client = planted("slow-sweep"), connect(company)
    hosts = set(client.get(f"/incidents/{incident.id}/hosts.txt").text.split())
    assert len(hosts) > incident.target_count > 256 and hosts <= {*rows["src_ip"], *rows["dst_ip"]}
    assert "The first 256 hosts" in client.get(f"/incidents/{incident.id}").text


def test_without_a_history_the_page_says_why_there_is_no_picture(client, scan):
    assert "no chart, since this state folder has no history" in (page := words(client.get(f"/incidents/{scan.id}")))
    assert "Example connections" in page


def test_a_history_that_cannot_be_read_does_not_stand_in_the_way_of_a_verdict(connect, company, planted):
    client, (incident, _) = connect(company), planted("port-scan")
    with company.store.writing() as sql:
        sql.execute("UPDATE history SET version = 99")
    page = words(client.post(f"/incidents/{incident.id}", data={"status": "true"}))
    assert "is marked true" in page and "the history is of version 99" in page


def test_a_long_history_is_read_while_the_page_is_up(browse, company, planted, monkeypatch):
    asked, read_evidence = threading.Event(), evidence.evidence
    monkeypatch.setattr(evidence, "FEW_ROWS", 0)
    monkeypatch.setattr(evidence, "evidence", lambda *given: asked.wait(60) and read_evidence(*given))
    page = browse(company, f"/incidents/{planted('port-scan')[0].id}")
    expect(page.locator("#picture")).to_contain_text("Reading its connections")
    asked.set()
    expect(page.locator("#picture")).to_contain_text("Ports tried")


def test_marks_lie_where_their_values_are():
    drawn = plot(Chart("bars", "", [Series("", [0, 60], [5, 20], [60, 120])], over_time=False))
    assert drawn.marks[0].path == "M0.0 100V75.0H50.0V100zM50.0 100V0.0H100.0V100z"
    assert drawn.levels == [(100, "0"), (50, "10"), (0, "20")] and drawn.ticks[-1] == (100, "120 s")
    (only,) = plot(Chart("dots", "", [Series("", [1e9], [0])], "bytes")).marks
    assert only.path == "M50.0 100.0h0"


def test_an_incident_is_ongoing_only_while_a_sensor_runs(client, console, scan):
    console.store.save([scan], still_open=True)
    for health, ongoing in (
        (Health(time.time() + 3600, "eth0", running=True), True),
        (Health(time.time() - 3600, "eth0", running=True), False),
        (Health(time.time(), "files"), False),
    ):
        console.store.report(health)
        assert [">ongoing<" in client.get(path).text for path in ("/incidents", f"/incidents/{scan.id}")] == [
            ongoing
        ] * 2


def test_the_overview_puts_the_severe_first_and_tells_of_a_silent_sensor(client, console, many):
    console.store.report(Health(time.time() - 3600, "interface eth0", running=True))
    page = client.get("/")
    assert listed(page) == [one.id for one in many if one.severity == 1][:8]
    assert f"{console.store.count()} incidents need a verdict" in page.text and "stopped reporting" in page.text


def test_next_goes_by_severity_when_the_incident_was_opened_from_the_overview(client, console, scan):
    console.store.save([replace(scan, id="f" * 12, severity=3, start=scan.start + 86400, end=scan.end + 86400)])
    expected = [one.incident.id for level in (1, 2, 3) for one in console.store.incidents(severity=level)]
    page, visited = client.get("/"), []
    for _ in range(len(expected) + 1):
        page = client.get(page.url.join(re.search(r'href="([^"]+)" data-key="n"', page.text)[1]))
        visited.append(page.url.path.rpartition("/")[2])
    assert visited == [*expected, expected[0]] and expected[-1] == "f" * 12
    assert "← Overview" in page.text


def test_the_overview_with_no_state_and_with_no_incidents(connect, console, tmp_path):
    with Store(tmp_path / "none") as store:
        client = connect(ConsoleState(console.model_path, store))
        page = words(client.get("/"))
        assert all(part in page for part in ("No traffic has been checked", "vedette watch", "0% of the traffic"))
        assert "No verdict or allow entry" in words(client.get("/rules")) and not store.folder.exists()
        store.report(Health(time.time() + 3600, "interface eth0", running=True))
        assert "No incident needs a verdict" in words(client.get("/"))


def test_a_verdict_on_an_incident_that_was_judged_meanwhile_is_refused(client, console, scan):
    client.post(f"/incidents/{scan.id}", data={"status": "true", "shown": "new"})
    assert client.post(f"/incidents/{scan.id}", data={"status": "false", "shown": "new"}).status_code == 409
    assert client.post("/incidents", data={"status": "false", f"tick-{scan.id}": "new"}).status_code == 409
    assert client.post("/incidents", data={"status": "maybe", f"tick-{scan.id}": "true"}).status_code == 400
    assert console.store.get(scan.id).status == "true"


def test_verdicts_in_bulk_from_the_keyboard_are_undone_together(browse, company):
    page, every = browse(company, "/incidents"), company.store.count()
    page.keyboard.press("f")
    expect(refusal(page)).to_contain_text("incidents first")
    page.keyboard.type("jxjjx")
    expect(page.locator(".bulk")).to_contain_text("2 ticked")
    ticked = [listed.incident.id for listed in company.store.incidents()[:3:2]]
    expect(page.locator(".row-cover:visible")).to_have_count(2)
    promised = page.locator(".row-cover dd:first-of-type p").all_inner_texts()
    page.keyboard.press("f")
    expect(page.locator(".toast")).to_contain_text("2 incidents are marked false")
    assert sorted(Detector.load(company.model_path).rules) == sorted(ticked)
    assert sorted(promised) == sorted(rule.words() for rule in company.rulebook.rules().all)
    page.keyboard.type("al")
    expect(page.locator(".toast")).to_contain_text(f"{every} incidents are on the allow-list")
    assert company.store.count(status="allowed") == every
    page.keyboard.press("u")
    expect(page.locator(".toast")).to_contain_text("Undone")
    assert [one.incident.id for one in company.store.incidents(status="false")] == ticked
    assert company.store.count(status="new") == every - 2 and not company.allow_path.read_text().strip()


def test_pages_answer_while_a_verdict_is_being_settled(connect, console, scan, monkeypatch):
    begun, answered, outcomes = threading.Event(), threading.Event(), statuses.outcomes

    def slowly(*arguments):
        begun.set()
        assert answered.wait(60)
        return outcomes(*arguments)

    client = connect(console)
    monkeypatch.setattr(statuses, "outcomes", slowly)
    with ThreadPoolExecutor() as pool:
        verdict = pool.submit(console.rulebook.decide, [scan], "false")
        assert begun.wait(60)
        codes = [client.get(path).status_code for path in ("/", "/rules", f"/incidents/{scan.id}")]
        answered.set()
    assert codes == [200] * 3 and verdict.result() == {scan.id: "false"}


def test_a_tunnel_is_put_down_to_its_device_and_not_to_the_resolver(browse, company, planted):
    incident, _ = planted("dns-tunnel-1m")
    ((address, name),) = incident.source_names.items()
    (resolver,) = {*incident.sources} - {address}
    page = browse(company, f"/incidents/{incident.id}")
    expect(page.locator("h1")).to_contain_text(f"{address} ({name})")
    assert f"{resolver} (" not in page.locator("h1").inner_text().partition("→")[0]
    assert resolver not in [risk.address for risk in subjects.most_at_risk(company.store, 0, [])]


@pytest.mark.parametrize("attack", ["beacon-5m", "dns-tunnel-1m"])
def test_every_column_of_an_incidents_rows_shows_on_a_laptop(browse, company, planted, attack):
    rows = browse(company, f"/incidents/{planted(attack)[0].id}").locator("#connections .capped")
    assert rows.page.viewport_size["width"] == 1280
    assert rows.evaluate("box => box.scrollWidth - box.clientWidth") == 0


def test_from_the_overview_to_a_note_a_verdict_and_its_rule(browse, company):
    page = browse(company, "/")
    expect(page.locator("#risks a").first).to_contain_text("incident")
    press(page, "n")
    name = page.locator(".eyebrow .mono").inner_text()
    covered = page.locator("#covers .cover p").nth(1).inner_text()
    page.keyboard.type(f"cthe lab {MARKUP}")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("ask Kim\n")
    expect(page.locator(".toast")).to_contain_text("is saved")
    expect(page.locator("#note")).to_have_value(f"the lab {MARKUP}\nask Kim")
    shown = CliRunner().invoke(app, ["incidents", name, "--state", str(company.store.folder)]).output
    assert f"Note      the lab {MARKUP}\n          ask Kim\n" in shown

    page.keyboard.press("f")
    expect(page.locator(".toast")).to_contain_text("is marked false")
    press(page, "7")
    rule = page.locator(f"#rule-{name}")
    for part in (covered, f"the lab {MARKUP} ask Kim", "0 hits", "settles 1 incident"):
        expect(rule).to_contain_text(part)
    rule.get_by_role("button").click()
    expect(page.locator("#rules")).to_contain_text("No verdict or allow entry")
    assert company.store.get(name).status == "new"
    page.keyboard.press("u")
    expect(rule).to_be_visible()
    assert company.store.get(name).status == "false"


def test_names_are_links_in_a_near_miss_and_in_a_label(browse, company):
    reason = "Generated domains: lookups of 85 domains that do not exist in 32 h, such as kederencoroz.example"
    near_misses.save(company.store, [("10.0.0.20", "generated-domains", "", None, 0.99, time.time(), reason)], [])
    expect(browse(company, "/").get_by_role("link", name="kederencoroz.example")).to_be_visible()
    summaries = company.view().summaries.values()
    named = ((one["id"], top) for one in summaries for top, _ in one["top_domains"] if top in one["description"])
    number, name = next(named)
    with Detector.editing(company.model_path) as model:
        model.label({number: "normal"})
    expect(browse(company, "/rules").get_by_role("link", name=name, exact=True)).to_be_visible()


def test_the_drift_of_a_run_is_that_of_its_days(company):
    health = company.store.health()
    unlike, every = (sum(getattr(day, name) for day in health.days) for name in ("suspicious", "connections"))
    assert health.drift == unlike / every > 0


def test_the_host_filter_takes_a_device_or_a_domain(connect, company, planted):
    beacon, client = planted("beacon-5m")[0], connect(company)
    for name in (f" {beacon.devices[0].upper()}", beacon.domains[0]):
        found = client.get("/incidents", params={"host": name, "status": "new"}).text
        assert beacon.id in found and found.count('class="incident is-') < company.store.count()


def test_a_channel_that_is_labelled_as_an_attack_can_be_found_again(browse, company):
    number = max(company.view().model.channel_clusters.ids)
    with Detector.editing(company.model_path) as model:
        model.label({number: "implant"})
    page = browse(company, "/map")
    expect(page.locator("#channels .clusters > div").first).to_contain_text("implant")
    page.locator("#channels [data-row]").first.click()
    expect(page).to_have_url(f"{page.root}/clusters/{number}")


def test_a_note_does_not_overwrite_another_persons(client, scan):
    seen = re.search('name="seen" value="(.*?)"', client.get(f"/incidents/{scan.id}").text)[1]
    assert client.post(f"/incidents/{scan.id}", data={"note": "mine", "seen": seen}).status_code == 200
    assert "changed the note meanwhile" in client.post(f"/incidents/{scan.id}", data={"note": "", "seen": seen}).text


def test_the_rules_page_has_entries_hits_and_normal_labels(client, console, scan):
    console.allow_path.write_text(
        f'[[allow]]\ncomment = "our scanner"\nsrc = "{scan.sources[0]}"\n[[allow]]\nports = 9\n'
    )
    client.post("/clusters/3", data={"verdict": "normal"})
    entry = console.rulebook.rules().all[0].id
    add_hits(console.store, Counter({entry: 1234}))
    page = words(client.get("/rules"))
    assert re.search(r"2 rules .*our scanner 1,234 hits .* ports 9 .* 0 hits .*1 cluster labelled normal", page)
    assert scan.id in listed(client.get(f"/incidents?rule={entry}"))
    assert (
        "1 rule " in words(client.get("/rules?text=Scanner"))
        and "No rule matches" in client.get("/rules?status=true").text
    )
    client.post("/rules", data={"cluster": "3", "label": "normal"})
    client.post("/rules", data={"rule": entry})
    assert not Detector.load(console.model_path).given and "scanner" not in console.allow_path.read_text()
    console.allow_path.write_text("[[allow]\n")
    assert "The rules cannot be read" in words(client.get("/rules"))


def test_the_filter_and_the_page_outlast_an_incident_and_the_export_obeys_what_is_typed(browse, console, many):
    page = browse(console, "/incidents")
    page.keyboard.type("/172.16.1.0/24")
    with page.expect_download() as download:
        page.get_by_text("Export CSV").click()
    with download.value.path().open() as rows:
        assert [row["id"] for row in csv.DictReader(rows)] == [one.id for one in many[1::4]]

    page.get_by_label("Host").fill("172.16.0.0/16")
    press(page, "Enter")
    press(page, "]")
    page.keyboard.press("j")
    for keys in (["Escape"], ["n", "Escape"]):  # back in the list, the focus is on the row that was open
        press(page, "Enter")
        for key in keys:
            expect(page.locator(".eyebrow")).to_contain_text(many[50 + (key == keys[-1] != keys[0])].id)
            press(page, key)
        expect(page.get_by_label("Host")).to_have_value("172.16.0.0/16")
        expect(page.locator(".pager")).to_contain_text("Page 2 of 3")

    page.get_by_label("From").fill("2027-01-16T00:00")
    page.get_by_label("Until").fill("2027-01-15T00:00")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#found")).to_contain_text("From is later than Until")


def test_hostile_names_stay_text_on_every_page_and_fit_a_phone(browse, company, planted):
    like, name = planted("beacon-5m")[0], MARKUP.replace("/", "") + "w" * 200
    rows = len(like.findings["who"])
    findings = like.findings | {"who": [name] * rows, "whom": [name + ".example"] * rows}
    names = {"devices": [name], "domains": [name + ".example"], "ids_alerts": [name], "processes": [name]}
    hostile = [replace(like, id=f"{n:012x}", severity=1, verdict=name, findings=findings, **names) for n in range(2)]
    company.store.save([hostile[0], replace(hostile[1], findings=like.findings | {"who": [name] * rows})])
    company.rulebook.decide(hostile[:1], "true")
    near_misses.save(company.store, [(like.sources[0], "beacon", name, name, 0.9, like.end, name)], [])
    page = browse(company, "/")
    page.set_viewport_size({"width": 360, "height": 740})
    for path in ("/", "/incidents", f"/incidents/{hostile[0].id}", "/rules"):
        page.goto(page.root + path)
        expect(page.locator("main")).to_contain_text(name)
        assert not page.locator("main img").count() and page.evaluate("document.documentElement.scrollWidth") == 360
