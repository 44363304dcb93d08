"""Text for people: formatted counts, sizes and durations, and escaping of untrusted text."""

import datetime as dt
import re
from collections.abc import Callable
from typing import TypeVar

from vedette.errors import UsageError

# What a spreadsheet would take as the start of a formula. A cell that matches gets a leading apostrophe.
FORMULA_START = r"^[=+\-@\t\r]"

_T = TypeVar("_T")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def printable(text: str) -> str:
    """Escape control characters, so that text from a log cannot drive a terminal or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def aligned(rows: list[list[str]]) -> list[str]:
    """A table's lines: the first column to the left, the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]


def counted(count: float, noun: str) -> str:
    """`counted(1204, "port")` is "1,204 ports"."""
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def size(count: float) -> str:
    """`size(67212)` is "67.2 kB"."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return counted(count, "byte")


def parse_size(text: str) -> int:
    """Bytes in a size typed as "500MB" or "10GB"."""
    match = re.fullmatch(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([kmgt])(i?)b?|(b?))\s*", text.lower())
    if not match or (match[4] == "" and float(match[1])):  # a bare 10 is more likely to mean 10 GB than 10 bytes
        raise UsageError(f"{text!r} is not a size; write it as 500MB or 10GB")
    return round(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def span(seconds: float) -> str:
    """`span(5400)` is "90 min"."""
    for unit, scale in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * scale:
            return f"{seconds / scale:,.0f} {unit}"
    return f"{seconds:.3g} s"


def parse_span(text: str) -> float:
    """Seconds in a span typed as "90s", "15m", "12h" or "7d"; a bare number is seconds."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhd]?)\s*", text.lower())
    if not match:
        raise UsageError(f"{text!r} is not a length of time; write it as 90s, 15m, 12h or 7d")
    return float(match[1]) * _SECONDS[match[2] or "s"]


def parse_time_of_day(text: str) -> dt.time:
    if not (match := re.fullmatch(r"\s*([01]?\d|2[0-3]):([0-5]\d)(?::00)?\s*", text)):
        raise UsageError(f"{text!r} is not a time of day; write it as 08:00 or 17:30")
    return dt.time(int(match[1]), int(match[2]))


def unless_off(parse: Callable[[str], _T]) -> Callable[[str], _T | None]:
    """A parser that also takes "off", as None."""
    return lambda text: None if text.strip().lower() == "off" else parse(text)
