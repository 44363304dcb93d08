"""Firewalls, clouds and hosts. The lines are written after each format's documentation."""

import json
import os
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from tests.sensor.lab import following
from tests.sources import log_writers
from tests.sources.log_writers import LOG_WRITERS
from vedette import Detector, read
from vedette.connections import Traffic
from vedette.detector.hunting import hunt
from vedette.errors import VedetteError
from vedette.simulate.office import office_day
from vedette.sources import streams
from vedette.sources.key_values import key_values
from vedette.sources.syslog import syslog_times

ENDS = ("src_ip", "src_port", "dst_ip", "dst_port", "proto")
WHEN = datetime(2024, 4, 19, 13, 30, tzinfo=UTC)
OTHER = "Apr 19 13:30:00 gw sshd[7]: Accepted publickey for admin from 10.0.0.9 port 50000"


@pytest.fixture
def log(tmp_path):
    def write(*lines, name="some.log"):
        path = tmp_path / name
        path.write_text("".join((line if isinstance(line, str) else json.dumps(line)) + "\n" for line in lines))
        os.utime(path, (WHEN.timestamp() + 3600,) * 2)
        return path

    return write


def rows_of(path, *columns):
    return read(path).collect().select(*ENDS, *columns).rows()


def followed(path, follower=None):
    if follower is None:
        follower = following(path)
    batches = [Traffic(batch.rows, batch.lookups) for batch in follower.read()]
    if pairing := follower.feeds[0]._pairing:
        batches.append(Traffic(pairing.flush()))
    list(follower.finish())
    return Traffic.concat(batches)


def test_filterlog(log):
    start = '<134>1 2024-04-19T15:30:00+02:00 gw filterlog 42 - [meta sequenceId="1"] 5,,,0abc,em0,match,'
    path = log(
        OTHER,
        start + "block,in,4,0x0,,64,1,0,DF,6,tcp,60,203.0.113.9,10.0.0.5,51234,22,0,S,1,,64240,,mss",
        start + "pass,out,6,0x00,0x00000,64,UDP,17,41,2001:db8::1,2001:db8::2,54673,53,41",
        start + "pass,in,4,0x0,,64,1,0,none,1,icmp,84,10.0.0.5,192.0.2.1,request,4321,1",
        start + "pass,in,4,0xc0,,1,0,0,DF,2,igmp,32,10.0.0.5,239.255.255.250,datalength=8",
        start + "block,in,4,0x0,,64,1,1480,none,17,udp,60,203.0.113.9,10.0.0.5,",
    )
    assert rows_of(path, "state", "ts") == [
        ("203.0.113.9", 51234, "10.0.0.5", 22, "tcp", "S0", WHEN),
        ("2001:db8::1", 54673, "2001:db8::2", 53, "udp", "S1", WHEN),
        ("10.0.0.5", 8, "192.0.2.1", 0, "icmp", "S1", WHEN),
        ("10.0.0.5", 0, "239.255.255.250", 0, "igmp", "S1", WHEN),
    ]
    (source := read(path)).collect()
    assert source.account.counts == {"lines skipped: other messages": 1, "packets skipped: later fragments": 1}


def test_netfilter(log):
    start, ends = (
        "Apr 19 13:30:00 adblock kernel: [ 12.5] ",
        "IN=eth0 OUT= MAC=02:00 SRC=203.0.113.9 DST=10.0.0.5 LEN=60 ",
    )
    six = "SRC=2001:0db8:0000:0000:0000:0000:0000:0001 DST=2001:0db8:0000:0000:0000:0000:0000:0002"
    path = log(
        start + "[UFW BLOCK] " + ends + "DF PROTO=TCP SPT=4000 DPT=22 WINDOW=1024 RES=0x00 SYN URGP=0 ",
        start + "[WAN_IN-3-A]" + ends + "PROTO=TCP SPT=4001 DPT=80 WINDOW=1024 RES=0x00 SYN URGP=0 ",
        start + "[WAN_IN-3-A]" + ends + "PROTO=TCP SPT=4001 DPT=80 WINDOW=1024 RES=0x00 ACK PSH URGP=0 ",
        start + "[WAN_IN-9-D]" + ends + "PROTO=ICMP TYPE=3 CODE=1 [SRC=10.0.0.5 DST=192.0.2.1 PROTO=UDP SPT=1 DPT=2 ]",
        start + f"IN= OUT=eth0 {six} LEN=104 TC=0 HOPLIMIT=64 FLOWLBL=0 PROTO=ICMPv6 TYPE=128 CODE=0 ID=3 SEQ=1",
    )
    assert rows_of(path, "state", "ts") == [
        ("203.0.113.9", 4000, "10.0.0.5", 22, "tcp", "S0", WHEN),
        ("203.0.113.9", 4001, "10.0.0.5", 80, "tcp", "S1", WHEN),
        ("203.0.113.9", 3, "10.0.0.5", 1, "icmp", "S0", WHEN),
        ("2001:db8::1", 128, "2001:db8::2", 129, "icmp", "S1", WHEN),
    ]
    (source := read(path)).collect()
    assert [number for what, number in source.account.counts.items() if "taken as allowed" in what] == [1]


