"""What a sensor asks of a source that has no end."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from vedette.account import Account
from vedette.sensor.live_names import LiveNames
from vedette.sources.formats.base import SKIPPED


class Batch(NamedTuple):
    rows: pl.DataFrame  # connections, without the names that other records give them; perhaps none
    begins_file: bool = False


class Feed:
    """It yields connections, and hands its name events to `names`, which all of a sensor's sources share."""

    name: str  # "interface eth0"
    pause = 0.2  # seconds between looks, when there is nothing to read
    is_live = False  # whether what it does not take in time is lost
    gives_names = True
    packets: int | None = None
    drops: int | None = None
    table_fill: float | None = None

    def __init__(self) -> None:
        self.account = Account()
        self.names = LiveNames()
        self.events = 0  # connections and name events so far
        self.error: str | None = None  # why it cannot be read for now
        self.is_behind = False  # it knows of connections that it could not read yet

    @property
    def is_missing(self) -> bool:
        return False

    @property
    def skipped(self) -> int:
        """Rows so far that could not be read."""
        return sum(number for what, number in self.account.counts.items() if what.startswith(SKIPPED))

    @property
    def has_flow_records(self) -> bool:
        """Whether its connections are put together from flow records, which say less than packets or a log."""
        return False

    @property
    def holds_records(self) -> bool:
        """Whether flow records wait for their other direction, and will soon be connections."""
        return False

    @property
    def needs_checkpoint(self) -> bool:
        """Whether it keeps so much for a restart that `release` should come early."""
        return False

    def gives_only_names(self) -> bool:
        """As far as can be told before it starts."""
        return False

    def join_others(self, *, have_connections: bool) -> None:
        """It is one of several sources, of which some may `have_connections`."""

    def inherit(self, position: bytes) -> None:
        """It is new to this state. Learn from the position of another source what has been read already."""

    def start(self, position: bytes | None) -> None:
        """Begin, from what `position` gave at the last checkpoint. It is called again if it fails."""
        raise NotImplementedError

    def sample(self) -> pl.DataFrame | None:
        """Made-up rows like those to come, if the first real ones should not have to wait for kernels to compile."""
        return None

    def read(self) -> Iterator[Batch]:
        """What has come since the last call."""
        raise NotImplementedError

    def finish(self) -> Iterator[Batch]:
        """Stop, and give what should not wait for a later run."""
        yield from ()

    def position(self) -> bytes | None:
        """How far it has read, up to and including the latest batch."""
        return None

    def release(self) -> None:
        """The latest `position` is safe in the store."""
