"""Stacked bars over time. Every measure is a percentage of the plot, so that a chart fits any width."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

HOUR, DAY = 3600, 86400
_STEPS = (60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, DAY, 2 * DAY, 7 * DAY, 14 * DAY, 28 * DAY)
_MAX_BARS, _MIN_BARS, _MAX_TICKS = 72, 14, 7
_NARROW_TICKS = 4


class Bar(NamedTuple):
    start: float
    x: float
    title: str
    parts: list[tuple[str, float, float]]  # a series' name, its top and its height


@dataclass(frozen=True)
class Chart:
    step: float
    width: float  # of a bar, with its gap
    bars: list[Bar]
    ticks: list[tuple[float, str]]
    levels: list[tuple[float, str]]
    limit: float | None

    @property
    def spare_ticks(self) -> range:
        """The ticks that a narrow screen has no room for: every other one, but not the first date."""
        dated = next((place for place, (_, name) in enumerate(self.ticks) if ":" not in name), 0)
        return range(1 - dated % 2, len(self.ticks) if len(self.ticks) > _NARROW_TICKS else 0, 2)


def step_for(seconds: float) -> int:
    """A round length of bar for a chart that covers so long."""
    return _round_step(seconds / _MAX_BARS)


def chart(
    values: dict[float, dict[str, float]],
    step: float,
    *,
    limit: float | None = None,
    show: Callable[[float], str] = "{:,.0f}".format,
    minimum: float = 2,
) -> Chart:
    """`values` holds each bar's series by its start. `limit` is drawn as a line, and the axis reaches `minimum`."""
    count = max(round((max(values) - min(values)) / step) + 1, _MIN_BARS)
    first, width = max(values) - (count - 1) * step, 100 / count
    top = round_up(max(minimum, 1.2 * (limit or 0), *(sum(series.values()) for series in values.values())))
    bars = []
    for start, series in values.items():
        parts, y = [], 100.0
        for name, value in series.items():
            if value:
                height = max(100 * value / top, 1)
                y -= height
                parts.append((name, y, height))
        message = ", ".join(f"{show(value)} {name}" for name, value in series.items() if value) or "none"
        title = f"{_date(start, '%Y-%m-%d %H:%M' if step < DAY else '%Y-%m-%d')}: {message}"
        bars.append(Bar(start, (start - first) / step * width, title, parts))
    levels = [(100 * (1 - part), show(part * top)) for part in (0, 0.5, 1)]
    return Chart(step, width, bars, _ticks(first, count, step), levels, limit and 100 * (1 - limit / top))


def _ticks(first: float, count: int, step: float) -> list[tuple[float, str]]:
    """At round times. A bar of whole days is named under its middle."""
    every = _round_step(count * step / _MAX_TICKS)
    shift = step / 2 if step >= DAY else 0
    ticks = []
    for moment in range(math.ceil(first / every) * every, int(first + count * step), every):
        form = "%H:%M" if moment % DAY else "%d %b" if every < 60 * DAY else "%b %Y"
        ticks.append((100 * (moment + shift - first) / (count * step), _date(moment, form)))
    return [(x, name) for x, name in ticks if x < 97]  # a name at the very edge would be cut off


def _round_step(minimum: float) -> int:
    return next((step for step in _STEPS if step >= minimum), math.ceil(minimum / DAY) * DAY)


def round_up(value: float) -> float:
    """To a round number whose half is round too."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(digit * power for digit in (1, 2, 4, 6, 8, 10) if digit * power >= value)


def _date(seconds: float, form: str) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(form)
