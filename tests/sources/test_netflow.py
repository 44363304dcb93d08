"""What exporters really write, and the versions of nfdump."""

import json
import os
import socket
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.golden.files import MODEL
from tests.sensor.lab import until
from tests.traffic import connections
from vedette import Detector, container
from vedette.account import Account
from vedette.errors import VedetteError
from vedette.features.traffic import has_failed
from vedette.sensor.follow import Follower
from vedette.sensor.netflow import Collector
from vedette.sensor.position import load_position
from vedette.sources import pairing
from vedette.sources.formats.records import RECORD, REPLIES
from vedette.sources.formats.traffic import ACK, PSH, SYN
from vedette.sources.pairing import Pairing
from vedette.sources.reading import read
from vedette.sources.recognition import recognise

INSIDE, PUBLIC, SERVER = "10.0.0.1", "203.0.113.1", "198.51.100.7"
SHOWN = ["src_ip", "src_port", "dst_ip", "dst_port", "src_packets", "dst_packets"]
ZERO, START = "1970-01-01T00:00:00.000", "2024-04-19T13:30:00.000"


def record(src, sport, dst, dport, packets=5, **fields):
    """As `nfdump -o json` has it."""
    return {
        "first": START, "last": "2024-04-19T13:30:01.000", "received": "2024-04-19T13:31:00.000", "proto": 6,
        "tcp_flags": "...AP.SF", "src4_addr": src, "src_port": sport, "dst4_addr": dst, "dst_port": dport,
        "in_packets": packets, "in_bytes": packets * 200,
    } | fields  # fmt: skip


def text_of(records):
    return "".join(json.dumps(each) + "\n" for each in records)


def records_of(records):
    text = text_of(records).encode()
    return recognise(text, "flows.json").parse(text, 1, Account())


@pytest.fixture
def rows_of(write):
    return lambda *records: read(write("flows.json", text_of(records))).collect()


def nat(src, dst, **ports):
    return {"src4_xlt_ip": src, "dst4_xlt_ip": dst} | {f"{side}_xlt_port": str(port) for side, port in ports.items()}


