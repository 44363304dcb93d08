import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.traffic import connections, merged
from vedette.account import Account
from vedette.features.home import PRIVATE, Home
from vedette.features.traffic import COUNTS, identify
from vedette.features.windows import Windows

HOME = Home(list(PRIVATE))


def windowed(rows, batch=10**9, windows=None):
    windows = windows or Windows(Account())
    return pl.concat(windows.add(identify(part, HOME)) for part in rows.iter_slices(batch))


def random_traffic(seed, count=700):
    """Few hosts and ports, so that keys meet; some rows arrive late."""
    random = np.random.default_rng(seed)
    seconds = np.cumsum(random.exponential(random.choice([0.5, 15], count)).clip(0, 25))
    return connections(
        seconds
        - (random.random(count) < 0.1)
        * random.uniform(0, 5000, count)
        * (np.arange(count) > 1)
        * (np.arange(count) % 2),
        src_ip=random.choice(["10.0.0.1", "10.0.0.2", "fd00::1"], count),
        dst_ip=random.choice(["10.0.0.1", "192.0.2.1", "192.0.2.2"], count),
        dst_port=random.choice([22, 80, 443], count),
        state=random.choice(["SF", "REJ"], count),
        src_bytes=random.integers(0, 1000, count),
    )


def slow_counts(rows):
    rows = rows.to_dicts()
    for row, clock in zip(rows, np.maximum.accumulate([row["ts"].timestamp() for row in rows]), strict=True):
        row["clock"] = clock
    for place, row in enumerate(rows):

        def like(seconds, *keys, row=row, place=place):
            return [
                r
                for r in rows[: place + 1]
                if row["clock"] - r["clock"] < seconds and all(r[key] == row[key] for key in keys)
            ]

        def distinct(column, seconds, *keys):
            return len({r[column] for r in like(seconds, "state", *keys)})

        failures = len(like(60, "state", "src_ip")) * (row["state"] == "REJ")
        yield {
            "burst": len(like(5, "state", "src_ip", "dst_port")),
            "repeats_minute": len(like(60, "state", "src_ip", "dst_ip", "dst_port")),
            "repeats_hour": len(like(3600, "state", "src_ip", "dst_ip", "dst_port")),
            "ports_minute": distinct("dst_port", 60, "src_ip", "dst_ip"),
            "ports_hour": distinct("dst_port", 3600, "src_ip", "dst_ip"),
            "fan_out_minute": distinct("dst_ip", 60, "src_ip", "dst_port"),
            "fan_out_hour": distinct("dst_ip", 3600, "src_ip", "dst_port"),
            "fan_in_minute": distinct("src_ip", 60, "dst_ip", "dst_port"),
            "target_minute": len(like(60, "state", "dst_ip", "dst_port")),
            "service_minute": len(like(60, "state", "dst_port")),
            "failures_minute": failures,
            "failure_rate": failures / len(like(60, "src_ip")),
            "upload_hour": sum(r["src_bytes"] for r in like(3600, "state", "src_ip", "dst_ip", "dst_port")),
        }


@pytest.mark.parametrize("seed", range(2))
def test_counts_agree_with_a_slow_reference(seed):
    rows = random_traffic(seed)
    expected = pl.DataFrame(slow_counts(rows)).cast(pl.Float32)
    assert_frame_equal(windowed(rows).select(expected.columns), expected)


def test_batches_and_restarts_change_nothing():
    rows = random_traffic(5)
    whole, first, second = windowed(rows), Windows(Account()), Windows(Account())
    assert_frame_equal(windowed(rows, batch=37), whole)
    windowed(rows[:600], windows=first)
    second.restore(first.state())
    assert_frame_equal(windowed(rows[600:], windows=second), whole[600:])


@pytest.mark.parametrize("place", [0, 2, 300])
@pytest.mark.parametrize("seconds", [-1e9, 1800, 1e9])
def test_one_wild_timestamp_does_not_move_the_clock(place, seconds):
    rows = connections(np.arange(600))
    wild = connections([place + seconds], src_ip="10.9.9.9", dst_ip="10.9.9.8", dst_port=1)
    result = windowed(pl.concat([rows[:place], wild, rows[place:]])).filter(dst_port=443)
    assert_frame_equal(result.select(COUNTS), windowed(rows).select(COUNTS))


def test_a_real_silence_empties_the_windows():
    result = windowed(connections([0, 1, 2, 50_000, 50_001, 50_002, 50_302]))
    assert result["repeats_hour"].to_list() == [1, 2, 3, 1, 2, 3, 4]
    assert result["repeats_minute"].to_list() == [1, 2, 3, 1, 2, 3, 1]


