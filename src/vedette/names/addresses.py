"""What public lists know of an address: a big provider's, a research scanner's, or an open DNS resolver."""

import re
from functools import cache
from ipaddress import ip_network
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.kernels.addresses import MAPPED, parse_addresses
from vedette.names.lists import Index, cached_index, warning_list, warning_list_folder


class Provider(NamedTuple):
    lists: tuple[str, ...]
    rentable: bool  # anyone can put a server at, or behind, one of these addresses


# Where ranges overlap, the later provider wins: Microsoft 365 runs partly inside Azure.
PROVIDERS = {
    "AWS": Provider(("amazon-aws",), rentable=True),
    "Azure": Provider(("microsoft-azure", "microsoft-azure-china", "microsoft-azure-us-gov"), rentable=True),
    "Google Cloud": Provider(("google-gcp",), rentable=True),
    "OVH": Provider(("ovh-cluster",), rentable=True),
    "Akamai": Provider(("akamai",), rentable=True),
    "Cloudflare": Provider(("cloudflare",), rentable=True),
    "Fastly": Provider(("fastly",), rentable=True),
    "Apple": Provider(("apple",), rentable=False),
    "Google": Provider(("googlebot", "google-gmail-sending-ips"), rentable=False),
    "Microsoft 365": Provider(("microsoft-office365-ip", "microsoft-office365-cn"), rentable=False),
    "Wikimedia": Provider(("wikimedia",), rentable=False),
}
_SCANNER_LIST = re.compile(r"(shadowserver|.+?(?=(-research)?(-nt)?-scann(ing|er)$))")  # matches the scanner's name


def describe_addresses(addresses: pl.Series) -> pl.DataFrame:
    """One row per address: `provider` and `scanner` (names, or null), `rentable` and `public_resolver` (never null)."""
    index = _index()
    parsed = parse_addresses(addresses.cast(pl.String))
    highs, lows = index["starts"].T
    ranges = np.searchsorted(lows[: highs.searchsorted(np.uint64(1))], parsed[:, 1], "right")  # right for IPv4
    if len(others := np.flatnonzero(parsed[:, 0])):
        ranges[others] = np.searchsorted(_sortable(index["starts"]), _sortable(parsed[others]), "right")
    provider, scanner, resolver = index["codes"].take(ranges - 1, axis=0).T
    return pl.DataFrame(
        {
            "provider": pl.Series([None, *PROVIDERS]).gather(provider),
            "rentable": pl.Series([False, *(entry.rentable for entry in PROVIDERS.values())]).gather(provider),
            "scanner": pl.Series([None, *index["scanners"].tolist()], dtype=pl.String).gather(scanner),
            "public_resolver": resolver > 0,
        }
    )


def _sortable(parsed: np.ndarray) -> np.ndarray:
    """Addresses as big-endian byte strings, which NumPy orders as it would the 128-bit numbers."""
    return np.ascontiguousarray(parsed, ">u8").view("S16").ravel()


@cache
def _index() -> Index:
    return cached_index(_build_index)


def _build_index() -> Index:
    """The address space cut at every listed network's edges, with a provider, scanner and resolver code per range."""
    scanners: dict[str, list[str]] = {}
    for folder in sorted(warning_list_folder().iterdir()):
        if match := _SCANNER_LIST.match(folder.name):
            scanners.setdefault(match[1], []).append(folder.name)
    columns = [entry.lists for entry in PROVIDERS.values()], scanners.values(), [("public-dns-v4", "public-dns-v6")]
    listed = [
        (column, code, _edges(name))
        for column, groups in enumerate(columns)
        for code, names in enumerate(groups, 1)
        for name in names
    ]
    edges = np.concatenate([np.zeros((1, 2), np.uint64), *(edges for _, _, edges in listed)])
    starts, first = np.unique(_sortable(edges), return_index=True)
    codes = np.zeros((len(starts), len(columns)), np.uint8)
    for column, code, own in listed:
        for start, end in np.searchsorted(starts, _sortable(own)).reshape(-1, 2):
            codes[start:end, column] = code
    return {"starts": edges[first], "codes": codes, "scanners": np.array(list(scanners))}


def _edges(name: str) -> np.ndarray:
    """For each network on a list, its first address and the one after its last, as `parse_addresses` gives them."""
    edges = []
    for entry in warning_list(name):
        network = ip_network(entry, strict=False)
        if network.is_private:  # Wikimedia's list has its own 10.0.0.0/8
            continue
        first = int(network.network_address) | (MAPPED if network.version == 4 else 0)
        edges += [divmod(first, 1 << 64), divmod(first + network.num_addresses, 1 << 64)]
    return np.array(edges, np.uint64).reshape(-1, 2)
