"""Which suspicious connections belong together, and when their scores are enough to raise an alert.

A group starts with five anchors taken from its first connection, and each connection that joins removes the anchors it
does not share. A scan is left holding its source, and a flood its target, so each is one group however wide it grows.

A score of 1 or more is strong and opens an incident by itself. A score from WEAK up to 1 is evidence that must add up:
only the best of each minute counts, since a burst is one event. Weak connections are kept from drifting into a strong
group that merely shares a host with them. A score from FAINT up to WEAK is no evidence at all, but such a connection
goes along with a group between the same two hosts: a flood's first connections, each harmless, belong to the flood.

A behaviour's finding also names its cause: by destination, by device, or both. These anchors come first and last for
days, so a beacon is one incident however slow it is, and a service that many devices use is one incident too.
"""

import secrets

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import DAY, HOUR, MINUTE, SCHEMA, WITH_PORTS, permanent_codes
from vedette.incidents.incident import LISTED, UNUSUAL
from vedette.kernels.jit import helper, kernel
from vedette.kernels.records import to_frame, to_records
from vedette.kernels.table import find, insert, mix, new_table, remove, zeros

FAINT, WEAK = 0.35, 0.7
IDLE_TIMEOUT = HOUR  # an incident ends after this silence
MAX_AGE = DAY  # or at this age, so that an attack that goes on is reported again each day
WEAK_TIMEOUT = HOUR  # how long weak scores have to accumulate
WEAK_MINUTES_TO_ALERT = 3  # so many minutes with a score just below 1 raise an alert; lower scores need more
WEAK_ROWS_TO_ALERT = 300  # so many weak connections raise one by their number alone
FAINT_TIMEOUT = 2 * MINUTE  # how long faint connections wait for a higher score
MAX_FAINT_ROWS = 1000  # in a group that has not alerted, since the builder holds them all
JOIN_AFTER_STRONG = 5 * MINUTE  # weak connections on its port still join this long after a group's last strong one
ROWS_TO_NARROW = 8  # after these, a group that kept to one pair of hosts, or one target's port, accepts less
CAUSE_TIMEOUT = 26 * HOUR  # an incident with a cause outlasts a night, and a call that comes once a day
CHANNEL_TIMEOUT = 100 * HOUR  # a beacon or a long connection resumes when its desk is switched on after a long weekend
_CHANNELS = ["beacon", "long-connection"]
CAUSE_MAX_AGE = 30 * DAY
SAME_INFECTION = 30 * MINUTE  # a device's next rare destination joins this long after the last one did,
MANY_DESTINATIONS = 6  # or at any time once there are this many
CAPACITY = 1 << 16  # groups followed at once
_DISTINCT_PER_GROUP = 8  # on average, the recent hosts and ports that are remembered so as to count each once
_EVICTION_TRIES = 8  # open incidents that a new group skips, looking for a place, before it ends one
_MIN_INTERIM_SECONDS = 60  # a shorter connection has no interim rows, so it cannot come twice

# Checkpoints hold these numbers, so new ones go at the end.
PAIR, SOURCE_PORT, TARGET_PORT, SOURCE, TARGET, BY_DESTINATION, BY_DEVICE = range(7)
ANCHORS = 5  # those that a row's own addresses and port give
# What a finding may add. With `opens`, it is enough for an incident. `routine` is one that must not attract other rows.
CAUSES = {"destination_cause": pl.UInt64, "device_cause": pl.UInt64, "opens": pl.Boolean, "routine": pl.Boolean}
CAUSES["exclusive"] = pl.Boolean  # only its cause decides its incident, which rows between the same hosts do not join
TOTALS = ("source_count", "target_count", "port_count", "connections")

