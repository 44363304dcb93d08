"""A `Chart`, drawn with Matplotlib."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

from vedette.reports.axes import named_lanes, span_unit, time_ticks
from vedette.reports.evidence import MAX_LANES, Chart, Series

_CONTEXT = "#b6bcc6"
_ROUND = [1, 2, 5, 10]  # steps between ticks


def height(charts: Sequence[Chart]) -> float:
    """In inches."""
    return max(1.1 + 0.19 * min(len(chart.lanes), MAX_LANES) if chart.lanes else 2.3 for chart in charts)


def draw(figure: Figure, charts: Sequence[Chart]) -> None:
    ratios = [3, 2][: len(charts)]
    for axes, chart in zip(figure.subplots(1, len(charts), squeeze=False, width_ratios=ratios)[0], charts, strict=True):
        axes.set_title(chart.title, loc="left", fontsize=10)
        axes.tick_params(labelsize=8.5)
        for series in chart.series:
            _draw_series(axes, chart, series)
        if chart.over_time:
            times = [time for series in chart.series for time in (*series.x, *(series.ends or ()))]
            time_axis(axes, min(times), max(times), 8 if len(charts) == 1 else 5)
        else:
            _span_axis(axes)
        if chart.lanes:
            lane_axis(axes, chart.lanes)
        else:
            _value_axis(axes, chart)
    if len(charts[0].series) > 1:
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower left", ncols=2, fontsize=8.5)


def time_axis(axes: Axes, first: float, last: float, ticks: int) -> None:
    """With at most so many `ticks`, at round times."""
    first, last, named = time_ticks(first, last, ticks)
    axes.set_xticks([time for time, _ in named], [label for _, label in named])
    axes.set_xlim(first, last)


def lane_axis(axes: Axes, lanes: Sequence[str], named: int = MAX_LANES) -> None:
    """The first lane is at the top. Of many, only some are named."""
    ticks = named_lanes(lanes, named)
    axes.set_yticks([place for place, _ in ticks], [label for _, label in ticks])
    margin = max(0.6, len(lanes) * 0.03)
    axes.set_ylim(len(lanes) - 1 + margin, -margin)
    axes.grid(axis="y", color="#eceef1")
    axes.set_axisbelow(True)


def _draw_series(axes: Axes, chart: Chart, series: Series) -> None:
    x, ends, colour = np.array(series.x), np.array(series.ends or ()), _CONTEXT if series.context else None
    if chart.kind == "bars":
        axes.stairs(series.y, [*x, ends[-1]], fill=True)
    elif chart.kind == "lines":
        axes.plot(x, series.y, color=colour, label=series.label, linewidth=2, drawstyle="steps-post")
    else:
        marker, size = ("|", 9) if 0 < len(chart.lanes) <= MAX_LANES else (".", 4 if len(x) > 60 else 8)
        (dots,) = axes.plot(x, series.y, marker, markersize=size, markeredgewidth=1.2, color=colour, label=series.label)
        if len(ends) and (long := ends - x > (ends.max() - x.min()) / 300).any():
            axes.hlines(np.array(series.y)[long], x[long], ends[long], dots.get_color(), linewidth=5, alpha=0.45)


def _value_axis(axes: Axes, chart: Chart) -> None:
    top = max(max(series.y, default=0) for series in chart.series)
    axes.set_ylim(0, max(top, 1) * 1.1)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=_ROUND))
    plain = "{x:.0f}" if chart.unit == "port" else "{x:,.0f}"
    axes.yaxis.set_major_formatter(EngFormatter("B") if chart.unit == "bytes" else plain)


def _span_axis(axes: Axes) -> None:
    longest = axes.dataLim.x1
    unit, scale = span_unit(longest)
    ticks = np.array(MaxNLocator(5, steps=_ROUND).tick_values(0, longest / scale)) * scale
    axes.set_xticks(ticks[ticks <= longest])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: f"{seconds / scale:g} {unit}"))
