"""The commands on a real scheduler and two worker processes, all on loopback."""

import gzip
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import polars as pl
import psutil
import pytest
from distributed import Client

from tests.sources.writers import nfdump_csv
from vedette import Detector, read
from vedette.cluster import jobs
from vedette.detector.hunting import hunted
from vedette.detector.pipeline import Pipeline
from vedette.detectors import channel_counts
from vedette.distributed import reader, workers
from vedette.errors import VedetteError
from vedette.features.traffic import has_failed
from vedette.simulate.capture import write_capture
from vedette.simulate.company.attacks.catalog import ATTACKS
from vedette.simulate.company.day import Company
from vedette.simulate.zeek import write_zeek_folder, write_zeek_log

DASK = Path(sys.executable).with_name("dask")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
IMPATIENT = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"}  # with a worker that has been killed
QUICK = {"neurons": 9, "settings": {"max_epochs": 1}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A simulated company's baseline and its model; then days with attacks, as logs, captures and flow records."""
    folder, company = tmp_path_factory.mktemp("cluster"), Company(20, seed=100)
    write_zeek_folder(company.day(0).records, folder / "baseline")
    Detector.train(folder / "baseline", **QUICK).save(folder / "model")
    days = [company.day(number, attacks=list(ATTACKS)[number::6]) for number in (1, 2)]
    for number, day in enumerate(days):
        write_zeek_folder(day.records, folder / "logs" / str(number))
    for log in (folder / "logs" / "0").iterdir():
        log.with_suffix(".log.gz").write_bytes(gzip.compress(log.read_bytes(), 1))
        log.unlink()
    for kind in ("captures", "netflow", "unnamed"):
        (folder / kind).mkdir()
    for number, day in enumerate(days):
        write_zeek_log(day.connections(names=False), folder / "unnamed" / f"{number}.log")
    for number, rows in enumerate(days[0].connections(names=False).iter_slices(4000)):
        nfdump_csv(rows, folder / "netflow" / f"{number}.csv")
    brief = days[0].records.filter(pl.col("src_packets") + pl.col("dst_packets") < 30)
    for number, rows in enumerate(brief.iter_slices(len(brief) // 2 + 1)):
        write_capture(rows, folder / "captures" / f"{number}.pcap", names=True)
    return folder


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client, and the workers' processes by name. They run in a folder that does not hold the input."""
    home = tmp_path_factory.mktemp("dask")
    with ExitStack() as stack:

        def start(*arguments):
            command = [DASK, *arguments, *LOOPBACK, "--scheduler-file", "scheduler.json"]
            process = stack.enter_context(subprocess.Popen(command, cwd=home, env=IMPATIENT, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        processes = {name: start("worker", "--no-nanny", "--nthreads", "1", "--name", name) for name in "ab"}
        client = stack.enter_context(Client(scheduler_file=home / "scheduler.json", set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield client, processes


def test_flagged_rows_are_those_of_a_single_process(cluster, folder, vedette):
    command = ["detect", "model", "logs", "--each", "--format", "csv"]
    alone, shared = (vedette(*command, *more, cwd=folder) for more in ([], ["--cluster", cluster[0].scheduler.address]))
    assert shared.stdout == alone.stdout
    assert alone.stdout.count("\n") > 1000
    assert shared.stderr == "Reading with 2 workers.\n" + alone.stderr


def test_the_model_is_that_of_a_single_process(cluster, folder, tmp_path):
    jobs.train(cluster[0].scheduler.address, read(folder / "baseline"), **QUICK).save(tmp_path / "shared")
    assert (tmp_path / "shared").read_bytes() == (folder / "model").read_bytes()


@pytest.mark.parametrize("kind", ["captures", "netflow", "unnamed"])
def test_a_hunt_finds_what_a_single_process_does(cluster, folder, kind):
    client, alone, source = cluster[0], read(folder / kind), read(folder / kind)
    before = tasks_done(client)
    with hunted(alone) as expected, jobs.shared(client.scheduler.address, source), hunted(source) as found:
        assert found.findings == expected.findings != []
    assert source.account == alone.account
    assert tasks_done(client) > before


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_workers_make_the_summaries_of_logs_without_names(cluster, folder, monkeypatch):
    here = []
    monkeypatch.setattr(channel_counts, "has_failed", lambda rows: here.append(len(rows)) or has_failed(rows))
    with jobs.shared(cluster[0].scheduler.address, source := read(folder / "unnamed")), hunted(source) as found:
        assert found.findings
    assert not here
    with hunted(read(folder / "unnamed")):
        assert sum(here) == source.account.rows


def test_a_worker_killed_in_the_middle_of_a_file_changes_nothing(cluster, folder, monkeypatch):
    (client, processes), model = cluster, Detector.load(folder / "model")
    names = client.run(lambda dask_worker: dask_worker.name)
    submit, killed = workers.Workers.submit, []

    def kill_first(self, call, worker=None):
        """A task is for one `worker` when that one has a file open."""
        if worker and not killed:
            killed.append(worker)
            processes[names[worker]].kill()
        return submit(self, call, worker)

    monkeypatch.setattr(workers.Workers, "submit", kill_first)
    monkeypatch.setattr(reader, "CHUNK_BYTES", 1)
    alone, source = read(folder / "logs"), read(folder / "logs")
    steps = jobs.detect(client.scheduler.address, Pipeline(model), source)
    incidents = [incident for step in steps for incident in step.closed]
    assert incidents == [incident for step in Pipeline(model).run(alone) for incident in step.closed]
    assert len(incidents) >= 5
    assert source.account == alone.account
    assert list(client.nthreads()) == [worker for worker in names if worker != killed[0]]


def test_local_workers_listen_on_loopback_only(folder, vedette):
    command = [Path(sys.executable).with_name("vedette"), "hunt", "logs/1", "--json"]
    listening, family = set(), {}
    with (
        (folder / "out").open("w") as out,
        psutil.Popen([*command, "--cluster", "local"], cwd=folder, stdout=out) as run,
    ):
        while run.poll() is None:
            with suppress(psutil.Error):
                family |= dict.fromkeys(run.children(recursive=True))
                sockets = [each for process in (run, *family) for each in process.net_connections()]
                listening |= {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
            time.sleep(0.2)
    assert (run.returncode, listening) == (0, {"127.0.0.1"})
    assert (folder / "out").read_text() == vedette(*command[1:], cwd=folder).stdout != "[]\n"


def test_input_that_cannot_be_shared_is_read_here(folder, caplog):
    rows = read(folder / "baseline").collect()
    with jobs.shared("local", read(rows)) as source:
        assert len(source.collect()) == len(rows)
    assert "read here, not by workers: it comes from a pipe or from memory" in caplog.text


def test_state_is_refused(folder, vedette):
    done = vedette("detect", "model", "logs", "--cluster", "local", "--state", "state", cwd=folder, code=2)
    assert "cannot be given with --state" in done.stderr


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(VedetteError, match=f"no Dask scheduler answers at {address}"), workers.connect(address):
            pass


def test_the_missing_extra_is_named(folder):
    script = "import sys; sys.modules['distributed'] = None; from vedette.cli import main; main()"
    command = [sys.executable, "-c", script, "train", "logs", "-o", "new", "--cluster", "local"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "vedette[cluster]" in done.stderr
