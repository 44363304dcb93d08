"""Connections and lookups as lines of text, as `search` prints them."""

import polars as pl

from vedette.alerts.cells import NOT_PLAIN, rewritten
from vedette.alerts.formats import route, text_lines
from vedette.incidents.wording import TIME
from vedette.text import printable


def row_lines(rows: pl.DataFrame) -> str:
    """A line for each connection or lookup, each with its newline. A lookup's `answers` are one text."""
    if rows.is_empty():
        return ""
    rows = pl.DataFrame([rewritten(column, NOT_PLAIN, printable) for column in rows])
    if "query" in rows:
        asker = pl.concat_str("src_ip", pl.format(" ({})", "src_name"), ignore_nulls=True)
        answers = pl.col("answers").replace("", None)
        parts = [
            pl.format("{} -> {}", asker, "dst_ip"),
            pl.col("query"),
            pl.col("qtype"),
            pl.col("rcode").fill_null("no answer"),
            answers,
        ]
    else:
        details = (
            pl.col("state"),
            pl.format("{} s", pl.col("duration").round(3)),
            pl.format("{} bytes out, {} back", "src_bytes", "dst_bytes"),
        )
        parts = [route(rows), *(part for part in details if set(part.meta.root_names()) <= set(rows.columns))]
    return str(text_lines(rows, pl.col("ts").dt.strftime(TIME), *parts), "utf-8")
