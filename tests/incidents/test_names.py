"""Names in incidents, alerts and the allow-list."""

import csv
import json
import re

import polars as pl
import pytest

from tests.geoip import write_mmdb
from tests.incidents.samples import NAMED, incident_of, named_incident, table_incident
from tests.incidents.test_formats import HOSTILE, flagged, leaves
from vedette.account import Account
from vedette.alerts.formats import FORMATS
from vedette.errors import VedetteError
from vedette.incidents import builder
from vedette.incidents.allow import AllowList, append, entries_for, remove
from vedette.incidents.enrichment import enriched
from vedette.incidents.grouping import Grouper
from vedette.incidents.incident import Incident, Reason
from vedette.incidents.suppression import Rules
from vedette.names.owners import Owners
from vedette.sensor.receivers import AlertFile
from vedette.store.store import Store
from vedette.text import FORMULA_START


def calls(names, **columns):
    """A connection to each name, all between the same two hosts."""
    return NAMED[[0] * len(names)].with_columns(dst_name=pl.Series(names, dtype=pl.String), **columns)


def built(rows, batch=1000):
    """The one incident that these rows make when all are suspicious."""
    ids = dict.fromkeys(("src_id", "dst_id"), pl.lit(1, pl.UInt64)) | {"port_id": pl.lit(443, pl.UInt32)}
    rows = rows.with_columns(
        **ids, clock=0, score=2.0, cluster=0, failed=0, direction=pl.lit("outbound"), verdict=pl.lit("unusual")
    )
    grouper = Grouper(Account())
    incidents = builder.IncidentBuilder([], lambda rows: [[Reason("", "", "")]] * len(rows))
    for part in rows.iter_slices(batch):
        incidents.add(grouper.add(part))
    (incident,) = incidents.close()
    return incident


def test_an_incident_lists_its_names():
    incident = built(NAMED)
    assert incident.domains == ["ws.pusher.com", "q7x1.duckdns.org", "q7x1.cloudfront.net"]
    assert (incident.domain_count, incident.all_named) == (3, False)
    assert (incident.devices, incident.ids_alerts, incident.techniques) == (["laptop"], ["ET INFO Dynamic DNS"], [])
    assert [example.get("dst_name") for example in incident.examples] == NAMED["dst_name"].to_list()


def test_input_without_names_gives_the_incident_that_null_names_give():
    names = ["dst_name", "src_name", "ja4", "http_method", "user_agent", "ids_alert"]
    assert built(NAMED.tail(1)) == built(NAMED.tail(1).drop(names))
    assert built(NAMED.tail(1)).domains == []


@pytest.mark.parametrize(
    ("names", "domains", "count", "all_named"),
    [
        ([*(f"q{n}.tunnel.example" for n in range(600)), "www.late.com"], ["tunnel.example", "late.com"], 2, True),
        ([*(f"www.q{n}.com" for n in range(600)), None, "q0.com"], [f"q{n}.com" for n in range(8)], 255, False),
        (["a.example.com"] * 300 + [None] + ["b.example.com"] * 300, ["a.example.com", "b.example.com"], 2, False),
    ],
)
def test_many_names_become_domains_at_any_batch_size(monkeypatch, names, domains, count, all_named):
    whole = built(calls(names))
    assert (whole.domains, whole.domain_count, whole.all_named) == (domains, count, all_named)
    monkeypatch.setattr(builder, "_SPARE_ROWS", 0)
    assert built(calls(names), batch=37) == whole


def test_an_incident_stored_without_names_opens():
    stored = incident_of(NAMED).to_dict()
    old = dict(list(stored.items())[: list(stored).index("domains")])
    assert Incident.from_dict(old).to_dict() == stored


def test_internationalised_names_are_punycode():
    names = ["bücher.example", "例え.テスト", "plain.example"]
    assert built(calls(names)).domains == [name.encode("idna").decode() for name in names]
    assert built(calls(["ｇoogle.com"])).domains[0].startswith("xn--")
    incident = built(calls(["аpple.com"], src_name=pl.lit("jürgen")))
    assert (incident.domains, incident.devices) == (["xn--pple-43d.com"], ["xn--jrgen-kva"])
    assert incident.examples[0]["dst_name"] == "xn--pple-43d.com"


@pytest.fixture
def geoip(tmp_path):
    network = {"autonomous_system_number": 64500, "autonomous_system_organization": "Example Net"}
    records = {"asn": network, "country": {"country": {"iso_code": "US"}}}
    return [write_mmdb(tmp_path / f"{name}.mmdb", {"44.201.0.0/16": record}) for name, record in records.items()]


