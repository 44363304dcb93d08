"""Several sources in one sensor."""

import threading
import time

import numpy as np
import polars as pl
import pytest

from tests.sensor.lab import append, following, totals, until, watching
from tests.sources.log_writers import dnsmasq
from tests.sources.writers import nfdump_csv
from tests.traffic import connections
from vedette import read
from vedette.account import Account
from vedette.connections import SECOND, Traffic, end_times, start_times
from vedette.sensor import follow, lane, merge, out_of_step, overlap
from vedette.sensor.follow import Follower
from vedette.sensor.journal import Journal
from vedette.sensor.loop import Sensor
from vedette.sensor.receivers import AlertFile
from vedette.sensor.sources import Sources
from vedette.simulate.attacks import ATTACKS
from vedette.simulate.office import office_day
from vedette.simulate.zeek import write_zeek_log
from vedette.sources.formats.base import Options
from vedette.store.history import History, Query
from vedette.store.history_files import CONNECTIONS, IDENTITY

START = int(time.time()) - 7200
ENDS = ("src_ip", "src_port", "dst_ip", "dst_port")


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    for module, name in (
        (merge, "HOLD"),
        (merge, "ACTIVE"),
        (follow, "QUIET"),
        (follow, "NAME_DELAY"),
        (lane, "RETRY"),
    ):
        monkeypatch.setattr(module, f"{name}_SECONDS", 0)


@pytest.fixture(scope="module")
def day():
    return office_day(1, attacks=ATTACKS).drop("label")


def add(path, rows, writer=write_zeek_log):
    """Append rows to a log, which is made if need be."""
    writer(rows, draft := path.with_name("draft"))
    lines = draft.read_bytes().splitlines(keepends=True)
    append(path, b"".join(line for line in lines if not (path.exists() and line.startswith((b"#", b"ts,")))))
    return path


def arrived(sources):
    """All that has come, whether in step or not."""
    arrivals = list(sources.read())
    parts = [Traffic(each.rows, each.lookups) for each in arrivals]
    return Traffic.concat([Traffic(pl.DataFrame()), *parts, *filter(None, (each.out_of_step for each in arrivals))])


def run(model, store, *paths):
    """A sensor that stops once it has read everything."""

    class Stop(threading.Event):
        def wait(self, _=None):
            self.set()

    with store.claimed():
        sensor = Sensor(model, [Follower(path) for path in paths], store, Stop(), history_limits={"age": 1e9})
        sensor.run([AlertFile("text", store.folder.with_name("alerts"))])
    return sensor


def in_history(store):
    return pl.concat(History(store).search(Query()), how="diagonal").select(IDENTITY).sort(IDENTITY)


def identities(*paths):
    return read(*paths).collect().select(IDENTITY).sort(IDENTITY)


def asked(seconds, names, address="198.51.100.7"):
    rows = connections(seconds, START).select("ts", "src_ip")
    return rows.with_columns(query=pl.Series(names), qtype=pl.lit("A"), answer=pl.lit(address))


def resolver_log(path, lookups):
    return add(path, lookups, dnsmasq)


def test_netflow_that_is_minutes_late_gets_the_names_of_its_own_time(tmp_path):
    names, flows = tmp_path / "pihole.log", tmp_path / "flows.csv"
    resolver_log(names, asked([0, 100, 400], ["first.example", "second.example", "third.example"]))
    early = arrived(sources := following(flows, names))
    assert early.connections.is_empty() and len(early.lookups) == 3
    sources = following(flows, names, position=sources.position())
    add(flows, connections([1, 101], START, dst_ip="198.51.100.7", src_port=[40000, 40001]), nfdump_csv)
    late = arrived(sources)
    assert late.connections["dst_name"].to_list() == ["first.example", "second.example"] and late.lookups.is_empty()


def test_a_resolvers_log_beside_old_traffic_is_of_its_year(tmp_path):
    earlier = pl.col("ts") - pl.duration(days=1000)
    names = resolver_log(tmp_path / "pihole.log", asked([0, 1, 2], ["a.example"] * 3).with_columns(earlier))
    log = add(tmp_path / "conn.log", connections([5], START, dst_ip="198.51.100.7").with_columns(earlier))
    assert arrived(following(names, log)).connections["dst_name"].to_list() == ["a.example"]


def test_resolvers_without_other_sources_are_traffic_and_a_lookup_in_both_counts_once(tmp_path):
    one = resolver_log(tmp_path / "one.log", asked([0, 10, 20], ["a.example", "b.example", "c.example"]))
    other = resolver_log(tmp_path / "other.log", asked([21, 30, 40], ["c.example", "d.example", "a.example"]))
    rows, lookups = arrived(following(one, other))
    assert lookups["query"].str.head(1).sort().to_list() == [*"aabcd"] and len(rows) == 5


