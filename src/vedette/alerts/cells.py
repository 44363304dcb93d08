"""Whole columns of strangers' text made harmless. Python sees only the distinct values that need a change."""

import re
from collections.abc import Callable

import polars as pl

from vedette.connections import is_constant
from vedette.text import FORMULA_START, printable

NOT_PLAIN = "[^ -~]"  # anything but printable ASCII


def is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Enum, pl.Categorical)


def condensed(column: pl.Series) -> pl.Series:
    """Just the first value, if all are the same."""
    return column.head(1) if is_constant(column) else column


def by_second(times: pl.Series, form: str) -> pl.Series:
    """Times in a form without a fraction. Each run of rows in one second is written once."""
    seconds = times.dt.epoch("s").rle_id()
    return times.filter(seconds.is_first_distinct()).dt.to_string(form).gather(seconds)


def rewritten(column: pl.Series, pattern: str, change: Callable[[str], str]) -> pl.Series:
    """Apply `change` to the text values in which `pattern` is found."""
    if not is_text(column):
        return column
    values = column.dtype.categories if isinstance(column.dtype, pl.Enum) else condensed(column.cast(pl.String))
    found = values.filter(values.str.contains(pattern)).unique()
    return column.cast(pl.String).replace(found, [change(text) for text in found]) if len(found) else column


def safe_cell(text: str) -> str:
    text = printable(text)
    return "'" + text if re.match(FORMULA_START, text) else text


def spreadsheet_safe(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with no control character, and no formula, in any text or column name."""
    columns: dict[str, pl.Series] = {}
    for column in frame:
        name = safe_cell(column.name)
        while name in columns:
            name += "'"
        columns[name] = rewritten(column, f"{FORMULA_START}|{NOT_PLAIN}", safe_cell)
    return pl.DataFrame(columns)
