"""nfcapd's binary files, read through the nfdump program."""

import math
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import polars as pl

from vedette.account import Account
from vedette.errors import VedetteError
from vedette.sources import streams
from vedette.sources.delimited import Delimited
from vedette.sources.formats.base import Options, Sample, Tally
from vedette.sources.formats.netflow import NetFlow
from vedette.sources.parser import Parser
from vedette.sources.source import Piece, Source
from vedette.sources.streams import File
from vedette.text import printable

_FIRST_READERS = {b"\x0c\xa5\x01\x00": (1, 6), b"\x0c\xa5\x02\x00": (1, 7), b"\x0c\xa5\x03\x00": (1, 8)}  # by layout
MAGICS = tuple(_FIRST_READERS)

# Our own line format, since nfdump's CSV differs between versions and has only whole seconds. The end is asked for as
# a date: the duration underflows, and 1.7.1 gets the milliseconds of %ter wrong.
_TOKENS = {
    "ts": "%tsr", "te": "%te", "tr": "%trr", "pr": "%pr", "sa": "%sa", "da": "%da", "sp": "%sp", "dp": "%dp",
    "flg": "%flg", "ipkt": "%ipkt", "ibyt": "%ibyt", "opkt": "%opkt", "obyt": "%obyt", "icmp_type": "%it",
    "icmp_code": "%ic", "exporter": "%exp",
}  # fmt: skip
_FIREWALL_TOKENS = {
    "event": "%evt", "t_event": "%msec", "src4_xlt_ip": "%xsa", "dst4_xlt_ip": "%xda", "src_xlt_port": "%xsp",
    "dst_xlt_port": "%xdp",
}  # fmt: skip
_SAMPLE_RECORDS = 500
_LAST_SECOND = 7e9  # a later start has underflowed
_MESSAGE = re.compile(rb"\n([A-Za-z].*)")  # among the records, where 1.8 puts them
_HARMLESS = re.compile(rb"No match|Verbose log level|Record: \d+ Time error|\s*$")


class Build(NamedTuple):
    version: tuple[int, ...]
    knows_firewalls: bool  # NSEL and NAT fields were an option at build time


def build_of(program: str) -> Build:
    """What `nfdump` or `nfcapd` says of itself."""
    return _build(shutil.which(program) or program)


@cache
def _build(path: str) -> Build:
    said = subprocess.run([path, "-V"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    text = (said.stdout + said.stderr).decode(errors="replace")
    if not (found := re.search(r"Version:\D*(\d+)\.(\d+)\.(\d+)", text)):
        raise VedetteError(f"{path} -V does not give a version: {printable(text[:200].strip())}")
    version = tuple(map(int, found.groups()))
    return Build(version, "NSEL" in text or version >= (1, 7, 5))


class _Printed(NetFlow):
    """Records in our line format, without its spaces."""

    own_order = True

    def relevant(self, raw: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        end = pl.col("te").str.to_datetime("%Y-%m-%d%H:%M:%S%.3f", time_zone="UTC", strict=False, cache=False)
        times = {"ts": pl.col("ts").cast(pl.Float64, strict=False), "te": end.dt.epoch("ms") / 1000}
        raw = raw.with_columns(pl.when(time < _LAST_SECOND).then(time).alias(name) for name, time in times.items())
        return super().relevant(raw, tally)


class Nfcapd(Source):
    file: File

    def __init__(self, file: File, options: Options) -> None:
        self.file, self.name = file, file.name
        if not shutil.which("nfdump"):
            raise VedetteError(
                f"{file.name} is an nfcapd file, which needs the nfdump program: "
                "install it with `apt install nfdump`, `dnf install nfdump` or `brew install nfdump`"
            )
        build, needed = build_of("nfdump"), _FIRST_READERS[file.head[:4]]
        if build.version < needed:
            raise VedetteError(
                f"{file.name} needs nfdump {needed[0]}.{needed[1]} or later, and the installed one is "
                f"{'.'.join(map(str, build.version))}; upgrade it, or give the output of `nfdump -o json` from where "
                "the file was written"
            )
        file.forget_head()
        tokens = _TOKENS | (_FIREWALL_TOKENS if build.knows_firewalls else {})
        self._line = "fmt:" + ",".join(tokens.values())
        self.format = _Printed(self._sample(list(tokens)), options)
        self._parser = Parser(file.name, Delimited(list(tokens), len(tokens)), self.format, unit="record")
        self._parser.tune({name: ["0"] for name in tokens})
        self._parser.types["te"] = pl.String

    def _sample(self, names: list[str]) -> Sample:
        """The first records, unless they come from a pipe. Their faults come again in the reading."""
        rows: list[list[str]] = []
        sampled = False
        if self.file.size is not None:
            with suppress(VedetteError), self.file.on_disk(Account()) as path:
                text = _first_records(path, self._line).replace(" ", "")
                rows = [cells for line in text.splitlines() if len(cells := line.split(",")) == len(names)]
                rates = _rates(rows, names.index("exporter"), names.index("ipkt"))
                sampled = max(rates.values(), default=0) > 1 and ", Sampled" in _first_records(path, "raw")
        sample = {name: [cells[at] for cells in rows] for at, name in enumerate(names)}
        if sampled:
            sample["sampled"] = [str(int(rates.get(exporter, 0) > 1)) for exporter in sample["exporter"]]
        return sample

    def _pieces(self, progress: Account, block_bytes: int) -> Iterator[Piece]:
        return (partial(self._parser.parse, block, line) for block, line in self._blocks(progress, block_bytes))

    def _blocks(self, progress: Account, block_bytes: int) -> Iterator[tuple[bytes, int]]:
        complaints: list[bytes] = []

        def records(piece: bytes) -> bytes:
            if messages := _MESSAGE.findall(piece := b"\n" + piece):
                complaints.extend([line for line in messages if not _HARMLESS.match(line)][:1])
                piece = _MESSAGE.sub(b"", piece)
            return piece.translate(None, b" ")[1:]

        with self.file.on_disk(progress) as path, tempfile.TemporaryFile() as errors:
            with subprocess.Popen(
                _command(path, self._line),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ | {"TZ": "UTC"},
            ) as nfdump:
                try:
                    pieces = map(records, streams.chunks(cast(BinaryIO, nfdump.stdout), block_bytes))
                    yield from streams.whole_lines(filter(None, pieces), self.name)
                except BaseException:
                    nfdump.kill()
                    raise
            errors.seek(0)
            complaint = next(
                (line for lines in (errors, complaints) for line in lines if not _HARMLESS.match(line)), b""
            )
        if nfdump.returncode or complaint:  # nfdump reports a damaged file, but still exits 0
            why = printable(complaint[:300].decode(errors="replace").strip()) or "it stopped early"
            raise VedetteError(f"{self.name}: nfdump cannot read it: {why}")
        progress.bytes_read += self.file.size or 0 if self.file.plain else 0


def _command(path: Path, form: str) -> list[str]:
    return ["nfdump", "-r", str(path), "-q", "-N", "-6", "-o", form]


def _first_records(path: Path, form: str) -> str:
    command = [*_command(path, form), "-c", str(_SAMPLE_RECORDS)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return done.stdout.decode(errors="replace")


def _rates(rows: list[list[str]], exporter: int, packets: int) -> dict[str, int]:
    """What divides all of each exporter's packet counts. nfcapd has multiplied them by any sampling rate."""
    rates: dict[str, int] = {}
    for cells in rows:
        if cells[packets].isdecimal():
            rates[cells[exporter]] = math.gcd(rates.get(cells[exporter], 0), int(cells[packets]))
    return rates
