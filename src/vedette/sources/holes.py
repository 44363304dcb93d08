"""The NUL bytes at the start of a log that was truncated under a writer that keeps its offset, as Zeek does."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

START = bytes(16)  # no format that Vedette reads begins so
MAX_STREAMED = 64 << 30  # where they cannot be skipped unread; /dev/zero must end too

_ZEROS = bytes(1 << 18)
_MAX_KNOWN = 1000

_known: dict[tuple[int, int], int] = {}  # by device and inode, as a followed log is opened for every look


def read_past(stream: BinaryIO, limit: int = MAX_STREAMED) -> tuple[int, bytes]:
    """How many NUL bytes come next, and what was read after them."""
    count = 0
    while (piece := stream.read(len(_ZEROS))) == _ZEROS and count < limit:
        count += len(piece)
    rest = piece.lstrip(b"\0") or (piece if piece == _ZEROS else b"")
    return count + len(piece) - len(rest), rest


def size_in(path: Path) -> int:
    """Of the hole at the start of a file. What the file system does not store is not read."""
    with path.open("rb") as stream:
        status = os.fstat(stream.fileno())
        start = _known.get(key := (status.st_dev, status.st_ino), 0)
        if start < len(_ZEROS) or os.pread(stream.fileno(), len(START), start - len(START)) != START:
            start = 0
        with suppress(OSError):  # it is all hole, or the file system cannot say
            start = stream.seek(start, os.SEEK_DATA)
        stream.seek(start)
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        _known[key] = start = start + read_past(stream, status.st_size)[0]
        return start
