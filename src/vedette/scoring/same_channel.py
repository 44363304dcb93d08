"""One attack often fills many clusters, by its sizes and its failures. This finds the rest once one has a label."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from vedette.connections import NORMAL

_NEARLY_ALL = 0.95  # of a cluster's connections; an attack's label has every one of them reported


class Channel(NamedTuple):
    """Where nearly all of a cluster's connections go: to one port, and to one address or one domain."""

    port: str  # "port 6667", "UDP port 53"
    address: str | None
    domain: str | None
    named: bool  # whether any of them has a name

    def is_same(self, other: "Channel") -> bool:
        """A proxy's or a CDN's address serves many domains, so where there are names they decide."""
        if self.port != other.port:
            return False
        if self.named and other.named:
            return self.domain is not None and self.domain == other.domain
        return self.address is not None and self.address == other.address


class Rest(NamedTuple):
    """The unlabelled clusters in which an attack's sources go to its destination and port."""

    cluster: int  # the one that is labelled
    name: str
    channel: Channel
    summaries: list[dict[str, Any]]

    @property
    def ids(self) -> list[int]:
        return [summary["id"] for summary in self.summaries]

    @property
    def words(self) -> str:
        """For example "from 10.0.0.5 to 203.0.113.9 on port 6667"."""
        sources = sorted({source for summary in self.summaries for source, _ in summary["top_sources"]})
        return f"from {', '.join(sources)} to {self.channel.domain or self.channel.address} on {self.channel.port}"


def rest_of(attack: dict[str, Any], summaries: Iterable[dict[str, Any]]) -> Rest | None:
    """None unless `attack` is the summary of an attack's cluster, and others are left to label."""
    if attack["verdict"] == NORMAL or not (channel := _channel(attack)):
        return None
    sources = {source for source, _ in attack["top_sources"]}

    def belongs(summary: dict[str, Any]) -> bool:
        own = _channel(summary)
        from_sources = sum(count for source, count in summary["top_sources"] if source in sources)
        return own is not None and own.is_same(channel) and from_sources >= _NEARLY_ALL * _total(summary)

    rest = sorted((one for one in summaries if not one["labelled_by"] and belongs(one)), key=lambda one: one["id"])
    return Rest(attack["id"], attack["verdict"], channel, rest) if rest else None


def _total(summary: dict[str, Any]) -> int:
    """The size is from a sample, and may fall short of what the lists count."""
    lists = (summary[name] for name in ("top_sources", "top_targets", "top_ports"))
    return max(summary["size"], *(sum(count for _, count in top) for top in lists))


def _channel(summary: dict[str, Any]) -> Channel | None:
    def main(name: str) -> str | None:
        return next((value for value, count in summary[name] if count >= _NEARLY_ALL * _total(summary)), None)

    port, address, domain = main("top_ports"), main("top_targets"), main("top_domains")
    if not port or not (address or domain):
        return None
    return Channel(port.removeprefix("TCP "), address, domain, bool(summary["top_domains"]))
