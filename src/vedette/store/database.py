"""The SQLite file in a state folder: its transactions, its upgrade, and its failures in plain words."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from vedette.errors import VedetteError
from vedette.file_stamp import is_replaced, stamp
from vedette.store.schema import VERSION, add_stand_ins, drop_stand_ins, upgrade

TIMEOUT_SECONDS = 10.0  # with another writer
_MAX_WAL_BYTES = 8_000_000  # that SQLite keeps once a large transaction is over
_CAUSES = {
    "SQLITE_BUSY": "another program holds the store locked; nothing stored is lost",
    "SQLITE_FULL": "the disk is full; nothing stored is lost, so free some space and start again",
    "SQLITE_IOERR": "the store cannot be written, perhaps because the disk is full; nothing stored is lost",
    "SQLITE_READONLY": "the state folder is read-only, so nothing can be changed",
    "SQLITE_NOTADB": "this is not a Vedette store",
    "SQLITE_CORRUPT": "the store is damaged; move its folder away to start a new one",
}


class Database:
    """Threads may share one. The first write makes the file; until then it reads as empty."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.path = self.folder / "state.sqlite"
        self._lock = threading.RLock()
        self._file: sqlite3.Connection | None = None
        self._ready = False
        self._stamp = ""  # of the file, when it was opened
        self._snapshot: str | None = None  # the stamps of a store that is read without locks
        self._claimed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
            self._file, self._ready = None, False

    @property
    def is_read_only(self) -> bool:
        return self.path.exists() and not (os.access(self.folder, os.W_OK) and os.access(self.path, os.W_OK))

    def require_writable(self) -> None:
        if self.is_read_only:
            raise VedetteError(f"{self.folder}: {_CAUSES['SQLITE_READONLY']}")

    def refresh(self) -> None:
        """Let go of a file that has been moved away or deleted, so that the next use finds the one in its place."""
        with self._lock:
            if self._file and is_replaced(self.path, self._stamp):
                self.close()

    def query(self, sql: str, *values: Any) -> list[Any]:
        with self._explained():
            return self._file.execute(sql, values).fetchall() if self._open() and self._file else []

    def number(self, sql: str, *values: Any) -> int:
        rows = self.query(sql, *values)
        return (rows[0][0] or 0) if rows else 0

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction. Those begun inside it are part of it."""
        with self._explained():
            if not self._open():
                self._upgrade()
            assert self._file
            if self._file.in_transaction:
                yield self._file
                return
            if self._claimed and is_replaced(self.path, self._stamp):
                raise VedetteError(
                    f"{self.folder}: the state folder was deleted or moved while in use; start again to make a new one"
                )
            with self._file:
                self._file.execute("BEGIN IMMEDIATE")
                yield self._file
                self._file.execute("UPDATE facts SET value = value + 1 WHERE name = 'revision'")

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM main.sqlite_schema WHERE name = ?", name))

    def prepare(self) -> bool:
        """Make sure of the derived tables. False if they are only stand-ins, since the store is still of version 1."""
        with self._explained():
            own, stand_ins = (
                self.has_table("samples"),
                self.query("SELECT 1 FROM temp.sqlite_schema WHERE name = 'samples'"),
            )
            if self._file and self._ready and own == bool(stand_ins):
                (drop_stand_ins if own else add_stand_ins)(self._file)
            return own

    @contextmanager
    def deriving(self) -> Iterator[sqlite3.Connection]:
        """As `writing`, for the derived tables. Stand-ins need no right to write to the store."""
        with self._explained():
            if self.prepare() or not self._file or self._file.in_transaction:
                with self.writing() as sql:
                    yield sql
            else:
                with self._file:
                    self._file.execute("BEGIN")
                    yield self._file

    def get_value(self, name: str) -> Any:
        rows = self.query("SELECT value FROM facts WHERE name = ?", name)
        return rows[0][0] if rows else None

    def set_value(self, name: str, value: str | bytes | int | None) -> None:
        with self.writing() as sql:
            sql.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the one sensor that uses this state. The claim ends with the process, however that ends.

        An older store is upgraded here and nowhere else, so never under an older sensor that is still running.
        """
        from filelock import FileLock, Timeout  # here, since most commands claim nothing

        self._make_folder()
        self.require_writable()
        try:
            claim = FileLock(self.folder / "sensor.lock", mode=0o600).acquire(blocking=False)
        except Timeout:
            raise VedetteError(
                f"{self.folder} is in use by another `vedette watch` or `detect`; give each its own --state"
            ) from None
        with claim:
            with self._explained():
                if self._open() and self._version() < VERSION:
                    self._upgrade()
            self._claimed = True
            try:
                yield
            finally:
                self._claimed = False

    def _make_folder(self) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise VedetteError(f"{self.folder}: cannot be used as a state folder: {error.strerror}") from error

    def _open(self) -> bool:
        """Whether there is a store to read."""
        if not self._file and self.folder.is_file():
            raise VedetteError(f"{self.folder}: this is a file, and --state takes a folder")
        if self._snapshot and self._snapshot != self._stamps():  # a sensor has begun to write, through another mount
            self.close()
        if not self._file and self.path.exists():
            self._connect()
        if self._file and not self._ready:
            self._ready = self._version() > 0
        return self._ready

    def _connect(self) -> None:
        """SQLite's locks need side files, which a sensor removes as it stops and a read-only folder cannot get."""
        self._stamp, self._snapshot, how = stamp(self.path), None, ""
        if self.is_read_only and not all(self._side_file(kind).exists() for kind in ("wal", "shm")):
            self._snapshot = self._stamps()
            how = "mode=ro&vfs=unix-none" if self._side_file("wal").exists() else "immutable=1"
        uri = f"{self.path.absolute().as_uri()}?{how}"
        self._file = sqlite3.connect(
            uri, timeout=TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        if self._snapshot:
            self._file.execute("PRAGMA locking_mode = EXCLUSIVE")  # which keeps the log's index in memory
        self._file.executescript(f"PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = {_MAX_WAL_BYTES}")

    def _side_file(self, kind: str) -> Path:
        return self.path.with_name(f"{self.path.name}-{kind}")

    def _stamps(self) -> str:
        return f"{stamp(self.path)}, {stamp(self._side_file('wal'))}"

    def _version(self) -> int:
        assert self._file
        (version,) = self._file.execute("PRAGMA user_version").fetchone()
        if not 0 <= version <= VERSION:
            raise VedetteError(
                f"{self.path}: the store is of version {version}, and this Vedette reads up to {VERSION}; "
                "upgrade Vedette, or give another --state"
            )
        return version

    def _upgrade(self) -> None:
        """Create the store, or migrate it. It is one transaction, so a kill leaves the store as it was."""
        if not self._file:
            self._make_folder()
            os.close(os.open(self.path, os.O_RDONLY | os.O_CREAT, 0o600))  # SQLite gives its side files the same mode
            self._open()
        assert self._file
        self._file.execute("PRAGMA journal_mode = WAL")
        with self._file:
            self._file.execute("BEGIN IMMEDIATE")
            upgrade(self._file, self._version())  # read under the lock: another process may have come first

    @contextmanager
    def _explained(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
                raise VedetteError(f"{self.path}: {_CAUSES.get(code, error)}") from error
