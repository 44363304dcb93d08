"""Workers decompress, parse and summarise. The stages that depend on the order of the rows run here."""

import logging
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from vedette.detector.facade import Detector
from vedette.detector.pipeline import Pipeline, Step
from vedette.distributed.reader import read_on
from vedette.distributed.workers import LOCAL, connect
from vedette.sources.readers import read_here
from vedette.sources.reading import Input
from vedette.text import counted

_log = logging.getLogger("vedette")


@contextmanager
def shared(address: str, source: Input) -> Iterator[Input]:
    """In this block, `source` is read by the workers of the Dask scheduler at `address`, or by "local" ones."""
    if why := _why_local(source):
        if address != LOCAL:
            with connect(address):  # a wrong address should not pass unnoticed until the input changes
                pass
        _log.warning("This input is read here, not by workers: %s.", why)
        yield source
        return
    with connect(address) as workers:
        _log.info("Reading with %s.", counted(workers.count, "worker"))
        source.reader = partial(read_on, workers)
        try:
            yield source
        finally:
            source.reader = read_here


def detect(address: str, pipeline: Pipeline, source: Input, *, ids: bool = False) -> Generator[Step, None, None]:
    """As `pipeline.run(source)`."""
    with shared(address, source):
        yield from pipeline.run(source, ids=ids)


def train(address: str, source: Input, **settings: Any) -> Detector:
    """As `Detector.train`."""
    with shared(address, source):
        return Detector.train(source, **settings)


def _why_local(source: Input) -> str | None:
    if source.kind != "connections":
        return "it is a feature table"
    return "it comes from a pipe or from memory" if all(file.size is None for file in source.files) else None
