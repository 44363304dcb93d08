"""A rule: one behaviour, between these devices and destinations, up to a size. Verdicts and allow entries hold them.

Devices are matched by name, else by address; over 64 become their /24 or /64 networks, and over 64 of those, any.
Outside destinations are matched by registered domain. A sweep's are networks, generated domains' are any, and so are
a scan's ports. A threat list's size is the score seen, so harmless probes do not excuse a session.

Rules apply to each behaviour's findings before those compete for a row or add up on a device, so a harmless beacon
hides no upload on its channel. A harmless rule also covers `rare-destination` on its destinations, and novelty
between its hosts up to three times the incident's bytes and counts, so that the same traffic does not return under
another name. A true verdict on a beacon, a long connection or a rare destination reports that channel from its first
connection.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import ip_network
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.connections import WITH_PORTS
from vedette.incidents import findings
from vedette.incidents.findings import LABEL, MAX_NAMED
from vedette.incidents.incident import UNUSUAL, Incident
from vedette.kernels.addresses import Network, parse_addresses, within
from vedette.text import size

MARGIN = 3  # times the size seen; totals run over two days, so a nightly job alone doubles its first

# What a behaviour's `amount` counts. The others have no size: a beacon only goes on for longer.
AMOUNTS = {
    "exfiltration": "bytes", "scan": "ports", "sweep": "hosts", "flood": "connections in two minutes",
    "password-guessing": "attempts", "dns-tunnel": "characters", "dns-volume": "requests",
    "generated-domains": "domains",
}  # fmt: skip
# The features that limit which of novelty's findings a rule covers: what each counts, and the room that it has at 0.
SIZES = {
    "upload_hour": ("bytes sent in an hour", 1e6), "dst_bytes": ("bytes received in one connection", 1e7),
    "repeats_hour": ("connections in an hour", 10), "ports_hour": ("ports in an hour", 1),
    "fan_out_hour": ("hosts in an hour", 1), "target_minute": ("incoming connections in a minute", 10),
}  # fmt: skip
OWN_SIZES = ("amount", "score")  # which limit the behaviour's own findings
_GRADED = "threat-list"  # its score says how far a contact got: harmless probes must not excuse a login
_CATCH_ALL = "rare-destination"  # it says only that a destination is rare, which any rule that names one excuses
_CONTROL = ("beacon", "long-connection", _CATCH_ALL)  # if true, the destination itself is hostile
_BULK = ("exfiltration", "lateral-movement", "long-connection", UNUSUAL, LABEL)  # of any size, these may be uploads
_SMALL_UPLOAD = 3e7  # bytes in an hour that may go with any other behaviour of any size


class Widening(NamedTuple):
    """What a person leaves open."""

    device: bool = False
    destination: bool = False
    port: bool = False
    size: bool = False


@dataclass(frozen=True)
class Rule:
    """An empty list is "any". A rule that calls traffic harmless also covers novelty's findings on that traffic."""

    behaviour: str  # or UNUSUAL, or LABEL and a name
    devices: Sequence[str] = ()  # names, addresses and networks
    destinations: Sequence[str] = ()  # registered domains, addresses and networks
    ports: Sequence[int] = ()
    protos: Sequence[str] = ()
    directions: Sequence[str] = ()
    up_to: dict[str, float] = field(default_factory=dict)  # by OWN_SIZES, and by novelty's SIZES
    at_least: dict[str, float] = field(default_factory=dict)  # by column
    hostile: bool = False  # every connection counts, whatever it does

    @cached_property
    def networks(self) -> tuple[list[Network], list[Network]]:
        """Among the devices, and among the destinations."""
        sources, targets = (
            [ip_network(one) for one in side if "/" in one] for side in (self.devices, self.destinations)
        )
        return sources, targets

    def findings(self, *, harmless: bool, narrowed: bool = False) -> set[str]:
        """Those that it can cover. One that names no hosts, nor is `narrowed` to some, must not turn novelty off."""
        if not harmless:
            return {self.behaviour, *([UNUSUAL, LABEL + self.behaviour] if self.hostile else [])}
        novelty = [UNUSUAL] if self.devices or self.destinations or narrowed else []
        return {self.behaviour, *novelty, *([_CATCH_ALL] if self.destinations else [])}

    def matches(self, rows: pl.DataFrame) -> np.ndarray:
        """Of rows `with_parties` whose `finding` is among its `findings`, those that it covers."""
        sources, targets = self.networks
        device, destination = pl.lit(not self.devices), pl.lit(not self.destinations)
        if sources:
            device = pl.lit(within(parse_addresses(rows["src_ip"]), sources))
        if targets:  # an address says nothing of what a resolver, a proxy or a shared host was asked for
            destination = (pl.col("whom") == pl.col("dst_ip")) & within(parse_addresses(rows["dst_ip"]), targets)
        tests = [
            device | pl.col("who").is_in(self.devices) | pl.col("src_ip").is_in(self.devices),
            destination | pl.col("whom").is_in(self.destinations),
        ]
        if self.ports:
            tests.append(pl.col("dst_port").is_in(self.ports) | ~pl.col("proto").is_in(WITH_PORTS))
        for name, values in (("proto", self.protos), ("direction", self.directions)):
            if values:
                tests.append(pl.col(name).cast(pl.String).is_in(values))
        finding, bulk = pl.col("finding"), self.behaviour.startswith(_BULK) or self.at_least or self.hostile
        for name, limit in (({} if bulk else {"upload_hour": _SMALL_UPLOAD}) | self.up_to).items():
            own = (finding == UNUSUAL) | finding.str.starts_with(LABEL)
            applies = finding == self.behaviour if name in OWN_SIZES else own
            if name in rows:
                value = (
                    pl.coalesce("behaviour_score", name)
                    if name == "score" and "behaviour_score" in rows
                    else pl.col(name)
                )
                tests.append(~applies | (value.fill_null(0) <= limit))
        tests += [pl.col(name) >= least if name in rows else pl.lit(False) for name, least in self.at_least.items()]
        return rows.select(pl.all_horizontal(tests).fill_null(False)).to_series().to_numpy()

    def words(self) -> str:
        """As "exfiltration from nas to backup.example on tcp/443, up to 3.3 GB"."""
        what = self.behaviour.replace(LABEL, "traffic labelled ").replace(UNUSUAL, "unusual traffic")
        what = f"every connection ({what})" if self.hostile else what
        where = f"from {listed(self.devices) or 'any device'} to {listed(self.destinations) or 'any destination'}"
        where += f" ({' or '.join(self.directions)})" * bool(self.directions)
        protos = "+".join(self.protos)
        if self.ports:
            where += f" on {protos}/{listed([str(port) for port in self.ports], ',')}"
        elif protos:
            where += f" on any {protos} port" if set(self.protos) & set(WITH_PORTS) else f" on {protos}"
        return f"{what} {where}{self._sizes()}"

    def _sizes(self) -> str:
        units = {name: unit for name, (unit, _) in SIZES.items()}
        if self.behaviour in AMOUNTS:
            units = {"amount": AMOUNTS[self.behaviour]}
        elif "score" in self.up_to:
            return f", up to a score of {self.up_to['score']:g}"
        elif not self.behaviour.startswith((UNUSUAL, LABEL)):
            return ""
        for word, limits in (("up to", self.up_to), ("at least", self.at_least)):
            if said := [_measure(limits[name], unit) for name, unit in units.items() if name in limits]:
                return f", {word} {', '.join(said)}"
        return ", at a similar score or higher" if self.at_least.get("score") else ", of any size"


