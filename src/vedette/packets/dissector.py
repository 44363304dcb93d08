"""Gives each connection's payload to the protocols' parsers, and gathers what they find.

Fields, such as a server name, become columns of the connection's rows. Reports, such as a DNS message, go to their
protocol's Recorder, which makes records of their own.
"""

from collections import defaultdict

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import NAME_COLUMNS
from vedette.kernels.jit import helper, kernel
from vedette.kernels.prefetch import prefetch
from vedette.kernels.table import zeros
from vedette.packets import fields, timers
from vedette.packets.memory import ZERO, Record, copy
from vedette.packets.protocols.base import (
    DECRYPT,
    FIELDS_AT,
    FINISHED,
    MALFORMED,
    MAX_FIELD,
    MAX_FIELDS,
    MESSAGE,
    MORE,
    OTHER,
    REPORT,
    SCRATCH,
    Protocol,
)
from vedette.packets.protocols.registry import PROTOCOLS, parse
from vedette.packets.streams import MAX_WINDOWS, STREAM, WINDOW, borrow, new_windows, put, release, slide, start_of
from vedette.packets.strings import lines
from vedette.packets.timers import observe, on_clock
from vedette.packets.transport import ACK, RST, SYN, TCP, UDP

MAX_TRIES = 32  # segments of one direction in which to find a protocol; datagrams in which to complete a handshake
MAX_RECORDS = 1 << 18  # of one protocol, waiting to be taken
PRIVATE, SHOWN = 1, 2  # of a byte that a parser read: whether a recording needs only its place, or its value too

_MAX_PAYLOAD = 1 << 16  # bytes read of one packet
_MAX_BEHIND = 1 << 20  # a segment further back than this is no retransmission
_PREFETCH_DISTANCE = 12  # packets
_END_OF_TIME = 1 << 62

# The kernel's output is emptied when one more packet or row might not fit.
_ITEMS, _BYTES = 1 << 16, 8 << 20
_ROOM_BYTES = max(_MAX_PAYLOAD + WINDOW, 2 * len(PROTOCOLS) * MAX_FIELDS * (MAX_FIELD + 1))
_ROOM_ITEMS = (_MAX_PAYLOAD + WINDOW) // 8  # no reported message is shorter than 8 bytes
_DONE, _FULL = 1, 2  # why the kernel stopped, if not to DECRYPT

_STATE = ("packet", "row", "reports", "reported", "windows_shed", "fields_shed", *fields.STATE)
_CUT, _MALFORMED = range(2)
_FAULTS = ("cut short", "malformed")
_COLUMNS = {name: NAME_COLUMNS[name].dtype for name in NAME_COLUMNS if any(name in dict(p.fields) for p in PROTOCOLS)}


