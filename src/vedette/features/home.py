"""Which addresses are inside the network, and so which way a connection goes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from ipaddress import collapse_addresses, ip_network
from typing import Self

import numpy as np
import polars as pl

from vedette.connections import filled, from_codes
from vedette.errors import UsageError
from vedette.kernels.addresses import MULTICAST, Network, ends_in_255, parse_addresses, within

DIRECTIONS = pl.Enum(["external", "inbound", "outbound", "internal", "broadcast"])

# RFC 1918, 6598, 3927, 4193 and 4291, loopback, and the source address of a host that has none yet.
PRIVATE = (
    "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "169.254.0.0/16", "127.0.0.0/8", "0.0.0.0/32",
    "fc00::/7", "fe80::/10", "::/127",
)  # fmt: skip
MAX_NETWORKS = 64  # learned from traffic; more than that are widened until they fit
FIRST_ROWS = 200_000  # that tell which addresses are inside, where the input is not sampled as a whole
_OWN_SHARE = 0.2  # of the connections with no end inside: a host that is in so many is where the capture was made
_STRAY_SHARE = 0.02  # of the IPv6 connections: so few may be left with no end inside


@dataclass
class Home:
    """`stated` networks are the user's word. Otherwise a sensor's `local_orig` comes first, where it says anything."""

    networks: list[str]
    stated: bool = False

    @classmethod
    def of(cls, networks: Iterable[str] | str) -> Self:
        texts = [networks] if isinstance(networks, str) else networks
        try:
            return cls([str(ip_network(text.strip(), strict=False)) for text in texts], stated=True)
        except ValueError as error:
            raise UsageError(f"--home: {error}; write it as 192.168.1.0/24") from error

    @classmethod
    def guess(cls, first: list[pl.DataFrame]) -> "Home":
        """From the first batches of an input's connections, if there are any."""
        if not first:
            return cls(list(PRIVATE))
        rows = pl.concat(first, how="diagonal_relaxed").head(FIRST_ROWS)
        return cls(list(PRIVATE)).learn(rows.with_columns(weight=1.0))

    def learn(self, rows: pl.DataFrame) -> "Home":
        """Add the public addresses that the sensor calls local or, failing that, the capture's own hosts."""
        if self.stated:
            return self
        ends = [(rows[f"{end}_ip"], rows.get_column(f"{end}_local", default=None)) for end in ("src", "dst")]
        own = [host for hosts, local in ends if local is not None for host in hosts.filter(local).unique()]
        home = self._with(own)
        foreign = rows.filter(home.directions(rows, *(parse_addresses(hosts) for hosts, _ in ends)) == "external")
        six = pl.col("src_ip").str.contains(":", literal=True)
        home = home._with(_own_subnets(foreign.filter(six), float(rows.filter(six)["weight"].sum())))
        foreign = foreign.filter(~six)
        while (unplaced := float(foreign["weight"].sum())) > _OWN_SHARE * float(rows["weight"].sum()):
            hosts = foreign.unpivot(["src_ip", "dst_ip"], index="weight").group_by("value").agg(pl.sum("weight"))
            host, weight = hosts.sort("weight", "value").row(-1)
            if weight < _OWN_SHARE * unplaced:
                break
            home = home._with([host])
            foreign = foreign.filter(pl.col("src_ip") != host, pl.col("dst_ip") != host)
        return home

    def directions(self, rows: pl.DataFrame, src: np.ndarray, dst: np.ndarray) -> pl.Series:
        """Each row's direction, given its parsed addresses."""
        from_inside, to_inside = within(src, self._parsed), within(dst, self._parsed)
        if not self.stated and "src_local" in rows:
            # Zeek calls every address remote until it is told the local networks: trust rows that have a local end.
            src_local = filled(rows["src_local"], False).to_numpy()
            if "dst_local" in rows:
                dst_local = filled(rows["dst_local"], False).to_numpy()
                said = src_local | dst_local
                from_inside, to_inside = from_inside & ~said, np.where(said, dst_local, to_inside)
            from_inside |= src_local
        broadcast = within(dst, MULTICAST) | within(src, MULTICAST)
        if len(last := np.flatnonzero(ends_in_255(dst) & ~to_inside)):  # of a subnet whose mask is not known
            broadcast[last] |= (src[last, 1] ^ dst[last, 1]) >> np.uint64(16) == 0
            if "dst_packets" in rows:
                broadcast[last] &= (rows["dst_packets"].gather(last) == 0).to_numpy() | within(dst[last], MULTICAST)
        codes = np.where(broadcast, np.uint8(4), from_inside * np.uint8(2) + to_inside)
        return from_codes("direction", codes, DIRECTIONS)

    @cached_property
    def _parsed(self) -> list[Network]:
        return [ip_network(text) for text in self.networks]

    def _with(self, hosts: list[str]) -> "Home":
        series = pl.Series(hosts, dtype=pl.String)
        public = series.filter(~within(parse_addresses(series), self._parsed + MULTICAST))
        added: list[Network] = []
        for version in (4, 6):
            # IPv6 hosts change their addresses daily, but stay in their /64.
            networks = [ip_network(host + "/64" * (":" in host), strict=False) for host in public]
            networks = [network for network in networks if network.version == version]
            while len(networks := list(collapse_addresses(networks))) > MAX_NETWORKS:  # type: ignore[type-var]
                longest = max(network.prefixlen for network in networks)
                networks = [network.supernet() if network.prefixlen == longest else network for network in networks]
            added += networks
        return Home(self.networks + [str(network) for network in added])


def _own_subnets(foreign: pl.DataFrame, total: float) -> list[str]:
    """An address in each IPv6 /64 that must be inside, for these connections to have an end there.

    A busy service may have more connections than any subnet here, but it talks to one site and they talk to many.
    """
    src, dst = (parse_addresses(foreign[f"{end}_ip"])[:, 0] for end in ("src", "dst"))
    ends = pl.concat(
        foreign.select("weight", host=name, subnet=pl.Series(own), peer=pl.Series(peer), opens=name == "src_ip")
        for name, own, peer in (("src_ip", src, dst), ("dst_ip", dst, src))
    )
    hosts: list[str] = []
    while len(hosts) < MAX_NETWORKS and float(ends["weight"].sum()) / 2 > _STRAY_SHARE * total:
        subnets = ends.group_by("subnet").agg(
            sites=(pl.col("peer") // 2**16).n_unique(),  # a site has a /48
            opened=(pl.col("weight") * pl.col("opens")).sum(),
            host=pl.min("host"),
        )
        subnet, _, _, host = subnets.sort("sites", "opened", "subnet").row(-1)
        hosts.append(host)
        ends = ends.filter(pl.col("subnet") != subnet, pl.col("peer") != subnet)
    return hosts