_ENDS = [("src_id", np.uint64), ("dst_id", np.uint64), ("port_id", np.uint32)]
_ROW = np.dtype(
    [
        ("now", np.int64), ("clock", np.int64), ("doubted", np.bool_),
        *_ENDS, ("has_port", np.bool_), ("connection", np.uint64), ("score", np.float32),
        ("port_key", np.uint64),  # a `port_id` that is the same in every version, as the keys are stored
        ("destination_cause", np.uint64), ("device_cause", np.uint64), ("opens", np.bool_), ("routine", np.bool_),
        ("exclusive", np.bool_), ("timeout", np.int64),
    ]
)  # fmt: skip
_STANDING = [("group", np.int64), ("deadline", np.int64), ("totals", np.int64, (4,)), ("alerted", np.bool_)]
_GROUP = np.dtype(
    [
        *_STANDING, ("strong", np.bool_), ("first", np.int64), ("last", np.int64), ("last_strong", np.int64),
        ("anchors", np.int64), *_ENDS, ("rows", np.int64), ("faint_rows", np.int64), ("evidence", np.float64),
        ("minute", np.int64), ("minute_evidence", np.float64), ("caused", np.bool_), ("device_cause", np.uint64),
        ("destinations", np.int64), ("last_destination", np.int64),
    ],
    align=True,
)  # fmt: skip
_OUT = np.dtype([*_STANDING, ("listed", np.bool_), ("evicted", np.int64)], align=True)
_COUNTERS = np.dtype([("groups", np.int64), ("shed", np.int64), ("seed", np.uint64)])
_ENTRY = [("group", np.int64)]


class Grouper:
    """Adds to suspicious rows their `group`, and as of that row its `deadline`, its TOTALS and whether it `alerted`.

    `listed` marks a row that brings one of the group's first few hosts or ports. `evicted` is the group, if not 0, that
    had to end to make room for this row's. A row below FAINT is left out unless its cause has an incident.
    """

    def __init__(self, account: Account, capacity: int = CAPACITY) -> None:
        self.account = account
        self._counters, self._groups = np.array([(0, 0, secrets.randbits(64))], _COUNTERS), zeros(capacity, _GROUP)
        self._tables = {
            "anchors": new_table(2 * ANCHORS * capacity, _ENTRY),  # of weak groups and of strong ones
            "counted": new_table(_DISTINCT_PER_GROUP * capacity, _ENTRY),
        }
        self._inserted = np.zeros(len(self._tables), np.int64)  # keys, ever

    def add(self, frame: pl.DataFrame) -> pl.DataFrame:
        start = pl.col("ts").to_physical()
        long = pl.col("duration") >= _MIN_INTERIM_SECONDS if "duration" in frame else pl.lit(False)
        lasting = pl.col("behaviour").is_in(_CHANNELS) if "behaviour" in frame else pl.lit(False)
        columns = frame.select(
            *(name for name, _ in _ENDS),
            "clock",
            now=pl.max_horizontal("clock", start + (pl.col("clock_offset") if "clock_offset" in frame else 0)),
            doubted="doubted" if "doubted" in frame else False,
            port_key=pl.col("port_id") % 65536 + permanent_codes(frame["proto"].cast(SCHEMA["proto"])) * 65536,
            has_port=pl.col("proto").is_in(WITH_PORTS),
            connection=pl.when(long).then(start * 2048 + pl.col("src_port") % 2048).otherwise(0),
            score="score",
            timeout=pl.when(lasting).then(CHANNEL_TIMEOUT).otherwise(CAUSE_TIMEOUT),
            **{
                name: (pl.col(name).fill_null(0) if name in frame else pl.lit(0)).cast(kind)
                for name, kind in CAUSES.items()
            },
        )
        rows, out = np.empty(len(frame), _ROW), np.empty(len(frame), _OUT)
        for column in columns:
            rows[column.name] = column.to_numpy()
        tables = (*self._tables["anchors"], *self._tables["counted"], self._inserted)
        _group(rows, self._counters, self._groups, *tables, out)
        what = f"incidents closed early: the limit is {len(self._groups):,} open at once"
        self.account.count(what, int(self._counters["shed"][0]))
        self._counters["shed"] = 0
        return frame.with_columns(_with_totals(out)).filter(pl.col("group") > 0)

    def end(self, groups: list[int]) -> None:
        """Let no more rows join these."""
        self._groups["deadline"][np.isin(self._groups["group"], groups)] = np.iinfo(np.int64).min

    def state(self) -> dict[str, pl.DataFrame]:
        state = {"counters": to_frame(self._counters), "groups": _with_totals(self._groups[self._groups["group"] > 0])}
        for (name, (_, nodes)), inserted in zip(self._tables.items(), self._inserted, strict=True):
            state[name] = to_frame(np.roll(nodes[1 : inserted + 1], -inserted), without=["next"])  # oldest first
        return state

    def restore(self, state: dict[str, pl.DataFrame]) -> None:
        self._counters = to_records(state["counters"], _COUNTERS)
        groups = to_records(state["groups"].drop(TOTALS), _GROUP, without=["totals"])
        groups["totals"] = state["groups"].select(TOTALS).to_numpy()
        self._groups[groups["group"] % len(self._groups)] = groups
        for table, (name, (heads, nodes)) in enumerate(self._tables.items()):
            _put_all(heads, nodes, self._inserted, table, to_records(state[name], nodes.dtype, without=["next"]))


