import subprocess

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6ExtHdrFragment, fragment6
from scapy.layers.l2 import GRE, Dot1Q, Ether

from tests.packets.craft import (
    CLIENT,
    OPEN,
    SERVER,
    Talk,
    enhanced,
    ether,
    interface,
    ip,
    pcap,
    read,
    section,
    summary,
    udp,
    untracked,
)
from tests.packets.samples import FOUR, OUTER, RADIOTAP, WIFI, WRAPPED
from vedette.packets.layers import MAX_HEADERS, MAX_TUNNELS


@pytest.mark.parametrize("name", WRAPPED)
def test_the_innermost_packet_is_found(name):
    link, frame = WRAPPED[name]
    rows, account = read(pcap([(0, frame)], link=link))
    assert rows.select("src_port", "dst_port", "src_bytes").rows() == [(40000, 9999, 5)]
    assert rows["src_ip"].item() in (CLIENT, "2001:db8::1")
    assert not account.counts


@pytest.mark.parametrize("name", WRAPPED)
def test_a_packet_cut_at_any_byte_is_counted_or_right(name):
    link, frame = WRAPPED[name]
    frame = bytes(frame)
    rows, account = read(b"".join(pcap([(0, frame)], link=link, snap=snap) for snap in range(len(frame))))
    assert rows["src_packets"].sum() + untracked(account) == account.packets == len(frame)
    assert rows.filter(dst_port=9999).select("src_packets", "src_bytes").rows() == [(9, 45)]


def test_anything_else_is_counted_by_kind():
    frames = [ether(type=0x806) / bytes(28), ether(type=0x1234) / bytes(28), ether() / ip(proto=59)]
    frames += [ether() / ip(ihl=2) / TCP(), ether() / ip() / TCP(dataofs=2)]
    rows, account = read(pcap(enumerate(frames)), pcap([(9, FOUR)], link=147))
    assert rows.is_empty()
    assert {what.removeprefix("packets skipped: "): count for what, count in account.counts.items()} == {
        "ARP": 1, "unknown EtherType": 1, "IP without a payload": 1, "malformed header": 2,
        "unsupported link type": 1,
    }  # fmt: skip
    assert "test.pcap, link type 147" in account.places.values()


def test_tshark_finds_the_same_packet_in_every_sample(program, tmp_path):
    links = sorted({link for link, _ in WRAPPED.values()})
    blocks = [section(), *map(interface, links)]
    blocks += [enhanced(0, frame, links.index(link)) for link, frame in WRAPPED.values()]
    (tmp_path / "all.pcapng").write_bytes(b"".join(blocks))
    command = [program("tshark"), "-nr", tmp_path / "all.pcapng", "-Tfields", "-eudp.dstport", "-Eoccurrence=l"]
    command += ["-dudp.port==8472,vxlan", "-dmpls.label==16,pwethcw"]
    ports = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert {name for name, port in zip(WRAPPED, ports, strict=True) if port != "9999"} == set()


def test_wireless_frames_without_readable_data_are_counted():
    beacon, encrypted = b"\x80\0" + bytes(40), b"\x08\x41" + bytes(60)
    frames = [RADIOTAP + beacon, RADIOTAP + encrypted, bytes.fromhex("0000 0900 02000000 40") + WIFI]
    rows, account = read(pcap(enumerate(frames), link=127))
    assert rows.is_empty()
    assert [what.removeprefix("packets skipped: ") for what in sorted(account.counts)] == [
        "802.11 without data (beacons and the like)", "encrypted 802.11", "malformed header",
    ]  # fmt: skip


def test_other_protocols_have_a_row_without_ports():
    frames = [ip(proto=50) / bytes(99), ip(SERVER, CLIENT, proto=50) / bytes(range(50)), ip(proto=2) / bytes(8)]
    frames += [ip(proto=200), ip("2001:db8::1", "ff02::5", nh=89), *fragment(ip(proto=132) / bytes(3000), 1200)]
    rows, _ = read(pcap(enumerate(frames), link=101))
    assert rows.select("proto", "src_packets", "dst_packets").rows() == [
        ("esp", 1, 1), ("igmp", 1, 0), ("other", 1, 0), ("ospf", 1, 0), ("sctp", 1, 0),
    ]  # fmt: skip
    assert set(rows.select("src_port", "dst_port", "state", "src_bytes").rows()) == {(0, 0, "OTH", 0)}
    assert rows["community_id"].is_null().to_list() == [False] * 4 + [True]
    rows, account = read(pcap(enumerate([*frames[:3], FOUR]), link=101), content=True)
    assert rows["proto"].to_list() == ["udp"] and untracked(account) == 3


