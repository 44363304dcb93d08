"""What a sensor says about itself: the daily digest, and that a source has fallen silent or is back."""

import datetime as dt
import json
import logging
import math
import secrets
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from vedette.alerts.alert import Notice
from vedette.alerts.messages import headline, tally
from vedette.incidents.wording import TIME, more
from vedette.sensor.delivery import Delivery
from vedette.store.source_status import SourceStatus
from vedette.store.store import Health, Store, unpack
from vedette.text import counted, span

_KEY = "notices"
_LISTED = 5  # incidents in a digest
_DAYS_REMEMBERED = 60
_MAX_SOURCES = 100  # that are remembered; one of an earlier run may come back
# Between two digests of one run, by a clock that cannot be stepped.
_MIN_DIGEST_SECONDS, _MAX_DIGEST_SECONDS = 12 * 3600.0, 26 * 3600.0
_SAVE_SECONDS = 60.0

_log = logging.getLogger("vedette")


class Schedule(NamedTuple):
    digest: dt.time | None = dt.time(8)  # local time
    silence: float | None = 5400.0  # seconds; longer than the hour by which many logs are rotated


DEFAULT_SCHEDULE = Schedule()


@dataclass
class _Quiet:
    last_event: float | None = None
    seconds: float = 0  # since then, while a sensor was looking
    announced: bool = False


@dataclass
class _Memory:
    days: list[str] = field(default_factory=list)  # local dates that have had their digest
    since: float = 0  # the last digest's time
    incident: int = 0  # the newest row then
    connections: dict[str, int] = field(default_factory=dict)  # by day, then
    sources: dict[str, _Quiet] = field(default_factory=dict)
    checked: float = 0


class Notices:
    """With `continuous` off it serves one run of many, as from cron, and the time between runs counts as silence."""

    def __init__(self, store: Store, delivery: Delivery, schedule: Schedule, *, continuous: bool = True) -> None:
        self._store, self._delivery, self._schedule = store, delivery, schedule
        self._checked, self._saved = time.monotonic(), -math.inf
        self._began, self._digested = self._checked, -math.inf
        self._memory = memory = _Memory(**json.loads(store.get_value(_KEY) or "{}"))
        memory.sources = {name: _Quiet(**quiet) for name, quiet in vars(memory)["sources"].items()}
        if not memory.since:
            self._start_period()
        elif not continuous:
            self._checked -= max(time.time() - memory.checked, 0)

    def check(self, health: Health) -> None:
        """Queue the notices that are due. They are stored together with the fact that they were, so none repeats."""
        now = time.monotonic()
        elapsed, self._checked = now - self._checked, now
        with self._store.writing():
            due = [notice for source in health.sources if (notice := self._silence(source, elapsed))]
            if self._is_digest_due():
                due.append(self._digest(health))
                self._start_period()
                self._digested = now
            for notice in due:
                self._delivery.announce(notice)
            if due or now > self._saved + _SAVE_SECONDS or not health.running:
                self._saved, self._memory.checked = now, time.time()
                self._memory.sources = dict(list(self._memory.sources.items())[-_MAX_SOURCES:])
                self._store.set_value(_KEY, json.dumps(asdict(self._memory)))

    def _silence(self, source: SourceStatus, elapsed: float) -> Notice | None:
        quiet = self._memory.sources.pop(source.name, None) or _Quiet(source.last_event, -elapsed)
        quiet.seconds += elapsed
        if source.last_event not in (None, quiet.last_event):
            self._memory.sources[source.name] = _Quiet(source.last_event)
            if not quiet.announced:
                return None
            _log.info("%s", said := f"{source.name} gives traffic again, after {span(quiet.seconds)} of silence.")
            return notice("silence", f"{source.name} is back", [said])
        self._memory.sources[source.name] = quiet
        if quiet.announced or quiet.seconds < (self._schedule.silence or math.inf):
            return None
        quiet.announced = True
        _log.warning("%s", said := f"{source.name} has given no traffic for {span(quiet.seconds)}.")
        advice = "Next: Attacks that only it would show go unseen. Check the program, exporter or port that feeds it."
        lines = [said, *filter(None, [source.problem]), advice]
        return notice("silence", f"{source.name} is silent", lines, warning=True)

    def _day(self) -> dt.date:
        """The local date of the latest time for a digest."""
        now = dt.datetime.fromtimestamp(time.time())
        return now.date() - dt.timedelta(days=now.time() < (self._schedule.digest or dt.time()))

    def _is_digest_due(self) -> bool:
        """By all the dates that have had one: a clock that was once years ahead must not end the digests."""
        now, day, days = time.monotonic(), self._day(), self._memory.days
        if str(day) < max(days) and not {str(day), str(day - dt.timedelta(days=1))} & set(days):
            days.append(str(day))  # the clock was set back, which is no new day
        is_new_day = str(day) not in days and now >= self._digested + _MIN_DIGEST_SECONDS
        is_overdue = now >= max(self._digested, self._began) + _MAX_DIGEST_SECONDS
        return self._schedule.digest is not None and (is_new_day or is_overdue)

    def _start_period(self) -> None:
        memory = self._memory
        memory.days, memory.since = [*memory.days, str(self._day())][-_DAYS_REMEMBERED:], time.time()
        memory.incident = self._store.number("SELECT max(n) FROM incidents")
        memory.connections = self._connections()

    def _connections(self) -> dict[str, int]:
        return dict(self._store.query("SELECT day, connections FROM days"))

    def _digest(self, health: Health) -> Notice:
        store, memory = self._store, self._memory
        new = f"n > {memory.incident} AND status IN ('new', 'true')"
        counts = Counter(dict(store.query(f"SELECT severity, count(*) FROM incidents WHERE {new} GROUP BY 1")))
        worst = f"SELECT body FROM incidents JOIN bodies USING (n) WHERE {new} ORDER BY severity, n LIMIT {_LISTED}"
        listed = [headline(unpack(body)) for (body,) in store.query(worst)]
        connections = (Counter(self._connections()) - Counter(memory.connections)).total()
        problems = [*map(self._trouble, health.sources), *(text for one in health.receivers for text in one.problems)]
        problems = [f"Problem: {text}" for text in problems if text]
        since, found = dt.datetime.fromtimestamp(memory.since, dt.UTC).strftime(TIME), tally(counts, "new incident")
        unreviewed = store.count(status="new")
        lines = [
            f"Since {since}: {counted(connections, 'connection')}, {found}.",
            *problems,
            *listed,
            more(len(listed), counts.total()),
            f"To review: {counted(unreviewed, 'incident')}; vedette incidents --status new" if unreviewed else "",
            f"Learning: {health.learning}." if health.learning else "",
        ]
        title = f"daily digest, {found}" + (f", {counted(len(problems), 'problem')}" if problems else "")
        return notice("digest", title, list(filter(None, lines)), warning=bool(problems))

    def _trouble(self, source: SourceStatus) -> str | None:
        quiet = self._memory.sources[source.name]
        return source.problem or (
            f"{source.name} has been silent for {span(quiet.seconds)}." if quiet.announced else None
        )


def notice(kind: str, title: str, lines: list[str], *, warning: bool = False) -> Notice:
    return Notice(kind, f"{kind}-{secrets.token_hex(6)}", time.time(), title, lines, warning)
