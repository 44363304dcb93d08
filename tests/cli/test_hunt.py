"""`hunt` and its report."""

import json
import stat
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import vedette as package
from tests.reports.pages import Page
from tests.traffic import REFUSED, START, connections, hosts, merged
from vedette.alerts.formats import FORMATS
from vedette.detector.hunting import hunted
from vedette.reports import hunt as report
from vedette.reports.evidence import evidence
from vedette.simulate.company.attacks.catalog import ATTACKS
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder, write_zeek_log
from vedette.sources.reading import as_input

BEACON = connections(np.arange(100) * 300, dst_ip="203.0.113.9")
SCAN = connections(np.arange(50), src_ip="10.0.0.7", dst_port=range(1, 51), **REFUSED)


@pytest.mark.parametrize(
    ("name", "host", "controller"),
    [
        ("emotet", "10.1.6.206", "5.2.136.90"),
        ("dridex-june", "10.6.3.101", "185.86.148.68"),
        ("agent-tesla", "192.168.1.27", "mail.transgear.in"),
        ("iodine", "10.0.2.30", "pirate.sea"),
    ],
)
def test_the_infection_comes_first(data, name, host, controller):
    first, *_ = package.hunt(data / "captures" / "infections" / f"{name}.pcap.gz")
    assert (first.host, first.severity in ("high", "medium")) == (host, True)
    assert controller in first.incident.targets + first.incident.domains


def test_a_harmless_capture_has_nothing_of_medium_or_high_severity(data):
    findings = package.hunt(data / "captures" / "infections" / "harmless-windows-11.pcap.gz")
    assert {finding.severity for finding in findings} <= {"low", "info"}


def test_json_from_a_pipe_with_a_threat_list_and_a_private_report(vedette, tmp_path):
    near = connections(np.arange(14), src_ip="10.0.0.8", dst_port=range(1, 15), **REFUSED)
    write_zeek_log(
        merged(BEACON, SCAN, near, connections([5], src_ip="10.0.0.9", dst_ip="192.0.2.66")), tmp_path / "log"
    )
    (tmp_path / "feed").write_text("192.0.2.66\n")
    options = ("--json", "--threats", tmp_path / "feed", "--report", tmp_path / "page.html")
    found = json.loads(vedette("hunt", "-", *options, input=(tmp_path / "log").read_text()).stdout)
    assert all({"host", "verdict", "severity", "score", "targets", "domains", "reason"} <= set(one) for one in found)
    assert [(one["host"], one["verdict"]) for one in found] == [
        ("10.0.0.9", "threat-list"), ("10.0.0.2", "beacon"), ("10.0.0.7", "scan"), ("10.0.0.8", "scan"),
    ]  # fmt: skip
    assert (found[0]["severity"], found[0]["targets"], found[-1]["severity"]) == ("high", ["192.0.2.66"], "info")
    assert stat.S_IMODE((tmp_path / "page.html").stat().st_mode) == 0o600
    assert len(Page(tmp_path / "page.html").figures) == 1 + len(found)


def test_findings_before_the_damage_are_shown(vedette, data, tmp_path):
    whole = (data / "captures" / "infections" / "emotet.pcap.gz").read_bytes()
    (tmp_path / "a.pcap.gz").write_bytes(whole[:-9000] + bytes(9000))
    done = vedette("hunt", tmp_path / "a.pcap.gz", code=1)
    assert "5.2.136.90" in done.stdout and "a.pcap.gz" in done.stderr.splitlines()[-1]


def test_charts_hold_the_evidence():
    upload = connections(np.arange(40) * 7, src_ip="10.0.0.5", dst_ip="192.0.2.5", src_bytes=10**7)
    other = connections([50], src_ip="10.0.0.5", dst_ip="192.0.2.6")
    with hunted(as_input(merged(BEACON, SCAN, upload, other))) as hunt:
        incidents = [finding.incident for finding in hunt.findings]
        shown = {
            one.verdict: found.charts
            for one, found in zip(incidents, evidence(incidents, hunt.traffic, hunt.model.home), strict=True)
        }
    (calls,), (gaps,) = (chart.series for chart in shown["beacon"])
    assert calls.x == (START + np.arange(100) * 300).tolist()
    assert [
        (low <= 300 < high, count) for low, high, count in zip(gaps.x, gaps.ends, gaps.y, strict=True) if count
    ] == [(True, 99)]
    assert shown["scan"][0].series[0].y == list(range(1, 51))
    assert [series.y[-1] for series in shown["exfiltration"][0].series] == [4e8, 500]


def test_every_behaviour_has_a_picture_and_generated_domains_are_not_an_incident_each(tmp_path):
    names = "slow-sweep slow-guessing-ssh lateral-rdp dns-tunnel-1m generated-domains long-session short-infection"
    day = Company(16, seed=100, rate=1).day(1, attacks={name: ATTACKS[name] for name in names.split()})
    write_zeek_folder(day.records, tmp_path / "logs")
    with hunted(as_input(tmp_path / "logs")) as hunt:
        incidents = [finding.incident for finding in hunt.distinct()[0]]
        assert all(found.charts for found in evidence(incidents, hunt.traffic, hunt.model.home))
    verdicts = [incident.verdict for incident in incidents]
    assert {ATTACKS[name].behaviour for name in names.split()} <= set(verdicts)
    assert verdicts.count("generated-domains") <= 2  # the device's and the resolver's


