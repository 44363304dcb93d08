"""A short name for each cluster on the map, by what tells it apart from the others."""

from collections.abc import Iterator
from typing import Any

from vedette.scoring.summaries import Survey
from vedette.text import size

Caption = tuple[str, ...]  # its lines

_WIDTH = 12  # characters that fit a hexagon; an address, with its narrow dots, may have one more
_MOSTLY = 0.6  # of a cluster's connections, for one domain or host to name it
_MAX_REPEATS = 5  # of a service beneath other names; beyond that it tells nothing
_UNNAMED = ("high-port", "low-port", "other")
_BULK_BYTES = 100_000
_LONG_SECONDS = 600
_MIN_BEATS = 3  # per hour
_FAILURES = {"REJ": "refused", "RSTO": "reset", "RSTR": "reset"}


def captions(survey: Survey) -> dict[int, Caption]:
    """No two are the same. The largest cluster chooses first, so it is the one that is plain "https"."""
    clusters = sorted(zip(survey.groups, survey.typical, strict=True), key=lambda pair: -pair[0]["size"])
    services = [_service(row, survey.parties.get(row["cluster"], {})) for _, row in clusters]
    taken: dict[Caption, int] = {}
    for (group, row), service in zip(clusters, services, strict=True):
        number, parties = row["cluster"], survey.parties.get(row["cluster"], {})
        choices: list[Caption] = [(service,)] if service else []
        if "sources" in parties:
            choices += _traits(row, parties, group["size"], "" if services.count(service) > _MAX_REPEATS else service)
        choices.append((f"#{number}", service))
        fitted = (tuple(map(_fitted, filter(None, lines))) for lines in choices)
        taken[next(caption for caption in fitted if caption not in taken)] = number
    return {number: caption for caption, number in taken.items()}


def _service(row: dict[str, Any], parties: dict[str, Any]) -> str:
    service = str(row.get("service") or "")
    if service not in _UNNAMED or "ports" not in parties:
        return service
    (port, count), *others = parties["top_ports"]
    if count < _MOSTLY * (count + sum(other for _, other in others)):
        return f"{parties['ports']:,} ports"
    return port.replace("UDP port", "udp")


def _traits(row: dict[str, Any], parties: dict[str, Any], connections: float, service: str) -> Iterator[Caption]:
    """The most telling first."""

    def main(name: str) -> list[str]:
        return [value for value, count in parties.get(f"top_{name}", [])[:1] if count >= _MOSTLY * connections]

    if row["direction"] == "outbound":  # inside, every server has the same domain
        yield from ((_short_domain(domain), service) for domain in main("domains"))
    yield from ((behaviour, service) for behaviour in _behaviours(row))
    short = service.removeprefix("port ")
    yield from ((f"{short} from".strip(), _ending(host)) for host in main("devices") or main("sources"))
    yield from ((f"{short} to".strip(), _ending(host)) for host in main("targets"))
    if row["direction"] != "outbound":
        yield row["direction"], _service(row, parties)
    if row["proto"] == "udp" and row["service"] == "https":
        yield ("QUIC",)
    if {"src_bytes", "dst_bytes"} <= row.keys() and not row["failure_rate"]:
        yield f"{size(row['dst_bytes'])} in", service
        yield f"{size(row['src_bytes'])} out", service


def _behaviours(row: dict[str, Any]) -> Iterator[str]:
    sent, received = row.get("src_bytes", 0), row.get("dst_bytes", 0)
    if row["failure_rate"] > 0 and row["direction"] != "broadcast":
        yield _FAILURES.get(row.get("state", ""), "unanswered")
    if row["direction"] == "inbound":
        yield "visitors"
    if row.get("duration", 0) >= _LONG_SECONDS:
        yield "long-lived"
    if max(sent, received) >= _BULK_BYTES:
        yield "uploads" if sent > received else "downloads"
    if row["beats_hour"] >= _MIN_BEATS:
        yield "periodic"


def _short_domain(domain: str) -> str:
    """Whole if it fits, else its longest label."""
    return domain if len(domain) <= _WIDTH else max(domain.split("."), key=len)


def _ending(host: str) -> str:
    """One network's addresses and device names begin alike."""
    return host if _fitted(host) == host else "…" + host[1 - _WIDTH :].lstrip(".:")


def _fitted(line: str) -> str:
    return line if len(line) <= _WIDTH + ("." in line) else line[: _WIDTH - 1] + "…"
