"""Captures as one stream of packets: files follow each other, and those that overlap in time are merged."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import SECOND, Traffic, confirmed_clock
from vedette.errors import VedetteError
from vedette.names.events import as_events, normalised
from vedette.names.join import NameJoin
from vedette.packets.decoding import Batch
from vedette.packets.reader import CaptureReader
from vedette.packets.repeats import Repeats
from vedette.packets.timers import MAX_STEP
from vedette.sources.ordering import Part
from vedette.sources.readers import Frames, Reader, Reading
from vedette.sources.streams import File

MAX_OPEN = 16  # captures merged at one moment
_SEAM = 1000  # microseconds by which a rotated capture may reach into the next
_MIN_RECORDS = 1 << 15  # lookups and leases worth the fixed cost of a call to the join, if no connection needs them


class _Open(NamedTuple):
    """A capture's packets that are read but not yet taken, the time that they reach, and the rest."""

    batch: Batch
    reached: int
    rest: Iterator[Batch]


def part(files: list[File], account: Account, join: NameJoin, reader: Reader, **options: bool) -> Part:
    """The connections in these captures. Lookups and leases go to the `join`; `options` are `CaptureReader`'s."""
    starts = {file: round((file.first_time or 0) * SECOND) for file in files}
    on_disk = all(file.size is not None for file in files)
    (opener,) = reader([Reading(files if on_disk else [], partial(_read, starts, options))], account)
    return Part(min(starts.values()), min(starts.values()), lambda others: _connections(opener(others), join))


def _read(starts: dict[File, int], options: dict[str, bool], account: Account, _: int) -> Frames:
    reader, failures = CaptureReader(account, **options), list[VedetteError]()

    def batches(file: File) -> Iterator[Batch]:
        try:
            with file.open(account) as stream:
                yield from reader.decoder(file.name).read(stream)
        except VedetteError as error:  # the other captures are read first
            failures.append(error)

    for batch in _merged(starts, batches, account):
        yield from with_events(reader.take(batch), reader, _MIN_RECORDS)
    yield from with_events(reader.flush(), reader)
    if failures:
        raise failures[0]


def with_events(frames: Iterator[pl.DataFrame], reader: CaptureReader, min_records: int = 0) -> Frames:
    """A reader's frames, each followed by the leases and lookups that came before it."""
    for rows in chain(frames, [pl.DataFrame()]):
        if not len(rows) and reader.waiting_records < min_records:
            return
        records = {"dhcp": reader.take_leases(), "dns": reader.take_lookups()}
        yield normalised(rows), *(as_events(kind, events) for kind, events in records.items() if len(events))


def _connections(frames: Frames, join: NameJoin) -> Iterator[pl.DataFrame]:
    """The connections, each frame once the join has its events.

    One flow may hold any number of lookups. If too many wait, a frame without columns follows, to let them out.
    """
    for rows, *events in frames:
        for each in events:
            join.add(each)
        if len(rows) or join.is_crowded:
            yield rows


def live_traffic(frames: Iterator[pl.DataFrame], reader: CaptureReader, join: NameJoin) -> Iterator[Traffic]:
    """A live reader's frames with their names, and all the lookups so far."""
    batches = map(join.feed_live, chain(_connections(with_events(frames, reader), join), [pl.DataFrame()]))
    return (batch for batch in batches if not batch.is_empty)


def _merged(starts: dict[File, int], batches: Callable[[File], Iterator[Batch]], account: Account) -> Iterator[Batch]:
    """Each file is opened once those before it have ended, or are about to pass its start."""
    waiting = deque(sorted(starts, key=starts.__getitem__))
    opened: list[_Open] = []
    repeats = Repeats(account, 2 * min(len(starts) - 1, MAX_OPEN) + 2)
    while waiting or opened:
        slowest = min(opened, key=lambda each: each.reached, default=None)
        if not slowest or (waiting and slowest.reached > starts[waiting[0]] + _SEAM):
            if not slowest or len(opened) < MAX_OPEN:
                opened += _next(batches(waiting.popleft()))
                continue
            account.note(f"More than {MAX_OPEN} captures overlap in time, so some were read out of order.")
        taken, left = [], []
        for each in opened:
            packets = each.batch.packets
            count = len(packets) if each is slowest else confirmed_clock(packets["time"]).searchsorted(slowest.reached)
            new = repeats.unseen(packets[:count], each.rest) if count and len(starts) > 1 else packets[:count]
            taken += [each.batch._replace(packets=new)] if len(new) else []
            left.append(each._replace(batch=each.batch._replace(packets=packets[count:])))
        yield from [_interleaved(taken)] if len(taken) > 1 else taken
        opened = [still for each in left for still in ([each] if len(each.batch.packets) else _next(each.rest))]


def _next(batches: Iterator[Batch]) -> list[_Open]:
    """A capture with its next batch, unless it has ended. A wild last time is not believed."""
    if (batch := next(batches, None)) is None:
        return []
    before, last = batch.packets["time"][-2:][[0, -1]].tolist()
    return [_Open(batch, last if last - before < MAX_STEP else before, batches)]


def _interleaved(batches: list[Batch]) -> Batch:
    """One batch in order of time. The packets of each keep their own order."""
    packets = np.concatenate([batch.packets for batch in batches], dtype=batches[0].packets.dtype)
    offsets = np.cumsum([0, *(len(batch.block) for batch in batches[:-1])])
    packets["start"] += np.repeat(offsets, [len(batch.packets) for batch in batches])
    order = np.argsort(np.concatenate([confirmed_clock(batch.packets["time"]) for batch in batches]), kind="stable")
    block = np.concatenate([batch.block for batch in batches])
    return Batch(block, packets.take(order), any(batch.has_fragments for batch in batches))
