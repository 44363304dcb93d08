"""DNS (RFC 1035) over UDP and TCP, with multicast DNS and LLMNR: a lookup for each question.

A query waits for its response in a ring, oldest first. It gives its lookup when the response comes or the wait is over.
An answered query stays in the ring, so that a duplicate of the response adds nothing.
"""

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import LOOKUP_SCHEMA, SECOND
from vedette.kernels.addresses import MAPPED
from vedette.kernels.jit import helper, kernel
from vedette.kernels.table import mix, zeros
from vedette.packets.memory import Record, be16, be32, be64, byte
from vedette.packets.protocols.base import MALFORMED, MORE, OTHER, Protocol
from vedette.packets.streams import WINDOW
from vedette.packets.strings import HEX, NEWLINE, address_lines, lines
from vedette.packets.transport import end_hash

TIMEOUT = 10 * SECOND  # twice what the usual stub resolver waits
MAX_QUERIES = 1 << 16  # in the ring
MAX_QUESTIONS = 64  # in a message; only multicast DNS has more than one
MAX_ANSWERS = 256  # records read of a response
MAX_CNAMES = 16  # in a chain
_MAX_POINTERS = 32  # in a name

_PORT, _MULTICAST_PORTS = 53, (5353, 5355)
_HEADER, _QDCOUNT, _ANCOUNT, _RESPONSE, _OPCODE = 12, 4, 6, 0x80, 0x78
_MAX_NAME, _MAX_LABEL, _POINTER = 253, 63, 0xC0
_A, _CNAME, _AAAA = 1, 5, 28
_IN_MESSAGE = 1  # a stage
_DOT, _BACKSLASH, _X, _UPPER_A, _UPPER_Z, _SPACE, _TILDE = b".\\xAZ ~"
_FNV_PRIME = np.uint64(0x100000001B3)

# IANA's mnemonics. Any other number is written as in RFC 3597.
_TYPES = {
    1: "A", 2: "NS", 5: "CNAME", 6: "SOA", 10: "NULL", 11: "WKS", 12: "PTR", 13: "HINFO", 15: "MX", 16: "TXT", 17: "RP",
    24: "SIG", 25: "KEY", 28: "AAAA", 29: "LOC", 33: "SRV", 35: "NAPTR", 37: "CERT", 38: "A6", 39: "DNAME", 43: "DS",
    44: "SSHFP", 46: "RRSIG", 47: "NSEC", 48: "DNSKEY", 50: "NSEC3", 51: "NSEC3PARAM", 52: "TLSA", 59: "CDS",
    60: "CDNSKEY", 61: "OPENPGPKEY", 64: "SVCB", 65: "HTTPS", 99: "SPF", 249: "TKEY", 250: "TSIG", 251: "IXFR",
    252: "AXFR", 255: "ANY", 256: "URI", 257: "CAA",
}  # fmt: skip
_RCODES = pl.Series(
    [
        "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET", "NXRRSET", "NOTAUTH",
        "NOTZONE", *(f"RCODE{number}" for number in range(11, 16)), None,
    ]
)  # fmt: skip
_UNANSWERED = 16
_NONE = pl.Series([[]], dtype=LOOKUP_SCHEMA["answers"])

_QUERY = np.dtype(
    [
        ("key", "u8"),
        ("earlier", "i8"),  # the number of the query before it in the same bucket
        ("deadline", "i8"),
        ("time", "i8"),
        ("addresses", "u8", 4),  # the client's two words, then the server's
        ("port", "u2"),
        ("qtype", "u2"),
        ("answers", "u2"),
        ("rcode", "u1"),
        ("length", "u1"),  # of its name
    ],
    align=True,
)
_ANSWER = np.dtype([("owner", "u8"), ("alias", "u8"), ("type", "i8"), ("start", "i8")])  # names as their hashes
_STATE = ("oldest", "newest", "lookups", "text", "addresses", "malformed", "escaped", "shed")
_NAME = _MAX_NAME + 1  # bytes for each name in the ring


