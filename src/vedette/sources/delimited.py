"""Lines of cells between separators. A clean block is parsed typed; any other is taken apart line by line."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from vedette.errors import VedetteError
from vedette.sources.formats.base import LINE, SKIPPED, Tally
from vedette.sources.streams import count_byte
from vedette.sources.values import snake

PLAIN_BYTES = 1 << 20  # from which a block is worth loading Numba for
_SURPLUS = "#surplus"
_MAX_WORD_BYTES = 200  # searched for the last word of a line


def column_names(header: list[str]) -> list[str]:
    """Names to match by, no two the same: a second "x" is "x_1", as is pandas' "x.1"."""
    names: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for cell in header:
        name = stem = snake(cell) or "unnamed"
        while name in names:
            copies[stem] += 1
            name = f"{stem}_{copies[stem]}"
        names[name] = None
    return list(names)


def split(line: str, separator: str, quote: str | None = '"') -> list[str]:
    """One line's cells, trimmed, without the empty ones at its end."""
    try:
        quoted = quote and quote in line
        cells = (
            next(csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=True)) if quoted else None
        )
    except csv.Error:
        cells = None
    cells = [cell.strip() for cell in cells or line.split(separator)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


@dataclass
class Delimited:
    """The layout of one file. `width` is the number of cells in a row, of which the last may be empty and unnamed."""

    names: list[str]
    width: int
    separator: str = ","
    quote: str | None = '"'
    comment: str | None = None
    unset: str | None = None
    footer: str | None = None

    def typed(self, block: bytes, types: Mapping[str, Any], enums: Collection[str] = ()) -> pl.DataFrame | None:
        """The columns of `types`, one row a line, or None if any line is out of the ordinary.

        The text columns in `enums` may come as an Enum.
        """
        if self.footer and re.match(self.footer.encode(), block[block.rfind(b"\n", 0, -1) + 1 :]):
            return None  # it may have as many cells as a row, and so may a comment
        rows, quote = None, self.quote if self.quote and self.quote.encode() in block else None
        if len(block) >= PLAIN_BYTES and not quote and self.width == len(self.names):
            from vedette.sources import plain_rows  # which loads Numba

            rows = plain_rows.read(
                block, self.names, types, enums, self.separator, self.unset or "", self.comment or ""
            )
        if rows is None and (rows := self._by_polars(block, types, quote)) is None:
            return None
        empty = pl.all_horizontal(pl.all().is_null()).any()
        return None if all(rows[name].has_nulls() for name in types) and rows.select(empty).item() else rows

    def _by_polars(self, block: bytes, types: Mapping[str, Any], quote: str | None) -> pl.DataFrame | None:
        lines = count_byte(block, "\n")
        if self._has_comment(block) or self._separators(block, quote) != lines * (self.width - 1):
            return None
        # Polars fills a short row with nulls and overlooks a long one. With the right number of separators in all,
        # there is no short row without a long one, and that shows in one column more.
        names = [*self.names, *(f"#{at}" for at in range(len(self.names), self.width)), _SURPLUS]
        header = self.separator.join(names).encode() + b"\n"
        try:
            rows = (
                pl.scan_csv(
                    header + block,
                    separator=self.separator,
                    quote_char=quote,
                    null_values=self.unset,
                    encoding="utf8" if block.isascii() else "utf8-lossy",
                    schema={name: types.get(name, pl.String) for name in names},
                )
                .select(*types, *names[len(self.names) :])
                .collect()
            )
        except pl.exceptions.PolarsError:
            return None
        if len(rows) != lines or any(rows[name].null_count() < lines for name in names[len(self.names) :]):
            return None
        return rows.drop(names[len(self.names) :])

    def cells(self, block: str, first_line: int, wanted: list[str], tally: Tally) -> pl.DataFrame:
        """The `wanted` columns as text, and `LINE`. Lines that are not rows are left out, and counted if bad."""
        text, separator = pl.col("text"), re.escape(self.separator)
        rows = pl.DataFrame({"text": [block]}).select(text.str.split("\n").explode().str.strip_chars("\r\ufeff"))
        rows = rows.with_row_index(LINE).with_columns(pl.col(LINE).cast(pl.Int64) + first_line)
        rows = self._without_headers(rows, tally)
        rows = rows.filter(text.str.contains(rf'[^\s"\x00\x1a{separator}]'))
        if self.comment:
            rows = rows.filter(~text.str.contains(f'^"?{self.comment}'))
        if self.footer:
            rows = tally.drop(rows, text.str.contains(f"^(?:{self.footer})"), "summary lines skipped")

        cells = text.str.split(self.separator)
        if (quote := self.quote) and quote in block:
            rows = tally.drop(rows, text.str.count_matches(quote) % 2 == 1, SKIPPED + "a quotation is not closed")
            pattern = f"(?:{quote}[^{quote}]*{quote}|[^{quote}{separator}])*{separator}"
            cell = pl.element().str.strip_suffix(self.separator).str.strip_chars()
            cell = cell.str.strip_prefix(quote).str.strip_suffix(quote).str.replace_all(quote * 2, quote)
            cells = (text + self.separator).str.extract_all(pattern).list.eval(cell)
        rows, count = rows.with_columns(cells), len(self.names)
        misfit = (text.list.len() < count) | (text.list.slice(count).list.join("").str.strip_chars() != "")
        rows = tally.drop(rows, misfit, f"{SKIPPED}there are not {count} columns")
        blanks = ["", self.unset] if self.unset else [""]
        columns = {name: text.list.get(self.names.index(name)) for name in wanted}
        return rows.select(LINE, **columns).with_columns(pl.col(wanted).replace(blanks, None))

    def cut_short(self, last: bytes, before: bytes) -> bool:
        """Whether a line that lacks its end stops inside a word, to judge by how the lines `before` it end."""
        word = re.search(rb"[^\w&.-][A-Za-z][\w&.-]*\Z", last[-_MAX_WORD_BYTES:])
        if not word:
            return False
        start = re.escape(word[0])
        return not re.search(start + rb"\.?\r?\n", before) and bool(re.search(start + rb"[\w&.-]+\r?\n", before))

    def _separators(self, block: bytes, quote: str | None) -> int:
        if not quote:
            return count_byte(block, self.separator)
        text = np.frombuffer(block, np.uint8)
        quoted = np.logical_xor.accumulate(text == ord(quote))
        return int(np.count_nonzero((text == ord(self.separator)) & ~quoted))

    def _has_comment(self, block: bytes) -> bool:
        mark = (self.comment or "").encode()
        return bool(mark) and mark in block and (block.startswith(mark) or b"\n" + mark in block)

    def _without_headers(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        """Files that were joined repeat their header. Rows under a different one would be misread."""
        text = pl.col("text")
        word = max((word for name in self.names for word in name.split("_") if word != "unnamed"), key=len, default="")
        repeats = []
        for line, candidate in rows.filter(text.str.contains(f"^#fields|(?i){word}")).select(LINE, text).iter_rows():
            names = column_names(split(candidate.removeprefix("#fields" + self.separator), self.separator, self.quote))
            if names == self.names:
                repeats.append(line)
            elif candidate.startswith("#fields") or 2 * len(set(names) & set(self.names)) > len(self.names) + 1:
                raise VedetteError(
                    f"{tally.name}, line {line}: the columns change here; give each part as its own file"
                )
        repeated = pl.col(LINE).is_in(repeats)
        return rows if self.comment == "#" and not repeats else tally.drop(rows, repeated, "repeated headers skipped")