def test_fortigate(log):
    start = 'date=2024-04-19 time=15:30:10 tz="+0200" type="traffic" srcname="x srcip=6.6.6.6" srcip=10.0.0.5 '
    session = "srcport=4000 dstip=192.0.2.1 dstport=443 proto=6 duration=10 "
    path = log(
        start + session + 'logid="0000000020" action="accept" sentbyte=100 rcvdbyte=100 sentpkt=1 rcvdpkt=1',
        start + session + 'logid="0000000013" action="close" sentbyte=1520 rcvdbyte=2520 sentpkt=10 rcvdpkt=10',
        'date=2024-04-19 time=15:30:10 type="event" subtype="system" msg="type=\\"traffic\\" "',
        "<189>eventtime=1713533400,type=traffic,srcip=10.0.0.5,dstip=192.0.2.1,proto=1,service=PING,action=deny",
    )
    assert rows_of(path, "ts", "duration", "state", "src_bytes", "dst_bytes") == [
        ("10.0.0.5", 4000, "192.0.2.1", 443, "tcp", WHEN, 10, "SF", 1000, 2000),
        ("10.0.0.5", 8, "192.0.2.1", 0, "icmp", WHEN, 0, "S0", 0, 0),
    ]


def test_key_values_are_the_first_outside_quotes():
    text = b'a=1 b="x a=2, \\" y" a=3 FLAG\n\nba=4,b= a="open\n<5>a=\xff\n'
    expected = [("1", 'x a=2, \\" y', "FLAG"), (None, None, None), ("open", None, None), ("\ufffd", None, None)]
    assert key_values(text, ("a", "b", "FLAG"), 4).rows() == expected


@pytest.mark.parametrize("before", ["", "<14>Apr 19 13:30:01 pc firewall: "])
def test_windows_firewall(log, before):
    path = log(
        before + "2024-04-19 15:30:00 DROP TCP 203.0.113.9 10.0.0.5 4000 445 52 S 1 0 64240 - - - RECEIVE 4",
        before + "2024-04-19 15:30:00 ALLOW ICMP 10.0.0.5 192.0.2.1 - - 0 - - - - 8 0 - SEND",
    )
    assert read(path, timezone="Europe/Prague").collect().select(*ENDS, "state", "ts").rows() == [
        ("203.0.113.9", 4000, "10.0.0.5", 445, "tcp", "S0", WHEN),
        ("10.0.0.5", 8, "192.0.2.1", 0, "icmp", "S1", WHEN),
    ]


def test_aws_with_chosen_fields(log):
    path = log(
        "interface-id srcaddr dstaddr pkt-srcaddr pkt-dstaddr dstport srcport protocol packets bytes start end "
        "tcp-flags",
        "eni-1 192.0.2.1 10.0.0.1 192.0.2.1 10.0.0.5 4000 443 6 10 2520 1713533400 1713533410 19",
        "eni-1 - - - - - - - - - 1713533400 1713533410 -",
        "eni-1 10.0.0.1 192.0.2.1 10.0.0.5 192.0.2.1 443 4000 6 10 1520 1713533400 1713533410 3",
    )
    assert rows_of(path, "state", "src_bytes", "dst_bytes") == [
        ("10.0.0.5", 4000, "192.0.2.1", 443, "tcp", "SF", 1000, 2000)
    ]


