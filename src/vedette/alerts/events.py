"""Alerts as JSON events: Suricata's EVE and the Elastic Common Schema.

Each layout is written once, over an `Event` whose values are plain for one incident and Series for many connections.
"""

import json
import math
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

import polars as pl

from vedette.alerts.cells import NOT_PLAIN, condensed, is_text, rewritten
from vedette.alerts.lines import Piece, Times, iso_times, unless_null
from vedette.connections import SECOND, WITH_PORTS
from vedette.incidents.capture_filter import capture_filter
from vedette.incidents.incident import UNUSUAL, Incident
from vedette.incidents.severity import severity
from vedette.incidents.wording import route
from vedette.version import __version__

ECS_VERSION = "8.11.0"
LOCAL_SIGNATURES = range(1_000_000, 2_000_000)  # the ids that published rule sets leave free
_ENDS = ("src_ip", "src_port", "dst_ip", "dst_port", "proto", "community_id")
_NAMES = ("src_name", "dst_name", "ja4", "http_method", "user_agent")
_OUTCOME = ("incident", "verdict", "score", "reason")


@dataclass
class Event:
    """None is left out of the output. Times are UTC, without a zone."""

    incident: Any
    verdict: Any
    score: Any
    reason: Any
    severity: Any
    details: dict[str, Any]  # what neither standard has a field for
    # EVE and ECS require a time and a table's rows have none, so theirs is that of the alert.
    time: Any = field(default_factory=lambda: iso_time(datetime.now(UTC).timestamp()))
    start: Any = None
    end: Any = None
    nanoseconds: Any = None
    hosts: Any = None
    src_ip: Any = None
    src_port: Any = None
    dst_ip: Any = None
    dst_port: Any = None
    proto: Any = None
    icmp_type: Any = None
    ipv6: Any = None
    community_id: Any = None
    src_packets: Any = None
    dst_packets: Any = None
    src_name: Any = None
    dst_name: Any = None
    ja4: Any = None
    http_method: Any = None
    user_agent: Any = None
    names: Any = None
    techniques: Any = None
    enrichment: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def of_incident(cls, incident: Incident) -> Self:
        """The addresses and ports are those of its strongest connection; the details list the rest."""
        details = {"connections": incident.connections, "cluster": incident.cluster, "examples": examples(incident)}
        event = cls(incident.id, incident.verdict, incident.score, incident.reason, incident.severity, details)
        if incident.start is None or incident.end is None:
            return event
        lists: tuple[str, ...] = ("sources", "source_count", "targets", "target_count", "ports", "port_count", "protos")
        lists += ("domains", "devices", "techniques", "ids_alerts", "processes")
        details |= {name: getattr(incident, name) for name in lists} | {"domain_count": incident.domain_count or None}
        # As a list, since a host or a domain as a key would become a field of its own in an index.
        details["enrichment"] = [{"subject": key} | facts for key, facts in incident.enrichment.items()]
        details |= {"summary": route(incident), "capture_filter": capture_filter(incident)}
        event.time = event.start = iso_time(incident.start)
        event.end, event.nanoseconds = iso_time(incident.end), round((incident.end - incident.start) * SECOND) * 1000
        event.hosts = list(dict.fromkeys(incident.sources + incident.targets))
        event.names, event.techniques = incident.domains + incident.devices, incident.techniques
        event.enrichment = incident.enrichment
        for example in incident.examples[:1]:
            vars(event).update({name: example.get(name) for name in _ENDS + _NAMES}, ipv6=":" in example["src_ip"])
            event.icmp_type = event.src_port if event.proto == "icmp" else None
            if event.proto not in WITH_PORTS:
                event.src_port = event.dst_port = None
        return event

    @classmethod
    def of_rows(cls, frame: pl.DataFrame) -> Self:
        score, proto, start = pl.col("score"), pl.col("proto"), pl.col("ts")
        facts = {name: pl.col(name) for name in _OUTCOME}
        facts["severity"] = severity(score, pl.col("verdict"), pl.lit(1))
        times: dict[str, Times] = {}
        if is_traffic(frame):
            facts |= {name: pl.col(name) for name in (*_ENDS, "src_packets", "dst_packets") if name in frame}
            facts |= {name: pl.when(proto.is_in(WITH_PORTS)).then(name) for name in ("src_port", "dst_port")}
            facts |= {
                "icmp_type": pl.when(proto == "icmp").then("src_port"),
                "ipv6": pl.col("src_ip").str.contains(":", literal=True),
            }
            times["time"] = times["start"] = iso_times(frame["ts"])
            if "duration" in frame:
                microseconds = (pl.col("duration") * SECOND).round().cast(pl.Int64, strict=False)
                times["end"] = iso_times(frame.select(start + pl.duration(microseconds=microseconds)).to_series())
                facts["nanoseconds"] = microseconds * 1000
        taken = {*facts, *times, *["ts"] * bool(times)}
        details = {column.name: column for column in frame if column.name not in taken}
        names = {name: frame[name] for name in _NAMES if name in frame and is_traffic(frame)}
        columns: dict[str, Any] = frame.lazy().select(**facts).collect().to_dict() | names | times
        return cls(**columns, details=details)


