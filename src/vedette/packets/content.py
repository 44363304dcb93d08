"""The KDD-99 features that only packets can tell: bad fragments, urgent data, and what happens in clear-text sessions.

Payload passes through a matcher and is never kept. All that a connection remembers is counts and the matcher's state.
"""

import numpy as np
import polars as pl

from vedette.kernels.jit import helper, kernel
from vedette.kernels.table import zeros
from vedette.packets import phrases
from vedette.packets.memory import Record, byte
from vedette.packets.phrases import COUNTED
from vedette.packets.tracker import ROWS
from vedette.packets.transport import NOTHING, RST, SYN, TCP, URG

_BINARY = ("logged_in", "root_shell", "su_attempted", "is_host_login", "is_guest_login")
_MAX_COUNT = np.iinfo(np.uint16).max
_COLUMNS, _GUEST = len(COUNTED), COUNTED.index("is_guest_login")

_CLIENT, _SERVER = range(2)
_COMMAND, _NAME, _PASSWORD = range(3)  # what the client's line is
_REMOTE_USER_LINE = 2  # rlogin and rsh open with three fields, the last of them the account (RFC 1282)
# Telnet's commands (RFC 854), and where a stream is within one.
_IAC, _SUBNEGOTIATION, _SUBNEGOTIATION_END = 255, 250, 240
_TEXT, _AFTER_IAC, _OPTION, _INSIDE, _INSIDE_AFTER_IAC = range(5)

_STREAM = np.dtype([("next", "i4"), ("state", "u2"), ("telnet", "u1")], align=True)  # state 0: nothing seen yet
_SESSION = np.dtype(
    [("streams", _STREAM, 2), ("counts", "u2", _COLUMNS), ("expecting", "u1"), ("lines", "u1"), ("logging_in", "?")],
    align=True,
)


class Content:
    """Follows the tracker, with a session for each place in its table."""

    def __init__(self, capacity: int) -> None:
        self._sessions = zeros(capacity + 1, _SESSION)
        self._protocols = np.zeros(1 << 16, np.uint8)
        self._protocols[list(phrases.PORTS)] = list(phrases.PORTS.values())
        self._counts = np.empty((_COLUMNS, ROWS), np.uint16)
        self._rows = 0

    def follow(self, block: np.ndarray, packets: np.ndarray, owners: np.ndarray, sources: np.ndarray) -> None:
        """Read the packets that the tracker has just taken. `sources` are those of all its waiting rows."""
        tables = (self._sessions, self._protocols, *phrases.automaton())
        _follow(block, packets, owners, sources, self._rows, self._counts, *tables)
        self._rows = len(sources)

    def take(self) -> dict[str, pl.Series]:
        """The columns of the waiting rows."""
        counts, self._rows = self._counts[:, : self._rows].astype(np.int64), 0
        return {
            name: pl.Series(np.minimum(values, 1) if name in _BINARY else values)
            for name, values in zip(COUNTED, counts, strict=True)
        }


@kernel(_nrt=False)
def _follow(
    block: np.ndarray,
    packets: np.ndarray,
    owners: np.ndarray,
    sources: np.ndarray,
    row: int,
    counts: np.ndarray,
    sessions: np.ndarray,
    protocols: np.ndarray,
    transitions: np.ndarray,
    events: np.ndarray,
    starts: np.ndarray,
) -> None:
    for index in range(len(packets) + 1):
        while row < len(sources) and sources[row].position <= index:
            session = sessions[sources[row].node]
            for column in range(_COLUMNS):
                counts[column, row] = session.counts[column]
            if not sources[row].partial:
                sessions[sources[row].node] = sessions[0]  # which is never used, so stays empty
            row += 1
        if index == len(packets) or packets[index].proto == NOTHING:
            continue
        packet, session, direction = packets[index], sessions[owners[index] >> 1], np.int64(owners[index]) & 1
        for _ in range(packet.wrong):
            _count(session, np.int64(phrases.WRONG_FRAGMENT))
        if packet.flags & URG and packet.counts:
            _count(session, np.int64(phrases.URGENT))
        if packet.proto == TCP and packet.captured and not packet.flags & RST:
            protocol = np.int64(protocols[packet.src_port if direction == _SERVER else packet.dst_port])
            if starts[protocol, direction]:
                _read(session, block, packet, protocol, direction, transitions, events, starts)