@pytest.mark.parametrize("before", ["", "2024-04-19T13:30:00.000Z ", "<14>Apr 19 13:30:01 relay vpc: "])
def test_aws_default_fields(log, before):
    path = log(
        before + "2 123456789010 eni-12ab 203.0.113.9 10.0.0.5 53 3389 6 1 40 1713533400 1713533410 REJECT OK",
        before + "2 123456789010 eni-12ab - - - - - - - 1713533400 1713533410 - NODATA",
    )
    assert rows_of(path, "dst_packets", "ts") == [("203.0.113.9", 53, "10.0.0.5", 3389, "tcp", 0, WHEN)]


def test_a_ping_pairs_with_its_reply_though_no_type_is_logged(log):
    ends = "10.0.0.5 192.0.2.1", "192.0.2.1 10.0.0.5"
    path = log(*(f"2 123456789010 eni-12ab {each} 0 0 1 4 336 1713533400 1713533410 ACCEPT OK" for each in ends))
    assert rows_of(path, "dst_packets") == [("10.0.0.5", 0, "192.0.2.1", 0, "icmp", 4)]


@pytest.mark.parametrize("indent", [None, 2])
def test_azure_security_groups(log, indent):
    def flows(*tuples):
        record = {"properties": {"flows": [{"rule": "a", "flows": [{"mac": "000D3A", "flowTuples": tuples}]}]}}
        return log(json.dumps({"records": [record]}, indent=indent))

    allowed, denied = "10.0.0.5,192.0.2.1,4000,443,T,O,A", "1713533420,203.0.113.9,10.0.0.5,4001,53,U,I,D"
    path = flows(denied + ",B,,,,", f"1713533400,{allowed},B,,,,", f"1713533410,{allowed},E,10,1520,10,2520")
    assert rows_of(path, "duration", "src_bytes", "dst_bytes", "dst_packets") == [
        ("10.0.0.5", 4000, "192.0.2.1", 443, "tcp", 10, 1000, 2000, 10),
        ("203.0.113.9", 4001, "10.0.0.5", 53, "udp", 0, 0, 0, 0),
    ]
    assert read(flows(f"1713533400,{allowed}", denied)).collect()["state"].to_list() == ["S1", "S0"]


def test_google_cloud_as_gcloud_prints_it(log):
    def entry(src, src_port, dst, dst_port, size):
        ends = {"src_ip": src, "src_port": src_port, "dest_ip": dst, "dest_port": dst_port, "protocol": 6}
        times = {"start_time": "2024-04-19T13:30:00.000000001Z", "end_time": "2024-04-19T13:30:02Z"}
        return {"jsonPayload": {"connection": ends, "bytes_sent": size, "packets_sent": "8", **times}}

    entries = [entry("192.0.2.1", 443, "10.0.0.5", 4000, "900"), entry("10.0.0.5", 4000, "192.0.2.1", 443, "70")]
    expected = [("10.0.0.5", 4000, "192.0.2.1", 443, "tcp", 2, 70, 900)]
    assert rows_of(log(json.dumps(entries, indent=2)), "duration", "src_bytes", "dst_bytes") == expected


SYSMON_SHAPES = {
    "nxlog": lambda data: {"Hostname": "PC1.corp.example", **data},
    "evtx": lambda data: {"Event": {"System": {"Computer": "PC1.corp.example"}, "EventData": data}},
    "winlogbeat": lambda data: {"winlog": {"computer_name": "PC1", "event_data": data}},
    "wazuh": lambda data: {
        "data": {
            "win": {"system": {"computer": "PC1"}, "eventdata": {k[0].lower() + k[1:]: v for k, v in data.items()}}
        }
    },
    "syslog": lambda data: "<14>Apr 19 13:30:00 pc1 sysmon: " + json.dumps({"Hostname": "PC1", **data}),
}


@pytest.mark.parametrize("shape", SYSMON_SHAPES)
def test_sysmon(log, shape):
    common = {"UtcTime": "2024-04-19 13:30:00.000", "Image": r"C:\a b.exe"}
    lookup = {"QueryName": "Example.com", "QueryStatus": "0", "QueryResults": "type:  5 cdn.example;::ffff:192.0.2.1;"}
    ends = {"Protocol": "tcp", "SourceIp": "10.0.0.5", "DestinationIp": "192.0.2.1"}
    events = [
        {"CommandLine": 'echo "DestinationIp": 1'},
        lookup,
        ends | {"Initiated": "true", "SourcePort": "50000", "DestinationPort": "443"},
        ends | {"Initiated": "false", "SourcePort": "445", "DestinationPort": "50001"},
    ]
    path = log(*(SYSMON_SHAPES[shape](common | event) for event in events))
    for rows, lookups in (Traffic.concat(list(read(path, timezone="Asia/Tokyo").traffic())), followed(path)):
        assert rows.select(*ENDS, "ts", "src_name", "dst_name", "process").rows() == [
            ("10.0.0.5", 50000, "192.0.2.1", 443, "tcp", WHEN, "pc1", "example.com", r"C:\a b.exe"),
            ("192.0.2.1", 50001, "10.0.0.5", 445, "tcp", WHEN, None, None, r"C:\a b.exe"),
        ]
        assert lookups.select("src_ip", "query", "rcode", "process").rows() == [
            ("10.0.0.5", "example.com", "NOERROR", r"C:\a b.exe")
        ]


