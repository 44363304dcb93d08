import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.traffic import connections, hosts
from vedette.sources.packing import pack, unpack

ROWS = connections(range(600), dst_ip=hosts(600)).with_columns(
    dst_name=pl.Series(["a.example", None, ""] * 200), answers=pl.lit(["192.0.2.1"])
)
LONG = pl.DataFrame({"n": range(-1500, 1500)}).with_columns(
    uid=pl.format("C{}", "n"),
    large=pl.col("n") * 2**50,
    some=pl.when(pl.col("n") > 0).then("n"),
    no_text=pl.lit(None, pl.String),
    no_list=pl.lit(None, pl.List(pl.String)),
    no_kind=pl.lit(None, pl.Enum(["a", "b"])),
)


@pytest.mark.parametrize(
    "frame", [LONG, LONG[["no_text"]], ROWS, ROWS[5:9], ROWS.clear(), pl.concat([ROWS, ROWS]), pl.DataFrame()], ids=len
)
def test_a_frame_arrives_as_it_was(frame):
    assert_frame_equal(unpack(pack(frame)), frame)
