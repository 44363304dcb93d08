"""What a sensor asks of a source that has no end."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from vedette.account import Account
from vedette.sources.formats.base import SKIPPED


class Batch(NamedTuple):
    rows: pl.DataFrame  # perhaps none
    begins_file: bool = False
    lookups: pl.DataFrame | None = None  # as in `Traffic`


class Feed:
    name: str  # "interface eth0"
    pause = 0.2  # seconds between looks, when there is nothing to read
    resumable = True  # whether a later run can read what this one leaves
    packets: int | None = None
    drops: int | None = None
    table_fill: float | None = None

    def __init__(self) -> None:
        self.account = Account()
        self.events = 0  # connections and name events so far
        self.error: str | None = None  # why it cannot be read for now

    @property
    def is_missing(self) -> bool:
        return False

    @property
    def skipped(self) -> int:
        """Rows so far that could not be read."""
        return sum(number for what, number in self.account.counts.items() if what.startswith(SKIPPED))

    def start(self, position: bytes | None) -> None:
        """Begin, from what `position` gave at the last checkpoint."""
        raise NotImplementedError

    def sample(self) -> pl.DataFrame | None:
        """Made-up rows like those to come, if the first real ones should not have to wait for kernels to compile."""
        return None

    def read(self) -> Iterator[Batch]:
        """What has come since the last call."""
        raise NotImplementedError

    def finish(self) -> Iterator[Batch]:
        """Stop, and give what a later run could not."""
        yield from ()

    def position(self) -> bytes | None:
        """How far it has read, up to and including the latest batch."""
        return None

    def release(self) -> None:
        """The latest `position` is safe in the store."""
