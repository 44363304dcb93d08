"""The logs at a path, and how far each has been read, through rotation, truncation and restarts."""

import logging
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from vedette.account import Account
from vedette.errors import VedetteError
from vedette.file_stamp import is_replaced, stamp
from vedette.sensor.logs import CONNECTIONS, FINISHED, Block, Log, Mark, flow_records, identify
from vedette.sources import zips
from vedette.sources.formats.base import Options
from vedette.sources.formats.registry import NAME_LOGS
from vedette.sources.opening import NAME_LOG_FILE, files_in
from vedette.sources.repeats import repeats
from vedette.sources.streams import File, NothingYet, Unrecognised
from vedette.sources.times import RepeatedHour

_SPARE_MARKS = 1000  # of logs that are gone, and may come back compressed
_STALE_SECONDS = 60.0  # a damaged file that is younger may still be in the making
_REFUSED_BYTES = 1024  # by which a file that is no log is known again
_DAY = 86400

_log = logging.getLogger("vedette")


class Pending(NamedTuple):
    path: Path
    stamp: str
    log: Log


class _Held(NamedTuple):
    """A log that is kept open, so that it can be read to its end wherever it goes."""

    log: Log
    stream: BinaryIO
    start: int  # of its content, after any hole


class LogFiles:
    """A folder's logs; or one log, the name logs beside it if it is Zeek's conn.log, and their rotated copies."""

    def __init__(self, path: Path, account: Account, options: Options | None = None) -> None:
        self.path, self.account, self._options = path, account, options or Options()
        self.marks: dict[str, Mark] = {}  # by a log's identity, the latest read last
        self.done: dict[str, str] = {}  # the stamps of files with nothing left to read, and their identities
        self.listing_seconds = 0.0
        self.is_alone = True  # whether no other source has connections
        kinds = NAME_LOGS if path.name.startswith("conn.") else ()
        self._current = [path, *(path.with_name(kind + path.name.removeprefix("conn")) for kind in kinds)]
        self._known: dict[Path, Log] = {}
        self._refused: dict[Path, bytes] = {}  # how files start that are no logs
        self._damaged = deque[Path](maxlen=100)
        self._held: dict[str, _Held] = {}
        self._repeated_hours: dict[str, RepeatedHour] = {}  # by kind, since a rotation may fall in that hour
        self._headers: dict[str, bytes] = {}
        self._since = time.time() - _DAY

    @property
    def kinds(self) -> list[str]:
        """Of the logs that are being read."""
        return list(self._held)

    def skip_rotated(self, *, only_names: bool) -> None:
        """Leave unread the rotated copies that are there now."""
        pending = [each for each in self.pending() if not only_names or each.log.kind != CONNECTIONS]
        current = {each.log.identity for each in pending if each.path in self._current}
        self.marks = {each.log.identity: FINISHED for each in pending if each.log.identity not in current} | self.marks

    def read(self, kind: str, pending: list[Pending]) -> Iterator[Block]:
        """What is new in the logs of one kind."""
        if held := self._held.get(kind):
            with suppress(VedetteError):  # it comes again below, with the file's name
                held.stream.seek(held.start)
                yield from self._lines(held.log, held.stream)
        for path, state, log in (each for each in pending if each.log.kind == kind):
            try:
                if self.marks.get(log.identity) != FINISHED:
                    yield from self._file(path, log)
            except (VedetteError, OSError) as error:
                if not self._give_up(path, state, error):
                    return  # later files wait, to keep the order
            if is_replaced(path, state):
                return
            self.done[state] = log.identity

    def close(self) -> None:
        for held in self._held.values():
            held.stream.close()

    def state(self) -> dict[str, Any]:
        present = set(self.done.values())
        for identity in [identity for identity in self.marks if identity not in present][:-_SPARE_MARKS]:
            del self.marks[identity]
        headers = [[kind, header.hex()] for kind, header in self._headers.items()]
        return {"marks": self.marks, "done": self.done, "headers": headers, "since": self._since}

    def restore(self, state: dict[str, Any], *, same_path: bool) -> None:
        """A log is known by its content, so the marks hold for another path too."""
        self.marks |= {identity: Mark(*mark) for identity, mark in state["marks"].items()}
        if same_path:
            self.done, self._since = state["done"], state["since"]
            self._headers = {kind: bytes.fromhex(header) for kind, header in state["headers"]}

    def paths(self) -> list[Path]:
        if self.path.is_dir():
            current = self.path / "current"  # Zeek's link to the logs that it is writing
            files = [*files_in(self.path), *(files_in(current) if current.is_symlink() and current.is_dir() else ())]
            repeated = set(repeats(files))
            return [file for file in files if file not in repeated]
        folder = self.path.absolute().parent
        places = [folder]
        if folder.name == "current":  # zeekctl moves each log from here to a folder for the day
            places += [day for day in folder.parent.glob("????-??-??") if day.stat().st_mtime > self._since]
        patterns = (rf"{re.escape(path.name)}[._-].+|{re.escape(path.stem)}[._-]\d.*" for path in self._current)
        rotated = re.compile("|".join(patterns))
        copies: list[Path] = []
        for place in places:
            with suppress(FileNotFoundError):  # zeekctl takes its spool folder away as Zeek stops
                copies += [path for path in place.iterdir() if rotated.fullmatch(path.name)]
        return [self.path, *filter(Path.is_file, self._current[1:] + copies)]

    def pending(self) -> list[Pending]:
        """The logs that have changed, with their stamps, in the order in which they were written."""
        began = time.monotonic()
        try:
            states = {path: state for path in self.paths() if (state := stamp(path))}
        except (VedetteError, FileNotFoundError) as error:
            if isinstance(error.__cause__ or error, FileNotFoundError):  # a folder was removed as it was being listed
                return []
            raise
        self.listing_seconds = time.monotonic() - began
        self.done = {state: self.done[state] for state in states.values() if state in self.done}
        self._refused = {path: start for path, start in self._refused.items() if path in states}
        changed = [path for path, state in states.items() if state not in self.done]
        if not changed:
            self._since = time.time() - _DAY
            return []
        pending = []
        for path in changed:
            try:
                log = self._identify(path)
            except (VedetteError, OSError) as error:
                if not self._give_up(path, states[path], error):
                    return []
                log = None
            if is_replaced(path, states[path]):
                return []
            if log:
                pending.append(Pending(path, states[path], log))
            else:
                self.done[states[path]] = ""
        pending = self._without_reports(pending)
        self._known = {path: log for path, _, log in pending}
        # A file that was begun is finished first, and the one that is being written comes last.
        pending.sort(
            key=lambda it: (it.path in self._current, it.log.identity not in self.marks, it.log.began, it.path)
        )
        return pending

    def _without_reports(self, pending: list[Pending]) -> list[Pending]:
        """Beside a sensor's logs, a table that only its column names make connections is not more traffic."""
        logs = [*(each.log for each in pending), *(held.log for held in self._held.values())]
        if not any(log.kind == CONNECTIONS and not log.is_guessed for log in logs):
            return pending
        for path, state, _ in (each for each in pending if each.log.is_guessed):
            self.account.count("files skipped", place=f"{path} is a table among traffic")
            self.done[state], self._refused[path] = "", File(path).head[:_REFUSED_BYTES]
        return [each for each in pending if not each.log.is_guessed]

    def _identify(self, path: Path) -> Log | None:
        file = _content(path)
        if (known := self._known.get(path)) and file.head.startswith(known.opening) and not known.is_provisional:
            return known
        if file.head[:_REFUSED_BYTES] == self._refused.get(path):
            return None
        header = self._headers.get(_kind_by_name(path), b"")
        try:
            return identify(file, self._options, header, alone=self.is_alone and not self.path.is_dir())
        except NothingYet as error:
            if path not in self._refused and path == self.path:
                _log.warning("%s; waiting for some.", error)
            elif path not in self._refused:
                self.account.count("files skipped", place=str(error))
            self._refused[path] = b""
            return None
        except Unrecognised as error:
            if path == self.path:
                raise
            if path not in self._refused:
                self.account.count("files skipped", place=str(error))
            self._refused[path] = file.head[:_REFUSED_BYTES]
            return None

    def _give_up(self, path: Path, state: str, error: Exception) -> bool:
        """Whether to leave a file that cannot be read, rather than look again soon."""
        if stamp(path) != state:
            return False
        is_refused = isinstance(error.__cause__ or error, PermissionError)
        if path == self.path or (is_refused and _kind_by_name(path) == CONNECTIONS):
            raise error
        if "cut short" in str(error) and abs(time.time() - path.stat().st_ctime) < _STALE_SECONDS:
            return False
        if path not in self._damaged:
            self._damaged.append(path)
            _log.warning("%s. The rest of that file is skipped.", error)
        return True

    def _file(self, path: Path, log: Log) -> Iterator[Block]:
        if not log.parser:
            block = flow_records(path, log, self.account)
            self.marks[log.identity] = FINISHED
            yield block
        elif (file := _content(path)).plain:
            if log.kind in self._held:
                self._held[log.kind].stream.close()
            self._held[log.kind] = held = _Held(log, path.open("rb"), file.hole)
            held.stream.seek(file.hole)
            yield from self._lines(log, held.stream)
        elif file.head.startswith(log.opening):
            with file.open(Account()) as stream:
                yield from self._lines(log, stream)

    def _lines(self, log: Log, stream: BinaryIO) -> Iterator[Block]:
        assert log.parser
        for note in log.parser.format.notes:
            self.account.note(note)
        in_order = self._repeated_hours.setdefault(log.kind, log.parser.format.repeated_hour())
        for block, reached in log.blocks(stream, self.marks.get(log.identity, Mark()), self.account):
            block = block._replace(rows=in_order(block.rows))
            if log.kind != CONNECTIONS and block.events is not None:
                block = block._replace(events=in_order(block.events))
            self.marks.pop(log.identity, None)
            self.marks[log.identity], self._headers[log.kind] = reached, b"".join(log.parser.preamble)
            yield block


def _content(path: Path) -> File:
    """A zip archive of one file is that file, compressed."""
    file = File(path)
    members = zips.members(path) if file.head.startswith(zips.MAGIC) else None
    return File(path, members[0]) if members and len(members) == 1 else file


def _kind_by_name(path: Path) -> str:
    match = NAME_LOG_FILE.fullmatch(path.name)
    return NAME_LOGS[match[1]].name if match else CONNECTIONS
