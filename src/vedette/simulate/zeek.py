"""Write simulated connections as Zeek's tab-separated logs."""

import string
from pathlib import Path

import numpy as np
import polars as pl

from vedette.connections import NORMAL
from vedette.files import write_atomically
from vedette.simulate.messages import (
    ANSWER_TTL,
    HTTP_HOST,
    HTTP_METHOD,
    HTTP_TARGET,
    IS_HTTP,
    IS_LEASE,
    IS_LOOKUP,
    IS_PROXIED,
    IS_TLS,
    LEASE_TIME,
    QTYPES,
    RCODES,
    TRANSACTION,
    USER_AGENT,
)
from vedette.simulate.packets import TRANSPORTS
from vedette.simulate.rows import FIRST_DAY, SCRIPTS, Frames, each_frame
from vedette.simulate.sampling import spell

_SERVICES = {"https": "ssl", "imap": "ssl", **{name: name for name in ("dns", "http", "ntp", "smb", "smtp", "ssh")}}
_PREAMBLE = "#separator \\x09\n#set_separator\t,\n#empty_field\t(empty)\n#unset_field\t-\n"
_ALPHABET = string.ascii_letters + string.digits
_SLICE = 250_000  # rows formatted at once

Fields = dict[str, tuple[str, pl.Expr]]  # each field's Zeek type and value

_ID: Fields = {
    "ts": ("time", pl.col("ts").to_physical() / 1e6),
    "uid": ("string", pl.col("uid")),
    "id.orig_h": ("addr", pl.col("src_ip")),
    "id.orig_p": ("port", pl.col("src_port")),
    "id.resp_h": ("addr", pl.col("dst_ip")),
    "id.resp_p": ("port", pl.col("dst_port")),
}


def _conn_fields(labels: bool) -> Fields:
    proto, duration, unset = pl.col("proto"), pl.col("duration"), pl.lit(None, pl.String)
    timed, answered = pl.when(duration > 0), pl.col("dst_bytes") > 0
    header = pl.when(pl.col("src_ip").str.contains(":", literal=True)).then(40).otherwise(20) + proto.replace_strict(
        {name: fields.itemsize for name, fields in TRANSPORTS.items()}
    )
    opening, closing = (
        pl.col("state").replace_strict({state: parts[end] for state, parts in SCRIPTS.items()}) for end in (0, 1)
    )
    data = pl.when(answered).then(pl.lit("Dd")).when(pl.col("src_bytes") > 0).then(pl.lit("D")).otherwise(pl.lit(""))
    history = (
        pl.when(proto == "udp").then(data)
        .when((proto == "tcp") & (pl.col("state") == "S0")).then(pl.lit("S"))
        .when(proto == "tcp").then(opening + data + closing.str.strip_suffix("A"))
    )  # fmt: skip
    fields = _ID | {
        "proto": ("enum", proto.cast(pl.String).replace("igmp", "unknown_transport")),
        "service": ("string", pl.when(answered).then(pl.col("service").replace_strict(_SERVICES, default=None))),
        "duration": ("interval", timed.then(duration)),
        "orig_bytes": ("count", timed.then("src_bytes")),
        "resp_bytes": ("count", timed.then("dst_bytes")),
        "conn_state": ("string", pl.col("state")),
        "local_orig": ("bool", unset),
        "local_resp": ("bool", unset),
        "missed_bytes": ("count", pl.lit(0)),
        "history": ("string", history),
        "orig_pkts": ("count", pl.col("src_packets")),
        "orig_ip_bytes": ("count", pl.col("src_bytes") + header * pl.col("src_packets")),
        "resp_pkts": ("count", pl.col("dst_packets")),
        "resp_ip_bytes": ("count", pl.col("dst_bytes") + header * pl.col("dst_packets")),
        "tunnel_parents": ("set[string]", unset),
    }
    if labels:
        normal = pl.col("label") == NORMAL
        fields["label"] = ("string", pl.when(normal).then(pl.lit("Benign")).when(~normal).then(pl.lit("Malicious")))
        fields["detailed-label"] = ("string", pl.when(~normal).then("label"))
    return fields


