"""`flows --truth` and `flows --features`."""

import io
from ipaddress import ip_address, ip_network

import numpy as np
import polars as pl
import pytest

from tests.traffic import connections, hosts
from vedette import Detector, VedetteError, read
from vedette.features.data_sets import feature_rows
from vedette.simulate.capture import write_capture
from vedette.sources.truth import Truth

ROWS = pl.read_csv(
    b"""ts,src_ip,src_port,dst_ip,dst_port,proto,state
2024-04-19T10:00:00.5,10.0.0.1,5000,192.0.2.9,22,tcp,SF
2024-04-19T10:05:00.5,10.0.0.2,5001,192.0.2.9,53,udp,SF
2024-04-19T10:05:01,192.0.2.9,5002,10.0.0.1,80,tcp,SF
2024-04-19T11:00:00,2001:db8::1,5003,2001:db8:1::,443,tcp,SF
"""
)


def labelled(tmp_path, text, rows=ROWS, **options):
    (path := tmp_path / "truth.csv").write_text(text)
    source = read(rows, **options)
    batches = (part for batch in source.batches() for part in batch.iter_slices(97))
    return pl.concat(Truth(path, source).labelled(batches))["label"].to_list(), source.account.lines()


@pytest.mark.parametrize(
    ("text", "hits"),
    [
        ("start,end,label\n2024-04-19 10:00:00,2024-04-19 10:05:00,X", [0, 1]),
        ("start,label\n2024-04-19T12:05:01+02:00,x", [2, 3]),
        ("src_ip,label\n10.0.0.0/24,x", [0, 1]),
        ("ip,label\n10.0.0.1,x", [0, 2]),
        ("src_ip,dst_ip,label\n*,0.0.0.0/0,x", [0, 1, 2]),
        ("dst_ip,label\n2001:DB8:1:0::,x\n2001:db8::/48,y", [3]),
        ("dst_port;proto;label\n1-80;TCP;x\n22;any;x", [0, 2]),
        ("Start time,Last time,Attack category,Protocol,Source IP,Source Port,.\n"
         "1713521100,1713521100, X ,udp,10.0.0.2,0x1389,.", [1]),
    ],
)  # fmt: skip
def test_what_a_line_matches(tmp_path, text, hits):
    assert labelled(tmp_path, text + "\n")[0] == ["x" if row in hits else "normal" for row in range(4)]


def test_times_follow_the_timezone_and_the_rest_is_reported(tmp_path):
    text = "start,end,port,note\n2024-04-19 12:00,2024-04-19 12:01,,a\n,,9,b\n"
    rows = ROWS.with_columns(pl.col("ts") + "Z", label=pl.lit("benign"))
    labels, said = labelled(tmp_path, text, rows, timezone="Europe/Prague")
    assert labels == ["attack", "normal", "normal", "normal"]
    said = "\n".join(said)
    assert all(part in said for part in ("1 label of the input changed", "1 truth line matched no", "not used: note"))


