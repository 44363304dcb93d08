"""Traffic kept for a second pass, since the input may be a pipe: in memory, or if there is much, in a private file."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from vedette.connections import Traffic
from vedette.errors import VedetteError
from vedette.files import filling_temporary
from vedette.sources.packing import pack, unpack

MEMORY_ROWS = 1_000_000  # connections and lookups; about 250 MB


class Spool:
    """Batches of traffic that can be read again."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._held, self._written = stream, list[Traffic](), 0
        self.failure: VedetteError | None = None

    def fill(self, batches: Iterable[Traffic]) -> Iterator[Traffic]:
        """Keep each batch and pass it on. Damage after the first connection only ends them, as the `failure`."""
        connections = rows = 0
        try:
            for batch in batches:
                connections += len(batch.connections)
                self._held.append(batch)
                if (rows := rows + sum(len(frame) for frame in batch if frame is not None)) > MEMORY_ROWS:
                    while self._held:
                        self._write(self._held.pop(0))
                yield batch
        except VedetteError as error:
            if not connections:
                raise
            self.failure = error

    def __iter__(self) -> Iterator[Traffic]:
        yield from self._held
        self._stream.seek(0)
        for _ in range(self._written):
            connections, lookups = pickle.load(self._stream)  # the file has no name, so nobody else wrote it
            yield Traffic(unpack(connections), lookups and unpack(lookups))

    def _write(self, batch: Traffic) -> None:
        packed = [None if frame is None else pack(frame) for frame in batch]
        with filling_temporary(self._stream, "the traffic for a second pass"):
            pickle.dump(packed, self._stream, pickle.HIGHEST_PROTOCOL)
        self._written += 1


@contextmanager
def spooled() -> Iterator[Spool]:
    with tempfile.SpooledTemporaryFile(1) as stream:  # no file is made unless it is needed
        yield Spool(stream)
