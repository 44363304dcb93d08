"""Naming input: folders, order, periods, zones, and what is refused."""

import gzip
import ipaddress
import itertools
import tempfile
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.sources.writers import WRITERS
from vedette.connections import NAME_COLUMNS
from vedette.errors import UsageError, VedetteError
from vedette.simulate.capture import write_capture
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder, write_zeek_log
from vedette.sources import ordering, streams, values
from vedette.sources.reading import read

DNS_LOG = (
    "#path\tdns\n#fields\tts\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tquery\n1\t::1\t5\t::1\t53\tudp\ta\n"
)


@pytest.fixture
def logs(tmp_path):
    """`logs(a, b)` is a folder with a Zeek log of each frame, named against their order."""

    def logs(*frames):
        (tmp_path / "logs").mkdir()
        for at, frame in enumerate(frames):
            write_zeek_log(frame, tmp_path / "logs" / f"{99 - at}.log")
        return tmp_path / "logs"

    return logs


def starts(source):
    return source.collect()["ts"].to_list()


def test_a_real_log_cut_into_files_reads_as_it_did_whole(data, write):
    path = data / "scenarios/ctu-normal-43.conn.log.labeled"
    lines = path.read_bytes().splitlines(keepends=True)
    for at, first in enumerate(range(8, len(lines), 1000)):
        piece = write(f"cut/{99 - at}", b"".join(lines[:8] + lines[first : first + 1000]))
    whole = read(path).collect()
    assert whole["ts"].dt.epoch("s").to_list() == [int(line[:10]) for line in lines if line[:1] != b"#"]
    assert_frame_equal(read(piece.parent).collect(), whole)


@pytest.mark.parametrize("block_bytes", [20_000, 1 << 20])
def test_overlapping_files_are_merged(connections, logs, monkeypatch, block_bytes):
    monkeypatch.setattr(streams, "BLOCK_BYTES", block_bytes)
    rows = connections.sort("ts")
    folder = logs(rows[:400:2], rows[1:1000:2], rows[400:1000:2], rows[1000:])
    assert starts(read(folder)) == rows["ts"].to_list()


def test_one_wild_time_does_not_hold_a_file_back(connections, logs):
    rows = connections.sort("ts")
    wild = rows[:1].with_columns(pl.col("ts") + timedelta(days=9000))
    got = starts(read(logs(pl.concat([wild, rows[:400:2], wild, rows[400::2]]), rows[1::2])))
    assert [time for time in got if time.year < 2040] == rows["ts"].to_list()


