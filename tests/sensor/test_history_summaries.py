"""The summaries, and what is read from them, against plain loops over the stored rows."""

import gc
import stat
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sensor.test_history import DAY, HOUR, NONE, PAST, found, hours, write
from tests.traffic import connections
from vedette.account import Account
from vedette.console.traffic import StoredTraffic
from vedette.store import history_blocks, history_files, history_index, history_summary
from vedette.store.history import Query
from vedette.store.history_index import HistoryIndex
from vedette.store.history_profiles import Profiles
from vedette.store.history_writer import HistoryWriter

DOMAINS = {
    "example.com": "example.com", "a.example.com": "example.com", "b.example.co.uk": "example.co.uk",
    "x.duckdns.org": "x.duckdns.org", "y.duckdns.org": "y.duckdns.org", None: None,
}  # fmt: skip
SOURCES = [(f"10.0.0.{n}", f"pc-{n}") for n in range(1, 6)] + [("10.0.0.9", None), ("203.0.113.9", None)]


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(history_blocks, "BLOCK_ROWS", 64)
    monkeypatch.setattr(history_index, "MAX_UNSAVED", 200)


def traffic(seed, count=900, days=3):
    chance = np.random.default_rng(seed)
    choices = {
        "source": SOURCES, "dst_ip": ["198.51.100.1", "198.51.100.2", "2001:db8::1", "10.0.0.9", "10.0.0.1"],
        "dst_name": list(DOMAINS), "dst_port": [53, 443], "proto": ["tcp", "udp", "icmp"], "state": ["SF", "SF", "REJ"],
    }  # fmt: skip
    columns = {name: [some[at] for at in chance.integers(len(some), size=count)] for name, some in choices.items()}
    columns["src_ip"], columns["src_name"] = map(list, zip(*columns.pop("source"), strict=True))
    amounts = {name: chance.integers(1, 10_000, count) for name in ("src_bytes", "dst_bytes")}
    rows = connections(chance.uniform(0, days * DAY, count) // (7 * HOUR) * 7 * HOUR + chance.uniform(0, HOUR, count),
                       PAST, **columns, **amounts)  # fmt: skip
    return rows.with_columns(partial=False)


def refreshed(store, index=None):
    index = index or HistoryIndex(store)
    index.refresh()
    assert not index.behind(index.snapshot)
    return Profiles(index.snapshot)


def tally(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return {
        name: (
            len(own),
            sum(row["state"] == "REJ" for row in own),
            sum(row["src_bytes"] for row in own),
            sum(row["dst_bytes"] for row in own),
            min(int(row["ts"].timestamp()) for row in own),
            max(int(row["ts"].timestamp()) for row in own),
        )
        for name, own in groups.items()
        if name is not None
    }


def figures(frame):
    return {key: tuple(rest[:6]) for key, *rest in frame.iter_rows()}


def check(store, profiles):
    rows = found(store).to_dicts()

    def hour(row):
        return int(row["ts"].timestamp()) // HOUR

    def device(row):
        return row["src_name"] or row["src_ip"]

    def destination(row):
        return (not row["dst_ip"].startswith("10.") and DOMAINS[row["dst_name"]]) or row["dst_ip"]

    def service(row):
        return "icmp" if row["proto"] == "icmp" else f"{row['proto']}/{row['dst_port']}"

    for address, name in SOURCES[::5]:
        own, taken = ([row for row in rows if row[end] == address] for end in ("src_ip", "dst_ip"))
        for profile in (profiles.device(address), profiles.device(name or address)):
            assert profile.name == (name or address)
            assert figures(profile.outgoing.hours) == tally(own, hour)
            assert figures(profile.outgoing.destinations) == tally(own, destination)
            assert figures(profile.incoming.devices) == tally(taken, device)
            assert figures(profile.incoming.services) == tally(taken, service)
    for name in ("a.example.com", "x.duckdns.org", "b.example.co.uk", "2001:db8::1"):
        own = [row for row in rows if row["dst_ip"] == name or DOMAINS[row["dst_name"]] == DOMAINS.get(name, "")]
        side = profiles.destination(name).incoming
        assert {"all": side.totals} == tally(own, lambda _: "all")
        assert figures(side.hours) == tally(own, hour)
        assert figures(side.devices) == tally(own, device)
        assert figures(side.names) == tally(own, lambda row: row["dst_name"])


def test_figures_hold_as_rows_come_late_are_replaced_merged_and_pruned(store):
    index, writer = HistoryIndex(store), HistoryWriter(store, Account())
    interim = traffic(9, 60).with_columns(partial=True, dst_name=pl.lit(None, pl.String))
    grown = interim.with_columns(pl.col("src_bytes") * 2, dst_name=pl.lit("example.com"))
    ended = grown.head(40).with_columns(pl.col("src_bytes") * 2, partial=False)
    for batch in (traffic(0), interim, traffic(1, 20), grown, NONE, traffic(2), ended, traffic(3, 5)):
        writer.add(batch, None, NONE)
        writer.commit()
        writer.tidy()
        check(store, refreshed(store, index))
    assert len(index.snapshot.directory_of) == 3
    assert len(index.snapshot.unsaved)
    check(store, refreshed(store))  # after a restart

    write(store, NONE, age=1.5 * DAY)
    assert len(found(store)) < 1800
    assert len(list(history_files.summary_folder(store).iterdir())) == 2  # the writer has deleted the oldest day's
    check(store, refreshed(store, index))
    write(store, NONE, size=0)
    assert not list(history_files.summary_folder(store).iterdir())
    assert not refreshed(store, index).device("pc-1").outgoing


def test_a_restart_reads_only_the_new_rows(store, monkeypatch):
    write(store, traffic(0))
    paths = refreshed(store).snapshot.directory_of
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}
    write(store, traffic(1, 7))
    summarised, summarise = [], history_summary.summarise
    monkeypatch.setattr(history_summary, "summarise", lambda rows: summarised.append(len(rows)) or summarise(rows))
    check(store, refreshed(store))
    assert sum(summarised) == 7


