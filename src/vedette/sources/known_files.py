"""Files that an earlier reading has had need not be opened again.

The newest of each kind still is. It stands for the rest in what depends on all files, such as whether there are names.
"""

import json
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

from vedette.file_stamp import modified_in, stamp
from vedette.sources.formats.base import Options
from vedette.sources.streams import File
from vedette.version import __version__

SKIPPED, CAPTURE, NAMED = "skipped", "capture", "shows names"  # kinds; most others are a log's format and columns


class KnownFiles:
    """What each file holds, by its stamp. `stored` is an earlier `state`; it is void under other options or code."""

    def __init__(self, stored: str | None = None) -> None:
        self._stored = json.loads(stored or "{}")
        self._earlier: dict[str, str] = {}
        self._reader = ""
        self._stamps: dict[Path, str] = {}
        self._held: dict[Path, set[str]] = {}
        self.unopened: dict[Path, str] = {}  # with their kinds

    def choose(self, groups: list[list[Path]], options: Options) -> None:
        """Decide which files stay `unopened`. Each group, such as a folder, has its own newest."""
        self._reader = f"Vedette {__version__}, {replace(options, timed=False)}"
        if self._stored.get("reader") == self._reader:
            self._earlier = {stamped: kind for kind, stamps in self._stored["kinds"].items() for stamped in stamps}
        self._stamps = {path: stamp(path) for group in groups for path in group}
        kinds = {path: self._earlier.get(stamped) for path, stamped in self._stamps.items()}
        # A new capture needs the one before it, and only its packets say which that is.
        needed = (None, CAPTURE) if None in kinds.values() else (None,)
        self.unopened = {path: kind for path, kind in kinds.items() if kind and kind not in needed}
        for group in groups:
            by_age = sorted(filter(self.unopened.get, group), key=lambda path: modified_in(self._stamps[path]))
            for newest in {kinds[path]: path for path in by_age}.values():
                del self.unopened[newest]

    def add(self, file: File | Path | None, kind: str) -> None:
        """Say what an opened file holds. An archive or a mixed log holds several things."""
        if file:
            self._held.setdefault(file.path if isinstance(file, File) else file, set()).add(kind)

    def state(self, read: Container[str], limit: int) -> str:
        """For the latest `limit` files that were skipped, or whose stamps are among those `read` to their end."""
        latest = self._earlier | {self._stamps[path]: " + ".join(sorted(held)) for path, held in self._held.items()}
        kinds: dict[str, list[str]] = {}
        for stamped, kind in list(latest.items())[-limit:]:
            if stamped and (kind == SKIPPED or stamped in read):
                kinds.setdefault(kind, []).append(stamped)
        return json.dumps({"reader": self._reader, "kinds": kinds})