def rules_for(incident: Incident, *, harmless: bool, widening: Widening = Widening()) -> list[Rule]:  # noqa: B008
    """One for each behaviour that the incident shows, and one for what else was unusual in it."""
    rows, rules = findings.of_incidents([incident]), list[Rule]()
    for name in sorted(rows["finding"].unique(maintain_order=True), key=lambda name: name == UNUSUAL):
        own = rows.filter(finding=name)
        for rule in rules if name == UNUSUAL else ():
            if not harmless:
                own = own.clear()
            elif len(own) and UNUSUAL in rule.findings(harmless=True):
                own = own.filter(~rule.matches(own))
        if len(own):
            rules.append(_rule(name, own, incident, harmless, widening))
    return rules


def listed(values: Sequence[str], between: str = ", ", most: int = 8) -> str:
    return between.join(values[:most]) + f" and {len(values) - most:,} more" * (len(values) > most)


def _rule(name: str, rows: pl.DataFrame, incident: Incident, harmless: bool, widening: Widening) -> Rule:
    # A sweep is reported from its twenty-fifth host on, and next time those may be other hosts of the same networks.
    devices, destinations = _side(rows, "who", "src_ip"), _side(rows, "whom", "dst_ip", spread=name == "sweep")
    ports = sorted(set(rows.filter(pl.col("proto").is_in(WITH_PORTS))["dst_port"].drop_nulls()))
    unlisted = Widening()
    if not incident.findings:  # an older incident knows only its first few
        counts = (incident.source_count, incident.target_count, incident.port_count)
        lengths = len(incident.sources), len(incident.targets), len(incident.ports)
        unlisted = Widening(*(count > length for count, length in zip(counts, lengths, strict=True)))
    if widening.device or unlisted.device:
        devices = []
    if widening.destination or unlisted.destination or name == "generated-domains":
        destinations = []
    if widening.port or unlisted.port or name == "scan" or len(ports) > MAX_NAMED:
        ports = []
    seen, amount = findings.maxima(incident), float(rows["amount"].fill_null(0).to_numpy().max())
    exact = [bool(side) and not any("/" in one for one in side) for side in (devices, destinations)]
    hostile = not harmless and name in _CONTROL and exact[1] and bool(rows["rare"].all())
    up_to, at_least = {}, {}
    if harmless and not widening.size:
        bounded = {"target_minute": exact[0], "fan_out_hour": exact[1], "ports_hour": bool(ports)}  # by the lists
        up_to = {"amount": _rounded(MARGIN * amount)} if name in AMOUNTS else {}
        up_to |= {"score": float(rows["score"].to_numpy().max())} if name == _GRADED else {}
        for feature, (_, room) in SIZES.items():
            if feature in seen and not bounded.get(feature):
                up_to[feature] = _rounded(MARGIN * (seen[feature] + room))
    elif not harmless and not hostile:  # the same parties' ordinary traffic must stay ordinary
        at_least = {"score": min(1, round(float(rows["score"].to_numpy().max()) - 0.001, 3))} if name == UNUSUAL else {}
        lead = incident.reasons[0].feature.removeprefix("above_max_") if incident.reasons else ""
        if not widening.size and name in AMOUNTS:
            at_least["amount"] = _rounded(amount / MARGIN)
        elif not widening.size and name == UNUSUAL and lead in seen:
            at_least[lead] = _rounded(seen[lead] / MARGIN)
        at_least = at_least or {"score": 0}
    directions = [] if all(exact) else sorted(set(rows["direction"].drop_nulls()))
    return Rule(name, devices, destinations, ports, sorted(set(rows["proto"])), directions, up_to, at_least, hostile)


def _side(rows: pl.DataFrame, party: str, address: str, *, spread: bool = False) -> list[str]:
    """Each by name if they are few, else their networks if those are; else nothing, which is "any"."""
    each = sorted(set(rows[party]))
    if len(each) <= MAX_NAMED and not spread:
        return each
    networks = sorted({str(ip_network((one, 64 if ":" in one else 24), strict=False)) for one in rows[address]})
    by_domain = party == "whom" and (rows[party] != rows[address]).any()
    return networks if len(networks) <= MAX_NAMED and not by_domain else []


def _rounded(number: float) -> float:
    """Up, to two figures."""
    step = 10 ** (math.floor(math.log10(number)) - 1) if number > 0 else 1
    rounded = math.ceil(round(number / step, 6)) * step
    return round(rounded) if rounded >= 10 else round(rounded, 6)


def _measure(number: float, unit: str) -> str:
    return size(number) + unit.removeprefix("bytes") if unit.startswith("bytes") else f"{number:,.0f} {unit}"