def test_a_page_is_bounded_keeps_names_as_text_and_may_be_empty(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_PICTURES", 2)
    hostile = "<script>$x_$</script>\u202e"
    with hunted(as_input(connections(np.arange(100) * 300, dst_ip="203.0.113.9", src_name=hostile))) as hunt:
        (one,) = hunt.findings
        many = [replace(one, host=host, incident=replace(one.incident, id=host)) for host in hosts(3000)]
        report.hunt_page(replace(hunt, findings=[one, *many]), hostile).save(tmp_path / "many.html")
        report.hunt_page(replace(hunt, findings=[]), "quiet").save(tmp_path / "none.html")
    page = Page(tmp_path / "many.html")
    assert "script" not in page.tags and "\u202e" not in page.text and "&lt;script&gt;" in page.text
    assert any("<script>$x_$" in (text or "") for text in page.figures[0])
    assert len(page.text) < 400_000 and "2,999 more" in page.text
    page = Page(tmp_path / "none.html")
    assert "No findings." in page.text and len(page.figures) == 1 and page.row("10.0.0.2")[-3] == "100"


def test_the_internets_probing_is_one_low_incident_a_day_with_the_sources_that_matter(data):
    first, *later = sorted((data / "networks" / "exposed-server").iterdir())
    incidents = list(package.Detector.train(first).detect(package.read(*later)))
    rows = package.read(*later).collect().filter(dst_ip="64.225.56.201")
    answered = rows.filter(pl.col("dst_bytes") > 0, dst_port=22)
    guessing = answered.group_by("src_ip").len().filter(pl.col("len") >= 100)["src_ip"]
    scanning = rows.group_by("src_ip").agg(pl.n_unique("dst_port")).filter(pl.col("dst_port") >= 100)["src_ip"]
    assert (len(guessing), len(scanning)) == (7, 23)
    for verdict, sources, busiest in (
        ("password-guessing", guessing, "88.218.249.242"),
        ("scan", scanning, "165.154.254.36"),
    ):
        own = [incident for incident in incidents if incident.verdict == verdict]
        assert [incident.severity for incident in own] == [3, 3] and own[0].sources[0] == busiest
        assert all(len(incident.sources) <= 50 and incident.end - incident.start < 27 * 3600 for incident in own)
        for form in FORMATS.values():
            assert all(source in "".join(map(form.incident, own)) for source in sources)


def test_a_model_excuses_what_it_knows_and_one_without_behaviours_says_so(caplog):
    model = package.Detector.train(BEACON)
    later = connections(np.arange(100) * 300, START + 86400, dst_ip="203.0.113.9")
    assert package.hunt(later) and not package.hunt(later, model)
    del model.baselines["behaviours"]
    assert not package.hunt(later, model) and "the behaviours are off" in caplog.text


def test_no_warning_speaks_of_a_model_that_there_is_not(vedette, tmp_path):
    write_zeek_log(connections(np.arange(400) * 60, dst_ip="203.0.113.9"), tmp_path / "conn.log")
    done = vedette("hunt", "conn.log", cwd=tmp_path)
    assert "beacon" in done.stdout and "model" not in done.stderr


@pytest.fixture(scope="module")
def hunted_company():
    day = Company(150, seed=101, rate=0.5).day(1, attacks=[name for name in ATTACKS if "dns" in name])
    return day, package.hunt(package.read(day.connections().drop("label"), day.lookups()))


def test_a_team_that_logs_in_to_its_servers_is_no_lateral_movement(hunted_company):
    day, findings = hunted_company
    logins = day.connections().filter(dst_port=22, state="SF").group_by("dst_ip").agg(users=pl.n_unique("src_ip"))
    shared = set(logins.filter(pl.col("users") >= 3)["dst_ip"])
    moves = [one.incident for one in findings if one.incident.verdict == "lateral-movement"]
    reached = {target for incident in moves if incident.ports == [22] for target in incident.targets}
    assert shared and reached and not shared & reached


def test_a_resolver_is_neither_a_suspect_nor_a_user_of_its_clients_tunnel(hunted_company):
    day, findings = hunted_company
    tunnels = [one for one in findings if one.incident.verdict == "dns-tunnel"]
    assert any(one.incident.source_count > 1 for one in tunnels)
    assert {one.host for one in tunnels} <= {host for case in day.attacks for host in case.hosts}
    assert all("used by no other device" in one.incident.reason for one in tunnels)


@pytest.mark.parametrize("receives_mail", [True, False])
def test_only_a_host_that_receives_mail_may_send_it_to_many(receives_mail):
    peers, server = hosts(6, "203.0"), "10.0.0.25"
    sent = connections(np.arange(6) * 60, src_ip=server, dst_ip=peers, dst_port=25)
    received = connections(np.arange(6) * 60, src_ip=peers, dst_ip=server, dst_port=25 if receives_mail else 443)
    verdicts = [one.incident.verdict for one in package.hunt(merged(sent, received)) if one.severity != "info"]
    assert verdicts == ([] if receives_mail else ["rare-destination"])
