"""What public lists know of a name: its registered domain, and whether that is popular, a tenant or dynamic DNS.

Lists are held as sorted 64-bit hashes. A name is hashed from its end, so one pass hashes each of its suffixes.
"""

from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from vedette.kernels.index import distinct
from vedette.kernels.jit import helper, kernel
from vedette.kernels.texts import text_at, views_of
from vedette.names.lists import Index, cached_index, warning_list

DOMAIN_SCHEMA = pl.Schema(
    {
        "domain": pl.String, "popular": pl.Boolean, "rank_tier": pl.UInt32, "tenant": pl.Boolean,
        "dynamic_dns": pl.Boolean, "public_suffix_known": pl.Boolean,
    }
)  # fmt: skip

# The popularity lists, by the rank that each reaches. They are alphabetical, so a domain has a tier and no exact rank.
RANK_TIERS = {
    1_000: ("cisco_top1000",),
    10_000: ("tranco10k", "cisco_top10k"),
    20_000: ("cisco_top20k",),
    1_000_000: ("tranco",),
}
# The LOTS project lists these among shared hosts, but their subdomains all belong to the owner.
_NOT_SHARED = {"doubleclick.net", "instagram.com", "twitter.com", "xiti.com"}
_MORE_SHARED = ["*.cloudapp.azure.com"]  # tenants sit below a region's label, which no list says

# What the lists say of a suffix, as bits. The first three are the Public Suffix List's kinds of rule.
_SUFFIX, _WILDCARD, _EXCEPTION, _SHARED, _DYNAMIC = 1, 2, 4, 8, 16
_FNV_OFFSET, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)  # 64-bit FNV-1a
_DOT = ord(".")
_BATCH_ROWS = 1 << 17  # bounds the scratch memory


def describe_domains(names: pl.Series) -> pl.DataFrame:
    """One row of `DOMAIN_SCHEMA` per name. A null or empty name gives a null domain, and false for each flag.

    `domain` is the registered domain, or the tenant's own name under a shared host or dynamic DNS. Under a suffix that
    is not public (`.lan`, `.arpa`) it is the last two labels. A bare suffix, a single label or an address is itself.
    `rank_tier` is the smallest of `RANK_TIERS` that lists this very domain, and `popular` says that there is one.
    """
    if names.null_count() == len(names):  # the lists need not even be opened
        return DOMAIN_SCHEMA.to_frame().clear(len(names)).with_columns(pl.col(pl.Boolean).fill_null(False))
    names, places = distinct(names.cast(pl.String))
    return describe_each(names)[places]


def describe_each(names: pl.Series) -> pl.DataFrame:
    """The same, for at least one name, where there is nothing to gain from looking for repeats."""
    return pl.concat(_describe(names.slice(at, _BATCH_ROWS), _index()) for at in range(0, len(names), _BATCH_ROWS))


def _describe(names: pl.Series, index: Index) -> pl.DataFrame:
    names = names.str.to_lowercase().str.strip_suffix(".")
    length, flags, hashes = _split(*views_of(names), index["rule_hashes"], index["rule_flags"])
    order, place = np.argsort(hashes), np.empty(len(hashes), np.int64)  # in order, a search stays in the cache
    place[order] = np.searchsorted(index["popular_hashes"], hashes[order]).clip(max=len(index["popular_hashes"]) - 1)
    listed = (index["popular_hashes"][place] == hashes) & (flags > 0)  # resolvers' lists hold leaked private names too
    tier = np.where(listed, index["popular_tiers"][place], len(RANK_TIERS))
    rank = pl.Series([*RANK_TIERS, None], dtype=pl.UInt32).gather(tier)
    is_address = pl.col("name").str.contains(r"^[\d.]+$|:")
    return pl.DataFrame({"name": names, "length": length}).select(
        domain=pl.when(is_address).then("name").when(pl.col("length") > 0).then(pl.col("name").str.tail("length")),
        popular=rank.is_not_null(),
        rank_tier=rank,
        tenant=pl.Series(flags & _SHARED > 0),
        dynamic_dns=pl.Series(flags & _DYNAMIC > 0),
        public_suffix_known=pl.Series(flags > 0),
    )


@cache
def _index() -> Index:
    return cached_index(_build_index)


