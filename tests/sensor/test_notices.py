"""The digest and the notices of silence, on clocks that the test moves."""

import datetime as dt
from types import SimpleNamespace

import pytest

from tests.sensor.lab import alert
from vedette.sensor import notices
from vedette.sensor.notices import Notices, Schedule
from vedette.store.receiver_status import ReceiverStatus
from vedette.store.source_status import SourceStatus
from vedette.store.store import Day, Health

HOUR, DAY = 3600, 86400


class Bench:
    """A sensor's notices from noon of 1 March, local time."""

    def __init__(self, store, monkeypatch):
        self.store, self.wall, self.uptime, self.sent = store, dt.datetime(2030, 3, 1, 12).timestamp(), 0, []
        monkeypatch.setattr(notices, "time", SimpleNamespace(time=lambda: self.wall, monotonic=lambda: self.uptime))
        self.health, self.schedule, self.continuous = Health(0, "a log", running=True), Schedule(), True

    def restart(self):
        delivery = SimpleNamespace(announce=self.sent.append)
        self.notices = Notices(self.store, delivery, self.schedule, continuous=self.continuous)
        self.notices.check(self.health)

    def run(self, hours):
        """Gives the titles of that time's notices."""
        before = len(self.sent)
        for _ in range(hours):
            self.wall, self.uptime = self.wall + HOUR, self.uptime + HOUR
            self.notices.check(self.health) if self.continuous else self.restart()
        return [notice.title for notice in self.sent[before:]]


@pytest.fixture(params=["watch", "cron"])
def bench(request, store, monkeypatch):
    made = Bench(store, monkeypatch)
    made.continuous = request.param == "watch"
    made.restart()
    return made


def test_a_digest_comes_once_a_day_however_quiet_and_however_often_restarted(bench):
    for _ in range(24):
        bench.run(3)
        bench.restart()
    assert [dt.datetime.fromtimestamp(notice.time) for notice in bench.sent] == [
        dt.datetime(2030, 3, day, 8) for day in (2, 3, 4)
    ]
    assert {notice.title for notice in bench.sent} == {"daily digest, no new incidents"}
    bench.wall += 5 * DAY  # switched off
    bench.restart()
    assert len(bench.sent) == 4 and bench.run(12) == []


@pytest.mark.parametrize("step", [-HOUR, -6 * HOUR, -40 * 365 * DAY, 6 * HOUR, 60 * 365 * DAY])
def test_a_clock_that_is_stepped_and_corrected_neither_repeats_nor_ends_the_digests(step, bench):
    assert len(bench.run(21)) == 1
    bench.wall += step
    assert len(bench.run(2)) == (step > DAY and not bench.continuous)  # a single run cannot know better
    bench.wall -= step
    assert len(bench.run(72)) == 3


def test_a_running_sensor_sends_digests_while_its_clock_repeats_days(store, monkeypatch):
    (bench := Bench(store, monkeypatch)).restart()
    assert len(bench.run(96)) == 4
    bench.wall -= 3 * DAY
    assert len(bench.run(60)) == 2


def test_a_digest_holds_what_is_new_and_what_is_wrong(bench, store):
    store.save([alert(0)])
    store.add_traffic([Day("2030-03-01", 500, 0)])
    bench.run(24)
    store.save([alert(number, severity=1 if number == 8 else 3) for number in range(1, 10)])
    store.set_status(alert(9).id, "false")
    store.add_traffic([Day("2030-03-01", 200, 0), Day("2030-03-02", 1000, 0)])
    bench.health.receivers = [ReceiverStatus("webhook", rejected=2, rejection="it answered with status 400")]
    bench.health.sources = [SourceStatus("eth0", 0)]
    assert bench.run(24)[-1] == "daily digest, 8 new incidents (1 high, 7 low), 2 problems"
    first, silent, rejected, worst, *rest = bench.sent[-1].lines
    assert "1,200 connections" in first and "eth0 has been silent" in silent and "2 alerts rejected" in rejected
    assert alert(8).id in worst and rest[4] == "and 3 more" and "9 incidents" in rest[5]


def test_each_source_is_reported_silent_once_and_back_once(bench):
    def seen(netflow):
        bench.health.sources = [SourceStatus("eth0", 0, bench.wall), SourceStatus("NetFlow", 0, netflow)]
        return bench.run(1)

    assert [seen(1), seen(1)] == [[], []]
    bench.restart()
    assert [seen(1), seen(1)] == [["NetFlow is silent"], []]
    bench.restart()
    assert [seen(None), seen(2), seen(3)] == [[], ["NetFlow is back"], []]


def test_neither_downtime_nor_a_clock_step_is_silence_and_both_notices_can_be_off(store, monkeypatch):
    bench = Bench(store, monkeypatch)
    bench.health.sources, bench.schedule = [SourceStatus("eth0", 0, 1)], Schedule(digest=None)
    bench.restart()
    bench.wall += 9 * DAY
    bench.restart()
    bench.wall += DAY
    assert bench.run(1) == [] == bench.sent
    bench.schedule = Schedule(None, None)
    bench.restart()
    assert bench.run(50) == []
