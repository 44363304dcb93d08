"""Archives, logs that repeat others, and damage among good files."""

import gzip
import resource
import zipfile
from functools import partial

import polars as pl
import pytest
from xopen import xopen

from tests.sources.writers import WRITERS
from vedette import Detector, read
from vedette.errors import VedetteError
from vedette.sensor.follow import Follower
from vedette.simulate.bulk import bulk_connections
from vedette.simulate.office import office_day
from vedette.simulate.zeek import write_zeek_log


@pytest.fixture(scope="module")
def rows():
    return office_day(0, workstations=3)


def text_of(rows, folder, kind="zeek.json"):
    WRITERS[kind](rows, path := folder / ".draft")
    return path.read_bytes()


def test_zip_and_zstd(rows, tmp_path):
    with xopen(tmp_path / "conn.1.log.zst", "wb", threads=0) as stream:
        stream.write(text_of(rows[:100], tmp_path))
    with zipfile.ZipFile(tmp_path / "logs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/conn.log", text_of(rows[100:200], tmp_path))
        archive.writestr("a/conn_long.log", text_of(rows[100:110], tmp_path))
        archive.writestr("b/conn.log.gz", gzip.compress(text_of(rows[200:300], tmp_path)))
        archive.writestr("README", "Logs of Monday.")
        archive.writestr("__MACOSX/._conn.log", b"\0\5")
    source = read(tmp_path)
    assert sorted(source.collect()["src_port"]) == sorted(rows["src_port"][:300])
    assert source.account.counts["files skipped"] == 2
    assert len(read(tmp_path / "logs.zip").collect()) == 200
    (tmp_path / "logs.zip").write_bytes((tmp_path / "logs.zip").read_bytes()[:-50])
    with pytest.raises(VedetteError, match=r"logs\.zip: the zip archive is cut short"):
        read(tmp_path).collect()


@pytest.mark.parametrize("name", ["conn_long.log", "open_conn.10:00:00-11:00:00.log", "json_streaming_conn.1.log"])
def test_a_log_that_repeats_conn_log_is_skipped(rows, tmp_path, name):
    for each in ("conn.log", name):
        (tmp_path / each).write_bytes(text_of(rows[:20], tmp_path))
    assert len(read(tmp_path).collect()) == len(read(tmp_path / name, tmp_path / "conn.log").collect()) == 20
    assert len(read(tmp_path / name).collect()) == 20
    (follower := Follower(tmp_path)).start(None)
    assert sum(len(batch.rows) for batch in follower.read()) == 20
    list(follower.finish())


def test_a_report_beside_a_sensors_log_is_skipped(rows, tmp_path):
    (tmp_path / "conn.log").write_bytes(text_of(rows[:20], tmp_path))
    rows[:10].select("ts", "src_ip", "dst_ip", "dst_port").write_csv(tmp_path / "report.csv")
    (follower := Follower(tmp_path)).start(None)
    assert len(read(tmp_path).collect()) == sum(len(batch.rows) for batch in follower.read()) == 20
    list(follower.finish())


def test_cut_archives_do_not_keep_cron_from_the_good_logs(rows, tmp_path, vedette):
    Detector.train(rows.drop("label")).save(model := tmp_path / "model")
    (logs := tmp_path / "logs").mkdir()
    (logs / "conn.1.log.gz").write_bytes(gzip.compress(text_of(rows[:100], tmp_path))[:-500])
    (logs / "conn.2.log.gz").write_bytes(gzip.compress(text_of(rows[100:4000], tmp_path))[:-500])
    (logs / "conn.3.log").write_bytes(text_of(office_day(1, attacks=["scan"], workstations=3), tmp_path))
    first, second = (vedette("detect", model, logs, "--state", tmp_path / "state", code=1) for _ in range(2))
    assert " scan " in first.stdout and not second.stdout
    for done in (first, second):
        assert all(f"conn.{number}.log.gz: the compressed data is cut short" in done.stderr for number in (1, 2))
    assert "Skipped 1 file that an earlier run had read" in second.stderr


@pytest.mark.parametrize("dtype", [pl.Datetime("ms"), pl.Datetime("us", "Europe/Prague"), pl.Date])
def test_a_parquet_date_out_of_range_is_a_bad_row(rows, tmp_path, dtype, capfd):
    far = 2**31 - 1 if dtype == pl.Date else 2**63 - 1
    times = rows["ts"][:100].cast(dtype).to_physical().scatter(3, far).cast(dtype)
    rows[:100].with_columns(times).write_parquet(tmp_path / "a.parquet")
    source = read(tmp_path / "a.parquet")
    assert len(source.collect()) == 99
    assert "ts is not a date" in source.account.lines()[1]
    assert not capfd.readouterr().err


@pytest.mark.parametrize("name", ["out.parquet", "out.csv"])
def test_a_disk_that_fills_gets_a_sentence(rows, tmp_path, vedette, name):
    rows.write_csv(tmp_path / "in.csv")
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (20_000, 20_000))
    done = vedette("flows", tmp_path / "in.csv", "-o", tmp_path / name, code=1, preexec_fn=limit)
    assert f"{name}: " in done.stderr and "File too large" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_a_label_that_is_not_utf8_is_counted(rows, tmp_path):
    text = rows[:3].with_columns(label=pl.lit("Web X")).write_csv().encode()
    (tmp_path / "a.csv").write_bytes(text.replace(b"X", b"\x96", 1))
    (source := read(tmp_path / "a.csv")).collect()
    assert "1 label corrected: a byte that is not UTF-8" in source.account.lines()[1]
    assert "line 2" in source.account.lines()[1]


def test_a_skipped_link_to_a_folder_is_counted(tmp_path):
    for name in ("logs", "spool"):
        (tmp_path / name).mkdir()
        write_zeek_log(bulk_connections(20, seed=len(name)), tmp_path / name / "conn.log")
    (link := tmp_path / "logs" / "current").symlink_to(tmp_path / "spool")
    for paths, rows in (([link.parent], 20), ([link.parent, link], 40)):
        source = read(*paths)
        assert len(source.collect()) == rows
        assert (f"{link} is a link" in " ".join(source.account.lines())) == (rows == 20)
