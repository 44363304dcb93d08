import gzip
import json
import random
import shutil

import polars as pl
import pytest

from tests.sensor.lab import append, following
from vedette import read
from vedette.errors import VedetteError


class Reader:
    """Follows a path across restarts, and gathers the rows."""

    def __init__(self, path):
        self.path, self.batches, self.follower = path, [], None
        self.restart()

    def restart(self):
        position = self.follower and self.follower.position()
        if self.follower:
            list(self.follower.finish())
        self.follower = following(self.path, position=position)

    def rows(self):
        self.batches += [batch.rows for batch in self.follower.read() if len(batch.rows)]
        if self.follower.failure:
            raise self.follower.failure
        return pl.concat(self.batches) if self.batches else pl.DataFrame()


def rename(log, number):
    log.rename(log.with_name(f"conn.log.{number}"))


def copy_and_truncate(log, number):
    shutil.copy(log, log.with_name(f"conn.log-{number}"))
    log.write_bytes(b"")


def compress(log, number, folder=None):
    ((folder or log.parent) / f"conn.{99 - number}.log.gz").write_bytes(gzip.compress(log.read_bytes(), 1))
    log.unlink()


def archive(log, number):
    (day := log.parent.with_name("2025-03-04")).mkdir(exist_ok=True)
    compress(log, number, day)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "spool").mkdir()
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "current").symlink_to(tmp_path / "spool")
    return tmp_path / "logs" / "current" / "conn.log"


@pytest.mark.parametrize("whole_folder", [False, True])
@pytest.mark.parametrize("rotate", [rename, copy_and_truncate, compress, archive])
def test_every_row_comes_once_and_in_order(rotate, whole_folder, log, zeek, day_log):
    (header, lines), chance = zeek, random.Random(1)
    reader = Reader(log.parents[1] if whole_folder else log)
    for number in range(8):
        content = header + b"".join(lines[300 * number : 300 * (number + 1)])
        cuts = [0, *sorted([*chance.sample(range(len(content)), 2), chance.randrange(700)]), len(content)]
        for first, last in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
            if number not in (3, 4, 5):  # down for three rotations
                reader.rows()
            if chance.random() < 0.3 and number not in (3, 4, 5):
                reader.restart()
            append(log, content[first:last])
        rotate(log, number)
    reader.restart()
    assert reader.rows().equals(read(day_log).collect().head(2400))


@pytest.fixture
def reader(log, zeek):
    """It has read the log's first ten rows."""
    log.write_bytes(zeek[0] + b"".join(zeek[1][:10]))
    begun = Reader(log)
    assert len(begun.rows()) == 10
    return begun


def test_a_log_that_is_deleted_is_read_to_its_end(reader, log, zeek):
    _, lines = zeek
    append(log, b"".join(lines[10:20]))
    log.unlink()
    assert len(reader.rows()) == 20


def test_truncation_that_leaves_no_header(reader, log, zeek):
    _, lines = zeek
    reader.restart()
    log.write_bytes(b"".join(lines[10:40]))
    assert len(reader.rows()) == 40


def test_a_log_written_anew_with_the_same_first_row(reader, log, zeek):
    header, lines = zeek
    log.write_bytes(header + lines[0] + b"".join(lines[100:120]))
    assert len(reader.rows()) == 31


def test_copies_rotated_before_the_first_run_are_left_alone(log, zeek):
    header, lines = zeek
    (old := log.with_name("conn.log.1")).write_bytes(header + b"".join(lines[:10]))
    log.write_bytes(header + b"".join(lines[10:15]))
    reader = Reader(log)
    assert len(reader.rows()) == 5
    compress(old, 2)
    reader.restart()
    assert len(reader.rows()) == 5


def test_a_copy_that_is_still_being_compressed_is_waited_for(log, zeek, day_log):
    header, lines = zeek
    reader, packed = Reader(log), gzip.compress(header + b"".join(lines[:5000]))
    log.write_bytes(header + b"".join(lines[5000:5010]))
    for part in (packed[:100], packed[100:-100], packed[-100:]):
        append(log.with_name("conn.log.1.gz"), part)
        reader.rows()
    assert reader.rows().equals(read(day_log).collect().head(5010))


def test_bad_and_endless_lines_are_counted_and_skipped(log, zeek):
    header, lines = zeek
    log.write_bytes(header + b"".join(lines[:10]) + b"junk\n" + b"x" * (5 << 20))
    reader = Reader(log)
    reader.rows()
    append(log, b"\n" + b"".join(lines[10:20]))
    assert len(reader.rows()) == 20
    assert any("longer than" in what for what in reader.follower.feeds[0].account.counts)
    assert f"{log}, line 19" in reader.follower.feeds[0].account.places.values()


def test_suricata_events_among_other_files(log):
    flow = {"start": "2025-03-04T10:00:00.000000+0000", "end": "2025-03-04T10:00:01.000000+0000"}
    flow |= {"pkts_toserver": 1, "pkts_toclient": 1, "bytes_toserver": 80, "bytes_toclient": 120}
    ends = {"src_ip": "10.0.0.2", "src_port": 4000, "dest_ip": "10.0.0.3", "dest_port": 53, "proto": "UDP"}
    log.with_name("suricata.log").write_text("[1] Notice: all running\n" * 5)
    eve, reader = log.with_name("eve.json"), Reader(log.parent)
    for event in ({"event_type": "stats"}, {"event_type": "flow", "flow": flow} | ends):
        append(eve, json.dumps({"timestamp": flow["end"]} | event).encode() + b"\n")
        reader.rows()
    assert reader.rows().equals(read(eve).collect())
    assert reader.follower.feeds[0].account.counts["files skipped"] == 1


@pytest.mark.parametrize(
    "content", [b"just\nsome\nwords\nhere\n", b"\xd4\xc3\xb2\xa1\x02\0\x04\0", b"a,label\n" + b"1,x\n" * 5]
)
def test_a_file_that_is_no_log_is_refused(log, content):
    log.write_bytes(content)
    with pytest.raises(VedetteError, match=r"conn\.log"):
        Reader(log).rows()


def test_a_mistyped_folder_is_refused(tmp_path):
    with pytest.raises(VedetteError, match="no such file"):
        Reader(tmp_path / "lgos" / "conn.log")


def test_a_folder_that_is_gone_for_a_moment_does_not_end_the_sensor(reader, log, zeek):
    (header, lines), spool = zeek, log.parent.resolve()
    shutil.rmtree(spool)
    assert len(reader.rows()) == 10
    spool.mkdir()
    log.write_bytes(header + b"".join(lines[10:20]))
    assert len(reader.rows()) == 20
