import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from vedette.detectors.merged import Merged


@pytest.mark.parametrize(("count", "hold"), [(0, 10), (3000, 10), (3000, 10_000)])
def test_batches_merge_as_polars_groups_them(count, hold):
    rng = np.random.default_rng(count)
    rows = pl.DataFrame({name: rng.integers(-3, 30, count) for name in ("host", "port", "rows", "days")}).select(
        pl.when(pl.col("host") > 0).then(pl.col("host").cast(pl.String)),
        "port",
        rows=pl.col("rows") * 2**40,
        days=pl.when(pl.col("days") % 2 == 1).then("days").cast(pl.Int16),
        amount=pl.when(pl.col("days") > 10).then(pl.col("rows") / 7),
        seen=pl.col("days") > 20,
    )
    merged = Merged(["host", "port"], ["rows"], ["days", "amount", "seen"], bound=lambda rows: rows, hold=hold)
    for batch in (rows.clear(), *rows.iter_slices(700)):
        merged.add(batch)
    expected = rows.group_by("host", "port", maintain_order=True).agg(pl.sum("rows"), pl.max("days", "amount", "seen"))
    assert_frame_equal(merged.frame(), expected, check_exact=True)


@pytest.mark.parametrize("size", [1, 7, 600])
def test_what_a_bound_keeps_does_not_depend_on_the_batches(size):
    """The key that is commonest in the end is the rarer one for most of the way."""
    rows = pl.DataFrame({"key": [0] * 200 + [1] * 400, "count": 1})
    busiest = Merged(["key"], ["count"], bound=lambda rows: rows.top_k(1, by="count"))
    for part in rows.iter_slices(size):
        busiest.add(part)
    assert busiest.frame().rows() == [(1, 400)]
