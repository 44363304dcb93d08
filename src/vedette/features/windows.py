"""What one connection cannot tell: how many like it came in the last seconds, minute and hour.

Connections enter a ring in arrival order and leave each window as the clock moves on, so every count is exact and
depends on the last hour alone. Failed and answered connections are counted apart: a visitor who gets through during a
flood, or a scanning host's own DNS, does not inherit the attack's numbers.
"""

import secrets
from collections.abc import Mapping

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import HOUR, MINUTE, SECOND, start_times
from vedette.features.clock import COLUMNS, DOUBTED_STEP, TRUSTED_STEP, Clock
from vedette.features.traffic import COUNTS
from vedette.kernels.index import Column, read_only
from vedette.kernels.jit import helper, kernel
from vedette.kernels.prefetch import prefetch
from vedette.kernels.records import to_frame, to_records
from vedette.kernels.table import bucket, find, insert, mix, new_table, remove, zeros

CAPACITY = 1 << 19  # connections remembered; past it the oldest leave early
IN_MINUTE, IN_HOUR, IN_BURST = range(3)  # the windows
LENGTHS = (MINUTE, HOUR, 5 * SECOND)
MIN_BEAT = 2 * SECOND  # a shorter gap is a retry or a parallel connection, which belongs to the same beat
JITTER = 0.25  # the share by which a gap may differ from the one before, and be on the beat
MIN_BEAT_SHARE = 0.25  # of a channel's connections; at random times, one in eight falls on the beat by chance

# What a connection is counted under. A channel, one source, destination and port, is in a group of each of the next
# three kinds. A pair's group is in turn in its source's, and a target's port in its port's.
PAIR, SOURCE_PORT, TARGET_PORT, SOURCE, PORT, CHANNEL = range(6)
_AHEAD = 8  # rows by which memory is prefetched
_CHUNK = 1024  # rows, whose keys stay in the processor's cache between hashing and use
_FAILED = np.uint64(1 << 32)  # the bit that sets the keys of failed connections apart

_FEATURES = np.dtype([(name, np.float32) for name in COUNTS])

# What a checkpoint holds of a connection, in the order of `_slide`'s arguments.
_STORED = np.dtype(
    [
        ("start", np.int64), ("clock", np.int64), ("src_id", np.uint64), ("dst_id", np.uint64), ("src_bytes", np.int64),
        ("port_id", np.uint32), ("failed", np.bool_), ("partial", np.bool_), ("beat", np.bool_), ("gap", np.int64),
        ("era", np.uint32),
    ]
)  # fmt: skip
_EVENT = np.dtype(
    [*((name, _STORED[name]) for name in ("start", "clock", "src_bytes", "gap", "beat")), ("channel", np.uint32)],
    align=True,
)
_IDENTITY = np.dtype([(name, _STORED[name]) for name in ("src_id", "dst_id", "port_id", "era", "failed")])
_CHANNEL = [  # with its key and link, this fills one cache line
    ("groups", np.uint32, (3,)),
    ("connections", np.int32, (2,)),  # IN_MINUTE and IN_HOUR
    ("gaps", np.int32),  # connections in the hour that have a gap
    ("beats", np.int32),  # those of them that are on the beat
    ("sent", np.int64),  # bytes in the hour
    ("start", np.int64),  # of the latest connection
    ("gap", np.int64),  # of the latest that had one
]
_GROUP = [  # and this half of one
    ("above", np.uint32),  # the group that it is in, if any
    ("members", np.int32, (2,)),  # its channels IN_MINUTE, and its channels or groups IN_HOUR
    ("connections", np.int32),  # IN_MINUTE
    ("burst", np.int32),  # connections IN_BURST; kept for a source's port
]
_RING = np.dtype([("head", np.int64), ("tails", np.int64, (3,)), ("shed", np.int64), ("seed", np.uint64)])


