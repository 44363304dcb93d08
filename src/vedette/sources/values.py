"""Columns as people and programs write them, into typed columns. A value that cannot be read becomes null."""

import re
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv6Address
from typing import Any
from unicodedata import normalize

import polars as pl

from vedette.connections import KERNEL_ROWS, PROTOCOL_NUMBERS, SCHEMA, STATES, nulls

# What stands for "no value", in lower case.
BLANKS = ["", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "(empty)"]
MAX_COUNT = 2**53  # the last whole number that a float holds exactly

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = rf"^(?:{_OCTET}\.){{3}}{_OCTET}$"
_MAPPED = bytes(10) + b"\xff\xff"
_GROUP = "[1-9a-f][0-9a-f]{0,3}"
_GROUPS = f"{_GROUP}(?::(?:0:)?{_GROUP})*"
_IPV6 = f"^{_GROUPS}(?:::(?:{_GROUPS})?)?$"  # most that are spelled rightly already, given the right number of groups
_PROTOCOLS = {str(number): name for name, number in PROTOCOL_NUMBERS.items()} | {
    **{name: name for name in PROTOCOL_NUMBERS},
    **dict.fromkeys(["58", "icmp6", "icmpv6", "ipv6-icmp"], "icmp"),
    **dict.fromkeys(["rtp", "rtcp", "udt"], "udp"),  # Argus names these by what they carry
}
_TRUTHS = dict.fromkeys(["t", "true", "1", "yes"], True) | dict.fromkeys(["f", "false", "0", "no"], False)


@lru_cache(maxsize=1 << 12)  # each file of a folder is tried against every format's names
def snake(name: str) -> str:
    """A column's name as it is matched: `snake(" Flow Bytes/s")` is "flow_bytes_s"."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def recode(column: pl.Series, function: Callable[[str], Any], dtype: Any = pl.String) -> pl.Series:
    """Apply `function` once to each distinct value, trimmed and in lower case."""
    if column.null_count() == len(column):
        return nulls(column.name, len(column), dtype)
    distinct: Any = column.dtype.categories if isinstance(column.dtype, pl.Enum) else pl.Categories.random()
    if not isinstance(column.dtype, pl.Enum):
        column = column.cast(pl.String).cast(pl.Categorical(distinct))
    new = [None if value is None else function(normalize("NFKC", value).strip().lower()) for value in distinct]
    return pl.Series(column.name, new, dtype).gather(column.to_physical())


def blank(column: pl.Series) -> pl.Series:
    """Which values say that there is no value."""
    if not column.dtype.is_numeric():
        return column.cast(pl.String).str.strip_chars().str.to_lowercase().is_in(BLANKS).fill_null(True)
    return column.is_nan().fill_null(True) if column.dtype.is_float() else column.is_null()


def numbers(column: pl.Series, decimal: str | None = None) -> pl.Series:
    """Float64. Digits may be grouped in threes only if the file's `decimal` mark is known."""
    if column.dtype.is_numeric():
        return column.cast(pl.Float64)
    text = pl.col(column.name).cast(pl.String).str.strip_chars().str.replace("−", "-", literal=True)
    if decimal:
        group = r"[.\s']" if decimal == "," else r"[,\s']"
        grouped = text.str.contains(rf"^-?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal}]\d+)?$")
        text = pl.when(grouped).then(text.str.replace_all(group, "")).otherwise(text).str.replace(f"[{decimal}]", ".")
    hexadecimal = text.str.extract("^0x([0-9a-fA-F]{1,8})$").str.to_integer(base=16)
    return column.to_frame().select(text.cast(pl.Float64, strict=False).fill_null(hexadecimal)).to_series()


def counts(column: pl.Series, decimal: str | None = None, highest: int = MAX_COUNT) -> pl.Series:
    """Int64, from 0 to `highest`."""
    if column.dtype == pl.String and (plain := column.cast(pl.Int64, strict=False)).null_count() == column.null_count():
        column = plain
    if not column.dtype.is_integer():
        column = numbers(column, decimal)
        column = where(column, column.is_finite() & (column == column.floor()))
    return between(column, 0, highest).cast(pl.Int64)