@helper
def _parse(data: np.ndarray, at: int, end: int, message: Record, scratch: np.ndarray) -> int:
    source, destination = message.src_port, message.dst_port
    multicast = source in _MULTICAST_PORTS or destination in _MULTICAST_PORTS
    if source != _PORT and destination != _PORT and (message.tcp or not multicast):
        return OTHER
    start, stop = at, end
    if message.tcp:  # RFC 1035, 4.2.2
        start, stop = at + 2, at + 2 + (be16(data, at) if at + 2 <= end else _HEADER)
    if start + _HEADER > end and (stop > end or message.cut):
        message.stage = _IN_MESSAGE if message.tcp or message.cut else 0
        return MORE
    message.stage = 0
    if start + _HEADER > stop:
        return MALFORMED
    if byte(data, start + 2) & _OPCODE or not be16(data, start + _QDCOUNT):  # an update or announcement, say
        return OTHER
    if be16(data, start + _QDCOUNT) > MAX_QUESTIONS:
        return MALFORMED
    if stop > end and not message.cut and end - at < WINDOW:
        message.stage = _IN_MESSAGE
        return MORE
    message.report_start, message.report_end = start, stop if stop < end else end
    return stop - at


class Lookups:
    def __init__(self, account: Account, seed: np.uint64) -> None:
        self._account, self._seed = account, seed
        self._state = np.zeros(1, [(name, "i8") for name in _STATE])
        self._state["oldest"] = self._state["newest"] = 1  # queries are numbered from 1
        self._buckets, self._queries = zeros(2 * MAX_QUERIES, np.int64), zeros(MAX_QUERIES, _QUERY)
        self._names = zeros((MAX_QUERIES + 1) * _NAME, np.uint8)  # the last place is for names in answers
        self._answers = zeros(MAX_ANSWERS, _ANSWER)

    def add(self, reports: np.ndarray, data: np.ndarray, clock: int) -> pl.DataFrame | None:
        state = self._state[0]
        most = state["newest"] - state["oldest"] + int(data[reports["start"] + _QDCOUNT + 1].sum())
        lookups, text = np.empty(most, _QUERY), np.empty(most * 4 * _NAME, np.uint8)
        addresses = np.empty((int((reports["end"] - reports["start"]).sum()) // 15, 2), np.uint64)  # an A record's size
        tables = (self._state, self._buckets, self._queries, self._names, self._answers)
        _match(reports, data, clock, self._seed, *tables, lookups, text, addresses)
        self._account.count("DNS messages read only in part: cut short or malformed", int(state["malformed"]))
        self._account.count(
            "DNS names with bytes that are not printable ASCII, written as \\xNN", int(state["escaped"])
        )
        self._account.count(f"DNS queries taken as unanswered because {MAX_QUERIES:,} came after", int(state["shed"]))
        used = lookups[: state["lookups"]], text[: state["text"]], addresses[: state["addresses"]]
        self._state[list(_STATE[2:])] = 0
        return _frame(*used) if len(used[0]) else None


def _frame(lookups: np.ndarray, queries: np.ndarray, answers: np.ndarray) -> pl.DataFrame:
    """This runs for every block of a capture, so all the text goes through Polars at once."""
    count, answered = len(lookups), lookups["answers"] > 0
    ends = np.full(len(answers), ord(","), np.uint8)
    ends[np.cumsum(lookups["answers"][answered]) - 1] = NEWLINE
    hosts = np.concatenate([lookups["addresses"][:, :2], lookups["addresses"][:, 2:]])
    text = lines(np.concatenate([queries, address_lines(hosts), address_lines(answers, ends)]))
    qtypes, places = np.unique(lookups["qtype"], return_inverse=True)
    columns = {
        "ts": pl.Series(lookups["time"].copy()).cast(LOOKUP_SCHEMA["ts"]),
        "src_ip": text.slice(count, count),
        "dst_ip": text.slice(2 * count, count),
        "dst_port": pl.Series(lookups["port"].copy()),
        "query": text.slice(0, count),
        "qtype": pl.Series([_TYPES.get(number, f"TYPE{number}") for number in qtypes.tolist()])[places],
        "rcode": _RCODES[lookups["rcode"].astype(np.uint32)],
        "answers": text.slice(3 * count).str.split(",").append(_NONE)[np.where(answered, answered.cumsum() - 1, -1)],
    }
    return pl.DataFrame(columns)


@kernel(_nrt=False)
def _match(
    reports: np.ndarray,
    data: np.ndarray,
    clock: int,
    seed: np.uint64,
    states: np.ndarray,
    buckets: np.ndarray,
    queries: np.ndarray,
    names: np.ndarray,
    answers: np.ndarray,
    lookups: np.ndarray,
    text: np.ndarray,
    addresses: np.ndarray,
) -> None:
    state = states[0]
    for index in range(len(reports) + 1):
        now, room = (reports[index].clock, MAX_QUESTIONS) if index < len(reports) else (clock, 0)
        while state.oldest < state.newest:
            place = state.oldest & (MAX_QUERIES - 1)
            # The next query is no older, so one with a wild time does not hold up the rest.
            following = (state.oldest + 1) & (MAX_QUERIES - 1) if state.oldest + 1 < state.newest else place
            expired = queries[place].deadline <= now or queries[following].deadline <= now
            if not expired and state.newest - state.oldest + room <= MAX_QUERIES:
                break
            if queries[place].rcode == _UNANSWERED:
                state.shed += not expired
                _emit(state, queries, names, place, lookups, text)
            state.oldest += 1
        if index == len(reports):
            break

        report = reports[index]
        start, end = report.start, report.end
        client = 1 if byte(data, start + 2) & _RESPONSE else 0  # which of the report's ends
        port, questions = np.int64(report.ports[1 - client]), be16(data, start + _QDCOUNT)
        asker = np.int64(report.ports[client]) << 16 | be16(data, start)
        flow = end_hash(report.addresses[2 * client], report.addresses[2 * client + 1], asker, seed)
        if port == _PORT:  # a multicast query is answered from another address
            flow += end_hash(report.addresses[2 - 2 * client], report.addresses[3 - 2 * client], port, seed)
        at = start + _HEADER
        for question in range(questions):
            place = state.newest & (MAX_QUERIES - 1)
            at, length, name = _read_name(data, start, at, end, seed, names, place * _NAME)
            if at < 0 or at + 4 > end:
                state.malformed += 1
                break
            qtype, at = be16(data, at), at + 4
            key = mix(mix(name + np.uint64(qtype)) + flow)
            bucket = key & np.uint64(len(buckets) - 1)
            number = buckets[bucket]
            while number >= state.oldest and queries[number & (MAX_QUERIES - 1)].key != key:
                number = queries[number & (MAX_QUERIES - 1)].earlier
            # A query that is repeated while it waits is one lookup. A response without a query is one too.
            match = queries[number & (MAX_QUERIES - 1)]
            waits = match.rcode == _UNANSWERED and report.on_clock < match.deadline
            if number < state.oldest or not (client or waits):
                query, number = queries[place], state.newest
                query.time = report.time
                query.key, query.earlier, query.deadline = key, buckets[bucket], report.on_clock + TIMEOUT
                query.port, query.qtype, query.length, query.rcode, query.answers = port, qtype, length, _UNANSWERED, 0
                for word in range(4):
                    query.addresses[word] = report.addresses[word ^ 2 * client]
                buckets[bucket] = number
                state.newest += 1
            place = number & (MAX_QUERIES - 1)
            if client and queries[place].rcode == _UNANSWERED:
                before = state.addresses
                if question == questions - 1:  # the answers follow it
                    count = _read_answers(state, data, start, at, end, seed, names, answers)
                    _follow_cnames(state, data, name, answers, count, addresses)
                queries[place].rcode, queries[place].answers = byte(data, start + 3) & 15, state.addresses - before
                _emit(state, queries, names, place, lookups, text)


@helper(forceinline=False)
def _read_name(
    data: np.ndarray, start: int, at: int, end: int, seed: np.uint64, names: np.ndarray, out: int
) -> tuple[int, int, np.uint64]:
    """Write a name in lower case at `out`. Returns the place after it (-1 if it is bad), its length and its hash."""
    after, length, pointers, digest = -1, 0, 0, seed
    while at < end:
        size = byte(data, at)
        if not size:
            return at + 1 if after < 0 else after, length - 1 if length else 0, digest
        if size >= _POINTER and at + 2 <= end and pointers < _MAX_POINTERS:  # RFC 1035, 4.1.4
            after, at, pointers = at + 2 if after < 0 else after, start + (be16(data, at) & 0x3FFF), pointers + 1
            continue
        if size > _MAX_LABEL or at + 1 + size > end or length + size > _MAX_NAME:
            break
        for step in range(size + 1):
            character = byte(data, at + 1 + step) if step < size else _DOT
            character |= 0x20 if _UPPER_A <= character <= _UPPER_Z else 0
            names[np.uint64(out + length + step)] = character
            digest = (digest ^ np.uint64(character)) * _FNV_PRIME
        at, length = at + size + 1, length + size + 1
    return -1, 0, digest


@helper
def _read_answers(
    state: Record,
    data: np.ndarray,
    start: int,
    at: int,
    end: int,
    seed: np.uint64,
    names: np.ndarray,
    answers: np.ndarray,
) -> int:
    """Fill `answers` from the answer section (RFC 1035, 4.1.3), and return their number."""
    total, spare = be16(data, start + _ANCOUNT), np.int64(MAX_QUERIES * _NAME)
    for count in range(total):
        at, _, owner = _read_name(data, start, at, end, seed, names, spare)
        if count == MAX_ANSWERS or at < 0 or at + 10 > end or at + 10 + be16(data, at + 8) > end:
            state.malformed += 1
            return count
        answer, kind, length = answers[count], be16(data, at), be16(data, at + 8)
        answer.owner, answer.start, at = owner, at + 10, at + 10 + length
        valid = length == (4 if kind == _A else 16 if kind == _AAAA else length)
        if kind == _CNAME:
            after, _, answer.alias = _read_name(data, start, answer.start, at, seed, names, spare)
            valid = after >= 0
        answer.type = kind if valid else 0
        state.malformed += not valid
    return total


@helper
def _follow_cnames(
    state: Record, data: np.ndarray, name: np.uint64, answers: np.ndarray, count: int, addresses: np.ndarray
) -> None:
    """Add the addresses that the name leads to. Records may come in any order, and each is used once."""
    for _ in range(MAX_CNAMES + 1):
        alias = name
        for index in range(count):
            answer = answers[index]
            if answer.owner != name:
                continue
            if answer.type == _CNAME:
                alias = answer.alias
            elif answer.type == _A or answer.type == _AAAA:
                six = answer.type == _AAAA
                addresses[state.addresses, 0] = be64(data, answer.start) if six else 0
                addresses[state.addresses, 1] = (
                    be64(data, answer.start + 8) if six else MAPPED | be32(data, answer.start)
                )
                state.addresses += 1
            answer.type = 0
        if alias == name:
            return
        name = alias


@helper(forceinline=False)
def _emit(
    state: Record, queries: np.ndarray, names: np.ndarray, place: int, lookups: np.ndarray, text: np.ndarray
) -> None:
    """A label may hold any bytes, and a tunnel's do. Those that are not printable ASCII are written as \\xNN."""
    lookups[state.lookups] = queries[place]
    out, length = state.text, np.int64(queries[place].length)
    for step in range(length):
        character = byte(names, place * _NAME + step)
        if _SPACE <= character <= _TILDE:
            text[np.uint64(out)] = character
            out += 1
        else:
            text[out], text[out + 1], text[out + 2], text[out + 3] = (
                _BACKSLASH,
                _X,
                HEX[character >> 4],
                HEX[character & 15],
            )
            out += 4
    text[out] = NEWLINE
    state.escaped += out - state.text > length
    state.lookups, state.text = state.lookups + 1, out + 1


PROTOCOL = Protocol("DNS messages", _parse, recorder=Lookups)
