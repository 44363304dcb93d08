"""Joining flow records into connections: the two directions, and the pieces that an exporter cuts a flow into.

Records join if they have the same endpoints, are close in time, and arrive close together. A connection waits for its
records on a clock that is the latest start time seen, so the result does not depend on how they are cut into batches.

Behind NAT the two directions differ in the inside end. A record that joins nothing by its endpoints may then join by
its NAT key: the outside end, and the client's port.
"""

import secrets
from collections.abc import Collection
from ipaddress import ip_network
from typing import Any

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import ICMP_REPLIES, NORMAL, SECOND, STEP_LAG, STEP_ROWS, conform, end_times, start_times
from vedette.kernels.addresses import MULTICAST, ends_in_255, parse_addresses, within
from vedette.kernels.jit import helper, kernel
from vedette.kernels.table import find, insert, new_table
from vedette.packets.connection import server_ports
from vedette.sources.formats import traffic
from vedette.sources.formats.records import DST_FORWARDED, RECORD, REPLIES, SRC_FORWARDED
from vedette.sources.formats.traffic import ACK, FIN, RST, SYN

WAIT_SECONDS = 120.0
CAPACITY = 500_000  # a connection waits for at most so many records

_IDLE, _ATTEMPT = 60 * SECOND, 5 * SECOND  # Zeek's timeouts for UDP and for an unanswered SYN
_BRIEF = SECOND
_NEVER = np.iinfo(np.int64).max
_SIDES = ("src", "dst")
_NAMES = ["src_ip", "src_port", "dst_ip", "dst_port", "proto", "label"]
_BEHIND_NAT = [ip_network(text) for text in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")]  # RFC 1918
_MIN_CLIENT_PORT = 1024
_LEAVING, _ENTERING = 1, 2
_FLOW_1 = np.dtype(  # as version 1 of the read position has it
    [
        ("key", np.uint64),  # the same in both directions
        ("clock", np.int64),  # on arrival
        ("serial", np.int64),
        ("last", np.int64),
        ("first", np.int64, 2),  # here and below, for the sender of the first record and then for its peer
        ("packets", np.int64, 2),
        ("bytes", np.int64, 2),
        ("surplus", np.int32),  # how many more records the first has sent than the second
        ("flags", np.uint8, 2),
        ("forward", np.bool_),  # tells the two directions of a key apart
        ("oriented", np.bool_),
        ("joined", np.bool_),
    ],
    align=True,
)
_FLOW = np.dtype(
    [
        *((name, _FLOW_1[name]) for name in _FLOW_1.names or ()),
        ("way", np.uint8),  # _LEAVING or _ENTERING, if the first record may have crossed NAT
        ("alias_forward", np.bool_),
        ("nat_key", np.uint64),
        ("alias", np.uint64),  # the key of the record that joined by the NAT key; 0 if none has
    ],
    align=True,
)


class Pairing:
    """`feed` it records in the order of their arrival, then `flush`. Both give connections, perhaps none.

    A connection is given once the clock is `wait` seconds past its first record. `lacks` names columns to leave out.
    """

    def __init__(
        self, account: Account, *, lacks: Collection[str] = (), wait: float = WAIT_SECONDS, capacity: int = CAPACITY
    ) -> None:
        self.account, self._lacks, self._wait, self._capacity = account, lacks, round(wait * SECOND), capacity
        self._seed = secrets.randbits(63)
        self._flows, self._names = np.zeros(0, _FLOW), RECORD.to_frame().select(_NAMES)
        self._clock = self._previous = -_NEVER // 2
        self._serial = self._mark = self._late = 0

    def feed(self, records: pl.DataFrame) -> pl.DataFrame:
        """Take a batch with the columns of `RECORD`."""
        waiting = len(self._flows)
        flows = np.zeros(waiting + len(records), _FLOW)
        flows[:waiting] = self._flows
        if len(records):
            self._describe(records, flows[waiting:])
        owners, namers = np.arange(len(flows)), np.full(len(flows), -1)
        table = new_table(3 * len(flows), [("flow", np.uint32)])
        repeats = _join(flows, waiting, *table, owners, namers, self._wait, self._capacity)
        kept = ~flows["joined"]
        self.account.count("flow records joined to another of their connection", int((~kept).sum()) - repeats)
        self.account.count("flow records skipped: exported twice", repeats)
        self._flows = flows.compress(kept)
        self._names = _joined_names(pl.concat([self._names, records.select(_NAMES)]), owners, namers).filter(kept)
        due = int(np.searchsorted(self._flows["clock"], self._clock - self._wait))
        crowded = int(np.searchsorted(self._flows["serial"], self._serial - self._capacity))
        self.account.count(
            f"connections closed early: over {self._capacity:,} flow records were waiting", max(0, crowded - due)
        )
        return self._take(max(due, crowded))

    def flush(self) -> pl.DataFrame:
        """Stop waiting: at the end of the input, or when a live exporter has long been quiet."""
        return self._take(len(self._flows))

    def state(self) -> dict[str, Any]:
        """All that `restore` needs to carry on exactly as this object would."""
        numbers = np.array([self._seed, self._clock, self._previous, self._serial, self._mark, self._late], np.int64)
        return {"numbers": numbers, "flows": self._flows.view(np.uint8), "names": self._names}

    def restore(self, state: dict[str, Any]) -> None:
        self._seed, self._clock, self._previous, self._serial, *rest = state["numbers"].tolist()
        self._mark, self._late = rest or (self._clock, 0)  # version 1 had neither
        self._flows, self._names = state["flows"].view(_FLOW).copy(), state["names"]

    def _describe(self, records: pl.DataFrame, flows: np.ndarray) -> None:
        _set_keys(flows, records, self._seed)
        flows["oriented"] = records["oriented"]
        if not flows["oriented"].all():
            _set_nat_keys(flows, records, self._seed)
        starts = start_times(records)
        confirmed = np.minimum(np.append(self._previous, starts[:-1]), starts)
        if not self._serial:
            self._clock = self._mark = starts[0]
        flows["last"] = end_times(records)
        self._mark, self._late = _advance(flows, confirmed, self._clock, self._mark, self._late)
        flows["serial"] = self._serial + np.arange(len(flows))
        self._clock, self._previous, self._serial = flows["clock"][-1], starts[-1], self._serial + len(flows)
        for at, side in enumerate(_SIDES):
            for name in ("packets", "bytes", "flags"):
                flows[name][:, at] = records[f"{side}_{name}"].to_numpy()
        flows["first"][:, 0], flows["first"][:, 1] = starts, _NEVER
        flows["surplus"] = flows["packets"][:, 1] == 0

    def _take(self, count: int) -> pl.DataFrame:
        flows, self._flows = self._flows[:count], self._flows[count:]
        names, self._names = self._names[:count], self._names[count:]
        if (announced := (flows["flags"][:, 0] == traffic.ANNOUNCED) & ~flows["packets"].any(axis=1)).any():
            self.account.count("flow-start records skipped: a later record has the counts", int(announced.sum()))
            flows, names, count = flows[~announced], names.filter(~announced), count - int(announced.sum())
        unsure, turned = np.flatnonzero(~flows["oriented"]), np.zeros(count, np.bool_)
        turned[unsure] = _backwards(flows.take(unsure), names.drop("label")[unsure])
        # A record shows that the originator sent something, also where the exporter counts nothing.
        rows_at, origin = np.arange(count), turned.astype(np.intp)
        uncounted = (flows["first"][rows_at, origin] < _NEVER) & ~(flows["oriented"] & (flows["packets"][:, 1] > 0))
        flows = flows.copy()
        flows["packets"][rows_at, origin] = np.maximum(flows["packets"][rows_at, origin], uncounted)
        if REPLIES in self._lacks:  # most connections are answered, so only a bare SYN passes for one that was not
            flags, sent = flows["flags"][rows_at, origin], flows["bytes"][rows_at, origin]
            attempt = (names["proto"] == "tcp").to_numpy() & (flags & (SYN | ACK) == SYN) & (sent == 0)
            flows["packets"][rows_at, 1 - origin] = np.maximum(flows["packets"][rows_at, 1 - origin], ~attempt)
        start = np.minimum(flows["first"][:, 0], flows["first"][:, 1])
        columns = {"ts": pl.Series(start), "duration": pl.Series((flows["last"] - start) / SECOND)}
        mask = pl.Series(turned)
        for at, (side, other) in enumerate((_SIDES, _SIDES[::-1])):
            for name in ("ip", "port"):
                columns[f"{side}_{name}"] = names[f"{other}_{name}"].zip_with(mask, names[f"{side}_{name}"])
            for name in ("packets", "bytes", "flags"):
                columns[f"{side}_{name}"] = pl.Series(np.where(turned, flows[name][:, 1 - at], flows[name][:, at]))
        # Data without any flag means that the exporter gives none.
        flagless = traffic.IS_TCP & ((pl.col("src_flags") | pl.col("dst_flags")) == 0)
        known = ~flagless | (pl.col("src_bytes") + pl.col("dst_packets") == 0)
        rows = names.with_columns(**columns).with_columns(state=pl.when(known).then(traffic.state()))
        return conform(traffic.in_schema(rows)).drop(self._lacks, strict=False)


def state_from_1(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 hashed the label into the key, and knew no NAT."""
    old = state["flows"].view(_FLOW_1)
    flows = np.zeros(len(old), _FLOW)
    for name in _FLOW_1.names or ():
        flows[name] = old[name]
    _set_keys(flows, state["names"], int(state["numbers"][0]))
    return state | {"flows": flows.view(np.uint8)}


def _set_keys(flows: np.ndarray, records: pl.DataFrame, seed: int) -> None:
    src, dst = (pl.col(f"{side}_ip").hash(seed) ^ pl.col(f"{side}_port").hash(seed) for side in _SIDES)
    keys = records.select(src=src, dst=dst, proto=pl.col("proto").to_physical().hash(seed + 1)).select(
        key=pl.min_horizontal("src", "dst").hash(seed) + pl.max_horizontal("src", "dst") + pl.col("proto"),
        forward=pl.col("src") <= pl.col("dst"),
    )
    flows["key"], flows["forward"] = keys["key"], keys["forward"]


def _set_nat_keys(flows: np.ndarray, records: pl.DataFrame, seed: int) -> None:
    """What NAT leaves alone: the outside end, and the inside port or, at a forwarded port, the inside address."""
    src_inside, dst_inside = (within(parse_addresses(records[f"{side}_ip"]), _BEHIND_NAT) for side in _SIDES)
    src_port, dst_port, forwarded = (records[name].to_numpy() for name in ("src_port", "dst_port", "forwarded"))
    # Behind a second router the public address is private too. Only a client's port is rare enough to go by then.
    to_client = (src_port < _MIN_CLIENT_PORT) & (dst_port >= _MIN_CLIENT_PORT)
    way = np.select(
        [flows["oriented"], forwarded == SRC_FORWARDED, forwarded == DST_FORWARDED, src_inside & ~dst_inside,
         ~src_inside & (~dst_inside | to_client)],
        [0, _LEAVING, _ENTERING, _LEAVING, _ENTERING],
    )  # fmt: skip

    def key(inside: str, outside: str) -> pl.Expr:
        address, port = (pl.col(f"{inside}_{name}").hash(seed + 2) for name in ("ip", "port"))
        kept = pl.when(pl.col("forwarded") > 0).then(address).otherwise(port)
        return kept ^ pl.col(f"{outside}_ip").hash(seed + 3) ^ pl.col(f"{outside}_port").hash(seed + 4)

    either = pl.when(pl.Series(way == _LEAVING)).then(key("src", "dst")).otherwise(key("dst", "src"))
    flows["way"] = way
    flows["nat_key"] = records.select(either + pl.col("proto").to_physical().hash(seed + 1)).to_series()


def _joined_names(names: pl.DataFrame, owners: np.ndarray, namers: np.ndarray) -> pl.DataFrame:
    """A connection takes its inside end from the record that left it, and the first attack among its labels."""
    if len(renamed := np.flatnonzero(namers >= 0)):
        ends = {name: names[f"src_{name}"].gather(namers[renamed]) for name in ("ip", "port")}
        names = names.with_columns(names[f"dst_{name}"].clone().scatter(renamed, end) for name, end in ends.items())
    if names["label"].count():
        label = pl.col("label")
        rank = pl.when(label != NORMAL).then(0).when(label == NORMAL).then(1).otherwise(2)
        names = names.with_columns(owner=owners).with_columns(label.get(rank.arg_min()).over("owner")).drop("owner")
    return names


def _backwards(flows: np.ndarray, names: pl.DataFrame) -> np.ndarray:
    """Whether the first record came from the responder. Each clue counts only where those before it say nothing."""
    ports = names.select("src_port", "dst_port").to_numpy(order="c")
    is_tcp, is_udp = (names.select(which).to_series().to_numpy() for which in (traffic.IS_TCP, traffic.IS_UDP))
    has_ports, is_icmp = is_tcp | is_udp, (names["proto"] == "icmp").to_numpy()
    is_reply = np.isin(ports[:, 0], [*ICMP_REPLIES[4].values(), *ICMP_REPLIES[6].values()])
    serves = server_ports()[is_tcp[:, None].astype(np.intp), ports] & has_ports[:, None]
    flags, first = flows["flags"], flows["first"]
    calls, has_syn = flags & (SYN | ACK) == SYN, flags & SYN > 0
    handshake = has_syn[:, 0] & has_syn[:, 1]
    earlier = np.sign(first[:, 0] - first[:, 1])
    targets = parse_addresses(names["dst_ip"])
    to_group = (within(targets, MULTICAST) | ends_in_255(targets)) & ~is_tcp
    clues = [
        -(to_group & (first[:, 1] == _NEVER)).astype(np.int8),
        calls[:, 1].astype(np.int8) - calls[:, 0],
        earlier * handshake,
        (has_syn[:, 1].astype(np.int8) - has_syn[:, 0]) * (first[:, 1] < _NEVER),
        (is_icmp & (first[:, 1] < _NEVER)) * np.where(is_reply, 1, -1) * (ports[:, 0] != ports[:, 1]),
        serves[:, 0].astype(np.int8) - serves[:, 1],
        earlier,
        (ports[:, 0] < ports[:, 1]) & has_ports,
    ]
    return np.select([clue != 0 for clue in clues], [clue > 0 for clue in clues], False)


@kernel
def _advance(flows: np.ndarray, times: np.ndarray, clock: int, mark: int, late: int) -> tuple[int, int]:
    """Give records their clock, which rises as `times` pass `mark`. A run of `late` records sets the mark back."""
    for at in range(len(flows)):
        late = late + 1 if flows[at].last < mark - STEP_LAG else 0
        if late >= STEP_ROWS:
            mark, late = times[at], 0
        clock, mark = clock + max(times[at] - mark, 0), max(mark, times[at])
        flows[at].clock = clock
    return mark, late


@helper
def _repeats(flow: np.void, record: np.void, side: int) -> bool:
    """Whether the flow has had just this record, as when a router meters it on two interfaces."""
    same = flow["first"][side] == record["first"][0] and flow["last"] >= record["last"]
    for theirs in range(2 if record["oriented"] else 1):
        same &= flow["packets"][side ^ theirs] == record["packets"][theirs]
        same &= flow["bytes"][side ^ theirs] == record["bytes"][theirs]
    return same and record["packets"][0] + record["packets"][1] > 1  # a lone packet may really come twice


@helper
def _belongs(flow: np.void, record: np.void, side: int, wait: int, capacity: int) -> bool:
    waited = record["clock"] - flow["clock"]
    # Late in the wait, only the answer to a record already taken may join: the two are not to be parted.
    answers = flow["surplus"] > 0 if side else flow["surplus"] < 0
    if waited > (wait if answers else wait // 2) or record["serial"] - flow["serial"] > capacity:
        return False
    if _repeats(flow, record, side):
        return True
    gap = _gap(flow, record)
    if record["flags"][0] & flow["flags"][side] & SYN:  # the same ports again, unless the SYN is being repeated
        ended = (flow["flags"][0] | flow["flags"][1]) & (FIN | RST)
        return not ended and gap <= (_IDLE if flow["packets"][1 - side] else _ATTEMPT)
    # A meter that pairs directions itself ends a brief exchange without flags, such as a DNS lookup, on purpose.
    brief = record["oriented"] and not record["flags"][0] and flow["last"] - flow["first"][0] < _BRIEF
    return gap <= _IDLE and not (brief and record["packets"][0] + record["packets"][1])


@helper
def _gap(flow: np.void, record: np.void) -> int:
    return max(record["first"][0] - flow["last"], min(flow["first"][0], flow["first"][1]) - record["last"])


@helper
def _enter(heads: np.ndarray, nodes: np.ndarray, key: np.uint64, flow: int) -> None:
    """A key leads to the latest flow that has it."""
    node = find(heads, nodes, key)
    node = node if node else insert(heads, nodes, key)
    nodes[node].flow = max(np.int64(nodes[node].flow), flow)


@kernel(_nrt=False)
def _join(
    flows: np.ndarray,
    waiting: int,
    heads: np.ndarray,
    nodes: np.ndarray,
    owners: np.ndarray,
    namers: np.ndarray,
    wait: int,
    capacity: int,
) -> int:
    """Add each record after the `waiting` flows to the latest flow with its key, if it belongs there.

    `owners` gets each record's flow, and `namers` the record that knows a flow's inside end. Counts the repeats.
    """
    repeats = 0
    for at in range(len(flows)):
        record, side = flows[at], 0
        if at >= max(waiting, 1):  # the first record after a lull came before the clock believed it
            previous, recent = flows[at - 1], record.clock - wait // 2
            if previous.serial == record.serial - 1 and previous.clock < recent <= previous.first[0]:
                previous.clock = record.clock
        for by_nat in range(0 if at < waiting else 2 if record.way else 1):
            node = find(heads, nodes, record.nat_key if by_nat else record.key)
            owner = np.int64(nodes[node].flow)
            flow = flows[owner]
            if by_nat:
                side, unanswered = 1, flow.first[1] == _NEVER and not flow.packets[1]
                fits = unanswered and flow.way != record.way and _gap(flow, record) <= _ATTEMPT
            else:
                side, fits = (
                    int(record.forward != (flow.forward if flow.key == record.key else flow.alias_forward)),
                    True,
                )
            if node and fits and _belongs(flow, record, side, wait, capacity):
                record.joined, owners[at] = True, owner
                if by_nat:
                    flow.alias, flow.alias_forward = record.key, not record.forward
                    namers[owner] = at if record.way == _LEAVING else -1
                break
        flow = flows[owners[at]]
        if flow.alias:
            _enter(heads, nodes, flow.alias, owners[at])
        if not record.joined:
            _enter(heads, nodes, record.key, at)
            if record.way:
                _enter(heads, nodes, record.nat_key, at)
        elif _repeats(flow, record, side):
            repeats += 1
        else:
            for theirs in range(2):
                flow.packets[side ^ theirs] += record.packets[theirs]
                flow.bytes[side ^ theirs] += record.bytes[theirs]
                flow.flags[side ^ theirs] |= record.flags[theirs]
            flow.first[side] = min(flow.first[side], record.first[0])
            flow.last = max(flow.last, record.last)
            flow.surplus += -record.surplus if side else record.surplus
    return repeats
