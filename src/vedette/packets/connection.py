"""One connection: its originator, its TCP state machine, its timeouts and its final state. The rules are Zeek's.

Duration runs to the last packet, without the final ACK of a close. A SYN after a close, or with a new sequence
number, starts a new connection. A multicast or broadcast address is never the originator.

Unlike Zeek:

- Checksums are not checked, since offloading leaves them wrong.
- A single packet has a duration of 0 and its payload, where Zeek leaves both unset.
- A first SYN-ACK between two unknown ports is the responder's.
- Well-known ports are those of the protocols that Zeek's base scripts analyse, with telnet, POP3, rlogin and rsh.
- Of two SYN-ACKs with different sequence numbers, bytes count from the one that the traffic follows.
- A SYN captured after its SYN-ACK still establishes the connection.
- A fragmented datagram counts once its header is whole, and its bytes as they come.
- A VXLAN or Geneve tunnel has no row of its own.
"""

import numpy as np

from vedette.connections import SECOND, STATES
from vedette.kernels.addresses import MAPPED
from vedette.kernels.jit import helper
from vedette.packets.memory import Record
from vedette.packets.transport import ACK, FIN, RST, SYN, TCP, UDP, has_ports

ATTEMPT_TIMEOUT = 5 * SECOND  # from a SYN that has no answer
CLOSE_TIMEOUT = 5 * SECOND  # from a close or a reset, for the last packets to arrive
DATAGRAM_TIMEOUT = 60 * SECOND  # all but TCP, idle
DNS_TIMEOUT = 10 * SECOND  # Zeek looks at a DNS session over UDP this often, and ends it if it has been idle
_DNS_IDLE = 9 * SECOND
_DNS_PORTS = (53, 137, 5353, 5355)
TCP_TIMEOUT = 300 * SECOND
INTERACTIVE_TIMEOUT = 3600 * SECOND
_INTERACTIVE_PORTS = (21, 22, 23, 513)

# When the start of a connection was missed, these ports tell the responder. They are those that Zeek's base scripts
# give their analyzers, and those of telnet, POP3, rlogin and rsh.
_TCP_SERVERS = (
    21, 22, 23, 25, 53, 79, 80, 81, 88, 110, 135, 139, 143, 389, 443, 445, 465, 502, 513, 514, 563, 585, 587, 614, 631,
    636, 989, 990, 992, 993, 995, 1080, 1434, 1883, 2811, 3128, 3268, 3306, 3389, 5222, 5223, 5269, 5432, 6379, 6666,
    6667, 6668, 6669, 8000, 8080, 8888, 20000,
)  # fmt: skip
_UDP_SERVERS = (
    53, 67, 88, 123, 137, 161, 162, 389, 443, 514, 1812, 2123, 2152, 3389, 3544, 4789, 5060, 5072, 5353, 5355, 6081,
    20000,
)  # fmt: skip
_MAX_SEQ_JUMP = 1 << 20  # a SYN or RST this far from the sequence numbers so far says nothing of the bytes sent

_INACTIVE, _PARTIAL, _SYN_SENT, _SYN_ACK_SENT, _ESTABLISHED, _CLOSED, _RESET = range(7)
_S0, _S1, _SF, _REJ, _S2, _S3, _RSTO, _RSTR, _RSTOS0, _RSTRH, _SH, _SHR, _OTH = range(len(STATES))

_ENDPOINT = np.dtype(
    [
        ("high", "u8"),
        ("low", "u8"),
        ("packets", "i8"),
        ("extent", "i8"),  # TCP: sequence numbers used, counting the SYN and FIN. Otherwise: payload bytes.
        ("base", "i4"),  # the sequence number of the SYN
        ("other_base", "i4"),  # that of a second, different SYN; else the same
        ("port", "u2"),
        ("state", "u1"),
        ("sent_fin", "?"),
    ],
    align=True,
)
FIELDS = [
    ("proto", "u1"),
    ("origin", "u1"),  # which of the ends is the originator
    ("closing", "?"),  # the deadline is final
    ("bare_syn", "?"),  # the originator began with a SYN, and has neither acknowledged nor finished
    ("first", "i8"),
    ("last", "i8"),
    ("deadline", "i8"),  # a packet from this time on belongs to a new connection
    ("idle", "i8"),  # the timeout that applies
    ("ends", _ENDPOINT, 2),  # indexed by a packet's side
]


def server_ports() -> np.ndarray:
    """For each port, whether it is a likely server's: shape (2, 65536), UDP then TCP."""
    ports = np.zeros((2, 1 << 16), np.bool_)
    ports[0, _UDP_SERVERS] = ports[1, _TCP_SERVERS] = True
    return ports


