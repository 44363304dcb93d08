"""A folder holds the same log thousands of times over. Only the first is recognised, and the rest share its format.

Delimited files are siblings if they have the same header. JSON has none, and its objects leave out unset fields. There,
each file that is recognised widens what is known of its siblings: the keys that all have, and the keys that any has.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from vedette.sources.choice import SAMPLE_ROWS
from vedette.sources.delimited import Delimited
from vedette.sources.formats.base import Options
from vedette.sources.jsonlines import JsonLines
from vedette.sources.parser import Parser
from vedette.sources.recognition import recognise
from vedette.sources.streams import OtherLog

MAX_KINDS = 100  # of file that are remembered; any further ones are recognised each time
MAX_OTHER_LOGS = 10_000

_HEADER = re.compile(rb"(?:#(?!close)[^\n]*\n)+|[^\n]*\n?")
_OPENED = re.compile(rb"#open\t[^\n]*\n")
_DECIMAL_COMMA = re.compile(rb'"-?[\d.]+,\d+"')
_WORD = 8  # bytes

Marks = frozenset[bytes | int]  # a file's header, or its keys


@dataclass
class _Kind:
    parser: Parser
    times: re.Pattern[bytes]  # as the first file writes them
    in_all: Marks
    in_any: Marks

    def admits(self, marks: Marks, head: bytes) -> bool:
        """A spreadsheet keeps a file's header, but not the spelling of its times and numbers."""
        if not (self.in_all <= marks <= self.in_any and self.times.search(head)):
            return False
        return isinstance(self.parser.layout, JsonLines) or b'"' not in head or not _DECIMAL_COMMA.search(head)


class Siblings:
    """Recognises the text files of one input."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._kinds: list[_Kind] = []
        self._other_logs: dict[Marks, str] = {}  # what is said of each, after its name

    def parser(self, head: bytes, name: str, later: Iterable[bytes]) -> Parser:
        """As `recognise`. The parsers of siblings have one `format`."""
        header = b"" if head.startswith(b"{") else _HEADER.match(head)[0]  # type: ignore[index]
        marks: Marks = frozenset([_OPENED.sub(b"", header)]) if header else _keys(head)
        if marks in self._other_logs:
            raise OtherLog(name + self._other_logs[marks])
        for kind in self._kinds:
            if kind.admits(marks, head):
                return replace(kind.parser, name=name, preamble=header.splitlines(keepends=True))
        try:
            parser = recognise(head, name, self.options, later)
        except OtherLog as error:
            if (b"#fields" in header or not header) and len(self._other_logs) < MAX_OTHER_LOGS:
                self._other_logs[marks] = str(error).removeprefix(name)
            raise
        return self._remembered(parser, marks) if _is_plain(parser, header) else parser

    def _remembered(self, parser: Parser, marks: Marks) -> Parser:
        times = _spelled_as(parser.format.first_time)
        for kind in self._kinds:
            if kind.times == times and _reads_same_objects(kind.parser, parser):
                kind.in_all, kind.in_any = kind.in_all & marks, kind.in_any | marks
                return replace(kind.parser, name=parser.name)
        if len(self._kinds) < MAX_KINDS:
            self._kinds.append(_Kind(parser, times, marks, marks))
        return parser


def _is_plain(parser: Parser, header: bytes) -> bool:
    """Whether the file is as a program wrote it, so that nothing had to be settled from its values."""
    found, layout = parser.format, parser.layout
    if isinstance(layout, Delimited):
        is_laid_out = b"".join(parser.preamble) == header and (layout.separator in ", " or parser.is_native)
    else:
        is_laid_out = isinstance(layout, JsonLines) and parser.indent is None and not header
    is_ambiguous = found.zoneless or found.ambiguous_date or found.day_first is not None or found.decimal == ","
    return is_laid_out and found.BY_COLUMNS and bool(found.first_time) and not is_ambiguous


def _reads_same_objects(one: Parser, other: Parser) -> bool:
    def reading(parser: Parser) -> object:
        if not isinstance(layout := parser.layout, JsonLines):
            return id(parser)
        found = parser.format
        paths = [layout.paths[name] for name in (*parser.types, found.id_column) if name]
        return type(found), found.fields, found.decimal, parser.types, layout.root, paths

    return reading(one) == reading(other)


def _spelled_as(time: str) -> re.Pattern[bytes]:
    """A pattern for times with the same marks between their digits."""
    pattern = re.sub(r"\d", r"\\d", re.escape(time))
    return re.compile(re.sub(r"\\\.(?:\\d)+", r"\\.\\d+", pattern).encode())


def _keys(head: bytes) -> Marks:
    """A hash of each key in the first objects, from its length and its two ends. A pattern takes four times as long."""
    text = np.frombuffer(bytes(_WORD) + head + bytes(_WORD), np.uint8)
    ends = np.flatnonzero(text == ord("\n"))
    quotes = np.flatnonzero(text[: ends[:SAMPLE_ROWS].max(initial=0)] == ord('"'))
    opening = np.flatnonzero(text[quotes[1:] + 1] == ord(":"))
    start, end = quotes[opening] + 1, quotes[opening + 1]
    words = np.ndarray(len(text) - _WORD + 1, "<u8", text, strides=(1,))  # the one that starts at each byte
    length = (end - start).astype(np.uint64)
    surplus = 8 * (_WORD - np.minimum(length, _WORD))  # bits of a word that lie outside a short key
    hashes = ((words[start] << surplus) * 31 + (words[end - _WORD] >> surplus)) * 31 + length
    return frozenset(pl.Series(hashes).unique().to_list())
