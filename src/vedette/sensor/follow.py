"""Following logs as they are written: connections, with the names from the logs beside them."""

import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from vedette import container
from vedette.connections import STEP_LAG, end_times, start_times
from vedette.errors import VedetteError
from vedette.names.events import DISORDER, ID, LOOKAHEAD, NEVER
from vedette.names.join import NameJoin
from vedette.sensor.feed import Batch, Feed
from vedette.sensor.log_files import LogFiles, Pending
from vedette.sensor.logs import CONNECTIONS, Block
from vedette.sensor.position import load_position, pack_position
from vedette.sources.formats.base import Options
from vedette.sources.naming import clock_of

if TYPE_CHECKING:
    from vedette.sources.pairing import Pairing

QUIET_SECONDS = 5.0  # without flow records, after which those that wait for their other half are given up on
NAME_DELAY_SECONDS = 2.0  # that a connection waits for its names: Zeek flushes each log by itself, once a second
MISSING_SECONDS = 10.0
_RECENT_EVENTS = 33  # whose median is a name log's clock
_PAUSE_PER_LISTING = 20  # so that a large folder is not listed all the time

_log = logging.getLogger("vedette")


class Follower(Feed):
    """A folder's logs are all read. With a file, the rotated copies that lie beside it on the first run are not."""

    def __init__(self, path: Path, options: Options | None = None) -> None:
        super().__init__()
        self.path, self.name = path, str(path.absolute())
        self._files, self._join = LogFiles(path, self.account, options), NameJoin(self.account)
        self._name_logs: dict[str, Iterator[Block]] = {}  # by kind, while they have more
        self._reached: dict[str, int] = {}  # the clock of each kind of name log
        self._pairing: Pairing | None = None
        self._ends, self._time = np.empty(0, np.int64), -NEVER  # of the latest connections, and their median
        self._lacks: list[str] = []
        self._last_record: float | None = None
        self._present = -math.inf

    @property
    def is_missing(self) -> bool:
        """A log that has just been rotated is not, as its writer may take a moment to make the next."""
        if self.path.exists():
            self._present = time.monotonic()
        return time.monotonic() > self._present + MISSING_SECONDS

    def start(self, position: bytes | None) -> None:
        if not self.path.exists() and not self.path.parent.is_dir():
            raise VedetteError(f"{self.path}: there is no such file or folder")
        if self.path.exists() and not (self.path.is_file() or self.path.is_dir()):
            raise VedetteError(f"{self.path}: only a file or a folder can be followed")
        if stored := load_position(position):
            self._restore(stored.facts, stored.parts)
        same_path = bool(stored and stored.facts["name"] == self.name)
        if not self.path.is_dir() and not (stored and same_path and stored.version > 1):  # 1 left name logs unread
            self._files.skip_rotated(only_names=same_path)
        if not self.path.exists():
            _log.warning("%s does not exist yet; waiting for it.", self.path)

    def read(self) -> Iterator[Batch]:
        pending = self._look()
        for block in self._files.read(CONNECTIONS, pending):
            if block.written is not None and (self._name_logs or self._reached):
                time.sleep(min(max(block.written + NAME_DELAY_SECONDS - time.time(), 0), NAME_DELAY_SECONDS))
                self._look()
            self._learn(block)
            yield from self._named(self._paired(block) if block.log.is_paired else block.rows, block.begins_file)
        if self._pairing and self._last_record and time.monotonic() > self._last_record + QUIET_SECONDS:
            self._last_record = None
            yield from self._named(self._pairing.flush())
        if all(each.stamp in self._files.done for each in pending if each.log.kind == CONNECTIONS):
            yield from self._named(pl.DataFrame(), until=NEVER)

    def finish(self) -> Iterator[Batch]:
        self._files.close()
        yield from ()

    def position(self) -> bytes:
        facts = {"name": self.name, "lacks": self._lacks} | self._files.state()
        parts = container.nested("pairing", self._pairing.state() if self._pairing else {})
        parts |= container.nested("names", self._join.state() if self._join.supplies else {})
        return pack_position(facts, parts)

    def _restore(self, facts: dict[str, Any], parts: container.Parts) -> None:
        if "marks" in facts:
            self._files.restore(facts, same_path=facts["name"] == self.name)
        if facts["name"] != self.name:
            return
        if names := container.under("names", parts):
            self._join.restore(names)
        if waiting := container.under("pairing", parts):
            self._begin_pairing(facts["lacks"]).restore(waiting)
            self._last_record = time.monotonic()

    def _look(self) -> list[Pending]:
        """The logs that have changed. Those of names are made ready to read."""
        pending = self._files.pending()
        self.pause = max(Feed.pause, _PAUSE_PER_LISTING * self._files.listing_seconds)
        kinds = {*self._files.kinds, *(each.log.kind for each in pending)} - {CONNECTIONS}
        self._name_logs = {kind: self._files.read(kind, pending) for kind in sorted(kinds)}
        for _, _, log in pending:
            if log.parser and log.kind != CONNECTIONS:
                self._join.supplies.update(log.parser.format.columns)
        for _, _, log in pending:
            if log.parser and self._join.supplies:
                log.parser.keep_ids()
        return pending

    def _learn(self, block: Block) -> None:
        self.events += len(block.rows) + (0 if block.events is None else len(block.events))
        if block.events is not None:
            self._join.supplies.update(block.log.supplies)
            self._join.add(block.events)

    def _named(self, rows: pl.DataFrame, begins_file: bool = False, until: int | None = None) -> Iterator[Batch]:
        """The rows with their names, once the name logs have been read past them, or `until` another time."""
        rows = self._join.without_recorded(rows)
        if not self._join.supplies:
            yield from [Batch(rows.drop(ID, strict=False), begins_file)] if until is None else ()
            return
        if len(rows):
            self._notice_step(rows)
        now = until or (int(clock_of(rows)[-1]) if len(rows) else -NEVER)
        # A block's mark has moved already, so nothing may be yielded, and perhaps checkpointed, before its rows.
        for kind, blocks in self._name_logs.items():
            while self._reached.get(kind, -NEVER) <= now + LOOKAHEAD and (block := next(blocks, None)):
                self._learn(block)
                if block.events is not None and len(block.events):
                    self._reached[kind] = int(np.median(start_times(block.events)[-_RECENT_EVENTS:]))
                if until and self._join.is_crowded:
                    yield Batch(pl.DataFrame(), False, self._join.feed_live(pl.DataFrame()).lookups)
        traffic = self._join.feed_live(rows, now + DISORDER)
        if until is None or not traffic.is_empty:
            yield Batch(traffic.connections, begins_file, traffic.lookups)

    def _notice_step(self, rows: pl.DataFrame) -> None:
        """If the sensor's clock has been set back, the names learned so far would seem to lie in the future."""
        self._ends = np.append(self._ends, end_times(rows))[-_RECENT_EVENTS:]
        if (now := int(np.median(self._ends))) < self._time - STEP_LAG:
            self._join.rewind(now)
            self._reached.clear()
        self._time = now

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
