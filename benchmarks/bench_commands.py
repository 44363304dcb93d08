"""The commands as whole processes, and the same work from Python, at three sizes. The traffic is simulated."""

import gzip
import logging
import shutil
import sys
import tempfile
from itertools import chain, pairwise
from pathlib import Path

from benchmarks import bench_name_logs
from benchmarks.bench_names import handshakes
from benchmarks.bench_packets import capture
from benchmarks.harness import DATA, VEDETTE, WORK, made, once, race, table
from vedette import Detector
from vedette.simulate.bulk import bulk_connections
from vedette.simulate.zeek import write_zeek_log

PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1], sep='\\t', comment='#', header=None)"
LIGHTGBM = """
import pickle, sys, lightgbm, pandas
rows = pandas.read_csv(sys.argv[2], header=None)
attack, X = rows.pop(41) != "normal.", pandas.get_dummies(rows).rename(columns=str)
if len(sys.argv) > 3:
    trees = lightgbm.train({"objective": "binary", "lambda_l2": 1, "verbose": -1}, lightgbm.Dataset(X, attack))
    pickle.dump((trees, X.columns), open(sys.argv[1], "wb"))
else:
    trees, columns = pickle.load(open(sys.argv[1], "rb"))
    flagged = trees.predict(X.reindex(columns=columns, fill_value=False)) > 0.5
    print((flagged == attack).mean(), flagged[attack].mean(), flagged[~attack].mean())
"""
KDD_TRAIN, KDD_TEST = DATA / "kdd99/kddcup.data_10_percent.gz", DATA / "kdd99/corrected.gz"


def log(name, rows, **traffic):
    return made(name, lambda path: write_zeek_log(bulk_connections(rows, **traffic), path))


def gzipped(plain):
    def write(path):
        with plain.open("rb") as source, gzip.open(path, "wb", 1) as target:
            shutil.copyfileobj(source, target)

    return made(plain.name + ".gz", write)


def model(name, **traffic):
    """Trained afresh, on another seed of the same kind of traffic."""
    once(
        [
            VEDETTE,
            "train",
            log(f"train-{name}.log", 500_000, seed=1, **traffic),
            "-o",
            WORK / f"{name}.vedette",
            "--force",
        ]
    )
    return WORK / f"{name}.vedette"


def detect(trained, path):
    return [VEDETTE, "detect", trained, path, "--format", "eve"]


def ratio(ours, theirs):
    return f"{theirs.seconds / ours.seconds:.1f}"


def on_logs(small, large, ipv6):
    usual = log("office-500k.log", 500_000, hosts=50)
    inputs = {
        "5,000 rows": (small, log("office-5k.log", 5000, hosts=50)),
        "500,000 rows": (small, usual),
        "5 million rows": (small, log("office-5m.log", 5_000_000, hosts=50)),
        "5 million rows from 2,000 hosts": (large, log("busy-5m.log", 5_000_000)),
        "2 million rows, IPv6": (ipv6, log("ipv6-2m.log", 2_000_000, hosts=50, ipv6=True)),
        "2 million rows, all one scan": (small, log("scan-2m.log", 2_000_000, shape="scan")),
        "500,000 rows, gzipped": (small, gzipped(usual)),
    }
    for title, (trained, path) in inputs.items():
        ours, python, theirs = race(
            detect(trained, path),
            lambda trained=trained, path=path: list(Detector.load(trained).detect(path)),
            [sys.executable, "-c", PANDAS, path],
            warm=False,
        )
        yield title, ours, python, theirs, ratio(ours, theirs)


def on_named_logs():
    trained, logs = bench_name_logs.model_and_week()
    ours, python, theirs = race(
        [VEDETTE, "detect", trained, *logs, "--format", "eve"],
        lambda: list(Detector.load(trained).detect(logs)),
        [sys.executable, "-c", bench_name_logs.PANDAS, *logs],
        warm=False,
    )
    yield "A week of 150 seats, with DNS and TLS logs", ours, python, theirs, ratio(ours, theirs)


def hunting():
    for megabytes, rounds in ((100, 3), (1000, 1)):
        path = handshakes(megabytes)
        ours, theirs = race([VEDETTE, "hunt", path], ["tshark", "-q", "-z", "conv,tcp", "-r", path], rounds=rounds)
        yield f"{megabytes:,} MB of real handshakes", ours, theirs, ratio(ours, theirs)


