"""How much history is kept, and which hours have to go."""

import json
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Self

from vedette.store.database import Database

if TYPE_CHECKING:
    from vedette.store.history_files import File

MAX_FILES = 200_000
# Age is counted back from the latest hour from which on there is this much traffic. Wild timestamps make less.
MIN_HOURS, MIN_ROWS, MIN_SHARE = 3, 1000, 0.1  # the share of all rows, where that is fewer
_HOUR = 3600


@dataclass(frozen=True)
class Limits:
    age: float = 30 * 24 * _HOUR  # seconds
    size: int = 10**10  # bytes

    @classmethod
    def of(cls, store: Database, given: Mapping[str, float]) -> Self:
        """Those last given for this state folder, so that a run without the options deletes nothing by surprise."""
        limits = cls(**json.loads(store.get_value("history limits") or "{}") | dict(given))
        if given:
            store.set_value("history limits", json.dumps(asdict(limits)))
        return limits

    def expired(self, files: "list[File]", summaries: int) -> "tuple[list[File], list[File]]":
        """The files that are too old, and the oldest of the others for which the bytes of `summaries` leave no room."""
        if not files:
            return [], []
        now = present_hour(files)
        dates = _dates(files, now)
        old = [file for file in files if now is not None and (now - dates[file.hour] - 1) * _HOUR >= self.age]
        rest = sorted(set(files) - set(old), key=lambda file: (dates[file.hour], file.hour, file.first_row))
        total, surplus = sum(file.bytes for file in rest), 0
        share = total / (total + summaries) if total else 1  # a day's summary goes with its files
        while total > share * self.size or len(rest) - surplus > MAX_FILES:
            total, surplus = total - rest[surplus].bytes, surplus + 1
        return old, rest[:surplus]


def present_hour(files: "list[File]") -> int | None:
    """The hour that the traffic has surely reached, which for old logs is long ago. None while there is too little."""
    rows = Counter[int]()
    for file in files:
        rows[file.hour] += file.rows
    needed, total = min(MIN_ROWS, MIN_SHARE * rows.total()), 0
    for place, hour in enumerate(sorted((hour for hour in rows if hour * _HOUR <= time.time()), reverse=True), 1):
        total += rows[hour]
        if place >= MIN_HOURS and total >= needed:
            return hour
    return None


def _dates(files: "list[File]", now: int | None) -> dict[int, int]:
    """The hour by which each hour ages. One far ahead ages with the traffic that was written before it."""
    dates: dict[int, int] = {}
    latest = now
    for file in sorted(files, key=lambda file: file.first_row):
        if now is None or latest is None or file.hour <= now + 24:
            dates[file.hour] = latest = file.hour
        else:
            dates[file.hour] = latest
    return dates
