"""Picks against Polars' own grouped aggregates."""

import numpy as np
import polars as pl
import pytest

from vedette.incidents.picks import Picks


@pytest.mark.parametrize("seed", range(5))
def test_picks_are_those_of_polars(seed):
    rng, count = np.random.default_rng(seed), 2000
    rows = pl.DataFrame({name: rng.integers(0, most, count) for name, most in {"a": 30, "b": 3, "value": 9}.items()})
    rows = rows.with_columns(pl.col("b", "value").replace(0, None)).with_row_index("place")
    place, value = pl.col("place"), pl.col("value")

    def expected(*picks):
        found = (rows.group_by("a", "b").agg(pick)["place"] for pick in picks)
        return sorted(pl.concat(part.explode() if part.dtype == pl.List else part for part in found).drop_nulls())

    picks = Picks(rows["a"], rows["b"].cast(pl.String))
    assert sorted(picks.first) == expected(place.first())
    assert sorted(picks.head(4)) == expected(place.head(4))
    assert sorted(picks.last()) == expected(place.last())
    assert sorted(picks.distinct(rows["value"], 3)) == expected(place.gather(value.arg_unique().head(3)))
    assert sorted(picks.extremes(rows["value"])) == expected(place.get(value.arg_min()), place.get(value.arg_max()))
    assert sorted(picks.highest(rows["value"], latest=True)) == expected(place.filter(value == value.max()).last())


@pytest.mark.parametrize(
    "groups", [[7] * 9000, [7] * 8000 + [8] * 999 + [7], [7, 8] * 4500], ids=["one", "late", "two"]
)
@pytest.mark.parametrize(
    "values",
    [[1] * 9000, [1] * 8500 + [None] + [1] * 499, list(range(9000)), [1, 1, 2, 2] * 2249 + [3, 3, 4, 1]],
    ids=["constant", "one null", "all different", "the third comes late"],
)
def test_a_floods_short_cuts_miss_nothing(groups, values):
    rows = pl.DataFrame({"group": groups, "value": values}).with_row_index("place")
    expected = rows.group_by("group").agg(pl.col("place").gather(pl.col("value").arg_unique().head(3)))
    assert sorted(Picks(rows["group"]).distinct(rows["value"], 3)) == sorted(expected["place"].explode())