@pytest.mark.parametrize("harm", ["deleted", "cut short", "scrambled", "newer"])
def test_a_harmed_summary_is_made_again(store, harm, monkeypatch):
    write(store, traffic(0))
    with monkeypatch.context() as patch:
        patch.setattr(history_summary, "VERSION", 1 + (harm == "newer"))
        running = StoredTraffic(store)
    path = sorted(running.index.snapshot.directory_of)[1]
    content = path.read_bytes()
    if harm == "deleted":
        path.unlink()
    elif harm != "newer":
        half = len(content) // 2
        path.write_bytes(content[:half] if harm == "cut short" else content[:4] + bytes(half) + content[4 + half :])
    assert running.read(lambda profiles: profiles.device("pc-1").outgoing and profiles.usage("example.com"))
    running.catch_up()
    check(store, Profiles(running.index.snapshot))
    check(store, refreshed(store))


def test_summaries_that_cannot_be_saved_last_as_long_as_the_console(store, caplog):
    write(store, traffic(0))
    history_files.summary_folder(store).touch()
    index = HistoryIndex(store)
    check(store, refreshed(store, index))
    assert caplog.text.count("cannot be saved") == 1
    (folder,) = {path.parent for path in index.snapshot.directory_of}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    del index
    gc.collect()
    assert not folder.exists()


def test_a_shared_address_counts_for_a_device_only_on_its_own_days(store):
    def day(number, name):
        own = hours(24 * number, 1, 10, src_ip="10.0.0.7", src_name=name)
        return pl.concat([own, hours(24 * number, 1, 3, src_ip="10.0.0.2", dst_ip="10.0.0.7", src_name="admin")])

    write(store, day(0, "anna"), day(1, "anna"), day(2, "ben"), day(3, "anna"), day(3, "ben"))
    profiles = refreshed(store)
    anna, ben, address = map(profiles.device, ("anna", "ben", "10.0.0.7"))
    assert [one.outgoing.totals.connections for one in (anna, ben, address)] == [30, 20, 0]
    assert [one.incoming.totals.connections for one in (anna, ben, address)] == [6, 3, 15]
    assert anna.addresses.select("key", "shared").rows() == [("10.0.0.7", True)]
    assert dict(address.holders.select("key", "connections").iter_rows()) == {"anna": 30, "ben": 20}


