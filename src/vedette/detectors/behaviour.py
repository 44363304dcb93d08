"""What a behaviour is: which rows it reads, what it counts, how that scores, and how a defender would say it.

The counting is in `features.summaries`, and `views` does the rest: it learns what is usual for each device, runs every
behaviour over the stream, and saves their summaries.
"""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, ClassVar, Literal

import numpy as np
import polars as pl

from vedette.detectors.baseline import Known
from vedette.detectors.rarity import describe_destination
from vedette.features.selection import Selection
from vedette.features.summaries import Shed
from vedette.incidents.incident import LOW, MEDIUM
from vedette.kernels.index import combine
from vedette.text import span

Evidence = Mapping[str, np.ndarray | pl.Series]
Row = dict[str, Any]

_MAX_RETRIES = 300  # per minute and channel
KEPT = 0.35  # a lower score is no finding at all; from here to 1 it only joins an incident that is open
SIGNATURE = "~"  # begins the destination, in the baseline, of what is known by its likeness
FAMILIAR = 0.5  # at this rarity or less, a destination is known, popular or widespread


class Behaviour:
    """Subclasses keep their summaries in attributes, where `views` finds them."""

    name: ClassVar[str]
    verdict: ClassVar[str]
    title: ClassVar[str]  # which begins its reason
    tactic: ClassVar[str]  # ATT&CK's; findings of different tactics on one device add up
    techniques: ClassVar[tuple[str, ...]]  # ATT&CK ids
    Settings: ClassVar[type]  # frozen; each field with its unit and reason
    reads: ClassVar[Literal["connections", "lookups"]] = "connections"
    needs: ClassVar[tuple[str, ...]] = ()  # columns that not every source has
    of_failures: ClassVar[bool] = False  # whether it counts only connections that are known to have failed
    usual_by: ClassVar[Literal["channel", "device", "destination"]] = (
        "channel"  # what the baseline's amounts are kept by
    )
    calibrated: ClassVar[bool] = True  # whether a noisy holdout may raise its threshold
    floor: ClassVar[float] = 0  # amounts up to this are not worth keeping in the baseline
    # For speed: which of the selected rows are worth measuring.
    narrow: Callable[[Selection], np.ndarray] | None = None
    scored_by: ClassVar[str | None] = None  # and evidence at whose 0 the score is 0, so that the row needs no scoring

    def __init__(self, settings: Any, shed: Shed) -> None:
        self.settings = settings

    def use(self, known: Known) -> None:
        """Take a baseline, at the start and whenever the model changes."""
        self.known = known

    def select(self) -> pl.Expr:
        """The rows that count."""
        raise NotImplementedError

    def measure(self, rows: Selection) -> Evidence:
        """Count the selected rows in. Gives each its `amount` so far, `since` when, over how many rows (`count`)."""
        raise NotImplementedError

    def score(self) -> pl.Expr:
        """From a row, its evidence, and the amount that is `usual` for its device. 1 or more is an incident."""
        raise NotImplementedError

    def reason(self, row: Row) -> str:
        """The evidence, in words."""
        raise NotImplementedError

    def signature(self, rows: Selection, *, near: bool) -> list[pl.Series]:
        """Text by which a channel is known again at another address, or null. With `near`, also that of its likes."""
        return []

    def causes(self) -> tuple[pl.Expr, pl.Expr]:
        """Two ids, either of them 0. Findings that share one are one incident: by destination, and by device.

        An infection calls several addresses, while a named service has one name however many devices use it.
        """
        return pl.col("destination_key"), pl.when("named").then(0).otherwise("device_key")

    def severity(self) -> pl.Expr:
        """LOW for what is likelier a change in the network than an attack. A high score can raise only MEDIUM."""
        return pl.when(pl.col("rarity") <= FAMILIAR).then(LOW).otherwise(MEDIUM)

    def destination(self, row: Row) -> str:
        return describe_destination(row, hunting=self.known.hunting)

    def baseline(self, usual: str, row: Row) -> str:
        """As " (baseline: at most 2)"."""
        return f" (baseline: at most {usual})" if row["usual"] and not self.known.hunting else ""


class Probing(Behaviour):
    """Scans, sweeps and guessing. One device's are one incident, and so are all of the Internet's, of each kind."""

    def causes(self) -> tuple[pl.Expr, pl.Expr]:
        return pl.lit(0), pl.col("device_key") ^ 1

    def severity(self) -> pl.Expr:
        return pl.lit(MEDIUM)


def channel_keys(rows: Selection) -> np.ndarray:
    return combine(rows["device_key"], rows["destination_key"], rows["port_key"])


def doublings(amount: pl.Expr, unit: pl.Expr | float) -> pl.Expr:
    """How many times `amount` is twice `unit`; never below 0."""
    return (amount / unit).clip(1).log(2)


def kept_where(condition: pl.Expr, score: pl.Expr) -> pl.Expr:
    """The score, but at least KEPT where the condition holds."""
    return score.clip(pl.when(condition).then(KEPT).otherwise(0))


def beyond_usual(least: float | pl.Expr, times: float, amount: str = "amount") -> pl.Expr:
    """A score of 1 at `least`, or at so many `times` the usual amount if that is more. It is 2 at 8 times that."""
    ratio = pl.col(amount) / (times * pl.col("usual")).clip(least)
    return ratio.clip(upper_bound=1) + ratio.clip(1).log(8)


def signatures(rows: Selection, steps: list[pl.Expr], *, near: bool) -> list[pl.Series]:
    """The rounded steps as text. With `near`, those one step away too, and only where the sensor sees few names."""
    applies = ~pl.col("named") & (pl.col("unnamed_share") >= 0.5) if near else pl.lit(True)
    if near and not rows.evaluate(applies).any():
        return []
    texts = {}
    for offsets in product((-1, 0, 1) if near else (0,), repeat=len(steps)):
        moved = (step.round().cast(pl.Int32) + offset for step, offset in zip(steps, offsets, strict=True))
        texts[str(offsets)] = pl.when(applies).then(SIGNATURE + pl.concat_str(moved, separator="/"))
    return rows.select(**texts).get_columns()


def elapsed(row: Row) -> str:
    """From the first of the evidence to the end of this row."""
    return span(max(row["ts"].timestamp() + (row.get("duration") or 0) - row["since"], 1))


def housekeeping() -> pl.Expr:
    """Time, addresses and names: every host asks for them regularly, of servers that change without notice."""
    port = pl.col("port")
    asks = (pl.col("proto") == "udp") & port.is_in([53, 67, 68, 123, 546, 547, 3478, 19302])
    return asks | ((pl.col("proto") == "icmp") & (pl.col("service") != "ping")) | (pl.col("proto") == "igmp")


def retrying() -> pl.Expr:
    """In an outage, everyone's retries pile up at the resolver and the busiest sites. A flood is faster than that."""
    slow = pl.col("outbound") & (pl.col("repeats_minute") < _MAX_RETRIES)
    return pl.col("outage") & (slow | (pl.col("port") == 53))