@helper
def begin(connection: Record, packet: Record, servers: np.ndarray) -> None:
    """Start a connection with this packet, which `follow` must then be given."""
    tcp, handshake = packet.proto == TCP, packet.flags & (SYN | ACK)
    from_server, to_server = servers[np.int64(tcp), packet.src_port], servers[np.int64(tcp), packet.dst_port]
    if not tcp:
        answer = packet.proto == UDP and from_server and not to_server
    elif handshake & SYN:  # a SYN-ACK sent to a server's port is a scan
        answer = handshake != SYN and not to_server
    else:
        answer = from_server and (not to_server or packet.src_port < packet.dst_port)
    answer = answer and (tcp or not _is_to_group(packet))  # TCP is never broadcast
    connection.proto, connection.origin, connection.closing = packet.proto, packet.side ^ answer, False
    connection.bare_syn = handshake == SYN
    connection.first = connection.last = packet.time
    connection.idle = TCP_TIMEOUT if tcp else DATAGRAM_TIMEOUT
    if packet.proto == UDP and np.int64(packet.src_port if answer else packet.dst_port) in _DNS_PORTS:
        connection.idle = DNS_TIMEOUT
    _begin_endpoint(connection.ends[packet.side], packet.src_high, packet.src_low, packet.src_port)
    _begin_endpoint(connection.ends[packet.side ^ 1], packet.dst_high, packet.dst_low, packet.dst_port)


@helper
def _is_to_group(packet: Record) -> bool:
    """Whether it goes to a multicast or broadcast address. No mask is known, so any that ends in 255 is one."""
    low = np.int64(packet.dst_low)
    if packet.dst_high or low >> 32 != MAPPED >> 32:
        return packet.to_group or np.int64(packet.dst_high) >> 56 == -1
    return packet.to_group or low & 0xFF == 0xFF or low >> 28 & 0xF == 0xE


@helper
def _begin_endpoint(end: Record, high: np.uint64, low: np.uint64, port: int) -> None:
    end.high, end.low, end.port, end.state, end.sent_fin = high, low, port, _INACTIVE, False
    end.packets = end.extent = end.base = end.other_base = 0


@helper
def is_reused(connection: Record, packet: Record) -> bool:
    """Whether the packet opens a new connection between the same ports."""
    if not packet.flags & SYN or not packet.counts:
        return False
    origin, responder = connection.ends[connection.origin], connection.ends[connection.origin ^ 1]
    answer = packet.flags & ACK
    if answer and origin.state != _INACTIVE:
        return False
    closed = origin.state >= _CLOSED or responder.state >= _CLOSED
    return closed or packet.seq != (responder.base if answer else origin.base)


@helper
def follow(connection: Record, packet: Record) -> int:
    """Add a packet to the connection. Returns the time left until it times out."""
    end, peer = connection.ends[packet.side], connection.ends[packet.side ^ 1]
    end.packets += packet.counts
    if packet.time > connection.last and (end.state < _CLOSED or peer.state < _CLOSED):
        connection.last = packet.time
    if connection.proto != TCP:
        end.extent += packet.size if has_ports(np.int64(connection.proto)) else 0  # as logs have no payload size there
    else:
        _count_bytes(end, peer, packet)
        before = end.state
        if before == _INACTIVE or packet.flags & (FIN | RST) or connection.bare_syn:
            _change_state(connection, end, peer, packet)
        if end.state != before and (
            end.state == _RESET or (end.state == _CLOSED and (peer.state >= _CLOSED or peer.state == _INACTIVE))
        ):
            connection.closing, connection.deadline = True, connection.last + CLOSE_TIMEOUT
    origin, responder = connection.ends[connection.origin], connection.ends[connection.origin ^ 1]
    if connection.idle == DNS_TIMEOUT:
        looks = (connection.last - connection.first + _DNS_IDLE - 1) // DNS_TIMEOUT + 1
        connection.deadline = connection.first + looks * DNS_TIMEOUT
    elif not connection.closing:
        if responder.state != _INACTIVE or not _SYN_SENT <= origin.state <= _SYN_ACK_SENT:
            connection.deadline = connection.last + connection.idle
            return connection.idle
        connection.deadline = connection.first + ATTEMPT_TIMEOUT
    return connection.deadline - connection.last


