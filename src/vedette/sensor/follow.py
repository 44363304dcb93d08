"""Following logs as they are written: connections, and the name logs beside them."""

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from vedette import container
from vedette.connections import SECOND
from vedette.errors import VedetteError
from vedette.sensor.feed import Batch, Feed
from vedette.sensor.log_files import LogFiles, Pending
from vedette.sensor.logs import CONNECTIONS, Block, identify
from vedette.sensor.position import load_position, pack_position
from vedette.sources.formats.base import Options
from vedette.sources.opening import HALF_YEAR
from vedette.sources.streams import File

if TYPE_CHECKING:
    from vedette.sources.pairing import Pairing

QUIET_SECONDS = 5.0  # without flow records, after which those that wait for their other half are given up on
NAME_DELAY_SECONDS = 2.0  # that a connection waits for its names: Zeek flushes each log by itself, once a second
MISSING_SECONDS = 10.0
_PAUSE_PER_LISTING = 20  # so that a large folder is not listed all the time

_log = logging.getLogger("vedette")


class Follower(Feed):
    """A folder's logs are all read. With a file, the rotated copies that lie beside it on the first run are not."""

    def __init__(self, path: Path, options: Options | None = None) -> None:
        super().__init__()
        self.path, self.name, self._options = path, str(path.absolute()), options or Options()
        self._files, self._pending = LogFiles(path, self.account, options), list[Pending]()
        self._pairing: Pairing | None = None
        self._lacks: list[str] = []
        self._last_record: float | None = None
        self._present = -math.inf
        self._waits_for_names = True
        self._failure: Exception | None = None  # of a name log, which is read on behalf of any source

    @property
    def is_missing(self) -> bool:
        """A log that has just been rotated is not, as its writer may take a moment to make the next."""
        if os.path.exists(self.path):  # noqa: PTH110 (which does not raise in a forbidden folder)
            self._present = time.monotonic()
        return time.monotonic() > self._present + MISSING_SECONDS

    @property
    def has_flow_records(self) -> bool:
        return self._pairing is not None

    @property
    def holds_records(self) -> bool:
        return self._last_record is not None

    def gives_only_names(self) -> bool:
        with suppress(VedetteError, OSError):  # it comes again in the reading
            log = identify(File(self.path), self._options) if self.path.is_file() else None
            return bool(log and log.kind != CONNECTIONS)
        return False

    def join_others(self, *, have_connections: bool) -> None:
        self._waits_for_names = False  # the merge does, without holding up the others
        self._files.is_alone = not have_connections

    def inherit(self, position: bytes) -> None:
        if (stored := load_position(position)) and "marks" in stored.facts:
            self._files.restore(stored.facts, same_path=False)

    def start(self, position: bytes | None) -> None:
        if not self.path.exists() and not self.path.parent.is_dir():
            raise VedetteError(f"{self.path}: there is no such file or folder")
        if self.path.exists() and not (self.path.is_file() or self.path.is_dir()):
            raise VedetteError(f"{self.path}: only a file or a folder can be followed")
        if stored := load_position(position):
            self._files.restore(stored.facts, same_path=True)
            if waiting := container.under("pairing", stored.parts):
                self._begin_pairing(stored.facts["lacks"]).restore(waiting)
                self._last_record = time.monotonic()
        if not self.path.is_dir() and not (stored and stored.version > 1):  # 1 left name logs unread
            self._files.skip_rotated(only_names=bool(stored))
        if not self.path.exists():
            _log.warning("%s does not exist yet; waiting for it.", self.path)

    def read(self) -> Iterator[Batch]:
        """It looks at once: rows that were read earlier may need the name logs before this is iterated."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure
        return self._connections(self._look())

    def finish(self) -> Iterator[Batch]:
        for log in [log for log in self.names.logs if log[0] == self.name]:
            del self.names.logs[log]
        self._files.close()
        yield from ()

    def position(self) -> bytes:
        facts = {"name": self.name, "lacks": self._lacks} | self._files.state()
        return pack_position(facts, container.nested("pairing", self._pairing.state() if self._pairing else {}))

    def _connections(self, pending: list[Pending]) -> Iterator[Batch]:
        for block in self._files.read(CONNECTIONS, pending):
            if block.written is not None and self._waits_for_names and self.names.has_logs:
                time.sleep(min(max(block.written + NAME_DELAY_SECONDS - time.time(), 0), NAME_DELAY_SECONDS))
                with suppress(VedetteError, OSError):  # it comes again, and this block's mark has moved already
                    self._look()
            self._learn(block)
            yield Batch(self._paired(block) if block.log.is_paired else block.rows, block.begins_file)
        if self._pairing and self._last_record and time.monotonic() > self._last_record + QUIET_SECONDS:
            self._last_record = None
            yield Batch(self._pairing.flush())
        self.is_behind = any(each.stamp not in self._files.done for each in pending if each.log.kind == CONNECTIONS)

    def _look(self) -> list[Pending]:
        """The logs that have changed. Those of names are made ready to read."""
        pending = self._pending = self._files.pending()
        self.pause = max(Feed.pause, _PAUSE_PER_LISTING * self._files.listing_seconds)
        supplies = self.names.join.supplies
        for kind in sorted({*self._files.kinds, *(each.log.kind for each in pending)} - {CONNECTIONS}):
            self.names.logs.setdefault((self.name, kind), self._name_events(kind))
        for _, _, log in pending:
            if log.parser and log.kind != CONNECTIONS:
                supplies.update(log.parser.format.columns)
        for _, _, log in pending:
            if log.parser and supplies:
                log.parser.keep_ids()
        return pending

    def _name_events(self, kind: str) -> Iterator[pl.DataFrame]:
        """It may be left waiting through many looks, and then goes on with the files of the latest."""
        pending = None
        try:
            while pending is not self._pending:
                self._set_year(pending := self._pending)
                for block in self._files.read(kind, pending):
                    self._learn(block)
                    yield from () if block.events is None else [block.events]
        except (VedetteError, OSError) as error:
            self._failure = error

    def _set_year(self, pending: list[Pending]) -> None:
        """Beside old traffic, a name log's dates without a year are of that traffic's, as in `detect`."""
        if 0 < (latest := self.names.traffic_time / SECOND + HALF_YEAR.total_seconds()) < time.time():
            for _, _, log in pending:
                if log.parser and log.kind != CONNECTIONS:
                    log.parser.format.written = datetime.fromtimestamp(latest, UTC)

    def _learn(self, block: Block) -> None:
        self.events += len(block.rows)
        if block.events is not None:
            self.events += len(block.events)
            self.names.join.supplies.update(block.log.supplies)
            self.names.add(self.name, block.events)

    def _paired(self, block: Block) -> pl.DataFrame:
        if block.rows.is_empty():
            return block.rows
        self._last_record = time.monotonic()
        lacks = list(block.log.parser.format.lacks if block.log.parser else block.lacks)
        return (self._pairing or self._begin_pairing(lacks)).feed(block.rows)

    def _begin_pairing(self, lacks: list[str]) -> "Pairing":
        from vedette.sources.pairing import Pairing

        self._pairing, self._lacks = Pairing(self.account, lacks=lacks), lacks
        return self._pairing
