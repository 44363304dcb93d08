"""Addresses as numbers: two 64-bit words each, high word first, with IPv4 mapped into IPv6 (RFC 4291, 2.5.5.2)."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, ip_network

import numpy as np
import polars as pl

from vedette.kernels.index import as_keys, distinct
from vedette.kernels.jit import helper, kernel
from vedette.kernels.table import mix
from vedette.kernels.texts import first_words, text_at, views_of

Network = IPv4Network | IPv6Network

MAPPED = 0xFFFF << 32
_DOT, _COLON, _ZERO, _LOWER_A, _CASE_BIT = ord("."), ord(":"), ord("0"), ord("a"), 0x20
_CHUNK = 256  # addresses, whose words stay in the nearest cache
MULTICAST = [ip_network(text) for text in ("224.0.0.0/4", "255.255.255.255/32", "ff00::/8")]  # and to every host


def parse_addresses(addresses: pl.Series) -> np.ndarray:
    """uint64, shape (n, 2). Text that is no address gives zeros."""
    parsed = np.zeros((2, len(addresses)), np.uint64).T
    parsed[:, 1] = ipv4_numbers(addresses)
    if not parsed[:, 1].all():
        rest = np.flatnonzero(parsed[:, 1] == 0)
        others, places = distinct(addresses[rest])
        words = np.zeros((2, len(others)), np.uint64)
        _parse_ipv6(*views_of(others), words)
        parsed[rest] = words.take(places, axis=1).T
    return parsed


def ipv4_numbers(addresses: pl.Series) -> np.ndarray:
    """The low word of each IPv4 address, and 0 for any other text."""
    numbers = np.empty(len(addresses), np.uint64)
    _parse_ipv4(*views_of(addresses), np.empty((3, _CHUNK), np.uint64), numbers)
    return numbers


def within(parsed: np.ndarray, networks: Iterable[Network]) -> np.ndarray:
    """Whether each parsed address lies in any of the networks."""
    spans = [
        [*divmod(int(end) | (MAPPED if network.version == 4 else 0), 1 << 64)]
        for network in networks
        for end in (network.network_address, network.broadcast_address)
    ]
    inside = np.zeros(len(parsed), np.uint8)
    _within(*map(as_keys, parsed.T), np.array(spans, np.uint64).reshape(-1, 4), inside)
    return inside.view(np.bool_)


def ends_in_255(parsed: np.ndarray) -> np.ndarray:
    """Whether each is an IPv4 address that is the broadcast address of a /24, and perhaps of a wider network."""
    return (parsed[:, 0] == 0) & (parsed[:, 1] & np.uint64(0xFFFFFFFF000000FF) == MAPPED | 0xFF)


def host_ids(parsed: np.ndarray) -> np.ndarray:
    """One word per address, the same in every run: exact for IPv4, a hash for IPv6. Models store these."""
    ids = np.empty(len(parsed), np.uint64)
    _host_ids(*map(as_keys, parsed.T), ids)
    return ids


@kernel(_nrt=False)
def _host_ids(highs: np.ndarray, lows: np.ndarray, ids: np.ndarray) -> None:
    for row in range(len(ids)):
        high, low = highs[row], lows[row]
        # The low word goes in twice, so that the owner of a /64 cannot solve for another host's id.
        ids[row] = mix(mix(high) + low) + mix(~low) if high else low


@kernel(_nrt=False)
def _parse_ipv4(views: np.ndarray, buffers: np.ndarray, scratch: np.ndarray, numbers: np.ndarray) -> None:
    firsts, seconds, lengths = scratch[0], scratch[1], scratch[2]
    for top in range(0, len(numbers), _CHUNK):
        out = numbers[top : top + _CHUNK]
        for row in range(len(out)):
            text = text_at(views, buffers, top + row)
            (firsts[row], seconds[row]), lengths[row] = first_words(text), len(text)
        for row in range(len(out)):  # a loop of its own, which takes many rows at once
            number = _dotted(firsts[row], seconds[row], np.int64(lengths[row]))
            out[row] = MAPPED | number if number >= 0 else 0


@kernel(_nrt=False)
def _parse_ipv6(views: np.ndarray, buffers: np.ndarray, words: np.ndarray) -> None:
    for row in range(len(views)):
        text = text_at(views, buffers, row)
        high, low, valid = _colons(text, 0, len(text))
        if valid:
            words[0, row], words[1, row] = high, low


@helper
def _dotted(first: np.uint64, second: np.uint64, length: int) -> int:
    """The number of the IPv4 address in two words of text, or -1. It has no branch, so that it can be vectorised."""
    number, is_valid = 0, True
    for place in range(4):
        a, b, c = _digit(first, 0), _digit(first, 1), _digit(first, 2)
        has_two = b <= 9
        has_three = has_two & (c <= 9)
        octet, digits = 100 * a + 10 * b + c if has_three else 10 * a + b if has_two else a, 1 + has_two + has_three
        # A leading zero is refused, since some programs read it as octal.
        is_valid &= (a <= 9) & (octet <= 255) & ((a != 0) | (not has_two))
        is_valid &= (place == 3) | (first >> np.uint64(8 * digits) & np.uint64(0xFF) == np.uint64(_DOT))
        taken = np.uint64(8 * digits + 8)
        first, second = first >> taken | second << np.uint64(64) - taken, second >> taken
        number, length = number << 8 | octet, length - digits - 1
    return number if is_valid & (length == -1) else -1


@helper
def _digit(word: np.uint64, place: int) -> int:
    """Above 9 if the byte at this place is none."""
    return np.int64(word >> np.uint64(8 * place)) - _ZERO & 0xFF  # type: ignore[return-value]


@helper
def _words(text: np.ndarray) -> tuple[np.uint64, np.uint64]:
    first = second = np.uint64(0)
    for at in range(min(len(text), 16) - 1, -1, -1):
        first, second = first << np.uint64(8) | np.uint64(text[at]), second << np.uint64(8) | first >> np.uint64(56)
    return first, second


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
            number = _dotted(*_words(text[at - digits : end]), end - at + digits) if last else -1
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


@kernel(_nrt=False)
def _within(highs: np.ndarray, lows: np.ndarray, spans: np.ndarray, inside: np.ndarray) -> None:
    for top in range(0, len(inside), _CHUNK):
        own_highs, own_lows, out = highs[top:], lows[top:], inside[top : top + _CHUNK]
        any_high = np.uint64(0)
        for row in range(len(out)):
            any_high |= own_highs[row]
        for span in range(len(spans)):
            first_high, first_low, last_high, last_low = spans[span, 0], spans[span, 1], spans[span, 2], spans[span, 3]
            for row in range(len(out) if first_high <= any_high else 0):
                high, low = own_highs[row], own_lows[row]
                out[row] |= (first_high <= high) & (high <= last_high) & (first_low <= low) & (low <= last_low)
