"""The header that `copytruncate` has taken from a Zeek log. Zeek writes one only as it opens the file."""

import re
from codecs import BOM_UTF8
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from vedette.errors import VedetteError
from vedette.sources.streams import File

_ROW = re.compile(rb"(?:[^\t]*\t)?\d{9,10}\.\d{6}\t")  # a cluster's node may come first
_HEADER = re.compile(rb"(?:#[^\n]*\n)*?#fields(\t[^\n]*)\n(?:#types[^\n]*\n)?")
_SAMPLE_ROWS = 20
_MAX_COPIES = 100  # that are looked into, the newest first

# The first columns of each standard log, which no version since 3.0 has moved, by what its rows hold after the first
# so many. Scripts add theirs at the end.
_ID = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p"
_STANDARD = {
    (11, rb"(?:S[0-3FH]|SHR|REJ|RST[A-Z0]+|OTH)\t[-TF]\t[-TF]\t"): f"{_ID} proto service duration orig_bytes "
    "resp_bytes conn_state local_orig local_resp missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes",
    (16, rb"(?:[TF]\t){4}\d+\t"): f"{_ID} proto trans_id rtt query qclass qclass_name qtype qtype_name rcode "
    "rcode_name AA TC RD RA Z answers",
    (6, rb"(?:\w+v\d+|-)\t(?:[^\t]*\t){3}[TF]\t(?:[^\t]*\t){2}[TF]\t"): f"{_ID} version cipher curve server_name",
    (6, rb"\d+\t[A-Z]+\t(?:[^\t]*\t){3}[-\d.]+\t"): f"{_ID} trans_depth method host uri referrer version user_agent",
    (4, rb"(?:\w\w:){5}\w\w\t(?:[^\t]*\t){9}"): "ts uids client_addr server_addr mac host_name client_fqdn domain "
    "requested_addr assigned_addr lease_time",
}


def lost_header(file: File, known: bytes = b"") -> bytes:
    """For a Zeek log that starts with its rows: the `known` header, a rotated copy's or the standard, as fits."""
    if file.head.removeprefix(BOM_UTF8).startswith((b"#", b"{")):
        return b""
    lines = file.head.split(b"\n", _SAMPLE_ROWS)[:-1]
    if 2 * len(rows := list(filter(_ROW.match, lines))) < len(lines) or not rows:
        return b""
    ((tabs, _),) = Counter(row.count(b"\t") for row in rows).most_common(1)
    kind = re.split(r"[._-]\d|\.", file.path.name)[0]
    copy = b"" if file.size is None or _fitting(known, tabs) else _of_copy(file.path.absolute().parent, kind, tabs)
    return _fitting(known, tabs) or copy or _standard(rows, tabs)


def _fitting(head: bytes, tabs: int) -> bytes:
    header = _HEADER.match(head)
    return header[0] if header and header[1].count(b"\t") == tabs + 1 else b""


@lru_cache(64)
def _of_copy(folder: Path, kind: str, tabs: int) -> bytes:
    with suppress(OSError):
        copies = [path for path in folder.iterdir() if re.match(rf"{re.escape(kind)}(\.|[_-]\d)", path.name)]
        for path in sorted(filter(Path.is_file, copies), key=lambda path: -path.stat().st_mtime)[:_MAX_COPIES]:
            with suppress(VedetteError):
                if header := _fitting(File(path).head, tabs):
                    return header
    return b""


def _standard(rows: list[bytes], tabs: int) -> bytes:
    node = [] if re.match(rb"[\d.]+\t", rows[-1]) else ["_node_name"]
    for (skipped, sign), fields in _STANDARD.items():
        pattern, names = re.compile(rb"(?:[^\t]*\t){%d}%b" % (len(node) + skipped, sign)), node + fields.split()
        if len(names) <= tabs + 1 and 2 * sum(bool(pattern.match(row)) for row in rows) >= len(rows):
            names += [f"column_{at}" for at in range(len(names), tabs + 1)]
            return "\t".join(["#fields", *names]).encode() + b"\n"
    return b""
