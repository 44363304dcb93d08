"""Each sensor's own ways, and real sensors against each other."""

import json
import subprocess

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sources.writers import nfdump_csv
from vedette.account import Account
from vedette.errors import VedetteError
from vedette.sources.pairing import Pairing
from vedette.sources.reading import read
from vedette.sources.recognition import recognise

ENDS = ["src_ip", "src_port", "dst_ip", "dst_port"]
PACKETS = ["src_packets", "dst_packets"]
ZEEK = "ts,id.orig_h,id.orig_p,id.resp_h,id.resp_p,proto,duration,orig_bytes,resp_bytes,conn_state,"
ZEEK += "orig_pkts,orig_ip_bytes,resp_pkts,resp_ip_bytes,label,detailed-label\n"
NFDUMP = "ts,td,sa,sp,da,dp,pr,flg,ipkt,ibyt\n"
ASK, ANSWER = "10.0.0.1,40000,10.0.0.2,7000", "10.0.0.2,7000,10.0.0.1,40000"


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, timeout=60).stdout


@pytest.mark.parametrize("name", ["wikipedia", "ftp-ipv4"])
def test_one_capture_through_four_sensors(data, program, tmp_path, write, name):
    capture = data / f"captures/zeek/{name}.pcap"
    (tmp_path / "flows").mkdir()
    run(program("nfpcapd"), "-r", capture, "-w", tmp_path / "flows")
    run(program("argus"), "-r", capture, "-w", tmp_path / "argus")
    fields = ["stime", "dur", "proto", "saddr", "sport", "dir", "daddr", "dport", "state", "pkts", "bytes", "sbytes"]
    extra = ["spkts", "sappbytes", "dappbytes"]  # the last two are all 0 without `argus -A`
    argus = run(program("ra"), "-r", tmp_path / "argus", "-unn", "-Zb", "-c", ",", "-s", *fields, *extra)
    zeek = capture.with_suffix(".conn.log").read_text().replace("XXXXXXXXXX.XXXXXX", "1.0")

    def tcp(path):
        return read(path).collect().filter(proto="tcp").select(*ENDS, *PACKETS).sort(ENDS)

    def volume(path):
        return read(path).collect().select("src_bytes", "dst_bytes").sum().row(0)

    expected = tcp(write("conn.log", zeek))
    assert len(expected) >= 5
    for path in (capture, tmp_path / "flows", write("binetflow", argus)):
        assert_frame_equal(tcp(path), expected)
        assert volume(path) == pytest.approx(volume(tmp_path / "conn.log"), rel=0.1)


def test_nfcapd_and_its_csv_agree_with_nfdumps_own_totals(data, program):
    program("nfdump")
    binary, text = (read(data / "logs/nfdump" / name).collect() for name in ("scan.nfcapd", "scan.csv.gz"))
    assert_frame_equal(binary.drop("ts", "duration"), text.drop("ts", "duration"))
    assert binary["src_packets"].sum() + binary["dst_packets"].sum() == 4652
    assert set(binary.filter(state="REJ")["src_ip"]) == {"147.32.80.119"}