@pytest.mark.parametrize("in_memory", [0, 1000])
def test_rare_destinations_count_their_users_over_all_days(store, monkeypatch, in_memory):
    monkeypatch.setattr(history_index, "MAX_UNSAVED", in_memory)
    visits = {"one.example": [1, 1, 1, 1], "three.example": [1, 2, 3, 3], "four.example": [1, 2, 3, 4]}
    for name, users in visits.items():
        for day, user in enumerate(users):
            own = {"src_ip": f"10.0.0.{user}", "dst_ip": "198.51.100.1", "dst_name": name}
            write(store, hours(24 * day, 1, 2, **own, src_name=f"pc-{user}"))
    write(store, hours(0, 1, 2, src_ip="10.0.0.1", dst_ip="198.51.100.1", dst_name="one.example"))  # before its lease
    profiles = refreshed(store)
    rare = profiles.rare(profiles.device("pc-1").outgoing.destinations)
    assert rare.select("key", "users", "connections").rows() == [("one.example", 1, 10), ("three.example", 3, 2)]
    usage = profiles.usage("www.four.example")
    assert (usage.devices, usage.first, usage.since, usage.connections) == (4, PAST, PAST, 8)
    assert profiles.usage("absent.example") is None


def test_a_list_of_indicators_agrees_with_a_search_for_each(store):
    write(store, traffic(0))
    profiles = refreshed(store)
    hosts = ["198.51.100.1", "203.0.113.9", "2001:db8::/32", "192.0.2.1", "pc-2"]
    domains = ["example.com", "a.example.com", "c.example.com", "duckdns.org", "co.uk", "ample.com"]
    for names in (hosts[:4], hosts + domains, []):
        expected = [len(found(store, **{"host" if name in hosts else "domain": name})) for name in names]
        assert [one.totals.connections for one in profiles.sightings(names)] == expected


def test_limits_keep_totals_right_and_are_owned_up_to(store, monkeypatch):
    monkeypatch.setattr(history_summary, "MAX_KEYS", 50)
    monkeypatch.setattr(history_summary, "MAX_SUBJECTS", 100)
    write(store, hours(0, 1, 200, src_ip=[f"203.0.113.{n}" for n in range(200)], dst_ip="10.0.0.1"))
    running = StoredTraffic(store)
    clients = running.read(lambda profiles: profiles.device("10.0.0.1").incoming.devices)
    assert (len(clients), clients["connections"].sum(), clients["key"].null_count()) == (51, 200, 1)
    assert running.coverage().shed
    write(store, hours(5, 1, 1))
    assert all(len(running.newest(Query(f"203.0.113.{n}"), 5, seconds=60).rows) == 1 for n in (0, 199))


QUERIES = [
    Query(), Query("pc-2"), Query("10.0.0.1"), Query("10.0.0.0/30"), Query("2001:db8::/32"), Query("172.16.0.0/12"),
    Query(domain="duckdns.org"), Query(domain="co.uk"), Query(domain="a.example.com"), Query(port=22),
    Query("pc-1", "example.com", 443), Query("10.0.0.1", peer="10.0.0.0/8"), Query(since=PAST + 8000, until=PAST + DAY),
]  # fmt: skip


@pytest.mark.parametrize("seconds", [0, 60])
def test_pages_add_up_to_the_whole_search(store, seconds):
    same_moment = hours(7, 1, 150).with_columns(ts=pl.first("ts"))
    write(store, traffic(0, 400), same_moment)
    running = StoredTraffic(store)
    running.catch_up = lambda _: None
    write(store, hours(2, 1, 2, dst_port=22))  # which the summaries have yet to see
    for query in QUERIES:
        pages = [running.newest(query, 70, seconds=seconds)]
        while pages[-1].older:
            pages.append(running.newest(query, 70, seconds=seconds, before=pages[-1].older))
        assert not seconds or all(len(page.rows) == 70 for page in pages[:-1])
        assert_frame_equal(pl.concat(page.rows for page in pages), found(store, **vars(query)).reverse())


def test_a_peer_is_at_the_other_end(store):
    write(store, rows := traffic(0))
    ends = [{row["src_ip"], row["dst_ip"]} for row in rows.to_dicts()]
    assert len(found(store, host="10.0.0.1", peer="10.0.0.9")) == ends.count({"10.0.0.1", "10.0.0.9"}) > 0
    assert len(found(store, host="10.0.0.1", peer="10.0.0.1")) == ends.count({"10.0.0.1"}) > 0
