"""Batches of rows to a CSV, Parquet or JSON Lines file, without holding them all."""

import gzip
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from vedette.alerts.formats import spreadsheet_safe
from vedette.connections import NAME_COLUMNS
from vedette.errors import UsageError, VedetteError
from vedette.files import write_atomically
from vedette.sources.formats.flows import with_name_columns
from vedette.threads import ahead

TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.6fZ"
_BATCH_ROWS = 100_000
_KINDS = {".csv": "csv", ".parquet": "parquet", ".jsonl": "json", ".ndjson": "json", ".json": "json"}


def kind_of(path: Path) -> str:
    """The format that a file's name asks for. Text formats may add ".gz"."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.exists() and not path.is_file() and not path.is_dir():
        return "csv"
    if suffix not in _KINDS or path.name.lower().endswith(".parquet.gz"):
        raise UsageError(f"{path}: the name must end in .csv, .jsonl or .parquet, to say which to write")
    return _KINDS[suffix]


def as_flows(rows: pl.DataFrame) -> pl.DataFrame:
    """Connections as `flows` writes them: with `dst_name` and `src_name` for any input, after the other columns."""
    if "ts" not in rows:  # a feature table
        return rows
    rows = with_name_columns(rows)
    names = [name for name in NAME_COLUMNS if name in rows]
    return rows.select(pl.exclude("partial", *names), *names)


def history_rows(found: Iterator[pl.DataFrame], empty: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """What a search found, as `flows` writes it: at least one batch, each with the columns of `empty`."""
    for hours in chain([next(found, empty)], found):
        rows = pl.concat([empty, hours], how="diagonal_relaxed").select(empty.columns)
        rows = rows.drop("row", "score", strict=False)
        if "query" in rows:
            device = pl.coalesce("^src_name$", pl.lit(None, pl.String))
            rows = rows.with_columns(pl.col("answers").list.join(" "), src_name=device)
        else:
            rows = as_flows(rows)
        yield from rows.iter_slices(_BATCH_ROWS) if len(rows) else [rows]


def csv_text(batches: Iterable[pl.DataFrame]) -> Iterator[str]:
    for place, batch in enumerate(batches):
        yield spreadsheet_safe(batch).write_csv(include_header=not place, datetime_format=TIME_FORMAT)


def write_rows(batches: Iterable[pl.DataFrame], path: Path, *, salvage: bool = False) -> None:
    """Write atomically. An error in the batches is raised, but with `salvage` those before it are kept."""
    kind, failures = kind_of(path), []

    def guarded() -> Iterator[pl.DataFrame]:
        try:
            yield from ahead(batches)
        except Exception as error:  # Polars would wrap it in one of its own
            failures.append(error)

    with write_atomically(path) as stream:
        rows = guarded()
        if (first := next(rows, None)) is None:
            raise failures[0] if failures else VedetteError(f"{path}: there are no rows to write")
        rows = chain([first], rows)
        if kind == "parquet":
            try:
                register_io_source(lambda *_: rows, schema=first.schema).sink_parquet(stream, compression="snappy")
            except pl.exceptions.ComputeError as error:  # which is how Polars reports a full disk
                raise VedetteError(f"{path}: cannot be written: {str(error).rpartition(': ')[2]}") from error
        else:
            texts = csv_text(rows) if kind == "csv" else (batch.write_ndjson() for batch in rows)
            with gzip.open(stream, "wb", 3) if path.suffix.lower() == ".gz" else nullcontext(stream) as target:
                target.writelines(text.encode() for text in texts)
        if failures and not (salvage and isinstance(failures[0], VedetteError)):
            raise failures[0]
    if failures:
        raise failures[0]
