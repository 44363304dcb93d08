"""An incident's parts in a few words, for the terminal and the console. Each is empty where it does not apply."""

from datetime import UTC, datetime
from typing import Any

from vedette.incidents.incident import Incident
from vedette.text import counted, span

TIME = "%Y-%m-%d %H:%M:%SZ"
_NAMED = 3  # more hosts or ports than this are only counted


def when(incident: Incident) -> str:
    return "" if incident.start is None else datetime.fromtimestamp(incident.start, UTC).strftime(TIME)


def who(incident: Incident) -> str:
    """As "10.0.0.5 (laptop)" or "3,880 hosts". Among a few sources, each name follows its own address."""
    names = {host: [name] for host, name in incident.source_names.items() if host in incident.sources}
    if incident.source_count <= _NAMED and {*incident.devices} == {name for (name,) in names.values()}:
        return ", ".join(noted(incident, host) + _names(incident, names.get(host, [])) for host in incident.sources)
    return _hosts(incident, incident.sources, incident.source_count) + _names(incident, incident.devices)


def whom(incident: Incident) -> str:
    """As "44.201.116.124 [AWS, US] (ws.pusher.com)"."""
    hosts = _hosts(incident, incident.targets, incident.target_count)
    return hosts + _names(incident, incident.domains)


def note(incident: Incident, key: str) -> str:
    """What is known of a host or a domain, as "censys scanner, AS398324 Censys, US" or "dynamic DNS"."""
    return note_of(incident.enrichment.get(key, {}))


def note_of(facts: dict[str, Any]) -> str:
    owner = " ".join(filter(None, (f"AS{facts['asn']}" if "asn" in facts else "", facts.get("owner"))))
    hosting = "dynamic DNS" if "dynamic_dns" in facts else "shared host" if "tenant" in facts else ""
    scanner = f"{facts['scanner']} scanner" if "scanner" in facts else ""
    return ", ".join(filter(None, (scanner, facts.get("provider"), owner, facts.get("country"), hosting)))


def noted(incident: Incident, key: str) -> str:
    """A host or a domain, with its note if it has one."""
    return f"{key} [{known}]" if (known := note(incident, key)) else key


def more(listed: int, count: int) -> str:
    return f"and {count - listed:,} more" if count > listed else ""


def ports(incident: Incident) -> str:
    """As "tcp/80,443", "1,000 tcp ports" or "icmp"."""
    protos = "+".join(incident.protos)
    if incident.port_count > _NAMED:
        return counted(incident.port_count, f"{protos} port")
    return f"{protos}/{','.join(map(str, sorted(incident.ports)))}" if incident.ports else protos


def route(incident: Incident) -> str:
    """As "10.0.0.5 -> 412 hosts on tcp/23"."""
    return f"{who(incident)} -> {whom(incident)} on {ports(incident)}" if incident.sources else ""


def extent(incident: Incident) -> str:
    """As "412 connections in 58 s", or "90 lookups in 2 h"."""
    if incident.start is None or incident.end is None:
        return counted(incident.connections, "row")
    seconds = round(incident.end - incident.start, 1)
    kinds = {bool(is_lookup) for is_lookup in incident.findings.get("is_lookup", ())}
    noun = "lookup" if kinds == {True} and incident.port_count <= 1 else "connection"
    return counted(incident.connections, noun) + (f" in {span(seconds)}" if seconds else "")


def _hosts(incident: Incident, listed: list[str], count: int) -> str:
    return ", ".join(noted(incident, host) for host in listed) if count <= _NAMED else counted(count, "host")


def _names(incident: Incident, names: list[str]) -> str:
    shown = [noted(incident, name) for name in names[:_NAMED]] + ["..."] * (len(names) > _NAMED)
    return f" ({', '.join(shown)})" if shown else ""
