"""Who a row is between: a device, a destination and a port, which together are a channel.

A device is known by its name where it has one, and a destination by its registered domain; otherwise by address. A DNS
lookup is a row too, whose destination is the domain that was asked for.
"""

import numpy as np
import polars as pl

from vedette.connections import PROTOCOL_NUMBERS, conform
from vedette.incidents import findings
from vedette.kernels.addresses import host_ids, parse_addresses
from vedette.kernels.index import combine, distinct
from vedette.kernels.jit import kernel
from vedette.kernels.table import mix
from vedette.kernels.texts import text_at, views_of
from vedette.names.domains import describe_each

_DOMAIN_FACTS = {
    "domain": None, "rank_tier": None, "tenant": False, "dynamic_dns": False, "public_suffix_known": False,
    "name_key": 0, "destination_key": 0,
}  # fmt: skip
_DOMAIN_TYPES = {"domain": pl.String, "rank_tier": pl.UInt32, "name_key": pl.UInt64, "destination_key": pl.UInt64}


class Ids:
    """64-bit ids of addresses and names. The seed is secret, so nobody can craft a name that passes for another."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def of_hosts(self, hosts: np.ndarray | pl.Series) -> np.ndarray:
        """From `host_ids`."""
        return combine(combine(hosts, self.seed), self.seed >> 1)

    def of_names(self, names: pl.Series) -> np.ndarray:
        ids = np.empty(len(names), np.uint64)
        _hash(*views_of(names), np.uint64(self.seed), ids)
        return ids

    def of(self, texts: pl.Series) -> np.ndarray:
        """Of addresses and names mixed."""
        parsed = parse_addresses(texts)
        return np.where(parsed.any(axis=1), self.of_hosts(host_ids(parsed)), self.of_names(texts))

    def of_either(self, names: pl.Series, hosts: np.ndarray) -> np.ndarray:
        """The id of each name, or where there is none, the one in `hosts`."""
        if names.null_count() == len(names):
            return hosts
        different, places = distinct(names)
        ids = self.of_names(different)[places]
        return np.where(names.is_null().to_numpy(), hosts, ids) if names.has_nulls() else ids


def service_port() -> pl.Expr:
    """The responder's port, or ICMP's type."""
    return pl.when(pl.col("proto") == "icmp").then("src_port").otherwise("dst_port").fill_null(0).alias("port")


def port_key() -> pl.Expr:
    """One number for `proto` and `port`, the same in every release."""
    number = pl.lit(0, pl.UInt32)
    for name in ("tcp", "udp", "icmp"):
        number = pl.when(pl.col("proto") == name).then(PROTOCOL_NUMBERS[name] << 16).otherwise(number)
    return (number + pl.col("port")).cast(pl.UInt32).alias("port_key")


def lookup_rows(lookups: pl.DataFrame) -> pl.DataFrame:
    """Lookups in the schema of connections, with the query as `dst_name`, and their `qtype` and `rcode`."""
    rows = lookups.drop("answers", strict=False).rename({"query": "dst_name"})
    return conform(rows.with_columns(src_port=0, proto=pl.lit("udp"), dst_port=pl.col("dst_port").fill_null(53)))


def with_channels(rows: pl.DataFrame, ids: Ids) -> pl.DataFrame:
    """Add `device` and `destination` with their ids, what the lists know of the name, and whether it is `outbound`.

    A connection to a proxy is outbound, and its destination is the name that it asked for.
    """
    absent = {name: pl.lit(None, pl.String) for name in ("src_name", "dst_name") if name not in rows}
    rows = rows.with_columns_seq(service_port(), **absent, **({} if "partial" in rows else {"partial": pl.lit(False)}))
    lookup, proxied = pl.lit("qtype" in rows), findings.proxied(rows)
    outbound = (pl.col("direction") == "outbound") | proxied
    rows = rows.with_columns_seq(*_domain_facts(rows["dst_name"], ids), port_key(), proxied=proxied, outbound=outbound)
    rows = rows.with_columns_seq(domain=pl.when(lookup | pl.col("outbound")).then("domain"))
    source, target, named = ids.of_hosts(rows["src_id"]), ids.of_hosts(rows["dst_id"]), pl.col("domain").is_not_null()
    return rows.with_columns_seq(
        device=pl.coalesce("src_name", "src_ip"),
        destination=pl.coalesce("domain", "dst_ip"),
        named=named,
        source_key=source,
        target_key=target,
        device_key=ids.of_either(rows["src_name"], source),
        destination_key=pl.when(named).then("destination_key").otherwise(pl.Series(target)),
    )


def _domain_facts(names: pl.Series, ids: Ids) -> list[pl.Series | pl.Expr]:
    """Also `name_key`, and the domain's `destination_key`. Each different name is looked up once."""
    if names.null_count() == len(names):  # the lists need not even be opened
        return [pl.lit(value, _DOMAIN_TYPES.get(name)).alias(name) for name, value in _DOMAIN_FACTS.items()]
    names, places = distinct(names)
    facts = describe_each(names).with_columns(name_key=ids.of_names(names))
    facts = facts.with_columns(destination_key=ids.of_names(facts["domain"])).select(list(_DOMAIN_FACTS))
    return list(facts[places])


@kernel(_nrt=False)
def _hash(views: np.ndarray, buffers: np.ndarray, seed: np.uint64, ids: np.ndarray) -> None:
    for row in range(len(ids)):
        text = text_at(views, buffers, row)
        state, word = mix(seed + np.uint64(len(text))), np.uint64(0)
        for place in range(len(text)):
            word = word << np.uint64(8) | np.uint64(text[place])
            if place % 8 == 7:
                state = mix(state ^ word) + seed
        ids[row] = mix(state ^ word)
