"""Every shared capture, against tshark. Each difference is spelt out here."""

import gzip
import hashlib
import ipaddress
import json
import re
import subprocess
from collections import Counter

import pytest
from cryptography import x509

from tests.packets.craft import read_names

FIELDS = """
frame.protocols tcp.srcport udp.srcport tcp.dstport udp.dstport
tls.handshake.type tls.handshake.version tls.handshake.ciphersuite tls.handshake.extension.type
tls.handshake.extensions_server_name tls.handshake.extensions_alpn_str tls.handshake.extensions.supported_version
tls.handshake.sig_hash_alg tls.handshake.certificate http.request.method http.host http.user_agent
dns.flags.response dns.flags.opcode dns.flags.rcode dns.qry.name dns.qry.type dns.count.answers dns.resp.type dns.a
dns.aaaa dns.id dhcp.option.dhcp dhcp.ip.your dhcp.hw.mac_addr dhcp.option.hostname
""".split()  # noqa: SIM905
QTYPES = {
    1: "A", 2: "NS", 5: "CNAME", 6: "SOA", 10: "NULL", 12: "PTR", 15: "MX", 16: "TXT", 28: "AAAA", 33: "SRV", 43: "DS",
    48: "DNSKEY", 65: "HTTPS", 255: "ANY",
}  # fmt: skip
RCODES = {0: "NOERROR", 2: "SERVFAIL", 3: "NXDOMAIN", 5: "REFUSED"}
# The capture, who alone finds a value, its column, and on how many connections.
ONLY = {
    # These captures keep the start of a certificate chain, and tshark needs all of it.
    ("agent-tesla.pcap.gz", "Vedette", "self_signed"): 4,
    ("dridex-june.pcap.gz", "Vedette", "self_signed"): 4,
    ("emotet.pcap.gz", "Vedette", "self_signed"): 9,
    ("harmless-windows-11.pcap.gz", "Vedette", "self_signed"): 18,
    ("pcpp-example.pcap", "Vedette", "http_method"): 1,  # SUBSCRIBE, which tshark calls a notification
    ("pcpp-example.pcap", "Vedette", "user_agent"): 1,
    ("tcp-http-with-padding.pcap", "Vedette", "http_method"): 1,  # sent a letter at a time
    ("mixed-vlan-mpls.pcap", "tshark", "http_method"): 1,  # "GET /" without a version
}


@pytest.fixture(params=["format", "infections", "login", "mixed", "names", "pcapng", "zeek"])
def captures(request, data):
    paths = sorted(data.glob(f"captures/{request.param}/*.pcap*"))
    assert paths
    return paths


def dissect(tshark, path):
    """The packets of interest, each as its fields' lists of values. ICMP errors only quote a packet."""
    command = [tshark, "-n", "-r", path, "-Tjson", "-o", "http.desegment_body:FALSE"]
    command += ["-Y", "tls.handshake or http.request or dns or mdns or llmnr or dhcp"]
    output = subprocess.run([*command, *(f"-e{field}" for field in FIELDS)], capture_output=True, check=True).stdout
    packets = [packet["_source"]["layers"] for packet in json.loads(output.decode(errors="replace"))]
    return [packet for packet in packets if ":icmp" not in packet["frame.protocols"][0]]


def ports(packet):
    proto = "tcp" if "tcp.srcport" in packet else "udp"
    return int(packet[f"{proto}.srcport"][-1]), int(packet[f"{proto}.dstport"][-1])


def host(text):
    text = re.sub(r":\d+$", "", text.lower())
    try:
        ipaddress.ip_address(text.strip("[]"))
    except ValueError:
        return text
    return None


def ja4(packet):
    """This tshark has no JA4, so it is made from the codes that tshark reads, by FoxIO's description."""

    def codes(field):
        every = [f"{int(code, 0):04x}" for code in packet.get(f"tls.handshake.{field}", [])]
        return [code for code in every if not re.fullmatch(r"(.a)\1", code)]

    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()[:12] if text else "0" * 12

    ciphers, extensions = codes("ciphersuite"), codes("extension.type")
    version = max(codes("extensions.supported_version") or codes("version"))
    alpn = packet.get("tls.handshake.extensions_alpn_str", ["00"])[0]
    start = "q" if "quic" in packet["frame.protocols"][0] else "t"
    start += "s3" if version == "0300" else f"1{int(version[-1]) - 1}"
    start += f"{'d' if '0000' in extensions else 'i'}{len(ciphers):02}{len(extensions):02}{alpn[0]}{alpn[-1]}"
    rest = f"{','.join(sorted(set(extensions) - {'0000', '0010'}))}_{','.join(codes('sig_hash_alg'))}".rstrip("_")
    return f"{start}_{digest(','.join(sorted(ciphers)))}_{digest(rest)}"