def _with_totals(records: np.ndarray) -> pl.DataFrame:
    totals = (pl.Series(name, records["totals"][:, place].copy()) for place, name in enumerate(TOTALS))
    return to_frame(records, without=["totals"]).with_columns(totals)


@kernel(_nrt=False)
def _put_all(heads: np.ndarray, nodes: np.ndarray, inserted: np.ndarray, table: int, entries: np.ndarray) -> None:
    for index in range(len(entries)):
        _put(heads, nodes, inserted, table, entries[index].key, entries[index].group)


@kernel(_nrt=False)
def _group(
    rows: np.ndarray, state: np.ndarray, groups: np.ndarray, heads: np.ndarray, nodes: np.ndarray,
    counted_heads: np.ndarray, counted_nodes: np.ndarray, inserted: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    counters = state[0]
    for index in range(len(rows)):
        row = rows[index]
        result = out[index]
        if row.doubted:  # a wild timestamp must not take an open incident's anchors away to another time
            own_time, row.now = row.now, row.clock
            if not (
                _by_cause(row, counters.seed, groups, heads, nodes) or _choose(row, counters.seed, groups, heads, nodes)
            ):
                row.now = own_time
        number, result.evicted = _by_cause(row, counters.seed, groups, heads, nodes), 0
        caused = number > 0 or row.opens
        if not caused and row.score < FAINT:
            result.group = 0
            continue
        if not (number or row.exclusive):
            number = _choose(row, counters.seed, groups, heads, nodes)
        if not number:
            number, result.evicted = _begin(row, counters, groups)
        group = groups[number % len(groups)]
        if caused:
            _take_cause(group, row, counters.seed, heads, nodes, inserted)
        if caused or row.score >= WEAK:
            _weigh(group, row)
            _narrow(group, row)
        else:
            group.faint_rows += 1
        for anchor in range(ANCHORS if row.score >= WEAK and not (caused and row.routine) else 1):
            if group.anchors >> anchor & 1 and not row.exclusive:
                _put(heads, nodes, inserted, 0, _key(row, anchor, group.strong, counters.seed), number)
        result.listed = False
        for total, value in enumerate((row.src_id, row.dst_id, row.port_key & np.uint64(0xFFFF), row.connection)):
            if total == 3 and not value:
                group.totals[total] += 1
            elif total != 2 or row.has_port:
                key = mix(mix(counters.seed + np.uint64(4 * number + total)) ^ value)
                if _put(counted_heads, counted_nodes, inserted, 1, key, number):
                    group.totals[total] += 1
                    result.listed |= group.totals[total] <= LISTED
            result.totals[total] = group.totals[total]
        result.group, result.deadline, result.alerted = number, group.deadline, group.alerted


@helper
def _key(row: np.record, anchor: int, strong: bool, seed: np.uint64) -> np.uint64:
    src = row.src_id if anchor != TARGET and anchor != TARGET_PORT else np.uint64(0)
    dst = row.dst_id if anchor != SOURCE and anchor != SOURCE_PORT else np.uint64(0)
    port = row.port_key if anchor == SOURCE_PORT or anchor == TARGET_PORT else np.uint64(0)  # noqa: SIM109
    return mix(mix(mix(src ^ seed) + dst) ^ (port << np.uint64(8) | np.uint64(2 * anchor + strong)))


@helper
def _cause_key(cause: np.uint64, anchor: int, seed: np.uint64) -> np.uint64:
    return mix(mix(cause ^ seed) + np.uint64(anchor))


@helper
def _by_cause(row: np.record, seed: np.uint64, groups: np.ndarray, heads: np.ndarray, nodes: np.ndarray) -> int:
    """The number of the open incident that has the row's cause, or 0."""
    for anchor, cause in ((BY_DESTINATION, row.destination_cause), (BY_DEVICE, row.device_cause)):
        node = find(heads, nodes, _cause_key(cause, anchor, seed)) if cause else 0
        number = nodes[node].group
        group = groups[number % len(groups)]
        if node and group.group == number and group.last - CAUSE_TIMEOUT <= row.now <= group.deadline:
            if anchor == BY_DESTINATION or not row.destination_cause:
                return number
            recent = row.now <= max(group.last_destination, group.first) + SAME_INFECTION or not group.destinations
            if row.opens and group.device_cause == cause and (recent or group.destinations >= MANY_DESTINATIONS):
                return number
    return 0


@helper
def _take_cause(
    group: np.record, row: np.record, seed: np.uint64, heads: np.ndarray, nodes: np.ndarray, inserted: np.ndarray
) -> None:
    """Once several devices share an incident, it draws in nothing else that one of them does."""
    if not group.caused:
        group.caused, group.strong, group.device_cause = True, True, row.device_cause
    if row.opens and group.device_cause and row.device_cause != group.device_cause and row.device_cause:
        group.device_cause = 0
    if row.destination_cause:
        key = _cause_key(row.destination_cause, BY_DESTINATION, seed)
        node = find(heads, nodes, key)
        if not node or nodes[node].group != group.group:
            group.destinations, group.last_destination = group.destinations + 1, row.now
            _put(heads, nodes, inserted, 0, key, group.group)
    if row.device_cause and (row.device_cause == group.device_cause or not row.destination_cause):
        _put(heads, nodes, inserted, 0, _cause_key(row.device_cause, BY_DEVICE, seed), group.group)


@helper
def _choose(row: np.record, seed: np.uint64, groups: np.ndarray, heads: np.ndarray, nodes: np.ndarray) -> int:
    """The number of the group that the row joins, or 0. Strong groups and narrow anchors come first."""
    faint = row.score < WEAK and not row.opens
    for strong in (True, False):
        for anchor in range(1 if faint else ANCHORS if strong == (row.score >= 1 or row.opens) else SOURCE):
            node = find(heads, nodes, _key(row, anchor, strong, seed))
            number = nodes[node].group
            group = groups[number % len(groups)]
            alive = node and group.group == number and group.last - IDLE_TIMEOUT <= row.now <= group.deadline
            if row.opens:  # it takes over what its own loud start has opened, and nothing that merely shares a host
                by_target = anchor in (TARGET_PORT, TARGET)
                fits = (
                    not row.device_cause and anchor == TARGET_PORT
                    if row.destination_cause
                    else by_target == row.routine
                )
                alive &= anchor == PAIR or (fits and not group.caused)
            elif group.caused and (faint or anchor != PAIR):
                alive &= row.now <= group.last + IDLE_TIMEOUT
            if alive and group.strong == strong and group.anchors >> anchor & 1:
                stale = strong and row.score < 1 and anchor != PAIR and row.now > group.last_strong + JOIN_AFTER_STRONG
                if not stale and not (faint and not group.alerted and group.faint_rows >= MAX_FAINT_ROWS):
                    return number
    return 0


@helper
def _begin(row: np.record, counters: np.record, groups: np.ndarray) -> tuple[int, int]:
    """Start a group in the next place, skipping a few open incidents. Returns its number and the evicted one's."""
    for _ in range(_EVICTION_TRIES):
        counters.groups += 1
        group = groups[counters.groups % len(groups)]
        evicted = group.group if group.deadline >= row.now else 0
        if not (evicted and group.alerted):
            break
    counters.shed += evicted > 0 and group.alerted
    group.group, group.first, group.last, group.deadline = counters.groups, row.now, row.now, row.now + FAINT_TIMEOUT
    group.src_id, group.dst_id, group.port_id, group.anchors = row.src_id, row.dst_id, row.port_id, (1 << ANCHORS) - 1
    group.alerted = group.strong = group.caused = False
    group.device_cause = group.destinations = group.last_destination = 0
    group.rows = group.faint_rows = group.minute = group.evidence = group.minute_evidence = 0
    for total in range(len(TOTALS)):
        group.totals[total] = 0
    return counters.groups, evicted


@helper
def _weigh(group: np.record, row: np.record) -> None:
    group.rows += 1
    group.last = max(group.last, row.now)
    minute = (group.last - group.first) // MINUTE
    if minute != group.minute:
        group.evidence += group.minute_evidence
        group.minute, group.minute_evidence = minute, 0
    if row.score >= 1:
        group.strong, group.last_strong = True, group.last
    group.minute_evidence = max(group.minute_evidence, (row.score - WEAK) / (1 - WEAK) / WEAK_MINUTES_TO_ALERT)
    evidence = group.evidence + group.minute_evidence + group.rows / WEAK_ROWS_TO_ALERT
    group.alerted |= group.strong or evidence >= 1
    if group.caused:
        group.deadline = min(max(group.deadline, group.last + row.timeout), group.first + CAUSE_MAX_AGE)
    elif group.alerted:
        group.deadline = min(group.last + IDLE_TIMEOUT, group.first + MAX_AGE)
    else:
        group.deadline = group.first + WEAK_TIMEOUT


@helper
def _narrow(group: np.record, row: np.record) -> None:
    src, dst, port = row.src_id == group.src_id, row.dst_id == group.dst_id, row.port_id == group.port_id
    shared = (src and dst) << PAIR | (src and port) << SOURCE_PORT | (dst and port) << TARGET_PORT
    group.anchors &= shared | src << SOURCE | dst << TARGET
    if group.rows >= ROWS_TO_NARROW:
        # A scanner may move on to the next host or port. But a victim's other troubles are apart, and so is whatever
        # else a beacon's host does.
        if group.anchors & (1 << PAIR | 1 << TARGET_PORT):
            group.anchors &= ~(1 << TARGET)
        if group.anchors & 1 << PAIR and group.anchors & 1 << SOURCE_PORT:
            group.anchors &= ~(1 << SOURCE)


@helper
def _put(heads: np.ndarray, nodes: np.ndarray, inserted: np.ndarray, table: int, key: np.uint64, group: int) -> bool:
    """Point a key at a group, and say whether the key is new. A full table forgets its oldest key."""
    node = find(heads, nodes, key)
    new = not node
    if new:
        if inserted[table] >= len(nodes) - 1:
            remove(heads, nodes, np.uint32(inserted[table] % (len(nodes) - 1) + 1))
        inserted[table] += 1
        node = insert(heads, nodes, key)
    nodes[node].group = group
    return new


class VerdictGrouper:
    """The same for a feature table, which has no hosts or times to go by: one group per verdict."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def add(self, frame: pl.DataFrame) -> pl.DataFrame:
        frame = frame.with_columns(pl.col("verdict").fill_null(UNUSUAL))
        verdict = pl.col("verdict")
        before = self._counts.copy()
        for name, count in frame.group_by("verdict", maintain_order=True).len().iter_rows():
            self._counts[name] = before.setdefault(name, 0) + count
        return frame.with_columns(
            group=verdict.replace_strict(list(before), range(len(before))),
            connections=verdict.replace_strict(before) + verdict.cum_count().over("verdict"),
            deadline=0,
            alerted=True,
            listed=False,
            evicted=0,
        )
