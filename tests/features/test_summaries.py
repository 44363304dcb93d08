"""The running totals against a slow reference, and rhythms against calls with a known period."""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest

from vedette.connections import HOUR, SECOND
from vedette.features.rhythm import Rhythms
from vedette.features.summaries import Distinct, Totals
from vedette.kernels.index import Index, combine

START = 1_800_000_000


def rows_at(seconds, partial=False, rarity=1.0):
    times = np.round((START + np.asarray(seconds, float)) * SECOND).astype(np.int64)
    frame = pl.DataFrame({"ts": pl.Series(times).cast(pl.Datetime("us", "UTC")), "clock": np.maximum.accumulate(times)})
    return frame.with_columns(partial=partial, rarity=rarity)


def never(count):
    raise AssertionError(f"{count} keys were shed")


def stream(seed, count=3000, keys=1500):
    random = np.random.default_rng(seed)
    seconds = np.cumsum(random.exponential(10, count) + 9000 * (random.random(count) < 0.001))
    rows = rows_at(seconds, partial=pl.Series(random.random(count) < 0.1))
    ids = combine(np.minimum(random.zipf(1.2, count), keys), 7)
    return rows, ids, random.integers(0, 12, count), random.integers(1, 100, count).astype(float)


def remembered(rows, ids):
    """For each row, the places of the rows that its key's totals cover: this hour's and the last's, and itself."""
    earlier, hours, partial = defaultdict(list), (rows["clock"] // HOUR).to_list(), rows["partial"].to_list()
    for place, key in enumerate(ids.tolist()):
        yield [other for other in earlier[key] if hours[other] >= hours[place] - 1] + [place]
        earlier[key] += [place] * (not partial[place])


@pytest.mark.parametrize("size", [3000, 101])
def test_totals_are_those_of_this_period_and_the_last(size):
    rows, ids, _, values = stream(0)
    totals, found = Totals(never, ["sum"], ["max"], period=HOUR), []
    for first in range(0, len(rows), size):
        part = slice(first, first + size)
        found.append(pl.DataFrame(totals.add(rows[part], ids[part], sum=values[part], max=values[part])))
        state, totals = totals.state(), Totals(never, ["sum"], ["max"], period=HOUR)
        totals.restore(state)
    starts = rows["ts"].to_physical().to_numpy() / SECOND
    expected = [(len(at), starts[at].min(), values[at].sum(), values[at].max()) for at in remembered(rows, ids)]
    np.testing.assert_allclose(pl.concat(found).select("count", "since", "sum", "max"), expected, rtol=1e-12)


def test_distinct_sums_each_members_greatest_weight():
    rows, ids, members, values = stream(1)
    found = Distinct(never, period=HOUR).add(rows, ids, members, values)["distinct"]
    expected = [
        sum(values[at][members[at] == member].max() for member in set(members[at])) for at in remembered(rows, ids)
    ]
    np.testing.assert_allclose(found, expected)


def test_a_full_summary_keeps_the_rare_and_the_established():
    shed, count = [], 5000
    totals, ids = Totals(shed.append, capacity=64), combine(np.arange(count), 7)
    rarity = np.where(np.arange(count) % 2, 0.3, 1.0)
    ids[::10], rarity[::10] = ids[0], 0.7
    found = totals.add(rows_at(np.arange(count) / 100, rarity=pl.Series(rarity)), ids)
    assert found["count"][::10].tolist() == list(range(1, 501))
    assert len(totals) <= 64
    assert sum(shed) == 4501 - len(totals)


def test_an_index_finds_the_first_of_equal_keys():
    keys = combine(np.array([5, 6, 5, 7]), 1)
    assert Index(keys).find(combine(np.array([7, 5, 8, 6]), 1)).tolist() == [3, 0, -1, 1]


def rhythm(seconds):
    rows = rows_at(seconds)
    return pl.DataFrame(Rhythms(never).add(rows, np.ones(len(rows), np.uint64)))


@pytest.mark.parametrize("period", [5, 60, 900, 4 * 3600])
@pytest.mark.parametrize("jitter", [0, 0.2, 0.5])
def test_the_period_and_jitter_of_regular_calls(period, jitter):
    gaps = period * np.random.default_rng(2).uniform(1 - jitter, 1 + jitter, 80)
    last = rhythm(np.cumsum(gaps)).row(-1, named=True)
    assert last["regularity"] == 1
    assert last["calls"] >= 70
    assert last["regular_seconds"] / (last["calls"] - 1) == pytest.approx(period, rel=0.1)
    assert last["jitter"] == pytest.approx(jitter, abs=0.2)


def test_retries_belong_to_their_call():
    calls = np.arange(30) * 600.0
    last = rhythm(np.sort(np.concatenate([calls, calls + 3, calls + 9]))).row(-1, named=True)
    assert (last["regularity"], last["calls"], last["regular_seconds"]) == (1, 30, 29 * 600)


@pytest.mark.parametrize("mean", [2, 30, 200, 2000])
def test_random_times_are_never_regular_for_long(mean):
    found = rhythm(np.cumsum(np.random.default_rng(3).exponential(mean, 2000)))
    assert (found["regularity"] == 1).mean() < 0.03


def test_one_wild_timestamp_does_not_end_a_rhythm():
    seconds = np.arange(60) * 60.0
    rows = rows_at(seconds).with_columns(ts=rows_at(np.where(np.arange(60) == 20, 3e7, seconds))["ts"])
    assert Rhythms(never).add(rows, np.ones(60, np.uint64))["regularity"][-1] == 1
