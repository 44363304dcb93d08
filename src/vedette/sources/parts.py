"""Sources as parts of one stream: when each begins, and its rows in order."""

from contextlib import suppress
from functools import partial

from vedette.account import Account
from vedette.errors import VedetteError
from vedette.names.events import ID
from vedette.sources import bundles, naming, ordering, streams
from vedette.sources.ordering import Batches, Part
from vedette.sources.readers import Frames, Opener, Reader, Reading, read_here
from vedette.sources.source import Parsed, Source

_MAX_SHARES = 32  # of one block, among files that are open at once
_KEPT_BYTES, _KEPT_NAME_BYTES = 128 << 20, 32 << 20  # of small files' rows of one kind, so as not to parse them twice
_CELL_BYTES = 8
_AT_ONCE = (0, 0)  # the beginning of a part that is opened first, and merged as need be


Failures = dict[str, VedetteError]  # by a source's name


def of_logs(sources: list[Source], account: Account, reader: Reader, failures: Failures | None) -> list[Part]:
    """A part for each source. With `failures`, damage is put there, and ends only its own part.

    Without, the source is alone in the input, and need not say when it begins.
    """
    parts = _parts(sources, account, reader, {} if failures is None else _survey(sources, _KEPT_BYTES))
    if failures is None:
        return list(parts.values())

    def guarded(part: Part, name: str, others: int) -> Batches:
        try:
            yield from part.batches(others)
        except VedetteError as error:
            failures[name] = error

    return [part._replace(batches=partial(guarded, part, source.name)) for source, part in parts.items()]


def of_name_logs(logs: list[Source], account: Account, reader: Reader) -> list[Part]:
    """As `of_logs`, but damage ends only its own log."""
    parts = _parts(logs, account, reader, _survey(logs, _KEPT_NAME_BYTES) if len(logs) > 1 else {})

    def guarded(part: Part, others: int) -> Batches:
        return naming.guarded(part.batches(others + 1), account)

    return [part._replace(batches=partial(guarded, part)) for part in parts.values()]


def paired(sources: list[Source], account: Account, reader: Reader, failures: Failures | None) -> Part:
    """Flow records from all these files, joined into connections."""
    from vedette.sources.pairing import Pairing  # which loads Numba

    parts = of_logs(sources, account, reader, failures)

    def batches(_: int) -> Batches:
        pairing = Pairing(account, lacks={name for source in sources for name in source.format.lacks})
        for records in ordering.gathered(ordering.joined(parts)):
            yield pairing.feed(records)
        yield pairing.flush()

    return Part(min(part.earliest for part in parts), min(part.start for part in parts), batches)


def _survey(sources: list[Source], room: int) -> dict[Source, Parsed]:
    """Give each source its `beginning`. Returns those that were parsed whole for it, as far as there is `room`."""
    unknown, kept = [source for source in sources if not source.beginning], {}
    for source, whole in zip(unknown, bundles.parsed(unknown), strict=True):
        with suppress(VedetteError):  # it comes again in the reading
            source.beginning = _beginning(source, whole)
        if whole and (room := room - _CELL_BYTES * whole.rows.height * whole.rows.width) >= 0:
            kept[source] = whole
    return kept


def _beginning(source: Source, whole: Parsed | None) -> tuple[int, int]:
    if source.file and source.file.size is None:  # a pipe cannot be looked into and read again
        return _AT_ONCE
    first = whole.rows.head(source.format.glance_rows) if whole else source.glance()
    return _AT_ONCE if first is None or first.is_empty() else ordering.beginning(first, source.is_export)


def _parts(sources: list[Source], account: Account, reader: Reader, kept: dict[Source, Parsed]) -> dict[Source, Part]:
    """In the order in which they must be opened."""
    beginnings = {source: source.beginning or _AT_ONCE for source in sources}
    sources = sorted(sources, key=lambda source: beginnings[source][1])
    openers = reader(list(map(_reading, sources)), account)
    if reader is read_here:
        openers = _bundled(sources, openers, account, kept)
    return {
        one: Part(*beginnings[one], partial(_batches, opener)) for one, opener in zip(sources, openers, strict=True)
    }


def _bundled(
    sources: list[Source], openers: list[Opener], account: Account, kept: dict[Source, Parsed]
) -> list[Opener]:
    """The openers, with small files taken from their bundles."""
    wholes = bundles.parsed([source for source in sources if source not in kept])

    def frames(source: Source, opener: Opener, others: int) -> Frames:
        if not (whole := kept.pop(source, None) or next(wholes)):
            return opener(others)
        account.bytes_read += (source.file and source.file.size) or 0
        return _in_order(source, source.checked([whole], account), account)

    return [partial(frames, *pair) for pair in zip(sources, openers, strict=True)]


def _reading(source: Source) -> Reading:
    return Reading([source.file] if source.file and source.file.size is not None else [], partial(_read, source))


def _read(source: Source, account: Account, others: int) -> Frames:
    is_joined = source.format.kind == "connections" and ID in source.format.fields
    size = streams.BLOCK_BYTES * 3 // 2 if is_joined else streams.BLOCK_BYTES  # names add to the fixed cost of a batch
    return _in_order(source, source.batches(account, size // min(1 + others, _MAX_SHARES)), account)


def _in_order(source: Source, batches: Batches, account: Account) -> Frames:
    if source.format.shuffled:
        return ((rows,) for rows in ordering.by_time(batches, source.name))
    return ((rows,) for rows in ordering.in_order(batches, source.name, account, source.is_export))


def _batches(opener: Opener, others: int) -> Batches:
    return (rows for (rows,) in opener(others))
