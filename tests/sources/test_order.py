"""Shuffled logs, captures that overlap, and compressed files that are cut."""

import bz2
import gzip
import lzma
import zlib

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from xopen import xopen

from tests.packets.craft import CLOSE, OPEN, Talk, pcap
from vedette.errors import VedetteError
from vedette.simulate.bulk import bulk_connections
from vedette.simulate.capture import write_capture
from vedette.simulate.zeek import write_zeek_log
from vedette.sources import captures, ordering, streams
from vedette.sources.reading import read


def shuffled(rows):
    return rows.sample(fraction=1, shuffle=True, seed=0)


def before_the_error(path, message):
    batches = []
    with pytest.raises(VedetteError, match=message):
        batches.extend(read(path))
    return pl.concat(batches)


@pytest.mark.parametrize("count", [200, 1200])
def test_a_shuffled_log_of_a_few_minutes_is_sorted(connections, tmp_path, count):
    write_zeek_log(shuffled(connections[:count]), tmp_path / "conn.log")
    assert read(tmp_path / "conn.log").collect()["ts"].to_list() == sorted(connections["ts"][:count])


@pytest.mark.parametrize("block_bytes", [300_000, 1 << 23])
def test_a_log_shuffled_only_after_its_first_rows_is_sorted(tmp_path, monkeypatch, block_bytes):
    rows = pl.concat(bulk_connections(85_000, hosts=50)).sort("ts")
    write_zeek_log(pl.concat([rows[:55_000], shuffled(rows[55_000:])]), tmp_path / "conn.log")
    monkeypatch.setattr(streams, "BLOCK_BYTES", block_bytes)
    source = read(tmp_path / "conn.log")
    assert source.collect()["ts"].to_list() == rows["ts"].to_list()


def test_no_real_log_is_taken_for_shuffled(data):
    for path in [*data.glob("scenarios/*.log*"), *data.glob("logs/argus/*"), *data.glob("logs/nfdump/*")]:
        source = read(path)
        source.collect()
        assert "files sorted: their rows were not in time order" not in source.account.counts, path.name


def test_one_step_back_is_not_shuffling(connections):
    assert not any(ordering.is_shuffled(pl.concat([connections[at:], connections[:at]])) for at in range(0, 1200, 50))


@pytest.fixture
def talks():
    """Packets of logins that begin ten seconds apart, and last for fifteen."""
    each = (
        Talk(21, sport=40000 + at, time=10.0 * at).script(OPEN).send(0, "PA", b"USER ftp\r\n").wait(15).script(CLOSE)
        for at in range(6)
    )
    return sorted((packet for talk in each for packet in talk.packets), key=lambda packet: packet[0])


@pytest.mark.parametrize(
    "file_of",
    [
        lambda at, frame: frame.sport == 21,
        lambda at, frame: at > 20 and at % 2,
        lambda at, frame: at % 3 + 3 * (at // 20),
    ],
    ids=["a direction each", "one begins in the middle of the other", "three rotations side by side"],
)
@pytest.mark.parametrize("block", [300, 1 << 20])
def test_overlapping_captures_read_as_one(talks, write, monkeypatch, file_of, block):
    monkeypatch.setattr("vedette.packets.decoding.BLOCK", block)
    files = {}
    for at, packet in enumerate(talks):
        files.setdefault(int(file_of(at, packet[1])), []).append(packet)
    paths = [write(f"{9 - number}.pcap", pcap(packets)) for number, packets in files.items()]
    merged, whole = (pl.concat(read(each).batches(content=True)) for each in (paths, write("whole", pcap(talks))))
    assert whole.select("state", "src_bytes", "is_guest_login").rows() == [("SF", 10, 1)] * 6
    assert_frame_equal(merged, whole)


def test_too_many_overlapping_captures_lose_no_packet(talks, write, monkeypatch):
    monkeypatch.setattr(captures, "MAX_OPEN", 2)
    source = read(write(f"{at}.pcap", pcap(talks[at::4])) for at in range(4))
    assert source.collect().select(pl.sum_horizontal("src_packets", "dst_packets").sum()).item() == len(talks)
    assert "out of order" in source.account.notes[0]


def test_damage_in_one_of_two_captures_keeps_the_rows_of_both(talks, write):
    paths = [write("a", pcap(talks[::2]) + b"\xff" * 16), write("b", pcap(talks[1::2]))]
    assert len(before_the_error(paths, "offset")) == 6


@pytest.mark.parametrize("share", [0.02, 0.5, 0.999])
def test_a_cut_gzip_keeps_every_packet_before_the_cut(connections, tmp_path, write, share):
    write_capture(connections, tmp_path / "whole", snaplen=96)
    packed = gzip.compress((tmp_path / "whole").read_bytes(), 1)
    cut = packed[: int(share * len(packed))]
    expected = read(write("start", zlib.decompressobj(31).decompress(cut))).collect()
    assert_frame_equal(before_the_error(write("cut.gz", cut), "cut short"), expected)


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_compressed_files_joined_with_cat_read_whole_and_a_cut_one_is_an_error(connections, tmp_path, write, pack):
    write_zeek_log(connections, tmp_path / "whole")
    text = (tmp_path / "whole").read_bytes()
    joined = pack(text[:9000]) + pack(b"") + pack(text[9000:])
    padding = bytes(0 if pack is lzma.compress else 512)  # Python's lzma takes padding for a stream that is cut short
    assert_frame_equal(read(write("joined", joined + padding)).collect(), read(tmp_path / "whole").collect())
    with pytest.raises(VedetteError, match="cannot be read"):
        read(write("damaged", joined + joined[:3] + b"damage" * 9000)).collect()
    for lost in (1, 9, 500):
        with pytest.raises(VedetteError, match="cut short"):
            read(write("cut", joined[:-lost])).collect()


def test_zstd_is_read_and_a_cut_one_is_an_error(connections, tmp_path, write):
    write_zeek_log(connections, tmp_path / "whole")
    with xopen(tmp_path / "packed.zst", "wb", threads=0) as stream:
        stream.write((tmp_path / "whole").read_bytes())
    assert_frame_equal(read(tmp_path / "packed.zst").collect(), read(tmp_path / "whole").collect())
    with pytest.raises(VedetteError, match="cut short"):
        read(write("cut", (tmp_path / "packed.zst").read_bytes()[:-9])).collect()


def test_a_log_cut_inside_its_header_is_not_skipped(connections, tmp_path, write):
    write_zeek_log(connections, tmp_path / "a.log")
    write("b.log.gz", gzip.compress((tmp_path / "a.log").read_bytes(), 0)[:80])
    with pytest.raises(VedetteError, match=r"b\.log\.gz: the compressed data is cut short"):
        read(tmp_path).collect()
