"""The sensor and the behaviours: how soon it announces them, what it compiles first, and its options for one run."""

import json
import subprocess
import sys
import threading
from itertools import pairwise

import numpy as np

from tests.names.logs import START, as_tsv, conn, dns
from tests.sensor.lab import append
from vedette import Detector, read
from vedette.detector.pipeline import Pipeline
from vedette.sensor import follow
from vedette.sensor.follow import Follower
from vedette.sensor.loop import Sensor
from vedette.sensor.receivers import AlertFile
from vedette.simulate.company.attacks.catalog import ATTACKS
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder
from vedette.store.store import Store

SIZES = {"orig_bytes": 700, "resp_bytes": 900, "orig_pkts": 6, "resp_pkts": 6}
STEP = 300  # seconds of the logs that are written between two reads


def call(second, **where):
    return conn(second, f"C{second}", **where) | SIZES


def watch(model, logs, folder, script, **options):
    """Run a sensor, which reads after each step of the `script`. Gives it, and each step's new verdicts."""
    steps, stop, alerts = [], threading.Event(), folder / "alerts"

    class Scripted(Follower):
        pause = 0

        def read(self):
            steps.append({one.incident.id: one.incident.verdict for one in store.each(None)})
            if next(script, stop) is stop:
                stop.set()
            yield from super().read()

    with Store(folder / "state") as store, store.claimed():
        (sensor := Sensor(model, [Scripted(logs)], store, stop, **options)).run([AlertFile("eve", alerts)])
    return sensor, [[now[key] for key in now.keys() - before.keys()] for before, now in pairwise(steps)]


def write(path, rows):
    if rows:
        lines = as_tsv(rows).splitlines(keepends=True)
        append(path, "".join(line for line in lines if not (path.exists() and line.startswith("#"))).encode())


def test_a_slow_beacon_and_a_tunnel_are_announced_within_five_minutes_across_restarts(model, tmp_path, monkeypatch):
    """Their evidence is complete at the first row that `detect` flags, which reads the same logs whole."""
    monkeypatch.setattr(follow, "NAME_DELAY_SECONDS", 0)
    (logs := tmp_path / "logs").mkdir()
    random, end = np.random.default_rng(0), 9000
    calls = [call(second, dst="203.0.113.9", dport=8443) for second in range(10, end, 900)]
    asked = [dns(second, f"{random.bytes(12).hex()}.tunnel-x7.com", "192.0.2.99") for second in range(20, end, 60)]

    def growing(first, last):
        for now in range(first, last, STEP):
            for name, rows in (("conn.log", calls), ("dns.log", asked)):
                write(logs / name, [row for row in rows if now <= row["ts"] < now + STEP])
            yield

    # Neither has enough evidence by the first restart, and both have been announced by the second.
    cuts = (0, 3600, end - 900, end)
    announced = [step for cut in pairwise(cuts) for step in watch(model, logs, tmp_path, growing(*cut))[1]]
    flagged = [step.flagged for step in Pipeline(Detector.load(model)).run(read(logs)) if len(step.flagged)]
    alerts = [
        json.loads(line)["alert"]["metadata"]["verdict"][0] for line in (tmp_path / "alerts").read_text().splitlines()
    ]
    assert sorted(alerts) == ["beacon", "dns-tunnel"]
    for verdict in alerts:
        opened = (rows.filter("opens", behaviour=verdict)["ts"] for rows in flagged)
        enough = min(times.min() for times in opened if len(times)).timestamp() - START
        (step,) = (step for step, verdicts in enumerate(announced) if verdict in verdicts)
        assert cuts[1] < enough < cuts[2] and 0 <= (step + 1) * STEP - enough <= 300


def test_the_budget_and_changed_threat_lists_outlast_a_reloaded_model_and_are_not_saved(model, tmp_path, caplog):
    log, threats, stored = tmp_path / "conn.log", tmp_path / "threats.txt", model.read_bytes()
    threats.write_text("203.0.113.1\n")

    def script():
        for second, change in enumerate(("", "203.0.113.2\n", "<html>\n", "model"), 1):
            if change == "model":
                Detector.load(model).save(model)
            elif change:
                threats.write_text(change)
            yield from (None, None)  # a file is loaded once it has stayed the same
            write(log, [call(second, dst="203.0.113.2"), call(second, dst="203.0.113.1")])
            yield

    write(log, [call(0)])
    caplog.set_level("INFO", "vedette")
    sensor, _ = watch(model, log, tmp_path, script(), threats=[threats], incidents_per_day=20)
    with Store(tmp_path / "state") as store:
        found = {
            one.incident.targets[0]: one.incident.connections
            for one in store.each(None)
            if one.incident.verdict == "threat-list"
        }
    assert found == {"203.0.113.1": 1, "203.0.113.2": 3}
    assert "not a threat list" in caplog.text and f"Loaded the changed {model}" in caplog.text
    assert sensor.journal.pipeline.model.budget.incidents_per_day == 20
    assert Detector.load(model).budget.incidents_per_day == 1 and len(model.read_bytes()) == len(stored)


WARM_UP = """
import gc, sys
from numba.core.dispatcher import Dispatcher
from vedette import Detector, read
from vedette.detector.pipeline import Pipeline
from vedette.sensor.capture import Interface

def compiled():
    kernels = (one for one in gc.get_objects() if isinstance(one, Dispatcher))
    return {(one.py_func.__module__, one.__name__, str(types)) for one in kernels for types in one.signatures}

model, batches = Detector.load(sys.argv[1]).with_threats(sys.argv[3]), list(read(sys.argv[2]).traffic(partial=True))
Pipeline(model).warm_up(Interface.sample(None))
before, pipeline = compiled(), Pipeline(model)
for batch in batches:
    pipeline.feed(*batch)
print(sorted({one.verdict for one in pipeline.flush().closed}))
assert compiled() == before, compiled() - before
"""


def test_the_warm_up_leaves_no_kernel_for_the_first_attack_to_compile(model, tmp_path):
    chosen = ("beacon-5m-unnamed", "dns-tunnel-1m", "slow-scan", "lateral-rdp", "slow-upload", "listed-domain")
    day = Company(12, seed=100, rate=1).day(1, attacks={name: ATTACKS[name] for name in chosen})
    write_zeek_folder(day.records, tmp_path / "logs")
    (tmp_path / "threats").write_text("\n".join([*day.threats(), "203.0.113.0/24"]))
    command = [sys.executable, "-c", WARM_UP, model, tmp_path / "logs", tmp_path / "threats"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert all(verdict in done.stdout for verdict in ("beacon", "dns-tunnel", "scan", "threat-list"))
