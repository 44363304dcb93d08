"""Whether a channel's connections come at regular intervals.

Connections close together are one call: a retry, or a request and its upload. What "close" means depends on the period,
so three scales are followed at once. At each, a run keeps the mean and spread of the logarithm of its gaps, and a
sequential likelihood ratio of "this period with this jitter" against calls at random times. The run restarts when the
ratio turns against it, so it needs no window.
"""

import math
from collections.abc import Sequence

import numpy as np

from vedette.connections import SECOND, start_times
from vedette.features.selection import Rows
from vedette.features.summaries import CAPACITY, Shed, Totals
from vedette.kernels.index import AHEAD, Column
from vedette.kernels.jit import helper, kernel
from vedette.kernels.prefetch import CACHE_LINE, prefetch

SCALES = (1.0, 45.0, 900.0)  # seconds of silence that end a call
SURE = 6.0  # log-likelihood ratio; calls at random times reach it once in 400 runs

_MAX_RATIO = 2 * SURE  # so that a rhythm which has ended is given up after a few gaps
_TOLERANCE = 0.9  # of a log gap from the mean; a jitter of 50% reaches 0.7
_MISS = -1.5  # log-likelihood ratio of a gap outside that: a sleep, a lost call, other traffic
_RANDOM_DENSITY = 0.37  # of the log gaps of a Poisson process, at their mode: 1 / e
_FIRST_SPREAD, _MIN_SPREAD = 0.3, 0.05
_MEMORY = 32  # gaps, over which the period may drift
_NIGHT = 10 * 3600.0  # seconds; a longer silence ends a run of short gaps, so working days do not add up

_FIELDS = ("latest", "call", "gaps", "mean", "variance", "seconds", "ratio")
LATEST, CALL, GAPS, MEAN, VARIANCE, SECONDS, RATIO = range(len(_FIELDS))
_WIDTH = len(_FIELDS)
RHYTHM = ("regularity", "calls", "regular_seconds", "jitter")


class Rhythms(Totals):
    """Gives each row its key's best run: `regularity` from 0 to 1, its `calls`, `regular_seconds` and `jitter`."""

    _FOLLOWS_SLOTS = True

    def __init__(
        self, shed: Shed, sums: Sequence[str] = (), maxima: Sequence[str] = (), capacity: int = CAPACITY
    ) -> None:
        extra = [f"{field}_{scale:.0f}s" for scale in SCALES for field in _FIELDS]
        super().__init__(shed, sums, maxima, extra=extra, capacity=capacity)

    def add(self, rows: Rows, keys: Column, **values: Column | float) -> dict[str, np.ndarray]:
        """`rows` must hold no interim rows."""
        times = (
            np.where(rows["doubted"].to_numpy(), rows["clock"], start_times(rows))
            if "doubted" in rows
            else start_times(rows)
        )
        self._times, self._out = times / SECOND, np.zeros((len(RHYTHM), len(rows)))
        return super().add(rows, keys, **values) | dict(zip(RHYTHM, self._out, strict=True))

    def _update(self, first: int, slots: np.ndarray) -> None:
        _follow(first, slots, self._times, self._values, self._out)


@kernel(_nrt=False)
def _follow(first: int, slots: np.ndarray, times: np.ndarray, state: np.ndarray, out: np.ndarray) -> None:
    for row in range(first, first + len(slots)):
        best, soon = 0.0, slots[min(row - first + AHEAD, len(slots) - 1)]
        for back in range(1, _WIDTH * len(SCALES) + CACHE_LINE // 8, CACHE_LINE // 8):
            prefetch(state, (soon + 1) * state.shape[1] - back)
        for scale in range(len(SCALES)):
            run = state[slots[row - first], state.shape[1] - _WIDTH * (len(SCALES) - scale) :]
            _step(run, times[row], SCALES[scale])
            regularity = min(max(run[RATIO], 0.0) / SURE, 1.0)
            strength = regularity**4 * run[SECONDS] * run[GAPS]
            if strength > best:
                best = strength
                out[0, row], out[1, row], out[2, row] = regularity, run[GAPS] + 1, run[SECONDS]
                out[3, row] = math.sqrt(3 * run[VARIANCE])  # the half-width of a uniform jitter


@helper
def _step(run: np.ndarray, time: float, silence: float) -> None:
    if time - run[LATEST] >= silence:
        if run[CALL]:
            _take_gap(run, time - run[CALL], silence)
        run[CALL] = time
    if time > run[LATEST] or time < run[LATEST] - _NIGHT:  # or one wild timestamp would end the channel's calls
        run[LATEST] = time
        run[CALL] = min(run[CALL], time)


@helper
def _take_gap(run: np.ndarray, gap: float, silence: float) -> None:
    # No gap can be shorter than the silence. Without taking most of it off, that alone would look like a rhythm.
    value = math.log(gap - 0.95 * silence)
    deviation = value - run[MEAN]
    if run[GAPS] and abs(deviation) <= _TOLERANCE:
        weight = 1 / min(run[GAPS] + 1, _MEMORY)
        variance = max(run[VARIANCE] + (_FIRST_SPREAD**2 - run[VARIANCE]) / run[GAPS], _MIN_SPREAD**2)
        density = math.exp(-(deviation**2) / (2 * variance)) / math.sqrt(2 * math.pi * variance)
        run[RATIO] = min(run[RATIO] + max(math.log(density / _RANDOM_DENSITY), _MISS), _MAX_RATIO)
        run[MEAN] += weight * deviation
        run[VARIANCE] = (1 - weight) * (run[VARIANCE] + weight * deviation**2)
        run[GAPS] += 1
        run[SECONDS] += gap
    else:
        run[RATIO] += _MISS if gap < _NIGHT else -np.inf
    if run[RATIO] <= _MISS or not run[GAPS]:
        run[GAPS], run[MEAN], run[VARIANCE], run[SECONDS], run[RATIO] = 1, value, 0, gap, 0