def test_backlogs_are_merged_by_time_and_give_what_detect_gives(model, detector, day, store, tmp_path, monkeypatch):
    monkeypatch.setattr(lane, "READ_ROWS", 500)
    monkeypatch.setattr("vedette.sensor.logs.BLOCK_BYTES", 300_000)
    logs = [add(tmp_path / f"{at}.log", day.filter(pl.int_range(pl.len()) % 3 == at)) for at in range(3)]
    sensor = run(model, store, *logs)
    assert totals(store) == {incident.id: incident.connections for incident in detector.detect(read(*logs))}
    assert in_history(store).equals(identities(*logs)) and sensor.health.connections == len(day)


@pytest.mark.parametrize("late_by", [0, 300, 3000], ids=["together", "minutes late", "hours late"])
def test_a_connection_in_a_log_and_in_netflow_counts_once(late_by, day, tmp_path):
    rows = day.filter(pl.col("proto") != "icmp")[:6000]
    zeek, flows = add(tmp_path / "conn.log", rows[:late_by]), tmp_path / "flows.csv"
    first = arrived(sources := following(flows, zeek)).connections
    add(zeek, rows[late_by:5000]), add(flows, rows, nfdump_csv)
    second = arrived(following(flows, zeek, position=sources.position())).connections
    found = pl.concat([first, second], how="diagonal")
    assert found.select(ENDS).sort(ENDS).equals(rows.select(ENDS).sort(ENDS))
    if not late_by:  # the log's report is the better one
        assert len(found.join(read(zeek).collect(), on=[*IDENTITY, "src_bytes", "state"], how="semi")) == 5000


@pytest.mark.parametrize("batch", [7, 600])
def test_first_reports_agree_with_a_slow_reference(batch):
    random, count = np.random.default_rng(100), 600
    ports, is_turned, sources = random.integers(0, 12, count), random.random(count) < 0.5, random.integers(1, 4, count)
    rows = connections(
        np.arange(count) * 3 + random.uniform(-200, 200, count),
        src_ip=np.where(is_turned, "10.0.0.3", "10.0.0.2"), dst_ip=np.where(is_turned, "10.0.0.2", "10.0.0.3"),
        src_port=np.where(is_turned, 53, ports), dst_port=np.where(is_turned, ports, 53),
        proto=np.where(ports % 2, "tcp", "udp"), duration=random.exponential(10, count),
    )  # fmt: skip
    starts, ends, expected = start_times(rows), end_times(rows), []
    for row in range(count):
        slack = overlap.TCP_SLACK if ports[row] % 2 else overlap.SLACK
        rivals = (at for at in range(row) if expected[at] and ports[at] == ports[row] and sources[at] != sources[row])
        expected.append(not any(starts[row] - slack <= ends[at] and starts[at] - slack <= ends[row] for at in rivals))
    table = overlap.Overlap(CONNECTIONS, Account())
    found = [table.firsts(rows[at : at + batch], sources[at : at + batch], {}) for at in range(0, count, batch)]
    assert np.concatenate(found).tolist() == expected and 100 < sum(expected) < 500