@pytest.mark.parametrize("order", ["shuffled", "newest first", "by host"])
def test_an_export_in_no_time_order_is_sorted_out_of_core(connections, tmp_path, monkeypatch, order):
    rows = {
        "shuffled": connections.sample(fraction=1, shuffle=True, seed=0),
        "newest first": connections.sort("ts", descending=True),
        "by host": connections.sort("dst_ip"),
    }[order]
    WRITERS["zeek.csv"](rows, tmp_path / "export.csv")
    (tmp_path / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spill"))
    monkeypatch.setattr(streams, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(ordering, "RUN_ROWS", 200)
    source = read(tmp_path / "export.csv")
    assert starts(source) == sorted(connections["ts"])
    assert source.account.counts == {"files sorted: their rows were not in time order": 1}
    assert not list((tmp_path / "spill").iterdir())


def test_a_folder_is_searched_and_other_files_are_skipped(connections, logs, write):
    folder = logs(connections)
    write("logs/day/dns.log.gz", gzip.compress(DNS_LOG.encode()))
    write("logs/day/http.log", '{"ts": 1, "id.orig_h": "::1", "method": "GET", "host": "a.example"}\n')
    write("logs/conn_long.log", (folder / "99.log").read_text().replace("#path\tconn", "#path\tconn_long"))
    write("logs/stderr.log", "")
    write("logs/hosts.csv", "name,weight\na,1\n")
    source = read(folder, folder / "99.log")
    assert len(source.collect()) == len(connections)
    assert source.account.counts == {"files skipped": 3} and "dst_name" in source.supplies


def test_rotated_captures_are_one_stream(connections, tmp_path, write):
    write_capture(connections, tmp_path / "whole.pcap")
    content, offsets = (tmp_path / "whole.pcap").read_bytes(), [24]
    while offsets[-1] < len(content):
        offsets.append(offsets[-1] + 16 + int.from_bytes(content[offsets[-1] + 8 : offsets[-1] + 12], "little"))
    cuts = [*offsets[: -1 : len(offsets) // 3], len(content)]
    for at, (start, end) in enumerate(itertools.pairwise(cuts)):
        piece = content[:24] + content[start:end]
        write(f"rotated/{9 - at}", gzip.compress(piece, 1) if at % 2 else piece)
    source = read(tmp_path / "rotated")
    assert source.is_capture
    assert_frame_equal(source.collect(), read(tmp_path / "whole.pcap").collect())

    damaged = read(write("damaged.pcap", content[: cuts[2]] + b"\xff" * 16 + content[cuts[2] :]))
    before = []
    with pytest.raises(VedetteError, match="offset"):
        before.extend(damaged)
    assert_frame_equal(pl.concat(before), read(write("start.pcap", content[: cuts[2]])).collect())


def test_mixed_formats_give_the_columns_that_all_have(connections, tmp_path, write):
    write_zeek_log(connections[:400], tmp_path / "a")
    WRITERS["nfdump.csv"](connections[400:800], tmp_path / "b")
    write_capture(connections[800:], tmp_path / "c")
    source = read([tmp_path / "c", tmp_path / "b"], tmp_path / "a")
    rows = source.collect()
    assert (rows.columns, len(rows)) == ([*connections.columns, *list(NAME_COLUMNS)[:-2]], len(connections))
    assert "src_local, dst_local, community_id" in source.account.notes[-1]
    with pytest.raises(VedetteError, match="cannot be read together with traffic"):
        read(tmp_path / "a", write("table", "size,label\n1,normal\n"))


def test_since_and_until(connections):
    start = connections["ts"].min().replace(microsecond=0)
    expected = connections.filter(pl.col("ts").dt.minute().is_between(2, 4))
    since, until = start + timedelta(minutes=2), start + timedelta(minutes=5)
    assert_frame_equal(read(connections, since=since, until=str(until.timestamp())).collect(), expected)
    local = read(connections, since="2025-03-03 01:02", until=until.isoformat(), timezone="Europe/Prague")
    assert_frame_equal(local.collect(), expected)
    with pytest.raises(VedetteError, match="1,200 rows, but none between --since and --until"):
        read(connections, since="2030-01-01").collect()


@pytest.mark.parametrize(
    "options",
    [{"since": "yesterday"}, {"timezone": "Mars/Olympus"}, {"since": "2", "until": "1"}, {"ignore": ["src_ip"]}],
)
def test_bad_options(connections, options):
    with pytest.raises(UsageError):
        read(connections, **options)


@settings(max_examples=200)
@given(st.lists(st.sampled_from(["0", "", "1", "a0", "0a", "F", "ffff", "12345"]), min_size=3, max_size=9))
def test_addresses_are_spelled_as_the_standard_library_does(groups):
    text = ":".join(groups)
    try:
        parsed = ipaddress.IPv6Address(text)
    except ValueError:
        expected = None
    else:
        expected = str(parsed.ipv4_mapped or parsed)
    assert values.addresses(pl.Series([text])).item() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"Dear diary, nothing happened.\nThe end.\n", "is not a capture, a connection log or a table"),
        ("size,label\n1,normal\n".encode("utf-16"), "is not UTF-8 text"),
        (DNS_LOG.encode(), "is a Zeek dns.log, which only gives names to connections; give it together with conn.log"),
        (DNS_LOG.replace("query", "notice").encode(), "is a Zeek log, but not of connections or names"),
        (b"size,rate,label\n", "has no rows"),
        (b'{"event_type": "stats"}\n', r"has no connections \(1 events skipped"),
        (b"PK\x03\x04\x14\x00", "zip archive is cut short"),
        (b"   StartTime  Flgs  Proto  SrcAddr  Sport\n", "Argus's text without separators"),
        (b"StartTime,Proto,SrcAddr,Sport,DstAddr,Dport,TotPkts\n20:20:33.49,udp,::1,5,::1,53,2\n", "have no date"),
        (b"\x1f\x8bnot really", "cannot be read"),
        (b"size,label\n1,normal\n" + b"9" * (streams.MAX_LINE_BYTES + 1) + b"\n", "line 3: longer than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_gets_one_sentence(write, content, message):
    with pytest.raises(VedetteError, match=f"input.*{message}"):
        read(write("input", content)).collect()


def test_a_missing_file_and_an_empty_folder(tmp_path):
    with pytest.raises(VedetteError, match="absent: cannot be read: No such file"):
        read(tmp_path / "absent")
    with pytest.raises(VedetteError, match="holds no capture"):
        read(tmp_path)


@pytest.fixture(scope="module")
def small_files(connections, tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    for name, write in WRITERS.items():
        write(connections[:6], folder / name)
    return folder


@settings(max_examples=80)
@given(st.sampled_from(list(WRITERS)), st.floats(0, 1), st.integers(0, 30), st.binary(max_size=4))
def test_damage_gives_rows_or_one_sentence(small_files, name, where, lost, noise):
    content = (small_files / name).read_bytes()
    at = int(where * len(content))
    (small_files / "damaged").write_bytes(content[:at] + noise + content[at + lost :])
    try:
        assert 0 < len(read(small_files / "damaged").collect()) <= 12
    except VedetteError as error:
        assert str(error).isprintable()


def test_a_capture_beside_its_zeek_logs_counts_each_connection_and_lookup_once(tmp_path):
    records = Company(8).day(0).records
    write_capture(records, tmp_path / "day.pcap", names=True)
    write_zeek_folder(records, tmp_path / "zeek")

    def contents(path):
        connections, lookups = zip(*read(path).traffic(), strict=True)
        return [
            pl.concat(frame[columns] for frame in frames if len(frame)).sort(columns).rows()
            for frames, columns in ((connections, ["ts", "src_ip", "src_port"]), (lookups, ["ts", "src_ip", "query"]))
        ]

    alone = contents(tmp_path / "day.pcap")
    assert all(alone) and contents(tmp_path) == alone


@pytest.mark.parametrize("separator", [", ", " , ", " ; ", " \t"])
@pytest.mark.parametrize("last_line", ["", "\n"])  # an empty one has the block taken apart line by line
def test_spaces_around_a_separator_are_no_part_of_a_name(write, separator, last_line):
    text = (
        "ts,src_ip,src_port,dst_ip,dst_port,proto,state,dst_name,src_name,user_agent\n"
        "1741046410,10.0.0.5,40571,192.0.2.1,80,tcp,SF,a.example,,Some Browser\n"
        "1741046411,10.0.0.6,40572,192.0.2.1,80,tcp,SF,,desk,\n"
    )
    rows = read(write("spaced.csv", (text.replace(",", separator) + last_line).encode())).collect()
    assert rows["dst_name", "src_name", "user_agent"].rows() == [
        ("a.example", None, "Some Browser"),
        (None, "desk", None),
    ]
