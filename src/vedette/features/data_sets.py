"""The rows that `vedette flows` writes for a data set: with features, KDD's columns, or labels from a truth table."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from vedette.features.extract import Extractor, require
from vedette.features.home import FIRST_ROWS, Home
from vedette.features.traffic import FEATURES
from vedette.kdd.view import KddView
from vedette.sources.formats.kdd import FEATURES as KDD_FEATURES
from vedette.sources.formats.traffic import ENDPOINTS
from vedette.sources.ordering import peek
from vedette.sources.reading import Input
from vedette.sources.truth import Truth
from vedette.threads import ahead


def feature_rows(source: Input, home: Home | None = None, truth: Path | None = None) -> Iterator[pl.DataFrame]:
    """Each connection's time and endpoints, the features that the networks see, and its label."""
    source.require_traffic("--features")
    batches = labelled(source, truth, community_id=False)
    if home is None:
        first, batches = peek(batches, FIRST_ROWS)
        home = None if first is None else Home.guess([first])
    extractor = Extractor(home, source.account)
    for rows in map(extractor.add, ahead(batches)):
        yield rows.select(list(dict.fromkeys([*ENDPOINTS, *(name for name in FEATURES if name in rows), "label"])))


def labelled(source: Input, truth: Path | None, **options: bool) -> Iterator[pl.DataFrame]:
    """The source's batches, labelled by the truth table if there is one."""
    if truth is None:
        return source.batches(**options)
    return Truth(truth, source).labelled(source.batches(**options))


def kdd_rows(source: Input, truth: Path | None = None) -> Iterator[pl.DataFrame]:
    """The 41 KDD-99 columns of a capture, or of a table that has them. With a truth table, also the label."""
    batches = labelled(source, truth, content=True, community_id=False)
    view = KddView(source.account)
    for batch in ahead(batches):
        rows = view.add(batch) if source.kind == "connections" else batch
        require(KDD_FEATURES, rows.columns, source.name, "--kdd needs: they come from the packets of a capture")
        yield rows.with_columns(batch["label"]) if truth else rows