def eve(event: Event) -> dict[str, Any]:
    metadata = {name: getattr(event, name) for name in _OUTCOME} | event.details
    metadata["mitre_technique_id"] = event.techniques  # as the Emerging Threats rules name it
    return {
        "timestamp": event.time + "+0000",
        "event_type": "alert",
        "src_ip": event.src_ip,
        "src_port": event.src_port,
        "dest_ip": event.dst_ip,
        "dest_port": event.dst_port,
        "proto": _apply(
            lambda proto, ipv6: "IPv6-ICMP" if ipv6 and proto == "icmp" else proto.upper(), event.proto, event.ipv6
        ),
        "icmp_type": event.icmp_type,
        "community_id": event.community_id,
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": _apply(_signature_id, event.verdict),
            "rev": 1,
            "signature": _apply("Vedette: {}".format, event.verdict),
            "category": _apply(
                lambda verdict: "Potentially Bad Traffic" if verdict == UNUSUAL else "Misc Attack", event.verdict
            ),
            "severity": event.severity,
            "metadata": {name: _strings(value) for name, value in metadata.items() if value is not None},
        },
        # A JA4 fingerprint starts with its transport, and has a "d" if the client named a domain.
        "tls": {"sni": _name_if(event.dst_name, event.ja4, "t..d")},
        "quic": {"sni": _name_if(event.dst_name, event.ja4, "q..d")},
        "http": {"hostname": _name_if(event.dst_name, event.http_method, ".")},
        "flow": {
            "start": _zoned(event.start, "+0000"),
            "end": _zoned(event.end, "+0000"),
            "pkts_toserver": event.src_packets,
            "pkts_toclient": event.dst_packets,
        },
    }


def ecs(event: Event) -> dict[str, Any]:
    return {
        "@timestamp": event.time + "Z",
        "ecs": {"version": ECS_VERSION},
        "message": _apply("Vedette: {}".format, event.verdict),
        "event": {
            "kind": "alert",
            "category": ["network", "intrusion_detection"],
            "type": ["info"],
            "module": "vedette",
            "dataset": "vedette.alert",
            "severity": event.severity,
            "risk_score": event.score,
            "reason": event.reason,
            "start": _zoned(event.start, "Z"),
            "end": _zoned(event.end, "Z"),
            "duration": event.nanoseconds,
        },
        "rule": {"name": event.verdict},
        "source": {"ip": event.src_ip, "port": event.src_port, "packets": event.src_packets, "domain": event.src_name}
        | _ecs_owner(event, event.src_ip),
        "destination": {
            "ip": event.dst_ip,
            "port": event.dst_port,
            "packets": event.dst_packets,
            "domain": event.dst_name,
        }
        | _ecs_owner(event, event.dst_ip),
        "network": {
            "type": _apply(lambda ipv6: "ipv6" if ipv6 else "ipv4", event.ipv6),
            "transport": _apply(
                lambda proto, ipv6: "ipv6-icmp" if ipv6 and proto == "icmp" else proto, event.proto, event.ipv6
            ),
            "community_id": event.community_id,
        },
        "http": {"request": {"method": event.http_method}},
        "user_agent": {"original": event.user_agent},
        "threat": {"framework": "MITRE ATT&CK" if event.techniques else None, "technique": {"id": event.techniques}},
        "related": {"ip": event.hosts, "hosts": event.names},
        "observer": {"type": "ids", "product": "Vedette", "version": __version__},
        "vedette": {"incident": event.incident} | event.details,
    }


def _name_if(name: Any, evidence: Any, pattern: str) -> Any:
    """The name, where the evidence starts with the pattern."""
    if name is None or evidence is None:
        return None
    if isinstance(name, pl.Series):
        return pl.select(pl.when(evidence.str.contains("^" + pattern)).then(name)).to_series()
    return name if re.match(pattern, evidence) else None


def _ecs_owner(event: Event, address: Any) -> dict[str, Any]:
    facts = event.enrichment.get(address, {}) if event.enrichment else {}
    return {
        "as": {"number": facts.get("asn"), "organization": {"name": facts.get("owner")}},
        "geo": {"country_iso_code": facts.get("country")},
    }


