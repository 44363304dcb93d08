"""Threat lists, indexed: which entry, if any, covers an address or a name. The narrowest entry wins."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.kernels.addresses import host_ids, parse_addresses
from vedette.names.threat_feeds import read_feed

_log = logging.getLogger("vedette")


class ThreatList:
    """`entries` has each `entry`, its `file`, and for addresses a `prefix` length. `account` has the skipped lines."""

    def __init__(self, entries: pl.DataFrame, account: Account) -> None:
        self.entries, self.account = entries.select("entry", "file", "prefix").rechunk(), account
        parts = entries.with_row_index("place").partition_by("prefix", as_dict=True)
        domains = parts.pop((None,), entries.with_row_index("place").clear())
        self._domains = _Index(domains["entry"].hash().to_numpy(), domains["place"])
        self._dots = sorted(domains["entry"].str.count_matches(".", literal=True).unique())
        self._networks = {
            prefix: _Index(_network_ids(part.select("high", "low").to_numpy(), prefix), part["place"])
            for (prefix,), part in sorted(parts.items())
        }

    @classmethod
    def load(cls, paths: Iterable[str | Path]) -> Self:
        """Read the files, and log what each holds and what was skipped."""
        account, parts = Account(), []
        for path in map(Path, paths):
            parts.append(part := read_feed(path, account).with_columns(file=pl.lit(path.name)))
            if len(part):
                _log.info("%s lists %s entr%s.", path, f"{len(part):,}", "y" if len(part) == 1 else "ies")
            else:
                _log.warning("%s lists nothing.", path)
        for line in account.lines()[1:]:
            _log.info("%s", line)
        return cls(pl.concat(parts), account)

    def of_addresses(self, addresses: pl.Series) -> np.ndarray:
        """Each one's place among the `entries`, or -1."""
        if not self._networks:
            return np.full(len(addresses), -1)
        distinct = addresses.unique()
        parsed, places = parse_addresses(distinct), np.full(len(distinct), -1)
        for prefix, index in self._networks.items():
            places = index.find(_network_ids(parsed, prefix), places)
        return _spread(addresses, distinct, places)

    def of_names(self, names: pl.Series) -> np.ndarray:
        """The same for names, which a domain covers with its subdomains."""
        distinct = names.drop_nulls().unique()
        labels, places = distinct.str.to_lowercase().str.split("."), np.full(len(distinct), -1)
        for dots in self._dots:
            places = self._domains.find(labels.list.tail(dots + 1).list.join(".").hash().to_numpy(), places)
        return _spread(names, distinct, places)


class _Index:
    """From 64-bit keys to places. Of equal keys, the first."""

    def __init__(self, keys: np.ndarray, places: pl.Series) -> None:
        self._keys, first = np.unique(keys, return_index=True)
        self._places = places.to_numpy()[first].astype(np.int64)

    def find(self, keys: np.ndarray, default: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[at] == keys, self._places[at], default)


def _network_ids(parsed: np.ndarray, prefix: int) -> np.ndarray:
    mask = np.array(divmod((1 << 128) - (1 << 128 - prefix), 1 << 64), np.uint64)
    return host_ids(parsed & mask)


def _spread(values: pl.Series, distinct: pl.Series, places: np.ndarray) -> np.ndarray:
    if not (listed := places >= 0).any():
        return np.full(len(values), -1)
    return values.replace_strict(distinct.filter(listed), places[listed], default=-1).to_numpy()