def test_sysmon_as_ecs(log):
    common = {"@timestamp": "2024-04-19T13:30:00Z", "process": {"executable": "a.exe"}, "host": {"name": "pc1"}}
    common |= {"event": {"provider": "Microsoft-Windows-Sysmon"}}
    ends = {"source": {"ip": "10.0.0.5", "port": 50000}, "destination": {"ip": "192.0.2.1", "port": 443}}
    lookup = common | {"dns": {"question": {"name": "example.com"}, "resolved_ip": ["192.0.2.1"]}}
    path = log(lookup, common | ends | {"network": {"transport": "tcp", "protocol": "https", "direction": "egress"}})
    assert rows_of(path, "dst_name", "process") == [
        ("10.0.0.5", 50000, "192.0.2.1", 443, "tcp", "example.com", "a.exe")
    ]
    assert read(log(lookup)).collect()["dst_port"].to_list() == [53]


@pytest.mark.parametrize("before", ["", "Apr 19 13:30:00 sensor zeek[5]: "])
def test_zeek_as_one_stream(log, before):
    ends = {"ts": 1713533400.0, "id.orig_h": "10.0.0.5", "id.orig_p": 4000, "id.resp_h": "192.0.2.1", "id.resp_p": 443}
    conn = ends | {"_path": "conn", "proto": "tcp", "conn_state": "SF"}
    events = [
        ends | {"_path": "dns", "uid": "D", "query": "a.example", "answers": ["192.0.2.1"]},
        ends | {"_path": "ssl", "uid": "C2", "id.orig_p": 4001, "server_name": "b.example"},
        ends | {"_path": "weird", "uid": "C1"},
        conn | {"_path": "conn_long", "uid": "C1"},
        conn | {"uid": "C1"},
        conn | {"uid": "C2", "id.orig_p": 4001},
    ]
    path = log(*(before + json.dumps(event) for event in events))
    for rows in (read(path).collect(), followed(path).connections):
        assert rows.select("src_port", "dst_name").rows() == [(4000, "a.example"), (4001, "b.example")]


def test_zeek_as_ecs_with_names(log):
    ends = {"@timestamp": "2024-04-19T13:30:00Z", "source.ip": "10.0.0.5", "destination.ip": "192.0.2.1"}
    conn = {"source.port": 4000, "destination.port": 443, "network.transport": "tcp", "zeek.connection.state": "REJ"}
    lookup = {"event.dataset": "zeek.dns", "dns.question.name": "a.example", "dns.resolved_ip": ["192.0.2.1"]}
    path = log(ends | lookup, ends | conn | {"event.dataset": "zeek.connection", "event.duration": 1500000000})
    assert rows_of(path, "state", "duration", "dst_name") == [
        ("10.0.0.5", 4000, "192.0.2.1", 443, "tcp", "REJ", 1.5, "a.example")
    ]


def test_suricata_netflow_events_in_an_envelope_in_syslog(log):
    def event(src, src_port, dst, dst_port, flags):
        counts = {"pkts": 1, "bytes": 54, "start": "2024-04-19T13:30:00.000000+0000"}
        ends = {"src_ip": src, "src_port": src_port, "dest_ip": dst, "dest_port": dst_port, "proto": "TCP"}
        inner = {"event_type": "netflow", **ends, "netflow": counts, "tcp": {"tcp_flags": flags}}
        return "Apr 19 13:30:00 gw suricata[3]: " + json.dumps({"firewall_name": "a", "event": inner})

    path = log(OTHER, event("10.0.0.5", 4000, "192.0.2.1", 81, "02"), event("192.0.2.1", 81, "10.0.0.5", 4000, "14"))
    assert rows_of(path, "state") == [("10.0.0.5", 4000, "192.0.2.1", 81, "tcp", "REJ")]


