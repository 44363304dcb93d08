"""What has been captured since the last checkpoint, on disk, so that a kill does not lose it.

It is not synced: it outlives the process, and after a power cut its damaged end is counted and skipped.
"""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from vedette import container
from vedette.account import Account
from vedette.errors import VedetteError
from vedette.files import private_opener
from vedette.store.history_files import CONNECTIONS, conformed

VERSION = 1

Frames = tuple[pl.DataFrame, ...]  # connections, then name events


class Spool:
    """A numbered file for each batch. `taken` is how many have been handed on, in all runs."""

    def __init__(self, folder: Path, account: Account, taken: int = 0) -> None:
        self._folder, self._account, self.taken, self.size = folder, account, taken, 0
        folder.mkdir(mode=0o700, exist_ok=True)
        self._left = [number for number in self._numbers() if number >= taken]

    def left(self) -> Iterator[Frames]:
        """What an earlier run added after its last checkpoint. It must all be taken before more is added."""
        while self._left:
            path = self._folder / str(number := self._left.pop(0))
            self.taken = number + 1
            try:
                parts = container.unpack("spool", VERSION, path.read_bytes(), str(path)).parts
            except (VedetteError, OSError):
                self._account.count("batches of captured traffic lost in a crash", place=str(path))
            else:
                yield conformed(parts["0"], CONNECTIONS), *(parts[str(at)] for at in range(1, len(parts)))

    def add(self, frames: Frames) -> None:
        content = container.pack("spool", VERSION, {}, {str(at): frame for at, frame in enumerate(frames)})
        path, self.taken, self.size = self._folder / str(self.taken), self.taken + 1, self.size + len(content)
        try:
            with open(path, "wb", opener=private_opener) as stream:
                stream.write(content)
        except OSError as error:  # the traffic is still analysed, and the store will say if the disk is full
            self._account.count("batches of captured traffic not saved for a restart", place=error.strerror)

    def release(self) -> None:
        """A checkpoint holds all that has been taken."""
        self.size = 0
        for number in self._numbers():
            if number < self.taken:
                (self._folder / str(number)).unlink(missing_ok=True)

    def _numbers(self) -> list[int]:
        return sorted(int(path.name) for path in self._folder.glob("*") if path.name.isdecimal())
