"""One log that may be growing. It is known by its first row, so neither a new name nor compression disguises it."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import end_times
from vedette.errors import VedetteError
from vedette.sources import nfcapd, streams
from vedette.sources.formats.base import SKIPPED, Options
from vedette.sources.formats.names.eve import NAME_EVENT
from vedette.sources.formats.suricata import Suricata
from vedette.sources.json_recognition import eve_names
from vedette.sources.lost_headers import lost_header
from vedette.sources.messages import Messages
from vedette.sources.mixed import NameParsers, as_queries, azure_parser
from vedette.sources.parser import Parser
from vedette.sources.recognition import recognise
from vedette.sources.streams import File, Unrecognised

BLOCK_BYTES = 2 << 20
_AHEAD_BYTES, _ANSWER_SECONDS = 1 << 17, 0.5
_YOUNG_BYTES = 1 << 20
_TAIL_BYTES = 64
_MIN_ROW_BYTES = 20  # a shorter first line is the end of a row that truncation has cut, and tells no log from another
_YEAR = re.compile(rb"\d{4}")  # or more digits of a time, which a row has and a header has not
_TELLING_ROWS = 3  # with fewer, a file that is not recognised may only be young


class Mark(NamedTuple):
    """How far a log has been read. Of the bytes just before there, which may be a URL, only a hash is kept."""

    offset: int = 0
    line: int = 1
    tail_bytes: int = 0
    tail: str = ""


FINISHED = Mark(-1)
CONNECTIONS = ""  # the `kind` of every log but a name log


class Block(NamedTuple):
    """What was read at once. `written` is when its file last changed, if it reaches that file's end."""

    log: "Log"
    rows: pl.DataFrame
    events: pl.DataFrame | None = None
    begins_file: bool = False
    written: float | None = None
    lacks: tuple[str, ...] = ()  # of an nfcapd file, the columns that its exporter does not supply


def fingerprint(text: bytes) -> str:
    return hashlib.blake2b(text, digest_size=10).hexdigest() if text else ""


@dataclass
class Log:
    """`opening` is what the content starts with, up to the end of its first row. An nfcapd file has no `parser`."""

    opening: bytes
    parser: Parser | None
    began: float = 0  # about when its first rows were written
    name_parser: Parser | None = None  # for the name events among its connections, in eve.json
    mixed: NameParsers | None = None  # and in other streams
    is_provisional: bool = False  # it is young and has only names, so it may yet turn out to have connections too

    @property
    def name_parsers(self) -> list[Parser]:
        return [self.name_parser] if self.name_parser else list(self.mixed.found.values()) if self.mixed else []

    @property
    def identity(self) -> str:
        return fingerprint(self.opening)

    @property
    def kind(self) -> str:
        return self.parser.format.name if self.parser and self.parser.format.kind == "names" else CONNECTIONS

    @property
    def is_guessed(self) -> bool:
        return bool(self.parser and self.parser.format.guessed)

    @property
    def is_paired(self) -> bool:
        return not self.parser or self.parser.format.paired

    @property
    def supplies(self) -> list[str]:
        """What the join can give connections from this log's events."""
        parsers = self.name_parsers or ([self.parser] if self.parser else [])
        return [name for parser in parsers for name in parser.format.columns]

    def blocks(self, stream: BinaryIO, mark: Mark, account: Account) -> Iterator[tuple[Block, Mark]]:
        """The whole lines after `mark`, and the mark after each block of them. `stream` is at its start."""
        assert self.parser
        start = stream.tell() if stream.seekable() else None
        if start is None:
            streams.skip(stream, mark.offset - mark.tail_bytes)
        else:
            stream.seek(start + mark.offset - mark.tail_bytes)
        if fingerprint(found := stream.read(mark.tail_bytes)) != mark.tail:
            if len(found) == mark.tail_bytes and start is not None:  # rewritten; a shorter one is a copy in the making
                stream.seek(start)
                yield from self.blocks(stream, Mark(), account)
            return
        for text in streams.chunks(stream, BLOCK_BYTES):
            # Checked after each read: if the file has been truncated meanwhile, this is text of the next log.
            if start is not None and os.pread(stream.fileno(), len(self.opening), start) != self.opening:
                return
            whole = (lines := self.parser.with_line_ends(text))[: lines.rfind(b"\n") + 1]
            overlong = len(text) - len(whole) >= streams.MAX_LINE_BYTES
            if used := text if overlong else text[: len(whole)]:
                written = os.fstat(stream.fileno()).st_mtime if stream.seekable() and len(text) < BLOCK_BYTES else None
                after = self._after(stream, (start or 0) + mark.offset + len(used))
                block = Block(self, *self._parsed(whole, mark.line, account, after), not mark.offset, written)
                line, tail = mark.line + streams.count_byte(whole, "\n"), used[-_TAIL_BYTES:]
                account.count(SKIPPED + "a line is longer than 1 MiB", overlong, f"{self.parser.name}, line {line}")
                mark = Mark(mark.offset + len(used), line, len(tail), fingerprint(tail))
                yield block, mark
            if len(used) < len(text):
                if len(text) < BLOCK_BYTES or start is None:
                    return
                stream.seek(start + mark.offset)

    def _parsed(
        self, text: bytes, line: int, account: Account, after: bytes
    ) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """The connections in whole lines, and their name events."""
        assert self.parser
        if not text:
            return pl.DataFrame(), None
        rows = self.parser.parse(text, line, account, after)
        if self.kind != CONNECTIONS:
            return pl.DataFrame(), rows
        if self.mixed:
            self.mixed.look(text)
        parsers = self.name_parsers if self.mixed or NAME_EVENT.search(text) else []
        events = [parser.parse(text, line, account, after) for parser in parsers]
        rows = rows.sort("ts", maintain_order=True) if self.parser.format.shuffled else rows
        return rows, pl.concat(events, how="diagonal") if events else None

    def _after(self, stream: BinaryIO, offset: int) -> bytes:
        """What follows a block, if a parser looks ahead: a query's answer may not have been written yet."""
        if not (self.parser and stream.seekable()):
            return b""
        if not any(parser.format.LINES_AHEAD for parser in (self.parser, *self.name_parsers)):
            return b""
        if len(after := os.pread(stream.fileno(), _AHEAD_BYTES, offset)) < _AHEAD_BYTES:
            time.sleep(min(max(os.fstat(stream.fileno()).st_mtime + _ANSWER_SECONDS - time.time(), 0), _ANSWER_SECONDS))
            after = os.pread(stream.fileno(), _AHEAD_BYTES, offset)
        return after