def _build_index() -> Index:
    rules = _rules()
    hashes = _hashes(*views_of(pl.Series(list(rules))))
    order = np.argsort(hashes)
    rule_hashes, rule_flags = hashes[order], np.array(list(rules.values()), np.uint8)[order]
    listed = [
        (tier, _split(*views_of(pl.Series(warning_list(name)).str.to_lowercase()), rule_hashes, rule_flags)[2])
        for tier, names in enumerate(RANK_TIERS.values())
        for name in names
    ]
    popular, first = np.unique(np.concatenate([hashes for _, hashes in listed]), return_index=True)
    tiers = np.concatenate([np.full(len(hashes), tier, np.uint8) for tier, hashes in listed])[first]
    return {"rule_hashes": rule_hashes, "rule_flags": rule_flags, "popular_hashes": popular, "popular_tiers": tiers}


def _rules() -> dict[str, int]:
    """The bits of every suffix that a list names. The format is at https://publicsuffix.org/list/."""
    from publicsuffixlist import PSLFILE, encode_idn

    registries, private = (
        [line.split()[0] for line in section.splitlines() if line.strip() and not line.startswith("//")]
        for section in Path(PSLFILE).read_text("utf-8").split("// ===END ICANN DOMAINS===")
    )
    hosts = [host[1:] for host in warning_list("lots-project") if host[0] == "." and host[1:] not in _NOT_SHARED]
    dynamic = {host.strip(".").lower() for host in warning_list("dynamic-dns")} - set(registries)
    rules: dict[str, int] = defaultdict(int)
    for entries, bits in ((registries, 0), (private + hosts + _MORE_SHARED, _SHARED), (dynamic, _SHARED | _DYNAMIC)):
        for entry in entries:
            suffix = entry.lstrip("!*.")
            if suffix.rpartition(".")[2] != "arpa":  # reverse lookups and home.arpa have no registrant
                for spelling in {suffix, suffix if suffix.isascii() else encode_idn(suffix)}:
                    rules[spelling] |= bits | {"!": _EXCEPTION, "*": _WILDCARD}.get(entry[0], _SUFFIX)
    return rules


@helper
def _hashed(state: np.uint64, byte: np.uint8) -> np.uint64:
    return (state ^ np.uint64(byte)) * _FNV_PRIME


@helper
def _last_at_most(values: np.ndarray, value: np.uint64) -> int:
    """Binary search; 0 if all are greater. A kernel that calls `np.searchsorted` imports SciPy when it is loaded."""
    low, count = 0, len(values)
    while count > 1:
        half = count // 2
        low += half if values[low + half] <= value else 0
        count -= half
    return low


@kernel
def _hashes(views: np.ndarray, buffers: np.ndarray) -> np.ndarray:
    hashes = np.full(len(views), _FNV_OFFSET)
    for row in range(len(views)):
        text = text_at(views, buffers, row)
        for at in range(len(text) - 1, -1, -1):
            hashes[row] = _hashed(hashes[row], text[at])
    return hashes


@kernel
def _split(
    views: np.ndarray, buffers: np.ndarray, rule_hashes: np.ndarray, rule_flags: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each name's domain: its length in characters, the bits of the rules above it, and its hash."""
    lengths, flags, hashes = (
        np.zeros(len(views), np.int64),
        np.zeros(len(views), np.uint8),
        np.zeros(len(views), np.uint64),
    )
    for row in range(len(views)):
        text = text_at(views, buffers, row)
        state, characters, labels = _FNV_OFFSET, 0, 0
        wanted, above = 2, 0  # the domain's count of labels, by the longest rule so far; the bits of the rules so far
        for at in range(len(text) - 1, -1, -1):
            state = _hashed(state, text[at])
            characters += text[at] & 0xC0 != 0x80  # UTF-8 continuation bytes start no character
            if at and text[at - 1] != _DOT:
                continue
            labels += 1
            place = _last_at_most(rule_hashes, state)
            rule = rule_flags[place] if rule_hashes[place] == state else 0
            if rule:
                wanted = labels if rule & _EXCEPTION else labels + 2 if rule & _WILDCARD else labels + 1
            if labels <= wanted:  # a name that is only a suffix is nobody's tenant
                lengths[row], hashes[row] = characters, state
                flags[row] = above if labels == wanted else _SUFFIX * (above | rule > 0)
            above |= rule
    return lengths, flags, hashes
