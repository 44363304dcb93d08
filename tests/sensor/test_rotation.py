"""Logs under the real logrotate, and the holes that `copytruncate` leaves under a writer such as Zeek."""

import gzip
import os
import subprocess
import threading
import time
import zipfile

import polars as pl
import pytest

from tests.sensor.test_follow import Reader
from vedette import read
from vedette.sensor import follow, logs
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder
from vedette.sources.lost_headers import lost_header
from vedette.sources.streams import File


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs" / "conn.log"


@pytest.fixture
def logrotate(program, log, tmp_path):
    def rotate(*directives):
        (settings := tmp_path / "logrotate.conf").write_text("\n".join([f"{log} {{", "rotate 99", *directives, "}\n"]))
        subprocess.run([program("logrotate"), "-f", "-s", tmp_path / "status", settings], check=True)

    return rotate


def with_hole(path, size, content):
    with path.open("wb") as stream:
        stream.seek(size)
        stream.write(content)
    return path


@pytest.mark.parametrize("whole_folder", [False, True])
@pytest.mark.parametrize("compress", ["nocompress", "compress"])
def test_copytruncate_under_a_writer_that_keeps_its_offset(compress, whole_folder, logrotate, log, zeek, day_log):
    (header, lines), reader = zeek, Reader(log.parent if whole_folder else log)
    with log.open("wb", 0) as writer:
        writer.write(header)
        for number in range(8):
            for part in (lines[200 * number : 200 * number + 150], lines[200 * number + 150 : 200 * (number + 1)]):
                if number not in (3, 4, 5):  # down for three rotations
                    reader.rows()
                if number % 2:
                    reader.restart()
                writer.write(b"".join(part))
            if number < 7:
                logrotate("copytruncate", compress)
    assert log.read_bytes().startswith(bytes(100_000))
    assert reader.rows().equals(read(day_log).collect().head(1600))
    assert read(log.parent).collect().equals(reader.rows())


def test_a_first_run_and_detect_read_past_a_hole_of_a_terabyte(log, zeek, day_log):
    with_hole(log, (1 << 40) + 123, b"".join(zeek[1][:500]))
    expected = read(day_log).collect().head(500)
    assert read(log).collect().equals(expected) and Reader(log).rows().equals(expected)


def test_a_hole_that_is_written_out_compressed_or_piped(vedette, log, zeek, day_log):
    content = bytes(3_000_001) + b"".join(zeek[1][:500])
    for packed in (content, gzip.compress(content, 1)):
        log.write_bytes(packed)
        assert read(log).collect().equals(read(day_log).collect().head(500))
    assert vedette("flows", "-", input=content, text=False).stdout.count(b"\n") == 501


def test_name_logs_that_have_lost_their_headers(log, tmp_path, monkeypatch):
    monkeypatch.setattr(follow, "NAME_DELAY_SECONDS", 0)
    write_zeek_folder(Company(10, seed=100, rate=0.3).day(0).records, whole := tmp_path / "whole")
    for path in whole.iterdir():
        rows = [line for line in path.read_bytes().splitlines(keepends=True) if not line.startswith(b"#")]
        with_hole(log.with_name(path.name), 5000, b"".join(rows))
        log.with_name(path.name + ".1").write_bytes(path.read_bytes().partition(rows[0])[0])
    expected = read(whole).collect()
    assert expected["dst_name"].null_count() < len(expected)
    assert read(log.parent).collect().equals(expected) and Reader(log).rows().equals(expected)


def test_a_log_that_is_truncated_while_it_is_being_read(logrotate, log, zeek, day_log, monkeypatch):
    monkeypatch.setattr(logs, "BLOCK_BYTES", 20_000)
    (header, lines), reader = zeek, Reader(log)
    log.write_bytes(header + b"".join(lines[:1000]))
    for number, batch in enumerate(reader.follower.read()):
        reader.batches.append(batch.rows)
        if number == 1:
            logrotate("copytruncate")
            log.write_bytes(b"".join(lines[1000:3000]))
    assert reader.rows().equals(read(day_log).collect().head(3000))


@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_rapid_truncation_counts_each_row_that_logrotate_kept_once(mode, logrotate, log, zeek, day_log):
    (header, lines), reader, turn = zeek, Reader(log), threading.Lock()

    def write():
        with log.open(mode, 0) as writer:
            writer.write(header)
            for first in range(0, 3000, 25):
                with turn:  # or logrotate itself would lose rows
                    writer.write(b"".join(lines[first : first + 25]))
                    if first % 100 == 75:
                        logrotate("copytruncate")
                time.sleep(0.002)

    (writing := threading.Thread(target=write)).start()
    while writing.is_alive():
        reader.rows()
    everything = pl.all()
    assert reader.rows().sort(everything).equals(read(day_log).collect().head(3000).sort(everything))


@pytest.mark.parametrize("compressor", ["gzip", "bzip2", "xz", "zstd", "zip"])
def test_a_log_that_is_compressed_while_the_sensor_is_down(compressor, program, logrotate, log, zeek, day_log):
    (header, lines), reader = zeek, Reader(log)
    log.write_bytes(header + b"".join(lines[:100]))
    reader.rows(), reader.restart()
    for number in range(3):
        log.write_bytes(header + b"".join(lines[3000 * number : 3000 * (number + 1)]))
        if compressor != "zip":
            logrotate("compress", f"compresscmd {program(compressor)}", "create")
            continue
        with zipfile.ZipFile(f"{log}.{number}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(log, log.name)
        os.truncate(log, 0)
    assert reader.rows().equals(read(day_log).collect().head(9000))


def test_a_table_that_truncation_leaves_without_its_header(log):
    rows = [f"2025-03-04T10:00:{at:02},10.0.0.1,{4000 + at},10.0.0.2,80,tcp\n" for at in range(20)]
    log.write_text("ts,src_ip,src_port,dst_ip,dst_port,proto\n" + "".join(rows[:10]))
    (reader := Reader(log)).rows()
    log.write_text("".join(rows[10:]))
    assert reader.rows()["src_port"].to_list() == list(range(4000, 4020))


def test_real_logs_are_read_by_their_standard_columns(data, tmp_path):
    kinds = set()
    for path in sorted(data.glob("networks/*/*.log*")):
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        header, _, rows = text.partition(b"\n#types")
        kind, is_bro_2 = path.name.partition(".")[0], b"referrer\tuser_agent" in header
        if kind in ("conn", "dns", "ssl", "http", "dhcp") and not is_bro_2:
            found = lost_header(File(with_hole(tmp_path / "alone", 99, rows.partition(b"\n")[2][:99_999]))).split()
            named = [name for name in found if not name.startswith(b"column_")]
            assert len(named) > 10 and named == header.splitlines()[-1].split()[: len(named)], path
            kinds.add(kind)
    assert len(kinds) == 5
