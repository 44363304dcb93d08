"""What every source must do, whatever its format."""

import gzip
import ipaddress
import pickle
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sources.writers import WRITERS
from vedette.account import Account
from vedette.connections import NAME_COLUMNS, SCHEMA
from vedette.errors import VedetteError
from vedette.simulate.capture import write_capture
from vedette.sources import ordering, streams
from vedette.sources.reading import read
from vedette.sources.recognition import recognise

TEXT = [name for name in WRITERS if not name.endswith("parquet")]
LINES = [name for name in TEXT if name != "nfdump.json"]
ALL = WRITERS | {"capture.pcap": write_capture}
FACTS = ["ts", "src_ip", "src_port", "dst_ip", "dst_port", "proto", "service", "state", "src_packets", "dst_packets"]

# Rows in each real sample, from `wc -l` less headers, other events and records that are not IP.
REAL = {
    "logs/zeek/all-fields.conn.json": 29, "logs/zeek/bro.conn.log": 360, "logs/zeek/relative-time.conn.json": 576,
    "logs/zeek/rotated": 31367, "logs/zeek/uwf-export.csv": 500, "logs/suricata/honeypot.eve.json": 50,
    "logs/suricata/mixed.eve.json": 333, "logs/argus/mixed.binetflow": 89, "logs/argus/tabs.binetflow": 6721,
    "logs/nfdump/scan-first-500.json": 500, "logs/nfdump/scan.csv.gz": 4593, "logs/nfdump/scan.nfcapd": 4593,
    "scenarios/ctu-normal-40.conn.log.labeled": 5663, "scenarios/ctu-normal-43.conn.log.labeled": 9048,
    "scenarios/iot23-20-1.csv": 3209, "scenarios/iot23-34-1.conn.log.labeled": 23145, "scenarios/iot23-42-1.csv": 4426,
    "scenarios/iot23-benign-5-1.csv": 1374, "scenarios/nmap-scans.conn.log": 4504,
    "scenarios/sme11-benign-a.conn.log.labeled": 7124, "scenarios/sme11-benign-b.conn.log.labeled": 3445,
    "scenarios/sme11-remcos.conn.log.labeled": 766, "kdd99/corrected.gz": 311029, "nsl-kdd/KDDTest+.txt.gz": 22544,
    "nsl-kdd/KDDTest+.arff.gz": 22544, "tables/cic-ids2017-raw.csv": 1006, "tables/cic-ids2017-sample.csv.gz": 9971,
    "tables/nf-bot-iot-v2.csv": 2000, "tables/unsw-nb15.csv": 1000,
}  # fmt: skip