def test_text_shows_what_is_known_beside_each_host(geoip):
    scan = incident_of(NAMED.with_columns(src_ip=pl.lit("162.142.125.9"), dst_ip=pl.lit("10.0.0.80")))
    named, scan, table = enriched([named_incident(), scan, table_incident()], Owners(geoip))
    line = FORMATS["text"].incident(named)
    assert (
        "  10.0.1.21 (laptop) -> 44.201.116.124 [AWS, AS64500 Example Net, US] "
        "(ws.pusher.com, q7x1.duckdns.org [dynamic DNS], q7x1.cloudfront.net [shared host]) on tcp/443  "
    ) in line
    assert line.endswith("  T1071.001 T1568  Suricata: ET INFO Dynamic DNS")
    assert "  162.142.125.9 [censys scanner] -> 10.0.0.80 on " in FORMATS["text"].incident(scan)
    assert table == table_incident()


def test_csv_ends_with_the_names():
    form = FORMATS["csv"]
    header, row = csv.reader([form.header, form.incident(named_incident(devices=["bob's phone", "tv"]))])
    assert header[-4:] == ["examples", "domains", "devices", "techniques"]
    assert row[-3:] == ["ws.pusher.com q7x1.duckdns.org q7x1.cloudfront.net", r"bob's\x20phone tv", "T1071.001 T1568"]


def test_json_uses_the_standard_fields():
    eve, ecs = (dict(leaves(json.loads(FORMATS[name].incident(named_incident())))) for name in ("eve", "ecs"))
    assert eve["tls.sni"] == ecs["destination.domain"] == "ws.pusher.com"
    assert eve["alert.metadata.domains"] == ecs["vedette.domains"] == ecs["related.hosts"][:3]
    assert eve["alert.metadata.devices"] == [ecs["source.domain"]] == ["laptop"]
    assert eve["alert.metadata.mitre_technique_id"] == ecs["threat.technique.id"] == ["T1071.001", "T1568"]
    owner = [ecs[f"destination.{name}"] for name in ("as.number", "as.organization.name", "geo.country_iso_code")]
    assert owner == [64500, "Example Net", "US"]


def test_each_connection_shows_its_own_names():
    lines = {name: b"".join(FORMATS[name].rows(flagged(NAMED), False)).decode().splitlines() for name in FORMATS}
    assert "10.0.1.21 (laptop) -> 44.201.116.124 (q7x1.duckdns.org) on tcp/443" in lines["text"][1]
    assert lines["text"][1].endswith("Suricata: ET INFO Dynamic DNS")
    assert "10.0.1.21 -> 44.201.116.124 on tcp/443" in lines["text"][3]
    eve, ecs = (list(map(json.loads, lines[name])) for name in ("eve", "ecs"))
    assert [{key: event[key] for key in ("tls", "quic", "http") if key in event} for event in eve] == [
        {"tls": {"sni": "ws.pusher.com"}}, {"http": {"hostname": "q7x1.duckdns.org"}},
        {"quic": {"sni": "q7x1.cloudfront.net"}}, {},
    ]  # fmt: skip
    assert [event["destination"].get("domain") for event in ecs] == NAMED["dst_name"].to_list()
    assert [event.get("http") for event in ecs] == [None, {"request": {"method": "GET"}}, None, None]


@pytest.mark.parametrize("name", FORMATS)
def test_a_strangers_name_stays_text(name):
    for text in HOSTILE:
        rows = calls([text], **dict.fromkeys(("src_name", "user_agent", "http_method", "ids_alert"), pl.lit(text)))
        lines = [
            FORMATS[name].incident(*enriched([built(rows)])),
            b"".join(FORMATS[name].rows(flagged(rows), False)).decode()[:-1],
        ]
        assert all(map(str.isprintable, lines))
        if name == "csv":
            assert not any(re.match(FORMULA_START, cell) for row in csv.reader(lines) for cell in row)
        elif name == "ecs":
            assert [json.loads(line)["user_agent"]["original"] for line in lines] == [text, text]