@helper
def _count(session: Record, events: int) -> None:
    for column in range(_COLUMNS):
        if events >> column & 1 and session.counts[column] < _MAX_COUNT:
            session.counts[column] += 1


@helper
def _read(
    session: Record,
    block: np.ndarray,
    packet: Record,
    protocol: int,
    direction: int,
    transitions: np.ndarray,
    events: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Match the part of a segment that has not been seen before. After a gap, start as on a new line."""
    stream, seq = session.streams[direction], packet.seq + (packet.flags & SYN != 0)
    seen = np.int64(np.int32(stream.next - seq)) if stream.state else -1
    if seen >= packet.captured:
        return
    if protocol == phrases.RSH and direction == _SERVER and not stream.state and byte(block, packet.start) == 0:
        _count(session, np.int64(phrases.LOGGED_IN))  # rlogin accepts in the same way, but may yet ask for a password
    if seen < 0:
        stream.state, stream.telnet, seen = starts[protocol, direction], _TEXT, 0
    state, text = stream.state, 0
    for at in range(packet.start + seen, packet.start + packet.captured):
        character = byte(block, at)
        if protocol == phrases.TELNET and (stream.telnet != _TEXT or character == _IAC):
            stream.telnet = _after_command_byte(np.int64(stream.telnet), character)
            continue
        state, text = transitions[state, np.uint64(character)], text + 1
        if events[state]:
            _count(session, _in_context(session, np.int64(events[state]), protocol, direction))
    stream.state, stream.next = state, seq + packet.captured
    # A prompt is what the server stops at. A single byte is only the echo of a key.
    if direction == _SERVER and text > 1:
        _count(session, _prompted(session, np.int64(events[state])))


@helper
def _after_command_byte(place: int, character: int) -> int:
    if place == _TEXT:
        return _AFTER_IAC
    if place == _AFTER_IAC:
        return _INSIDE if character == _SUBNEGOTIATION else _OPTION if _SUBNEGOTIATION < character < _IAC else _TEXT
    if place == _INSIDE:
        return _INSIDE_AFTER_IAC if character == _IAC else _INSIDE
    return _INSIDE if place == _INSIDE_AFTER_IAC and character != _SUBNEGOTIATION_END else _TEXT


@helper
def _in_context(session: Record, events: int, protocol: int, direction: int) -> int:
    """The events to count, given where the session is. A name or a password is never taken for a command."""
    if events & phrases.REFUSAL:  # FTP gives the same answer to any command before a login
        failed, session.logging_in = session.logging_in, False
        return phrases.FAILED if failed else 0
    if direction == _SERVER:
        return events
    if events & (phrases.USER | phrases.PASSWORD):
        session.logging_in = True
    opening = (protocol == phrases.RLOGIN or protocol == phrases.RSH) and session.lines <= _REMOTE_USER_LINE
    expecting = session.expecting
    if opening:
        expecting = _NAME if session.lines == _REMOTE_USER_LINE else _PASSWORD
    if events & phrases.LINE_END:
        session.expecting = _COMMAND
        session.lines += opening
    elif events & phrases.PASSWORD:
        session.expecting = _PASSWORD
    if expecting == _NAME:
        return (
            phrases.HOST_LOGIN
            if events & phrases.HOST_NAME
            else phrases.GUEST_LOGIN * (events & phrases.GUEST_NAME > 0)
        )
    if expecting == _PASSWORD:
        return 0
    return events | phrases.HOT if events & phrases.TRANSFER and session.counts[_GUEST] else events


@helper
def _prompted(session: Record, events: int) -> int:
    """The events to count when the server's output stops at these."""
    if events & (phrases.NAME_PROMPT | phrases.PASSWORD_PROMPT):
        session.expecting = _NAME if events & phrases.NAME_PROMPT else _PASSWORD
    elif events & (phrases.PROMPT | phrases.ROOT_PROMPT):
        session.expecting = _COMMAND
        return phrases.LOGGED_IN | (phrases.ROOT_SHELL | phrases.AS_ROOT if events & phrases.ROOT_PROMPT else 0)
    return 0