class Windows:
    """Adds the clock's COLUMNS and the COUNTS to batches that have the columns of `identify`."""

    def __init__(self, account: Account, capacity: int = CAPACITY) -> None:
        self.account = account
        self.clock, self._ring, self._events = Clock(account), np.zeros(1, _RING), zeros(capacity, _EVENT)
        self._ring["seed"] = secrets.randbits(64)
        self._identities = zeros(capacity + 1, _IDENTITY)  # by channel
        self._tables = (*new_table(4 * capacity, _CHANNEL), *new_table(5 * capacity, _GROUP))

    def add(self, frame: pl.DataFrame) -> pl.DataFrame:
        readings = self.clock.add(frame)
        given: dict[str, Column] = {name: frame[name] for name in _STORED.names or () if name in frame}
        given |= {"start": start_times(frame) + readings.clock_offset, "clock": readings.clock, "era": readings.era}
        counts = self._count(given, readings.lead, replay=False)
        frame = frame.with_columns_seq(*map(pl.Series, COLUMNS, readings), *map(pl.Series, COUNTS, counts))
        return frame if "src_bytes" in frame else frame.drop("upload_hour")

    def state(self) -> dict[str, pl.DataFrame]:
        """The clock and the last hour's connections, from which `restore` counts everything again."""
        ring = self._ring[0]
        events = self._events.take(np.arange(ring["tails"][IN_HOUR], ring["head"]) % len(self._events))
        rows = to_frame(events).with_columns(*to_frame(self._identities[events["channel"]]))
        rows = rows.with_columns_seq(partial=np.zeros(len(rows), np.bool_))
        return {"clock": self.clock.state(), "events": rows.select(_STORED.names)}

    def restore(self, state: dict[str, pl.DataFrame]) -> None:
        self.clock.restore(state["clock"])
        rows = to_records(state["events"], _STORED)
        self._count({name: rows[name] for name in state["events"].columns}, np.zeros(len(rows), np.int64), replay=True)

    def _count(self, given: Mapping[str, Column], lead: np.ndarray, replay: bool) -> np.ndarray:
        """The COUNTS, one row for each. What is not `given` is 0."""
        columns = (
            read_only(given[name] if name in given else np.zeros(len(lead), _STORED[name]), _STORED[name].type)
            for name in _STORED.names or ()
        )
        counts, keys = np.empty((len(COUNTS), len(lead)), np.float32), np.empty((6, _CHUNK), np.uint64)
        measured = np.empty(_CHUNK, _FEATURES)
        scratch = keys, measured, measured.view(np.float32).reshape(_CHUNK, -1)
        state = self._ring, self._events, self._identities, *self._tables
        _slide(*columns, read_only(lead, np.int64), replay, *state, *scratch, counts)
        what = f"connections evicted from the hourly window: the limit is {len(self._events):,}"
        self.account.count(what, int(self._ring["shed"][0]))
        self._ring["shed"] = 0
        return counts