def test_random_tables_against_a_plain_loop(tmp_path):
    rng = np.random.default_rng(0)
    hosts = [f"10.0.{a}.{b}" for a in range(3) for b in (0, 1, 255)] + ["2001:db8::", "2001:db8::100"]
    networks = [*hosts, "10.0.1.0/24", "10.0.0.0/23", "2001:db8::/120", ""]
    points = [(1_700_000_000 + at, *rng.choice(hosts, 2), int(rng.integers(9))) for at in range(600)]
    rows = pl.DataFrame(points, ["ts", "src_ip", "dst_ip", "dst_port"], orient="row")
    lines = [
        (start, start + rng.integers(200), *rng.choice(networks, 2), port, port + rng.integers(6))
        for start, port in zip(rng.integers(600, size=150) + 1_700_000_000, rng.integers(9, size=150), strict=True)
    ]

    def fits(point, line):
        inside = (
            not net or ip_address(host) in ip_network(net) for host, net in zip(point[1:3], line[2:4], strict=True)
        )
        return line[0] <= point[0] <= line[1] and line[4] <= point[3] <= line[5] and all(inside)

    text = "start,end,src_ip,dst_ip,dst_port\n" + "".join("{},{},{},{},{}-{}\n".format(*line) for line in lines)
    expected = ["attack" if any(fits(point, line) for line in lines) else "normal" for point in points]
    assert 50 < expected.count("attack") < 550
    assert labelled(tmp_path, text, rows.with_columns(src_port=1, proto=6, src_packets=1))[0] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("src_ip,label\n10.9.9.9,x\n", "matches no connection .* from 2024-04-19 10:00:00 to 2024-04-19 11:00:00"),
        ("src_ip,port,label\n10.0.0.1,,scan\n,22,benign\n", "line 2 calls .* port 22 .* 'scan', and line 3 'normal'"),
        ("src_ip,label\n10.9.9.9,a\n10.0.0.1,a\n10.9.9.9,b\n", "contradicts itself: line 2 .* line 4"),
        ("start,end\n2024-04-19 11:00,2024-04-19 10:00\n", "end is before the start.*line 2"),
        ("src_ip,label\n10.0.0.1,x\n10.0.0.256,x\n", "line 3: '10.0.0.256'.*not an address"),
        ("port,label\n22,x\n90-80,x\n", "line 3: '90-80'.*not a port"),
        ("port,label\n22,x\n80,\n", "line 3.*label is empty"),
        ("port,label\n22,x\n,x\n", "line 3.*no time, address"),
        ("start,label\n01/02/2024 10:00,x\n", "not a date|more than one way"),
        ("port,label\n", "no lines"),
        ("size,weight\n1,2\n", "not a truth table"),
        ("", "is empty"),
    ],
)
def test_a_bad_table_says_so(tmp_path, text, message):
    with pytest.raises(VedetteError, match=message):
        labelled(tmp_path, text)


@pytest.fixture(scope="module")
def capture(connections, tmp_path_factory):
    folder = tmp_path_factory.mktemp("truth")
    write_capture(connections, folder / "a.pcap")
    (folder / "truth.csv").write_text("proto,label\nudp,smurf\n")
    return folder


def test_kdd_rows_get_their_connections_labels(vedette, capture):
    vedette("flows", "a.pcap", "--kdd", "--truth", "truth.csv", "-o", "kdd.csv", cwd=capture)
    source = read(capture / "kdd.csv")
    assert source.format == "KDD table"
    pairs = set(source.collect().select(pl.col("protocol_type") == "udp", "label").rows())
    assert pairs == {(True, "smurf"), (False, "normal")}


def test_features_are_those_that_a_model_learns_from(vedette, capture):
    printed = vedette("flows", "a.pcap", "--features", "--truth", "truth.csv", cwd=capture).stdout
    rows, model = pl.read_csv(io.StringIO(printed)), Detector.train(capture / "a.pcap")
    assert set(rows.columns) == {"ts", "src_ip", "src_port", "dst_ip", "dst_port", "label", *model.columns}
    assert set(rows["label"]) == {"normal", "smurf"}
    assert model.encoder.transform(rows) == pytest.approx(model.encoder.transform(model.sample))
    assert set(read(rows).collect().columns) == {"dst_port", "label", *model.columns}
    assert read(rows, traffic=True).kind == "connections"


def test_no_file_is_written_when_nothing_matches(vedette, capture, tmp_path):
    (tmp_path / "truth.csv").write_text("dst_ip,label\n203.0.113.254,x\n")
    done = vedette("flows", capture / "a.pcap", "--truth", "truth.csv", "-o", "rows.csv", code=1, cwd=tmp_path)
    assert "matches no connection" in done.stderr
    assert not (tmp_path / "rows.csv").exists()


def test_features_take_a_public_host_for_inside_as_training_does():
    rows = connections(range(50), src_ip="198.51.100.7", dst_ip=hosts(50, "203.0"))
    assert set(pl.concat(feature_rows(read(rows)))["direction"]) == {"outbound"}
