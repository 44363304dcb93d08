import csv
import json
import re
from datetime import datetime
from ipaddress import ip_address

import polars as pl
import pytest

from tests.incidents.samples import NAMED, incident_of, kinds, named_incident, table_incident
from vedette.alerts.formats import FORMATS, spreadsheet_safe
from vedette.incidents.capture_filter import capture_filter
from vedette.simulate.office import office_day
from vedette.text import FORMULA_START

KINDS = kinds(office_day(1, attacks=["scan", "sweep", "flood", "beacon"], workstations=4))
HOSTILE = ["=1+1", "@x", "-2", '\x1b[2J"a",\\', "a\nb\r", "\x9b\x7f\u202e\u2028é", "{}", "^.*$"]
every_format = pytest.mark.parametrize("name", FORMATS)


def flagged(frame, verdict="unusual"):
    reason = pl.when(pl.int_range(pl.len()) != 1).then(pl.lit("too many ports"))
    return frame.with_columns(
        verdict=pl.lit(verdict), score=pl.lit(1.25, pl.Float32), incident=pl.lit("3fa2"), reason=reason
    )


MIXED = flagged(KINDS["mixed"].tail(5)).with_columns(label=None)
TABLE = flagged(
    pl.DataFrame({"proto": ["unas", None], "src_ip": [1, 2], "ts": [3, 4], "duration": [float("nan"), 1e99]})
)


def outputs(name):
    """A line of every kind that a format can write."""
    form = FORMATS[name]
    incidents = [*map(incident_of, KINDS.values()), table_incident(), named_incident()]
    frames = (
        MIXED,
        MIXED.drop("duration", "state", "dst_packets"),
        MIXED.with_columns(duration=None),
        TABLE,
        flagged(NAMED),
    )
    return [
        *map(form.incident, incidents),
        *(line for frame in frames for line in b"".join(form.rows(frame, False)).decode().splitlines()),
    ]


def leaves(tree, path=""):
    for key, value in tree.items():
        yield from leaves(value, f"{path}{key}.") if isinstance(value, dict) else [(path + key, value)]


@every_format
@pytest.mark.parametrize("kind", KINDS)
def test_an_incident_is_one_line_that_says_what_and_why(name, kind):
    incident = incident_of(KINDS[kind])
    line = FORMATS[name].incident(incident)
    assert line.isprintable()
    assert all(part in line for part in (incident.id, incident.verdict, incident.reason, "2025-03-04"))
    if name != "text":
        parts = (
            capture_filter(incident),
            *incident.sources,
            *incident.targets,
            incident.connections,
            incident.examples[-1]["src_port"],
        )
        assert all(str(part) in line for part in parts)


@every_format
@pytest.mark.parametrize("frame", [MIXED, TABLE], ids=["traffic", "table"])
def test_rows_are_a_line_each_however_they_are_batched(name, frame):
    form = FORMATS[name]
    whole = b"".join(form.rows(frame, True)).decode()
    assert whole.count("\n") == len(frame) + bool(form.header)
    assert whole.count("3fa2") == len(frame)
    assert not b"".join([*form.rows(frame.clear(), False), *form.rows(pl.DataFrame(), True)])
    if frame is MIXED:
        assert whole == "".join(
            b"".join(form.rows(part, not place)).decode() for place, part in enumerate(frame.iter_slices(1))
        )


@every_format
@pytest.mark.parametrize("text", HOSTILE)
def test_a_strangers_text_stays_text(name, text):
    form = FORMATS[name]
    table = pl.DataFrame({text: [text], "kind": pl.Series([text], dtype=pl.Enum([text]))})
    traffic = MIXED.head(1).with_columns(label=pl.lit(text), src_ip=pl.lit(text))
    written = (
        form.incident(table_incident(text))
        + "\n"
        + "".join(b"".join(form.rows(flagged(rows, text), True)).decode() for rows in (table, traffic))
    )
    lines = written.split("\n")[:-1]
    assert len(lines) == 3 + 2 * bool(form.header)
    assert all(map(str.isprintable, lines))
    if name == "csv":
        assert not any(re.match(FORMULA_START, cell) for row in csv.reader(lines) for cell in row)
    elif name != "text":
        for line in lines:
            event = dict(leaves(json.loads(line, parse_constant=pytest.fail)))
            assert event.get("rule.name") == text or event["alert.metadata.verdict"] == [text]


def test_text_reads_at_a_glance():
    line = FORMATS["text"].incident(incident_of(KINDS["scan"], start=0.0, end=31.0, sources=["10.0.1.9"]))
    assert line == (
        "1970-01-01 00:00:00Z  high    3fa21b9c04d7  unusual  10.0.1.9 -> 10.0.0.10 on 1,000 tcp ports  "
        "1,000 connections in 31 s  1,000 ports in a minute; baseline: at most 3"
    )
    assert re.search(
        r"  3,\d{3} hosts -> 10.0.0.80 on tcp/443  ", FORMATS["text"].incident(incident_of(KINDS["flood"]))
    )


