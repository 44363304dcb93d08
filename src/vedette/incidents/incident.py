"""What Vedette reports: a group of connections that belong together, and why they stand out."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

UNUSUAL = "unusual"
# What findings are called, as an allow entry may name them.
BEHAVIOURS = (
    "beacon", "dns-tunnel", "dns-volume", "exfiltration", "flood", "generated-domains", "labelled-channel",
    "lateral-movement", "long-connection", "password-guessing", "rare-destination", "scan", "sweep", "threat-list",
)  # fmt: skip
SEVERITIES = {1: "high", 2: "medium", 3: "low"}  # numbered as Suricata does
LISTED = 8  # hosts or ports named in an incident; the counts cover all
MAX_DISTINCT = 256  # values of one text column that are kept per incident; null counts as one


HIGH, MEDIUM, LOW = SEVERITIES


class Kind(NamedTuple):
    """What a behaviour makes of an incident."""

    verdict: str
    title: str  # "Port scan"
    techniques: tuple[str, ...]  # ATT&CK ids


@dataclass
class Reason:
    """A behaviour and its evidence, or one feature that drove the score."""

    feature: str
    observed: str  # "412 hosts on port 23 in a minute"
    usual: str = ""  # "baseline: at most 3"

    def __str__(self) -> str:
        return f"{self.observed}; {self.usual}" if self.usual else self.observed


@dataclass
class Incident:
    """Plain JSON values throughout. An incident in a feature table has no times, hosts, ports or protocols.

    The store holds these fields by name, so a new one needs a default.
    """

    id: str
    verdict: str  # a label's name, a behaviour, or UNUSUAL
    severity: int
    score: float  # of its strongest connection; 1 or more is enough for an incident by itself
    connections: int
    cluster: int  # the cluster nearest to its strongest connection, in the model that is in use
    reasons: list[Reason]  # strongest first
    examples: list[dict[str, Any]]  # rows of the connection schema, `ts` in seconds since the epoch; strongest first
    start: float | None = None  # seconds since the epoch
    end: float | None = None
    sources: list[str] = field(default_factory=list)  # the first LISTED; of the Internet's probing, the busiest
    source_count: int = 0
    targets: list[str] = field(default_factory=list)
    target_count: int = 0
    ports: list[int] = field(default_factory=list)  # responders' TCP and UDP ports
    port_count: int = 0
    protos: list[str] = field(default_factory=list)
    ranges: dict[str, list[Any]] = field(default_factory=dict)  # per feature: [least, most], or the categories seen
    domains: list[str] = field(default_factory=list)  # whole names; if there are over LISTED, their registered domains
    domain_count: int = 0  # of whichever `domains` lists; it stops at MAX_DISTINCT - 1
    all_named: bool = False  # every connection is known to have a `dst_name`
    devices: list[str] = field(default_factory=list)  # the first LISTED `src_name`s
    techniques: list[str] = field(default_factory=list)  # ATT&CK ids
    ids_alerts: list[str] = field(default_factory=list)  # the first LISTED Suricata signatures on its connections
    processes: list[str] = field(default_factory=list)  # the first LISTED programs that Sysmon names for them
    strongest: dict[str, Any] = field(default_factory=dict)  # that connection's features, which give `cluster`
    findings: dict[str, list[Any]] = field(default_factory=dict)  # a sample, by column; rules go by it
    evidence: dict[str, float] = field(default_factory=dict)  # of its first behaviour; see `evidence.py`
    enrichment: dict[str, dict[str, Any]] = field(default_factory=dict)  # by host or domain; added for display only

    @property
    def reason(self) -> str:
        return ". ".join(map(str, self.reasons))

    @property
    def features(self) -> dict[str, Any]:
        """Those of its strongest connection, or its largest values if Vedette 0.1 stored it."""
        return self.strongest or {name: seen[-1] for name, seen in self.ranges.items() if seen}

    @property
    def is_inbound(self) -> bool:
        return self.ranges.get("direction") == ["inbound"]

    @property
    def inside(self) -> tuple[list[str], int]:
        """The first hosts at its inside end, and how many there are."""
        return (self.targets, self.target_count) if self.is_inbound else (self.sources, self.source_count)

    @property
    def source_names(self) -> dict[str, str]:
        """By address, the names of those sources that have one."""
        pairs = zip(self.findings.get("src_ip", ()), self.findings.get("who", ()), strict=True)
        return {address: name for address, name in pairs if name != address}

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        incident = cls(**values)
        incident.reasons = [Reason(**reason) for reason in values["reasons"]]
        return incident
