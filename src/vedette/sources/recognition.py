"""Telling from the first lines of a file how it is laid out and what it holds."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import zip_longest

from vedette.errors import VedetteError
from vedette.files import CONTAINER_START
from vedette.sources import jsonlines, mixed
from vedette.sources.choice import SAMPLE_ROWS, fitting, format_of, known_formats
from vedette.sources.delimited import Delimited, column_names, split
from vedette.sources.formats import kdd, tables
from vedette.sources.formats.base import Options, Sample
from vedette.sources.formats.generic import Generic
from vedette.sources.json_recognition import Objects, unfolded
from vedette.sources.messages import lines_of
from vedette.sources.parser import Parser
from vedette.sources.streams import HEAD_BYTES, OtherLog, Unrecognised
from vedette.sources.values import snake
from vedette.text import counted

_SEPARATORS = "\t;|,"
_MAX_TITLE_LINES = 50  # above a header
_HEADER_ROWS = 29  # the rows below a line that show whether it is a header
_CHECKED_TIMES = 20  # the first times, checked for a spreadsheet's damage
_JSON_SEARCH_CHARS = 1 << 16
_ZEEK_PREAMBLE = ("#separator", "#set_separator", "#empty_field", "#unset_field", "#path", "#open")
_JSON = re.compile(r'^[ \t]*(\[\s*)?\{\s*"', re.MULTILINE)
_OPEN_CONNECTIONS = re.compile(r"#path\W(conn_long|open_(conn|dns|ssl|http))")  # logs that repeat what others will say
_AWS_HEADER = re.compile(r"(?=.*srcaddr)(?=.*dstaddr)[a-z-]+( [a-z-]+)+")
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(.)""", re.IGNORECASE)
# What users may well bring, by how it begins, and how to make it readable.
_UNSUPPORTED = {
    CONTAINER_START: "is a model, not traffic; name the model before the input",
    rb"PK\x03\x04": "is a workbook, or a zip archive in a pipe or an archive; save it as CSV, or unpack it",
    rb"\x34\xcd\xb2\xa1": "is in a patched tcpdump's format; convert it with `editcap -F pcap`",
    rb"[\x80-\x85].{7}\xe5\x71\x2d\xcb": "is Argus's own format; pass it through `ra -u -c ,`",
    rb" *StartTime +\w.* SrcAddr ": "is Argus's text without separators; write it with `ra -u -c ,`",
    rb"(Date|Event) .* Src IP Addr": "is nfdump's text without separators; give the nfcapd files, or `nfdump -o csv`",
}
_SAVE_TIMES = "save them as 2024-04-19 13:30:00"
_LOST_TIMES = {
    r"[45]\d{4}[.,]\d{7,}": f"are a spreadsheet's day numbers; {_SAVE_TIMES}",  # which would pass for seconds in 1970
    r"\d[.,]\d{1,5}E\+\d\d": f"were rounded by a spreadsheet; {_SAVE_TIMES}",
    r"\d\d?:\d\d[:.][\d.]+": f"have no date; {_SAVE_TIMES}, or give `ra` the option -u",
}


def recognise(head: bytes, name: str, options: Options | None = None, later: Iterable[bytes] = ()) -> Parser:
    """The parser for a text file that starts with `head`, which should hold its header and some rows.

    `later` gives more of it, in whole lines. That is read only if the head is a stream of other messages.
    """
    options = options or Options()
    text = head.decode("utf-8-sig", "replace")
    if not text.strip():
        raise Unrecognised(f"{name} is empty")
    for start, advice in _UNSUPPORTED.items():
        if re.match(start, head):
            raise Unrecognised(f"{name} {advice}")
    if "\0" in text[:8]:
        raise Unrecognised(f"{name} is not UTF-8 text, a capture, an nfcapd file or Parquet")
    is_json = bool(_JSON.search(text, 0, _JSON_SEARCH_CHARS))
    if parser := mixed.azure_parser(head, name, options):
        return parser
    if len(head) >= HEAD_BYTES:
        head = head[: head.rfind(b"\n") + 1]
        if not head and not _JSON.match(text):
            raise Unrecognised(f"{name}, line 1: longer than the limit of {HEAD_BYTES >> 10} KiB for a first line")
    if is_json:
        return _json(head, later, name, options)
    has_header = _AWS_HEADER.fullmatch(text.partition("\n")[0].strip())
    parser = None if has_header else mixed.text_parser(head, later, name, options)
    return parser or _delimited(head, name, options)


def _json(head: bytes, later: Iterable[bytes], name: str, options: Options) -> Parser:
    head, indent = unfolded(head)
    lines = lines_of(head + b"\n")
    parser = mixed.stream_parser(lines, later if indent is None else jsonlines.unfold(later, indent), name, options)
    parser = parser or Objects(lines.head(SAMPLE_ROWS).to_list(), name).parser(options)
    return replace(parser, indent=indent, unit="line" if indent is None else "object")


