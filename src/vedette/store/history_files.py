"""How the history lies in a state folder: Parquet files by kind and hour, and their list in the store.

A file is part of the history only once the store lists it, and never changes. Its rows are grouped by source address,
so few of its pages hold one host's. The list holds a Bloom filter of each file's addresses, devices and domains,
so a search for a rare one opens few files.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from vedette.connections import LOOKUP_SCHEMA, NAME_COLUMNS, SCHEMA
from vedette.store.database import Database

VERSION = 1
CONNECTIONS, LOOKUPS, MEMBERS = "connections", "lookups", "members"

IDENTITY = ("ts", "src_ip", "src_port", "dst_ip", "dst_port", "proto")  # shared by a connection's interim rows
# `row` numbers the rows of all kinds in the order in which they were judged. A source may lack other columns.
SCHEMAS: dict[str, dict[str, Any]] = {
    CONNECTIONS: {
        **SCHEMA,
        **{name: column.dtype for name, column in NAME_COLUMNS.items()},
        "score": pl.Float32,
        "row": pl.Int64,
    },
    LOOKUPS: {**LOOKUP_SCHEMA, "src_name": pl.String, "row": pl.Int64},
    MEMBERS: {
        **{name: SCHEMA[name] for name in IDENTITY},
        "dst_name": pl.String,
        "is_lookup": pl.Boolean,
        "incident": pl.String,
        "row": pl.Int64,
    },
}
NAME_OF = {CONNECTIONS: "dst_name", LOOKUPS: "query", MEMBERS: "dst_name"}  # the column that holds a domain name

UNREADABLE = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException)

_BITS_PER_KEY = 16  # with four bits set for each key, about one file in 200 is opened for nothing
_WORD = 64


class File(NamedTuple):
    name: str
    kind: str
    hour: int  # in which its rows start, since the epoch
    rows: int
    bytes: int
    first_row: int
    columns: str  # separated by spaces
    version: int = VERSION


def folder_of(store: Database) -> Path:
    return store.folder / "history"


def hour_start(hour: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(hours=hour)


def file_name(kind: str, hour: int, number: int) -> str:
    return f"{kind}/{hour_start(hour):%Y-%m-%dT%H}.{number}.parquet"


def summary_folder(store: Database) -> Path:
    """`history_index.py` writes into it."""
    return folder_of(store) / "summaries"


def summary_path(store: Database, day: int, edition: str) -> Path:
    return summary_folder(store) / f"{hour_start(24 * day):%Y-%m-%d}.{edition}.blocks"


def summary_bytes(store: Database) -> int:
    total = 0
    for path in summary_folder(store).glob("*"):
        with suppress(OSError):  # the console may just have replaced it
            total += path.stat().st_size
    return total


def drop_summaries(store: Database, kept_days: Iterable[int]) -> None:
    """Those of all other days, and their drafts: they would tell of rows that have been deleted."""
    kept = {summary_path(store, day, "").name.partition(".")[0] for day in kept_days}
    for path in summary_folder(store).glob("*"):
        if path.name.lstrip(".").partition(".")[0] not in kept:
            with suppress(OSError):  # it may be another user's
                path.unlink()


def has_history(store: Database) -> bool:
    """False for a store that no sensor has upgraded yet."""
    return bool(store.query("SELECT 1 FROM sqlite_schema WHERE name = 'history'"))


def listed(store: Database, where: str = "1", *values: Any) -> list[File]:
    """By hour, and within one in the order of writing."""
    sql = f"SELECT {', '.join(File._fields)} FROM history WHERE {where} ORDER BY hour, first_row"
    return [File(*row) for row in store.query(sql, *values)] if has_history(store) else []


def rows_by_hour(store: Database) -> dict[str, int]:
    """How many connections and lookups can be read, by "kind hour"."""
    sql = "SELECT kind || ' ' || hour, sum(rows) FROM history WHERE kind != ? AND version <= ? GROUP BY kind, hour"
    return dict(store.query(sql, MEMBERS, VERSION)) if has_history(store) else {}


def in_batches(
    hours: Iterable[list[File]], rows: int, same: Callable[[File], object] = lambda _: None
) -> Iterator[list[list[File]]]:
    """Hours to be read together: as few as have so many rows, and only those that are the `same`."""
    batch: list[list[File]] = []
    for files in hours:
        if batch and (same(files[0]) != same(batch[0][0]) or sum(f.rows for some in batch for f in some) >= rows):
            yield batch
            batch = []
        batch.append(files)
    if batch:
        yield batch


def warn_of_damage(store: Database, file: File) -> None:
    message = "%s is missing or damaged; its %d rows are left out."
    logging.getLogger("vedette").warning(message, folder_of(store) / file.name, file.rows)


def extent(store: Database, first: float = -math.inf, last: float = math.inf) -> tuple[int, int]:
    """How many files and rows there are, from one hour to another."""
    sql = "SELECT count(*), total(rows) FROM history WHERE hour BETWEEN ? AND ?"
    ((files, rows),) = store.query(sql, first, last) if has_history(store) else [(0, 0)]
    return files, int(rows)


def conformed(rows: pl.DataFrame, kind: str) -> pl.DataFrame:
    """Stored rows with today's types. Files hold protocols, services and states by name."""
    changed = [name for name, dtype in rows.schema.items() if dtype != SCHEMAS[kind].get(name, dtype)]
    return rows.with_columns(
        (rows[name].cast(pl.String) if rows[name].dtype == pl.Enum else rows[name]).cast(
            SCHEMAS[kind][name], strict=False
        )
        for name in changed
    )