def their_fields(packets):
    """The first value of each column, by the client's and the server's port."""
    found = {}
    for packet in packets:
        ends, values = ports(packet), {}
        if "1" in packet.get("tls.handshake.type", []):
            values = {
                "ja4": ja4(packet),
                "dst_name": host(packet.get("tls.handshake.extensions_server_name", ["::"])[0]),
            }
        elif "tls.handshake.certificate" in packet and "16" not in packet["tls.handshake.type"]:
            first = x509.load_der_x509_certificate(
                bytes.fromhex(packet["tls.handshake.certificate"][0].replace(":", ""))
            )
            ends, values = ends[::-1], {"self_signed": first.issuer == first.subject}
        elif "http.request.method" in packet and "tcp.srcport" in packet and (*ends, "http_method") not in found:
            values = {
                "http_method": packet["http.request.method"][0],
                "dst_name": host(packet.get("http.host", ["::"])[0]),
            }
            values["user_agent"] = packet.get("http.user_agent", [None])[0]
        found = {(*ends, column): value for column, value in values.items()} | found
    return {(*key, value) for key, value in found.items() if value is not None}


def their_lookups(packets):
    """The questions, and the responses with the addresses of their answer sections."""
    questions, responses = set(), set()
    for packet in packets:
        if "dns.qry.name" not in packet or packet["dns.flags.opcode"] != ["0"]:
            continue
        names = ["" if name == "<Root>" else name.lower() for name in packet["dns.qry.name"]]
        asked = [
            (ascii_only(name), QTYPES[int(kind)]) for name, kind in zip(names, packet["dns.qry.type"], strict=True)
        ]
        questions.update(asked)
        if packet["dns.flags.response"] == ["1"]:
            kinds = Counter(packet.get("dns.resp.type", [])[: int(packet["dns.count.answers"][0])])
            answers = packet.get("dns.a", [])[: kinds["1"]] + packet.get("dns.aaaa", [])[: kinds["28"]]
            responses.add((*asked[-1], RCODES[int(packet["dns.flags.rcode"][0])], *answers))
    return questions, responses


def ascii_only(name):
    """tshark shows bytes outside ASCII as UTF-8 or U+FFFD, and Vedette as \\xNN."""
    return re.sub(r"(\\x[89a-f][0-9a-f]|[^ -~])+", "?", name)


def test_names_lookups_and_leases_agree_with_tshark(program, captures):
    differences = Counter()
    for path in captures:
        packets = dissect(program("tshark"), path)
        ours = read_names(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
        columns = ["dst_name", "ja4", "self_signed", "http_method", "user_agent"]
        fields = {
            (row["src_port"], row["dst_port"], column, row[column])
            for row in ours.rows.to_dicts()
            for column in columns
            if row[column] is not None
        }
        lookups = [
            (ascii_only(row[0]), *row[1:]) for row in ours.lookups.select("query", "qtype", "rcode", "answers").rows()
        ]
        questions, responses = their_lookups(packets)
        acknowledged = [p for p in packets if p.get("dhcp.option.dhcp") == ["5"] and p["dhcp.ip.your"] != ["0.0.0.0"]]
        named = {p["dhcp.hw.mac_addr"][0]: p["dhcp.option.hostname"][0] for p in packets if "dhcp.option.hostname" in p}
        leases = {(p["dhcp.ip.your"][0], mac := p["dhcp.hw.mac_addr"][0], named.get(mac)) for p in acknowledged}
        pairs = [
            (fields, their_fields(packets)),
            ({lookup[:2] for lookup in lookups}, questions),
            ({(*lookup[:3], *lookup[3]) for lookup in lookups if lookup[2]}, responses),
            (set(ours.leases.drop("ts").rows()), leases),
        ]
        for kind, (mine, theirs) in zip((None, "question", "response", "lease"), pairs, strict=True):
            for side, extra in (("Vedette", mine - theirs), ("tshark", theirs - mine)):
                differences.update((path.name, side, kind or each[2]) for each in extra)
    assert differences == {key: count for key, count in ONLY.items() if key[0] in [path.name for path in captures]}
