"""Bytes in: a file or standard input, decompressed, and cut into blocks of whole lines."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from xopen import xopen

from vedette.account import Account
from vedette.errors import VedetteError
from vedette.files import filling_temporary
from vedette.sources import holes

HEAD_BYTES = 1 << 18  # a format is recognised from this much
BLOCK_BYTES = 16 << 20  # larger batches cost less per row, but more memory
MAX_LINE_BYTES = 1 << 20

_CACHED = 1 << 22  # bytes that fit in the processor's cache
_MAGIC_BYTES = 6  # enough to tell how a file is compressed
_CAPTURE_HEADER = 24  # bytes


class Unrecognised(VedetteError):
    """The content is nothing that Vedette reads. In a folder, such a file is skipped."""


class OtherLog(Unrecognised):
    """A log whose columns alone show that it holds neither connections nor names."""


class NothingYet(Unrecognised):
    """A stream of messages, none of which Vedette reads. One that is being followed may yet bring some."""


class _Reader(io.RawIOBase):
    """Gives `taken`, which was read from `stream` before, and then the rest, and counts the bytes.

    A `failure` reads as the end, so that no buffer loses what came before it. Whoever closes the file raises it.
    """

    def __init__(self, stream: Any, taken: bytes = b"") -> None:
        self.stream, self.taken, self.given = stream, io.BytesIO(taken), 0
        self.account: Account | None = None
        self.failure: str | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = 0
        try:
            count = 0 if self.failure else self.taken.readinto(buffer) or self._more(buffer)
        except EOFError:
            self.failure = "the compressed data is cut short"
        except Exception as error:  # each decompressor has its own kinds
            self.failure = f"cannot be read: {getattr(error, 'strerror', None) or error}"
        self.given += count
        if self.account:
            self.account.bytes_read += count
        return count

    def _more(self, buffer: Any) -> int:
        return self.stream.readinto1(buffer)


class _Decompressed(_Reader):
    """The content of a compressed file, up to the last byte before any damage."""

    def __init__(self, stream: BinaryIO, disk: BinaryIO) -> None:
        super().__init__(getattr(stream, "_buffer", stream))  # a GzipFile itself drops what it read before a cut
        self._owner, self._disk = stream, disk
        self._error: Exception | None = None

    def _more(self, buffer: Any) -> int:
        count, block = 0, buffer if len(buffer) >= HEAD_BYTES else bytearray(HEAD_BYTES)  # too large to be buffered
        try:
            count = 0 if self._error else self.stream.readinto1(block)
        except Exception as error:  # part of the block was filled first, and only the position says how much
            self._error, count = error, self.stream.tell() - self.given
        if not count and (self._error or self._disk.read(HEAD_BYTES).strip(b"\0")):  # bz2 and lzma stop silently
            raise self._error or OSError("the compressed data is damaged")
        self.taken = io.BytesIO(b"" if block is buffer else block[:count])
        return self.taken.readinto(buffer) or count


class File:
    """A file, a pipe or standard input ("-"), and the `head` of its content. Only a file can be read twice.

    With a `member`, it is that file in the zip archive at `path`. The content begins after any `hole` of NUL bytes.
    """

    first_time: float | None = None  # of a capture's first packet, in seconds since 1970
    hole = 0

    def __init__(self, path: Path, member: str | None = None) -> None:
        self.path, self.member = path, member
        self.name = "standard input" if str(path) == "-" else f"{path}/{member}" if member else str(path)
        self.size = path.stat().st_size if str(path) != "-" and path.is_file() else None
        self._pipe: tuple[ExitStack, list[_Reader]] | None = None
        with ExitStack() as closing:
            readers = self._open(closing)
            content = io.BufferedReader(readers[-1])
            self.head = content.read(HEAD_BYTES)
            if self.head.startswith(holes.START) and not path.is_char_device():
                self._pass_hole(content)
            if not self.may_be_capture:  # text that is cut this early might pass for some other file
                self._check(readers)
            self._pipe = (closing.pop_all(), [*readers, _Reader(content, self.head)]) if self.size is None else None

    def __getstate__(self) -> dict[str, Any]:
        """For another process, which has a working directory of its own."""
        return vars(self) | {"path": self.path.absolute(), "head": b""}

    def _open(self, closing: ExitStack) -> list[_Reader]:
        """Readers of the bytes on disk, and of their content."""
        try:
            # Not sys.stdin: Python aborts at exit if a thread is still waiting to read that.
            piped = str(self.path) == "-"
            stream = closing.enter_context(open(0, "rb", closefd=False) if piped else self.path.open("rb"))  # noqa: SIM115
            if self.hole and self.plain:
                stream.seek(self.hole)
            magic = b"" if self.member else stream.read(_MAGIC_BYTES)
        except OSError as error:
            raise VedetteError(f"{self.name}: cannot be read: {error.strerror}") from error
        disk = _Reader(self._in_archive(stream, closing) if self.member else stream, magic)
        content = xopen(buffered := io.BufferedReader(disk), "rb", threads=0)
        self.compressed = content is not buffered or bool(self.member)
        return [disk, _Decompressed(content, buffered) if content is not buffered else _Reader(buffered)]

    def _pass_hole(self, content: BinaryIO) -> None:
        """Make the `head` what follows the NUL bytes."""
        if self.plain:
            self.hole = holes.size_in(self.path)
            with self.open(Account()) as stream:
                self.head = stream.read(HEAD_BYTES)
            return
        rest = self.head.lstrip(b"\0")
        self.hole = len(self.head) - len(rest)
        if not rest:
            count, rest = holes.read_past(content)
            self.hole += count
        self.head = rest + content.read(max(HEAD_BYTES - len(rest), 0))

    def _in_archive(self, stream: BinaryIO, closing: ExitStack) -> Any:
        assert self.member
        try:
            archive = closing.enter_context(zipfile.ZipFile(stream))
            self.size = archive.getinfo(self.member).file_size
            return closing.enter_context(archive.open(self.member))
        except (zipfile.BadZipFile, RuntimeError, KeyError, OSError) as error:  # a password's is a RuntimeError
            why = "it needs a password" if "password" in str(error) else error
            raise VedetteError(f"{self.name}: cannot be read: {why}") from error

    def _check(self, readers: list[_Reader]) -> None:
        for reader in readers:
            if reader.failure:
                raise VedetteError(f"{self.name}: {reader.failure}")

    def forget_head(self) -> None:
        """Free the head, as a folder may hold thousands of files. A pipe's is part of what is yet to be read."""
        if self.size is not None:
            self.head = b""

    @property
    def may_be_capture(self) -> bool:
        """Whether the head is binary, as a capture's is. Text need not wait for the packet decoder to load and say."""
        return len(self.head) >= _CAPTURE_HEADER and b"\0" in self.head[:_CAPTURE_HEADER]

    @property
    def plain(self) -> bool:
        """Whether the content lies on disk as it is."""
        return self.size is not None and not self.compressed

    @contextmanager
    def open(self, account: Account) -> Iterator[BinaryIO]:
        """The content from its start, up to any damage, which is raised on leaving. It moves `account.bytes_read`."""
        if self.size is None and not self._pipe:
            raise VedetteError(f"{self.name} can be read only once; save it to a file first")
        (closing, readers), self._pipe = self._pipe or (ExitStack(), []), None
        with closing:
            readers = readers or self._open(closing)
            account.bytes_read += readers[0].given
            readers[0].account = account
            content = io.BufferedReader(readers[-1])
            if self.plain:
                account.bytes_read += self.hole
            elif self.size is not None:
                skip(content, self.hole)
            yield content
            self._check(readers)

    @contextmanager
    def on_disk(self, account: Account) -> Iterator[Path]:
        """The path of the content, for a reader that needs to seek: the file itself, or a temporary copy."""
        if self.plain:
            yield self.path.resolve()
            return
        with tempfile.NamedTemporaryFile(prefix="vedette-") as copy:
            with self.open(account) as content, filling_temporary(copy, f"a copy of {self.name}"):
                shutil.copyfileobj(content, copy)
            yield Path(copy.name)