@helper
def _count_bytes(end: Record, peer: Record, packet: Record) -> None:
    """Bytes come from sequence numbers and acknowledgments, so repeats add none and lost packets still count."""
    flags = np.int64(packet.flags)
    syn = 1 if flags & SYN else 0
    if end.state == _INACTIVE:  # without a SYN, count as if one had come just before
        end.base = end.other_base = packet.seq - 1 + syn
        end.extent = 1 - syn
    if syn and packet.seq != end.base:
        end.other_base = packet.seq
    elif end.state != _RESET and not (flags & RST and end.state == _SYN_SENT and peer.packets):
        length = syn + (flags & FIN) + (0 if flags & RST else packet.size)
        _extend(end, packet.seq, length, flags & (SYN | RST) != 0)
    if flags & ACK:
        if peer.state == _INACTIVE:
            peer.base = peer.other_base = packet.ack - 1
        elif not flags & RST and (syn or end.state != _INACTIVE or peer.state != _SYN_SENT):
            _extend(peer, packet.ack, np.int64(0), packet.ack == 0 or syn != 0)


@helper
def _extend(end: Record, number: int, length: int, unreliable: bool) -> None:
    """The end has sent everything before sequence number `number + length`."""
    # After two different SYN-ACKs, the traffic shows which of them the other end took.
    ambiguous = end.other_base != end.base and end.extent <= 1
    if ambiguous and np.uint32(number - end.other_base) < np.uint32(number - end.base):
        end.base, end.other_base = end.other_base, end.base
    advance = np.int32(number + length - end.base - end.extent)  # in 32 bits, so that numbers may wrap
    if advance > 0 and not (unreliable and advance > _MAX_SEQ_JUMP):
        end.extent += advance


@helper
def _change_state(connection: Record, end: Record, peer: Record, packet: Record) -> None:
    flags, is_origin = np.int64(packet.flags), packet.side == connection.origin
    control = flags & (SYN | FIN | RST)
    if is_origin and end.state != _RESET and control != RST:
        acknowledges = flags & ACK and (control or packet.size == 0)
        if acknowledges or control & ~SYN:
            connection.bare_syn = False
    if end.state == _INACTIVE:
        if flags & SYN and is_origin:
            end.state = _SYN_ACK_SENT if flags & ACK else _ESTABLISHED if peer.state == _ESTABLISHED else _SYN_SENT
        elif flags & SYN:
            end.state = _ESTABLISHED
            if peer.state == _SYN_SENT:
                peer.state = _ESTABLISHED
            if np.int64(end.port) in _INTERACTIVE_PORTS:
                connection.idle = INTERACTIVE_TIMEOUT
        elif not control and (is_origin or packet.size or peer.state != _SYN_SENT):  # some stacks ACK a SYN first
            end.state = _ESTABLISHED if flags & ACK and peer.state == _ESTABLISHED else _PARTIAL
    if flags & RST:
        if end.state != _CLOSED or peer.state != _CLOSED:
            end.state = _RESET
    elif flags & FIN and end.state < _CLOSED:
        if peer.state == _RESET and peer.sent_fin:  # both sent a FIN, so the reset between them is ignored
            peer.state = _CLOSED
        end.state = _CLOSED
    if flags & FIN:
        end.sent_fin = True


@helper
def payload_bytes(connection: Record, end: Record) -> int:
    size = end.extent - 1 - end.sent_fin if connection.proto == TCP else end.extent
    return size if size > 0 else 0


@helper
def state_of(connection: Record) -> int:
    """The connection's place in STATES."""
    origin, responder = connection.ends[connection.origin], connection.ends[connection.origin ^ 1]
    if connection.proto != TCP:
        return _OTH if connection.proto != UDP else _S0 if not responder.packets else _SF if origin.packets else _SHR
    origin_unseen, responder_unseen = origin.state <= _PARTIAL, responder.state <= _PARTIAL
    if responder.state == _RESET:
        empty = payload_bytes(connection, origin) + payload_bytes(connection, responder) == 0
        if _SYN_SENT <= origin.state <= _SYN_ACK_SENT or (origin.state == _RESET and empty):
            return _REJ
        return _RSTRH if origin_unseen else _RSTR
    if origin.state == _RESET:
        return _RSTO if not responder_unseen else _RSTOS0 if connection.bare_syn else _OTH
    if origin.state == _CLOSED:
        return _SF if responder.state == _CLOSED else _SH if responder_unseen else _S2
    if responder.state == _CLOSED:
        return _SHR if origin_unseen else _S3
    if origin.state == _SYN_SENT and responder.state == _INACTIVE:
        return _S0
    return _S1 if origin.state == _ESTABLISHED and responder.state == _ESTABLISHED else _OTH
