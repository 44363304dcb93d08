"""Joining Zeek's name logs to its connections, as whole processes, against pandas loading the same files.

The traffic is simulated.
"""

import sys

import polars as pl

from benchmarks.harness import VEDETTE, made, once, race, table
from vedette import Detector
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder

SEATS, RATE = 150, 15
KINDS = ("conn", "dns", "ssl")
STREAM = "import sys; from vedette import read; sum(1 for _ in read(sys.argv[1:]).traffic())"
PANDAS = """
import sys, pandas
options = dict(sep="\\t", comment="#", header=None, na_values="-", low_memory=False)
logs = [pandas.read_csv(path, **options) for path in sys.argv[1:]]
"""
FIELDS = "#fields\tts\tuid\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\t"
SLICE = 1_000_000


def week(folder):
    company = Company(SEATS, rate=RATE)
    for day in range(7, 14):
        write_zeek_folder(company.day(day).records, folder / str(day))


def model(path):
    Detector.train(Company(SEATS, rate=RATE).day(0).connections().drop("label")).save(path)


def distinct(count):
    """A writer of logs in which each lookup, one per millisecond, has a new name and address. One in 100 is used."""

    def write(folder):
        folder.mkdir()
        n = pl.col("n")
        address = pl.format("{}.{}.{}.{}", 11 + n // 2**24, n // 2**16 % 256, n // 256 % 256, n % 256)
        name, start = pl.format("host-{}.example.com", n), ["ts", "uid", "src", "port"]
        logs = {
            "dns": ("query\tqtype_name\tanswers", 1, [pl.lit("10.0.0.53"), pl.lit(53), name, pl.lit("A"), address]),
            "conn": ("proto\tconn_state", 100, [address, pl.lit(443), pl.lit("tcp"), pl.lit("SF")]),
        }
        for kind, (header, step, columns) in logs.items():
            with (folder / f"{kind}.log").open("wb", buffering=0) as stream:
                stream.write(f"{FIELDS}{header}\n".encode())
                for first in range(0, count, SLICE):
                    rows = pl.select(n=pl.int_range(first, min(first + SLICE, count), step))
                    rows = rows.with_columns(
                        ts=1.7e9 + n / 1000, uid=pl.format("C{}", n), src=pl.lit("10.0.0.9"), port=40000
                    )
                    rows = rows.select(*start, *(column.alias(str(at)) for at, column in enumerate(columns)))
                    rows.write_csv(stream, include_header=False, separator="\t", float_precision=6)

    return write


def model_and_week():
    folder = made("name-logs", week)
    return made("name-logs.vedette", model), [path for kind in KINDS for path in folder.glob(f"*/{kind}.log")]


def main():
    trained, logs = model_and_week()
    conn = [path for path in logs if path.name == "conn.log"]
    jobs = {
        "pandas loads conn, dns and ssl": [sys.executable, "-c", PANDAS, *logs],
        "`read` of the same": [sys.executable, "-c", STREAM, *logs],
        "`detect` on the same": [VEDETTE, "detect", trained, *logs],
        "`detect` on conn alone": [VEDETTE, "detect", trained, *conn],
    }
    size = sum(path.stat().st_size for path in logs) / 1e6
    table(
        f"A week of {SEATS} seats, {size:,.0f} MB",
        ["Job", "Time, memory"],
        zip(jobs, race(*jobs.values()), strict=True),
    )
    rows = (
        (f"{count:,}", once([sys.executable, "-c", STREAM, made(f"distinct-{count}", distinct(count))]))
        for count in (2_000_000, 5_000_000, 20_000_000)
    )
    table("Distinct names in dns.log", ["Names", "Time, memory"], rows)
