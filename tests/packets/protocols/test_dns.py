import struct

import pytest

from tests.packets.craft import CLIENT, EPOCH, OPEN, SERVER, Talk, pcap, read_names, record, segment, udp
from tests.packets.messages import answer, ask, crypto, hello, initial, query, reply, response, sized
from vedette.account import Account
from vedette.connections import LOOKUP_SCHEMA
from vedette.packets import dissector
from vedette.packets.protocols.dns import MAX_QUERIES
from vedette.packets.reader import CaptureReader

IN_PART = {"DNS messages read only in part: cut short or malformed": 1}


def lookups(*packets):
    found = read_names(pcap(packet if isinstance(packet, tuple) else (0, packet) for packet in packets))
    return found.lookups.select("query", "qtype", "rcode", "answers").rows(), found.counts


def test_a_lookup_has_its_querys_time_and_ends():
    found = read_names(pcap([(1, ask(query("A.Example"))), (2, reply(response("a.EXAMPLE", rcode=3)))]))
    assert found.lookups.schema == read_names(pcap([])).lookups.schema == LOOKUP_SCHEMA
    ((ts, *rest),) = found.lookups.rows()
    assert (ts.timestamp(), rest) == (EPOCH + 1, [CLIENT, SERVER, 53, "a.example", "A", "NXDOMAIN", []])


def test_answers_follow_cnames_in_any_order_and_leave_out_other_owners():
    chain = [answer("c", "192.0.2.7"), answer("B", "c"), answer("other", "192.0.2.66"), answer(None, "b")]
    message = response("a", *chain, answer("c", "2001:db8::7"), answer("c", "a"))  # which closes a loop
    assert lookups(ask(query("a")), reply(message)) == ([("a", "A", "NOERROR", ["192.0.2.7", "2001:db8::7"])], {})


def test_repeats_add_nothing_but_a_new_query_does():
    question, result, row = ask(query("a", 65399)), reply(response("a", qtype=65399)), ("a", "TYPE65399", "NOERROR", [])
    assert lookups(question, question, result, result)[0] == lookups(result)[0] == [row]
    assert lookups(question, result, question, result)[0] == [row, row]
    assert lookups(question, (60, question))[0] == [("a", "TYPE65399", None, [])] * 2


def test_a_response_answers_only_its_own_query():
    others = [
        reply(response("a", id=8)),
        reply(response("a"), 40001),
        reply(response("b")),
        reply(response("a", qtype=2)),
    ]
    assert [row[2] for row in lookups(ask(query("a")), *others)[0]] == ["NOERROR"] * 4 + [None]


def test_a_multicast_query_is_answered_from_another_address():
    question, result = udp(dst="224.0.0.252", dport=5355, data=query("pc")), response("pc", answer(None, SERVER))
    assert lookups(question, udp(SERVER, CLIENT, 5355, 40000, result))[0] == [("pc", "A", "NOERROR", [SERVER])]


@pytest.mark.parametrize("size", [1, 11, 1460])
def test_over_tcp(size):
    talk = Talk(53).script(OPEN).say(0, sized(2, query("a")) + sized(2, query("b", 16)), size)
    talk.say(1, sized(2, response("b", qtype=16)) + sized(2, response("a", answer(None, SERVER))), size)
    assert lookups(*talk.packets) == ([("b", "TXT", "NOERROR", []), ("a", "A", "NOERROR", [SERVER])], {})


def test_a_tcp_stream_goes_on_after_a_message_longer_than_the_window():
    names = [f"n{number}" for number in range(1500)]
    stream = sized(2, response("long") + bytes(40000)) + b"".join(sized(2, response(name)) for name in names)
    rows, counts = lookups(*Talk(53).script(OPEN).say(1, stream).packets)
    assert ([row[0] for row in rows], counts) == (["long", *names], {})


def test_an_unanswered_query_times_out_on_a_quiet_link_despite_a_wild_time():
    reader = CaptureReader(Account())
    reader.start("live")
    packets = [(0, udp()), (0, udp()), (1e6, ask(query("wild"), 1)), (1, ask(query("a"))), (1, udp())]
    assert not [*reader.feed(pcap(packets)), *reader.tick(EPOCH + 9)] and reader.take_lookups().is_empty()
    assert [len(rows) for rows in reader.tick(EPOCH + 12)] == [1]  # the session has ended too
    assert reader.take_lookups().select("query", "rcode").rows() == [("wild", None), ("a", None)]


def test_a_wild_time_on_a_packet_that_is_decrypted_ends_no_query():
    wild = (1e6, udp(data=initial(crypto(0, hello()))))
    assert lookups(udp(), udp(), ask(query("a")), wild, reply(response("a")))[0] == [("a", "A", "NOERROR", [])]


def test_a_response_after_a_silence_finds_its_query():
    rows, _ = lookups(udp(), udp(), (500, ask(query("a"))), (500.1, reply(response("a"))))
    assert rows == [("a", "A", "NOERROR", [])]


def test_one_flow_with_more_queries_than_there_is_room_for(monkeypatch):
    count = MAX_QUERIES + 5000
    queries = (segment(40000, 53, True, 0, query(f"n{number}", id=number & 0xFFFF), 0) for number in range(count))
    capture = pcap([], link=101) + b"".join(record(0, each) for each in queries)
    found = read_names(capture)
    assert len(found.rows) == 1 and found.lookups["query"].to_list() == [f"n{number}" for number in range(count)]
    assert 5000 <= found.counts["DNS queries taken as unanswered because 65,536 came after"] < 5100

    monkeypatch.setattr(dissector, "MAX_RECORDS", 1000)
    bounded = read_names(capture)
    assert bounded.lookups.equals(found.lookups.tail(1000))
    assert bounded.counts["records of DNS messages dropped: the queue is full"] == count - 1000


@pytest.mark.parametrize("name", [b"\xc0\x0c", b"\1a\xc0\x0c", b"\xc0\xff", b"\x3fa", b"\x41a\0", b"\1a" * 128 + b"\0"])
def test_a_bad_name_costs_only_that_lookup(name):
    bad = struct.pack(">6H", 1, 0, 1, 0, 0, 0) + name + b"\0\1\0\1"
    assert lookups(ask(bad), ask(query("good"))) == ([("good", "A", None, [])], IN_PART)


def test_a_bad_answer_keeps_those_before_it():
    message = response("a", answer(None, SERVER), answer(None, CLIENT)[:-6] + b"\xff\xff")
    assert lookups(reply(message)) == ([("a", "A", "NOERROR", [SERVER])], IN_PART)


@pytest.mark.parametrize("message", [b"short", struct.pack(">6H", 1, 0, 65535, 0, 0, 0)])
def test_a_bad_header_does_not_end_the_flow(message):
    assert lookups(*[ask(message)] * 40, ask(query("a"))) == ([("a", "A", None, [])], {"DNS messages malformed": 40})


def test_bytes_that_are_no_text_are_escaped_so_that_a_tunnel_stays_visible():
    rows, counts = lookups(ask(query(b"\xfd\n.t.example")), ask(query(b"\xff" * 63 + b".a" * 95)), ask(query("")))
    assert [row[0] for row in rows] == ["\\xfd\\x0a.t.example", "\\xff" * 63 + ".a" * 95, ""]
    assert counts == {"DNS names with bytes that are not printable ASCII, written as \\xNN": 2}
