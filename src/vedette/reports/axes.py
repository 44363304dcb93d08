"""The ticks of a chart's axes, whatever draws them."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from vedette.reports.overview import round_step
from vedette.text import printable

Ticks = list[tuple[float, str]]

_MAX_LABEL = 36  # characters
_DAY = 86400


def time_ticks(first: float, last: float, most: int) -> tuple[float, float, Ticks]:
    """The axis's ends, which leave a margin, and at `most` so many ticks, at round times."""
    margin = max((last - first) * 0.02, 2)
    first, last = first - margin, last + margin
    step = round_step((last - first) / most)
    times = np.arange(-(-first // step) * step, last, step).tolist()
    shown = "%H:%M:%S" if step < 60 else "%H:%M"
    return (
        first,
        last,
        [(at, datetime.fromtimestamp(at, UTC).strftime(shown if at % _DAY else "%b %d")) for at in times],
    )


def named_lanes(lanes: Sequence[str], most: int) -> Ticks:
    places = np.unique(np.linspace(0, len(lanes) - 1, min(len(lanes), most)).round().astype(int))
    return [(place, _short(printable(lanes[place]))) for place in places.tolist()]


def span_unit(longest: float) -> tuple[str, int]:
    """For an axis of lengths of time: the unit's name, and its seconds."""
    return ("h", 3600) if longest > 4 * 3600 else ("min", 60) if longest > 240 else ("s", 1)


def _short(label: str) -> str:
    """A name's end says whose it is."""
    return label if len(label) <= _MAX_LABEL else "…" + label[1 - _MAX_LABEL :]
