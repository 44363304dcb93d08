"""Workers give the rows, lookups, counts and errors of a single process, whichever of them gets a chunk."""

import gzip
import pickle
import time
from functools import partial

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sources.writers import WRITERS
from vedette import read
from vedette.connections import Traffic
from vedette.detectors.channel_counts import summary
from vedette.distributed import reader, tasks
from vedette.errors import VedetteError
from vedette.simulate.capture import write_capture
from vedette.simulate.company.day import Company
from vedette.simulate.office import office_day
from vedette.simulate.zeek import write_zeek_folder, write_zeek_log
from vedette.sources import ordering, streams
from vedette.sources.summarising import Summaries


class Inline:
    """Workers that run a task in this process, when its result is asked for. `forgetful` ones keep no file open."""

    count = 2

    def __init__(self, forgetful=False):
        self.forgetful, self.submitted = forgetful, []

    def submit(self, call, worker=None):
        self.submitted.append(pickle.loads(call.args[1]))
        return call

    def result(self, call):
        if self.forgetful:
            tasks._paused.clear()
        return pickle.loads(pickle.dumps(call())), "inline"


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 1 << 17)
    monkeypatch.setattr(ordering, "JUDGED_ROWS", 500)
    monkeypatch.setattr(ordering, "_MIN_BATCH_ROWS", 1)
    monkeypatch.setattr(reader, "CHUNK_BYTES", 1)


@pytest.fixture(scope="module")
def rows():
    return office_day(0).drop("label").head(3000)


def shared(*inputs, workers=None, **options):
    source = read(*inputs, **options)
    source.reader = partial(reader.read_on, workers or Inline())
    return source


def check(*inputs, forgetful=False, **options):
    """Compare with a single process, and return the requests that workers got."""
    alone, together = read(*inputs, **options), shared(*inputs, workers=(workers := Inline(forgetful)), **options)
    for found, expected in zip(*(Traffic.concat(list(each.traffic())) for each in (together, alone)), strict=True):
        assert found is expected is None or assert_frame_equal(found, expected, check_exact=True) is None
    assert together.account == alone.account
    return workers.submitted


def compress(path):
    path.write_bytes(gzip.compress(path.read_bytes(), 1))


def spoil(path, lines):
    text = path.read_bytes().split(b"\n")
    for line in lines:
        text[line - 1] = b"x" + text[line - 1]
    path.write_bytes(b"\n".join(text)[:-40])


@pytest.mark.parametrize("name", WRITERS)
def test_every_format(tmp_path, rows, name):
    for number, part in enumerate(rows.head(900).iter_slices(300)):
        WRITERS[name](part, tmp_path / f"{9 - number}.{name}")
    assert len({request.key for request in check(tmp_path)}) == 3


@pytest.mark.parametrize("forgetful", [False, True])
def test_overlapping_shuffled_and_damaged_files(tmp_path, rows, forgetful):
    write_zeek_log(rows[::2], tmp_path / "a.log")
    spoil(tmp_path / "a.log", range(1200, 1240))
    write_zeek_log(rows[1::4], tmp_path / "b.log.gz")
    compress(tmp_path / "b.log.gz")
    write_zeek_log(rows[3::4].sample(fraction=1, shuffle=True, seed=0), tmp_path / "c.log")
    assert max(request.start for request in check(tmp_path, forgetful=forgetful, since=rows["ts"][500])) > 1


@pytest.mark.parametrize("forgetful", [False, True])
def test_summaries_are_those_of_a_single_process(tmp_path, rows, forgetful, monkeypatch):
    monkeypatch.setattr("vedette.sources.source._SMALL_BYTES", 0)
    write_zeek_log(rows[::2], tmp_path / "a.log")
    spoil(tmp_path / "a.log", range(1200, 1240))
    write_zeek_log(rows[1::2], tmp_path / "b.log")
    alone, together, workers = [], [], Inline(forgetful)
    for source, made in ((read(tmp_path), alone), (shared(tmp_path, workers=workers), together)):
        list(source.traffic(summaries=Summaries(summary, made.append)))
        assert sum(part["connections"].sum() for part in made) == source.account.rows
    assert len(alone) > 2
    totals = (pl.concat(made).group_by(pl.exclude("connections")).sum() for made in (together, alone))
    assert_frame_equal(*totals, check_row_order=False)
    assert all(len(frames) == 2 for frames in tasks.read_chunk(tasks.RELEASE, pickle.dumps(workers.submitted[0]))[0])


def test_names_from_logs_and_captures(tmp_path):
    records = Company(20, seed=100).day(0).records.head(1500)
    write_zeek_folder(records, tmp_path / "logs")
    write_capture(records.filter(records["dst_packets"] < 30), tmp_path / "day.pcap", names=True)
    for path in (tmp_path / "logs", tmp_path / "day.pcap"):
        assert {file.path for request in check(path, forgetful=True) for file in request.reading.files} == {
            file.path for file in read(path).files
        }
        assert shared(path).collect()["dst_name"].count() > 100


def test_a_frame_among_files_is_read_here(tmp_path, rows):
    write_zeek_log(rows[:200], tmp_path / "conn.log")
    assert len({request.key for request in check(tmp_path, rows[200:400])}) == 1


def test_workers_stay_a_few_files_ahead(tmp_path, rows):
    for number, part in enumerate(rows.iter_slices(150)):
        write_zeek_log(part, tmp_path / f"conn.{number}.log")
    next(iter(shared(tmp_path, workers=(workers := Inline()))))
    names = list(dict.fromkeys(request.reading.files[0].path.name for request in workers.submitted))
    assert names == [f"conn.{number}.log" for number in range(len(names))]
    assert 5 <= len(names) <= 7


@pytest.mark.parametrize("damage", ["cut short", "rows cannot be read"])
def test_rows_before_damage_come_before_its_error(tmp_path, rows, damage):
    write_zeek_log(rows, path := tmp_path / "conn.log")
    if damage == "cut short":
        path.write_bytes(gzip.compress(path.read_bytes(), 1)[:-1000])
    else:
        spoil(path, range(2000, 2500))
    outcomes = []
    for source in (read(path), shared(path)):
        batches = []
        with pytest.raises(VedetteError, match=damage) as failure:
            batches.extend(source)
        outcomes.append((sum(map(len, batches)), str(failure.value)))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][0] > 1000


def test_a_worker_closes_a_file_that_nobody_asks_for(tmp_path, rows, monkeypatch):
    monkeypatch.setattr(tasks, "IDLE_SECONDS", 0.05)
    monkeypatch.setattr(tasks, "_paused", {})
    write_zeek_log(rows, tmp_path / "conn.log")
    next(iter(shared(tmp_path)))
    deadline = time.monotonic() + 10
    while tasks._paused:
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(("content", "complaint"), [(None, "cannot read"), (b"other", "sees another file at")])
def test_a_worker_without_the_file_says_so(tmp_path, rows, content, complaint):
    write_zeek_log(rows[:50], path := tmp_path / "conn.log")
    request = check(path)[0]
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(VedetteError, match=f"a worker {complaint} {path}; every machine needs"):
        tasks.read_chunk(tasks.RELEASE, pickle.dumps(request))


def test_a_worker_of_another_release_is_refused():
    with pytest.raises(VedetteError, match=r"a worker runs Vedette \S+ with Polars \S+, not Vedette 0\.0"):
        tasks.read_chunk("Vedette 0.0", b"")
