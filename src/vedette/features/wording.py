"""A feature's phrase for whole columns of values. Python words only the distinct ones, and no count."""

from collections.abc import Callable
from string import Formatter
from typing import Any

import numpy as np
import polars as pl

from vedette.features.traffic import Feature, port_name, whole
from vedette.kernels.index import distinct

_LAST_DIGITS = pl.Series([*map(str, range(1000)), *map("{:03}".format, range(1000))])  # alone, and after a comma
_MAX_COUNT = 2**53


def said(feature: Feature, values: pl.Series, port_ids: pl.Series | None = None) -> pl.Series:
    """`feature.say` of each value and port."""
    is_count = feature.show is whole and not values.has_nulls() and values.is_between(0, _MAX_COUNT).all()
    shown = _counts(values) if is_count else worded(values, feature.shown)
    parts: list[pl.Expr] = []
    for text, field, _, _ in Formatter().parse(feature.phrase):
        parts += [pl.lit(text)] * bool(text)
        if field == "value":
            parts.append(pl.lit(shown))
        elif field == "port" and port_ids is not None:
            parts.append(pl.lit(worded(port_ids, port_name)))
        elif field == "s":
            parts.append(pl.when(shown != "1").then(pl.lit("s")))
    return pl.select(pl.concat_str(parts, ignore_nulls=True)).to_series()


def worded(values: pl.Series, function: Callable[[Any], str]) -> pl.Series:
    """The function's text for each value. It is called once for each distinct one."""
    different, places = distinct(values)
    return pl.Series([function(value) for value in different.to_list()], dtype=pl.String)[places]


def _counts(values: pl.Series) -> pl.Series:
    thousands, rest = np.divmod(np.rint(values.to_numpy()).astype(np.int64), 1000)
    leading = worded(pl.Series(thousands), lambda count: f"{count:,}," if count else "")
    return leading + _LAST_DIGITS.gather(rest + 1000 * (thousands > 0))
