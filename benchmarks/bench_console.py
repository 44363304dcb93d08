"""How long the console takes to answer, over HTTP, with 100,000 stored incidents and 500 clusters.

The traffic is simulated. The incidents are copies of those found in it, spread over a year and 2,000 devices.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import httpx2
import numpy as np

from benchmarks.harness import VEDETTE, made, once, table
from vedette import Detector, read
from vedette.sensor.incremental import resumed
from vedette.simulate.attacks import ATTACKS
from vedette.simulate.company.attacks.catalog import ATTACKS as NAMED
from vedette.simulate.company.attacks.catalog import DEMO
from vedette.simulate.company.day import Company
from vedette.simulate.office import office_day
from vedette.simulate.zeek import write_zeek_folder
from vedette.store.store import Day, Health, Store

INCIDENTS, DEVICES, CLUSTERS, ROUNDS = 100_000, 2000, 500, 3
DAY, YEAR = 86400, 365 * 86400
PLANTED = DEMO | {name: NAMED[name] for name in ("slow-upload", "slow-sweep", "slow-guessing-ssh", "long-session")}


def make_model(path):
    day = office_day(0, attacks=ATTACKS, workstations=40).drop("label")
    model = Detector.train(day, network="som", settings={"shape": (25, 26)})
    assert len(model.clusters.trained) >= CLUSTERS
    model.save(path)
    return [cluster["id"] for cluster in sorted(model.describe(), key=lambda cluster: -cluster["size"])]


def of_device(like, host):
    """The same incident, from another device."""
    address, name, rows = f"10.1.{host // 250}.{host % 250}", f"desk-{host}", len(like.findings["who"])
    if like.is_inbound:
        return replace(
            like, targets=[address], findings=like.findings | dict.fromkeys(("dst_ip", "whom"), [address] * rows)
        )
    findings = like.findings | {"src_ip": [address] * rows, "who": [name] * rows}
    return replace(like, sources=[address], source_count=1, devices=[name], findings=findings)


def make_store(folder):
    """The incidents that were found keep their history, and are the oldest."""
    company, logs = Company(40, seed=100), folder / "logs"
    logs.mkdir(parents=True)
    write_zeek_folder(company.day(1, attacks=PLANTED).records, logs)
    with resumed(folder, Detector.train(company.day(0).connections().drop("label")), read(logs)) as run:
        found = [incident for step in run.steps() for incident in step.closed]
    random, incidents = np.random.default_rng(0), []
    for number, shift in enumerate(np.sort(random.uniform(DAY, YEAR, INCIDENTS - len(found))).tolist()):
        like = of_device(found[number % len(found)], int(random.integers(DEVICES)))
        changes = {"start": like.start + shift, "end": like.end + shift, "cluster": 1 + number % CLUSTERS}
        incidents.append(replace(like, id=random.bytes(6).hex(), **changes))
    with Store(folder) as store:
        store.save(incidents)
        days = np.datetime64(int(found[0].start), "s").astype("datetime64[D]") + np.arange(366)
        store.add_traffic(Day(str(day), 20_000, 100) for day in days)
        store.report(Health(time.time(), "simulated traffic"))


def summary(timings):
    seconds = [timing.seconds for timing in timings]
    return f"{1000 * statistics.median(seconds):.0f} ms", f"{1000 * max(seconds):.0f} ms"


def rows(client, clusters, store):
    def get(path):
        return once(lambda: client.get(path, follow_redirects=True).raise_for_status())

    def post(path, **form):
        return once(lambda: client.post(path, data=form).next_request or sys.exit(f"{path} was refused"))

    def step(act, path):
        timings = act(), get(path)
        get("/incidents.csv?cluster=0")  # after a split, this waits until every incident has its new cluster
        return timings

    def pages(**filters):
        return (f"/incidents/{record.incident.id}" for record in store.incidents(limit=ROUNDS + 1, **filters))

    def bulk(page):
        ticked = store.incidents(limit=50, offset=50 * page, status="new")
        return post("/incidents", status="false", **{f"tick-{one.incident.id}": "new" for one in ticked})

    first = store.incidents(limit=1, offset=INCIDENTS - 1)[0].incident.start
    yield "An incident with its history, first shown", *summary(map(get, pages(until=first + DAY)))
    incident, *scans = pages(finding="scan")
    for name, path in {
        "Overview": "/",
        "Map": "/map",
        "Labelling": "/label",
        "A cluster": f"/clusters/{clusters[7]}",
        "Incidents": "/incidents",
        "Incidents, last page": "/incidents?page=2000",
        "Incidents, new and high": "/incidents?severity=high&status=new",
        "Incidents of one host": "/incidents?host=10.1.3.7",
        "Incidents of a /24": "/incidents?host=10.1.3.0/24",
        "Incidents of a network that holds them all": "/incidents?host=10.0.0.0/8",
        "Incidents of one behaviour": "/incidents?finding=beacon",
        "Incidents of one device": "/incidents?device=desk-757",
        "An incident": incident,
        "An incident, widened to every scan": f"{incident}?any_device=1&any_destination=1",
        "Health": "/health",
    }.items():
        yield name, *summary(get(path) for _ in range(ROUNDS))

    largest, waiting, beacons, turns, scans = (
        iter(clusters),
        reversed(clusters),
        pages(finding="beacon"),
        count(),
        iter(scans),
    )
    for action, act, page, path in (
        ("label", lambda: post(f"/label/{next(waiting)}", verdict="scan"), "Labelling", "/label"),
        (None, lambda: post(f"/label/{next(waiting)}", verdict="scan"), "Map", "/map"),
        ("split", lambda: post(f"/label/{next(largest)}", verdict="split"), "Labelling", "/label"),
        ("verdict", lambda: post(next(beacons), status="false"), "An incident", incident),
        ("verdict on 50 incidents", lambda: bulk(next(turns)), "Rules", "/rules"),
        (
            "verdict on every scan",
            lambda: post(next(scans), status="false", any_device=1, any_destination=1),
            "Overview",
            "/",
        ),
    ):
        saving, showing = zip(*[step(act, path) for _ in range(ROUNDS)], strict=True)
        if action:
            yield f"Saving a {action}", *summary(saving)
        yield f"{page}, right after that", *summary(showing)
    yield "Export of them all as CSV", *summary(get("/incidents.csv") for _ in range(ROUNDS))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        model, state = Path(scratch, "big.vedette"), Path(scratch, "state")
        clusters = make_model(model)
        shutil.copytree(made("console-incidents", make_store), state)
        command = [VEDETTE, "serve", model, "--state", state, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
            try:
                address = httpx2.URL(server.stdout.readline().strip())
                with httpx2.Client(trust_env=False, timeout=60) as client, Store(state) as store:
                    client.get(address)
                    client.base_url = address.copy_with(path=next(iter(client.cookies.jar)).path, query=None)
                    title = f"Console, with {INCIDENTS:,} incidents and {len(clusters)} clusters"
                    table(title, ["Request", "Median", f"Slowest of {ROUNDS}"], rows(client, clusters, store))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
