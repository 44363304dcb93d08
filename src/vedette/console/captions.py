"""A short name for each cluster on the map, by what tells it apart from the others."""

from collections.abc import Iterator
from typing import Any

from vedette.scoring.summaries import Survey
from vedette.text import size

Caption = tuple[str, ...]  # its lines

_WIDTH = 12  # characters that fit a hexagon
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
        number, beneath = row["cluster"], [service] * (0 < len(service) and services.count(service) <= _MAX_REPEATS)
        parties = survey.parties.get(number, {})
        traits = _traits(row, parties, group["size"]) if "sources" in parties else ()
        choices = [[service]] * bool(service) + [[trait, *beneath] for trait in traits]
        fitting = (tuple(map(_fitted, lines)) for lines in choices)
        last_resort = (f"#{number}", *map(_fitted, beneath))
        taken[next((caption for caption in fitting if caption not in taken), last_resort)] = number
    return {number: caption for caption, number in taken.items()}


def _service(row: dict[str, Any], parties: dict[str, Any]) -> str:
    service = str(row.get("service") or "")
    if service not in _UNNAMED or "ports" not in parties:
        return service
    (port, count), *others = parties["top_ports"]
    if count < _MOSTLY * (count + sum(other for _, other in others)):
        return f"{parties['ports']:,} ports"
    return port.replace("UDP port", "udp")


def _traits(row: dict[str, Any], parties: dict[str, Any], connections: float) -> Iterator[str]:
    """The most telling first."""

    def main(name: str) -> list[str]:
        return [value for value, count in parties.get(f"top_{name}", [])[:1] if count >= _MOSTLY * connections]

    outbound = row["direction"] == "outbound"
    if outbound:  # inside, every server has the same domain
        yield from map(_short_domain, main("domains"))
    yield from _behaviours(row)
    yield from main("devices")
    yield from (f"→{_short_address(target)}" for target in main("targets"))
    yield from (f"{_short_address(source)}→" for source in main("sources"))
    if not outbound:
        yield row["direction"]
    if row["proto"] == "udp" and row["service"] == "https":
        yield "QUIC"
    if "dst_bytes" in row and not row["failure_rate"]:
        yield f"{size(row['dst_bytes'])} in".replace("bytes", "B")
        yield f"{size(row['src_bytes'])} out".replace("bytes", "B")
    yield f"{round(connections):,}×"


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


def _short_address(address: str) -> str:
    return address if len(address) < _WIDTH else "…" + address[2 - _WIDTH :].lstrip(".:")


def _fitted(line: str) -> str:
    return line if len(line) <= _WIDTH else line[: _WIDTH - 1] + "…"
