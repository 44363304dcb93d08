"""What one connection cannot tell: how many like it came in the last seconds, minute and hour.

Connections enter a ring in arrival order and leave each window as the clock moves on, so every count is exact and
depends on the last hour alone. Failed and answered connections are counted apart: a visitor who gets through during a
flood, or a scanning host's own DNS, does not inherit the attack's numbers.
"""

import secrets

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import HOUR, MINUTE, SECOND, start_times
from vedette.features.clock import DOUBTED_STEP, TRUSTED_STEP, Clock, columns_of
from vedette.features.traffic import COUNTS
from vedette.kernels.jit import helper, kernel
from vedette.kernels.prefetch import prefetch
from vedette.kernels.records import to_frame, to_records
from vedette.kernels.table import bucket, find, insert, mix, new_table, remove

CAPACITY = 1 << 19  # connections remembered; past it the oldest leave early
IN_MINUTE, IN_HOUR, IN_BURST = range(3)  # the windows
_WINDOWS = (IN_BURST, IN_MINUTE, IN_HOUR)  # in the order in which a connection leaves them
LENGTHS = (MINUTE, HOUR, 5 * SECOND)
MIN_BEAT = 2 * SECOND  # a shorter gap is a retry or a parallel connection, which belongs to the same beat
JITTER = 0.25  # the share by which a gap may differ from the one before, and be on the beat
MIN_BEAT_SHARE = 0.25  # of a channel's connections; at random times, one in eight falls on the beat by chance

# What a connection is counted under. A channel is one source, destination and port.
CHANNEL, PAIR, SOURCE_PORT, TARGET_PORT, SOURCE, PORT = range(6)
KEYS = 6
_AHEAD = 6  # rows by which memory is prefetched
_CHUNK = 4096  # rows, whose records stay in the processor's cache between filling and reading
_FAILED = np.uint64(1 << 32)  # the bit that sets the keys of failed connections apart

_FEATURES = np.dtype([(name, np.float32) for name in COUNTS])

_COLUMNS = [
    ("src_id", np.uint64), ("dst_id", np.uint64), ("src_bytes", np.int64), ("port_id", np.uint32), ("failed", np.bool_),
    ("partial", np.bool_),
]  # fmt: skip
_EVENT = np.dtype(
    [
        ("start", np.int64), ("clock", np.int64), *_COLUMNS, ("beat", np.bool_), ("gap", np.int64),
        ("nodes", np.uint32, (KEYS,)), ("era", np.uint32), ("lead", np.int64),
    ],
    align=True,
)  # fmt: skip
_NOT_STORED = ("nodes", "lead")
_NODE = [  # with its key and link, this fills one cache line
    ("connections", np.int32, (2,)),  # IN_MINUTE and IN_HOUR
    ("channels", np.int32, (2,)),  # the distinct ones, likewise
    ("burst", np.int32),  # connections IN_BURST; kept for a source's port
    ("gaps", np.int32),  # connections in the hour that have a gap; this and the rest are kept for a channel
    ("beats", np.int32),  # those of them that are on the beat
    ("sent", np.int64),  # bytes in the hour
    ("start", np.int64),  # of the latest connection
    ("gap", np.int64),  # of the latest that had one
]
_RING = np.dtype([("head", np.int64), ("tails", np.int64, (3,)), ("shed", np.int64), ("seed", np.uint64)])