@kernel(_nrt=False)
def _slide(
    start: np.ndarray, clock: np.ndarray, src_id: np.ndarray, dst_id: np.ndarray, src_bytes: np.ndarray,
    port_id: np.ndarray, failed: np.ndarray, partial: np.ndarray, beat: np.ndarray, gap: np.ndarray, era: np.ndarray,
    lead: np.ndarray, replay: bool, state: np.ndarray, events: np.ndarray, identities: np.ndarray,
    channel_heads: np.ndarray, channels: np.ndarray, heads: np.ndarray, groups: np.ndarray,
    keys: np.ndarray, measured: np.ndarray, measured_floats: np.ndarray, counts: np.ndarray,
) -> None:  # fmt: skip
    ring, mask = state[0], np.uint64(len(events) - 1)
    for top in range(0, len(start), _CHUNK):
        size = min(_CHUNK, len(start) - top)
        _hash(src_id[top : top + size], dst_id[top:], port_id[top:], failed[top:], era[top:], ring.seed, keys)
        for at in range(size):
            row = np.uint64(top + at)
            soon, later = min(at + _AHEAD, size - 1), min(at + 2 * _AHEAD, size - 1)
            _fetch_for(keys, soon, later, channel_heads, channels, heads, groups)
            for column in (start, clock, src_bytes, lead):
                prefetch(column, top + at + 4 * _AHEAD)
            if not partial[row]:
                _expire(clock[row], ring, events, channel_heads, channels, heads, groups)
            # An interim row is entered like any other, measured, and then taken out again.
            event = events[np.uint64(ring.head) & mask]
            event.start, event.clock, event.src_bytes = start[row], clock[row], src_bytes[row]
            event.gap, event.beat = (gap[row], beat[row]) if replay else (0, False)
            event.channel = find(channel_heads, channels, keys[CHANNEL, at])
            if not event.channel:
                event.channel = _open(keys, at, channel_heads, channels, heads, groups)
                own = identities[event.channel]
                own.src_id, own.dst_id, own.port_id = src_id[row], dst_id[row], port_id[row]
                own.era, own.failed = era[row], failed[row]
            elif not (replay or partial[row]):
                _mark_beat(event, channels[event.channel])
            channel = channels[event.channel]
            _count_in(IN_BURST, 1, event, channel, groups)
            _count_in(IN_MINUTE, 1, event, channel, groups)
            _count_in(IN_HOUR, 1, event, channel, groups)
            _measure(event, failed[row], lead[row], channel, heads, groups, measured[at])
            if partial[row]:
                _count_in(IN_BURST, -1, event, channel, groups)
                _count_in(IN_MINUTE, -1, event, channel, groups)
                _leave_hour(event, channel_heads, channels, heads, groups)
            else:
                channel.start, channel.gap = event.start, event.gap or channel.gap
                ring.head += 1
        for feature in range(len(counts)):
            out = counts[feature, top:]
            for at in range(size):
                out[at] = measured_floats[at, feature]


@helper
def _hash(
    src_id: np.ndarray, dst_id: np.ndarray, port_id: np.ndarray, failed: np.ndarray, era: np.ndarray,
    seed: np.uint64, keys: np.ndarray,
) -> None:  # fmt: skip
    """Each row's key of each kind. Short loops can be vectorised."""
    pairs, sources, ports, targets = keys[PAIR], keys[SOURCE], keys[PORT], keys[TARGET_PORT]
    for row in range(len(src_id)):
        salt = ~mix(seed + np.uint64(era[row]))  # mixed first, or the next era would equal the next address
        sources[row] = mix(src_id[row] ^ salt) ^ np.uint64(failed[row]) * _FAILED
    for row in range(len(src_id)):
        ports[row] = mix(mix(seed + np.uint64(era[row])) ^ np.uint64(port_id[row]) ^ np.uint64(failed[row]) * _FAILED)
    for row in range(len(src_id)):
        target = mix(dst_id[row] + seed)
        pairs[row], targets[row] = mix(sources[row] + target), target + ports[row]
    for row in range(len(src_id)):
        keys[CHANNEL, row], keys[SOURCE_PORT, row] = pairs[row] ^ ports[row], sources[row] ^ ports[row]