PIHOLE = [
    f"Apr 19 13:30:00 dnsmasq[811]: {message}"
    for message in (
        "query[A] WWW.example.com from 10.0.0.5",
        "forwarded WWW.example.com to 192.0.2.53",
        "7 10.0.0.5/5000 query[AAAA] www.example.com from 10.0.0.5",
        "query[A] ads.example from 10.0.0.6",
        "gravity blocked ads.example is 0.0.0.0",
        "reply www.example.com is <CNAME>",
        "reply cdn.example.net is 192.0.2.1",
        "reply cdn.example.net is 192.0.2.2",
        "7 10.0.0.5/5000 reply www.example.com is 2001:db8::1 (DNSSEC signed)",
        "query[TXT] none.example from 10.0.0.6",
        "cached none.example is NXDOMAIN",
        "query[A] late.example from 10.0.0.6",
    )
]


@pytest.mark.parametrize("block_bytes", [1 << 20, 400])
def test_dnsmasq_alone(log, monkeypatch, block_bytes):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block_bytes)
    path = log(*PIHOLE)
    for rows, lookups in (Traffic.concat(list(read(path).traffic())), followed(path)):
        assert rows["dst_port"].to_list() == [53] * 5
        assert lookups.select("src_ip", "query", "qtype", "rcode", "answers").rows() == [
            ("10.0.0.5", "www.example.com", "A", "NOERROR", ["192.0.2.1", "192.0.2.2"]),
            ("10.0.0.5", "www.example.com", "AAAA", "NOERROR", ["2001:db8::1"]),
            ("10.0.0.6", "ads.example", "A", "NOERROR", []),
            ("10.0.0.6", "none.example", "TXT", "NXDOMAIN", []),
            ("10.0.0.6", "late.example", "A", None, []),
        ]


def test_dnsmasq_names_flows_beside_it_whenever_it_was_copied(log):
    lookups, flows = log(*PIHOLE), log("time,src,dst,dport", "2024-04-19 13:30:01,10.0.0.5,192.0.2.2,443", name="a.csv")
    os.utime(lookups, (WHEN.timestamp() + 9e7,) * 2)
    assert read(lookups, flows).collect()["dst_name"].to_list() == ["www.example.com"]


def test_one_syslog_with_a_resolver_and_a_firewall_that_begins_late(log):
    packet = "Apr 19 13:30:01 gw kernel: ACCEPT IN=a OUT=b SRC=10.0.0.5 DST=192.0.2.1 PROTO=UDP SPT=4000 DPT=443"
    path = log(OTHER, OTHER + ' "flowTuples": "1713533400,"', *[OTHER] * 4000, *PIHOLE, packet)
    for rows in (read(path).collect(), followed(path).connections):
        assert rows.select("dst_port", "dst_name").rows() == [(443, "www.example.com")]


def test_a_followed_syslog_may_have_nothing_yet(log):
    path = log(*[OTHER] * 5)
    with pytest.raises(VedetteError, match="system log without"):
        read(path)
    follower = following(path)
    assert not list(follower.read())
    log(*[OTHER] * 5, "Apr 19 13:30:01 gw kernel: DROP IN=a OUT= SRC=10.0.0.5 DST=192.0.2.1 PROTO=UDP SPT=1 DPT=2")
    assert followed(path, follower).connections["dst_port"].to_list() == [2]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("<13>Dec 31 23:59:59 a", "2023-12-31T22:59:59"),
        ("Jan  1 00:00:01.25 a", "2023-12-31T23:00:01.25"),
        ("Feb 29 12:00:00 a", "2020-02-29T11:00:00"),
        ("Fri Apr  9 15:30:00 2021 kern.warn", "2021-04-09T13:30:00"),
        ("<13>Apr 19 2021 15:30:00 a", "2021-04-19T13:30:00"),
        ("80 <13>1 2021-04-19T15:30:00.5-01:00 a", "2021-04-19T16:30:00.5"),
        ("2021-04-19T15:30:00+0000 a", "2021-04-19T15:30:00"),
    ],
)
def test_syslog_times(line, expected):
    found = syslog_times(pl.Series([line, "no time"]), "Europe/Prague", datetime(2024, 1, 2, tzinfo=UTC))
    assert found.to_list() == [datetime.fromisoformat(expected + "Z"), None]


