"""From what the user named to sources: folders are searched, and each file is told by its content."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, cast

import polars as pl

from vedette.connections import SCHEMA
from vedette.errors import UsageError, VedetteError
from vedette.sources import bundles, nfcapd, zips
from vedette.sources.formats.base import Format, Options
from vedette.sources.formats.flows import ALWAYS_WRITTEN
from vedette.sources.formats.registry import NAME_LOGS
from vedette.sources.formats.suricata import Suricata
from vedette.sources.json_recognition import eve_names
from vedette.sources.known_files import CAPTURE, NAMED, SKIPPED, KnownFiles
from vedette.sources.mixed import as_queries
from vedette.sources.repeats import repeats
from vedette.sources.siblings import Siblings
from vedette.sources.source import Parquet, Source, Text
from vedette.sources.streams import File, Unrecognised

# How Zeek and zeekctl name a name log: dns.log, dns.log.gz, dns.10:00:00-11:00:00.log.gz.
NAME_LOG_FILE = re.compile(rf"({'|'.join(NAME_LOGS)})(?:[._-]\d[\d:._-]*)?\.(?:log|json)(?:[._-].*)?")
HALF_YEAR = timedelta(days=183)


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    captures: list[File] = field(default_factory=list)
    name_logs: list[Source] = field(default_factory=list)
    events: list[pl.DataFrame] = field(default_factory=list)  # of the lookups and leases that were given as frames
    bad_name_logs: list[VedetteError] = field(default_factory=list)
    damaged: list[VedetteError] = field(default_factory=list)  # of files that cannot be opened, among others that can
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # why, for each file that is not read
    known: KnownFiles = field(default_factory=KnownFiles)


def find(paths: list[Path], options: Options, known: KnownFiles | None = None) -> Found:
    """Everything to read under `paths`, but for files that stay `known.unopened`. One named twice is read once."""
    found, seen = Found(known=known or KnownFiles()), set[Path]()
    empty = [path for path in paths if path.is_file() and not path.stat().st_size]
    if len(empty) < len(paths):  # a log that has just been rotated must not keep the others from being read
        found.skipped += [f"{path} is empty" for path in empty]
        paths = [path for path in paths if path not in empty]
    listed = {path: list(files_in(path)) if path.is_dir() and str(path) != "-" else [path] for path in paths}
    copies = set(repeats([file for files in listed.values() for file in files]))
    found.skipped += [f"{copy} repeats another log" for copy in sorted(copies)]
    siblings = Siblings(options)
    named = [path for path, files in listed.items() if files == [path]]
    entries = (entry for path in listed.keys() - named for entry in path.iterdir())
    links = (entry for entry in entries if entry.is_symlink() and entry.is_dir() and entry not in paths)
    found.skipped += sorted(f"{link} is a link to a folder; name it too, to have it read" for link in links)
    found.known.choose([named, *(files for path, files in listed.items() if files != [path])], options)
    for path, files in listed.items():
        files = [
            file for file in files if not (file in found.known.unopened or file in copies or _is_repeat(file, seen))
        ]
        for each in _open_all(path, files, siblings, found):
            if isinstance(each, Source):
                (found.name_logs if each.format.kind == "names" else found.sources).append(each)
            else:
                found.captures.append(each)
                found.known.add(each, CAPTURE)
    if found.damaged and not (found.captures or any(each.format.kind == "connections" for each in found.sources)):
        raise found.damaged[0]
    _add_eve_names(found)
    _add_mixed_names(found)
    _settle_years(found)
    found.skipped += [f"{path} was skipped before" for path, kind in found.known.unopened.items() if kind == SKIPPED]
    for source in found.sources + found.name_logs:
        found.known.add(source.file, f"{source.format.name} ({' '.join(sorted(source.format.columns))})")
    return found


def add_queries(found: Found) -> None:
    """With no traffic at all, a resolver's log is read as traffic too."""
    for log in found.name_logs:
        if isinstance(log, Text) and log.format.stands_alone:
            if log.file.size is None:
                raise VedetteError(f"{log.name} is a {log.format.name}, which must be given as a file, not a pipe")
            found.sources.append(log.read_by(as_queries(log.parser)))


def settle_names(found: Found) -> None:
    """Take the name columns that `flows` writes for any input as absent, if they are the only ones and empty."""
    siblings: dict[Format, list[Source]] = {}
    for source in found.sources:
        siblings.setdefault(source.format, []).append(source)
    for kind, own in siblings.items():
        names = tuple(name for name in kind.columns if name not in SCHEMA)
        if kind.kind != "connections" or not names or not set(names) <= set(ALWAYS_WRITTEN):
            continue
        for source, whole in zip(own, bundles.parsed(own), strict=True):
            if any(whole.rows[name].count() for name in names) if whole else source.has_values(names):
                found.known.add(source.file, NAMED)
                break
        else:
            kind.lacks = names


