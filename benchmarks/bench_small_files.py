"""The same simulated traffic in one file and in many small ones, through whole processes."""

import gzip
import shutil
import tempfile
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.bench_commands import log
from benchmarks.harness import VEDETTE, WORK, made, once, race, table
from tests.sources.writers import WRITERS
from vedette.simulate.bulk import bulk_connections
from vedette.simulate.capture import write_capture
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder

FILES, ROWS = 2000, 1_000_000
LOGS = {"zeek.log": "Zeek", "zeek.json": "Zeek JSON", "eve.json": "Suricata", "flows.csv": "Vedette CSV"}
SEATS, DAYS = 50, range(1, 15)
UNUSED_LOGS = ("weird", "files", "notice", "stats")  # that Vedette has no use for


def parted(plain):
    """A log's header and its rows."""
    lines = plain.read_bytes().splitlines(keepends=True)
    above = 1 if plain.suffix == ".csv" else next(at for at, line in enumerate(lines) if not line.startswith(b"#"))
    return b"".join(lines[:above]), lines[above:]


def pack(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    closing = b"#close\t2024-01-01-00-00-00\n" * header.startswith(b"#")
    path.write_bytes(gzip.compress(b"".join([header, *rows, closing]), 1))


def logs(name):
    def write(folder):
        folder.mkdir()
        WRITERS[name](pl.concat(bulk_connections(ROWS, hosts=50)), plain := folder / name)
        header, rows = parted(plain)
        plain.unlink()
        pack(folder / "one" / f"{name}.gz", header, rows)
        for number, start in enumerate(range(0, ROWS, ROWS // FILES)):
            pack(folder / "many" / f"{number:04}.{name}.gz", header, rows[start : start + ROWS // FILES])

    return made(f"small-{name}", write)


def archive(folder):
    """As zeekctl keeps it: a folder for each day, and in that each log of each hour."""
    company, whole = Company(SEATS, seed=100), {}
    for day in DAYS:
        write_zeek_folder(company.day(day).records, folder / "plain")
        for plain in (folder / "plain").iterdir():
            header, rows = parted(plain)
            whole.setdefault(plain.stem, (header, []))[1].extend(rows)
    shutil.rmtree(folder / "plain")
    unused = b"#separator \\x09\n#path\t%s\n#fields\tts\tname\tpeer\n#types\ttime\tstring\tstring\n"
    for kind in UNUSED_LOGS:
        whole[kind] = (
            unused % kind.encode(),
            [row.split(b"\t")[0] + b"\tsomething\tzeek\n" for row in whole["ssl"][1]],
        )
    for kind, (header, rows) in whole.items():
        pack(folder / "one" / f"{kind}.log.gz", header, rows)
        hours = np.maximum.accumulate([float(row.partition(b"\t")[0]) // 3600 for row in rows])
        for start, end in pairwise([0, *np.flatnonzero(np.diff(hours)) + 1, len(rows)]):
            hour = datetime.fromtimestamp(hours[start] * 3600, UTC)
            name = f"{hour:%F}/{kind}.{hour:%H}:00:00-{(hour.hour + 1) % 24:02}:00:00.log.gz"
            pack(folder / "many" / name, header, rows[start:end])


def captures(folder):
    (folder / "one").mkdir(parents=True)
    (folder / "many").mkdir()
    write_capture(bulk_connections(ROWS // 5, hosts=50, packets=10), whole := folder / "one/all.pcap", snaplen=96)
    once(["editcap", "-F", "pcap", "-c", 2 * ROWS // FILES, whole, folder / "many/part.pcap"])


def netflow(folder):
    (folder / "one").mkdir(parents=True)
    (folder / "many").mkdir()
    once(["nfpcapd", "-r", made("small-captures", captures) / "one/all.pcap", "-t", 60, "-w", folder / "many"])
    once(["nfdump", "-R", folder / "many", "-w", folder / "one/nfcapd.all"])


def formats(model):
    inputs = {title: logs(name) for name, title in LOGS.items()}
    inputs["Zeek's archive, with name logs and others"] = made("small-archive", archive)
    inputs |= {"Captures": made("small-captures", captures), "nfcapd": made("small-nfcapd", netflow)}
    for title, folder in inputs.items():
        one, many = (once([VEDETTE, "detect", model, folder / which]) for which in ("one", "many"))
        count = sum(path.is_file() for path in (folder / "many").rglob("*"))
        yield title, f"{count:,}", one, many, f"{many.seconds / one.seconds:.1f}"


def commands(model, scratch):
    jobs = {
        "`flows`": lambda path: ["flows", path, "-o", scratch / "flows.parquet"],
        "`hunt`": lambda path: ["hunt", path],
        "`train`": lambda path: ["train", path, "-o", scratch / "model"],
        "`detect --state`, the first time": lambda path: ["detect", model, path, "--state", scratch / path.name],
    }
    for title, job in jobs.items():
        one, many = (once([VEDETTE, *job(logs("zeek.log") / which)]) for which in ("one", "many"))
        yield title, one, many, f"{many.seconds / one.seconds:.1f}"


def cron(model, scratch):
    for title, folder in {"Zeek": logs("zeek.log"), "Zeek's archive": made("small-archive", archive)}.items():
        own = shutil.copytree(folder / "many", scratch / folder.name)
        last = max(path for path in own.rglob("*.gz") if path.match("conn.*") or path.match("*.zeek.*"))
        for options in ([], ["--learn"]):
            state = scratch / "".join([folder.name, *options, ".state"])
            job = [
                VEDETTE,
                "detect",
                shutil.copy(model, state.with_suffix(".vedette")),
                own,
                "--state",
                state,
                *options,
            ]
            last.rename(scratch / "last")
            once(job)
            (nothing,) = race(job, warm=False)
            (scratch / "last").rename(last)
            yield " ".join([title, *options]), nothing, once(job)


def main():
    model = WORK / "small-files.vedette"
    baseline = log("train-small.log", 500_000, seed=1, hosts=50)
    once([VEDETTE, "train", baseline, "-o", model, "--force"])
    once([VEDETTE, "detect", model, baseline])  # compile first
    table("`detect` on many small files", ("Format", "Files", "In one", "In many", "Times as long"), formats(model))
    with tempfile.TemporaryDirectory() as name:
        header = ("Command", "One Zeek log", f"{FILES:,} logs", "Times as long")
        table("Other commands on many small files", header, commands(model, Path(name)))
        table("`detect --state` again", ("Input", "Nothing new", "One new file"), cron(model, Path(name)))