@pytest.mark.parametrize(
    ("port", "times", "packets"),
    [(53, [0, 30, 60], [1, 1, 1]), (5353, [0, 0.5, 9.9], [3]), (53, [0, 0.5, 10.1], [2, 1]), (53, [0, 2, 19], [3]),
     (123, [0, 30, 60], [3])],
)  # fmt: skip
def test_a_dns_session_ends_at_the_first_of_zeeks_looks_that_finds_it_idle(port, times, packets):
    assert [row[3] for row in summary([(time, udp(dport=port)) for time in times])] == packets


@pytest.mark.parametrize("target", ["255.255.255.255", "10.0.0.255", "239.255.255.250", "ff02::c", "10.0.0.127"])
def test_no_broadcast_or_multicast_address_originates(target):
    sender = "fe80::1" if ":" in target else "10.0.0.5"
    frame = udp(sender, target, 137, 40000)
    if target == "10.0.0.127":  # only the frame says so
        frame.dst = "ff:ff:ff:ff:ff:ff"
    assert read(pcap([(0, frame)]))[0].select("src_ip", "state").rows() == [(sender, "S0")]


@pytest.mark.parametrize("port", [4789, 8472, 2152, 37008])
def test_other_traffic_on_a_tunnels_port_is_plain_udp(port):
    assert summary([(0, udp(dport=port, data=b"not a tunnel at all"))]) == [("S0", 19, 0, 1, 0)]


def test_nesting_has_limits():
    nested, tagged = FOUR, FOUR
    for _ in range(MAX_TUNNELS):
        nested = ip(SERVER) / GRE() / nested
    for _ in range(MAX_HEADERS):
        tagged = Dot1Q() / tagged
    rows, account = read(pcap(enumerate([ether() / nested, OUTER / nested, ether() / tagged])))
    assert rows.select("src_ip", "src_packets").rows() == [(CLIENT, 1)]
    assert list(account.counts.items()) == [("packets skipped: more than 4 tunnels or 48 headers", 2)]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2), (0, 1, 1, 2)])
@pytest.mark.parametrize("six", [False, True])
def test_fragments_make_one_packet(six, order):
    datagram = UDP(sport=40000, dport=9999) / bytes(3000)
    if six:
        pieces = fragment6(ip("2001:db8::1", "2001:db8::2") / IPv6ExtHdrFragment(id=7) / datagram, 1280)
    else:
        pieces = fragment(ip() / datagram, 1200)
    rows, account = read(pcap([(0, pieces[index]) for index in order], link=101), content=True)
    assert rows.select("src_bytes", "src_packets", "wrong_fragment").rows() == [(3000, 1, 0)]
    assert account.counts.total() == len(order) - 1


def test_a_tcp_header_split_over_fragments_is_still_seen():
    packets = Talk().script(f"{OPEN} >A100").packets
    assert summary([(time, piece) for time, frame in packets for piece in fragment(frame[IP], 8)], link=101) == [
        ("S1", 100, 0, 3, 1)
    ]


def test_a_fragmented_tunnel_gives_the_inner_packets_whole_size():
    pieces = fragment(OUTER[IP] / GRE() / ip() / UDP() / bytes(2000), 1200)
    assert summary(enumerate(pieces), link=101) == [("S0", 2000, 0, 1, 0)]


def test_teardrop_and_ping_of_death_have_wrong_fragments():
    teardrop = [ip(flags="MF") / UDP(sport=1, dport=2) / bytes(28), ip(proto=17, frag=3) / bytes(4)]
    death = [ip(flags="MF") / ICMP() / bytes(1472), ip(proto=1, frag=8189) / bytes(100)]
    rows, _ = read(pcap(enumerate(teardrop + death), link=101), content=True)
    assert rows["wrong_fragment"].to_list() == [2, 1]
    assert rows["src_bytes"][0] == 28  # as in KDD-99


def test_a_tcp_client_whose_address_ends_in_255_stays_the_originator():
    answer = (
        Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
        / IP(src="192.0.2.1", dst="10.0.0.255")
        / TCP(sport=443, dport=40000, flags="SA")
    )
    assert read(pcap([(0, answer)]))[0].select("src_ip", "dst_port").rows() == [("10.0.0.255", 443)]