NAT = {
    "translated address": (
        record(INSIDE, 40000, SERVER, 443, **nat(PUBLIC, SERVER)),
        record(SERVER, 443, PUBLIC, 40000, 9, **nat(SERVER, INSIDE)),
    ),
    "translated port": (
        record(INSIDE, 40000, SERVER, 443, **nat(PUBLIC, SERVER), src_xlt_port="61000"),
        record(SERVER, 443, PUBLIC, 61000, 9, **nat(SERVER, INSIDE), dst_xlt_port="40000"),
    ),
    "nothing but port and time": (record(INSIDE, 40000, SERVER, 443), record(SERVER, 443, PUBLIC, 40000, 9)),
    "behind a second router": (record(INSIDE, 40000, SERVER, 443), record(SERVER, 443, "192.168.1.2", 40000, 9)),
    "FortiGate": (
        record(INSIDE, 40000, SERVER, 443, out_packets=5, out_bytes=1000, **nat(PUBLIC, "0.0.0.0")),
        record(SERVER, 443, INSIDE, 40000, 9, out_packets=9, out_bytes=1800, **nat("0.0.0.0", PUBLIC)),
    ),
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("case", NAT)
def test_a_reply_joins_its_request_behind_nat(rows_of, case, order):
    assert rows_of(*NAT[case][::order]).select(SHOWN).rows() == [(INSIDE, 40000, SERVER, 443, 5, 9)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_forwarded_port_shows_the_inside_server(rows_of, order):
    records = [
        record(SERVER, 40000, PUBLIC, 8080, **nat(SERVER, INSIDE)),
        record(INSIDE, 80, SERVER, 40000, 9, **nat(PUBLIC, SERVER)),
    ]
    assert rows_of(*records[::order]).select(SHOWN).rows() == [(SERVER, 40000, INSIDE, 80, 5, 9)]


def test_port_and_time_join_nothing_else(rows_of):
    later = {"first": "2024-04-19T13:30:20.000", "last": "2024-04-19T13:30:21.000"}
    rows = rows_of(
        record(INSIDE, 123, SERVER, 123, proto=17),
        record(SERVER, 123, "10.0.0.2", 123, proto=17),
        record(INSIDE, 40000, SERVER, 443),
        record(SERVER, 443, PUBLIC, 40001),
        record(SERVER, 443, PUBLIC, 40000, **later),
    )
    assert len(rows) == 5


def test_nat_does_not_depend_on_batches_or_restarts():
    random = np.random.default_rng(0)
    cases = []
    for at in range(120):
        port, host = 40000 + at % 50, f"10.0.0.{at % 7 + 1}"
        times = dict.fromkeys(("first", "last"), f"2024-04-19T13:{30 + at // 20}:{at % 20 * 3:02}.000")
        ends = [(host, port, SERVER, 443), (SERVER, 443, PUBLIC, port), (SERVER, 443, PUBLIC, port)]
        cases += [record(*ends[way], 2 + way, tcp_flags="...AP...", **times) for way in random.permutation(3).tolist()]
    records = records_of(cases)

    def paired(step):
        stage, batches = Pairing(Account()), []
        for batch in records.iter_slices(step):
            batches.append(stage.feed(batch))
            state, stage = stage.state(), Pairing(Account())
            stage.restore(state)
        return pl.concat([*batches, stage.flush()])

    assert_frame_equal(paired(7), whole := paired(len(records)))
    assert len(whole) == 120 and set(whole.select("src_packets", "dst_packets").rows()) == {(2, 7)}


def test_labels_do_not_change_which_records_join(write):
    header, ask, answer = (
        "ts,td,sa,sp,da,dp,pr,ipkt,ibyt,label\n",
        f"{INSIDE},{{}},{SERVER},80",
        f"{SERVER},80,{INSIDE},{{}}",
    )
    pairs = [("normal", "bot"), ("bot", ""), ("", "normal"), ("", "")]
    lines = [
        f"10,1,{ends.format(40000 + at)},6,5,500,{label}\n"
        for at, labels in enumerate(pairs)
        for ends, label in zip((ask, answer), labels, strict=True)
    ]
    rows = read(write("flows.csv", header + "".join(lines))).collect()
    assert rows.select("dst_packets", "label").rows() == [(5, "bot"), (5, "bot"), (5, "normal"), (5, None)]


def test_a_position_of_version_1_keeps_its_waiting_records():
    ask, answer = records_of([record(INSIDE, 40000, SERVER, 443), record(SERVER, 443, INSIDE, 40000, 9)]).iter_slices(1)
    before = Pairing(Account())
    before.feed(ask)
    state = before.state()
    old = np.zeros(1, pairing._FLOW_1)
    for name in old.dtype.names:
        old[name] = state["flows"].view(pairing._FLOW)[name]
    old["key"] += 1  # as the label made it
    assert old.itemsize == 96
    stored = container.pack("position", 1, {"marks": {}, "header": ""}, state | {"flows": old.view(np.uint8)})
    after = Pairing(Account())
    after.restore(container.under("pairing", load_position(stored).parts))
    after.feed(answer)
    assert after.flush().select(SHOWN).rows() == [(INSIDE, 40000, SERVER, 443, 5, 9)]


@pytest.mark.parametrize("zero", [ZERO, "1970-01-01T01:00:00.000", "0000-00-00 00:00:00.000"])
def test_missing_times(rows_of, zero):
    uptime = {"first": "1970-01-03T00:00:00.000", "last": "1970-01-03T00:00:10.000"}
    rows = rows_of(
        record(INSIDE, 1, SERVER, 80, first=zero, last=zero),
        record(INSIDE, 2, SERVER, 80, **uptime),
        record(INSIDE, 3, SERVER, 80, last=zero),
        record(INSIDE, 4, SERVER, 80, last=zero, t_event="2024-04-19T13:30:09.000"),
    )
    assert rows.sort("src_port").select(pl.col("ts").dt.strftime("%F %T"), "duration").rows() == [
        ("2024-04-19 13:31:00", 0), ("2024-04-19 13:30:50", 10), ("2024-04-19 13:30:00", 0), ("2024-04-19 13:30:00", 9),
    ]  # fmt: skip


def test_durations_and_icmp_codes_in_csv(write):
    cases = [("18446742629325484.000", "3.13"), ("00:00:00.000", "3.10"), ("1.500", "3.1")]
    lines = [f"2024-04-19 13:30:00.000,{took},1,{INSIDE},0,{SERVER},{port},1,84\n" for took, port in cases]
    header = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes\n"
    rows = read(write("flows.csv", header + "".join(lines))).collect()
    assert rows.select("duration", "src_port", "dst_port").rows() == [(0, 3, 13), (0, 3, 10), (1.5, 3, 1)]


def test_a_port_with_a_thousands_mark_is_no_icmp_type(write):
    text = f'ts,td,sa,sp,da,dp,pr,ipkt,ibyt\n10,1.5,{INSIDE},50000,{SERVER},"40,000",6,1,60\n'
    assert read(write("flows.csv", text)).collect()["dst_port"].item() == 40000


def test_equal_counts_of_a_real_two_way_record_stay(rows_of):
    ping = record(INSIDE, 0, SERVER, 2048, proto=1, out_packets=5, out_bytes=1000)
    assert rows_of(ping, record(INSIDE, 1, SERVER, 80, out_packets=7, out_bytes=900))["dst_packets"].to_list() == [5, 7]


def test_state_is_absent_or_empty_without_flags_but_a_null_scan_keeps_it(rows_of):
    flagless, probe = record(INSIDE, 40000, SERVER, 80, tcp_flags="........"), {"in_packets": 1, "in_bytes": 40}
    assert "state" not in rows_of(flagless)
    assert rows_of(flagless | probe)["state"].to_list() == ["OTH"]
    mixed = rows_of(flagless, record(INSIDE, 40001, SERVER, 80))
    assert mixed["state"].to_list() == [None, "SH"]
    assert Detector.load(MODEL).score(mixed)["score"].is_finite().all()


@pytest.mark.parametrize(
    ("name", "count", "row", "said"),
    [
        ("faults/firewall-events.nfcapd", 1, ("10.0.1.13", 40001, "198.18.0.10", 443, 8, 40), ""),
        ("faults/ends-before-start.nfcapd", 11, ("10.0.0.1", 40050, "10.0.0.2", 443, 5, 0), "before the start"),
        ("faults/uptime-only.nfcapd", 1, ("10.0.1.16", 40003, "198.18.0.10", 443, 6, 0), "dated by arrival"),
        ("faults/counts-repeated.nfcapd", 1, ("10.0.1.15", 44778, "198.18.0.10", 443, 14, 40), ""),
        ("faults/nat.nfcapd", 2, (INSIDE, 40001, SERVER, 443, 5, 5), ""),
        ("faults/nfdump-1.6.json", 5, (INSIDE, 40004, "10.0.0.2", 443, 5, 0), ""),
        ("netflow-vendors/barracuda.nfcapd", 4, ("10.99.130.239", 65105, "10.99.252.50", 53, 1, 1), "arrival"),
        ("netflow-vendors/cisco-asa.nfcapd", 5, ("192.168.23.22", 8, "164.164.37.11", 0), ""),
        ("netflow-vendors/fortigate.nfcapd", 9, ("192.168.100.151", 44778, "208.100.17.187", 443, 14, 10), ""),
        ("netflow-vendors/juniper-sampled.nfcapd", 29, ("10.0.1.1", 6525, "192.168.0.1", 80, 1000, 0), "in 1,000"),
        ("netflow-vendors/mikrotik.nfcapd", 23, ("192.168.35.143", 46518, "10.10.6.11", 80, 8, 8), "arrival"),
        ("netflow-vendors/openbsd-pflow.nfcapd", 7, ("192.168.0.17", 64021, "192.168.0.1", 80, 9, 11), "twice"),
    ],
)
def test_exporters(data, program, name, count, row, said):
    program("nfdump")
    source = read(data / name)
    rows, lines = source.collect(), " ".join(source.account.lines())
    assert len(rows) == count and row in rows.select(name for name in SHOWN if name in rows).rows()
    assert rows["ts"].min() > datetime(2015, 1, 1, tzinfo=UTC)
    assert said in lines and ("sampling" in lines) == ("sampled" in name)


def test_records_without_addresses_are_no_connections(data, program):
    program("nfdump")
    with pytest.raises(VedetteError, match="19 records skipped: no addresses"):
        read(data / "netflow-vendors/cisco-wlc.nfcapd").collect()


def test_a_followed_folder_lacks_what_its_files_do(data, program, write):
    program("nfdump")
    follower = Follower(write("flows/a", (data / "faults/no-tcp-flags.nfcapd").read_bytes()).parent)
    follower.start(None)
    list(follower.read())
    assert "state" not in follower._pairing.flush()


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Put a script in a program's place, which behaves as that version's source says."""

    def install(name, version, body=""):
        path = tmp_path / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f'#!/bin/sh\n[ "$1" = -V ] && echo "{name}: Version: {version}" && exit\n{body}\n')
        path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{path.parent}:{os.environ['PATH']}")

    return install


LINE = f"1713533400.000,0000-00-00 00:00:00.000,0.000,6,{INSIDE},{SERVER},40000,443,...AP.SF,5,900,0,0,0,0,1"
FIREWALL = ",<no-evt>,0,0.0.0.0,0.0.0.0,0,0"
NOTICE = "echo 'Record: 1 Time error - last < first'"


@pytest.mark.parametrize(
    ("version", "layout", "body"),
    [
        ("1.6.23", 1, f"case \"$*\" in *%xsa*) exit 255;; esac; echo '{LINE}'"),
        ("1.7.5-release Options: ZSTD", 2, f"{NOTICE} >&2; echo '{LINE}{FIREWALL}'"),
        ("1.8.0-beta", 3, f"echo 'Verbose log level: 1'; {NOTICE}; echo '{LINE}{FIREWALL}'"),
    ],
)
def test_versions_of_nfdump(stand_in, write, version, layout, body):
    stand_in("nfdump", version, body)
    source = read(write("flows", b"\x0c\xa5" + bytes([layout]) + bytes(200)))
    assert source.collect().select(*SHOWN, "duration").rows() == [(INSIDE, 40000, SERVER, 443, 5, 0, 0)]
    assert not source.account.counts


def test_an_error_among_the_records_is_one_and_a_newer_file_is_named(stand_in, write):
    stand_in("nfdump", "1.7.8", f"echo '{LINE}{FIREWALL}'; echo 'Corrupt data file'")
    with pytest.raises(VedetteError, match="nfdump cannot read it: Corrupt data file"):
        read(write("flows", b"\x0c\xa5\2" + bytes(200))).collect()
    with pytest.raises(VedetteError, match=r"needs nfdump 1\.8 or later, and the installed one is 1\.7\.8"):
        read(write("newer", b"\x0c\xa5\3" + bytes(200)))


@pytest.mark.parametrize(("version", "option"), [("NSEL-NEL1.6.23", "-l"), ("1.8.0-beta", "-w")])
def test_a_silent_collector_of_either_version_starts(stand_in, tmp_path, version, option):
    script = (
        f"import sys, time; open(sys.argv[sys.argv.index('{option}') + 1] + '/nfcapd.current.1', 'w'); time.sleep(30)"
    )
    stand_in("nfdump", version)
    stand_in("nfcapd", version, f'exec {sys.executable} -c "{script}" "$@"')
    collector = Collector("127.0.0.1:2055", tmp_path)
    collector.start(None)
    alive, started = collector._subprocess.alive, list(collector.path.iterdir())
    list(collector.finish())
    assert alive and started


def test_softflowds_ipfix_loses_no_packet(data, program, tmp_path):
    capture = data / "captures/zeek/wikipedia.pcap"
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    program("nfcapd")
    collector = Collector(address, tmp_path)
    collector.start(None)
    try:
        export = [program("softflowd"), "-d", "-r", capture, "-n", address, "-v", "10", "-c", "none"]
        subprocess.run(export, check=True, capture_output=True, timeout=30)
        until(lambda: any(path.stat().st_size > 2000 for path in collector.path.glob("nfcapd.2*")))
    finally:
        batches = [batch.rows for batch in collector.finish() if len(batch.rows)]
    expected = read(capture).collect().filter(proto="tcp").select(SHOWN)
    assert_frame_equal(pl.concat(batches).filter(proto="tcp").select(SHOWN), expected, check_row_order=False)


def test_a_tcp_client_whose_address_ends_in_255_stays_the_originator(rows_of):
    rows = rows_of(record("192.0.2.1", 443, "10.0.0.255", 40000))
    assert rows.select("src_ip", "dst_port").rows() == [("10.0.0.255", 443)]


def test_of_sampled_flows_only_a_lone_syn_is_unanswered():
    records = connections(range(4), src_port=range(50000, 50004), dst_packets=0, dst_bytes=0).with_columns(
        proto=pl.Series(["tcp", "tcp", "tcp", "udp"]),
        src_bytes=pl.Series([0, 0, 900, 60]),
        src_flags=pl.Series([SYN, ACK, PSH | ACK, 0]),
        dst_flags=0,
        oriented=False,
        forwarded=0,
    )
    for lacks, expected in (((), [True] * 4), ((REPLIES,), [True, False, False, False])):
        pairing = Pairing(Account(), lacks=lacks)
        rows = pl.concat([pairing.feed(records.select(list(RECORD)).cast(RECORD)), pairing.flush()])
        assert rows.select(has_failed(rows)).to_series().to_list() == expected
