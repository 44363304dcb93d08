"""What `--cluster` costs, how much of the work it moves to workers, and from that, what 100,000 hosts would need."""

import logging
import resource
import time
from collections import Counter
from functools import partial

import polars as pl
import psutil

from benchmarks.bench_commands import detect, gzipped
from benchmarks.bench_packets import capture
from benchmarks.harness import VEDETTE, WORK, made, once, race, table
from vedette import Detector, container, read
from vedette.account import Account
from vedette.allocators import reuse_memory
from vedette.detector.hunting import hunted
from vedette.detector.pipeline import Pipeline
from vedette.distributed import workers
from vedette.distributed.reader import read_on
from vedette.names.join import NameJoin
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder
from vedette.sources.readers import read_here

SEATS, RATE, DAYS = 1000, 2, (1, 2)
HOSTS, DAILY_PER_HOST, DAY = 100_000, 10_000, 86400


def company(name, days):
    def write(folder):
        for day in days:
            write_zeek_folder(Company(SEATS, seed=100, rate=RATE).day(day).records, folder / str(day))

    return made(name, write)


def compressed(plain):
    def write(folder):
        folder.mkdir()
        for number, log in enumerate(sorted(plain.glob("*/*.log"))):
            gzipped(log).rename(folder / f"{log.stem}.{number}.log.gz")

    return made(plain.name + "-gz", write)


def netflow(packets):
    def write(folder):
        folder.mkdir()
        once(["nfpcapd", "-r", packets, "-w", folder])

    return made(packets.stem + "-nfcapd", write)


def processor_seconds(job, path, reader):
    """Per million connections: in this process with the programs that it ran, and in its workers with theirs."""

    def spent():
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        others = sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))
        return time.process_time() + ended.ru_utime + ended.ru_stime, others

    before, source = spent(), read(path)
    source.reader = reader
    job(source)
    return [1e6 * (after - start) / source.account.rows for after, start in zip(spent(), before, strict=True)]


def costs(job, path, team, turns=3):
    """Alone, in the command, and in workers. The least of the turns counts, as the first loads the kernels."""
    readers = read_here, partial(read_on, team)
    alone, shared = zip(*([processor_seconds(job, path, each) for each in readers] for _ in range(turns)), strict=True)
    return min(alone)[0], *min(shared, key=sum)


def stages(model, path):
    """Each stage's share of one process's time, then what summaries or a handed-on state would cost beside that."""
    pipeline, source, spent, channels = Pipeline(model), read(path), Counter(), []

    def timed(stage, function, *arguments):
        start = time.process_time()
        result = function(*arguments)
        spent[stage] += time.process_time() - start
        return result

    def summary(rows):
        keys = "src_ip", pl.coalesce("dst_name", "dst_ip"), "port_id", pl.col("ts").dt.truncate("1h")
        return rows.group_by(keys).agg(pl.len(), pl.sum("src_bytes", "dst_bytes", "duration"))

    for rows, lookups in timed("Reading, with names", list, source.traffic(partial=True, community_id=False)):
        if len(rows):
            rows = timed("Scores of single connections", pipeline.assess, timed("Windows", pipeline.extract, rows))
            channels.append(timed("Instead: summing per channel and hour", summary, rows))
        timed("Grouping", pipeline.group, timed("Day-long detectors", pipeline.find, rows, lookups))
    total = sum(seconds for stage, seconds in spent.items() if not stage.startswith("Instead"))

    def hand_on():
        names = container.pack("names", 1, {}, source.join.state())
        NameJoin(Account()).restore(container.unpack("names", 1, names, "").parts)
        successor.restore(pipeline.checkpoint(), "")

    successor = Pipeline(model)
    timed(f"Instead: handing the state on once, in {len(DAYS)} days", hand_on)
    yield from ([stage, f"{seconds / total:.0%}"] for stage, seconds in spent.items())
    summaries = pl.concat(channels).drop("len", "src_bytes", "dst_bytes", "duration").n_unique()
    yield "Summaries per 100 connections", round(100 * summaries / source.account.rows)


def hunt(source):
    with hunted(source):
        pass


def main():
    logging.getLogger("vedette").setLevel(logging.ERROR)
    reuse_memory()  # as the command does
    logs, trained = company("company-days", DAYS), WORK / "company.vedette"
    once([VEDETTE, "train", company("company-baseline", [0]), "-o", trained, "--force"])
    archive, packets = compressed(logs), capture("office-300k.pcap", 300_000, packets=16)
    model = Detector.load(trained)

    def run(source):
        return list(model.detect(source))

    jobs = {
        "`detect`, gzipped Zeek logs with name logs": (run, archive),
        "`detect`, the same in plain text": (run, logs),
        "`train`, gzipped": (Detector.train, archive),
        "`hunt`, gzipped": (hunt, archive),
        "`hunt`, its conn.log alone, of which workers make summaries": (hunt, sorted(archive.glob("conn.*"))),
        "`hunt`, a capture": (hunt, packets),
        "`hunt`, nfcapd files": (hunt, netflow(packets)),
    }
    with workers.connect(workers.LOCAL) as team:
        measured = {title: costs(*job, team) for title, job in jobs.items()}
    table(
        "Dask: processor time per million simulated connections, on running workers",
        ["Job", "One process", "Command and scheduler", "Workers", "Overhead", "Speed-up at most"],
        (
            [
                title,
                *(f"{cost:.1f} s" for cost in (alone, own, shared)),
                f"{(own + shared) / alone - 1:.0%}",
                f"{alone / own:.1f}",
            ]
            for title, (alone, own, shared) in measured.items()
        ),
    )
    table("What could move to workers, of `detect` on plain logs", ["Stage", "Share"], stages(model, logs))
    command = detect(trained, archive)
    table(
        "Dask: the whole command",
        ["Job", "One process", "`--cluster local` (memory of its largest process)"],
        [[next(iter(jobs)), *race(command, [*command, "--cluster", "local"], rounds=1, warm=False)]],
    )

    (alone, own, shared), daily = next(iter(measured.values())), HOSTS * DAILY_PER_HOST / 1e6
    row_bytes = sum(log.stat().st_size for log in archive.iterdir()) / len(read(archive).collect())
    table(
        f"Estimate, not measured: {HOSTS:,} hosts with {DAILY_PER_HOST:,} connections each per day",
        ["Need", "Estimate"],
        [
            ["Gzipped logs per day", f"{daily * row_bytes / 1e3:.0f} GB"],
            ["Cores to keep up, without a cluster", f"{alone * daily / DAY:.2f}"],
            ["Processor time per day in commands", f"{own * daily / 3600:.1f} h"],
            ["Processor time per day in workers", f"{shared * daily / 3600:.1f} h"],
        ],
    )
