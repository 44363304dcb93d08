"""How long the pages on devices, destinations and search take, over HTTP, beside a large history.

`python -m benchmarks.bench_console_history [MILLIONS]`. The history is that of `bench_history`: 2,000 simulated seats.
The 100,000 incidents are copies of some found in a small office, spread over those devices and their destinations.
The first run also times the summarising of the history, which the console does once.
"""

import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from urllib.parse import urlencode

import httpx2
import numpy as np
import polars as pl

from benchmarks.bench_console import INCIDENTS, summary
from benchmarks.bench_history import RATE, SEATS, fill
from benchmarks.harness import VEDETTE, made, once, table
from vedette import Detector
from vedette.simulate.company.attacks.catalog import DEMO
from vedette.simulate.company.day import Company
from vedette.store import history_files
from vedette.store.history import History
from vedette.store.history_index import HistoryIndex
from vedette.store.store import Store

ROUNDS = 5


def make_model(path):
    Detector.train(Company(SEATS, seed=0, rate=RATE).day(0).connections().drop("label")).save(path)


def busy_hour(store):
    files = history_files.listed(store)
    return History(store).hour(files[len(files) // 2].hour // 24 * 24 + 12)


def make_state(source, folder):
    office, random = Company(16, seed=0, rate=5), np.random.default_rng(0)
    model = Detector.train(office.day(0).connections().drop("label"))
    found = [one for one in model.detect(office.day(1, attacks=DEMO).connections()) if one.domains]
    with Store(source) as store:
        rows, hours = busy_hour(store).drop_nulls(["src_name", "dst_name"]), History(store).hours()
    ends = rows.unique(["src_ip", "dst_name"], maintain_order=True).sample(INCIDENTS, with_replacement=True, seed=0)
    starts = np.sort(random.uniform(hours[0] * 3600, hours[-1] * 3600, INCIDENTS)).tolist()

    def copy(like, start, row):
        hosts = {"sources": [row["src_ip"]], "devices": [row["src_name"]], "source_count": 1, "target_count": 1}
        hosts |= {"targets": [row["dst_ip"]], "domains": [row["dst_name"]], "examples": [], "findings": {}}
        return replace(like, id=random.bytes(6).hex(), start=start, end=start + like.end - like.start, **hosts)

    with Store(folder) as store:
        store.save(copy(found[n % len(found)], starts[n], row) for n, row in enumerate(ends.iter_rows(named=True)))
    (folder / "history").symlink_to((source / "history").resolve())
    with closing(sqlite3.connect(folder / "state.sqlite")) as sql, sql:
        sql.execute("ATTACH ? AS source", [str(source / "state.sqlite")])
        for name in ("history", "history_keys"):
            sql.execute(f"INSERT INTO {name} SELECT * FROM source.{name}")


def summarise(store):
    began, used = time.perf_counter(), time.process_time()
    is_new = not history_files.summary_folder(store).exists()
    HistoryIndex(store).refresh()
    seconds = f"{time.perf_counter() - began:.1f} s ({time.process_time() - used:.1f} s of processor time)"
    size = sum(path.stat().st_size for path in history_files.summary_folder(store).iterdir())
    stored = sum(file.bytes for file in history_files.listed(store))
    print(f"Summaries {'made' if is_new else 'opened'}: {seconds}; {size / 1e9:.2f} GB beside {stored / 1e9:.2f} GB")


def pages(store):
    rows = busy_hour(store)
    named = rows.drop_nulls(["src_name", "dst_name"]).filter(pl.col("dst_port") == 443)

    def ranked(column, among=named):
        return among[column].value_counts().sort("count", column, descending=True)[column]

    device, popular, rare = ranked("src_name")[20], ranked("dst_name")[0], ranked("dst_name")[-1]
    address = named.filter(src_name=device)["src_ip"][0]
    for title, path, query in (
        ("Overview", "/", {}),
        ("An incident", f"/incidents/{store.incidents(limit=1, offset=INCIDENTS // 2)[0].incident.id}", {}),
        ("Devices", "/devices", {}),
        ("Devices, by bytes sent, page 10", "/devices", {"sort": "sent", "page": 10}),
        ("Devices of a /24", "/devices", {"q": f"{address}/24"}),
        ("A workstation", "/device", {"name": device}),
        ("A laptop", "/device", {"name": next(name for name in ranked("src_name") if name.startswith("laptop"))}),
        ("The server that takes most", "/device", {"name": ranked("dst_ip", rows)[0]}),
        ("The server that connects most", "/device", {"name": ranked("src_ip", rows)[0]}),
        ("The most used domain", "/destination", {"name": popular}),
        ("The most used outside address", "/destination", {"name": ranked("dst_ip")[0]}),
        ("A rare domain", "/destination", {"name": rare}),
        ("Search: everything", "/search", {}),
        ("Search: a device", "/search", {"host": device}),
        ("Search: a /24", "/search", {"host": f"{address}/24"}),
        ("Search: a device and a domain", "/search", {"host": device, "domain": popular}),
        ("Search: a rare domain", "/search", {"domain": rare}),
        ("Search: an hour, weeks ago", "/search", {"host": address, "until": f"{rows['ts'][0]:%Y-%m-%d %H:%M}"}),
        ("Search: a domain never seen", "/search", {"domain": "absent.example"}),
        ("Search: a network never seen", "/search", {"host": "100.100.0.0/16"}),
        ("Search: a port never seen", "/search", {"port": 4}),
        ("Search: filters that never meet", "/search", {"host": device, "domain": popular, "port": 53}),
        ("Forty pasted indicators", "/indicators", {"names": " ".join([rare, *(f"a{n}.example" for n in range(39))])}),
    ):
        yield title, f"{path}?{urlencode(query)}"


def rows(client, asked):
    for title, path in asked:
        shown = len(re.findall("<tr>", client.get(path).raise_for_status().text))
        yield title, shown, *summary(once(partial(client.get, path)) for _ in range(ROUNDS))


def main(millions=100):
    source = made(f"history-{millions}", partial(fill, millions))
    model = made("console-history.vedette", make_model)
    state = made(f"console-history-{millions}", partial(make_state, source))
    with Store(state) as store:
        summarise(store)
        asked, stored = list(pages(store)), sum(file.rows for file in history_files.listed(store))
    command = [VEDETTE, "serve", model, "--state", state, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            address = httpx2.URL(server.stdout.readline().strip())
            with httpx2.Client(trust_env=False, timeout=60) as client:
                client.get(address)
                client.base_url = address.copy_with(path=next(iter(client.cookies.jar)).path, query=None)
                while "Still reading the history" in client.get("/devices").text:
                    time.sleep(1)
                title = f"Console, with {stored:,} connections and {INCIDENTS:,} incidents"
                table(title, ["Page", "Table rows", "Median", f"Slowest of {ROUNDS}"], rows(client, asked))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
