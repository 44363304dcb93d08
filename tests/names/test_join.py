"""The join at size: batches, files, limits and restarts."""

import gzip
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.names import reference
from tests.names.logs import SERVER, as_tsv, conn, dns
from vedette import container, read
from vedette.account import Account
from vedette.connections import HOUR, LOOKUP_SCHEMA, SCHEMA, SECOND, Traffic, conform, start_times
from vedette.export import as_flows, write_rows
from vedette.names import lookups as waiting
from vedette.names import recorded
from vedette.names.events import as_events
from vedette.names.join import LOOKUPS, NameJoin
from vedette.sources import naming, streams


@pytest.fixture(scope="module")
def expected(company):
    return Traffic.concat(list(read(company).traffic()))


def flood(count, step=SECOND):
    """Lookups that each have a new name and address, and a connection just after each."""
    n = pl.int_range(count, dtype=pl.Int64)
    address, ts = pl.format("11.{}.{}.{}", n // 65536, n // 256 % 256, n % 256), 1_700_000_000 * SECOND + 1 + n * step
    both = pl.select(ts=ts, src_ip=pl.lit("10.0.0.2"), address=address, query=pl.format("h{}.example", n))
    lookups = as_events("dns", both.with_columns(answers=pl.concat_list("address")))
    rows = both.select(pl.col("ts") + 1, "src_ip", src_port=1, dst_ip="address", dst_port=443, proto=pl.lit("tcp"))
    return conform(rows), lookups


def joined(rows, events, size, join):
    return list(naming.named(rows.iter_slices(size), [events.iter_slices(size)], join))


def test_hundreds_of_hosts_over_days_agree_with_a_slow_reference(company, expected):
    rows = expected.connections
    assert rows["src_name"].n_unique() > 200 and rows["dst_name"].count() > 5000
    assert reference.names_in(rows) == reference.names(company)


def test_small_batches_give_the_same_and_lookups_come_in_time(company, expected, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 1 << 18)
    batches = list(read(company / "0").traffic())
    monkeypatch.undo()
    for found, whole in zip(Traffic.concat(batches), Traffic.concat(list(read(company / "0").traffic())), strict=True):
        assert_frame_equal(found, whole)
    assert len(batches) > 5
    latest = 0
    for rows, lookups in batches[:-1]:
        times = start_times(lookups)
        assert (times >= latest).all()
        latest = max(latest, start_times(rows).max(initial=0))
        assert (times < latest + HOUR).all()


def test_logs_cut_into_files_at_different_rows_give_the_same(company, tmp_path):
    for number, log in enumerate(sorted((company / "0").iterdir())):
        lines = log.read_bytes().splitlines(keepends=True)
        header, body = ([line for line in lines if line.startswith(b"#") == wanted] for wanted in (True, False))
        for at, (first, last) in enumerate(pairwise(np.linspace(0, len(body), 4 + number, dtype=int))):
            (tmp_path / f"{log.stem}.{9 - at}.log.gz").write_bytes(
                gzip.compress(b"".join(header + body[first:last]), 1)
            )
    for cut, whole in zip(
        *(Traffic.concat(list(read(each).traffic())) for each in (tmp_path, company / "0")), strict=True
    ):
        assert_frame_equal(
            cut.drop("answers", strict=False), whole.drop("answers", strict=False), check_row_order=False
        )


def test_a_full_table_sheds_the_same_at_any_batch_size_and_says_so():
    rows, lookups = flood(3000, 10 * SECOND)
    rows = rows.with_columns(pl.col("dst_ip").shift(150).fill_null(SERVER))  # an answer that may have been shed
    found = []
    for size in (3000, 97):
        join = NameJoin(account := Account(), ["dst_name"], capacity=300)
        found.append(Traffic.concat(joined(rows, lookups, size, join)).connections)
        assert account.counts["DNS answers evicted: the limit is 300"] == 2700
        assert max(map(len, join.state().values())) <= 600
    assert_frame_equal(*found)
    assert 1000 < found[0]["dst_name"].count() < 2850


def test_a_dense_log_is_not_read_so_far_ahead_that_it_pushes_out_what_is_needed(monkeypatch):
    monkeypatch.setattr(naming, "MAX_AHEAD", 100)
    rows, lookups = flood(3000, 1000)
    for size in (3000, 170):
        named = Traffic.concat(joined(rows, lookups, size, NameJoin(Account(), ["dst_name"], capacity=300)))
        assert named.connections["dst_name"].equals(lookups["query"])


def test_repeated_answers_and_joined_handshakes_make_room_without_loss():
    rows, lookups = flood(3000, 60 * SECOND)
    name = pl.format("n{}.example", pl.int_range(pl.len()) // 500)
    rows, lookups = rows.with_columns(dst_ip=pl.lit(SERVER)), lookups.with_columns(query=name, answers=[SERVER])
    handshakes = as_events("tls", rows.with_columns(uid=pl.format("C{}", "ts"), dst_name=name))
    for events in (lookups, handshakes):
        join = NameJoin(account := Account(), ["dst_name"], capacity=100)
        named = Traffic.concat(joined(rows, events, 700, join)).connections
        assert named["dst_name"].equals(lookups["query"]) and not account.counts


def test_lookups_do_not_pile_up_while_no_connection_comes(monkeypatch):
    monkeypatch.setattr(waiting, "MAX_WAITING", 500)
    monkeypatch.setattr(naming, "_MAX_UNJOINED", 500)
    rows, lookups = flood(5000, 1)
    batches = joined(rows[-1:], lookups, 250, NameJoin(Account(), ["dst_name", LOOKUPS]))
    assert max(len(batch.lookups) for batch in batches) <= 1250
    rows, given = Traffic.concat(batches)
    assert rows["dst_name"].to_list() == ["h4999.example"] and given["query"].equals(lookups["query"])


def test_a_handful_of_wild_times_changes_only_their_rows(tmp_path):
    def time(at):
        return at * 60 + 1e9 * (250 <= at < 255)

    (tmp_path / "dns.log").write_text(as_tsv([dns(time(at), f"h{at}.example", SERVER) for at in range(300)]))
    (tmp_path / "conn.log").write_text(as_tsv([conn(time(at) + 1) for at in range(300)]))
    names = read(tmp_path).collect()["dst_name"].to_list()
    assert names[:250] + names[255:] == [f"h{at}.example" for at in range(300) if not 250 <= at < 255]


def test_the_stored_state_has_no_hash_and_carries_on(company, expected):
    first = read(company / "0", company / "1")
    before = first.collect()
    state = container.unpack("names", 1, container.pack("names", 1, {}, first.join.state()), "state").parts
    assert not any(dtype == pl.UInt64 for frame in state.values() for dtype in frame.dtypes)
    after = Traffic.concat(list(read(company / "2").traffic(known_names=state))).connections
    assert_frame_equal(pl.concat([before, after]), expected.connections, check_row_order=False)
    assert read(company / "2").collect()["src_name"].count() < after["src_name"].count()


@pytest.mark.parametrize("name", ["baseline.parquet", "baseline.csv", "baseline.jsonl"])
def test_a_recording_keeps_its_lookups(expected, tmp_path, name):
    rows, lookups = expected.connections.head(2000), expected.lookups.head(3000)
    lookups = lookups.with_columns(pl.col("query").replace(lookups["query"][0], '=a;"b,;'))
    batches = [
        Traffic(as_flows(rows[:700]), lookups[:900]),
        Traffic(pl.DataFrame(), lookups[900:]),
        Traffic(as_flows(rows[700:])),
    ]
    write_rows(recorded.with_lookups(batches, account := Account()), tmp_path / name)
    found = Traffic.concat(list(read(tmp_path / name).traffic()))
    assert_frame_equal(
        found.connections.select(*SCHEMA.keys() & rows.columns), rows.select(*SCHEMA.keys() & rows.columns)
    )
    assert found.connections["dst_name"].equals(rows["dst_name"]) and not account.counts
    assert found.lookups.select(*LOOKUP_SCHEMA, "src_name").rows() == lookups.rows()


def test_a_recording_counts_the_lookups_that_it_has_no_room_for(expected):
    batch, account = Traffic(expected.connections.head(2), expected.lookups.head(250)), Account()
    (rows,) = recorded.with_lookups([batch], account)
    assert len(recorded.decode(rows["lookups"], account)) == 200 and list(account.counts.values()) == [50]
