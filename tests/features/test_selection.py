import numpy as np
import polars as pl

from vedette.features.selection import Selection


def test_a_selection_gives_what_the_same_steps_give_on_a_frame():
    frame = pl.DataFrame({"a": range(100), "b": [None, "x", "y", "z"] * 25, "c": np.linspace(0, 1, 100)})
    lazy, eager = Selection(frame), frame
    for step, condition in enumerate([pl.col("a") % 3 > 0, pl.col("b") != "x", pl.col("a") >= 0, pl.col("c") > 9]):
        added = {"c": np.arange(len(eager)) * 0.5, f"step{step}": eager["a"] * 2}
        lazy, eager = lazy.with_columns(**added), eager.with_columns(**added)
        lazy, eager = lazy.filter(lazy.evaluate(condition)), eager.filter(condition)
        assert 0 < len(lazy) == len(eager) and f"step{step}" in lazy and "d" not in lazy
        assert lazy.collect().equals(eager)
        assert lazy.collect(np.array([1, 4])).equals(eager[[1, 4]])
        assert lazy.select("b", sum=pl.col("a") + pl.col("c")).equals(eager.select("b", sum=pl.col("a") + pl.col("c")))
