"""Summaries teach what the rows themselves do, however they are cut and in whatever order they are merged."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from vedette import read
from vedette.account import Account
from vedette.connections import Traffic, conform
from vedette.detector import hunting
from vedette.detector.spool import spooled
from vedette.detectors import channel_counts
from vedette.detectors.baseline import Baseline
from vedette.detectors.baseline_builder import BaselineBuilder
from vedette.detectors.channel_counts import ChannelCounts, summary
from vedette.detectors.interleaving import Interleaver
from vedette.features.extract import Extractor
from vedette.features.home import PRIVATE, Home
from vedette.simulate.company.attacks.catalog import ATTACKS
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder

HOME = Home(list(PRIVATE))
COUNTED = ("devices", "channels", "addresses", "activity")


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("day")
    write_zeek_folder(Company(20, seed=100).day(1, attacks=list(ATTACKS)[::6]).records, folder)
    return folder


def row_by_row(rows, lookups=None):
    """As `train` learns them."""
    builder, waiting = BaselineBuilder({}, Baseline(), Account()), Interleaver()
    if lookups is not None:
        waiting.add(lookups)
    builder.add(*waiting.merge(Extractor(HOME, Account()).add(rows), HOME, wait=False))
    return builder.baseline(roles=None).frames()


def assert_alike(found, expected):
    assert len(expected["channels"]) > 50
    for name in COUNTED:
        assert_frame_equal(found[name], expected[name])


def odd_rows(count=4000):
    """Every mix of what decides a row's direction, its destination and whether it was answered."""
    rng, hosts = np.random.default_rng(0), ["10.0.0.1", "10.0.0.2", "10.0.0.255", "198.51.100.7", "198.51.100.255"]
    values = {
        "src_ip": hosts, "dst_ip": hosts, "src_port": [0, 3, 8], "dst_port": [0, 445, 3128],
        "proto": ["tcp", "udp", "icmp"], "state": ["SF", "S0", "REJ", "OTH", None], "duration": [0.5],
        "src_bytes": [0, 0, 70], "dst_bytes": [0, 0, 300], "src_packets": [1, 2], "dst_packets": [0, 1, 256],
        "src_local": [True, False, None], "dst_local": [True, False, None], "partial": [False] * 9 + [True],
        "dst_name": ["a.example.com", None], "src_name": ["desk", None], "http_method": ["CONNECT", "GET", None],
    }  # fmt: skip
    columns = {name: pl.Series(each)[rng.integers(len(each), size=count)] for name, each in values.items()}
    return conform(pl.DataFrame(columns).with_columns(ts=pl.int_range(count) + 10**15))


@pytest.mark.parametrize(
    "lacking",
    [[], ["state"], ["state", "src_packets"], ["dst_packets"], ["dst_bytes"], ["dst_local"], ["src_local", "dst_name"]],
    ids=str,
)
@pytest.mark.parametrize("seed", range(3))
def test_any_rows_in_any_order(lacking, seed, monkeypatch):
    monkeypatch.setattr(channel_counts, "MAX_HELD", 150)
    rows, counts = odd_rows().drop(lacking).sample(400, seed=seed), ChannelCounts(HOME, {}, Account())
    for part in rows.reverse().iter_slices(70):
        counts.add(summary(part))
    assert_alike(counts.baseline(), row_by_row(rows.sort("ts")))


@pytest.mark.parametrize("names", [True, False])
def test_a_hunt_counts_a_companys_day(logs, names, monkeypatch):
    monkeypatch.setattr("vedette.sources.source._SMALL_BYTES", 0)
    source = read(logs if names else logs / "conn.log")
    with spooled() as spool:
        found = hunting.from_itself(source, spool, HOME).baselines["behaviours"]
    assert_alike(found, row_by_row(*Traffic.concat(list(source.traffic()))))
    assert ("lookup" in found["channels"]["kind"]) == names


def test_only_the_chosen_period_is_counted(logs, monkeypatch):
    monkeypatch.setattr("vedette.sources.source._SMALL_BYTES", 0)
    source = read(logs / "conn.log", since=read(logs / "conn.log").collect()["ts"].median())
    with spooled() as spool:
        assert_alike(hunting.from_itself(source, spool, HOME).baselines["behaviours"], row_by_row(source.collect()))


def test_rows_beyond_where_the_stream_broke_off_are_not_counted(logs, monkeypatch):
    monkeypatch.setattr("vedette.sources.ordering.MAX_OVERLAPPING", 2)
    rows = read(logs / "conn.log").collect()
    later = rows.with_columns(pl.col("ts") + pl.duration(days=3))
    source = read(rows, *(later.with_columns(src_ip=pl.lit(f"10.7.0.{host}")) for host in (1, 2, 3)))
    with spooled() as spool:
        found = hunting.from_itself(source, spool, HOME).baselines["behaviours"]
        assert "overlap" in str(spool.failure)
        assert_alike(found, row_by_row(*Traffic.concat(list(spool))))


def test_a_summary_grows_with_channels_and_not_with_connections():
    rows = odd_rows(300)
    once, often = summary(rows), summary(pl.concat([rows] * 50))
    assert_frame_equal(often, once.with_columns(pl.col("connections") * 50))
