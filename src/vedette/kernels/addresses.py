"""Addresses as numbers: two 64-bit words each, high word first, with IPv4 mapped into IPv6 (RFC 4291, 2.5.5.2)."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, ip_network

import numpy as np
import polars as pl

from vedette.kernels.index import distinct
from vedette.kernels.jit import helper, kernel
from vedette.kernels.table import mix
from vedette.kernels.words import as_bytes

Network = IPv4Network | IPv6Network

MAPPED = 0xFFFF << 32
_DOT, _COLON, _ZERO, _LOWER_A, _CASE_BIT = ord("."), ord(":"), ord("0"), ord("a"), 0x20
MULTICAST = [ip_network(text) for text in ("224.0.0.0/4", "255.255.255.255/32", "ff00::/8")]  # and to every host


def parse_addresses(addresses: pl.Series) -> np.ndarray:
    """uint64, shape (n, 2). Text that is no address gives zeros."""
    addresses, places = distinct(addresses)
    parsed = np.zeros((len(addresses), 2), np.uint64)
    _parse(*as_bytes(addresses), parsed)
    return parsed.take(places, axis=0)


def within(parsed: np.ndarray, networks: Iterable[Network]) -> np.ndarray:
    """Whether each parsed address lies in any of the networks."""
    spans = [
        [*divmod(int(end) | (MAPPED if network.version == 4 else 0), 1 << 64)]
        for network in networks
        for end in (network.network_address, network.broadcast_address)
    ]
    return _within(parsed, np.array(spans, np.uint64).reshape(-1, 4)).view(np.bool_)


def ends_in_255(parsed: np.ndarray) -> np.ndarray:
    """Whether each is an IPv4 address that is the broadcast address of a /24, and perhaps of a wider network."""
    return (parsed[:, 0] == 0) & (parsed[:, 1] & np.uint64(0xFFFFFFFF000000FF) == MAPPED | 0xFF)


@kernel
def host_ids(parsed: np.ndarray) -> np.ndarray:
    """One word per address, the same in every run: exact for IPv4, a hash for IPv6. Models store these."""
    ids = np.empty(len(parsed), np.uint64)
    for row in range(len(parsed)):
        high, low = parsed[row, 0], parsed[row, 1]
        # The low word goes in twice, so that the owner of a /64 cannot solve for another host's id.
        ids[row] = mix(mix(high) + low) + mix(~low) if high else low
    return ids


@kernel
def _parse(text: np.ndarray, lengths: np.ndarray, parsed: np.ndarray) -> None:
    start = 0
    for row in range(len(lengths)):
        end = start + lengths[row]
        number = _dotted(text, start, end)
        if number >= 0:
            parsed[row, 1] = MAPPED | number
        else:
            high, low, valid = _colons(text, start, end)
            if valid:
                parsed[row, 0], parsed[row, 1] = high, low
        start = end


@helper
def _dotted(text: np.ndarray, start: int, end: int) -> int:
    """An IPv4 address's number, or -1. A leading zero is refused, since some programs read it as octal."""
    number = octet = digits = dots = 0
    for at in range(start, end):
        digit = np.int64(text[np.uint64(at)]) - _ZERO
        if 0 <= digit <= 9 and (octet or not digits) and digits < 3:
            octet, digits = octet * 10 + digit, digits + 1  # type: ignore[assignment]
        elif digit == _DOT - _ZERO and digits and octet < 256:
            number, octet, digits, dots = number << 8 | octet, 0, 0, dots + 1
        else:
            return -1
    return number << 8 | octet if dots == 3 and digits and octet < 256 else -1


@helper
def _pushed(high: np.uint64, low: np.uint64, group: int) -> tuple[np.uint64, np.uint64]:
    return high << np.uint64(16) | low >> np.uint64(48), low << np.uint64(16) | np.uint64(group)


@helper
def _groups(text: np.ndarray, start: int, end: int, last: bool) -> tuple[np.uint64, np.uint64, int]:
    """The value of groups of hex digits between single colons, and their count: 9 or more if the text is wrong."""
    high = low = np.uint64(0)
    count = group = digits = 0
    for at in range(start, end + (end > start)):
        character = int(text[at]) if at < end else _COLON
        if character == _COLON and 1 <= digits <= 4:
            high, low = _pushed(high, low, group)
            count, group, digits = count + 1, 0, 0
        elif 0 <= character - _ZERO <= 9:
            group, digits = group << 4 | character - _ZERO, digits + 1
        elif 0 <= (character | _CASE_BIT) - _LOWER_A <= 5:
            group, digits = group << 4 | (character | _CASE_BIT) - _LOWER_A + 10, digits + 1
        else:
            number = _dotted(text, at - digits, end) if last else -1
            high, low = _pushed(high, low, number >> 16)
            high, low = _pushed(high, low, number & 0xFFFF)
            return high, low, count + 2 if number >= 0 else 9
    return high, low, count


@helper
def _colons(text: np.ndarray, start: int, end: int) -> tuple[np.uint64, np.uint64, bool]:
    """An IPv6 address's two words, and whether the text was one."""
    gap = start
    while gap < end - 1 and not (text[gap] == _COLON and text[gap + 1] == _COLON):
        gap += 1
    shortened = gap < end - 1
    high, low, before = _groups(text, start, gap if shortened else end, not shortened)
    tail_high, tail_low, after = _groups(text, gap + 2 if shortened else end, end, True)
    for _ in range(8 - before):
        high, low = _pushed(high, low, 0)
    return high | tail_high, low | tail_low, before + after < 8 if shortened else before == 8


@kernel
def _within(parsed: np.ndarray, spans: np.ndarray) -> np.ndarray:
    inside, highs, lows = (
        np.zeros(len(parsed), np.uint8),
        np.empty(len(parsed), np.uint64),
        np.empty(len(parsed), np.uint64),
    )
    for row in range(len(parsed)):  # so that the loop below takes many rows at once
        highs[row], lows[row] = parsed[row, 0], parsed[row, 1]
    for span in range(len(spans)):
        first_high, first_low, last_high, last_low = spans[span, 0], spans[span, 1], spans[span, 2], spans[span, 3]
        for row in range(len(parsed)):
            high, low = highs[row], lows[row]
            inside[row] |= (first_high <= high) & (high <= last_high) & (first_low <= low) & (low <= last_low)
    return inside