@pytest.fixture(scope="module")
def day():
    rows = office_day(1, attacks=["scan", "sweep"], workstations=3)
    return rows.filter(pl.col("proto").is_in(["tcp", "udp"]), ~pl.col("src_ip").str.contains(":"))


def loud(source):
    return {(one.host, one.incident.verdict) for one in hunt(source) if one.incident.verdict in ("scan", "sweep")}


@pytest.mark.parametrize("name", LOG_WRITERS)
def test_a_simulated_day_gives_the_same_loud_incidents(day, name, tmp_path):
    LOG_WRITERS[name](day, path := tmp_path / name)
    planted = set(day.filter(pl.col("label") != "normal").select("src_ip", "label").rows())
    assert len(planted) == 2
    source = read(path)
    if name == "sysmon.json":  # which does not say what failed, so the sweep's attempts pass for sessions
        findings = hunt(source)
        sweeper = next(host for host, attack in planted if attack == "sweep")
        assert (sweeper, "lateral-movement") in {(one.host, one.incident.verdict) for one in findings}
        assert all(one.incident.processes == [r"C:\Tools\tool.exe"] for one in findings)
        assert "scan (needs state or dst_packets)" in source.account.notes[-1]
    else:
        assert loud(source) == planted


@pytest.mark.parametrize("name", LOG_WRITERS)
def test_following_a_growing_log_gives_what_reading_does(day, name, tmp_path):
    LOG_WRITERS[name](day[4000:4300], path := tmp_path / name)
    whole, text = read(path).collect(), path.read_bytes()
    path.write_bytes(text[: len(text) // 2])
    follower = following(path)
    first = [batch.rows for batch in follower.read() if len(batch.rows)]
    path.write_bytes(text)
    rows = pl.concat([*first, followed(path, follower).connections])
    assert len(whole) == 300
    assert sorted(rows.select(ENDS).rows()) == sorted(whole.select(ENDS).rows())


def test_a_resolver_log_alone_shows_tunnels_and_generated_domains(tmp_path):
    random = np.random.default_rng(0)

    def asked(day, host, names, answer, qtype="A"):
        times = WHEN.timestamp() + day * 86400 + np.sort(random.uniform(0, 30000, len(names)))
        rows = pl.DataFrame({"ts": (times * 1e6).astype(np.int64), "query": names})
        texts = {"src_ip": host, "qtype": qtype, "answer": answer}
        return rows.with_columns(pl.col("ts").cast(pl.Datetime), **{name: pl.lit(text) for name, text in texts.items()})

    def words(count, length):
        return ["".join(random.choice(list("bcdfghjklmnpqrstvwxz0123456789"), length)) for _ in range(count)]

    def written(day, *more):
        sites = ["www.google.com", "github.com", "en.wikipedia.org", "login.microsoft.com"]
        usual = [asked(day, f"10.0.0.{host}", random.choice(sites, 300), "192.0.2.1") for host in range(5, 10)]
        log_writers.dnsmasq(pl.concat([*usual, *more]).sort("ts"), path := tmp_path / f"pihole.log.{day}")
        return path

    tunnel = asked(1, "10.0.0.5", [f"{word}.t.rarely-seen-4711.com" for word in words(400, 50)], "<TXT>", "TXT")
    generated = asked(1, "10.0.0.6", [f"{word}.com" for word in words(150, 14)], "NXDOMAIN")
    quiet, attacked = written(0), written(1, tunnel, generated)
    expected = {("10.0.0.5", "dns-tunnel"), ("10.0.0.6", "generated-domains")}
    assert {(one.host, one.incident.verdict) for one in hunt(attacked)} == expected
    assert {(one.sources[0], one.verdict) for one in Detector.train(quiet).detect(attacked)} >= expected


def test_a_model_of_a_firewall_log(day, tmp_path, vedette):
    log_writers.netfilter(office_day(0, workstations=3).filter(pl.col("proto") != "icmp"), tmp_path / "0.log")
    log_writers.netfilter(day, tmp_path / "1.log")
    Detector.train(tmp_path / "0.log").save(tmp_path / "model")
    done = vedette("detect", tmp_path / "model", tmp_path / "1.log")
    assert " scan " in done.stdout and " sweep " in done.stdout
    assert "exfiltration (needs src_bytes, dst_bytes)" in done.stderr
