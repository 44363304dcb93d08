"""A sensor keeps the near misses that `hunt` shows."""

import numpy as np
import pytest

from tests.detector.test_traffic import HOST
from tests.traffic import connections, merged
from vedette.detector.hunting import INFO, hunt
from vedette.sensor.journal import Journal
from vedette.store import near_misses


def calls(count, first=0, **columns):
    return connections((first + np.arange(count)) * 300, **{"src_ip": HOST, "dst_ip": "192.0.2.200"} | columns)


@pytest.fixture(scope="module")
def too_few(detector):
    """Calls that come near to being a beacon."""
    return next(n for n in range(6, 40, 2) if [one.severity for one in hunt(calls(n), detector)] == [INFO])


def judge(store, detector, rows, batch=1000):
    journal = Journal(store, "watch", "a log", detector, None)
    journal.resume()
    for part in rows.iter_slices(batch):
        journal.feed(part)
    journal.save()
    journal.checkpoint()
    return journal


@pytest.mark.parametrize("batch", [3, 1000])
def test_a_near_miss_is_kept_until_it_becomes_an_incident(store, detector, too_few, batch):
    (shown,) = hunt(calls(too_few), detector)
    judge(store, detector, calls(too_few), batch)
    (kept,) = near_misses.strongest(store, 0)
    assert kept[:3] == (HOST, shown.incident.verdict, "192.0.2.200") and not store.count()
    assert (kept.reason, kept.score) == (shown.incident.reason, pytest.approx(shown.incident.score, abs=1e-3))
    judge(store, detector, calls(100, too_few), 10 * batch)
    assert store.count() == 1 and not near_misses.strongest(store, 0)


def test_only_the_latest_are_kept_and_the_rest_are_counted(store, detector, too_few, monkeypatch):
    monkeypatch.setattr(near_misses, "KEEP", 2)
    rows = merged(*(calls(too_few, 100 * n, dst_ip=f"192.0.2.20{n}") for n in range(1, 6)))
    journal = judge(store, detector, rows)
    assert sorted(one.destination for one in near_misses.strongest(store, 0)) == ["192.0.2.204", "192.0.2.205"]
    assert [count for what, count in journal.pipeline.account.counts.items() if "near misses" in what] == [3]
