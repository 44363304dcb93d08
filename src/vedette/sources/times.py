"""Times as sensors, spreadsheets and people write them. One that cannot be read, or might be misread, becomes null."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from functools import partial
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from vedette.connections import MINUTE, SCHEMA, SECOND, start_times
from vedette.errors import UsageError
from vedette.sources.values import between, numbers
from vedette.text import parse_span

_ISO = re.compile(
    r"\d{4}([-/])\d\d\1\d\d([T ])\d\d:\d\d:\d\d(?:\.(\d{3}|\d{6}|\d{9}))?(Z|([-+])([01]\d):?([0-5]\d))?", re.ASCII
)
_FIRST_SECOND, _LAST_SECOND = -86400, 7_258_118_400  # 1970, in any zone, to 2200

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: at for at, name in enumerate(_MONTH_NAMES.split(), 1) for length in range(3, 10)}
_YEAR, _MONTH, _NAME, _DAY = r"(?<year>\d{4})", r"(?<month>\d\d?)", r"(?<month>[a-z]{3,9})\.?", r"(?<day>\d\d?)"
_ANY_YEAR, _ORDINAL = r"(?<year>\d{4}|\d\d)", "(?:st|nd|rd|th)?"
_DATES = (
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_DAY}\.{_MONTH}\.{_YEAR}",
    rf"{_DAY}{_ORDINAL}[-./ ]+{_NAME}[-,/ ]+{_ANY_YEAR}",
    rf"{_NAME}[- ]+{_DAY}{_ORDINAL}[-, ]+{_YEAR}",
)
_BY_DAY_FIRST = {True: [rf"{_DAY}[-/]{_MONTH}[-/]{_YEAR}"], False: [rf"{_MONTH}[-/]{_DAY}[-/]{_ANY_YEAR}"], None: []}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?"
_CLOCK = (
    r"(?:[\s,.@t]+(?:at )?(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?"
    r"\s*(?<half>[ap]m)?\s*(?<zone>(?:z|utc|gmt)?(?:(?<sign>[-+])(?<hours>[01]\d):?(?<minutes>[0-5]\d)?)?))?"
)
# A date that is day or month first, by the writer's country; and the two kinds that show which.
EITHER_WAY = re.compile(r"\d\d?[-/]\d\d?[-/](\d{4}|\d\d)\b")
_LATE_DAY, _LOW = "(?:1[3-9]|2[0-9]|3[01])", "(?:0?[1-9]|1[0-2])"
_TELLING = re.compile(
    rf"(?<![\w/.-])(?:({_LATE_DAY}[-/]{_LOW}[-/]\d\d)|{_LOW}[-/]{_LATE_DAY}[-/](?:\d\d)?)\d\d(?![\d/-])"
)


def day_first(text: str) -> bool | None:
    """Whether dates such as 01/02/2024 start with the day, if a day above 12 in the text settles that."""
    found = _TELLING.search(text)
    return found and bool(found[1])


def is_zoneless(cells: Sequence[str]) -> bool:
    """Whether the first times among these depend on the zone that they are read in."""
    first = pl.Series([cell for cell in cells[:5] if not re.fullmatch(r"[\d.,e+ ]*", cell)], dtype=pl.String)
    orders = (True, False) if len(first) else ()
    return any((times(first, "UTC", None, order) != times(first, "Asia/Tokyo", None, order)).any() for order in orders)


def named_zone(name: str) -> ZoneInfo:
    try:
        zone = ZoneInfo("UTC" if name.upper() == "UTC" else name)
        pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone(zone.key)
    except (KeyError, ValueError, OSError, pl.exceptions.PolarsError) as error:
        raise UsageError(f"{name!r} is not a time zone; name one as in Europe/Prague or UTC") from error
    return zone


class RepeatedHour:
    """Takes one log's batches in turn, and keeps in order the hour that a `zone` repeats when daylight saving ends."""

    def __init__(self, zone: str | None) -> None:
        self._zone, self._reached = zone, np.zeros(2, np.int64)

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self._zone in (None, "UTC") or "ts" not in rows or rows.is_empty() or rows["ts"].has_nulls():
            return rows
        local = rows["ts"].dt.convert_time_zone(self._zone).dt.replace_time_zone(None)
        shifts = (_micros(local, self._zone, "latest") - _micros(local, self._zone)).to_numpy()
        if not shifts.any():
            self._reached[:] = np.median(start_times(rows.tail(5)))
            return rows
        from vedette.sources.daylight_saving import in_log_order  # which loads Numba

        return in_log_order(rows, shifts, self._reached)


def times(column: pl.Series, zone: str, decimal: str | None = None, day_first: bool | None = None) -> pl.Series:
    """UTC times, from dates or from seconds, milliseconds, microseconds or nanoseconds since 1970."""
    if isinstance(column.dtype, pl.Datetime):
        micros = _micros(column, zone)
    elif column.dtype.is_numeric():
        micros = _epoch(column)
    else:
        micros = _written(column.cast(pl.String), zone, decimal, day_first)
    return between(micros, _FIRST_SECOND * SECOND, _LAST_SECOND * SECOND).cast(SCHEMA["ts"])


