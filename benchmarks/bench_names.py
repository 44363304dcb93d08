"""Captures to connections with names, as whole processes, against nfpcapd, ndpiReader, NFStream and tshark.

The large capture and the distinct names are simulated. The handshakes are real: the shared captures, repeated with
other addresses, ports and times. No program is asked to resolve a name.
"""

import gzip
import struct
import sys
import tempfile
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.bench_packets import against_nfpcapd, capture, flows
from benchmarks.harness import DATA, made, once, race, table
from tests.packets.craft import EPOCH, pcap, segment
from tests.packets.messages import hello, query, records, response
from vedette.packets.trimming import Splitter

NFSTREAM = "import sys, nfstream; nfstream.NFStreamer(sys.argv[1]).to_csv(sys.argv[2])"
TSHARK_FIELDS = ["ip.src", "ip.dst", "tls.handshake.extensions_server_name", "http.host", "dns.qry.name"]
ETHERNET, IPV4, SOURCE = 1, b"\x08\0\x45", 26  # a link type; a type and header length; where IPv4's source lies
FIRST_CLIENT_PORT = 32768
ROUND_SECONDS = 20  # from one copy of the captures to the next


def real_packets():
    """The IPv4 packets of the shared captures as pcap records, where each lies, and its time within its capture."""
    for path in sorted(
        path for folder in ("names", "infections", "mixed") for path in DATA.glob(f"captures/{folder}/*")
    ):
        content = path.read_bytes()
        block, packets = Splitter(path.name).split(gzip.decompress(content) if path.suffix == ".gz" else content)
        for time, start, captured, length, link in packets.tolist():
            frame = block[start : start + captured].tobytes()
            if link == ETHERNET and frame[12:15] == IPV4 and captured >= 42:
                yield max(time - packets["time"][0], 0) % (3600 * 10**6), length, frame


def write_handshakes(path, size):
    """Copies of every capture overlap in time. Each has its own hosts and client ports. Checksums are not redone."""
    packets, total, copies = list(real_packets()), 0, []
    for copy in count():
        for time, length, frame in packets:
            source, destination, *ports = struct.unpack_from(">IIHH", frame, SOURCE)
            if frame[23] in (6, 17) and not struct.unpack_from(">H", frame, 20)[0] & 0x1FFF:
                ports = [port ^ copy if port >= FIRST_CLIENT_PORT else port for port in ports]
            ends = struct.pack(">IIHH", source ^ copy << 8, destination ^ copy << 8, *ports)
            copies.append((time + copy * ROUND_SECONDS * 10**6, length, frame[:SOURCE] + ends + frame[SOURCE + 12 :]))
            total += 16 + len(frame)
        if total >= size:
            break
    with path.open("wb") as stream:
        stream.write(pcap([]))
        for time, length, frame in sorted(copies, key=lambda packet: packet[0]):
            stream.write(struct.pack("<4I", EPOCH + time // 10**6, time % 10**6, len(frame), length) + frame)


def handshakes(megabytes):
    return made(f"handshakes-{megabytes}.pcap", lambda path: write_handshakes(path, megabytes * 10**6))


def write_distinct(path, names):
    """Half the names in DNS lookups on one flow, half in the hellos of short connections; 4,000 names a second."""
    name, port = b"00000000.example", 40000
    first = records(hello(b"t" + name, extensions="0000", ciphers="1301"))
    packets = [segment(port, 53, True, 0, query(b"d" + name), 0), segment(port, 53, False, 0, response(b"d" + name), 0)]
    packets += [segment(port, 443, True, 0, first, 0x10), segment(port, 443, True, len(first), b"", 0x04)]
    packets = [struct.pack("<4I", 0, 0, len(each), len(each)) + each for each in packets]
    starts, step = np.cumsum([0, *map(len, packets)]), 100_000
    with path.open("wb") as stream:
        stream.write(pcap([], link=101))
        for number in (np.arange(at, at + step) for at in range(0, names // 2, step)):
            rows = np.tile(np.frombuffer(b"".join(packets), np.uint8), (step, 1))
            times = np.stack([EPOCH + number // 2000, number % 2000 * 500], 1).astype("<u4").view(np.uint8)
            for start, packet in zip(starts, packets, strict=False):
                rows[:, start : start + 8] = times
                if (at := packet.find(name[:8])) > 0:
                    rows[:, start + at : start + at + 8] = number[:, None] // 10 ** np.arange(8) % 10 + ord("0")
            for start in starts[2:4]:  # a server of its own
                rows[:, start + 32 : start + 36] = (number + (240 << 24)).astype(">u4")[:, None].view(np.uint8)
            stream.write(rows)


def peers(path, folder):
    """Each row compares a program with `vedette flows`. The slow ones run once."""
    ours, ndpi = race(flows(path, folder), ["ndpiReader", "-q", "-i", path, "-C", folder / "ndpi.csv"])
    yield "`vedette flows`", ours, 1
    yield "ndpiReader", ndpi, f"{ndpi.seconds / ours.seconds:.1f}"
    slow = {
        "NFStream, with dissection": [sys.executable, "-c", NFSTREAM, path, folder / "flows.csv"],
        "tshark": ["tshark", "-n", "-r", path, "-Tfields", *(f"-e{field}" for field in TSHARK_FIELDS)],
    }
    for who, job in slow.items():
        theirs = once(job)
        yield who, theirs, f"{theirs.seconds / ours.seconds:.1f}"


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, header = Path(name), ["Program", "Time", "Times as long"]
        for megabytes in (100, 1000):
            rows = peers(handshakes(megabytes), folder)
            table(
                f"{megabytes:,} MB of real handshakes", header, rows if megabytes == 100 else (next(rows), next(rows))
            )

        title, office = "16 million packets, a million connections", capture("office-1m.pcap", 1_000_000, packets=16)
        rows = [against_nfpcapd(title, office, folder)]
        table("With names, against nfpcapd", ["Capture", "`vedette flows`", "nfpcapd", "Times as fast"], rows)

        paths = {n: made(f"names-{n}m.pcap", lambda path, n=n: write_distinct(path, n * 10**6)) for n in (2, 20)}
        rows = ((f"{n} million", once(flows(path, folder))) for n, path in paths.items())
        table("Distinct names", ["Names", "`vedette flows`"], rows)


if __name__ == "__main__":
    main()
