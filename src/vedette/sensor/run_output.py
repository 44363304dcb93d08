"""The alerts of one `detect --state`, appended to a file exactly once, wherever a kill or a full disk stops the run.

They wait in the state folder until the transaction that stores the run. Before they are appended, the store notes where
the file ends, so the next run can see how many arrived. The file is never cut back, as a log shipper may have read it.
A pipe or a terminal cannot be looked into, and gets each alert at once: there, a killed run's alerts come again.
"""

import json
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

from vedette.alerts.appending import narrowed, narrower_columns
from vedette.errors import VedetteError
from vedette.files import private_opener, sync
from vedette.store.store import Store

_PENDING = "alerts to append"
_CHUNK_BYTES = 1 << 20

Write = Callable[[bytes], object]


@dataclass
class _Pending:
    """The spool's lines from byte `done` on. If there is a `path`, they were being appended to it at `offset`."""

    has_header: bool
    done: int = 0
    path: str = ""
    inode: int = 0
    offset: int = 0


class RunOutput:
    """To `path`, or else through `to_stdout`. The caller has claimed the store."""

    def __init__(self, store: Store, path: Path | None, to_stdout: Write, *, has_header: bool) -> None:
        self._store, self._path, self._to_stdout, self._has_header = store, path, to_stdout, has_header
        self._spool = store.folder / "alerts.spool"
        self._file = _stdout_file() if path is None else path if path.is_file() or not path.exists() else None
        self._stream: BinaryIO | None = None
        self._has_spooled = False
        self._columns: list[int] | None = None
        self._open()

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def write(self, lines: bytes | memoryview) -> None:
        """Whole lines. If there is a header, the first is that."""
        text = bytes(lines)
        if not self._file:
            self._append(text)
            return
        if self._has_header and self._path and not self._has_spooled:
            self._columns = narrower_columns(self._path, text.partition(b"\n")[0])
        with _explained(self._spool), open(self._spool, "ab", opener=private_opener) as spool:
            self._has_spooled |= bool(text)
            spool.write(narrowed(text, self._columns))

    def seal(self) -> None:
        """Call it in the transaction that stores the run."""
        if self._has_spooled:
            with _explained(self._spool):
                sync(self._spool)
                sync(self._store.folder)
            self._save(_Pending(self._has_header))

    def flush(self) -> int:
        """Append the lines that a stored run has left, and count them. Call it before `write` too."""
        lines = 0
        if stored := self._store.get_value(_PENDING):
            with suppress(FileNotFoundError), self._spool.open("rb") as spool:
                lines = self._append_rest(spool, _Pending(**json.loads(stored)))
            self._store.set_value(_PENDING, None)
        self._spool.unlink(missing_ok=True)
        return lines

    def _append_rest(self, spool: BinaryIO, pending: _Pending) -> int:
        header = spool.readline() if pending.has_header else b""
        done, cut = _arrived(spool, pending) if pending.path else (len(header), 0)
        if not (lines := _lines_from(spool, done)):
            return 0
        if not self._file:
            self._append(header)
            cut = 0
        else:
            self._open()  # again, as it may have been rotated during the run
            if self._status().st_ino != pending.inode or not cut:
                self._append(self._lead_in(header))
                cut = 0
            status = self._status()
            self._save(
                _Pending(pending.has_header, done, str(self._file.resolve()), status.st_ino, status.st_size - cut)
            )
        spool.seek(done + cut)
        while chunk := spool.read(_CHUNK_BYTES):
            self._append(chunk + spool.readline())
        if self._file:
            with _explained(self._file):
                os.fsync(self._descriptor())
        return lines

    def _lead_in(self, header: bytes) -> bytes:
        """What the file needs before a new line: the end of its last one, or the header. That may be half written."""
        assert self._file
        size = self._status().st_size
        end = b"\n"
        with suppress(PermissionError), self._file.open("rb") as stream:
            stream.seek(max(size - len(header) - 1, 0))
            end = stream.read()
        if size <= len(header) and header.startswith(end):
            return header[size:]
        return b"\n" * (not end.endswith(b"\n")) + (b"" if self._path else header)

    def _open(self) -> None:
        if self._path:
            self.close()
            with _explained(self._path):
                self._stream = open(self._path, "ab", 0, opener=private_opener)  # noqa: SIM115

    def _append(self, text: bytes) -> None:
        if not self._stream:
            self._to_stdout(text)
            return
        with _explained(self._path):
            while text:
                text = text[self._stream.write(text) :]

    def _descriptor(self) -> int:
        return (self._stream or sys.stdout).fileno()

    def _status(self) -> os.stat_result:
        return os.fstat(self._descriptor())

    def _save(self, pending: _Pending) -> None:
        self._store.set_value(_PENDING, json.dumps(asdict(pending)))


def _arrived(spool: BinaryIO, pending: _Pending) -> tuple[int, int]:
    """Where the first line begins that the file lacks, and how many bytes of it the file ends with."""
    done = spool.seek(pending.done)
    with suppress(OSError, StopIteration), _renamed(Path(pending.path), pending.inode).open("rb") as file:
        file.seek(pending.offset)
        for line in spool:
            if (written := file.readline(len(line))) != line:
                return done, len(written) if line.startswith(written) else 0
            done += len(line)
    return done, 0


def _renamed(path: Path, inode: int) -> Path:
    """The file, which may have been rotated since."""
    if path.exists() and path.stat().st_ino == inode:
        return path
    return next(each for each in path.parent.iterdir() if each.lstat().st_ino == inode)


def _lines_from(spool: BinaryIO, start: int) -> int:
    spool.seek(start)
    return sum(chunk.count(b"\n") for chunk in iter(lambda: spool.read(_CHUNK_BYTES), b""))


def _stdout_file() -> Path | None:
    """The file that standard output is redirected to, as by `>> alerts.log`."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            return Path(f"/dev/fd/{sys.stdout.fileno()}")
    return None


@contextmanager
def _explained(path: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VedetteError(f"{path}: cannot be written: {error.strerror}; no alert is lost") from error
