"""Two hundred kills of a sensor with several sources lose and repeat nothing."""

import random
import signal
import time

import polars as pl
import pytest

from tests.sensor.fork_server import forking
from tests.sensor.lab import totals, until
from tests.sensor.mocks import web_server
from tests.sources.log_writers import dnsmasq
from tests.sources.writers import nfdump_csv
from vedette import Detector, read
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder
from vedette.store import history_files
from vedette.store import history_summary as summary
from vedette.store.history_index import HistoryIndex
from vedette.store.store import Store

KILLS = 200
SUMMARISED = (summary.SOURCE, summary.TARGET, summary.DOMAIN, summary.LOOKED_UP)
ATTACKS = ["beacon-1m", "beacon-5m", "dns-tunnel-1m", "generated-domains", "lateral-smb", "slow-upload"]
# Small steps and many checkpoints, so that kills fall in every part of the work.
SETTINGS = {
    "vedette.sensor.logs.BLOCK_BYTES": 40_000,
    "vedette.sensor.lane.READ_ROWS": 200,
    "vedette.sensor.loop.CHECKPOINT_SECONDS": 0,
    "vedette.sensor.loop._CHECKPOINT_BYTES_PER_SECOND": 1e7,
    "vedette.sensor.loop.REPORT_SECONDS": 0.05,
    "vedette.sensor.follow.QUIET_SECONDS": 0,
    "vedette.sensor.merge.HOLD_SECONDS": 0,
    "vedette.sensor.merge.ACTIVE_SECONDS": 0,
}


@pytest.fixture
def site(tmp_path):
    """A simulated company: Zeek sees some hosts; NetFlow and Pi-hole see the others, and some of the same."""
    company, folder = Company(12, seed=100, rate=0.3), tmp_path / "logs"
    write_zeek_folder(company.day(0).records, tmp_path / "baseline")
    Detector.train(read(tmp_path / "baseline")).save(tmp_path / "model")
    day = company.day(1, attacks=ATTACKS)
    third = pl.col("src_ip").str.extract(r"(\d+)$").cast(pl.Int64).fill_null(0) % 3
    write_zeek_folder(day.records.filter(third != 0), folder / "zeek")
    flows = day.connections(names=False).filter(third != 1, pl.col("proto").is_in(["tcp", "udp"]))
    nfdump_csv(flows.filter(~pl.col("src_ip").str.contains(":")).sort("ts"), folder / "flows.csv")
    answer = pl.col("answers").list.first().fill_null(pl.col("rcode")).fill_null("NODATA")
    dnsmasq(day.lookups().filter(third != 1).with_columns(answer=answer), folder / "pihole.log")
    sources = [word for path in sorted(folder.iterdir()) for word in ("--follow", path)]
    return "watch", tmp_path / "model", *sources, "--history-age", "9999d", "--format", "csv", "--timezone", "UTC"


def connections_in(store):
    return store.number("SELECT sum(connections) FROM days")


def outcome(store, requests):
    """All that a user can see, in a form that does not depend on how it is cut into files."""
    found = {
        "incidents": [(vars(one.incident), one.status, one.open) for one in store.incidents()],
        "hosts": store.query("SELECT id, address FROM hosts JOIN incidents USING (n) ORDER BY 1, 2"),
        "days": store.health().days,
        "alert file": sorted(line_id(line) for line in store.folder.with_suffix(".csv").read_text().splitlines()[1:]),
        "delivered": {request.headers["Idempotency-Key"] for request in requests} & totals(store).keys(),
    }
    listed = history_files.listed(store)
    assert {path.name for path in store.folder.glob("history/*/*T*.parquet")} == {
        file.name.partition("/")[2] for file in listed
    }
    for kind in history_files.SCHEMAS:
        frames = [pl.read_parquet(store.folder / "history" / file.name) for file in listed if file.kind == kind]
        rows = pl.concat(frames, how="diagonal_relaxed").drop("row")
        found[kind] = sorted(map(repr, rows.select(sorted(rows.columns)).rows()))
    (index := HistoryIndex(store)).refresh()
    subjects = pl.concat(index.snapshot.directory(summary.SUBJECTS, kind) for kind in SUMMARISED)["key"].unique()
    totals_by_key = index.snapshot.rows(subjects.to_list()).group_by(summary.KEYS).agg(*summary.TOTALS)
    found["summaries"] = sorted(map(repr, totals_by_key.rows()))
    return found


def has_caught_up(health, began):
    since = health.sources[0].since if health and health.sources else 0
    return since > began and health.reported - health.lag > since and not health.undelivered


def wait_until(condition):
    """Sooner than `until` notices."""
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.003)


def line_id(line):
    return line.split(",")[3]


def test_two_hundred_kills_lose_nothing_and_repeat_nothing(site, tmp_path):
    chance, log = random.Random(0), tmp_path / "sensor.log"
    with forking(log, SETTINGS) as fork, web_server() as (address, requests):

        def start(store):
            return fork(*site, "--state", store.folder, "-o", f"{store.folder}.csv", "--webhook", f"http://{address}/")

        def to_the_end(store):
            began, sensor = time.time(), start(store)
            until(lambda: has_caught_up(store.health(), began), 600)
            assert sensor.end() == 0, log.read_text()
            return outcome(store, requests)

        with Store(tmp_path / "undisturbed") as store:
            expected, total = to_the_end(store), connections_in(store)
        requests.clear()
        with Store(tmp_path / "killed") as store:
            # In CPU seconds, so that a busy machine changes little. `work` is steered to spread kills over the input.
            start_up, work, reached = 0.0, 0.5, []
            for number in range(KILLS):
                runs, sensor = log.read_text().count("Watching"), start(store)
                if number % 4:  # while it recovers from the last
                    moment = chance.uniform(0, start_up)
                else:
                    wait_until(lambda: log.read_text().count("Watching") > runs)  # noqa: B023
                    moment = (start_up := sensor.cpu_seconds()) + chance.uniform(0, work)
                wait_until(lambda: sensor.cpu_seconds() >= moment)  # noqa: B023
                assert sensor.end(signal.SIGKILL) == -signal.SIGKILL, log.read_text()
                reached.append(connections_in(store))
                work = min(work * (1.04 if reached[-1] < total * number / KILLS else 0.96), 1)
                if number % 20 == 0:
                    HistoryIndex(store).refresh()
            found = to_the_end(store)
    assert len(set(reached)) > 10 and reached[KILLS // 2] < total and "Traceback" not in log.read_text()
    assert expected["alert file"] == sorted(incident["id"] for incident, *_ in expected["incidents"])
    assert (
        len(expected["delivered"]) == len(expected["incidents"]) >= 5 and "another source had them" in log.read_text()
    )
    for part in expected:
        assert found[part] == expected[part] and len(found[part]), part