@helper
def _expire(
    now: int, ring: np.record, events: np.ndarray,
    channel_heads: np.ndarray, channels: np.ndarray, heads: np.ndarray, groups: np.ndarray,
) -> None:  # fmt: skip
    mask = np.uint64(len(events) - 1)
    prefetch(events, np.uint64(ring.head + 2 * _AHEAD) & mask)
    if ring.head:
        latest = events[np.uint64(ring.head - 1) & mask]
        if latest.start > latest.clock + TRUSTED_STEP:  # it ran ahead of the clock, which may have followed since
            latest.clock = min(latest.start, now)
    while _is_over(IN_BURST, now, ring, events):
        event = events[np.uint64(ring.tails[IN_BURST] - 1) & mask]
        _count_in(IN_BURST, -1, event, channels[event.channel], groups)
    while _is_over(IN_MINUTE, now, ring, events):
        event = events[np.uint64(ring.tails[IN_MINUTE] - 1) & mask]
        _count_in(IN_MINUTE, -1, event, channels[event.channel], groups)
        prefetch(channels, events[np.uint64(ring.tails[IN_MINUTE] + 2 * _AHEAD) & mask].channel)
        soon = channels[events[np.uint64(ring.tails[IN_MINUTE] + _AHEAD) & mask].channel]
        for kind in range(SOURCE):
            prefetch(groups, soon.groups[kind])
    while _is_over(IN_HOUR, now, ring, events):
        _fetch_after(ring.tails[IN_HOUR], events, channel_heads, channels, heads, groups)
        _leave_hour(events[np.uint64(ring.tails[IN_HOUR] - 1) & mask], channel_heads, channels, heads, groups)


@helper
def _is_over(window: int, now: int, ring: np.record, events: np.ndarray) -> bool:
    """Whether the oldest connection in a window must leave it. If so, the window's tail has moved past it."""
    if ring.tails[window] == ring.head:
        return False
    event = events[np.uint64(ring.tails[window] & len(events) - 1)]
    if event.clock + DOUBTED_STEP < event.start <= now + TRUSTED_STEP:  # it was doubted, and proved right
        event.clock = min(event.start, now)
    if abs(now - event.clock) < LENGTHS[window]:
        if ring.head - ring.tails[window] < len(events) - 1:
            return False
        ring.shed += window == IN_HOUR
    ring.tails[window] += 1
    return True


@helper
def _fetch_for(
    keys: np.ndarray, soon: int, later: int,
    channel_heads: np.ndarray, channels: np.ndarray, heads: np.ndarray, groups: np.ndarray,
) -> None:  # fmt: skip
    """Finding a key takes two steps through memory. Begin the first for a later row, and the second for a sooner."""
    prefetch(channel_heads, bucket(channel_heads, keys[CHANNEL, np.uint64(later)]))
    prefetch(channels, channel_heads[bucket(channel_heads, keys[CHANNEL, np.uint64(soon)])])
    for kind in range(SOURCE):
        prefetch(heads, bucket(heads, keys[kind, np.uint64(later)]))
        prefetch(groups, heads[bucket(heads, keys[kind, np.uint64(soon)])])


@helper
def _fetch_after(
    tail: int,
    events: np.ndarray,
    channel_heads: np.ndarray,
    channels: np.ndarray,
    heads: np.ndarray,
    groups: np.ndarray,
) -> None:
    """The same for removing a channel and its groups, which takes three."""
    mask = np.uint64(len(events) - 1)
    prefetch(events, np.uint64(tail + 6 * _AHEAD) & mask)
    prefetch(channels, events[np.uint64(tail + 3 * _AHEAD) & mask].channel)
    later = channels[events[np.uint64(tail + 2 * _AHEAD) & mask].channel]
    soon = channels[events[np.uint64(tail + _AHEAD) & mask].channel]
    prefetch(channel_heads, bucket(channel_heads, later.key))
    for kind in range(SOURCE):
        prefetch(groups, later.groups[kind])
        prefetch(heads, bucket(heads, groups[soon.groups[kind]].key))


@helper
def _open(
    keys: np.ndarray, at: int, channel_heads: np.ndarray, channels: np.ndarray, heads: np.ndarray, groups: np.ndarray
) -> np.uint32:
    """Make a row's channel, and those of its groups that are new too."""
    channel = insert(channel_heads, channels, keys[CHANNEL, at])
    for kind in range(SOURCE):
        group = find(heads, groups, keys[kind, at])
        if not group:
            group = insert(heads, groups, keys[kind, at])
            above = np.uint32(0)
            if kind != SOURCE_PORT:
                key = keys[SOURCE if kind == PAIR else PORT, at]
                above = find(heads, groups, key)
                if not above:
                    above = insert(heads, groups, key)
                    groups[above].above = 0
                groups[above].members[IN_HOUR] += 1
            groups[group].above = above
        groups[group].members[IN_HOUR] += 1
        channels[channel].groups[kind] = group
    return channel


