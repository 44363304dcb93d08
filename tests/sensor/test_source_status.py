"""Each source's status, in the heartbeat and the metrics."""

import time

from tests.sensor.lab import append, until, watching
from vedette.sensor import activity, follow
from vedette.sensor.activity import Activity
from vedette.sensor.follow import Follower


def test_a_moved_log_and_unreadable_rows_are_problems(zeek, tmp_path, monkeypatch, caplog):
    (header, lines), log = zeek, tmp_path / "conn.log"
    watched = Activity(feed := Follower(log))
    feed.start(None)

    def after(text):
        append(log, text)
        list(feed.read())
        return watched.status()

    assert watched.status().problem == f"{log} is missing." and watched.status().last_event is None
    good = after(header + b"".join(lines[:50]) + b"torn\n")
    assert (good.problem, good.read, good.skipped) == (None, 50, 1) and good.silence(good.last_event + 7) == 7
    bad = after(b"junk\n" * 5)
    assert "6 rows skipped" in bad.problem and bad.last_event == good.last_event
    assert after(lines[50]).problem is None
    log.rename(tmp_path / "elsewhere")
    assert not watched.status().missing  # as in a rotation
    monkeypatch.setattr(follow, "MISSING_SECONDS", 0)
    assert watched.status().missing and caplog.text.count("has gone") == 1
    hours = iter([time.monotonic() + seconds for seconds in (100, 3800)])
    monkeypatch.setattr(activity, "time", type("Later", (), {"monotonic": lambda: next(hours)}))
    assert [watched.status().skipped for _ in range(2)] == [6, 0]


def test_the_last_event_outlives_a_restart(model, zeek, store, tmp_path):
    (log := tmp_path / "conn.log").write_bytes(zeek[0] + b"".join(zeek[1][:50]))
    arguments = (model, "--follow", log, "--state", store.folder, "--metrics", 0)
    with watching(*arguments) as sensor:
        until(lambda: f'vedette_source_recent_rows{{source="{log}"}} 50.0' in sensor.metrics())
        sensor.end()
    (before,) = store.health().sources
    log.unlink()
    with watching(*arguments) as sensor:
        assert f'vedette_source_missing{{source="{log}"}} 1.0' in sensor.metrics()
        sensor.end()
    (after,) = store.health().sources
    assert after.last_event == before.last_event < after.since and after.missing