def each_row(small):
    for form in ("csv", "text", "eve", "ecs"):
        yield form, *race([VEDETTE, "detect", small, WORK / "scan-2m.log", "--each", "--format", form], warm=False)


def on_captures(small, large, folder):
    inputs = {
        "16 million packets from 50 hosts": (small, capture("quiet-1m.pcap", 1_000_000, packets=16, hosts=50)),
        "16 million packets from 2,000 hosts": (large, capture("office-1m.pcap", 1_000_000, packets=16)),
    }
    for title, (trained, path) in inputs.items():
        ours, theirs = race(detect(trained, path), ["nfpcapd", "-r", path, "-w", folder], warm=False)
        yield title, ours, theirs, ratio(ours, theirs)


def growth(small, folder):
    sizes = {"500k": 500_000, "5m": 5_000_000, "50m": 50_000_000}
    logs = [log(f"office-{name}.log", rows, hosts=50) for name, rows in sizes.items()]
    jobs = (["flows", "-o", folder / "f.parquet"], ["detect", small], ["hunt"], ["train", "-o", folder / "a"])
    for job in jobs:
        runs = [once([VEDETTE, *job, path]) for path in logs]
        yield f"`{job[0]}`", *runs, "; ".join(f"{more.megabytes / less.megabytes:.1f}" for less, more in pairwise(runs))
    trained, week = bench_name_logs.model_and_week()
    day = [path for path in week if path.parent.name == "7"]
    less, more = (once([VEDETTE, "detect", trained, *paths]) for paths in (day, week))
    yield "`detect` with names: a day, and its week", less, more, "", f"{more.megabytes / less.megabytes:.1f}"


def on_kdd(folder):
    script = [sys.executable, "-c", LIGHTGBM, folder / "trees"]
    jobs = {
        "`train` on the 10% file": ([VEDETTE, "train", KDD_TRAIN, "-o", folder / "kdd"], [*script, KDD_TRAIN, "fit"]),
        "`evaluate` on `corrected`": ([VEDETTE, "evaluate", folder / "kdd", KDD_TEST], [*script, KDD_TEST]),
    }
    for title, pair in jobs.items():
        ours, theirs = race(*pair)
        yield title, ours, theirs, ratio(ours, theirs)


def others(small, folder):
    wide = DATA / "tables/cic-ids2017-sample.csv.gz"
    jobs = {
        "`--help`": ["--help"],
        "`demo`": ["demo"],
        "`train` on 10,000 connections": ["train", log("office-10k.log", 10_000, hosts=50), "-o", folder / "a"],
        "`train` on a million": ["train", log("office-1m.log", 1_000_000, hosts=50), "-o", folder / "a"],
        "`train` on 5 million from 2,000 hosts": ["train", log("busy-5m.log", 5_000_000), "-o", folder / "a"],
        "`train` on a table of 10,000 rows and 78 columns": ["train", wide, "-o", folder / "wide"],
        "`evaluate` on that table": ["evaluate", folder / "wide", wide],
        "`clusters`": ["clusters", folder / "a"],
        "`label`": ["label", folder / "a", "1=normal"],
    }
    for title, arguments in jobs.items():
        yield title, *race([VEDETTE, *arguments], rounds=1 if "million" in title else 3, warm=False)
    yield "`demo`, compiling everything", once(["env", f"XDG_CACHE_HOME={folder}", VEDETTE, "demo"])


def main():
    logging.getLogger("vedette").setLevel(logging.ERROR)
    once([VEDETTE, "demo"])  # compile first
    small, large, ipv6 = model("small", hosts=50), model("large"), model("ipv6", hosts=50, ipv6=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        header = ("Zeek log", "`vedette detect`, to EVE", "`Detector.detect`", "`pandas.read_csv`", "Times as fast")
        table("Detecting in logs", header, chain(on_logs(small, large, ipv6), on_named_logs()))
        header = ("Capture", "`vedette detect`", "nfpcapd, flows only", "Times as fast")
        table("Detecting in captures", header, on_captures(small, large, folder))
        table("Hunting", ("Capture", "`vedette hunt`", "`tshark -q -z conv,tcp`", "Times as fast"), hunting())
        table("`detect --each` on a scan of 2 million rows", ("Format", "Time"), each_row(small))
        header = ("Command", "500,000 rows", "5 million", "50 million", "Times the memory")
        table("Growth", header, growth(small, folder))
        table("KDD-99", ("Command", "Vedette", "pandas and LightGBM", "Times as fast"), on_kdd(folder))
        table("Other commands", ("Command", "Time"), others(small, folder))