@helper
def _leave_hour(
    event: np.record, channel_heads: np.ndarray, channels: np.ndarray, heads: np.ndarray, groups: np.ndarray
) -> None:
    channel = channels[event.channel]
    _count_in(IN_HOUR, -1, event, channel, groups)
    if channel.connections[IN_HOUR]:
        return
    remove(channel_heads, channels, event.channel)
    for kind in range(SOURCE):
        group = channel.groups[kind]
        while group:
            groups[group].members[IN_HOUR] -= 1
            if groups[group].members[IN_HOUR]:
                break
            remove(heads, groups, group)
            group = groups[group].above


@helper
def _mark_beat(event: np.record, channel: np.record) -> None:
    """A connection is on the beat if it follows its channel's last one after much the same gap as that one had."""
    gap = event.start - channel.start
    if abs(gap) >= MIN_BEAT:
        event.gap, event.beat = gap, (channel.gaps > 0) & (abs(gap - channel.gap) <= JITTER * gap)


@helper
def _count_in(window: int, change: int, event: np.record, channel: np.record, groups: np.ndarray) -> None:
    """A connection enters a window, with a `change` of 1, or leaves it, with -1."""
    if window == IN_BURST:
        groups[channel.groups[SOURCE_PORT]].burst += change
    elif window == IN_MINUTE:
        before = channel.connections[IN_MINUTE]
        channel.connections[IN_MINUTE] = before + change
        for kind in range(SOURCE):
            group = groups[channel.groups[kind]]
            group.members[IN_MINUTE] += change * (before == (change < 0))
            group.connections += change
            if kind != SOURCE_PORT:
                groups[group.above].connections += change
    else:
        channel.connections[IN_HOUR] += change
        channel.beats += change * event.beat
        channel.gaps += change * (event.gap != 0)
        channel.sent += change * event.src_bytes


@helper
def _measure(
    event: np.record, failed: bool, lead: int, channel: np.record, heads: np.ndarray, groups: np.ndarray, out: np.record
) -> None:
    pair, source_port = groups[channel.groups[PAIR]], groups[channel.groups[SOURCE_PORT]]
    target_port = groups[channel.groups[TARGET_PORT]]
    # A row far ahead of the clock has not emptied the windows, but by its own time it is alone in them.
    minute, hour = lead <= MINUTE, lead <= HOUR
    out.burst = source_port.burst if minute else 1
    out.repeats_minute = channel.connections[IN_MINUTE] if minute else 1
    out.ports_minute = pair.members[IN_MINUTE] if minute else 1
    out.fan_out_minute = source_port.members[IN_MINUTE] if minute else 1
    out.fan_in_minute = target_port.members[IN_MINUTE] if minute else 1
    out.target_minute = target_port.connections if minute else 1
    out.service_minute = groups[target_port.above].connections if minute else 1
    out.failures_minute = out.failure_rate = failed
    if failed and minute:
        source = groups[pair.above]
        answered = groups[find(heads, groups, source.key ^ _FAILED)].connections
        out.failures_minute, out.failure_rate = source.connections, source.connections / (source.connections + answered)
    out.repeats_hour = channel.connections[IN_HOUR] if hour else 1
    out.ports_hour = pair.members[IN_HOUR] if hour else 1
    out.fan_out_hour = source_port.members[IN_HOUR] if hour else 1
    out.beats_hour = channel.beats if hour and channel.beats >= MIN_BEAT_SHARE * channel.connections[IN_HOUR] else 0
    out.upload_hour = channel.sent if hour else event.src_bytes
