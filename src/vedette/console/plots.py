"""Where the marks of a chart of evidence go. `reports/evidence.py` says what a chart shows.

Every measure is a percentage of the plot, so that it fits any width.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vedette.console.charts import round_up
from vedette.reports.axes import named_lanes, span_unit, time_ticks
from vedette.reports.evidence import MAX_LANES, Chart, Series
from vedette.text import size

_TICKS = 5
_MIN_WIDTH = 0.5  # of a session that is drawn as a stretch

Scale = Callable[[np.ndarray], np.ndarray]


class Marks(NamedTuple):
    label: str
    tone: str  # a class in triage.css
    kind: str  # "dots", "ticks", "lines" or "bars"
    path: str  # in a box of 100 by 100
    sessions: str = ""  # the same for how long dots last


@dataclass(frozen=True)
class Plot:
    title: str
    marks: list[Marks]
    ticks: list[tuple[float, str]]
    levels: list[tuple[float, str]]
    lanes: bool  # the levels are names

    @property
    def longest(self) -> int:
        return max(len(text) for _, text in self.levels)


def plot(chart: Chart) -> Plot:
    places = [x for series in chart.series for x in (*series.x, *(series.ends or ()))]
    if chart.over_time:
        first, last, ticks = time_ticks(min(places), max(places), _TICKS)
    else:
        first, last, ticks = 0, max(places), _span_ticks(max(places))
    if chart.lanes:
        margin = max(0.6, len(chart.lanes) * 0.03)
        top, bottom, levels = -margin, len(chart.lanes) - 1 + margin, named_lanes(chart.lanes, _named(chart))
    else:
        top, bottom = round_up(max(2, *(max(series.y, default=0) for series in chart.series))), 0
        levels = [(part * top, _amount(part * top, chart.unit)) for part in (0, 0.5, 1)]

    def across(x: np.ndarray) -> np.ndarray:
        return np.round(100 * (x - first) / (last - first), 2)

    def down(y: np.ndarray) -> np.ndarray:
        return np.round(100 * abs((y - top) / (bottom - top)), 2)

    tones = iter(("first", "second"))
    marks = [_marks(chart, one, "context" if one.context else next(tones), across, down) for one in chart.series]
    return Plot(
        chart.title,
        sorted(marks, key=lambda one: one.tone != "context"),  # which lies beneath
        [(float(across(np.array(x))), text) for x, text in ticks],
        [(float(down(np.array(y))), text) for y, text in levels],
        bool(chart.lanes),
    )


def _marks(chart: Chart, series: Series, tone: str, across: Scale, down: Scale) -> Marks:
    xs, ys = across(np.array(series.x)).tolist(), down(np.array(series.y)).tolist()
    points = list(zip(xs, ys, across(np.array(series.ends or series.x)).tolist(), strict=True))
    if chart.kind == "bars":
        path = "".join(f"M{x} 100V{min(y, 99)}H{end}V100z" for x, y, end in points if y < 100)
        return Marks(series.label, tone, "bars", path)
    if chart.kind == "lines":
        return Marks(series.label, tone, "lines", f"M{xs[0]} {ys[0]}" + "".join(f"H{x}V{y}" for x, y, _ in points))
    sessions = "".join(f"M{x} {y}H{end}" for x, y, end in points if end - x >= _MIN_WIDTH)
    if 0 < len(chart.lanes) <= MAX_LANES:
        half = min(30 / len(chart.lanes), 8)
        path = "".join(f"M{x} {y - half:.2f}v{2 * half:.2f}" for x, y, _ in points)
        return Marks(series.label, tone, "ticks", path, sessions)
    return Marks(series.label, tone, "dots", "".join(f"M{x} {y}h0" for x, y, _ in points), sessions)


def _named(chart: Chart) -> int:
    return MAX_LANES if len(chart.lanes) <= MAX_LANES else _TICKS


def _amount(value: float, unit: str) -> str:
    if unit == "bytes":
        return size(value).replace(".0 ", " ").replace("bytes", "B").replace("byte", "B")
    return f"{value:.0f}" if unit == "port" else f"{value:,.0f}"


def _span_ticks(longest: float) -> list[tuple[float, str]]:
    unit, scale = span_unit(longest)
    step = round_up(longest / scale / _TICKS)
    return [
        (count * step * scale, f"{count * step:g} {unit}") for count in range(math.floor(longest / scale / step) + 1)
    ]