def test_csv_reads_back():
    form, incident = FORMATS["csv"], incident_of(KINDS["flood"])
    (row,) = csv.DictReader([form.header, form.incident(incident)])
    assert datetime.fromisoformat(row["start"]).timestamp() == incident.start
    assert (row["sources"].split(), int(row["source_count"])) == (incident.sources, incident.source_count)
    assert [example["src_ip"] for example in json.loads(row["examples"])] == incident.sources[:3]
    assert pl.read_csv(b"".join(form.rows(MIXED, True)), schema=MIXED.cast({"label": pl.String}).schema).equals(MIXED)


def test_eve_keeps_the_sign_of_zero():
    lines = b"".join(FORMATS["eve"].rows(flagged(pl.DataFrame({"gap": [0.0, -0.0, 0.0]})), True)).splitlines()
    assert [json.loads(line)["alert"]["metadata"]["gap"] for line in lines] == [["0.0"], ["-0.0"], ["0.0"]]


def test_eve_keeps_to_suricatas_schema():
    types = {
        str: "timestamp event_type src_ip dest_ip proto community_id alert.action alert.signature "
        "alert.category flow.start flow.end tls.sni quic.sni http.hostname",
        int: "src_port dest_port icmp_type alert.gid alert.signature_id alert.rev alert.severity "
        "flow.pkts_toserver flow.pkts_toclient",
    }  # from etc/schema.json in Suricata's source
    for line in outputs("eve"):
        event = dict(leaves(json.loads(line)))
        for key, value in event.items():
            if key.startswith("alert.metadata."):
                assert isinstance(value, list) and {type(item) for item in value} == {str}
            else:
                assert key in types[type(value)].split()
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+0000", event["timestamp"])
        assert len(event["alert.metadata.incident"]) == 1
        assert ("dest_port" in event) == (event.get("proto") in ("TCP", "UDP"))


def test_ecs_keeps_to_elastics_field_reference():
    types = {
        str: "@timestamp message ecs.version event.kind event.module event.dataset event.reason event.start event.end "
        "rule.name source.ip destination.ip network.type network.transport network.community_id observer.type "
        "observer.product observer.version source.domain destination.domain destination.as.organization.name "
        "destination.geo.country_iso_code threat.framework http.request.method user_agent.original",
        int: "event.severity event.duration source.port source.packets destination.port destination.packets "
        "destination.as.number",
        float: "event.risk_score",
        list: "event.category event.type related.ip related.hosts threat.technique.id",
    }
    for line in outputs("ecs"):
        event = dict(leaves(json.loads(line, parse_constant=pytest.fail)))
        assert all(key.startswith("vedette.") or key in types[type(value)].split() for key, value in event.items())
        assert event["event.kind"] == "alert" and "intrusion_detection" in event["event.category"]
        assert datetime.fromisoformat(event["@timestamp"]).tzname() == "UTC"
        if "event.end" in event:
            start, end = (datetime.fromisoformat(event[f"event.{edge}"]) for edge in ("start", "end"))
            assert event["event.duration"] == pytest.approx((end - start).total_seconds() * 1e9, abs=1000)
            assert event["network.type"] == f"ipv{ip_address(event['source.ip']).version}"


@pytest.mark.parametrize("name", ["eve", "ecs"])
def test_a_connection_is_the_same_event_alone_and_as_an_incident(name):
    for frame in KINDS["mixed"].with_columns(pl.col("ts").dt.truncate("1s")).tail(4).iter_slices(1):
        alone = dict(leaves(json.loads(b"".join(FORMATS[name].rows(flagged(frame), True)))))
        incident = incident_of(frame, id="3fa2", score=1.25, severity=2)
        whole = dict(leaves(json.loads(FORMATS[name].incident(incident))))
        differing = {key for key in alone.keys() & whole.keys() if alone[key] != whole[key]}
        assert differing in ({"event.reason"}, {"alert.metadata.reason"})


def test_spreadsheet_safe_changes_only_what_it_must():
    assert spreadsheet_safe(MIXED).equals(MIXED) and spreadsheet_safe(MIXED).schema == MIXED.schema
    frame = pl.DataFrame({"=a": ["-1", "a-b", None], "'=a": [-1, 2, 3]})
    assert spreadsheet_safe(frame).to_dict(as_series=False) == {"'=a": ["'-1", "a-b", None], "'=a'": [-1, 2, 3]}
