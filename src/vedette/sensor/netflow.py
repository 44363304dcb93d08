"""NetFlow and IPFIX: nfcapd collects into a spool folder, which is followed and emptied."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from vedette.errors import VedetteError
from vedette.file_stamp import stamp
from vedette.sensor.feed import Batch
from vedette.sensor.follow import Follower
from vedette.sensor.position import spool_folder
from vedette.sensor.receivers import host_and_port
from vedette.sensor.subprocesses import Restarts, Subprocess
from vedette.sources.nfcapd import build_of

_ROTATION_SECONDS = 2  # the least that nfcapd allows
_TAKE_OVER_SECONDS, _RETRY_SECONDS = 5, 0.1
_SOCKET_BYTES = 8 << 20
_UNFINISHED = "nfcapd.current*"
_CHATTER = ("Ident:", "Init ", "Add ", "Bound", "Verbose")


class Collector(Follower):
    gives_names = False

    def __init__(self, address: str, state: Path) -> None:
        super().__init__(spool_folder(state, "netflow", address))
        host, port = host_and_port(address, "--netflow")
        self.name, self._restarts = f"NetFlow on {address}", Restarts(self._open)
        self._command = ["nfcapd", "-6" if ":" in host else "-4", "-b", host, "-p", str(port)]
        self._command += ["-t", str(_ROTATION_SECONDS), "-B", str(_SOCKET_BYTES)]

    def start(self, position: bytes | None) -> None:
        if not (shutil.which("nfcapd") and shutil.which("nfdump")):
            raise VedetteError("--netflow needs nfcapd and nfdump: install them, as with `apt install nfdump`")
        if not self.path.exists() and (spool := self.path.with_name("netflow")).is_dir():  # as version 1 named it
            spool.rename(self.path)
        self.path.mkdir(mode=0o700, exist_ok=True)
        super().start(position)
        self._take_over()

    def read(self) -> Iterator[Batch]:
        yield from super().read()
        if not self._subprocess.alive:
            self._restarts.after(self._subprocess.failure)

    def finish(self) -> Iterator[Batch]:
        self._subprocess.stop()
        yield from super().read()
        if self._pairing:
            yield Batch(self._pairing.flush())

    def release(self) -> None:
        for path in self._files.paths():
            if stamp(path) in self._files.done:
                path.unlink()

    def _take_over(self) -> None:
        """A killed sensor's collector takes a moment to finish its file, and until then no other can start."""
        deadline = time.monotonic() + _TAKE_OVER_SECONDS
        while time.monotonic() < deadline:
            writers = (path.suffix[1:] for path in self.path.glob(_UNFINISHED))
            if not any(pid.isdigit() and psutil.pid_exists(int(pid)) for pid in writers):
                try:
                    return self._open()
                except VedetteError as error:
                    if "Another collector" not in str(error):
                        raise
            time.sleep(_RETRY_SECONDS)
        return self._open()

    def _open(self) -> None:
        for unfinished in self.path.glob(_UNFINISHED):  # a killed collector's, which never got its index
            unfinished.unlink()
        # 1.6 keeps arrival times, replies' counts and NAT only if it is asked to. 1.8 buffers its start-up line.
        folder = ["-T", "all", "-l"] if build_of("nfcapd").version < (1, 7) else ["-w"]
        self._subprocess = Subprocess(
            [*self._command, *folder, str(self.path.absolute())],
            "Startup",
            lambda line: line.startswith(_CHATTER),
            working=lambda: any(self.path.glob(_UNFINISHED)),
        )
