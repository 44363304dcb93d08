"""Flow records: what NetFlow and Argus write, of which one connection may have several. `Pairing` joins them."""

import polars as pl

from vedette.connections import SCHEMA
from vedette.sources.formats import traffic
from vedette.sources.formats.base import LINE, Format

_COUNTS = ("src_bytes", "dst_bytes", "src_packets", "dst_packets")
REPLIES = "replies"  # what a format `lacks` if it samples packets, so that a missing reply means nothing
RECORD = pl.Schema(
    {name: SCHEMA[name] for name in (*traffic.ENDPOINTS, "duration", *_COUNTS, "label")}
    | {"src_flags": pl.UInt8, "dst_flags": pl.UInt8, "oriented": pl.Boolean}  # whether `src` is surely the originator
    | {"forwarded": pl.UInt8}
)
# The end that is a server behind a forwarded port, if the exporter gives its translated address but not its port.
SRC_FORWARDED, DST_FORWARDED = 1, 2


class Records(Format):
    """A format whose batches have the columns of `RECORD`."""

    paired = True
    DERIVES = (*RECORD, "service", "state")

    def records(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The finished batch."""
        forwarded = "forwarded" if "forwarded" in rows else pl.lit(0)
        return rows.with_columns(label=self.label(rows), forwarded=forwarded).select(*RECORD, LINE).cast(RECORD)
