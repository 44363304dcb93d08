import gzip
import os
from itertools import pairwise

import polars as pl
import pytest
from scapy.utils import RawPcapReader

from tests.sensor.lab import append, totals
from vedette import read
from vedette.errors import UsageError, VedetteError
from vedette.sensor import dedup
from vedette.sensor.incremental import known_files, resumed
from vedette.simulate.attacks import ATTACKS
from vedette.simulate.capture import write_capture
from vedette.simulate.office import office_day
from vedette.simulate.zeek import write_zeek_log

CUTS = [0, 3000, 3001, 6000, 9000, 12000, 15000, 18000, 19000, 20000, 24000, None]


@pytest.fixture
def run(detector, store):
    """One run of `detect --state`. Gives the ids that it reports."""

    def once(*inputs, **options):
        with resumed(store.folder, detector, read(*inputs, **options)) as going:
            once.account = lambda: going.source.account
            return [incident.id for step in going.steps() for incident in step.closed]

    return once


def counted(store):
    return sum(day.connections for day in store.health().days)


def test_a_log_that_grows_by_half_lines(run, day_log, expected, store, zeek, tmp_path):
    content, log, reported = day_log.read_bytes(), tmp_path / "conn.log", []
    for first in range(0, len(content), 400_001):
        append(log, content[first : first + 400_001])
        reported += run(log)
    assert sorted(reported) == sorted(expected) and totals(store) == expected
    assert counted(store) == len(zeek[1])