class Windows:
    """Adds the clock's COLUMNS and the COUNTS to batches that have the columns of `identify`."""

    def __init__(self, account: Account, capacity: int = CAPACITY) -> None:
        self.account = account
        self.clock, self._ring, self._events = Clock(account), np.zeros(1, _RING), np.zeros(capacity, _EVENT)
        self._ring["seed"] = secrets.randbits(64)
        self._heads, self._nodes = new_table(KEYS * capacity, _NODE)

    def add(self, frame: pl.DataFrame) -> pl.DataFrame:
        readings = self.clock.add(frame)
        given = {name: frame[name].to_numpy() for name, _ in _COLUMNS if name in frame}
        given |= {name: readings[name] for name in ("clock", "era", "lead")}
        given["start"] = start_times(frame) + readings["clock_offset"]
        counts = np.empty((len(COUNTS), len(frame)), np.float32)
        for first in range(0, len(frame), _CHUNK):
            part, rows = slice(first, first + _CHUNK), np.zeros(min(_CHUNK, len(frame) - first), _EVENT)
            for name, values in given.items():
                rows[name] = values[part]
            counts[:, part] = self._count(rows, replay=False).view(np.float32).reshape(len(rows), -1).T
        frame = frame.with_columns(*columns_of(readings), *map(pl.Series, COUNTS, counts))
        return frame.drop([] if "src_bytes" in frame else "upload_hour")

    def state(self) -> dict[str, pl.DataFrame]:
        """The clock and the last hour's connections, from which `restore` counts everything again."""
        ring = self._ring[0]
        events = self._events.take(np.arange(ring["tails"][IN_HOUR], ring["head"]) % len(self._events))
        return {"clock": self.clock.state(), "events": to_frame(events, without=_NOT_STORED)}

    def restore(self, state: dict[str, pl.DataFrame]) -> None:
        self.clock.restore(state["clock"])
        self._count(to_records(state["events"], _EVENT, without=_NOT_STORED), replay=True)

    def _count(self, rows: np.ndarray, replay: bool) -> np.ndarray:
        counts = np.empty(len(rows), _FEATURES)
        _slide(rows, replay, self._ring, self._events, self._heads, self._nodes, counts)
        what = f"connections evicted from the hourly window: the limit is {len(self._events):,}"
        self.account.count(what, int(self._ring["shed"][0]))
        self._ring["shed"] = 0
        return counts


@kernel(_nrt=False)
def _slide(
    rows: np.ndarray,
    replay: bool,
    state: np.ndarray,
    events: np.ndarray,
    heads: np.ndarray,
    nodes: np.ndarray,
    counts: np.ndarray,
) -> None:
    ring, mask = state[0], len(events) - 1
    for index in range(len(rows)):
        row = rows[index]
        if index + 2 * _AHEAD < len(rows):
            _fetch_for(rows[index + _AHEAD], rows[index + 2 * _AHEAD], ring.seed, heads, nodes)
        if not row.partial:
            _expire(row.clock, ring, events, heads, nodes)
        # An interim row is entered like any other, measured, and then taken out again.
        events[ring.head & mask] = row
        event = events[ring.head & mask]
        _link(event, ring.seed, heads, nodes)
        channel = nodes[event.nodes[CHANNEL]]
        if not (replay or row.partial):
            _mark_beat(event, channel)
        _enter(event, nodes)
        _measure(event, heads, nodes, counts[index])
        if row.partial:
            for window in _WINDOWS:
                _leave(event, window, heads, nodes)
        else:
            channel.start, channel.gap = event.start, event.gap or channel.gap
            ring.head += 1


@helper
def _expire(now: int, ring: np.record, events: np.ndarray, heads: np.ndarray, nodes: np.ndarray) -> None:
    mask = len(events) - 1
    if ring.head:
        latest = events[(ring.head - 1) & mask]
        if latest.start > latest.clock + TRUSTED_STEP:  # it ran ahead of the clock, which may have followed since
            latest.clock = min(latest.start, now)
    for window in _WINDOWS:
        while ring.tails[window] < ring.head:
            event = events[ring.tails[window] & mask]
            if event.clock + DOUBTED_STEP < event.start <= now + TRUSTED_STEP:  # it was doubted, and proved right
                event.clock = min(event.start, now)
            if abs(now - event.clock) < LENGTHS[window]:
                if ring.head - ring.tails[window] < mask:
                    break
                ring.shed += window == IN_HOUR
            if window == IN_HOUR:
                soon, later = (ring.tails[window] + _AHEAD) & mask, (ring.tails[window] + 2 * _AHEAD) & mask
                _fetch_after(events[soon], events[later], heads, nodes)
            _leave(event, window, heads, nodes)
            ring.tails[window] += 1


@helper
def _fetch_for(soon: np.record, later: np.record, seed: np.uint64, heads: np.ndarray, nodes: np.ndarray) -> None:
    """Finding a key takes two steps through memory. Begin the first for a later row, and the second for a sooner."""
    soon_keys, later_keys = _keys(soon, seed), _keys(later, seed)
    for kind in range(SOURCE):
        prefetch(heads, bucket(heads, later_keys[kind]))
        prefetch(nodes, heads[bucket(heads, soon_keys[kind])])


@helper
def _fetch_after(soon: np.record, later: np.record, heads: np.ndarray, nodes: np.ndarray) -> None:
    """The same for removing a key, which takes the steps in the other order."""
    for kind in range(SOURCE):
        prefetch(nodes, later.nodes[kind])
        prefetch(heads, bucket(heads, nodes[soon.nodes[kind]].key))