def test_the_incidents_command_shows_names_and_owners(vedette, tmp_path, geoip):
    with Store(tmp_path / "state") as store:
        store.save([named_incident(enrichment={}, domain_count=12)])
    shown = vedette("incidents", "3fa2", "--state", store.folder, "--geoip", geoip[0], "--geoip", geoip[1]).stdout
    assert (
        "\nDevices   laptop\nTo        44.201.116.124 [AWS, AS64500 Example Net, US]\nDomains   ws.pusher.com, "
        in shown
    )
    assert "and 9 more\n" in shown and "\nATT&CK    T1071.001, T1568\nSuricata  ET INFO Dynamic DNS\n" in shown
    assert "44.201.116.124 [AWS] (ws.pusher.com" in vedette("incidents", "--state", store.folder).stdout
    assert "not a MaxMind DB" in vedette("incidents", "--state", store.folder, "--geoip", __file__, code=1).stderr


def allow_list(tmp_path, text):
    (tmp_path / "allow.toml").write_text(f"[[allow]]\n{text}")
    return AllowList.load(tmp_path / "allow.toml")


@pytest.mark.parametrize(
    ("domain", "covered", "not_covered"),
    [
        ("Example.com.", "example.com a.b.example.com", "badexample.com example.com.evil.org com"),
        ("a.example.com", "a.example.com b.a.example.com", "example.com ba.example.com"),
        ("cloudfront.net", "cloudfront.net", "q7x1.cloudfront.net"),
        ("duckdns.org", "duckdns.org", "q7x1.duckdns.org"),
        ("windows.net", "login.windows.net", "q7x1.blob.core.windows.net"),
        ("com", "com", "example.com"),
        ("q7x1.duckdns.org", "q7x1.duckdns.org www.q7x1.duckdns.org", "q7x2.duckdns.org"),
        ("*.cloudfront.net", "q7x1.cloudfront.net", "cloudfront.net xcloudfront.net"),
        ("corp.lan", "dc1.corp.lan", "other.lan"),
        ("bücher.example", "xn--bcher-kva.example www.bücher.example", "bucher.example"),
    ],
)
def test_a_domain_covers_its_owners_subdomains_only(tmp_path, domain, covered, not_covered):
    allow, names = allow_list(tmp_path, f'domain = "{domain}"'), [*covered.split(), *not_covered.split(), None]
    assert calls(names).filter(allow.matches(calls(names)))["dst_name"].to_list() == covered.split()
    assert not allow.matches(NAMED.drop("dst_name")).any() and not len(allow.matches(NAMED.clear()))


def test_a_device_is_matched_in_any_case_and_with_the_other_keys(tmp_path):
    allow = allow_list(tmp_path, 'device = ["tv", "LAPTOP"]\ndomain = ["pusher.com", "*.duckdns.org"]')
    assert allow.matches(NAMED).tolist() == [True, True, False, False]
    assert allow.matches(NAMED.with_columns(src_name=pl.lit("Laptop"))).sum() == 2
    assert not allow.matches(NAMED.drop("src_name")).any()


@pytest.mark.parametrize("value", ['""', '"*"', '"a.*.com"', '".a.com"', '"https://a.com/"', '"10.0.0.1"', "5"])
def test_a_wrong_domain_is_refused(tmp_path, value):
    with pytest.raises(VedetteError, match="entry 1: domain: "):
        allow_list(tmp_path, f"domain = {value}")


def test_an_entry_from_a_named_incident_follows_the_service(tmp_path):
    path, rows = tmp_path / "allow.toml", NAMED.head(3)
    (entry,) = entries_for(built(rows))
    append(path, entry)
    rules, found = Rules(allow=AllowList.load(path)), {"score": 2, "direction": pl.lit("outbound")}
    assert set(rules.status(rows.with_columns(dst_ip=pl.lit("192.0.2.1"), **found))) == {"allowed"}
    assert set(rules.status(calls(["other.com", "other.duckdns.org", None], **found))) == {None}
    remove(path, entry)
    assert path.read_text() == ""


@pytest.mark.parametrize("name", [None, "*.com", "192.0.2.1", "0.0.0.0/0", "::/0"])
def test_an_entry_keeps_to_addresses_where_names_would_not_do(name):
    (entry,) = entries_for(built(calls([name], src_name=pl.lit(name, pl.String))))
    assert (entry.rule.devices, entry.rule.destinations) == (("10.0.1.21",), ("44.201.116.124",))


def test_a_sensors_alerts_show_owners(tmp_path, geoip):
    receiver = AlertFile("ecs", tmp_path / "alerts")
    receiver.owners = Owners(geoip)
    receiver.send([named_incident(enrichment={})])
    assert json.loads(receiver.path.read_text())["destination"]["geo"] == {"country_iso_code": "US"}