def addresses(column: pl.Series) -> pl.Series:
    """IP addresses, each in its one spelling (RFC 5952). An IPv4 address mapped into IPv6 is written as IPv4."""
    column = column.cast(pl.String)
    if (distinct := _without_ipv4(column)).is_empty():
        return column
    distinct = distinct.unique().drop_nulls()
    others = distinct.filter(~distinct.str.contains(_IPV4))
    colons, shortened = others.str.count_matches(":", literal=True), others.str.contains("::", literal=True)
    others = others.filter(~(others.str.contains(_IPV6) & ((shortened & (colons < 7)) | (~shortened & (colons == 7)))))
    respelled = {text: spelled for text in others if (spelled := address(text.strip())) != text}
    return column.replace(respelled) if respelled else column


def _without_ipv4(column: pl.Series) -> pl.Series:
    """Of a long column, only the texts that are not rightly spelled IPv4 addresses."""
    if len(column) < KERNEL_ROWS:
        return column
    from vedette.kernels.addresses import ipv4_numbers  # which loads Numba

    return column.filter(ipv4_numbers(column) == 0)


def address_lists(lists: pl.Series) -> pl.Series:
    """Lists of text, with only the addresses left in them."""
    items = lists.explode().unique().drop_nulls()
    likely = items.filter(items.str.contains(r"^[0-9.]+$|^[0-9a-fA-F:.]*:[0-9a-fA-F:.]*$"))
    spelled = addresses(likely)
    likely, spelled = likely.filter(spelled.is_not_null()), spelled.drop_nulls()
    lists = lists.list.filter(pl.element().is_in(likely.implode()))
    return lists if spelled.equals(likely) else lists.list.eval(pl.element().replace_strict(likely, spelled))


def address(text: str) -> str | None:
    """One address in its one spelling."""
    with suppress(OSError, ValueError):
        if ":" not in text:
            return socket.inet_ntoa(socket.inet_pton(socket.AF_INET, text))
        packed = socket.inet_pton(socket.AF_INET6, text.partition("%")[0])
        if packed.startswith(_MAPPED):
            return socket.inet_ntoa(packed.removeprefix(_MAPPED))
        spelled = socket.inet_ntop(socket.AF_INET6, packed)
        return str(IPv6Address(packed)) if "." in spelled else spelled  # the C library ends some in dots
    return None


def protocols(column: pl.Series) -> pl.Series:
    """The schema's `proto`, from names or IANA numbers."""
    return _named(column, _protocol, SCHEMA["proto"])


def states(column: pl.Series) -> pl.Series:
    """The schema's `state`."""
    return _named(column, {name.lower(): name for name in STATES}.get, SCHEMA["state"])


def truths(column: pl.Series) -> pl.Series:
    """Booleans."""
    return recode(column, _TRUTHS.get, pl.Boolean)


def where(column: pl.Series, keep: pl.Series) -> pl.Series:
    """The column, with null for the values not to `keep`."""
    return pl.select(pl.when(keep).then(column)).to_series()


def _named(column: pl.Series, function: Callable[[str], Any], dtype: Any) -> pl.Series:
    """As `recode`, but twice as fast where the names are the schema's own, to judge by the first."""
    if column.dtype == pl.String and column.first() in dtype.categories.to_list():
        named = column.cast(dtype, strict=False)
        if named.null_count() == column.null_count():
            return named
    return recode(column, function, dtype)


def _protocol(name: str) -> str | None:
    named = name not in BLANKS and re.fullmatch(r"\w([\w./-]*[\w+])?", name)
    return _PROTOCOLS.get(name.removesuffix(".0"), "other") if named else None


def between(column: pl.Series, low: int, high: int) -> pl.Series:
    """The column, with null for the values below `low` or above `high`."""
    lowest: Any = column.min()
    highest: Any = column.max()
    return column if lowest is None or low <= lowest <= highest <= high else where(column, column.is_between(low, high))