@pytest.fixture(scope="module")
def files(connections, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for name, write in ALL.items():
        write(connections, folder / name)
    return folder


def check_connections(rows):
    rows = rows.drop(NAME_COLUMNS, strict=False)
    assert rows.schema == {name: dtype for name, dtype in SCHEMA.items() if name in rows}
    assert not any(column.has_nulls() for column in rows.drop("label", "^.*_local$", "community_id", strict=False))
    assert all(column.min() >= 0 for column in rows.select("duration", "^.*_(bytes|packets)$"))
    assert all(str(ipaddress.ip_address(text)) == text for text in {*rows["src_ip"], *rows["dst_ip"]})


@pytest.mark.parametrize("name", ALL)
def test_the_same_connections_come_from_every_format(files, connections, name):
    source = read(files / name)
    rows = source.collect()
    check_connections(rows)
    assert source.kind == "connections"
    assert source.account.rows == len(connections)
    assert source.account.bytes_read == source.account.bytes_total == (files / name).stat().st_size
    columns = [*FACTS, "duration", "src_bytes", "dst_bytes"]
    assert_frame_equal(rows.select(columns).sort("ts"), connections.select(columns).sort("ts"), abs_tol=2e-6)
    assert_frame_equal(source.collect(), rows)


@pytest.mark.parametrize("name", WRITERS)
def test_block_size_changes_nothing(files, name, monkeypatch):
    whole = read(files / name).collect()
    monkeypatch.setattr(
        streams, "BLOCK_BYTES", 4000 if name.endswith("parquet") else (files / name).stat().st_size // 7
    )
    monkeypatch.setattr(ordering, "_MIN_BATCH_ROWS", 1)
    batches = list(read(files / name))
    assert len(batches) > 3
    assert all(len(batch) and batch.schema == whole.schema for batch in batches)
    assert_frame_equal(pl.concat(batches), whole)


@pytest.mark.parametrize("name", [*TEXT, "capture.pcap"])
def test_gzip_is_told_by_content_and_a_cut_one_is_an_error(files, write, name):
    packed = gzip.compress((files / name).read_bytes(), 1)
    assert_frame_equal(read(write("packed", packed)).collect(), read(files / name).collect())
    with pytest.raises(VedetteError, match="cut short"):
        read(write("cut", packed[:-2000])).collect()


@pytest.mark.parametrize("name", TEXT)
def test_a_byte_order_mark_crlf_and_empty_lines_change_nothing(files, write, name):
    text = (files / name).read_bytes()
    middle = text.index(b"\n", len(text) // 2)
    saved = b"\xef\xbb\xbf" + (text[:middle] + b"\n\n" + text[middle:] + b"\n").replace(b"\n", b"\r\n")
    source = read(write(name, saved))
    assert_frame_equal(source.collect(), read(files / name).collect())
    assert not [what for what in source.account.counts if "skipped" in what]


@pytest.mark.parametrize("name", LINES)
def test_a_half_written_last_line_is_skipped_and_named(files, write, name):
    lines = (files / name).read_bytes().splitlines(keepends=True)[:100]
    source = read(write(name, b"".join(lines)[:-50]))
    assert_frame_equal(source.collect(), read(write("whole", b"".join(lines[:-1]))).collect())
    assert [place for what, place in source.account.places.items() if "skipped" in what] == [f"{source.name}, line 100"]


@pytest.mark.parametrize("name", LINES)
def test_many_bad_rows_are_an_error(files, write, name):
    lines = (files / name).read_bytes().splitlines()[:200]
    lines[100::5] = [line[:30] for line in lines[100::5]]
    with pytest.raises(VedetteError, match=r"20 of (19\d|200) rows cannot be read.*line 101"):
        read(write(name, b"\n".join([*lines, b""]))).collect()


@pytest.mark.parametrize("name", LINES)
def test_a_pickled_parser_reads_any_blocks_of_whole_lines(files, name):
    lines = (files / name).read_bytes().splitlines(keepends=True)[:60]
    lines[30] = b"not a row\n"
    parser = pickle.loads(pickle.dumps(recognise(b"".join(lines[:20]), name)))
    whole, pieces = Account(), Account()
    cuts = [0, 1, 4, 30, 31, 45, 60]
    batches = [parser.parse(b"".join(lines[a:b]), a + 1, pieces) for a, b in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
    assert_frame_equal(pl.concat(batches), parser.parse(b"".join(lines), 1, whole))
    assert pieces == whole
    assert list(whole.places.values()) == [f"{name}, line 31"]


@pytest.mark.parametrize("name", ["zeek.log", "capture.pcap"])
def test_standard_input_is_read_once(files, connections, name):
    script = "from vedette import read; source = read('-'); print(len(source.collect())); source.collect()"
    packed = gzip.compress((files / name).read_bytes(), 1)
    done = subprocess.run([sys.executable, "-c", script], input=packed, capture_output=True, timeout=120, check=False)
    assert int(done.stdout) == len(connections)
    assert b"standard input can be read only once" in done.stderr


@pytest.mark.parametrize("name", REAL)
def test_real_samples_read_whole(data, program, name):
    if name.endswith("nfcapd"):
        program("nfdump")
    source = read(data / name)
    rows, counts = source.collect(), source.account.counts
    assert len(rows) + counts["flow records joined to another of their connection"] == REAL[name]
    assert not [what for what in counts if what.startswith(("rows skipped", "rows corrected"))]
    if source.kind == "connections":
        check_connections(rows)
    else:
        assert rows.columns[-1] == "label"
        assert set(rows.dtypes) <= {pl.Float64(), pl.String()}
        assert "normal" in rows["label"]
