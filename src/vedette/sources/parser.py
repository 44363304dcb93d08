"""A file's layout and format together: whole lines in, a batch out."""

import re
from codecs import BOM_UTF8
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import polars as pl

from vedette.account import Account
from vedette.sources.delimited import Delimited
from vedette.sources.formats.base import LINE, Format, Kind, Sample, Tally
from vedette.sources.jsonlines import JsonLines
from vedette.sources.messages import Messages
from vedette.sources.streams import count_byte

_SLOW_BYTES = 1 << 18
_NUMERIC = (Kind.NUMBER, Kind.COUNT, Kind.PORT, Kind.TIME)
_OF_FEW_VALUES = (Kind.PROTOCOL, Kind.STATE, Kind.TRUTH)
_INTEGER = re.compile(r"\d{1,15}")
_FLOAT = re.compile(r" *[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
# A mark before exactly three digits may be grouping thousands, and so settles nothing.
_DECIMAL = re.compile(r"-?(?:0([.,])\d+|\d{4,}([.,])\d+|[\d.,]*\d([.,])(?:\d\d?|\d{4,}))(?:e[-+]?\d+)?", re.IGNORECASE)


@dataclass
class Parser:
    """Made by `recognition.recognise`. It keeps nothing between blocks, and can be pickled.

    `preamble` holds the lines before the first row. `indent` is set for JSON that needs `jsonlines.unfold` first.
    """

    name: str
    layout: Delimited | JsonLines | Messages
    format: Format
    preamble: list[bytes] = field(default_factory=list)
    indent: bytes | None = None
    unit: str = "line"  # what messages call a line
    types: dict[str, Any] = field(default_factory=dict)

    @property
    def is_native(self) -> bool:
        """Whether the file is laid out as sensors write theirs, rather than as spreadsheets and databases do."""
        return not isinstance(self.layout, Delimited) or self.layout.comment == "#"

    def tune(self, sample: Sample, quoted: Collection[str] = ()) -> None:
        """Learn from the first rows how numbers are written, and so which type to ask Polars for."""
        kinds = {theirs: entry.kind for theirs, entry in self.format.fields.values()}
        cells = {name: set(sample.get(name, ())) for name, kind in kinds.items() if kind in _NUMERIC}
        found = (_DECIMAL.fullmatch(cell) for column in cells.values() for cell in column)
        marks = {match[match.lastindex or 0] for match in found if match}
        self.format.decimal = "," if "," in marks else "." if marks else None
        self.types = dict.fromkeys(kinds, pl.String)
        for name, column in cells.items() if self.format.decimal != "," else ():
            column -= {"", getattr(self.layout, "unset", "")}
            if name in quoted:
                continue
            if kinds[name] in (Kind.COUNT, Kind.PORT) and all(map(_INTEGER.fullmatch, column)):
                self.types[name] = pl.Int64
            elif 2 * sum(bool(_FLOAT.fullmatch(cell)) for cell in column) >= len(column) + (kinds[name] == Kind.TIME):
                self.types[name] = pl.Float64

    def with_line_ends(self, text: bytes) -> bytes:
        """The text with a newline in place of each byte that ends a row of this format."""
        return text.replace(self.format.LINE_END, b"\n") if self.format.LINE_END else text

    def keep_ids(self) -> None:
        """Read the column that name logs know a connection by, if there is one."""
        if column := self.format.keep_ids():
            self.types[column] = pl.String

    def parse(self, block: bytes, first_line: int, account: Account, after: bytes = b"") -> pl.DataFrame:
        """The batch in a block of whole lines, perhaps empty. What is skipped or corrected is counted in `account`.

        `after` is what follows the block, for a format that looks ahead.
        """
        tally = Tally(account, self.name, self.unit)
        if isinstance(self.layout, Messages):
            after = b"".join(line + b"\n" for line in after.split(b"\n", self.format.LINES_AHEAD)[:-1])
            block = block.removeprefix(BOM_UTF8) + b"\n" * (not block.endswith(b"\n"))
            return self.format.read(self.layout.rows(block, first_line, self.types, tally, after), tally)
        return self.read(*self.body(block, first_line), tally)

    def body(self, block: bytes, first_line: int) -> tuple[bytes, int]:
        """A block without the lines that open and close its file, and the number of the first that is left."""
        start = 0
        while 0 < first_line <= len(self.preamble) and block.startswith(self.preamble[first_line - 1], start):
            start, first_line = start + len(self.preamble[first_line - 1]), first_line + 1
        block = block[start:] if first_line > 1 else block.removeprefix(BOM_UTF8)
        if not block.endswith(b"\n"):
            block += b"\n"
        last = block.rfind(b"\n", 0, -1) + 1
        if block.startswith(b"#close", last):  # every Zeek log ends so, which need not cost the slow way
            block = block[:last]
        return block, first_line

    def read(self, block: bytes, first_line: int, tally: Tally) -> pl.DataFrame:
        """The batch in a `body`, or in the bodies of several files that are laid out alike."""
        assert not isinstance(self.layout, Messages)
        typed = self.layout.typed
        if isinstance(self.layout, Delimited) and self.format.TAKES_ENUMS:
            enums = [theirs for theirs, entry in self.format.fields.values() if entry.kind in _OF_FEW_VALUES]
            typed = partial(self.layout.typed, enums=enums)
        if block and (raw := typed(block, self.types)) is not None:
            lines = pl.int_range(first_line, first_line + len(raw), eager=True).alias(LINE)
            return self.format.read(self._trimmed(raw.rechunk(), block).hstack([lines]), tally)
        middle = block.find(b"\n", len(block) // 2) + 1
        if _SLOW_BYTES < middle < len(block):  # narrow the fault down, as going line by line is ten times as slow
            first, second = block[:middle], block[middle:]
            halves = (first, first_line), (second, first_line + count_byte(first, "\n"))
            return pl.concat([self.read(*half, tally) for half in halves])
        text = block.decode(errors="replace")
        if isinstance(self.layout, JsonLines):
            return self.format.read(self.layout.cells(text, count(first_line), list(self.types), tally), tally)
        raw = self.layout.cells(text, first_line, list(self.types), tally)
        return self.format.read(self._trimmed(raw, block), tally)

    def _trimmed(self, raw: pl.DataFrame, block: bytes) -> pl.DataFrame:
        """People put spaces around a separator. Fields of other kinds lose them as they are checked."""
        if self.is_native or not (b" " in block or b'""' in block or b"''" in block):
            return raw
        texts = {theirs for theirs, entry in self.format.fields.values() if entry.kind == Kind.TEXT}
        return raw.with_columns(raw[name].str.strip_chars(" ").replace("", None) for name in texts)
