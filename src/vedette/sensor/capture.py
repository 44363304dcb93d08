"""Packets from an interface, through tcpdump or dumpcap, so that Vedette itself needs no rights."""

import fcntl
import os
import re
import shutil
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl

from vedette.account import Account
from vedette.errors import VedetteError
from vedette.names.join import CAPTURED, NameJoin
from vedette.packets.reader import BLOCK, CaptureReader
from vedette.packets.trimming import START_BYTES, Splitter
from vedette.sensor.capabilities import why_refused
from vedette.sensor.feed import Batch, Feed
from vedette.sensor.position import load_position, pack_position, spool_folder
from vedette.sensor.spool import Spool
from vedette.sensor.subprocesses import Restarts, Subprocess
from vedette.sources.captures import with_events

SNAP_BYTES = 4096  # of each packet: a whole TLS hello, even when the network card has joined its segments
KERNEL_MEGABYTES = 256  # 64 dropped full-size packets at 4 Gbit/s, where it had held their starts
TRIM_BYTES = 128 << 20  # past this backlog only the start of each packet is kept, which loses names but no packets
BACKLOG_BYTES = TRIM_BYTES + (256 << 20)  # past this the kernel drops packets, and counts them
MAX_SPOOL_BYTES = 256 << 20

_PIPE_BYTES = 1 << 20
_HELD_SECONDS = 1.25  # the kernel hands over a part-filled block of packets only after a second
_ASK_SECONDS = 1.0
_REPORT_SIGNAL = getattr(signal, "SIGINFO", signal.SIGUSR1)
_DROPS = re.compile(r"(\d+) packets? dropped by kernel|received/dropped on interface .*: \d+/(\d+)")
_CHATTER = re.compile(r"(tcpdump: )?\d+ packets? |Packets |Capturing on ")
_REFUSED = re.compile(r"permission|not permitted|sufficient|cap_net_raw", re.IGNORECASE)
_ONE_DATAGRAM = bytes.fromhex(
    "a1b2c3d4 0002 0004 00000000 00000000 0000ffff 00000065"  # a pcap file of raw IP
    "60000000 00000000 0000001c 0000001c"  # a record of 28 bytes
    "4500001c 00000000 40110000 c0000201 c0000202 c0000009 00080000"  # IPv4 and UDP
)


class Tap:
    """One run of a capture program. A thread empties its pipe, so that a busy sensor does not make it wait."""

    def __init__(self, interface: str, capture_filter: str | None, account: Account) -> None:
        self._account, self._splitter, self._trimmed = account, Splitter(f"interface {interface}"), deque[int]()
        Splitter("").split(_ONE_DATAGRAM).trimmed()  # compiles now, while no packet is waiting
        self.drops: int | None = None  # dumpcap tells only when it ends
        self._pieces, self._written, self._taken = deque[bytes | memoryview](), 0, 0
        self._asked, self._stopping = 0.0, False
        self.child = self._start(interface, capture_filter)
        self._pump = threading.Thread(target=self._empty_pipe, daemon=True)
        self._pump.start()

    @property
    def ended(self) -> bool:
        return not self._pump.is_alive() and not self._pieces

    def take(self) -> Iterator[bytes]:
        """The bytes of the pcap stream that have come so far."""
        if self.child.name == "tcpdump" and time.monotonic() > self._asked + _ASK_SECONDS:
            self._asked = time.monotonic()
            self.child.process.send_signal(_REPORT_SIGNAL)
        while self._trimmed:
            what = f"packets cut to {START_BYTES} bytes because reading fell behind, so names may be missing"
            self._account.count(what, self._trimmed.popleft())
        written = self._written
        while self._taken < written:
            block, limit = [], min(written, self._taken + BLOCK)
            while self._taken < limit:
                block.append(self._pieces.popleft())
                self._taken += len(block[-1])
            yield b"".join(block)

    def stop(self) -> None:
        """End the capture. `take` still gives the rest."""
        if self.child.alive:
            time.sleep(_HELD_SECONDS)
        self._stopping = True
        self.child.stop()
        self._pump.join(1)

    def _start(self, interface: str, capture_filter: str | None) -> Subprocess:
        common = ["-i", interface, "-s", str(SNAP_BYTES), "-w", "-", "-B"]
        tcpdump = [*common, str(KERNEL_MEGABYTES << 10), "-U", "-n", "--", capture_filter or ""]
        dumpcap = [*common, str(KERNEL_MEGABYTES), "-q", "-P", *(["-f", capture_filter] if capture_filter else [])]
        programs = {"tcpdump": (tcpdump, "listening on"), "dumpcap": (dumpcap, "File: -")}
        if not (paths := {name: path for name in programs if (path := shutil.which(name))}):
            raise VedetteError("capturing needs tcpdump or dumpcap: install one, as with `apt install tcpdump`")
        unstartable = ""
        for name, path in paths.items():
            try:
                return Subprocess([name, *programs[name][0]], programs[name][1], self._hear)
            except PermissionError:
                unstartable = unstartable or why_refused(path)
            except VedetteError as error:
                if not _REFUSED.search(str(error)):
                    raise VedetteError(f"cannot capture on {interface}: {error}") from error
        if unstartable:
            raise VedetteError(f"cannot capture on {interface}: {unstartable}")
        raise VedetteError(
            f"no permission to capture on {interface}; grant it once with "
            f"`sudo setcap cap_net_raw=ep {next(iter(paths.values()))}`, or run as a service with "
            "AmbientCapabilities=CAP_NET_RAW, which `vedette init` writes"
        )

    def _hear(self, line: str) -> bool:
        if match := _DROPS.search(line):
            self.drops = int(match[1] or match[2])
        return bool(_CHATTER.match(line))

    def _empty_pipe(self) -> None:
        assert self.child.process.stdout
        with self.child.process.stdout as pipe:
            with suppress(OSError, AttributeError):  # only Linux can widen a pipe
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            while piece := os.read(pipe.fileno(), _PIPE_BYTES):
                self._keep(self._whole_records(piece))
                if len(piece) < _PIPE_BYTES // 16:  # a reader that waits at the pipe is woken for every packet
                    time.sleep(0.001)
                while self._written - self._taken > BACKLOG_BYTES and not self._stopping:
                    time.sleep(0.01)
        self._keep(bytes(self._splitter.unused))  # a record cut short, for the reader to count

    def _whole_records(self, piece: bytes) -> bytes | memoryview:
        records = self._splitter.split(piece)
        if self._written - self._taken <= TRIM_BYTES:
            return records.block.data
        self._trimmed.append(int((records.packets["captured"] > START_BYTES).sum()))
        return records.trimmed()

    def _keep(self, kept: bytes | memoryview) -> None:
        if kept:
            self._pieces.append(kept)
            self._written += len(kept)


