"""Running sensors, and two test hosts for them to watch."""

import os
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.conftest import VEDETTE
from tests.incidents.samples import incident_of
from tests.traffic import connections
from vedette.sensor.follow import Follower
from vedette.sensor.sources import Sources

CLIENT, SERVER = "10.0.1.21", "10.0.0.10"  # a workstation of the simulated office, and its file server
WIRE = "wire"
KNOCK = f"""
import socket
for port in range(2000, 2300):
    with socket.socket() as link:
        link.settimeout(1)
        link.connect_ex(("{SERVER}", port))
"""


def until(condition, seconds=90):
    """The first true value of `condition()`. The time allows for compiling kernels on a busy machine."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


class Running:
    """A program, and the lines that it has printed so far. It is killed when the block ends."""

    def __init__(self, *command, **options):
        self.process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )
        self.out, self.err = [], []
        pairs = ((self.out, self.process.stdout), (self.err, self.process.stderr))
        self._readers = [threading.Thread(target=self._keep, args=pair, daemon=True) for pair in pairs]
        for reader in self._readers:
            reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def said(self, words):
        """Wait for a line with these words on standard error."""
        with suppress(AssertionError):  # the one below shows what it said instead
            until(lambda: any(words in line for line in self.err) or not self._readers[1].is_alive())
        lines = [line for line in self.err if words in line]
        assert lines, self.err
        return lines[0]

    def end(self, code=0, number=signal.SIGTERM):
        """Send a signal, unless it is None, and check the exit code. Returns standard error."""
        if number:
            self.process.send_signal(number)
        self.process.wait(60)
        for reader in self._readers:
            reader.join()
        assert self.process.returncode == code and "Traceback" not in str(self.err), self.err
        return "\n".join(self.err)

    def children(self, name):
        pids = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()
        return [int(pid) for pid in pids if is_running(pid, name)]

    def metrics(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.said("Metrics").split()[-1]) as answer:
            return answer.read().decode()

    @staticmethod
    def _keep(lines, stream):
        with stream:
            for line in stream:
                lines.append(line.rstrip("\n"))


def is_running(pid, name):
    try:
        status = Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False
    return f"({name})" in status and status.rpartition(")")[2].split()[0] != "Z"


def watching(*arguments, on=(), **options):
    sensor = Running(*on, VEDETTE, "watch", *arguments, **options)
    try:
        sensor.said("Watching")
    except AssertionError:
        sensor.process.kill()
        raise
    return sensor


def following(*paths, position=None, store=None):
    """The sources of `--follow`, started, in this process."""
    sources = Sources([Follower(path) for path in paths], store)
    sources.restore(position)
    sources.start()
    return sources


@contextmanager
def two_hosts():
    """Network namespaces joined by one wire and to nothing else. Gives the words that run a command on each."""
    client, server = names = [f"vedette-{os.getpid()}-{role}" for role in ("client", "server")]
    steps = [f"netns add {name}" for name in names]
    steps.append(f"-n {client} link add {WIRE} type veth peer name {WIRE} netns {server}")
    for name, address in zip(names, (CLIENT, SERVER), strict=True):
        steps += [f"-n {name} link set {WIRE} addrgenmode none", f"-n {name} address add {address}/16 dev {WIRE}"]
        steps += [f"-n {name} link set {link} up" for link in (WIRE, "lo")]
    try:
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def knock(client):
    """Try 300 closed ports of the server."""
    subprocess.run([*client, sys.executable, "-c", KNOCK], check=True, timeout=30)


def totals(store):
    return {record.incident.id: record.incident.connections for record in store.incidents()}


def append(path, data):
    with path.open("ab") as stream:
        stream.write(data)


def alert(number=0, **changes):
    """A small incident, which begins `number` minutes after the others' start."""
    return incident_of(connections([60 * number, 60 * number + 5]), **{"id": f"{number:04x}21b9c04d"} | changes)
