"""A table sorted by `subject`, in a file from which one subject's rows are read in a third of a millisecond.

The file is small compressed Arrow streams, then their index as JSON, then that index's length. The index stays in
memory. Parquet took four times as long, parsing its footer at every read, and a page reads a file for each day.
"""

import json
import os
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl

from vedette.files import write_atomically

BLOCK_ROWS = 2048
_LENGTH_BYTES = 8


class Block(NamedTuple):
    first: str  # subject
    last: str
    offset: int
    size: int
    checksum: int


@dataclass(frozen=True, eq=False)
class BlockFile:
    """A damaged one raises OSError."""

    path: Path
    about: dict[str, Any]  # the caller's own, as JSON
    blocks: list[Block]

    @classmethod
    def write(cls, path: Path, rows: pl.DataFrame, about: dict[str, Any]) -> Self:
        order = pl.Enum(rows["subject"].unique().sort())  # numbers sort several times faster than text does
        rows, blocks, offset = rows[rows["subject"].cast(order).to_physical().arg_sort()], [], 0
        with write_atomically(path) as stream:
            for part in rows.iter_slices(BLOCK_ROWS):
                # The oldest layout of text is the one that leaves the other rows' strings out of a slice.
                content = part.write_ipc_stream(
                    None, compression="zstd", compat_level=pl.CompatLevel.oldest()
                ).getvalue()
                blocks.append(Block(part["subject"][0], part["subject"][-1], offset, len(content), zlib.crc32(content)))
                offset += stream.write(content)
            index = zlib.compress(json.dumps([about, blocks]).encode())
            stream.write(index + len(index).to_bytes(_LENGTH_BYTES))
        return cls(path, about, blocks)

    @classmethod
    def open(cls, path: Path) -> Self:
        with path.open("rb") as stream:
            end = stream.seek(-_LENGTH_BYTES, os.SEEK_END)
            stream.seek(max(end - int.from_bytes(stream.read()), 0))
            try:
                about, blocks = json.loads(zlib.decompress(stream.read()))
                return cls(path, about, [Block(*block) for block in blocks])
            except (zlib.error, TypeError, ValueError) as error:
                raise OSError(f"{path} is damaged") from error

    def read(self, subjects: Iterable[str] | None = None) -> list[pl.DataFrame]:
        """The blocks that may hold these subjects, or all. They hold others too."""
        places: Iterable[int] = range(len(self.blocks))
        if subjects is not None:
            places = sorted({place for subject in subjects for place in self._places(subject)})
        frames = []
        with self.path.open("rb", buffering=0) as stream:
            for block in (self.blocks[place] for place in places):
                content = os.pread(stream.fileno(), block.size, block.offset)
                if zlib.crc32(content) != block.checksum:
                    raise OSError(f"{self.path} is damaged")
                frames.append(pl.read_ipc_stream(content))
        return frames

    def _places(self, subject: str) -> range:
        start = bisect_left(self.blocks, subject, key=attrgetter("last"))
        return range(start, bisect_right(self.blocks, subject, key=attrgetter("first")))