def test_nfcapd_without_nfdump_says_how_to_install_it(write, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(VedetteError, match="apt install nfdump"):
        read(write("flows", b"\x0c\xa5\x02\x00" + bytes(200)))


def test_a_cut_nfcapd_file_is_an_error(data, program, write):
    program("nfdump")
    with pytest.raises(VedetteError, match="nfdump cannot read it"):
        read(write("cut", (data / "logs/nfdump/scan.nfcapd").read_bytes()[:200_000])).collect()


def test_zeek_unset_bytes_addresses_and_labels(write):
    rows = [
        "1,10.0.0.1,123,::FFFF:10.0.0.2,123,udp,-,-,-,S0,1,76,0,0,Benign,NTP",
        "2,FE80:0:0:0:0:0:0:01,135,ff02::1,136,icmp,,,,OTH,1,72,0,0,Background,-",
        "3,10.0.0.1,5,10.0.0.2,80,tcp,-,-,-,S0,1,60,0,0, MALICIOUS ,C&C",
        "4,10.0.0.1,5,10.0.0.2,80,tcp,-0.5,7.0,0,S1,1,60,0,0,Malicious,-",
    ]
    source = read(write("export.csv", ZEEK + "\n".join(rows)))
    assert source.collect().select("src_ip", "dst_ip", "duration", "src_bytes", "label").rows() == [
        ("10.0.0.1", "10.0.0.2", 0, 48, "normal"),
        ("fe80::1", "ff02::1", 0, 24, None),
        ("10.0.0.1", "10.0.0.2", 0, 0, "c&c"),
        ("10.0.0.1", "10.0.0.2", 0, 7, "malicious"),
    ]
    assert source.account.places == {"rows corrected: the end was before the start": f"{source.name}, line 5"}


@pytest.mark.parametrize(
    ("column", "value"),
    [(0, "1900-01-00"), (0, "1e30"), (1, "10.0.0.256"), (2, "65536"), (6, "inf"), (7, "-1"), (7, "1.5"), (9, "XX")],
)
def test_a_bad_value_costs_only_its_row(write, column, value):
    cells = ["1", "10.0.0.1", "5", "10.0.0.2", "80", "tcp", "0.5", "7", "0", "S1", "1", "60", "0", "0", "", ""]
    good = ",".join(cells) + "\n"
    cells[column] = value
    source = read(write("export.csv", ZEEK + good * 600 + ",".join(cells) + "\n" + good))
    assert len(source.collect()) == 601
    (place,) = source.account.places.values()
    assert "line 602" in place


def test_iot23_labels_joined_by_spaces(data):
    labels = read(data / "scenarios/iot23-34-1.conn.log.labeled").collect()["label"]
    assert dict(labels.value_counts().rows()) == {
        "normal": 1923, "ddos": 14394, "c&c": 6706, "partofahorizontalportscan": 122,
    }  # fmt: skip


def test_zeek_json_with_iso_times_and_underscores(write):
    record = {"ts": "2024-04-19T00:00:01.5Z", "id_orig_h": "10.0.0.1", "id_orig_p": 5, "id_resp_h": "10.0.0.2"}
    record |= {"id_resp_p": 53, "proto": "udp", "conn_state": "S0", "orig_pkts": 1, "orig_ip_bytes": 60}
    late = record | {"duration": 2, "orig_bytes": "9", "label": "Malicious"}
    rows = read(write("conn.log", "".join(json.dumps(each) + "\n" for each in [record] * 600 + [late]))).collect()
    assert rows["ts"].dt.epoch("ms").unique().item() == 1713484801500
    assert rows.select("duration", "src_bytes", "label").rows()[-2:] == [(0, 32, None), (2, 9, "malicious")]


def test_suricata_icmp_and_a_log_that_starts_with_other_events(data, write):
    lines = (data / "logs/suricata/mixed.eve.json").read_text().splitlines(keepends=True)
    source = read(write("eve.json", lines[0] * 1000 + "".join(lines)))
    rows = source.collect()
    assert source.account.counts["events skipped: not flows"] == 1  # its stats; the other 1,069 are of DNS and DHCP
    assert rows.filter(service="ping").select("src_port", "dst_port", "src_bytes").row(0) == (8, 0, 62 - 14 - 20 - 8)
    assert "fe80::ba27:ebff:fec7:e9c9" in rows["src_ip"]


def test_argus_without_packets_by_direction_leaves_them_out(write):
    text = """StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes,Label
2011/08/10 09:46:53.047277,0.1,udp,10.0.0.1,1025,  <->,10.0.0.2,53,CON,2,214,81,flow=From-Botnet-V42-UDP-DNS
2011/08/10 09:46:54.047277,0,icmp,10.0.0.1,0x0103,   ->,10.0.0.2,0x0035,URH,1,70,70,flow=From-Normal-V42-Jist
2011/08/10 09:46:55.047277,0,tcp,10.0.0.1,1026,   ->,10.0.0.2,0x0050,S_RA,2,122,62,flow=To-Background-CVUT-Proxy
"""
    rows = read(write("capture.binetflow", text)).collect()
    assert not {*PACKETS} & {*rows.columns}
    assert rows.select("src_port", "dst_port", "state", "src_bytes", "dst_bytes", "label").rows() == [
        (1025, 53, "SF", 39, 91, "from-botnet-v42-udp-dns"),
        (3, 1, "OTH", 28, 0, "normal"),
        (1026, 80, "REJ", 0, 0, None),
    ]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        pytest.param(
            [f"10,1,{ANSWER},6,AP.SF,4,900", f"10,1,{ASK},6,AP.SF,5,500", f"11,0,{ASK},6,A,1,52"],
            [(40000, 7000, "SF", 6, 4)],
            id="the answer is exported first, and the last ACK apart",
        ),
        pytest.param(
            [f"10,0,{ASK},6,S,1,60", f"10,0,{ANSWER},6,A.R,1,40", f"11,0,{ASK},6,S,1,60"],
            [(40000, 7000, "REJ", 1, 1), (40000, 7000, "S0", 1, 0)],
            id="a port is used again",
        ),
        pytest.param(
            [f"10,0,{ASK},17,,1,60", f"100,0,{ANSWER},17,,1,60"],
            [(40000, 7000, "S0", 1, 0), (7000, 40000, "S0", 1, 0)],
            id="too far apart",
        ),
        pytest.param(
            ["10,5,10.0.0.2,443,10.0.0.1,40000,6,AP,9,9000", "10.5,5,10.0.0.1,40000,10.0.0.2,443,6,A,4,208"],
            [(40000, 443, "OTH", 4, 9)],
            id="midstream, the port tells the server",
        ),
        pytest.param(
            ["10,0,10.0.0.1,0,10.0.0.2,2048,1,,1,84", "10.1,0,10.0.0.2,0,10.0.0.1,0,1,,1,84"],
            [(8, 0, "OTH", 1, 1)],
            id="a ping",
        ),
    ],
)
def test_pairing(write, records, expected):
    rows = read(write("flows.csv", NFDUMP + "\n".join(records) + "\n")).collect()
    assert rows.select("src_port", "dst_port", "state", *PACKETS).rows() == expected


