"""The history: how long a search takes among many connections, and what writing costs the sensor.

`python -m benchmarks.bench_history [MILLIONS]`. The store holds one simulated day of 2,000 seats, repeated under later
dates through the real writer, so every file is a real one. A domain that only one host uses is a new one each day.
Searches run with the files in the page cache.
"""

import io
import resource
import shutil
import statistics
import subprocess
import sys
from functools import partial

import polars as pl

from benchmarks.harness import VEDETTE, WORK, made, race, table
from vedette import Detector
from vedette.account import Account
from vedette.names.domains import describe_domains
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder
from vedette.store import history_files
from vedette.store.history import History, Query
from vedette.store.history_writer import HistoryWriter
from vedette.store.store import Store

SEATS, RATE = 2000, 4


def fill(millions, folder):
    day = Company(SEATS, seed=0, rate=RATE).day(1).connections(names=True).with_columns(score=pl.lit(0.1, pl.Float32))
    is_rare = pl.col("src_ip").n_unique().over(describe_domains(day["dst_name"])["domain"]) == 1
    day = day.with_columns(is_rare=is_rare)
    with Store(folder) as store:
        writer = HistoryWriter(store, Account(), {"age": 1e9, "size": 10**12})
        for number in range(-(-millions * 1_000_000 // len(day))):
            renamed = pl.col("dst_name").str.replace(r"(\.[^.]+)$", f"-{number}$1")
            names = pl.when("is_rare").then(renamed).otherwise("dst_name")
            for rows in day.with_columns(pl.col("ts") + pl.duration(days=number), names).iter_slices(100_000):
                writer.add(rows, None, pl.DataFrame())
            for _ in range(2):  # the second merges the hours that have gone quiet
                writer.commit()
                writer.tidy()


def searches(folder):
    with Store(folder) as store:
        history, files = History(store), history_files.listed(store)
        sizes = f"{sum(file.rows for file in files):,} connections in {sum(file.bytes for file in files) / 1e9:.2f} GB"
        yield f"The store: {sizes}, {len(files):,} files", "", ""
        first = files[len(files) // 2].hour // 24 * 24
        noon = history.hour(first + 12).drop_nulls(["src_name", "dst_name"])
        host, device = noon.select("src_ip", "src_name").row(len(noon) // 2)
        names = noon["dst_name"].value_counts().sort("count", "dst_name")["dst_name"]
        day = ["--since", str(first * 3600), "--until", str((first + 24) * 3600)]
        for title, options in {
            "One host's day, whole command": ["--host", host, *day],
            "One device's day, whole command": ["--host", device, *day],
            "One /24's day, whole command": ["--host", f"{host}/24", *day],
            "One host, all days, whole command": ["--host", host],
        }.items():
            command = [VEDETTE, "search", "--state", folder, "--format", "csv", *options]
            rows = pl.read_csv(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
            yield title, f"{len(rows):,}", *race(command, warm=False)
        for title, query in {
            "A device's newest 100, in Python": Query(host=device),
            "A popular name's newest 100, in Python": Query(domain=names[-1]),
            "A rare name's newest 100, in Python": Query(domain=names[0]),
            "A name never seen, in Python": Query(domain="absent.example"),
        }.items():
            yield title, len(history.newest(query, 100)), *race(partial(history.newest, query, 100))


def processor_seconds(model, logs, size):
    shutil.rmtree(state := WORK / "history-cost", ignore_errors=True)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [VEDETTE, "detect", model, logs, "--state", state, "--history-size", size]
    subprocess.run(command, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def costs():
    company = Company(150, seed=0, rate=15)
    logs = made("history-logs", lambda path: write_zeek_folder(company.day(1).records, path))
    baseline = made("history-baseline", lambda path: write_zeek_folder(company.day(0).records, path))
    model = made("history.vedette", lambda path: Detector.train(baseline).save(path))
    for title, source in (("Zeek logs with names", logs), ("conn.log alone", logs / "conn.log")):
        runs = [[processor_seconds(model, source, size) for size in ("0", "10GB")] for _ in range(3)]
        without, kept = map(statistics.median, zip(*runs, strict=True))
        yield title, f"{without:.1f} s", f"{kept:.1f} s", f"{kept / without - 1:.0%}"


def main(millions=100):
    folder = made(f"history-{millions}", partial(fill, millions))
    table("Searching the history", ["Search", "Rows", "Time"], searches(folder))
    table("Processor time of `detect --state`", ["Input", "Without history", "With it", "Added"], costs())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
