"""Filters on stored incidents, as SQL."""

import re
from collections.abc import Sequence
from datetime import datetime
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from typing import Any

from vedette.errors import UsageError
from vedette.incidents.incident import SEVERITIES

STATUSES = ("new", "true", "false", "allowed")
DEVICE, DOMAIN, FINDING = "device", "domain", "finding"  # the kinds of name that incidents are filed under
DERIVED = ("device", "destination", "finding", "rule", "subject")  # the filters that read derived tables

Network = IPv4Network | IPv6Network
Test = tuple[str, list[Any]]


def where(
    host: str | None = None,
    device: str | Sequence[str] | None = None,
    destination: str | Sequence[str] | None = None,
    finding: str | Sequence[str] | None = None,
    rule: str | None = None,
    subject: Sequence[str] = (),
    severity: Any = None,
    status: Any = None,
    cluster: int | None = None,
    since: datetime | float | None = None,
    until: datetime | float | None = None,
) -> Test:
    tests: list[Test] = [("1", [])]
    if host and isinstance(parse_host(host), str):
        tests.append(_any([_involving(kind, [host]) for kind in (DEVICE, DOMAIN)]))
    elif host:
        tests.append(_involving(DEVICE, [host]))
    for kind, parties in ((DEVICE, device), (DOMAIN, destination)):
        if parties:
            tests.append(_involving(kind, _several(parties)))
    if finding:
        found = f"SELECT n FROM names WHERE kind = '{FINDING}' AND {_among('name', _several(finding))}"
        narrowed = any(test.startswith("(n IN") for test, _ in tests)
        tests.append((f"EXISTS ({found} AND n = incidents.n)" if narrowed else f"n IN ({found})", _several(finding)))
    if subject:
        about = f"{_among('address', subject)} OR {_among('device', subject)}"
        own = f"EXISTS (SELECT 1 FROM subjects WHERE subjects.n = incidents.n AND ({about}))"
        tests += [_involving(DEVICE, list(subject)), (own, [*subject, *subject])]
    if rule:
        tests.append(("n IN (SELECT n FROM decided WHERE rule = ?)", [rule]))
    for column, given, check in (("severity", severity, _severity), ("status", status, checked_status)):
        if given:
            chosen = [check(one) for one in _several(given)]
            tests.append((_among(column, chosen), chosen))
    for test, value in (("cluster = ?", cluster), ("incidents.end >= ?", since), ("start < ?", until)):
        if value not in (None, ""):
            tests.append((test, [value.timestamp() if isinstance(value, datetime) else value]))
    return _joined(" AND ", tests)


def parse_host(given: str) -> Network | str:
    """A network, perhaps of one address, or a device's name."""
    host = given.strip().lower()
    try:
        network = ip_network(host, strict=False)
    except ValueError:
        if re.fullmatch(r"([0-9.]*|.*::.*)(/\d*)?", host):
            raise UsageError(
                f"{host!r} is not an address, a network or a device, such as 10.0.0.5, 10.0.0.0/24 or laptop-7"
            ) from None
        return host
    mapped = network.num_addresses == 1 and getattr(network[0], "ipv4_mapped", None)
    return ip_network(mapped) if mapped else network


def address_key(address: IPv4Address | IPv6Address) -> bytes:
    """Bytes that sort as the addresses do, so that a network is a range."""
    return bytes([address.version]) + address.packed


def checked_status(given: Any) -> str:
    if given not in STATUSES:
        raise UsageError(f"{str(given)[:100]!r} is not a status; choose from {', '.join(STATUSES)}")
    return given


def _involving(kind: str, parties: list[str]) -> Test:
    """Going from hosts to incidents is quick for a few hosts, and slow for a network that most incidents touch."""
    names, addresses, tests = [], [], list[Test]()
    for party in parties:
        try:
            network = ip_network(party.strip(), strict=False)
        except ValueError:
            names.append(party.strip().lower().rstrip("."))
            continue
        if network.num_addresses == 1:
            addresses.append(address_key(network[0]))
        else:
            within = "EXISTS (SELECT 1 FROM hosts WHERE hosts.n = incidents.n AND address BETWEEN ? AND ?)"
            tests.append((within, [address_key(network[0]), address_key(network[-1])]))
    by_name = (f"SELECT n FROM names WHERE kind = '{kind}' AND {_among('name', names)}", names)
    by_address = (f"SELECT n FROM hosts WHERE {_among('address', addresses)}", addresses)
    if exact := [test for test in (by_name, by_address) if test[1]]:
        sql, values = _joined(" UNION ALL ", exact)
        tests.append((f"n IN ({sql})", values))
    return _any(tests)


def _any(tests: list[Test]) -> Test:
    sql, values = _joined(" OR ", tests)
    return f"({sql})", values


def _joined(between: str, tests: list[Test]) -> Test:
    return between.join(sql for sql, _ in tests), [value for _, values in tests for value in values]


def _among(column: str, values: Sequence[Any]) -> str:
    return f"{column} IN ({', '.join('?' * len(values))})"


def _several(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | int) else list(given)


def _severity(given: int | str) -> int:
    for level, name in SEVERITIES.items():
        if str(given).lower() in (str(level), name):
            return level
    raise UsageError(f"{given!r} is not a severity; choose from {', '.join(SEVERITIES.values())}")