def test_directions_pair_across_files(write):
    first = write("flows/a.csv", f"{NFDUMP}299,1,{ASK},6,AP.SF,5,500\n")
    write("flows/b.csv", f"{NFDUMP}299.5,1,{ANSWER},6,AP.SF,4,900\n")
    assert read(first.parent).collect().select("state", "duration", *PACKETS).rows() == [("SF", 1.5, 5, 4)]


def test_pairing_is_bounded_says_so_and_ignores_batch_size(connections, tmp_path):
    nfdump_csv(connections.sample(fraction=1, shuffle=True, seed=0), tmp_path / "flows.csv")
    text = (tmp_path / "flows.csv").read_bytes()
    records = recognise(text, "flows.csv").parse(text, 1, Account()).sample(fraction=1, shuffle=True, seed=0)

    def paired(step):
        pairing = Pairing(Account(), capacity=300)
        batches = [pairing.feed(batch) for batch in records.iter_slices(step)]
        batches.append(pairing.flush())
        assert len(batches[-1]) <= 300
        assert pairing.account.counts["connections closed early: over 300 flow records were waiting"]
        return pl.concat(batches)

    assert_frame_equal(paired(97), paired(len(records)))
    assert paired(500).select(PACKETS).sum_horizontal().sum() == records["src_packets"].sum()


def test_interim_rows_of_our_own_output_are_left_out_unless_asked_for(connections, tmp_path):
    rows = connections.head(10).with_columns(partial=pl.int_range(10) < 3)
    rows.write_csv(tmp_path / "flows.csv")
    source = read(tmp_path / "flows.csv")
    assert len(source.collect()) == 7
    assert pl.concat(source.batches(partial=True))["partial"].sum() == 3
    assert source.account.rows == 7


@pytest.mark.parametrize("flags", ["CE....S.", "0xc2", "194"])
def test_netflow_flags_as_a_number_are_not_read_as_letters(write, flags):
    text = f"ts,td,sa,da,sp,dp,pr,flg,ipkt,ibyt\n2024-04-19 10:00:00,0,10.0.0.1,10.0.0.2,40000,80,TCP,{flags},1,60\n"
    assert read(write("flows.csv", text)).collect()["state"].item() == "S0"
