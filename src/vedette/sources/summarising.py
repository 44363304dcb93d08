"""Summaries of an input's connections, made where each file is read: on a cluster, by its workers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import polars as pl

from vedette.account import Account
from vedette.connections import Traffic
from vedette.sources.readers import Frames, Opener, Reader, Reading

Summarise = Callable[[pl.DataFrame], pl.DataFrame]


class Summaries(NamedTuple):
    """`make` can be pickled. `take` gets each row's summary before the row is given, in the thread that reads."""

    make: Summarise
    take: Callable[[pl.DataFrame], None]

    def of_files(self, reader: Reader, prepare: Summarise) -> Reader:
        """For input whose rows are those of its files, once `prepare` has been applied."""

        def taken(opener: Opener, others: int) -> Frames:
            for rows, summary in opener(others):
                self.take(summary)
                yield (rows,)

        def read(readings: list[Reading], account: Account) -> list[Opener]:
            both = [each._replace(read=partial(_with_summaries, each, prepare, self.make)) for each in readings]
            return [partial(taken, opener) for opener in reader(both, account)]

        return read

    def of_stream(self, batches: Iterator[Traffic]) -> Iterator[Traffic]:
        """For any other input. Its lookups are summarised too."""
        for batch in batches:
            for rows in batch.frames:
                self.take(self.make(rows))
            yield batch


def _with_summaries(reading: Reading, prepare: Summarise, make: Summarise, account: Account, others: int) -> Frames:
    return ((rows, make(prepare(rows))) for (rows,) in reading.read(account, others))