def test_a_folder_of_logs_that_are_rotated_and_compressed(run, zeek, expected, store, tmp_path):
    (header, lines), log, reported = zeek, tmp_path / "logs" / "conn.log", []
    log.parent.mkdir()
    for first, last in pairwise(CUTS):
        part = lines[first:last]
        log.write_bytes(header + b"".join(part[: len(part) // 2]))
        reported += run(log.parent)
        log.with_name(f"conn.{first}.log.gz").write_bytes(gzip.compress(header + b"".join(part), 1))
        log.unlink()
    reported += run(log.parent)
    assert sorted(reported) == sorted(expected) and totals(store) == expected
    assert run(log.parent) == [] and run.account().bytes_read == 0


def test_overlapping_tails_on_standard_input(vedette, model, zeek, expected, store):
    header, lines = zeek
    tails = (header + b"".join(lines[first:last]) for first, last in [(0, 19000), (5000, None)])
    printed = b"".join(
        vedette("detect", model, "-", "--state", store.folder, input=t, text=False).stdout for t in tails
    )
    assert [printed.count(known.encode()) for known in expected] == [1] * len(expected)
    assert totals(store) == expected and counted(store) == len(lines)


def test_an_older_file_is_judged_apart_and_does_not_break_the_stream(run, detector, zeek, expected, store, tmp_path):
    (header, lines), log, older = zeek, tmp_path / "conn.log", tmp_path / "older.log"
    write_zeek_log(office_day(0, attacks=ATTACKS), older)
    apart = {incident.id: incident.connections for incident in detector.detect(older)}
    log.write_bytes(header + b"".join(lines[:19000]))
    reported = run(log) + run(older)
    append(log, b"".join(lines[19000:]))
    assert sorted(reported + run(log, older)) == sorted(expected | apart)
    assert totals(store) == expected | apart


def test_a_period_does_not_mark_the_rest_as_read(run, day_log, expected):
    assert sorted(run(day_log, until="2025-03-04T12:50") + run(day_log)) == sorted(expected)


def test_forgotten_connections_repeat_no_incident(run, zeek, expected, store, tmp_path, monkeypatch):
    monkeypatch.setattr(dedup, "MAX_KEYS", 8000)
    (header, lines), log = zeek, tmp_path / "conn.log"
    log.write_bytes(header + b"".join(lines[:-500]))
    reported = run(log)
    append(log, b"".join(lines[-500:]))
    assert sorted(reported + run(log)) == sorted(expected)
    assert 0 < store.number("SELECT sum(length(keys)) FROM seen") <= 8 * 8000


def test_a_folder_that_gains_captures(run, detector, store, tmp_path):
    whole, folder = tmp_path / "whole.pcap", tmp_path / "captures"
    day = office_day(1, attacks=["scan", "sweep"])
    write_capture(day.filter(pl.col("ts").dt.hour().is_between(10, 12), pl.col("dst_packets") < 60), whole)
    content, offsets = whole.read_bytes(), [24]
    with RawPcapReader(str(whole)) as packets:
        for packet, _ in packets:
            offsets.append(offsets[-1] + 16 + len(packet))
    folder.mkdir()
    reported = []
    for first, last in pairwise([*offsets[: -1 : len(offsets) // 6 + 1], None]):
        (folder / f"{first}.pcap").write_bytes(content[:24] + content[first:last])
        reported += run(folder)
    assert sorted(reported) == sorted(incident.id for incident in detector.detect(whole)) and len(reported) >= 2
    assert counted(store) == pytest.approx(len(read(whole).collect()), rel=0.002)
    assert run.account().bytes_read < len(content) / 2


def test_a_damaged_file_is_an_error_every_time_and_repeats_nothing(run, day_log, store, tmp_path):
    (cut := tmp_path / "conn.log.gz").write_bytes(gzip.compress(day_log.read_bytes(), 1)[:-5000])
    for _ in range(2):
        with pytest.raises(VedetteError, match="cut short"):
            run(cut)
    before = totals(store).keys()
    assert before.isdisjoint(run(day_log)) and store.count() >= 4


def test_a_run_that_fails_to_report_is_done_again(run, detector, day_log, expected, store):
    with pytest.raises(BrokenPipeError), resumed(store.folder, detector, read(day_log)) as going:
        list(going.steps())
        raise BrokenPipeError
    assert sorted(run(day_log)) == sorted(expected)


def test_a_table_and_a_state_in_use_are_refused(run, day_log, store):
    with pytest.raises(UsageError, match="feature table"):
        run(pl.DataFrame({"a": [1, 2], "label": ["normal", "bad"]}))
    with store.claimed(), pytest.raises(VedetteError, match="in use"):
        run(day_log)


def test_later_runs_open_only_new_files_and_the_newest_of_each_kind(detector, zeek, expected, store, tmp_path):
    (header, lines), logs, reported = zeek, tmp_path / "logs", []
    logs.mkdir()

    def run(**options):
        source = read(logs, known=known_files(store.folder), **options)
        with resumed(store.folder, detector, source) as going:
            reported.extend(incident.id for step in going.steps() for incident in step.closed)
        return sorted(file.path.name for file in source.files), "\n".join(going.source.account.lines())

    for number, (first, last) in enumerate(pairwise([0, 3000, 6000, 9000, 19000, None])):
        (logs / f"conn.{number}.log").write_bytes(header + b"".join(lines[first:last]))
        (logs / f"weird.{number}.log").write_text("#path\tweird\n#fields\tts\tname\n1.5\todd\n")
        os.utime(logs / f"conn.{number}.log", (number, number))
        if number == 3:
            assert len(run()[0]) == 4
    assert run()[0] == ["conn.3.log", "conn.4.log"]
    opened, said = run()
    assert opened == ["conn.4.log"] and "5 files skipped" in said and "Skipped 5 files that an earlier run" in said
    assert len(run(timezone="Europe/Prague")[0]) == 5  # other options may make something else of a file
    assert sorted(reported) == sorted(expected) and totals(store) == expected

    (logs / "conn.5.log.gz").write_bytes(gzip.compress(header + b"".join(lines[:100]))[:-100])
    for _ in range(2):
        with pytest.raises(VedetteError, match=r"conn\.5\.log\.gz: the compressed data is cut short"):
            run()