def test_adding_and_removing_a_source_leaves_the_other_as_it_was(model, day, expected, store, tmp_path, monkeypatch):
    main, extra, cuts = tmp_path / "conn.log", tmp_path / "extra.log", [0, 8000, 12000, 16000, len(day)]
    other = connections(np.arange(300) * 60, start_times(day)[0] // SECOND, src_ip="10.0.9.9", src_port=range(300))
    add(extra, pl.concat([other[:200], day[:8000:9]], how="diagonal").sort("ts"))  # some of which the first has had
    for number, paths in enumerate([[main], [extra, main], [main], [main, extra]]):
        add(main, day[cuts[number] : cuts[number + 1]])
        if number == 2:
            add(extra, other[200:])
        monkeypatch.setattr(out_of_step, "IDLE_SECONDS", 0 if number == 3 else 3600)
        run(model, store, *paths)
    write_zeek_log(other, tmp_path / "other.log")
    assert in_history(store).equals(identities(main, tmp_path / "other.log"))
    assert sum(each.connections for each in store.health().days) == len(day) + len(other)
    of_extra = {record.incident.id for record in store.incidents(host="10.0.9.9")}
    assert {name: count for name, count in totals(store).items() if name not in of_extra} == expected
    assert not Journal.stored_stream(store, "watch, out of step")


@pytest.mark.parametrize("hours", [-2, -0.1, 2])
def test_a_source_with_another_time_does_not_move_the_clock(hours, model, store, tmp_path):
    right, wrong, now = tmp_path / "right.log", tmp_path / "wrong.log", int(time.time()) - 600
    for step in range(2):
        seconds = 200 * step + np.arange(400) / 2
        add(right, connections(seconds, now, src_port=range(400)))
        run(model, store, right, wrong)
        add(wrong, connections(seconds, now + hours * 3600, src_port=range(1000, 1400)))
        clock = run(model, store, right, wrong).journal.clock
        assert (clock.time / SECOND, clock.state()["offset"][0]) == (now + seconds[-1], 0)
    assert len(in_history(store)) == 1600


def test_rows_wait_only_a_moment_for_those_of_another_source(tmp_path, monkeypatch):
    one, other = add(tmp_path / "one.log", connections([5, 7], START, src_port=[5, 7])), tmp_path / "other.log"
    monkeypatch.setattr(merge, "HOLD_SECONDS", 1e6)
    sources = following(one, other)
    assert arrived(sources).connections.is_empty()
    add(other, connections([6], START, src_port=6))
    sources = following(one, other, position=sources.position())
    monkeypatch.setattr(merge, "HOLD_SECONDS", 0)
    assert arrived(sources).connections["src_port"].to_list() == [5, 6, 7]


def test_rows_that_were_waiting_at_a_restart_get_the_names_written_since(tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "HOLD_SECONDS", 1e6)
    (folder := tmp_path / "logs").mkdir()
    add(folder / "conn.log", connections([5, 6, 7], START, dst_ip="198.51.100.7"))
    arrived(sources := following(folder, tmp_path / "other.log"))
    resolver_log(folder / "pihole.log", asked([0, 1, 2], ["a.example"] * 3))
    monkeypatch.setattr(lane, "READ_ROWS", 2)
    sources = following(folder, tmp_path / "other.log", position=sources.position())
    assert next(sources.read()).rows["dst_name"][0] == "a.example"


def test_a_source_without_the_models_columns_waits_and_the_other_does_not(model, day, store, tmp_path):
    (bare := tmp_path / "bare.csv").write_text(
        "ts,src_ip,src_port,dst_ip,dst_port,proto\n" + f"{START},10.0.0.1,999,10.0.0.2,80,tcp\n" * 5
    )
    sensor = run(model, store, bare, add(tmp_path / "conn.log", day[:500]))
    assert sensor.health.connections == 500 and "which the model needs" in sensor.health.sources[0].problem
    assert len(arrived(following(bare, position=store.get_value("position"))).connections) == 5


def test_columns_that_one_source_lacks_are_left_out_and_named(tmp_path):
    connections([0, 1, 2], START, src_port=9).select(IDENTITY).write_csv(bare := tmp_path / "bare.csv")
    rows = arrived(sources := following(bare, add(tmp_path / "conn.log", connections([5], START)))).connections
    assert len(rows) == 4 and "state" not in rows and f"since {bare} lacks them: dst_bytes" in sources.account.notes[0]


def test_files_without_connections_still_bring_a_checkpoint(data, tmp_path):
    (tmp_path / "spool").mkdir()
    append(tmp_path / "spool" / "nfcapd.1", (data / "faults/no-tcp-flags.nfcapd").read_bytes())
    sources = following(tmp_path / "spool", tmp_path / "silent.log")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(follow, "QUIET_SECONDS", 1e6)
        assert [len(arrival.rows) for arrival in sources.read()] == [0] and not list(sources.read())


def test_a_failed_source_is_tried_again(tmp_path, caplog):
    (bad := tmp_path / "bad.log").write_text("just\nsome\nwords\nhere\n")
    sources = following(bad, later := tmp_path / "later" / "conn.log", tmp_path / "silent.log")
    assert arrived(sources).is_empty and [bool(feed.error) for feed in sources.feeds] == [True, True, False]
    later.parent.mkdir(), bad.unlink()
    add(bad, connections([0], START)), add(later, connections([9], START, src_port=9))
    assert len(arrived(sources).connections) == 2 and not any(feed.error for feed in sources.feeds)
    assert caplog.text.count("The other sources carry on") == 2


def test_the_command_goes_on_past_a_silent_and_a_failing_source(model, day_log, expected, store, tmp_path):
    (bad := tmp_path / "bad.log").write_text("just\nsome\nwords\nhere\n")
    follows = ("--follow", bad, "--follow", day_log, "--follow", tmp_path / "silent.log")
    with watching(model, *follows, "--state", store.folder) as sensor:
        until(lambda: len(sensor.out) == len(expected) and store.health().sources[0].error)
        sensor.end()
    assert totals(store) == expected
    assert [bool(each.problem) for each in store.health().sources] == [True, False, True]


def test_a_resolvers_log_is_in_the_machines_time(tmp_path):
    local = asked([0, 1, 2], ["a.example"] * 3).with_columns(pl.col("ts").dt.convert_time_zone("America/Chicago"))
    (
        sources := Sources([Follower(resolver_log(tmp_path / "log", local), Options(syslog_zone="America/Chicago"))])
    ).start()
    assert start_times(arrived(sources).lookups)[0] == START * SECOND
