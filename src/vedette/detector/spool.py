"""Traffic kept for a second pass, since the input may be a pipe: in memory, or if there is much, in a private file."""

import io
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import polars as pl

from vedette.connections import Traffic
from vedette.errors import VedetteError

MEMORY_ROWS = 1_000_000  # connections and lookups; about 250 MB


class Spool:
    """Batches of traffic that can be read again."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._held, self._sizes = stream, list[Traffic](), list[tuple[int, ...]]()
        self.failure: VedetteError | None = None

    def fill(self, batches: Iterable[Traffic]) -> Iterator[Traffic]:
        """Keep each batch and pass it on. Damage after the first connection only ends them, as the `failure`."""
        connections = rows = 0
        try:
            for batch in batches:
                connections += len(batch.connections)
                self._held.append(batch)
                if (rows := rows + sum(len(frame) for frame in batch if frame is not None)) > MEMORY_ROWS:
                    self._sizes += [tuple(map(self._write, each)) for each in self._held]
                    self._held = []
                yield batch
        except VedetteError as error:
            if not connections:
                raise
            self.failure = error

    def __iter__(self) -> Iterator[Traffic]:
        yield from self._held
        self._stream.seek(0)
        for sizes in self._sizes:
            connections, lookups = (pl.read_ipc(self._stream.read(size)) if size else None for size in sizes)
            assert connections is not None
            yield Traffic(connections, lookups)

    def _write(self, frame: pl.DataFrame | None) -> int:
        if frame is None:
            return 0
        frame.write_ipc(buffer := io.BytesIO(), compression="lz4")
        return self._stream.write(buffer.getbuffer())


@contextmanager
def spooled() -> Iterator[Spool]:
    with tempfile.SpooledTemporaryFile(1) as stream:  # no file is made unless it is needed
        yield Spool(stream)
