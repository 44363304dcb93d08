"""Where an address or a name has its page, and what a connection's state means. `links.html` has the macros."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

import polars as pl

from vedette.features.home import PRIVATE
from vedette.kernels.addresses import MULTICAST, parse_addresses, within
from vedette.model.data import Model, TrafficModel

_ADDRESS = r"(?<![\w.:])(?:\d{1,3}(?:\.\d{1,3}){3}|[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7})(?:/\d{1,3})?(?!\w|\.\w)"
_WORD = re.compile(r"[\w-]+(?:\.[\w-]+)*")


class Meaning(NamedTuple):
    short: str
    long: str


# After `conn_state` in Zeek's base/protocols/conn/main.zeek. The originator is the client.
STATE_MEANINGS = {
    "S0": Meaning("no reply", "The client tried to connect, and no reply was seen."),
    "S1": Meaning("open", "The connection was established, and no end was seen."),
    "SF": Meaning("normal", "Established and ended normally. For UDP: both sides sent something."),
    "REJ": Meaning("refused", "The server rejected the attempt, as it does when the port is closed."),
    "S2": Meaning("client closed", "Established; the client tried to close it, and the server did not reply."),
    "S3": Meaning("server closed", "Established; the server tried to close it, and the client did not reply."),
    "RSTO": Meaning("client reset", "Established, then aborted by the client with a reset (RST)."),
    "RSTR": Meaning("server reset", "The server aborted the connection with a reset (RST)."),
    "RSTOS0": Meaning("given up", "The client sent a SYN and then a reset; no SYN-ACK was seen from the server."),
    "RSTRH": Meaning("reply only, reset", "The server sent a SYN-ACK and then a reset; no SYN was seen."),
    "SH": Meaning("half open", "The client sent a SYN and then a FIN; no SYN-ACK was seen from the server."),
    "SHR": Meaning("reply only", "The server sent a SYN-ACK and then a FIN; no SYN was seen from the client."),
    "OTH": Meaning("midstream", "No SYN was seen, only traffic in midstream, or the protocol has no handshake."),
}
# RFC 1035, section 4.1.1.
RESULT_MEANINGS = {
    "NXDOMAIN": Meaning("no such name", "The name does not exist."),
    "SERVFAIL": Meaning("server failure", "The resolver could not get an answer."),
    "REFUSED": Meaning("by policy", "The resolver would not answer this client or this name."),
}


def home_networks(model: Model) -> tuple[str, ...]:
    return tuple(model.home.networks) if isinstance(model, TrafficModel) else PRIVATE


def are_local(keys: pl.Series, model: Model) -> pl.Series:
    """Which of some addresses and names are inside or multicast addresses."""
    parsed = parse_addresses(keys)
    return pl.Series(parsed.any(axis=1) & within(parsed, _parsed(home_networks(model)) + MULTICAST))


@lru_cache(8)
def _parsed(networks: tuple[str, ...]) -> list[IPv4Network | IPv6Network]:
    return [ip_network(network) for network in networks]


@dataclass(frozen=True)
class Links:
    """Names go in the query, since a device may call itself `..` or `a/b`."""

    link: Callable[..., str]  # `PageRequest.link`
    home: tuple[str, ...]  # the inside networks

    def device(self, name: str) -> str:
        return self.link("/device", name=name)

    def destination(self, name: str) -> str:
        return self.link("/destination", name=name)

    def host(self, text: str) -> str:
        """For an address, a network or a domain."""
        if "/" in text and is_network(text):
            return self.link("/search", host=text)
        return self.device(text) if self.is_inside(text) else self.destination(text)

    def is_inside(self, text: str) -> bool:
        try:
            address = ip_address(text)
        except ValueError:
            return False
        return any(address in network for network in _parsed(self.home))

    def pieces(self, text: str, domains: Iterable[str], devices: Iterable[str]) -> Iterator[tuple[str, str | None]]:
        """A sentence cut at its addresses and at the given names: each piece, and its page if it has one.

        A given domain's subdomains and parents count as given.
        """
        domains, devices = set(filter(None, domains)), set(filter(None, devices))
        odd = sorted((name for name in domains | devices if not _WORD.fullmatch(name)), key=len, reverse=True)
        pattern = "|".join([*(rf"(?<![\w.-]){re.escape(name)}(?![\w-])" for name in odd), _ADDRESS, _WORD.pattern])
        done = 0
        for match in re.finditer(pattern, text):
            if (word := match[0]) in devices:
                page = self.device(word)
            elif word.strip("abcdef:") and ("." in word or ":" in word) and is_network(word):
                page = self.host(word)
            elif word in domains or ("." in word and any(_related(word, domain) for domain in domains)):
                page = self.destination(word)
            else:
                continue
            yield from ((text[done : match.start()], None), (word, page))
            done = match.end()
        yield text[done:], None


def _related(one: str, other: str) -> bool:
    return one.endswith(f".{other}") or other.endswith(f".{one}")


def is_network(text: str) -> bool:
    """Whether it is an address or a network."""
    try:
        ip_network(text, strict=False)
    except ValueError:
        return False
    return True


# Of the page that is being rendered, so that a macro can link without being handed the request.
current_links = ContextVar[Links]("links")
