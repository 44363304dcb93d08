"""Small logs of one format are parsed together, since a parse costs as much to begin as a thousand rows do.

Each file still gets its own rows and counts. One with a fault is left out, to be read by itself.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.errors import VedetteError
from vedette.sources.formats.base import LINE, SKIPPED, Tally
from vedette.sources.source import Parsed, Source, Text
from vedette.sources.streams import count_byte
from vedette.threads import in_parallel

BUNDLE_BYTES = 6 << 20
_ALONE_IN_BUNDLE = 6  # files, at most, that are parsed by themselves


class _Body(NamedTuple):
    source: Text
    text: bytes
    first_line: int


def parsed(sources: list[Source]) -> Iterator[Parsed | None]:
    """For each source in turn, all of it; or None if it is large, faulty or the only small one."""
    if len(small := dict.fromkeys(source for source in sources if source.may_be_small)) <= 1:
        return (None for _ in sources)
    results = chain.from_iterable(in_parallel(_parse, _bundles(small)))
    return (next(results) if source in small else None for source in sources)


def _bundles(sources: Collection[Source]) -> Iterator[dict[Source, _Body | None]]:
    """A source without siblings has no body there, and is parsed by itself."""
    siblings = Counter(source.format for source in sources)
    bundle, size = dict[Source, _Body | None](), 0
    for source in sources:
        bundle[source], length = None, BUNDLE_BYTES // _ALONE_IN_BUNDLE
        if isinstance(source, Text) and siblings[source.format] > 1 and (body := source.small_body()):
            bundle[source], length = _Body(source, *body), len(body[0])
        if (size := size + length) >= BUNDLE_BYTES:
            yield bundle
            bundle, size = {}, 0
    yield bundle


def _parse(bundle: dict[Source, _Body | None]) -> list[Parsed | None]:
    results: dict[Source, Parsed] = {}
    for kind in dict.fromkeys(source.format for source, body in bundle.items() if body):
        results |= _parse_siblings([body for source, body in bundle.items() if body and source.format is kind])
    return [results.get(source) if body else source.whole() for source, body in bundle.items()]


def _parse_siblings(bodies: list[_Body]) -> dict[Source, Parsed]:
    starts = np.cumsum([0, *(count_byte(body.text, "\n") for body in bodies)])
    tally = _Tallies(Account(), "", bodies=bodies, starts=starts, own=[Account() for _ in bodies])
    try:
        rows = bodies[0].source.parser.read(b"".join(body.text for body in bodies), 0, tally)
    except VedetteError:  # it comes again, with its place
        return {}
    spans = pairwise(np.searchsorted(rows.drop_in_place(LINE).to_numpy(), starts).tolist())
    return {
        body.source: Parsed(rows.slice(start, end - start), account)
        for body, account, (start, end) in zip(bodies, tally.own, spans, strict=True)
        if account
    }


@dataclass(kw_only=True)
class _Tallies(Tally):
    """Counts each line into its own file's account. A file loses that if a row of it is bad."""

    keeps_lines: ClassVar[bool] = True
    bodies: list[_Body]
    starts: np.ndarray  # the number of each file's first line among all, and of the end
    own: list[Account | None] = field(default_factory=list)

    def count(self, what: str, lines: pl.Series, value: object = None) -> None:
        numbers = lines.to_numpy()
        files = np.searchsorted(self.starts, numbers, "right") - 1
        for at, first, count in zip(*np.unique(files, return_index=True, return_counts=True), strict=True):
            if value is not None or what.startswith(SKIPPED):
                self.own[at] = None
            elif account := self.own[at]:
                line = numbers[first] - self.starts[at] + self.bodies[at].first_line
                account.count(what, int(count), f"{self.bodies[at].source.name}, {self.unit} {line}")
