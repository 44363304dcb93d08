"""What several kinds of input hold, as a capture and the Zeek logs made from it do, is read once."""

from collections.abc import Iterator

import polars as pl

from vedette.account import Account
from vedette.connections import Traffic
from vedette.sources.formats.traffic import ENDPOINTS
from vedette.sources.ordering import Batches

ORIGIN = "#origin"  # a number for each kind of input
CAPACITY = 500_000  # rows remembered; the copies of one are merged close together


class _Seen:
    def __init__(self, what: str, columns: tuple[str, ...], account: Account) -> None:
        self._what, self._account = f"{what} skipped: also in another kind of input", account
        self._key = pl.struct(pl.col("ts").dt.epoch("ms"), *columns).hash()  # flow records have only milliseconds
        self._seen = pl.DataFrame(schema={"key": pl.UInt64, ORIGIN: pl.Int64})

    def new(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows that did not come earlier from another ORIGIN, without that column."""
        keys = rows.select(self._key.alias("key"), pl.col(ORIGIN).cast(pl.Int64))
        earlier = self._seen.filter(pl.col("key").is_in(keys["key"].implode()))
        first = pl.concat([earlier, keys]).select(pl.first(ORIGIN).over("key")).to_series()[len(earlier) :]
        is_new = keys[ORIGIN] == first
        self._seen = pl.concat([self._seen, keys.filter(is_new)], rechunk=True).tail(CAPACITY)
        self._account.count(self._what, int((~is_new).sum()))
        return rows.filter(is_new).drop(ORIGIN)


def distinct_connections(batches: Batches, account: Account) -> Batches:
    """Of batches that have an ORIGIN. One log's repeats stay, since its times may be in whole seconds."""
    seen = _Seen("connections", tuple(name for name in ENDPOINTS if name != "ts"), account)
    return filter(len, map(seen.new, batches))


def distinct_lookups(batches: Iterator[Traffic], account: Account) -> Iterator[Traffic]:
    """Joined lookups no longer say where they came from, so each counts as an ORIGIN of its own."""
    seen, count = _Seen("lookups", ("src_ip", "dst_ip", "query", "qtype"), account), 0
    for rows, lookups in batches:
        if lookups is None or lookups.is_empty():
            yield Traffic(rows, lookups)
        else:
            yield Traffic(rows, seen.new(lookups.with_columns(pl.int_range(count, count + len(lookups)).alias(ORIGIN))))
            count += len(lookups)