class Dissector:
    """Follows the tracker, with two streams for each place in its table."""

    def __init__(self, capacity: int, account: Account, seed: np.uint64) -> None:
        self._account = account
        self._state = np.zeros(1, [*timers.FIELDS, *((name, "i8") for name in _STATE)])
        self._message, self._scratch = np.zeros(1, MESSAGE), np.zeros(SCRATCH, np.uint8)
        self._message["decrypted"] = -1
        self._faults = np.zeros((len(PROTOCOLS), len(_FAULTS)), np.int64)
        self._streams = zeros(2 * (capacity + 1), STREAM)
        self._tables = (self._streams, *new_windows(), zeros(fields.MAX_CELLS, fields.CELL))
        self._reports, self._reported = np.empty(_ITEMS, REPORT), np.empty(_BYTES, np.uint8)
        self._lines, self._text = np.empty(_ITEMS, fields.LINE), np.empty(_BYTES, np.uint8)
        self._found: list[tuple[np.ndarray, pl.Series]] = []
        self._decryptors = {number: each.decryptor() for number, each in enumerate(PROTOCOLS) if each.decryptor}
        self._recorders = {n: each.recorder(account, seed) for n, each in enumerate(PROTOCOLS) if each.recorder}
        self._records: dict[int, pl.DataFrame] = {}
        self._followed = False  # since records were last taken

    @property
    def waiting(self) -> int:
        """Records that have not been taken, and messages that have yet to become records."""
        return int(self._state["reports"][0]) + sum(map(len, self._records.values()))

    def follow(
        self, block: np.ndarray, packets: np.ndarray, owners: np.ndarray, sources: np.ndarray, needed: np.ndarray
    ) -> None:
        """Read the packets that the tracker has just taken. `sources` are those of all its waiting rows.

        `needed` is empty, or as long as the block: then each byte that a parser reads is marked SHOWN or PRIVATE.
        """
        state = self._state[0]
        state["packet"], self._followed = 0, True
        work = (self._state, self._message, self._scratch, self._faults, *self._tables)
        output = (self._reports, self._reported, self._lines, self._text, needed)
        while (stop := _follow(block, packets, owners, sources, *work, *output)) != _DONE:
            if stop == _FULL:
                self._empty_lines()
                self._empty_reports(int(state["clock"]))
            else:
                self._decrypt(block, packets[state["packet"]], int(owners[state["packet"]]))

    def take_columns(self, partial: np.ndarray) -> dict[str, pl.Series]:
        """The columns of the waiting rows. `partial` says which of those are interim."""
        self._empty_lines()
        found, self._found, self._state["row"] = self._found, [], 0
        columns = {name: pl.Series(dtype=kind).clear(len(partial)) for name, kind in _COLUMNS.items()}
        if not found:
            return columns
        places, texts = np.concatenate([each[0] for each in found]), pl.concat([each[1] for each in found])
        by_column = defaultdict(list)
        for tag in np.flatnonzero(np.bincount(places["tag"])).tolist():
            protocol, chosen = PROTOCOLS[tag // MAX_FIELDS], np.flatnonzero(places["tag"] == tag)
            name, convert = protocol.fields[tag % MAX_FIELDS]
            (values, refused), rows = convert(texts.gather(chosen)), places["row"][chosen]
            by_column[name].append(columns[name].clone().scatter(rows, values))
            if refused is not None:
                number = int(np.count_nonzero(refused.to_numpy() & ~partial[rows]))
                self._account.count(f"{protocol.messages} whose {name} is skipped: not valid text", number)
        return columns | {name: pl.select(pl.coalesce(each)).to_series() for name, each in by_column.items()}

    def take_records(self, protocol: Protocol) -> pl.DataFrame | None:
        """The protocol's records that have completed since the last call."""
        if self._followed:
            self._empty_reports(int(self._state["clock"][0]))
        self._followed = False
        return self._records.pop(PROTOCOLS.index(protocol), None)

    def end_records(self) -> None:
        """No more packets will come, so nothing need wait for an answer."""
        self._empty_reports(int(self._state["clock"][0]))
        self._empty_reports(_END_OF_TIME)

    def _decrypt(self, block: np.ndarray, packet: np.void, stream: int) -> None:
        message, start = self._message[0], int(packet["start"])
        datagram, number = block[start : start + int(packet["captured"])].tobytes(), int(message["protocol"])
        plain = self._decryptors[number].decrypt(stream, datagram, first=not message["stage"])
        if plain is None:
            self._faults[number, _MALFORMED] += 1
            self._streams["stage"][stream], message["decrypted"] = FINISHED, 0
        else:
            self._scratch.data[: len(plain)], message["decrypted"] = plain, len(plain)

    def _empty_lines(self) -> None:
        state = self._state[0]
        if state["lines"]:
            self._found.append((self._lines[: state["lines"]].copy(), lines(self._text[: state["text"]])))
        for number, fault in np.argwhere(self._faults):
            self._account.count(f"{PROTOCOLS[number].messages} {_FAULTS[fault]}", int(self._faults[number, fault]))
        self._account.count(f"handshakes dropped because {MAX_WINDOWS:,} were incomplete", int(state["windows_shed"]))
        self._account.count("names skipped: the table of names is full", int(state["fields_shed"]))
        self._faults[:] = state["lines"] = state["text"] = state["windows_shed"] = state["fields_shed"] = 0

    def _empty_reports(self, clock: int) -> None:
        state = self._state[0]
        reports = self._reports[: state["reports"]]
        for number, recorder in self._recorders.items():
            records = recorder.add(reports[reports["protocol"] == number], self._reported, clock)
            if records is not None:
                records = pl.concat([self._records[number], records]) if number in self._records else records
                what = f"records of {PROTOCOLS[number].messages} dropped: the queue is full"
                self._account.count(what, max(len(records) - MAX_RECORDS, 0))
                self._records[number] = records.tail(MAX_RECORDS)
        state["reports"] = state["reported"] = 0


@kernel(_nrt=False)
def _follow(
    block: np.ndarray,
    packets: np.ndarray,
    owners: np.ndarray,
    sources: np.ndarray,
    states: np.ndarray,
    messages: np.ndarray,
    scratch: np.ndarray,
    faults: np.ndarray,
    streams: np.ndarray,
    windows: np.ndarray,
    held: np.ndarray,
    cells: np.ndarray,
    reports: np.ndarray,
    reported: np.ndarray,
    lines: np.ndarray,
    text: np.ndarray,
    needed: np.ndarray,
) -> int:
    """Take packets and rows in the order in which the tracker met them. It can stop and go on before any of them."""
    state, message = states[0], messages[0]
    while state.reports + state.lines < _ITEMS - _ROOM_ITEMS and state.reported + state.text < _BYTES - _ROOM_BYTES:
        index = state.packet
        if state.row < len(sources) and sources[state.row].position <= index:
            if state.row + _PREFETCH_DISTANCE < len(sources):
                prefetch(streams, 2 * np.int64(sources[state.row + _PREFETCH_DISTANCE].node))
            source = sources[state.row]
            for side in range(2):
                stream = streams[2 * np.int64(source.node) + side]
                fields.write(state, cells, stream, state.row, not source.partial, lines, text)
                if not source.partial:
                    _abandon(stream, windows, faults)
                    stream.cell = stream.started = stream.stage = stream.tries = 0
            state.row += 1
            continue
        if index == len(packets):
            return _DONE
        if index + _PREFETCH_DISTANCE < len(packets):
            prefetch(streams, np.int64(owners[index + _PREFETCH_DISTANCE]))
            prefetch(block, packets[index + _PREFETCH_DISTANCE].start)
        packet, number = packets[index], np.int64(owners[index])
        if message.decrypted < 0:  # else the packet has been here before
            observe(state, packet.time)
        tcp = packet.proto == TCP
        if tcp and packet.flags & ACK:
            streams[number ^ 1].acked = packet.ack
        if (tcp or (packet.proto == UDP and packet.captured)) and streams[number].stage != FINISHED:
            stream = streams[number]
            offset = _place(stream, packet, windows, faults) if tcp else ZERO
            if offset + packet.size > 0 and packet.size and not packet.flags & RST:
                if offset > 0:
                    _borrow(state, streams, windows, number)
                message.tcp, message.from_client = tcp, not number & 1
                message.src_port, message.dst_port = packet.src_port, packet.dst_port
                arrays = (scratch, faults, streams, windows, held, cells, reports, reported, needed)
                if _read(state, message, block, packet, number, offset, *arrays):
                    return DECRYPT
        state.packet, message.decrypted = index + 1, -1
    return _FULL


@helper
def _abandon(stream: Record, windows: np.ndarray, faults: np.ndarray) -> None:
    """The rest of the stream's message will not come."""
    if 0 < stream.stage < FINISHED:
        faults[stream.protocol, _CUT] += 1
        stream.stage = 0
    release(windows, stream)


@helper
def _place(stream: Record, packet: Record, windows: np.ndarray, faults: np.ndarray) -> int:
    """How far the segment starts after the stream's first unused byte."""
    seq = packet.seq + (1 if packet.flags & SYN else 0)
    if not stream.started and not packet.flags & RST:
        stream.next, stream.acked, stream.started = seq, seq, True
    offset = ZERO + np.int32(seq - stream.next)
    # If the other end has all the bytes of a gap, the capture has lost them.
    lost = offset > (windows[stream.window].filled if stream.window else 0) and np.int32(stream.acked - seq) >= 0
    if packet.size and not packet.flags & RST and (lost or not -_MAX_BEHIND < offset < WINDOW):
        _abandon(stream, windows, faults)
        stream.next, offset = seq, 0
    return offset


@helper(forceinline=False)
def _borrow(state: Record, streams: np.ndarray, windows: np.ndarray, number: int) -> None:
    if not streams[number].window:
        streams[number].window, loser = borrow(windows, number)
        if loser:
            streams[loser].window, streams[loser].stage = 0, FINISHED
            state.windows_shed += 1


@helper
def _read(
    state: Record,
    message: Record,
    block: np.ndarray,
    packet: Record,
    number: int,
    offset: int,
    scratch: np.ndarray,
    faults: np.ndarray,
    streams: np.ndarray,
    windows: np.ndarray,
    held: np.ndarray,
    cells: np.ndarray,
    reports: np.ndarray,
    reported: np.ndarray,
    needed: np.ndarray,
) -> bool:
    """Parse the messages that this packet completes. Returns True if it must be decrypted first."""
    stream = streams[number]
    captured = np.int64(packet.captured) if packet.captured < _MAX_PAYLOAD else _MAX_PAYLOAD
    data, start, end, window = block, packet.start - offset, packet.start + captured, np.int64(stream.window)
    if window:
        before = windows[window].filled
        put(windows[window], held, start_of(window), offset, block, packet.start, captured)
        data, start, end = held, start_of(window), start_of(window) + windows[window].filled
        if offset + packet.size <= before or (offset > before and end - start == before):
            return False
    elif start > end:  # its new bytes were not captured
        end = start
    message.cut = end - start < offset + packet.size
    message.stage, message.protocol = stream.stage, stream.protocol
    at, verdict, shift = start, OTHER, packet.start - offset - start  # a place in `data`, plus `shift`, is in the block

    while message.stage != FINISHED and (at < end or (at == end and message.stage and message.cut)):
        message.report_end = message.private_start = message.private_end = 0
        verdict = parse(data, at, end, message, scratch)
        if verdict == OTHER:
            break
        if verdict == DECRYPT:
            return True
        for field in range(MAX_FIELDS):
            length = message.lengths[field]
            if length:
                tag, message.lengths[field] = message.protocol * MAX_FIELDS + field, 0
                stored = fields.store(state, cells, stream, tag, scratch, FIELDS_AT + field * MAX_FIELD, length)
                state.fields_shed += not stored
        if message.report_end:
            _report(state, message, packet, data, reports[state.reports], reported)
        if len(needed) and verdict != MALFORMED and (verdict > 0 or message.stage):
            for place in range(at, at + verdict if 0 < verdict < end - at else end):
                if packet.start <= place + shift < packet.start + captured:
                    needed[place + shift] = PRIVATE if message.private_start <= place < message.private_end else SHOWN
        if verdict < 0:
            break
        at, stream.tries = at + verdict, 0

    stream.stage, stream.protocol = message.stage if verdict != OTHER else 0, message.protocol
    waiting = verdict == MORE and not message.cut and end - at < WINDOW
    if verdict == MALFORMED:
        faults[message.protocol, _MALFORMED] += 1
        stream.stage = FINISHED if message.stage else 0
    elif verdict == MORE and not waiting:
        _abandon(stream, windows, faults)
    if verdict <= 0 and (waiting != message.tcp):  # a segment that brought nothing, or a datagram that was not enough
        stream.tries += 1
        if stream.tries == MAX_TRIES:
            _abandon(stream, windows, faults)
            stream.stage = FINISHED
    if not message.tcp:
        return False

    used = at - start
    if verdict <= 0 and not waiting:
        used = offset + packet.size if message.cut else end - start
    stream.next += used
    if stream.window:
        if used:
            slide(windows[window], held, start, used)
        if stream.stage == FINISHED or not windows[window].extent:
            release(windows, stream)
    elif waiting:
        _borrow(state, streams, windows, number)
        window = np.int64(stream.window)
        put(windows[window], held, start_of(window), ZERO, block, at, end - at)
    return False


@helper
def _report(
    state: Record, message: Record, packet: Record, data: np.ndarray, report: Record, reported: np.ndarray
) -> None:
    length = message.report_end - message.report_start
    copy(reported, state.reported, data, message.report_start, length)
    report.time, report.clock, report.protocol = packet.time, state.clock, message.protocol
    report.on_clock, report.start, report.end = on_clock(state, packet.time), state.reported, state.reported + length
    addresses, ports = report.addresses, report.ports
    addresses[0], addresses[1], ports[0] = packet.src_high, packet.src_low, packet.src_port
    addresses[2], addresses[3], ports[1] = packet.dst_high, packet.dst_low, packet.dst_port
    state.reports, state.reported = state.reports + 1, report.end
