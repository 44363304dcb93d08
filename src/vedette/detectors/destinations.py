"""What a baseline knows of outside destinations, as tables that rows are looked up in."""

import numpy as np
import polars as pl

from vedette.detectors.baseline import Known, Table
from vedette.incidents.findings import PROXY_PORTS
from vedette.kernels.addresses import parse_addresses

WEB_PORTS = (80, 443)
UNNAMED, NAMED = 1, 2  # bits of `Destinations.addresses`: how the baseline reached an address
_PRIOR = 10  # addresses; a port with fewer takes mostly the whole network's share of unnamed ones


class Destinations:
    def __init__(self, known: Known) -> None:
        outside = known.channels.filter(pl.col("kind").is_in(["outbound", "lookup"]))
        connected = outside.filter(kind="outbound")
        self.device_count = outside["profile_key"].n_unique()
        # Those who only looked it up count where nobody connected, or a resolver would be a user of everything.
        outside = outside.with_columns(relay=known.relays(outside, destination_key="profile_key") * known.hunting > 0)
        connecting = pl.col("profile_key").filter(~pl.col("relay"), kind="outbound").n_unique()
        asking = pl.col("profile_key").filter(~pl.col("relay")).n_unique().clip(1)
        users = pl.when(connecting > 0).then(connecting).otherwise(asking)
        self.users = Table(outside, ["destination_key"], users)
        self.own = Table(outside, ["profile_key", "destination_key"], pl.len())
        self.port_users = Table(connected, ["port_key"], pl.n_unique("profile_key"))
        others = connected.filter(~pl.col("port").is_in([*WEB_PORTS, *PROXY_PORTS]), proto="tcp")
        self.own_ports = Table(others, ["profile_key", "port_key"], pl.len())  # how many destinations on each

        addresses = known.keyed(known.baseline.addresses.with_columns(device=pl.lit(""), destination="address"))
        addresses = addresses.with_columns(*networks(addresses["address"]), target_key="destination_key")
        how = UNNAMED * pl.col("unnamed").any() + NAMED * pl.col("named").any()
        self.addresses = Table(addresses, ["target_key"], how)
        self.subnets, self.ranges = (Table(addresses, [name], pl.n_unique("address")) for name in ("subnet", "range"))
        # A name that was missed for some connections to an address is no sign that the sensor misses addresses.
        unnamed, count = (~pl.col("named")).sum(), len(addresses)
        self.unnamed = (addresses.select(unnamed).item() + 1) / (count + 1)
        if (
            known.hunting and addresses["named"].any()
        ):  # the suspects are among them, and a short capture has few others
            self.unnamed *= count / (count + _PRIOR)
        self.unnamed_by_port = Table(addresses, ["port_key"], (unnamed + _PRIOR * self.unnamed) / (pl.len() + _PRIOR))


def networks(addresses: pl.Series) -> pl.DataFrame:
    """Numbers for each address's `subnet` (its /24 or /48) and its `range` (/16 or /32)."""
    high, low = parse_addresses(addresses).T
    bits = {"subnet": (16, 8), "range": (32, 16)}
    return pl.DataFrame(
        {name: np.where(high > 0, high >> np.uint64(v6), low >> np.uint64(v4)) for name, (v6, v4) in bits.items()}
    )
