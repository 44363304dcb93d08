"""Many small logs are recognised and parsed together, and come in a few large batches."""

import gzip

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sources.writers import WRITERS, zeek_columns
from tests.traffic import connections
from vedette import read
from vedette.errors import VedetteError
from vedette.simulate.bulk import bulk_connections
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder, write_zeek_log
from vedette.sources import bundles, siblings


def test_small_files_are_gathered_up_to_any_damage(tmp_path):
    rows = connections(range(0, 90_000, 10))
    for number, part in enumerate(rows[:1000].iter_slices(100)):
        write_zeek_log(part, tmp_path / f"conn.{number}.log")
    (batch,) = read(tmp_path)
    assert batch["ts"].equals(rows["ts"][:1000])

    write_zeek_log(rows[1000:], last := tmp_path / "conn.last.log")
    last.write_bytes(gzip.compress(last.read_bytes(), 1)[:-1000])
    batches = []
    with pytest.raises(VedetteError, match="cut short"):
        batches.extend(read(tmp_path))
    assert_frame_equal(pl.concat(batches)[:900], batch[:900])


def outcome(folder):
    """The rows and lookups, all that is said of them, and any error."""
    source, batches, error = read(folder), [], None
    try:
        batches.extend(source.traffic())
    except VedetteError as raised:
        error = str(raised)
    lookups = [batch.lookups for batch in batches if batch.lookups is not None and len(batch.lookups)]
    rows = pl.concat(batch.connections for batch in batches if len(batch.connections))
    said = sorted(source.account.lines()), source.account.bytes_read
    return rows.rows(), pl.concat(lookups).rows() if lookups else [], said, error


@pytest.fixture
def compare(monkeypatch):
    """Reads a folder, and checks it against recognising and parsing each file by itself."""

    def both_ways(folder):
        together = outcome(folder)
        with monkeypatch.context() as patch:
            patch.setattr(bundles, "parsed", lambda sources: iter([None] * len(sources)))
            patch.setattr(siblings, "MAX_KINDS", 0)
            patch.setattr(siblings, "MAX_OTHER_LOGS", 0)
            assert together == outcome(folder)
        return together

    return both_ways


def formats_in(folder):
    return len({source.format for source in read(folder).sources})


@pytest.mark.parametrize("name", ["zeek.log", "zeek.json", "zeek.csv", "eve.json", "flows.csv", "flows.jsonl"])
def test_siblings_are_read_as_each_would_be_alone(name, compare, tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "BUNDLE_BYTES", 40_000)
    monkeypatch.setattr("vedette.sources.parts._KEPT_BYTES", 30_000)  # the later files are parsed twice
    rows = pl.concat(bulk_connections(900, hosts=3))
    parts = [*rows[:600].iter_slices(100), rows[600::2], rows[601::2]]  # the last two overlap
    parts[1] = parts[1].reverse()
    for number, part in enumerate(parts):
        WRITERS[name](part, tmp_path / f"{number}.{name}")
    bad, cut, packed = (tmp_path / f"{number}.{name}" for number in (2, 3, 4))
    lines = bad.read_bytes().splitlines(keepends=True)
    bad.write_bytes(b"".join([*lines[:49], lines[49].replace(b"10.1.0.", b"10.1.x."), *lines[50:]]))
    cut.write_bytes(cut.read_bytes()[:-60])
    packed.write_bytes(gzip.compress(packed.read_bytes()))
    found, _, (said, _), error = compare(tmp_path)
    assert len(found) == 898 and not error and formats_in(tmp_path) == 1
    assert any(f"{bad}, line 50: '10.1.x." in line for line in said)


def test_a_sibling_that_is_mostly_bad_or_changes_its_columns_is_named(compare, tmp_path):
    for number, part in enumerate(connections(range(400)).iter_slices(100)):
        write_zeek_log(part, tmp_path / f"conn.{number}.log")
    bad, joined = tmp_path / "conn.1.log", tmp_path / "conn.2.log"
    bad.write_text(bad.read_text().replace("\ttcp\t", "\t?!\t", 20))
    assert f"{bad}: 20 of 100 rows cannot be read" in compare(tmp_path)[3]
    joined.write_text(joined.read_text() + "#fields\tts\tother\n1\t2\n")
    assert f"{joined}, line 109: the columns change here" in compare(tmp_path)[3]


def test_an_archive_with_name_logs_and_others(compare, tmp_path):
    for number, records in enumerate(Company(8, seed=100).day(1).records[:2400].iter_slices(400)):
        write_zeek_folder(records, tmp_path / f"2024-01-0{number}")
        (tmp_path / f"2024-01-0{number}/weird.log").write_text("#path\tweird\n#fields\tts\tname\n1.5\todd\n")
        (tmp_path / f"2024-01-0{number}/stats.log").write_text('{"ts":1.5,"peer":"zeek"}\n')
    dns = tmp_path / "2024-01-03/dns.log"
    lines = dns.read_text().splitlines(keepends=True)
    cells = lines[-1].split("\t")
    dns.write_text("".join([*lines[:-1], "\t".join([*cells[:9], "-", *cells[10:]])]))
    _, lookups, (said, _), _ = compare(tmp_path)
    assert len(lookups) > 100 and any("12 files skipped" in line for line in said)
    assert f"  1 name log row without a query skipped (first: {dns}, line {len(lines)})" in said


def test_json_files_differ_by_the_keys_that_matter(compare, tmp_path):
    rows = zeek_columns(connections(range(600)))
    changes = [{}, {"vlan": 7}, {"community_id": pl.lit("1:abc=")}, {"vlan": 8}, {"orig_bytes": pl.lit("12")}, {}]
    for number, (part, change) in enumerate(zip(rows.iter_slices(100), changes, strict=True)):
        part.with_columns(**change).write_ndjson(tmp_path / f"conn.{number}.json")
    assert len(compare(tmp_path)[0]) == 600 and formats_in(tmp_path) == 2


def test_a_sibling_that_a_spreadsheet_saved_again_is_recognised_by_itself(compare, tmp_path):
    first, dates, commas = connections(range(300)).with_columns(duration=1.5).iter_slices(100)
    first.write_csv(tmp_path / "1.csv")
    dates.write_csv(tmp_path / "2.csv", datetime_format="%d.%m.%Y %H:%M:%S")
    commas.with_columns(duration=pl.lit("1,5")).write_csv(tmp_path / "3.csv")
    assert len(compare(tmp_path)[0]) == 300 and set(read(tmp_path).collect()["duration"]) == {1.5}