def is_traffic(frame: pl.DataFrame) -> bool:
    """A feature table may borrow a column's name from the connection schema, but it has no times."""
    return frame.schema.get("ts") == pl.Datetime and "src_ip" in frame


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").removesuffix("+00:00")


def examples(incident: Incident) -> list[dict[str, Any]]:
    timed = incident.start is not None
    return [_pruned(row | ({"ts": iso_time(row["ts"]) + "Z"} if timed else {})) for row in incident.examples]


def json_line(tree: Any) -> str:
    """Plain values as one line of ASCII."""
    return json.dumps(_pruned(tree), separators=(",", ":"))


def json_pieces(tree: dict[str, Any]) -> list[Piece]:
    """The same for a tree with Series in it, as constants and columns that make a line for each of their rows."""
    return _pieces(_pruned(tree))


def _pieces(tree: Any, *, as_text: bool = False) -> list[Piece]:
    """JSON as a flat run of constants and columns, so that each line is put together only once."""
    if isinstance(tree, dict):
        pieces: list[Piece] = []
        # Each member but the first brings its comma, so a larger object must begin with one that is never missing.
        for key, value in tree.items():
            if (gaps := _gaps(value)) == 1:
                continue
            member = [("," if pieces else "{") + json.dumps(key) + ":", *_pieces(value)]
            pieces += unless_null(*member) if gaps else member
        return [*pieces, "}"]
    if isinstance(tree, list) and isinstance(tree[0], pl.Series):
        return ["[", *_pieces(tree[0], as_text=True), "]"]
    if isinstance(tree, Times):
        return ['"', *tree.pieces, '"']
    if not isinstance(tree, pl.Series):
        return [json_line(tree)]
    column = condensed(tree.cast(pl.String) if as_text and tree.dtype.is_float() else tree)  # -0.0 equals 0.0
    if not (is_bare := tree.dtype.is_numeric() or tree.dtype == pl.Boolean):
        column = column if is_text(column) else column.cast(pl.String)
        column = rewritten(column, rf'["\\]|{NOT_PLAIN}', lambda text: json.dumps(text)[1:-1])
    value = column.cast(pl.String).item() if len(column) < len(tree) else column
    return [value] if is_bare and not as_text else ['"', value, '"']


def _gaps(value: Any) -> float:
    """The share of the rows that lack a value."""
    if isinstance(value, dict):  # an object with one member is missing where that is
        return _gaps(*value.values()) if len(value) == 1 else 0
    column = value[0] if isinstance(value, list) else value.values if isinstance(value, Times) else value
    return column.null_count() / len(column) if isinstance(column, pl.Series) else 0


def _pruned(tree: Any) -> Any:
    """Without empty members, and without the numbers that JSON cannot hold."""
    if isinstance(tree, dict):
        return {
            key: value
            for key, member in tree.items()
            if type(value := member) in (str, int, bool)  # most are, and a large export spends its time here
            or (len(value) if isinstance(value := _pruned(member), dict | list) else value is not None)
        }
    if isinstance(tree, pl.Series) and tree.dtype.is_float():
        return tree.set(tree.is_finite().not_().fill_null(False), None)
    return None if isinstance(tree, float) and not math.isfinite(tree) else tree


def _zoned(time: Any, zone: str) -> Any:
    return None if time is None else time + zone


def _signature_id(verdict: str) -> int:
    return LOCAL_SIGNATURES[zlib.crc32(verdict.encode()) % len(LOCAL_SIGNATURES)]


def _apply(function: Callable[..., Any], *values: Any) -> Any:
    """Call a function on plain values, or once on each distinct row of some Series."""
    if not isinstance(values[0], pl.Series):
        return None if values[0] is None else function(*values)
    if all(len(condensed(column)) == 1 for column in values):
        row = [column[0] for column in values]
        return pl.repeat(None if None in row else function(*row), len(values[0]), eager=True)
    rows = pl.DataFrame(values)
    distinct = rows.unique().drop_nulls()
    results = distinct.with_columns(result=pl.Series([function(*row) for row in distinct.iter_rows()]))
    return rows.join(results, on=rows.columns, how="left", maintain_order="left")["result"]


def _strings(value: Any) -> list[Any]:
    """EVE's metadata holds only lists of strings. A Series in a list is written as one."""
    if isinstance(value, pl.Series):
        return [value]
    return [
        item if isinstance(item, str) else json_line(item) for item in (value if isinstance(value, list) else [value])
    ]