@helper
def _keys(event: np.record, seed: np.uint64) -> tuple[np.uint64, ...]:
    outcome, seed = np.uint64(event.failed) * _FAILED, seed + np.uint64(event.era)
    source, target = mix(event.src_id ^ seed), mix(event.dst_id + seed)
    port = mix(mix(seed) ^ (np.uint64(event.port_id) | outcome))
    pair = mix(source + (target ^ outcome))
    return pair ^ port, pair, source ^ port, target + port, source ^ outcome, port


@helper
def _link(event: np.record, seed: np.uint64, heads: np.ndarray, nodes: np.ndarray) -> None:
    """Find or make the event's node under each key."""
    keys = _keys(event, seed)
    for kind in range(KEYS):
        node = find(heads, nodes, keys[kind])
        event.nodes[kind] = node if node else insert(heads, nodes, keys[kind])


@helper
def _mark_beat(event: np.record, channel: np.record) -> None:
    """A connection is on the beat if it follows its channel's last one after much the same gap as that one had."""
    if channel.connections[IN_HOUR]:
        gap = event.start - channel.start
        if abs(gap) >= MIN_BEAT:
            event.gap, event.beat = gap, channel.gaps > 0 and abs(gap - channel.gap) <= JITTER * gap


@helper
def _enter(event: np.record, nodes: np.ndarray) -> None:
    channel = nodes[event.nodes[CHANNEL]]
    nodes[event.nodes[SOURCE_PORT]].burst += 1
    for window in (IN_MINUTE, IN_HOUR):
        first = channel.connections[window] == 0
        for kind in range(KEYS):
            node = nodes[event.nodes[kind]]
            node.connections[window] += 1
            node.channels[window] += first
    channel.beats += event.beat
    channel.gaps += event.gap != 0
    channel.sent += event.src_bytes


@helper
def _leave(event: np.record, window: int, heads: np.ndarray, nodes: np.ndarray) -> None:
    if window == IN_BURST:
        nodes[event.nodes[SOURCE_PORT]].burst -= 1
        return
    channel = nodes[event.nodes[CHANNEL]]
    last = channel.connections[window] == 1
    if window == IN_HOUR:
        channel.beats -= event.beat
        channel.gaps -= event.gap != 0
        channel.sent -= event.src_bytes
    for kind in range(KEYS):
        node = nodes[event.nodes[kind]]
        node.connections[window] -= 1
        node.channels[window] -= last
        if window == IN_HOUR and not node.connections[IN_HOUR]:
            remove(heads, nodes, event.nodes[kind])


@helper
def _measure(event: np.record, heads: np.ndarray, nodes: np.ndarray, out: np.record) -> None:
    channel, pair, source = nodes[event.nodes[CHANNEL]], nodes[event.nodes[PAIR]], nodes[event.nodes[SOURCE]]
    source_port, target_port = nodes[event.nodes[SOURCE_PORT]], nodes[event.nodes[TARGET_PORT]]
    # A row far ahead of the clock has not emptied the windows, but by its own time it is alone in them.
    minute, hour = event.lead <= MINUTE, event.lead <= HOUR
    out.burst = source_port.burst if minute else 1
    out.repeats_minute = channel.connections[IN_MINUTE] if minute else 1
    out.ports_minute = pair.channels[IN_MINUTE] if minute else 1
    out.fan_out_minute = source_port.channels[IN_MINUTE] if minute else 1
    out.fan_in_minute = target_port.channels[IN_MINUTE] if minute else 1
    out.target_minute = target_port.connections[IN_MINUTE] if minute else 1
    out.service_minute = nodes[event.nodes[PORT]].connections[IN_MINUTE] if minute else 1
    out.failures_minute = out.failure_rate = event.failed
    if event.failed and minute:
        failed = source.connections[IN_MINUTE]
        answered = nodes[find(heads, nodes, source.key ^ _FAILED)].connections[IN_MINUTE]
        out.failures_minute, out.failure_rate = failed, failed / (failed + answered)
    out.repeats_hour = channel.connections[IN_HOUR] if hour else 1
    out.ports_hour = pair.channels[IN_HOUR] if hour else 1
    out.fan_out_hour = source_port.channels[IN_HOUR] if hour else 1
    out.beats_hour = channel.beats if hour and channel.beats >= MIN_BEAT_SHARE * channel.connections[IN_HOUR] else 0
    out.upload_hour = channel.sent if hour else event.src_bytes
