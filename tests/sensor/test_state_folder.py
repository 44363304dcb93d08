"""A state folder that is private, deleted, or on a read-only mount."""

import shutil
import subprocess
import urllib.request

import pytest

from tests.sensor.lab import VEDETTE, Running, alert, totals, until, watching
from vedette.store.store import Store

READ_ONLY = ["unshare", "--mount", "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"']


def test_all_that_is_written_is_private(vedette, model, day_log, tmp_path):
    (folder := tmp_path / "out").mkdir()
    vedette("flows", day_log, "-o", folder / "flows.csv", umask=0)
    vedette("detect", model, day_log, "--state", folder / "cron", "-o", folder / "appended.txt", umask=0)
    with watching(model, "--follow", day_log, "--state", folder / "state", "-o", folder / "live", umask=0) as sensor:
        sensor.end()
    assert [path for path in folder.rglob("*") if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda folder: folder.rename(folder.with_name("moved"))])
def test_a_state_folder_that_goes_away_stops_the_sensor(remove, model, store, tmp_path):
    with watching(model, "--follow", tmp_path / "conn.log", "--state", store.folder) as sensor:
        remove(store.folder)
        assert f"{store.folder}: the state folder was deleted or moved" in sensor.end(1, None)


def test_a_read_only_folder_is_listed_searched_and_served(root, vedette, model, day_log, expected, tmp_path):
    vedette("detect", model, day_log, "--state", state := tmp_path / "state ?#")
    vedette("feedback", model, min(expected), "false", "--state", state)
    model.touch()  # so that the statuses seem out of date
    on = [*READ_ONLY, state]

    def run(*arguments, code=0):
        done = subprocess.run([*on, VEDETTE, *arguments, "--state", state], capture_output=True, text=True, check=False)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return done.stderr if code else done.stdout

    listed = run("incidents")
    assert all(incident in listed for incident in expected) and "[false]" in listed
    assert run("search", "--port", "22") == vedette("search", "--port", 22, "--state", state).stdout != ""
    assert min(expected) in run("rules", model)
    before = model.read_bytes()
    assert "read-only" in run("feedback", model, max(expected), "false", code=1) and model.read_bytes() == before
    assert "read-only" in run("watch", model, "--follow", day_log, code=1)
    with Running(*on, VEDETTE, "serve", model, "--port", 0, "--state", state) as console:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(until(lambda: console.out)[0].replace("/?", "/incidents?")) as page:
            assert max(expected) in page.read().decode()
        console.end()


@pytest.mark.parametrize("kept", [(), ("wal",), ("wal", "shm")])
def test_a_reader_without_locks_sees_what_a_killed_or_a_later_writer_stored(kept, store, tmp_path):
    store.save([alert(0)])
    if not kept:
        store.close()
    (copy := tmp_path / "copy").mkdir()
    for name in ("state.sqlite", *(f"state.sqlite-{kind}" for kind in kept)):
        shutil.copy(store.folder / name, copy)
    with type("ReadOnly", (Store,), {"is_read_only": True})(copy) as reader:
        assert totals(reader) == {alert(0).id: 2} and len(list(copy.iterdir())) == 1 + len(kept)
        with Store(copy) as writer:
            writer.save([alert(1)])
            assert len(totals(reader)) == 2