def test_a_clock_that_ran_away_comes_back():
    result = windowed(connections([1e9, 1e9 + 1, *range(0, 3000, 10)]))
    assert result["repeats_minute"][-1] == 6


def test_a_jittery_beacon_keeps_the_beat_and_random_calls_do_not():
    random = np.random.default_rng(0)
    beacon = connections(np.cumsum(random.uniform(54, 66, 100)), dst_port=1)
    chance = connections(np.cumsum(random.exponential(30, 200)), dst_port=2)
    result = windowed(merged(beacon, chance))
    assert result.filter(dst_port=1)["beats_hour"][-1] >= 55
    assert result.filter(dst_port=2)["beats_hour"].median() == 0


def test_a_long_connection_counts_once():
    rows = connections(
        [0, 10, 0, 0, 0, 20], partial=[False, False, True, True, False, False], src_bytes=[1, 1, 10, 20, 30, 1]
    )
    result = windowed(rows)
    assert result["repeats_hour"].to_list() == [1, 2, 3, 3, 3, 4]
    assert result["upload_hour"].to_list() == [1, 2, 12, 22, 32, 33]


def test_a_full_window_sheds_its_oldest_and_says_so():
    account = Account()
    result = windowed(connections(np.arange(200) / 10, dst_port=range(200)), windows=Windows(account, capacity=64))
    assert result["ports_hour"].max() == 63
    assert sum(account.counts.values()) == 200 - 63


@pytest.mark.parametrize("count", [2, 7, 60])
@pytest.mark.parametrize("seconds", [-1e9, 4000, 43_200, 1e9])
def test_a_handful_of_wild_rows_changes_no_other_row(count, seconds):
    rows = connections(np.arange(600))
    wild = connections(300 + seconds + np.arange(min(count, 30) if seconds < 0 else count) / 2, dst_port=1)
    if seconds < 0:  # a late row counts on arrival, for its own hosts
        wild = wild.with_columns(src_ip=pl.lit("10.9.9.9"))
    whole = windowed(faulty := pl.concat([rows[:300], wild, rows[300:]]))
    assert_frame_equal(whole.filter(dst_port=443), windowed(rows), check_exact=True)
    first, second = Windows(Account()), Windows(Account())
    windowed(faulty[:302], 7, first)
    second.restore(first.state())
    assert_frame_equal(windowed(faulty[302:], 7, second), whole[302:])


@pytest.mark.parametrize("seconds", [180, 3600, 8 * 3600, 1e9])
def test_after_a_step_back_the_clock_runs_on(seconds):
    times = np.arange(6000) / 5
    result = windowed(connections(times - seconds * (times >= 600)))
    assert result["clock"].is_sorted() and result["repeats_minute"].max() <= 300 + (256 if seconds < 900 else 32)
    assert set(result["repeats_minute"][4000:]) == {300}


def test_a_run_of_late_rows_is_undone():
    rows, windows = connections(np.arange(600)), Windows(Account())
    late = connections(np.arange(100) / 100 - 7200, dst_port=1)
    result = windowed(pl.concat([rows[:300], late, rows[300:]]), windows=windows)
    assert result["clock_offset"][-1] == 0 and result["repeats_hour"][-1] == 599  # but for the first row back


def test_a_night_after_busy_traffic_is_counted_as_a_fresh_start():
    morning = connections(50_000 + np.arange(300) / 2)
    result = windowed(pl.concat([connections(np.arange(600)), morning]))
    counts = [name for name in COUNTS if name != "burst"]
    assert_frame_equal(result[600:].select(counts), windowed(morning).select(counts))
    assert result["burst"][670:].equals(windowed(morning)["burst"][70:])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("state", ["SF", "REJ"])
def test_after_a_gap_a_host_inherits_no_counts_from_the_addresses_beside_it(seed, state, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda bits: seed)
    scans = [
        connections(np.arange(50) / 10, src_ip=f"10.0.0.{host}", dst_port=np.arange(1000, 1050), state=state)
        for host in range(1, 32, 2)
    ]
    later = merged(*(connections([7200, 7201, 7202], src_ip=f"10.0.0.{host}", state=state) for host in range(2, 32, 2)))
    assert_frame_equal(windowed(merged(*scans, later)).tail(len(later))[list(COUNTS)], windowed(later)[list(COUNTS)])