def skip(stream: BinaryIO, count: int) -> None:
    while count > 0 and (piece := stream.read(min(count, MAX_LINE_BYTES))):
        count -= len(piece)


def chunks(stream: BinaryIO, size: int) -> Iterator[bytes]:
    """About `size` bytes at a time, up to the end of a line unless that is too far off."""
    # Unlike +, `join` lets other threads run.
    while chunk := b"".join((stream.read(size), stream.readline(MAX_LINE_BYTES))):
        yield chunk


def whole_lines(pieces: Iterable[bytes], name: str) -> Iterator[tuple[bytes, int]]:
    """Blocks of whole lines, each with the number of its first. A last line that lacks its end comes alone."""
    rest, line = b"", 1
    for piece in pieces:
        text = rest + piece
        end = 0
        while (found := text.rfind(b"\n", end, end + MAX_LINE_BYTES + 1)) >= 0:
            end = found + 1
        block, rest = text[:end], text[end:]
        if block:
            yield block, line
            line += count_byte(block, "\n")
        if len(rest) > MAX_LINE_BYTES:
            raise VedetteError(f"{name}, line {line}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB a line")
    if rest:
        yield rest, line


def with_following(blocks: Iterable[tuple[bytes, int]], count: int) -> Iterator[tuple[bytes, int, bytes]]:
    """Each of `whole_lines`, with at least the `count` lines that follow it, if there are so many."""
    held: list[tuple[bytes, int]] = []
    for latest in chain(blocks, [None]):
        held += [latest] if latest else []
        while held and (not latest or sum(count_byte(block, "\n") for block, _ in held[1:]) >= count):
            block, line = held.pop(0)
            after = b"".join(text for text, _ in held)
            yield block, line, after + b"\n" * (not after.endswith(b"\n") and bool(after))


def skim(file: File, size: int = 16 << 20) -> Iterator[bytes]:
    """The first whole lines of a file, up to any damage, which the reading will meet. Of a pipe, there are none."""
    if file.size is not None:
        with suppress(VedetteError), file.open(Account()) as stream:
            for chunk in islice(chunks(stream, MAX_LINE_BYTES), size // MAX_LINE_BYTES):
                yield chunk[: chunk.rfind(b"\n") + 1]


def count_byte(block: bytes, character: str) -> int:
    """As `bytes.count`, but ten times as fast."""
    text = np.frombuffer(block, np.uint8)
    return sum(int(np.count_nonzero(text[at : at + _CACHED] == ord(character))) for at in range(0, len(text), _CACHED))