class Interface(Feed):
    """A kill costs only the connections that are open: those that have ended are in a spool until a checkpoint."""

    is_live, packets, table_fill = True, 0, 0.0

    def __init__(self, interface: str, capture_filter: str | None, state: Path) -> None:
        super().__init__()
        self.name, self._arguments = f"interface {interface}", (interface, capture_filter)
        self._reader, self._folder = (
            CaptureReader(self.account, partial=True),
            spool_folder(state, "capture", interface),
        )
        self._restarts, self._earlier_drops = Restarts(self._open), 0

    @property
    def needs_checkpoint(self) -> bool:
        return self._spool.size > MAX_SPOOL_BYTES

    def start(self, position: bytes | None) -> None:
        stored = load_position(position)
        self._spool = Spool(self._folder, self.account, stored.facts["batches"] if stored else 0)
        self._open()
        self.names.join.supplies |= CAPTURED

    def position(self) -> bytes:
        return pack_position({"name": self.name, "batches": self._spool.taken}, {})

    def release(self) -> None:
        self._spool.release()

    def sample(self) -> pl.DataFrame:
        reader = CaptureReader(Account(), partial=True, capacity=16)
        rows = pl.concat([*reader.feed(_ONE_DATAGRAM), *reader.flush()])
        return NameJoin(Account(), CAPTURED).feed_live(rows).connections

    def read(self) -> Iterator[Batch]:
        yield from map(self._batch, self._spool.left())
        now, packets = time.time(), self.account.packets
        yield from self._take()
        if packets == self.account.packets:
            yield from self._spooled(self._reader.tick(now - _HELD_SECONDS))
        if self._tap.ended:
            self._restarts.after(self._tap.child.failure)

    def finish(self) -> Iterator[Batch]:
        self._tap.stop()
        yield from map(self._batch, self._spool.left())
        yield from self._take()
        yield from self._spooled(self._reader.flush())

    def _spooled(self, connections: Iterator[pl.DataFrame]) -> Iterator[Batch]:
        for frames in with_events(connections, self._reader):
            if any(map(len, frames)):
                self._spool.add(frames)
                yield self._batch(frames)

    def _batch(self, frames: tuple[pl.DataFrame, ...]) -> Batch:
        rows, *events = frames
        self.events += sum(map(len, frames))
        for each in events:
            self.names.add(self.name, each)
        return Batch(rows)

    def _open(self) -> None:
        self._tap, self._earlier_drops = Tap(*self._arguments, self.account), self.drops or 0
        self._reader.start(self.name)

    def _take(self) -> Iterator[Batch]:
        for data in self._tap.take():
            yield from self._spooled(self._reader.feed(data))
        self.packets, self.table_fill = self.account.packets, self._reader.open_connections / self._reader.capacity
        if self._tap.drops is not None:
            drops = self._earlier_drops + self._tap.drops
            self.account.count("packets dropped by the kernel", max(drops - (self.drops or 0), 0))
            self.drops = drops