def _delimited(head: bytes, name: str, options: Options) -> Parser:
    texts = head.decode("utf-8-sig", "replace").replace("\r", "").split("\n")
    is_arff = any(text.lstrip()[:9].lower() == "@relation" for text in texts)
    layout, above, options = _arff(texts, name, options) if is_arff else (*_header(texts, name, options), options)
    sample = _sample(layout, texts[above:-1] or texts[above:])
    found = format_of(sample, name, options, zeek=layout.comment == "#")
    if layout.comment == "#" and (found.kind == "table" or any(map(_OPEN_CONNECTIONS.match, texts[:above]))):
        raise OtherLog(f"{name} is a Zeek log, but not of connections or names")
    if "ts" in found.fields and found.kind != "names":
        _check_times(sample[found.fields["ts"][0]][:_CHECKED_TIMES], name)
    layout.footer = found.FOOTER
    rows = (split(text, layout.separator) for text in texts[:above] if not is_arff and not text.startswith("#"))
    if titles := sum(column_names(row) not in ([], layout.names) for row in rows):
        found.notes.append(f"Skipped {counted(titles, 'line')} at the top of {name}.")
    parser = Parser(name, layout, found, [line + b"\n" for line in head.split(b"\n", above)[:above]])
    parser.tune(sample)
    return parser


def _check_times(times: list[str], name: str) -> None:
    for pattern, fault in _LOST_TIMES.items():
        if 2 * sum(bool(re.fullmatch(pattern, time)) for time in times) > len(times):
            raise VedetteError(f"{name}: its times {fault}")


def _header(texts: list[str], name: str, options: Options) -> tuple[Delimited, int]:
    """The layout, and the number of lines before the first row."""
    for at, text in enumerate(texts[:_MAX_TITLE_LINES]):
        if text.startswith(_ZEEK_PREAMBLE):
            continue
        if _AWS_HEADER.fullmatch(text.strip()):
            return Delimited(column_names(text.split()), len(text.split()), " ", None, unset="-"), at + 1
        for separator in (mark for mark in _SEPARATORS if mark in text):
            cells = split(text, separator)
            if cells[:1] == ["#fields"]:
                above = at + 1 + "".join(texts[at + 1 : at + 2]).startswith("#types")
                quote = None if separator == "\t" else '"'
                return Delimited(column_names(cells[1:]), len(cells) - 1, separator, quote, "#", "-"), above
            rows = [row for line in texts[at + 1 : at + 1 + _HEADER_ROWS] if (row := split(line, separator))]
            if tables.known_header(cells):
                usual = Counter(len(row) for row in [cells, *rows] if tables.known_header(row)).most_common(1)[0][0]
                names, above = tables.known_header(next(row for row in [cells, *rows] if len(row) == usual)), at
            elif _looks_like_header(cells, rows, options):
                names, above = column_names(cells), at + 1
            else:
                continue
            assert names
            padding = len(text) - len(text.rstrip(separator))
            return Delimited(names, len(names) + padding, separator), above
    if rows := [row for text in texts[:_MAX_TITLE_LINES] if kdd.resembles(row := split(text, ","))]:
        raise VedetteError(
            f"{name}: its rows have {len(rows[0])} columns, where KDD's have 41, or 42 or 43 with labels"
        )
    raise Unrecognised(f"{name} is not a capture, a connection log or a table with a header row")


def _looks_like_header(cells: list[str], rows: list[list[str]], options: Options) -> bool:
    names = column_names(cells)
    if fitting([*known_formats(options), Generic], {name: [] for name in names}, Options(columns=options.columns)):
        return True
    words = [cell for cell in cells if cell and not tables.is_numeral(cell)]
    if len(cells) < 2 or not (len(words) >= max(2, len(cells) - 1 + bool(cells[0])) or set(names) & {*tables.LABELS}):
        return False
    alike = [row for row in rows if len(cells) / 2 < len(row) <= len(cells) and any(map(tables.is_numeral, row))]
    return 2 * len(alike) > len(rows) or bool(set(names) & {*tables.LABELS} and len(words) > 2)


def _arff(texts: list[str], name: str, options: Options) -> tuple[Delimited, int, Options]:
    above = next((at + 1 for at, text in enumerate(texts) if text.strip(" ,\t").lower() == "@data"), 0)
    attributes = [match for text in texts[:above] if (match := _ATTRIBUTE.match(text))]
    if not attributes:
        raise VedetteError(f"{name}: this ARFF file has no @attribute lines followed by @data")
    rows = [text for text in texts[above:] if not text.startswith("%")]
    if any(row.startswith("{") for row in rows):
        raise VedetteError(f"{name}: sparse ARFF cannot be read; save it with every value")
    names = column_names([match[1] for match in attributes])
    if attributes[-1][2] == "{" and not options.label_column and not set(names) & {*tables.LABELS}:
        options = replace(options, label_column=names[-1])  # Weka takes the last attribute for the class
    quote = '"' if any('"' in row for row in rows) else "'"
    return Delimited(names, len(names), ",", quote, "%", "?"), above, options


def _sample(layout: Delimited, texts: list[str]) -> Sample:
    names, good = set(layout.names), []
    for text in texts[:SAMPLE_ROWS]:
        row = split(text, layout.separator, layout.quote)
        if row and snake(row[-1]) in names and set(column_names(row)) == names:
            if column_names(row) != layout.names:
                break
        elif len(names) / 2 < len(row) <= len(names):
            good.append(row)
    columns = zip_longest(layout.names, *good, fillvalue="")
    return {name: cells for name, *cells in columns}
