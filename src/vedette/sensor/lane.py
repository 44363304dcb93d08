"""One source among a sensor's: its position, the rows that wait for their turn, and its failures."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import polars as pl

from vedette.connections import MEASURES, start_times
from vedette.container import Contents
from vedette.errors import VedetteError
from vedette.sensor.feed import Batch, Feed
from vedette.sensor.overlap import Earlier
from vedette.sensor.position import pack_position
from vedette.store.history_files import CONNECTIONS, conformed

RETRY_SECONDS = 15.0
READ_ROWS = 20_000  # that are read ahead of the merge
MAX_LIVE_ROWS = 500_000  # of a source that cannot wait, while the others catch up
_RECENT_ROWS = 33  # whose median start is a source's clock

_log = logging.getLogger("vedette")


class Lane:
    """A source that fails is tried again later. `number` is its own for as long as the state knows it."""

    def __init__(self, feed: Feed, number: int, *, is_alone: bool) -> None:
        self.feed, self.number, self._is_alone = feed, number, is_alone
        self.held, self.read_at = pl.DataFrame(), np.empty(0)  # rows, and the monotonic time when each was read
        self.lacks: set[str] = set()  # among MEASURES
        self.earlier: Earlier | None = None  # if it was added to a sensor that had other sources
        self.failure: Exception | None = None
        self.last_read = -math.inf
        self._starts = np.empty(0, np.int64)
        self._position: bytes | None = None  # until it has started
        self._batches: Iterator[Batch] | None = None
        self._has_started, self._looked = False, -math.inf

    @property
    def clock(self) -> int | None:
        """The time that its rows have reached, not counting those held."""
        return int(np.median(self._starts)) if len(self._starts) else None

    @property
    def is_busy(self) -> bool:
        """Whether it may have more to read at once."""
        return self._batches is not None

    @property
    def needs_checkpoint(self) -> bool:
        return self._has_started and self.feed.needs_checkpoint

    def restore(self, stored: Contents) -> None:
        self._position = feed_position(stored)
        self.held, self._starts = conformed(stored.parts["held"], CONNECTIONS), stored.parts["starts"]
        self.read_at, self.lacks = np.full(len(self.held), time.monotonic()), set(stored.facts["lacks"])
        self.earlier = stored.facts["earlier"] and Earlier(*stored.facts["earlier"])

    def resume_from(self, position: bytes) -> None:
        self._position = position

    def position(self) -> bytes:
        own = self.feed.position() if self._has_started else self._position
        facts = {"number": self.number, "lacks": sorted(self.lacks), "earlier": self.earlier}
        parts = {"feed": np.frombuffer(own or b"", np.uint8), "held": self.held, "starts": self._starts}
        return pack_position(facts, parts)

    def start(self) -> None:
        self._looked = time.monotonic() - self.feed.pause
        with self._guarded():
            self.feed.start(self._position)
            self._has_started = True

    def look(self, early: float = 0) -> None:
        """Begin to read what has come, if it is time for that, or will be in `early` seconds."""
        now = time.monotonic()
        if self.is_busy or now + early < self._looked + (RETRY_SECONDS if self.failure else self.feed.pause):
            return
        if not self._has_started:
            self.start()
        if self._has_started:
            self._looked = now
            with self._guarded():
                self._batches = self.feed.read()

    def batches(self) -> Iterator[Batch]:
        """Those of the latest look that have not been taken."""
        while self._batches is not None:
            batches, self._batches, batch = self._batches, None, None
            with self._guarded():
                if (batch := next(batches, None)) is None and self.failure:
                    _log.info("Reading %s again.", self.feed.name)
                    self.failure = self.feed.error = None
            if batch:
                self._batches = batches
                yield batch

    def fill(self) -> bool:
        """Read ahead, and say whether its position has moved."""
        enough, has_moved = MAX_LIVE_ROWS if self.feed.is_live else READ_ROWS, False
        for batch in self.batches() if len(self.held) < enough else ():
            self.hold(batch.rows)
            has_moved = True
            if len(self.held) >= enough:
                break
        return has_moved

    def last_batches(self) -> Iterator[Batch]:
        """Stop it. A live source's look cannot be cut short."""
        if self._has_started:
            yield from self.batches() if self.feed.is_live else ()
            with self._guarded():
                yield from self.feed.finish()

    def hold(self, rows: pl.DataFrame) -> None:
        if len(rows):
            self.last_read, self.lacks = time.monotonic(), set(MEASURES) - set(rows.columns)
            self.held = stacked([self.held, rows])
            self.read_at = np.append(self.read_at, np.full(len(rows), self.last_read))

    def take(self, count: int) -> pl.DataFrame:
        rows, self.held, self.read_at = self.held[:count], self.held[count:], self.read_at[count:]
        self.advance(rows)
        return rows

    def advance(self, rows: pl.DataFrame) -> None:
        """These rows of its own are being analysed."""
        if len(rows):
            self._starts = np.append(self._starts, start_times(rows[-_RECENT_ROWS:]))[-_RECENT_ROWS:]

    def release(self) -> None:
        if self._has_started:
            with self._guarded():
                self.feed.release()

    def fail(self, error: Exception) -> None:
        what = f"{error.filename or self.feed.name}: {error.strerror}" if isinstance(error, OSError) else str(error)
        if what != self.feed.error and not self._is_alone:
            _log.warning("%s. The other sources carry on, and this one is tried again.", what.rstrip("."))
        self.failure, self.feed.error = error, what

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (VedetteError, OSError) as error:
            self.fail(error)


def feed_position(stored: Contents) -> bytes | None:
    """What a lane's position holds of its source's own."""
    return stored.parts["feed"].tobytes() or None


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """The rows of frames with different columns. A measure that any lacks is left out, as a null would mean none."""
    if len(frames := [frame for frame in frames if len(frame)]) <= 1:
        return frames[0] if frames else pl.DataFrame()
    lacking = [name for name in MEASURES if not all(name in frame for frame in frames)]
    rows = pl.concat(frames, how="diagonal_relaxed").drop(lacking, strict=False)
    return rows.with_columns(pl.col("partial").fill_null(False)) if "partial" in rows else rows