def counted_once(rows: pl.DataFrame) -> pl.DataFrame:
    """Of a connection that has interim rows, only the row that came last."""
    if "partial" not in rows or not rows["partial"].any():
        return rows
    is_near = pl.col("ts").is_in(rows["ts"].filter(rows["partial"]).implode())
    superseded = pl.col("partial").any().over(IDENTITY) & (pl.col("row") < pl.max("row").over(IDENTITY))
    return rows.filter(~pl.col("row").is_in(rows.filter(is_near).filter(superseded)["row"].implode()))


def domain_keys(names: pl.Series) -> pl.Series:
    """The last two and the last three labels of each name."""
    labels = names.str.split(".")
    return pl.concat([labels.list.tail(count).list.join(".") for count in (2, 3)])


def bloom_filter(rows: pl.DataFrame, kind: str) -> bytes:
    """Polars' hash may change between versions, so the first word says which hash this is."""
    wanted = [name for name in ("src_ip", "dst_ip", "src_name", NAME_OF[kind]) if name in rows]
    distinct = {name: rows[name].drop_nulls().unique() for name in wanted}
    if NAME_OF[kind] in distinct:
        distinct[NAME_OF[kind]] = domain_keys(distinct[NAME_OF[kind]]).unique()
    hashes = pl.concat(list(distinct.values())).hash().to_numpy()
    words = np.zeros(len(hashes) * _BITS_PER_KEY // _WORD + 1, np.uint64)
    np.bitwise_or.at(words, (hashes >> 24) % len(words), _bits(hashes))
    return _hash_id() + words.tobytes()


def may_hold(filters: list[bytes], key: str) -> list[bool]:
    hashes, hash_id = pl.Series([key]).hash().to_numpy(), _hash_id()
    place, bits = hashes[0] >> 24, _bits(hashes)[0]
    tables = (np.frombuffer(content, np.uint64)[1:] for content in filters)
    return [
        not content.startswith(hash_id) or words[place % len(words)] & bits == bits
        for content, words in zip(filters, tables, strict=True)
    ]


def _bits(hashes: np.ndarray) -> np.ndarray:
    return np.bitwise_or.reduce([np.uint64(1) << (hashes >> shift) % _WORD for shift in (0, 6, 12, 18)])


def _hash_id() -> bytes:
    return pl.Series(["10.0.0.1", "a.longer.name.example"]).hash().to_numpy().sum().tobytes()