def moment(value: datetime | str | None, zone: tzinfo = UTC) -> datetime | None:
    """A time as the user typed it."""
    if value is None:
        return None
    text = str(value).strip()
    with suppress(ValueError, OverflowError):
        if not text.replace(".", "").isdecimal() or len(text) == len("20240419"):
            given = value if isinstance(value, datetime) else datetime.fromisoformat(text)
            return (given if given.tzinfo else given.replace(tzinfo=zone)).astimezone(UTC)
    if time := times(pl.Series([text]), str(zone), day_first=day_first(text)).item():
        return time
    raise UsageError(f"{text!r} is not a time; write it as 2024-04-19, 2024-04-19T13:30 or seconds since 1970")


def moment_or_ago(text: str | None) -> float | None:
    """Seconds since the epoch, of a time in UTC or of how long ago it was, as "24h"."""
    if text and text.rstrip()[-1:].lower() in "smhd":
        return datetime.now(UTC).timestamp() - parse_span(text)
    return when.timestamp() if (when := moment(text)) else None


def _micros(moments: pl.Series, zone: str, which: Literal["earliest", "latest"] = "earliest") -> pl.Series:
    if moments.dtype.time_zone is None:  # type: ignore[attr-defined]
        moments = moments.dt.replace_time_zone(zone, ambiguous=which, non_existent="null")
    return moments.dt.epoch("us")


def _epoch(column: pl.Series) -> pl.Series:
    value = pl.col(column.name).cast(pl.Float64)
    micros = value * float(SECOND)
    if (column > _LAST_SECOND).any():  # a finer unit, if that puts the time after 2001
        for per_second in (1e3, 1e6, 1e9):
            micros = pl.when(value >= 1e9 * per_second).then(value * (SECOND / per_second)).otherwise(micros)
    return column.to_frame().select(micros.round().cast(pl.Int64, strict=False)).to_series()


def _written(text: pl.Series, zone: str, decimal: str | None, day_first: bool | None) -> pl.Series:
    """Each way of writing a time is tried on the values that those before it could not read."""
    readers: list[Callable[[pl.Series], pl.Series]] = [
        partial(_parsed, form="%+", zone=zone),
        lambda rest: _epoch(numbers(rest, decimal)),
        *(partial(_spelled, date=date, zone=zone) for date in (*_BY_DAY_FIRST[day_first], *_DATES)),
    ]
    micros = _like_first(text, zone)
    for read in readers:
        if micros.null_count() == text.null_count():
            break
        left = (micros.is_null() & text.is_not_null()).arg_true()
        micros = micros.scatter(left, read(text.gather(left).str.strip_chars()))
    return micros


def _spelled(text: pl.Series, date: str, zone: str) -> pl.Series:
    """The times whose date matches this pattern."""

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64, strict=False)

    parts = text.str.to_lowercase().str.extract_groups(f"^{_WEEKDAY}{date}{_CLOCK}$").struct.unnest()
    year, hour, half = number("year"), number("hour").fill_null(0), pl.col("half")
    plain = pl.format(
        "{}-{}-{} {}:{}:{}.{}",
        pl.when(pl.col("year").str.len_bytes() == 2).then((year + 30) % 100 + 1970).otherwise(year),
        number("month").fill_null(pl.col("month").replace_strict(_MONTHS, default=None)),
        "day",
        pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (half == "pm")),
        *(pl.col(name).fill_null("00") for name in ("minute", "second", "fraction")),
    )
    minutes = number("hours").fill_null(0) * 60 + number("minutes").fill_null(0)
    offset = pl.when(pl.col("zone") != "").then(pl.when(pl.col("sign") == "-").then(-minutes).otherwise(minutes))
    parts = parts.select(plain=plain, offset=offset * MINUTE)
    local, utc = (_parsed(parts["plain"], "%Y-%m-%d %H:%M:%S%.f", each) for each in (zone, "UTC"))
    return (utc - parts["offset"]).fill_null(local)


def _like_first(text: pl.Series, zone: str) -> pl.Series:
    """The times that are written just as the first is. Polars reads a format of fixed width six times as fast."""
    match = _ISO.fullmatch(text.first(ignore_nulls=True) or "")  # type: ignore[arg-type]
    if not match:
        return pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    dash, between, fraction, suffix, sign, hours, minutes = match.groups("")
    form = f"%Y{dash}%m{dash}%d{between}%H:%M:%S{f'.%{len(fraction)}f' if fraction else ''}{suffix}"
    offset = int(f"{sign}1") * (int(hours or 0) * 60 + int(minutes or 0)) * MINUTE
    return _parsed(text, form, "UTC" if suffix else zone) - offset


def _parsed(text: pl.Series, form: str, zone: str) -> pl.Series:
    return _micros(text.str.to_datetime(form, time_unit="us", strict=False, cache=False), zone)