def identify(file: File, options: Options, header: bytes = b"", *, alone: bool = False) -> Log | None:
    """What a file is, or None if it is too early to say. `header` serves a log that truncation has left without one.

    A resolver's log that is followed `alone` is read as traffic too.
    """
    if file.head.startswith(nfcapd.MAGICS):
        return Log(file.head, None)
    if parser := azure_parser(file.head, file.name, options):
        return Log(file.head[: file.head.index(b'"', _first_tuple(file.head))], parser)
    head = file.head[: file.head.rfind(b"\n") + 1]
    rows = sum(bool(line.strip()) and not line.startswith(b"#") for line in head.split(b"\n"))
    if b"\0" in file.head[:24]:
        raise Unrecognised(f"{file.name} is not a log; captures and Parquet are for `vedette detect --state`")
    if rows < _TELLING_ROWS and not file.plain:
        with file.open(Account()) as stream:  # this raises if the rest is still being compressed
            stream.read(streams.HEAD_BYTES)
    if not rows:
        return None
    borrowed = lost_header(file, header) or (header if _has_lost(head, header) else b"")
    try:
        parser = recognise(borrowed + head, file.name, options, streams.skim(file))
        if getattr(parser.format, "SYSLOG_TIME", False) and options.syslog_zone and not options.timezone:
            parser = recognise(head, file.name, replace(options, timezone=options.syslog_zone), streams.skim(file))
        if parser.format.kind == "table" or parser.indent is not None:
            raise Unrecognised(f"{file.name} is not a log with one connection or name per line")
    except VedetteError:
        if rows < _TELLING_ROWS:
            return None
        raise
    parser.format.written = None if file.plain else datetime.fromtimestamp(file.path.stat().st_mtime, UTC)
    is_provisional = parser.format.kind == "names" and bool(parser.format.MARK) and (file.size or 0) < _YOUNG_BYTES
    is_provisional &= isinstance(parser.layout, Messages)
    names = parser if alone and parser.format.stands_alone else None
    parser = as_queries(parser) if names else parser
    above = 0 if borrowed else len(b"".join(parser.preamble))
    if not (end := head.find(b"\n", above + _MIN_ROW_BYTES) + 1):
        return None
    first = parser.parse(head, 1, Account()).head(100)
    log = Log(head[:end], parser, float(np.median(end_times(first))) if len(first) else 0)
    log.is_provisional = is_provisional
    if names or parser.format.BESIDE:
        log.mixed = NameParsers(parser)
        log.mixed.found |= {type(names.format): names} if names else {}
        log.mixed.look(head)
    if isinstance(parser.format, Suricata):
        log.name_parser, parser.format.has_names = eve_names(parser), True
        parser.keep_ids()
    return log


def _has_lost(head: bytes, header: bytes) -> bool:
    """Whether a log begins with rows that fit the header which it had before it was truncated."""
    if not header or head.startswith((b"#", b"{")) or not _YEAR.search(head.partition(b"\n")[0]):
        return False
    if _YEAR.search(header) and not header.startswith(b"#"):  # the first line may be such a header too
        return False
    names, row = header.splitlines()[-1].removeprefix(b"#types\t"), head.splitlines()[-1]
    return any(names.count(separator) == row.count(separator) > 0 for separator in b",;|\t")


def _first_tuple(head: bytes) -> int:
    found = re.search(rb'"\d{10,13},', head)
    return found.end() if found else 0


def flow_records(path: Path, log: Log, account: Account) -> Block:
    """All of an nfcapd file."""
    own = Account()
    source = nfcapd.Nfcapd(File(path), Options())
    batches = list(source.batches(own, streams.BLOCK_BYTES))
    for note in source.format.notes:
        account.note(note)
    for what, number in own.counts.items():
        account.count(what, number, own.places.get(what))
    # nfcapd writes a file for a quiet period too.
    return Block(log, pl.concat(batches) if batches else pl.DataFrame(), lacks=source.format.lacks)
