"""What public lists and the user's `.mmdb` files know of an incident's hosts and domains.

It is looked up when an incident is shown, so it is as fresh as the lists, and old incidents have it too.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from vedette.incidents.incident import Incident
from vedette.names.addresses import describe_addresses
from vedette.names.domains import describe_domains
from vedette.names.owners import Owners


def enriched(incidents: Sequence[Incident], owners: Owners | None = None) -> list[Incident]:
    """Copies with their `enrichment`. One call for many incidents costs little more than for one."""
    keys = [(_hosts(incident), incident.domains) for incident in incidents]
    hosts, domains = (pl.Series(sorted({key for own in keys for key in own[part]}), dtype=pl.String) for part in (0, 1))
    known = facts_of(hosts, domains, owners)
    return [
        replace(incident, enrichment={key: known[key] for key in (*own_hosts, *own_domains) if key in known})
        for incident, (own_hosts, own_domains) in zip(incidents, keys, strict=True)
    ]


def facts_of(hosts: pl.Series, domains: pl.Series, owners: Owners | None) -> dict[str, dict[str, Any]]:
    """By host or domain, for those of which something is known."""
    of_hosts, of_domains = {}, {}
    if len(hosts):
        facts = describe_addresses(hosts).select("provider", "scanner")
        of_hosts = _known(hosts, facts.hstack(owners.describe(hosts)) if owners else facts)
    if len(domains):
        of_domains = _known(domains, describe_domains(domains).select("tenant", "dynamic_dns"))
    return of_domains | of_hosts


def _hosts(incident: Incident) -> list[str]:
    """The strongest connection's ends need not be among those listed."""
    strongest = incident.examples[:1] if incident.start is not None else []
    return [*incident.sources, *incident.targets, *(row[end] for row in strongest for end in ("src_ip", "dst_ip"))]


def _known(keys: pl.Series, facts: pl.DataFrame) -> dict[str, dict[str, Any]]:
    rows = ({name: value for name, value in row.items() if value} for row in facts.iter_rows(named=True))
    return {key: row for key, row in zip(keys, rows, strict=True) if row}
