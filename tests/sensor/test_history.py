import io
import ipaddress
import logging
import stat
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from tests.traffic import REFUSED, START, connections, hosts, merged
from vedette import read
from vedette.account import Account
from vedette.cli import app
from vedette.errors import UsageError, VedetteError
from vedette.sensor.incremental import resumed
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder, write_zeek_log
from vedette.store import history_files, history_writer, participants
from vedette.store.history import History, Query
from vedette.store.history_writer import HistoryWriter
from vedette.text import parse_size

HOUR, DAY = 3600, 86400
PAST = 1_700_006_400  # a midnight
NONE = pl.DataFrame()


def write(store, *batches, **limits):
    writer = HistoryWriter(store, Account(), limits)
    for batch in batches:
        writer.add(batch, None, NONE)
        writer.commit()
        writer.tidy()
    return writer


def found(store, kind="connections", **query):
    history = History(store)
    return pl.concat([history.empty(kind), *history.search(Query(**query), kind)], how="diagonal_relaxed")


def hours(first, count, rows=400, **columns):
    return connections(HOUR * (first + np.arange(count * rows) / rows), PAST, **columns)


def command(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return done


def detect(store, detector, rows):
    write_zeek_log(rows, log := store.folder.with_name("conn.log"))
    with resumed(store.folder, detector, read(log)) as run:
        return [incident for step in run.steps() for incident in step.closed], run.pipeline.account


def test_every_filter_agrees_with_a_plain_loop(store, monkeypatch):
    monkeypatch.setattr(history_writer, "_GROUP_ROWS", 64)
    chance, count = np.random.default_rng(0), 3000
    addresses = [*hosts(300, "10.1"), "10.10.0.1", "110.1.0.1", "2001:db8::1", "2001:db8:1::1", "fd00::5"]
    names = ["example.com", "a.example.com", "b.a.example.com", "notexample.com", "example.com.evil.test", "nas", None]
    choices = {"src_ip": addresses, "dst_ip": addresses, "dst_name": names, "src_name": ["pc-1", "pc-10", None]}
    choices |= {"dst_port": [0, 53, 443], "proto": ["tcp", "udp", "icmp"]}
    columns = {name: [some[at] for at in chance.integers(len(some), size=count)] for name, some in choices.items()}
    rows = connections(chance.uniform(0, 3 * HOUR, count), PAST, **columns)
    write(store, *rows.iter_slices(150), rows.clear())
    assert len(history_files.listed(store)) == 3  # each hour's twenty parts have been merged

    def within(network):
        return lambda row: any(
            ipaddress.ip_address(row[e]) in ipaddress.ip_network(network) for e in ("src_ip", "dst_ip")
        )

    def under(domain):
        return lambda row: f".{row['dst_name']}".endswith(f".{domain}")

    networks = (
        "10.1.0.7",
        "10.1.0.0/24",
        "10.1.0.128/25",
        "10.0.0.0/13",
        "0.0.0.0/0",
        "2001:db8::/48",
        "2001:DB8:0::1",
    )
    cases = [({"host": network}, within(network)) for network in networks]
    cases += [({"domain": domain}, under(domain)) for domain in ("example.com", "a.example.com", "com", "nas")]
    cases += [
        ({}, lambda row: True),
        ({"host": "PC-1"}, lambda row: row["src_name"] == "pc-1"),
        ({"domain": "B.A.Example.com."}, under("b.a.example.com")),
        ({"port": 0}, lambda row: row["dst_port"] == 0 and row["proto"] != "icmp"),
        ({"since": PAST + 100, "until": PAST + 4000}, lambda row: 100 <= row["ts"].timestamp() - PAST < 4000),
        ({"host": "pc-10", "domain": "nas"}, lambda row: (row["src_name"], row["dst_name"]) == ("pc-10", "nas")),
    ]
    for query, test in cases:
        expected = rows.filter([test(row) for row in rows.iter_rows(named=True)]).sort("ts")
        assert len(expected), query
        assert_frame_equal(found(store, **query).drop("row"), expected, check_column_order=False)
    assert History(store).newest(Query(), 5)["ts"].to_list() == rows["ts"].top_k(5).sort(descending=True).to_list()
    first_hour = rows.filter(pl.col("ts").dt.epoch("s") < PAST + HOUR)
    assert_frame_equal(History(store).traffic(PAST // HOUR).connections, first_hour, check_column_order=False)
    assert found(store, host="10.9.9.9").is_empty()


@pytest.mark.parametrize("query", [{"host": "10.0.0.300"}, {"host": "10.0.0.0/33"}, {"host": ""}, {"domain": "."}])
def test_a_mistyped_filter_is_an_error_and_not_an_empty_answer(store, query):
    with pytest.raises(UsageError, match="is not a"):
        found(store, **query)


def test_a_connection_with_interim_rows_is_there_once(store):
    long = [connections([0], duration=minutes * 60.0, partial=minutes < 12) for minutes in (5, 10, 12)]
    twins = connections([0, 0], src_port=1, partial=False)  # the source wrote these twice
    for batch, duration in zip([pl.concat([long[0], twins]), *long[1:]], (300, 600, 720), strict=True):
        write(store, batch)
        assert sorted(found(store)["duration"]) == [1, 1, duration]


def test_a_kill_before_the_commit_leaves_nothing_and_one_after_it_loses_nothing(store, monkeypatch):
    writer = write(store, hours(0, 1))
    writer.add(hours(0, 2, src_port=1), None, NONE)
    with pytest.raises(KeyboardInterrupt), store.writing():
        writer.commit()
        raise KeyboardInterrupt
    assert len(found(store)) == 400
    writer = write(store, hours(0, 2, src_port=1))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # while merging
        patch.setattr(history_writer, "sync", lambda _: 1 / 0)
        writer.tidy()
    write(store)
    assert len(found(store).unique(["ts", "src_port"])) == len(found(store)) == 1200
    paths = list((store.folder / "history").glob("*/*"))
    assert len(paths) == len(history_files.listed(store))
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in paths[0].parents[:2]} == {0o700}


def test_a_search_outlives_a_merge_and_names_a_damaged_file(store, monkeypatch, caplog):
    monkeypatch.setattr("vedette.store.history._READ_TOGETHER", 1)
    writer = write(store, hours(0, 3), hours(0, 3, src_port=1))
    search = History(store).search(Query())
    first = next(search)
    writer.tidy()
    assert len(history_files.listed(store)) == 3 and len(first) + sum(map(len, search)) == 2400
    (damaged := store.folder / "history" / history_files.listed(store)[0].name).write_bytes(b"PAR1")
    monkeypatch.setattr(logging.getLogger("vedette"), "propagate", True)
    assert len(found(store)) == 1600 and f"{damaged} is missing or damaged" in caplog.text


def test_age_counts_from_the_traffic_and_is_remembered(store):
    write(store, hours(0, 6), age=DAY)
    writer = write(store, hours(23, 7))
    assert History(store).hours()[0] == PAST // HOUR + 3  # a day before the third-latest hour
    assert writer.account.counts == {"old rows dropped from the history: it keeps 24 h": 1200}


@pytest.mark.parametrize(
    "wild", [hours(365 * 24, 1, 2), hours(365 * 24, 10, 1), hours(365 * 24, 2, 5000), hours(100 * 365 * 24, 9)]
)
def test_wild_timestamps_wipe_nothing_and_do_not_stay_for_ever(store, wild):
    write(store, hours(0, 6), wild, hours(6, 1))
    assert len(found(store)) == 2800 + len(wild)
    write(store, hours(40 * 24, 30))
    assert len(found(store)) == 30 * 400


def test_the_consoles_summaries_count_towards_the_size(store):
    write(store, *(hours(hour, 1) for hour in range(12)), size=50_000)
    (folder := store.folder / "history" / "summaries").mkdir()
    (folder / f"{datetime.fromtimestamp(PAST, UTC):%Y-%m-%d}.1.blocks").write_bytes(bytes(50_000))
    write(store, hours(12, 1))
    assert 15_000 < sum(path.stat().st_size for path in store.folder.glob("history/*/*.parquet")) < 28_000


def test_the_size_holds_and_the_oldest_hours_make_room(store):
    write(store, *(hours(hour, 1) for hour in range(12)), size=50_000)
    assert 35_000 < sum(path.stat().st_size for path in store.folder.glob("history/*/*")) <= 50_000
    kept = History(store).hours()
    assert kept == list(range(PAST // HOUR + 12 - len(kept), PAST // HOUR + 12))
    write(store, hours(13, 1), size=0)
    assert not list(store.folder.glob("history/*/*"))
    assert [parse_size(text) for text in ("10GB", "1.5 m", "2KiB", "0")] == [10**10, 1_500_000, 2048, 0]
    with pytest.raises(UsageError):
        parse_size("10")


def test_a_newer_history_is_refused(store):
    write(store, hours(0, 1))
    with store.writing() as sql:
        sql.execute("UPDATE history SET version = 99")
    for use in (found, write):
        with pytest.raises(VedetteError, match="version 99"):
            use(store)


def test_search_prints_what_flows_prints_however_often_a_log_is_read(model, store, tmp_path):
    day = Company(8, seed=100).day(0)
    write_zeek_folder(day.records, logs := tmp_path / "logs")
    assert "holds no connections" in command("search", "--state", store.folder).stderr
    for _ in range(2):
        command("detect", model, logs, "--state", store.folder)
        for path in logs.iterdir():
            path.touch()

    def search(*options):
        return command("search", "--state", store.folder, *options)

    flows, stored = (done.stdout.splitlines() for done in (command("flows", logs), search("--format", "csv")))
    assert stored[0] == flows[0] and sorted(stored) == sorted(flows) and len(flows) > 1000
    lookups = pl.read_csv(io.StringIO(search("--lookups", "--format", "csv").stdout))
    assert sorted(lookups["query"]) == sorted(day.lookups()["query"])
    name = lookups["query"][0]
    assert f"  {name}  " in search("--lookups", "--domain", name).stdout
    assert len(search().stdout.splitlines()) == len(flows) - 1
    nothing = search("--domain", "absent.test", "--format", "csv")
    assert nothing.stdout.splitlines() == flows[:1] and "The history runs from" in nothing.stderr


def test_a_stranger_s_name_stays_text(store):
    write(store, connections([0], dst_name="=1+1\x1b[2J\n"))
    assert "(=1+1\\x1b[2J\\n) on tcp/443" in command("search", "--state", store.folder).stdout
    assert ",'=1+1\\x1b[2J\\n," in command("search", "--state", store.folder, "--format", "csv").stdout


def test_a_batch_with_findings_but_no_incident_has_no_participants(store):
    participants.Participants(store).add(connections([0], behaviour="sweep", since=0.0).clear(), account := Account())
    assert not account.counts and not store.query("SELECT * FROM hosts")


def test_every_victim_of_a_sweep_finds_its_incident(store, detector, monkeypatch):
    victims = [*hosts(400, "10.7"), "fd00::7"]
    sweep = connections(np.arange(401) / 20, dst_ip=victims, dst_port=445, **REFUSED)
    (incident,), _ = detect(store, detector, sweep)
    assert [store.count(host=victim) for victim in victims] == [1] * 401
    assert store.count(host="10.7.9.9") == 0
    assert found(store, "members")["incident"].to_list() == [incident.id] * incident.connections

    monkeypatch.setattr(participants, "MAX_HOSTS", 100)
    later = merged(connections(np.arange(401) / 20, START + 3 * DAY, dst_ip=victims, dst_port=445, **REFUSED))
    assert any("may not find" in what for what in detect(store, detector, later)[1].counts)