def _add_eve_names(found: Found) -> None:
    """Suricata's name events are read in a pass of their own, as they come long before their flows."""
    logs = [source for source in found.sources if isinstance(source, Text) and isinstance(source.format, Suricata)]
    if not (named := next((log for log in logs if log.shows_name_events()), None)):
        return
    found.known.add(named.file, NAMED)
    parsers = {kind: eve_names(flows) for kind, flows in {log.format: log.parser for log in logs}.items()}
    for log in logs:
        if log.file.size is None:
            found.notes.append(f"Names are not read from {log.name}, a pipe; give eve.json as a file, or use --follow.")
        else:
            found.name_logs.append(log.read_by(replace(parsers[log.format], name=log.name)))
            cast(Suricata, log.format).has_names = True


def _add_mixed_names(found: Found) -> None:
    for log in (source for source in found.sources if isinstance(source, Text)):
        if (name_logs := log.name_logs()) and log.file.size is None:
            found.notes.append(f"Names are not read from {log.name}, a pipe; give it as a file, or use --follow.")
        else:
            found.name_logs += name_logs


def _settle_years(found: Found) -> None:
    """A log without years is of about the time of the traffic beside it, though it may have been copied since."""
    if not (yearless := [each for each in found.sources + found.name_logs if each.format.lacks_year]):
        return
    starts: list[Any] = []
    for source in found.sources:
        with suppress(VedetteError):  # the reading will meet it
            if source not in yearless and source.file and source.file.size and (rows := source.glance()) is not None:
                starts.append(rows["ts"].median())
    starts += [datetime.fromtimestamp(file.first_time, UTC) for file in found.captures if file.first_time]
    for log in yearless if starts else ():
        log.format.written = min(log.format.written or datetime.now(UTC), max(starts) + HALF_YEAR)


def _is_repeat(path: Path, seen: set[Path]) -> bool:
    known = (place := path.resolve()) in seen
    seen.add(place)
    return known


def files_in(folder: Path) -> Iterator[Path]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise VedetteError(f"{folder}: cannot be read: {error.strerror}") from error
    for entry in entries:
        # Zeek's `current` is a link to a folder of logs still being written, and nfcapd's is such a file.
        if entry.name.startswith((".", "nfcapd.current")):
            continue
        if Path(entry).is_file() if entry.is_symlink() else entry.is_file():  # a link may lead in a circle
            yield folder / entry.name
        elif entry.is_dir(follow_symlinks=False):
            yield from files_in(folder / entry.name)


def _open_all(given: Path, files: list[Path], siblings: Siblings, found: Found) -> list[Source | File]:
    """The files of one argument. In a folder or an archive, those that are not traffic may be skipped."""
    opened, reasons, faults = list[Source | File](), list[str](), len(found.damaged + found.bad_name_logs)
    is_folder = given.is_dir() and str(given) != "-"
    for path, member in _entries(files, found):
        is_folder |= member is not None
        try:
            opened.append(_recognised(File(path, member), siblings))
        except VedetteError as error:
            is_name_log = NAME_LOG_FILE.fullmatch(Path(member or path).name) and path.is_file() and path.stat().st_size
            is_foreign = isinstance(error, Unrecognised | UsageError) and not is_name_log
            found.known.add(path, SKIPPED if is_foreign else f"damaged: {path}")  # alone of its kind, so opened again
            if is_name_log:
                found.bad_name_logs.append(error)  # the connections can do without it
            elif is_foreign and is_folder:
                reasons.append(str(error))
            elif is_foreign or not path.is_file():
                raise
            else:
                found.damaged.append(error)
    if not is_folder:
        return opened
    sources = [each for each in opened if isinstance(each, Source)]
    tables = [each for each in sources if each.format.kind == "table"]
    # Beside a sensor's logs, a spreadsheet of connections is likelier a report on them than more traffic.
    guessed = [each for each in sources if each.format.guessed]
    names = sum(each.format.kind == "names" for each in sources)
    tables += guessed if len(tables) + len(guessed) + names < len(opened) else []
    if len(tables) < len(opened):
        reasons += [f"{table.name} is a table among traffic" for table in tables]
        opened = [each for each in opened if each not in tables]
    has_faults = len(found.damaged + found.bad_name_logs) > faults
    if not opened and not has_faults and (reasons or not any(files_in(given))):
        raise VedetteError(
            f"{given} holds no capture, connection log or table" + "".join(f" ({why})" for why in reasons[:1])
        )
    found.skipped += reasons
    return opened


def _entries(files: list[Path], found: Found) -> Iterator[tuple[Path, str | None]]:
    """Each file, or each member if it is a zip archive."""
    for path in files:
        try:
            members = zips.members(path)
        except VedetteError as error:
            found.damaged.append(error)
            continue
        copies = repeats([Path(member) for member in members or ()])
        found.skipped += [f"{path}/{copy} repeats another log" for copy in copies]
        yield from [(path, member) for member in members if Path(member) not in copies] if members else [(path, None)]


def _recognised(file: File, siblings: Siblings) -> Source | File:
    """A capture stays a `File`, since all captures are read together."""
    if file.head.startswith(Parquet.MAGIC):
        return Parquet(file, siblings.options)
    if file.head.startswith(nfcapd.MAGICS):
        return nfcapd.Nfcapd(file, siblings.options)
    if file.may_be_capture:
        from vedette.packets.containers import is_capture
        from vedette.packets.decoding import first_time

        if is_capture(file.head):
            file.first_time = first_time(file.head)
            file.forget_head()
            return file
    source = Text(file, siblings)
    file.forget_head()
    return source