def _dns_fields() -> Fields:
    answered, address = pl.col("rcode").is_not_null(), pl.col("answer").is_not_null()
    return _ID | {
        "proto": ("enum", pl.col("proto")),
        "trans_id": ("count", TRANSACTION),
        "rtt": ("interval", pl.when(address).then("duration")),
        "query": ("string", pl.col("query")),
        "qclass": ("count", pl.lit(1)),
        "qclass_name": ("string", pl.lit("C_INTERNET")),
        "qtype": ("count", pl.col("qtype").replace_strict(QTYPES)),
        "qtype_name": ("string", pl.col("qtype")),
        "rcode": ("count", pl.col("rcode").replace_strict(RCODES, default=None)),
        "rcode_name": ("string", pl.col("rcode")),
        "AA": ("bool", pl.lit("F")),
        "TC": ("bool", pl.lit("F")),
        "RD": ("bool", pl.lit("T")),
        "RA": ("bool", pl.when(answered).then(pl.lit("T")).otherwise(pl.lit("F"))),
        "Z": ("count", pl.lit(0)),
        "answers": ("vector[string]", pl.col("answer")),
        "TTLs": ("vector[interval]", pl.when(address).then(float(ANSWER_TTL))),
        "rejected": ("bool", pl.lit("F")),
    }


def _ssl_fields() -> Fields:
    return _ID | {
        "version": ("string", pl.lit("TLSv13")),
        "cipher": ("string", pl.lit("TLS_AES_128_GCM_SHA256")),
        "server_name": ("string", pl.col("dst_name")),
        "resumed": ("bool", pl.lit("F")),
        "established": ("bool", pl.lit("T")),
    }


def _http_fields() -> Fields:
    return _ID | {
        "trans_depth": ("count", pl.lit(1)),
        "method": ("string", HTTP_METHOD),
        "host": ("string", HTTP_HOST),
        "uri": ("string", HTTP_TARGET),
        "version": ("string", pl.lit("1.1")),
        "user_agent": ("string", pl.lit(USER_AGENT)),
        "status_code": ("count", pl.lit(200)),
    }


def _dhcp_fields() -> Fields:
    return {
        "ts": _ID["ts"],
        "uids": ("set[string]", pl.col("uid")),
        "client_addr": ("addr", pl.col("src_ip")),
        "server_addr": ("addr", pl.col("dst_ip")),
        "mac": ("string", pl.col("mac")),
        "host_name": ("string", pl.col("src_name")),
        "assigned_addr": ("addr", pl.col("src_ip")),
        "lease_time": ("interval", pl.lit(float(LEASE_TIME))),
        "msg_types": ("vector[string]", pl.lit("REQUEST,ACK")),
        "duration": ("interval", pl.col("duration")),
    }


def _with_uids(frame: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
    codes = random.integers(len(_ALPHABET), size=(len(frame), 17), dtype=np.uint8)
    return frame.with_columns(uid="C" + spell(codes, _ALPHABET))


def _write(frames: Frames, path: str | Path, kind: str, fields: Fields) -> None:
    names, types = "\t".join(fields), "\t".join(type_ for type_, _ in fields.values())
    header = f"#path\t{kind}\n#open\t{FIRST_DAY:%Y-%m-%d-%H-%M-%S}\n#fields\t{names}\n#types\t{types}\n"
    with write_atomically(path, private=False) as stream:
        stream.write((_PREAMBLE + header).encode())
        for frame in each_frame(frames):
            log = frame.select(value.alias(name) for name, (_, value) in fields.items())
            stream.flush()
            log.write_csv(stream, include_header=False, separator="\t", null_value="-", float_precision=6)


def write_zeek_log(frames: Frames, path: str | Path, *, labels: bool = False) -> None:
    """Write the 21 standard columns, and with `labels` the two that the Stratosphere Laboratory's logs add."""
    random = np.random.default_rng(0)
    _write((_with_uids(frame, random) for frame in each_frame(frames)), path, "conn", _conn_fields(labels))


def write_zeek_folder(records: pl.DataFrame, folder: str | Path, *, names: bool = True, labels: bool = False) -> None:
    """Write a company's `Day.records` as conn.log and, with `names`, dns.log, ssl.log, http.log and dhcp.log."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    # Seeded by the time, so that the uids of different days differ.
    records = _with_uids(records, np.random.default_rng(records["ts"].to_physical().head(1).to_list()))
    _write(records.iter_slices(_SLICE), folder / "conn.log", "conn", _conn_fields(labels))
    for kind, holds, fields in (
        ("dns", IS_LOOKUP, _dns_fields()), ("ssl", IS_TLS | IS_PROXIED, _ssl_fields()),
        ("http", IS_HTTP | IS_PROXIED, _http_fields()), ("dhcp", IS_LEASE, _dhcp_fields()),
    ) if names else ():  # fmt: skip
        # Zeek writes these when the exchange is over, however long the connection then lasts.
        order = records.select(pl.arg_where(holds).sort_by(pl.col("ts").filter(holds), maintain_order=True)).to_series()
        slices = (records[order[first : first + _SLICE]] for first in range(0, len(order), _SLICE))
        _write(slices, folder / f"{kind}.log", kind, fields)
