"""The join's memory: bounded tables of events, searched a batch at a time.

A table grows until it holds `limit` rows and is then compacted. That happens at a row count, not at the end of a batch,
so what is shed does not depend on the size of batches.
"""

import secrets
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import DAY, MINUTE, NAME_COLUMNS, SECOND, end_times, nulls, start_times
from vedette.names.events import CLOCK, DISORDER, ID, LOGGED, NEVER

_MIN_GROWTH = 100_000  # rows between two compactions, and at least half of those kept
_MAX_CHUNKS = 32  # a live table gets a few rows at a time
_LONGEST_CONNECTION = DAY  # for which events are kept past their age: a connection is logged when it ends
_SETTLED = MINUTE  # after which no event is expected to arrive between two others
# How far a handshake may lie outside a connection that another sensor timed. Suricata logs one some time afterwards.
_BEFORE_START, _AFTER_END = SECOND // 10, 5 * SECOND
_SEED = secrets.randbits(63)


class Table:
    """Rows in the order of their clock. `last` is when each was last confirmed, and the stalest are shed first."""

    def __init__(self, what: str, schema: Mapping[str, Any], max_age: int, capacity: int, account: Account) -> None:
        self.what, self.max_age, self.capacity, self.account = what, max_age, capacity, account
        self._schema = pl.Schema({**schema, "last": pl.Int64, CLOCK: pl.Int64})
        self._rows, self._kept = self._keyed(self._schema.to_frame()), 0

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def due(self) -> int:
        """The clock of the event that fills the table."""
        return self._rows[CLOCK][self._limit - 1] if len(self) >= self._limit else NEVER

    def compact(self) -> None:
        full, rest = self._rows[: self._limit], self._rows[self._limit :]
        now = full[CLOCK][(self._kept + self._limit) // 2]  # the middle of the new rows, which no wild time can be
        last = self._needed_until(full, now)
        full = full.with_columns_seq(last=last).filter(last >= max(now - self.max_age - _LONGEST_CONNECTION, 1 - NEVER))
        if (surplus := len(full) - self.capacity) > 0:
            self.account.count(f"{self.what} evicted: the limit is {self.capacity:,}", surplus)
            full = full.filter(pl.col("last").rank("ordinal") > surplus)
        self._rows, self._kept = pl.concat([full, rest], rechunk=True), len(full)

    def rewind(self, now: int) -> None:
        """Put every event before `now`, and before the start of any connection still open. They keep their order."""
        since = pl.col("^since$").clip(upper_bound=now - _LONGEST_CONNECTION)
        self._rows = self._rows.with_columns(since, pl.col("last", CLOCK).clip(upper_bound=now))

    def state(self) -> pl.DataFrame:
        compacted = pl.int_range(pl.len()) < self._kept
        return self._rows.select(self._schema.names()).rename({CLOCK: "clock"}).with_columns(compacted=compacted)

    def restore(self, state: pl.DataFrame) -> None:
        self._rows = self._keyed(state.rename({"clock": CLOCK}).select(self._schema.names()).cast(self._schema))
        self._kept = int(state["compacted"].sum())

    @property
    def _limit(self) -> int:
        return self._kept + max(min(_MIN_GROWTH, self.capacity), self._kept // 2)

    def _append(self, rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        rows = self._keyed(rows.select(self._schema.names()))
        place = self._kept + self._rows[CLOCK][self._kept :].search_sorted(int(rows[CLOCK].to_numpy().min()), "right")
        later = self._rows[place:].vstack(rows)
        self._rows = self._rows[:place].vstack(
            later if later[CLOCK].is_sorted() else later.sort(CLOCK, maintain_order=True)
        )
        if self._rows.n_chunks() > _MAX_CHUNKS:
            self._rows = self._rows.rechunk()
        while len(self) > self._limit + max(self.capacity, 4 * _MIN_GROWTH):  # a flood that no connection follows
            self.compact()

    def _keyed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with their hashes, which are not stored."""
        raise NotImplementedError

    def _needed_until(self, rows: pl.DataFrame, now: int) -> np.ndarray:
        """Each row's new `last`, or -NEVER if it can no longer change a result."""
        raise NotImplementedError


class History(Table):
    """What a key meant at each time: which name an address answered to, or which device held it."""

    def __init__(
        self, what: str, keys: tuple[str, ...], value: Any, max_age: int, capacity: int, account: Account
    ) -> None:
        self._keys = keys
        schema = {**dict.fromkeys(keys, pl.String), "value": value, "since": pl.Int64}
        super().__init__(what, schema, max_age, capacity, account)

    def add(self, events: pl.DataFrame) -> None:
        """Take the keys, `value`, `ts` and the clocks."""
        since = counts_from()
        self._append(events.with_columns(since=since, last=since))

    def at(self, keys: pl.DataFrame, times: np.ndarray, only: np.ndarray | slice = np.s_[:]) -> pl.Series:
        """The latest value of each key at its time, unless that is older than `max_age`, or not among `only`."""
        if not len(self):
            return nulls("value", len(keys), self._schema["value"])
        known = (self._rows[name].to_numpy() for name in ("key", "since"))
        wanted, places = keys[only].select_seq(_hash(keys.columns)).to_series().to_numpy(), np.full(len(keys), -1)
        places[only] = _searches().latest_known(wanted, times[only], *known)
        is_recent = times - self._rows["last"].to_numpy()[places] <= self.max_age
        return self._rows["value"][_or_null(places, is_recent)]

    def _keyed(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(key=_hash(self._keys))

    def _needed_until(self, rows: pl.DataFrame, now: int) -> np.ndarray:
        """A row that repeats the one before it only renews that one."""
        order = _searches().by_key_and_time(rows["key"].to_numpy(), rows["since"].to_numpy())
        columns = rows.select("key", _hash(["value"]), "since", "last")
        key, value, since, last = (column.to_numpy()[order] for column in columns)
        repeats = (key[1:] == key[:-1]) & (value[1:] == value[:-1]) & (since[1:] - last[:-1] <= self.max_age)
        firsts = np.flatnonzero(np.append(True, ~(repeats & (since[1:] < now - _SETTLED))))
        renewed = np.full(len(rows), -NEVER)
        renewed[order[firsts]] = np.maximum.reduceat(last, firsts)
        return renewed


class Handshakes(Table):
    """Events that belong to one connection each, until that connection has come."""

    def __init__(self, what: str, schema: Mapping[str, Any], max_age: int, capacity: int, account: Account) -> None:
        schema = {name: dtype for name, dtype in schema.items() if name != "ts"}
        self._values = [name for name in schema if name in NAME_COLUMNS or name == "certificate"]
        super().__init__(what, {**schema, "joined": pl.Boolean}, max_age, capacity, account)

    def add(self, events: pl.DataFrame) -> None:
        self._append(events.with_columns(last=pl.col("ts").to_physical(), joined=False))

    def first(self, rows: pl.DataFrame, horizons: np.ndarray) -> pl.DataFrame:
        """The first event of each connection: by its id, or else by its endpoints and time."""
        asked, known = rows.select(id=_id(), sensor=_sensor()), self._rows
        sensor, theirs, clock = asked["sensor"].to_numpy(), known["sensor"].to_numpy(), known[CLOCK].to_numpy()
        by_id = _searches().first_known(asked["id"].fill_null(1).to_numpy(), known["id"].fill_null(0).to_numpy())
        places = _or_null(by_id, clock[by_id] <= horizons)
        if not sensor.min() == sensor.max() == theirs.min() == theirs.max() != 0:
            keys, times = rows.select(_endpoints()).to_series().to_numpy(), known["last"].to_numpy()
            # The next is the latest, once time runs backwards.
            near = _searches().latest_known(
                keys, _BEFORE_START - start_times(rows), known["key"].to_numpy()[::-1], -times[::-1]
            )
            near = np.where(near < 0, near, len(known) - 1 - near)
            # A sensor that gave both an id has said that they are different connections.
            may_match = (sensor == 0) | (sensor != theirs[near])
            fits = (clock[near] <= horizons) & may_match & (times[near] <= end_times(rows) + _AFTER_END)
            places = places.fill_null(_or_null(near, fits))
        ended = places.filter(~rows["partial"]) if "partial" in rows else places
        joined = known["joined"].to_numpy(writable=True)
        joined[ended.drop_nulls().to_numpy()] = True
        self._rows = known.with_columns(joined=joined)
        return pl.DataFrame([_gathered(known[name], places) for name in self._values])

    def _keyed(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(id=_id(), sensor=_sensor(), key=_endpoints())

    def _needed_until(self, rows: pl.DataFrame, now: int) -> np.ndarray:
        connections = rows["id"].fill_null(rows["key"]).to_numpy()
        return np.where(_searches().any_of_key(connections, rows["joined"].to_numpy()), -NEVER, rows["last"].to_numpy())


def counts_from() -> pl.Expr:
    """An event's time; but one that was logged very late counts only for connections that can wait for it."""
    return pl.max_horizontal(pl.col("ts").to_physical(), pl.col(LOGGED) - DISORDER)


def _searches() -> ModuleType:
    from vedette.names import searches  # which loads Numba

    return searches


def _gathered(column: pl.Series, places: pl.Series) -> pl.Series:
    return nulls(column.name, len(places), column.dtype) if column.null_count() == len(column) else column[places]


def _or_null(places: np.ndarray, fits: np.ndarray) -> pl.Series:
    return pl.Series(places.astype(np.uint32)).set(pl.Series((places < 0) | ~fits), None)


def _hash(columns: Any) -> pl.Expr:
    first, *rest = (pl.col(name).hash(_SEED + at) for at, name in enumerate(columns))
    return sum(rest, first)


def _id() -> pl.Expr:
    return pl.when(pl.col(ID).is_not_null()).then(pl.col(ID).hash(_SEED))


def _sensor() -> pl.Expr:
    """Whose id a row has: none, Zeek's, which starts with a letter, or Suricata's, which is a number."""
    return ((pl.col(ID) < "A").cast(pl.UInt8) + 1).fill_null(0)


def _endpoints() -> pl.Expr:
    """The same in both directions, as an alert has the direction of its packet."""
    src, dst = (_hash([f"{side}_ip", f"{side}_port"]).hash(_SEED) for side in ("src", "dst"))
    return src + dst
