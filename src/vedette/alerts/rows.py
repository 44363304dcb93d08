"""Connections and lookups as lines of text, as `search` prints them."""

import polars as pl

from vedette.alerts.cells import NOT_PLAIN, by_second, rewritten
from vedette.alerts.formats import named_end, route
from vedette.alerts.lines import Piece, lines, unless_null
from vedette.incidents.wording import TIME
from vedette.text import printable


def row_lines(rows: pl.DataFrame) -> str:
    """A line for each connection or lookup, each with its newline. A lookup's `answers` are one text."""
    if rows.is_empty():
        return ""
    rows = pl.DataFrame([rewritten(column, NOT_PLAIN, printable) for column in rows])
    pieces: list[Piece] = [by_second(rows["ts"], TIME), "  "]
    details: list[list[Piece]] = []
    if "query" in rows:
        pieces += [*named_end(rows, "src"), " -> ", rows["dst_ip"]]
        details += [[rows["query"]], [rows["qtype"]], [rows["rcode"].cast(pl.String).fill_null("no answer")]]
        details += [[rows["answers"].replace("", None)]]
    else:
        pieces += route(rows)
        details += [[rows["state"]]] if "state" in rows else []
        details += [[rows["duration"].round(3), " s"]] if "duration" in rows else []
        if "src_bytes" in rows and "dst_bytes" in rows:
            details += [[rows["src_bytes"], " bytes out, ", rows["dst_bytes"], " back"]]
    pieces += [piece for each in details for piece in unless_null("  ", *each)]
    return b"".join(lines(pieces, len(rows))).decode()
