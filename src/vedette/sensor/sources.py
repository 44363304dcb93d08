"""All of a sensor's sources as one stream: in order of time, with names from any of them, each connection once."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette import container
from vedette.account import Account
from vedette.connections import STEP_LAG, Traffic, start_times
from vedette.errors import VedetteError
from vedette.sensor import merge
from vedette.sensor.feed import Batch, Feed
from vedette.sensor.lane import Lane, feed_position
from vedette.sensor.live_names import LiveNames
from vedette.sensor.overlap import Earlier, Overlap
from vedette.sensor.position import load_position, pack_position
from vedette.store.database import Database
from vedette.store.history_files import CONNECTIONS, LOOKUPS

MAX_REMOVED = 16  # sources whose positions are kept, in case they come back
_OUT_OF_STEP = "#out of step"


class Arrival(NamedTuple):
    """What is analysed between two moments at which a checkpoint may be taken."""

    rows: pl.DataFrame
    lookups: pl.DataFrame | None = None  # as in `Traffic`
    begins_file: bool = False
    is_late: bool = False  # some rows are behind another source's, which is no step of the clock
    out_of_step: Traffic | None = None  # far from the other sources' time; for windows of its own


class Sources:
    """`needs` holds the columns without which a source's rows cannot be analysed, and have to wait."""

    def __init__(self, feeds: Sequence[Feed], store: Database | None = None) -> None:
        self.feeds = list({feed.name: feed for feed in feeds}.values())
        self.name, self.are_several = ", ".join(feed.name for feed in self.feeds), len(self.feeds) > 1
        self.needs: Collection[str] = ()
        self.account, self._names, self._store = Account(), LiveNames(), store
        self._lanes = [Lane(feed, at, is_alone=not self.are_several) for at, feed in enumerate(self.feeds, 1)]
        self._name_lanes: list[Lane] = []  # those that had no connections at the start
        self._removed: dict[str, bytes] = {}
        self._overlaps: dict[str, Overlap] = {}
        for feed in self.feeds:
            feed.names = self._names
        if self.are_several:
            self._combine()

    @property
    def pause(self) -> float:
        return min(feed.pause for feed in self.feeds)

    @property
    def is_live(self) -> bool:
        return any(feed.is_live for feed in self.feeds)

    @property
    def needs_checkpoint(self) -> bool:
        return any(lane.needs_checkpoint for lane in self._lanes)

    @property
    def failure(self) -> Exception | None:
        """Set once no source can be read."""
        return self._lanes[0].failure if all(lane.failure for lane in self._lanes) else None

    @property
    def accounts(self) -> list[tuple[str, Account]]:
        """Each with the name of its source, if that needs saying."""
        own = [(feed.name if self.are_several else "", feed.account) for feed in self.feeds]
        return [*own, ("", self._names.account), ("", self.account)]

    def restore(self, position: bytes | None, stream: str | None = None) -> bool:
        """Carry on from `position`. Says whether any source was among the last run's, whose `stream` had this name."""
        stored = load_position(position)
        if not stored or "sources" not in stored.facts:
            if stored and position:
                self._restore_version_1(position, stored.facts["name"])
            return any(feed.name == stream for feed in self.feeds)
        facts, parts = stored.facts, stored.parts
        self._removed = {name: parts[f"sources.{at}"].tobytes() for at, name in enumerate(facts["sources"])}
        known = {name: own for name, content in self._removed.items() if (own := load_position(content))}
        last_number = max(lane.facts["number"] for lane in known.values())
        for lane in self._lanes:
            if own := known.get(lane.feed.name):
                lane.number = own.facts["number"]
                lane.restore(own)
                del self._removed[lane.feed.name]
            else:
                lane.number = last_number = last_number + 1
                for other in filter(None, map(feed_position, known.values())):
                    lane.feed.inherit(other)
        added = [lane for lane in self._lanes if lane.feed.name not in facts["active"]]
        if len(added) == len(self._lanes):
            return False
        self._names.restore(container.under("names", parts), [feed.name for feed in self.feeds])
        for kind, overlap in self._overlaps.items():
            overlap.restore(container.under(kind, parts))
        if self._store:
            earlier = Earlier(self._store.get_value("history rows") or 0, merge.reference(self._lanes))
            for lane in added:
                lane.earlier = earlier
        return True

    def start(self) -> None:
        for lane in self._lanes:
            lane.start()
        if self.failure:
            raise self.failure

    def sample(self) -> pl.DataFrame | None:
        return next((rows for feed in self.feeds if (rows := feed.sample()) is not None), None)

    def read(self) -> Iterator[Arrival]:
        """What has come since the last call."""
        for lane in self._lanes:
            lane.look(early=self.pause)
        if self.are_several:
            yield from self._merged()
        else:
            yield from self._single(self._lanes[0].batches())
        working = (lane for lane in self._usable() if not lane.failure)
        if not any(lane.is_busy or lane.feed.is_behind or len(lane.held) for lane in working):
            yield from self._lookups()

    def finish(self) -> Iterator[Arrival]:
        """Stop. Rows that a log's backlog precedes stay in the position."""
        if not self.are_several:
            yield from self._single(self._lanes[0].last_batches())
        else:
            for lane in self._lanes:
                for batch in lane.last_batches():
                    lane.hold(batch.rows)
            before = merge.reference(self._lanes)
            if merged := merge.take(self._usable(), is_last=True):
                yield self._arrival(merged, before)
        if self.is_live and not any(lane.is_busy for lane in self._lanes):
            yield from self._lookups()

    def abandon(self) -> None:
        """Stop, with no checkpoint to follow. The next run reads everything since the last."""
        for lane in self._lanes:
            for _ in lane.last_batches():
                pass

    def position(self) -> bytes:
        lanes = dict(list(self._removed.items())[-MAX_REMOVED:])
        lanes |= {lane.feed.name: lane.position() for lane in self._lanes}
        parts = {f"sources.{at}": np.frombuffer(content, np.uint8) for at, content in enumerate(lanes.values())}
        parts |= container.nested("names", self._names.state())
        for kind, overlap in self._overlaps.items():
            parts |= container.nested(kind, overlap.state())
        return pack_position({"sources": list(lanes), "active": [feed.name for feed in self.feeds]}, parts)

    def release(self) -> None:
        """The latest `position` is safe in the store."""
        for lane in self._lanes:
            lane.release()

    def _combine(self) -> None:
        self._name_lanes = [lane for lane in self._lanes if lane.feed.gives_only_names()]
        for feed in self.feeds:
            feed.join_others(have_connections=len(self._name_lanes) < len(self._lanes))
        self._overlaps[CONNECTIONS] = Overlap(CONNECTIONS, self.account, self._store)
        if sum(feed.gives_names for feed in self.feeds) > 1:
            self._overlaps[LOOKUPS] = Overlap(LOOKUPS, self.account, self._store)
            self._names.without_repeats = self._first_events

    def _restore_version_1(self, position: bytes, name: str) -> None:
        """That had one source, whose own position was all that it stored."""
        for lane in self._lanes:
            (lane.resume_from if lane.feed.name == name else lane.feed.inherit)(position)

    def _usable(self) -> list[Lane]:
        """The lanes whose rows have the columns that are needed. The others have failed, until the model changes."""
        usable = []
        for lane in self._lanes:
            if self.are_several and len(lane.held) and (lacking := sorted(lane.lacks.intersection(self.needs))):
                message = f"it lacks {', '.join(lacking)}, which the model needs; train on every source together"
                lane.fail(VedetteError(f"{lane.feed.name}: {message}"))
            else:
                usable.append(lane)
        return usable

    def _single(self, batches: Iterator[Batch]) -> Iterator[Arrival]:
        (lane,) = self._lanes
        if len(lane.held):  # since it was one of several
            yield Arrival(*self._names.named(lane.take(len(lane.held))))
        for rows, begins_file in batches:
            lane.advance(rows)
            self._names.notice_step(rows)
            yield Arrival(*self._names.named(rows), begins_file)

    def _merged(self) -> Iterator[Arrival]:
        while True:
            moved = [lane.fill() for lane in self._usable()]
            lanes, before = self._usable(), merge.reference(self._lanes)
            if not (merged := merge.take(lanes)):
                yield from [Arrival(pl.DataFrame())] * any(moved)  # so that a checkpoint comes, which empties spools
                return
            yield self._arrival(merged, before)
            if not any(lane.is_busy for lane in lanes):
                return
            for lane in lanes:
                lane.look()

    def _arrival(self, merged: merge.Merged, before: int) -> Arrival:
        """`before` is the time that the sources had reached before these rows."""
        rows = merged.rows.with_columns(pl.Series(_OUT_OF_STEP, merged.out_of_step))
        if sum(lane.clock is not None or lane not in self._name_lanes for lane in self._lanes) > 1:
            rows = rows.filter(self._overlaps[CONNECTIONS].firsts(rows, merged.sources, self._added()))
        rows = rows.drop(self._left_out(), strict=False)
        if not merged.is_late:
            self._names.notice_step(rows.remove(pl.col(_OUT_OF_STEP)))
        rows, lookups = self._names.named(rows)
        return self._split(rows, lookups, before)._replace(is_late=merged.is_late)

    def _left_out(self) -> set[str]:
        """The measures that some source lacks. As in `detect`, the others' rows do without them too."""
        lanes = [lane for lane in self._usable() if lane.clock is not None]
        for lane in lanes:
            if lost := sorted({name for other in lanes for name in lane.lacks - other.lacks}):
                self.account.note(f"Left out for every source, since {lane.feed.name} lacks them: {', '.join(lost)}.")
        return {name for lane in lanes for name in lane.lacks}

    def _lookups(self) -> Iterator[Arrival]:
        for rows, lookups in self._names.rest():
            yield self._split(rows, lookups, merge.reference(self._lanes))

    def _split(self, rows: pl.DataFrame, lookups: pl.DataFrame | None, now: int) -> Arrival:
        """Set apart the rows that are marked as out of step, and the lookups from long before `now`."""
        if not self.are_several:
            return Arrival(rows, lookups)
        other_rows, other_lookups = pl.DataFrame(), None
        if _OUT_OF_STEP in rows:
            is_out, rows = rows[_OUT_OF_STEP], rows.drop(_OUT_OF_STEP)
            rows, other_rows = rows.filter(~is_out), rows.filter(is_out)
        if lookups is not None:
            is_old = start_times(lookups) < now - STEP_LAG
            lookups, other_lookups = lookups.filter(~is_old), lookups.filter(is_old)
        other = Traffic(other_rows, other_lookups)
        return Arrival(rows, lookups, out_of_step=None if other.is_empty else other)

    def _first_events(self, source: str, events: pl.DataFrame) -> pl.DataFrame:
        """The events, without the lookups that another source has reported."""
        is_lookup = (events["kind"] == "dns").to_numpy()
        if not is_lookup.any():
            return events
        (number,) = (lane.number for lane in self._lanes if lane.feed.name == source)
        lookups, is_kept = events.filter(is_lookup), ~is_lookup
        is_kept[is_lookup] = self._overlaps[LOOKUPS].firsts(lookups, np.full(len(lookups), number), self._added())
        return events.filter(is_kept)

    def _added(self) -> dict[int, Earlier]:
        return {lane.number: lane.earlier for lane in self._lanes if lane.earlier}
