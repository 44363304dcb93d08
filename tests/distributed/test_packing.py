import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.traffic import connections, hosts
from vedette.distributed.packing import pack, unpack

ROWS = connections(range(600), dst_ip=hosts(600)).with_columns(
    dst_name=pl.Series(["a.example", None, ""] * 200), answers=pl.lit(["192.0.2.1"])
)


@pytest.mark.parametrize("frame", [ROWS, ROWS[5:9], ROWS.clear(), pl.concat([ROWS, ROWS]), pl.DataFrame()], ids=len)
def test_a_frame_arrives_as_it_was(frame):
    assert_frame_equal(unpack(pack(frame)), frame)
