"""Running totals per key, such as per channel or per device, over this period of the stream's clock and the one before.

With a period of a day, a summary covers the last 24 to 48 hours. Its size follows the number of keys, not of rows. Each
row gets its key's totals as of that row, so nothing depends on how the stream is cut into batches.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from vedette.connections import DAY, SECOND, start_times
from vedette.features.selection import Rows
from vedette.kernels.index import AHEAD, Column, as_keys, build, combine, enter_all, probe, read_only, start
from vedette.kernels.jit import helper, kernel
from vedette.kernels.prefetch import prefetch

CAPACITY = 1 << 20  # keys in one summary; past it, half are shed
_FIRST_SIZE = 1 << 10
_SPARSE = 16  # times the keys that a summary holds, at which it gives memory back
_CACHED = 1 << 12  # keys, up to which a summary stays in the processor's cache
USED, EPOCH = range(2)
COUNT, MINUS_SINCE, RARITY = range(3)  # the columns that every summary has
_ESTABLISHED = 4  # rows, after which a key is kept in preference to those seen once or twice

Shed = Callable[[int], None]


class Totals:
    """Sums and maxima per key. Every key also has `count`, its rows, and `since`, its earliest start in seconds.

    Rows need `ts`, `clock`, `partial` and `rarity`. An interim row sees the totals with itself added, but leaves no
    trace. A full summary sheds the keys of least rarity and fewest rows. `extra` columns are a subclass's own state.
    """

    _FOLLOWS_SLOTS = False  # whether `_update` reads them

    def __init__(
        self,
        shed: Shed,
        sums: Sequence[str] = (),
        maxima: Sequence[str] = (),
        *,
        period: int = DAY,
        extra: Sequence[str] = (),
        capacity: int = CAPACITY,
    ) -> None:
        self._shed, self._period, self._capacity = shed, period, capacity
        self._given = [*sums, *maxima]
        totals = ["count", "minus_since", "rarity", *self._given]
        self._is_max = np.array([name in ("minus_since", "rarity", *maxima) for name in totals])
        self._columns = [*totals, *(f"{name}_this_period" for name in totals), *extra]
        self._empty = np.concatenate([np.tile(np.where(self._is_max, -np.inf, 0), 2), np.zeros(len(extra))])
        self._counters = np.zeros(2, np.int64)
        self._rebuild(np.empty(0, np.uint64), np.empty((0, len(self._columns))))

    def __len__(self) -> int:
        return int(self._counters[USED])

    def add(self, rows: Rows, keys: Column, **values: Column | float) -> dict[str, np.ndarray]:
        """Each row's totals. `values` has an array for each of the sums and maxima."""
        return self._add(rows, keys, [values[name] for name in self._given])[0]

    def state(self) -> pl.DataFrame:
        frame = pl.from_numpy(self._values[: len(self)].copy(), self._columns, orient="row")
        return frame.with_columns(key=self._keys[: len(self)].copy(), period=pl.lit(self._counters[EPOCH], pl.Int64))

    def restore(self, state: pl.DataFrame) -> None:
        self._counters[EPOCH] = state["period"][0] if len(state) else 0
        self._rebuild(state["key"].to_numpy(), state.select(self._columns).to_numpy())

    def _add(
        self, rows: Rows, keys: Column, values: list[Column | float], this_period: np.ndarray | None = None
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Of a single given column, also gives how much it rose in all and in this period, or takes the latter."""
        # The count, `since`, each given column and the two rises. The kernel turns values into totals in place.
        totals = np.empty((len(values) + 4, len(rows)))
        for place, column in enumerate(values, 2):
            totals[place] = column.to_numpy() if isinstance(column, pl.Series) else column
        if this_period is not None:
            totals[-1] = this_period
        keys, clock, slots = as_keys(keys), read_only(rows["clock"], np.int64), np.empty(len(rows), np.int32)
        own = read_only(start_times(rows), np.int64), read_only(rows["rarity"], np.float32)
        given = (keys, clock, *own, read_only(rows["partial"], np.bool_), totals, this_period is not None, slots)
        first = 0
        while first < len(rows):
            table = (self._is_max, self._empty, self._index, self._keys, self._values, self._counters)
            stop = _accumulate(first, *given, *table, self._FOLLOWS_SLOTS, self._period)
            self._update(first, slots[first:stop])
            if (first := stop) < len(rows) and len(self) == len(self._keys):
                self._make_room(int(keys[first]), int(clock[first]) // self._period)
        if len(self._keys) > _SPARSE * max(len(self), _FIRST_SIZE):
            self._rebuild(self._keys[: len(self)], self._values[: len(self)])
        return dict(zip(("count", "since", *self._given), totals, strict=False)), totals[-2:]

    def _update(self, first: int, slots: np.ndarray) -> None:
        """For a subclass: rows from `first` on have these slots."""

    def _make_room(self, key: int, epoch: int) -> None:
        """For the next row, unless it brings a new period or a known key."""
        if epoch not in (self._counters[EPOCH], self._counters[EPOCH] - 1) or (self._keys == key).any():
            return
        if len(self) < self._capacity:
            self._rebuild(self._keys, self._values)
            return
        worth = np.maximum(self._values[:, RARITY], 0) * np.minimum(self._values[:, COUNT], _ESTABLISHED)
        limit = np.sort(worth)[len(self) // 2]
        kept = worth >= limit
        kept[np.flatnonzero(worth == limit)[: len(self) // 2 - np.count_nonzero(~kept)]] = False  # the oldest
        self._shed(len(self) // 2)
        self._counters[USED], self._index[:] = _keep(kept, self._keys, self._values), 0
        build(self._keys[: len(self)], self._index)

    def _rebuild(self, keys: np.ndarray, values: np.ndarray) -> None:
        """Pages that no key has reached yet cost nothing, so it grows in large steps."""
        size = min(max(_FIRST_SIZE, 2 << len(keys).bit_length()), self._capacity)
        self._keys, self._values = np.empty(size, np.uint64), np.empty((size, len(self._columns)))
        self._keys[: len(keys)], self._values[: len(keys)], self._counters[USED] = keys, values, len(keys)
        self._index = np.zeros(1 << (2 * size - 1).bit_length(), np.int32)
        build(self._keys[: len(keys)], self._index)


class Distinct:
    """Per key, the sum over its distinct members of each one's greatest weight. With weights of 1, their number."""

    def __init__(self, shed: Shed, *, period: int = DAY, capacity: int = CAPACITY) -> None:
        self.members = Totals(shed, maxima=["weight"], period=period, capacity=capacity)
        self.totals = Totals(shed, ["distinct"], period=period, capacity=capacity)

    def add(
        self, rows: Rows, keys: Column, members: Column, weights: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Each row's `distinct`, `count` and `since`, and as `member_count` the rows of its own member."""
        weights = np.ones(len(rows)) if weights is None else weights
        own, (rise, rise_this_period) = self.members._add(rows, combine(keys, members), [weights])
        return self.totals._add(rows, keys, [rise], rise_this_period)[0] | {"member_count": own["count"]}


@helper
def _roll(
    since: float, width: int, empty: np.ndarray, index: np.ndarray, keys: np.ndarray, state: np.ndarray, used: int
) -> int:
    """Keep the keys of the period that ends, if they began `since` then or later, and return their number."""
    for slot in range(used - 1, -1, -1):  # last first, so that every probe still passes what it passed on entering
        index[probe(keys[slot], index, keys)] = 0
    kept = 0
    for slot in range(used):
        if state[slot, width] > 0 and -state[slot, MINUS_SINCE] >= since:
            keys[kept] = keys[slot]
            for column in range(len(empty)):
                recent = width <= column < 2 * width
                state[kept, column] = empty[column] if recent else state[slot, column + width * (column < width)]
            kept += 1
    enter_all(keys[:kept], index)
    return kept


@kernel(_nrt=False)
def _keep(kept: np.ndarray, keys: np.ndarray, state: np.ndarray) -> int:
    """Move these to the front, and count them."""
    count = 0
    for slot in range(len(kept)):
        keys[count] = keys[slot]
        for column in range(state.shape[1]):
            state[count, column] = state[slot, column]
        count += kept[slot]
    return count


@kernel(_nrt=False)
def _accumulate(
    first: int, wanted: np.ndarray, clock: np.ndarray, starts: np.ndarray, rarity: np.ndarray, interim: np.ndarray,
    totals: np.ndarray, has_recent: bool, slots: np.ndarray,
    is_max: np.ndarray, empty: np.ndarray, index: np.ndarray, keys: np.ndarray, state: np.ndarray, counters: np.ndarray,
    keep_slots: bool, period: int,
) -> int:  # fmt: skip
    """Returns the row at which it stopped: the table is full, or with `keep_slots` a new period would move them."""
    width, is_large = len(is_max), len(keys) > _CACHED
    begin = (counters[EPOCH] - 1) * period  # a period early, for late rows at the turn of one
    for row in range(first, len(wanted)):
        place = np.uint64(row)
        if is_large and row + 2 * AHEAD < len(wanted):
            prefetch(index, start(wanted[place + np.uint64(2 * AHEAD)], index))
            soon = max(index[start(wanted[place + np.uint64(AHEAD)], index)] - 1, 0)
            prefetch(keys, soon)
            prefetch(state, soon * len(empty))
            prefetch(state, soon * len(empty) + 2 * width - 1)
        if not begin <= clock[place] < begin + 2 * period:
            if keep_slots and row > first:
                return row
            epoch = clock[place] // period
            passed, begin = epoch - counters[EPOCH], (epoch - 1) * period
            # After a gap, only keys stay that began after it, while the clock still doubted it.
            since = -np.inf if passed == 1 else begin / SECOND if passed > 0 else np.inf
            counters[USED], counters[EPOCH] = _roll(since, width, empty, index, keys, state, counters[USED]), epoch
        at = probe(wanted[place], index, keys)
        if not index[at]:
            if counters[USED] == len(keys):
                return row
            keys[counters[USED]], new = wanted[place], state[counters[USED]]
            for column in range(len(empty)):
                new[column] = empty[column]
            counters[USED] += 1
            index[at] = counters[USED]
        slots[place], counts = index[at] - 1, not interim[place]
        wholes, recents = state[np.uint64(slots[place])], state[np.uint64(slots[place]), width:]
        minus_start = starts[place] / -SECOND
        totals[0, place], totals[1, place] = wholes[COUNT] + 1, -max(wholes[MINUS_SINCE], minus_start)
        if counts:
            _count_row(wholes, minus_start, rarity[place])
            _count_row(recents, minus_start, rarity[place])
        for column in range(RARITY + 1, width):
            whole, recent, value = wholes[column], recents[column], totals[column - 1, place]
            recent_value = totals[-1, place] if has_recent else value
            new_whole = max(whole, value) if is_max[column] else whole + value
            new_recent = max(recent, recent_value) if is_max[column] else recent + recent_value
            totals[column - 1, place] = new_whole
            if width == RARITY + 2:
                totals[-2, place], totals[-1, place] = new_whole - max(whole, 0), new_recent - max(recent, 0)
            if counts:
                wholes[column], recents[column] = new_whole, new_recent
    return len(wanted)


@helper
def _count_row(totals: np.ndarray, minus_start: float, rarity: float) -> None:
    totals[COUNT] += 1
    totals[MINUS_SINCE], totals[RARITY] = max(totals[MINUS_SINCE], minus_start), max(totals[RARITY], rarity)
